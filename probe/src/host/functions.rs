//! The API functions that can be timed. `tables/` lists the slots of each dispatch table, in order.

use rocmtop_protocol::{Definition, Id};

use crate::registry;

#[derive(Clone, Copy)]
pub struct Table {
    pub domain: &'static str,
    /// The id of the function in slot 0.
    pub first_id: Id,
    names: &'static str,
}

pub const HSA_CORE: Table =
    Table { domain: "hsa", first_id: 0, names: include_str!("../../tables/hsa_core.txt") };
pub const HSA_AMD: Table =
    Table { domain: "hsa", first_id: 128, names: include_str!("../../tables/hsa_amd.txt") };
pub const HIP: Table = Table { domain: "hip", first_id: 256, names: include_str!("../../tables/hip.txt") };
/// Ids below this belong to table slots, and those from it on to the operations of HIP's tracer callback.
pub const TABLE_IDS: Id = 768;

impl Table {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.names.lines()
    }

    pub fn slot_of(self, name: &str) -> Option<usize> {
        self.names().position(|known| known == name)
    }
}

pub fn define(id: Id, domain: &str, name: &str) {
    registry::lock().definitions.push(Definition::Function { id, domain: domain.into(), name: name.into() });
}

/// Where a HIP function that enqueues work has its stream.
#[derive(Clone, Copy)]
pub struct StreamArgument {
    pub function: &'static str,
    /// Among the six integer registers and then the words on the stack.
    pub word: u8,
    /// In the tracer callback's data.
    pub tracer_offset: u8,
}

const fn stream(function: &'static str, word: u8, tracer_offset: u8) -> StreamArgument {
    StreamArgument { function, word, tracer_offset }
}

pub const STREAM_ARGUMENTS: [StreamArgument; 14] = [
    stream("hipLaunchKernel", 7, 72),
    stream("hipExtLaunchKernel", 7, 72),
    stream("hipModuleLaunchKernel", 8, 56),
    stream("hipExtModuleLaunchKernel", 8, 56),
    stream("hipGraphLaunch", 1, 24),
    stream("hipMemcpyAsync", 4, 48),
    stream("hipMemcpyWithStream", 4, 48),
    stream("hipMemcpyPeerAsync", 5, 56),
    stream("hipMemcpyHtoDAsync", 3, 40),
    stream("hipMemcpyDtoHAsync", 3, 40),
    stream("hipMemcpyDtoDAsync", 3, 40),
    stream("hipMemsetAsync", 3, 40),
    stream("hipEventRecord", 1, 24),
    stream("hipStreamWaitEvent", 0, 16),
];

pub fn stream_argument(function: &str) -> Option<StreamArgument> {
    // The variants for per-thread default streams take the same arguments.
    let function = function.trim_end_matches("_spt");
    STREAM_ARGUMENTS.into_iter().find(|argument| argument.function == function)
}
