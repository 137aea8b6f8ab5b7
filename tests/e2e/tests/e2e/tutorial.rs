//! Follows the commands of `docs/tutorial.md`.

use std::fs;

use rocmtop_e2e::Scene;
use rocmtop_e2e::truth::*;
use rocmtop_testbed::{cargo, repository, run};
use serde_json::Value;

/// Cargo finds `cargo example` only inside the checkout. A reader's own `target/tutorial` is left alone.
const DIRECTORY: &str = "target/tested-tutorial";

/// Returns the lines of every block of shell commands, in order.
fn commands(page: &str) -> String {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// Gives the scene the environment in which Cargo runs for a reader, who then preloads the virtual GPU.
fn use_own_environment(scene: &mut Scene) {
    for (name, value) in std::env::vars_os() {
        if !cargo().get_envs().any(|(removed, _)| removed == name) {
            scene.set(&name.to_string_lossy(), value);
        }
    }
    let sockets = scene.path("sockets");
    scene.set("ROCMTOP_SOCKET_DIR", sockets).unset("LD_PRELOAD");
}

#[test]
#[cfg_attr(rocm_chosen, ignore = "always runs on ROCm 6.3.3")]
fn the_commands_find_the_slow_line_and_show_the_gain() {
    let read = |name: &str| fs::read_to_string(repository().join(name)).unwrap();
    let page = read("docs/tutorial.md");
    let source = read("assets/examples/slow_training.hip");
    let line = 1 + source.lines().position(|line| line.contains("std::sort")).unwrap();
    let place = format!("log_progress (slow_training.hip:{line})");
    let verdict = format!("The host is too slow, above all in {place}");
    assert!(page.contains(&verdict), "the tutorial should show {verdict:?}");

    // Compiling the task may take longer than a test waits for a command.
    run(cargo().args(["example", "--help"])).unwrap();
    let mut scene = Scene::any();
    use_own_environment(&mut scene);
    let directory = repository().join(DIRECTORY);
    _ = fs::remove_dir_all(&directory);
    // `CARGO_TARGET_DIR` may have moved the build.
    let release = Scene::rocmtop_path().parent().unwrap().display().to_string();
    let script =
        commands(&page).replace("$PWD/target/release", &release).replace("target/tutorial", DIRECTORY);
    let root = repository().display().to_string();
    let finished = scene.run(&["bash", "-ec", &format!("cd \"$0\"\n{script}"), &root]);
    let printed = &finished.succeeded().stdout;
    for expected in [&verdict, "std::sort(losses.begin(), losses.end());", "A steady step is"] {
        assert!(printed.contains(expected), "no {expected:?} in {printed}");
    }

    // The fix changes nothing that the program prints.
    let logged: Vec<_> = printed.lines().filter(|line| line.contains("best loss")).collect();
    assert!(logged.len() == 2 && logged[0] == logged[1], "{logged:?}");

    // It spares 99 sorts of 100. A step's time depends on the machine's load, so only that line's is judged.
    let [before, after] =
        ["before.rocmtop", "after.rocmtop"].map(|name| directory.join(name).display().to_string());
    let diff = scene.run(&["rocmtop", "diff", "--json", &before, &after]).json();
    assert!(list(&diff, "kernels").iter().all(|kernel| kernel["old"]["calls"] == kernel["new"]["calls"]));
    let is_slow_line = |row: &&Value| row["name"] == *place;
    let row = list(&diff, "lines").iter().find(is_slow_line).unwrap_or_else(|| panic!("{}", diff["lines"]));
    let idle_before_ns = row["old"]["idle_ns"].as_f64().unwrap();
    assert!(row["delta_ns"].as_f64().unwrap() < -idle_before_ns / 2.0, "{row}");
    fs::remove_dir_all(directory).unwrap();
}
