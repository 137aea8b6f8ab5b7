//! Packs the portable binary for people who have no Rust.

use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Args, Debug, PartialEq)]
pub struct Options {
    /// Pack this binary, which `cargo portable` has built, instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let binary = options.binary.clone().map_or_else(crate::portable::build, Ok)?;
    let directory = rocmtop_testbed::repository().join("target/dist");
    std::fs::create_dir_all(&directory)?;
    std::fs::copy(binary, directory.join("rocmtop"))?;
    Ok(())
}
