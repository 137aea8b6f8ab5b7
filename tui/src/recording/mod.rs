//! A recording in progress.

pub mod counted;
pub mod paths;
pub mod triggers;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rocmtop_protocol::{Event, Hello, Interval, Message, Note, Past, Status};
use rocmtop_recorder::Session;
use rocmtop_recorder::export::{self, Export, Format, Options, PerProcess};
use rocmtop_recorder::native::Header;
use rocmtop_recorder::session::{Liveness, Process};

use crate::clock::now_ns;
use crate::rtg;

/// How much a recording can lose if the viewer is killed.
const BLOCK_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// By `--record` or `r`.
    Asked,
    Triggered,
    /// By rtg_tracer's variables.
    Rtg,
    /// A temporary file that the report or the timeline is made from.
    Scratch,
    /// The flight recorders of launched processes that end, for the timeline. It asks nothing of running ones.
    Parting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Now(u64),
    /// As far back as the flight recorders reach. The time tells their answers from those to earlier requests.
    Past(u64),
}

/// How far a process has come.
#[derive(Default)]
struct Part {
    /// From when its events count; `None` until its past begins to arrive.
    since: Option<u64>,
    is_taking_past: bool,
    /// The last, while that is held back.
    status: Option<Status>,
}

pub struct Recording {
    pub path: PathBuf,
    pub purpose: Purpose,
    pub from: Reach,
    /// It ends once everything up to this time has arrived.
    pub stop_at: Option<u64>,
    /// Go into the file at its end.
    pub notes: Vec<Note>,
    format: Format,
    window: Option<Interval>,
    /// Made once it is known where the past begins.
    export: Option<Box<dyn Export>>,
    parts: BTreeMap<usize, Part>,
    block_began: Instant,
}

impl Recording {
    pub fn new(
        path: PathBuf,
        format: Format,
        purpose: Purpose,
        from: Reach,
        window: Option<Interval>,
    ) -> Self {
        let (stop_at, notes, export, parts) = Default::default();
        Self {
            path,
            purpose,
            from,
            stop_at,
            notes,
            format,
            window,
            export,
            parts,
            block_began: Instant::now(),
        }
    }

    pub fn per_process(files: rtg::Files, started: u64, window: Option<Interval>) -> Self {
        let mut shown = files.name.clone().into_os_string();
        shown.push(".*");
        let recording = Self::new(shown.into(), files.format, Purpose::Rtg, Reach::Now(started), window);
        let header = recording.header(started);
        let create = move |hello: &Hello| {
            export::create(
                &paths::of_process(&files.name, hello.key.pid),
                files.format,
                &header,
                files.options,
            )
        };
        Self { export: Some(Box::new(PerProcess::new(create))), ..recording }
    }

    fn header(&self, started: u64) -> Header {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let window = self.window.filter(|_| matches!(self.from, Reach::Now(_)));
        Header::new(started, since_1970.saturating_add(started).saturating_sub(now_ns()), window)
    }

    fn export(&mut self, since: u64) -> io::Result<&mut Box<dyn Export>> {
        let create = |recording: &Self| {
            export::create(&recording.path, recording.format, &recording.header(since), Options::default())
        };
        let export = self.export.take().map_or_else(|| create(self), Ok)?;
        Ok(self.export.insert(export))
    }

    fn write(&mut self, place: usize, message: &Message) -> io::Result<()> {
        self.export.as_mut().map_or(Ok(()), |export| export.message(place as u32, message))
    }

    /// Takes in the processes that are running.
    pub fn start(&mut self, session: &Session) -> io::Result<()> {
        if let Reach::Now(started) = self.from {
            self.export(started)?;
        }
        let mut running =
            session.processes.iter().enumerate().filter(|(_, process)| process.liveness == Liveness::Running);
        running.try_for_each(|(place, process)| self.welcome(place, process))
    }

    pub fn welcome(&mut self, place: usize, process: &Process) -> io::Result<()> {
        self.parts.insert(place, Part::default());
        if let Reach::Now(started) = self.from { self.introduce(place, process, started) } else { Ok(()) }
    }

    fn introduce(&mut self, place: usize, process: &Process, since: u64) -> io::Result<()> {
        let hello = Hello { since: process.hello.since.max(since), ..process.hello.clone() };
        self.parts.entry(place).or_default().since = Some(since);
        self.export(hello.since)?;
        self.write(place, &Message::Hello(hello))?;
        if since > process.hello.since {
            self.write(place, &Message::JoinedLate)?;
        }
        self.write(place, &Message::Settings(process.settings.clone()))?;
        process
            .definitions
            .chunks(256)
            .try_for_each(|batch| self.write(place, &Message::Definitions(batch.to_vec())))
    }

