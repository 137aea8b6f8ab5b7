//! The look from outside. The programs leave a known backlog behind an endless kernel, and wait on known lines.

use std::fs;

use rocmtop_e2e::truth::list;
use rocmtop_e2e::{Background, Scene, Terminal, on_each_runtime, wait_until};
use rocmtop_testbed::{Build, Output, repository};
use serde_json::{Value, json};

const SOURCE: &str = "tests/programs/backlog.hip";
const SCRIPT: &str = "tests/programs/backlog.py";

fn program(scene: &Scene) -> String {
    scene.build(Build::hip_program(SOURCE).with_lines())
}

fn line_of(file: &str, comment: &str) -> usize {
    let source = fs::read_to_string(repository().join(file)).unwrap();
    source.lines().position(|line| line.ends_with(comment)).unwrap() + 1
}

/// Waits until the thread is in the system call with this number.
fn wait_for_call(tid: &str, number: u32) {
    let is_in_call =
        || fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap().starts_with(&format!("{number} "));
    wait_until("a system call", || is_in_call().then_some(()));
}

fn wait_for_endless_kernel(scene: &Scene) {
    wait_until("the endless kernel", || {
        scene.device_log().iter().any(|work| work.name.contains("endless")).then_some(())
    });
}

fn start_waiting(scene: &Scene, arguments: &[&str]) -> Background {
    const EPOLL_WAIT: u32 = 232;
    let target = scene.start(&[&[program(scene).as_str()], arguments].concat());
    target.wait_for("ready");
    wait_for_call(&target.pid(), EPOLL_WAIT);
    target
}

fn look(scene: &Scene, pid: &str) -> Value {
    scene.read(&["--attach", pid, "--no-inject"])
}

fn busy_queue(process: &Value) -> &Value {
    let busy: Vec<_> = list(process, "queues").iter().filter(|queue| queue["busy"] == true).collect();
    assert_eq!(busy.len(), 1, "{process:#}");
    busy[0]
}

/// Lists the lines that a thread has in one file, the outermost first.
fn lines_in(thread: &Value, file: &str) -> Vec<usize> {
    let is_in_file = |frame: &&Value| frame["file"].as_str().is_some_and(|path| path.ends_with(file));
    list(thread, "frames")
        .iter()
        .filter(is_in_file)
        .map(|frame| frame["line"].as_u64().unwrap() as usize)
        .collect()
}

#[test]
fn a_backlog_has_its_length_and_its_names_however_the_device_moves_the_read_index() {
    on_each_runtime(|mut scene| {
        scene.set("VGPU_COUNT", "2");
        // The first device takes one packet beyond the running one, and the second keeps the running one.
        for (mode, backlog, running, next) in [
            ("", 7, json!(["endless()", "second()", "third()"]), "later()"),
            ("late-read", 9, json!(["endless()"]), "second()"),
        ] {
            _ = fs::remove_file(scene.path("device.log"));
            let target = start_waiting(scene.set("VGPU_QUEUES", mode), &["wait", "1"]);
            wait_for_endless_kernel(&scene);
            let summary = wait_until("the device to settle", || {
                let summary = look(&scene, &target.pid());
                (busy_queue(&summary["outside"]["processes"][0])["backlog"].as_u64() <= Some(backlog))
                    .then_some(summary)
            });
            let queue = busy_queue(&summary["outside"]["processes"][0]);
            assert_eq!(
                ["gpu", "backlog", "backlog_kernels", "running", "next"].map(|field| queue[field].clone()),
                [json!(1), json!(backlog), json!(backlog), running, json!(next)]
            );
            assert_eq!([&summary["schema"], &summary["complete"]], [&json!(1), &json!(false)]);
            assert_eq!(summary["outside"]["sampled"], true);
            assert_eq!(list(&summary["outside"], "gpus").len(), 2);
        }
    });
}

