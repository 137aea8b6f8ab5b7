//! `cargo versions [FILTER…]`: the end-to-end tests of what depends on the runtime, on every ROCm that the test bed knows.

use std::process::Command;

use anyhow::{Result, ensure};
use rocmtop_testbed::{Runtime, repository};

const OF_KERNELS: [&str; 4] = ["exactness::", "survival::every_way", "survival::forks", "survival::zero"];
/// These need HIP 6.1.
const OF_CALLS: [&str; 3] = ["api::hip_calls", "idle::each_cause", "harmless::results"];
/// Each with the first version on which it can hold. Before, calls are not timed, the device's log has no copy of the
/// program's size, and the runtime knows no gfx1100.
const LATER: [(&str, &str); 3] =
    [("storm_of_a_million", "6.1"), ("copies_and_the_processes", "6.1"), ("on_cdna_and_rdna", "5.7")];

fn main() -> Result<()> {
    let (chosen, mut failed) = (std::env::args().skip(1).collect::<Vec<_>>(), Vec::new());
    for version in Runtime::VERSIONS {
        println!("\nROCm {version}");
        let mut tests = Command::new(env!("CARGO"));
        tests.current_dir(repository()).env("ROCMTOP_TEST_ROCM", version);
        tests.args(["test", "--quiet", "--package", "rocmtop-e2e", "--test", "e2e", "--"]).args(&chosen);
        if chosen.is_empty() {
            tests.args(OF_KERNELS).args(OF_CALLS.iter().filter(|_| version >= "6.1"));
            tests.args(
                LATER.iter().filter(|(_, first)| version < *first).flat_map(|(name, _)| ["--skip", name]),
            );
        }
        failed.extend((!tests.status()?.success()).then_some(version));
    }
    ensure!(failed.is_empty(), "tests fail on ROCm {}", failed.join(", "));
    Ok(())
}
