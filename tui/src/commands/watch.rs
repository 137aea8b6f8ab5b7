//! The main job: take a source, and show it on the screen or report on it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rocmtop_protocol::endpoint;
use rocmtop_recorder::Sink;
use rocmtop_recorder::report::Summary;

use super::attach;
use super::plan::Plan;
use crate::cli::Cli;
use crate::clock::now_ns;
use crate::hub::Hub;
use crate::launch::{Launch, Streams};
use crate::live::Live;
use crate::output::{self, Report};
use crate::recording::Recording;
use crate::recording::paths::refuse_to_overwrite;
use crate::screen::{self, Start, Title};
use crate::source::files::{self, DEMO_LABEL, Files};
use crate::source::socket::LauncherSocket;
use crate::timeline::Builder;
use crate::{FAILURE, rtg, say};

pub(super) const FOREVER: Duration = Duration::MAX;

pub async fn run(cli: &Cli) -> Result<u8> {
    cli.summary_file.as_deref().map(output::check_writable).transpose()?;
    if let Some(template) = &cli.record {
        let path = output::expand(template, std::process::id());
        refuse_to_overwrite(&path, "remove it, or record to another path")?;
        output::check_creatable(&path)?;
    }
    if cli.demo || !cli.files.is_empty() {
        return browse(cli).await;
    }
    if cli.program.is_empty() { attach::run(cli).await } else { launch(cli, &socket_dir(cli)?).await }
}

pub(super) fn socket_dir(cli: &Cli) -> Result<PathBuf> {
    endpoint::socket_dir(cli.socket_dir.as_deref())
        .context("no directory for sockets; name one with --socket-dir")
}

pub(super) fn summary_path(cli: &Cli, hub: &Hub) -> Option<PathBuf> {
    let pid = hub.program.as_ref().map_or(std::process::id(), |program| program.pid);
    cli.summary_file.as_deref().map(|template| output::expand(template, pid))
}

pub(super) fn deliver(cli: &Cli, hub: &Hub, report: &Report) -> Result<()> {
    let file = summary_path(cli, hub);
    if cli.headless && cli.summary.is_none() && file.is_none() {
        report.warnings.iter().for_each(|warning| say(warning));
    } else {
        report.deliver(file.as_deref())?;
    }
    hub.recorded
        .iter()
        .for_each(|path| say(&format!("recorded {0}; open it with: rocmtop {0}", path.display())));
    Ok(())
}

async fn browse(cli: &Cli) -> Result<u8> {
    let mut hub = Hub::new(None, cli.shows_screen().then(Live::default));
    if cli.demo && cli.shows_screen() && cli.selection.step.is_none() {
        files::play_demo(&hub)?;
        return Ok(screen::run(&mut hub, Title::Demo, Start::of(cli)).await?.status());
    }
    let files = if cli.demo {
        Files::demo(&cli.selection)?
    } else {
        Files::open(&cli.files, &cli.selection).map_err(files::suggest_running)?
    };
    let wants_report = !cli.shows_screen() || cli.summary_file.is_some();
    let mut timeline = cli.shows_screen().then(Builder::default);
    let sinks = timeline.iter_mut().map(|builder| builder as &mut dyn Sink).collect();
    let layout =
        files.load(&mut hub, &cli.probe.filters(), cli.rpt_options().filter(|_| wants_report), sinks)?;
    if cli.demo {
        hub.session.note(DEMO_LABEL, false);
    }
    let mut status = 0;
    if let Some(timeline) = timeline {
        let names: Vec<_> = cli.files.iter().map(|path| path.display().to_string()).collect();
        let title = if cli.demo { Title::Demo } else { Title::Recording(names.join(" ")) };
        let start = Start { timeline: Some(timeline.finish(&hub.session)), ..Start::of(cli) };
        status = screen::run(&mut hub, title, start).await?.status();
    }
    if wants_report {
        let report = Report::new(&hub.summary(), layout, cli)?;
        deliver(cli, &hub, &report)?;
    }
    Ok(status)
}

/// Waits for what the probes of an ended program sent last. Its children may outlive it, and are not awaited.
pub async fn drain(hub: &mut Hub) {
    let ended = now_ns();
    // A process that lived for a moment may still be waiting to be accepted.
    tokio::time::sleep(Duration::from_millis(2)).await;
    hub.run_until(Duration::from_secs(5), |hub| {
        !hub.has_pending_input() && hub.all_report(|process| process.heard_at() > ended)
    })
    .await;
}

