//! How quickly large traces are read, beside Python's `json.load`: `cargo reading [MEGABYTES [ROUNDS]]`.
//!
//! The JSON files are real traces with their records repeated at later times. The recording is of a launch storm.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use regex::{Captures, Regex};
use rocmtop_e2e::truth::{events, sum};
use rocmtop_e2e::{Scene, public_trace};
use rocmtop_testbed::run;

/// The trace, what precedes its records, what follows them, and how far each copy is moved.
const SOURCES: [(&str, &str, &str, u64); 3] = [
    ("908_results.json.gz", "\"kernel_dispatch\":[", "],\"hip_api\"", 20_000_000_000),
    ("Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz", "\"traceEvents\": [", "\n  ],\n  \"schemaVersion\"", 100_000),
    ("sglang_Qwen3-8B_decode.json.gz", "\"traceEvents\": [", "], \"traceName\"", 1_000_000),
];
/// Python needs about eight times a file's size in memory.
const PYTHON_MEGABYTES: u64 = 2500;

fn enlarge(source: &Path, (opening, closing, shift): (&str, &str, u64), bytes: u64, path: &Path) {
    let text = run(Command::new("gzip").arg("-dc").arg(source)).unwrap();
    let (start, end) = (text.find(opening).unwrap() + opening.len(), text.rfind(closing).unwrap());
    let (mut out, times) =
        (BufWriter::new(File::create(path).unwrap()), Regex::new(r#"("ts": |_timestamp":)(\d+)"#).unwrap());
    out.write_all(&text.as_bytes()[..end]).unwrap();
    for copy in 1..=bytes / (end - start) as u64 {
        let later = |found: &Captures<'_>| {
            format!("{}{}", &found[1], found[2].parse::<u64>().unwrap() + copy * shift)
        };
        write!(out, ",{}", times.replace_all(&text[start..end], later)).unwrap();
    }
    out.write_all(&text.as_bytes()[end..]).unwrap();
    out.into_inner().unwrap().sync_all().unwrap();
}

/// Seconds, peak megabytes, and the summary. Python only starts rocmtop and asks the kernel for its peak.
fn summarize(path: &Path, cores: &str) -> (f64, u64, serde_json::Value) {
    const MEASURE: &str = "import resource, subprocess, sys, time; t = time.perf_counter(); subprocess.run(sys.argv[1:], check=True); \
                           print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let mut command = Command::new("python3");
    command
        .args(["-c", MEASURE, "taskset", "-c", cores])
        .arg(Scene::rocmtop_path())
        .args(["--summary", "json"])
        .arg(path);
    let printed = run(&mut command).unwrap();
    let (summary, figures) = printed.trim_end().rsplit_once('\n').unwrap();
    let (seconds, kilobytes) = figures.split_once(' ').unwrap();
    (
        seconds.parse().unwrap(),
        kilobytes.parse::<u64>().unwrap() * 1024 / 1_000_000,
        serde_json::from_str(summary).unwrap(),
    )
}

/// Without the time that Python takes to start, and to free it all.
fn json_load(path: &Path) -> f64 {
    const LOAD: &str = "import json, os, sys, time; t = time.perf_counter(); x = json.load(open(sys.argv[1])); \
                        print(time.perf_counter() - t, flush=True); os._exit(0)";
    run(Command::new("python3").args(["-c", LOAD]).arg(path)).unwrap().trim().parse().unwrap()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let argument = |place: usize, default: u64| {
        std::env::args().nth(place).map_or(default, |text| text.parse().unwrap())
    };
    let (megabytes, rounds, mut scene) = (argument(1, 2000), argument(2, 3), Scene::any());
    let all_cores = &format!("0-{}", std::thread::available_parallelism().unwrap().get() - 1);

    scene.unset("VGPU_LOG").set("VGPU_NS_PER_GROUP", "200");

    scene
        .profile_with(&["--record", "storm.rocmtop"], &[&scene.program("launch_storm"), "5000000"])
        .1
        .succeeded();

    println!(
        "| Recording | Events | Bytes an event | Chrome JSON ÷ native | Million events a second, one core |\n|---|--:|--:|--:|--:|"
    );
    let others = SOURCES.iter().map(|source| source.0).chain(["mytrace.rpd.gz"]).filter_map(public_trace);
    for source in [scene.path("storm.rocmtop"), rocmtop_testbed::repository().join("assets/demo.rocmtop")]
        .into_iter()
        .chain(others)
    {
        let [native, chrome] = ["x.rocmtop", "x.json"].map(|name| {
            scene.run(&["rocmtop", "export", "--force", source.to_str().unwrap(), "-o", name]).succeeded();
            fs::metadata(scene.path(name)).unwrap().len() as f64
        });
        let runs: Vec<_> = (0..rounds).map(|_| summarize(&scene.path("x.rocmtop"), "0")).collect();
        let count = events(&runs[0].2) as f64;
        // A small file would measure the start of a process.
        let rate = if count > 1e6 {
            format!("{:.1}", count / 1e6 / median(runs.iter().map(|run| run.0)))
        } else {
            String::new()
        };
        println!(
            "| {} | {count} | {:.1} | {:.0} | {rate} |",
            source.file_name().unwrap().display(),
            native / count,
            chrome / native
        );
    }

    println!(
        "\n| JSON like | MB | Kernels | Peak MB | rocmtop, s | `json.load`, s | Ratio | Ratio on one core |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    for (name, opening, closing, shift) in SOURCES {
        let (Some(source), path) = (public_trace(name), scene.path("x.json")) else { continue };
        enlarge(&source, (opening, closing, shift), megabytes * 1_000_000, &path);
        let round = |_| {
            (
                summarize(&path, all_cores),
                summarize(&path, "0").0,
                if megabytes <= PYTHON_MEGABYTES { json_load(&path) } else { f64::NAN },
            )
        };
        let runs: Vec<_> = (0..rounds).map(round).collect();
        println!(
            "| {name} | {} | {} | {} | {:.2} | {:.1} | {:.1} | {:.1} |",
            path.metadata().unwrap().len() / 1_000_000,
            sum(&runs[0].0.2, "kernels", "calls"),
            runs.iter().map(|run| run.0.1).max().unwrap(),
            median(runs.iter().map(|run| run.0.0)),
            median(runs.iter().map(|run| run.2)),
            median(runs.iter().map(|run| run.2 / run.0.0)),
            median(runs.iter().map(|run| run.2 / run.1)),
        );
    }
}
