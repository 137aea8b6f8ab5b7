//! Figures for each step of a program. Events may come in any order, so this serves the live screen too.
//!
//! A range's step has the kernels launched inside it. A kernel's step lasts until that kernel starts again.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use regex::Regex;
use rocmtop_protocol::*;

use super::{Markers, Role};
use crate::Sink;
use crate::report::{StepRow, StepsReport, Total};
use crate::text::kernel_name;

/// How many kernels and calls may wait for their step to end. A step that has more is left out.
const MAX_WAITING: usize = 1 << 20;
/// For each thread or GPU.
const MAX_STEPS: usize = 1 << 20;
/// A kernel that is reported this many steps late is no longer checked for overlap.
const OPEN_STEPS: usize = 64;

/// The thread or the GPU whose instances an event belongs to, if it has one, and the moment that decides.
pub(super) fn lane_and_moment(event: &Event, by_kernel: bool) -> (Option<u32>, u64) {
    let start = event.time().unwrap_or_default().start;
    match *event {
        Event::Kernel(Kernel { gpu, .. }) | Event::Barrier(Barrier { gpu, .. }) if by_kernel => {
            (Some(gpu), start)
        }
        Event::Copy(copy) if by_kernel => (copy.gpu, start),
        _ if by_kernel => (None, start),
        Event::Api(ApiCall { thread, .. })
        | Event::Range(Range { thread, .. })
        | Event::Mark { thread, .. } => (Some(thread), start),
        _ => event.origin().map_or((None, start), |origin| (Some(origin.thread), origin.enqueued)),
    }
}

#[derive(Clone, Copy)]
struct Waiting {
    lane: Option<u32>,
    moment: u64,
    /// A kernel's.
    gpu: Option<GpuIndex>,
    name: Id,
    time: Interval,
}

#[derive(Default)]
struct Step {
    name: Id,
    time: Interval,
    kernels: u64,
    kernel_ns: u64,
    last_end: u64,
    gpus: Vec<Busy>,
}

struct Busy {
    gpu: GpuIndex,
    /// `None` once the step is old.
    timeline: Option<Box<Timeline>>,
    ns: u64,
}

impl Step {
    fn add(&mut self, gpu: GpuIndex, time: Interval) {
        (self.kernels, self.last_end) = (self.kernels + 1, self.last_end.max(time.end));
        self.kernel_ns = self.kernel_ns.saturating_add(time.duration());
        let place = self.gpus.iter().position(|busy| busy.gpu == gpu).unwrap_or_else(|| {
            self.gpus.push(Busy { gpu, timeline: Some(Box::default()), ns: 0 });
            self.gpus.len() - 1
        });
        let Busy { timeline, ns, .. } = &mut self.gpus[place];
        match timeline {
            Some(timeline) => timeline.insert(time),
            None => *ns = ns.saturating_add(time.duration()),
        }
    }

    fn idle_ns(&self, duration_ns: u64) -> u64 {
        let idle = self.gpus.iter().map(|busy| duration_ns.saturating_sub(busy.ns));
        idle.reduce(u64::saturating_add).unwrap_or(duration_ns)
    }
}

impl Lane {
    fn sum_up(&mut self) {
        let Some((first, last)) = self.changed.take() else { return };
        for Busy { timeline, ns, .. } in self.steps[first..=last].iter_mut().flat_map(|step| &mut step.gpus) {
            *ns = timeline.as_mut().map_or(*ns, |timeline| timeline.occupancy().busy_ns);
        }
        let old = &mut self.steps[first.saturating_sub(OPEN_STEPS)..last.saturating_sub(OPEN_STEPS)];
        old.iter_mut().flat_map(|step| &mut step.gpus).for_each(|busy| busy.timeline = None);
    }
}

#[derive(Default)]
struct Lane {
    /// The first and the last step that have had a kernel since their busy time was summed up.
    changed: Option<(usize, usize)>,
    /// Sorted.
    steps: Vec<Step>,
    /// The kernel that began the step which is still going on, and when.
    open: Option<(Id, u64)>,
}

/// One process's steps, as ranges or as kernels mark them.
#[derive(Default)]
struct Series {
    lanes: BTreeMap<u32, Lane>,
    waiting: Vec<Waiting>,
    has_new_steps: bool,
    /// What happened before this is not all known.
    known_since: u64,
    left_out: u64,
    /// Calls and time, by whether it is a kernel and by name.
    totals: HashMap<(bool, Id), (u64, u64)>,
}

