//! The programs that `doctor --report` measures. Each runs in a child, and times its own kernels with HIP's events.
//!
//! The user may have no compiler, so every kernel is HIP's own fill, which exists for every chip.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::children::{end_with_parent, write_result};
use super::versions;
use crate::cli::subcommands::Workload;
use crate::system::console;
use crate::system::hip::{EventPair, Fill, Hip, Stream};

const MIB: u64 = 1 << 20;
/// An event is a packet of its own, which takes microseconds. A fill of this size takes far longer on any GPU.
const PLAIN_BYTES: u64 = 256 * MIB;
const JOINED_BYTES: u64 = 128 * MIB;
const BYTES_BEFORE_JOINING: u64 = 256;
const GRAPH_KERNELS: u64 = 16;
const GRAPH_KERNEL_BYTES: u64 = 16 * MIB;
const QUEUED_KERNELS: u64 = 2000;
const QUEUED_KERNEL_BYTES: u64 = 4096;

/// HIP takes the size of its queues from this variable. A small queue fills before any other of HIP's pools does.
pub const QUEUE_SIZE_VARIABLE: &str = "ROC_AQL_QUEUE_SIZE";
pub const QUEUE_SLOTS: u64 = 256;
/// The launching thread counts as waiting for a slot once it has launched nothing for this long.
const STALL: Duration = Duration::from_millis(200);
const LONGEST_HOLD: Duration = Duration::from_secs(5);

const FEWEST_PAIRS: usize = 3;
const MOST_PAIRS: usize = 200;
/// A slow GPU stops short of [`MOST_PAIRS`] after this long.
const TIME_FOR_PAIRS: Duration = Duration::from_millis(400);

/// The program that is to be joined prints this, and then waits for a line.
pub const READY: &str = "ready to be joined";
const PATTERN: Fill = Fill::Words(0x5a5a_5a5a);

/// What a program has launched, and how long HIP says that it took.
#[derive(Serialize, Deserialize)]
pub struct Launched {
    pub kernels: u64,
    pub bytes_per_kernel: u64,
    /// The time between the events of each pair.
    pub pairs_ns: Vec<u64>,
    /// The time from the first event to the last.
    pub span_ns: u64,
    /// How many launches had returned when the next had to wait, while the queue was held.
    pub launches_until_wait: Option<u64>,
}

/// The child's main function.
pub fn run(workload: Workload, library: &Path, result: &Path) -> Result<()> {
    end_with_parent();
    let hip = Hip::load(library)?;
    let launched = match workload {
        Workload::Versions => return write_result(result, &versions::of_loaded_runtime(hip)?),
        Workload::Plain => plain(hip, &hip.create_stream(0, 0)?, PLAIN_BYTES),
        Workload::Graphs => graphs(hip),
        Workload::FullQueue => full_queue(hip),
        Workload::Joined => joined(hip),
    };
    write_result(result, &launched?)
}

fn plain(hip: Hip, stream: &Stream, bytes: u64) -> Result<Launched> {
    let buffer = hip.allocate(bytes)?;
    repeat(hip, stream, 1, bytes, || hip.fill(buffer.as_slice(), PATTERN, stream))
}

fn graphs(hip: Hip) -> Result<Launched> {
    let stream = hip.create_stream(0, 0)?;
    let buffer = hip.allocate(GRAPH_KERNELS * GRAPH_KERNEL_BYTES)?;
    let fill_part = |index| {
        let part = buffer.as_slice().part(index * GRAPH_KERNEL_BYTES, GRAPH_KERNEL_BYTES);
        hip.fill(part.context("the buffer is too small")?, PATTERN, &stream)
    };
    let graph = hip.capture_graph(&stream, || (0..GRAPH_KERNELS).try_for_each(fill_part))?;
    repeat(hip, &stream, GRAPH_KERNELS, GRAPH_KERNEL_BYTES, || hip.launch_graph(&graph, &stream))
}

/// A GPU empties its queue faster than a thread fills it. So a callback holds the stream until a launch has to wait.
fn full_queue(hip: Hip) -> Result<Launched> {
    let stream = hip.create_stream(0, 0)?;
    let buffer = hip.allocate(QUEUED_KERNEL_BYTES)?;
    let returned = Arc::new(AtomicU64::new(0));
    let (sender, stalled_at) = mpsc::channel();
    let watched = returned.clone();
    hip.add_callback(&stream, move || _ = sender.send(wait_for_stall(&watched)))?;
    let events = between_events(hip, &stream, || {
        for _ in 0..QUEUED_KERNELS {
            hip.fill(buffer.as_slice(), PATTERN, &stream)?;
            returned.fetch_add(1, Relaxed);
        }
        Ok(())
    })?;
    let span_ns = hip.elapsed_ns(&events)?;
    let launches = stalled_at.recv().context("HIP has not called the stream's callback")?;
    Ok(Launched {
        kernels: QUEUED_KERNELS,
        bytes_per_kernel: QUEUED_KERNEL_BYTES,
        pairs_ns: vec![span_ns],
        span_ns,
        launches_until_wait: Some(launches),
    })
}

/// Returns the count of launches once it stands still. A stop far short of a full queue may only be a busy machine.
fn wait_for_stall(returned: &AtomicU64) -> u64 {
    let began = Instant::now();
    loop {
        let before = returned.load(Relaxed);
        std::thread::sleep(STALL);
        let now = returned.load(Relaxed);
        if (now == before && now > QUEUE_SLOTS / 2) || began.elapsed() > LONGEST_HOLD {
            return now;
        }
    }
}

/// Uses its queue before the probe comes, as a real job has, and launches the kernels that count afterwards.
fn joined(hip: Hip) -> Result<Launched> {
    let stream = hip.create_stream(0, 0)?;
    let buffer = hip.allocate(BYTES_BEFORE_JOINING)?;
    hip.fill(buffer.as_slice(), PATTERN, &stream)?;
    hip.synchronize_stream(&stream)?;
    console::print(format!("{READY}\n").as_bytes())?;
    std::io::stdin().read_line(&mut String::new())?;
    plain(hip, &stream, JOINED_BYTES)
}

fn between_events(hip: Hip, stream: &Stream, enqueue: impl Fn() -> Result<()>) -> Result<EventPair> {
    let events = EventPair { start: hip.create_event()?, stop: hip.create_event()? };
    hip.record_event(&events.start, stream)?;
    enqueue()?;
    hip.record_event(&events.stop, stream)?;
    Ok(events)
}

/// Times `enqueue` again and again, each time between a new pair of events. It launches `kernels` kernels.
fn repeat(
    hip: Hip,
    stream: &Stream,
    kernels: u64,
    bytes_per_kernel: u64,
    enqueue: impl Fn() -> Result<()>,
) -> Result<Launched> {
    let began = Instant::now();
    let (mut pairs, mut pairs_ns) = (Vec::new(), Vec::new());
    while pairs.len() < FEWEST_PAIRS || (pairs.len() < MOST_PAIRS && began.elapsed() < TIME_FOR_PAIRS) {
        let events = between_events(hip, stream, &enqueue)?;
        pairs_ns.push(hip.elapsed_ns(&events)?);
        pairs.push(events);
    }
    Ok(Launched {
        kernels: kernels * pairs.len() as u64,
        bytes_per_kernel,
        pairs_ns,
        span_ns: hip.ns_between(&pairs[0].start, &pairs[pairs.len() - 1].stop)?,
        launches_until_wait: None,
    })
}
