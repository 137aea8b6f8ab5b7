//! Report formats, exit statuses, the demo, `doctor`, completions and the manual page.

use std::fs;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, on_each_runtime};
use rocmtop_testbed::Runtime;

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn the_three_formats_agree_with_the_device() {
    let scene = Scene::any();
    scene.record("r", &[&scene.program("training_loop"), "3"]);
    let log = scene.device_log();
    let kernels = of_kind(&log, "kernel");
    let name = "void gemm<256, 128>(float*)";
    let figures = gpu_figures(kernels.iter().map(|each| (each.start, each.end)), None);
    let total_ns: u64 = durations(&kernels)[name].iter().sum();

    let table = scene.run(&["rocmtop", "--summary", "csv", "r"]).stdout;
    let mut table = csv::Reader::from_reader(table.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        table.deserialize().map(Result::unwrap).collect();
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    assert_eq!(
        [&row(name)["kind"], &row(name)["calls"], &row(name)["total_ns"]],
        ["kernel", "36", &total_ns.to_string()]
    );
    assert_eq!([&row("hipLaunchKernel")["kind"], &row("hipLaunchKernel")["domain"]], ["api", "hip"]);
    assert_eq!([&row("HostToDevice")["kind"], &row("HostToDevice")["bytes"]], ["copy", "3145728"]);

    // Without a terminal, this is also what plain `rocmtop FILE` prints.
    let rpt = scene.run(&["rocmtop", "r"]).stdout;
    assert_eq!(scene.run(&["rocmtop", "--summary", "rpt", "r"]).stdout, rpt);
    let share = |ns: u64| 100.0 * ns as f64 / number(&figures["span_ns"]) as f64;
    assert!(rpt.contains(&format!("records  {:6.2}% busy\n", share(number(&figures["busy_ns"])))), "{rpt}");
    assert!(
        rpt.contains(&format!("\n{:13.2}% {:10.1}       36 ", share(total_ns), total_ns as f64 / 1e3)),
        "{rpt}"
    );
}

#[test]
fn the_report_follows_the_programs_output_unless_it_has_a_file() {
    let mut scene = Scene::any();
    let script = format!("echo $$; exec {} plain", scene.program("workloads"));
    let together = scene.run(&["rocmtop", "--", "sh", "-c", &script]);
    assert!(together.succeeded().stdout.lines().nth(1).unwrap().starts_with("ROI_START: GPU0"));

    let apart =
        scene.set("RANK", "7").run(&["rocmtop", "--summary-file", "%r-%p-%h.txt", "--", "sh", "-c", &script]);
    let name =
        format!("7-{}-{}.txt", apart.succeeded().stdout.trim(), scene.run(&["uname", "-n"]).stdout.trim());
    assert!(fs::read_to_string(scene.path(&name)).unwrap().starts_with("ROI_START"));
}

#[test]
fn exit_statuses() {
    let scene = Scene::any();
    scene.run(&["rocmtop", "--", "no-such-program"]).failed_with(127, "cannot start no-such-program");
    scene.run(&["rocmtop", "--", "/etc/passwd"]).failed_with(126, "cannot start /etc/passwd");
    scene.run(&["rocmtop", "--no-such-flag"]).failed_with(2, "unexpected argument");
    scene.run(&["rocmtop", "--summary-file", "no/such/place", "--", "true"]).failed_with(2, "cannot write");
    assert_eq!(scene.run(&["rocmtop", "--", "sh", "-c", "exit 3"]).status, 3);
    assert_eq!(scene.run(&["rocmtop", "--", "sh", "-c", "kill -SEGV $$"]).status, 139);
}

#[test]
fn the_demo_needs_no_gpu_and_is_labelled() {
    let mut scene = Scene::any();
    let summary = scene.unset("LD_PRELOAD").run(&["rocmtop", "--demo", "--summary", "json"]).json();
    assert_warns(&summary, "DEMO");
    // It was recorded with 600 steps.
    assert_eq!(named(&summary, "kernels", "adam_update(float*)")["calls"], 600);
    assert!(
        summary["verdict"].as_str().unwrap().contains("log_progress (slow_training.hip:"),
        "{}",
        summary["verdict"]
    );
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn doctor_runs_a_dispatch_through_the_probe() {
    // rocmtop's own C library is too old to load Debian's ROCm.
    let mut scene = Scene::on(Runtime::rocm_6_3().unwrap());
    let prefix = scene.runtime.prefix.clone();
    let doctor = scene.set("ROCM_PATH", prefix).set("VGPU_COUNT", "2").run(&["rocmtop", "doctor"]);
    // The dispatch runs a second time, to look for the SDK.
    let kernels = of_kind(&scene.device_log(), "kernel").len() / 2;
    assert!(kernels > 0, "{doctor:?}");
    assert!(doctor.succeeded().stdout.contains(&format!("the probe timed {kernels} kernels")), "{doctor:?}");
    assert!(doctor.stdout.contains("gfx90a, gfx90a"));
}

/// The device stalls after each signal, and only timing gives these kernels one.
#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn doctor_finds_what_a_signal_costs_the_device() {
    let mut scene = Scene::on(Runtime::rocm_6_3().unwrap());
    let prefix = scene.runtime.prefix.clone();
    scene.set("ROCM_PATH", prefix).set("VGPU_SIGNAL_NS", "20000").unset("VGPU_LOG");
    let doctor = scene.run(&["rocmtop", "doctor", "--overhead"]);
    let row =
        doctor.succeeded().stdout.lines().find_map(|line| line.strip_prefix("to launch and run it")).unwrap();
    let watched = row.split_whitespace().nth(1).unwrap();
    assert!(
        watched.ends_with("ms") || watched.trim_end_matches("µs").parse::<f64>().unwrap() >= 20.0,
        "{doctor:?}"
    );
}

#[test]
fn rocmtop_inside_rocmtop_counts_once() {
    on_each_runtime(|scene| {
        let inner = [
            Scene::rocmtop_path().to_str().unwrap(),
            "--summary",
            "json",
            "--",
            &scene.program("workloads"),
            "plain",
        ];
        assert_exact(&scene.profile_with(&[], &inner).1.json(), &scene.device_log());
    });
}

#[test]
fn completions_work_in_bash_and_the_manual_page_has_every_option() {
    let scene = Scene::any();
    scene.write("completions", &scene.run(&["rocmtop", "completions", "bash"]).succeeded().stdout);
    let ask = ". ./completions; COMP_WORDS=(rocmtop --prom); COMP_CWORD=1; _rocmtop rocmtop --prom rocmtop; echo $COMPREPLY";
    assert_eq!(scene.run(&["bash", "-c", ask]).stdout, "--prometheus\n");
    let page = scene.run(&["rocmtop", "man"]).succeeded().stdout.replace("\\-", "-");
    for words in ["--help-all", "export --help", "diff --help", "env --help", "doctor --help"] {
        let command: Vec<&str> = ["rocmtop"].into_iter().chain(words.split(' ')).collect();
        let help = scene.run(&command).stdout;
        let options =
            help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split([' ', '[']).next());
        let options: Vec<_> = options.collect();
        assert!(!options.is_empty());
        for option in options {
            assert!(page.contains(&format!("--{option}")), "{option}");
        }
    }
}

