//! The sliding window of the last seconds, which is kept as a queue of short slices.

use std::collections::{BTreeMap, VecDeque};

use rocmtop_protocol::{GpuIndex, Id, Interval, Merge, ROUND_NS, Stats, Timeline, Track, Utilization};
use rocmtop_recorder::Session;
use rocmtop_recorder::report::Scope;
use rocmtop_recorder::report::hardware::is_probe_counter;
use rocmtop_recorder::session::{Added, Liveness};

use super::busy_history::{BusyBin, BusyHistory};
use super::counters;
use super::kernels::{KernelHistory, OmittedKernels, RecentKernels};
use super::trend::Trend;
use crate::connections::pacing::{BATCH_TIME, MANY_KERNELS};

const WINDOW_NS: u64 = 10_000_000_000;
const SLICE_NS: u64 = 250_000_000;
const BATCH_NS: u64 = BATCH_TIME.as_nanos() as u64;
/// The present stays this far behind the probes, since a kernel that ended just before one round may be
/// reported in the next.
const LAG_NS: u64 = 5_000_000;
/// A process that is this far behind the others is taken to be stopped, and must not stop the screen too. At the end of a
/// batch, those whose rounds are taken last are behind by all of it.
const STALE_NS: u64 = BATCH_NS + 1_000_000_000;
/// A rate is averaged over this many slices, which is about a second.
const RATE_SLICES: usize = 5;

#[derive(Clone, Default)]
struct Slice {
    period: Interval,
    /// For a slice of the window, these lack the kernels, which are in [`RecentKernels`].
    stats: Stats,
    utilization: BTreeMap<GpuIndex, Utilization>,
}

impl Slice {
    fn starting_at(time: u64) -> Self {
        Self { period: Interval::new(time, time), ..Self::default() }
    }

    fn append(&mut self, later: &Self) {
        self.period.end = later.period.end;
        self.stats.merge(&later.stats);
        for (&gpu, utilization) in &later.utilization {
            self.utilization.entry(gpu).or_default().append(utilization);
        }
    }

    fn into_scope(self, session: &Session) -> Scope {
        let of_gpu = |gpu: GpuIndex| {
            let utilization = self.utilization.get(&gpu).copied().unwrap_or_default();
            (Track::Kernels(gpu), session.widen(Track::Kernels(gpu), utilization, self.period))
        };
        let utilization = (0..session.names.gpus.len() as GpuIndex).map(of_gpu).collect();
        Scope { period: self.period, occupancy: utilization, tallies: self.stats }
    }
}

/// What a process reported in its last round.
#[derive(Clone, Copy)]
struct LastRound {
    finished_kernels: bool,
    began: u64,
}

#[derive(Default)]
pub struct Live {
    /// What a process did before this time arrives as totals, which belong to no window.
    watching_since: u64,
    /// The processes that have sent stats, by their index in the session.
    heard_from: BTreeMap<usize, LastRound>,
    /// Each GPU's busy intervals that reach past the present.
    timelines: BTreeMap<GpuIndex, Timeline>,
    /// The last slice is being filled, and ends at the present.
    slices: VecDeque<Slice>,
    /// The number of that slice, which is also how many have been completed.
    current_slice: u64,
    kernels: RecentKernels,
    /// The time from which histories count.
    began: u64,
    /// After a reset, the sum of the slices since then that have left the window.
    since_reset: Option<Slice>,
    busy_histories: BTreeMap<GpuIndex, BusyHistory>,
    /// The history of each hardware counter on each GPU.
    trends: BTreeMap<(GpuIndex, Id), Trend>,
}

impl Live {
    pub fn watching_since(time: u64) -> Self {
        Self { watching_since: time, ..Self::default() }
    }

    /// Takes in what a message of the process at `index` has added to the session.
    pub fn add(&mut self, session: &Session, index: usize, added: &Added) {
        if self.slices.is_empty() {
            self.began = session.processes[index].hello.since.max(self.watching_since);
            self.slices.push_back(Slice::starting_at(self.began));
        }
        match added {
            Added::Tallies(stats) => self.add_stats(session, index, stats),
            Added::Busy(list) => {
                for busy in list {
                    let Track::Kernels(gpu) = busy.track else { continue };
                    self.add_busy_intervals(gpu, &busy.stretches);
                }
            }
            Added::Status => self.advance(session),
            Added::Nothing => {}
        }
    }

