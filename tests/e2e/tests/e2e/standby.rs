//! `--standby`: a probe that times nothing unless a viewer is attached.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Background, Scene, Terminal, on_each_runtime, wait_until};
use rocmtop_protocol::connection::ViewerEnd;
use rocmtop_protocol::legacy::Message;
use rocmtop_protocol::*;
use rocmtop_testbed::device_log::Work;
use rustix::process::Signal;
use serde_json::Value;

use crate::attach::socket;
use crate::kill;

/// Starts `standby.hip` under a launcher with these options, and returns that with the program's pid.
fn launch(scene: &Scene, options: &[&str]) -> (Background, String) {
    let program = scene.program("standby");
    let run = scene.start(&[&["rocmtop", "--standby"], options, &["--", &program, "commands"]].concat());
    let pid = run.wait_for("rocmtop --attach ");
    run.wait_for("ready");
    socket(scene);
    (run, pid)
}

/// Has the program carry out a command, which must differ from all earlier ones.
pub fn tell(run: &mut Background, command: &str) {
    run.say(command);
    run.wait_for(&format!("did {command}"));
}

/// A viewer that takes raw events. Once it has attached, the probe times all new work.
pub struct Viewer {
    socket: UnixStream,
    decoder: ViewerEnd,
    pub since: u64,
    pub symbols: Vec<(Id, String)>,
    pub kernels: Vec<Kernel>,
}

impl Viewer {
    pub fn attach(scene: &Scene) -> Self {
        let mut requests = wire::greeting();
        let subscription = Subscription { window: None, events: true };
        ViewerEnd::put_request(ViewerMessage::Subscribe(subscription), &mut requests).unwrap();
        // The history holds what the probe has timed before it read the subscription.
        ViewerEnd::put_request(ViewerMessage::DumpHistory { request: 1 }, &mut requests).unwrap();
        // A socket refuses connections between its binding and its listening.
        let mut socket = wait_until("a connection", || UnixStream::connect(socket(scene)).ok());
        socket.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        socket.write_all(&requests).unwrap();
        let mut viewer = Self {
            socket,
            decoder: ViewerEnd::default(),
            since: 0,
            symbols: Vec::new(),
            kernels: Vec::new(),
        };
        viewer.read_until(|viewer| viewer.since > 0);
        viewer
    }

    pub fn read_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            match self.decoder.next_message().unwrap() {
                Some(ProbeMessage::Hello(hello)) => self.since = hello.since,
                Some(ProbeMessage::Definitions(definitions)) => {
                    self.symbols.extend(definitions.into_iter().filter_map(|definition| match definition {
                        Definition::Symbol { id, name, .. } => Some((id, name)),
                        _ => None,
                    }));
                }
                Some(ProbeMessage::Events(batch) | ProbeMessage::History(History::Events(batch))) => {
                    self.kernels.extend(batch.events.into_iter().filter_map(|event| match event {
                        Event::Kernel(kernel) => Some(kernel),
                        _ => None,
                    }));
                }
                Some(_) => {}
                None => {
                    let mut bytes = vec![0; 1 << 16];
                    let count = self.socket.read(&mut bytes).unwrap();
                    assert!(count > 0, "the probe hung up");
                    self.decoder.feed(&bytes[..count]);
                }
            }
        }
    }

    pub fn kernels_named(&self, part: &str) -> Vec<Kernel> {
        let is_wanted = |id: Id| self.symbols.iter().any(|(known, name)| *known == id && name.contains(part));
        self.kernels.iter().filter(|kernel| is_wanted(kernel.symbol)).copied().collect()
    }
}

/// Returns the totals of a probe that another viewer keeps awake, once they hold this many kernels.
pub fn totals(scene: &Scene, pid: &str, kernels: u64) -> Value {
    let has_all = |summary: &Value| sum(summary, "kernels", "calls") >= kernels;
    wait_until("the totals", || Some(scene.read(&["--attach", pid])).filter(has_all))
}

pub fn last_kernels(scene: &Scene, count: usize) -> Vec<Work> {
    let mut log = scene.device_log();
    log.retain(|work| work.kind == "kernel");
    log.split_off(log.len() - count)
}

