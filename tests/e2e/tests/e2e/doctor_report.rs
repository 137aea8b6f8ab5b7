//! `rocmtop doctor --report`: its figures, what it leaves out, and what it does when ROCm is broken.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Finished, Scene};
use rocmtop_testbed::Runtime;
use rocmtop_testbed::device_log::Work;
use serde_json::{Value, json};

const USER: &str = "planted-user";
const HOST: &str = "planted-host";
const HOME: &str = "planted home";
const COMPARISONS: [&str; 4] = ["plain_launches", "graphs", "full_queue", "attach"];

/// Returns a scene with our own user, host and home. Its ROCm is 6.3.3, since rocmtop's C library is too old for Debian's.
fn planted_scene() -> Scene {
    let mut scene = Scene::on(Runtime::rocm_6_3().unwrap());
    scene.write(&format!("{HOME}/.profile"), "");
    let home = scene.path(HOME);
    scene.set("HOME", home).set("USER", USER);
    let script =
        format!("import os, socket, sys; socket.sethostname('{HOST}'); os.execvp(sys.argv[1], sys.argv[1:])");
    scene.wrapper =
        ["unshare", "--map-root-user", "--uts", &crate::python(), "-c", &script].map(Into::into).into();
    scene
}

/// Reads the report, and checks that it has nothing personal and says what it has.
#[track_caller]
fn read_report(scene: &Scene, name: &str, doctor: &Finished) -> Value {
    let text = scene.text(name);
    // No path can do without a slash.
    for private in ["planted", "/"] {
        assert!(!text.contains(private), "{private} is in {text}");
    }
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["schema"], 1);
    assert!(!list(&report, "holds").is_empty());
    for statement in list(&report, "holds").iter().chain([&report["leaves_out"]]) {
        assert!(doctor.stdout.contains(statement.as_str().unwrap()), "{doctor:?}");
    }
    report
}

