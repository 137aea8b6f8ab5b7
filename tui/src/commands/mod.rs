//! One module for each thing that the command line can ask for. Each returns the exit status.

mod attach;
pub mod capture;
pub mod diff;
pub mod doctor;
pub mod env;
pub mod export;
pub mod manual;
pub mod overhead;
mod plan;
pub mod replay;
pub mod thread_trace;
pub mod watch;
