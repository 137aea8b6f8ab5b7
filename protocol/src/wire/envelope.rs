//! The envelope of socket protocol 2 and of recordings: a marker byte, and then one message as tagged fields.
//!
//! The marker is a kind that protocol 1 does not have. Its readers therefore skip envelopes, and ours tell the two apart
//! frame by frame.

use super::events::{put_events, put_intervals, read_events, read_intervals};
use super::fields::{
    Problem, Raw, Section, Value, one_of, put_fields, put_long_section, put_section, read_fields, record,
    take_field,
};
use super::frame::{Error, put_frame, take_frame};
use super::stats::{put_round_stats, read_update_into};
use crate::aggregation::kernels::KernelTable;
use crate::aggregation::round::RoundStats;
use crate::model::definition::{Definition, Gpu, Registers};
use crate::model::event::{Detail, Event, EventBatch, Track};
use crate::model::interval::Interval;
use crate::model::message::{
    BusyIntervals, Hello, History, ProbeMessage, Subscription, Update, ViewerMessage,
};
use crate::model::process_settings::{ProcessSettings, TimingBackend};
use crate::model::recording::{RecordingEntry, RecordingHeader};
use crate::model::status::{
    Feature, FeatureProblem, FeatureStatus, HookCosts, InFlight, Note, OpenOnThread, RoundEnd, Running,
    Status,
};
use crate::system::process::ProcessKey;

const MARKER: u8 = 0x40;

// The most bytes that a frame's payload may have: from a probe, from a viewer, and in a recording.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The longest entry of a recording has room for the longest message and its process's number.
pub const MAX_ENTRY_BYTES: usize = MAX_MESSAGE_BYTES + 32;

one_of!(ProbeMessage, {
    1 => [Self::Hello(hello)] { ..hello },
    2 => [Self::Settings(settings)] { ..settings },
    3 => [Self::Definitions(definitions)] { 1: definitions },
    4 => [Self::Events(batch)] { ..batch },
    5 => [Self::Busy(tracks)] { 1: tracks },
    6 => [Self::Update(update)] { ..update },
    7 => [Self::RoundEnd(round)] { ..round },
    8 => [Self::History(history)] { ..history },
    9 => [Self::JoinedLate] {},
    10 => [Self::Goodbye] {},
} else Err(Problem::Unknown));

one_of!(History, {
    1 => [Self::Offered] {},
    2 => [Self::DumpBegins { request, since }] { 1: request, 2: since },
    3 => [Self::Events(batch)] { ..batch },
    4 => [Self::RoundEnded(at)] { 1: at },
} else Err(Problem::Unknown));

one_of!(ViewerMessage, {
    1 => [Self::Subscribe(subscription)] { ..subscription },
    2 => [Self::DumpHistory { request }] { 1: request },
    3 => [Self::DumpHistoryAtExit] {},
    4 => [Self::TraceNextDispatch { symbol }] { 1: symbol },
    5 => [Self::TakeOperators { duration_ns }] { 1: duration_ns },
} else Err(Problem::Unknown));

one_of!(RecordingEntry, {
    1 => [Self::Header(header)] { ..header },
    2 => [Self::Message { process, message }] { 1: process, 2: message },
    3 => [Self::Closed { process }] { 1: process },
    4 => [Self::Note(note)] { ..note },
    5 => [Self::End] {},
} else Err(Problem::Unknown));

// The functions that encode borrowed data, or read into a table, repeat these tags from the tables above.
const BUSY: u32 = 5;
const UPDATE: u32 = 6;
const HISTORY: u32 = 8;
const HISTORY_EVENTS: u32 = 3;
const MESSAGE_ENTRY: u32 = 2;

one_of!(Definition, {
    1 => [Self::Gpu(gpu)] { ..gpu },
    2 => [Self::Symbol { id, name, registers }] { 1: id, 2: name, 3: registers },
    3 => [Self::Function { id, domain, name }] { 1: id, 2: name, 3: domain },
    4 => [Self::Range { id, parent, name }] { 1: id, 2: name, 3: parent },
    5 => [Self::Counter { id, name, unit }] { 1: id, 2: name, 3: unit },
    6 => [Self::KernelCounter { id, name, unit, kernel }] { 1: id, 2: name, 3: unit, 4: kernel },
    7 => [Self::Frame { id, frames, address }] { 1: id, 2: frames, 3: address },
    8 => [Self::Stack { id, parent, frames }] { 1: id, 2: parent, 3: frames },
} else Err(Problem::Unknown));

