//! Chooses the command that the command line asks for.

use anyhow::Result;

use super::setup::block_on;
use super::{
    attach, browse, capture, diff, doctor, env, export, launch, manual, outputs, replay, thread_trace,
};
use crate::cli::Cli;
use crate::cli::subcommands::Command;
use crate::launch::spool;
use crate::system::console::say_all;

/// Runs the command, and returns the exit status.
pub fn run(cli: &Cli) -> Result<u8> {
    let Some(command) = &cli.command else { return block_on(watch(cli)) };
    match command {
        Command::Export(arguments) => export::run(cli, arguments),
        Command::Diff(arguments) => diff::run(cli, arguments),
        Command::Env { dir, plain } => env::run(cli, dir.as_deref(), *plain),
        Command::ThreadTrace(arguments) => thread_trace::run(cli, arguments),
        Command::Capture(arguments) => capture::run(cli, arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Doctor(arguments) => doctor::run(cli, arguments),
        Command::Completions { shell } => manual::completions(*shell),
        Command::Man => manual::man(),
        Command::InternalDispatch { library } => doctor::fill_a_buffer(library).map(|()| 0),
        Command::InternalBurst { library, result } => doctor::burst(library, result).map(|()| 0),
        Command::InternalWorkload { workload, library, result } => {
            doctor::run_workload(*workload, library, result).map(|()| 0)
        }
        Command::InternalCopyOutput => Ok(spool::copy_output()),
    }
}

/// Without a subcommand, rocmtop shows or reports on files, on running probes, or on a program that it
/// launches.
async fn watch(cli: &Cli) -> Result<u8> {
    outputs::check(cli)?;
    say_all(&cli.warnings);
    if cli.demo || !cli.files.is_empty() {
        browse::run(cli).await
    } else if cli.program.is_empty() {
        attach::run(cli).await
    } else {
        launch::run(cli).await
    }
}