#[test]
fn help_fits_one_page_and_leads_to_every_option() {
    let scene = Scene::any();
    for (option, most_lines) in [("-h", 24), ("--help", 40)] {
        let help = scene.run(&["rocmtop", option]).succeeded().stdout.clone();
        assert!(help.lines().count() <= most_lines && help.lines().all(|line| line.len() < 80), "{help}");
        assert!(help.find("Examples:").unwrap() < help.find("options:").unwrap(), "{help}");
        assert!(help.contains("rocmtop --help-all") && !help.contains("--prometheus"), "{help}");
    }
    assert!(scene.run(&["rocmtop", "--help-all"]).succeeded().stdout.contains("--prometheus <ADDR>"));
    assert!(scene.run(&["rocmtop", "diff", "-h"]).succeeded().stdout.contains("--fail-above"));
    assert_eq!(
        scene.run(&["rocmtop", "--", "sh", "-c", "exit $#", "sh", "--help", "-h", "--help-all"]).status,
        3
    );
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let scene = Scene::any();
    let trace = "Kernel_Name,Start_Timestamp,End_Timestamp\nscale,1000,1900\n";
    fs::create_dir(scene.path("traces")).unwrap();
    scene.write("traces/in.csv", trace);
    fs::hard_link(scene.path("traces/in.csv"), scene.path("linked")).unwrap();
    fs::copy(rocmtop_testbed::repository().join("assets/demo.rocmtop"), scene.path("kept.rocmtop")).unwrap();
    for command in [
        "rocmtop --summary-file kept.rocmtop traces/in.csv",
        "rocmtop --summary-file traces/in.csv traces/in.csv",
        "rocmtop --summary-file linked traces/in.csv",
        "rocmtop --summary-file traces/in.csv traces",
        "rocmtop --summary-file linked - < traces/in.csv",
        "rocmtop --summary-file linked -- cat traces/in.csv",
        "rocmtop --record same --summary-file ./same -- true",
        "rocmtop thread-trace --summary-file linked traces/in.csv",
    ] {
        let command = command.replacen("rocmtop", Scene::rocmtop_path().to_str().unwrap(), 1);
        scene.run(&["sh", "-c", &command]).failed_with(2, "give --summary-file another path");
    }
    let export = ["rocmtop", "export", "--force", "--format", "chrome", "-o", "linked", "traces/in.csv"];
    scene.run(&export).failed_with(2, "one of the inputs");
    assert_eq!(scene.text("traces/in.csv"), trace);

    // A report may lie among the traces, and be written again.
    for _ in 0..2 {
        scene.run(&["rocmtop", "--summary", "json", "--summary-file", "traces/report", "traces"]).succeeded();
    }
    let printed = scene.run(&["rocmtop", "--summary", "json", "--summary-file", "-", "traces/in.csv"]).json();
    assert_eq!(printed["kernels"][0]["total_ns"], 900);
    assert!(!scene.path("-").exists());
}

#[test]
fn a_slip_on_the_command_line_is_explained_before_anything_runs() {
    let scene = Scene::any();
    scene.write("trace.csv", "Kernel_Name,Start_Timestamp,End_Timestamp\nscale,1000,1900\n");
    for (words, advice) in [
        ("--counters trace.csv", "rocmtop trace.csv"),
        ("--summary json touch ran --lr 3", "rocmtop --summary=json -- touch ran --lr 3"),
        ("--summary yaml -- touch ran", "takes rpt-style, json, csv, why, folded or folded-idle"),
        ("--summary yaml", "takes rpt-style, json, csv, why, folded or folded-idle"),
        ("--record r.ctf.gz -- touch ran", "cannot be piped or gzipped"),
    ] {
        let command: Vec<&str> = ["rocmtop"].into_iter().chain(words.split(' ')).collect();
        scene.run(&command).failed_with(2, advice);
    }
    assert!(!scene.path("ran").exists());
    let with_file = scene.run(&["rocmtop", "--duty", "5%", "trace.csv"]);
    assert!(with_file.succeeded().stderr.contains("--duty has no effect"));
    let unrecorded = scene.run(&["rocmtop", "--summary", "json", "--format", "chrome", "--", "true"]);
    assert!(unrecorded.succeeded().stderr.contains("--format has no effect"));
}