    fn events(&mut self, place: usize, events: &[Event], since: u64) -> io::Result<()> {
        let window = self.window.unwrap_or(Interval::ALWAYS);
        let window =
            Interval::new(if let Reach::Past(_) = self.from { since } else { window.start }, window.end);
        self.write(
            place,
            &Message::Events(events.iter().filter(|event| event.overlaps(window)).copied().collect()),
        )
    }

    /// `has_past` is false for a probe that is older than the flight recorder.
    pub fn add(
        &mut self,
        place: usize,
        process: &Process,
        has_past: bool,
        message: &Message,
    ) -> io::Result<()> {
        let (Some(part), Reach::Now(own) | Reach::Past(own)) = (self.parts.get_mut(&place), self.from) else {
            return Ok(());
        };
        match (part.since, message) {
            (None, &Message::Past(Past::Begins { request, since }))
                if request.is_none_or(|request| request == own) =>
            {
                part.is_taking_past = true;
                self.introduce(place, process, since)
            }
            (None, Message::Events(events)) if !has_past => {
                self.introduce(place, process, own).and_then(|()| self.events(place, events, own))
            }
            (None, Message::Status(status)) => {
                part.status = Some(status.clone());
                Ok(())
            }
            (None, Message::Goodbye) => {
                self.give_up_on(place, process).and_then(|()| self.add(place, process, has_past, message))
            }
            (None, _) => Ok(()),
            (Some(since), Message::Events(events)) => self.events(place, events, since),
            (Some(since), Message::Past(past)) => match past {
                Past::Begins { .. } | Past::Offered => {
                    part.is_taking_past = false;
                    Ok(())
                }
                _ if !part.is_taking_past => Ok(()),
                Past::Events(events) => self.events(place, events, since),
                Past::Details(details) => self.write(place, &Message::Details(details.clone())),
                &Past::Round(at) => {
                    let runtime =
                        process.status.as_ref().map(|status| status.runtime.clone()).unwrap_or_default();
                    self.write(place, &Message::Status(Status { at, runtime, ..Status::default() }))
                }
            },
            (Some(_), Message::Status(_) | Message::Goodbye) => {
                part.is_taking_past = false;
                let held = part.status.take().filter(|_| *message == Message::Goodbye);
                held.map(Message::Status)
                    .iter()
                    .chain([message])
                    .try_for_each(|message| self.write(place, message))?;
                if self.block_began.elapsed() < BLOCK_TIME {
                    return Ok(());
                }
                self.block_began = Instant::now();
                self.export(own)?.flush()
            }
            (Some(_), _) => self.write(place, message),
        }
    }

    fn give_up_on(&mut self, place: usize, process: &Process) -> io::Result<()> {
        let text =
            format!("process {} ended or stopped before it could send its past", process.hello.key.pid);
        self.notes.push(Note { text, incomplete: true });
        self.introduce(place, process, process.heard_at())
    }

    /// No more will come of a process, which may well run on.
    pub fn abandon(&mut self, place: usize) {
        if self.parts.remove(&place).is_some() {
            self.notes.push(Note {
                text: "the connection to a process was lost while recording".into(),
                incomplete: true,
            });
        }
    }

    pub fn closed(&mut self, place: usize, process: &Process) -> io::Result<()> {
        if self.parts.get(&place).is_some_and(|part| part.since.is_none()) {
            self.give_up_on(place, process)?;
        }
        self.parts
            .remove(&place)
            .and(self.export.as_mut())
            .map_or(Ok(()), |export| export.closed(place as u32))
    }

    /// Whether every process has sent its past, and everything up to `time`.
    pub fn has_all_until(&self, time: u64, session: &Session) -> bool {
        self.parts.iter().all(|(&place, part)| {
            part.since.is_some() && !part.is_taking_past && session.processes[place].heard_at() >= time
        })
    }

    pub fn is_taking_past(&self) -> bool {
        self.parts.values().any(|part| part.is_taking_past)
    }

    pub fn bytes(&self) -> u64 {
        self.export.as_ref().map_or(0, |export| export.bytes_written())
    }

    pub fn finish(&mut self, session: &Session) -> io::Result<()> {
        let silent: Vec<_> =
            self.parts.iter().filter(|(_, part)| part.since.is_none()).map(|(&place, _)| place).collect();
        silent.into_iter().try_for_each(|place| self.give_up_on(place, &session.processes[place]))?;
        let (notes, export) = (std::mem::take(&mut self.notes), self.export(now_ns())?);
        notes.iter().try_for_each(|note| export.note(note))?;
        self.export.take().map_or(Ok(()), Export::finish)
    }
}
