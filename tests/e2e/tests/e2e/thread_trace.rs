//! Taking and saving thread traces. The virtual GPU delivers a given file as the trace.

use std::path::PathBuf;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, Terminal};

use crate::sdk::{with_sdk, with_stand_in};

fn scene() -> Scene {
    with_given_trace(with_sdk())
}

fn with_given_trace(mut scene: Scene) -> Scene {
    scene.write("given.att", (0..4096_u32).map(|index| (index * 7) as u8).collect::<Vec<_>>());
    let given = scene.path("given.att");
    scene.set("VGPU_THREAD_TRACE", given);
    scene
}

fn only_trace(scene: &Scene, directory: &str) -> PathBuf {
    let traces: Vec<_> =
        scene.path(directory).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(traces.len(), 1, "{traces:?}");
    traces[0].clone()
}

fn assert_has_data_and_code(scene: &Scene, trace: &std::path::Path, engine: u32) {
    // The real SDK puts a header of its own first.
    let saved = std::fs::read(trace.join(format!("shader_engine_{engine}.att"))).unwrap();
    let given = std::fs::read(scene.path("given.att")).unwrap();
    assert!(saved.windows(given.len() - 64).any(|part| part == &given[32..given.len() - 32]));
    let files = trace.read_dir().unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    assert!(
        files
            .into_iter()
            .any(|file| file.starts_with(b"\x7fELF") && file.windows(10).any(|part| part == b"_Z6narrowv"))
    );
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn a_chosen_dispatch_is_saved_with_its_code_and_all_seven_parameters() {
    let scene = scene();
    let parameters = "--target-cu 2 --engine-mask 0x5 --buffer-size 16MiB --simd-select 3 --counter-period 4 --counters SQ_WAVES --serialize-all";
    let line = format!(
        "rocmtop thread-trace --kernel narrow --skip 2 -o out {parameters} -- {} rounds 3",
        scene.program("sdk_user")
    );
    let finished = scene.run(&line.split(' ').collect::<Vec<_>>());
    assert!(finished.succeeded().stderr.contains("saved a thread trace"), "{finished:?}");
    assert!(finished.stderr.contains("rocprof-trace-decoder/releases"), "{finished:?}");
    let trace = only_trace(&scene, "out");
    for engine in [0, 2] {
        assert_has_data_and_code(&scene, &trace, engine);
    }
    let about = std::fs::read_to_string(trace.join("rocmtop-thread-trace.txt")).unwrap();
    let parameters = "target-cu=2 engine-mask=5 buffer-size=16777216 simd-select=3 counter-period=4 counters=SQ_WAVES serialize-all=1";
    assert!(
        about
            .starts_with(&format!("version 1\nchip gfx90a\nparameters {parameters}\nkernel _Z6narrowv.kd\n")),
        "{about}"
    );
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn the_whole_device_is_traced_and_only_a_gpu_in_use_is_saved() {
    let mut scene = scene();
    scene.set("VGPU_COUNT", "2");
    scene
        .run(&["rocmtop", "thread-trace", "--device", "--", &scene.program("sdk_user"), "rounds", "3"])
        .succeeded();
    assert_has_data_and_code(&scene, &only_trace(&scene, "rocmtop-thread-traces"), 0);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn a_trace_that_is_not_taken_says_why() {
    let scene = scene();
    for (options, reason) in [
        (&["--kernel", "gemm"][..], "no kernel matched \"gemm\""),
        (&["--kernel", "wide", "--skip", "3"], "only 3 dispatches matched"),
        (&["--trace-counters", "TCC_HIT"], "only counters of the SQ block"),
        (&["--sdk", "/no/such.so"], "cannot be loaded"),
        (&["--buffer-size", "3GiB"], "under 2GiB"),
    ] {
        scene
            .run(
                &[&["rocmtop", "thread-trace"], options, &["--", &scene.program("sdk_user"), "rounds", "3"]]
                    .concat(),
            )
            .failed_with(2, reason);
    }
    scene.write("empty/file", "");
    scene.write("newer/shader_engine_0.att", "");
    scene.write("newer/rocmtop-thread-trace.txt", "version 2\n");
    for (words, reason) in [
        (&["empty"][..], "holds no .att file"),
        (&["newer"], "use a newer rocmtop"),
        (&["given.att"], "which is not installed"),
        (&["given.att", "--decoder", "given.att"], "cannot load AMD's decoder"),
        (&["given.att", "--code-object", "a.out"], "PATH@ADDRESS"),
    ] {
        scene.run(&[&["rocmtop", "thread-trace"], words].concat()).failed_with(2, reason);
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn t_traces_the_chosen_kernel_or_names_the_flag() {
    let scene = scene();
    for (flag, answer) in [
        ("--api=hip", "launch the program with --thread-trace"),
        ("--thread-trace", "saved, and not decoded"),
    ] {
        let mut terminal =
            Terminal::open(&scene, (80, 24), &[flag, "--", &scene.program("sdk_user"), "rounds", "100000"]);
        terminal.wait_for(&["│ narrow"]);
        terminal.press("jt");
        let shown = terminal.wait_for(&[&answer[..20]]);
        assert!(!shown.contains("cannot start"), "{shown}");
        terminal.press("qs");
        terminal.exit_status();
    }
    let about =
        std::fs::read_to_string(only_trace(&scene, "rocmtop-thread-traces").join("rocmtop-thread-trace.txt"));
    assert!(about.unwrap().contains("kernel _Z6narrowv.kd"));
}

/// `ROCMTOP_CAPTURES` has, for each chip, `CHIP.att` and `CHIP.elf` from tinygrad's `profile_gemm_run_0.pkl`, engine 0.
#[test]
#[ignore = "needs AMD's decoder and real captures; see docs/testing.md"]
fn real_captures_give_their_known_counts() {
    let variable = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let mut scene = Scene::any();
    let directory = variable("ROCMTOP_CAPTURES");
    let libraries = scene.runtime.prefix.clone();
    scene.set("ROCMTOP_DECODER", variable("ROCMTOP_DECODER")).set("ROCM_PATH", libraries);
    for (chip, address, counts) in [
        ("gfx950", "0x200002006000", [4, 232, 64]),
        ("gfx1100", "0x200001006000", [5, 295, 340]),
        ("gfx1200", "0x200001006000", [8, 488, 512]),
    ] {
        let trace = format!("{directory}/{chip}.att");
        let code = format!("{directory}/{chip}.elf@{address}");
        let analysis = scene
            .run(&["rocmtop", "thread-trace", &trace, "--code-object", &code, "--summary", "json"])
            .json();
        let length = |name: &str| list(&analysis, name).len() as u64;
        assert_eq!(
            [length("waves"), sum(&analysis, "instructions", "hits"), length("occupancy")],
            counts,
            "{chip}"
        );
        assert_eq!(analysis["unresolved_hits"], 0);
    }
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on the newest ROCm")]
fn each_later_form_of_the_data_callback_is_read_and_an_unknown_version_is_refused() {
    let trace = |scene: &Scene, of: &[&str], directory: &str| {
        let program =
            ["-o", directory, "--engine-mask", "4", "--", &scene.program("sdk_user"), "rounds", "3"];
        scene.run(&[&["rocmtop", "thread-trace"], of, &program].concat())
    };
    for version in [10_200, 10_300, 10_400] {
        let mut scene = with_given_trace(with_stand_in(version));
        let whole = trace(&scene, &["--kernel", "narrow"], "kernel");
        assert!(!whole.succeeded().stderr.contains("buffer was full"), "{whole:?}");
        assert!(!whole.stderr.contains("newer than"), "{whole:?}");
        let cut_short = trace(scene.set("STAND_IN_BUFFER_FULL", "1"), &["--device"], "device");
        assert!(cut_short.succeeded().stderr.contains("buffer was full"), "{cut_short:?}");
        for directory in ["kernel", "device"] {
            let saved = std::fs::read(only_trace(&scene, directory).join("shader_engine_2.att")).unwrap();
            assert!(saved == std::fs::read(scene.path("given.att")).unwrap(), "{version}, {directory}");
        }
    }
    let refused = trace(&with_stand_in(10_500), &["--device"], "none");
    assert!(refused.stderr.contains("takes rocprofiler-sdk 1.0 to 1.4"), "{refused:?}");
}
