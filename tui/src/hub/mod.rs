//! Gathers every source into one session, and feeds the recordings and the live view from it.

mod recordings;
mod tracing;

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rocmtop_protocol::{Control, Hello, Interval, Message, Past, Subscription};
use rocmtop_recorder::bounds::Steps;
use rocmtop_recorder::export::Format;
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::session::Liveness;
use rocmtop_recorder::{Session, Sink};
use tokio::sync::{mpsc, oneshot};

use crate::diagnosis::{self, Silence};
use crate::launch::Program;
use crate::live::Live;
use crate::machine::{self, Machine, WantsUsers};
use crate::prometheus::Metrics;
use crate::recording::counted::Counted;
use crate::recording::triggers::Triggers;
use crate::recording::{Purpose, Recording};
use crate::source::attach::{self, Target};
use crate::source::relay::{Relay, Route};
use crate::source::socket::{Connection, LinkId};
use crate::timeline::source::Scratch;

const RESCAN: Duration = Duration::from_millis(500);

pub enum Input {
    /// A probe has called the launcher, or a relay has found one.
    Connected(UnixStream, Route),
    /// With the host that it led to, if that is known.
    RelayBroke(String, Option<String>),
    Machine(Machine),
    /// Prometheus asks for the metrics.
    Scrape(oneshot::Sender<String>),
    Message(LinkId, Message),
    /// With what went wrong, if anything did.
    Closed(LinkId, Option<String>),
    /// By a signal that `--record-on` names.
    Signalled,
    ProgramEnded(u8),
}

pub type Inputs = mpsc::Sender<Input>;

#[derive(Default)]
struct Link {
    /// `None` for a process in a recording.
    connection: Option<Connection>,
    /// Its place in the session, once it has said hello.
    process: Option<usize>,
    has_past: bool,
}

pub struct Hub {
    pub session: Session,
    /// Kept only for the screen.
    pub live: Option<Live>,
    /// Whether everything is in the past, even processes that the files leave running.
    pub is_from_files: bool,
    /// Whether there will be no report, so that ended processes need not be kept.
    pub only_serves: bool,
    pub program: Option<Program>,
    pub targets: Vec<Target>,
    pub steps: Option<Steps>,
    pub counted: Option<Counted>,
    pub triggers: Option<Triggers>,
    /// Of recordings, if `--format` names one.
    pub format: Option<Format>,
    pub recordings: Vec<Recording>,
    /// The recordings that were written to their end.
    pub recorded: Vec<PathBuf>,
    pub recording_failed: bool,
    /// See [`Purpose::Parting`].
    pub parting: Option<Scratch>,
    /// By host.
    pub machines: BTreeMap<String, Machine>,
    /// Counts the inputs, so that the screen knows when nothing has changed.
    pub heard: u64,
    /// How many relays still work, and why one of them has no probes.
    pub relays: usize,
    pub far_silence: Option<String>,
    watcher: Option<(std::thread::Thread, WantsUsers)>,
    metrics: Metrics,
    pub inputs: Inputs,
    receiver: mpsc::Receiver<Input>,
    links: BTreeMap<LinkId, Link>,
    /// The sockets that we have called. One stays here after a failure, so that it is not called forever.
    called: BTreeMap<PathBuf, LinkId>,
    scanned_at: Instant,
}

impl Hub {
    pub fn new(window: Option<Interval>, live: Option<Live>) -> Self {
        let (inputs, receiver) = mpsc::channel(256);
        Self {
            session: Session::new(window),
            live,
            is_from_files: false,
            only_serves: false,
            program: None,
            targets: Vec::new(),
            steps: None,
            counted: None,
            triggers: None,
            format: None,
            recordings: Vec::new(),
            recorded: Vec::new(),
            recording_failed: false,
            parting: None,
            machines: BTreeMap::new(),
            heard: 0,
            relays: 0,
            far_silence: None,
            watcher: None,
            metrics: Metrics::default(),
            inputs,
            receiver,
            links: BTreeMap::new(),
            called: BTreeMap::new(),
            scanned_at: Instant::now(),
        }
    }

    /// Handles one input, or returns after a moment without one. Safe to cancel.
    pub async fn step(&mut self) {
        if self.scanned_at.elapsed() > RESCAN {
            self.scan();
        }
        self.stop_due_recordings();
        if let Ok(Some(input)) = tokio::time::timeout(Duration::from_millis(50), self.receiver.recv()).await {
            self.accept(input);
        }
    }

