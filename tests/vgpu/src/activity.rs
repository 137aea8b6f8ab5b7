//! Running totals of what each GPU's kernels have done, from which its counters are derived.

use std::sync::Mutex;

use crate::config::MAX_GPUS;
use crate::{clock, lock};

#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub elapsed_ns: u64,
    /// Time during which at least one kernel ran.
    pub busy_ns: u64,
    pub waves: u64,
}

impl Activity {
    /// Adds what happened between two readings.
    pub fn add_span(&mut self, from: Self, to: Self) {
        self.elapsed_ns += to.elapsed_ns - from.elapsed_ns;
        self.busy_ns += to.busy_ns.saturating_sub(from.busy_ns);
        self.waves += to.waves - from.waves;
    }
}

struct Booked {
    /// Includes the future, up to `busy_until`: a kernel's end is known when it starts.
    busy_ns: u64,
    busy_until: u64,
    waves: u64,
}

static BOOKED: [Mutex<Booked>; MAX_GPUS as usize] =
    [const { Mutex::new(Booked { busy_ns: 0, busy_until: 0, waves: 0 }) }; MAX_GPUS as usize];

pub fn book_kernel(gpu: u32, start: u64, end: u64, waves: u64) {
    let mut booked = lock(&BOOKED[gpu as usize]);
    booked.busy_ns += end.saturating_sub(start.max(booked.busy_until));
    booked.busy_until = booked.busy_until.max(end);
    booked.waves += waves;
}

pub fn so_far(gpu: u32) -> Activity {
    let booked = lock(&BOOKED[gpu as usize]);
    let now = clock::now();
    let ahead = booked.busy_until.saturating_sub(now);
    Activity { elapsed_ns: now, busy_ns: booked.busy_ns.saturating_sub(ahead), waves: booked.waves }
}
