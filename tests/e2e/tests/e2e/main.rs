//! End-to-end tests. Each runs the release build on a real runtime, and takes its expected values from the
//! virtual GPU's log.

#![allow(clippy::unwrap_used)]

mod api;
mod attach;
mod bounds;
mod capture;
mod commands;
mod cupti;
mod depth;
mod diff;
mod exactness;
mod exports;
mod flight;
mod foreign;
mod ggml;
mod harmless;
mod idle;
mod jobs;
mod machine;
mod neighbours;
mod prometheus;
mod queues;
mod recordings;
mod remote;
mod rpt;
mod rtg;
mod screen;
mod sdk;
mod silence;
mod surroundings;
mod survival;
mod thread_trace;
mod virtual_gpu;

use rustix::process::{Pid, Signal, kill_process};

fn kill(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}
