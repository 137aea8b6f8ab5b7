//! Many processes as one job.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Background, Scene, on_each_runtime, wait_until};
use rocmtop_testbed::{Build, Output};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kill;

/// Returns each rank with its number of kernels, in order.
fn kernels_by_rank(summary: &Value) -> Vec<(u64, u64)> {
    let processes = list(summary, "processes").iter();
    let mut ranks: Vec<_> =
        processes.map(|each| (number(&each["rank"]), sum(each, "kernels", "calls"))).collect();
    ranks.sort();
    ranks
}

/// Asserts that each rank has the kernels that `ranks work COUNT` runs, and that they match the log.
#[track_caller]
fn assert_whole_job(scene: &Scene, summary: &Value, ranks: u64, count: u64) {
    assert_eq!(
        kernels_by_rank(summary),
        (0..ranks).map(|rank| (rank, count * (rank + 1))).collect::<Vec<_>>()
    );
    assert_exact(summary, &scene.device_log());
}

#[test]
fn every_rank_of_open_mpi_appears() {
    let mut scene = Scene::any();
    let root = rocmtop_testbed::services().unwrap();
    let at = |path: &str| root.join(path).display().to_string();
    let libraries = at("usr/lib/x86_64-linux-gnu");
    let plugins = at("usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3");
    scene.set("VGPU_COUNT", "4").set("LD_LIBRARY_PATH", &libraries).set("OPAL_PREFIX", at("usr"));
    scene.set("OMPI_MCA_mca_base_component_path", plugins).set("OMPI_MCA_plm_rsh_agent", "/bin/false");
    scene.set("PMIX_MCA_mca_base_component_path", format!("{libraries}/pmix2/lib/pmix"));
    let mpirun = at("usr/bin/mpirun.openmpi");
    let program = scene.program("ranks");
    let summary = scene.profile(&[
        &mpirun,
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "8",
        &program,
        "work",
        "20",
    ]);
    assert_whole_job(&scene, &summary, 8, 20);
}

