//! `top` for GPU kernels on AMD ROCm.

mod cli;
mod clock;
mod commands;
mod diagnosis;
#[allow(unsafe_code)]
mod ffi;
mod hub;
mod launch;
mod live;
mod machine;
mod output;
mod procfs;
mod prometheus;
mod recording;
mod replay;
mod rtg;
mod screen;
mod source;
mod timeline;

use std::process::ExitCode;

use cli::{Cli, Command};
use rocmtop_recorder::text::printable;

/// The exit status for rocmtop's own errors.
const FAILURE: u8 = 2;

fn main() -> ExitCode {
    let cli = Cli::from_arguments();
    ffi::process::survive_file_size_limit();
    let outcome = match &cli.command {
        Some(Command::Export(arguments)) => commands::export::run(&cli, arguments),
        Some(Command::Diff(arguments)) => commands::diff::run(&cli, arguments),
        Some(Command::Env { dir, plain }) => commands::env::run(&cli, dir.as_deref(), *plain),
        Some(Command::ThreadTrace(arguments)) => commands::thread_trace::run(&cli, arguments),
        Some(Command::Capture(arguments)) => commands::capture::run(&cli, arguments),
        Some(Command::Replay(arguments)) => commands::replay::run(arguments),
        Some(Command::Doctor { overhead }) => commands::doctor::run(&cli, *overhead),
        Some(Command::InternalStorm { library, result }) => {
            commands::overhead::storm(library, result).map(|()| 0)
        }
        Some(Command::Completions { shell }) => commands::manual::completions(*shell),
        Some(Command::Man) => commands::manual::man(),
        Some(Command::InternalDispatch { library }) => ffi::hip::fill_a_buffer(library).map(|()| 0),
        Some(Command::InternalRelay) => Ok(launch::spool::relay()),
        None => block_on(commands::watch::run(&cli)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        error.downcast_ref::<launch::CannotStart>().map_or(FAILURE, launch::CannotStart::status)
    }))
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

/// Prints one of rocmtop's own messages. A closed standard error is no reason to stop.
fn say(message: &str) {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "rocmtop: {}", printable(message));
}
