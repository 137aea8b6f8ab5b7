//! However a program exits, forks or closes descriptors, it keeps its exit status and its figures.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Background, Scene, Terminal, on_each_runtime, wait_until};
use rocmtop_protocol::ProbeMessage;
use rocmtop_recorder::native::Reader;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::kill;

/// Starts a mode of `survival.hip` under a launcher that writes a summary and a recording.
fn start(scene: &Scene, mode: &[&str]) -> Background {
    for file in ["device.log", "summary.json", "run.rocmtop"] {
        _ = std::fs::remove_file(scene.path(file));
    }
    let options =
        ["rocmtop", "--summary", "json", "--summary-file", "summary.json", "--record", "run.rocmtop"];
    scene.start(&[&options[..], &["--", &scene.program("survival")], mode].concat())
}

/// Waits until a second viewer sees what `has_come` wants. Every viewer gets a round at once, so
/// the launcher has then been sent the same.
fn once_reported(scene: &Scene, launcher: &Background, has_come: impl Fn(&Value) -> bool) -> Value {
    wait_until("the probe's report", || Some(scene.read(&["--attach", &launcher.pid()])).filter(&has_come))
}

/// Returns the live summary, and that of the recording.
fn reports(scene: &Scene) -> [Value; 2] {
    [serde_json::from_str(&scene.text("summary.json")).unwrap(), scene.read(&["run.rocmtop"])]
}

#[test]
fn every_way_to_end_keeps_its_status_its_handlers_and_the_figures() {
    // Each way has its exit status, and says whether the program's own signal handler runs.
    let ways = [
        ("exit", 3, false),
        ("_exit", 4, false),
        ("exec", 5, false),
        ("abort", 134, true),
        ("segfault", 139, true),
        ("Ctrl-C", 130, true),
        ("SIGTERM", 143, true),
        ("SIGKILL", 137, false),
    ];
    on_each_runtime(|scene| {
        for ((way, status, is_handled), in_flight) in ways.into_iter().flat_map(|way| [(way, 0), (way, 1)]) {
            println!("{way}, with {in_flight} in flight");
            let mut launcher = start(&scene, &["ends", &in_flight.to_string()]);
            launcher.wait_for("how?");
            launcher.say(way);
            launcher.wait_for("now?");
            let seen = once_reported(&scene, &launcher, |summary| {
                sum(summary, "kernels", "calls") >= 100
                    && (way == "exit" || list(&summary["processes"][0], "in_flight").len() == in_flight)
            });
            launcher.say("now");
            match way {
                "Ctrl-C" => kill_process_group(Pid::from_child(&launcher.child), Signal::INT).unwrap(),
                "SIGTERM" => kill(&launcher.pid(), Signal::TERM),
                "SIGKILL" => kill(&seen["processes"][0]["pid"].to_string(), Signal::KILL),
                _ => {}
            }
            let finished = launcher.finish();
            assert_eq!(finished.status, status, "{finished:?}");
            assert_eq!(finished.stdout.contains("handled"), is_handled, "{finished:?}");
            let log = scene.device_log();
            let ran: u64 =
                log.iter().filter(|work| work.name == "_Z5alphav").map(|work| work.end - work.start).sum();
            for summary in reports(&scene) {
                let alpha = named(&summary, "kernels", "alpha()");
                assert_eq!([number(&alpha["calls"]), number(&alpha["total_ns"])], [100, ran]);
                match (way, in_flight) {
                    ("exit" | "_exit", 0) => assert_exact(&summary, &log),
                    ("exit", _) if summary["complete"] == true => assert_exact(&summary, &log),
                    ("exit" | "_exit", _) => assert_warns(&summary, "had not finished"),
                    _ => assert_warns(&summary, "its last 50 ms are missing"),
                }
                if way != "exit" {
                    assert_eq!(list(&summary["processes"][0], "in_flight").len(), in_flight);
                }
            }
        }
    });
}

#[test]
fn forks_beside_other_threads_hang_nothing_and_count_nothing_twice() {
    on_each_runtime(|scene| {
        start(&scene, &["forks"]).finish().succeeded();
        for summary in reports(&scene) {
            assert_exact(&summary, &scene.device_log());
            assert_eq!(list(&summary, "processes").len(), 5);
            assert_eq!(named(&summary, "ranges", "worker")["calls"], 4);
        }
    });
}

