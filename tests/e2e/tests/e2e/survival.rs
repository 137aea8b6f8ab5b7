//! Whatever the program does, it ends as it would have, and its figures are kept.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Background, Scene, Terminal, on_each_runtime, wait_until};
use rocmtop_protocol::Message;
use rocmtop_recorder::native::Reader;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::kill;

fn start(scene: &Scene, mode: &[&str]) -> Background {
    for file in ["device.log", "summary.json", "run.rocmtop"] {
        _ = std::fs::remove_file(scene.path(file));
    }
    let options =
        ["rocmtop", "--summary", "json", "--summary-file", "summary.json", "--record", "run.rocmtop"];
    scene.start(&[&options[..], &["--", &scene.program("survival")], mode].concat())
}

/// Every viewer gets a round at once, so the launcher has by now been sent what a second viewer sees.
fn once_reported(scene: &Scene, launcher: &Background, has_come: impl Fn(&Value) -> bool) -> Value {
    wait_until("the probe's report", || Some(scene.read(&["--attach", &launcher.pid()])).filter(&has_come))
}

fn reports(scene: &Scene) -> [Value; 2] {
    [serde_json::from_str(&scene.text("summary.json")).unwrap(), scene.read(&["run.rocmtop"])]
}

#[test]
fn every_way_to_end_keeps_its_status_its_handlers_and_the_figures() {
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
            assert_eq!(
                (finished.status, finished.stdout.contains("handled")),
                (status, is_handled),
                "{finished:?}"
            );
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
        screen.text().lines().find_map(|line| line.trim().parse::<u32>().ok())
    });
    screen.press("q");
    assert_eq!(screen.exit_status(), 0);
    kill(&child.to_string(), Signal::KILL);
}

#[test]
fn a_program_that_closes_our_sockets_is_heard_again_and_nothing_counts_twice() {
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
        reports(&scene).iter().for_each(|summary| assert_kernels_match(summary, &scene.device_log()));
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
        std::iter::from_fn(|| recording.next_message().unwrap()).filter_map(|(_, message)| message);
    let rounds = messages.filter(|message| matches!(message, Message::Status(_))).count() as u64;
    let samples = number(&named(&reports(&scene)[0], "counters", "memory_held")["samples"]);
    assert!(samples > rounds + 10, "{samples} samples in {rounds} rounds");
}

#[test]
fn thousands_of_threads_streams_and_modules_keep_their_names() {
    on_each_runtime(|mut scene| {
        for kernel in ["first", "second"] {
            let code = scene.code_object(kernel);
            scene.set(&format!("CODE_{kernel}"), code);
        }
        let summary = scene.profile(&[&scene.program("survival"), "churn", "2000"]);
        assert_exact(&summary, &scene.device_log());
    });
}

#[test]
fn zero_and_reversed_timestamps_are_counted_and_never_summed() {
    on_each_runtime(|mut scene| {
        let program = scene.program("survival");
        let summary = scene.set("VGPU_SPOIL_EVERY", "10").profile(&[&program, "plain", "1000"]);
        let alpha = named(&summary, "kernels", "alpha()");
        assert_eq!([&alpha["calls"], &alpha["max_ns"], &summary["lost_events"]], [900, 10_000, 100]);
        assert_warns(&summary, "timestamps");
    });
}

#[test]
fn the_program_reads_the_terminal() {
    let scene = Scene::any();
    let script = format!("echo say; read word </dev/tty; {} plain $word", scene.program("survival"));
    let mut terminal = Terminal::open(&scene, (80, 24), &["--summary", "csv", "--", "sh", "-c", &script]);
    terminal.wait_for(&["say"]);
    terminal.press("17\n");
    terminal.wait_for(&["alpha()", ",17,"]);
}

#[test]
fn a_gigabyte_of_output_is_kept_on_disk_and_not_in_memory() {
    let scene = Scene::any();
    let script = "head -c 1G /dev/zero; echo; echo all $((6 * 7)); read end";
    let mut screen = Terminal::open(
        &scene,
        (80, 24),
        &["--", "sh", "-c", &format!("echo $$ > own; echo $PPID > parent; {script}")],
    );
    screen.wait_for(&["rocmtop"]);
    screen.press("0");
    screen.wait_for(&["all 42"]);
    assert!(scene.path(&scene.files("rocmtop-output-")[0]).metadata().unwrap().len() > 1 << 30);
    let status = std::fs::read_to_string(format!("/proc/{}/status", scene.text("parent").trim())).unwrap();
    kill(scene.text("own").trim(), Signal::KILL);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 100 << 10, "{peak}");
}

#[test]
fn totals_stay_exact_while_viewers_come_stall_and_are_killed() {
    on_each_runtime(|mut scene| {
        scene.unset("VGPU_LOG").set("VGPU_NS_PER_GROUP", "0");
        rocmtop_e2e::soak::run(&scene, &[100_000; 8], true, |_| {});
    });
}

/// On one core a graph is launched faster than the probe's thread reads it, unless that thread is given its turn.
#[test]
fn a_storm_on_a_single_core_loses_nothing() {
    on_each_runtime(|mut scene| {
        scene.unset("VGPU_LOG").set("VGPU_NS_PER_GROUP", "0");
        let cores = rustix::thread::sched_getaffinity(None).unwrap();
        let core = (0..).find(|&core| cores.is_set(core)).unwrap().to_string();
        let summary = scene.profile(&["taskset", "-c", &core, &scene.program("costs"), "graphs", "2500000"]);
        assert_eq!([sum(&summary, "kernels", "calls"), number(&summary["lost_events"])], [5_000_001, 0]);
    });
}
