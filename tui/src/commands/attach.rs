//! Shows, reports on, or serves the metrics of probes that are running, here or elsewhere.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::plan::Plan;
use super::watch::{FOREVER, deliver, has_its_count, has_its_part, socket_dir, summary_path};
use crate::cli::Cli;
use crate::clock::{self, now_ns};
use crate::diagnosis::{HOW_TO_START, Silence};
use crate::hub::Hub;
use crate::output::Report;
use crate::screen::{self, Ending, Start, Title};
use crate::source::attach::{Target, far_command};
use crate::source::relay;
use crate::{FAILURE, say};

/// Lets the probes hear of a window before it begins.
const WINDOW_LEAD_NS: u64 = 100_000_000;

#[derive(Default)]
struct Sources {
    targets: Vec<Target>,
    /// Each with its name.
    commands: Vec<(String, String)>,
}

impl Sources {
    fn of(cli: &Cli) -> Result<Self> {
        let mut sources = Self::default();
        for text in &cli.attach {
            let name = text.to_string_lossy();
            match far_command(&name)? {
                Some(command) => sources.commands.push((name.into(), command)),
                None => sources.targets.push(Target::parse(text)?),
            }
        }
        if cli.attach.is_empty() {
            sources.targets.push(Target::Directory(socket_dir(cli)?));
        }
        Ok(sources)
    }

    fn title(&self) -> Title {
        let names = self
            .targets
            .iter()
            .map(Target::to_string)
            .chain(self.commands.iter().map(|(name, _)| name.clone()));
        Title::Live(names.collect::<Vec<_>>().join(", "))
    }
}

enum Outcome {
    Status(u8),
    /// From the list of this machine's processes.
    Picked(u32),
}

pub async fn run(cli: &Cli) -> Result<u8> {
    allow_many_descriptors();
    let (mut sources, mut is_bare) = (Sources::of(cli)?, cli.attach.is_empty());
    if cli.stdio {
        ensure!(sources.commands.is_empty(), "a rocmtop that was started by exec: cannot attach further on");
        return relay::serve(sources.targets).await.map(|()| 0);
    }
    loop {
        match attach(cli, sources, is_bare).await? {
            Outcome::Status(status) => return Ok(status),
            Outcome::Picked(pid) => {
                (sources, is_bare) =
                    (Sources { targets: vec![Target::Process(pid)], ..Sources::default() }, false)
            }
        }
    }
}

/// A probe takes two or three, and the usual limit is 1,024.
fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

async fn attach(cli: &Cli, sources: Sources, is_bare: bool) -> Result<Outcome> {
    let title = sources.title();
    if !sources.commands.is_empty() {
        clock::make_room_for_other_machines();
    }
    let relays = relay::connect_all(sources.commands).await?;
    let lead_ns = WINDOW_LEAD_NS + relays.iter().map(|relay| 2 * relay.round_trip_ns).max().unwrap_or(0);
    let needs_lead = cli.selection.is_bounded() || cli.selection.step.is_some() || cli.needs_every_event();
    let (mut plan, mut hub) = Plan::new(cli, now_ns() + if needs_lead { lead_ns } else { 0 })?;
    let serves = cli.prometheus.is_some();
    let is_snapshot = !cli.shows_screen()
        && !serves
        && hub.session.window.is_none()
        && cli.record.is_none()
        && !cli.needs_every_event()
        && hub.steps.is_none()
        && hub.triggers.is_none();
    hub.only_serves = serves
        && !cli.shows_screen()
        && cli.summary.is_none()
        && cli.summary_file.is_none()
        && cli.record.is_none();
    let can_wait = cli.shows_screen() || serves;
    if can_wait && !sources.targets.is_empty() {
        hub.watch_machine();
    }
    hub.targets = sources.targets;
    match hub.scan().map(Target::silence) {
        None => {}
        Some(Silence::ForNow(_)) if can_wait => {}
        Some(_) if is_snapshot && is_bare => {
            return report_last_run(cli, &hub, &socket_dir(cli)?).map(Outcome::Status);
        }
        Some(Silence::ForNow(reason) | Silence::ForGood(reason)) => bail!(reason),
    }
    relays.into_iter().for_each(|relay| hub.add_relay(relay));
    if let Some(reason) = hub.far_silence.as_ref().filter(|_| !can_wait) {
        bail!(reason.clone());
    }
    plan.start_recording(&mut hub, std::process::id(), cli.selection.delay.is_none())?;

    let mut status = 0;
    if cli.shows_screen() {
        // A file or a port cannot be opened a second time for the process that is picked.
        let picks = is_bare && cli.record.is_none() && cli.record_on.is_empty() && !serves;
        match screen::run(&mut hub, title, Start { picks, ..Start::of(cli) }).await? {
            Ending::Picked(pid) => {
                hub.stop_recordings(|_, _| true);
                return Ok(Outcome::Picked(pid));
            }
            ending => status = ending.status(),
        }
    } else if serves {
        follow(&mut hub, true).await?;
    } else {
        if !hub.run_until(Duration::from_secs(5), |hub| hub.all_report(|_| true)).await {
            hub.session.note("a probe does not answer; its process may be stopped", true);
        }
        if hub.session.processes.iter().all(|process| process.status.is_none()) {
            let reason = hub.session.notes.first().map_or("the process ended", |note| &note.text);
            return Err(anyhow!("cannot attach: {reason}"));
        }
        if !is_snapshot {
            follow(&mut hub, false).await?;
        }
    }
    let (_, report) = plan.conclude(&mut hub)?;
    if hub.session.processes.is_empty() || hub.only_serves {
        hub.session.notes.iter().filter(|_| serves).for_each(|note| say(&note.text));
    } else {
        deliver(cli, &hub, &report)?;
    }
    Ok(Outcome::Status(if hub.recording_failed { FAILURE } else { status }))
}

/// Runs until the window is over, the processes have ended, or the user has had enough.
async fn follow(hub: &mut Hub, waits_for_more: bool) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let end = hub.session.window.map_or(u64::MAX, |window| window.end);
    if end == u64::MAX && hub.counted.is_none() && !waits_for_more {
        say("following until the program ends; Ctrl-C stops here and reports");
    }
    let until_the_end = async {
        let has_source = |hub: &Hub| hub.has_links() || (waits_for_more && hub.can_get_more());
        hub.run_until(FOREVER, |hub| !has_source(hub) || now_ns() > end || has_its_count(hub)).await;
        // A large flight recorder may take longer to arrive than the window lasts.
        hub.run_until(Duration::from_secs(60), |hub| {
            hub.recordings.iter().all(|recording| !recording.is_taking_past())
        })
        .await;
        // Kernels that straddle the end get a moment to finish.
        hub.run_until(Duration::from_secs(1), |hub| !hub.has_links() || has_its_part(hub)).await;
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
