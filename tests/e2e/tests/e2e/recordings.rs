//! A recording gives the same numbers as its run.

use std::fs::{self, File};
use std::path::Path;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, on_each_runtime};
use rocmtop_protocol::{Event, Kernel, ProbeMessage};
use rocmtop_recorder::native::Reader;

fn events_in(path: &Path) -> Vec<Event> {
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    let messages = std::iter::from_fn(|| reader.read_message().unwrap());
    messages
        .flat_map(
            |(_, message)| {
                if let Some(ProbeMessage::Events(batch)) = message { batch.events } else { Vec::new() }
            },
        )
        .collect()
}

pub fn kernels_in(path: &Path) -> Vec<Kernel> {
    events_in(path)
        .into_iter()
        .filter_map(|event| if let Event::Kernel(kernel) = event { Some(kernel) } else { None })
        .collect()
}

#[test]
fn the_whole_summary_of_a_job_reads_back_the_same() {
    on_each_runtime(|mut scene| {
        let script = format!("{0} 5 & {0} 8; wait", scene.program("training_loop"));
        let (live, finished) =
            scene.set("VGPU_COUNT", "2").profile_with(&["--record", "job.rocmtop"], &["sh", "-c", &script]);
        assert!(finished.succeeded().stderr.contains("recorded job.rocmtop"));
        assert_exact(&live, &scene.device_log());
        assert_eq!(scene.read(&["job.rocmtop"]), live);
        let piped = format!("{} --summary json - < job.rocmtop", Scene::rocmtop_path().display());
        assert_eq!(scene.run(&["sh", "-c", &piped]).json(), live);
    });
}

/// With the device's ring full, the runtime runs our handler later and on its own thread.
#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn every_kernel_is_linked_to_its_launch_even_when_the_queue_backs_up() {
    on_each_runtime(|mut scene| {
        scene.set("GPU_MAX_HW_QUEUES", "1");
        scene.record("r.rocmtop", &[&scene.program("workloads"), "backlog", "3"]);
        let events = events_in(&scene.path("r.rocmtop"));
        let calls = events.iter().filter_map(|event| {
            if let Event::Api(call) = event { Some((call.correlation, call)) } else { None }
        });
        let mut calls: std::collections::HashMap<_, _> = calls.collect();
        let kernels = kernels_in(&scene.path("r.rocmtop"));
        let log = scene.device_log();
        let times: Vec<_> = kernels.iter().map(|kernel| (kernel.time.start, kernel.time.end)).collect();
        assert!(
            times
                == of_kind(&log, "kernel")
                    .iter()
                    .map(|kernel| (kernel.start, kernel.end))
                    .collect::<Vec<_>>()
        );
        let mut stream_of_thread = std::collections::HashMap::new();
        for kernel in &kernels {
            let origin = kernel.origin.unwrap();
            let launch = calls.remove(&origin.correlation).unwrap();
            assert_eq!(launch.thread, origin.thread);
            // The two times were translated from the cycle counter at different moments.
            assert!(
                (launch.time.start - 50_000..launch.time.end + 50_000).contains(&origin.enqueued),
                "{launch:?} {kernel:?}"
            );
            assert_eq!(*stream_of_thread.entry(origin.thread).or_insert(origin.stream), origin.stream);
        }
        assert_eq!(stream_of_thread.len(), 3);
    });
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn a_kernel_carries_the_stream_that_the_program_named() {
    on_each_runtime(|scene| {
        let (_, finished) =
            scene.profile_with(&["--record", "r.rocmtop"], &[&scene.program("workloads"), "shapes"]);
        let stream = kernels_in(&scene.path("r.rocmtop"))[0].origin.unwrap().stream;
        assert_eq!(stream, Some(finished.succeeded().stdout.trim().parse().unwrap()));
    });
}

#[test]
fn delay_and_duration_clip_to_the_nanosecond_live_and_on_file() {
    let scene = Scene::any();
    let options = ["--delay", "4s", "--duration", "700ms", "--record", "r.rocmtop"];
    let (summary, finished) = scene.profile_with(&options, &[&scene.program("workloads"), "steady", "5000"]);
    assert!(finished.succeeded().stdout.contains("finished"), "the program must run on to its end");
    let window = Reader::new(File::open(scene.path("r.rocmtop")).unwrap()).unwrap().header.window.unwrap();
    let log = scene.device_log();
    let clipped = |from: u64, to: u64| -> Vec<_> {
        let kernels =
            of_kind(&log, "kernel").into_iter().map(|kernel| (kernel.start.max(from), kernel.end.min(to)));
        kernels.filter(|(start, end)| start < end).collect()
    };
    let inside = clipped(window.start, window.end);
    assert_eq!(summary["duration_ns"], 700_000_000);
    assert_eq!(summary["complete"], true);
    assert_eq!(summary["kernels"][0]["calls"], inside.len());
    assert_eq!(summary["kernels"][0]["total_ns"], summary["gpus"][0]["busy_ns"]);
    assert_eq!(
        reported_figures(&summary["gpus"][0]),
        gpu_figures(inside.into_iter(), Some((window.start, window.end)))
    );
    assert_eq!(scene.read(&["r.rocmtop"]), summary);

    let part = scene.read(&["--delay", "103ms", "--duration", "251ms", "r.rocmtop"]);
    let from = window.start + 103_000_000;
    let to = window.start + 354_000_000;
    assert_eq!(
        reported_figures(&part["gpus"][0]),
        gpu_figures(clipped(from, to).into_iter(), Some((from, to)))
    );
}

