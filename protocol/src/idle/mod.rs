//! Charges each of a process's gaps to its causes, once no kernel can fall into it any more.
//!
//! The kernel after the gap decides. From when it was queued, the device is the cause; before that, whatever the
//! thread that launched it was doing. Idle time that is never charged here is unknown to the reports.

mod host;
mod ledger;
mod spans;
mod thread;
mod waits;

pub use ledger::WORST_GAPS;

use self::host::Host;
use self::ledger::{Ledger, Parts};
use self::waits::Waits;
use crate::{Breakdown, Cause, Definition, Event, Gap, GpuIndex, Id, Interval, Kernel, Origin, Track};

/// How many stretches are kept at each end while a long kernel holds the rest open. It usually covers the middle.
const DETAIL: usize = 1 << 14;
/// How long a gap waits for the call that ended it to return.
const PATIENCE_NS: u64 = 60_000_000_000;

/// Kernels without a gap between them.
#[derive(Clone, Copy)]
struct Stretch {
    time: Interval,
    first: Id,
    last: Id,
    /// These two are the first kernel's.
    queue: u32,
    origin: Origin,
}

impl Stretch {
    #[inline]
    fn order(&self) -> (u64, u64) {
        (self.time.start, self.origin.enqueued)
    }

    #[inline]
    fn absorb(&mut self, end: u64, last: Id) {
        if end > self.time.end {
            (self.time.end, self.last) = (end, last);
        }
    }
}

struct Device {
    gpu: GpuIndex,
    /// Not yet swept.
    pending: Vec<Stretch>,
    is_sorted: bool,
    /// Where the sweep is, and the kernel that ended there.
    busy_until: Option<u64>,
    last: Option<Id>,
    complete_until: u64,
}

#[derive(Default)]
struct Evidence {
    host: Host,
    waits: Waits,
    ledger: Ledger,
    parts: Parts,
}

pub struct Analyst {
    window: Option<Interval>,
    devices: Vec<Device>,
    evidence: Evidence,
}

impl Analyst {
    pub fn new(window: Option<Interval>) -> Self {
        Self { window, devices: Vec::new(), evidence: Evidence::default() }
    }

    pub fn begin_at(&mut self, time: u64) {
        self.evidence.host.forget_before(time, &[]);
    }

    pub fn define(&mut self, definition: &Definition) {
        self.evidence.host.define(definition);
    }

    #[inline]
    fn device(&mut self, gpu: GpuIndex) -> &mut Device {
        let place = self.devices.binary_search_by_key(&gpu, |device| device.gpu).unwrap_or_else(|place| {
            let busy_until = self.window.map(|window| window.start);
            self.devices.insert(
                place,
                Device {
                    gpu,
                    pending: Vec::new(),
                    is_sorted: true,
                    busy_until,
                    last: None,
                    complete_until: 0,
                },
            );
            place
        });
        &mut self.devices[place]
    }

    /// `inside` is the part of its time that counts.
    #[inline]
    pub fn add_kernel(&mut self, &Kernel { gpu, symbol, queue, origin, .. }: &Kernel, inside: Interval) {
        let Device { pending, is_sorted, .. } = self.device(gpu);
        let origin = origin.unwrap_or_default();
        if let Some(last) = pending.last_mut() {
            if last.time.start < inside.start && inside.start <= last.time.end {
                return last.absorb(inside.end, symbol);
            }
            *is_sorted &= last.order() <= (inside.start, origin.enqueued);
        }
        pending.push(Stretch { time: inside, first: symbol, last: symbol, queue, origin });
    }

    /// Anything but a kernel.
    #[inline(always)]
    pub fn add(&mut self, event: &Event) {
        let Evidence { host, waits, ledger, .. } = &mut self.evidence;
        match event {
            Event::Api(call) => host.add_call(call),
            Event::Range(range) => host.add_range(range, ledger),
            Event::Barrier(barrier) => waits.add_barrier(barrier),
            Event::Copy(copy) => waits.add_copy(copy),
            &Event::Progress { track: Track::Kernels(gpu), until } => {
                let device = self.device(gpu);
                device.complete_until = device.complete_until.max(until);
            }
            _ => {}
        }
    }

