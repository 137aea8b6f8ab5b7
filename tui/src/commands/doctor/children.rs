//! The child processes of a measurement. Each is this executable, and each has a time limit.
//!
//! Even the viewer is a child, started as a user would start it. So neither its crash nor its hang ends the doctor.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rocmtop_protocol::settings;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::launch::probe::Variable;

const POLL_PERIOD: Duration = Duration::from_millis(10);
/// A process that is stuck in the driver outlives SIGKILL, and is left behind after this long.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
const LINES_IN_AN_ERROR: usize = 5;

/// A child has not done its work within the time limit.
#[derive(Debug)]
pub struct Hung(String);

impl std::fmt::Display for Hung {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Hung {}

/// The fields of `--summary json` that measurements use. None of them names a process or a machine.
#[derive(Deserialize)]
pub struct Seen {
    pub complete: bool,
    pub estimated: bool,
    pub lost_events: u64,
    pub warnings: Vec<String>,
    pub processes: Vec<SeenProcess>,
    pub gpus: Vec<SeenGpu>,
    pub kernels: Vec<SeenKernel>,
}

#[derive(Deserialize)]
pub struct SeenProcess {
    pub backend: Option<String>,
}

#[derive(Deserialize)]
pub struct SeenGpu {
    pub name: Option<String>,
    pub architecture: Option<String>,
    pub span_ns: Option<u64>,
}

#[derive(Deserialize)]
pub struct SeenKernel {
    pub calls: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
}

impl Seen {
    pub fn kernel_count(&self) -> u64 {
        self.kernels.iter().map(|kernel| kernel.calls).sum()
    }
}

/// The file in which a child leaves its result, as JSON.
pub struct ResultFile(NamedTempFile);

impl ResultFile {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&std::fs::read(self.path())?).context("a child process has left no result")
    }
}

/// This is the child's side of [`ResultFile`].
pub fn write_result(path: &Path, result: &impl Serialize) -> Result<()> {
    Ok(std::fs::write(path, serde_json::to_vec(result)?)?)
}

/// A program calls this so that it does not keep the GPU busy once the rocmtop above it has been killed.
pub fn end_with_parent() {
    _ = set_parent_process_death_signal(Some(Signal::KILL));
}

/// Starts the children.
pub struct Children {
    /// This holds their files and their sockets. No other viewer looks there, so none disturbs a measurement.
    directory: TempDir,
    settings: Vec<Variable>,
    timeout: Duration,
}

impl Children {
    /// `settings` are the probe's.
    pub fn new(socket_dir: &Path, settings: Vec<Variable>, timeout: Duration) -> Result<Self> {
        let directory = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(socket_dir)
            .with_context(|| {
                format!("cannot write in {}; name another directory with --socket-dir", socket_dir.display())
            })?;
        Ok(Self { directory, settings, timeout })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn result_file(&self) -> Result<ResultFile> {
        Ok(ResultFile(NamedTempFile::new_in(&self.directory)?))
    }

    /// Starts rocmtop with these arguments and further variables. Errors call it by `role`.
    pub fn start(&self, role: &'static str, arguments: &[&OsStr], variables: &[Variable]) -> Result<Child> {
        let output = NamedTempFile::new_in(&self.directory)?;
        let stream = || File::options().append(true).open(output.path());
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).stdin(Stdio::piped()).stdout(stream()?).stderr(stream()?);
        // The settings hold the duty if it applies, whether it came from the flag or from the variable.
        command.env_remove(settings::DUTY).envs(self.settings.iter().chain(variables).cloned());
        command.env(settings::SOCKET_DIR, self.directory.path());
        let process = command.spawn().with_context(|| format!("cannot start {role}"))?;
        Ok(Child { role, process, output, timeout: self.timeout })
    }

    /// Starts a viewer of what `source` names, which writes its summary to `summary`.
    pub fn start_viewer(
        &self,
        role: &'static str,
        summary: &ResultFile,
        source: &[&OsStr],
        variables: &[Variable],
    ) -> Result<Child> {
        let options = ["--summary=json".as_ref(), "--summary-file".as_ref(), summary.path().as_os_str()];
        self.start(role, &[&options, source].concat(), variables)
    }

    /// Runs one of our internal commands with no probe.
    pub fn run_alone(&self, arguments: &[&OsStr]) -> Result<()> {
        self.start("the program without the probe", arguments, &[])?.finish()
    }

    /// Runs one of our internal commands as `rocmtop --summary json -- PROGRAM` does.
    pub fn run_watched(&self, arguments: &[&OsStr], variables: &[Variable]) -> Result<Seen> {
        let (summary, program) = (self.result_file()?, std::env::current_exe()?);
        let source = [&["--".as_ref(), program.as_os_str()], arguments].concat();
        self.start_viewer("the program under rocmtop", &summary, &source, variables)?.finish()?;
        summary.read()
    }
}

/// A child, which is killed when this is dropped.
pub struct Child {
    role: &'static str,
    process: std::process::Child,
    /// This takes both of its streams.
    output: NamedTempFile,
    timeout: Duration,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap_or_default()).into()
    }

    /// Writes an empty line to its standard input.
    pub fn press_enter(&mut self) -> Result<()> {
        let mut input = self.process.stdin.as_ref().context("its input is closed")?;
        writeln!(input).with_context(|| self.describe("has ended early"))
    }

    /// Waits until it has printed `text`. It is an error if it ends first.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        let status = self.wait_until(self.timeout, |child| child.printed().contains(text))?;
        status.map_or(Ok(()), |status| {
            Err(anyhow::anyhow!(self.describe(&format!("has ended early ({status})"))))
        })
    }

    /// Waits for its end, which must be a success.
    pub fn finish(&mut self) -> Result<()> {
        if let Some(status) = self.wait_until(self.timeout, |_| false)? {
            ensure!(status.success(), self.describe(&format!("has failed ({status})")));
        }
        Ok(())
    }

    /// Waits until the child has ended or `is_done` holds, and returns its status if it has ended.
    fn wait_until(
        &mut self,
        timeout: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<Option<ExitStatus>> {
        let began = Instant::now();
        loop {
            let status = self.process.try_wait()?;
            if status.is_some() || is_done(self) {
                return Ok(status);
            }
            if began.elapsed() > timeout {
                let limit = humantime::format_duration(timeout);
                return Err(Hung(
                    self.describe(&format!("was stopped after {limit}; --timeout allows more")),
                )
                .into());
            }
            std::thread::sleep(POLL_PERIOD);
        }
    }

    /// Says what has happened to it, with the last lines that it printed.
    fn describe(&self, event: &str) -> String {
        let printed = self.printed();
        let lines: Vec<_> = printed.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        match &lines[lines.len().saturating_sub(LINES_IN_AN_ERROR)..] {
            [] => format!("{} {event}", self.role),
            last => format!("{} {event}. It printed: {}", self.role, last.join(" | ")),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.wait_until(TIME_TO_DIE, |_| false);
    }
}