impl Series {
    fn add_step(&mut self, lane: u32, name: Id, time: Interval, window: Interval) {
        let steps = &mut self.lanes.entry(lane).or_default().steps;
        if time.start < window.start || time.end > window.end {
            return;
        }
        if time.start < self.known_since || steps.len() == MAX_STEPS {
            return self.left_out += 1;
        }
        // Only ranges that any thread may stop can overlap, and come out of order.
        if steps.last().is_some_and(|last| last.time.start > time.start) {
            return self.left_out += 1;
        }
        steps.push(Step { name, time, ..Step::default() });
        self.has_new_steps = true;
    }

    /// False if a step that has not ended may yet hold it.
    fn place(&mut self, item: Waiting) -> bool {
        let own = item.lane.filter(|lane| self.lanes.contains_key(lane));
        let mut is_past = !self.lanes.is_empty();
        for (_, Lane { steps, changed, .. }) in
            self.lanes.range_mut(own.unwrap_or(0)..=own.unwrap_or(u32::MAX))
        {
            let later = steps.partition_point(|step| step.time.start <= item.moment);
            let Some(place) = later.checked_sub(1).filter(|&place| steps[place].time.contains(item.moment))
            else {
                is_past &= later < steps.len();
                continue;
            };
            let (calls, total_ns) = self.totals.entry((item.gpu.is_some(), item.name)).or_default();
            (*calls, *total_ns) = (*calls + 1, total_ns.saturating_add(item.time.duration()));
            if let Some(gpu) = item.gpu {
                steps[place].add(gpu, item.time);
                *changed =
                    Some(changed.map_or((place, place), |(first, last)| (first.min(place), last.max(place))));
            }
            return true;
        }
        is_past
    }

    fn add(&mut self, item: Waiting) {
        if !self.place(item) {
            self.waiting.push(item);
        }
        if self.waiting.len() == MAX_WAITING {
            self.settle();
            let excess = self.waiting.len().saturating_sub(MAX_WAITING * 3 / 4);
            self.known_since =
                self.waiting.drain(..excess).map(|item| item.moment).fold(self.known_since, u64::max);
        }
    }

    fn settle(&mut self) {
        if std::mem::take(&mut self.has_new_steps) {
            let mut waiting = std::mem::take(&mut self.waiting);
            waiting.retain(|&item| !self.place(item));
            self.waiting = waiting;
        }
        self.lanes.values_mut().for_each(Lane::sum_up);
    }

    /// No kernel follows the last step to end it. It counts if it has as many kernels as the one before.
    fn close_last_steps(&mut self, window: Interval) {
        self.settle();
        for gpu in self.lanes.keys().copied().collect::<Vec<_>>() {
            let Some((name, start)) = self.lanes.get_mut(&gpu).and_then(|lane| lane.open.take()) else {
                continue;
            };
            let kernels = || self.waiting.iter().filter(|item| item.gpu == Some(gpu) && item.moment >= start);
            if self.lanes[&gpu].steps.last().is_none_or(|before| kernels().count() as u64 >= before.kernels) {
                let end = kernels().map(|item| item.time.end).fold(start, u64::max);
                self.add_step(gpu, name, Interval::new(start, end), window);
            }
        }
        self.settle();
    }
}

#[derive(Default)]
struct Process {
    pid: u32,
    window: Interval,
    markers: Markers,
    ranges: HashMap<Id, Arc<str>>,
    kernels: HashMap<Id, Arc<str>>,
    functions: HashMap<Id, Arc<str>>,
    by_range: Series,
    by_kernel: Series,
}

impl Process {
    fn define(&mut self, pattern: &Regex, definition: &Definition) {
        self.markers.define(pattern, definition);
        match definition {
            Definition::Range { id, name, .. } if self.markers.role(*id) == Some(Role::Instance) => {
                self.ranges.insert(*id, name.as_str().into())
            }
            Definition::Symbol { id, name, .. } => self.kernels.insert(*id, kernel_name(name).into()),
            Definition::Function { id, name, .. } => self.functions.insert(*id, name.as_str().into()),
            _ => None,
        };
    }

