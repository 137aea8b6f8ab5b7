//! Faults of a GPU, and calls of its runtime that failed.

use super::MemoryKind;
use crate::model::definition::{GpuIndex, Id};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A kernel used an address that it may not.
    MemoryAccess,
    /// A kernel trapped, as a failed `assert` does.
    Trap,
    /// The device refused a packet or an instruction.
    Queue,
    /// The device hung or has an uncorrectable error. A kind from a later release is read as this one too.
    Device,
    Launch,
    /// A call failed that launches nothing.
    Call,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// When it last happened.
    pub at: u64,
    pub count: u64,
    /// The reason in words, or the error's name in the runtime's header.
    pub error: String,
    pub gpu: Option<GpuIndex>,
    /// The function that failed, and the stack of its call.
    pub function: Option<String>,
    pub stack: Option<Id>,
    /// The device reports only the page.
    pub address: Option<u64>,
    /// The kernels that were running, the oldest first.
    pub suspects: Vec<Suspect>,
    pub nearest: Option<NearAllocation>,
    /// How many kernels have been launched since and have finished, up to a thousand.
    pub kernels_after: u64,
}

impl Fault {
    pub fn new(kind: FaultKind, at: u64, error: String) -> Self {
        Self {
            kind,
            at,
            count: 1,
            error,
            gpu: None,
            function: None,
            stack: None,
            address: None,
            suspects: Vec::new(),
            nearest: None,
            kernels_after: 0,
        }
    }

    pub fn is_of_device(&self) -> bool {
        !matches!(self.kind, FaultKind::Launch | FaultKind::Call)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspect {
    pub symbol: Id,
    /// The stack of this very launch, if it was taken.
    pub stack: Option<Id>,
}

impl Suspect {
    /// A kernel that has run for this long is listed among the long ones.
    pub const LONG_NS: u64 = 1_000_000_000;
}

/// The allocation that lies nearest to a faulting address, of the live ones and those that were freed last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NearAllocation {
    pub kind: MemoryKind,
    pub address: u64,
    pub bytes: u64,
    pub stack: Option<Id>,
    pub freed_at: Option<u64>,
    pub freed_by: Option<Id>,
}

impl NearAllocation {
    /// Returns 0 for an address inside, and 1 for the bytes just before and just after.
    pub fn distance_to(&self, address: u64) -> u64 {
        let last = self.address.saturating_add(self.bytes.saturating_sub(1));
        self.address.saturating_sub(address).max(address.saturating_sub(last))
    }
}
