//! Keeps what was launched or called inside the chosen instances. Events must come in order of time.
//!
//! A thread that has such ranges is bound by its own. Any other, like PyTorch's backward thread, is bound by them all.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rocmtop_protocol::*;

use super::{Bounds, Markers, Role, Steps};
use crate::Sink;

/// A thread's instances, or a GPU's.
#[derive(Default)]
struct Lane {
    seen: u64,
    /// Sorted and apart.
    chosen: Vec<Interval>,
}

impl Lane {
    fn meet(&mut self, instance: Interval, bounds: &Bounds) {
        if bounds.window.is_some_and(|window| !window.contains(instance.start)) {
            return;
        }
        self.seen += 1;
        if self.seen > bounds.skip && bounds.needed().is_none_or(|needed| self.seen <= needed) {
            extend_stretches(&mut self.chosen, instance);
        }
    }

    fn holds(&self, time: u64) -> bool {
        self.chosen
            .get(self.chosen.partition_point(|chosen| chosen.end <= time))
            .is_some_and(|chosen| chosen.start <= time)
    }
}

#[derive(Default)]
struct Process {
    markers: Markers,
    lanes: BTreeMap<u32, Lane>,
    /// An instance that began earlier is not whole.
    since: u64,
    /// Its hello and what followed, until something of it is kept.
    held: Vec<Message>,
    kept_until: Option<u64>,
    /// For each GPU that has kept a kernel, how many it has dropped since.
    dropped: BTreeMap<GpuIndex, u64>,
}

pub struct Selector<'a> {
    bounds: &'a Bounds,
    by_kernel: bool,
    processes: BTreeMap<u32, Process>,
    dropped_between: u64,
    /// They see what is dropped too, since a GPU that runs other work is not idle.
    steps: Option<&'a mut Steps>,
    next: &'a mut dyn Sink,
}

impl<'a> Selector<'a> {
    /// `owners` are the processes and threads that have a matching range anywhere.
    pub fn new(
        bounds: &'a Bounds,
        owners: &BTreeSet<(u32, u32)>,
        steps: Option<&'a mut Steps>,
        next: &'a mut dyn Sink,
    ) -> Self {
        let mut processes = BTreeMap::<u32, Process>::new();
        for &(process, thread) in owners {
            processes.entry(process).or_default().lanes.entry(thread).or_default();
        }
        Self {
            bounds,
            by_kernel: bounds.or_kernel && owners.is_empty(),
            processes,
            dropped_between: 0,
            steps,
            next,
        }
    }

    fn keeps(&mut self, number: u32, event: &Event) -> bool {
        let (process, Some(time)) = (self.processes.entry(number).or_default(), event.time()) else {
            return true;
        };
        match *event {
            Event::Lost { .. } => return true,
            Event::Range(range)
                if process.markers.role(range.range) == Some(Role::Instance)
                    && time.start >= process.since =>
            {
                process.lanes.entry(range.thread).or_default().meet(time, self.bounds);
            }
            Event::Kernel(kernel) if self.by_kernel && process.markers.names_kernel(kernel.symbol) => {
                let lane = process.lanes.entry(kernel.gpu).or_default();
                lane.chosen.last_mut().into_iter().for_each(|last| last.end = last.end.min(time.start));
                lane.meet(Interval::new(time.start, u64::MAX), self.bounds);
            }
            _ => {}
        }
        let (lane, when) = super::steps::lane_and_moment(event, self.by_kernel);
        let is_kept = match lane.and_then(|lane| process.lanes.get(&lane)) {
            Some(own) => own.holds(when),
            None => process.lanes.values().any(|lane| lane.holds(when)),
        };
        match *event {
            Event::Kernel(kernel) if is_kept => {
                self.dropped_between += process.dropped.insert(kernel.gpu, 0).unwrap_or(0)
            }
            Event::Kernel(kernel) => {
                _ = process.dropped.entry(kernel.gpu).and_modify(|dropped| *dropped += 1)
            }
            _ => {}
        }
        if is_kept {
            if let (None, Some(Message::Hello(hello))) = (process.kept_until, process.held.first_mut()) {
                hello.since = time.start;
            }
            process.kept_until = process.kept_until.max(Some(time.end));
        }
        is_kept
    }

    /// Says what the reader would not expect.
    pub fn finish(self) -> io::Result<()> {
        let Bounds { pattern, skip, or_kernel, .. } = self.bounds;
        let most = self
            .processes
            .values()
            .flat_map(|process| process.lanes.values())
            .map(|lane| lane.seen)
            .max()
            .unwrap_or(0);
        let mut note = |text: String, incomplete: bool| self.next.note(&Note { text, incomplete });
        if most == 0 {
            let what = if *or_kernel { "range or kernel" } else { "ROCTx range" };
            note(
                format!(
                    "no whole {what} matches {:?}, so nothing is left; --summary json lists the names",
                    pattern.as_str()
                ),
                true,
            )?;
        } else if most <= *skip {
            note(
                format!("{:?} occurs only {most} times, so --skip {skip} leaves nothing", pattern.as_str()),
                true,
            )?;
        } else if let Some(needed) = self.bounds.needed().filter(|&needed| most < needed) {
            note(
                format!(
                    "{:?} occurs only {most} times, not the {needed} that --skip and --count need",
                    pattern.as_str()
                ),
                false,
            )?;
        }
        if let count @ 1.. = self.dropped_between {
            note(
                format!(
                    "{count} kernels that ran between the chosen ranges are left out, so their time shows as gaps"
                ),
                false,
            )?;
        }
        Ok(())
    }
}

impl Sink for Selector<'_> {
    fn message(&mut self, number: u32, message: &Message) -> io::Result<()> {
        let mut message = if let Message::Events(events) = message {
            let is_kept = |event: &&Event| {
                let is_kept = self.keeps(number, event);
                self.steps.iter_mut().for_each(|steps| steps.add(number, event, is_kept));
                is_kept
            };
            Message::Events(events.iter().filter(is_kept).copied().collect())
        } else {
            self.steps.iter_mut().try_for_each(|steps| steps.message(number, message))?;
            message.clone()
        };
        let process = self.processes.entry(number).or_default();
        match &mut message {
            Message::Hello(hello) => process.since = hello.since,
            Message::Definitions(definitions) => {
                definitions
                    .iter()
                    .for_each(|definition| process.markers.define(&self.bounds.pattern, definition));
            }
            Message::Status(status) => {
                (status.at, status.running) = (status.at.min(process.kept_until.unwrap_or(0)), Vec::new())
            }
            _ => {}
        }
        if process.kept_until.is_some() {
            return process
                .held
                .drain(..)
                .chain([message])
                .try_for_each(|message| self.next.message(number, &message));
        }
        if let Message::Events(events) = &mut message {
            events.retain(|event| matches!(event, Event::Lost { .. }));
        }
        process.held.pop_if(|last| matches!(last, Message::Details(_)));
        if !matches!(&message, Message::Status(_)) && message != Message::Events(Vec::new()) {
            process.held.push(message);
        }
        Ok(())
    }

    fn closed(&mut self, process: u32) -> io::Result<()> {
        if self.processes.get(&process).is_some_and(|process| process.kept_until.is_some()) {
            self.next.closed(process)
        } else {
            Ok(())
        }
    }

    fn note(&mut self, note: &Note) -> io::Result<()> {
        self.next.note(note)
    }
}
