//! One module for each thing that the command line can ask for. Each returns the exit status.

pub mod doctor;
pub mod env;
pub mod watch;
