//! The rocprofiler-sdk source. The tests run on a stand-in for the SDK, unless `ROCMTOP_REAL_SDK` has the path of a
//! real SDK 1.0.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::wait_until;
use rocmtop_e2e::{Scene, Terminal};
use rocmtop_testbed::{Build, Output, Runtime};
use serde_json::{Value, json};

pub fn with_stand_in(version: u32) -> Scene {
    let mut scene = Scene::on(Runtime::newest().unwrap());
    let sdk = Build::new("tests/programs/stand_in_sdk.cpp", Output::SharedLibrary)
        .define(&format!("VERSION={}", version.min(10_000)));
    scene.set("STAND_IN_SDK_VERSION", version.to_string());
    let sdk = scene.build(sdk);
    let libraries = scene.path("");
    // The probe only checks that aqlprofile can be loaded, so any library will do.
    std::os::unix::fs::symlink(&sdk, scene.path("libhsa-amd-aqlprofile64.so")).unwrap();
    scene.set("ROCMTOP_SDK", sdk).set("LD_LIBRARY_PATH", libraries);
    scene
}

pub fn with_sdk() -> Scene {
    let Some(real) = std::env::var_os("ROCMTOP_REAL_SDK") else { return with_stand_in(10_000) };
    let mut scene = Scene::on(Runtime::newest().unwrap());
    scene.set("LD_LIBRARY_PATH", std::path::Path::new(&real).parent().unwrap()).set("ROCMTOP_SDK", real);
    scene
}

fn each_version() -> [Scene; 3] {
    [with_sdk(), with_stand_in(400), with_stand_in(600)]
}

fn run(scene: &Scene, options: &[&str], mode: &str, count: &str) -> Value {
    let (summary, finished) = scene.profile_with(options, &[&scene.program("sdk_user"), mode, count]);
    finished.succeeded();
    summary
}

fn hardware_counters(summary: &Value) -> Vec<&Value> {
    let own = ["memory_held", "kernels_in_flight", "launch_rate", "copy_bandwidth", "probe_cpu"];
    list(summary, "counters").iter().filter(|row| !own.contains(&row["name"].as_str().unwrap())).collect()
}