#[test]
fn a_cut_file_opens_and_says_so_and_other_files_are_refused_by_name() {
    let scene = Scene::any();
    let whole = fs::read(rocmtop_testbed::repository().join("assets/demo.rocmtop")).unwrap();
    fs::write(scene.path("cut"), &whole[..whole.len() / 2]).unwrap();
    let cut = scene.read(&["cut"]);
    scene.write("whole", &whole);
    let demo = scene.read(&["whole"]);
    assert_warns(&cut, "cut is incomplete: it is cut short");
    assert!((1..number(&demo["kernels"][0]["calls"])).contains(&number(&cut["kernels"][0]["calls"])));
    assert!(cut["complete"] == false);

    for length in [3, 10, 40] {
        scene.write("stub", &whole[..length]);
        assert_warns(&scene.read(&["stub"]), "stub is incomplete: it is cut short");
    }

    fs::write(scene.path("text"), "hello").unwrap();
    scene.run(&["rocmtop", "text"]).failed_with(2, "not a rocmtop recording");
    scene.run(&["rocmtop", "/bin/sh"]).failed_with(2, "rocmtop -- /bin/sh");
    scene.run(&["rocmtop", "/bin/sleep", "1"]).failed_with(2, "rocmtop -- /bin/sleep 1");
}

#[test]
fn files_of_one_process_count_each_kernel_once_or_say_what_they_lack() {
    let scene = Scene::any();
    let demo = rocmtop_testbed::repository().join("assets/demo.rocmtop");
    let demo = demo.to_str().unwrap();
    let kernels = kernels_in(Path::new(demo)).len() as u64;
    scene.run(&["rocmtop", "export", demo, "-o", "copy.rocmtop"]).succeeded();
    scene.run(&["rocmtop", "export", demo, "-o", "exported.json"]).succeeded();
    for other in ["copy.rocmtop", "exported.json"] {
        let both = scene.read(&[other, demo]);
        assert_eq!((sum(&both, "kernels", "calls"), list(&both, "processes").len()), (kernels, 1), "{other}");
        assert_eq!(both["complete"], true, "{other}");
    }
    assert_warns(&scene.read(&["exported.json", demo]), "only one of them is counted");

    let mut run = scene.start(&["rocmtop", "--headless", "--", &scene.program("workloads"), "on-demand"]);
    run.say("5");
    run.wait_for("launched 5");
    for file in ["first.rocmtop", "second.rocmtop"] {
        scene.read(&["--attach", &run.pid(), "--delay", "100ms", "--duration", "200ms", "--record", file]);
    }
    let apart = scene.read(&["first.rocmtop", "second.rocmtop"]);
    assert_warns(&apart, "no file covers");
    assert_eq!(apart["complete"], false);
    run.finish().succeeded();
}

#[test]
fn a_window_waits_for_its_first_process_and_says_when_the_last_one_ended() {
    let scene = Scene::any();
    let script =
        format!("echo ready; read line; sleep 3; {} plain; echo done; read line", scene.program("workloads"));
    let mut run = scene.start(&["rocmtop", "--headless", "--", "sh", "-c", &script]);
    run.wait_for("ready");
    let mut viewer =
        scene.start(&["rocmtop", "--attach", &run.pid(), "--duration", "10m", "--summary", "json"]);
    run.say("go");
    run.wait_for("done");
    run.say("end");
    run.finish().succeeded();
    let summary = viewer.finish().json();
    assert_eq!(sum(&summary, "kernels", "calls"), of_kind(&scene.device_log(), "kernel").len() as u64);
    assert_warns(&summary, "the last GPU process ended");
}

#[test]
fn a_recording_overwrites_nothing_and_a_full_disk_spares_the_program() {
    let scene = Scene::any();
    fs::write(scene.path("precious"), "data").unwrap();
    scene.run(&["rocmtop", "--record", "precious", "--", "touch", "ran"]).failed_with(2, "already exists");
    scene.run(&["rocmtop", "--record", "no/such/place", "--", "touch", "ran"]).failed_with(2, "cannot write");
    assert!(!scene.path("ran").exists());
    assert!(fs::read(scene.path("precious")).unwrap() == b"data");

    let (summary, finished) =
        scene.profile_with(&["--record", "/dev/full"], &[&scene.program("workloads"), "plain"]);
    finished.failed_with(2, "No space left on device");
    assert_kernels_match(&summary, &scene.device_log());
}

#[test]
fn the_files_of_a_window_are_finished_while_the_program_runs_on() {
    let scene = Scene::any();
    let options =
        ["--duration", "2s", "--record", "r.rocmtop", "--summary", "json", "--summary-file", "s.json"];
    let mut run = scene
        .start(&[&["rocmtop"][..], &options, &["--", &scene.program("workloads"), "on-demand"]].concat());
    let early: serde_json::Value = rocmtop_e2e::wait_until("the report", || {
        serde_json::from_slice(&fs::read(scene.path("s.json")).ok()?).ok()
    });
    assert_eq!(early["duration_ns"], 2_000_000_000);
    assert_eq!(early["complete"], true);
    assert_eq!(scene.read(&["r.rocmtop"]), early);
    run.say("5");
    assert!(run.finish().succeeded().stdout.ends_with("launched 5\nfinished\n"));
}
