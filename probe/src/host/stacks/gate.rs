//! Decides when launches have their stacks taken, so that this costs the program about 1 % of its time.
//!
//! Time is cut into slots of some milliseconds. In an open slot every launch has its stack taken, and in a closed one none.
//! While stacks cost less than their share, all slots are open. Otherwise each is open with a probability that depends
//! only on the past, and its launches are weighted by the inverse, which keeps the estimate unbiased.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Stacks may take one part in this many of the time.
const SHARE: i64 = 100;
/// While the program is ahead of its GPU it would only wait, so stacks may also take this part of the GPU's time.
const SHARE_OF_SLACK: u64 = 8;
/// The time that stacks may take in one burst, so that a short program, or a rare phase, is seen whole.
const BURST_NS: i64 = 20_000_000;
const MAX_RARITY: u32 = 7;
/// A call that takes this many stamps, which is about 0.2 ms, has its stack taken even in a closed slot.
const LONG_CALL: u64 = 500_000;

/// The lowest byte is 0 in a closed slot, and else one more than its rarity. The rest counts the graphs being captured.
static STATE: AtomicU32 = AtomicU32::new(0);
const ONE_CAPTURE: u32 = 1 << 8;
static FOLLOWS_EVERY_REPLAY: AtomicBool = AtomicBool::new(false);
static LONGEST_WITHOUT_STACK: AtomicU64 = AtomicU64::new(u64::MAX);
/// What stacks have cost since the last slot began: in stamps where it is measured, and else in nanoseconds.
static STAMPS_SPENT: AtomicU64 = AtomicU64::new(0);
static NS_SPENT: AtomicU64 = AtomicU64::new(0);
static SLACK_NS: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn is_open() -> bool {
    STATE.load(Relaxed) != 0
}

/// From now on, a graph's launch is reported even in a closed slot, although without its stack.
pub fn follow_every_replay() {
    FOLLOWS_EVERY_REPLAY.store(true, Relaxed);
}

/// Whether [`super::calls::before_call`] may have something to do.
#[inline(always)]
pub fn wants_calls() -> bool {
    is_open() || (FOLLOWS_EVERY_REPLAY.load(Relaxed) && is_on())
}

/// Stacks are taken with a probability of one in 2 to the power of this. Every launch that a graph captures has one.
pub fn rarity() -> Option<u32> {
    let state = STATE.load(Relaxed);
    if state >= ONE_CAPTURE { Some(0) } else { state.checked_sub(1) }
}

#[inline(always)]
pub fn is_long(stamps: u64) -> bool {
    stamps > LONGEST_WITHOUT_STACK.load(Relaxed)
}

/// Whether stacks are taken at all. They are not under `--stacks off`, in standby, or in a forked child.
pub fn is_on() -> bool {
    is_long(u64::MAX)
}

pub fn switch(is_on: bool) {
    LONGEST_WITHOUT_STACK.store(if is_on { LONG_CALL } else { u64::MAX }, Relaxed);
    STATE.store(is_on.into(), Relaxed);
}

pub fn set_slot(rarity: Option<u32>) {
    let slot = rarity.map_or(0, |rarity| rarity + 1);
    _ = STATE.fetch_update(Relaxed, Relaxed, |state| Some(state - state % ONE_CAPTURE + slot));
}

pub fn is_capturing() -> bool {
    STATE.load(Relaxed) >= ONE_CAPTURE
}

pub fn begin_capture() {
    STATE.fetch_add(ONE_CAPTURE, Relaxed);
}

pub fn end_capture() {
    _ = STATE.fetch_update(Relaxed, Relaxed, |state| state.checked_sub(ONE_CAPTURE));
}

pub fn spend_stamps(stamps: u64) {
    STAMPS_SPENT.fetch_add(stamps, Relaxed);
}

pub fn spend_ns(ns: u64) {
    NS_SPENT.fetch_add(ns, Relaxed);
}

/// Says that the GPU ran kernels for this long which the program had launched well ahead.
pub fn add_slack(ns: u64) {
    SLACK_NS.fetch_add(ns, Relaxed);
}