/// Runs a program with the probe and no screen. It is killed if it takes longer than `limit`, and has no status then.
pub(super) async fn run_to_end(
    cli: &Cli,
    command: &[OsString],
    variables: &[(&'static str, OsString)],
    limit: Duration,
) -> Result<Hub> {
    let (mut hub, socket_dir) = (Hub::new(None, None), &socket_dir(cli)?);
    let launcher = LauncherSocket::listen(socket_dir, hub.inputs.clone())?;
    let launch = Launch { command, socket_dir, cli, streams: Streams::Shared, variables };
    hub.program = Some(launch.start(&launcher.path, hub.inputs.clone())?);
    if hub.run_until(limit, |hub| !hub.program_is_running()).await {
        drain(&mut hub).await;
    }
    hub.program.iter().for_each(|program| program.signal(rustix::process::Signal::KILL));
    Ok(hub)
}

async fn launch(cli: &Cli, socket_dir: &Path) -> Result<u8> {
    let started = now_ns();
    let (mut plan, mut hub) = Plan::new(cli, started)?;
    if let Some(files) = rtg::files(cli) {
        output::check_creatable(&files.name.with_added_extension("0"))?;
        rtg::explain(cli);
        hub.add_recording(Recording::per_process(files, started, hub.session.window))?;
    }
    if cli.shows_screen() || cli.prometheus.is_some() {
        hub.watch_machine();
    }
    let launcher = LauncherSocket::listen(socket_dir, hub.inputs.clone())?;
    let streams = if cli.shows_screen() { Streams::Spooled } else { Streams::Shared };
    let program = Launch { command: &cli.program, socket_dir, cli, streams, variables: &[] }
        .start(&launcher.path, hub.inputs.clone())?;
    let (pid, command) = (program.pid, program.command.clone());
    let how_to_attach = format!("attach with: rocmtop --attach {pid}");
    if cli.headless {
        say(&program
            .obstacle
            .clone()
            .unwrap_or_else(|| format!("the probe is in process {pid}; {how_to_attach}")));
    }
    hub.program = Some(program);
    // The program runs by now, so a failure here must not take it down with us.
    if let Err(error) = plan.start_recording(&mut hub, pid, false) {
        hub.fail_recording(format!("{error:#}"));
    }

    let (mut ending, mut of_window) = (Ok(screen::Ending::Quit), None);
    if cli.shows_screen() {
        ending = screen::run(&mut hub, Title::Live(command), Start::of(cli)).await;
    } else {
        of_window = conclude_early(cli, &mut plan, &mut hub).await;
        hub.run_until(FOREVER, |hub| !hub.program_is_running()).await;
    }
    drain(&mut hub).await;
    let (summary, report) = of_window.unwrap_or_else(|| plan.conclude(&mut hub))?;
    let status = hub.program.as_ref().and_then(|program| program.status);
    if let Some(spool) = hub.program.as_mut().and_then(|program| program.spool.as_mut())
        && (spool.print().is_err() || status.is_none())
    {
        say(&format!("the program's output is in {}", spool.keep().display()));
    }
    // A cache: the report itself is not at stake.
    _ = output::remember(&summary, socket_dir);
    deliver(cli, &hub, &report)?;
    if status.is_none() {
        say(&format!("process {pid} runs on; {how_to_attach}"));
    }
    let own_status = if hub.recording_failed { FAILURE } else { ending?.status() };
    Ok(status.filter(|&status| status != 0).unwrap_or(own_status))
}

/// Whether the part of the run that was asked for is over, and its kernels have been reported.
pub(super) fn has_its_part(hub: &Hub) -> bool {
    let is_past = |end: u64| hub.has_links() && hub.all_report(|process| process.complete_until() >= end);
    hub.session.window.is_some_and(|window| is_past(window.end)) || has_its_count(hub)
}

pub(super) fn has_its_count(hub: &Hub) -> bool {
    hub.counted.as_ref().is_some_and(|counted| counted.is_over(&hub.session))
}

/// A program may run for days after that part, so the files are finished at once.
async fn conclude_early(cli: &Cli, plan: &mut Plan<'_>, hub: &mut Hub) -> Option<Result<(Summary, Report)>> {
    hub.run_until(FOREVER, |hub| !hub.program_is_running() || has_its_part(hub)).await;
    let outcome = hub.program_is_running().then(|| plan.conclude(hub))?;
    // A stream, such as /dev/stdout, would get the report twice.
    let is_file = |path: &PathBuf| path.symlink_metadata().map_or(true, |metadata| metadata.is_file());
    if let (Some(path), Ok((_, report))) = (summary_path(cli, hub).filter(is_file), &outcome) {
        // A failure is reported when the report is delivered, at the end.
        _ = report.save(&path);
    }
    Some(outcome)
}
