//! Traces that other tools recorded on AMD GPUs. The figures come from a separate script with exact arithmetic.

use std::process::Command;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, Terminal, required_trace};
use rocmtop_recorder::export::Format;
use rocmtop_testbed::run;
use serde_json::{Value, json};

/// Each trace has its number of kernels, their total time, the busy time and the span.
const FIGURES: [(&str, [u64; 4]); 5] = [
    ("908_results.json.gz", [43_915, 4_441_741_378, 4_233_112_334, 15_122_023_494]),
    ("Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz", [1_516, 43_062_042, 43_062_042, 47_085_800]),
    ("sglang_Qwen3-8B_decode.json.gz", [555, 9_765_437, 9_759_749, 473_741_290]),
    ("mytrace.rpd.gz", [8_948, 407_137_675, 407_137_122, 451_239_199]),
    ("kernel_trace.csv", [9, 96_160, 96_160, 144_400]),
];

fn figures(summary: &Value) -> [u64; 4] {
    assert_eq!(list(summary, "gpus").len(), 1);
    [
        sum(summary, "kernels", "calls"),
        sum(summary, "kernels", "total_ns"),
        sum(summary, "gpus", "busy_ns"),
        sum(summary, "gpus", "span_ns"),
    ]
}

fn content(name: &str) -> String {
    run(Command::new("gzip").arg("-dcf").arg(required_trace(name))).unwrap()
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn each_has_its_figures_and_keeps_them_in_every_export() {
    for (name, expected) in FIGURES {
        let scene = Scene::any();
        let path = required_trace(name);
        let summary = scene.read(&[&path]);
        assert_eq!(figures(&summary), expected, "{name}");
        assert_eq!(summary["warnings"], json!([]), "{name}");
        assert_eq!(summary["complete"], true, "{name}");
        let mangled: Vec<_> = list(&summary, "kernels")
            .iter()
            .map(|kernel| kernel["name"].as_str().unwrap())
            .filter(|name| name.starts_with("_Z"))
            .collect();
        assert!(mangled.is_empty(), "{mangled:?}");
        let piped = format!("gzip -dcf {path} | {} --summary json -", Scene::rocmtop_path().display());
        assert_eq!(scene.run(&["sh", "-c", &piped]).json(), summary, "{name}");
        let timings = |summary: &Value| {
            list(summary, "kernels")
                .iter()
                .map(|kernel| json!([kernel["name"], kernel["calls"], kernel["total_ns"]]))
                .collect::<Vec<_>>()
        };
        for format in Format::ALL.map(Format::name) {
            scene.run(&["rocmtop", "export", &path, "--format", format, "-o", format]).succeeded();
            let read = scene.read(&[format]);
            assert_eq!(figures(&read), expected, "{name} as {format}");
            assert_eq!(timings(&read), timings(&summary), "{name} as {format}");
        }
    }
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn rocprofv3s_other_tables_have_their_figures_and_say_what_they_lack() {
    let scene = Scene::any();
    let calls = scene.read(&[&required_trace("hip_trace.csv")]);
    let [copies, counters, markers] =
        ["memory_copy_trace.csv", "counter_collection.csv", "marker_api_trace.csv"]
            .map(|name| scene.read(&[&required_trace(name)]));
    let totals = |summary: &Value, list: &str| (sum(summary, list, "calls"), sum(summary, list, "total_ns"));
    assert_eq!(totals(&calls, "api"), (17, 476_345_901));
    assert_eq!(totals(&copies, "copies"), (4, 329_162));
    assert_eq!(totals(&counters, "kernels"), (4, 196_900));
    // Each of the four kernels has a row of its own.
    let waves = list(&counters, "counters")
        .iter()
        .map(|row| json!([row["name"], row["samples"], row["mean"], row["max"]]));
    assert_eq!(Vec::from_iter(waves), vec![json!(["SQ_WAVES", 1, 16_384.0, 16_384.0]); 4]);
    assert_eq!(sum(&markers, "ranges", "calls"), 3);
    let chrome = scene
        .run(&["rocmtop", "export", &required_trace("marker_api_trace.csv"), "--format", "chrome", "-o", "-"])
        .json();
    assert_eq!(list(&chrome, "traceEvents").iter().filter(|event| event["ph"] == "i").count(), 2);
    for unknown in
        [&copies["copies"][0]["bytes"], &copies["processes"][0]["pid"], &markers["ranges"][0]["gpu_ns"]]
    {
        assert_eq!(*unknown, Value::Null);
    }
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn kernels_are_linked_to_pytorchs_ranges_and_shown_on_the_screen() {
    let scene = Scene::any();
    let text = content(FIGURES[1].0);
    let trace: Value = serde_json::from_str(&text).unwrap();
    let of = |category: &'static str| {
        list(&trace, "traceEvents").iter().filter(move |event| event["cat"] == category)
    };
    let step = of("user_annotation").next().unwrap();
    let micros = |value: &Value| value.as_f64().unwrap();
    let inside = of("cuda_runtime")
        .filter(|call| (0.0..micros(&step["dur"])).contains(&(micros(&call["ts"]) - micros(&step["ts"]))));
    let launches: std::collections::BTreeSet<_> =
        inside.map(|call| number(&call["args"]["correlation"])).collect();
    let launched = of("kernel").filter(|kernel| launches.contains(&number(&kernel["args"]["correlation"])));
    let expected: u64 = launched.map(|kernel| (micros(&kernel["dur"]) * 1e3).round() as u64).sum();

    let path = required_trace(FIGURES[1].0);
    let summary = scene.read(&["--step", "ProfilerStep", &path]);
    assert_eq!([&summary["ranges"][0]["gpu_ns"], &summary["steps"]["kernel_ns"]], [expected; 2]);
    // The step begins while earlier work still runs, which is not idle time.
    assert!(number(&summary["steps"]["idle_ns"]).abs_diff(47_085_800 - 43_062_042) < 200_000);
    assert_eq!(sum(&scene.read(&["--range", "ProfilerStep", &path]), "kernels", "total_ns"), expected);
    Terminal::open(&scene, (80, 24), &[&path]).wait_for(&["busy", "91.5%"]);
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn a_csv_gives_the_same_after_a_spreadsheet_or_says_why_not() {
    let scene = Scene::any();
    let text = content("kernel_trace.csv");
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let mut rows: Vec<Vec<String>> =
        reader.records().map(|row| row.unwrap().iter().map(String::from).rev().collect()).collect();
    for name in &mut rows[0] {
        *name = name.to_uppercase().replace('_', " ");
    }
    rows[1..].reverse();
    let mut lines: Vec<_> = rows.iter().map(|row| row.join(";")).collect();
    lines.splice(4..4, [";".repeat(21), "epoch 3, loss 0.25".into(), String::new()]);
    lines.push(format!("Total{}9;9{}", ";".repeat(11), ";".repeat(9)));
    let saved = format!("\u{feff}Kernels of Tuesday's run;;;\r\n;;;\r\n{}\r\n", lines.join("\r\n"));
    scene.write("clean", &text);
    scene.write("saved", &saved);
    scene.write(
        "utf16",
        saved.replace(';', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    for name in ["saved", "utf16"] {
        assert_eq!(scene.read(&[name]), scene.read(&["clean"]), "{name}");
    }

    scene.write("rounded", text.replace("1550151853064037,1550151853075237", "1.55E+15,1.55E+15"));
    scene
        .run(&["rocmtop", "rounded"])
        .failed_with(2, "line 3 has the timestamp 1.55E+15, which a spreadsheet has rounded");
    scene.write("padded", text.replace("7,", "000,"));
    assert_warns(&scene.read(&["padded"]), "15th digit");
    scene.write(
        "backwards",
        text.replace("1550151853029637,1550151853042437", "1550151853042437,1550151853029637"),
    );
    let backwards = scene.read(&["backwards"]);
    assert_warns(&backwards, "1 record whose end is before its start");
    assert_eq!(&figures(&backwards)[..2], &[8, 96_160 - 12_800][..]);
    assert_eq!(backwards["lost_events"], 1);
    assert_eq!(backwards["complete"], false);
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn json_may_be_unclosed_reordered_or_mixed_with_output() {
    let scene = Scene::any();
    let text = content(FIGURES[2].0);
    let events = text.split_once("\"traceEvents\": ").unwrap().1.rsplit_once(']').unwrap().0;
    let mut lines: Vec<_> =
        events[2..].split(", {\"ph\"").skip(1).map(|event| format!("{{\"ph\"{event},")).collect();
    lines.reverse();
    lines.splice(700..700, ["[INFO] step 3 \"done".into(), "{'loss': 0.25}".into()]);
    scene.write(
        "killed",
        format!("\u{feff}starting\r\n[\r\n{}\r\n{{\"ph\": \"X\", \"cat\": \"ker", lines.join("\r\n")),
    );
    let killed = scene.read(&["killed"]);
    assert_warns(&killed, "its JSON is not closed");
    assert_eq!(figures(&killed), FIGURES[2].1);
    assert_eq!(killed["lost_events"], 0);

    // serde_json sorts the keys, which puts the records before the lists of their names.
    scene.write("sorted", format!("{:#}", serde_json::from_str::<Value>(&content(FIGURES[0].0)).unwrap()));
    assert_eq!(scene.read(&["sorted"]), scene.read(&[&required_trace(FIGURES[0].0)]));
    let zipped = std::fs::read(required_trace(FIGURES[0].0)).unwrap();
    scene.write("cut.gz", &zipped[..zipped.len() - 100_000]);
    let cut = scene.read(&["cut.gz"]);
    assert!(cut["complete"] == false);
    assert!((1..43_915).contains(&figures(&cut)[0]));
}

/// An operator's name, its calls that launch a kernel, and those kernels' time.
type Operator = (&'static str, u64, u64);

/// Each trace has some of its operators, and the number of all that launch kernels. A separate script followed PyTorch's
/// `External id` and rpd's `ext_callstack`, and not the times.
const OPERATORS: [(&str, [Operator; 3], usize); 3] = [
    (
        FIGURES[1].0,
        [
            ("aten::mm", 96, 8_663_617),
            ("aten::mul", 220, 4_541_288),
            ("aten::_flash_attention_forward", 24, 3_908_798),
        ],
        20,
    ),
    (
        FIGURES[2].0,
        [("aten::argmax", 1, 53_840), ("aten::_foreach_copy_", 2, 12_096), ("aten::copy_", 2, 10_333)],
        6,
    ),
    (
        FIGURES[3].0,
        [
            ("aten::_scaled_mm", 256, 205_072_858),
            ("FlashAttnVarlenFunc", 64, 56_536_800),
            ("aten::fill_", 212, 1_179_644),
        ],
        20,
    ),
];

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn operators_have_their_time_and_keep_it_in_the_exports_with_stacks() {
    for (name, expected, count) in OPERATORS {
        let (scene, path) = (Scene::any(), required_trace(name));
        let summary = scene.read(&[&path]);
        let mut operators = std::collections::BTreeMap::<&str, (u64, u64)>::new();
        for row in list(&summary, "operators") {
            let (calls, gpu_ns) = operators.entry(row["name"].as_str().unwrap()).or_default();
            (*calls, *gpu_ns) = (*calls + number(&row["calls"]), *gpu_ns + number(&row["gpu_ns"]));
        }
        assert_eq!(operators.len(), count, "{name}");
        for (operator, calls, gpu_ns) in expected {
            assert_eq!(operators[operator], (calls, gpu_ns), "{name}: {operator}");
        }
        assert_eq!(sum(&summary, "stacks", "gpu_ns"), sum(&summary, "kernels", "total_ns"), "{name}");
        for file in ["t.rocmtop", "t.pftrace", "t.db"] {
            scene.run(&["rocmtop", "export", &path, "-o", file]).succeeded();
            let read = scene.read(&[file]);
            assert!(
                ["stacks", "operators"].iter().all(|list| read[list] == summary[list]),
                "{name} as {file}"
            );
        }
    }
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn pytorchs_shapes_modules_and_functions_have_their_time() {
    let scene = Scene::any();
    let [qwen, sglang] = [1, 2].map(|index| scene.read(&[&required_trace(FIGURES[index].0)]));
    let longest = list(&qwen, "operators").iter().max_by_key(|row| number(&row["gpu_ns"])).unwrap();
    assert_eq!(
        json!([longest["name"], longest["shapes"], longest["dtypes"], longest["gpu_ns"]]),
        json!(["aten::mm", [[8944, 1024], [1024, 2816]], ["bfloat16", "bfloat16"], 5_308_273])
    );
    let under = |summary: &Value, function: &str| -> u64 {
        let has_it = |stack: &&Value| list(stack, "frames").iter().any(|frame| frame["function"] == function);
        list(summary, "stacks").iter().filter(has_it).map(|stack| number(&stack["gpu_ns"])).sum()
    };
    assert_eq!(
        ["Qwen2Attention.forward", "Qwen2MLP.forward", "Linear.forward"].map(|module| under(&qwen, module)),
        [13_922_360, 9_369_811, 11_618_380]
    );
    assert_eq!(["(graph)", "replay_prepare"].map(|function| under(&sglang, function)), [9_656_404, 33_083]);
}

/// The expected figures are for one call, from the `unified_perf_summary.csv` that TraceLens keeps beside this trace.
#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
#[cfg_attr(all(rocm_chosen, not(no_public_traces)), ignore = "does not depend on the ROCm release")]
fn operators_have_the_work_that_tracelens_finds() {
    let summary = Scene::any().read(&[&required_trace(FIGURES[1].0)]);
    let operators = list(&summary, "operators");
    let find = |name: &str, shapes: &str| {
        let is_it = |row: &&Value| row["name"] == name && row["shapes"].to_string().starts_with(shapes);
        operators.iter().find(is_it).unwrap()
    };
    for (name, shapes, gigaflops, mebibytes, bound) in [
        ("aten::mm", "[[8944,1024],[1024,2816]", 51.5816, 71.0078, "compute"),
        ("aten::addmm", "[[1024],[8944,1024]", 18.7661, 36.9395, "compute"),
        ("aten::bmm", "[[1,32,1]", 3.5776e-5, 0.070492, "memory"),
        ("aten::_flash_attention_forward", "[[16,559,16,64]", 10.2394, 69.875, "memory"),
        ("aten::mul", "[[16,559,1024],[16,559,1]", 0.0091587, 69.9091, "memory"),
        ("aten::mul", "[[1024],[16,559,1024]", 0.0091587, 34.9395, "memory"),
        ("aten::copy_", "[[16,559,1024]", 0.0091587, 52.4063, "memory"),
        ("aten::pow", "[[16,559,1024]", 0.0091587, 69.875, "memory"),
        ("aten::silu", "[[16,559,2816]", 0.0251863, 96.0781, "memory"),
    ] {
        let row = find(name, shapes);
        for (field, expected) in [("flops", gigaflops * 1e9), ("bytes", mebibytes * 1_048_576.0)] {
            let found = number(&row[field]) as f64 / number(&row["calls"]) as f64;
            assert!((found / expected - 1.0).abs() < 0.001, "{field} of {row}");
        }
        assert_eq!(row["bound"], bound, "{row}");
    }
    // TraceLens finds 466.8 TFLOP/s, and AMD gives 1,307.4 for an MI300X.
    let percent = find("aten::mm", "[[8944,1024],[1024,2816]")["peak_percent"].as_f64().unwrap();
    assert!((percent - 100.0 * 466.8 / 1307.4).abs() < 0.1, "{percent}");
    assert_eq!(operators[0]["name"], "aten::_flash_attention_forward", "it has the most to win");
    assert_eq!(find("aten::cat", "")["flops"], Value::Null);
}