#[test]
fn every_rank_of_torchrun_appears() {
    let scene = Scene::any();
    let torchrun = rocmtop_testbed::pytorch().unwrap().join("bin/torchrun").display().to_string();
    let rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"];
    let workers = ["--nproc-per-node=3", "--no-python", &scene.program("ranks"), "work", "20"];
    assert_whole_job(&scene, &scene.profile(&[&[&*torchrun], &rendezvous[..], &workers].concat()), 3, 20);
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn multiprocessings_workers_are_whole_though_they_skip_exit_handlers() {
    let scene = Scene::on(rocmtop_testbed::Runtime::rocm_6_3().unwrap());
    let library = scene.build(
        Build::new("tests/programs/ranks.hip", Output::SharedLibrary).link("amdhip64").link("roctx64"),
    );
    let script = rocmtop_testbed::repository().join("tests/programs/workers.py");
    let python = crate::python();
    for method in ["fork", "spawn", "forkserver"] {
        let summary = scene.profile(&[&python, script.to_str().unwrap(), method, &library]);
        assert_whole_job(&scene, &summary, 4, 10);
    }
}

#[test]
fn a_gpu_is_the_same_under_any_mask() {
    on_each_runtime(|mut scene| {
        let masks = [
            "ROCR_VISIBLE_DEVICES=2",
            "HIP_VISIBLE_DEVICES=2",
            "ROCR_VISIBLE_DEVICES=3,2 HIP_VISIBLE_DEVICES=1",
        ];
        let program = scene.set("VGPU_COUNT", "4").program("ranks");
        let workers = (0..).zip(masks).map(|(rank, mask)| format!("RANK={rank} {mask} {program} work 20 & "));
        let summary = scene.profile(&["sh", "-c", &(workers.collect::<String>() + "wait")]);
        assert_whole_job(&scene, &summary, 3, 20);
        assert_eq!(list(&summary, "gpus").iter().map(|gpu| &gpu["index"]).collect::<Vec<_>>(), [2]);
    });
}

#[test]
#[ignore = "it needs the cores to itself, or the viewer falls behind; `cargo xtask real-software` runs it"]
fn sixty_four_processes_on_eight_gpus_add_up_exactly() {
    let mut scene = Scene::any();
    let script = format!(
        "for rank in $(seq 0 63); do RANK=$rank ROCR_VISIBLE_DEVICES=$((rank % 8)) {} work 3 & done; wait",
        scene.program("ranks")
    );
    let summary = scene.set("VGPU_COUNT", "8").profile(&["sh", "-c", &script]);
    assert_whole_job(&scene, &summary, 64, 3);
    assert_eq!(list(&summary, "gpus").len(), 8);
}

#[test]
fn each_process_has_its_own_idle_time_on_a_shared_gpu() {
    let scene = Scene::any();
    let idle = scene.program("idle");
    let ranks = scene.program("ranks");
    let summary = scene.profile(&["sh", "-c", &format!("{idle} host & {ranks} steps & wait")]);
    let log = scene.device_log();
    for process in list(&summary, "processes") {
        let is_own = |name: &str| {
            (name.contains("before") || name.contains("after"))
                == process["command"].as_str().unwrap().ends_with("host")
        };
        let own = of_kind(&log, "kernel").into_iter().filter(|kernel| is_own(&kernel.name));
        let figures = gpu_figures(own.map(|kernel| (kernel.start, kernel.end)), None);
        let idle_ns = number(&figures["span_ns"]) - number(&figures["busy_ns"]);
        assert_eq!(sum(process, "idle_causes", "total_ns"), idle_ns);
    }
    let gpu = &summary["gpus"][0];
    assert_eq!(sum(gpu, "idle_causes", "total_ns"), number(&gpu["span_ns"]) - number(&gpu["busy_ns"]));
}

#[test]
fn the_rank_that_the_others_wait_for_is_named() {
    let mut scene = Scene::any();
    let program = scene.set("VGPU_COUNT", "3").program("ranks");
    let findings = |slow_rank: &str| {
        let script = format!(
            "for rank in 0 1 2; do RANK=$rank ROCR_VISIBLE_DEVICES=$rank {program} steps {slow_rank} & done; wait"
        );
        scene.profile(&["sh", "-c", &script])["findings"].clone()
    };
    assert_eq!(findings("-1"), json!([]));
    let found = findings("1");
    assert_eq!(found[0]["id"], "rank_behind", "{found}");
    assert_eq!(found[0]["at_stake_ns"], 100_000_000, "{found}");
    assert!(found[0]["text"].as_str().unwrap().contains("rank 1 spends 1.00ms"), "{found}");
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn one_ranks_slow_code_is_named_although_the_sums_of_the_job_hide_it() {
    let mut scene = Scene::any();
    let program = scene.set("VGPU_COUNT", "6").program("ranks");
    for (has_collective, id, title) in
        [(0, "host_bound", "The host is too slow in rank 1"), (1, "rank_behind", "Ranks wait for rank 1")]
    {
        let script = format!(
            "for rank in 0 1 2 3 4 5; do RANK=$rank ROCR_VISIBLE_DEVICES=$rank {program} late {has_collective} & done; wait"
        );
        let findings = scene.profile(&["sh", "-c", &script])["findings"].clone();
        let first = &findings[0];
        assert_eq!([&first["id"], &first["title"]], [id, title], "{findings}");
        assert!(list(first, "frames").iter().any(|frame| frame["function"] == "late"), "{findings}");
        // It loses 20 ms in a step of 51 ms.
        assert!((25.0..50.0).contains(&first["at_stake_percent"].as_f64().unwrap()), "{findings}");
    }
}

/// Starts a job in which ranks 0 and 2 are in a collective that rank 1 never gets to.
pub fn hung_job(scene: &Scene, options: &[&str]) -> Background {
    let script = format!("for rank in 0 1 2; do RANK=$rank {} hang 1 & done; wait", scene.program("ranks"));
    scene.start(&[&["rocmtop"], options, &["--", "sh", "-c", &script]].concat())
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn a_hang_shows_who_never_arrived_while_it_lasts_and_after_a_kill() {
    on_each_runtime(|scene| {
        let mut job = hung_job(&scene, &["--headless", "--summary", "--record", "hang.rocmtop"]);
        let pid = job.wait_for("--attach ");
        let live = wait_until("the hang to be found", || {
            let summary: Value =
                serde_json::from_str(&scene.run(&["rocmtop", "--attach", &pid, "--summary", "json"]).stdout)
                    .ok()?;
            // The stand-in collectives do not wait for each other, so the absent rank may not even have started.
            let is_stuck = |process: &Value| process["open"][0]["range"] == "load batch";
            let is_old = |process: &&Value| process["in_flight"][0]["age_ns"].as_u64() >= Some(1_000_000_000);
            let processes = list(&summary, "processes");
            let one_is_absent =
                processes.iter().any(|process| is_stuck(process) && process["collectives"]["completed"] == 3);
            let two_wait = processes.iter().filter(is_old).count() == 2;
            let is_reported =
                summary["findings"][0]["text"].as_str()?.contains("2 processes have been in collective 4");
            (one_is_absent && two_wait && is_reported).then_some(summary)
        });
        for process in list(&live, "processes") {
            kill(&process["pid"].to_string(), Signal::KILL);
        }
        let report = job.finish().stdout;
        for summary in [&live, &scene.read(&["hang.rocmtop"])] {
            let rank = |rank: u64| {
                list(summary, "processes").iter().find(|process| process["rank"] == rank).unwrap()
            };
            assert_eq!(rank(1)["collectives"], json!({"enqueued": 3, "completed": 3, "awaited": true}));
            assert_eq!(rank(0)["collectives"], json!({"enqueued": 6, "completed": 3, "awaited": false}));
            let open = |number: u64| ["call", "range"].map(|field| rank(number)["open"][0][field].as_str());
            assert_eq!(
                [open(0), open(1)],
                [[Some("hipStreamSynchronize"), Some("all_reduce")], [None, Some("load batch")]]
            );
            let in_flight = list(rank(2), "in_flight")
                .iter()
                .map(|kernel| (kernel["name"].as_str().unwrap(), kernel["running"] == true));
            assert_eq!(
                in_flight.collect::<Vec<_>>(),
                [("ncclDevKernel_Generic()", true), ("optimizer()", false)]
            );
            assert!(number(&rank(2)["in_flight"][0]["age_ns"]) >= 1_000_000_000);
            assert!(list(rank(1), "in_flight").is_empty());
        }
        for part in [
            "rank 1, died: 3 collectives enqueued, 3 completed; OTHERS WAIT FOR IT",
            "on GPU0: ncclDevKernel_Generic",
            "in hipStreamSynchronize for",
            "in range load batch for",
        ] {
            assert!(report.contains(part), "{report}");
        }
    });
}
