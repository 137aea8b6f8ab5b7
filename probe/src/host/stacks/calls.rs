//! Which calls of a GPU's runtime have their stacks taken, and what their arguments say about graphs.
//!
//! HIP's functions and those of CUDA's driver have the same names and parameters, but for their prefixes.

use rocmtop_protocol::Role;

use super::graphs::size_key;
use super::record::{GraphEvent, Purpose};
use super::{gate, labels, operators, take};
use crate::sys::memory;

/// This bit marks a key that was made up for work which no timed call has launched.
pub const WITHOUT_CALL: u64 = 1 << 62;

/// How a launch function is told its grid and its workgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizes {
    /// Two `dim3` follow the function. The grid is in workgroups, here and unless said otherwise.
    Dim3,
    /// Six numbers follow the function.
    Numbers,
    NumbersOfWorkItems,
    /// The first argument points to a structure that begins with the six numbers.
    Config,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    Launch(Sizes),
    GraphLaunch,
    /// A copy or a fill, which may launch a kernel.
    Transfer,
    /// A synchronize, an allocation or a free.
    Blocking,
    BeginCapture,
    EndCapture,
    Instantiate,
    Update,
    Destroy,
}

impl CallKind {
    pub fn of(domain: &str, name: &str) -> Option<Self> {
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        Some(match Role::of(domain, name) {
            _ if has(&["GraphLaunch"]) => Self::GraphLaunch,
            _ if has(&["StreamBeginCapture"]) => Self::BeginCapture,
            _ if has(&["StreamEndCapture"]) => Self::EndCapture,
            _ if has(&["GraphInstantiate"]) => Self::Instantiate,
            _ if has(&["GraphExecUpdate"]) => Self::Update,
            _ if name.ends_with("GraphDestroy") || name.ends_with("GraphExecDestroy") => Self::Destroy,
            _ if has(&["Graph", "CallConfiguration"]) => return None,
            Role::Launch if has(&["MultiDevice"]) || !has(&["Kernel"]) => Self::Launch(Sizes::Unknown),
            Role::Launch if has(&["LaunchKernelEx"]) => Self::Launch(Sizes::Config),
            Role::Launch if has(&["ExtModule", "HccModule"]) => Self::Launch(Sizes::NumbersOfWorkItems),
            Role::Launch if has(&["Module"]) || name.starts_with("cu") => Self::Launch(Sizes::Numbers),
            Role::Launch => Self::Launch(Sizes::Dim3),
            Role::Transfer => Self::Transfer,
            Role::Synchronize => Self::Blocking,
            _ if has(&["Malloc", "Alloc", "Free", "HostRegister", "pool_allocate", "pool_free"]) => {
                Self::Blocking
            }
            _ => return None,
        })
    }

    /// Whether [`after_graph_call`] needs to hear of it.
    pub fn builds_graph(self) -> bool {
        matches!(
            self,
            Self::BeginCapture | Self::EndCapture | Self::Instantiate | Self::Update | Self::Destroy
        )
    }
}

impl Sizes {
    fn key(self, [first, a, b, c, d, e]: [u64; 6]) -> Option<u64> {
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let (grid, workgroup) = match self {
            Self::Dim3 => (halves(a), halves(c)),
            Self::Numbers => ([a as u32, b as u32], [d as u32, e as u32]),
            Self::NumbersOfWorkItems => return Some(size_key([a as u32, b as u32], [d as u16, e as u16])),
            Self::Config => {
                (halves(memory::read_value(first)?), halves(memory::read_value(first.checked_add(12)?)?))
            }
            Self::Unknown => return None,
        };
        Some(size_key(
            [0, 1].map(|axis| grid[axis].saturating_mul(workgroup[axis])),
            workgroup.map(|side| side as u16),
        ))
    }
}

/// Takes the stack of a call that is about to be made, if the slot is open. `arguments` are its first six.
#[inline(never)]
pub fn before_call(kind: CallKind, correlation: u64, arguments: [u64; 6], stream: Option<u64>) {
    if kind == CallKind::GraphLaunch {
        let launched = GraphEvent::Launched { executable: arguments[0], correlation };
        take::with(|taker| taker.push_graph_event(launched));
    }
    let Some(rarity) = gate::rarity().filter(|_| !kind.builds_graph()) else { return };
    take::with(|taker| {
        if taker.operators.may_be_unknown() && !gate::is_capturing() {
            return;
        }
        if kind != CallKind::Blocking && correlation & WITHOUT_CALL == 0 {
            taker.become_launcher();
        }

        taker.take(Purpose::Launch, rarity, correlation);
        if let CallKind::Launch(sizes) = kind
            && gate::is_capturing()
        {
            let _errno = crate::sys::os::SavedErrno::new();
            if let Some(size) = sizes.key(arguments) {
                let (stream, label) = (stream.unwrap_or(u64::MAX), labels::current());
                taker.push_graph_event(GraphEvent::Captured { correlation, size, stream, label });
            }
        }
    });
}

/// Takes the stack of a call that [`gate::is_long`], before it returns.
#[cold]
pub fn after_long_call(correlation: u64) {
    take::with(|taker| taker.take(Purpose::LongCall, 0, correlation));
}

/// Follows a graph from its capture to its executable. `arguments` are the call's first two.
#[cold]
pub fn after_graph_call(kind: CallKind, [first, second]: [u64; 2], has_succeeded: bool) {
    if !gate::is_on() {
        return;
    }
    let _errno = crate::sys::os::SavedErrno::new();
    let result_at = |pointer: u64| memory::read_value(pointer).filter(|_| has_succeeded).unwrap_or(0);
    let event = match kind {
        CallKind::EndCapture => {
            gate::end_capture();
            GraphEvent::CaptureEnded { stream: first, graph: result_at(second) }
        }
        _ if !has_succeeded => return,
        CallKind::BeginCapture => {
            gate::begin_capture();
            operators::want_names_at_least();
            GraphEvent::CaptureBegan { stream: first }
        }
        CallKind::Instantiate => GraphEvent::Instantiated { executable: result_at(first), graph: second },
        CallKind::Update => GraphEvent::Instantiated { executable: first, graph: second },
        CallKind::Destroy => GraphEvent::Destroyed { handle: first },
        _ => return,
    };
    take::with(|taker| taker.push_graph_event(event));
}
