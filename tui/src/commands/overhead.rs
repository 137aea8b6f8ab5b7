//! `rocmtop doctor --overhead`: what timing every kernel costs on this GPU.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::units;

use super::watch;
use crate::cli::Cli;
use crate::ffi::hip::{Hip, PAGE};

const ROUNDS: usize = 7;
const KERNELS: u64 = 10_000;

/// In a child. Writes the nanoseconds for each kernel, until all are launched and until all have run.
pub fn storm(library: &Path, result: &Path) -> Result<()> {
    let hip = Hip::load(library)?;
    let (buffer, stream) = (hip.allocate(PAGE)?, hip.create_stream(0, 0)?);
    let run = || -> Result<[u128; 2]> {
        let began = Instant::now();
        (0..KERNELS).try_for_each(|_| hip.fill_bytes(buffer, 0, 64, stream))?;
        let launched = began.elapsed();
        hip.synchronize_stream(stream)?;
        Ok([launched, began.elapsed()].map(|time| time.as_nanos() / u128::from(KERNELS)))
    };
    let [launch, whole] = run().and_then(|_warm_up| run())?;
    Ok(std::fs::write(result, format!("{launch} {whole}"))?)
}

/// A table. The runs with and without the probe take turns, since a machine's speed drifts.
pub fn measure(cli: &Cli, library: &Path) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    let command: [OsString; 4] =
        [std::env::current_exe()?.into(), "internal-storm".into(), library.into(), file.path().into()];
    let read = || -> Result<Vec<u64>> {
        std::fs::read_to_string(file.path())?.split(' ').map(|word| Ok(word.parse()?)).collect()
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        ensure!(
            Command::new(&command[0]).args(&command[1..]).status()?.success(),
            "the kernels fail without the probe"
        );
        let alone = read()?;
        let hub = crate::block_on(watch::run_to_end(cli, &command, &[], Duration::from_secs(60)))?;
        let summary = Summary::of(&hub.session);
        let timed: u64 = summary.kernels.iter().map(|kernel| kernel.times.calls).sum();
        // Under `--duty` the count is an estimate.
        let is_sampled = hub.session.processes.iter().any(|process| process.one_in > 1);
        ensure!(
            if is_sampled { timed > 0 } else { timed == 2 * KERNELS },
            "the probe timed {timed} of {} kernels. {}",
            2 * KERNELS,
            summary.warnings.join(". ")
        );
        rounds.push([alone, read()?]);
    }
    let mut table = format!("\nFor each of {KERNELS} tiny kernels in a row; medians of {ROUNDS} rounds\n");
    writeln!(table, "{:<22}{:>9}{:>9}  Ratio, and its range", "", "Alone", "Watched")?;
    for (part, name) in ["to launch it", "to launch and run it"].into_iter().enumerate() {
        let sorted = |figure: &dyn Fn(&[Vec<u64>; 2]) -> u64| {
            let mut values: Vec<_> = rounds.iter().map(figure).collect();
            values.sort_unstable();
            values
        };
        let [alone, watched] = [0, 1].map(|side| units::time(sorted(&|round| round[side][part])[ROUNDS / 2]));
        let percents = sorted(&|round| 100 * round[1][part] / round[0][part].max(1));
        let [low, ratio, high] = [0, ROUNDS / 2, ROUNDS - 1].map(|place| percents[place] as f64 / 100.0);
        writeln!(table, "{name:<22}{alone:>9}{watched:>9}  {ratio:.2} ({low:.2} to {high:.2})")?;
    }
    Ok(table + "The added time is paid for each kernel, so longer kernels hide it.\n")
}
