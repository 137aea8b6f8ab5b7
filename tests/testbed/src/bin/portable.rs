//! `cargo portable`: a release binary that runs on RHEL 8, linked against conda-forge's copy of its C library.

use std::process::Command;

use anyhow::{Result, ensure};
use rocmtop_testbed::{old_glibc_compiler, repository, run};

const GLIBC_MINOR: u32 = 28;

fn main() -> Result<()> {
    let (compiler, target) = (old_glibc_compiler(GLIBC_MINOR)?, repository().join("target/portable"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args([
        "build",
        "--release",
        "--locked",
        "--package",
        "rocmtop",
        "--target-dir",
    ]);
    cargo.arg(&target).env("CC", &compiler).env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", &compiler);
    ensure!(cargo.status()?.success(), "the build failed");
    let (binary, unpacked) = (target.join("release/rocmtop"), target.join("probe"));
    run(Command::new(&binary).args(["env", "--dir"]).arg(&unpacked))?;
    let libraries = unpacked.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    for file in libraries.chain([binary.clone()]) {
        let versions = run(Command::new("readelf").args(["--version-info", "--dynamic"]).arg(&file))?;
        ensure!(!versions.contains("PATH)"), "{} names a directory of this machine", file.display());
        let minor =
            |rest: &str| rest.split(|digit: char| !digit.is_ascii_digit()).next()?.parse::<u32>().ok();
        let newest = versions.split("GLIBC_2.").skip(1).filter_map(minor).max().unwrap_or(0);
        ensure!(newest <= GLIBC_MINOR, "{} needs glibc 2.{newest}", file.display());
    }
    println!("{} needs glibc 2.{GLIBC_MINOR} at most", binary.display());
    Ok(())
}
