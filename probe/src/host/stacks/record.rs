//! What a thread reports about its stacks and graphs, and how that is packed into a ring's slot.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::labels::Label;
use crate::core::ring::{Pool, Ring};

pub const WORDS_PER_RECORD: usize = 5;

/// The pool has room for 6 MiB of records that the probe's thread has not yet read.
pub static POOL: LazyLock<Pool<StackSlot>> = LazyLock::new(|| Pool::new(128, 512));

/// What one of the program's threads shares about its stacks.
#[derive(Default)]
pub struct SharedStacks {
    pub ring: Ring,
    /// The thread's id from its first launch on, which asks for samples of its stack. It is 0 before.
    pub launcher: AtomicU32,
    /// The thread on whose behalf this one runs backward passes, or 0.
    pub leader: AtomicU32,
    pub python_state: AtomicU64,
    pub has_signal_blocked: AtomicBool,
    bounds: [AtomicU64; 2],
}

impl SharedStacks {
    pub fn bounds(&self) -> Range<u64> {
        self.bounds[0].load(Relaxed)..self.bounds[1].load(Relaxed)
    }

    pub fn set_bounds(&self, bounds: &Range<u64>) {
        self.bounds[0].store(bounds.start, Relaxed);
        self.bounds[1].store(bounds.end, Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The key is a correlation. The stack is that of the call and of its kernels.
    Launch,

    /// The key is a correlation. The stack was taken because the call was long, which says nothing of its kernels.
    LongCall,
    /// The key is that of a node of PyTorch's autograd graph, which this stack has made.
    Forward,
    /// The key is that of a [`super::noted::NotedStack`].
    Noted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taken {
    pub purpose: Purpose,
    pub rarity: u32,
    pub key: u64,
    pub hash: u64,
    /// This many words have come just before, the first time that a thread has this stack.
    pub words: u32,
    /// In a backward pass, the key of the node that runs.
    pub node: Option<u64>,
    /// This tells the innermost operator's call from the thread's calls before it. It is 0 outside any operator.
    pub operator_call: u16,
    pub at: u64,
}

/// The handles are the runtime's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GraphEvent {
    CaptureBegan {
        stream: u64,
    },
    /// The launch with this correlation was made during a capture. `size` is a [`super::graphs::size_key`].
    Captured {
        correlation: u64,
        size: u64,
        stream: u64,
        label: Option<Label>,
    },
    /// The graph is 0 if the capture has failed.
    CaptureEnded {
        stream: u64,
        graph: u64,
    },
    Instantiated {
        executable: u64,
        graph: u64,
    },
    /// The handle is that of a graph or of an executable.
    Destroyed {
        handle: u64,
    },
    Launched {
        executable: u64,
        correlation: u64,
    },
}

/// All times are stamps of [`crate::sys::clock`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackRecord {
    Words([u64; WORDS_PER_RECORD]),
    Taken(Taken),
    Graph { at: u64, event: GraphEvent },
}

const PURPOSES: [Purpose; 4] = [Purpose::Launch, Purpose::LongCall, Purpose::Forward, Purpose::Noted];
// The lowest byte of a slot's first word is a purpose, or one of these.
const WORDS: u8 = 4;
const GRAPH: u8 = 5;

#[derive(Default)]
pub struct StackSlot([AtomicU64; 1 + WORDS_PER_RECORD]);

impl StackSlot {
    #[inline(always)]
    pub fn store(&self, record: StackRecord) {
        let words = match record {
            StackRecord::Words([a, b, c, d, e]) => [WORDS.into(), a, b, c, d, e],
            StackRecord::Taken(Taken { purpose, rarity, key, hash, words, node, operator_call, at }) => {
                let head = purpose as u64
                    | u64::from(rarity) << 8
                    | u64::from(operator_call) << 16
                    | u64::from(words) << 32;
                [head, at, key, hash, node.is_some().into(), node.unwrap_or(0)]
            }
            StackRecord::Graph { at, event } => {
                let [kind, a, b, c] = match event {
                    GraphEvent::CaptureBegan { stream } => [0, stream, 0, 0],
                    GraphEvent::Captured { correlation, size, stream, label } => {
                        [1 | u64::from(label.map_or(0, Label::get)) << 32, correlation, size, stream]
                    }
                    GraphEvent::CaptureEnded { stream, graph } => [2, stream, graph, 0],
                    GraphEvent::Instantiated { executable, graph } => [3, executable, graph, 0],
                    GraphEvent::Destroyed { handle } => [4, handle, 0, 0],
                    GraphEvent::Launched { executable, correlation } => [5, executable, correlation, 0],
                };
                [GRAPH.into(), at, kind, a, b, c]
            }
        };
        for (cell, word) in self.0.iter().zip(words) {
            cell.store(word, Relaxed);
        }
    }

    #[inline(always)]
    pub fn load(&self) -> StackRecord {
        let [head, at, first, a, b, c] = self.0.each_ref().map(|cell| cell.load(Relaxed));
        match head as u8 {
            WORDS => StackRecord::Words([at, first, a, b, c]),
            GRAPH => {
                let event = match first as u32 {
                    0 => GraphEvent::CaptureBegan { stream: a },
                    1 => GraphEvent::Captured {
                        correlation: a,
                        size: b,
                        stream: c,
                        label: Label::new((first >> 32) as u32),
                    },
                    2 => GraphEvent::CaptureEnded { stream: a, graph: b },
                    3 => GraphEvent::Instantiated { executable: a, graph: b },
                    4 => GraphEvent::Destroyed { handle: a },
                    _ => GraphEvent::Launched { executable: a, correlation: b },
                };
                StackRecord::Graph { at, event }
            }
            purpose => StackRecord::Taken(Taken {
                purpose: PURPOSES[usize::from(purpose) % PURPOSES.len()],
                rarity: u32::from((head >> 8) as u8),
                key: first,
                hash: a,
                words: (head >> 32) as u32,
                node: (b != 0).then_some(c),
                operator_call: (head >> 16) as u16,
                at,
            }),
        }
    }
}
