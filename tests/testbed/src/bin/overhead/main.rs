//! `cargo overhead [ROUNDS] [WORKLOAD…] [NAME=COMMAND…]`: what rocmtop costs a program on the virtual GPU, beside no
//! tool, a tool that installs the same hooks and does nothing, and peers. A peer's command is put before the program's.
//!
//! They take turns, and are compared within each round, because the machine's speed drifts.

mod run;
mod workloads;

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Output, Runtime, products, quartiles};

use self::run::{Bench, Tool};
use self::workloads::{Against, Figure, WORKLOADS, Workload};

// Places among the tools.
const NO_TOOL: usize = 0;
const FLOOR: usize = 1;
const ROCMTOP: usize = 2;
const KERNELS_ALONE: usize = 3;
const PEERS: usize = 4;

/// One figure of each tool in each round; empty for a peer that has failed.
type Columns = Vec<Vec<f64>>;

fn tools(runtime: &Runtime, peers: &[(&str, &str)]) -> Result<Vec<Tool>> {
    let floor = Build::new("tests/programs/floor_tool.cpp", Output::SharedLibrary).on(runtime)?;
    let rocmtop = format!("'{}' --summary json", products()?.rocmtop.display());
    let own = [
        ("No tool", String::new()),
        ("Floor", format!("env HSA_TOOLS_LIB='{}'", floor.display())),
        ("rocmtop", format!("{rocmtop} --")),
        ("rocmtop, kernels alone", format!("{rocmtop} --api none --")),
    ];
    let all = own.into_iter().chain(peers.iter().map(|&(name, command)| (name, command.into())));
    Ok(all.map(|(name, command)| Tool { name: name.into(), command }).collect())
}

/// For each tool, the figures of each round.
fn take_turns(
    tools: &[Tool],
    rounds: usize,
    measure: impl Fn(&Tool) -> Result<Vec<f64>>,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let mut results = vec![Vec::new(); tools.len()];
    for (round, place) in (0..rounds).flat_map(|round| (0..tools.len()).map(move |place| (round, place))) {
        if results[place].len() < round {
            continue;
        }
        match measure(&tools[place]) {
            Ok(figures) => results[place].push(figures),
            Err(error) if place < PEERS => return Err(error),
            Err(_) => results[place].clear(),
        }
    }
    Ok(results)
}

fn median(values: &[f64]) -> f64 {
    quartiles(values.iter().copied())[1]
}

fn verdict(columns: &Columns, against: Against) -> String {
    let peers = columns[PEERS..].iter().filter(|peer| !peer.is_empty());
    let cheapest = peers.min_by(|a, b| median(a).total_cmp(&median(b)));
    let show = |digits: usize, unit: &str, compare: &dyn Fn(usize) -> f64| {
        let [low, middle, high] = quartiles((0..columns[FLOOR].len()).map(compare));
        let spread =
            if low == high { String::new() } else { format!(" ({low:.digits$} to {high:.digits$})") };
        format!("{middle:.digits$}{unit}{spread}")
    };
    let [no_tool, floor, ours, alone] = [NO_TOOL, FLOOR, ROCMTOP, KERNELS_ALONE].map(|place| &columns[place]);
    match (against, cheapest) {
        (Against::TimesFloor, _) => show(2, "× the floor", &|round| ours[round] / floor[round]),
        (Against::TimesNoTool, _) => show(4, "× no tool", &|round| ours[round] / no_tool[round]),
        (Against::AddedToNoTool, _) => show(0, " more", &|round| ours[round] - no_tool[round]),
        (Against::ShareOfPeer, None) => show(0, " above the floor", &|round| alone[round] - floor[round]),
        (Against::ShareOfPeer, Some(peer)) => {
            show(2, " of the peer's", &|round| (alone[round] - floor[round]) / (peer[round] - floor[round]))
        }
    }
}

fn report(bench: &Bench, tools: &[Tool], workload: &Workload, rounds: usize) -> Result<()> {
    let timed = take_turns(tools, rounds.min(workload.most_rounds), |tool| bench.time(tool, workload))?;
    let counts = workload.figures.iter().any(|(figure, _)| figure.is_counted());
    let counted = take_turns(tools, counts.into(), |tool| Ok(bench.count(tool, workload)?.into()))?;
    for &(figure, against) in workload.figures {
        let (results, first) = if figure.is_counted() {
            (&counted, Figure::ThreadInstructions)
        } else {
            (&timed, Figure::ThreadNs)
        };
        let of_tool = |rounds: &Vec<Vec<f64>>| {
            rounds.iter().map(|round| round[figure as usize - first as usize]).collect()
        };
        let columns: Columns = results.iter().map(of_tool).collect();
        let cell = |column: &Vec<f64>| match column[..] {
            [] => " fails |".into(),
            _ => format!(" {:.0} |", median(column)),
        };
        let cells: String = columns.iter().map(cell).collect();
        println!("| {} | {} |{cells} {} |", workload.name, figure.name(), verdict(&columns, against));
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let rounds = arguments.first().map_or(Ok(9), |text| text.parse()).context("ROUNDS is a number")?;
    ensure!(rounds > 0, "ROUNDS is at least 1");
    let peers: Vec<_> = arguments.iter().skip(1).filter_map(|peer| peer.split_once('=')).collect();
    let words: Vec<_> = arguments.iter().skip(1).filter(|word| !word.contains('=')).collect();
    let is_chosen =
        |workload: &&Workload| words.is_empty() || words.iter().any(|word| workload.name.contains(*word));
    ensure!(WORKLOADS.iter().any(|workload| is_chosen(&workload)), "no workload has such a word in its name");
    println!(
        "Medians of {rounds} interleaved rounds, for one operation, with the quartiles of each comparison"
    );
    for runtime in Runtime::all()? {
        let (bench, tools) = (Bench::on(&runtime)?, tools(&runtime, &peers)?);
        let names: String = tools.iter().map(|tool| format!(" {} |", tool.name)).collect();
        println!(
            "\n| ROCm {} | Figure |{names} rocmtop |\n|---|---|{}---|",
            runtime.name,
            "--:|".repeat(tools.len())
        );
        WORKLOADS
            .iter()
            .filter(is_chosen)
            .try_for_each(|workload| report(&bench, &tools, workload, rounds))?;
    }
    Ok(())
}
