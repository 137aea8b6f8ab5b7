//! `rocmtop doctor`: checks this machine, and exits with 1 if GPU programs cannot be profiled here.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rocmtop_protocol::{endpoint, sdk};
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::text::printable;

use super::children::Children;
use super::overhead::{self, Cost};
use crate::cli::Cli;
use crate::cli::subcommands::DoctorArgs;
use crate::commands::setup::{self, run_to_end};
use crate::inject;
use crate::launch::diagnosis;
use crate::launch::probe::{self, Variable};
use crate::state::probe_features;
use crate::system::address_space::PAGE;
use crate::system::hip::{self, Fill, Hip, Stream};
use crate::system::{console, machine};

pub fn line(verdict: &str, subject: &str, text: &str) -> String {
    format!("{verdict:<5} {subject:<11} {}\n", printable(text))
}

fn print_line(verdict: &str, subject: &str, text: &str) {
    _ = console::print(line(verdict, subject, text).as_bytes());
}

#[derive(Default)]
struct Checks {
    has_failed: bool,
}

impl Checks {
    /// Prints the outcome of one check, and returns its value if it passed.
    fn report<T>(
        &mut self,
        subject: &str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &outcome {
            Ok(value) => print_line("ok", subject, &describe(value)),
            Err(error) => print_line("FAIL", subject, &format!("{error:#}")),
        }
        self.has_failed |= outcome.is_err();
        outcome.ok()
    }
}

pub fn run(cli: &Cli, arguments: &DoctorArgs) -> Result<u8> {
    let measures_overhead = arguments.overhead;
    let mut checks = Checks::default();
    let show_path = |path: &PathBuf| path.display().to_string();
    let has_probe = checks.report("probe", probe::unpack(), show_path).is_some();
    let socket_dir =
        endpoint::socket_dir(cli.socket_dir.as_deref()).context("name another with --socket-dir");
    let has_socket_dir = checks.report("sockets", socket_dir, show_path).is_some();
    // Launching works without it, so it fails no check.
    match inject::outlook() {
        Ok(reach) => print_line("ok", "attaching", &format!("`rocmtop PID` can put the probe into {reach}")),
        Err(reason) => print_line("note", "attaching", &reason),
    }

    let chips: Vec<_> = machine::amd_gpus().into_iter().map(|gpu| gpu.architecture).collect();
    let other_gpus = machine::other_devices();
    if chips.is_empty() && !other_gpus.is_empty() {
        let names: Vec<_> =
            other_gpus.iter().map(|gpu| gpu.name.as_deref().unwrap_or(&gpu.architecture)).collect();
        print_line("ok", "GPUs", &names.join(", "));
        skip_checks_that_need_rocm(cli, measures_overhead);
        return Ok(checks.has_failed.into());
    }
    let has_gpu = check_driver(&mut checks, &chips);
    let hip = find_hip();
    note_other_tools();

    let mut overhead = Err(anyhow!("it needs a dispatch that works"));
    match hip.filter(|_| has_probe && has_socket_dir && has_gpu) {
        Some(hip) => {
            if check_dispatch(&mut checks, cli, &hip) {
                check_sdk(&mut checks, cli, &hip)?;
                if measures_overhead {
                    overhead = measure_overhead(cli, arguments, &hip);
                }
            }
        }
        None => print_line("skip", "dispatch", "needs all of the above"),
    }
    print_line("ok", "recordings", "rocmtop FILE and rocmtop --demo need no GPU");
    if measures_overhead && let Some(cost) = checks.report("overhead", overhead, |_| "measured".into()) {
        console::print(cost.table().as_bytes())?;
    }
    Ok(checks.has_failed.into())
}

fn measure_overhead(cli: &Cli, arguments: &DoctorArgs, hip: &Path) -> Result<Cost> {
    let children = Children::new(&setup::socket_dir(cli)?, cli.probe_settings(), arguments.timeout)?;
    overhead::measure(&children, hip, arguments.rounds)
}

/// Says what takes the place of each check on an NVIDIA GPU.
fn skip_checks_that_need_rocm(cli: &Cli, measures_overhead: bool) {
    let skip = |subject: &str, instead: &str| {
        print_line("skip", subject, &format!("needs ROCm. On these GPUs {instead}"));
    };
    skip("dispatch", "the probe uses the program's own CUPTI, and warns if it finds none");
    if cli.sdk.counters.is_some() {
        let command = sdk::NVIDIA_METRICS_COMMAND;
        skip(
            "counters",
            &format!("`{command}` lists them, and `rocmtop --counters -- PROGRAM` samples a default set"),
        );
    }
    if measures_overhead {
        skip("overhead", "compare `time PROGRAM` with `time rocmtop --summary -- PROGRAM`");
    }
}

/// Returns whether the driver can be opened and lists a GPU. `chips` are those in its topology.
fn check_driver(checks: &mut Checks, chips: &[String]) -> bool {
    if chips.is_empty() && machine::is_wsl() {
        print_line("ok", "driver", "WSL 2 reaches the GPU through /dev/dxg");
        print_line("note", "GPUs", "WSL 2 lists no GPU in sysfs, so there are no sensors");
        return true;
    }
    let driver = diagnosis::driver_problem().map_or(Ok(()), |problem| Err(anyhow!(problem)));
    if checks.report("driver", driver, |()| "/dev/kfd is open to this user".into()).is_none() {
        return false;
    }
    let gpus = if chips.is_empty() {
        Err(anyhow!("the driver lists no GPU; see `dmesg | grep amdgpu`"))
    } else {
        Ok(())
    };
    checks.report("GPUs", gpus, |()| chips.join(", ")).is_some()
}