    /// False if `is_done` did not come true within `limit`.
    pub async fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let began = Instant::now();
        while !is_done(self) {
            if began.elapsed() > limit {
                return false;
            }
            self.step().await;
        }
        true
    }

    /// Connects to every new socket of the targets. Returns the first target that has no probe for us.
    pub fn scan(&mut self) -> Option<&Target> {
        self.scanned_at = Instant::now();
        let mut silent = None;
        for index in 0..self.targets.len() {
            let mut answered = false;
            for path in self.targets[index].sockets() {
                if !self.called.contains_key(&path)
                    && let Some(link) =
                        attach::connect(&path).and_then(|stream| self.connect(stream, Route::local()))
                {
                    self.called.insert(path.clone(), link);
                }
                answered |= self.called.contains_key(&path);
            }
            silent = silent.or((!answered).then_some(index));
        }
        silent.map(|index| &self.targets[index])
    }

    fn subscription(&self) -> Subscription {
        Subscription {
            window: self.session.window,
            events: self.recordings.iter().any(|recording| recording.purpose != Purpose::Parting)
                || self.steps.is_some(),
        }
    }

    pub fn add_relay(&mut self, mut relay: Relay) {
        for probe in std::mem::take(&mut relay.probes) {
            self.connect(probe, relay.route.clone());
        }
        self.relays += 1;
        self.far_silence = self.far_silence.take().or(relay.silence.take());
        tokio::spawn(relay.run(self.inputs.clone()));
    }

    /// Starts reading this machine's telemetry.
    pub fn watch_machine(&mut self) {
        let (wants_users, inputs) = (WantsUsers::default(), self.inputs.clone());
        let report = move |machine| inputs.blocking_send(Input::Machine(machine)).is_ok();
        self.watcher = Some((machine::watch(wants_users.clone(), report), wants_users));
    }

    pub fn look_for_users(&self, is_wanted: bool) {
        if let Some((thread, wants_users)) = &self.watcher
            && !wants_users.swap(is_wanted, Relaxed)
            && is_wanted
        {
            thread.unpark();
        }
    }

    fn connect(&mut self, stream: UnixStream, route: Route) -> Option<LinkId> {
        let opened = Connection::open(stream, route, &self.greeting(), self.inputs.clone());
        let (id, connection) = opened
            .inspect_err(|error| self.session.note(format!("a probe could not be heard: {error}"), true))
            .ok()?;
        self.links.insert(id, Link { connection: Some(connection), ..Link::default() });
        Some(id)
    }

    pub fn accept(&mut self, input: Input) {
        self.heard += 1;
        match input {
            Input::Connected(stream, route) => _ = self.connect(stream, route),
            Input::RelayBroke(news, host) => {
                host.and_then(|host| self.machines.remove(&host));
                self.relays -= 1;
                self.session.note(news, true);
            }
            Input::Machine(mut machine) => {
                // A relay into a container may describe this machine too, without its users.
                machine.users = machine.users.or_else(|| self.machines.remove(&machine.host)?.users);
                self.machines.insert(machine.host.clone(), machine);
            }
            Input::Scrape(reply) => _ = reply.send(self.metrics.page(&self.session, self.machines.values())),
            Input::Message(link, Message::Hello(hello)) => self.welcome(link, hello),
            Input::Message(link, message) => self.hear(link, message),
            Input::Closed(link, problem) => self.close(link, problem),
            Input::Signalled => self.trigger("rocmtop got its signal".into()),
            Input::ProgramEnded(status) => {
                self.program.iter_mut().for_each(|program| program.status = Some(status))
            }
        }
    }

    fn hear(&mut self, link: LinkId, message: Message) {
        let Some(Link { process: Some(place), has_past, .. }) = self.links.get_mut(&link) else { return };
        *has_past |= message == Message::Past(Past::Offered);
        let (place, has_past) = (*place, *has_past);
        self.feed_recordings(|recording, session| {
            recording.add(place, &session.processes[place], has_past, &message)
        });
        self.steps.iter_mut().for_each(|steps| _ = steps.message(place as u32, &message));
        self.counted.iter_mut().for_each(|counted| counted.add(place, &message));
        let added = self.session.apply(place, message);
        self.live.iter_mut().for_each(|live| live.add(&self.session, place, &added));
        if let Some(reason) =
            self.triggers.as_mut().and_then(|triggers| triggers.observe(&self.session, place, &added))
        {
            self.trigger(reason);
        }
    }

    fn welcome(&mut self, id: LinkId, hello: Hello) {
        // Two targets can lead to one process. After `exec` it is a new one, with a later start.
        let is_connected = |link: &Link| {
            link.connection.is_some()
                && link.process.is_some_and(|place| self.session.processes[place].hello == hello)
        };
        if self.links.values().any(is_connected) {
            self.links.remove(&id);
            return;
        }
        let place = self.session.add_process(hello.clone());
        self.steps
            .iter_mut()
            .for_each(|steps| _ = steps.message(place as u32, &Message::Hello(hello.clone())));
        self.links.entry(id).or_default().process = Some(place);
        self.feed_recordings(|recording, session| recording.welcome(place, &session.processes[place]));
    }

    fn close(&mut self, id: LinkId, problem: Option<String>) {
        let Some(link) = self.links.remove(&id) else { return };
        if link.connection.as_ref().is_some_and(|connection| connection.route.is_broken()) {
            let Some(place) = link.process else { return };
            self.recordings.iter_mut().for_each(|recording| recording.abandon(place));
            return self.session.close_as(place, Liveness::OutOfReach);
        }
        let refusal = link
            .process
            .is_none()
            .then(|| "it hung up at once; it may be another user's, or have 32 viewers".to_owned());
        match problem.or(refusal) {
            Some(problem) => self.session.note(format!("a connection to a probe failed: {problem}"), true),
            None => self.called.retain(|_, link| *link != id),
        }
        if let Some(place) = link.process {
            self.feed_recordings(|recording, session| recording.closed(place, &session.processes[place]));
            self.session.close(place);
            if self.only_serves {
                self.session.retire(place);
            }
        }
    }

    pub fn has_pending_input(&self) -> bool {
        !self.receiver.is_empty()
    }

    /// Whether a probe that starts later would be found.
    pub fn can_get_more(&self) -> bool {
        self.relays > 0
            || self.targets.iter().any(|target| match target {
                Target::Directory(_) => true,
                Target::Process(pid) => crate::procfs::directory(*pid).exists(),
                Target::Socket(_) => false,
            })
    }

    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// Whether every probe has sent a round that satisfies `is_enough`.
    pub fn all_report(&self, is_enough: impl Fn(&rocmtop_recorder::session::Process) -> bool) -> bool {
        let process = |link: &Link| {
            Some(&self.session.processes[link.process?]).filter(|process| process.status.is_some())
        };
        self.links.values().all(|link| process(link).is_some_and(&is_enough))
    }

    pub fn program_is_running(&self) -> bool {
        self.program.as_ref().is_some_and(|program| program.status.is_none())
    }

    /// Why nothing has arrived, if nothing has.
    pub fn silence(&self) -> Option<String> {
        if !self.session.processes.is_empty() {
            return None;
        }
        let (Silence::ForNow(reason) | Silence::ForGood(reason)) = match &self.program {
            Some(Program { obstacle: Some(obstacle), .. }) => return Some(obstacle.clone()),
            Some(Program { status: Some(_), .. }) => return Some(diagnosis::after_exit()),
            Some(program) => diagnosis::of_process(program.pid),
            None if self.far_silence.is_some() => return self.far_silence.clone(),
            None if self.relays > 0 => return Some("the probes have not answered yet".into()),
            None => self
                .targets
                .first()
                .map_or(Silence::ForGood("the trace holds no process".into()), Target::silence),
        };
        Some(reason)
    }

    /// The report of everything so far.
    pub fn summary(&mut self) -> Summary {
        // A note that says why nothing is there needs no second one.
        if let Some(reason) = self
            .silence()
            .filter(|_| !self.is_from_files || !self.session.notes.iter().any(|note| note.incomplete))
        {
            self.session.note(reason, true);
        }
        let mut summary = Summary::of(&self.session);
        self.add_steps(&mut summary);
        summary
    }

    pub fn add_steps(&self, summary: &mut Summary) {
        self.steps.iter().for_each(|steps| summary.add_steps(steps.report(self.session.period().start)));
    }

    pub fn resubscribe(&mut self) {
        self.tell_probes(&[Control::Subscribe(self.subscription())]);
    }

    fn tell_probes(&mut self, controls: &[Control]) {
        self.links
            .values_mut()
            .filter_map(|link| link.connection.as_mut())
            .for_each(|connection| connection.tell(controls));
    }
}
