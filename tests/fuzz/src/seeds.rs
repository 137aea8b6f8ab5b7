//! Valid inputs of every kind, for the fuzzer to start from.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use rocmtop_protocol::{Aggregator, Control, Interval, Message, Subscription, Supplement, wire};
use rocmtop_recorder::Sink;
use rocmtop_recorder::export::{self, Format};
use rocmtop_recorder::native::Reader;
use rocmtop_testbed::repository;

use crate::{BETWEEN_FILES, Door};

const KERNELS_CSV: &str = "Kind,Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Name,Correlation_Id,Start_Timestamp,\
    End_Timestamp,Workgroup_Size_X,Grid_Size_X\nKERNEL_DISPATCH,Agent 3,1,42,1,\"k(int, int)\",2,1500,1800,64,640\n";
const PYTORCH_JSON: &str = r#"{"distributedInfo":{"rank":1},"baseTimeNanoseconds":5,"traceEvents":[
{"ph":"X","cat":"user_annotation","name":"step","pid":7,"tid":7,"ts":1.5,"dur":90},
{"ph":"X","cat":"cuda_runtime","name":"hipLaunchKernel","pid":7,"tid":7,"ts":2,"dur":3.25,"args":{"correlation":4}},
{"ph":"X","cat":"gpu_memcpy","name":"Memcpy HtoD","pid":2,"tid":0,"ts":7,"dur":1,"args":{"device":2,"bytes":64}},
{"ph":"X","cat":"kernel","name":"k\u00e9","pid":2,"tid":0,"ts":1e1,"dur":8,"args":{"device":2,"stream":0,"correlation":4,"grid":[1,2,3],"block":[64,1,1]}}]}"#;

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let (data, scratch) = (repository().join("recorder/tests/data"), tempfile::tempdir()?);
    let mut reader = Reader::new(File::open(data.join("version-1.rocmtop"))?)?;
    let mut messages = Vec::new();
    while let Some((_, Some(mut message))) = reader.next_message()? {
        // Small inputs are tried more often.
        match &mut message {
            Message::Events(events) => *events = events.iter().step_by(23).copied().collect(),
            Message::Definitions(list) if list.len() > 100 => list.truncate(8),
            _ => {}
        }
        messages.push(message);
    }
    let mut seeds = vec![(Door::FromProbe, from_probe(&messages)?), (Door::FromViewer, from_viewer()?)];
    for format in Format::ALL.into_iter().filter(|&format| format != Format::Sqlite) {
        let path = scratch.path().join(format.name());
        let mut export = export::create(&path, format, &reader.header, export::Options::default())?;
        messages.iter().try_for_each(|message| Sink::message(&mut *export, 0, message))?;
        export.finish()?;
        seeds.push(match format {
            Format::Native => (Door::Entries, entries_of(&fs::read(&path)?)?),
            _ if format.is_directory() => (Door::Directory, pack(&path)?),
            _ => (Door::File, fs::read(&path)?),
        });
    }
    for name in ["version-1.rocmtop", "export-1.db.gz", "written.rtg", "written-rocprofv3.json"] {
        seeds.push((Door::File, fs::read(data.join(name))?));
    }
    let mut chrome = Vec::new();
    flate2::read::GzDecoder::new(File::open(data.join("export-1.json.gz"))?)
        .take(8000)
        .read_to_end(&mut chrome)?;
    seeds.extend([
        (Door::File, chrome),
        (Door::File, KERNELS_CSV.into()),
        (Door::File, PYTORCH_JSON.into()),
        (Door::Directory, format!("42_kernel_trace.csv\n{KERNELS_CSV}").into()),
        (Door::Directory, pack(&data.join("thread-trace-1"))?),
        (Door::Name, "_ZN2at6native6kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_.kd".into()),
        (Door::Name, "void a::b<c<1, (d)2>, {lambda(int)#1}>(float const*) [clone .kd]".into()),
    ]);
    let with_purposes = |(door, bytes): (Door, Vec<u8>)| {
        let purposes = if matches!(door, Door::Entries) { 2 + Format::ALL.len() as u8 } else { 1 };
        (0..purposes).map(move |purpose| [&[door as u8, purpose], &bytes[..]].concat())
    };
    Ok(seeds.into_iter().flat_map(with_purposes).collect())
}

fn from_probe(messages: &[Message]) -> Result<Vec<u8>> {
    let (mut bytes, mut aggregator) = (wire::greeting(), Aggregator::new(None));
    for message in messages {
        match message {
            Message::Definitions(list) => list.iter().for_each(|definition| aggregator.define(definition)),
            Message::Events(events) => events.iter().for_each(|event| aggregator.add(event)),
            Message::Status(_) => {
                let (mut update, busy) = aggregator.take();
                let supplement = Message::Supplement(Box::new(Supplement::take_from(&mut update.tallies)));
                for sum in [Message::Busy(busy), supplement, Message::Update(Box::new(update))] {
                    wire::encode(&sum, &mut bytes)?;
                }
            }
            _ => {}
        }
        wire::encode(message, &mut bytes)?;
    }
    Ok(bytes)
}

fn from_viewer() -> Result<Vec<u8>> {
    let (mut bytes, subscription) =
        (wire::greeting(), Subscription { window: Some(Interval::new(5, 9)), events: true });
    for control in [Control::Subscribe(subscription), Control::Recall { request: 1 }] {
        wire::encode(&control, &mut bytes)?;
    }
    Ok(bytes)
}

fn entries_of(recording: &[u8]) -> Result<Vec<u8>> {
    let (mut rest, mut entries) = (&recording[12..], Vec::new());
    while let Some((&[a, b, c, d, ..], after)) = rest.split_first_chunk::<12>() {
        let block;
        (block, rest) =
            after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize).context("a cut block")?;
        entries.extend(zstd::decode_all(block)?);
    }
    Ok(entries)
}

fn pack(directory: &Path) -> Result<Vec<u8>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        files.push([entry.file_name().as_encoded_bytes(), b"\n", &fs::read(entry.path())?].concat());
    }
    Ok(files.join(BETWEEN_FILES))
}
