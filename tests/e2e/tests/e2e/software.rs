//! Other people's programs, each run with no tool and under rocmtop. Four are also captured and replayed.
//!
//! `cargo xtask real-software` runs the tests that are ignored here.

use std::process::Command;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Finished, Scene, wait_until};
use rocmtop_testbed::software::{System, python_with};
use rocmtop_testbed::{blas, repository, run};
use serde_json::{Value, json};

use crate::dying::{assert_leads_with, borrowed, has_line, place};
use crate::late_start::assert_is_joined_exactly;

const ENDLESS: &str = "1000000000";
const JAX: [&str; 4] = ["jax==0.9.1", "jaxlib==0.9.1", "jax-rocm7-plugin==0.9.1", "jax-rocm7-pjrt==0.9.1"];

fn inside(system: &System) -> Scene {
    let mut scene = Scene::any();
    scene.wrapper = system.entrance().unwrap();
    scene.set("PATH", "/usr/bin").set("ROCM_PATH", "/usr");
    scene.set("NCCL_SOCKET_IFNAME", "lo");
    scene
}

fn source(name: &str) -> String {
    repository().join("tests/programs/software").join(name).display().to_string()
}

fn python(environment: &str, requirements: &[&str]) -> String {
    python_with(environment, requirements).unwrap().display().to_string()
}

/// Says whether a program prints times, which differ from run to run.
#[derive(Clone, Copy, PartialEq)]
enum Prints {
    Results,
    Times,
}

fn comparable(finished: &Finished, prints: Prints) -> [Vec<String>; 2] {
    let lines = |text: &str, keeps_digits: bool| {
        // rocBLAS and XLA print these lines only if their start was slow.
        let lines =
            text.lines().filter(|line| !line.starts_with("rocBLAS info") && !line.contains("rendezvous.cc"));
        let kept =
            |line: &str| line.chars().filter(|letter| keeps_digits || letter.is_alphabetic()).collect();
        lines.map(kept).filter(|line: &String| !line.is_empty()).collect()
    };
    [lines(&finished.stdout, prints == Prints::Results), lines(&finished.stderr, false)]
}

/// Lists the kernels and copies of the last run. Threads and queues may take turns differently, so the list is sorted.
fn work_done(scene: &Scene) -> Vec<(u32, String, u64)> {
    let log = scene.device_log().into_iter().filter(|work| ["kernel", "copy"].contains(&&*work.kind));
    let mut done: Vec<_> = log.map(|work| (work.gpu, work.name, work.bytes)).collect();
    done.sort();
    done
}

/// Asserts that rocmtop changes nothing about a program and reports it exactly, `kernel` among the rest.
#[track_caller]
fn assert_unchanged_and_exact(scene: &Scene, program: &[&str], prints: Prints, kernel: &str) -> Value {
    let bare = scene.run(program);
    bare.succeeded();
    let bare_work = work_done(scene);
    let (summary, watched) = scene.profile_with(&[], program);
    assert_eq!(comparable(watched.succeeded(), prints), comparable(&bare, prints));
    assert_eq!(work_done(scene), bare_work);

    assert_kernel_figures_match(&summary, &scene.device_log());
    assert_eq!((&summary["complete"], &summary["warnings"]), (&true.into(), &Value::Array(Vec::new())));
    let names: Vec<_> = list(&summary, "kernels").iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert!(names.iter().any(|name| name.contains(kernel)), "no {kernel} in {names:?}");
    summary
}

/// Asserts that at least 95 % of the GPU's time has a stack with a frame that fits.
#[track_caller]
fn assert_gpu_time_is_under(summary: &Value, fits: impl Fn(&Value) -> bool) {
    let launching = list(summary, "stacks").iter().filter(|row| number(&row["gpu_ns"]) > 0);
    let (named, others): (Vec<_>, Vec<_>) = launching.partition(|row| list(row, "frames").iter().any(&fits));
    let (named_ns, total_ns) =
        (named.iter().map(|row| number(&row["gpu_ns"])).sum::<u64>(), sum(summary, "kernels", "total_ns"));
    assert!(
        named_ns * 100 >= total_ns * 95,
        "{named_ns} of {total_ns} ns; the other stacks are {}",
        json!(others)
    );
}

