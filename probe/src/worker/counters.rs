//! The process's own counters, sampled once a round for each GPU that it uses.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use rocmtop_protocol::{Definition, Event, GpuIndex, Id, Kernel, Transfer};
use rustix::time::{ClockId, clock_gettime};

use crate::gpu::reader::{DeviceReader, Traffic};
use crate::registry;

pub const OWN_COUNTERS: usize = 5;
const COUNTERS: [(&str, &str); OWN_COUNTERS] = [
    ("memory_held", "B"),
    ("kernels_in_flight", "kernels"),
    ("launch_rate", "kernels/s"),
    ("copy_bandwidth", "B/s"),
    ("probe_cpu", "%"),
];

pub fn define() {
    let definitions = (0..).zip(COUNTERS).map(|(id, (name, unit))| Definition::Counter {
        id,
        name: name.into(),
        unit: unit.into(),
    });
    registry::lock().definitions.extend(definitions);
}

/// The share of a core that the probe's thread takes. Only that thread may ask.
#[derive(Default)]
struct OwnCost {
    /// The time, and the thread's CPU time then.
    last: Option<(u64, u64)>,
}

impl OwnCost {
    /// A sample belongs to a GPU, so it goes to one that the process uses.
    fn sample(&mut self, gpu: GpuIndex, now: u64) -> Option<Event> {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        let used = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        let (then, used_then) = self.last.replace((now, used))?;
        let value = 100.0 * used.saturating_sub(used_then) as f64 / now.saturating_sub(then).max(1) as f64;
        Some(Event::Sample { at: now, gpu, counter: OWN_COUNTERS as Id - 1, value })
    }
}

pub struct Sampler {
    cost: OwnCost,
    at: u64,
    traffic: Vec<Traffic>,
}

impl Sampler {
    pub fn new(reader: &DeviceReader, now: u64) -> Self {
        Self { cost: OwnCost::default(), at: now, traffic: reader.traffic.clone() }
    }

    pub fn sample(&mut self, reader: &DeviceReader, now: u64, emit: &mut impl FnMut(Event)) {
        let earlier = std::mem::replace(self, Self::new(reader, now));
        self.cost = earlier.cost;
        let mut cost = Some(&mut self.cost);
        let seconds = now.saturating_sub(earlier.at).max(1) as f64 / 1e9;
        let devices = reader.backend.devices.all().iter().zip(reader.traffic.iter().zip(earlier.traffic));
        for (device, (traffic, earlier)) in devices.filter(|(device, _)| device.is_used()) {
            let scale = reader.backend.duty.one_in as f64;
            let values = [
                device.bytes_held.load(Relaxed) as f64,
                traffic.kernels_submitted.saturating_sub(traffic.kernels_retired) as f64 * scale,
                (traffic.kernels_submitted - earlier.kernels_submitted) as f64 * scale / seconds,
                (traffic.bytes_copied - earlier.bytes_copied) as f64 / seconds,
            ];
            for (counter, value) in (0..).zip(values) {
                emit(Event::Sample { at: now, gpu: device.gpu.index, counter, value });
            }
            cost.take().and_then(|cost| cost.sample(device.gpu.index, now)).into_iter().for_each(&mut *emit);
        }
    }
}

/// Gives the rates for a back end that reports only finished work.
#[derive(Default)]
pub struct Rates {
    at: u64,
    /// Kernels, and bytes copied.
    since_then: BTreeMap<GpuIndex, [u64; 2]>,
    cost: OwnCost,
}

impl Rates {
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match *event {
            Event::Kernel(Kernel { gpu, .. }) => self.since_then.entry(gpu).or_default()[0] += 1,
            Event::Copy(Transfer { gpu: Some(gpu), bytes: Some(bytes), .. }) => {
                self.since_then.entry(gpu).or_default()[1] += bytes
            }
            _ => {}
        }
    }

    pub fn sample(&mut self, now: u64, emit: &mut impl FnMut(Event)) {
        const LAUNCH_RATE: Id = 2;
        let seconds = now.saturating_sub(std::mem::replace(&mut self.at, now)).max(1) as f64 / 1e9;
        self.since_then
            .keys()
            .next()
            .and_then(|&gpu| self.cost.sample(gpu, now))
            .into_iter()
            .for_each(&mut *emit);
        for (&gpu, counts) in &mut self.since_then {
            for (counter, count) in (LAUNCH_RATE..).zip(std::mem::take(counts)) {
                emit(Event::Sample { at: now, gpu, counter, value: count as f64 / seconds });
            }
        }
    }
}