fn find_hip() -> Option<PathBuf> {
    let library = hip::find_library();
    match &library {
        Some(path) => print_line("ok", "HIP", &path.display().to_string()),
        None => print_line(
            "note",
            "HIP",
            "none found; set ROCM_PATH to test one. Programs that bring their own ROCm still work",
        ),
    }
    library
}

fn note_other_tools() {
    for name in ["LD_PRELOAD", "HSA_TOOLS_LIB", "ROCP_TOOL_LIBRARIES"] {
        if let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) {
            print_line(
                "note",
                "other tools",
                &format!("{name}={} is kept beside the probe", value.display()),
            );
        }
    }
}

/// Returns whether the probe can time a kernel.
fn check_dispatch(checks: &mut Checks, cli: &Cli, hip: &Path) -> bool {
    let Some(summary) = checks.report("dispatch", dispatch(cli, hip, Vec::new()), describe_dispatch) else {
        return false;
    };
    for warning in &summary.warnings {
        print_line("note", "probe", warning);
    }
    if let Some(backend) = summary.processes.first().and_then(|process| process.backend.as_deref()) {
        print_line("ok", "back end", backend);
    }
    true
}

/// Only some options need the SDK, so its absence fails the check only if counters are asked for.
fn check_sdk(checks: &mut Checks, cli: &Cli, hip: &Path) -> Result<()> {
    let wants_counters = cli.sdk.counters.is_some();
    let file = tempfile::NamedTempFile::new()?;
    let summary = dispatch(cli, hip, vec![(sdk::COUNTER_LIST, file.path().into())]);
    let list = std::fs::read_to_string(file.path())?;
    let outcome = summary.and_then(|summary| {
        if let Some(problem) = probe_features::counters_problem(&summary) {
            bail!("{problem}");
        }
        let name = probe_features::sdk_name(&summary).unwrap_or_default();
        Ok(format!("{name} has {} counters; `rocmtop doctor --counters` lists them", list.lines().count()))
    });
    if !wants_counters && let Err(error) = &outcome {
        print_line("note", "SDK", &format!("{error:#}"));
    } else {
        checks.report("SDK", outcome, String::clone);
    }
    if wants_counters { print_counters(&list) } else { Ok(()) }
}

/// Prints the probe's list of counters, in which each line has four fields with tabs between them.
fn print_counters(list: &str) -> Result<()> {
    let mut lines: Vec<_> = list.lines().collect();
    lines.sort_unstable();
    for line in lines {
        let mut fields = line.split('\t');
        let [chip, name, block, description] =
            std::array::from_fn(|_| printable(fields.next().unwrap_or_default()));
        let block = if block.is_empty() { "derived" } else { &block };
        console::print(format!("{chip:<8}{name:<36} {block:<8}{description}\n").as_bytes())?;
    }
    Ok(())
}

/// Runs [`fill_a_buffer`] in a child with the probe, exactly as any program would be run.
fn dispatch(cli: &Cli, hip: &Path, settings: Vec<Variable>) -> Result<Summary> {
    let command: [OsString; 3] = [std::env::current_exe()?.into(), "internal-dispatch".into(), hip.into()];
    let hub = run_to_end(cli, &command, settings, Duration::from_secs(60))?;
    ensure!(!hub.program_is_running(), "a tiny kernel did not finish in a minute");
    if hub.program_status() != Some(0) {
        let works_alone =
            Command::new(&command[0]).args(&command[1..]).output().is_ok_and(|alone| alone.status.success());
        ensure!(works_alone, "a tiny kernel fails even without the probe, so ROCm itself needs repair");
        bail!("a tiny kernel fails only with the probe; please report this");
    }
    let summary = Summary::of(hub.session());
    ensure!(
        !summary.kernels.is_empty(),
        "a kernel ran but the probe did not see it. {}",
        summary.warnings.join(". ")
    );
    Ok(summary)
}

fn describe_dispatch(summary: &Summary) -> String {
    let kernels: u64 = summary.kernels.iter().map(|row| row.times.calls).sum();
    let calls: u64 = summary.api.iter().map(|row| row.times.calls).sum();
    let runtime =
        summary.processes.first().and_then(|process| process.runtime.as_deref()).unwrap_or_default();
    format!("the probe timed {kernels} kernels and {calls} API calls on {runtime}")
}

/// The child's main function, and the smallest use of a GPU. HIP's own fill kernel exists for every chip.
pub fn fill_a_buffer(library: &Path) -> Result<()> {
    const PATTERN: u8 = 0x5a;
    const BYTES: usize = PAGE as usize;
    let hip = Hip::load(library)?;
    let buffer = hip.allocate(PAGE)?;
    hip.fill(buffer.as_slice(), Fill::Bytes(PATTERN), &Stream::DEFAULT)?;
    ensure!(
        hip.read(buffer.as_slice(), &Stream::DEFAULT)? == [PATTERN; BYTES],
        "the GPU wrote the wrong bytes"
    );
    Ok(())
}
