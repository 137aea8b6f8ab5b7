//! The process's own counters, sampled once a round for each GPU that it uses.

use std::sync::atomic::Ordering::Relaxed;

use rocmtop_protocol::{Definition, Event};

use crate::gpu::reader::{DeviceReader, Traffic};
use crate::registry;

pub const OWN_COUNTERS: usize = 4;
const COUNTERS: [(&str, &str); OWN_COUNTERS] = [
    ("memory_held", "B"),
    ("kernels_in_flight", "kernels"),
    ("launch_rate", "kernels/s"),
    ("copy_bandwidth", "B/s"),
];

pub fn define() {
    let definitions = (0..).zip(COUNTERS).map(|(id, (name, unit))| Definition::Counter {
        id,
        name: name.into(),
        unit: unit.into(),
    });
    registry::lock().definitions.extend(definitions);
}

pub struct Sampler {
    at: u64,
    traffic: Vec<Traffic>,
}

impl Sampler {
    pub fn new(reader: &DeviceReader, now: u64) -> Self {
        Self { at: now, traffic: reader.traffic.clone() }
    }

    pub fn sample(&mut self, reader: &DeviceReader, now: u64, emit: &mut impl FnMut(Event)) {
        let earlier = std::mem::replace(self, Self::new(reader, now));
        let seconds = now.saturating_sub(earlier.at).max(1) as f64 / 1e9;
        let devices = reader.backend.devices.all().iter().zip(self.traffic.iter().zip(earlier.traffic));
        for (device, (traffic, earlier)) in devices.filter(|(device, _)| device.is_used()) {
            let values = [
                device.bytes_held.load(Relaxed) as f64,
                traffic.kernels_submitted.saturating_sub(traffic.kernels_retired) as f64,
                (traffic.kernels_submitted - earlier.kernels_submitted) as f64 / seconds,
                (traffic.bytes_copied - earlier.bytes_copied) as f64 / seconds,
            ];
            for (counter, value) in (0..).zip(values) {
                emit(Event::Sample { at: now, gpu: device.gpu.index, counter, value });
            }
        }
    }
}
