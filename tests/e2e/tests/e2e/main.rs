//! End-to-end tests. Each runs the release build on a real runtime, and takes its expected values from the
//! virtual GPU's log. A test that cannot run everywhere says what it needs, as `build.rs` explains.

#![allow(clippy::unwrap_used)]

mod api;
mod attach;
mod bounds;
mod bundled_rocm;
mod capture;
mod commands;
mod cupti;
mod diagnosis;
mod diff;
mod directories;
mod doctor_report;
mod dying;
mod exactness;
mod exports;
mod faults;
mod flight_recorder;
mod ggml;
mod idle;
mod imports;
mod injection;
mod jobs;
mod late_start;
mod lifecycle;
mod load;
mod machine;
mod malformed_files;
mod memory;
mod no_gpu;
mod non_interference;
mod other_tools;
mod outside;
mod own_cost;
mod preloading;
mod program_io;
mod prometheus;
mod protocols;
mod queue_modes;
mod queues;
mod recordings;
mod remote;
mod rocm_10;
mod rpt;
mod rtg;
mod sandboxes;
mod sanitizers;
mod screen;
mod sdk;
mod shadow_index;
mod short_processes;
mod signals;
mod socket_access;
mod software;
mod stacks;
mod standby;
mod steady;
mod thread_trace;
mod tutorial;
mod verdicts;
mod views;
mod virtual_gpu;

use rustix::process::{Pid, Signal, kill_process};

/// Replaces every occurrence of `from` with `to`, which has the same length, so that no offset in a binary moves.
fn patch(binary: &mut [u8], from: &[u8], to: &[u8]) {
    for offset in 0..=binary.len() - from.len() {
        if binary[offset..].starts_with(from) {
            binary[offset..offset + from.len()].copy_from_slice(to);
        }
    }
}

/// Returns the path of Python's own executable. `python3` may be a wrapper script, which would be a process of its own.
fn python() -> String {
    let mut python = std::process::Command::new("python3");
    rocmtop_testbed::run(python.args(["-c", "import sys; print(sys.executable)"])).unwrap().trim().into()
}

fn kill(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}
