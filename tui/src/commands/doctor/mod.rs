//! `rocmtop doctor`, with its `--overhead` and its `--report`. `docs/doctor.md` describes all three.

mod checks;
mod children;
mod comparison;
mod outcome;
mod overhead;
mod report;
mod scrub;
mod versions;
mod workloads;

use anyhow::Result;

pub use self::checks::fill_a_buffer;
pub use self::overhead::burst;
pub use self::workloads::run as run_workload;
use crate::cli::Cli;
use crate::cli::subcommands::DoctorArgs;

pub fn run(cli: &Cli, arguments: &DoctorArgs) -> Result<u8> {
    match &arguments.report {
        Some(path) => report::run(cli, arguments, path),
        None => checks::run(cli, arguments),
    }
}
