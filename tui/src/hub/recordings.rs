//! The hub's recordings: starting, feeding and ending them.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rocmtop_protocol::{Control, Note};
use rocmtop_recorder::Session;
use rocmtop_recorder::export::Format;

use super::Hub;
use crate::clock::now_ns;
use crate::recording::{Purpose, Reach, Recording, paths};
use crate::say;

/// How long a recording's end waits for a probe that does not answer.
const PATIENCE_NS: u64 = 5_000_000_000;

/// Sending its past delays a process's exit, so only the first few are asked.
const MAX_PARTING_PROCESSES: usize = 8;

impl Hub {
    /// `None` for `rocmtop-HOST-TIME.EXT`.
    pub fn record(&mut self, path: Option<PathBuf>, purpose: Purpose, from: Reach) -> Result<()> {
        let format = self.format.or(path.as_deref().and_then(Format::of_path)).unwrap_or_default();
        let path = path.unwrap_or_else(|| paths::default_path(format));
        paths::refuse_to_overwrite(&path, "remove it, or record to another path")?;
        crate::output::check_creatable(&path)?;
        self.add_recording(Recording::new(path, format, purpose, from, self.session.window))
    }

    pub fn add_recording(&mut self, mut recording: Recording) -> Result<()> {
        recording
            .start(&self.session)
            .with_context(|| format!("cannot record to {}", recording.path.display()))?;
        let recall = recall(&recording);
        self.recordings.push(recording);
        self.resubscribe();
        self.tell_probes(recall.as_slice());
        Ok(())
    }

    /// What a probe that connects now is told.
    pub(super) fn greeting(&self) -> Vec<Control> {
        let is_among_first = self.session.processes.len()
            + self.links.values().filter(|link| link.process.is_none()).count()
            < MAX_PARTING_PROCESSES;
        let at_exit = (self.triggers.is_some() || (self.parting.is_some() && is_among_first))
            .then_some(Control::RecallAtExit);
        [Control::Subscribe(self.subscription())]
            .into_iter()
            .chain(self.recordings.iter().filter_map(recall))
            .chain(at_exit)
            .collect()
    }

    /// The one that the screen shows, and `r` stops.
    pub fn own_recording(&self) -> Option<usize> {
        self.recordings
            .iter()
            .position(|recording| matches!(recording.purpose, Purpose::Asked | Purpose::Triggered))
    }

    pub(super) fn trigger(&mut self, reason: String) {
        let is_recording = self.recordings.iter().any(|recording| recording.purpose == Purpose::Triggered);
        let Some(triggers) = self.triggers.as_mut().filter(|triggers| !is_recording && triggers.left > 0)
        else {
            return;
        };
        triggers.fire(now_ns());
        let (path, last) = (
            triggers.path.as_deref().map(paths::numbered),
            if triggers.left == 0 { " (the last; see --record-limit)" } else { "" },
        );
        match self
            .record(path, Purpose::Triggered, Reach::Past(now_ns()))
            .map(|()| self.recordings.last_mut())
        {
            Ok(Some(recording)) => {
                let news = format!("{reason}; recording to {}{last}", recording.path.display());
                recording.notes.push(Note { text: format!("recorded because {reason}"), incomplete: false });
                // The screen has the terminal.
                if self.live.is_some() { self.session.note(news, false) } else { say(&news) }
            }
            Ok(None) => {}
            Err(error) => self.fail_recording(format!("{error:#}")),
        }
    }

    pub(super) fn stop_due_recordings(&mut self) {
        let triggered = self.triggers.as_ref().map(|triggers| triggers.stop_at());
        self.stop_recordings(|recording, session| {
            let stop_at = recording.stop_at.or(triggered.filter(|_| recording.purpose == Purpose::Triggered));
            stop_at.is_some_and(|at| {
                now_ns() >= at && (recording.has_all_until(at, session) || now_ns() > at + PATIENCE_NS)
            })
        });
    }

    pub fn stop_recordings(&mut self, is_due: impl Fn(&Recording, &Session) -> bool) {
        self.write(|recording, session| {
            if is_due(recording, session) { recording.finish(session).map(|()| false) } else { Ok(true) }
        });
    }

    pub(super) fn feed_recordings(
        &mut self,
        mut feed: impl FnMut(&mut Recording, &Session) -> io::Result<()>,
    ) {
        self.write(|recording, session| feed(recording, session).map(|()| true));
    }

    /// `write` says whether the recording goes on.
    fn write(&mut self, mut write: impl FnMut(&mut Recording, &Session) -> io::Result<bool>) {
        for place in (0..self.recordings.len()).rev() {
            let outcome = write(&mut self.recordings[place], &self.session);
            if outcome.as_ref().is_ok_and(|&goes_on| goes_on) {
                continue;
            }
            let Recording { path, purpose, .. } = self.recordings.remove(place);
            match outcome {
                Ok(_) => self
                    .recorded
                    .extend((!matches!(purpose, Purpose::Scratch | Purpose::Parting)).then_some(path)),
                // Nobody asked for it.
                Err(_) if purpose == Purpose::Parting => {}
                Err(error) => {
                    let news = format!(
                        "recording to {} stopped: {error}. What was written can be read",
                        path.display()
                    );
                    // A server may run for days before the report says so.
                    if self.live.is_none() && self.program_is_running() {
                        say(&news);
                    }
                    self.fail_recording(news);
                }
            }
            self.resubscribe();
        }
    }

    pub fn fail_recording(&mut self, news: String) {
        self.recording_failed = true;
        self.session.note(news, false);
    }
}

fn recall(recording: &Recording) -> Option<Control> {
    let Reach::Past(request) = recording.from else { return None };
    (recording.purpose != Purpose::Parting).then_some(Control::Recall { request })
}