fn is_line_of(script: &str) -> impl Fn(&Value) -> bool {
    move |frame| frame["file"] == script && frame["line"].is_u64()
}

/// Lists each operator's name, shapes, types and calls.
fn operators(summary: &Value) -> Vec<Value> {
    let described = |row: &Value| json!([row["name"], row["shapes"], row["dtypes"], row["calls"]]);
    let mut rows: Vec<_> = list(summary, "operators").iter().map(described).collect();
    rows.sort_by_key(Value::to_string);
    rows
}

/// Runs rocmtop, and returns each launch with its arguments as the virtual GPU saw it, without HIP's copies and fills.
fn launches(scene: &mut Scene, options: &[&str]) -> (Vec<String>, Finished) {
    scene.write("arguments", "");
    let finished = scene.set("VGPU_ARGUMENTS", "arguments").run(&[&["rocmtop"], options].concat());
    let seen = scene.text("arguments");
    (seen.lines().filter(|line| !line.starts_with("__amd_rocclr_")).map(String::from).collect(), finished)
}

/// Asserts that a replay gives every kernel the bytes that the program gave it.
#[track_caller]
fn assert_replayed(scene: &mut Scene, program: &[&str]) {
    let (mut original, captured) = launches(scene, &[&["capture", "--"], program].concat());
    // JAX frees its host buffers from host functions, which no capture holds.
    let only_host_functions =
        |line: &str| line.contains("differ: hipLaunchHostFunc") && line.matches('×').count() == 1;
    let mut missed = captured.succeeded().stderr.lines().filter(|line| line.contains("not captured"));
    assert!(missed.all(only_host_functions), "{captured:?}");
    let (mut replayed, finished) = launches(scene, &["replay", "capture.db"]);
    finished.succeeded();
    assert!(original.iter().any(|launch| launch.split('\t').count() > 3), "no launch has arguments");
    original.sort();
    replayed.sort();
    assert_eq!(replayed, original);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "brings its own ROCm")]
fn rccl() {
    let mut scene = inside(&System::RCCL);
    let program = [&*python("plain", &["pip"]), &source("rccl_all_reduce.py")];
    let summary =
        assert_unchanged_and_exact(scene.set("VGPU_COUNT", "2"), &program, Prints::Results, "ncclDevKernel");
    let collectives = list(&summary, "kernels").iter().filter(|row| row["name"].to_string().contains("nccl"));
    assert_eq!(collectives.map(|row| number(&row["calls"])).sum::<u64>(), 20);

    // The two GPUs are two ranks, though one thread calls for both in one group.
    let [row] = list(&summary, "collectives") else { panic!("{}", summary["collectives"]) };
    let fields = ["operation", "dtype", "ranks", "calls", "timed_calls", "bytes"].map(|field| &row[field]);
    assert_eq!(json!(fields), json!(["AllReduce", "float32", 2, 10, 10, 10 << 18]));
    let log = scene.device_log();
    let on_gpu = |gpu| log.iter().filter(move |work| work.gpu == gpu && work.name.contains("nccl"));
    let least_ns = [0, 1]
        .map(|gpu| on_gpu(gpu).map(|work| work.end - work.start).sum::<u64>())
        .into_iter()
        .min()
        .unwrap();
    assert_eq!(number(&row["total_ns"]), least_ns);
    assert_eq!(row["bus_bytes_per_second"], f64::from(10 << 18) * 1e9 / least_ns as f64);
    assert_eq!(
        list(&summary["communicators"][0], "members")
            .iter()
            .map(|member| &member["called"])
            .collect::<Vec<_>>(),
        [10, 10]
    );
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "brings its own ROCm")]
fn rccl_in_a_graph_counts_in_every_replay() {
    const REPLAYS: usize = 200;
    let mut scene = inside(&System::RCCL);
    let program =
        [&*python("plain", &["pip"]), &source("rccl_all_reduce.py"), "1", "2", &REPLAYS.to_string()];
    let summary = scene.set("VGPU_COUNT", "2").profile(&program);
    let log = scene.device_log();
    for (place_in_graph, bytes) in [(0, 128 << 10), (1, 64 << 10)] {
        let row = list(&summary, "collectives").iter().find(|row| row["bytes_per_call"] == bytes).unwrap();
        let on_gpu = |gpu| {
            let collectives = log.iter().filter(|work| work.gpu == gpu && work.name.contains("nccl"));
            // The first was launched before the capture.
            collectives.skip(1 + place_in_graph).step_by(2).map(|work| work.end - work.start).sum::<u64>()
        };
        assert_eq!(
            json!(["calls", "timed_calls", "total_ns"].map(|field| &row[field])),
            json!([REPLAYS, REPLAYS, on_gpu(0).min(on_gpu(1))])
        );
    }
    // The burst has made the stacks of the replays a sample, which must not make their count one.
    let is_of_replay = |row: &&Value| list(row, "frames").iter().any(|frame| frame["function"] == "(graph)");
    assert!(list(&summary, "stacks").iter().filter(is_of_replay).any(|row| row["estimated"] == true));
}

