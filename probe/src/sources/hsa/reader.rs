//! Turns finished work into events on the probe's thread, and says what is still in flight.

use std::sync::atomic::Ordering::Relaxed;

use rocmtop_protocol::{
    Barrier, Event, GpuIndex, Id, Interval, Kernel, Origin, OwnCounter, Running, Suspect, Track, Transfer,
    now_ns,
};

use super::backend::Backend;
use super::completions::Completions;
use super::faults::Reported;
use super::kernel_names::KernelNames;
use super::lookahead::{self, BacklogCounter};
use super::queues::state::QueueState;
use super::record::{Work, WorkRecord};
use super::ticks::Translator;
use crate::core::pass::Pass;
use crate::core::report::{Outstanding, Report};
use crate::core::source::CounterSample;
use crate::core::symbols::SymbolIds;
use crate::host::stacks::noted;
use crate::host::{faults, memory};

/// A timestamp that is this far outside the time between submission and now is invalid.
const MAX_TIMESTAMP_ERROR_NS: u64 = 1_000_000_000;
/// Without barrier bits, everything in a queue could be running. Only the oldest few are reported.
const MAX_RUNNING_PER_QUEUE: usize = 8;

/// The running totals of one GPU.
#[derive(Clone, Copy, Default)]
struct Totals {
    kernels_submitted: u64,
    kernels_retired: u64,
    bytes_copied: u64,
}

#[derive(Default)]
struct QueueReader {
    completions: Completions,
    queued_collectives: BacklogCounter,
    /// How many of the queue's submitted kernels are in the totals.
    kernels_counted: u64,
    ticks: Translator,
}

pub struct DeviceReader {
    pub backend: &'static Backend,
    /// These have the same indices as the backend's queues.
    queues: Vec<QueueReader>,
    copies: Completions,
    names: KernelNames,
    /// These two have the same indices as the backend's devices.
    totals: Vec<Totals>,
    totals_at_last_sample: Vec<Totals>,
    drained_at: u64,
}

impl DeviceReader {
    pub fn new(backend: &'static Backend) -> Self {
        let totals = vec![Totals::default(); backend.devices.all().len()];
        Self {
            backend,
            queues: Vec::new(),
            copies: Completions::default(),
            names: KernelNames::default(),
            totals_at_last_sample: totals.clone(),
            totals,
            drained_at: 0,
        }
    }

    pub fn drain(&mut self, pass: &mut Pass<'_>) {
        let backend = self.backend;
        self.names.begin_pass(&backend.loads, pass.now);
        let previous_pass = std::mem::replace(&mut self.drained_at, pass.now);
        let new_queue =
            || QueueReader { completions: Completions::empty_at(previous_pass), ..QueueReader::default() };
        self.queues.resize_with(backend.queues.indices_used(), new_queue);
        for index in 0..self.queues.len() {
            let Some((state, is_destroyed)) = backend.queues.at(index) else { continue };
            // The work of a counted queue goes on after its last handle has been given back.
            let is_counted = state.is_counted.load(Relaxed);
            self.drain_queue(index, state, is_destroyed && !is_counted, pass);
            if is_destroyed && self.queues[index].completions.is_idle() {
                // The next queue at this index may be on another GPU.
                self.queues[index].ticks = Translator::default();
                backend.queues.recycle(index);
            }
        }
        self.drain_copies(pass);
        self.names.end_pass(pass.now);
        backend.destroy_deferred_signals();
    }

    fn drain_queue(&mut self, index: usize, state: &QueueState, is_destroyed: bool, pass: &mut Pass<'_>) {
        let backend = self.backend;
        let reader = &mut self.queues[index];
        let device_index = state.device.load(Relaxed);
        let device = &backend.devices.all()[device_index];
        let (gpu, queue) = (device.gpu.index, state.number.load(Relaxed));
        let retired_before = reader.completions.kernels_retired;
        reader.completions.drain(backend, &state.ring, pass.now, &mut |record, start_tick, end_tick| {
            if start_tick == 0 || end_tick < start_tick {
                return None;
            }
            let ask_runtime = |tick: u64| backend.hsa.gpu_tick_to_ns(device.agent, tick);
            let (start, end) = reader.ticks.translate(start_tick, end_tick, ask_runtime)?;
            let (time, origin) = validate(start, end, record, pass)?;
            let sequence = record.sequence;
            let event = match record.work {
                Work::Kernel { object, epoch, shape } => {
                    let symbol = self.names.id(&backend.loads, pass.symbols, object, epoch);
                    Event::Kernel(Kernel { symbol, gpu, queue, shape, sequence, time, origin })
                }
                _ => Event::Barrier(Barrier { gpu, queue, sequence, time, origin }),
            };
            pass.push(event);
            Some(end)
        });
        if is_destroyed {
            reader.completions.abandon(backend, &state.ring);
        }
        let totals = &mut self.totals[device_index];
        let submitted = state.kernels_submitted.load(Relaxed);
        totals.kernels_submitted += submitted - reader.kernels_counted;
        reader.kernels_counted = submitted;
        totals.kernels_retired += reader.completions.kernels_retired - retired_before;
    }

