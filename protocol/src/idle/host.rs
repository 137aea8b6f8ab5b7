//! What the program's threads did lately, kept until no gap can ask for it.

use foldhash::HashMap;

use super::ledger::{Ledger, Parts};
use super::thread::{Parents, Place, Thread};
use crate::{ApiCall, Cause, Definition, GpuIndex, Id, Interval, Origin, Range, Role};

/// Calls kept for all threads together, and at least for each; likewise ranges.
const SPANS: usize = 1 << 17;
const SPANS_EACH: usize = 512;
const MAX_THREADS: usize = 1024;
/// No API has this many. Bounds a table that a damaged file could blow up.
const MAX_FUNCTIONS: usize = 1 << 16;

#[derive(Default)]
struct Roles(Vec<Role>);

impl Roles {
    #[inline]
    fn of(&self, function: Id) -> Role {
        self.0.get(function as usize).copied().unwrap_or(Role::Other)
    }
}

#[derive(Default)]
pub struct Host {
    roles: Roles,
    has_calls: bool,
    parents: Parents,
    threads: Vec<(u32, Thread)>,
    places: HashMap<u32, usize>,
    /// The place of the last thread that was asked for.
    latest: usize,
    /// What threads that are not listed did before this has been forgotten.
    known_from: u64,
}

impl Host {
    pub fn define(&mut self, definition: &Definition) {
        match *definition {
            Definition::Function { id, ref domain, ref name } if (id as usize) < MAX_FUNCTIONS => {
                self.roles.0.resize(self.roles.0.len().max(id as usize + 1), Role::Other);
                self.roles.0[id as usize] = Role::of(domain, name);
                self.has_calls |= self.roles.of(id) != Role::NoCall;
            }
            Definition::Range { id, parent: Some(parent), .. } => _ = self.parents.insert(id, parent),
            _ => {}
        }
    }

    pub fn has_calls(&self) -> bool {
        self.has_calls
    }

    #[inline]
    fn place_of(&mut self, thread: u32) -> usize {
        if self.threads.get(self.latest).is_none_or(|&(latest, _)| latest != thread) {
            self.switch_to(thread);
        }
        self.latest
    }

    #[inline(never)]
    fn switch_to(&mut self, thread: u32) {
        self.latest = *self.places.entry(thread).or_insert_with(|| {
            self.threads.push((thread, Thread { known_from: self.known_from, ..Thread::default() }));
            self.threads.len() - 1
        });
    }

    #[inline]
    fn thread(&mut self, thread: u32) -> &mut Thread {
        let place = self.place_of(thread);
        &mut self.threads[place].1
    }

    #[inline]
    pub fn add_call(&mut self, call: &ApiCall) {
        if self.roles.of(call.function) != Role::NoCall {
            let thread = self.thread(call.thread);
            thread.calls.add_outermost(call.time, call.function);
            thread.last_call_end = thread.last_call_end.max(call.time.end);
            thread.last_end = thread.last_end.max(call.time.end);
        }
    }

    pub fn add_range(&mut self, range: &Range, ledger: &mut Ledger) {
        let place = self.place_of(range.thread);
        let thread = &mut self.threads[place].1;
        thread.last_end = thread.last_end.max(range.time.end);
        thread.ranges.add(range, &self.parents, &mut |gpu, time, id| ledger.place_in_range(gpu, time, id));
    }

    /// Whether the call that enqueued something has returned, and so is known.
    #[inline]
    pub fn has_returned(&mut self, origin: &Origin) -> bool {
        self.thread(origin.thread).last_call_end >= origin.enqueued
    }

    /// When the work was on its queue. Other tools give the call's start, and then it is the call's end.
    #[inline]
    pub fn queued_at(&mut self, origin: &Origin) -> u64 {
        let call = self.thread(origin.thread).calls.at(origin.enqueued);
        call.filter(|call| call.time.start == origin.enqueued).map_or(origin.enqueued, |call| call.time.end)
    }

    /// Charges `time` to what the launching thread did in it.
    #[inline]
    pub fn explain(&mut self, gpu: GpuIndex, time: Interval, origin: &Origin, parts: &mut Parts) {
        let (place, launch) =
            (self.place_of(origin.thread), Place { at: origin.enqueued, range: origin.range });
        let Thread { calls, ranges, known_from, .. } = &mut self.threads[place].1;
        let known = Interval::new((*known_from).clamp(time.start, time.end), time.end);
        parts.add(Cause::Unknown, known.start - time.start);
        calls.split(known, |part, call| {
            let cause = match call.map(|function| (function, self.roles.of(function))) {
                Some((_, Role::Launch)) => Cause::Launch,
                Some((function, Role::Synchronize)) => Cause::Sync(function),
                Some((function, _)) => Cause::Api(function),
                None => {
                    let charge =
                        |part: Interval, range: Id| parts.add(Cause::HostInRange(range), part.duration());
                    ranges.split(gpu, part, launch, &self.parents, charge);
                    Cause::Host
                }
            };
            parts.add(cause, part.duration());
        });
    }

    pub fn finish(&mut self, ledger: &mut Ledger) {
        for (_, thread) in &mut self.threads {
            thread.ranges.finish(&mut |gpu, time, range| ledger.place_in_range(gpu, time, range));
        }
    }

    /// `gap_starts` are the times at which GPUs may have fallen idle.
    pub fn forget_before(&mut self, time: u64, gap_starts: &[u64]) {
        self.known_from = self.known_from.max(time);
        let before = self.threads.len();
        self.threads.retain(|(_, thread)| thread.last_end > time || thread.ranges.is_waiting());
        let is_crowded = self.threads.len() > MAX_THREADS;
        if is_crowded {
            self.threads.sort_by_key(|(_, thread)| std::cmp::Reverse(thread.last_end));
            self.known_from = self.known_from.max(self.threads[MAX_THREADS / 2].1.last_end);
            self.threads.truncate(MAX_THREADS / 2);
        }
        if self.threads.len() != before {
            self.places = self.threads.iter().map(|&(thread, _)| thread).zip(0..).collect();
        }
        let limit = (SPANS / self.threads.len().max(1)).max(SPANS_EACH);
        let enqueues = |function: Id| matches!(self.roles.of(function), Role::Launch | Role::Transfer);
        for (_, thread) in &mut self.threads {
            thread.calls.forget_before(time);
            thread.ranges.ended.forget_before(time);
            thread.ranges.ended.condense(limit, gap_starts, |_| false);
            let dropped_until = thread.calls.condense(limit, gap_starts, enqueues);
            thread.known_from = thread.known_from.max(time).max(dropped_until);
        }
    }
}
