//! Follows each call to its kernel, on the probe's thread.
//!
//! The library launches inside the call, or inside the end of its group, on the same thread. So a collective's kernel
//! belongs to the calls that were open on its thread when it was enqueued, and among those to the one on its stream.

use std::collections::{BTreeMap, VecDeque};

use rocmtop_protocol::{CollectiveWait, Communicator, Event, Id, Interval, Origin, ROUND_NS};

use super::calls::{Call, Identity, Record, Signature, owner_of_kernel};
use super::communicator::State;
use super::functions::{RECEIVE, SEND};
use super::replays::CapturedCalls;
use crate::host::stacks::labels::ReplayedKernel;
use crate::host::stacks::noted::NotedStack;

/// Beyond this many, the communicator that was used longest ago is dropped.
const MAX_COMMUNICATORS: usize = 128;
const MAX_BATCHES: usize = 4096;
/// A batch whose work is over is kept this long, since on NVIDIA its kernels are reported late.
const LINGER_NS: u64 = 2_000_000_000;
/// Calls and kernels are put on the clock in different passes.
const CLOCK_ERROR_NS: u64 = 1000;

/// The calls of a batch on one communicator. They share a kernel, and so count as one.
struct Part {
    identity: Identity,
    stream: u64,
    signature: Signature,
    /// The numbers of its first and its last collective, if it has any.
    sequences: Option<(u64, u64)>,
    is_timed: bool,
}

/// One call outside any group, or all the calls of a group.
struct Batch {
    /// It has no end while the thread is still in it.
    time: Interval,
    parts: Vec<Part>,
    /// No kernel of a collective has been in flight since it ended, so it is over even if none was linked to it.
    is_over: bool,
}

#[derive(Default)]
struct Thread {
    batches: VecDeque<Batch>,
    last_call: Option<(Identity, Signature)>,
}

#[derive(Default)]
pub struct Tracker {
    communicators: BTreeMap<Identity, State>,
    threads: BTreeMap<u32, Thread>,
    /// Each kernel that has not been linked yet has its symbol and its duration.
    kernels: Vec<(Origin, Id, u64)>,
    captured: CapturedCalls,
}

fn is_collective(signature: Signature) -> bool {
    ![SEND, RECEIVE].contains(&signature.name)
}

/// What is sent counts, as in nccl-tests.
fn joined(first: Signature, next: Signature) -> Signature {
    const EXCHANGE: &str = "SendRecv";
    let is_exchange = [first, next].iter().all(|each| [SEND, RECEIVE, EXCHANGE].contains(&each.name));
    let name = match first.name {
        same if same == next.name => same,
        _ if is_exchange => EXCHANGE,
        _ => "Group",
    };
    let bytes = |each: Signature| if name == EXCHANGE && each.name == RECEIVE { Some(0) } else { each.bytes };
    let bytes = bytes(first).zip(bytes(next)).map(|(first, next)| first.saturating_add(next));
    Signature { name, dtype: first.dtype.filter(|_| first.dtype == next.dtype), bytes }
}

impl Tracker {
    fn communicator(&mut self, identity: Identity, at: u64) -> &mut State {
        if self.communicators.len() == MAX_COMMUNICATORS && !self.communicators.contains_key(&identity) {
            let oldest = self.communicators.iter().min_by_key(|(_, state)| state.last_used);
            if let Some((&oldest, _)) = oldest {
                self.communicators.remove(&oldest);
                super::calls::note_missed_if(true);
            }
        }
        let state = self.communicators.entry(identity).or_default();
        state.last_used = at;
        state
    }

    fn open_batch(&mut self, thread: u32) -> Option<&mut Batch> {
        self.threads.get_mut(&thread)?.batches.back_mut().filter(|batch| batch.time.end == u64::MAX)
    }

    pub fn add(&mut self, at: u64, thread: u32, record: Record) {
        match record {
            Record::Created(identity) => _ = self.communicator(identity, at),
            Record::Aborted(identity) => self.communicator(identity, at).is_aborted = true,
            Record::Called(call) => self.add_call(at, thread, call),
            Record::Refused => {
                // A call that is refused spoils its whole group.
                self.open_batch(thread).into_iter().for_each(|batch| batch.parts.clear());
                let last_call = self.threads.get_mut(&thread).and_then(|thread| thread.last_call.take());
                if let Some((identity, _)) = last_call.filter(|&(_, signature)| is_collective(signature)) {
                    self.communicator(identity, at).remove_last_collective();
                }
            }
            Record::Launched { label } => {
                let Some(batch) = self.open_batch(thread) else { return };
                (batch.time.end, batch.is_over) = (at, label.is_some());
                for (identity, stream, signature) in Vec::from_iter(
                    batch.parts.iter().map(|part| (part.identity, part.stream, part.signature)),
                ) {
                    self.communicator(identity, at).totals(signature).calls += 1;
                    if let Some(label) = label {
                        self.captured.add(label, identity, stream, signature);
                    }
                }
            }
        }
    }

    /// Forgets all but the captured calls, since their graphs outlast a standby.
    pub fn restart(&mut self) {
        *self = Self { captured: std::mem::take(&mut self.captured), ..Self::default() };
        self.captured.forget_counts();
    }

