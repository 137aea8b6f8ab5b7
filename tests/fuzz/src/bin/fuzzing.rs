//! `cargo fuzzing [SECONDS] [OPTION…]`: builds the decoders with coverage, and runs libFuzzer on them with these options.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use rocmtop_testbed::repository;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
const LIMITS: [&str; 4] = ["-max_len=32768", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"];

fn main() -> Result<()> {
    let (mut arguments, directory) = (std::env::args().skip(1), repository().join("target/fuzz"));
    let seconds: u32 = arguments.next().map_or(Ok(300), |text| text.parse())?;
    let corpus = directory.join("corpus");
    fs::create_dir_all(&corpus)?;
    for (number, seed) in rocmtop_fuzz::seeds()?.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed)?;
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&directory).env("RUSTFLAGS", COVERAGE).env("CARGO_PROFILE_RELEASE_LTO", "off");
    cargo.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1").env("CARGO_PROFILE_RELEASE_INCREMENTAL", "true");
    cargo.args(["run", "--release", "--package=rocmtop-fuzz", "--features=libfuzzer-sys", "--bin=fuzzer"]);
    cargo.args(["--target", TARGET, "--target-dir", ".", "--", "corpus"]).args(LIMITS);
    let status = cargo.arg(format!("-max_total_time={seconds}")).args(arguments).status()?;
    ensure!(status.success(), "what it found is in {}; mend that, and make it a test", directory.display());
    Ok(())
}
