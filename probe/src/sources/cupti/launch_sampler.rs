//! Chooses the launches that are timed under `--duty`, and has CUPTI record kernels only around those.
//!
//! Launches are chosen by their count, so the time that a record takes cannot bias the sample. CUPTI's switch is for the
//! whole process, and other threads' kernels get records while it is on. [`Sample`] drops those again.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use rocmtop_protocol::Origin;

use super::bindings::api::Cupti;
use super::bindings::records::kind;
use crate::core::duty::Duty;
use crate::core::loss::Loss;
use crate::host::thread;
use crate::sys::clock::HostClock;
use crate::sys::lock;

/// The most chosen launches that may wait for the reading thread.
const MAX_WAITING: usize = 1 << 18;
/// A launch that is captured into a graph never gets a record, so old launches are forgotten past this many.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct ChosenLaunch {
    correlation: u32,
    /// Its time is a raw stamp until it is in a [`Sample`].
    origin: Origin,
    is_graph: bool,
}

struct Settings {
    cupti: &'static Cupti,
    duty: Duty,
}

struct State {
    is_running: bool,
    /// How many threads are inside a chosen launch.
    launching: usize,
    chosen: Vec<ChosenLaunch>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State { is_running: false, launching: 0, chosen: Vec::new() });
/// Whether CUPTI records kernels. It changes only under the lock of [`STATE`].
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_IN_CHOSEN_LAUNCH: Cell<bool> = const { Cell::new(false) });

/// No launch is chosen until [`set_running`].
pub fn prepare(cupti: &'static Cupti, duty: Duty) {
    _ = SETTINGS.set(Settings { cupti, duty });
}

pub fn set_running(is_running: bool) {
    let mut state = lock(&STATE);
    state.is_running = is_running;
    if !is_running {
        state.set_recording(false);
    }
}

impl State {
    fn set_recording(&mut self, is_on: bool) {
        let Some(Settings { cupti, .. }) = SETTINGS.get() else { return };
        if IS_RECORDING.load(Relaxed) == is_on {
            return;
        }
        let switch = if is_on { Cupti::enable_records } else { Cupti::disable_records };
        if switch(cupti, kind::KERNEL).is_ok() {
            IS_RECORDING.store(is_on, Relaxed);
        }
    }
}

/// Every graph is recorded. Once a graph has been, a launch of it without records overwrites the ends of the kernels of
/// the launch before.
pub fn enter(is_graph: bool, correlation: u32) {
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    let Some(Settings { duty, .. }) = SETTINGS.get() else { return };
    if is_graph || duty.times(0, LAUNCHES.fetch_add(1, Relaxed)) {
        begin_chosen(ChosenLaunch { correlation, origin: thread::origin(), is_graph });
    } else if IS_RECORDING.load(Relaxed) {
        let mut state = lock(&STATE);
        if state.launching == 0 {
            state.set_recording(false);
        }
    }
}

fn begin_chosen(launch: ChosenLaunch) {
    let mut state = lock(&STATE);
    if !state.is_running {
        return;
    }
    state.launching += usize::from(!IS_IN_CHOSEN_LAUNCH.replace(true));
    state.set_recording(true);
    if IS_RECORDING.load(Relaxed) && state.chosen.len() < MAX_WAITING {
        state.chosen.push(launch);
    } else {
        Loss::RecordBacklog.count();
    }
}

pub fn leave() {
    if IS_IN_CHOSEN_LAUNCH.replace(false) {
        lock(&STATE).launching -= 1;
    }
}

/// A launch is listed here before CUPTI begins its record.
pub fn take_chosen() -> Vec<ChosenLaunch> {
    std::mem::take(&mut lock(&STATE).chosen)
}

/// Tells the kernels that belong to the sample from the rest, on the probe's thread.
pub struct Sample {
    pub duty: Duty,
    /// The key is the correlation.
    launches: HashMap<u32, ChosenLaunch>,
    /// The correlation and the time of each launch, oldest first.
    order: VecDeque<(u32, u64)>,
    kernels_in_graphs: u64,
}

impl Sample {
    pub fn new(duty: Duty) -> Self {
        Self { duty, launches: HashMap::default(), order: VecDeque::new(), kernels_in_graphs: 0 }
    }

    /// All work that was launched before `watermark` has been through [`Sample::admit`].
    pub fn add(&mut self, chosen: Vec<ChosenLaunch>, clock: &HostClock, watermark: u64) {
        while self.order.len() > MAX_REMEMBERED
            && let Some((correlation, _)) = self.order.pop_front_if(|(_, time)| *time < watermark)
        {
            self.launches.remove(&correlation);
        }
        for mut launch in chosen {
            launch.origin.enqueued = clock.to_ns(launch.origin.enqueued);
            self.order.push_back((launch.correlation, launch.origin.enqueued));
            self.launches.insert(launch.correlation, launch);
        }
    }

    /// Returns the origin of a kernel that belongs to the sample. Of the kernels of graphs, the same share does as of the
    /// rest, so that one factor scales them all.
    pub fn admit(&mut self, correlation: u32) -> Option<Origin> {
        let launch = self.launches.get(&correlation)?;
        if launch.is_graph {
            self.kernels_in_graphs += 1;
            return self.duty.times(1, self.kernels_in_graphs - 1).then_some(launch.origin);
        }
        Some(launch.origin)
    }
}
