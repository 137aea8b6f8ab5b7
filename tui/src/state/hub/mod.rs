//! Keeps a profile up to date from every connection, and feeds the recordings from the same messages.
//!
//! The hub runs on the main thread, and does nothing unless its owner calls [`Hub::step`] or
//! [`Hub::run_until`]. This file has that loop and the questions that can be asked of the hub. Each other
//! file has one job.

mod discovery;
mod final_reports;
mod machines;
mod messages;
mod recordings;
mod sensors;
mod streams;
mod thread_trace;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use rocmtop_recorder::Session;
use rocmtop_recorder::report::{Finding, Summary};
use rocmtop_recorder::session::SessionProcess;
use tokio::sync::mpsc;

use self::discovery::Discovery;
pub use self::machines::Machines;
use self::streams::Streams;
use super::profile::{EMPTY_TRACE, Profile};
use super::range_count::RangeCount;
use super::recording::Recordings;
use crate::connections::input::{Input, InputSender, StreamId};
use crate::connections::launcher::LauncherSocket;
use crate::connections::pacing::Pacing;
use crate::connections::relay::Relay;
use crate::connections::route::Route;
use crate::connections::target::Target;
use crate::launch::diagnosis::{self, NoData};
use crate::launch::program::{Launch, Program};

/// A time limit for [`Hub::run_until`] that never expires.
pub const FOREVER: Duration = Duration::MAX;
/// The longest that [`Hub::step`] waits for an input.
const STEP_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_QUEUED_INPUTS: usize = 256;
const ENDED_PROCESSES_KEPT: usize = 256;

pub struct Hub {
    profile: Profile,
    discovery: Discovery,
    streams: Streams,
    /// Only a screen has this.
    pacing: Option<Pacing>,
    recordings: Recordings,
    machines: Machines,
    program: Option<Program>,
    /// The launched program's probes connect to this socket, for as long as it is kept.
    launcher: Option<LauncherSocket>,
    range_count: Option<RangeCount>,
    /// Whether the session forgets each process that ends.
    retires_ended_processes: bool,
    sender: InputSender,
    receiver: mpsc::Receiver<Input>,
    inputs_handled: u64,
}

/// Setting up.
impl Hub {
    pub fn new(profile: Profile) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_INPUTS);
        Self {
            pacing: profile.live.as_ref().map(|_| Pacing::default()),
            profile,
            discovery: Discovery::default(),
            streams: Streams::default(),
            recordings: Recordings::default(),
            machines: Machines::default(),
            program: None,
            launcher: None,
            range_count: None,
            retires_ended_processes: false,
            sender,
            receiver,
            inputs_handled: 0,
        }
    }

    /// The channel by which a task or a thread sends inputs to this hub.
    pub fn sender(&self) -> InputSender {
        self.sender.clone()
    }

    /// Starts the program, and accepts the connections of its probes from then on.
    pub fn launch(&mut self, launch: Launch<'_>) -> Result<&Program> {
        let launcher = LauncherSocket::listen(launch.socket_dir, self.sender())?;
        let sender = self.sender();
        let on_exit = move |status| _ = sender.blocking_send(Input::ProgramEnded(status));
        let program = launch.start(Some(&launcher.path), on_exit)?;
        self.launcher = Some(launcher);
        Ok(self.program.insert(program))
    }

    /// Connects to the probes of `targets`, now and whenever new ones appear. If a target has none, this
    /// returns the reason.
    pub fn attach(&mut self, targets: Vec<Target>) -> Option<NoData> {
        self.discovery.set_targets(targets);
        self.scan().map(Target::why_no_data)
    }

    pub fn add_relay(&mut self, mut relay: Relay) {
        for probe in std::mem::take(&mut relay.probes) {
            self.connect(probe, relay.route.clone());
        }
        self.discovery.add_relay(relay.no_data.take());
        tokio::spawn(relay.run(self.sender()));
    }

    /// Stops being a viewer of the launched program, so that its probes can go to standby.
    pub fn leave_probes(&mut self) {
        self.launcher = None;
        self.streams = Streams::default();
    }

    /// Starts sampling this machine's telemetry.
    pub fn sample_machine(&mut self) {
        self.machines.start_sampling(self.sender());
    }

    /// Lets [`Hub::has_counted_ranges`] notice when the program has finished the ranges of `count`.
    pub fn count_ranges(&mut self, count: Option<RangeCount>) {
        self.range_count = count;
    }

    /// Keeps only the latest of the processes that have ended apart, so that memory stays flat. The hub must have no
    /// screen, recording or steps, since those remember processes by their indices.
    pub fn fold_ended_processes(&mut self) {
        self.profile.session.fold_ended_processes(ENDED_PROCESSES_KEPT);
    }

    /// Keeps only the sums of processes that end. This bounds the memory of a server that will make no
    /// report.
    pub fn retire_ended_processes(&mut self) {
        self.retires_ended_processes = true;
    }
}

