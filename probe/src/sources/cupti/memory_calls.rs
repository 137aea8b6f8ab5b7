//! Follows the driver's functions that allocate and free memory. The runtime's and the libraries' pass through these.

use super::bindings::driver_call::Call;
use super::devices;
use crate::host::memory::calls::{Effect, OUT_OF_MEMORY};
use crate::host::memory::{self, Block};
use crate::host::stacks::gate;
use crate::sys;
use rocmtop_protocol::{GpuIndex, MemoryKind};

/// The offset of the location in a `CUmemAllocationProp`. It has a type and a number, of four bytes each.
pub const LOCATION_IN_PROPERTIES: u64 = 8;
pub const LOCATION_DEVICE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryCall {
    Allocate,
    AllocatePitched,
    /// The driver does not say what a pool takes from the GPU, so what the pool hands out counts as a block.
    AllocateFromPool,
    AllocatePinned,
    AllocateManaged,
    Register,
    Unregister,
    Free,
    Create,
    Release,
    Map,
    Unmap,
    ResetDevice,
}

/// Each function has the parameters that we read, in their order. They are eight bytes apart in CUPTI's structure.
pub const FUNCTIONS: [(&str, MemoryCall, &[&str]); 17] = [
    ("cuMemAlloc_v2", MemoryCall::Allocate, &["dptr", "bytesize"]),
    ("cuMemAllocPitch_v2", MemoryCall::AllocatePitched, &["dptr", "pPitch", "WidthInBytes", "Height"]),
    ("cuMemAllocAsync", MemoryCall::AllocateFromPool, &["dptr", "bytesize"]),
    ("cuMemAllocFromPoolAsync", MemoryCall::AllocateFromPool, &["dptr", "bytesize"]),
    ("cuMemHostAlloc", MemoryCall::AllocatePinned, &["pp", "bytesize"]),
    ("cuMemAllocHost_v2", MemoryCall::AllocatePinned, &["pp", "bytesize"]),
    ("cuMemAllocManaged", MemoryCall::AllocateManaged, &["dptr", "bytesize"]),
    ("cuMemHostRegister_v2", MemoryCall::Register, &["p", "bytesize"]),
    ("cuMemHostUnregister", MemoryCall::Unregister, &["p"]),
    ("cuMemFree_v2", MemoryCall::Free, &["dptr"]),
    ("cuMemFreeAsync", MemoryCall::Free, &["dptr"]),
    ("cuMemFreeHost", MemoryCall::Free, &["p"]),
    ("cuMemCreate", MemoryCall::Create, &["handle", "size", "prop"]),
    ("cuMemRelease", MemoryCall::Release, &["handle"]),
    ("cuMemMap", MemoryCall::Map, &["ptr", "size", "offset", "handle"]),
    ("cuMemUnmap", MemoryCall::Unmap, &["ptr", "size"]),
    ("cuDevicePrimaryCtxReset", MemoryCall::ResetDevice, &["dev"]),
];

impl MemoryCall {
    /// `name` has no version.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.trim_end_matches("_ptsz");
        FUNCTIONS.iter().find(|(known, ..)| known.trim_end_matches("_v2") == name).map(|&(_, call, _)| call)
    }

    /// A free is recorded before it happens, since another thread may get its address at once.
    pub fn before(self, call: &Call) {
        let first = call.argument(0);
        match self {
            Self::Free if first != 0 => {
                memory::block_freed(Block::At(first));
                // Managed memory is freed by the same function.
                Effect::Free.before_call([first, 0]);
            }
            Self::Unregister => Effect::Free.before_call([first, 0]),
            Self::Release => memory::block_freed(Block::Handle(first)),
            Self::Unmap => memory::unmapped(first, call.argument(1)),
            _ => {}
        }
    }

    pub fn after(self, call: &Call, status: u32) {
        let [first, second] = [0, 1].map(|index| call.argument(index));
        let block = |gpu: Option<GpuIndex>, block: fn(u64) -> Block, bytes: u64| match status {
            0 => {
                if let Some(key @ 1..) = sys::memory::read_value(first) {
                    memory::block_allocated(gpu, block(key), bytes);
                }
            }
            OUT_OF_MEMORY => memory::block_refused(gpu, bytes),
            _ => {}
        };
        let on_device = |bytes: u64| {
            if let Some(gpu) = call.gpu() {
                block(Some(gpu), Block::At, bytes);
            }
        };
        match self {
            // In a capture, the call only adds a node to the graph.
            Self::AllocateFromPool if gate::is_capturing() => {}
            Self::Allocate | Self::AllocateFromPool => on_device(second),
            Self::AllocatePitched => {
                let pitch = sys::memory::read_value(second).filter(|_| status == 0);
                on_device(pitch.unwrap_or(call.argument(2)).saturating_mul(call.argument(3)));
            }
            Self::AllocatePinned => block(None, Block::At, second),
            Self::AllocateManaged => {
                Effect::Allocate(MemoryKind::Managed).after_call([first, second], status)
            }
            Self::Register => Effect::Register.after_call([first, second], status),
            Self::Create => block(gpu_in_properties(call.argument(2)), Block::Handle, second),
            Self::Map if status == 0 => memory::mapped(first, second, call.argument(3)),
            Self::ResetDevice if status == 0 => memory::device_reset(devices::index_of(first as u32)),
            _ => {}
        }
    }
}

/// Returns `None` for memory of the host.
fn gpu_in_properties(address: u64) -> Option<GpuIndex> {
    let location: u64 = sys::memory::read_value(address.checked_add(LOCATION_IN_PROPERTIES)?)?;
    (location as u32 == LOCATION_DEVICE).then(|| devices::index_of((location >> 32) as u32))
}