    fn add_stats(&mut self, session: &Session, index: usize, stats: &Stats) {
        let process = &session.processes[index];
        let round = LastRound { finished_kernels: !stats.kernels.is_empty(), began: process.heard_at() };
        let previous = self.heard_from.insert(index, round);
        if previous.is_none() && process.hello.since < self.watching_since {
            return;
        }
        let previous_ns = previous.map_or(0, |previous| round.began.saturating_sub(previous.began));
        if stats.kernels.len() >= MANY_KERNELS && previous_ns > BATCH_NS / 2 {
            self.kernels.make_bins_hold(BATCH_NS);
        }
        let Some(slice) = self.slices.back_mut() else { return };
        slice.stats.merge_all_but_kernels(stats);
        // Time by stack is shown for the whole run only, and summing it over the window would slow every frame.
        if let Some(stacks) = &mut slice.stats.stacks {
            stacks.charges.clear();
        }
        let since_start_ns = process.heard_at().saturating_sub(self.began);
        self.kernels.add(stats.kernels.iter().map(|(&(_, id), kernel)| (id, &kernel.timing)), since_start_ns);
    }

    fn present(&self) -> u64 {
        self.slices.back().map_or(0, |slice| slice.period.end)
    }

    /// Only what lies after the present counts, since earlier time is final.
    fn add_busy_intervals(&mut self, gpu: GpuIndex, intervals: &[Interval]) {
        let future = Interval::new(self.present(), u64::MAX);
        let timeline = self.timelines.entry(gpu).or_default();
        for interval in intervals.iter().filter_map(|interval| interval.clip(future)) {
            timeline.insert(interval);
        }
    }

    /// The time up to which every running process has reported, leaving out those that are stopped.
    fn watermark(&self, session: &Session) -> u64 {
        let newest = session.processes.iter().map(|process| process.heard_at()).max().unwrap_or(0);
        let mut watermark = newest;
        for (index, process) in session.processes.iter().enumerate() {
            let mut known_until = process.heard_at();
            // An idle probe skips rounds, but it would have sent one by now if it had anything new.
            let is_quiet = self.heard_from.get(&index).is_some_and(|round| !round.finished_kernels);
            if is_quiet && process.running().is_empty() {
                known_until = known_until.max(newest.saturating_sub(ROUND_NS));
            }
            if process.liveness == Liveness::Running && newest - known_until < STALE_NS {
                watermark = watermark.min(known_until);
            }
        }
        watermark
    }

    /// Moves the present forward as far as the probes have reported.
    fn advance(&mut self, session: &Session) {
        let present = self.watermark(session).saturating_sub(LAG_NS);
        if present <= self.present() {
            return;
        }
        for gpu in 0..session.names.gpus.len() as GpuIndex {
            self.add_busy_intervals(gpu, &session.running_intervals(Track::Kernels(gpu)));
        }
        let Some(slice) = self.slices.back_mut() else { return };
        slice.period.end = present;
        for (&gpu, timeline) in &mut self.timelines {
            slice.utilization.entry(gpu).or_default().append(&timeline.settle(present));
        }
        if slice.period.duration() >= SLICE_NS {
            self.complete_slice(session);
        }
        while let Some(oldest) = self.slices.pop_front_if(|slice| present - slice.period.end >= WINDOW_NS) {
            self.expire(&oldest);
        }
    }

    /// Adds the current slice to the histories, and begins the next.
    fn complete_slice(&mut self, session: &Session) {
        let Some(slice) = self.slices.back() else { return };
        for (&gpu, utilization) in &slice.utilization {
            let span_ns = session.widen(Track::Kernels(gpu), *utilization, slice.period).span_ns();
            if span_ns == 0 {
                continue;
            }
            let bin = BusyBin { busy_ns: session.estimate_busy_ns(utilization, span_ns), span_ns };
            self.busy_histories.entry(gpu).or_default().push(bin, SLICE_NS);
        }
        for (&(gpu, counter), stats) in &slice.stats.counters {
            if !is_probe_counter(&session.names.counters.get(counter).0) {
                self.trends.entry((gpu, counter)).or_default().add(self.current_slice, stats);
            }
        }
        self.slices.push_back(Slice::starting_at(slice.period.end));
        self.kernels.begin_slice();
        self.current_slice += 1;
    }