    /// A replay adds to the totals. It takes no number in the sequence, since a rank may be unable to follow its own.
    pub fn add_replayed(&mut self, now: u64, kernel: &ReplayedKernel) {
        let Some(replayed) = self.captured.replay(kernel) else { return };
        let state = self.communicator(replayed.identity, now);
        if !state.is_aborted {
            let totals = state.totals(replayed.signature);
            totals.calls += replayed.calls;
            totals.timed_calls += replayed.timed_calls;
            totals.total_ns += kernel.duration_ns;
        }
    }

    fn add_call(&mut self, at: u64, thread: u32, Call { identity, signature, stream, stack }: Call) {
        let stack = stack.and_then(NotedStack::id);
        let state = self.communicator(identity, at);
        let sequence = is_collective(signature).then(|| state.add_collective(signature, stack));
        let is_new = self.open_batch(thread).is_none();
        let Thread { batches, last_call } = self.threads.entry(thread).or_default();
        *last_call = Some((identity, signature));
        if is_new {
            if batches.len() == MAX_BATCHES {
                batches.pop_front();
            }
            batches.push_back(Batch { time: Interval::new(at, u64::MAX), parts: Vec::new(), is_over: false });
        }
        let Some(Batch { parts, .. }) = batches.back_mut() else { return };
        let own = sequence.map(|sequence| (sequence, sequence));
        match parts.iter_mut().find(|part| part.identity == identity) {
            Some(part) => {
                part.signature = joined(part.signature, signature);
                part.sequences =
                    part.sequences.map(|(first, last)| (first, sequence.unwrap_or(last))).or(own);
            }
            None => parts.push(Part { identity, stream, signature, sequences: own, is_timed: false }),
        }
    }

    pub fn keep_kernels(&mut self, events: &[Event]) {
        self.kernels.extend(events.iter().filter_map(|event| match event {
            Event::Kernel(kernel) => Some((kernel.origin?, kernel.symbol, kernel.time.duration())),
            _ => None,
        }));
    }

    pub fn link_kernels(&mut self, is_of_collective: impl Fn(Id) -> bool) {
        let mut kernels = std::mem::take(&mut self.kernels);
        // A short kernel can finish before its call has returned, and then waits for that.
        kernels
            .retain(|&(origin, symbol, ns)| is_of_collective(symbol) && self.link(origin, ns) == Some(false));
        self.kernels = kernels;
    }

    /// Returns whether the kernel's batch has ended, if it has one.
    fn link(&mut self, origin: Origin, duration_ns: u64) -> Option<bool> {
        let batches = &mut self.threads.get_mut(&origin.thread)?.batches;
        let begun = batches.partition_point(|batch| batch.time.start <= origin.enqueued + CLOCK_ERROR_NS);
        let batch = batches.get_mut(begun.checked_sub(1)?)?;
        if batch.time.end == u64::MAX {
            return Some(false);
        }
        let part = owner_of_kernel(&mut batch.parts, origin.stream, |part| part.stream)?;
        let state = self.communicators.get_mut(&part.identity).filter(|state| !state.is_aborted)?;
        if origin.enqueued > batch.time.end + CLOCK_ERROR_NS {
            return None;
        }
        state.finished = state.finished.max(part.sequences.map_or(0, |(_, last)| last));
        let totals = state.totals(part.signature);
        totals.timed_calls += u64::from(!std::mem::replace(&mut part.is_timed, true));
        totals.total_ns += duration_ns;
        Some(true)
    }

    /// Finds each communicator's oldest unfinished collective. `running_since` is the start of the oldest kernel of a
    /// collective that runs, and `has_kernels_in_flight` counts those that are queued too.
    pub fn follow_waits(&mut self, now: u64, running_since: Option<u64>, has_kernels_in_flight: bool) {
        self.communicators.values_mut().filter(|state| !state.is_aborted).for_each(|state| state.wait = None);
        for batch in self.threads.values_mut().flat_map(|thread| &mut thread.batches) {
            batch.is_over |= !has_kernels_in_flight && batch.time.end.saturating_add(ROUND_NS) < now;
            let since = if batch.time.end == u64::MAX { Some(batch.time.start) } else { running_since };
            for part in &batch.parts {
                let Some((first, last)) = part.sequences else { continue };
                let Some(state) =
                    self.communicators.get_mut(&part.identity).filter(|state| !state.is_aborted)
                else {
                    continue;
                };
                if let Some(since) = since
                    && !batch.is_over
                    && last > state.finished
                    && state.wait.is_none_or(|wait| first < wait.sequence)
                {
                    let time = Interval::new(since.max(batch.time.start), now);
                    state.wait = Some(CollectiveWait { sequence: first, time });
                }
            }
        }
        let is_done = |batch: &mut Batch| {
            let is_timed = batch.time.end != u64::MAX && batch.parts.iter().all(|part| part.is_timed);
            // A batch that is too large for one kernel has several, so one that is timed is not dropped at once either.
            (batch.is_over || is_timed) && batch.time.end.saturating_add(LINGER_NS) < now
        };
        self.threads.retain(|_, thread| {
            while thread.batches.pop_front_if(is_done).is_some() {}
            !thread.batches.is_empty()
        });
    }

    pub fn report(&self, is_partial: bool) -> Vec<Communicator> {
        self.communicators.iter().map(|(&identity, state)| state.report(identity, is_partial)).collect()
    }
}