/// Running.
impl Hub {
    /// Handles one input, or returns after a moment without one. The future is safe to cancel.
    pub async fn step(&mut self) {
        if self.discovery.is_scan_due() {
            self.scan();
        }
        self.stop_due_recordings();
        if let Ok(Some(input)) = tokio::time::timeout(STEP_TIMEOUT, self.receiver.recv()).await {
            self.handle(input);
        }
    }

    /// Handles inputs until `is_done` holds. Returns false if it did not within `timeout`.
    pub async fn run_until(&mut self, timeout: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let began = Instant::now();
        while !is_done(self) {
            if began.elapsed() > timeout {
                return false;
            }
            self.step().await;
        }
        true
    }

    /// Waits for the last messages of a program that has ended. Its children may outlive it, and are not
    /// awaited.
    pub async fn drain(&mut self) {
        let ended_at = crate::system::clock::now_ns();
        // A process that lived for a moment may still be waiting to be accepted.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let is_drained =
            |hub: &Self| hub.receiver.is_empty() && hub.all_probes(|process| process.heard_at() > ended_at);
        self.run_until(Duration::from_secs(5), is_drained).await;
    }

    pub fn handle(&mut self, input: Input) {
        self.inputs_handled += 1;
        match input {
            Input::Connected(socket, route) => {
                self.connect(socket, route);
            }
            Input::Message(id, message) => self.handle_message(id, message),
            Input::Closed(id, error) => self.handle_close(id, error),
            Input::RelayLost { reason, host } => {
                if let Some(host) = host {
                    self.machines.remove(&host);
                }
                self.discovery.remove_relay();
                self.profile.session.note(reason, true);
            }
            Input::Note(text) => self.note(text, false),
            Input::Refused(reason) => self.note_refusal(reason),
            Input::Machine(machine) => self.machines.update(machine, &mut self.profile.session),
            Input::Query(query) => query(&self.profile.session, self.machines.by_host()),
            Input::TriggerSignal => self.trigger_recording("rocmtop got its signal"),
            Input::ProgramEnded(status) => {
                if let Some(program) = &mut self.program {
                    program.status = Some(status);
                }
            }
        }
    }

    /// Connects to every new socket of the targets, and returns the first target that has no probe.
    pub fn scan(&mut self) -> Option<&Target> {
        // The discovery is set aside so that `connect` can borrow the rest of the hub.
        let mut discovery = std::mem::take(&mut self.discovery);
        let first_empty = discovery.scan(|socket| self.connect(socket, Route::local()));
        self.discovery = discovery;
        self.open_final_reports();
        self.discovery.targets().get(first_empty?)
    }

    fn connect(&mut self, socket: UnixStream, route: Route) -> Option<StreamId> {
        let opened = self.streams.open(
            socket,
            route,
            &self.first_requests(),
            self.sender.clone(),
            self.pacing.clone(),
        );
        if let Err(error) = &opened {
            self.profile.session.note(format!("could not open the connection to a probe: {error}"), true);
        }
        opened.ok()
    }
}

/// What the hub knows.
impl Hub {
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn session(&self) -> &Session {
        &self.profile.session
    }

    pub fn machines(&self) -> &Machines {
        &self.machines
    }

    pub fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    pub fn program_mut(&mut self) -> Option<&mut Program> {
        self.program.as_mut()
    }

    pub fn program_is_running(&self) -> bool {
        self.program().is_some_and(Program::is_running)
    }

    /// The launched program's exit status, once it has ended.
    pub fn program_status(&self) -> Option<u8> {
        self.program()?.status
    }

    /// A number that changes with every input, so that the screen knows when there is nothing new.
    pub fn revision(&self) -> u64 {
        self.inputs_handled
    }

