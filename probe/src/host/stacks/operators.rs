//! The operators that a thread is in, which a framework's or a library's source reports.
//!
//! Each is kept as words that go into a stack as they are: a header, the name, and for each input a word and its sizes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use rocmtop_protocol::{Frame, Input};

use super::gate;
use super::record::Purpose;
use super::take::{self, Taker};
use crate::host::{ranges, thread};
use crate::sys::clock;

/// Operators that nest more deeply than these two allow are left out.
pub const MAX_WORDS: usize = 512;
const MAX_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 160;
const MAX_INPUTS: usize = 24;
pub const MAX_DIMENSIONS: usize = 12;
/// This is about what PyTorch takes to call us at an operator's start and end.
const OPERATOR_NS: u64 = 200;
/// For this many stamps after operators were switched on, which is about 0.5 ms, a thread may be in one unseen.
const SETTLING: u64 = 1_200_000;

/// These are PyTorch's names for its types, by its numbers for them.
pub const DTYPES: [&str; 46] = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex32",
    "complex64",
    "complex128",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "quint4x2",
    "quint2x4",
    "bits1x8",
    "bits2x4",
    "bits4x2",
    "bits8",
    "bits16",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e4m3fnuz",
    "uint16",
    "uint32",
    "uint64",
    "uint1",
    "uint2",
    "uint3",
    "uint4",
    "uint5",
    "uint6",
    "uint7",
    "int1",
    "int2",
    "int3",
    "int4",
    "int5",
    "int6",
    "int7",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
];
/// This is the type of an input that is no tensor, or whose type is unknown.
pub const NO_DTYPE: u8 = u8::MAX;

/// What a framework's source should report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Nothing,
    /// This costs a program that does not train nothing.
    BackwardNodes,
    Names,
    Inputs,
}

static SWITCH: OnceLock<fn(Wanted)> = OnceLock::new();
static WANTED: AtomicU8 = AtomicU8::new(Wanted::Nothing as u8);
static NAMES_SINCE: AtomicU64 = AtomicU64::new(0);
/// This is set by each node of an autograd graph. While nodes come, every forward operator's stack is needed.
pub(super) static HAS_SEEN_NODE: AtomicBool = AtomicBool::new(false);
pub(super) static IS_TRAINING: AtomicBool = AtomicBool::new(false);
/// The thread that made the latest node.
static FORWARD_THREAD: AtomicU32 = AtomicU32::new(0);

/// A framework's source calls this once, with the function that is to be told what is wanted.
pub fn offer(switch: fn(Wanted)) {
    _ = SWITCH.set(switch);
}

pub(super) fn want(wanted: Wanted) {
    let Some(switch) = SWITCH.get() else { return };
    let before = WANTED.swap(wanted as u8, Relaxed);
    if before < Wanted::Names as u8 {
        NAMES_SINCE.store(clock::stamp(), Relaxed);
    }
    switch(wanted);
}

/// A capture may begin in a closed slot, and all its launches need their operators.
pub(super) fn want_names_at_least() {
    if WANTED.load(Relaxed) < Wanted::Names as u8 {
        want(Wanted::Names);
    }
}

struct Open {
    token: usize,
    first_word: usize,
    number: u16,
}

pub struct OpenOperators {
    words: Vec<u64>,
    open: Vec<Open>,
    /// The key of the backward node that runs.
    pub(super) node: Option<u64>,
    /// Nodes of this thread's with lower numbers than this have their stacks.
    next_node: u64,
    calls: u64,
}

/// Takes an operator's inputs.
pub struct Inputs<'a> {
    words: &'a mut Vec<u64>,
    header: usize,
}

const INPUT_COUNT_SHIFT: u32 = 16;
const VALUE_SHIFT: u32 = 32;
const IS_LIBRARY_CALL: u64 = 1 << 32;

impl Inputs<'_> {
    /// `dtype` is an index into [`DTYPES`].
    pub fn add(&mut self, dtype: u8, shape: &[u64]) {
        self.push(dtype.into(), shape);
    }

    /// Adds an input that is a flag or a small count.
    pub fn add_value(&mut self, value: u16) {
        self.push(u64::from(NO_DTYPE) | (u64::from(value) + 1) << VALUE_SHIFT, &[]);
    }

    fn push(&mut self, about: u64, shape: &[u64]) {
        let count = usize::from((self.words[self.header] >> INPUT_COUNT_SHIFT) as u16);
        if count < MAX_INPUTS && self.words.len() + 1 + shape.len() <= MAX_WORDS {
            self.words[self.header] += 1 << INPUT_COUNT_SHIFT;
            self.words.push(about | (shape.len() as u64) << 8);
            self.words.extend_from_slice(shape);
        }
    }
}

