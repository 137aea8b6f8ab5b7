//! Starts a program with the probe inside.

pub mod probe;
pub mod spool;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rocmtop_protocol::settings;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};

use self::spool::Spool;
use crate::cli::Cli;
use crate::hub::{Input, Inputs};
use crate::{diagnosis, ffi};

#[derive(Debug)]
pub struct CannotStart {
    program: OsString,
    cause: io::Error,
}

impl CannotStart {
    /// As a shell would exit.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl std::fmt::Display for CannotStart {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "cannot start {}: {}", self.program.display(), self.cause)
    }
}

impl std::error::Error for CannotStart {}

#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// The program shares our streams, our process group and our signals.
    Shared,
    /// The screen has the terminal.
    Spooled,
}

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub socket_dir: &'a Path,
    pub cli: &'a Cli,
    pub streams: Streams,
    /// For the probe, besides those that the options give.
    pub variables: &'a [(&'static str, OsString)],
}

pub struct Program {
    pub pid: u32,
    pub command: String,
    pub spool: Option<Spool>,
    /// Why the probe is not expected to get in.
    pub obstacle: Option<String>,
    /// As a shell reports it: 128 plus the signal for a program that was killed.
    pub status: Option<u8>,
}

impl Launch<'_> {
    /// Each probe will connect to `launcher`.
    pub fn start(&self, launcher: &Path, inputs: Inputs) -> Result<Program> {
        let (program, arguments) = self.command.split_first().context("no program to run")?;
        let mut command = Command::new(program);
        command.args(arguments).env(settings::LAUNCHER, launcher);
        command.envs(probe::variables(&probe::unpack()?, self.socket_dir, self.cli, |name| {
            std::env::var_os(name)
        }));
        command.envs(self.variables.iter().cloned());
        let spool = (self.streams == Streams::Spooled).then(|| Spool::capture(&mut command)).transpose()?;
        if self.streams == Streams::Shared {
            ffi::process::catch_signals(&self.cli.trigger_signals());
        }
        let pid = command.spawn().map_err(|cause| CannotStart { program: program.clone(), cause })?.id();
        ffi::process::pass_signals_to(pid);
        std::thread::spawn(move || reap(pid, &inputs));
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        Ok(Program {
            pid,
            command: words.join(" "),
            spool,
            obstacle: diagnosis::obstacle(self.command),
            status: None,
        })
    }
}

/// Waits for every child: as a container's first process, we inherit all orphans.
fn reap(program: u32, inputs: &Inputs) {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_nonzero().get() as u32 == program => {
                ffi::process::stop_passing_signals();
                let status = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                _ = inputs
                    .blocking_send(Input::ProgramEnded(status.map_or(crate::FAILURE, |status| status as u8)));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

impl Program {
    /// A spooled program leads a process group, and what it has started gets the signal too.
    pub fn signal(&self, signal: Signal) {
        let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.status.is_none()) else { return };
        _ = if self.spool.is_some() { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
    }
}
