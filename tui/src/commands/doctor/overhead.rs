//! `rocmtop doctor --overhead`: measures what timing every kernel costs on this GPU.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rocmtop_recorder::units;
use serde::{Deserialize, Serialize};

use super::children::{Children, Seen, end_with_parent, write_result};
use crate::system::address_space::PAGE;
use crate::system::hip::{Fill, Hip};

const KERNELS: u64 = 10_000;
/// The child runs one burst to warm up, and one that counts.
const KERNELS_PER_CHILD: u64 = 2 * KERNELS;
/// Each kernel fills this many bytes.
const FILL_BYTES: u64 = 64;

/// The time of one burst, divided by its kernels.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct BurstTimes {
    /// This counts until the last kernel has been launched.
    launch_ns: u64,
    /// This counts until the last kernel has run.
    total_ns: u64,
}

struct Round {
    alone: BurstTimes,
    watched: BurstTimes,
}

/// The child's main function. It launches tiny kernels in a row, and writes their times to `result`.
pub fn burst(library: &Path, result: &Path) -> Result<()> {
    end_with_parent();
    let hip = Hip::load(library)?;
    let buffer = hip.allocate(PAGE)?;
    let target = buffer.as_slice().part(0, FILL_BYTES).context("the buffer is too small")?;
    let stream = hip.create_stream(0, 0)?;
    let per_kernel = |time: Duration| time.as_nanos() as u64 / KERNELS;
    let run = || -> Result<BurstTimes> {
        let began = Instant::now();
        for _ in 0..KERNELS {
            hip.fill(target, Fill::Bytes(0), &stream)?;
        }
        let launch_ns = per_kernel(began.elapsed());
        hip.synchronize_stream(&stream)?;
        Ok(BurstTimes { launch_ns, total_ns: per_kernel(began.elapsed()) })
    };
    let _warm_up = run()?;
    write_result(result, &run()?)
}

/// What timing costs each of many tiny kernels in a row.
#[derive(Serialize)]
pub struct Cost {
    kernels: u64,
    rounds: u32,
    launch: Slowdown,
    pub launch_and_run: Slowdown,
}

/// The times and the ratio are medians of the rounds.
#[derive(Serialize)]
pub struct Slowdown {
    alone_ns: u64,
    watched_ns: u64,
    pub ratio: f64,
    min_ratio: f64,
    max_ratio: f64,
}

/// Runs with and without the probe take turns, since a machine's speed drifts.
pub fn measure(children: &Children, library: &Path, round_count: u32) -> Result<Cost> {
    let mut rounds = Vec::new();
    for _ in 0..round_count {
        let file = children.result_file()?;
        let arguments = ["internal-burst".as_ref(), library.as_os_str(), file.path().as_os_str()];
        children.run_alone(&arguments)?;
        let alone = file.read()?;
        check_kernel_count(&children.run_watched(&arguments, &[])?)?;
        rounds.push(Round { alone, watched: file.read()? });
    }
    Ok(Cost {
        kernels: KERNELS,
        rounds: round_count,
        launch: Slowdown::of(&rounds, |times| times.launch_ns),
        launch_and_run: Slowdown::of(&rounds, |times| times.total_ns),
    })
}

/// A probe that missed kernels would look cheaper than it is.
fn check_kernel_count(seen: &Seen) -> Result<()> {
    let timed = seen.kernel_count();
    // Under `--duty` the count is an estimate.
    ensure!(
        if seen.estimated { timed > 0 } else { timed == KERNELS_PER_CHILD },
        "the probe timed {timed} of {KERNELS_PER_CHILD} kernels. {}",
        seen.warnings.join(". ")
    );
    Ok(())
}

impl Slowdown {
    fn of(rounds: &[Round], figure: fn(BurstTimes) -> u64) -> Self {
        let sorted = |of_round: &dyn Fn(&Round) -> u64| {
            let mut values: Vec<_> = rounds.iter().map(of_round).collect();
            values.sort_unstable();
            values
        };
        let middle = rounds.len() / 2;
        let percents = sorted(&|round| 100 * figure(round.watched) / figure(round.alone).max(1));
        let [min_ratio, ratio, max_ratio] =
            [0, middle, rounds.len() - 1].map(|index| percents[index] as f64 / 100.0);
        Self {
            alone_ns: sorted(&|round| figure(round.alone))[middle],
            watched_ns: sorted(&|round| figure(round.watched))[middle],
            ratio,
            min_ratio,
            max_ratio,
        }
    }

    fn table_row(&self, name: &str) -> String {
        let Self { ratio, min_ratio, max_ratio, .. } = self;
        let [alone, watched] = [self.alone_ns, self.watched_ns].map(units::time);
        format!("{name:<22}{alone:>9}{watched:>9}  {ratio:.2} ({min_ratio:.2} to {max_ratio:.2})\n")
    }
}

impl Cost {
    pub fn table(&self) -> String {
        [
            format!(
                "\nFor each of {} tiny kernels in a row; medians of {} rounds\n",
                self.kernels, self.rounds
            ),
            format!("{:<22}{:>9}{:>9}  Ratio, and its range\n", "", "Alone", "Watched"),
            self.launch.table_row("to launch it"),
            self.launch_and_run.table_row("to launch and run it"),
            "The added time is paid for each kernel, so longer kernels hide it.\n".into(),
        ]
        .concat()
    }
}
