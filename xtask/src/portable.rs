//! Builds a release binary that runs on RHEL 8, by linking against conda-forge's copy of its C library.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rocmtop_testbed::{cargo, old_glibc_compiler, repository, run};

pub const GLIBC_MINOR: u32 = 28;

/// Returns the path of the binary.
pub fn build() -> Result<PathBuf> {
    let binary = build_package("rocmtop")?.join("rocmtop");
    check_with_probe(&binary)?;
    println!("{} needs glibc 2.{GLIBC_MINOR} at most", binary.display());
    Ok(binary)
}

/// Builds a package of the workspace against the old C library, and returns the directory of its products.
pub fn build_package(package: &str) -> Result<PathBuf> {
    let compiler = old_glibc_compiler(GLIBC_MINOR)?;
    let target = repository().join("target/portable");
    let mut cargo = cargo();
    cargo.args(["build", "--release", "--locked", "--package", package, "--target-dir"]).arg(&target);
    // A build directory that the user has configured would otherwise be shared with the usual build, and spoil it.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target).env("ROCMTOP_PROBE_BUILD_DIR", target.join("probe"));
    cargo.env("CC", &compiler).env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", &compiler);
    ensure!(cargo.status()?.success(), "the build failed");
    Ok(target.join("release"))
}

/// Checks a binary and the probe's libraries that it embeds, which must be as portable as it is.
pub fn check_with_probe(binary: &Path) -> Result<()> {
    check(binary)?;
    let unpacked = tempfile::tempdir()?;
    let unpacked = unpacked.path();
    run(Command::new(binary).args(["env", "--dir"]).arg(unpacked))?;
    for entry in unpacked.read_dir()? {
        let path = entry?.path();
        if path.is_file() {
            check(&path)?;
        }
    }
    Ok(())
}

/// Fails if an ELF file has an RPATH or a RUNPATH, or needs a symbol of a later glibc.
fn check(file: &Path) -> Result<()> {
    let listing = run(Command::new("readelf").args(["--version-info", "--dynamic"]).arg(file))?;
    ensure!(!listing.contains("PATH)"), "{} names a directory of this machine", file.display());
    let newest = listing.split("GLIBC_2.").skip(1).filter_map(leading_number).max().unwrap_or(0);
    ensure!(newest <= GLIBC_MINOR, "{} needs glibc 2.{newest}", file.display());
    Ok(())
}

fn leading_number(text: &str) -> Option<u32> {
    text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
