//! `--range`, `--skip`, `--count` and `--step`.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, Terminal, on_each_runtime, wait_until};
use rocmtop_testbed::device_log::Work;
use serde_json::{Value, json};

/// Returns the kernels of each step of `steps.hip`, with the one that follows its range.
fn steps(scene: &Scene) -> Vec<Vec<Work>> {
    let mut kernels: Vec<_> = scene
        .device_log()
        .into_iter()
        .filter(|work| work.kind == "kernel" && !work.name.contains("warm_up"))
        .collect();
    kernels.sort_by_key(|kernel| kernel.start);
    let mut steps: Vec<Vec<Work>> = Vec::new();
    for kernel in kernels {
        if kernel.name.contains("gelu") {
            steps.push(Vec::new());
        }
        steps.last_mut().unwrap().push(kernel);
    }
    steps
}

/// Leaves out the kernel that follows the step's range.
fn inside(step: Vec<Work>) -> Vec<Work> {
    step.into_iter().filter(|kernel| !kernel.name.contains("housekeeping")).collect()
}

fn total_ns(kernels: &[Work]) -> u64 {
    kernels.iter().map(|kernel| kernel.end - kernel.start).sum()
}

fn column(summary: &Value, field: &str) -> Vec<u64> {
    list(&summary["steps"], "each").iter().map(|step| number(&step[field])).collect()
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn ranges_keep_what_any_thread_launched_inside_them_however_late_it_ran() {
    on_each_runtime(|scene| {
        let program = scene.program("steps");
        let bounds = ["--range", "step", "--skip", "2", "--count", "3"];
        let chosen = || steps(&scene).drain(2..5).flat_map(inside).collect::<Vec<_>>();
        let (live, finished) = scene
            .profile_with(&[&bounds[..], &["--record", "part.json"]].concat(), &[&program, "ahead", "9"]);
        finished.succeeded();
        assert_kernels_match(&live, &chosen());
        assert_kernels_match(&scene.read(&["part.json"]), &chosen());
        assert_warns(&live, "2 kernels that ran between the chosen ranges are left out");
        assert_eq!(named(&live, "api", "hipLaunchKernel")["calls"], 15);
        assert_eq!(live["complete"], true);

        scene.record("whole.rocmtop", &[&program, "ahead", "9"]);
        assert_kernels_match(&scene.read(&[&bounds[..], &["whole.rocmtop"]].concat()), &chosen());
        scene
            .run(&[&["rocmtop", "export", "whole.rocmtop", "-o", "part.db"][..], &bounds].concat())
            .succeeded();
        assert_kernels_match(&scene.read(&["part.db"]), &chosen());
        for (options, warning) in [
            (["--range", "absent"], "no whole ROCTx range matches"),
            (["--range=step", "--skip=9"], "only 9 times"),
        ] {
            let summary = scene.read(&[&options[..], &["whole.rocmtop"]].concat());
            assert_warns(&summary, warning);
            assert_eq!(summary["kernels"], json!([]));
            assert_eq!(summary["complete"], false);
        }
    });
}

#[test]
fn a_count_is_reported_while_the_program_runs_on_and_to_a_viewer_that_attaches() {
    let scene = Scene::any();
    let options =
        ["--headless", "--range", "^step$", "--count", "4", "--summary", "json", "--summary-file", "s.json"];
    let run = scene.start(
        &[&["rocmtop"][..], &options, &["--", &scene.program("steps"), "waiting", "1000000"]].concat(),
    );
    let early: Value =
        wait_until("the report", || serde_json::from_slice(&std::fs::read(scene.path("s.json")).ok()?).ok());
    assert_eq!(named(&early, "kernels", "gelu()")["total_ns"], 1000 + 2000 + 3000 + 4000);

    let attached = scene.read(&["--attach", &run.pid(), "--step", "^step$", "--skip", "1", "--count", "5"]);
    let gelu = named(&attached, "kernels", "gelu()");
    assert_eq!(number(&gelu["calls"]), 5);
    assert_eq!(number(&gelu["max_ns"]) - number(&gelu["min_ns"]), 4000);
    assert_eq!(column(&attached, "number"), vec![2, 3, 4, 5, 6]);
    assert_eq!(column(&attached, "kernels"), vec![5; 5]);
}

#[test]
fn steps_have_the_devices_figures_and_the_stalled_one_is_slowest() {
    on_each_runtime(|mut scene| {
        let program = scene.set("STALL_US", "1500000").program("steps");
        for mode in ["waiting", "ahead"] {
            let file = format!("{mode}.rocmtop");
            let (live, _) =
                scene.profile_with(&["--step", "step", "--record", &file], &[&program, mode, "12"]);
            let expected: Vec<_> = steps(&scene).into_iter().map(|step| total_ns(&inside(step))).collect();
            assert_eq!(column(&live, "kernel_ns"), expected);
            let slowest = &live["steps"]["slowest"][0];
            assert!(slowest["number"] == 7, "{slowest}");
            assert!(number(&slowest["idle_ns"]) > 1_400_000_000, "{slowest}");
            // The kernel that follows the range before can run inside this step.
            let busy_ns = number(&slowest["duration_ns"]) - number(&slowest["idle_ns"]);
            assert!((expected[6]..=expected[6] + 10_000).contains(&busy_ns), "{slowest}");
            assert_eq!(named(&live["steps"], "kernels", "gemm_tile()")["calls"], 36);
            assert_eq!(scene.read(&["--step", "step", &file])["steps"], live["steps"]);
        }

        let by_kernel = scene.read(&["--step", "gelu", "ahead.rocmtop"]);
        let steps = steps(&scene);
        assert_eq!(
            column(&by_kernel, "kernel_ns"),
            steps.iter().map(|step| total_ns(step)).collect::<Vec<_>>()
        );
        assert_eq!(
            column(&by_kernel, "duration_ns")[..11],
            steps.windows(2).map(|pair| pair[1][0].start - pair[0][0].start).collect::<Vec<_>>()
        );
        // Nothing follows the last of these, so it begins no step.
        assert_eq!(scene.read(&["--step", "housekeeping", "ahead.rocmtop"])["steps"]["count"], 11);
        // The host was far ahead here, and the steps that are skipped must not count as idle time.
        let all = scene.read(&["--step", "step", "ahead.rocmtop"]);
        let later = scene.read(&["--step", "step", "--skip", "3", "ahead.rocmtop"]);
        for field in ["number", "duration_ns", "idle_ns"] {
            assert_eq!(column(&later, field), column(&all, field)[3..]);
        }
        let part = scene.read(&["--step", "gelu", "--skip", "8", "--count", "2", "ahead.rocmtop"]);
        assert_kernels_match(&part, &steps.into_iter().skip(8).take(2).flatten().collect::<Vec<_>>());
        assert!(
            scene
                .run(&["rocmtop", "--step", "gelu", "ahead.rocmtop"])
                .stdout
                .contains("Steps=12 by kernel gelu")
        );
    });
}

#[test]
fn the_screen_shows_steps_live() {
    let mut scene = Scene::any();
    let program = scene.set("STALL_US", "1500000").program("steps");
    let mut terminal =
        Terminal::open(&scene, (80, 24), &["--step", "^step$", "--", &program, "waiting", "1000000"]);
    terminal.wait_for(&["mean", "max 1.5"]);
    terminal.press("\t");
    terminal.wait_for(&["#7 ", " 1.5"]);
    terminal.wait_for(&["gemm_tile", "3", "6.00ms"]);
    terminal.press("qs");
    terminal.exit_status();
}

#[test]
fn a_range_is_whole_if_it_began_before_the_runtime_and_not_if_before_the_recording() {
    let mut scene = Scene::any();
    let program = scene.set("STALL_US", "60000000").program("steps");
    let run = scene.start(&["rocmtop", "--headless", "--", &program, "waiting", "9"]);
    run.wait_for("stalling");
    let mut viewer =
        scene.start(&["rocmtop", "--attach", &run.pid(), "--summary", "json", "--range", "^step$"]);
    viewer.wait_for("following");
    std::thread::sleep(std::time::Duration::from_millis(300));
    crate::kill(&run.pid(), rustix::process::Signal::USR1);
    assert_eq!(named(&viewer.finish().json(), "kernels", "gelu()")["total_ns"], 8000 + 9000);

    let (whole, _) =
        scene.set("STALL_US", "0").profile_with(&["--range", "^run$"], &[&program, "waiting", "2"]);
    assert_exact(&whole, &scene.device_log());
}

#[test]
fn calls_belong_to_the_steps_of_a_kernel_however_short() {
    let scene = Scene::any();
    let step = |step: u64| {
        let event = |category: &str, name: &str, at: u64| json!({"ph": "X", "cat": category, "name": name, "ts": 5000 + 200 * step + at, "dur": step});
        [event("kernel", "mark", 0), event("cuda_runtime", "hipGetDevice", 100)]
    };
    scene.write("t.json", (1..40).flat_map(step).collect::<Value>().to_string());
    let summary = scene.read(&["--step", "mark", "--skip", "10", "--count", "2", "t.json"]);
    assert_eq!([&summary["kernels"][0]["total_ns"], &summary["api"][0]["total_ns"]], [11_000 + 12_000; 2]);
}

#[test]
fn numbered_ranges_keep_their_names_and_past_the_limit_lose_only_their_numbers() {
    let scene = Scene::any();
    let summary = scene.profile(&[&scene.program("steps"), "numbered", "70000"]);
    let name = |range: &serde_json::Value| range["name"].as_str().unwrap().to_owned();
    let forward = list(&summary, "ranges").iter().filter(|range| name(range).ends_with("forward"));
    assert_eq!(forward.map(|range| number(&range["calls"])).sum::<u64>(), 70_000);
    assert_eq!(named(&summary, "ranges", "step 65535")["calls"], 1);
    assert_eq!(named(&summary, "ranges", "step N")["calls"], 70_000 - 65_536);
    assert_warns(&summary, "N stands for each number");
}