    fn drain_copies(&mut self, pass: &mut Pass<'_>) {
        let backend = self.backend;
        self.copies.drain(backend, &backend.copies, pass.now, &mut |record, start_tick, end_tick| {
            let Work::Copy { gpu, direction, bytes } = record.work else { return None };
            let start = backend.hsa.system_tick_to_ns(start_tick);
            let end = backend.hsa.system_tick_to_ns(end_tick);
            let (time, origin) = validate(start, end, record, pass)?;
            if let Some(index) = backend.devices.all().iter().position(|device| Some(device.gpu.index) == gpu)
            {
                self.totals[index].bytes_copied += bytes;
            }
            pass.push(Event::Copy(Transfer { gpu, direction, bytes: Some(bytes), time, origin }));
            Some(end)
        });
    }

    fn with_launch(&mut self, record: WorkRecord, pass: &mut Pass<'_>) -> Option<Suspect> {
        let Work::Kernel { object, epoch, .. } = record.work else { return None };
        let symbol = self.names.id(&self.backend.loads, pass.symbols, object, epoch);
        Some(Suspect { symbol, stack: record.origin.and_then(|origin| noted::of_launch(origin.correlation)) })
    }

    /// Lists the kernels that have been at the heads of their queues for over a second.
    pub fn long_kernels(&mut self, pass: &mut Pass<'_>) -> Vec<Suspect> {
        let heads = self.queues.iter().filter_map(|reader| reader.completions.unfinished.first());
        let long = heads.filter(|work| {
            let enqueued = work.record.origin.map_or(0, |origin| pass.clock.to_ns(origin.enqueued));
            enqueued.max(work.not_before) + Suspect::LONG_NS < pass.now
        });
        let records = Vec::from_iter(long.map(|work| work.record));
        records.into_iter().filter_map(|record| self.with_launch(record, pass)).collect()
    }

    /// Adds the kernels that were running and the nearest allocation to a fault, and passes it on.
    pub fn explain(&mut self, Reported { mut fault, queue }: Reported, pass: &mut Pass<'_>) {
        let backend = self.backend;
        let is_suspected = |index: usize| {
            backend.queues.at(index).is_some_and(|(state, _)| {
                Some(gpu_of(backend, state)) == fault.gpu
                    && queue.is_none_or(|number| number == state.number.load(Relaxed))
            })
        };
        // Under `--duty`, most kernels have no record.
        let queues = self
            .queues
            .iter()
            .enumerate()
            .filter(|&(index, _)| backend.duty.one_in == 1 && is_suspected(index));
        let mut running: Vec<WorkRecord> = queues
            .flat_map(|(_, reader)| reader.completions.unfinished.iter().take(MAX_RUNNING_PER_QUEUE))
            .map(|work| work.record)
            .collect();
        running.sort_by_key(|record| record.origin.map(|origin| origin.enqueued));
        fault.suspects = running.into_iter().filter_map(|record| self.with_launch(record, pass)).collect();
        fault.nearest = fault.address.and_then(|address| memory::nearest_to(address, pass));
        faults::add(fault);
    }

    pub fn is_idle(&self) -> bool {
        self.copies.is_idle() && self.queues.iter().all(|reader| reader.completions.is_idle())
    }

    pub fn unfinished_kernels(&self) -> u64 {
        self.totals.iter().map(|gpu| gpu.kernels_submitted - gpu.kernels_retired).sum()
    }

    pub fn report_watermarks(&self, report: &mut Report) {
        for device in self.backend.devices.all().iter().filter(|device| device.is_used()) {
            report.hold_watermark(Track::Kernels(device.gpu.index), self.drained_at);
        }
        for (index, reader) in self.queues.iter().enumerate() {
            if let Some((state, _)) = self.backend.queues.at(index) {
                let track = Track::Kernels(gpu_of(self.backend, state));
                report.hold_watermark(track, reader.completions.watermark());
            }
        }
        report.hold_watermark(Track::Copies, self.copies.watermark());
    }

