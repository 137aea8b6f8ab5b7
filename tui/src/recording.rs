//! A recording in progress.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rocmtop_protocol::{Hello, Message, now_ns, process};
use rocmtop_recorder::Session;
use rocmtop_recorder::native::{EXTENSION, Header, Writer};
use rocmtop_recorder::session::{Liveness, Process};

/// How much a recording can lose if the viewer is killed.
const BLOCK_TIME: Duration = Duration::from_millis(250);

pub struct Recording {
    pub path: PathBuf,
    writer: Writer<File>,
    started: u64,
    block_began: Instant,
}

pub fn refuse_to_overwrite(path: &Path) -> Result<()> {
    ensure!(!path.is_file(), "{} already exists; remove it, or record to another path", path.display());
    Ok(())
}

/// `rocmtop-HOST-TIME.rocmtop`, with the time in UTC.
pub fn default_path() -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let name = |suffix: String| {
        PathBuf::from(format!("rocmtop-{}-{time}{suffix}.{EXTENSION}", process::host_name()))
    };
    let mut numbered = (2..).map(|number| name(format!("-{number}")));
    Some(name(String::new()))
        .filter(|path| !path.exists())
        .or_else(|| numbered.find(|path| !path.exists()))
        .unwrap_or_default()
}

impl Recording {
    /// `started` is when `--delay` counts from.
    pub fn start(path: PathBuf, session: &Session, started: u64) -> Result<Self> {
        refuse_to_overwrite(&path)?;
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let header = Header {
            started,
            started_unix: since_1970.saturating_add(started).saturating_sub(now_ns()),
            window: session.window,
            writer: concat!("rocmtop ", env!("CARGO_PKG_VERSION")).into(),
        };
        let begin = || -> io::Result<Self> {
            // What exists and is no file is a pipe or a device, and is written to as it is.
            let file = File::options().write(true).create_new(!path.exists()).open(&path)?;
            let mut recording = Self {
                path: path.clone(),
                writer: Writer::new(file, header)?,
                started,
                block_began: Instant::now(),
            };
            let mut running = session
                .processes
                .iter()
                .enumerate()
                .filter(|(_, process)| process.liveness == Liveness::Running);
            running.try_for_each(|(place, process)| recording.introduce(place, process))?;
            Ok(recording)
        };
        begin().with_context(|| format!("cannot record to {}", path.display()))
    }

    pub fn introduce(&mut self, place: usize, process: &Process) -> io::Result<()> {
        let hello = Hello { since: process.hello.since.max(self.started), ..process.hello.clone() };
        self.add(place, &Message::Hello(hello))?;
        process
            .definitions
            .chunks(256)
            .try_for_each(|batch| self.add(place, &Message::Definitions(batch.to_vec())))
    }

    pub fn add(&mut self, place: usize, message: &Message) -> io::Result<()> {
        self.writer.message(place as u32, message)?;
        if matches!(message, Message::Status(_)) && self.block_began.elapsed() > BLOCK_TIME {
            self.block_began = Instant::now();
            self.writer.end_block()?;
        }
        Ok(())
    }

    pub fn closed(&mut self, place: usize) -> io::Result<()> {
        self.writer.closed(place as u32)
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written()
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer.finish().map(drop)
    }
}