    /// Takes a slice that has left the window out of the recent kernels, and keeps it for the time since a
    /// reset.
    fn expire(&mut self, slice: &Slice) {
        if let Some(since_reset) = &mut self.since_reset {
            since_reset.append(slice);
        }
        self.kernels.expire(|id, timing| {
            if let Some(since_reset) = &mut self.since_reset {
                since_reset.stats.kernels.entry((0, id)).or_default().timing.merge(timing);
            }
        });
    }

    /// Forgets the window and the histories, and starts counting the time since the reset.
    pub fn reset(&mut self) {
        if self.slices.is_empty() {
            return;
        }
        self.began = self.present();
        self.slices = VecDeque::from([Slice::starting_at(self.began)]);
        self.since_reset = Some(Slice::starting_at(self.began));
        self.kernels = RecentKernels::default();
        self.busy_histories.clear();
        self.trends.clear();
    }

    /// Sums `earlier` and the window, with at most `max_kernels` of the window's kernels. Kernels are not
    /// told apart by GPU, so all count for GPU 0.
    fn sum(&self, earlier: Option<&Slice>, max_kernels: usize) -> (Slice, OmittedKernels) {
        let mut slices = earlier.into_iter().chain(&self.slices);
        let mut sum = slices.next().cloned().unwrap_or_default();
        for slice in slices {
            sum.append(slice);
        }
        let (longest, omitted) = self.kernels.longest(max_kernels);
        for (id, stats) in longest {
            sum.stats.kernels.entry((0, id)).or_default().merge(&stats);
        }
        (sum, omitted)
    }

    /// The figures of the window, with only the `max_kernels` kernels that have the most time.
    pub fn window(&self, session: &Session, max_kernels: usize) -> (Scope, OmittedKernels) {
        let (sum, omitted) = self.sum(None, max_kernels);
        (sum.into_scope(session), omitted)
    }

    /// The figures since the last reset, if there was one.
    pub fn since_reset(&self, session: &Session) -> Option<Scope> {
        let (sum, _) = self.sum(Some(self.since_reset.as_ref()?), usize::MAX);
        Some(sum.into_scope(session))
    }

    /// A GPU's busy time over the whole run if `is_whole`, and otherwise in the latest slices.
    pub fn busy_history(&self, gpu: GpuIndex, is_whole: bool) -> Vec<BusyBin> {
        match self.busy_histories.get(&gpu) {
            Some(history) if is_whole => history.whole.clone(),
            Some(history) => history.recent.iter().copied().collect(),
            None => Vec::new(),
        }
    }

    pub fn trend(&self, gpu: GpuIndex, counter: Id) -> Option<&Trend> {
        self.trends.get(&(gpu, counter))
    }

    pub fn completed_slices(&self) -> u64 {
        self.current_slice
    }

    /// A kernel's calls since the start or the last reset.
    pub fn kernel_history(&self, kernel: Id) -> KernelHistory {
        self.kernels.history(kernel, self.present().saturating_sub(self.began))
    }

    /// A rate over about the last second, summed over processes. A single sample varies too much to be read.
    pub fn recent_rate(&self, session: &Session, gpu: GpuIndex, name: &str) -> Option<f64> {
        let processes = session.live_processes().map(|process| &process.tallies);
        let processes = counters::named(session, processes, gpu, name).count();
        let slices = self.slices.iter().rev().take(RATE_SLICES).map(|slice| &slice.stats);
        let mut samples = 0;
        let mut sum = 0.0;
        for counter in counters::named(session, slices, gpu, name) {
            samples += counter.samples;
            sum += counter.sum;
        }
        (processes > 0 && samples > 0).then(|| sum / samples as f64 * processes as f64)
    }
}
