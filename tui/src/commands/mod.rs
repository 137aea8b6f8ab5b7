//! One module for each thing that the command line can ask for. Each returns the exit status.

mod attach;
mod browse;
mod capture;
mod diff;
mod dispatch;
mod doctor;
mod env;
mod export;
mod launch;
mod look;
mod manual;
mod outputs;
mod plan;
mod replay;
mod report;
mod setup;
mod thread_trace;
mod workgroups;

pub use self::dispatch::run;
