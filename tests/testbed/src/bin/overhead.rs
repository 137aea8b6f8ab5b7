//! `cargo overhead [ROUNDS] [NAME=COMMAND…]`: what rocmtop costs a program on the virtual GPU, beside no tool, a tool
//! that installs the same hooks and does nothing, and peers. A peer's command is put before the program's.
//!
//! They take turns, and ratios are formed within each round, because the machine's speed drifts.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Output, Runtime, products, quartiles, run};

/// What `costs.hip` prints, and then the time of the whole command.
const FIGURES: [&str; 5] =
    ["launching thread, ns", "whole process, ns", "wall, ns", "peak MiB", "whole command, ms"];

struct Workload {
    name: &'static str,
    mode: &'static str,
    operations: u64,
    kernels: u64,
    /// Places in [`FIGURES`].
    figures: &'static [usize],
}

const WORKLOADS: [Workload; 7] = [
    Workload {
        name: "plain launches",
        mode: "plain",
        operations: 300_000,
        kernels: 300_001,
        figures: &[0, 1, 3],
    },
    Workload {
        name: "graphs of 500",
        mode: "graphs",
        operations: 300_000,
        kernels: 300_001,
        figures: &[0, 1],
    },
    Workload { name: "8 threads", mode: "threads", operations: 160_000, kernels: 160_008, figures: &[0, 1] },
    Workload { name: "calls alone", mode: "calls", operations: 500_000, kernels: 1, figures: &[0, 1] },
    Workload { name: "100 µs kernels", mode: "bound", operations: 3000, kernels: 3001, figures: &[2] },
    Workload { name: "an idle µs", mode: "idle", operations: 500_000, kernels: 1, figures: &[1] },
    Workload { name: "one launch", mode: "plain", operations: 1, kernels: 2, figures: &[3, 4] },
];

struct Tool {
    name: String,
    command: String,
}

fn measure(tool: &Tool, program: &Path, workload: &Workload) -> Result<Vec<f64>> {
    // Peers leave files behind.
    let directory = std::env::temp_dir().join(format!("rocmtop-overhead-{}", std::process::id()));
    std::fs::create_dir_all(&directory)?;
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec timeout 30 {} \"$@\"", tool.command), "sh"]).arg(program);
    command.arg(workload.mode).arg(workload.operations.to_string()).current_dir(&directory);
    // In a storm kernels take no time, so the launching thread never waits for the device.
    let ns_per_group = if workload.mode == "bound" { "1000" } else { "0" };
    let began = Instant::now();
    let printed = run(command.env("LD_PRELOAD", &products()?.vgpu).env("VGPU_NS_PER_GROUP", ns_per_group));
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    std::fs::remove_dir_all(directory)?;
    let printed = printed?;
    let saw_all = printed.contains(&format!("\"calls\": {},", workload.kernels))
        && printed.contains("\"complete\": true");
    ensure!(!tool.name.starts_with("rocmtop") || saw_all, "rocmtop missed something:\n{printed}");
    let line = printed
        .lines()
        .find_map(|line| line.strip_prefix("cost "))
        .context("the workload printed no cost")?;
    line.split(' ').map(|word| Ok(word.parse()?)).chain([Ok(milliseconds)]).collect()
}

fn compare(runtime: &Runtime, peers: &[(&str, &str)], rounds: usize) -> Result<()> {
    let program = Build::hip_program("tests/programs/costs.hip").on(runtime)?;
    let floor = Build::new("tests/programs/floor_tool.cpp", Output::SharedLibrary).on(runtime)?;
    let rocmtop = |options: &str| {
        Ok::<_, anyhow::Error>(format!("'{}' --summary json {options} --", products()?.rocmtop.display()))
    };
    let (floor, whole, kernels) =
        (format!("env HSA_TOOLS_LIB='{}'", floor.display()), rocmtop("")?, rocmtop("--api none")?);
    let own =
        [("No tool", ""), ("Floor", &*floor), ("rocmtop", &whole), ("rocmtop, kernels alone", &kernels)];
    let tools: Vec<_> = own
        .iter()
        .chain(peers)
        .map(|&(name, command)| Tool { name: name.into(), command: command.into() })
        .collect();
    let names: String = tools.iter().map(|tool| format!(" {} |", tool.name)).collect();
    println!(
        "\n| ROCm {} | Figure |{names} rocmtop ÷ floor |\n|---|---|{}---|",
        runtime.name,
        "--:|".repeat(tools.len())
    );
    for workload in &WORKLOADS {
        // `None` for a peer that has failed.
        let mut results = vec![Some(Vec::new()); tools.len()];
        for place in (0..rounds).flat_map(|_| 0..tools.len()) {
            let Some(earlier) = &mut results[place] else { continue };
            match measure(&tools[place], &program, workload) {
                Ok(figures) => earlier.push(figures),
                Err(_) if place >= own.len() => results[place] = None,
                Err(error) => return Err(error),
            }
        }
        for &figure in workload.figures {
            let median = |rounds: &Vec<Vec<f64>>| quartiles(rounds.iter().map(|round| round[figure]))[1];
            let cell = |rounds: &Option<_>| {
                rounds
                    .as_ref()
                    .map(median)
                    .map_or(" fails |".into(), |value| format!(" {value:.*} |", usize::from(value < 100.0)))
            };
            let pairs = results[2].iter().flatten().zip(results[1].iter().flatten());
            let [low, ratio, high] = quartiles(pairs.map(|(ours, floor)| ours[figure] / floor[figure]));
            let cells: String = results.iter().map(cell).collect();
            println!("| {} | {} |{cells} {ratio:.3} ({low:.2}–{high:.2}) |", workload.name, FIGURES[figure]);
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let rounds = arguments.first().map_or(Ok(15), |text| text.parse()).context("ROUNDS is a number")?;
    ensure!(rounds > 0, "ROUNDS is at least 1");
    let peers = arguments.iter().skip(1).map(|peer| peer.split_once('=').context("a peer is NAME=COMMAND"));
    let peers: Vec<_> = peers.collect::<Result<_>>()?;
    println!("Medians of {rounds} interleaved rounds, for one operation, and the ratio's quartiles");
    Runtime::all()?.iter().try_for_each(|runtime| compare(runtime, &peers, rounds))
}