#[test]
#[ignore = "`cargo xtask real-software` runs it"]
fn rccl_with_different_sizes_in_one_collective() {
    const SCRIPT: &str = "tests/programs/software/rccl_sizes.py";
    let mut scene = inside(&System::RCCL);
    let summary =
        scene.set("VGPU_COUNT", "2").profile(&[&python("plain", &["pip"]), &source("rccl_sizes.py")]);
    let sides = [
        format!("calls AllReduce of 2.00KiB float32 in <module> {}", place(SCRIPT, "short batch")),
        format!("calls AllReduce of 4.00KiB float32 in <module> {}", place(SCRIPT, "whole batch")),
    ];
    assert_leads_with(&summary, "collective_mismatch", &borrowed(&sides));
}

#[test]
#[ignore = "`cargo xtask real-software` runs it"]
fn rccl_hangs_in_a_graph_on_two_hosts() {
    let mut scene = inside(&System::RCCL);
    scene.set("VGPU_COUNT", "2").set("VGPU_COLLECTIVES", ".").set("NCCL_P2P_DISABLE", "1");
    // Each rank has a host name of its own. RCCL is told that they still share memory.
    scene.set("NCCL_HOSTID", "one");
    let rank = format!("{} {}", python("plain", &["pip"]), source("rccl_graph.py"));
    let ranks = format!("RANK=0 {rank} & RANK=1 {rank}; wait");
    let job = scene.start(&["rocmtop", "--headless", "--", "sh", "-c", &ranks]);
    job.wait_for("in the last replay");
    let live = wait_until("the missing rank", || {
        Some(scene.read(&["--attach", "rocmtop"])).filter(|live| live["findings"][0]["id"] == "rank_missing")
    });
    scene.write("end", "");
    assert_leads_with(&live, "rank_missing", &["Waiting for rank 1"]);
    assert!(has_line(&live["findings"][0]["frames"], "tests/programs/software/rccl_graph.py", "stops"));
    let [world] = list(&live, "communicators") else { panic!("{}", live["communicators"]) };
    let members = list(world, "members").iter().map(|member| json!([member["host"], member["called"]]));
    assert_eq!(Vec::from_iter(members), [json!(["node0", 2]), json!(["node1", 2])]);
}