/// Asserts that `kernels` are one thread's launches in a row, each with its time in the log, from the moment `since` on. Only
/// those that were `in_flight` then may be missing.
pub fn assert_unbroken_run(log: &[Work], name: &str, kernels: &[Kernel], since: u64, in_flight: usize) {
    const NUMBERS: usize = 32_768;
    /// The log has the device's times, and the probe translates them.
    const CLOCK_ERROR_NS: u64 = 1_000_000;
    let logged: Vec<_> = log.iter().filter(|work| work.name.contains(name)).collect();
    let numbered = (kernels[0].shape.lds_bytes as usize..logged.len()).step_by(NUMBERS);
    let first = numbered.min_by_key(|&at| logged[at].start.abs_diff(kernels[0].time.start)).unwrap();
    let seen = kernels.iter().map(|kernel| (kernel.shape.lds_bytes as usize, kernel.time.duration()));
    let run = (first..first + kernels.len()).map(|at| (at % NUMBERS, logged[at].end - logged[at].start));
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(run), "{name}");
    let missed = logged[..first].iter().filter(|work| work.start > since + CLOCK_ERROR_NS).count();
    assert!(missed <= in_flight && kernels[0].time.start >= since, "{missed} of {name}");
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn each_visit_has_exactly_its_own_work_and_calls_bypass_the_probe_between_them() {
    on_each_runtime(|scene| {
        let began = now_ns();
        let (mut run, pid) = launch(&scene, &["--headless"]);
        for visit in 1..=2 {
            tell(&mut run, &format!("await-standby {visit}"));
            tell(&mut run, &format!("steps {}", 10 * visit));
            // These are more than the probe has ids for.
            tell(&mut run, &format!("numbered {}", 40_000 + visit));
            tell(&mut run, &format!("push {visit}"));
            let attached_at = now_ns();
            let viewer = Viewer::attach(&scene);
            let steps = 3 + visit;
            tell(&mut run, &format!("steps {steps}"));
            tell(&mut run, &format!("pop {visit}"));
            let summary = totals(&scene, &pid, steps);
            assert_kernels_match(&summary, &last_kernels(&scene, steps as usize));
            assert_eq!(named(&summary, "api", "hipLaunchKernel")["calls"], steps);
            let outer = named(&summary, "ranges", &format!("outer {visit}"));
            assert_eq!(outer["gpu_ns"], sum(&summary, "kernels", "total_ns"));
            assert_eq!(named(&summary, "ranges", "step")["calls"], steps);
            assert_eq!(sum(&summary, "ranges", "calls"), steps, "the outer range began in standby");

            assert_eq!(summary["complete"], true, "{}", summary["warnings"]);
            assert_warns(&summary, "when a viewer ended the standby");
            assert!(viewer.since > attached_at && number(&summary["duration_ns"]) < now_ns() - attached_at);
            assert!((1..viewer.since - began).contains(&number(&summary["processes"][0]["untimed_ns"])));
            tell(&mut run, &format!("await-viewer {visit}"));
        }
        tell(&mut run, "await-standby 3");
        let path = socket(&scene);
        run.say("_exit 7");
        let finished = run.finish();
        assert_eq!((finished.status, finished.stderr.lines().count()), (7, 1), "{finished:?}");
        assert!(!path.exists(), "the probe's thread slept through the exit");
    });
}

#[test]
fn switching_loses_and_repeats_nothing_while_threads_launch() {
    on_each_runtime(|scene| {
        let mut run = scene.start(&["rocmtop", "--standby", "--", &scene.program("standby"), "threads"]);
        wait_until("the directory", || scene.path("rocmtop").exists().then_some(()));
        let names = ["workerILi0", "workerILi1", "workerILi2"];
        let mut visits = Vec::new();
        while visits.len() < 10 {
            let mut viewer = Viewer::attach(&scene);
            viewer.read_until(|viewer| names.iter().all(|name| viewer.kernels_named(name).len() > 40));
            // A viewer that comes before the probe has missed the last one continues that one's figures.
            if visits.last().is_none_or(|&(since, _)| since != viewer.since) {
                visits.push((viewer.since, names.map(|name| viewer.kernels_named(name))));
            }
            drop(viewer);
            std::thread::sleep(std::time::Duration::from_millis(20 * (visits.len() as u64 % 4) + 10));
        }
        let finished = run.finish();
        let counts = finished.succeeded().stdout.lines().map(|line| line[9..].parse::<usize>().unwrap());
        let log = scene.device_log();
        assert_eq!(counts.sum::<usize>(), of_kind(&log, "kernel").len());

        for (index, name) in names.iter().enumerate() {
            for (since, kernels) in &visits {
                assert_unbroken_run(&log, name, &kernels[index], *since, 8);
            }
        }
    });
}

#[test]
fn time_before_the_first_timed_kernel_is_not_idle() {
    let scene = Scene::any();
    let (mut run, pid) = launch(&scene, &[]);
    let mut terminal = Terminal::open(&scene, (120, 30), &["--attach", &pid]);
    terminal.wait_for(&["since attaching"]);
    terminal.wait_for(&["figures begin"]);
    terminal.wait_for(&["│ busy", " - "]);
    terminal.press("q");
    terminal.exit_status();

    let _stays_awake = Viewer::attach(&scene);
    let mut viewer = scene.start(&[
        "rocmtop",
        "--attach",
        &pid,
        "--summary=json",
        "--duration=1h",
        "--record=run.rocmtop",
    ]);
    wait_until("the recording", || scene.path("run.rocmtop").exists().then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(400));
    tell(&mut run, "steps 3");
    run.finish().succeeded();
    let kernels = last_kernels(&scene, 3);
    for summary in [viewer.finish().json(), scene.read(&["run.rocmtop"])] {
        assert_eq!(sum(&summary, "kernels", "calls"), 3);
        assert_warns(&summary, "when a viewer ended the standby");
        let gpu = &summary["gpus"][0];
        assert_eq!(gpu["busy_ns"], kernels.iter().map(|work| work.end - work.start).sum::<u64>());
        assert!(number(&summary["duration_ns"]) > number(&gpu["span_ns"]) + 200_000_000, "{summary}");
        let causes = list(gpu, "idle_causes").iter().filter(|row| row["cause"] != "unknown");
        let explained: u64 = causes.map(|row| number(&row["total_ns"])).sum();
        assert_eq!(explained, kernels.windows(2).map(|pair| pair[1].start - pair[0].end).sum::<u64>());
    }
}

