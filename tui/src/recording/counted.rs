//! Notices when a running program has been through the ranges that `--count` asks for, so that the report need
//! not wait for its end.

use std::collections::BTreeMap;

use rocmtop_protocol::{Event, Message, Origin};
use rocmtop_recorder::Session;
use rocmtop_recorder::bounds::{Bounds, Markers, Role};
use rocmtop_recorder::session::Liveness;

/// Work that was queued inside the ranges starts within this of the work before it.
const QUIET_NS: u64 = 500_000_000;

#[derive(Default)]
struct Process {
    markers: Markers,
    /// How many instances have ended, on each thread and on each GPU.
    threads: BTreeMap<u32, u64>,
    gpus: BTreeMap<u32, u64>,
    /// The end of the last instance that is needed, and of the last work that was launched before that.
    launched_until: u64,
    ran_until: u64,
}

impl Process {
    fn has_had(&self, needed: u64) -> bool {
        // A kernel's step ends only when the kernel starts again.
        let (lanes, extra) = if self.threads.is_empty() { (&self.gpus, 1) } else { (&self.threads, 0) };
        lanes.values().min().is_some_and(|&fewest| fewest >= needed.saturating_add(extra))
    }
}

pub struct Counted {
    bounds: Bounds,
    needed: u64,
    since: u64,
    processes: BTreeMap<usize, Process>,
}

impl Counted {
    pub fn new(bounds: Bounds, started: u64) -> Option<Self> {
        let since = bounds.window.map_or(started, |window| window.start);
        Some(Self { needed: bounds.needed()?, bounds, since, processes: BTreeMap::new() })
    }

    pub fn add(&mut self, place: usize, message: &Message) {
        let process = self.processes.entry(place).or_default();
        let events = match message {
            Message::Definitions(definitions) => {
                return definitions
                    .iter()
                    .for_each(|definition| process.markers.define(&self.bounds.pattern, definition));
            }
            Message::Events(events) => events,
            _ => return,
        };
        for (event, time) in events
            .iter()
            .filter_map(|event| Some((event, event.time().filter(|time| time.start >= self.since)?)))
        {
            if !process.has_had(self.needed) {
                process.launched_until = process.launched_until.max(time.end);
            }
            if event.origin().map_or(time.start, |origin| origin.enqueued) <= process.launched_until {
                process.ran_until = process.ran_until.max(time.end);
            }
            match (event, event.origin()) {
                (Event::Range(range), _) if process.markers.role(range.range) == Some(Role::Instance) => {
                    *process.threads.entry(range.thread).or_default() += 1;
                }
                (_, Some(Origin { thread, range: Some(range), .. }))
                    if process.markers.role(range).is_some() =>
                {
                    process.threads.entry(thread).or_default();
                }
                (Event::Kernel(kernel), _)
                    if self.bounds.or_kernel && process.markers.names_kernel(kernel.symbol) =>
                {
                    *process.gpus.entry(kernel.gpu).or_default() += 1;
                }
                _ => {}
            }
        }
    }

    /// Whether every running process that uses a GPU is through.
    pub fn is_over(&self, session: &Session) -> bool {
        let is_through = |(&place, counted): (&usize, &Process)| {
            let process = &session.processes[place];
            let has_ended = process.liveness != Liveness::Running;
            match counted.has_had(self.needed) {
                true => Some(has_ended || process.complete_until() > counted.ran_until + QUIET_NS),
                false => (!has_ended && !process.tallies.kernels.is_empty()).then_some(false),
            }
        };
        self.processes.iter().filter_map(is_through).min() == Some(true)
    }
}