one_of!(Detail, {
    1 => [Self::Call { arguments, result }] { 1: arguments, 2: result },
    2 => [Self::Line { label, queue, sequence, text_before }] { 1: label, 2: queue, 3: sequence, 4: text_before },
} else Err(Problem::Unknown));

one_of!(Feature, {
    1 => [Self::HardwareCounters] {},
    2 => [Self::ThreadTrace] {},
    3 => [Self::Capture] {},
} else Err(Problem::Unknown));

record!(Hello, { 1: key, 2: command, 3: rank, 4: since });
record!(ProcessKey, { 1: host, 2: pid_namespace, 3: pid, 4: start_time });
record!(ProcessSettings, {
    1: environment, 2: backend, 3: one_kernel_in, 4: takes_thread_traces, 5: compute_units, 6: untimed_ns
});
record!(TimingBackend, { 1: name, 2: short_name, 3: sdk });
record!(Gpu, { 1: index, 2: pci, 3: partition, 4: name, 5: architecture });
record!(Registers, { 1: vector, 2: accumulation, 3: scalar });
record!(RoundEnd, { 1: status, 2: in_flight, 3: features, 4: hook_costs, 5: diagnostics });
record!(HookCosts, { 1: call_ns, 2: kernel_ns, 3: range_ns });
record!(Status, { 1: at, 2: runtime, 3: running, 4: notes });
record!(InFlight, { 1: waiting, 2: threads, 3: collectives_enqueued, 4: collectives_completed, 5: stacks });
record!(OpenOnThread, { 1: thread, 2: call, 3: range });
record!(Running, { 1: gpu, 2: symbol, 3: since });
record!(FeatureStatus, { 1: saved_thread_traces, 2: problems });
record!(FeatureProblem, { 1: feature, 2: text });
record!(Note, { 1: text, 2: incomplete });
record!(Subscription, { 1: window, 2: events });
record!(RecordingHeader, { 1: started, 2: started_unix, 3: window, 4: writer });

fn put_batch(events: &[Event], details: &[(u64, Detail)], out: &mut Vec<u8>) {
    put_long_section(out, 1, |out| put_events(events, out));
    for detail in details {
        detail.put(2, out);
    }
}

/// The delta-coded part of a batch, which is read as a batch without details.
struct EventList(EventBatch);

impl Section for EventList {
    fn put_content(&self, out: &mut Vec<u8>) {
        put_events(&self.0.events, out);
    }

    fn read_content(mut bytes: &[u8]) -> Result<Self, Problem> {
        let mut skipped = 0;
        let events =
            read_events(&mut bytes, &mut skipped).ok_or(Problem::Malformed("an event cannot be read"))?;
        Ok(Self(EventBatch { events, details: Vec::new(), skipped }))
    }
}

impl Section for EventBatch {
    fn put_content(&self, out: &mut Vec<u8>) {
        let Self { events, details, skipped: _ } = self;
        put_batch(events, details, out);
    }

    fn read_content(bytes: &[u8]) -> Result<Self, Problem> {
        let (EventList(batch), details) = Section::read_content(bytes)?;
        Ok(Self { details, ..batch })
    }
}

/// Busy intervals, delta-coded.
struct IntervalList(Vec<Interval>);

impl Section for IntervalList {
    fn put_content(&self, out: &mut Vec<u8>) {
        put_intervals(&self.0, out);
    }

    fn read_content(bytes: &[u8]) -> Result<Self, Problem> {
        read_intervals(bytes).map(Self).ok_or(Problem::Malformed("a busy interval cannot be read"))
    }
}

fn put_busy_track(busy: &BusyIntervals, missed: &bool, out: &mut Vec<u8>) {
    let BusyIntervals { track, complete_until, missed: _, stretches } = busy;
    put_fields!(out, { 1: track, 2: complete_until, 3: missed });
    put_section(out, 4, |out| put_intervals(stretches, out));
}

impl Section for BusyIntervals {
    fn put_content(&self, out: &mut Vec<u8>) {
        put_busy_track(self, &self.missed, out);
    }

    fn read_content(bytes: &[u8]) -> Result<Self, Problem> {
        let (track, complete_until, missed, IntervalList(stretches)) = read_fields!(
            bytes,
            [(track, complete_until, missed, intervals)],
            { 1: track, 2: complete_until, 3: missed, 4: intervals }
        )?;
        Ok(Self { track, complete_until, missed, stretches })
    }
}