#[test]
fn a_launcher_that_reports_is_a_viewer_from_the_first_kernel() {
    let scene = Scene::any();
    let (summary, finished) = scene.profile_with(&["--standby"], &[&scene.program("workloads"), "plain"]);
    finished.succeeded();
    assert_exact(&summary, &scene.device_log());
    assert_eq!(summary["processes"][0]["untimed_ns"], Value::Null);
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn the_standby_begins_when_the_launcher_has_its_window_or_is_killed() {
    let scene = Scene::any();
    let (mut run, _) =
        launch(&scene, &["--headless", "--duration=1s", "--summary=json", "--summary-file=report"]);
    wait_until("the report", || scene.path("report").exists().then_some(()));
    tell(&mut run, "await-standby 1");
    run.finish().succeeded();

    let (mut run, _) = launch(&scene, &["--headless", "--summary"]);
    tell(&mut run, "await-viewer 1");
    kill(&run.pid(), Signal::KILL);
    tell(&mut run, "await-standby 1");
}

#[test]
fn the_variables_of_env_serve_a_viewer_of_protocol_1_and_prometheus() {
    let mut scene = Scene::any();
    let printed = scene.run(&["rocmtop", "env", "--plain", "--standby"]).succeeded().stdout.clone();
    let assignments: Vec<_> = printed.lines().collect();
    let mut run =
        scene.start(&[&["env"], &assignments[..], &[&scene.program("standby"), "commands"]].concat());
    tell(&mut run, "steps 9");

    let subscription = rocmtop_testbed::repository().join("protocol/tests/data/socket-1/live.viewer");
    let mut probe = UnixStream::connect(socket(&scene)).unwrap();
    probe.write_all(&std::fs::read(subscription).unwrap()).unwrap();
    let mut decoder = wire::Decoder::<Message>::default();
    let mut next_message = || loop {
        if let Some(message) = decoder.next_message().unwrap() {
            return message;
        }
        let mut bytes = [0; 4096];
        let count = probe.read(&mut bytes).unwrap();
        assert!(count > 0, "the probe hung up");
        decoder.feed(&bytes[..count]);
    };
    let Message::Hello(hello) = next_message() else { panic!("no hello") };
    tell(&mut run, "steps 2");
    let mut totals = Stats::default();
    while totals.kernels.values().map(|kernel| kernel.timing.calls).sum::<u64>() < 2 {
        if let Message::Update(update) = next_message() {
            totals.merge(&update.tallies);
        }
    }
    let total_ns: u64 = last_kernels(&scene, 2).iter().map(|work| work.end - work.start).sum();
    assert_eq!(totals.kernels.values().map(|kernel| kernel.timing.total_ns).sum::<u64>(), total_ns);

    let exporter = scene.start(&["rocmtop", "--prometheus", "0"]);
    let address = exporter.wait_for("http://").replace("/metrics", "");
    let page = wait_until("the kernels", || {
        let mut stream = TcpStream::connect(&address).unwrap();
        let mut page = String::new();
        write!(stream, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page.contains("kernel_calls_total{kernel=\"work()\"} 2\n").then_some(page)
    });
    let timed = page.lines().find_map(|line| line.strip_prefix("rocmtop_timed_seconds_total "));
    let timed_ns = (timed.unwrap().parse::<f64>().unwrap() * 1e9) as u64;
    assert!((total_ns..now_ns() - hello.since).contains(&timed_ns), "{page}");

    scene.set("ROCMTOP_STANDBY", "maybe").run(&["rocmtop", "env"]).failed_with(2, "neither on nor off");
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_sdk_stands_by_too() {
    let scene = crate::sdk::with_sdk();
    let (mut run, pid) = launch(&scene, &["--backend=sdk"]);
    tell(&mut run, "steps 9");
    let _viewer = Viewer::attach(&scene);
    tell(&mut run, "steps 2");
    let summary = totals(&scene, &pid, 2);
    assert_kernels_match(&summary, &last_kernels(&scene, 2));
    assert!(summary["processes"][0]["backend"].as_str().unwrap().starts_with("rocprofiler-sdk"));
}
