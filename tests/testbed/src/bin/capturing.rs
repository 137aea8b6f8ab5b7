//! `cargo capturing [ROUNDS]`: how much longer a launch storm runs under `rocmtop capture --no-host-data`.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Runtime, products, quartiles, run};

const LAUNCHES: u64 = 1_000_000;

/// Seconds until the program has ended, and until the command has.
fn measure(storm: &Path, capture: Option<&Path>) -> Result<[f64; 2]> {
    let products = products()?;
    let mut command = Command::new(capture.map_or(Path::new("env"), |_| &products.rocmtop));
    if let Some(file) = capture {
        _ = std::fs::remove_file(file);
        command.args(["capture", "--no-host-data", "-o"]).arg(file).arg("--");
    }
    command.args(["bash", "-c", "TIMEFORMAT=%R; { time \"$@\" >/dev/null; } 2>&1", "storm"]).arg(storm);
    command.arg(LAUNCHES.to_string()).env("LD_PRELOAD", &products.vgpu).env("VGPU_NS_PER_GROUP", "0");
    let began = Instant::now();
    let printed = run(&mut command)?;
    let whole = began.elapsed().as_secs_f64();
    if let Some(file) = capture {
        let stored = run(Command::new("python3").args(["-c", COUNT]).arg(file))?;
        ensure!(stored.trim() == (LAUNCHES + 1).to_string(), "the capture has {stored} launches");
    }
    Ok([
        printed
            .lines()
            .last()
            .unwrap_or_default()
            .parse()
            .with_context(|| format!("the storm printed {printed}"))?,
        whole,
    ])
}

const COUNT: &str = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM Launches').fetchone())";

fn main() -> Result<()> {
    let rounds: usize =
        std::env::args().nth(1).map_or(Ok(5), |text| text.parse()).context("ROUNDS is a number")?;
    ensure!(rounds > 0, "ROUNDS is at least 1");
    let file = std::env::temp_dir().join(format!("rocmtop-capturing-{}.db", std::process::id()));
    println!("| ROCm | Alone | Captured | Ratio | Until the file is whole |\n|---|--:|--:|---|--:|");
    for runtime in Runtime::all()? {
        let storm = Build::hip_program("assets/examples/launch_storm.hip").on(&runtime)?;
        let round = |_| Ok((measure(&storm, None)?[0], measure(&storm, Some(&file))?));
        let results: Vec<_> = (0..rounds).map(round).collect::<Result<_>>()?;
        let alone = quartiles(results.iter().map(|round| round.0))[1];
        let [captured, whole] = [0, 1].map(|part| quartiles(results.iter().map(|round| round.1[part]))[1]);
        let [low, ratio, high] = quartiles(results.iter().map(|(alone, captured)| captured[0] / alone));
        let name = &runtime.name;
        println!(
            "| {name} | {alone:.2} s | {captured:.2} s | {ratio:.2} ({low:.2}–{high:.2}) | {whole:.2} s |"
        );
    }
    Ok(std::fs::remove_file(file)?)
}