#[test]
fn a_native_program_shows_its_lines_and_is_neither_stopped_nor_changed() {
    on_each_runtime(|scene| {
        let mut target = start_waiting(&scene, &["wait"]);
        wait_for_endless_kernel(&scene);
        let pid = target.pid();
        let traces = || {
            let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
            let lines =
                |file, part| read(file).lines().filter(|line| line.contains(part)).collect::<String>();
            [
                lines("status", "ctxt_switches"),
                lines("status", "SigCgt"),
                lines("maps", " r-x"),
                read("syscall"),
            ]
        };
        let before = traces();

        let summary = look(&scene, &pid);
        let main = &summary["outside"]["processes"][0]["threads"][0];
        let lines = lines_in(main, SOURCE);
        assert!(
            lines.ends_with(&["// calls the wait", "// waits here"].map(|end| line_of(SOURCE, end))),
            "{main:#}"
        );
        assert_eq!([&main["state"], &main["frames"][0]["function"]], ["sleeping", "_start"]);

        let report = scene.run(&["rocmtop", "--attach", &pid, "--no-inject"]);
        let text = &report.succeeded().stdout;
        let place = format!("wait_for_input (backlog.hip:{})", line_of(SOURCE, "// waits here"));
        assert!(text.starts_with(&format!("Process {pid} is sleeping at {place}")), "{text}");
        assert!(text.contains("epoll_wait(poller") && text.contains("running  endless"), "{text}");
        assert!(text.contains("[31mred") && !text.contains('\x1b'), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");

        assert_eq!(traces(), before);
        target.say("");
        assert_eq!(target.finish().succeeded().stdout, "ready\nundisturbed\n");
    });
}

#[test]
fn a_stack_goes_on_through_a_signals_handler() {
    let scene = Scene::any();
    let target = start_waiting(&scene, &["handler"]);
    let summary = look(&scene, &target.pid());
    let lines = lines_in(&summary["outside"]["processes"][0]["threads"][0], SOURCE);
    assert!(lines.contains(&line_of(SOURCE, "// raises")), "{summary:#}");
    assert_eq!(lines.last(), Some(&line_of(SOURCE, "// waits here")));
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "the release of ROCm does not matter to it")]
fn each_thread_of_a_python_child_shows_its_line_in_every_release() {
    const READ: u32 = 0;
    const FUTEX: u32 = 202;
    let scene = Scene::any();
    let library = scene.build(Build::new(SOURCE, Output::SharedLibrary).link("amdhip64"));
    let script = repository().join(SCRIPT).display().to_string();
    let conda = (9..=14).map(|minor| rocmtop_testbed::python(minor).unwrap().join("bin/python3"));
    for python in conda.map(|path| path.display().to_string()).chain([crate::python()]) {
        println!("with {python}");
        let parent = "exec 3<&0; \"$@\" <&3 & echo child $!; wait";
        let shell = scene.start(&["sh", "-c", parent, "sh", &python, &script, &library]);
        let [child, loader, computer] = ["child ", "loader ", "computer "].map(|name| shell.wait_for(name));
        shell.wait_for("spinning");
        wait_for_call(&child, READ);
        wait_for_call(&loader, FUTEX);

        let summary = look(&scene, &shell.pid());
        let processes = list(&summary["outside"], "processes");
        let pids: Vec<_> = processes.iter().map(|process| process["pid"].to_string()).collect();
        assert_eq!(pids, [child.clone(), shell.pid()]);
        let thread = |tid: &str| {
            let tid: u64 = tid.parse().unwrap();
            list(&processes[0], "threads").iter().find(|thread| thread["tid"] == tid).unwrap()
        };
        for (tid, comments, is_blocked) in [
            (&child, &["# steps", "# reads"][..], true),
            (&loader, &["# loads"], true),
            (&computer, &["# computes"], false),
        ] {
            let (thread, expected) = (thread(tid), comments.iter().map(|comment| line_of(SCRIPT, comment)));
            assert_eq!(lines_in(thread, SCRIPT), expected.collect::<Vec<_>>(), "{thread:#}");
            assert_eq!(thread["native_frames_known"], is_blocked);
            let frames = list(thread, "frames");
            for end in [frames.first(), frames.last()] {
                assert_eq!(end.unwrap()["kind"], if is_blocked { "native" } else { "python" }, "{thread:#}");
            }
        }
        assert!(summary["verdict"].as_str().unwrap().contains("stép (backlog.py:"));
        assert!(list(busy_queue(&processes[0]), "running").contains(&json!("endless()")));
    }
}

