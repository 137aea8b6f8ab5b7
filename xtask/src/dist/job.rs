//! Runs a training loop under an installed rocmtop, and compares the report with the virtual GPU's log.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rocmtop_testbed::{OldRoot, Runtime, device_log, run};
use serde_json::Value;

use crate::portable::{self, GLIBC_MINOR};

const STEPS: usize = 20;
/// The example launches `cross_entropy` once in each step.
const ONCE_A_STEP: &str = "cross_entropy(float*)";

/// Both the program and the virtual GPU are built for the old C library, so they run in the old root too.
pub struct Job {
    program: PathBuf,
    vgpu: PathBuf,
    home: PathBuf,
    /// The program loads ROCm from these directories.
    pub libraries: [PathBuf; 2],
}

impl Job {
    /// Builds the job, and puts it in the directory `home`.
    pub fn prepare(home: &Path) -> Result<Self> {
        let (built, libraries) =
            OldRoot::hip_program("assets/examples/training_loop.hip", &Runtime::rocm_6_3()?, GLIBC_MINOR)?;
        let [program, vgpu] = ["training_loop", "libvgpu.so"].map(|name| home.join(name));
        fs::copy(built, &program)?;
        fs::copy(portable::build_package("rocmtop-vgpu")?.join("libvgpu.so"), &vgpu)?;
        Ok(Self { program, vgpu, home: home.into(), libraries })
    }

    /// Launches the job with `rocmtop`. Returns the number of kernels, whose counts and times all equal the log's.
    pub fn launch_with(&self, mut rocmtop: Command) -> Result<usize> {
        let home = tempfile::tempdir_in(&self.home)?;
        let [log, report] = ["device.log", "report.json"].map(|name| home.path().join(name));
        rocmtop.current_dir(&home).env("HOME", home.path()).env("TMPDIR", home.path());
        rocmtop.env("LD_PRELOAD", &self.vgpu).env("VGPU_LOG", &log);
        rocmtop.args(["--summary", "json", "--summary-file"]).arg(&report);
        run(rocmtop.arg("--").arg(&self.program).arg(STEPS.to_string()))?;

        let truth = durations_by_name(&log)?;
        ensure!(truth.get(ONCE_A_STEP).map(Vec::len) == Some(STEPS), "the device did not run {STEPS} steps");
        let expected: BTreeMap<_, _> =
            truth.iter().map(|(name, times)| (name.clone(), (times.len(), times.iter().sum()))).collect();
        let reported = totals_by_name(&fs::read_to_string(report)?)?;
        ensure!(reported == expected, "the report has {reported:#?}, and the device's log has {expected:#?}");
        Ok(truth.values().map(Vec::len).sum())
    }

    /// Starts the job in `root` with no probe, and joins it with `rocmtop PID`. Returns the number of kernels seen.
    pub fn join_with(&self, mut rocmtop: Command, root: &OldRoot) -> Result<usize> {
        let home = tempfile::tempdir_in(&self.home)?;
        let log = home.path().join("device.log");
        let mut program = root.command(&self.program);
        program.env("LD_PRELOAD", &self.vgpu).env("VGPU_LOG", &log).env("TMPDIR", home.path());
        let mut program = program.arg("20000").stdout(Stdio::null()).spawn()?;
        while !durations_by_name(&log).is_ok_and(|kernels| kernels.contains_key(ONCE_A_STEP)) {
            if let Some(status) = program.try_wait()? {
                bail!("the program ended before rocmtop could join it ({status})");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        rocmtop.current_dir(&home).env("HOME", home.path()).env("TMPDIR", home.path());
        let report =
            run(rocmtop.arg(program.id().to_string()).args(["--summary", "json", "--duration", "2s"]));
        program.kill()?;
        program.wait()?;

        let reported = totals_by_name(&report?)?;
        ensure!(reported.contains_key(ONCE_A_STEP), "the report lacks {ONCE_A_STEP}: {reported:#?}");
        let truth = durations_by_name(&log)?;
        // A kernel that crosses an edge of the window adds only the part inside. The job runs one kernel at a time.
        let mut cut = Vec::new();
        for (name, &(calls, total)) in &reported {
            let stretches = || truth.get(name).into_iter().flat_map(|times| times.windows(calls.max(1)));
            if stretches().any(|times| times.iter().sum::<u64>() == total) {
                continue;
            }
            let fits_when_cut = |times: &[u64]| {
                let lacking = times.iter().sum::<u64>().checked_sub(total);
                lacking.is_some_and(|lacking| lacking <= times[0] + times[times.len() - 1])
            };
            ensure!(
                stretches().any(fits_when_cut),
                "the device's log has no {calls} successive calls of {name} that take {total} ns"
            );
            cut.push(name);
        }
        ensure!(
            cut.len() <= 2,
            "a window has two edges, but these all differ from the device's log: {cut:?}"
        );
        Ok(reported.values().map(|(calls, _)| calls).sum())
    }
}

/// Returns each kernel's durations in the device's log, in order, under the name that `c++filt` gives it.
fn durations_by_name(log: &Path) -> Result<BTreeMap<String, Vec<u64>>> {
    let mut mangled = BTreeMap::<String, Vec<u64>>::new();
    for kernel in device_log::read(log)?.into_iter().filter(|work| work.kind == "kernel") {
        mangled.entry(kernel.name).or_default().push(kernel.end - kernel.start);
    }
    let names = run(Command::new("c++filt").args(mangled.keys()))?;
    Ok(names.lines().map(String::from).zip(mangled.into_values()).collect())
}

/// Returns each kernel's calls and total time in a JSON report.
fn totals_by_name(report: &str) -> Result<BTreeMap<String, (usize, u64)>> {
    let report: Value = serde_json::from_str(report)?;
    ensure!(report["lost_events"] == 0, "the report lost {} events", report["lost_events"]);
    let totals = |kernel: &Value| {
        let calls = usize::try_from(kernel["calls"].as_u64()?).ok()?;
        Some((kernel["name"].as_str()?.to_owned(), (calls, kernel["total_ns"].as_u64()?)))
    };
    let kernels = report["kernels"].as_array().and_then(|kernels| kernels.iter().map(totals).collect());
    kernels.context("the report's list of kernels cannot be read")
}
