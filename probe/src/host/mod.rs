//! What the program's threads do on the CPU: API calls and ROCTx ranges.

pub mod arguments;
pub mod functions;
pub mod history;
mod open;
pub mod ranges;
pub mod reader;
pub mod thread;
