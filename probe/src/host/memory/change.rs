//! What a thread reports about memory.

use rocmtop_protocol::{GpuIndex, Id, MemoryKind};

use super::tensors::Totals;

/// A block is known by its address, or by a handle if it is mapped separately.
#[derive(Clone, Copy)]
pub enum Block {
    At(u64),
    Handle(u64),
}

impl Block {
    pub(super) fn layer_and_key(self) -> (Layer, u64) {
        match self {
            Self::At(address) => (Layer::Blocks, address),
            Self::Handle(handle) => (Layer::Handles, handle),
        }
    }
}

/// A tensor can have the address of the block that it lies in, so each layer has keys of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Blocks,
    Handles,
    /// Managed, registered and pooled memory, which only the API's calls show.
    Calls,
    Tensors,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Gpu(GpuIndex),
    Host,
    /// The call names no GPU, so it is found from the address, or from the thread's last block.
    SomeGpu,
    /// The GPU has this number in PyTorch.
    Ordinal(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub kind: MemoryKind,
    pub place: Place,
    pub layer: Layer,
    pub key: u64,
    pub bytes: u64,
    /// If it is smaller than 2 to the power of this, it is a sample that stands for that many bytes.
    pub rarity: u8,
    /// The runtime took this block for one of its pools.
    pub is_for_pool: bool,
}

/// `S` is a stack as the thread noted it, or its id.
#[derive(Clone, Copy, Debug)]
pub enum Change<S> {
    Allocated(Allocation, Option<S>),
    Freed {
        layer: Layer,
        key: u64,
        stack: Option<S>,
    },
    Mapped {
        address: u64,
        bytes: u64,
        handle: u64,
    },
    Unmapped {
        address: u64,
        bytes: u64,
        stack: Option<S>,
    },
    Refused {
        kind: MemoryKind,
        place: Place,
        bytes: u64,
        stack: Option<S>,
    },
    Reset(GpuIndex),
    /// This precedes the refusal of a tensor, with the allocator's figures at that moment.
    TensorTotals(u8, Totals),
}

impl<S> Change<S> {
    pub fn with_stack(self, id_of: impl FnOnce(S) -> Option<Id>) -> Change<Id> {
        match self {
            Self::Allocated(allocation, stack) => Change::Allocated(allocation, stack.and_then(id_of)),
            Self::Freed { layer, key, stack } => Change::Freed { layer, key, stack: stack.and_then(id_of) },
            Self::Mapped { address, bytes, handle } => Change::Mapped { address, bytes, handle },
            Self::Unmapped { address, bytes, stack } => {
                Change::Unmapped { address, bytes, stack: stack.and_then(id_of) }
            }
            Self::Refused { kind, place, bytes, stack } => {
                Change::Refused { kind, place, bytes, stack: stack.and_then(id_of) }
            }
            Self::Reset(gpu) => Change::Reset(gpu),
            Self::TensorTotals(ordinal, totals) => Change::TensorTotals(ordinal, totals),
        }
    }
}
