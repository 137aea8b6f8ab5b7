//! Runs the release build of rocmtop as a user would, and works out the expected figures from the virtual GPU's log.

#![allow(clippy::unwrap_used, reason = "a failure here is a test's failure")]

pub mod attaching;
mod memory;
mod process;
mod scene;
pub mod soak;
mod terminal;
pub mod truth;

pub use memory::MemoryUse;
pub use process::{Background, Finished, wait_until};
pub use scene::{Scene, on_each_runtime, public_trace, required_trace};
pub use terminal::{Glyph, Terminal};
