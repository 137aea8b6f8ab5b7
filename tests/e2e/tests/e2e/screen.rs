//! The binary on a real terminal.

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Scene, Terminal, wait_until};
use rocmtop_testbed::{Build, Output};
use rustix::process::Signal;

use crate::kill;

const SMALL: (u16, u16) = (80, 24);
/// Shift-Tab goes from the first screen to the program's output, which is the last view.
const TO_OUTPUT: &str = "\x1b[Z";

fn on_demand(scene: &Scene) -> Terminal {
    let terminal = Terminal::open(scene, SMALL, &["--", &scene.program("workloads"), "on-demand"]);
    terminal.wait_for(&["ready"]);
    terminal.wait_for(&["alpha"]);
    terminal
}

/// Types a line to the program, and returns to the first screen.
fn tell_program(terminal: &mut Terminal, line: &str) {
    terminal.press(&format!("{TO_OUTPUT}\r{line}\r\t"));
}

#[test]
#[cfg_attr(rocm_before = "6.1", ignore = "needs ROCm 6.1: HIP's calls are timed from then on")]
fn a_session_from_launch_to_summary() {
    let scene = Scene::any();
    let mut terminal = on_demand(&scene);
    for panel in ["GPU0", "memory", "Kernels", "time goes", "Output", "lost 0", "? help"] {
        terminal.wait_for(&[panel]);
    }

    // The program never synchronizes after this launch.
    tell_program(&mut terminal, "250");
    terminal.wait_for(&["beta", "250µs"]);

    terminal.press("r");
    terminal.wait_for(&["● REC"]);
    std::thread::sleep(std::time::Duration::from_millis(300));
    tell_program(&mut terminal, "500 700");
    terminal.wait_for(&["beta", "1.45ms"]);
    terminal.press("r");
    let path = terminal.wait_for(&["recorded rocmtop-"]).trim().replace("recorded ", "");
    let recorded = scene.read(&[&path]);
    // The flight recorder had the kernels from before the key was pressed.
    assert_exact(&recorded, &scene.device_log());

    terminal.press("/alp\r");
    terminal.wait_for(&["Kernels (1)"]);
    terminal.press("?");
    terminal.wait_for(&["Words in Kernels"]);
    terminal.press("?/\x7f\x7f\x7f\r ");
    terminal.wait_for(&["PAUSED"]);
    tell_program(&mut terminal, "1000");
    terminal.wait_for(&["launched 1000"]);
    std::thread::sleep(std::time::Duration::from_millis(300));
    terminal.wait_for(&["beta", "1.45ms"]);
    terminal.press(" ");
    terminal.wait_for(&["beta", "2.45ms"]);
    terminal.press("\x12w");
    terminal.wait_for(&["since reset"]);
    terminal.wait_for(&["Kernels (0)"]);

    tell_program(&mut terminal, "end");
    terminal.wait_for(&["exited 0"]);
    assert!(terminal.is_on_alternate_screen(), "the screen must stay when the program ends");
    terminal.press("q");
    assert_eq!(terminal.exit_status(), 0);
    // The terminal gets the output, and then a summary that the reset has not touched.
    terminal.wait_for(&["GPU0 idled for"]);
    terminal.wait_for(&["The probe's threads took"]);
    assert!(!terminal.is_on_alternate_screen(), "{}", terminal.text());
    assert!(terminal.scrolled_text().contains("finished\n"), "{}", terminal.text());
    assert_eq!(named(&scene.read(&[]), "kernels", "beta()")["total_ns"], 2_450_000);
}

#[test]
fn a_long_kernel_shows_as_busy_by_name_while_it_runs_and_quitting_can_stop_it() {
    let scene = Scene::any();
    let mut terminal = on_demand(&scene);
    tell_program(&mut terminal, "60000000");
    terminal.wait_for(&["marathon", "running"]);
    terminal.press("\x12");
    terminal.wait_for(&["busy", "■ 100%"]);
    terminal.press("q");
    terminal.wait_for(&["leave it running"]);
    terminal.press("s");
    assert_eq!(terminal.exit_status(), 143);
}

