//! The package for Debian and Ubuntu.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rocmtop_testbed::run;

use super::contents::{Contents, LICENCE, MANUAL, ZSH, put, relocate};
use super::{AUTHORS, DESCRIPTION, SUMMARY, VERSION};
use crate::portable::GLIBC_MINOR;

/// Debian's zsh looks here, and keeps `site-functions` for `/usr/local`.
pub const DEBIAN_ZSH: &str = "share/zsh/vendor-completions/_rocmtop";

pub fn pack(contents: &Contents, output: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let stage = stage.path();
    let prefix = stage.join("usr");
    contents.write(&prefix)?;
    relocate(&prefix.join(ZSH), &prefix.join(DEBIAN_ZSH))?;
    fs::remove_dir(prefix.join(ZSH).with_file_name(""))?;
    relocate(&prefix.join(LICENCE), &prefix.join(LICENCE).with_file_name("copyright"))?;
    run(Command::new("gzip").args(["--best", "--no-name"]).arg(prefix.join(MANUAL)))?;

    let files = run(Command::new("find").current_dir(stage).args(["usr", "-type", "f"]))?;
    let mut files: Vec<&str> = files.lines().collect();
    files.sort_unstable();
    let mut kibibytes = 0;
    for file in &files {
        kibibytes += stage.join(file).metadata()?.len().div_ceil(1024);
    }
    put(&stage.join("DEBIAN/md5sums"), run(Command::new("md5sum").current_dir(stage).args(files))?)?;
    put(&stage.join("DEBIAN/control"), control(kibibytes))?;
    run(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(stage))?;

    let deb = output.join(format!("rocmtop_{VERSION}_amd64.deb"));
    let mut packer = Command::new("dpkg-deb");
    // Ubuntu's dpkg would choose zstd, which Debian's reads only from Debian 12 on.
    packer.env("SOURCE_DATE_EPOCH", &contents.time).args(["--root-owner-group", "-Zxz", "--build"]);
    run(packer.arg(stage).arg(&deb))?;
    Ok(deb)
}

/// Debian 10 calls the package of libgcc_s `libgcc1`.
fn control(kibibytes: u64) -> String {
    format!(
        "\
Package: rocmtop
Version: {VERSION}
Architecture: amd64
Maintainer: {AUTHORS}
Installed-Size: {kibibytes}
Depends: libc6 (>= 2.{GLIBC_MINOR}), libgcc-s1 | libgcc1
Section: devel
Priority: optional
Description: {SUMMARY}
 {}
",
        DESCRIPTION.replace('\n', "\n ")
    )
}
