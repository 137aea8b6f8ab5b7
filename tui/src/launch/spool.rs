//! Keeps the program's output off the screen.
//!
//! The program writes to a pseudo-terminal, so it buffers by line as it would without us. A relay process
//! copies that to a file, which the screen reads. The relay outlives the viewer: were the viewer to hold the
//! terminal, killing it would break the program's next write.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};
use tempfile::NamedTempFile;

use crate::{ffi, procfs};

pub struct Spool {
    file: NamedTempFile,
    /// The program's input. One thread writes it, since that can block and must stay in order.
    lines: mpsc::Sender<String>,
    relay: u32,
}

impl Spool {
    /// Redirects those of `program`'s streams that would reach our terminal.
    pub fn capture(program: &mut Command) -> Result<Self> {
        let file = tempfile::Builder::new().prefix("rocmtop-output-").suffix(".log").tempfile();
        let file = file
            .context("cannot create a file for the program's output; set TMPDIR to a writable directory")?;
        let (outer, inner) =
            open_terminal().context("cannot open a pseudo-terminal; use --summary or --headless")?;
        let mut relay = Command::new(std::env::current_exe()?);
        relay
            .arg("internal-relay")
            .stdin(outer.try_clone()?)
            .stdout(file.reopen()?)
            .stderr(Stdio::null())
            .current_dir("/");
        ffi::process::detach_from_terminal(&mut relay);
        let relay = relay.spawn().context("cannot start the relay for the program's output")?.id();
        if io::stdin().is_terminal() {
            program.stdin(inner.try_clone()?);
        }
        if io::stderr().is_terminal() {
            program.stderr(inner.try_clone()?);
        }
        ffi::process::detach_from_terminal(program.stdout(inner));
        let (mut keyboard, (lines, typed)) = (File::from(outer), mpsc::channel::<String>());
        std::thread::spawn(move || typed.iter().try_for_each(|line| keyboard.write_all(line.as_bytes())));
        Ok(Self { file, lines, relay })
    }

    pub fn length(&self) -> u64 {
        self.file.as_file().metadata().map_or(0, |metadata| metadata.len())
    }

    /// The last `bytes` at most.
    pub fn tail(&self, bytes: u64) -> Vec<u8> {
        let length = self.length();
        let mut tail = vec![0; length.min(bytes) as usize];
        self.file
            .as_file()
            .read_exact_at(&mut tail, length.saturating_sub(bytes))
            .map_or(Vec::new(), |()| tail)
    }

    /// On a thread, because the write waits if the program does not read.
    pub fn type_line(&self, line: &str) {
        _ = self.lines.send(format!("{line}\n"));
    }

    /// Prints everything. The relay ends with the last process that could write, which may be a daemon.
    pub fn print(&self) -> io::Result<()> {
        let began = Instant::now();
        let is_relaying = || procfs::directory(self.relay).join("fd/0").exists();
        while is_relaying() && began.elapsed() < Duration::from_millis(300) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let mut out = io::stdout().lock();
        io::copy(&mut self.file.reopen()?.take(self.length()), &mut out)?;
        if self.tail(1).first().is_some_and(|&last| last != b'\n') {
            writeln!(out)?;
        }
        out.flush()
    }

    /// Leaves the file for a program that runs on, and returns its path.
    pub fn keep(&mut self) -> PathBuf {
        self.file.disable_cleanup(true);
        self.file.path().into()
    }
}

/// Our end and the program's.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let outer = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&outer)?;
    let inner = rustix::fs::open(
        pty::ptsname(&outer, [])?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let mut settings = termios::tcgetattr(&inner)?;
    // The file gets the program's own bytes.
    settings.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&inner, OptionalActions::Now, &settings)?;
    termios::tcsetwinsize(&inner, termios::tcgetwinsize(io::stdout())?)?;
    Ok((outer, inner))
}

/// The relay's main function. It reads on when the disk is full, so that the program never blocks.
pub fn relay() -> u8 {
    let mut bytes = vec![0; 64 << 10];
    while let Ok(count @ 1..) = io::stdin().read(&mut bytes) {
        _ = io::stdout().write_all(&bytes[..count]).and_then(|()| io::stdout().flush());
    }
    0
}
