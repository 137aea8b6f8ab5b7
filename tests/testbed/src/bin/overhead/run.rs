//! One run of one workload under one tool.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rocmtop_testbed::{Build, Output, Runtime, products, run, valgrind};

use crate::workloads::Workload;

pub struct Tool {
    pub name: String,
    /// Put before the program's.
    pub command: String,
}

pub struct Bench {
    program: PathBuf,
    many_kernels: PathBuf,
    /// Peers leave files behind.
    directory: PathBuf,
}

impl Bench {
    pub fn on(runtime: &Runtime) -> Result<Self> {
        Ok(Self {
            program: Build::hip_program("tests/programs/costs.hip").on(runtime)?,
            many_kernels: Build::new("tests/programs/many_kernels.hip", Output::CodeObject).on(runtime)?,
            directory: std::env::temp_dir().join(format!("rocmtop-overhead-{}", std::process::id())),
        })
    }

    /// The figures up to the whole command's time.
    pub fn time(&self, tool: &Tool, workload: &Workload) -> Result<Vec<f64>> {
        self.run(tool, "", workload, workload.operations)
    }

    /// Instructions of the launching threads, and of all threads but the main one and the virtual GPU's, which poll.
    pub fn count(&self, tool: &Tool, workload: &Workload) -> Result<[f64; 2]> {
        let options = "--tool=callgrind --instr-atstart=no --separate-threads=yes --fair-sched=yes --quiet";
        self.run(
            tool,
            &format!("'{}' {options}", valgrind()?.display()),
            workload,
            workload.counted_operations,
        )?;
        let mut counts = [0.0; 2];
        for entry in self.directory.read_dir()? {
            let path = entry?.path();
            let Some(profile) = profile_at(&path) else { continue };
            let total = profile.lines().rev().find_map(|line| line.strip_prefix("totals: "));
            let each = total.map_or(Ok(0.0), str::parse::<f64>)? / workload.counted_operations as f64;
            if !["vgpu::aql::", "vgpu::sdma::"].iter().any(|engine| profile.contains(engine)) {
                counts[0] +=
                    if profile.contains("::_M_run()") && profile.contains("measure<") { each } else { 0.0 };
                counts[1] += each;
            }
        }
        ensure!(counts[0] > 0.0, "callgrind saw no launching thread");
        Ok(counts)
    }

    fn run(&self, tool: &Tool, counter: &str, workload: &Workload, operations: u64) -> Result<Vec<f64>> {
        _ = std::fs::remove_dir_all(&self.directory);
        std::fs::create_dir_all(&self.directory)?;
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec timeout 120 {} {counter} \"$@\"", tool.command), "sh"]);
        command
            .arg(&self.program)
            .args([workload.mode, &operations.to_string()])
            .current_dir(&self.directory);
        // In a storm kernels take no time, so the launching thread never waits for the device.
        command.env("VGPU_NS_PER_GROUP", if workload.mode == "bound" { "1000" } else { "0" });
        if workload.mode == "bound" {
            // As on a real device, a queued kernel then starts on time whatever the host's threads are doing.
            command.env("VGPU_OVERLAP_NS", "0");
        }
        command.env("LD_PRELOAD", &products()?.vgpu).env("MANY_KERNELS", &self.many_kernels);
        let (began, since_1970) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?);
        let printed = run(command.env("STARTED_AT", since_1970.as_nanos().to_string()))?;
        let milliseconds = began.elapsed().as_secs_f64() * 1e3;
        let (_, line) = printed.split_once("cost ").context("the workload printed no cost")?;
        let (line, after) = line.split_once('\n').unwrap_or((line, ""));
        if tool.name.starts_with("rocmtop") {
            let summary: serde_json::Value = serde_json::from_str(after)?;
            let kernels = summary["kernels"].as_array().into_iter().flatten();
            let seen: u64 = kernels.filter_map(|kernel| kernel["calls"].as_u64()).sum();
            let is_whole = seen == workload.kernels(operations) && summary["complete"] == true;
            ensure!(is_whole, "rocmtop saw {seen} kernels of {}: {}", workload.name, summary["warnings"]);
        }
        line.split(' ').map(|word| Ok(word.parse()?)).chain([Ok(milliseconds)]).collect()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.directory);
    }
}

/// Callgrind writes one for each thread. The first is left out.
fn profile_at(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    (name.starts_with("callgrind.out") && !name.ends_with("-01"))
        .then(|| std::fs::read_to_string(path).ok())?
}
