//! Reads the threads' stacks on the probe's thread, and gives each call and kernel its own.

use foldhash::HashMap;
use rocmtop_protocol::{CallSite, Event, Frame, Id, Kernel};

use super::calls::WITHOUT_CALL;
use super::graphs::{CapturedLaunch, Graphs};
use super::labels::ReplayedKernel;
use super::record::{POOL, Purpose, SharedStacks, StackRecord, Taken, WORDS_PER_RECORD};
use super::resolver::Resolver;
use super::table::Use;
use super::{gate, raw};
use crate::core::ring::Cursor;
use crate::host::shared;
use crate::sys::clock;

/// A call's stack is kept until one this many calls later takes its slot.
const CALL_SLOTS: usize = 1 << 17;
/// No forward pass makes more nodes than this.
const NODE_SLOTS: usize = 1 << 17;
/// When this many hashes are known, the threads begin anew.
const MAX_HASHES: usize = 1 << 16;
/// Only the stacks of records that were lost pile up, and are dropped at this many.
const MAX_NOTED: usize = 1 << 18;
/// This is about what the probe's thread spends on an event that has a stack.
const LINK_NS: u64 = 60;
/// A kernel that waited this long in its queue, and is not this short, shows that the program is ahead of its GPU.
const QUEUED_NS: u64 = 1_000_000;
const SHORT_KERNEL_NS: u64 = 20_000;

#[derive(Clone, Copy, Default)]
struct CallSlot {
    /// The bits of the correlation that its slot does not tell.
    tag: u16,
    operator_call: u16,
    of_launch: Option<CallSite>,
    of_long_call: Option<CallSite>,
}

struct ThreadReader {
    shared: &'static SharedStacks,
    cursor: Cursor,
    /// The words that have come for the thread's next stack.
    words: Vec<u64>,
}

/// A record whose meaning depends on those of other threads, and so on their order.
struct Ordered {
    at: u64,
    thread: usize,
    record: StackRecord,
}

#[derive(Default)]
pub struct Linker {
    pub resolver: Resolver,
    pub graphs: Graphs,
    /// Each of these is taken out when its record is read.
    pub noted: HashMap<u64, Id>,
    /// These wait for the source that has labelled them.
    pub replayed: Vec<ReplayedKernel>,
    threads: Vec<ThreadReader>,
    /// The stack of each hash, in this generation and in the one before.
    by_hash: [HashMap<u64, Id>; 2],
    /// These two are made on first use.
    calls: Vec<CallSlot>,
    nodes: Vec<(u64, Id)>,
    ordered: Vec<Ordered>,
    last_operator_calls: HashMap<u32, u16>,
}

fn tag(correlation: u64) -> u16 {
    (correlation / CALL_SLOTS as u64) as u16
}

fn slot_of(calls: &[CallSlot], correlation: u64) -> Option<&CallSlot> {
    calls.get(correlation as usize % CALL_SLOTS).filter(|slot| slot.tag == tag(correlation))
}

/// Returns a launch's stack, and the number of its operator's call.
fn launch_of(calls: &[CallSlot], correlation: u64) -> Option<(CallSite, u16)> {
    slot_of(calls, correlation).and_then(|slot| Some((slot.of_launch?, slot.operator_call)))
}

fn node_index(key: u64) -> usize {
    (key + (key >> 48) * 40_503) as usize % NODE_SLOTS
}

impl Linker {
    pub fn forget_libraries(&mut self) {
        self.resolver.forget_libraries();
        self.begin_generation();
    }

    fn begin_generation(&mut self) {
        raw::begin_generation();
        self.by_hash = [HashMap::default(), std::mem::take(&mut self.by_hash[0])];
    }

