//! The CUPTI source, over a stand-in for CUPTI. NVTX is NVIDIA's own.

use std::path::PathBuf;
use std::sync::LazyLock;

use rocmtop_e2e::truth::{named, number};
use rocmtop_e2e::{Background, Scene, wait_until};
use rocmtop_testbed::nvidia;
use serde_json::Value;

use crate::dying::assert_leads_with;
use crate::standby::{Viewer, tell};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| nvidia::stand_in_program().unwrap());

/// Returns the summary, and what the program wrote to its standard error.
fn run(scene: &Scene, mode: &str) -> (Value, String) {
    let run = scene.run(&["rocmtop", "--summary=json", "--", PROGRAM.to_str().unwrap(), mode]);
    (serde_json::from_str(&run.stdout).unwrap(), run.stderr)
}

/// Returns the name and one field of each row, sorted by name.
fn column(rows: &Value, field: &str) -> Vec<(String, u64)> {
    let cell = |row: &Value| (row["name"].as_str().unwrap().to_owned(), row[field].as_u64().unwrap());
    let mut cells: Vec<_> = rows.as_array().unwrap().iter().map(cell).collect();
    cells.sort();
    cells
}

/// Says whether the summary is marked as incomplete, with a warning that holds `words`.
fn warns(summary: &Value, words: &str) -> bool {
    summary["complete"] == false && summary["warnings"].to_string().contains(words)
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn kernels_calls_and_ranges_arrive_linked() {
    for mode in ["plain", "quick-exit"] {
        let (summary, _) = run(&Scene::any(), mode);
        assert_eq!(summary["complete"], true, "{}", summary["warnings"]);
        assert_eq!(
            column(&summary["kernels"], "total_ns"),
            [("backward()".into(), 3_500_000), ("forward()".into(), 1_500_000)]
        );
        assert_eq!(column(&summary["api"], "calls"), [("cudaLaunchKernel".into(), 10)]);
        assert_eq!(column(&summary["ranges"], "gpu_ns"), [("load".into(), 0), ("step".into(), 5_000_000)]);
        // CUPTI has no record of a call until that returns.
        assert_eq!(summary["processes"][0]["knows_open_calls"], false);
        let cause = &summary["gpus"][0]["idle_causes"][0];
        assert_eq!(cause["cause"].as_str(), Some("host"));
        assert_eq!(cause["detail"].as_str(), Some("load"));
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn allocations_and_a_fault_arrive_before_the_program_ends() {
    let (summary, _) = run(&Scene::any(), "fault");
    let memory = &summary["memory"][0];
    assert_eq!([&memory["held_bytes"], &memory["peak_bytes"]].map(number), [3000, 8000]);
    let suspects = summary["faults"][0]["kernels"].as_array().unwrap();
    assert_eq!(Vec::from_iter(suspects.iter().map(|kernel| &kernel["name"])), ["forward()", "look_up()"]);
    assert_leads_with(&summary, "gpu_fault", &["one of 2 recent", "ILLEGAL_ADDRESS", "only look_up"]);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn the_programs_own_profiler_gets_every_record_from_its_start() {
    for (mode, ours, theirs) in [("profiler-first", 0, 10), ("profiler-later", 6, 4)] {
        let (summary, stderr) = run(&Scene::any(), mode);
        assert!(warns(&summary, "stepped aside"), "{}", summary["warnings"]);
        assert_eq!(column(&summary["kernels"], "calls").iter().map(|(_, calls)| calls).sum::<u64>(), ours);
        assert!(stderr.contains(&format!("own records: {theirs}\n")), "{stderr}");
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn a_profiler_with_its_own_copy_gets_the_driver() {
    let mut scene = Scene::any();
    let copy = scene.path("libcupti.so.12");
    std::fs::copy(PROGRAM.with_file_name("libcupti.so"), &copy).unwrap();
    scene.set("OTHER_CUPTI", copy);
    for (version, remedy) in [("26", "finalized\nsubscribed"), ("130001", "was given the first")] {
        let (summary, stderr) = run(scene.set("VERSION", version), "another-copy");
        assert!(warns(&summary, "stepped aside"), "{stderr}");
        assert!(stderr.contains("subscribed: 0\n"), "{stderr}");
        assert!(format!("{stderr}{}", summary["warnings"]).contains(remedy), "{stderr}");
        assert_eq!(column(&summary["kernels"], "calls"), [("backward()".into(), 3), ("forward()".into(), 3)]);
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn dlopen_still_searches_the_callers_paths() {
    let program = PROGRAM.to_str().unwrap();
    let run = Scene::any().run(&[
        "rocmtop",
        "--summary",
        "--",
        "sh",
        "-c",
        "$0 open-by-name; echo status $? >&2",
        program,
    ]);
    assert!(run.stderr.contains("status 0"), "{}", run.stderr);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn dropped_and_unknown_records_are_counted() {
    let (summary, _) = run(&Scene::any(), "losses");
    assert!(warns(&summary, "7 kernels, copies or calls lost"), "{summary}");
    assert!(warns(&summary, "1 records of an unknown kind"), "{summary}");
    assert_eq!(summary["lost_events"], 8);
    assert_eq!(column(&summary["kernels"], "calls").len(), 3);

    let (summary, _) = run(Scene::any().set("VERSION", "140000"), "plain");
    assert!(warns(&summary, "CUPTI version 140000"), "{}", summary["warnings"]);
    assert_eq!(summary["lost_events"], 20);
    assert_eq!(column(&summary["kernels"], "calls").len(), 0);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn a_users_own_injection_stays() {
    let mut scene = Scene::any();
    scene
        .set("CUDA_INJECTION64_PATH", "/their tools/tool.so")
        .set("NVTX_INJECTION64_PATH", "/outer/librocmtop_probe.so");
    let run = scene.run(&[
        "rocmtop",
        "--summary",
        "--",
        "sh",
        "-c",
        "echo $CUDA_INJECTION64_PATH, $NVTX_INJECTION64_PATH >&2",
    ]);
    assert!(run.stderr.contains("/their tools/tool.so, /"), "{}", run.stderr);
    assert!(!run.stderr.contains("/outer/"), "{}", run.stderr);
    assert!(run.stderr.contains("CUDA_INJECTION64_PATH names another tool"), "{}", run.stderr);
}

/// Asks the stand-in for its state, under a tag that has not been used yet.
fn state(run: &mut Background, tags: &mut impl Iterator<Item = u32>) -> String {
    let tag = tags.next().unwrap();
    run.say(&format!("state {tag}"));
    run.wait_for(&format!("state {tag}: "))
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn in_standby_cupti_is_untouched_at_first_and_disabled_later() {
    let scene = Scene::any();
    let mut run = scene.start(&["rocmtop", "--standby", "--", PROGRAM.to_str().unwrap(), "commands"]);
    let pid = run.wait_for("rocmtop --attach ");
    let tags = &mut (1..);
    tell(&mut run, "steps 10");
    assert_eq!(state(&mut run, tags), "used 0, kinds 0, recorded 0");
    for (steps, recorded) in [(2, 2), (3, 5)] {
        let viewer = Viewer::attach(&scene);
        tell(&mut run, &format!("return {steps}"));
        tell(&mut run, &format!("steps {steps}"));
        let has_all = |summary: &Value| column(&summary["kernels"], "calls") == [("forward()".into(), steps)];
        let summary = wait_until("the kernels", || Some(scene.read(&["--attach", &pid])).filter(has_all));
        assert_eq!(summary["complete"], true, "{}", summary["warnings"]);
        assert_eq!(column(&summary["api"], "calls"), [("cudaLaunchKernel".into(), steps)]);
        assert_eq!(column(&summary["ranges"], "gpu_ns"), [("step".into(), steps * 300_000)]);
        drop(viewer);
        wait_until("the standby", || state(&mut run, tags).contains("kinds 0").then_some(()));
        tell(&mut run, &format!("steps {}", 20 + steps));
        assert_eq!(state(&mut run, tags), format!("used 1, kinds 0, recorded {recorded}"));
    }

    // A profiler that starts during a standby is not disturbed by the next viewer.
    tell(&mut run, "profiler 1");
    assert!(warns(&scene.read(&["--attach", &pid]), "stepped aside"));
    tell(&mut run, "steps 4");
    assert!(run.finish().succeeded().stderr.contains("own records: 4\n"));
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "does not depend on the ROCm release")]
fn duty_records_few_kernels_and_estimates_all() {
    let mut scene = Scene::any();
    let (summary, stderr) = run(scene.set("ROCMTOP_DUTY", "5%"), "many");
    assert!(warns(&summary, "ESTIMATES: 1 kernel in 20"), "{}", summary["warnings"]);
    assert_eq!((&summary["estimated"], &summary["lost_events"]), (&true.into(), &0.into()));
    let calls = |name: &str| number(&named(&summary, "kernels", name)["calls"]);
    // The threads' launches are a whole number of groups, of which exactly one run is timed.
    assert_eq!(calls("forward()") + calls("backward()"), 64_000);
    assert!(calls("forward()").abs_diff(32_000) < 3200, "{}", summary["kernels"]);
    assert_eq!((calls("in_graph()"), calls("between()")), (32_000, 800));
    let in_loop = 1000 * calls("forward()") + 2000 * calls("backward()");
    assert_eq!(column(&summary["ranges"], "gpu_ns"), [("loop".into(), in_loop)]);
    // While one thread is held up inside a chosen launch, the other's kernels get records too.
    let recorded: u64 = stderr.split("recorded ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    assert!((3200..64_000).contains(&recorded), "{stderr}");

    let (_, stderr) = run(&scene, "profiler-later");
    assert!(stderr.contains("own records: 4\n"), "{stderr}");
    let copy = scene.path("libcupti.so.13");
    std::fs::copy(PROGRAM.with_file_name("libcupti.so"), &copy).unwrap();
    let (_, stderr) = run(scene.set("OTHER_CUPTI", copy), "another-copy");
    assert!(stderr.contains("subscribed: 0\n"), "{stderr}");
}
