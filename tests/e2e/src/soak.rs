//! A long storm of launches, with viewers that come, stall and are killed.

use std::fs;

use crate::truth::{named, number};
use crate::{Background, Scene, Terminal};

/// Resident memory in MiB, after so many launches.
pub struct Reading {
    pub launches: u64,
    pub program: f64,
    pub launcher: f64,
}

pub fn resident_mib(pid: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// Has `costs soak` launch `step` kernels, and so reach `total`.
pub fn launch(command: &mut Background, step: u64, total: u64) {
    command.say(&step.to_string());
    command.wait_for(&format!("ran {total}."));
}

/// Each of `steps` is a multiple of 50,000 launches. Panics unless every viewer's total is exact.
pub fn run(scene: &Scene, steps: &[u64], has_visitors: bool, mut report: impl FnMut(Reading)) {
    let options = ["rocmtop", "--summary", "json", "--summary-file", "summary.json", "--"];
    let mut launcher = scene.start(&[&options[..], &[&scene.program("costs"), "soak"]].concat());
    let (pid, mut launches) = (launcher.wait_for("process "), 0);
    let calls = |summary: &serde_json::Value| number(&named(summary, "kernels", "tiny(int)")["calls"]);
    for (turn, &step) in steps.iter().enumerate() {
        let visitor = has_visitors.then(|| visit(scene, &pid, turn));
        launches += step;
        launch(&mut launcher, step, launches);
        drop(visitor);
        report(Reading { launches, program: resident_mib(&pid), launcher: resident_mib(&launcher.pid()) });
        if has_visitors && turn % 4 == 3 {
            assert_eq!(calls(&scene.read(&["--attach", &pid])), launches, "as a late viewer has it");
        }
    }
    launcher.finish().succeeded();
    let summary = serde_json::from_str(&scene.text("summary.json")).unwrap();
    assert_eq!(calls(&summary), launches);
    assert!(summary["complete"] == true && summary["lost_events"] == 0, "{}", summary["warnings"]);
}

/// The viewer is killed when the result is dropped.
fn visit(scene: &Scene, pid: &str, turn: usize) -> Box<dyn std::any::Any> {
    let screen = || {
        let screen = Terminal::open(scene, (80, 24), &["--attach", pid]);
        screen.wait_for(&["GPU0"]);
        screen
    };
    match turn % 4 {
        0 => Box::new(screen()),
        1 => {
            let viewer = scene.start(&["rocmtop", "--attach", pid, "--summary", "json", "--duration", "1h"]);
            drop(screen());
            scene.run(&["sh", "-c", &format!("kill -STOP {}", viewer.pid())]).succeeded();
            Box::new(viewer)
        }
        2 => {
            _ = fs::remove_file(scene.path("visit.rocmtop"));
            Box::new(scene.start(&[
                "rocmtop",
                "--attach",
                pid,
                "--record",
                "visit.rocmtop",
                "--duration",
                "1s",
                "--headless",
            ]))
        }
        _ => Box::new(()),
    }
}
