//! The main job: take a source, and show it on the screen or report on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rocmtop_protocol::{endpoint, now_ns};
use rocmtop_recorder::report::Summary;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;
use crate::diagnosis::{HOW_TO_START, Silence};
use crate::hub::Hub;
use crate::launch::{Launch, Streams};
use crate::live::Live;
use crate::output::{self, Report};
use crate::screen::{self, Title};
use crate::source::attach::Target;
use crate::source::files::{DEMO_LABEL, Recordings};
use crate::source::socket::LauncherSocket;
use crate::{FAILURE, recording, say};

/// Lets the probes hear of a window before it begins.
const WINDOW_LEAD_NS: u64 = 100_000_000;
const FOREVER: Duration = Duration::MAX;

pub async fn run(cli: &Cli) -> Result<u8> {
    cli.summary_file.as_deref().map(output::check_writable).transpose()?;
    if let Some(template) = &cli.record {
        recording::refuse_to_overwrite(&output::check_writable(template)?)?;
    }
    if cli.demo || !cli.files.is_empty() {
        return browse(cli).await;
    }
    let socket_dir = || {
        endpoint::socket_dir(cli.socket_dir.as_deref())
            .context("no directory for sockets; name one with --socket-dir")
    };
    if !cli.program.is_empty() {
        return launch(cli, &socket_dir()?).await;
    }
    if cli.attach.is_empty() {
        let socket_dir = socket_dir()?;
        return attach(cli, vec![Target::Directory(socket_dir.clone())], Some(&socket_dir)).await;
    }
    attach(cli, cli.attach.iter().map(|text| Target::parse(text)).collect::<Result<_>>()?, None).await
}

fn new_hub(cli: &Cli, started: u64) -> Hub {
    Hub::new(cli.window(started), cli.shows_screen().then(|| Live::watching_since(started)))
}

fn start_recording(cli: &Cli, hub: &mut Hub, pid: u32, started: u64) -> Result<()> {
    cli.record
        .as_deref()
        .map_or(Ok(()), |template| hub.start_recording(output::expand(template, pid), started))
}

/// Ends any recording, and sums up.
fn conclude(hub: &mut Hub) -> Summary {
    hub.stop_recording();
    if let Some(reason) = hub.silence() {
        hub.session.note(reason, true);
    }
    Summary::of(&hub.session)
}

fn summary_path(cli: &Cli, hub: &Hub) -> Option<PathBuf> {
    let pid = hub.program.as_ref().map_or(std::process::id(), |program| program.pid);
    cli.summary_file.as_deref().map(|template| output::expand(template, pid))
}

fn deliver(cli: &Cli, hub: &Hub, summary: &Summary) -> Result<()> {
    let file = summary_path(cli, hub);
    if cli.headless && cli.summary.is_none() && file.is_none() {
        summary.warnings.iter().for_each(|warning| say(warning));
    } else {
        Report::new(summary, cli.summary.unwrap_or_default())?.deliver(file.as_deref())?;
    }
    hub.recorded
        .iter()
        .for_each(|path| say(&format!("recorded {0}; open it with: rocmtop {0}", path.display())));
    Ok(())
}