#[test]
#[ignore = "it takes a minute; `cargo xtask real-software` runs it"]
fn rccl_names_the_rank_that_is_late_then_missing_and_then_in_the_wrong_collective() {
    const NATIVE: &str = "tests/programs/software/rccl_rank.cpp";
    const SCRIPT: &str = "tests/programs/software/rccl_rank.py";
    let mut scene = inside(&System::RCCL);
    let usr = System::RCCL.root().unwrap().join("usr");
    let mut compiler = Command::new("c++");
    compiler.args(["-g", "-D__HIP_PLATFORM_AMD__", "-pthread", "-idirafter"]).arg(usr.join("include"));
    compiler.arg("-I").arg(repository().join("assets/examples")).arg(repository().join(NATIVE));
    compiler.args(["librccl.so", "libamdhip64.so"].map(|name| usr.join("lib/x86_64-linux-gnu").join(name)));
    run(compiler.args(["-Wl,--allow-shlib-undefined,-z,now", "-o"]).arg(scene.path("rank"))).unwrap();
    scene.set("VGPU_COUNT", "2").set("VGPU_COLLECTIVES", ".").set("NCCL_P2P_DISABLE", "1");
    let ranks =
        format!("RANK=0 ./rank & RANK=1 {} {}; wait", python("plain", &["pip"]), source("rccl_rank.py"));
    let report = ["--summary", "json", "--summary-file", "summary.json", "--record", "run.rocmtop"];
    let mut job = scene.start(&[&["rocmtop"], &report[..], &["--", "sh", "-c", &ranks]].concat());
    job.wait_for("in the last all-reduce");
    let await_finding = |id: &str| {
        wait_until(id, || {
            Some(scene.read(&["--attach", "rocmtop"])).filter(|live| live["findings"][0]["id"] == id)
        })
    };

    let missing = await_finding("rank_missing");
    let parts =
        ["Waiting for rank 1", "collective 21 (AllReduce of 256KiB float32)", "rank 1 is in wait_for"];
    assert_leads_with(&missing, "rank_missing", &parts);
    assert!(has_line(&missing["findings"][0]["frames"], SCRIPT, "loads"));
    assert!(has_line(&missing["findings"][0]["details"][0]["frames"], NATIVE, "reduces"));
    let world = list(&missing, "communicators").iter().find(|row| row["members"][0]["called"] == 21).unwrap();
    let log = scene.device_log();
    let waited_ns = |gpu| {
        log.iter()
            .filter(|work| work.gpu == gpu && work.name.contains("nccl"))
            .map(|work| work.end - work.start)
            .sum::<u64>()
    };
    // Rank 1 sleeps before each all-reduce, and rank 0's kernels spin meanwhile. The log has an all-gather too.
    let (kept_waiting_ns, spun_ns) =
        (number(&world["members"][1]["kept_waiting_ns"]), waited_ns(0) - waited_ns(1));
    assert!(kept_waiting_ns.abs_diff(spun_ns) < spun_ns / 2, "{world} for {spun_ns}");
    assert_eq!(world["members"][0]["kept_waiting_ns"], 0);

    scene.write("go", "");
    await_finding("collective_mismatch");
    scene.write("abort", "");
    job.finish();
    let sides = [
        format!("rank 1 calls AllGather of 512KiB float32 in <module> {}", place(SCRIPT, "gathers")),
        format!("rank 0 calls AllReduce of 256KiB float32 in main {}", place(NATIVE, "reduces")),
    ];
    for summary in [serde_json::from_str(&scene.text("summary.json")).unwrap(), scene.read(&["run.rocmtop"])]
    {
        assert_leads_with(&summary, "collective_mismatch", &borrowed(&sides));
    }
}

#[test]
#[ignore = "it takes a minute; `cargo xtask real-software` runs it"]
fn rccl_is_joined_on_four_ranks() {
    let mut scene = inside(&System::RCCL);
    let program = [&*python("plain", &["pip"]), &source("rccl_all_reduce.py"), ENDLESS, "4"];
    assert_is_joined_exactly(scene.set("VGPU_COUNT", "4"), &program, "ncclDevKernel");
}