/// Returns what has been spent since the last call, beyond what the slack covers. `to_ns` translates a difference of stamps.
pub fn take_spent(to_ns: impl FnOnce(u64) -> u64) -> u64 {
    /// Slack is reported once a round, and is kept for a few of them.
    const MAX_SLACK_NS: u64 = 500_000_000;
    let spent_ns = to_ns(STAMPS_SPENT.swap(0, Relaxed)) + NS_SPENT.swap(0, Relaxed);
    let take = |slack_ns: u64| Some(slack_ns.min(MAX_SLACK_NS).saturating_sub(spent_ns * SHARE_OF_SLACK));
    let slack_ns = SLACK_NS.fetch_update(Relaxed, Relaxed, take).unwrap_or(0);
    spent_ns.saturating_sub(slack_ns.min(MAX_SLACK_NS) / SHARE_OF_SLACK)
}

pub struct Budget {
    credit_ns: i64,
    is_sampling: bool,
    /// The time of the latest open slots, and what was spent since the first of them. Older ones count less.
    open_ns: i64,
    spent_ns: i64,
    was_open: bool,
    highest_open_rarity: u32,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            credit_ns: BURST_NS,
            is_sampling: false,
            open_ns: 0,
            spent_ns: 0,
            was_open: true,
            highest_open_rarity: 0,
        }
    }

    /// Takes the length and the cost of the slot that has ended. Returns the next one's rarity if it is open.
    pub fn next_slot(&mut self, elapsed_ns: u64, spent_ns: u64, random: u64) -> Option<u32> {
        let (elapsed_ns, spent_ns) = (elapsed_ns as i64, spent_ns as i64);
        self.credit_ns = (self.credit_ns + elapsed_ns / SHARE - spent_ns).clamp(-BURST_NS, BURST_NS);
        if self.was_open {
            self.open_ns = self.open_ns * 7 / 8 + elapsed_ns;
            self.spent_ns = self.spent_ns * 7 / 8;
        }
        self.spent_ns += spent_ns;
        self.is_sampling = self.credit_ns < if self.is_sampling { BURST_NS / 2 } else { 0 };
        let one_in = if self.is_sampling { self.spent_ns * SHARE / self.open_ns.max(1) + 1 } else { 1 };
        // A new highest rarity needs an open slot of the one below. A burst could otherwise end with no sample at all.
        let highest = MAX_RARITY.min(self.highest_open_rarity + 1);
        let rarity = (one_in as u64).next_power_of_two().ilog2().min(highest);
        self.was_open = random.is_multiple_of(1 << rarity);
        if self.was_open {
            self.highest_open_rarity = rarity.max(self.highest_open_rarity);
        }
        self.was_open.then_some(rarity)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;

    /// Returns the share of the time that stacks took, and the weights of the open slots as a share of all slots.
    fn simulate(percent_while_open: u64) -> (f64, f64) {
        const SLOTS: u64 = 200_000;
        const SLOT_NS: u64 = 8_000_000;
        let (mut budget, mut slot) = (Budget::new(), Some(0));
        let (mut spent_ns, mut weights) = (0, 0);
        for number in 0..SLOTS {
            let cost_ns = slot.map_or(0, |_| SLOT_NS * percent_while_open / 100);
            spent_ns += cost_ns;
            weights += slot.map_or(0, |rarity| 1_u64 << rarity);
            slot =
                budget.next_slot(SLOT_NS, cost_ns, foldhash::quality::FixedState::default().hash_one(number));
        }
        (spent_ns as f64 / (SLOTS * SLOT_NS) as f64, weights as f64 / SLOTS as f64)
    }

    #[test]
    fn a_short_burst_is_sampled_however_much_its_first_slot_has_cost() {
        let mut budget = Budget::new();
        // The thread was preempted while it took a stack, and the next random number is even.
        assert_eq!(budget.next_slot(8_000_000, 900_000_000, 2), Some(1));
    }

    #[test]
    fn stacks_keep_to_their_share_and_the_weights_add_up_to_all_slots() {
        assert_eq!(simulate(0), (0.0, 1.0));
        for percent in [3, 20, 60] {
            let (share, weights) = simulate(percent);
            assert!(
                (0.005..0.011).contains(&share) && (0.95..1.05).contains(&weights),
                "{percent}: {share}, {weights}"
            );
        }
    }
}
