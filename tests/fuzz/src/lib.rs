//! Hands any bytes to the decoders, and what they make of them to the reports and the exports. Nothing may panic, hang
//! or take much memory.

mod seeds;

use std::fs;
use std::io::{self, Cursor};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rocmtop_protocol::wire::{Decoder, Framed};
use rocmtop_protocol::{Control, Message, kernel_name};
use rocmtop_recorder::import::{Progress, Trace};
use rocmtop_recorder::report::rpt::{self, Ledger};
use rocmtop_recorder::report::{self, Summary};
use rocmtop_recorder::session::Loader;
use rocmtop_recorder::{Session, abbreviate, export, text, thread_trace};
pub use seeds::seeds;

/// An input's first byte says what the rest is.
#[derive(Clone, Copy)]
enum Door {
    File,
    /// Files apart by [`BETWEEN_FILES`], each with its name on a line before it.
    Directory,
    /// What a recording's blocks hold. No fuzzer would guess their checksums.
    Entries,
    FromProbe,
    FromViewer,
    Name,
}

const DOORS: [Door; 6] =
    [Door::File, Door::Directory, Door::Entries, Door::FromProbe, Door::FromViewer, Door::Name];
const BETWEEN_FILES: &[u8] = b"\n==file==\n";

/// An error is a refusal, which is as good as success. The second byte picks what is done with a trace.
pub fn feed(input: &[u8]) -> Result<()> {
    let (&[door, purpose], bytes) = input.split_first_chunk().context("too short")?;
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let (given, out) = (directory.path().join("in"), directory.path().join("out"));
    let open = || Trace::open(std::slice::from_ref(&given), &Progress::default());
    let trace = match DOORS[usize::from(door) % DOORS.len()] {
        Door::File => fs::write(&given, bytes).map(|()| open())??,
        Door::Directory => {
            unpack(bytes, &given)?;
            if thread_trace::Saved::find(&given, &[]).is_ok() {
                return Ok(());
            }
            open()?
        }
        Door::Entries => Trace::recording("entries", Cursor::new(recording_of(bytes)?))?,
        Door::FromProbe => return listen(bytes),
        Door::FromViewer => return messages::<Control>(bytes).try_for_each(|control| control.map(drop)),
        Door::Name => {
            let name = kernel_name(&String::from_utf8_lossy(bytes));
            abbreviate::apart(&[name.as_str().into(), text::short_name(&name).into()], purpose.into());
            return Ok(());
        }
    };
    use_trace(trace, purpose, &out)
}

fn unpack(mut bytes: &[u8], directory: &Path) -> Result<()> {
    fs::create_dir(directory)?;
    while !bytes.is_empty() {
        let end = bytes.windows(BETWEEN_FILES.len()).position(|window| window == BETWEEN_FILES);
        let mut parts = bytes[..end.unwrap_or(bytes.len())].splitn(2, |&byte| byte == b'\n');
        let name = str::from_utf8(parts.next().unwrap_or_default())?;
        ensure!(!name.contains('/'), "it would leave the directory");
        fs::write(directory.join(name), parts.next().unwrap_or_default())?;
        bytes = end.map_or(&[], |end| &bytes[end + BETWEEN_FILES.len()..]);
    }
    Ok(())
}

fn recording_of(entries: &[u8]) -> Result<Vec<u8>> {
    let (compressed, length) = (zstd::bulk::compress(entries, -5)?, entries.len() as u32);
    let checksum = crc32fast::hash(&[&length.to_le_bytes(), &compressed[..]].concat());
    let numbers = [2, compressed.len() as u32, length, checksum].map(u32::to_le_bytes);
    Ok([b"\x89rocmtop", numbers.as_flattened(), &compressed].concat())
}

fn messages<T: Framed>(bytes: &[u8]) -> impl Iterator<Item = Result<T>> {
    let mut decoder = Decoder::default();
    decoder.feed(bytes);
    std::iter::from_fn(move || decoder.next_message().map_err(Into::into).transpose())
}

fn listen(bytes: &[u8]) -> Result<()> {
    let (mut session, mut place) = (Session::default(), None);
    for message in messages::<Message>(bytes).map_while(Result::ok) {
        match (message, place) {
            (Message::Hello(hello), _) => place = Some(session.add_process(hello)),
            (message, Some(place)) => _ = session.apply(place, message),
            (_, None) => {}
        }
    }
    place.context("no hello")?;
    print_reports(&session)
}

fn print_reports(session: &Session) -> Result<()> {
    let summary = Summary::of(session);
    Ok(report::Format::ALL.into_iter().try_for_each(|format| format.write(&summary, &mut io::sink()))?)
}

fn use_trace(trace: Trace, purpose: u8, out: &Path) -> Result<()> {
    let (window, purpose) = (trace.header.window, usize::from(purpose));
    if let Some(&format) = export::Format::ALL.get(purpose.wrapping_sub(2)) {
        let mut export = export::create(out, format, &trace.header, export::Options::default())?;
        trace.in_order()?.replay(&mut *export)?;
        return Ok(export.finish()?);
    }
    if purpose == 1 {
        let mut ledger = Ledger::new(&rpt::Options::default(), window);
        trace.in_order()?.replay(&mut ledger)?;
        return ledger.finish(window).map(drop).map_err(anyhow::Error::msg);
    }
    let mut session = Session::new(window);
    let mut loader = Loader::new(&mut session, |_, _, _| {});
    trace.play(&mut loader)?;
    loader.finish();
    print_reports(&session)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_gets_past_the_decoders() {
        for (number, seed) in seeds().expect("the seeds").iter().enumerate() {
            feed(seed).unwrap_or_else(|error| panic!("seed {number}: {error}"));
        }
    }
}
