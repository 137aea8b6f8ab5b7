//! Gathers every source into one session, and feeds the recording and the live view from it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use rocmtop_protocol::{Hello, Interval, Message, Subscription};
use rocmtop_recorder::Session;
use tokio::sync::mpsc;

use crate::diagnosis::{self, Silence};
use crate::launch::Program;
use crate::live::Live;
use crate::recording::Recording;
use crate::source::attach::{self, Target};
use crate::source::socket::{Connection, LinkId};

const RESCAN: Duration = Duration::from_millis(500);

pub enum Input {
    /// A probe has called the launcher.
    Connected(UnixStream),
    Message(LinkId, Message),
    /// With what went wrong, if anything did.
    Closed(LinkId, Option<String>),
    /// Why figures are missing.
    Missing(String),
    ProgramEnded(u8),
}

pub type Inputs = mpsc::Sender<Input>;

#[derive(Default)]
struct Link {
    /// `None` for a process in a recording.
    connection: Option<Connection>,
    /// Its place in the session, once it has said hello.
    process: Option<usize>,
}

pub struct Hub {
    pub session: Session,
    /// Kept only for the screen.
    pub live: Option<Live>,
    /// Whether everything is in the past, even processes that the files leave running.
    pub is_from_files: bool,
    pub program: Option<Program>,
    pub targets: Vec<Target>,
    pub recording: Option<Recording>,
    /// The recordings that were written to their end.
    pub recorded: Vec<PathBuf>,
    pub recording_failed: bool,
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
            program: None,
            targets: Vec::new(),
            recording: None,
            recorded: Vec::new(),
            recording_failed: false,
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
                    && let Some(link) = attach::connect(&path).and_then(|stream| self.connect(stream))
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
        Subscription { window: self.session.window, events: self.recording.is_some() }
    }

    fn connect(&mut self, stream: UnixStream) -> Option<LinkId> {
        let opened = Connection::open(stream, self.subscription(), self.inputs.clone());
        let (id, connection) = opened
            .inspect_err(|error| self.session.note(format!("a probe could not be heard: {error}"), true))
            .ok()?;
        self.links.insert(id, Link { connection: Some(connection), process: None });
        Some(id)
    }

    pub fn accept(&mut self, input: Input) {
        match input {
            Input::Connected(stream) => _ = self.connect(stream),
            Input::Message(link, Message::Hello(hello)) => self.welcome(link, hello),
            Input::Message(link, message) => {
                let Some(place) = self.links.get(&link).and_then(|link| link.process) else { return };
                self.write(|recording, _| recording.add(place, &message));
                let added = self.session.apply(place, message);
                self.live.iter_mut().for_each(|live| live.add(&self.session, place, &added));
            }
            Input::Closed(link, problem) => self.close(link, problem),
            Input::Missing(reason) => self.session.note(reason, true),
            Input::ProgramEnded(status) => {
                self.program.iter_mut().for_each(|program| program.status = Some(status))
            }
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
        let place = self.session.add_process(hello);
        self.links.entry(id).or_default().process = Some(place);
        self.write(|recording, session| recording.introduce(place, &session.processes[place]));
    }

    fn close(&mut self, id: LinkId, problem: Option<String>) {
        let Some(link) = self.links.remove(&id) else { return };
        let refusal = link
            .process
            .is_none()
            .then(|| "it hung up at once; it may be another user's, or have 32 viewers".to_owned());
        match problem.or(refusal) {
            Some(problem) => self.session.note(format!("a connection to a probe failed: {problem}"), true),
            None => self.called.retain(|_, link| *link != id),
        }
        if let Some(place) = link.process {
            self.write(|recording, _| recording.closed(place));
            self.session.close(place);
        }
    }

    pub fn has_pending_input(&self) -> bool {
        !self.receiver.is_empty()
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
            None => self
                .targets
                .first()
                .map_or(Silence::ForGood("the recording holds no process".into()), Target::silence),
        };
        Some(reason)
    }

    pub fn start_recording(&mut self, path: PathBuf, started: u64) -> Result<()> {
        self.recording = Some(Recording::start(path, &self.session, started)?);
        self.resubscribe();
        Ok(())
    }

    pub fn stop_recording(&mut self) {
        let Some(recording) = self.recording.take() else { return };
        let path = recording.path.clone();
        self.end_recording(path, recording.finish());
    }

    fn end_recording(&mut self, path: PathBuf, outcome: io::Result<()>) {
        match outcome {
            Ok(()) => self.recorded.push(path),
            Err(error) => {
                self.recording_failed = true;
                self.session.note(
                    format!("recording to {} stopped: {error}. What was written can be read", path.display()),
                    false,
                );
            }
        }
        self.resubscribe();
    }

    fn write(&mut self, write: impl FnOnce(&mut Recording, &Session) -> io::Result<()>) {
        if let Some(Err(error)) = self.recording.as_mut().map(|recording| write(recording, &self.session))
            && let Some(recording) = self.recording.take()
        {
            self.end_recording(recording.path, Err(error));
        }
    }

    fn resubscribe(&mut self) {
        let subscription = self.subscription();
        self.links
            .values_mut()
            .filter_map(|link| link.connection.as_mut())
            .for_each(|connection| connection.subscribe(subscription));
    }
}
