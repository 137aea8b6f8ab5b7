//! The files that every package holds, laid out as under a prefix such as `/usr/local`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{repository, run};

use super::{VERSION, notices};

pub const BINARY: &str = "bin/rocmtop";
pub const MANUAL: &str = "share/man/man1/rocmtop.1";
pub const BASH: &str = "share/bash-completion/completions/rocmtop";
pub const ZSH: &str = "share/zsh/site-functions/_rocmtop";
pub const FISH: &str = "share/fish/vendor_completions.d/rocmtop.fish";
pub const LICENCE: &str = "share/doc/rocmtop/LICENSE";
pub const NOTICES: &str = "share/doc/rocmtop/THIRD-PARTY-NOTICES";

pub struct Contents {
    files: Vec<(&'static str, Vec<u8>)>,
    /// The time of the last commit, in seconds. Every file gets it, so that packing again gives the same bytes.
    pub time: String,
}

impl Contents {
    pub fn of(binary: &Path) -> Result<Self> {
        // The manual page would otherwise show the values of this user's variables.
        let printed = |arguments: &[&str]| run(Command::new(binary).env_clear().args(arguments));
        let version = printed(&["--version"])?;
        let version = version.trim();
        ensure!(
            version == format!("rocmtop {VERSION}"),
            "the binary is {version} and the checkout is {VERSION}; build it again"
        );
        let scratch = tempfile::tempdir()?;
        let stripped = scratch.path().join("rocmtop");
        run(Command::new("strip").arg(binary).arg("-o").arg(&stripped))?;
        let files = vec![
            (BINARY, fs::read(stripped)?),
            (MANUAL, printed(&["man"])?.into()),
            (BASH, printed(&["completions", "bash"])?.into()),
            (ZSH, printed(&["completions", "zsh"])?.into()),
            (FISH, printed(&["completions", "fish"])?.into()),
            (LICENCE, fs::read(repository().join("LICENSE"))?),
            (NOTICES, notices::collect()?.into()),
        ];
        Ok(Self { files, time: time_of_source()? })
    }

    pub fn write(&self, prefix: &Path) -> Result<()> {
        for (name, bytes) in &self.files {
            put(&prefix.join(name), bytes)?;
        }
        Ok(fs::set_permissions(prefix.join(BINARY), fs::Permissions::from_mode(0o755))?)
    }
}

/// Writes a file that everyone may read, and makes its directory.
pub fn put(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a directory")?)?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o644))?)
}

/// Moves a file, and makes its new directory.
pub fn relocate(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file needs a directory")?)?;
    fs::rename(from, to).with_context(|| format!("cannot move {}", from.display()))
}

fn time_of_source() -> Result<String> {
    if let Ok(time) = std::env::var("SOURCE_DATE_EPOCH") {
        ensure!(time.parse::<u64>().is_ok(), "SOURCE_DATE_EPOCH is {time:?}; give it in seconds since 1970");
        return Ok(time);
    }
    let time = run(Command::new("git").current_dir(repository()).args(["log", "-1", "--format=%ct"]));
    Ok(time.context("cannot read the time of the last commit; set SOURCE_DATE_EPOCH")?.trim().into())
}
