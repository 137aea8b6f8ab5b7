//! Packs the portable binary for people who have no Rust.

mod contents;
mod deb;
mod installing;
mod job;
mod notices;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::repository;

use self::contents::Contents;
use crate::portable;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "top for GPU kernels on AMD ROCm and NVIDIA";
const DESCRIPTION: &str = "\
rocmtop joins a running GPU job, or launches one. It shows live which kernels
run, why each GPU idles and who holds its memory, and names the line of code
that limits the job.";
const AUTHORS: &str = "The rocmtop contributors";
const CHECKSUMS: &str = "SHA256SUMS";
/// This is the tarball's name without its extension, and the one directory in it.
const TARBALL_STEM: &str = concat!("rocmtop-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");

#[derive(clap::Args, Debug, PartialEq)]
pub struct Options {
    /// Pack this binary, which `cargo portable` has built, instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Then install each package outside the checkout, and run a HIP program under it, also on glibc 2.28
    #[arg(long)]
    test: bool,
}

struct Packages {
    wheel: PathBuf,
    deb: PathBuf,
    tarball: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        env!("CARGO_PKG_VERSION_PRE").is_empty(),
        "Cargo, Python and Debian each spell a pre-release differently; change {VERSION} to three numbers"
    );
    let binary = match &options.binary {
        Some(ready) => {
            let ready = ready.canonicalize().with_context(|| format!("cannot find {}", ready.display()))?;
            portable::check_with_probe(&ready).context("give a binary that `cargo portable` has built")?;
            ready
        }
        None => portable::build()?,
    };
    let contents = Contents::of(&binary)?;

    let output = repository().join("target/dist");
    _ = fs::remove_dir_all(&output);
    fs::create_dir_all(&output)?;
    let packages = Packages {
        wheel: wheel::pack(&contents, &output)?,
        deb: deb::pack(&contents, &output)?,
        tarball: pack_tarball(&contents, &output)?,
    };
    let files = [&packages.wheel, &packages.deb, &packages.tarball];
    let names = files.iter().filter_map(|file| file.file_name());
    let checksums = rocmtop_testbed::run(Command::new("sha256sum").current_dir(&output).args(names))?;
    fs::write(output.join(CHECKSUMS), checksums)?;
    for file in files {
        println!("{} ({:.1} MB)", file.display(), file.metadata()?.len() as f64 / 1e6);
    }
    if options.test { installing::test(&packages) } else { Ok(()) }
}

fn pack_tarball(contents: &Contents, output: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    contents.write(&stage.path().join(TARBALL_STEM))?;
    let tarball = output.join(format!("{TARBALL_STEM}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg("--mode=u=rwX,go=rX").arg(format!("--mtime=@{}", contents.time));
    rocmtop_testbed::run(
        tar.arg("--file").arg(&tarball).arg("--directory").arg(stage.path()).arg(TARBALL_STEM),
    )?;
    Ok(tarball)
}