#[test]
fn a_child_that_outlives_the_program_holds_nothing_up() {
    let scene = Scene::any();
    let finished = start(&scene, &["outlived"]).finish();
    kill(finished.succeeded().stdout.trim(), Signal::KILL);
    assert_exact(&reports(&scene)[0], &scene.device_log());

    let mut screen = Terminal::open(&scene, (80, 24), &["--", &scene.program("survival"), "outlived"]);
    screen.wait_for(&["exited"]);
    screen.press("0");
    let child = wait_until("the child's pid", || {
        screen.text().lines().find_map(|line| line.trim_matches([' ', '│']).parse::<u32>().ok())
    });
    screen.press("q");
    assert_eq!(screen.exit_status(), 0);
    kill(&child.to_string(), Signal::KILL);
}

#[test]
fn a_program_that_closes_our_sockets_is_reconnected_and_nothing_counts_twice() {
    on_each_runtime(|scene| {
        let mut launcher = start(&scene, &["closes-descriptors"]);
        launcher.wait_for("close?");
        once_reported(&scene, &launcher, |summary| sum(summary, "kernels", "calls") == 100);
        launcher.say("yes");
        launcher.finish().succeeded();
        for summary in reports(&scene) {
            assert_warns(&summary, "closed the probe's sockets");
            assert_kernels_match(&summary, &scene.device_log());
        }
    });
}

#[test]
fn a_program_that_closes_every_descriptor_keeps_its_status_its_files_and_the_figures() {
    on_each_runtime(|scene| {
        let mut launcher = start(&scene, &["closes-everything"]);
        launcher.wait_for("close?");
        once_reported(&scene, &launcher, |summary| sum(summary, "kernels", "calls") == 100);
        launcher.say("yes");
        assert_eq!(launcher.finish().status, 6);
        for summary in reports(&scene) {
            assert_kernels_match(&summary, &scene.device_log());
        }
    });
}

#[test]
fn an_idle_probe_skips_rounds_and_no_samples() {
    let scene = Scene::any();
    let mut launcher = start(&scene, &["ends", "1"]);
    launcher.wait_for("how?");
    std::thread::sleep(std::time::Duration::from_secs(2));
    launcher.say("abort");
    launcher.wait_for("now?");
    once_reported(&scene, &launcher, |summary| list(&summary["processes"][0], "in_flight").len() == 1);
    launcher.say("now");
    launcher.finish();
    // Rounds that were slept through show as samples without a status of their own.
    let mut recording = Reader::new(std::fs::File::open(scene.path("run.rocmtop")).unwrap()).unwrap();
    let messages =
        std::iter::from_fn(|| recording.read_message().unwrap()).filter_map(|(_, message)| message);
    let rounds = messages.filter(|message| matches!(message, ProbeMessage::RoundEnd(_))).count() as u64;
    let samples = number(&named(&reports(&scene)[0], "counters", "memory_held")["samples"]);
    assert!(samples > rounds + 10, "{samples} samples in {rounds} rounds");
}

#[test]
fn a_killed_program_gives_its_status_and_a_summary_that_says_so() {
    let scene = Scene::any();
    let (summary, finished) = scene.profile_with(&[], &[&scene.program("habits"), "die-of", "9"]);
    assert_eq!(finished.status, 137);
    assert_eq!(summary["complete"], false);
    assert_warns(&summary, "without running its exit handlers");
    assert_kernels_match(&summary, &scene.device_log());
}

#[test]
fn forked_children_are_counted_once() {
    on_each_runtime(|scene| {
        let summary = scene.profile(&[&scene.program("habits"), "forks"]);
        assert_exact(&summary, &scene.device_log());
        assert_eq!(list(&summary, "processes").len(), 2);
        assert_eq!(
            list(&summary, "ranges")
                .iter()
                .map(|range| (&range["name"], number(&range["calls"])))
                .collect::<Vec<_>>(),
            [(&json!("before the fork"), 1)]
        );
    });
}