    /// Gives what has been explained since the last call. If `is_over`, no more events will come.
    pub fn take(&mut self, is_over: bool, breakdown: &mut Breakdown) {
        self.evidence.waits.sort();
        self.devices.iter_mut().for_each(|device| device.sweep(&mut self.evidence, is_over));
        let Evidence { host, waits, ledger, .. } = &mut self.evidence;
        if is_over {
            host.finish(ledger);
        }
        ledger.take(breakdown);
        let gap_starts: Vec<u64> = self.devices.iter().filter_map(|device| device.busy_until).collect();
        let needed_from = self.devices.iter().map(Device::needs_from).min().unwrap_or(0);
        host.forget_before(needed_from, &gap_starts);
        waits.forget_before(needed_from);
    }
}

impl Device {
    fn needs_from(&self) -> u64 {
        self.busy_until.unwrap_or(u64::MAX).min(self.complete_until)
    }

    fn sweep(&mut self, evidence: &mut Evidence, is_over: bool) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.pending.sort_by_key(Stretch::order);
        }
        let mut swept = 0;
        for next in self.pending.iter().take_while(|next| is_over || next.time.start < self.complete_until) {
            if let Some(start) = self.busy_until.filter(|&start| start < next.time.start) {
                let (time, before, after) = (Interval::new(start, next.time.start), self.last, next.first);
                let can_wait = !is_over
                    && self.pending.len() - swept < 2 * DETAIL
                    && self.complete_until - time.end < PATIENCE_NS;
                if !evidence.explain(
                    Gap { gpu: self.gpu, time, before, after, cause: Cause::Unknown },
                    next,
                    can_wait,
                ) {
                    break;
                }
            }
            if self.busy_until.is_none_or(|until| until < next.time.end) {
                (self.busy_until, self.last) = (Some(next.time.end), Some(next.last));
            }
            swept += 1;
        }
        self.pending.drain(..swept);
        if self.pending.len() > 3 * DETAIL {
            let mut joined = self.pending[DETAIL];
            self.pending
                .drain(DETAIL + 1..self.pending.len() - DETAIL)
                .for_each(|later| joined.absorb(later.time.end, later.last));
            self.pending[DETAIL] = joined;
        }
    }
}

impl Evidence {
    /// False if it had better wait for more events.
    #[inline]
    fn explain(&mut self, gap: Gap, next: &Stretch, can_wait: bool) -> bool {
        let (Self { host, waits, ledger, parts }, origin) = (self, &next.origin);
        let Interval { start, end } = gap.time;
        // Traces that lack the launch give no time for it, or the kernel's own.
        if origin.enqueued == 0 || origin.enqueued == end {
            parts.add(Cause::Unknown, end - start);
            ledger.add(gap, parts);
            return true;
        }
        let is_from_call = origin.correlation != 0 && origin.thread != 0 && host.has_calls();
        let is_known = is_from_call && host.has_returned(origin);
        if is_from_call && !is_known && can_wait && origin.enqueued > start {
            return false;
        }
        let queued = if is_known { host.queued_at(origin) } else { origin.enqueued }.clamp(start, end);
        if !is_known {
            parts.add(Cause::Unknown, queued - start);
        } else if queued > start {
            host.explain(gap.gpu, Interval::new(start, queued), origin, parts);
        }
        let (released, wait) =
            waits.of(gap.gpu, next, Interval::new(queued, end)).unwrap_or((queued, Cause::Dispatch));
        parts.add(wait, released - queued);
        parts.add(Cause::Dispatch, end - released);
        ledger.add(gap, parts);
        true
    }
}