    fn add(&mut self, event: &Event) {
        let (gpu, name, time) = match *event {
            Event::Range(range) if self.markers.role(range.range) == Some(Role::Instance) => {
                return self.by_range.add_step(range.thread, range.range, range.time, self.window);
            }
            Event::Api(call) => (None, call.function, call.time),
            Event::Kernel(kernel) => (Some(kernel.gpu), kernel.symbol, kernel.time),
            _ => return,
        };
        // A range is reported when it ends, but its kernels show sooner that their thread has steps.
        if let Some(Origin { thread, range: Some(range), .. }) = event.origin()
            && self.markers.role(range).is_some()
        {
            self.by_range.lanes.entry(thread).or_default();
        }
        let item = |by_kernel: bool| {
            let (lane, moment) = lane_and_moment(event, by_kernel);
            Waiting { lane, moment, gpu, name, time }
        };
        if self.markers.has_ranges() {
            self.by_range.add(item(false));
        }
        if self.markers.has_kernels() && self.by_range.lanes.is_empty() {
            if let Some(gpu) = gpu.filter(|_| self.markers.names_kernel(name))
                && let open = &mut self.by_kernel.lanes.entry(gpu).or_default().open
                && open.is_none_or(|(_, start)| start < time.start)
                && let Some((name, start)) = open.replace((name, time.start))
            {
                self.by_kernel.add_step(gpu, name, Interval::new(start, time.start), self.window);
            }
            self.by_kernel.add(item(true));
        }
    }
}

pub struct Steps {
    pattern: Regex,
    window: Interval,
    /// Those that were skipped before they came here.
    pub skipped: u64,
    processes: BTreeMap<u32, Process>,
}

impl Steps {
    /// Only steps that lie wholly inside `window` count.
    pub fn new(pattern: Regex, window: Option<Interval>) -> Self {
        Self { pattern, window: window.unwrap_or(Interval::ALWAYS), skipped: 0, processes: BTreeMap::new() }
    }

    /// Call once no more events will come.
    pub fn finish(&mut self) {
        for process in self.processes.values_mut() {
            process.by_range.settle();
            process.by_kernel.close_last_steps(process.window);
        }
    }

    /// Steps' starts are counted from `origin`.
    pub fn report(&self, origin: u64) -> StepsReport {
        let by_range = self.processes.values().any(|process| !process.by_range.lanes.is_empty());
        let (mut rows, mut left_out) = (Vec::new(), 0);
        let mut totals = [(); 2].map(|()| BTreeMap::<Arc<str>, (u64, u64)>::new());
        for process in self.processes.values() {
            let (series, markers) = if by_range {
                (&process.by_range, &process.ranges)
            } else {
                (&process.by_kernel, &process.kernels)
            };
            left_out += series.left_out;
            for lane in series.lanes.values() {
                let mut previous_end = 0;
                for (number, step) in (self.skipped + 1..).zip(&lane.steps) {
                    // Where the host runs ahead of the GPU, a step lasts from the end of one to the end of the next.
                    let end = if by_range {
                        step.time.end.max(step.last_end).max(previous_end)
                    } else {
                        step.time.end
                    };
                    let start = step.time.start.max(std::mem::replace(&mut previous_end, end));
                    let duration_ns = end.saturating_sub(start);
                    rows.push(StepRow {
                        number,
                        name: markers.get(&step.name).cloned().unwrap_or_default(),
                        pid: process.pid,
                        start_ns: start.saturating_sub(origin),
                        duration_ns,
                        kernels: step.kernels,
                        kernel_ns: step.kernel_ns,
                        idle_ns: step.idle_ns(duration_ns),
                    });
                }
            }
            for (&(is_kernel, id), &(calls, total_ns)) in &series.totals {
                let name = if is_kernel { &process.kernels } else { &process.functions }
                    .get(&id)
                    .cloned()
                    .unwrap_or_default();
                let sum = totals[usize::from(is_kernel)].entry(name).or_default();
                *sum = (sum.0 + calls, sum.1.saturating_add(total_ns));
            }
        }
        let [api, kernels] = totals.map(|totals| {
            totals.into_iter().map(|(name, (calls, total_ns))| Total { name, calls, total_ns }).collect()
        });
        StepsReport::new(self.pattern.as_str(), by_range, rows, left_out, kernels, api)
    }
}

impl Sink for Steps {
    fn message(&mut self, process: u32, message: &Message) -> io::Result<()> {
        let process = self.processes.entry(process).or_default();
        match message {
            Message::Hello(hello) => {
                (process.pid, process.window) =
                    (hello.key.pid, Interval::new(self.window.start.max(hello.since), self.window.end));
            }
            Message::Definitions(definitions) => {
                definitions.iter().for_each(|definition| process.define(&self.pattern, definition))
            }
            Message::Events(events) if process.markers.has_ranges() || process.markers.has_kernels() => {
                events.iter().for_each(|event| process.add(event));
            }
            Message::Status(_) => {
                [&mut process.by_range, &mut process.by_kernel].into_iter().for_each(Series::settle)
            }
            _ => {}
        }
        Ok(())
    }
}
