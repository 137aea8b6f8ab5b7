//! Runs the release build of rocmtop as a user would, and says what the device's log makes of the same run.

#![allow(clippy::unwrap_used, reason = "a failure here is a test's failure")]

mod scene;
pub mod soak;
mod terminal;
pub mod truth;

pub use scene::{Background, Finished, Scene, on_each_runtime, public_trace, wait_until};
pub use terminal::Terminal;