impl OpenOperators {
    pub(super) fn new() -> Self {
        Self {
            words: Vec::with_capacity(MAX_WORDS),
            open: Vec::with_capacity(MAX_DEPTH),
            node: None,
            next_node: 0,
            calls: 0,
        }
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    /// Whether the thread may be in an operator that began before operators were switched on.
    pub(super) fn may_be_unknown(&self) -> bool {
        self.open.iter().all(|open| self.words[open.first_word] & IS_LIBRARY_CALL != 0)
            && SWITCH.get().is_some()
            && clock::stamp().wrapping_sub(NAMES_SINCE.load(Relaxed)) < SETTLING
    }

    /// Returns the number of the innermost operator's call, or 0. A library's call is a part of an operator around it.
    pub(super) fn innermost_call(&self) -> u16 {
        let is_frameworks = |open: &&Open| self.words[open.first_word] & IS_LIBRARY_CALL == 0;
        self.open.iter().rfind(is_frameworks).or(self.open.last()).map_or(0, |open| open.number)
    }

    fn enter(&mut self, token: usize, name: &[u8], flags: u64, add_inputs: impl FnOnce(&mut Inputs<'_>)) {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        let header = self.words.len();
        if self.open.len() == MAX_DEPTH || header + 1 + name.len().div_ceil(8) > MAX_WORDS {
            return;
        }
        self.calls += 1;
        self.open.push(Open {
            token,
            first_word: header,
            number: (self.calls % u64::from(u16::MAX)) as u16 + 1,
        });
        self.words.push(name.len() as u64 | flags);
        self.words.extend(
            name.chunks(8).map(|part| part.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))),
        );
        add_inputs(&mut Inputs { words: &mut self.words, header });
    }

    fn leave(&mut self, token: usize) {
        if let Some(index) = self.open.iter().rposition(|open| open.token == token) {
            self.words.truncate(self.open[index].first_word);
            self.open.truncate(index);
        }
    }
}

/// Reads back the words of the operators, the outermost first.
pub(super) fn frames(mut words: &[u64]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        let header = *words.split_off_first()?;
        let length = usize::from(header as u16);
        let name: Vec<u8> = words
            .split_off(..length.div_ceil(8))?
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .take(length)
            .collect();
        let input = |_| {
            let about = *words.split_off_first()?;
            let dtype = DTYPES.get(usize::from(about as u8)).copied().unwrap_or_default().into();
            let values = (about >> VALUE_SHIFT).checked_sub(1).into_iter().collect();
            Some(Input { shape: words.split_off(..usize::from((about >> 8) as u16))?.into(), dtype, values })
        };
        let inputs = (0..(header >> INPUT_COUNT_SHIFT) as u16).map(input).collect::<Option<_>>()?;
        let interface = if name.starts_with(b"nccl") { "NCCL" } else { "BLAS" };
        let library = (header & IS_LIBRARY_CALL != 0).then(|| interface.into());
        Some(Frame { library, ..Frame::operator(String::from_utf8_lossy(&name), inputs) })
    })
}

/// A framework's operator begins. `token` tells it from the others that are open.
#[inline]
pub fn enter(token: usize, name: &[u8], add_inputs: impl FnOnce(&mut Inputs<'_>)) {
    const CALLS_PER_CHARGE: u64 = 32;
    take::with(|Taker { operators, .. }| {
        operators.enter(token, name, 0, add_inputs);

        if operators.calls.is_multiple_of(CALLS_PER_CHARGE) && !IS_TRAINING.load(Relaxed) {
            gate::spend_ns(CALLS_PER_CHARGE * OPERATOR_NS);
        }
    });
}

/// A call of a library for linear algebra or for collectives begins.
pub fn enter_library_call(token: usize, name: &[u8], add_inputs: impl FnOnce(&mut Inputs<'_>)) {
    take::with(|taker| taker.operators.enter(token, name, IS_LIBRARY_CALL, add_inputs));
}

pub fn leave(token: usize) {
    take::with(|taker| taker.operators.leave(token));
}

/// Each thread numbers its nodes by itself, and has a number of PyTorch's.
pub fn node_key(thread: u64, node: u64) -> u64 {
    thread << 48 | node & ((1 << 48) - 1)
}

/// A forward operator begins or ends, and the thread's next node will have the number `next_node`. The nodes that were
/// made inside the operator get the present stack.
#[inline]
pub fn follow_nodes(has_ended: bool, next_node: u64, own_number: impl FnOnce() -> u64) {
    /// No operator makes more nodes than this by itself.
    const MAX_NODES: u64 = 16;
    take::with(|taker| {
        // Between operators, nodes were made only while operators were switched off.
        let is_known = has_ended || !taker.operators.open.is_empty();
        let first = std::mem::replace(&mut taker.operators.next_node, next_node);
        if is_known && first < next_node {
            let thread = own_number();
            for node in first.max(next_node.saturating_sub(MAX_NODES))..next_node {
                taker.take(Purpose::Forward, 0, node_key(thread, node));
            }
            HAS_SEEN_NODE.store(true, Relaxed);
            if taker.operators.node.is_none() {
                FORWARD_THREAD.store(thread::id(), Relaxed);
            }
        }
    });
}

/// A node of the backward pass begins. One that only adds up gradients has no key, and belongs with the one before.
///
/// PyTorch runs the nodes for each GPU on a thread of its own, while the thread that called `backward()` waits. Such a
/// thread is taken to be in that one's range.
pub fn enter_node(token: usize, name: &[u8], key: Option<u64>) {
    HAS_SEEN_NODE.store(true, Relaxed);
    let leader = Some(FORWARD_THREAD.load(Relaxed)).filter(|&leader| leader != thread::id()).unwrap_or(0);
    take::with(|taker| {
        taker.operators.enter(token, name, 0, |_| ());
        taker.operators.node = key.or(taker.operators.node).or(Some(0));
        taker.shared.leader.store(leader, Relaxed);
    });
    if leader != 0 {
        ranges::inherit_from(leader);
    }
}

pub fn leave_node(token: usize) {
    take::with(|taker| {
        taker.operators.leave(token);
        // A thread that only runs nodes adds their results up after each has ended.
        if taker.shared.leader.load(Relaxed) == 0 {
            taker.operators.node = None;
        }
    });
}
