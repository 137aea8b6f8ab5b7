//! A directory of its own for each test, with a virtual GPU, and ways to run commands in it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rocmtop_testbed::device_log::{self, Work};
use rocmtop_testbed::{Build, Output, Runtime, products};
use serde_json::Value;
use tempfile::TempDir;

/// Only to turn a hang into a failure. No test measures speed.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A trace that was recorded on an AMD GPU. They are not part of the repository, so what needs one is skipped
/// where their directory is absent; a missing file in it is a failure.
pub fn public_trace(name: &str) -> Option<PathBuf> {
    let directory = rocmtop_testbed::repository().join("../shared/traces");
    if !directory.is_dir() {
        // The test harness would hide what `eprintln!` prints.
        _ = writeln!(
            std::io::stderr(),
            "SKIPPED: {} needs {name}",
            std::thread::current().name().unwrap_or("this")
        );
        return None;
    }
    Some(directory.join(name).canonicalize().unwrap())
}

pub fn on_each_runtime(test: impl Fn(Scene)) {
    for runtime in Runtime::all().unwrap() {
        println!("on ROCm {}", runtime.name);
        test(Scene::on(runtime));
    }
}

pub struct Scene {
    pub runtime: Runtime,
    directory: TempDir,
    pub variables: Vec<(OsString, OsString)>,
}

impl Scene {
    /// For what does not depend on the runtime's version.
    pub fn any() -> Self {
        Self::on(Runtime::chosen().unwrap().unwrap_or_else(|| Runtime::rocm_6_3().unwrap()))
    }

    pub fn on(runtime: Runtime) -> Self {
        let mut scene = Self { runtime, directory: tempfile::tempdir().unwrap(), variables: Vec::new() };
        scene.set("PATH", std::env::var_os("PATH").unwrap()).set("TERM", "xterm-256color");
        scene.set("LD_PRELOAD", &products().unwrap().vgpu);
        for (name, file) in
            [("VGPU_LOG", "device.log"), ("HOME", ""), ("TMPDIR", ""), ("XDG_RUNTIME_DIR", "")]
        {
            let path = scene.path(file);
            scene.set(name, path);
        }
        scene
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.unset(name).variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.variables.retain(|(known, _)| known != name);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn build(&self, build: Build) -> String {
        build.on(&self.runtime).unwrap().display().to_string()
    }

    /// A program of `tests/programs` or `assets/examples`.
    pub fn program(&self, name: &str) -> String {
        let is_example = ["training_loop", "launch_storm"].contains(&name);
        self.build(Build::hip_program(&format!(
            "{}/{name}.hip",
            if is_example { "assets/examples" } else { "tests/programs" }
        )))
    }

    /// A program that uses HSA directly, with the code objects that it loads.
    pub fn hsa_program(&mut self, name: &str) -> String {
        for kernel in ["first", "second"] {
            let code = self.code_object(kernel);
            self.set(&format!("CODE_{kernel}"), code);
        }
        self.build(Build::new(&format!("tests/programs/{name}.cpp"), Output::Program).link("hsa-runtime64"))
    }

    pub fn code_object(&self, kernel: &str) -> String {
        self.build(
            Build::new("tests/programs/kernel.hip", Output::CodeObject).define(&format!("NAME={kernel}")),
        )
    }

    pub fn rocmtop_path() -> &'static Path {
        &products().unwrap().rocmtop
    }

    /// Starts `words`, where the word `rocmtop` in first place is the binary under test.
    pub fn start(&self, words: &[&str]) -> Background {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let number = STARTED.fetch_add(1, Relaxed);
        let streams = ["out", "err"].map(|stream| self.path(&format!("{number}.{stream}")));
        let mut command =
            Command::new(if words[0] == "rocmtop" { Self::rocmtop_path() } else { Path::new(words[0]) });
        command.args(&words[1..]).env_clear().envs(self.variables.iter().cloned()).current_dir(self.path(""));
        command
            .stdin(Stdio::piped())
            .stdout(File::create(&streams[0]).unwrap())
            .stderr(File::create(&streams[1]).unwrap());
        Background { child: command.process_group(0).spawn().unwrap(), streams }
    }

    pub fn run(&self, words: &[&str]) -> Finished {
        self.start(words).finish()
    }

    /// Runs a program under rocmtop, with a fresh device log. Returns the summary, and what the program did.
    pub fn profile_with(&self, options: &[&str], program: &[&str]) -> (Value, Finished) {
        _ = fs::remove_file(self.path("device.log"));
        let finished = self.run(
            &[&["rocmtop", "--summary", "json", "--summary-file", "summary.json"], options, &["--"], program]
                .concat(),
        );
        let summary =
            fs::read(self.path("summary.json")).unwrap_or_else(|_| panic!("no summary: {finished:?}"));
        (serde_json::from_slice(&summary).unwrap(), finished)
    }

    /// As [`Scene::profile_with`], for a program that must succeed.
    #[track_caller]
    pub fn profile(&self, program: &[&str]) -> Value {
        let (summary, finished) = self.profile_with(&[], program);
        finished.succeeded();
        summary
    }

    /// The summary of traces.
    #[track_caller]
    pub fn read(&self, words: &[&str]) -> Value {
        self.run(&[&["rocmtop", "--summary", "json"], words].concat()).json()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The files whose names start like this.
    pub fn files(&self, prefix: &str) -> Vec<String> {
        let names =
            self.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
        names
            .filter(|name| name.starts_with(prefix))
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn device_log(&self) -> Vec<Work> {
        device_log::read(&self.path("device.log")).unwrap()
    }
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert_eq!(self.status, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.succeeded().stdout).unwrap()
    }

    #[track_caller]
    pub fn failed_with(&self, status: i32, message: &str) {
        assert!(
            self.status == status && self.stderr.contains(message),
            "wanted {status} and {message:?}: {self:?}"
        );
    }
}

/// A command that runs in a process group of its own, which ends with this value.
pub struct Background {
    pub child: Child,
    streams: [PathBuf; 2],
}

impl Background {
    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    fn printed(&self) -> [String; 2] {
        self.streams.each_ref().map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
    }

    /// Waits for `text` on either stream, and returns the rest of its line.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        wait_until(text, || Some(self.printed().concat().split_once(text)?.1.split_once('\n')?.0.into()))
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.child.stdin.take();
        let status = wait_until("a command to end", || self.child.try_wait().unwrap());
        let [stdout, stderr] = self.printed();
        Finished { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), stdout, stderr }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            _ = Command::new("sh").args(["-c", &format!("kill -KILL -{}", self.pid())]).status();
            _ = self.child.wait();
        }
    }
}