fn put_envelope(
    out: &mut Vec<u8>,
    limit: usize,
    put_content: impl FnOnce(&mut Vec<u8>),
) -> Result<(), Error> {
    put_frame(out, limit, |out| {
        out.push(MARKER);
        put_content(out);
        Ok(())
    })
}

/// Appends the frame of a message. Like the functions below, it appends nothing if the message is too long.
pub fn put_message(message: &ProbeMessage, out: &mut Vec<u8>) -> Result<(), Error> {
    put_envelope(out, MAX_MESSAGE_BYTES, |out| message.put_content(out))
}

pub fn put_request(request: &ViewerMessage, out: &mut Vec<u8>) -> Result<(), Error> {
    put_envelope(out, MAX_REQUEST_BYTES, |out| request.put_content(out))
}

/// Appends the frame of a recording's entry.
pub fn put_entry(entry: &RecordingEntry, out: &mut Vec<u8>) -> Result<(), Error> {
    put_envelope(out, MAX_ENTRY_BYTES, |out| entry.put_content(out))
}

/// Appends the frame of [`RecordingEntry::Message`] without copying the message.
pub fn put_recorded_message(process: u32, message: &ProbeMessage, out: &mut Vec<u8>) -> Result<(), Error> {
    let process = &process;
    put_envelope(out, MAX_ENTRY_BYTES, |out| {
        put_section(out, MESSAGE_ENTRY, |out| put_fields!(out, { 1: process, 2: message }));
    })
}

/// Appends the frame of [`History::Events`] without copying the events.
pub fn put_history_events(
    events: &[Event],
    details: &[(u64, Detail)],
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    put_envelope(out, MAX_MESSAGE_BYTES, |out| {
        put_long_section(out, HISTORY, |out| {
            put_long_section(out, HISTORY_EVENTS, |out| put_batch(events, details, out))
        });
    })
}

/// Reads back a frame that [`put_history_events`] has made. Returns `None` for any other.
pub fn take_history_events(mut frame: &[u8]) -> Option<EventBatch> {
    match open(take_frame(&mut frame, MAX_MESSAGE_BYTES).ok()??)?.read().ok()?? {
        ProbeMessage::History(History::Events(batch)) => Some(batch),
        _ => None,
    }
}

/// Appends the frame of [`ProbeMessage::Update`] without copying the update.
pub fn put_update(update: &Update, out: &mut Vec<u8>) -> Result<(), Error> {
    put_envelope(out, MAX_MESSAGE_BYTES, |out| put_long_section(out, UPDATE, |out| update.put_content(out)))
}

/// Appends the frame of [`ProbeMessage::Update`] without making the update.
pub fn put_round_update(round: &RoundStats<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    put_envelope(out, MAX_MESSAGE_BYTES, |out| {
        put_long_section(out, UPDATE, |out| put_round_stats(round, out))
    })
}

/// Appends the frame of [`ProbeMessage::Busy`], with each track's `missed` as `is_missed` gives it.
pub fn put_busy(
    tracks: &[BusyIntervals],
    mut is_missed: impl FnMut(Track) -> bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    put_envelope(out, MAX_MESSAGE_BYTES, |out| {
        put_section(out, BUSY, |out| {
            for busy in tracks {
                put_section(out, 1, |out| put_busy_track(busy, &is_missed(busy.track), out));
            }
        });
    })
}

/// Returns the fields of the envelope in a frame's payload, or `None` if the payload is no envelope.
pub fn open(payload: &[u8]) -> Option<Envelope<'_>> {
    payload.strip_prefix(&[MARKER]).map(Envelope)
}

pub struct Envelope<'a>(&'a [u8]);

impl Envelope<'_> {
    /// Returns `None` for a kind of message from a later release.
    pub fn read<T: Section>(self) -> Result<Option<T>, Error> {
        unless_unknown(T::read_content(self.0))
    }

    /// If this holds an update, reads it as [`read_update_into`] does.
    pub(crate) fn read_update_into(&self, table: &mut KernelTable) -> Result<Option<(Update, usize)>, Error> {
        match take_field(&mut { self.0 }) {
            Ok(Some((tag, Raw::Section(bytes)))) if tag == UPDATE.into() => {
                unless_unknown(read_update_into(bytes, table))
            }
            _ => Ok(None),
        }
    }
}

fn unless_unknown<T>(read: Result<T, Problem>) -> Result<Option<T>, Error> {
    match read {
        Ok(message) => Ok(Some(message)),
        Err(Problem::Unknown) => Ok(None),
        Err(Problem::Malformed(reason)) => Err(Error::Malformed(reason)),
    }
}