    /// Whether any probe is connected.
    pub fn has_probes(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Whether a probe that starts later would be found.
    pub fn can_find_more(&self) -> bool {
        self.discovery.can_find_more()
    }

    /// Whether every connected probe has sent a status, and its process satisfies `is_ready`.
    pub fn all_probes(&self, is_ready: impl Fn(&SessionProcess) -> bool) -> bool {
        self.streams.processes().all(|index| {
            let process = index.map(|index| &self.profile.session.processes[index]);
            process.is_some_and(|process| process.status.is_some() && is_ready(process))
        })
    }

    pub fn is_counting_ranges(&self) -> bool {
        self.range_count.is_some()
    }

    /// Whether the program has finished the ranges that were given to [`Hub::count_ranges`].
    pub fn has_counted_ranges(&self) -> bool {
        self.range_count.as_ref().is_some_and(|count| count.is_complete(self.session()))
    }

    /// Whether the selected part of the run is over, and all of its kernels have been reported.
    pub fn has_selected_part(&self) -> bool {
        let has_passed =
            |end: u64| self.has_probes() && self.all_probes(|process| process.watermark() >= end);
        self.session().window.is_some_and(|window| has_passed(window.end)) || self.has_counted_ranges()
    }

    /// Why a relay found no probe when it connected, if one did not.
    pub fn why_no_remote_data(&self) -> Option<&str> {
        self.discovery.why_no_remote_data()
    }

    /// Why no process has reported, if none has.
    pub fn why_no_data(&self) -> Option<String> {
        if !self.session().processes.is_empty() {
            return None;
        }
        Some(match &self.program {
            Some(Program { obstacle: Some(obstacle), .. }) => obstacle.clone(),
            Some(program) if program.is_running() => diagnosis::of_process(program.pid).into_reason(),
            Some(_) => diagnosis::after_exit(),
            None => self.discovery.why_no_data().unwrap_or_else(|| EMPTY_TRACE.into()),
        })
    }

    /// Whether the launched program runs, and nothing is known that would keep it from reporting once it uses a GPU.
    pub fn is_program_starting(&self) -> bool {
        self.session().processes.is_empty()
            && self.program.as_ref().is_some_and(|program| program.obstacle.is_none() && program.is_running())
            && diagnosis::driver_problem().is_none()
    }
}

/// The profile.
impl Hub {
    /// Adds a warning to the session. `is_incomplete` says that data is missing.
    pub fn note(&mut self, text: impl Into<String>, is_incomplete: bool) {
        self.profile.session.note(text, is_incomplete);
    }

    /// Says that the probe could not be put into a process, which may be why there is no data at all.
    pub fn note_refusal(&mut self, reason: String) {
        self.note(reason.clone(), true);
        self.discovery.note_refusal(reason);
    }

    #[cfg(test)]
    pub fn into_profile(self) -> Profile {
        self.profile
    }

    /// Forgets what the screen has shown. Reports and recordings are not affected.
    pub fn reset_screen_figures(&mut self) {
        if let Some(live) = &mut self.profile.live {
            live.reset();
        }
    }

    /// Sums up everything so far. If no process has reported, a warning says why.
    pub fn summary(&mut self) -> Summary {
        if !self.profile.is_from_files
            && let Some(reason) = self.why_no_data()
        {
            self.note(reason, true);
        }
        let mut summary = self.profile.summary();
        let is_explained = summary.findings.first().is_some_and(Finding::is_fatal);
        if let Some(ending) = self.bad_ending().filter(|_| !is_explained && !summary.processes.is_empty()) {
            summary.verdict = format!("{ending} {}", summary.verdict);
            summary.bad_ending = Some(ending);
        }
        summary
    }

    /// Says how the program crashed or failed. A file knows only that of its processes, and not by which signal.
    fn bad_ending(&self) -> Option<String> {
        if !self.profile.is_from_files {
            return self.program()?.bad_ending();
        }
        let process = self.session().processes.iter().find(|process| process.has_died())?;
        let how = match process.diagnostics.exit_status {
            Some(status) => format!("exited with status {status}"),
            None => "ended abruptly, as by a signal".into(),
        };
        Some(format!("A process, {}, {how}.", self.session().label(process)))
    }

    /// Like [`Hub::summary`], but it first ends the last step. The probes then stop sending events for steps.
    pub fn final_summary(&mut self) -> Summary {
        if let Some(steps) = &mut self.profile.steps {
            steps.finish();
        }
        let summary = self.summary();
        self.profile.steps = None;
        self.resubscribe();
        summary
    }
}
