//! Where the timeline comes from. A live one is a recording of the flight recorders, read back on a thread.

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rocmtop_protocol::settings::ApiFilters;
use rocmtop_recorder::export::Format;
use tempfile::TempDir;

use super::{Builder, Timeline};
use crate::cli::Selection;
use crate::clock::now_ns;
use crate::hub::Hub;
use crate::recording::{Purpose, Reach, Recording};
use crate::source::files::Files;

/// A recording in a temporary file.
pub struct Scratch {
    _directory: TempDir,
    path: PathBuf,
}

impl Scratch {
    /// Starts one that reaches into the past.
    pub fn start(hub: &mut Hub, purpose: Purpose) -> Result<Self> {
        let directory =
            TempDir::with_prefix(".rocmtop-").context("no room for a temporary file; set TMPDIR")?;
        let (path, now) = (directory.path().join("past.rocmtop"), now_ns());
        let mut recording = Recording::new(path.clone(), Format::Native, purpose, Reach::Past(now), None);
        recording.stop_at = (purpose != Purpose::Parting).then_some(now);
        hub.add_recording(recording).map(|()| Self { _directory: directory, path })
    }
}

#[derive(Default)]
pub enum Source {
    #[default]
    NotAsked,
    Recording(Scratch),
    Reading(JoinHandle<Result<Timeline>>),
    Ready(Timeline),
    Failed(String),
}

/// Without a file, it is the demo's.
fn read(scratch: Option<Scratch>) -> Source {
    Source::Reading(std::thread::spawn(move || {
        let (everything, mut hub, mut builder) =
            (Selection::default(), Hub::new(None, None), Builder::default());
        let files = match &scratch {
            Some(scratch) => Files::open_quietly(&scratch.path, &everything)?,
            None => Files::demo(&everything)?,
        };
        files.load(&mut hub, &ApiFilters::default(), None, vec![&mut builder])?;
        Ok(builder.finish(&hub.session))
    }))
}

impl Source {
    pub fn of_demo() -> Self {
        read(None)
    }

    /// Asks the running probes. If none is left, takes what they sent as they ended.
    pub fn of_probes(hub: &mut Hub) -> Option<Self> {
        if hub.session.live_processes().next().is_some() {
            let started = Scratch::start(hub, Purpose::Scratch);
            return Some(started.map_or_else(|error| Self::Failed(format!("{error:#}")), Self::Recording));
        }

        hub.session.processes.first()?;
        let Some(parting) = hub.parting.take() else {
            return Some(Self::Failed(
                "The flight recorders ended with their processes. --record keeps a run.".into(),
            ));
        };
        hub.stop_recordings(|recording, _| recording.purpose == Purpose::Parting);
        // More processes may start.
        hub.parting = Scratch::start(hub, Purpose::Parting).ok();
        Some(read(Some(parting)))
    }

    pub fn ready(&self) -> Option<&Timeline> {
        if let Self::Ready(timeline) = self { Some(timeline) } else { None }
    }

    pub fn is_coming(&self) -> bool {
        matches!(self, Self::Recording(_) | Self::Reading(_))
    }

    pub fn advance(&mut self, hub: &Hub) {
        *self = match std::mem::take(self) {
            Self::Recording(scratch) if hub.recordings.iter().all(|each| each.path != scratch.path) => {
                read(Some(scratch))
            }
            Self::Reading(reader) if reader.is_finished() => match reader.join() {
                Ok(Ok(timeline)) => Self::Ready(timeline),
                Ok(Err(error)) => Self::Failed(format!("{error:#}")),
                Err(_) => Self::Failed("reading it failed".into()),
            },
            unchanged => unchanged,
        };
    }
}