#[test]
#[ignore = "it unpacks 7 GB; `cargo xtask real-software` runs it"]
fn llama_cpp_is_joined() {
    let mut scene = inside(&System::SID);
    scene.run(&[&python("gguf", &["gguf==0.19.0"]), &source("tiny_llama.py"), "tiny.gguf"]).succeeded();
    let program: Vec<_> = "llama-bench -m tiny.gguf -p 0 -n 100 -r 100000 -t 1".split(' ').collect();
    assert_is_joined_exactly(&mut scene, &program, "mul_mat_vec");
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn cupy_is_joined() {
    let program = [&*python("cupy", &["cupy-rocm-7-0==14.2.0"]), &source("cupy_arrays.py"), ENDLESS];
    assert_is_joined_exactly(&mut inside(&System::LIBRARIES), &program, "cupy_sum");
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn jax_is_joined() {
    let mut scene = inside(&System::LIBRARIES);
    scene.set("XLA_PYTHON_CLIENT_PREALLOCATE", "false").set("XLA_FLAGS", "--xla_gpu_autotune_level=0");
    assert_is_joined_exactly(&mut scene, &[&python("jax", &JAX), &source("jax_steps.py"), ENDLESS], "fusion");
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "brings its own ROCm")]
fn tinygrad() {
    let mut scene = inside(&System::RCCL);
    let program = [&*python("tinygrad", &["tinygrad==0.12.0"]), &source("tinygrad_training.py")];
    assert_unchanged_and_exact(scene.set("HIP", "1"), &program, Prints::Results, "r_");
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn rocblas() {
    let mut scene = inside(&System::LIBRARIES);
    let command = "/usr/libexec/rocm/librocblas5-bench/rocblas-bench -f gemm -m 256 -n 256 -k 256 -i 5 -j 1";
    let program: Vec<_> = command.split(' ').collect();
    let summary = assert_unchanged_and_exact(&scene, &program, Prints::Times, "Cijk_");
    // One call warms up, and five are timed.
    let product = json!(["rocblas_sgemm", [[256, 256], [256, 256]], ["float32", "float32"], 6]);
    assert_eq!(operators(&summary), [product]);
    assert_replayed(&mut scene, &program);

    let (original, _) =
        launches(&mut scene, &[&["capture", "--kernel", "Cijk", "-o", "one.db", "--"], &*program].concat());
    let (replayed, finished) = launches(&mut scene, &["replay", "one.db"]);
    finished.succeeded();
    assert_eq!(replayed, original[..1]);
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn blas_calls_have_the_sizes_and_types_that_the_program_passed() {
    let mut expected = [
        ("rocblas_sgemm", json!([[32, 64], [64, 48]]), "float32", 3),
        ("rocblas_sgemm_64", json!([[33, 65], [65, 49]]), "float32", 1),
        ("rocblas_sgemm_batched", json!([[2, 34, 66], [2, 66, 50]]), "float32", 1),
        ("rocblas_dgemm_strided_batched", json!([[3, 35, 67], [3, 67, 51]]), "float64", 1),
        ("rocblas_gemm_ex", json!([[36, 68], [68, 52]]), "float16", 1),
        ("rocblas_gemm_batched_ex", json!([[4, 37, 69], [4, 69, 53]]), "bfloat16", 1),
        ("rocblas_gemm_strided_batched_ex", json!([[5, 40, 72], [5, 72, 56]]), "int8", 1),
        ("rocblas_sgemv", json!([[41, 57], [57]]), "float32", 1),
        ("rocblas_sgemv_strided_batched", json!([[6, 58, 42], [6, 42]]), "float32", 1),
        ("rocblas_cgemm", json!([[43, 75], [75, 59]]), "complex64", 1),
        ("hipblasLtMatmul", json!([[80, 112], [112, 96]]), "float16", 1),
        ("hipblasLtMatmul", json!([[7, 128, 160], [7, 160, 144]]), "float16", 1),
    ]
    .map(|(name, shapes, dtype, calls)| json!([name, shapes, [dtype, dtype], calls]));
    expected.sort_by_key(Value::to_string);

    let headers = blas::amd_headers().unwrap().display().to_string();
    let compile =
        ["hipcc", "-xc++", "-D__HIP_PLATFORM_AMD__", "-idirafter", &headers, &source("matrix_products.cpp")];
    let libraries = ["-l:librocblas.so.5", "-lhipblas", "-lhipblaslt", "-lamdhip64", "-o", "app"];
    for binding in ["-Wl,-z,lazy", "-fno-plt"] {
        let mut scene = inside(&System::LIBRARIES);
        // An error that the probe causes in hipBLASLt would be printed.
        scene.set("HIPBLASLT_LOG_LEVEL", "1");
        scene.run(&[&compile[..], &libraries, &[binding]].concat()).succeeded();
        let summary = assert_unchanged_and_exact(&scene, &["./app"], Prints::Results, "Cijk_");
        assert_eq!(operators(&summary), expected, "{binding}");
    }
}

#[test]
#[ignore = "it unpacks 7 GB; `cargo xtask real-software` runs it"]
fn llama_cpp() {
    let mut scene = inside(&System::SID);
    scene.run(&[&python("gguf", &["gguf==0.19.0"]), &source("tiny_llama.py"), "tiny.gguf"]).succeeded();
    let program: Vec<_> = "llama-bench -m tiny.gguf -p 32 -n 4 -r 1 -t 1".split(' ').collect();
    let summary = assert_unchanged_and_exact(&scene, &program, Prints::Times, "mul_mat_vec");
    assert_gpu_time_is_under(&summary, |frame| {
        let function = frame["function"].as_str().unwrap_or_default();
        frame["kind"] == "native" && (function.starts_with("llama_") || function.starts_with("ggml_"))
    });
    assert_replayed(&mut scene, &program);
}

#[test]
#[ignore = "it unpacks 7 GB; `cargo xtask real-software` runs it"]
fn llama_cpps_steps_are_its_tokens() {
    let scene = inside(&System::SID);
    scene.run(&[&python("gguf", &["gguf==0.19.0"]), &source("tiny_llama.py"), "tiny.gguf"]).succeeded();
    let program: Vec<_> = "llama-bench -m tiny.gguf -p 32 -n 100 -r 1 -t 1".split(' ').collect();
    let steady = &scene.profile(&program)["steady"];
    // One more token warms up, and on a busy machine more of them are slow.
    assert!((50..=101).contains(&number(&steady["steps"])), "{steady}");
    assert_eq!(number(&steady["decoding"]["token_ns"]), number(&steady["step_ns"]));
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn opencl() {
    let mut scene = inside(&System::LIBRARIES);
    scene.set("OCL_ICD_VENDORS", System::LIBRARIES.root().unwrap().join("etc/OpenCL/vendors"));
    scene.set("VGPU_NS_PER_GROUP", "10");
    assert_unchanged_and_exact(&scene, &["clpeak", "--kernel-latency"], Prints::Times, "global_bandwidth");
}

#[test]
#[ignore = "it unpacks 7 GB; `cargo xtask real-software` runs it"]
fn openmp() {
    let scene = inside(&System::SID);
    let offload = ["-fopenmp", "-foffload=amdgcn-amdhsa", "-foffload-options=-march=gfx90a"];
    scene
        .run(&[&["gcc-15", "-O2", &source("openmp_offload.c"), "-o", "app"], &offload[..]].concat())
        .succeeded();
    let summary = assert_unchanged_and_exact(&scene, &["./app"], Prints::Results, "main._omp_fn.0");
    named(&summary, "api", "hsa_memory_copy");
    let refused = scene.run(&["rocmtop", "capture", "--", "./app"]);
    assert!(refused.stderr.contains("HIP") && !scene.path("capture.db").exists(), "{refused:?}");
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn cupy() {
    let mut scene = inside(&System::LIBRARIES);
    let program = [&*python("cupy", &["cupy-rocm-7-0==14.2.0"]), &source("cupy_arrays.py")];
    let summary = assert_unchanged_and_exact(&scene, &program, Prints::Results, "cupy_sum");
    assert_gpu_time_is_under(&summary, is_line_of(program[1]));
    assert_replayed(&mut scene, &program);
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn jax() {
    let mut scene = inside(&System::LIBRARIES);
    // The autotuner aborts on this HIP, which does not find one of its kernels. It would also choose by measured times.
    scene.set("XLA_PYTHON_CLIENT_PREALLOCATE", "false").set("XLA_FLAGS", "--xla_gpu_autotune_level=0");
    let program = [&*python("jax", &JAX), &source("jax_steps.py")];
    let summary = assert_unchanged_and_exact(scene.set("VGPU_COUNT", "2"), &program, Prints::Results, "nccl");
    named(&summary, "api", "hipGraphLaunch");
    // On two GPUs, RCCL's and XLA's own threads launch most of the work, and have no line of the script.
    assert_gpu_time_is_under(&summary, |frame| frame["library"].is_string());
    assert_replayed(scene.set("VGPU_COUNT", "1"), &program);
    let (steps, _) = scene.profile_with(&["--steady"], &[program[0], program[1], "40"]);
    assert_gpu_time_is_under(&steps, is_line_of(program[1]));
}

#[test]
#[ignore = "it unpacks 6 GB; `cargo xtask real-software` runs it"]
fn triton() {
    let scene = inside(&System::LIBRARIES);
    let program =
        [&*python("triton", &["triton==3.6.0", "hip-python==7.2.2.562.43"]), &source("triton_add.py")];
    assert_unchanged_and_exact(&scene, &program, Prints::Results, "add_one");
}
