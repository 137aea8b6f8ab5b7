//! The merged state of every process that has reported. All ids in it are the session's own ([`Names`]).

mod before_end;
mod census;
mod clocks;
mod ended;
mod kinds;
mod loader;
mod names;
mod released_names;
mod stacks;
mod stall;
mod steady;

use std::collections::{BTreeMap, BTreeSet};

use before_end::Snapshots;
use census::Census;
use clocks::Clocks;
pub use clocks::{Limit, Slowdown};
use ended::Folding;
pub use loader::Loader;
use names::Translation;
pub use names::{CounterName, Names};
use rocmtop_protocol::legacy::Upgrader;
use rocmtop_protocol::*;
pub(crate) use stall::{CollectiveStall, STUCK_NS};
pub use steady::SteadyProcess;

#[doc(hidden)]
pub use self::SessionProcess as Process;
use crate::common::vendor::Vendor;

/// One process's kernels, summed by their [kind](crate::kinds).
pub(crate) type KernelsByKind = BTreeMap<&'static str, Sum>;

/// A viewer that runs for weeks may have something to say about each of its processes, and keeps this much of that.
const MAX_NOTES: usize = 1000;

/// A process that connects late may bring intervals a little older than the other processes' watermarks.
const LATE_ARRIVAL_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    Ended,
    /// Its connection ended without a goodbye.
    Vanished,
    /// The connection to its machine broke.
    OutOfReach,
}

impl Liveness {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ended => "ended",
            Self::Vanished => "died",
            Self::OutOfReach => "out of reach",
        }
    }
}

/// What a session knows of one process.
pub struct SessionProcess {
    pub hello: Hello,
    /// The definitions with the process's own ids, which a recording that starts later needs.
    pub definitions: Vec<Definition>,
    /// The process's stats since it started, or in the window.
    pub tallies: Stats,
    /// The part of the run in which the process's steps repeat, as of about a second ago.
    pub steady: Option<SteadyProcess>,
    /// If this is set and there is no steady state, nothing repeats. Older probes do not look for steps.
    pub has_sought_steps: bool,
    /// This is `None` until its first round has arrived.
    pub status: Option<Status>,
    /// What the process has in flight. Other tools' traces do not say.
    pub now: Option<InFlight>,
    pub features: FeatureStatus,
    /// What the probe's hooks cost the process, if it says.
    pub hook_costs: Option<HookCosts>,
    /// Its memory, faults and communicators, as of its last round. Their GPUs have the indices that they have on the host.
    pub diagnostics: Diagnostics,
    snapshots: Snapshots,
    pub liveness: Liveness,
    pub setup: ProcessSettings,
    /// The same as `setup`, in the form in which reports list it.
    pub settings: BTreeMap<String, String>,
    /// The process times one kernel in this many.
    pub one_in: u64,
    translation: Translation,
    upgrader: Upgrader,
    utilization: BTreeMap<Track, Utilization>,
    watermarks: BTreeMap<Track, u64>,
    /// The lowest watermark at the end of the last round. A round's watermarks come before its stats, so until its end
    /// they promise more than has arrived.
    reported_until: u64,
}

impl SessionProcess {
    /// Returns the time of the process's latest report.
    pub fn heard_at(&self) -> u64 {
        self.status.as_ref().map_or(self.hello.since, |status| status.at)
    }

    /// Whether its figures begin at the end of a standby.
    pub fn has_left_standby(&self) -> bool {
        self.setup.untimed_ns.is_some()
    }

    pub fn finished_kernels(&self) -> u64 {
        self.tallies.kernels.values().fold(0, |sum, stats| stats.timing.calls.saturating_add(sum))
    }

    pub fn running(&self) -> &[Running] {
        self.status.as_ref().map_or(&[], |status| &status.running)
    }

    pub fn compute_units(&self, gpu: &Gpu) -> Option<u32> {
        self.setup.compute_units.get(&gpu.architecture).copied()
    }