    pub fn find_new_threads(&mut self) {
        let known = self.threads.len();
        let new = |buffer: &&'static crate::host::thread::ThreadBuffer| ThreadReader {
            shared: &buffer.stacks,
            cursor: Cursor::default(),
            words: Vec::new(),
        };
        self.threads.extend(shared::lock().buffers[known..].iter().map(new));
    }

    /// Reads all that the threads have sent.
    pub fn read(&mut self) {
        // Whatever led to a record from before this moment is in its ring by now.
        let complete_until = clock::stamp();
        self.find_new_threads();
        let mut threads = std::mem::take(&mut self.threads);
        for (thread, ThreadReader { shared, cursor, words }) in threads.iter_mut().enumerate() {
            cursor.refresh(&shared.ring);
            if cursor.has_more() {
                cursor.drain(&shared.ring, &POOL, |slot| self.add(slot.load(), thread, words));
            }
        }
        self.threads = threads;
        if self.ordered.is_empty() {
            return;
        }
        self.ordered.sort_by_key(|ordered| ordered.at);
        let later =
            self.ordered.split_off(self.ordered.partition_point(|ordered| ordered.at <= complete_until));
        for Ordered { thread, record, .. } in std::mem::replace(&mut self.ordered, later) {
            match record {
                StackRecord::Taken(taken) => self.keep(taken),
                StackRecord::Graph { event, .. } => {
                    self.graphs.follow(event, thread, |correlation| launch_of(&self.calls, correlation));
                }
                StackRecord::Words(_) => {}
            }
        }
    }

    #[inline]
    fn add(&mut self, record: StackRecord, thread: usize, words: &mut Vec<u64>) {
        match record {
            StackRecord::Words(more) => words.extend(more),
            StackRecord::Taken(taken) => {
                if taken.words > 0 {
                    self.learn(taken, words);
                }
                match taken.node {
                    Some(_) => self.ordered.push(Ordered { at: taken.at, thread, record }),
                    None => self.keep(taken),
                }
            }
            StackRecord::Graph { at, .. } => self.ordered.push(Ordered { at, thread, record }),
        }
    }

    #[cold]
    fn learn(&mut self, taken: Taken, words: &mut Vec<u64>) {
        if self.by_hash[0].len() == MAX_HASHES {
            self.begin_generation();
        }
        // The words of a stack for which the ring had no room may come before these.
        let length = taken.words as usize;
        if !self.by_hash[0].contains_key(&taken.hash)
            && let Some(first) = words.len().checked_sub(length.next_multiple_of(WORDS_PER_RECORD))
            && let Some(stack) = self.resolver.stack(&words[first..][..length], Use::Call)
        {
            self.by_hash[0].insert(taken.hash, stack);
        }
        words.clear();
    }

    fn keep(&mut self, Taken { purpose, rarity, key, hash, node, operator_call, .. }: Taken) {
        let Some(mut stack) = self.by_hash.iter().find_map(|known| known.get(&hash)).copied() else { return };
        if let Some(node) = node {
            let forward = self.nodes.get(node_index(node)).filter(|&&(key, _)| key == node && node != 0);
            stack = self.resolver.table.join(forward.map(|&(_, stack)| stack), Frame::BACKWARD, stack);
        }
        if purpose == Purpose::Noted {
            if self.noted.len() == MAX_NOTED {
                self.noted.clear();
            }
            self.noted.insert(key, stack);
            return;
        }
        if purpose == Purpose::Forward {
            if self.nodes.is_empty() {
                self.nodes = vec![(0, 0); NODE_SLOTS];
            }
            self.nodes[node_index(key)] = (key, stack);
            return;
        }
        self.calls.resize(CALL_SLOTS, CallSlot::default());
        let slot = &mut self.calls[key as usize % CALL_SLOTS];
        if slot.tag != tag(key) {
            *slot = CallSlot { tag: tag(key), ..CallSlot::default() };
        }
        let site = CallSite::new(stack, rarity);
        match purpose {
            Purpose::LongCall => slot.of_long_call = Some(site),
            // One call of CUDA's runtime can make several of its driver's, and the first speaks for it.
            _ if slot.of_launch.is_some() => {}

            _ => (slot.of_launch, slot.operator_call) = (Some(site), operator_call),
        }
    }

    pub fn stack_of_launch(&self, correlation: u64) -> Option<Id> {
        launch_of(&self.calls, correlation).map(|(site, _)| site.stack())
    }

    /// `has_all_kernels` is false under `--duty`, where a graph's kernels cannot be told by their order. Returns whether
    /// there was a kernel.
    pub fn link(&mut self, events: &mut [Event], has_all_kernels: bool) -> bool {
        let (mut has_kernel, mut linked, mut slack_ns) = (false, 0, 0);
        for event in events {
            match event {
                Event::Api(call) => {
                    call.site = slot_of(&self.calls, call.correlation)
                        .and_then(|slot| slot.of_long_call.or(slot.of_launch));
                }
                Event::Kernel(Kernel { origin: Some(origin), symbol, shape, time, .. }) => {
                    has_kernel = true;
                    if time.start.saturating_sub(origin.enqueued) > QUEUED_NS
                        && time.duration() > SHORT_KERNEL_NS
                        && origin.enqueued != 0
                    {
                        slack_ns += time.duration();
                    }
                    let captured =
                        has_all_kernels.then(|| self.graphs.next_kernel(origin.correlation, shape)).flatten();
                    if let Some(CapturedLaunch { label: Some(label), stream, .. }) = captured {
                        let (replay, symbol, duration_ns) = (origin.correlation, *symbol, time.duration());
                        self.replayed.push(ReplayedKernel { label, stream, replay, symbol, duration_ns });
                    }
                    if let Some((launch, operator_call)) = launch_of(&self.calls, origin.correlation) {
                        linked += 1;
                        let is_later = operator_call != 0 && self.is_repeated(origin.thread, operator_call);
                        origin.site = Some(if is_later { launch.of_later_kernel() } else { launch });
                        if let Some(captured) = captured.and_then(|captured| captured.site) {
                            origin.site = Some(self.under_launch(launch, captured));
                        }
                    }
                    if origin.correlation & WITHOUT_CALL != 0 {
                        origin.correlation = 0;
                    }
                }
                Event::Barrier(rocmtop_protocol::Barrier { origin: Some(origin), .. })
                    if origin.correlation & WITHOUT_CALL != 0 =>
                {
                    origin.correlation = 0;
                }
                _ => {}
            }
        }
        if has_kernel {
            gate::spend_ns(linked * LINK_NS);
            gate::add_slack(slack_ns);
        }
        has_kernel
    }

    /// Whether the thread's kernel before this one came from the same call of an operator.
    fn is_repeated(&mut self, thread: u32, operator_call: u16) -> bool {
        if self.last_operator_calls.len() > self.threads.len() {
            self.last_operator_calls.clear();
        }
        self.last_operator_calls.insert(thread, operator_call) == Some(operator_call)
    }

    fn under_launch(&mut self, launch: CallSite, captured: CallSite) -> CallSite {
        let stack = self.resolver.table.join(Some(launch.stack()), Frame::GRAPH, captured.stack());
        let site = CallSite::new(stack, launch.rarity());
        if captured.is_of_later_kernel() { site.of_later_kernel() } else { site }
    }
}
