//! One module for each thing that the command line can ask for. Each returns the exit status.

pub mod diff;
pub mod doctor;
pub mod env;
pub mod export;
mod plan;
pub mod watch;