async fn browse(cli: &Cli) -> Result<u8> {
    let recordings = Recordings::open(cli)?;
    let mut hub = Hub::new(recordings.window, cli.shows_screen().then(Live::default));
    if cli.demo && cli.shows_screen() {
        recordings.play(&hub);
        return Ok(screen::run(&mut hub, Title::Demo).await?.status());
    }
    recordings.load(&mut hub);
    if cli.demo {
        hub.session.note(DEMO_LABEL, false);
    }
    let mut status = 0;
    if cli.shows_screen() {
        let names: Vec<_> = cli.files.iter().map(|path| path.display().to_string()).collect();
        status = screen::run(&mut hub, Title::Recording(names.join(" "))).await?.status();
    }
    if !cli.shows_screen() || cli.summary_file.is_some() {
        let summary = conclude(&mut hub);
        deliver(cli, &hub, &summary)?;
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

async fn launch(cli: &Cli, socket_dir: &Path) -> Result<u8> {
    let started = now_ns();
    let mut hub = new_hub(cli, started);
    let launcher = LauncherSocket::listen(socket_dir, hub.inputs.clone())?;
    let streams = if cli.shows_screen() { Streams::Spooled } else { Streams::Shared };
    let program = Launch { command: &cli.program, socket_dir, apis: cli.api, streams }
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
    if let Err(error) = start_recording(cli, &mut hub, pid, started) {
        hub.session.note(format!("{error:#}"), false);
        hub.recording_failed = true;
    }

    let (mut ending, mut of_window) = (Ok(screen::Ending::Quit), None);
    if cli.shows_screen() {
        ending = screen::run(&mut hub, Title::Live(command)).await;
    } else {
        of_window = conclude_after_window(cli, &mut hub).await;
        hub.run_until(FOREVER, |hub| !hub.program_is_running()).await;
    }
    drain(&mut hub).await;
    let summary = of_window.unwrap_or_else(|| conclude(&mut hub));
    let status = hub.program.as_ref().and_then(|program| program.status);
    if let Some(spool) = hub.program.as_mut().and_then(|program| program.spool.as_mut())
        && (spool.print().is_err() || status.is_none())
    {
        say(&format!("the program's output is in {}", spool.keep().display()));
    }
    // A cache: the report itself is not at stake.
    _ = output::remember(&summary, socket_dir);
    deliver(cli, &hub, &summary)?;
    if status.is_none() {
        say(&format!("process {pid} runs on; {how_to_attach}"));
    }
    let own_status = if hub.recording_failed { FAILURE } else { ending?.status() };
    Ok(status.filter(|&status| status != 0).unwrap_or(own_status))
}

/// A program may run for days after the window, so the files are finished as soon as the window's kernels are.
async fn conclude_after_window(cli: &Cli, hub: &mut Hub) -> Option<Summary> {
    let end = hub.session.window?.end;
    let is_over = |hub: &Hub| hub.has_links() && hub.all_report(|process| process.complete_until() >= end);
    hub.run_until(FOREVER, |hub| !hub.program_is_running() || is_over(hub)).await;
    let summary = hub.program_is_running().then(|| conclude(hub))?;
    // A stream, such as /dev/stdout, would get the report twice.
    let is_file = |path: &PathBuf| path.symlink_metadata().map_or(true, |metadata| metadata.is_file());
    if let Some(path) = summary_path(cli, hub).filter(is_file) {
        // A failure is reported when the report is delivered, at the end.
        _ = Report::new(&summary, cli.summary.unwrap_or_default()).map(|report| report.save(&path));
    }
    Some(summary)
}

/// `last_run_in` is where to look for a report if nothing is running.
async fn attach(cli: &Cli, targets: Vec<Target>, last_run_in: Option<&Path>) -> Result<u8> {
    let started = now_ns() + if cli.window(0).is_some() { WINDOW_LEAD_NS } else { 0 };
    let mut hub = new_hub(cli, started);
    let title = Title::Live(targets.iter().map(Target::to_string).collect::<Vec<_>>().join(", "));
    let is_snapshot = !cli.shows_screen() && cli.window(0).is_none() && cli.record.is_none();
    hub.targets = targets;
    match (hub.scan().map(Target::silence), last_run_in) {
        (None, _) => {}
        (Some(Silence::ForNow(_)), _) if cli.shows_screen() => {}
        (Some(_), Some(socket_dir)) if is_snapshot => return report_last_run(cli, &hub, socket_dir),
        (Some(Silence::ForNow(reason) | Silence::ForGood(reason)), _) => bail!(reason),
    }
    start_recording(cli, &mut hub, std::process::id(), started)?;

    let mut status = 0;
    if cli.shows_screen() {
        status = screen::run(&mut hub, title).await?.status();
    } else {
        if !hub.run_until(Duration::from_secs(5), |hub| hub.all_report(|_| true)).await {
            hub.session.note("a probe does not answer; its process may be stopped", true);
        }
        if hub.session.processes.iter().all(|process| process.status.is_none()) {
            let reason = hub.session.notes.first().map_or("the process ended", |note| &note.text);
            return Err(anyhow!("cannot attach: {reason}"));
        }
        if !is_snapshot {
            follow(&mut hub).await?;
        }
    }
    let summary = conclude(&mut hub);
    if !hub.session.processes.is_empty() {
        deliver(cli, &hub, &summary)?;
    }
    Ok(if hub.recording_failed { FAILURE } else { status })
}

/// Runs until the window is over, the processes have ended, or the user has had enough.
async fn follow(hub: &mut Hub) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let end = hub.session.window.map_or(u64::MAX, |window| window.end);
    if end == u64::MAX {
        say("following until the program ends; Ctrl-C stops here and reports");
    }
    let until_the_end = async {
        hub.run_until(FOREVER, |hub| !hub.has_links() || now_ns() > end).await;
        // Kernels that straddle the end get a moment to finish.
        hub.run_until(Duration::from_secs(1), |hub| {
            hub.all_report(|process| process.complete_until() >= end)
        })
        .await;
    };
    tokio::select! {
        () = until_the_end => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

fn report_last_run(cli: &Cli, hub: &Hub, socket_dir: &Path) -> Result<u8> {
    let report = Report::of_last_run(socket_dir, cli.summary.unwrap_or_default());
    let report = report.with_context(|| {
        format!("no probe is running, and there is no earlier run to report. {HOW_TO_START}")
    })?;
    say("no probe is running, so this is the last run");
    report.deliver(summary_path(cli, hub).as_deref())?;
    Ok(0)
}
