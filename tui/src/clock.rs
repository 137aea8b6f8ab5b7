//! The viewer's clock, to which every probe's times are moved.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static AHEAD_NS: AtomicU64 = AtomicU64::new(0);

/// A job on another machine may be older than this machine's boot, and times cannot be negative. Call before
/// anything has read the clock.
pub fn make_room_for_other_machines() {
    const TEN_YEARS_NS: u64 = 10 * 365 * 86_400 * 1_000_000_000;
    AHEAD_NS.store(TEN_YEARS_NS, Relaxed);
}

/// What to add to the times of this machine's probes.
pub fn local_shift() -> i64 {
    AHEAD_NS.load(Relaxed) as i64
}

pub fn now_ns() -> u64 {
    rocmtop_protocol::now_ns() + AHEAD_NS.load(Relaxed)
}
