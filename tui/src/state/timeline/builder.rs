//! Builds a timeline from the messages of a trace.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use rocmtop_protocol::{
    ApiCall, Barrier, Definition, Direction, Event, GpuIndex, Hello, Id, Interval, Kernel, ProbeMessage,
    Range, Transfer,
};
use rocmtop_recorder::report::hardware::is_probe_counter;
use rocmtop_recorder::report::idle;
use rocmtop_recorder::text::kernel_name;
use rocmtop_recorder::{Session, Sink};

use super::lane::{Bar, Lane};
use super::rows::{RowContent, Timeline, TimelineRow};
use super::samples::{self, CounterKey, Sample, SamplesByKernel};

/// This many bars take a gigabyte.
const MAX_BARS: u64 = 50_000_000;
/// A barrier that waits for nothing takes less than this, and would only clutter the timeline.
const MIN_BARRIER_NS: u64 = 10_000;
/// These count the driver's events, and are no samples of a period.
const EVENT_COUNTERS: [&str; 2] = ["pages_migrated", "scratch_allocated"];

/// Which row a bar belongs to. Rows are drawn in the order of this type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum RowKey {
    Queue { gpu: GpuIndex, queue: u32, is_barriers: bool },
    Copies(Option<GpuIndex>),
    Thread { thread: u32, is_calls: bool },
}

impl RowKey {
    fn content(self) -> RowContent {
        match self {
            Self::Queue { is_barriers: false, .. } => RowContent::Kernels,
            Self::Queue { is_barriers: true, .. } => RowContent::Barriers,
            Self::Copies(_) => RowContent::Copies,
            Self::Thread { is_calls: true, .. } => RowContent::Calls,
            Self::Thread { is_calls: false, .. } => RowContent::Ranges,
        }
    }

    fn title(self) -> String {
        match self {
            Self::Queue { gpu, queue, is_barriers: false } => format!("GPU{gpu} q{queue}"),
            Self::Queue { gpu, queue, is_barriers: true } => format!("GPU{gpu} q{queue} waits"),
            Self::Copies(Some(gpu)) => format!("GPU{gpu} copies"),
            Self::Copies(None) => "copies".into(),
            Self::Thread { thread, is_calls: false } => format!("{thread} ranges"),
            Self::Thread { thread, is_calls: true } => format!("{thread} calls"),
        }
    }
}

/// What a bar is named after, in its process's own ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameKey {
    Symbol(Id),
    Function(Id),
    Range(Id),
    Copy(Direction),
    Barrier,
}

/// Returns the row, the name and the time of an event's bar, if the timeline shows such an event.
fn bar_of(event: &Event) -> Option<(RowKey, NameKey, Interval)> {
    Some(match *event {
        Event::Kernel(Kernel { gpu, queue, symbol, time, .. }) => {
            (RowKey::Queue { gpu, queue, is_barriers: false }, NameKey::Symbol(symbol), time)
        }
        Event::Barrier(Barrier { gpu, queue, time, .. }) if time.duration() >= MIN_BARRIER_NS => {
            (RowKey::Queue { gpu, queue, is_barriers: true }, NameKey::Barrier, time)
        }
        Event::Copy(Transfer { gpu, direction, time, .. }) => {
            (RowKey::Copies(gpu), NameKey::Copy(direction), time)
        }
        _ if let Some(ApiCall { thread, function, time, .. }) = event.as_call() => {
            (RowKey::Thread { thread, is_calls: true }, NameKey::Function(function), time)
        }
        Event::Range(Range { thread, range, time }) => {
            (RowKey::Thread { thread, is_calls: false }, NameKey::Range(range), time)
        }
        _ => return None,
    })
}

/// The names of the bars. Each is stored once, whichever process uses it.
#[derive(Default)]
struct Labels {
    names: Vec<Arc<str>>,
    indices: HashMap<Arc<str>, u32>,
}

impl Labels {
    fn intern(&mut self, name: &str) -> u32 {
        *self.indices.entry(name.into()).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }
}

#[derive(Default)]
struct ProcessBars {
    hello: Option<Hello>,
    labels: HashMap<NameKey, u32>,
    rows: HashMap<RowKey, Vec<Bar>>,
    hardware_counters: HashMap<Id, CounterKey>,
    samples: BTreeMap<GpuIndex, Vec<Sample>>,
}

#[derive(Default)]
pub struct TimelineBuilder {
    labels: Labels,
    processes: BTreeMap<u32, ProcessBars>,
    bars: u64,
    left_out: u64,
}