    /// Returns the time from the start of its first kernel on the GPU to the end of its last finished one.
    pub fn span_on(&self, gpu: GpuIndex) -> Option<Interval> {
        self.utilization.get(&Track::Kernels(gpu))?.span
    }

    pub fn has_used(&self, gpu: GpuIndex) -> bool {
        self.utilization.contains_key(&Track::Kernels(gpu))
    }

    /// Returns the time up to which it is known whether the process kept this GPU busy.
    pub fn known_until(&self, gpu: GpuIndex) -> u64 {
        let running = self.running().iter().filter(|running| running.gpu == gpu);
        running.map(|running| running.since).fold(self.heard_at(), u64::min)
    }

    /// All of the process's work that began before the watermark has been reported.
    pub fn watermark(&self) -> u64 {
        self.reported_until
    }
}

/// One track's busy time, across processes.
#[derive(Default)]
struct MergedTimeline {
    timeline: Timeline,
    /// Some intervals never reached this viewer, so the timeline is incomplete.
    missed: bool,
    /// Several processes that are now summed into one have used the track.
    is_shared: bool,
}

/// What a message added, in the session's ids.
pub enum Added {
    Tallies(Box<Stats>),
    Busy(Vec<BusyIntervals>),
    Status,
    Nothing,
}

#[derive(Default)]
pub struct Session {
    /// The interval to which the probes were asked to confine their figures.
    pub window: Option<Interval>,
    pub names: Names,
    pub processes: Vec<SessionProcess>,
    /// The viewer's own notes. Those of a probe are in its process's status.
    pub notes: Vec<Note>,
    /// The summed stats of the processes that [`Session::retire`] has freed.
    pub retired: Stats,
    merged: BTreeMap<Track, MergedTimeline>,
    /// When the program was launched, or the file begins. `--delay` counts from there.
    pub started: Option<u64>,
    pub(crate) clocks: BTreeMap<GpuIndex, Clocks>,
    census: Census,
    /// The indices of the processes that have not been closed.
    connected: BTreeSet<usize>,
    folding: Option<Folding>,
    /// The time that was covered by the processes whose indices have been used again.
    folded_ns: u64,
}

impl Session {
    pub fn new(window: Option<Interval>) -> Self {
        Self { window, ..Self::default() }
    }

    /// Returns the process's index in [`Session::processes`].
    pub fn add_process(&mut self, hello: Hello) -> usize {
        self.census.add(&hello);
        let process = SessionProcess {
            translation: Translation::new(&hello.key.host),
            reported_until: hello.since,
            hello,
            definitions: Vec::new(),
            tallies: Stats::default(),
            steady: None,
            has_sought_steps: false,
            status: None,
            now: None,
            features: FeatureStatus::default(),
            hook_costs: None,
            diagnostics: Diagnostics::default(),
            snapshots: Snapshots::default(),
            setup: ProcessSettings::default(),
            upgrader: Upgrader::default(),
            liveness: Liveness::Running,
            settings: BTreeMap::new(),
            one_in: 1,
            utilization: BTreeMap::new(),
            watermarks: BTreeMap::new(),
        };
        let index = self.free_an_index().unwrap_or(self.processes.len());
        match self.processes.get_mut(index) {
            Some(folded) => *folded = process,
            None => self.processes.push(process),
        }
        self.connected.insert(index);
        index
    }

    /// Returns the vendor whose words are used. A session that has GPUs of both takes NVIDIA's.
    pub fn vendor(&self) -> Vendor {
        let backend = self.processes.first().and_then(|process| process.setup.backend.as_ref());
        let is_nvidia = backend.is_some_and(TimingBackend::is_cupti)
            || self.names.gpus.iter().any(|(_, gpu)| Vendor::of(gpu) == Vendor::Nvidia);
        if is_nvidia { Vendor::Nvidia } else { Vendor::Amd }
    }

