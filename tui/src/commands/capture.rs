//! `rocmtop capture`.
//!
//! The probe appends to a spool file, so that the program never waits for the database. A thread here follows it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use rocmtop_protocol::capture::{SCOPE, SPOOL, next_frame};
use rocmtop_protocol::settings;
use rocmtop_recorder::capture::{Totals, Writer};
use rocmtop_recorder::units;
use rustix::fs::{FallocateFlags, fallocate};

use super::thread_trace::Choice;
use super::watch;
use crate::cli::Cli;
use crate::recording::paths::refuse_to_overwrite;
use crate::{FAILURE, output, say};

const COMMIT_EVERY: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// The new file; expands %h, %p and %r
    #[arg(short, long, value_name = "FILE", env = "HIPTRACER_EVENTDB", default_value = "capture.db")]
    output: PathBuf,

    #[command(flatten)]
    choice: Choice,

    /// Leave out the data of copies, for a small file that replays only the timing [env: HIPTRACER_SKIPHOSTDATA]
    #[arg(long, conflicts_with_all = ["kernel", "skip"])]
    no_host_data: bool,

    /// Print each call as it is stored [env: HIPTRACER_DEBUG]
    #[arg(long)]
    debug: bool,

    /// The program, and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

fn is_set(variable: &str) -> bool {
    std::env::var(variable)
        .is_ok_and(|value| !["", "0", "false", "no", "off"].contains(&value.trim().to_lowercase().as_str()))
}

pub fn name_missed_calls(missed: &BTreeMap<String, u64>) {
    missed
        .iter()
        .for_each(|(name, count)| say(&format!("not captured, so a replay may differ: {name} ({count}×)")));
}

pub fn run(cli: &Cli, arguments: &Arguments) -> Result<u8> {
    let path = output::expand(&arguments.output, std::process::id());
    let (name, is_one) = (path.display(), arguments.choice.variables().next().is_some());
    refuse_to_overwrite(&path, "remove it, or name another with -o")?;
    output::check_creatable(&path)?;
    let has_data = is_one || !(arguments.no_host_data || is_set("HIPTRACER_SKIPHOSTDATA"));
    let scope = if is_one {
        "kernel"
    } else if has_data {
        "program"
    } else {
        "calls"
    };
    let command = arguments.program.join(" ".as_ref());
    let about = [
        ("command", &*command.to_string_lossy()),
        ("scope", scope),
        ("host data", &has_data.to_string()),
        ("rocmtop", env!("CARGO_PKG_VERSION")),
    ];
    // Without a name, it is gone with us however we end.
    let spool = tempfile::tempfile_in(std::path::absolute(&path)?.with_file_name("."))
        .with_context(|| format!("cannot write beside {name}"))?;
    let writer = Writer::create(&path, &about).with_context(|| format!("cannot create {name}"))?;
    let own = [
        (SPOOL, format!("/proc/{}/fd/{}", std::process::id(), spool.as_raw_fd()).into()),
        (SCOPE, scope.into()),
        (settings::API, "hip".into()),
        (settings::FLIGHT_RECORDER, "0".into()),
    ];
    let (variables, has_ended) =
        (own.into_iter().chain(arguments.choice.variables()).collect::<Vec<_>>(), AtomicBool::new(false));
    let (hub, totals) = std::thread::scope(|threads| {
        let storing =
            threads.spawn(|| store(spool, writer, &has_ended, arguments.debug || is_set("HIPTRACER_DEBUG")));
        let hub = crate::block_on(watch::run_to_end(cli, &arguments.program, &variables, watch::FOREVER));
        has_ended.store(true, SeqCst);
        (hub, storing.join().unwrap_or_else(|_| Err(anyhow!("a bug in rocmtop"))))
    });
    let totals = totals
        .with_context(|| format!("the capture stopped early; {name} replays up to its last whole call"))?;
    if totals.calls == 0 {
        _ = std::fs::remove_file(&path);
    }
    let mut hub = hub?;
    let (status, warnings) =
        (hub.program.as_ref().and_then(|program| program.status).unwrap_or(FAILURE), hub.summary().warnings);
    warnings
        .iter()
        .filter(|warning| totals.calls == 0 || warning.contains("captur"))
        .for_each(|warning| say(warning));
    match totals.calls {
        0 if status != 0 => return Ok(status),
        0 => bail!("nothing was captured"),
        _ => name_missed_calls(&totals.missed),
    }
    let Totals { calls, launches, data_bytes, is_complete, .. } = totals;
    let [data, file] = [data_bytes, path.metadata()?.len()].map(|bytes| units::bytes(bytes as f64));
    let end = if is_complete { "" } else { ", up to the program's abrupt end" };
    say(&format!(
        "captured {calls} calls, {launches} of them launches, and {data} of data in {file}{end}; replay it with: rocmtop replay {name}"
    ));
    Ok(status)
}

fn store(mut spool: File, mut writer: Writer, has_ended: &AtomicBool, is_verbose: bool) -> Result<Totals> {
    let (mut unread, mut done, mut committed, mut bar) = (Vec::new(), 0, Instant::now(), None::<ProgressBar>);
    loop {
        let is_last = has_ended.load(SeqCst);
        let count = spool.by_ref().take(4 << 20).read_to_end(&mut unread)? as u64;
        let mut rest = &unread[..];
        while let Some(frame) = next_frame(&mut rest) {
            let (record, bytes) = frame?;
            if let (true, rocmtop_protocol::capture::Record::Call(call)) = (is_verbose, &record) {
                say(&format!(
                    "{} on device {}, stream {:#x}: {:x?}",
                    call.name, call.device, call.stream, call.operation
                ));
            }
            writer.add(&record, bytes)?;
        }
        unread.drain(..unread.len() - rest.len());
        done += count;
        if committed.elapsed() > COMMIT_EVERY {
            writer.commit()?;
            committed = Instant::now();
            // The disk need not hold it twice.
            _ = fallocate(&spool, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, done);
        }
        match (count, is_last) {
            (0, true) => break,
            (0, false) => std::thread::sleep(Duration::from_millis(20)),
            (_, true) => {
                let style =
                    ProgressStyle::with_template("storing the capture {wide_bar} {bytes} of {total_bytes}")?;
                let all = spool.metadata()?.len();
                bar.get_or_insert_with(|| ProgressBar::new(all).with_style(style)).set_position(done);
            }
            _ => {}
        }
    }
    let totals = writer.finish()?;
    bar.iter().for_each(ProgressBar::finish_and_clear);
    Ok(totals)
}
