//! `cargo xtask`: the commands for working on rocmtop that are not `cargo test`.
//!
//! Cargo first builds this program without features or optimization, which is quick. A task that needs more has the
//! program built again, and runs in that build.

mod benchmarks;
mod cli;
mod dist;
mod example;
#[cfg(feature = "fuzzing")]
mod fuzzing;
#[cfg(feature = "benchmarks")]
mod pictures;
mod portable;
mod real_software;
mod versions;

use anyhow::Result;
use clap::Parser;

use crate::cli::Task;

fn main() -> Result<()> {
    match Task::parse() {
        Task::Example { build: Some(source), .. } => example::build(&source),
        Task::Example { build: None, options, steps } => example::run(&options, &steps),
        Task::Portable => portable::build().map(drop),
        Task::Dist(options) => dist::run(&options),
        Task::RealSoftware { names } => real_software::run(&names),
        Task::Versions { queue_modes, words } => versions::run(&words, queue_modes),
        Task::Overhead { quick, rounds, choices } => benchmarks::overhead::run(rounds.get(), quick, &choices),
        Task::Allocating { rounds } => benchmarks::allocating::run(rounds.get()),
        Task::Capturing { rounds } => benchmarks::capturing::run(rounds.get()),
        Task::Remedies { rounds } => benchmarks::remedies::run(rounds.get()),
        Task::Scanning { megabytes, rounds } => benchmarks::scanning::run(megabytes, rounds.get()),

        #[cfg(feature = "benchmarks")]
        Task::Optimized(benchmark) => run_optimized(benchmark),
        #[cfg(not(feature = "benchmarks"))]
        Task::Optimized(_) => restart_with(&["--release", "--features", "benchmarks"]),

        #[cfg(feature = "benchmarks")]
        Task::Pictures { into: None, .. } => pictures::of_manual(),
        #[cfg(feature = "benchmarks")]
        Task::Pictures { into: Some(directory), arguments } => {
            pictures::of_every_view(&directory, &arguments)
        }
        #[cfg(feature = "benchmarks")]
        Task::Demo => pictures::record_demo(),
        #[cfg(not(feature = "benchmarks"))]
        Task::Demo | Task::Pictures { .. } => restart_with(&["--features", "benchmarks"]),

        #[cfg(feature = "fuzzing")]
        Task::Fuzzing { seconds, options } => fuzzing::run(seconds, &options),
        #[cfg(not(feature = "fuzzing"))]
        Task::Fuzzing { .. } => restart_with(&["--features", "fuzzing"]),
    }
}

#[cfg(feature = "benchmarks")]
fn run_optimized(benchmark: cli::OptimizedBenchmark) -> Result<()> {
    use cli::{OptimizedBenchmark, ViewerPart};

    anyhow::ensure!(!cfg!(debug_assertions), "this build is not optimized; run it as `cargo xtask`");
    match benchmark {
        OptimizedBenchmark::Aggregating => benchmarks::aggregating::run(),
        OptimizedBenchmark::Attaching { times } => benchmarks::attaching::run(times.get()),
        OptimizedBenchmark::Growth => benchmarks::growth::run(),
        OptimizedBenchmark::Latency => benchmarks::latency::run(),
        OptimizedBenchmark::Reading { megabytes, rounds } => {
            benchmarks::reading::run(megabytes, rounds.get())
        }
        OptimizedBenchmark::Soak { millions } => benchmarks::soak::run(millions.get()),
        OptimizedBenchmark::Viewer { only } => {
            if only != Some(ViewerPart::Timeline) {
                benchmarks::viewer::run()?;
            }
            if only != Some(ViewerPart::Names) {
                benchmarks::timeline::run()?;
            }
            Ok(())
        }
    }
}

/// Replaces this process with another build of the same program, which gets the same arguments.
#[cfg(not(all(feature = "benchmarks", feature = "fuzzing")))]
fn restart_with(cargo_options: &[&str]) -> Result<()> {
    use std::os::unix::process::CommandExt;

    let mut cargo = rocmtop_testbed::cargo();
    cargo.args(["run", "--quiet", "--package", "xtask"]).args(cargo_options);
    cargo.arg("--").args(std::env::args_os().skip(1));
    Err(anyhow::Error::from(cargo.exec()).context("cannot run Cargo"))
}