/// Lists the starts and ends of the barriers with which `log` begins.
fn barrier_times<'a>(log: impl Iterator<Item = &'a Work>) -> Vec<u64> {
    log.take_while(|work| work.kind == "barrier").flat_map(|work| [work.start, work.end]).collect()
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn the_figures_are_those_of_the_devices_log() {
    let mut scene = planted_scene();
    std::os::unix::fs::symlink(&scene.runtime.prefix, scene.path(HOME).join("rocm")).unwrap();
    let prefix = scene.path(HOME).join("rocm");
    let doctor = scene.set("ROCM_PATH", prefix).run(&["rocmtop", "doctor", "--report", "--rounds", "1"]);
    let report = read_report(&scene, "rocmtop-report.json", doctor.succeeded());
    assert_eq!(report["versions"]["chips"], json!(["gfx90a"]));
    assert_eq!(report["versions"]["linux"], scene.run(&["uname", "-r"]).stdout.trim());
    let runtime = &report["runtime"]["figures"];
    assert!(runtime["hip"].as_str().unwrap().starts_with("6.3."), "{runtime}");
    assert!(
        scene
            .runtime
            .lib()
            .join(format!("libhsa-runtime64.so.{}", runtime["hsa"].as_str().unwrap()))
            .exists()
    );

    // Each part fills another number of bytes, by which its kernels are found in the log.
    let log = scene.device_log();
    let filling = |bytes: u64| -> Vec<&Work> {
        of_kind(&log, "kernel").into_iter().filter(|kernel| kernel.bytes == bytes).collect()
    };
    for part in COMPARISONS {
        assert_eq!(report[part]["status"], "measured", "{doctor:?}");
        let figures = &report[part]["figures"];
        let kernels = filling(number(&figures["bytes_per_kernel"]));
        let times = || kernels.iter().map(|kernel| kernel.end - kernel.start);
        let (total, span) = (times().sum::<u64>(), kernels[kernels.len() - 1].end - kernels[0].start);
        assert_eq!(figures["launched"], kernels.len(), "{part}");
        assert_eq!(
            ["kernels", "total_ns", "min_ns", "max_ns", "span_ns"]
                .map(|name| number(&figures["rocmtop"][name])),
            [kernels.len() as u64, total, times().min().unwrap(), times().max().unwrap(), span],
            "{part}"
        );

        // HIP's first and last events are among the barriers next to the kernels. It gives times as 32-bit floats.
        let position = |kernel: &Work| log.iter().position(|work| work == kernel).unwrap();
        let before = barrier_times(log[..position(kernels[0])].iter().rev());
        let after = barrier_times(log[position(kernels[kernels.len() - 1]) + 1..].iter());
        let [hip_total, hip_span] = ["total_ns", "span_ns"].map(|name| number(&figures["hip_events"][name]));
        let rounding = 100 + hip_span / 1_000_000;
        let is_span_from = |start: &u64| after.iter().any(|end| (end - start).abs_diff(hip_span) <= rounding);
        assert!(before.iter().any(is_span_from), "{part}: {hip_span} from {before:?} to {after:?}");
        assert!((total - rounding..=hip_span + rounding).contains(&hip_total), "{figures}");
        let ratio = figures["total_ratio"].as_f64().unwrap();
        assert!((ratio - total as f64 / hip_total as f64).abs() < 1e-4, "{figures}");
    }
    let full = &report["full_queue"]["figures"];
    let [slots, taken] = ["slots", "launches_until_wait"].map(|name| number(&full["queue"][name]));
    assert!(slots / 2 < taken && taken <= slots && slots < number(&full["launched"]), "{full}");
    assert_eq!(full["queue"]["was_full"], true);

    // One burst warms up and one counts, with the probe and without.
    let cost = &report["cost"]["figures"];
    let bursts = filling(64);
    let kernels = number(&cost["kernels"]);
    assert_eq!(bursts.len() as u64, 4 * kernels);
    for (name, burst) in
        ["alone_ns", "watched_ns"].into_iter().zip(bursts.chunks(kernels as usize).skip(1).step_by(2))
    {
        let on_the_device = burst[burst.len() - 1].end - burst[0].start;
        assert!(number(&cost["launch_and_run"][name]) >= on_the_device / kernels, "{cost}");
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn a_part_that_fails_or_hangs_is_recorded_and_no_file_is_replaced() {
    let mut scene = planted_scene();
    let library = format!("{HOME}/rocm/lib/libamdhip64.so");
    scene.write(&library, "");
    // The loader complains of a library that is missing, so these names are in what each child prints.
    let preload = format!("{} {USER}-on-{HOST}.so", rocmtop_testbed::products().unwrap().vgpu.display());
    let prefix = scene.path(HOME).join("rocm");
    scene.set("ROCM_PATH", prefix).set("LD_PRELOAD", preload);
    let each_part_has = |status: &str, cause: &str, options: &[&str]| {
        let doctor = scene.run(&[&["rocmtop", "doctor", "--report", status], options].concat());
        assert_eq!(doctor.status, 1, "{doctor:?}");
        let report = read_report(&scene, status, &doctor);
        for part in COMPARISONS.into_iter().chain(["runtime", "cost"]) {
            assert_eq!([&report[part]["status"], &report[part]["figures"]], [&json!(status), &Value::Null]);
            assert!(report[part]["reason"].as_str().unwrap().contains(cause), "{report}");
        }
        doctor.stdout
    };
    let printed = each_part_has("failed", "cannot load <path>", &[]);
    assert!([USER, HOST, HOME].iter().all(|name| printed.contains(name)), "{printed}");

    // Opening a named pipe with no writer never ends.
    std::fs::remove_file(scene.path(&library)).unwrap();
    scene.run(&["mkfifo", &library]).succeeded();
    each_part_has("hung", "stopped after 100ms", &["--timeout", "100ms"]);
    // This frees a program whose viewer was stopped just as it started it.
    std::fs::File::options().read(true).write(true).open(scene.path(&library)).unwrap();

    let earlier = scene.text("failed");
    scene.run(&["rocmtop", "doctor", "--report", "failed"]).failed_with(2, "failed already exists");
    assert_eq!(scene.text("failed"), earlier);
}
