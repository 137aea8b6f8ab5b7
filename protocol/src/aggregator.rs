//! Turns one process's events into aggregates. The probe and the file reader both use it, so a run and its
//! recording give the same numbers.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::interval::extend_stretches;
use crate::timing::TimingRecorder;
use crate::*;

#[derive(Default)]
struct TrackState {
    timeline: Timeline,
    /// Busy stretches since the last [`Aggregator::take`].
    recent: Vec<Interval>,
    complete_until: u64,
}

pub struct Aggregator {
    window: Interval,
    kernels: HashMap<(GpuIndex, Id), (TimingRecorder, Shape)>,
    api: HashMap<Id, TimingRecorder>,
    barriers: HashMap<GpuIndex, TimingRecorder>,
    copies: HashMap<CopyKind, TimingRecorder>,
    /// Whatever needs no histogram.
    tallies: Tallies,
    tracks: BTreeMap<Track, TrackState>,
}

impl Aggregator {
    /// Counts the events that overlap `window`, and of their time the part inside it.
    pub fn new(window: Option<Interval>) -> Self {
        Self {
            window: window.unwrap_or(Interval::ALWAYS),
            kernels: HashMap::default(),
            api: HashMap::default(),
            barriers: HashMap::default(),
            copies: HashMap::default(),
            tallies: Tallies::default(),
            tracks: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, event: &Event) {
        if let Event::Progress { track, until } = *event {
            let state = self.tracks.entry(track).or_default();
            state.complete_until = state.complete_until.max(until);
        }
        let Some(time) = event.time() else { return };
        if time.end < time.start {
            self.tallies.lost += 1;
            return;
        }
        let Some(inside) = time.clip(self.window) else { return };
        let (whole_ns, inside_ns) = (time.duration(), inside.duration());
        match event {
            Event::Kernel(kernel) => {
                let (timing, shape) = self.kernels.entry((kernel.gpu, kernel.symbol)).or_default();
                timing.record(whole_ns, inside_ns);
                *shape = kernel.shape;
                if let Some(range) = kernel.origin.and_then(|origin| origin.range) {
                    self.add_to_range(range, RangeTally { gpu_ns: inside_ns, ..RangeTally::default() });
                }
                self.tallies.note_ends(kernel);
                self.add_busy(Track::Kernels(kernel.gpu), inside);
            }
            Event::Barrier(barrier) => {
                self.barriers.entry(barrier.gpu).or_default().record(whole_ns, inside_ns)
            }
            &Event::Copy(Transfer { gpu, direction, bytes, .. }) => {
                self.copies
                    .entry(CopyKind { gpu, direction, bytes })
                    .or_default()
                    .record(whole_ns, inside_ns);
                self.add_busy(Track::Copies, inside);
            }
            Event::Api(call) => self.api.entry(call.function).or_default().record(whole_ns, inside_ns),
            Event::Range(range) => {
                self.add_to_range(range.range, RangeTally { calls: 1, total_ns: inside_ns, gpu_ns: 0 });
            }
            &Event::Sample { gpu, counter, value, .. } => {
                let sample = CounterTally { samples: 1, sum: value, max: value, last: value };
                self.tallies.counters.entry((gpu, counter)).or_default().merge(&sample);
            }
            &Event::Lost { count, .. } => self.tallies.lost = self.tallies.lost.saturating_add(count),
            Event::Mark { .. } | Event::Progress { .. } => {}
        }
    }

    fn add_to_range(&mut self, range: Id, tally: RangeTally) {
        self.tallies.ranges.entry(range).or_default().merge(&tally);
    }

    fn add_busy(&mut self, track: Track, interval: Interval) {
        extend_stretches(&mut self.tracks.entry(track).or_default().recent, interval);
    }

    /// What was added since the last call.
    pub fn take(&mut self) -> (Update, Vec<BusyStretches>) {
        let mut update = Update { tallies: self.take_tallies(), occupancy: BTreeMap::new() };
        let mut busy = Vec::new();
        for (&track, state) in &mut self.tracks {
            let stretches = std::mem::take(&mut state.recent);
            stretches.iter().for_each(|&stretch| state.timeline.insert(stretch));
            state.timeline.settle(state.complete_until);
            if !stretches.is_empty() {
                update.occupancy.insert(track, state.timeline.occupancy());
            }
            busy.push(BusyStretches {
                track,
                complete_until: state.complete_until,
                missed: false,
                stretches,
            });
        }
        (update, busy)
    }

    fn take_tallies(&mut self) -> Tallies {
        let mut tallies = std::mem::take(&mut self.tallies);
        let kernels = self.kernels.drain();
        tallies.kernels = kernels
            .map(|(key, (timing, last_shape))| (key, KernelTally { timing: timing.finish(), last_shape }))
            .collect();
        tallies.api = self.api.drain().map(|(function, timing)| (function, timing.finish())).collect();
        tallies.barriers = self.barriers.drain().map(|(gpu, timing)| (gpu, timing.finish())).collect();
        // In order, so that the sizes which are kept apart do not depend on the hash seed.
        for (kind, timing) in self.copies.drain().collect::<BTreeMap<_, _>>() {
            let timing = timing.finish();
            let (bytes, of_unknown_size) =
                kind.bytes.map_or((0, timing.calls), |each| (each.saturating_mul(timing.calls), 0));
            tallies.add_copies(kind, &CopyTally { timing, bytes, of_unknown_size });
        }
        tallies
    }
}
