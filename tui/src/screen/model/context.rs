//! Everything that is drawn around the figures: the state of the run, the program's output, the machines, and
//! whatever covers the whole run.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rocmtop_protocol::Frame;
use rocmtop_recorder::report::Analysis;
use rocmtop_recorder::source_text::SourceText;

use super::code::{CodeFigures, Topic};
use super::kernel_details::KernelDetails;
use super::terminal_text;
use crate::connections::demo;
use crate::state::hub::Hub;
use crate::state::timeline::TimelineFetch;
use crate::system::machine::Machine;

const OUTPUT_TAIL_BYTES: u64 = 128 << 10;
/// Finding out why no data arrives reads all of `/proc`, so it is done only this often.
const DIAGNOSIS_PERIOD: Duration = Duration::from_millis(500);

/// What the screen shows. The text is the header's title.
pub enum Subject {
    Live(String),
    Files(String),
    Demo,
}

#[derive(Clone, PartialEq)]
pub struct RecordingProgress {
    pub path: PathBuf,
    pub bytes: u64,
}

/// A pause freezes `analysis`, `kernel_details` and `code`, and nothing else here.
#[derive(Default)]
pub struct Context {
    pub title: String,
    /// The state of the run, such as `live` or `exited 0`.
    pub status: String,
    pub is_over: bool,
    /// Whether the data comes from probes, even ones that have ended.
    pub is_live: bool,
    pub can_pick_process: bool,
    /// Whether a process that is picked gets the probe if it has none.
    pub may_inject: bool,
    pub can_record: bool,
    pub program_is_running: bool,
    pub why_no_data: Option<String>,
    /// There is no data because the launched program has not used a GPU yet, which is no fault.
    pub is_starting: bool,
    pub recording: Option<RecordingProgress>,
    /// The last lines of a launched program's output.
    pub output: Option<Vec<String>>,
    /// Whether the line that is typed to the program must not be shown.
    pub hides_typing: bool,
    pub machines: Vec<Machine>,
    pub analysis: Analysis,
    pub kernel_details: Option<KernelDetails>,
    /// Whether any process has charged time to a stack.
    pub has_stacks: bool,
    pub code: Option<CodeFigures>,
    pub timeline: TimelineFetch,
    /// This counts the fetches, so that a view can tell when the timeline has been replaced.
    pub timeline_fetches: u64,
    /// How long the output was when it was last read.
    pub(in crate::screen) output_bytes: u64,
    pub(in crate::screen) diagnosed_at: Option<Instant>,
    /// A file is read when one of its lines is first drawn.
    pub(in crate::screen) source_text: RefCell<SourceText>,
}

impl Context {
    /// Updates what is cheap to read from the hub. Returns true if there is something new to draw.
    pub fn refresh(&mut self, hub: &Hub, subject: &Subject) -> bool {
        let status_before = std::mem::take(&mut self.status);
        self.refresh_state(hub, subject);
        let mut has_changed = self.status != status_before;
        if !matches!(subject, Subject::Demo) {
            has_changed |= self.refresh_recording(hub);
            has_changed |= self.refresh_diagnosis(hub);
            has_changed |= self.refresh_output(hub);
        }
        has_changed
    }

    /// A line that was hidden stays so while it `is_being_typed`, even if the program turns echo on again.
    pub fn refresh_echo(&mut self, hub: &Hub, is_being_typed: bool) -> bool {
        let Some(spool) = hub.program().and_then(|program| program.spool.as_ref()) else { return false };
        let hides_typing = is_being_typed && (self.hides_typing || !spool.echoes_input());
        replace_if_different(&mut self.hides_typing, hides_typing)
    }

    pub fn has_output(&self) -> bool {
        self.output.iter().flatten().any(|line| !line.is_empty())
    }

    /// The figures by code, once they have been built for this topic.
    pub fn code_figures(&self, topic: &Topic) -> Option<&CodeFigures> {
        self.code.as_ref().filter(|code| code.topic == *topic)
    }

    /// The text of the frame's line, which may hold control characters.
    pub fn source_line(&self, frame: &Frame) -> Option<String> {
        self.source_text.borrow_mut().line(frame)
    }

    fn refresh_state(&mut self, hub: &Hub, subject: &Subject) {
        let machines = hub.machines().by_host();
        if !self.machines.iter().eq(machines.values()) {
            self.machines = machines.values().cloned().collect();
        }
        let running = hub.session().live_processes().count();
        let has_begun = !hub.session().processes.is_empty() || hub.program().is_some();
        self.program_is_running = hub.program_is_running();
        self.has_stacks = hub.session().processes.iter().any(|process| process.tallies.stacks.is_some());
        self.is_starting = hub.is_program_starting();
        self.is_live = matches!(subject, Subject::Live(_));
        self.is_over = hub.profile().is_from_files || (has_begun && running == 0 && !self.program_is_running);
        self.can_record = self.is_live && !self.is_over;
        self.title = match subject {
            Subject::Live(title) | Subject::Files(title) => title.clone(),
            Subject::Demo => demo::LABEL.into(),
        };
        self.status = match (subject, hub.program_status()) {
            (Subject::Files(_), _) => "file".into(),
            (_, Some(status)) => format!("exited {status}"),
            _ if self.is_over => "ended".into(),
            (Subject::Demo, _) => "playing".into(),
            _ if self.is_starting => "starting".into(),
            _ if running == 0 => "waiting".into(),
            _ if running == 1 => "live".into(),
            _ => format!("{running} live"),
        };
    }

    fn refresh_recording(&mut self, hub: &Hub) -> bool {
        let shown = hub.recordings().shown();
        let progress = shown.map(|recording| RecordingProgress {
            path: recording.path().into(),
            bytes: recording.bytes_written(),
        });
        replace_if_different(&mut self.recording, progress)
    }

    fn refresh_diagnosis(&mut self, hub: &Hub) -> bool {
        let is_recent = self.diagnosed_at.is_some_and(|at| at.elapsed() <= DIAGNOSIS_PERIOD);
        if is_recent && hub.session().processes.is_empty() {
            return false;
        }
        let reason = hub.why_no_data();
        self.diagnosed_at = Some(Instant::now());
        replace_if_different(&mut self.why_no_data, reason)
    }

    fn refresh_output(&mut self, hub: &Hub) -> bool {
        let Some(spool) = hub.program().and_then(|program| program.spool.as_ref()) else { return false };
        let has_grown = replace_if_different(&mut self.output_bytes, spool.length());
        if has_grown || self.output.is_none() {
            self.output =
                Some(terminal_text::lines(&String::from_utf8_lossy(&spool.tail(OUTPUT_TAIL_BYTES))));
        }
        has_grown
    }
}

/// Stores `new`, and returns whether it differs from the old value.
fn replace_if_different<T: PartialEq>(old: &mut T, new: T) -> bool {
    let is_different = *old != new;
    *old = new;
    is_different
}
