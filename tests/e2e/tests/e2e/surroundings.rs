//! Hostile directories, other users, and hostile files.

use std::io::Write;

use rocmtop_e2e::truth::*;
use rocmtop_e2e::{Finished, Scene};
use serde_json::Value;

/// Runs a program under rocmtop, after `prepare` has run with the right to mount.
fn run_after(scene: &Scene, prepare: &str) -> Finished {
    _ = std::fs::remove_file(scene.path("device.log"));
    let (rocmtop, program) = (Scene::rocmtop_path().display(), scene.program("survival"));
    let script = format!("set -e; {prepare}; exec {rocmtop} --summary json -- {program} plain 100");
    scene.run(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script])
}

#[test]
fn a_bad_directory_is_passed_over() {
    let long = "d".repeat(150);
    for prepare in [
        "mkdir rocmtop; touch rocmtop/1-2-3.sock",
        "mkdir ro; mount -t tmpfs -o ro none ro; export XDG_RUNTIME_DIR=$PWD/ro HOME=$PWD/ro",
        "ln -s /usr rocmtop",
        &format!("export ROCMTOP_SOCKET_DIR=$PWD/{long}/{long}"),
        "mkdir tmp; mount -t tmpfs -o noexec none tmp; export TMPDIR=$PWD/tmp XDG_RUNTIME_DIR=$PWD/tmp",
        "mkdir home; mount -t tmpfs -o noexec none home; export HOME=$PWD/home",
        "mkdir home; mount -t tmpfs -o size=4k none home; export HOME=$PWD/home AMD_COMGR_CACHE=0",
    ] {
        println!("{prepare}");
        let scene = Scene::any();
        assert_exact(&run_after(&scene, prepare).json(), &scene.device_log());
    }
}

#[test]
fn without_any_usable_directory_the_remedy_is_named_and_a_program_with_the_probe_runs_on() {
    let scene = Scene::any();
    let everywhere = "mkdir -p all; mount -t tmpfs -o noexec none all; export HOME=$PWD/all TMPDIR=$PWD/all XDG_RUNTIME_DIR=";
    run_after(&scene, everywhere).failed_with(2, "set XDG_CACHE_HOME");
    let read_only = "mkdir -p ro; mount -t tmpfs -o ro none ro; export ROCMTOP_SOCKET_DIR=$PWD/ro";
    run_after(&scene, read_only).failed_with(2, "--socket-dir");
    let alone = format!(
        "eval \"$({} env)\"; {read_only}; exec {} plain 100",
        Scene::rocmtop_path().display(),
        scene.program("survival")
    );
    assert_eq!(
        run_after(&scene, &alone),
        Finished { status: 0, stdout: String::new(), stderr: String::new() }
    );
    assert_eq!(of_kind(&scene.device_log(), "kernel").len(), 100);
}

#[test]
fn another_user_is_refused_even_if_the_sockets_mode_lets_them_in() {
    const KNOCK: &str = "import os, socket, sys
path = next(name for name in os.listdir('rocmtop') if name.endswith('.sock'))
os.chmod('rocmtop', 0o755); os.chdir('rocmtop'); os.chmod(path, 0o777); os.setuid(int(sys.argv[1]))
door = socket.socket(socket.AF_UNIX); door.connect(path); print(door.recv(7).decode())";
    if !rustix::process::geteuid().is_root() {
        assert!(std::env::var_os("CI").is_none(), "only root can become another user");
        _ = writeln!(std::io::stderr(), "SKIPPED: only root can become another user");
        return;
    }
    let scene = Scene::any();
    let launcher = scene.start(&["rocmtop", "--headless", "--", &scene.program("workloads"), "on-demand"]);
    launcher.wait_for("ready");
    let summary: Value = scene.read(&["--attach", &launcher.pid()]);
    assert_eq!(list(&summary, "processes").len(), 1);
    let answers =
        ["65534", "0"].map(|user| scene.run(&["python3", "-c", KNOCK, user]).succeeded().stdout.clone());
    assert_eq!(answers, ["\n", "rocmtop\n"]);
}

/// Each would take 2 GiB or an endless stack, if it were believed.
#[test]
fn inflating_and_deeply_nested_files_are_refused_under_a_memory_cap() {
    const MAKE: &str = r#"
import gzip, struct, zlib
def bomb(name, start, filler):
    with open(name, "wb") as file:
        file.write(gzip.compress(start) + gzip.compress(filler * (1 << 24)) * 128)
bomb("zeros.gz", b"", b"\0")
bomb("string.json.gz", b'{"traceEvents":[{"ph":"X","name":"', b"a")
bomb("key.json.gz", b'{"traceEvents":[],"', b"a")
bomb("arrays.json.gz", b'{"traceEvents":[{"ph":"X","args":', b"[")
bomb("row.csv.gz", b'Kernel_Name,Start_Timestamp,End_Timestamp\n"', b"a")
bomb("database.gz", b"SQLite format 3\0", b"\0")
open("objects.json", "wb").write(b'{"rocprofiler-sdk-tool":[' + b'{"metadata":' * 1000000)
open("packet.pftrace", "wb").write(b"\x0a\xff\xff\xff\xff\x0f" + bytes(4096))
length = struct.pack("<I", 0xffffffff)
open("block.rocmtop", "wb").write(b"\x89rocmtop" + struct.pack("<II", 2, 8) + length + struct.pack("<I", zlib.crc32(length + bytes(8))) + bytes(8))
"#;
    let scene = Scene::any();
    scene.run(&["python3", "-c", &format!("import os; os.mkdir('in'); os.chdir('in'){MAKE}")]).succeeded();
    let files: Vec<_> = scene.path("in").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 9);
    for file in files {
        let (rocmtop, file) = (Scene::rocmtop_path().display(), file.display());
        let script = format!("ulimit -d 400000; ulimit -f 400000; exec {rocmtop} --summary json {file}");
        let finished = scene.run(&["sh", "-c", &script]);
        let is_marked = finished.status == 0 && finished.json()["complete"] == false;
        assert!(
            is_marked || (finished.status == 2 && finished.stderr.starts_with("rocmtop: ")),
            "{file}: {finished:?}"
        );
        assert!(!finished.stderr.contains("os error"), "{file} ran into a limit: {finished:?}");
    }
}
