//! `cargo overhead [ROUNDS]`: CPU time per launch in a storm on the virtual GPU, with no tool, with a tool that
//! installs the same hooks and does nothing, and with rocmtop.
//!
//! The three take turns, and ratios are formed within each round, because the machine's speed drifts.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Output, Runtime, products, quartiles, run};

const LAUNCHES: u64 = 300_000;
const WORKLOADS: [(&str, u64); 2] = [("plain launches", 0), ("graphs of 500", 500)];

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    None,
    Floor,
    Rocmtop,
}

/// Nanoseconds per launch, of the launching thread and of the whole process.
fn measure(tool: Tool, storm: &Path, floor: &Path, per_graph: u64) -> Result<[f64; 2]> {
    let products = products()?;
    let mut command = Command::new(if tool == Tool::Rocmtop { &products.rocmtop } else { storm });
    match tool {
        Tool::None => &mut command,
        Tool::Floor => command.env("HSA_TOOLS_LIB", floor),
        Tool::Rocmtop => command.args(["--summary", "json", "--"]).arg(storm),
    };
    // Kernels take no time, so the launching thread never waits for the device.
    command.env("LD_PRELOAD", &products.vgpu).env("VGPU_NS_PER_GROUP", "0");
    let printed = run(command.args([LAUNCHES, per_graph].map(|number| number.to_string())))?;
    let saw_all =
        printed.contains(&format!("\"calls\": {},", LAUNCHES + 1)) && printed.contains("\"complete\": true");
    ensure!(tool != Tool::Rocmtop || saw_all, "rocmtop missed something:\n{printed}");
    let numbers: Vec<f64> = printed.split_whitespace().take(4).filter_map(|word| word.parse().ok()).collect();
    numbers.try_into().ok().with_context(|| format!("the storm printed {printed}"))
}

fn main() -> Result<()> {
    let rounds: usize =
        std::env::args().nth(1).map_or(Ok(21), |text| text.parse()).context("ROUNDS is a number")?;
    ensure!(rounds > 0, "ROUNDS is at least 1");
    println!(
        "CPU ns per launch: medians of {rounds} interleaved rounds of {LAUNCHES} launches, and the ratio's quartiles\n"
    );
    println!(
        "| ROCm | Workload | CPU time of | No tool | Floor | rocmtop | rocmtop ÷ floor |\n|---|---|---|--:|--:|--:|---|"
    );
    for runtime in Runtime::all()? {
        let storm = Build::hip_program("assets/examples/launch_storm.hip").on(&runtime)?;
        let floor = Build::new("tests/programs/floor_tool.cpp", Output::SharedLibrary).on(&runtime)?;
        for (workload, per_graph) in WORKLOADS {
            let round = |_| {
                [Tool::None, Tool::Floor, Tool::Rocmtop]
                    .into_iter()
                    .map(|tool| measure(tool, &storm, &floor, per_graph))
                    .collect()
            };
            let results: Vec<Vec<[f64; 2]>> = (0..rounds).map(round).collect::<Result<_>>()?;
            for (part, whose) in ["launching thread", "whole process"].into_iter().enumerate() {
                let [none, floor, ours] =
                    [0, 1, 2].map(|tool| quartiles(results.iter().map(|round| round[tool][part]))[1]);
                let [low, ratio, high] =
                    quartiles(results.iter().map(|round| round[2][part] / round[1][part]));
                let name = &runtime.name;
                println!(
                    "| {name} | {workload} | {whose} | {none:.0} | {floor:.0} | {ours:.0} | {ratio:.2} ({low:.2}–{high:.2}) |"
                );
            }
        }
    }
    Ok(())
}
