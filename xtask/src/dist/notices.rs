//! Collects the licences of the crates in the binary, most of which ask that their text goes with every copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rocmtop_testbed::{cargo, run};
use serde_json::Value;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const FILE_NAME_STARTS: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Lists each crate with its licence, and then gives each distinct text once.
pub fn collect() -> Result<String> {
    let tree = run(cargo()
        .args(["tree", "--locked", "--package=rocmtop", "--edges=normal,no-proc-macro", "--prefix=none"])
        .args(["--target", TARGET]))?;
    // The line of a crate in this workspace ends in its path, so it matches no name below.
    let linked: BTreeSet<&str> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata =
        run(cargo().args(["metadata", "--locked", "--format-version=1", "--filter-platform", TARGET]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut notices =
        String::from("rocmtop contains Rust's standard library (MIT OR Apache-2.0) and these crates:\n\n");
    let mut crates_by_text = BTreeMap::<String, BTreeSet<String>>::new();
    for package in metadata["packages"].as_array().context("Cargo listed no packages")? {
        let field =
            |key: &str| package[key].as_str().with_context(|| format!("{} has no {key}", package["id"]));
        let name = format!("{} v{}", field("name")?, field("version")?);
        if !linked.contains(&*name) {
            continue;
        }
        writeln!(notices, "{name}: {}", field("license")?)?;
        for file in licence_files(&Path::new(field("manifest_path")?).with_file_name(""))? {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim_end().to_owned();
            crates_by_text.entry(text).or_default().insert(name.clone());
        }
    }
    for (text, crates) in crates_by_text {
        writeln!(notices, "\n{}\n{}\n\n{text}", "=".repeat(80), Vec::from_iter(crates).join("\n"))?;
    }
    Ok(notices)
}

fn licence_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.path().is_file() && FILE_NAME_STARTS.iter().any(|start| name.starts_with(start)) {
            files.push(entry.path());
        }
    }
    Ok(files)
}