impl Sink for TimelineBuilder {
    fn receive(&mut self, process: u32, message: &ProbeMessage) -> io::Result<()> {
        match message {
            ProbeMessage::Hello(hello) => {
                self.processes.entry(process).or_default().hello = Some(hello.clone())
            }
            ProbeMessage::Definitions(definitions) => self.define(process, definitions),
            ProbeMessage::Events(batch) => self.add(process, &batch.events),
            _ => {}
        }
        Ok(())
    }
}

impl TimelineBuilder {
    fn define(&mut self, process: u32, definitions: &[Definition]) {
        let process = self.processes.entry(process).or_default();
        for definition in definitions {
            let (key, label) = match definition {
                Definition::Symbol { id, name, .. } => {
                    (NameKey::Symbol(*id), self.labels.intern(&kernel_name(name)))
                }
                Definition::Function { id, name, .. } => (NameKey::Function(*id), self.labels.intern(name)),
                Definition::Range { id, name, .. } => (NameKey::Range(*id), self.labels.intern(name)),
                Definition::Counter { id, name, unit }
                    if !is_probe_counter(name) && !EVENT_COUNTERS.contains(&name.as_str()) =>
                {
                    process.hardware_counters.insert(*id, (name.as_str().into(), unit.as_str().into()));
                    continue;
                }
                _ => continue,
            };
            process.labels.insert(key, label);
        }
    }

    fn add(&mut self, process: u32, events: &[Event]) {
        let process = self.processes.entry(process).or_default();
        for event in events.iter().filter(|_| !process.hardware_counters.is_empty()) {
            if let &Event::Sample { at, gpu, counter, value } = event
                && let Some(counter) =
                    process.hardware_counters.get(&counter).filter(|_| self.bars < MAX_BARS)
            {
                process.samples.entry(gpu).or_default().push(Sample { at, counter: counter.clone(), value });
            }
        }
        for (row, name, time) in events.iter().filter_map(bar_of) {
            if time.start > time.end {
                continue;
            }
            if self.bars == MAX_BARS {
                self.left_out += 1;
                continue;
            }
            let label = *process.labels.entry(name).or_insert_with(|| match name {
                NameKey::Copy(direction) => self.labels.intern(&format!("{direction:?}")),
                NameKey::Barrier => self.labels.intern("barrier"),
                _ => self.labels.intern("<undefined>"),
            });
            process.rows.entry(row).or_default().push(Bar { start: time.start, end: time.end, label });
            self.bars += 1;
        }
    }

    /// Arranges the bars in rows. `session` must have received the same messages.
    pub fn finish(self, session: &Session) -> Timeline {
        let hull = |a: Interval, b: Interval| Interval::new(a.start.min(b.start), a.end.max(b.end));
        let mut rows = Vec::new();
        let mut period = None;
        let mut by_kernel = None::<SamplesByKernel>;
        let mut processes = Vec::from_iter(self.processes.into_values());
        processes.sort_by_key(|process| process.hello.as_ref().and_then(|hello| hello.rank));
        for process in processes {
            for (gpu, own) in process.samples {
                let is_queue = |key: &RowKey| matches!(*key, RowKey::Queue { gpu: on, is_barriers: false, .. } if on == gpu);
                let kernels = process.rows.iter().filter(|(key, _)| is_queue(key)).flat_map(|(_, bars)| bars);
                samples::add_to(by_kernel.get_or_insert_default(), kernels.copied().collect(), own);
            }
            let in_session =
                session.processes.iter().find(|known| Some(&known.hello) == process.hello.as_ref());
            let label: Option<Arc<str>> =
                in_session.filter(|_| session.processes.len() > 1).map(|known| session.label(known).into());
            for (key, bars) in BTreeMap::from_iter(process.rows) {
                period = bars.iter().map(|bar| bar.time()).chain(period).reduce(hull);
                for (depth, lane) in Lane::stack(bars).into_iter().enumerate() {
                    rows.push(TimelineRow {
                        process: label.clone(),
                        title: key.title(),
                        depth,
                        content: key.content(),
                        lane,
                    });
                }
            }
        }
        let kind = |name| session.names.kernels.find(name).map_or("", |kernel| session.main_kind(kernel));
        Timeline {
            rows,
            kinds: self.labels.names.iter().map(kind).collect(),
            labels: self.labels.names,
            period: period.unwrap_or_default(),
            began: session.period().start,
            origin: session.origin(),
            gaps: match session.main_steady_process() {
                Some(_) => idle::worst_steady_gaps(session),
                None => idle::worst_gaps(session),
            },
            bars: self.bars,
            left_out: self.left_out,
            samples: by_kernel,
        }
    }
}
