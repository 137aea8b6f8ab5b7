//! `rocmtop doctor`. Exits with 1 if GPU programs cannot be profiled here.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rocmtop_protocol::{endpoint, sdk};
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::text::printable;

use super::watch;
use crate::cli::Cli;
use crate::launch::probe;
use crate::{diagnosis, machine, output};

#[derive(Default)]
struct Checks {
    failed: bool,
}

impl Checks {
    fn line(verdict: &str, subject: &str, text: &str) {
        _ = output::print(format!("{verdict:<5} {subject:<11} {}\n", printable(text)).as_bytes());
    }

    fn check<T>(
        &mut self,
        subject: &str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &outcome {
            Ok(value) => Self::line("ok", subject, &describe(value)),
            Err(error) => Self::line("FAIL", subject, &format!("{error:#}")),
        }
        self.failed |= outcome.is_err();
        outcome.ok()
    }
}

pub fn run(cli: &Cli, measures_overhead: bool) -> Result<u8> {
    let mut checks = Checks::default();
    let shown = |path: &PathBuf| path.display().to_string();
    let library = checks.check("probe", probe::unpack(), shown);
    let socket_dir =
        endpoint::socket_dir(cli.socket_dir.as_deref()).context("name another with --socket-dir");
    let socket_dir = checks.check("sockets", socket_dir, shown);
    let others = machine::other_devices();
    if machine::topology().is_empty() && !others.is_empty() {
        let names: Vec<_> =
            others.iter().map(|gpu| gpu.name.as_deref().unwrap_or(&gpu.architecture)).collect();
        Checks::line("ok", "GPUs", &names.join(", "));
        Checks::line(
            "skip",
            "dispatch",
            "needs ROCm. On these GPUs the probe uses the program's own CUPTI, and warns if it finds none",
        );
        return Ok(checks.failed.into());
    }
    let driver = diagnosis::driver_problem().map_or(Ok(()), |problem| Err(anyhow!(problem)));
    let gpus = checks
        .check("driver", driver, |()| "/dev/kfd is open to this user".into())
        .and_then(|()| checks.check("GPUs", gpus(), |chips| chips.join(", ")));
    let (hip, mut overhead) = (crate::ffi::hip::find(), None);
    match &hip {
        Some(path) => Checks::line("ok", "HIP", &shown(path)),
        None => Checks::line(
            "note",
            "HIP",
            "none found; set ROCM_PATH to test one. Programs that bring their own ROCm still work",
        ),
    }
    for name in ["LD_PRELOAD", "HSA_TOOLS_LIB", "ROCP_TOOL_LIBRARIES"] {
        if let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) {
            Checks::line(
                "note",
                "other tools",
                &format!("{name}={} is kept beside the probe", value.display()),
            );
        }
    }
    if let Some((_, hip)) = library.and(socket_dir).and(gpus).zip(hip) {
        let summary = checks.check("dispatch", crate::block_on(dispatch(cli, &hip, &[])), describe_dispatch);
        summary
            .iter()
            .flat_map(|summary| &summary.warnings)
            .for_each(|warning| Checks::line("note", "probe", warning));
        summary.iter().filter_map(backend).for_each(|name| Checks::line("ok", "back end", name));
        if summary.is_some() {
            check_sdk(cli, &hip, &mut checks)?;
            overhead = measures_overhead.then(|| super::overhead::measure(cli, &hip));
        }
    } else {
        Checks::line("skip", "dispatch", "needs all of the above");
    }
    Checks::line("ok", "recordings", "rocmtop FILE and rocmtop --demo need no GPU");
    if measures_overhead {
        let table = overhead.unwrap_or_else(|| Err(anyhow!("it needs a dispatch that works")));
        checks
            .check("overhead", table, |_| "measured".into())
            .map_or(Ok(()), |table| output::print(table.as_bytes()))?;
    }
    Ok(checks.failed.into())
}

fn backend(summary: &Summary) -> Option<&str> {
    summary.processes.first()?.backend.as_deref()
}

/// The SDK is needed only for some options, so its absence fails the check only if counters are asked for.
fn check_sdk(cli: &Cli, hip: &Path, checks: &mut Checks) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let summary = crate::block_on(dispatch(cli, hip, &[(sdk::COUNTER_LIST, file.path().into())]));
    let list = std::fs::read_to_string(file.path())?;
    let outcome = summary.and_then(|summary| {
        let problem = summary.warnings.iter().find(|warning| warning.starts_with("no hardware counters"));
        problem.map_or(Ok(()), |problem| Err(anyhow!("{problem}")))?;
        let name = backend(&summary).unwrap_or_default().trim_start_matches("hooks, with ");
        Ok(format!("{name} has {} counters; `rocmtop doctor --counters` lists them", list.lines().count()))
    });
    match outcome {
        Err(error) if cli.sdk.counters.is_none() => Checks::line("note", "SDK", &format!("{error:#}")),
        outcome => _ = checks.check("SDK", outcome, String::clone),
    }
    let mut lines: Vec<_> = list.lines().filter(|_| cli.sdk.counters.is_some()).collect();
    lines.sort_unstable();
    for line in lines {
        let [chip, name, block, description] =
            [0, 1, 2, 3].map(|place| printable(line.split('\t').nth(place).unwrap_or_default()));
        let block = if block.is_empty() { "derived" } else { &block };
        output::print(format!("{chip:<8}{name:<36} {block:<8}{description}\n").as_bytes())?;
    }
    Ok(())
}

/// The chips in the driver's topology.
fn gpus() -> Result<Vec<String>> {
    let chips: Vec<_> = machine::topology().into_iter().map(|node| node.architecture).collect();
    ensure!(!chips.is_empty(), "the driver lists no GPU; see `dmesg | grep amdgpu`");
    Ok(chips)
}

/// Runs one kernel in a child with the probe, exactly as for any program.
async fn dispatch(cli: &Cli, hip: &Path, variables: &[(&'static str, OsString)]) -> Result<Summary> {
    let command: [OsString; 3] = [std::env::current_exe()?.into(), "internal-dispatch".into(), hip.into()];
    let hub = watch::run_to_end(cli, &command, variables, Duration::from_secs(60)).await?;
    ensure!(!hub.program_is_running(), "a tiny kernel did not finish in a minute");
    if hub.program.as_ref().and_then(|program| program.status) != Some(0) {
        let works_alone =
            Command::new(&command[0]).args(&command[1..]).output().is_ok_and(|alone| alone.status.success());
        ensure!(works_alone, "a tiny kernel fails even without the probe, so ROCm itself needs repair");
        anyhow::bail!("a tiny kernel fails only with the probe; please report this");
    }
    let summary = Summary::of(&hub.session);
    ensure!(
        !summary.kernels.is_empty(),
        "a kernel ran but the probe did not see it. {}",
        summary.warnings.join(". ")
    );
    Ok(summary)
}

fn describe_dispatch(summary: &Summary) -> String {
    let (kernels, calls) =
        (summary.kernels.iter().map(|row| row.times.calls), summary.api.iter().map(|row| row.times.calls));
    let runtime =
        summary.processes.first().and_then(|process| process.runtime.as_deref()).unwrap_or_default();
    format!(
        "the probe timed {} kernels and {} API calls on {runtime}",
        kernels.sum::<u64>(),
        calls.sum::<u64>()
    )
}