    pub fn in_flight(&mut self, pass: &mut Pass<'_>) -> Outstanding {
        let backend = self.backend;
        let mut in_flight = Outstanding { is_sampled: backend.duty.one_in > 1, ..Outstanding::default() };
        let may_have_collectives = self.names.has_loaded_collectives();
        for (index, QueueReader { completions, queued_collectives, .. }) in self.queues.iter_mut().enumerate()
        {
            let Some((state, _)) = backend.queues.at(index) else { continue };
            let gpu = gpu_of(backend, state);
            let enqueued =
                |record: &WorkRecord| record.origin.map(|origin| pass.clock.to_ns(origin.enqueued));
            let mut symbol_of = |record: &WorkRecord, symbols: &mut SymbolIds| -> Option<Id> {
                let Work::Kernel { object, epoch, .. } = record.work else { return None };
                Some(self.names.id(&backend.loads, symbols, object, epoch))
            };

            for work in completions.unfinished.iter().take(MAX_RUNNING_PER_QUEUE) {
                if let Some(symbol) = symbol_of(&work.record, pass.symbols) {
                    let since = enqueued(&work.record).unwrap_or(0).max(work.not_before);
                    in_flight.running.push(Running { gpu, symbol, since });
                }
            }
            if completions.unfinished.iter().all(|work| work.record.work == Work::Barrier)
                && let Some(record) = lookahead::first_kernel(backend, &state.ring, &completions.cursor)
                && let Some(symbol) = symbol_of(&record, pass.symbols)
            {
                let since = enqueued(&record).unwrap_or(self.drained_at);
                in_flight.waiting.push(Running { gpu, symbol, since });
            }

            if !may_have_collectives {
                continue;
            }
            let mut is_collective = |record: &WorkRecord| {
                symbol_of(record, pass.symbols).is_some_and(|symbol| pass.symbols.is_collective(symbol))
            };
            let at_head = completions.unfinished.iter().filter(|work| is_collective(&work.record)).count();
            let queued = queued_collectives.count(backend, &state.ring, &completions.cursor, is_collective);
            in_flight.collectives += (at_head + queued) as u64;
        }
        in_flight
    }

    /// Under `--duty`, the counts of kernels are scaled up to estimates.
    pub fn sample(&mut self, seconds: f64, samples: &mut Vec<CounterSample>) {
        let scale = self.backend.duty.one_in as f64;
        for (index, device) in self.backend.devices.all().iter().enumerate() {
            if !device.is_used() {
                continue;
            }
            let totals = self.totals[index];
            let earlier = std::mem::replace(&mut self.totals_at_last_sample[index], totals);
            let in_flight = totals.kernels_submitted.saturating_sub(totals.kernels_retired);
            let launched = totals.kernels_submitted - earlier.kernels_submitted;
            let copied = totals.bytes_copied - earlier.bytes_copied;
            samples.extend(memory::sample(device.gpu.index));
            for (counter, value) in [
                (OwnCounter::KernelsInFlight, in_flight as f64 * scale),
                (OwnCounter::LaunchRate, launched as f64 * scale / seconds),
                (OwnCounter::CopyBandwidth, copied as f64 / seconds),
            ] {
                samples.push(CounterSample { gpu: device.gpu.index, counter, value });
            }
        }
    }
}

fn gpu_of(backend: &Backend, queue: &QueueState) -> GpuIndex {
    backend.devices.all()[queue.device.load(Relaxed)].gpu.index
}

/// Returns the interval and the origin in nanoseconds, unless the device's timestamps make no sense.
#[inline(always)]
fn validate(
    start: u64,
    end: u64,
    record: &WorkRecord,
    pass: &Pass<'_>,
) -> Option<(Interval, Option<Origin>)> {
    let origin = record.origin.map(|origin| Origin { enqueued: pass.clock.to_ns(origin.enqueued), ..origin });
    let earliest = origin.map_or(1, |origin| origin.enqueued.saturating_sub(MAX_TIMESTAMP_ERROR_NS));
    // The pass's time can be old if this thread was stopped, so the clock is read again before an end is refused.
    let is_future = end > pass.now + MAX_TIMESTAMP_ERROR_NS && end > now_ns() + MAX_TIMESTAMP_ERROR_NS;
    (earliest <= start && start <= end && !is_future).then_some((Interval::new(start, end), origin))
}
