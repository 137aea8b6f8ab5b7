//! What the views draw: [`Figures`], which a pause freezes, and the [`Context`] around them, which it does not.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rocmtop_recorder::report::{Scope, Summary};

use super::state::Span;
use super::terminal_text;
use crate::hub::Hub;
use crate::live::{Bin, Live};
use crate::source::files::DEMO_LABEL;

const OUTPUT_TAIL_BYTES: u64 = 128 << 10;

pub enum Title {
    Live(String),
    Recording(String),
    Demo,
}

/// A GPU's counters: the latest, or once every process has ended, the peaks of the first two and the means of the rates.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub memory_bytes: Option<f64>,
    pub in_flight: Option<f64>,
    pub launches_per_second: Option<f64>,
    pub copied_per_second: Option<f64>,
}

#[derive(Default)]
pub struct Figures {
    pub summary: Summary,
    pub label: &'static str,
    /// Whether the histories are of the whole run, to be squeezed to fit, and not the latest part of it.
    pub is_whole: bool,
    /// These two follow `summary.gpus`.
    pub histories: Vec<Vec<Bin>>,
    pub counters: Vec<Counters>,
    pub counters_are_past: bool,
    /// Lost in the whole run, whatever the span.
    pub lost_events: u64,
}

impl Figures {
    pub fn of(hub: &Hub, span: Span) -> Self {
        let (session, Some(live)) = (&hub.session, &hub.live) else { return Self::default() };
        let (scope, label) = match span {
            Span::Window => (live.window(session), "last"),
            Span::Whole => live
                .since_reset(session)
                .map_or_else(|| (Scope::whole(session, true), "whole run"), |scope| (scope, "since reset")),
        };
        let (mut summary, is_whole) = (Summary::for_screen(session, &scope), span == Span::Whole);
        hub.add_steps(&mut summary);
        let history = |id: u32| {
            let history = live.history.get(&id)?;
            Some(if is_whole { history.whole.clone() } else { history.recent.iter().copied().collect() })
        };
        let is_over = hub.is_from_files || session.live_processes().next().is_none();
        let level = |id: u32, name: &str| {
            if is_over {
                Live::summed(session.processes.iter(), session, id, name, |tally| tally.max)
            } else {
                Live::summed(session.live_processes(), session, id, name, |tally| tally.last)
            }
        };
        let rate = |id: u32, name: &str| {
            if is_over {
                Live::summed(session.processes.iter(), session, id, name, |tally| {
                    tally.sum / tally.samples as f64
                })
            } else {
                live.recent_mean(session, id, name)
            }
        };
        let counters = |id: u32| Counters {
            memory_bytes: level(id, "memory_held"),
            in_flight: level(id, "kernels_in_flight"),
            launches_per_second: rate(id, "launch_rate"),
            copied_per_second: rate(id, "copy_bandwidth"),
        };
        Self {
            histories: summary.gpus.iter().map(|gpu| history(gpu.id).unwrap_or_default()).collect(),
            counters: summary.gpus.iter().map(|gpu| counters(gpu.id)).collect(),
            lost_events: session
                .processes
                .iter()
                .fold(0, |sum, process| process.tallies.lost.saturating_add(sum)),
            counters_are_past: is_over,
            summary,
            label,
            is_whole,
        }
    }
}

#[derive(Default)]
pub struct Context {
    pub title: String,
    /// Such as `running`, or `exited 0`.
    pub status: String,
    pub is_over: bool,
    pub can_record: bool,
    pub program_is_running: bool,
    /// Why nothing has arrived.
    pub silence: Option<String>,
    /// The path, and the bytes so far.
    pub recording: Option<(PathBuf, u64)>,
    /// The last lines of a launched program's output.
    pub output: Option<Vec<String>>,
    pub(super) output_bytes: u64,
    pub(super) silence_checked: Option<Instant>,
}

impl Context {
    pub fn refresh(&mut self, hub: &Hub, title: &Title) {
        let (live, known) = (hub.session.live_processes().count(), hub.session.processes.len());
        self.program_is_running = hub.program_is_running();
        self.is_over = hub.is_from_files
            || (live == 0 && !self.program_is_running && (known > 0 || hub.program.is_some()));
        self.can_record = matches!(title, Title::Live(_)) && !self.is_over;
        let (Title::Live(name) | Title::Recording(name)) = title else {
            self.title = DEMO_LABEL.into();
            return self.status = if self.is_over { "ended" } else { "playing" }.into();
        };
        self.title.clone_from(name);
        self.status = match (title, hub.program.as_ref().and_then(|program| program.status)) {
            (Title::Recording(_), _) => "file".into(),
            (_, Some(status)) => format!("exited {status}"),
            _ if self.is_over => "ended".into(),
            _ if live == 0 => "waiting".into(),
            _ if live == 1 => "live".into(),
            _ => format!("{live} live"),
        };
        self.recording = hub
            .own_recording()
            .map(|own| &hub.recordings[own])
            .map(|recording| (recording.path.clone(), recording.bytes()));
        // Finding the reason reads all of /proc.
        if known > 0 || self.silence_checked.is_none_or(|at| at.elapsed() > Duration::from_millis(500)) {
            (self.silence, self.silence_checked) = (hub.silence(), Some(Instant::now()));
        }
        if let Some(spool) = hub.program.as_ref().and_then(|program| program.spool.as_ref())
            && (self.output.is_none() || spool.length() != self.output_bytes)
        {
            self.output_bytes = spool.length();
            self.output =
                Some(terminal_text::lines(&String::from_utf8_lossy(&spool.tail(OUTPUT_TAIL_BYTES))));
        }
    }
}