    /// Returns the size of a GPU's memory, if a process or its viewer has said it.
    pub fn memory_size(&self, gpu: GpuIndex) -> Option<u64> {
        let index = self.names.index_on_host(gpu);
        let Diagnostics { cards, memory, .. } =
            &self.processes.iter().find(|process| process.has_used(gpu))?.diagnostics;
        let of_card = cards.iter().find(|card| card.gpu == index).and_then(|card| card.size_bytes);
        let blocks = memory.iter().find(|each| each.kind == MemoryKind::Device && each.gpu == Some(index));
        of_card.or(blocks.and_then(|blocks| blocks.room_bytes))
    }

    pub fn note(&mut self, text: impl Into<String>, incomplete: bool) {
        let note = Note { text: text.into(), incomplete };
        if self.notes.contains(&note) {
            return;
        }
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        } else if let Some(last) = self.notes.get_mut(MAX_NOTES) {
            last.incomplete |= incomplete;
        } else {
            let text = format!("warnings beyond these {MAX_NOTES} are left out");
            self.notes.push(Note { text, incomplete });
        }
    }

    /// Takes a message of the process at `index`.
    pub fn receive(&mut self, index: usize, message: ProbeMessage) -> Added {
        let process = &mut self.processes[index];
        let names = &mut self.names;
        match message {
            ProbeMessage::Definitions(definitions) => {
                for definition in &definitions {
                    process.translation.define(names, definition);
                }
                process.definitions.extend(definitions);
            }
            ProbeMessage::Busy(mut tracks) => {
                for busy in &mut tracks {
                    busy.track = process.translation.track(names, busy.track);
                    process.watermarks.insert(busy.track, busy.complete_until);
                }
                for busy in &tracks {
                    self.merge_busy(busy);
                }
                return Added::Busy(tracks);
            }
            ProbeMessage::Update(update) => {
                for (track, utilization) in update.occupancy {
                    process.utilization.insert(process.translation.track(names, track), utilization);
                }
                // A sample of the kernels does not show their order.
                if let Some(own) = update.steady.filter(|_| process.one_in == 1) {
                    process.steady = steady::translated(&mut process.translation, names, *own);
                    process.has_sought_steps = true;
                }
                let mut stats = process.translation.stats(names, update.tallies);
                if process.one_in > 1 {
                    stats.scale_kernels(process.one_in);
                }
                process.tallies.merge(&stats);
                return Added::Tallies(Box::new(stats));
            }
            ProbeMessage::RoundEnd(round) => {
                let RoundEnd { mut status, in_flight, features, hook_costs, diagnostics } = *round;
                if let Some(in_flight) = in_flight {
                    process.now = Some(process.translation.in_flight(names, in_flight));
                }
                process.translation.kernels(names, &mut status.running);
                process.reported_until = process.watermarks.values().copied().fold(status.at, u64::min);
                process.status = Some(status);
                process.features = features;
                process.hook_costs = hook_costs.or(process.hook_costs);
                if let Some(diagnostics) = diagnostics {
                    process.diagnostics = process.translation.diagnostics(names, *diagnostics);
                }
                process.take_snapshot_if_stalled();
                return Added::Status;
            }
            ProbeMessage::Goodbye => process.liveness = Liveness::Ended,
            ProbeMessage::Settings(setup) => {
                process.one_in = setup.one_kernel_in.unwrap_or(1).clamp(1, settings::MAX_ONE_IN);
                process.settings = setup.to_list();
                process.setup = *setup;
            }
            ProbeMessage::Hello(_)
            | ProbeMessage::Events(_)
            | ProbeMessage::History(_)
            | ProbeMessage::JoinedLate => {}
        }
        Added::Nothing
    }

    pub fn close(&mut self, index: usize) {
        self.close_as(index, Liveness::Vanished);
    }

    /// Ends a process's connection. A process that has said goodbye stays [`Liveness::Ended`].
    pub fn close_as(&mut self, index: usize, liveness_without_goodbye: Liveness) {
        let liveness = &mut self.processes[index].liveness;
        if *liveness == Liveness::Running {
            *liveness = liveness_without_goodbye;
        }
        if self.connected.remove(&index) {
            self.note_ended(index);
        }
    }

    /// Drops a process's stats and definitions, because it is about to send them all again.
    pub fn forget_figures(&mut self, index: usize) {
        let process = &mut self.processes[index];
        process.tallies = Stats::default();
        process.steady = None;
        process.definitions.clear();
        process.translation = Translation::new(&process.hello.key.host);
    }

    fn merge_busy(&mut self, busy: &BusyIntervals) {
        let watermark_of = |process: &SessionProcess| {
            process.watermarks.get(&busy.track).copied().unwrap_or(process.heard_at())
        };
        let watermark = self.live_processes().map(watermark_of).min().unwrap_or(0);
        let merged = self.merged.entry(busy.track).or_default();
        merged.missed |= busy.missed;
        for &interval in &busy.stretches {
            if interval.start <= interval.end {
                merged.timeline.insert(interval);
            }
        }
        merged.timeline.settle(watermark.saturating_sub(LATE_ARRIVAL_NS));
    }

    pub fn live_processes(&self) -> impl Iterator<Item = &SessionProcess> {
        let connected = self.connected.iter().filter_map(|&index| self.processes.get(index));
        connected.filter(|process| process.liveness == Liveness::Running)
    }

    /// Returns the shortest name that tells a process from the others.
    pub fn label(&self, process: &SessionProcess) -> String {
        let Hello { key, rank, command, .. } = &process.hello;
        if self.is_sum(process) {
            return command.clone();
        }
        let is_rank_enough = !self.census.is_rank_shared(*rank);
        let mut label = match (rank, key.pid) {
            (Some(rank), pid) if is_rank_enough || pid == 0 => return format!("rank {rank}"),
            (Some(rank), pid) => format!("rank {rank}, pid {pid}"),
            (None, 0) => "the process".into(),
            (None, pid) => format!("pid {pid}"),
        };
        if !key.host.is_empty() && self.census.has_several_hosts() {
            label += &format!(" on {}", key.host);
        }
        if self.census.is_pid_shared(key) {
            label += &format!(" in {}", key.pid_namespace);
        }
        label
    }

    /// Returns the utilization of each GPU on which the process ran a kernel, as if it had that GPU to itself.
    pub fn own_utilization<'a>(
        &'a self,
        process: &'a SessionProcess,
    ) -> impl Iterator<Item = (GpuIndex, Utilization)> + 'a {
        let window = self.window.map(|_| self.period());
        let is_known = !self.is_sum(process);
        process.utilization.iter().filter(move |_| is_known).filter_map(move |(&track, &own)| {
            let Track::Kernels(gpu) = track else { return None };
            let Some(window) = window else { return Some((gpu, own)) };
            let own = if self.users(gpu) == 1 {
                self.utilization(track, true)?
            } else {
                self.widen(track, own, window)
            };
            Some((gpu, own))
        })
    }

    /// One kernel in this many was timed. If it is above 1, the kernels' figures are estimates.
    pub fn one_in(&self) -> u64 {
        self.processes.iter().map(|process| process.one_in).max().unwrap_or(1)
    }

    /// Scales the busy time of the kernels that were timed up to all kernels.
    pub fn estimate_busy_ns(&self, utilization: &Utilization, span_ns: u64) -> u64 {
        match self.one_in() {
            1 => utilization.busy_ns,
            one_in => utilization.busy_ns.saturating_mul(one_in).min(span_ns),
        }
    }

    /// Counts the processes that have run a kernel on the GPU.
    pub fn users(&self, gpu: GpuIndex) -> usize {
        self.processes.iter().filter(|process| process.has_used(gpu)).count()
    }

    /// Returns the busy time of the intervals that have reached this viewer. None is missing since the last process
    /// connected.
    pub fn busy_ns_seen(&self, track: Track) -> u64 {
        let mut timeline = self.merged.get(&track).map(|merged| merged.timeline.clone()).unwrap_or_default();
        for interval in self.running_intervals(track) {
            timeline.insert(interval);
        }
        timeline.utilization().busy_ns
    }

    /// Returns the part of the window that has passed. Without a window, it returns the time from the first process's
    /// start to the latest report.
    pub fn period(&self) -> Interval {
        let end = self.processes.iter().map(SessionProcess::heard_at).max().unwrap_or(0);
        match self.window {
            Some(window) => {
                let timed_from = |process: &SessionProcess| {
                    if process.has_left_standby() { process.hello.since } else { 0 }
                };
                let start = self.processes.iter().map(timed_from).min().unwrap_or(0).max(window.start);
                Interval::new(start, window.end.min(end).max(start))
            }
            None => Interval::new(
                self.processes.iter().map(|process| process.hello.since).min().unwrap_or(0),
                end,
            ),
        }
    }

    /// Returns the time from which reports count, so that a time which they give can be passed to `--delay`.
    pub fn origin(&self) -> u64 {
        let start = self.period().start;
        self.started.filter(|_| self.window.is_none()).map_or(start, |started| started.min(start))
    }

    /// Counts the time at both ends of `period` as idle, as far as that is known. After a standby, work that was launched
    /// during it may keep a track busy unseen, so nothing is known of the track before its first work that was timed.
    pub fn widen(&self, track: Track, utilization: Utilization, period: Interval) -> Utilization {
        if !self.processes.iter().any(SessionProcess::has_left_standby) {
            return utilization.widened_to(period);
        }
        let spans = self.processes.iter().filter_map(|process| process.utilization.get(&track)?.span);
        match spans.chain(utilization.span).map(|span| span.start).min().filter(|&first| first < period.end) {
            Some(first) => utilization.widened_to(Interval::new(first.max(period.start), period.end)),
            None => utilization,
        }
    }

    /// Sums the stats of all processes.
    pub fn stats(&self) -> Stats {
        let mut total = Stats::default();
        for process in &self.processes {
            total.merge(&process.tallies);
        }
        total
    }

    /// Estimates the intervals in which the kernels that are still running have kept `track` busy, in order of start.
    pub fn running_intervals(&self, track: Track) -> Vec<Interval> {
        let window = self.window.unwrap_or(Interval::ALWAYS);
        let mut intervals = Vec::new();
        for process in &self.processes {
            let now = process.heard_at();
            let on_track = process.running().iter().filter(|kernel| Track::Kernels(kernel.gpu) == track);
            intervals
                .extend(on_track.filter_map(|kernel| Interval::new(kernel.since.min(now), now).clip(window)));
        }
        intervals.sort_by_key(|interval| interval.start);
        intervals
    }

    /// Returns `None` if several processes share the track and some of their intervals never reached this viewer.
    pub fn utilization(&self, track: Track, count_running: bool) -> Option<Utilization> {
        let running = if count_running { self.running_intervals(track) } else { Vec::new() };
        let mut reported = self.processes.iter().filter_map(|process| process.utilization.get(&track));
        let is_shared = self.merged.get(&track).is_some_and(|merged| merged.is_shared);
        let of_only_user = match (reported.next(), reported.next()) {
            (first, None) if !is_shared => Some(first.copied().unwrap_or_default()),
            _ => None,
        };
        let utilization = match self.merged.get(&track).filter(|merged| !merged.missed) {
            Some(merged) if of_only_user.is_none() || !running.is_empty() => {
                let mut timeline = merged.timeline.clone();
                for interval in running {
                    timeline.insert(interval);
                }
                timeline.utilization()
            }
            _ => {
                let mut utilization = of_only_user?;
                for interval in running {
                    let known_until = utilization.span.map_or(0, |span| span.end);
                    utilization
                        .push(Interval::new(interval.start.max(known_until), interval.end.max(known_until)));
                }
                utilization
            }
        };
        Some(if self.window.is_some() { self.widen(track, utilization, self.period()) } else { utilization })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_beyond_the_limit_still_make_a_report_incomplete() {
        let mut session = Session::default();
        for number in 0..2 * MAX_NOTES {
            session.note(format!("warning {number}"), number == MAX_NOTES + 5);
        }
        assert_eq!(session.notes.len(), MAX_NOTES + 1);
        assert!(session.notes[MAX_NOTES].incomplete && session.notes[MAX_NOTES].text.contains("left out"));
    }
}
