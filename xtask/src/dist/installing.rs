//! Installs each package as a user would, in a temporary directory, and tries what was installed.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{OldRoot, python, run};

use super::contents::{BASH, BINARY, FISH, MANUAL, ZSH, put};
use super::deb::DEBIAN_ZSH;
use super::job::Job;
use super::{CHECKSUMS, Packages, TARBALL_STEM, wheel};
use crate::portable::GLIBC_MINOR;

/// This is the oldest Python that the test bed has, and so the oldest pip.
const OLD_PYTHON_MINOR: u32 = 8;

pub fn test(packages: &Packages) -> Result<()> {
    let output = packages.wheel.with_file_name("");
    run(Command::new("sha256sum").current_dir(output).args(["--check", CHECKSUMS]))?;

    let scratch = tempfile::tempdir()?;
    let home = scratch.path().join("home");
    fs::create_dir(&home)?;
    let job = Job::prepare(&home)?;
    try_wheel(&packages.wheel, &home, &job).context("the wheel does not work")?;
    try_deb(&packages.deb, &home, &job).context("the Debian package does not work")?;
    try_tarball(&packages.tarball, &home, &job).context("the tarball does not work")?;
    try_old_glibc(&packages.wheel, &scratch.path().join("root"), &home, &job)
        .with_context(|| format!("the wheel does not work on glibc 2.{GLIBC_MINOR}"))
}

fn try_wheel(package: &Path, home: &Path, job: &Job) -> Result<()> {
    let environment = home.join("venv");
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    let pip = || Command::new(environment.join("bin/pip"));
    run(pip().env_clear().args(["install", "--no-index"]).arg(package))?;
    try_prefix("The wheel", &environment, MANUAL, ZSH, job)?;
    run(pip().env_clear().args(["uninstall", "--yes", wheel::NAME]))?;
    ensure_removed(&environment)
}

/// dpkg works on a root of its own, whose database starts with this machine's entries for the dependencies.
fn try_deb(package: &Path, home: &Path, job: &Job) -> Result<()> {
    let root = home.join("debian");
    let dependencies = run(Command::new("dpkg-query").args(["--status", "libc6:amd64", "libgcc-s1:amd64"]))?;
    put(&root.join("var/lib/dpkg/status"), dependencies)?;
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        dpkg.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg("--root").arg(&root);
        // Container images tell dpkg to leave out manual pages.
        dpkg.args(["--force-not-root", "--log=/dev/null", "--path-include=*"]);
        dpkg
    };
    run(dpkg().arg("--install").arg(package))?;
    let changed = run(dpkg().args(["--verify", "rocmtop"]))?;
    ensure!(changed.is_empty(), "these files do not match their checksums:\n{changed}");
    try_prefix("The Debian package", &root.join("usr"), &format!("{MANUAL}.gz"), DEBIAN_ZSH, job)?;
    run(dpkg().args(["--remove", "rocmtop"]))?;
    ensure_removed(&root.join("usr"))
}

fn try_tarball(package: &Path, home: &Path, job: &Job) -> Result<()> {
    run(Command::new("tar").current_dir(home).arg("-xf").arg(package))?;
    try_prefix("The tarball", &home.join(TARBALL_STEM), MANUAL, ZSH, job)
}

/// pip itself runs in the old root, so it also judges the wheel's tag against that C library.
fn try_old_glibc(package: &Path, directory: &Path, home: &Path, job: &Job) -> Result<()> {
    let python = python(OLD_PYTHON_MINOR)?;
    let [rocm, roctx] = &job.libraries;
    let root = OldRoot::create(directory, GLIBC_MINOR, &[home, &python, rocm, roctx])?;
    let download = home.join(package.file_name().context("a wheel needs a name")?);
    fs::copy(package, &download)?;
    let environment = home.join("old-venv");
    run(root.command(python.join("bin/python3")).args(["-m", "venv"]).arg(&environment))?;
    run(root
        .command(environment.join("bin/python3"))
        .args(["-m", "pip", "install", "--no-index"])
        .arg(download))?;

    let mut inside = root.command("rocmtop");
    inside.env("PATH", environment.join("bin"));
    let kernels = job.launch_with(inside)?;
    println!("The wheel on glibc 2.{GLIBC_MINOR}: {kernels} kernels equal the device's log");
    let kernels = job.join_with(installed(&environment), &root)?;
    println!("Joining a program on glibc 2.{GLIBC_MINOR}: {kernels} kernels agree with the device's log");
    Ok(())
}

fn try_prefix(package: &str, prefix: &Path, manual: &str, zsh: &str, job: &Job) -> Result<()> {
    // Each mark is what `man` or that shell looks for in its file.
    let marks = [(manual, ".TH rocmtop 1"), (zsh, "#compdef rocmtop"), (FISH, "complete -c rocmtop")];
    for (file, mark) in marks {
        let text = run(Command::new("zcat").arg("--force").arg(prefix.join(file)))?;
        ensure!(text.lines().any(|line| line.starts_with(mark)), "{file} lacks `{mark}`");
    }
    run(Command::new("bash").args(["-c", r#"source "$0" && complete -p rocmtop"#]).arg(prefix.join(BASH)))?;
    println!("{package}: {} kernels equal the device's log", job.launch_with(installed(prefix))?);
    Ok(())
}

/// Returns the command `rocmtop`, with the prefix's `bin` as the whole path and no other variable.
fn installed(prefix: &Path) -> Command {
    let mut rocmtop = Command::new("rocmtop");
    rocmtop.env_clear().env("PATH", prefix.join("bin"));
    rocmtop
}

fn ensure_removed(prefix: &Path) -> Result<()> {
    for file in [BINARY, MANUAL, &format!("{MANUAL}.gz"), BASH, ZSH, DEBIAN_ZSH, FISH] {
        ensure!(!prefix.join(file).exists(), "uninstalling leaves {file} behind");
    }
    Ok(())
}