#[test]
fn a_refusal_is_followed_by_the_look() {
    let scene = Scene::any();
    let target = start_waiting(&scene, &["wait"]);
    crate::kill(&target.pid(), rustix::process::Signal::STOP);
    let is_stopped = |summary: &Value| {
        list(&summary["outside"]["processes"][0], "threads").iter().all(|thread| thread["state"] == "stopped")
    };
    wait_until("the process to stop", || is_stopped(&look(&scene, &target.pid())).then_some(()));
    let report = scene.run(&["rocmtop", "--attach", &target.pid()]);
    report.failed_with(2, "stopped");
    assert!(report.stdout.contains("is stopped at wait_for_input (backlog.hip:"), "{report:?}");
}

#[test]
fn the_screen_follows_the_process_to_its_end() {
    let scene = Scene::any();
    let mut target = start_waiting(&scene, &["wait"]);
    let mut terminal = Terminal::open(&scene, (80, 24), &["--attach", &target.pid(), "--no-inject"]);
    terminal.wait_for(&["from outside", "sampled"]);
    terminal.wait_for(&["running", "endless"]);
    terminal.wait_for(&["wait_for_input", "= epoll_wait("]);
    terminal.press("uG");
    terminal.wait_for(&["(libc.so.6)"]);
    assert_eq!(target.finish().stdout, "ready\nundisturbed\n");
    terminal.wait_for(&["the process has ended"]);
    terminal.press("q");
    assert_eq!(terminal.exit_status(), 0);
}

#[test]
fn what_needs_a_probe_is_refused_and_a_probe_is_used() {
    let scene = Scene::any();
    let target = start_waiting(&scene, &["handler"]);
    for options in [["--record", "run.rocmtop"], ["--summary", "csv"]] {
        let words = [&["rocmtop", "--attach", &target.pid(), "--no-inject"][..], &options].concat().join(" ");
        scene.run(&words.split(' ').collect::<Vec<_>>()).failed_with(2, "needs a probe");
    }
    let launched = scene.start(&["rocmtop", "--headless", "--", &program(&scene), "wait"]);
    launched.wait_for("ready");
    let summary = wait_until("the probe's first kernel", || {
        Some(look(&scene, &launched.pid())).filter(|summary| summary["kernels"][0]["name"] == "finished()")
    });
    assert_eq!(summary.get("outside"), None);
}

#[test]
fn a_report_on_a_stuck_process_says_what_was_in_flight_and_where_it_waits() {
    on_each_runtime(|scene| {
        let target = scene.start(&[&program(&scene), "synchronize"]);
        target.wait_for("ready");
        wait_for_endless_kernel(&scene);
        let summary = scene.read(&["--attach", &target.pid()]);
        assert_eq!(summary["processes"][0]["pid"].to_string(), target.pid(), "{summary:#}");
        assert!(summary["warnings"].to_string().contains("was at endless"), "{summary:#}");
        assert_eq!(busy_queue(&summary["outside"]["processes"][0])["running"], json!(["endless()"]));

        // The thread spins, so its line takes a perf event. Some distributions allow those only to root.
        let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok();
        let is_filtered = !fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0");
        let may_sample =
            !is_filtered && paranoia.is_some_and(|level| level.trim().parse::<i32>().unwrap() <= 2);
        let place = format!("(backlog.hip:{})", line_of(SOURCE, "// synchronizes"));
        let wanted = if may_sample { &place } else { "running  endless" };
        let report = || scene.run(&["rocmtop", "--attach", &target.pid()]).stdout;
        wait_until("the line in a report", || report().contains(wanted).then_some(()));
    });
}
