//! The idle, code, timeline, now, split and kernel views, with the mouse and without colour, on a real terminal.

use std::collections::BTreeSet;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, Terminal, required_trace, wait_until};
use rocmtop_testbed::{Build, repository};

const SMALL: (u16, u16) = (80, 24);

/// Waits for `text`, and sends the press and the release of a mouse button on its first letter.
fn click(terminal: &mut Terminal, text: &str) {
    let line = terminal.wait_for(&[text]);
    let row = terminal.text().lines().position(|each| each.contains(text)).unwrap() + 1;
    let column = line[..line.find(text).unwrap()].chars().count() + 1;
    terminal.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"));
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn causes_and_the_timeline_of_a_running_program_and_after_its_end() {
    let scene = Scene::any();
    let mut terminal = Terminal::open(&scene, SMALL, &["--", &scene.program("workloads"), "on-demand"]);
    terminal.wait_for(&["alpha"]);
    std::thread::sleep(std::time::Duration::from_millis(500));
    terminal.press("0\r250000\r1");
    terminal.wait_for(&["beta", "250ms"]);
    terminal.press("2");
    terminal.wait_for(&["alpha → beta"]);
    terminal.press("\r");
    terminal.wait_for(&["gap 1 of the worst", "on GPU0, host"]);
    terminal.wait_for(&["in ", "250ms beta"]);
    terminal.press(".");
    wait_until("the cursor on the kernel", || terminal.text().contains("│ 250ms beta").then_some(()));

    terminal.press("0\r70000\r\rend\r");
    terminal.wait_for(&["exited 0"]);
    terminal.press("4");
    terminal.wait_for(&["GPU0 q"]);
    terminal.press("n..");
    wait_until("the last kernel", || {
        terminal.press(".");
        terminal.text().contains("70.0ms beta").then_some(())
    });
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn the_now_view_puts_the_missing_rank_first() {
    let scene = Scene::any();
    let job = crate::jobs::hung_job(&scene, &["--headless"]);
    let pid = job.wait_for("--attach ");
    let mut terminal = Terminal::open(&scene, SMALL, &["--attach", &pid]);
    terminal.wait_for(&["╭ Waiting for rank 1"]);
    terminal.press("3");
    // A rank that is slow to start is awaited too, so each must first have come as far as it will.
    for rank in ["rank 0", "rank 2"] {
        terminal.wait_for(&[rank, "3/6", "ncclDevKernel", "StreamSynchronize", "all_reduce"]);
    }
    terminal.wait_for(&["!rank 1", "3/3", "load batch"]);
    let first = terminal.wait_for(&["rank", "/"]);
    assert!(first.starts_with("│ !rank 1"), "{first}");
    assert!(first.contains("3/3"), "{first}");
    assert!(first.contains("load batch"), "{first}");
}

#[test]
fn the_mouse_reaches_views_columns_and_a_kernels_page() {
    let scene = Scene::any();
    scene.profile_with(&["--record", "run.rocmtop"], &[&scene.program("ranks"), "overlap", "30"]);
    let mut terminal = Terminal::open(&scene, (120, 50), &["run.rocmtop"]);
    click(&mut terminal, "Split");
    terminal.wait_for(&["Of 210ms in collectives", "not hidden"]);
    click(&mut terminal, "Kernels ");
    click(&mut terminal, "p99");
    terminal.wait_for(&["▼p99"]);
    click(&mut terminal, "gemm");
    terminal.wait_for(&[">gemm"]);
    click(&mut terminal, "gemm");
    terminal.wait_for(&["occupancy", "100% on gfx90a"]);
    terminal.wait_for(&["64000×3", "10", "3.00ms"]);
    assert!(terminal.reports_mouse());
    terminal.press("\x1b[<0;1;10Mq");
    assert_eq!(terminal.exit_status(), 0);
    wait_until("the mouse to be given back", || (!terminal.reports_mouse()).then_some(()));
}

#[test]
fn no_colour_and_ascii_hold_in_every_view() {
    let mut scene = Scene::any();
    let file = repository().join("assets/demo.rocmtop").display().to_string();
    let usual = Terminal::open(&scene, SMALL, &[&file]);
    usual.wait_for(&["■"]);
    assert!(usual.has_colour());
    let mut terminal =
        Terminal::open(scene.set("NO_COLOR", "1").set("LC_ALL", "C"), SMALL, &[&file, "--no-mouse"]);
    for (keys, text) in [
        ("1", "kernel time"),
        ("\r", "Durations"),
        ("x2", "Why idle"),
        ("4n", "gap 1"),
        ("5", "by kind"),
        ("?", "Words in"),
    ] {
        terminal.press(keys);
        terminal.wait_for(&[text]);
        let screen = terminal.text();
        assert!(screen.is_ascii(), "{screen}");
        assert!(screen.matches('?').count() <= 2, "{screen}");
        assert!(!terminal.has_colour());
        assert!(!terminal.reports_mouse());
    }
}

#[test]
#[cfg_attr(no_public_traces, ignore = "needs the public traces in ../shared/traces")]
fn real_kernel_names_differ_at_80_columns() {
    let scene = Scene::any();
    let names = [
        "908_results.json.gz",
        "Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz",
        "sglang_Qwen3-8B_decode.json.gz",
        "mytrace.rpd.gz",
    ];
    for path in names.map(required_trace) {
        let count = list(&scene.read(&[&path]), "kernels").len();
        let mut terminal = Terminal::open(&scene, (80, 140), &[&path]);
        if terminal.wait_for(&["● file"]).contains("steady state") {
            terminal.press("w");
        }
        terminal.wait_for(&["● file", "whole run"]);
        terminal.wait_for(&["? help"]);
        let screen = terminal.text();
        let rows = screen.lines().skip_while(|line| !line.starts_with("├ Kernels (")).skip(1).take(count);
        let shown: BTreeSet<String> = rows.map(|row| row.chars().skip(2).take(32).collect()).collect();
        assert_eq!(shown.len(), count, "{screen}");
        assert!(
            shown.iter().filter(|name| name.contains(" #")).count() <= count / 10,
            "most differ in words: {screen}"
        );
        assert!(
            shown.iter().filter(|name| name.starts_with("Cijk")).all(|name| name.contains("MT")),
            "{screen}"
        );
    }
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn the_lines_that_launch_and_wait_are_named_live_and_in_the_recording() {
    const SOURCE: &str = "tests/programs/typed_launches.hip";
    const LAUNCH: &str = "beta<<<blocks, 64>>>();";
    const READ: &str = r#"for (long blocks; scanf("%ld", &blocks) == 1;) {"#;
    let source = std::fs::read_to_string(repository().join(SOURCE)).unwrap();
    let [launch, read] = [LAUNCH, READ].map(|text| {
        format!(
            "on_demand (typed_launches.hip:{})",
            source.lines().position(|line| line.contains(text)).unwrap() + 1
        )
    });
    let scene = Scene::any();
    let program = scene.build(Build::hip_program(SOURCE).with_lines());
    let size = (140, 40);
    let mut terminal = Terminal::open(&scene, size, &["--record", "run.rocmtop", "--", &program]);
    terminal.wait_for(&["alpha"]);
    terminal.press("3");
    terminal.wait_for(&[&read, READ]);

    // The GPU has then waited for longer than the kernel takes.
    std::thread::sleep(std::time::Duration::from_millis(500));
    terminal.press("0\r250000\r1");
    terminal.wait_for(&["beta", "250ms"]);
    terminal.press("g\r");
    terminal.wait_for(&[&launch, LAUNCH, "100%", "250ms"]);
    terminal.press("x2");
    terminal.wait_for(&[&read, READ, "%"]);
    terminal.wait_for(&[" in ", &read]);

    terminal.press("f");
    terminal.wait_for(&["├ on_demand", "of idle time"]);
    terminal.wait_for(&["│", READ]);
    terminal.press("b");
    terminal.wait_for(&["├ on_demand", "250ms", "of GPU time"]);
    terminal.wait_for(&["│", LAUNCH]);
    terminal.press("\rG");
    terminal.wait_for(&["all > main"]);
    terminal.wait_for(&["├ beta", "250ms"]);
    terminal.press("o");
    terminal.wait_for(&["taking operators with their shapes for 3 s"]);
    terminal.press("0\rend\r");
    terminal.wait_for(&["exited 0"]);
    terminal.press("q");
    assert_eq!(terminal.exit_status(), 0);

    let mut terminal = Terminal::open(&scene, size, &["run.rocmtop"]);
    terminal.wait_for(&["f Code"]);
    terminal.press("f");
    terminal.wait_for(&["of idle time"]);
    terminal.press("bv");
    terminal.wait_for(&[&format!(">{launch} > beta"), LAUNCH, "250ms"]);
}
