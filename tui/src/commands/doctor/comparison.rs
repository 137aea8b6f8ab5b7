//! Runs a workload under rocmtop, and sets rocmtop's kernel times beside those of HIP's own events.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::children::{Children, ResultFile, Seen};
use super::outcome::{Outcome, Status};
use super::workloads::{Launched, QUEUE_SIZE_VARIABLE, QUEUE_SLOTS, READY};
use crate::launch::diagnosis;
use crate::launch::probe::Variable;

/// A viewer that records prints this once every probe has answered it.
const FOLLOWING: &str = "following until the program ends";
/// A viewer's refusal is this, a pid, a colon and the reason.
const REFUSAL: &str = "cannot put the probe into process ";

#[derive(Serialize)]
pub struct Comparison {
    pub launched: u64,
    bytes_per_kernel: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    hip_events: HipEvents,
    pub rocmtop: Timed,
    /// This and the next are rocmtop's time divided by HIP's.
    pub total_ratio: Option<f64>,
    pub span_ratio: Option<f64>,
}

#[derive(Serialize)]
pub struct Queue {
    slots: u64,
    launches_until_wait: u64,
    pub was_full: bool,
}

impl Queue {
    /// A launch that waits much earlier waits for something other than a slot, as on ROCm 5.2.
    fn new(launches_until_wait: u64) -> Self {
        let was_full = (QUEUE_SLOTS / 2 + 1..=QUEUE_SLOTS).contains(&launches_until_wait);
        Self { slots: QUEUE_SLOTS, launches_until_wait, was_full }
    }
}

#[derive(Serialize)]
struct HipEvents {
    pairs: usize,
    total_ns: u64,
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    span_ns: u64,
}

#[derive(Serialize)]
pub struct Timed {
    pub kernels: u64,
    total_ns: Option<u64>,
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    span_ns: Option<u64>,
    gpu: Option<String>,
    chip: Option<String>,
    backend: Option<String>,
    complete: bool,
    lost_events: u64,
    pub warnings: Vec<String>,
}

impl Timed {
    fn of(seen: Seen) -> Self {
        let gpu = seen.gpus.iter().max_by_key(|gpu| gpu.span_ns);
        Self {
            kernels: seen.kernel_count(),
            total_ns: seen.kernels.iter().map(|kernel| kernel.total_ns).reduce(u64::saturating_add),
            min_ns: seen.kernels.iter().map(|kernel| kernel.min_ns).min(),
            max_ns: seen.kernels.iter().map(|kernel| kernel.max_ns).max(),
            span_ns: gpu.and_then(|gpu| gpu.span_ns),
            gpu: gpu.and_then(|gpu| gpu.name.clone()),
            chip: gpu.and_then(|gpu| gpu.architecture.clone()),
            backend: seen.processes.into_iter().find_map(|process| process.backend),
            complete: seen.complete,
            lost_events: seen.lost_events,
            warnings: seen.warnings,
        }
    }
}

fn ratio(ours: Option<u64>, theirs: u64) -> Option<f64> {
    ours.filter(|_| theirs > 0).map(|ours| (ours as f64 / theirs as f64 * 1e4).round() / 1e4)
}

/// Only the counts are judged. How far the times may differ on real hardware is what the report is to find out.
fn compare(launched: Launched, seen: Seen) -> Outcome<Comparison> {
    let rocmtop = Timed::of(seen);
    let pairs = || launched.pairs_ns.iter().copied();
    let hip_events = HipEvents {
        pairs: pairs().len(),
        total_ns: pairs().fold(0, u64::saturating_add),
        min_ns: pairs().min(),
        max_ns: pairs().max(),
        span_ns: launched.span_ns,
    };
    let reason = (rocmtop.kernels != launched.kernels).then(|| {
        format!("rocmtop timed {} kernels, and {} were launched", rocmtop.kernels, launched.kernels)
    });
    let figures = Comparison {
        launched: launched.kernels,
        bytes_per_kernel: launched.bytes_per_kernel,
        queue: launched.launches_until_wait.map(Queue::new),
        total_ratio: ratio(rocmtop.total_ns, hip_events.total_ns),
        span_ratio: ratio(rocmtop.span_ns, hip_events.span_ns),
        hip_events,
        rocmtop,
    };
    let status = if reason.is_some() { Status::Miscounted } else { Status::Measured };
    Outcome { status, reason, figures: Some(figures) }
}

/// The arguments that run a workload.
pub fn workload<'a>(name: &'a str, library: &'a Path, result: &'a ResultFile) -> [&'a OsStr; 4] {
    ["internal-workload".as_ref(), name.as_ref(), library.as_os_str(), result.path().as_os_str()]
}

fn launch(
    children: &Children,
    library: &Path,
    name: &str,
    variables: &[Variable],
) -> Result<Outcome<Comparison>> {
    let result = children.result_file()?;
    let seen = children.run_watched(&workload(name, library, &result), variables)?;
    Ok(compare(result.read()?, seen))
}

pub fn plain_launches(children: &Children, library: &Path) -> Result<Outcome<Comparison>> {
    launch(children, library, "plain", &[])
}

pub fn graphs(children: &Children, library: &Path) -> Result<Outcome<Comparison>> {
    launch(children, library, "graphs", &[])
}

pub fn full_queue(children: &Children, library: &Path) -> Result<Outcome<Comparison>> {
    launch(children, library, "full-queue", &[(QUEUE_SIZE_VARIABLE, QUEUE_SLOTS.to_string().into())])
}

/// The viewer is the program's sibling and not its parent, so it needs the same rights as a user's `rocmtop PID`.
pub fn attach(children: &Children, library: &Path) -> Result<Outcome<Comparison>> {
    let (result, summary) = (children.result_file()?, children.result_file()?);
    let mut program = children.start("the program", &workload("joined", library, &result), &[])?;
    program.wait_for(READY)?;
    ensure!(
        !diagnosis::is_started_with_probe(program.pid()),
        "every program here starts with the probe, so there is none to put it into; take it out of LD_PRELOAD"
    );
    // A recording makes the viewer stay until the program ends.
    let (pid, recording) = (program.pid().to_string(), children.path("attach.rocmtop"));
    let source = ["--attach".as_ref(), pid.as_ref(), "--record".as_ref(), recording.as_os_str()];
    let mut viewer = children.start_viewer("the viewer", &summary, &source, &[])?;
    if let Err(error) = viewer.wait_for(FOLLOWING) {
        let reason = refusal_in(&viewer.printed()).ok_or(error)?;
        return Ok(Outcome::without_figures(Status::Refused, reason));
    }
    program.press_enter()?;
    program.finish()?;
    viewer.finish()?;
    Ok(compare(result.read()?, summary.read()?))
}

fn refusal_in(printed: &str) -> Option<String> {
    printed.lines().find_map(|line| Some(line.split_once(REFUSAL)?.1.split_once(": ")?.1.into()))
}