#[test]
fn a_program_outlives_a_viewer_that_leaves_or_is_killed_and_can_still_write() {
    for is_killed in [false, true] {
        let scene = Scene::any();
        let script = format!("echo pid $$; exec {} steady 3000", scene.program("workloads"));
        let mut terminal = Terminal::open(&scene, SMALL, &["--", "sh", "-c", &script]);
        terminal.wait_for(&["alpha"]);
        if is_killed {
            kill(&terminal.pid(), Signal::KILL);
        } else {
            terminal.press("ql");
            terminal.wait_for(&["runs on; attach with"]);
            assert_eq!(terminal.exit_status(), 0);
        }
        drop(terminal);
        let files = || scene.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let output = files().find(|path| path.to_str().unwrap().contains("rocmtop-output-")).unwrap();
        wait_until("the program's last line", || {
            std::fs::read_to_string(&output).unwrap().ends_with("finished\n").then_some(())
        });
        assert_eq!(of_kind(&scene.device_log(), "kernel").len(), 300);
    }
}

#[test]
fn output_never_garbles_the_screen_and_missing_data_is_explained() {
    let scene = Scene::any();
    let script = r"printf '\033[2J\033[?1049l\033[31mred\033[0m\n'; echo trouble >&2; read line; exit 5";
    let mut terminal = Terminal::open(&scene, SMALL, &["--", "sh", "-c", script]);
    for text in ["trouble", "red", "Starting", "runtime is loaded yet", " rocmtop "] {
        terminal.wait_for(&[text]);
    }
    assert!(terminal.is_on_alternate_screen());
    tell_program(&mut terminal, "");
    terminal.wait_for(&["exited 5"]);
    terminal.press("q");
    assert_eq!(terminal.exit_status(), 5);
}

#[test]
fn thousands_of_kernel_names_lose_no_call_while_rounds_are_joined() {
    let mut scene = Scene::any();
    let kernels = scene.build(Build::new("tests/programs/many_kernels.hip", Output::CodeObject));
    let program = scene.set("MANY_KERNELS", kernels).program("costs");
    let mut terminal = Terminal::open(&scene, (120, 40), &["--", &program, "names", "5000"]);
    terminal.wait_for(&["exited 0"]);
    let of_names = scene.device_log().iter().filter(|work| work.name.starts_with("kkk")).count();
    let calls = format!(" {0} {0}.0µs", of_names / 5000);
    terminal.press("w");
    terminal.wait_for(&["whole run"]);
    // Every name ran equally often, for 1 µs, so both ends of the sorted table must have that.
    for (keys, order) in [("", "▼Total"), ("igg", "▲Total")] {
        terminal.press(keys);
        terminal.wait_for(&[order]);
        wait_until("the calls of every row", || {
            let text = terminal.text();
            let rows = Vec::from_iter(text.lines().filter(|line| line.contains("kkk #")));
            (!rows.is_empty() && rows.iter().all(|row| row.contains(&calls))).then_some(())
        });
    }
}

#[test]
fn the_demo_and_a_file_on_a_large_screen() {
    let scene = Scene::any();
    let file = rocmtop_testbed::repository().join("assets/demo.rocmtop");
    let of_demo =
        ["DEMO", "(slow_training.hip:", "gemm_backward", "hipDeviceSynchronize", "Memory", "HostToDevice"];
    let of_file = [
        "steady state",
        "GPU1",
        "flash_attention_backward",
        "hipStreamSynchronize",
        "backward",
        "HostToDevice",
    ];
    for (argument, texts) in [("--demo", of_demo), (file.to_str().unwrap(), of_file)] {
        let mut terminal = Terminal::open(&scene, (200, 50), &[argument]);
        for text in texts {
            terminal.wait_for(&[text]);
        }
        kill(&terminal.pid(), Signal::TERM);
        assert_eq!(terminal.exit_status(), 143);
        wait_until("the terminal to be restored", || (!terminal.is_on_alternate_screen()).then_some(()));
    }
}
