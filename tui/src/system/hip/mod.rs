//! HIP, loaded at run time, for `doctor` and for replays.
//!
//! The functions here are safe because no integer can be turned into a handle or into device memory. Each
//! comes from the call that creates it, and is consumed by the call that destroys it. Nothing is destroyed on
//! drop, because after an error the GPU may hang, and the process is about to exit anyway.
//!
//! What a kernel does on the GPU is outside these guarantees, as what a child process does would be.

mod bindings;
mod graph;
#[cfg(test)]
mod header_tests;
mod memory;
mod module;
mod runtime;

pub use self::memory::{DeviceMemory, DeviceSlice, Fill};
pub use self::module::{CodeImage, Function, KernelArguments, Module};
pub use self::runtime::{Event, EventPair, Hip, Stream, find_library};
