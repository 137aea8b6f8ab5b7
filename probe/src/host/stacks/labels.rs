//! Lets a source recognize its own launches in each replay of a graph.
//!
//! A replay makes none of the calls that were captured. So a source opens a label around such a call, the graph keeps
//! the label with each launch that it captures meanwhile, and the kernels of a replay come back with it.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rocmtop_protocol::Id;

use super::{STATE, gate};
use crate::sys::lock;

/// Later labels are greater.
pub type Label = NonZeroU32;

/// A finished kernel of a replay, whose launch was captured under a label.
#[derive(Clone, Copy, Debug)]
pub struct ReplayedKernel {
    pub label: Label,
    /// The stream on which it was captured.
    pub stream: u64,
    /// The correlation of the graph's launch, which tells the replays apart.
    pub replay: u64,
    pub symbol: Id,
    pub duration_ns: u64,
}

thread_local!(static OPEN: Cell<Option<Label>> = const { Cell::new(None) });

/// Labels this thread's launches until [`close`], if a graph is being captured.
pub fn open() {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if gate::is_capturing() {
        gate::follow_every_replay();
        OPEN.set(Label::new(NEXT.fetch_add(1, Relaxed)));
    }
}

pub fn close() -> Option<Label> {
    OPEN.take()
}

pub(super) fn current() -> Option<Label> {
    OPEN.get()
}

/// Returns the labelled kernels that have finished since the last call. Only the probe's thread calls this.
pub fn take_replayed() -> Vec<ReplayedKernel> {
    lock(&STATE).as_mut().map(|state| std::mem::take(&mut state.linker.replayed)).unwrap_or_default()
}