fn mean(summary: &Value, counter: &str) -> f64 {
    named(summary, "counters", counter)["mean"].as_f64().unwrap()
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_sdk_is_not_loaded_unless_something_needs_it() {
    let scene = with_sdk();
    let summary = run(&scene, &[], "rounds", "3");
    assert_eq!(summary["processes"][0]["backend"], "hooks");
    assert_exact(&summary, &scene.device_log());
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_default_counters_give_readable_figures_and_no_kernel_is_counted_twice() {
    for scene in each_version() {
        let summary = run(&scene, &["--counters"], "rounds", "500");
        assert_exact(&summary, &scene.device_log());
        assert!(
            summary["processes"][0]["backend"].as_str().unwrap().starts_with("hooks, with rocprofiler-sdk")
        );
        // The virtual GPU counts 17 hits and 19 misses a wave, and 26 vector instructions.
        assert!((mean(&summary, "l2_hit_rate") - 100.0 * 17.0 / 36.0).abs() < 0.1, "{}", summary["counters"]);
        assert!((mean(&summary, "vector_instructions") / mean(&summary, "waves") - 26.0).abs() < 0.1);
        // A round has 1,200 waves in 1.1 ms, however long the host takes between rounds.
        let waves_while_busy = mean(&summary, "waves") / mean(&summary, "gpu_utilization") * 100.0;
        assert!((0.8..1.25).contains(&(waves_while_busy / (1200.0 / 1.1e-3))), "{}", summary["counters"]);
        for (name, unit) in
            [("matrix_utilization", "%"), ("memory_read_bandwidth", "B/s"), ("memory_write_bandwidth", "B/s")]
        {
            assert!(named(&summary, "counters", name)["unit"] == unit);
            assert!(mean(&summary, name) > 0.0);
        }
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn chosen_kernels_get_exact_counts_which_every_export_keeps() {
    for (index, scene) in each_version().into_iter().enumerate() {
        let options =
            ["--counters", "sq_waves,TCC_HIT", "--kernel-counters", r"^narrow\(", "--record", "r.rocmtop"];
        let summary = run(&scene, &options, "rounds", "20");
        assert_kernels_match(&summary, &scene.device_log());
        assert_warns(&summary, "serializes kernels");
        let figures = |summary: &Value| {
            let mut rows: Vec<_> = hardware_counters(summary)
                .iter()
                .map(|row| json!([row["name"], row["kernel"], row["samples"], row["mean"]]))
                .collect();
            rows.sort_by_key(Value::to_string);
            json!(rows)
        };
        let expected = json!([["SQ_WAVES", "narrow()", 20, 200.0], ["TCC_HIT", "narrow()", 20, 3400.0]]);
        assert_eq!(figures(&summary), expected.clone());
        assert_eq!(summary["lost_events"], 0);
        // The exports do not depend on the SDK's version, so only the first run is exported.
        let formats: &[&str] = if index == 0 {
            &["native", "perfetto", "chrome", "ctf", "ctf-tracecompass", "sqlite"]
        } else {
            &[]
        };
        for format in formats {
            scene.run(&["rocmtop", "export", "r.rocmtop", "--format", format, "-o", format]).succeeded();
            assert_eq!(figures(&scene.read(&[format])), expected, "{format}");
        }
        let report = |format: &str| scene.run(&["rocmtop", "--summary", format, "r.rocmtop"]).stdout;
        assert!(
            report("csv").contains("counter,SQ_WAVES,,,20,,,,,,,0,narrow(),,200,200\n"),
            "{}",
            report("csv")
        );
        for format in ["rpt-style", "why"] {
            assert!(report(format).contains("GPU0 SQ_WAVES per dispatch of narrow"), "{format}");
        }
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn what_cannot_be_counted_gives_a_remedy_and_no_values_and_the_program_runs_on() {
    let refused = |scene: &Scene, options: &[&str], remedy: &str| {
        let summary = run(scene, options, "rounds", "150");
        assert_warns(&summary, remedy);
        assert!(hardware_counters(&summary).is_empty(), "{remedy}");
        assert_eq!(summary["complete"], false, "{remedy}");
        assert_kernels_match(&summary, &scene.device_log());
    };
    refused(
        &with_sdk(),
        &["--counters", "SQ_WAVES,NO_SUCH"],
        "gfx90a has no counter \"NO_SUCH\"; `rocmtop doctor --counters`",
    );
    refused(
        &with_sdk(),
        &["--counters", "TCC_HIT,TCC_MISS,TCC_REQ,TCC_READ,TCC_WRITE"],
        "too many for one pass",
    );
    refused(&with_sdk(), &["--counters", "--backend", "hooks"], "which --backend hooks rules out");
    refused(with_sdk().set("VGPU_DENY_COUNTER_LOCK", "1"), &["--counters"], "needs CAP_PERFMON");
    refused(
        with_sdk().unset("ROCMTOP_SDK"),
        &["--counters"],
        "there is no rocprofiler-sdk beside the program's ROCm",
    );
    refused(with_sdk().set("ROCMTOP_SDK", "/no/such.so"), &["--counters"], "/no/such.so cannot be loaded");
    refused(with_stand_in(10_000).unset("LD_LIBRARY_PATH"), &["--counters"], "install hsa-amd-aqlprofile");
    refused(&with_stand_in(20_000), &["--counters"], "rocprofiler-sdk 2.0.0 is not known");

    let mut radeon = with_sdk();
    let overlay = radeon.path("root");
    let build = Build::hip_program("tests/programs/sdk_user.hip").architecture("gfx1100");
    radeon.set("VGPU_GFX", "110000").set("VGPU_SYSFS", overlay);
    radeon.write("root/sys/class/drm/renderD128/device/power_dpm_force_performance_level", "auto\n");
    let (summary, finished) = radeon.profile_with(&["--counters"], &[&radeon.build(build), "rounds", "150"]);
    assert_warns(&summary, "sudo amd-smi set -g 0 -l stable_std");
    assert!(finished.status == 0);
    assert!(hardware_counters(&summary).is_empty());
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn of_processes_that_share_a_gpu_one_samples() {
    let scene = with_sdk();
    let script = format!("{0} rounds 1000 & {0} rounds 300; wait", scene.program("sdk_user"));
    let summary =
        scene.profile_with(&["--counters", "SQ_WAVES", "--record", "r.db"], &["sh", "-c", &script]).0;
    assert!(!hardware_counters(&summary).is_empty());
    let database = rusqlite::Connection::open(scene.path("r.db")).unwrap();
    let overlaps = "WITH spans AS (SELECT pid, min(timestamp) first, max(timestamp) last FROM counter_samples \
                    WHERE counter_name = 'SQ_WAVES' GROUP BY pid) \
                    SELECT count(*) FROM spans a, spans b WHERE a.pid < b.pid AND a.first < b.last AND b.first < a.last";
    assert_eq!(database.query_row(overlaps, [], |row| row.get::<_, i64>(0)).unwrap(), 0);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_sdk_can_time_the_kernels() {
    for scene in each_version() {
        let summary = run(&scene, &["--backend", "sdk"], "rounds", "50");
        assert!(summary["processes"][0]["backend"].as_str().unwrap().starts_with("rocprofiler-sdk"));
        assert_kernels_match(&summary, &scene.device_log());
        assert_eq!(summary["complete"], true);
        assert_eq!(named(&summary, "api", "hipLaunchKernel")["calls"], 100);
        assert!(list(&summary["gpus"][0], "idle_causes").iter().any(|idle| idle["cause"] == "host"));
    }
    let mut scene = with_sdk();
    let summary = run(scene.unset("ROCMTOP_SDK"), &["--backend", "sdk"], "rounds", "5");
    assert_warns(&summary, "the probe's own hooks stand in");
    assert_kernels_match(&summary, &scene.device_log());
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_drivers_events_are_those_of_the_devices_log_in_tables_and_ctf() {
    for mut scene in each_version() {
        scene.set("VGPU_PAGING_EVERY", "10");
        let summary = run(&scene, &["--events", "kfd", "--record", "r.ctf"], "rounds", "20");
        let log = scene.device_log();
        let again = scene.read(&["r.ctf"]);
        for (logged, start) in [
            ("<page fault>", "kfd_page_fault"),
            ("<migration>", "kfd_page_migrate"),
            ("<eviction>", "kfd_queue_evict"),
        ] {
            let times: Vec<_> =
                log.iter().filter(|work| work.name == logged).map(|work| work.end - work.start).collect();
            for summary in [&summary, &again] {
                let row =
                    list(summary, "api").iter().find(|row| row["name"].as_str().unwrap().starts_with(start));
                let row = row.unwrap_or_else(|| panic!("no {start} in {}", summary["api"]));
                assert_eq!(row["domain"], "kfd");
                assert_eq!(number(&row["calls"]), 4);
                assert_eq!(number(&row["total_ns"]), times.iter().sum::<u64>());
            }
        }
        assert_eq!(mean(&summary, "pages_migrated"), f64::from(2 << 20));
        let text = rocmtop_testbed::readers::babeltrace(&scene.path("r.ctf")).unwrap();
        assert!(text.matches("kfd_begin").count() == 12, "{text}");
        assert!(text.contains("to=GPU0"), "{text}");
        assert!(text.contains("bytes=2097152"), "{text}");
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn scratch_and_rccl_are_reported() {
    let mut scene = with_sdk();
    let summary = run(scene.set("VGPU_SCRATCH", "1"), &["--events", "scratch"], "scratch", "1");
    assert!(named(&summary, "api", "scratch_allocate")["calls"] == 1);
    assert!(mean(&summary, "scratch_allocated") > 0.0);

    let summary = run(&scene, &["--events", "rccl", "--record", "r.ctf"], "collectives", "7");
    let row = named(&summary, "api", "ncclAllReduce");
    assert_eq!(row["domain"], "rccl");
    assert_eq!(row["calls"], 7);
    assert_kernels_match(&summary, &scene.device_log());
    let mut streams = scene.path("r.ctf").read_dir().unwrap().map(|file| file.unwrap().file_name());
    assert!(streams.any(|name| name.to_string_lossy().contains("_rccl_api_")));
    assert_warns(&run(&with_stand_in(400), &["--events", "rccl"], "rounds", "1"), "no RCCL calls");
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_programs_own_tool_starts_the_sdk_and_both_are_in() {
    let scene = with_sdk();
    let options = ["--kernel-counters", "wide", "--counters", "SQ_WAVES"];
    let (summary, finished) =
        scene.profile_with(&options, &[&scene.program("sdk_user"), "own-profiler", "5"]);
    assert!(finished.succeeded().stdout.contains("the program's profiler is in"));
    assert_eq!(mean(&summary, "SQ_WAVES"), 1000.0);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn a_kernels_page_has_the_samples_that_fall_inside_it() {
    let mut scene = with_sdk();
    // The wide kernel takes 0.3 s, and the narrow one 30 ms, which is less than a sample.
    scene.set("VGPU_NS_PER_GROUP", "300000");
    run(&scene, &["--counters", "--record", "run.rocmtop"], "rounds", "2");
    let mut terminal = Terminal::open(&scene, (100, 50), &["run.rocmtop"]);
    terminal.wait_for(&[">wide", "300ms"]);
    terminal.press("\r");
    terminal.wait_for(&["Counters inside it"]);
    let line = terminal.wait_for(&["gpu_utilization"]);
    let samples: u32 = line.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!((1..=12).contains(&samples), "0.6 s hold at most 12 samples of 50 ms: {line}");
    terminal.press("qq");
    assert_eq!(terminal.exit_status(), 0);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_screen_and_doctor_name_the_back_end_and_show_the_counters() {
    let mut scene = with_sdk();
    let mut terminal = Terminal::open(
        &scene,
        (80, 24),
        &["--counters", "--", &scene.program("sdk_user"), "rounds", "100000"],
    );
    terminal.wait_for(&["rocmtop", "hooks+SDK"]);
    // The view is the last one, and has a tab once there are counters.
    wait_until("the tab of the counters", || {
        terminal.press("c");
        terminal.text().contains("c Counters").then_some(())
    });
    terminal.wait_for(&["l2_hit_rate", "▄", "47.2%"]);
    terminal.press("qs");
    terminal.exit_status();

    // rocmtop itself cannot load Debian's newest ROCm, which needs its own C library.
    let older = Runtime::rocm_6_3().unwrap();
    let sdk = Build::new("tests/programs/stand_in_sdk.cpp", Output::SharedLibrary)
        .define("VERSION=600")
        .on(&older)
        .unwrap();
    scene = Scene::on(older.clone());
    let without = scene.set("ROCM_PATH", &older.prefix).run(&["rocmtop", "doctor"]);
    assert!(
        without
            .succeeded()
            .stdout
            .contains("ok    back end    hooks\nnote  SDK         no hardware counters: there is no"),
        "{without:?}"
    );
    assert_eq!(scene.run(&["rocmtop", "doctor", "--counters"]).status, 1);
    std::os::unix::fs::symlink(&sdk, scene.path("libhsa-amd-aqlprofile64.so")).unwrap();
    let libraries = scene.path("");
    let listed = scene.set("ROCMTOP_SDK", sdk).set("LD_LIBRARY_PATH", libraries).run(&[
        "rocmtop",
        "doctor",
        "--counters",
    ]);
    assert!(listed.succeeded().stdout.contains("rocprofiler-sdk 0.6.0 has 12 counters"), "{listed:?}");
    assert!(listed.stdout.contains("gfx90a  SQ_WAVES"), "{listed:?}");
}

/// AMD's wheels have aqlprofile only under its soname, which their runtime tries from SDK 1.4 on.
#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn aqlprofile_under_its_soname_alone_and_a_newer_sdk() {
    let with_soname = |version: u32| {
        let scene = with_stand_in(version);
        let [bare, soname] = ["", ".1"].map(|end| scene.path(&format!("libhsa-amd-aqlprofile64.so{end}")));
        std::fs::rename(bare, soname).unwrap();
        run(&scene, &["--counters"], "rounds", "150")
    };
    assert_warns(&with_soname(10_300), "make it a link to libhsa-amd-aqlprofile64.so.1");
    let newer = with_soname(10_500);
    assert!(!hardware_counters(&newer).is_empty(), "{newer}");
    assert_warns(&newer, "rocprofiler-sdk 1.5.0 is newer than this rocmtop");
}
