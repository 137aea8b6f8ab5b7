//! Each kernel's recent figures and its history.
//!
//! A program can have tens of thousands of kernel names, and a screen shows a few dozen. So each name has one small
//! entry, all else is appended to lists by time, and histograms are merged only for the kernels that are asked for.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rocmtop_protocol::{Id, KernelStats, Merge, Sum, Timing};

const HISTORY_BINS: u64 = 128;
const SHORTEST_BIN_NS: u64 = 200_000_000;

#[derive(Clone, Copy, Default)]
struct KernelEntry {
    in_window: Sum,
    in_latest_bin: Sum,
    /// This is its place in the newest slice, if that place has its id.
    index_in_slice: u32,
}

/// The kernels that ended a call in one slice of the window. The ids are kept apart so that they are quick to scan.
#[derive(Default)]
struct SliceKernels {
    ids: Vec<Id>,
    timings: Vec<Timing>,
}

/// The kernels that a table leaves out.
#[derive(Clone, Copy, Default)]
pub struct OmittedKernels {
    pub count: usize,
    pub total_ns: u64,
}

/// One kernel's calls over time, in bins of equal length.
pub struct KernelHistory {
    pub bins: Vec<Sum>,
    pub bin_ns: u64,
}

#[derive(Default)]
pub struct RecentKernels {
    /// The index is the kernel's id.
    entries: Vec<KernelEntry>,
    /// The oldest comes first, and `newest` follows the last.
    slices: VecDeque<SliceKernels>,
    newest: SliceKernels,
    /// The last slice that expired lends its memory to the next.
    spare: SliceKernels,
    /// Each bin before the latest has the kernels that ended a call in it, sorted by id.
    earlier_bins: Vec<Vec<(Id, Sum)>>,
    /// How often the bins have been merged in pairs.
    halvings: u32,
}

impl RecentKernels {
    /// Adds calls that were reported `since_start_ns` after the start to the newest slice.
    pub fn add<'a>(&mut self, kernels: impl Iterator<Item = (Id, &'a Timing)>, since_start_ns: u64) {
        while since_start_ns / self.bin_ns() >= HISTORY_BINS {
            self.halve_bins();
        }
        while (self.earlier_bins.len() as u64) < since_start_ns / self.bin_ns() {
            self.end_bin();
        }
        for (id, timing) in kernels {
            if self.entries.len() <= id as usize {
                self.entries.resize(id as usize + 1, KernelEntry::default());
            }
            let entry = &mut self.entries[id as usize];
            let sum = Sum { calls: timing.calls, total_ns: timing.total_ns };
            entry.in_window.merge(&sum);
            entry.in_latest_bin.merge(&sum);
            let SliceKernels { ids, timings } = &mut self.newest;
            if ids.get(entry.index_in_slice as usize) != Some(&id) {
                entry.index_in_slice = ids.len() as u32;
                ids.push(id);
                timings.push(Timing::default());
            }
            timings[entry.index_in_slice as usize].merge(timing);
        }
    }

    /// Makes a bin as long as several rounds of this length, since bins of one round or none would look like bursts.
    pub fn make_bins_hold(&mut self, round_ns: u64) {
        const ROUNDS_IN_BIN: u64 = 3;
        while self.bin_ns() < ROUNDS_IN_BIN * round_ns {
            self.halve_bins();
        }
    }

    fn bin_ns(&self) -> u64 {
        SHORTEST_BIN_NS << self.halvings
    }

    fn end_bin(&mut self) {
        let sums =
            (0..).zip(&mut self.entries).map(|(id, entry)| (id, std::mem::take(&mut entry.in_latest_bin)));
        self.earlier_bins.push(sums.filter(|(_, sum)| sum.calls > 0).collect());
    }

    fn halve_bins(&mut self) {
        self.halvings += 1;
        // A bin without a partner belongs to the latest.
        if self.earlier_bins.len() % 2 == 1 {
            for (id, sum) in self.earlier_bins.pop().unwrap_or_default() {
                self.entries[id as usize].in_latest_bin.merge(&sum);
            }
        }
        let joined = |pair: &[Vec<(Id, Sum)>]| {
            let mut both = pair.concat();
            both.sort_by_key(|&(id, _)| id);
            both.dedup_by(|(id, later), (first_id, first)| {
                (id == first_id).then(|| first.merge(later)).is_some()
            });
            both.shrink_to_fit();
            both
        };
        self.earlier_bins = self.earlier_bins.chunks(2).map(joined).collect();
    }

    pub fn begin_slice(&mut self) {
        self.slices.push_back(std::mem::replace(&mut self.newest, std::mem::take(&mut self.spare)));
    }

    /// Removes the oldest slice, and shows `keep` the timing that each kernel had in it.
    pub fn expire(&mut self, mut keep: impl FnMut(Id, &Timing)) {
        let Some(mut slice) = self.slices.pop_front() else { return };
        for (id, timing) in slice.ids.drain(..).zip(&slice.timings) {
            let sum = &mut self.entries[id as usize].in_window;
            sum.calls = sum.calls.saturating_sub(timing.calls);
            sum.total_ns = sum.total_ns.saturating_sub(timing.total_ns);
            keep(id, timing);
        }
        slice.timings.clear();
        self.spare = slice;
    }

    /// The `limit` kernels with the most time in the window, in no order, and the sum of the others.
    pub fn longest(&self, limit: usize) -> (Vec<(Id, KernelStats)>, OmittedKernels) {
        let active = (0..).zip(&self.entries).filter(|(_, entry)| entry.in_window.calls > 0);
        let mut ranked = Vec::<(Reverse<u64>, Id)>::from_iter(
            active.map(|(id, entry)| (Reverse(entry.in_window.total_ns), id)),
        );
        let mut omitted = OmittedKernels::default();
        if ranked.len() > limit {
            ranked.select_nth_unstable(limit);
            for (Reverse(total_ns), _) in ranked.drain(limit..) {
                omitted.count += 1;
                omitted.total_ns.merge(&total_ns);
            }
        }
        let mut longest = Vec::from_iter(ranked.into_iter().map(|(_, id)| (id, KernelStats::default())));
        let mut indices = vec![u32::MAX; self.entries.len()];
        (0..).zip(&longest).for_each(|(index, &(id, _))| indices[id as usize] = index);
        for SliceKernels { ids, timings } in self.slices.iter().chain([&self.newest]) {
            for (&id, timing) in ids.iter().zip(timings) {
                if let Some((_, stats)) = longest.get_mut(indices[id as usize] as usize) {
                    stats.timing.merge(timing);
                }
            }
        }
        (longest, omitted)
    }

    /// The kernel's history from the start until `until_ns` after it.
    pub fn history(&self, id: Id, until_ns: u64) -> KernelHistory {
        let last_bin = (until_ns / self.bin_ns()).max(self.earlier_bins.len() as u64);
        // The stored bins grow only when a process reports, so after a silence several may have to be merged here.
        let merged = last_bin / HISTORY_BINS + 1;
        let mut bins = vec![Sum::default(); (last_bin / merged) as usize + 1];
        let own = |bin: &Vec<(Id, Sum)>| Some(bin[bin.binary_search_by_key(&id, |&(id, _)| id).ok()?].1);
        let latest = self.entries.get(id as usize).map(|entry| entry.in_latest_bin);
        for (number, sum) in self.earlier_bins.iter().map(own).chain([latest]).enumerate() {
            bins[number / merged as usize].merge(&sum.unwrap_or_default());
        }
        KernelHistory { bins, bin_ns: self.bin_ns() * merged }
    }
}

#[cfg(test)]
mod tests {
    use rocmtop_protocol::{Aggregator, Event, Interval, Kernel};

    use super::*;

    #[test]
    fn the_window_forgets_what_the_history_keeps() {
        const SECOND: u64 = 1_000_000_000;
        let mut aggregator = Aggregator::new(None);
        aggregator.add(&Event::Kernel(Kernel { time: Interval::new(1, 8), ..Kernel::default() }));
        let timing = aggregator.take().0.tallies.kernels.pop_first().unwrap().1.timing;
        // Kernel 2 runs twice in every second of 75, and kernel 0 once in each of the first 30.
        let mut recent = RecentKernels::default();
        for second in 0..75 {
            let ids = [2, 0, 2].into_iter().filter(|&id| id == 2 || second < 30);
            recent.add(ids.map(|id| (id, &timing)), second * SECOND);
            recent.begin_slice();
            if second >= 50 {
                recent.expire(|_, _| {});
            }
        }
        let (longest, omitted) = recent.longest(1);
        assert_eq!((longest[0].0, longest[0].1.timing.calls), (2, 100));
        assert_eq!((omitted.count, omitted.total_ns), (1, 5 * 7));
        let KernelHistory { bins, bin_ns } = recent.history(0, 75 * SECOND);
        let in_bin = |bin: u64| (0..30).filter(|second| second * SECOND / bin_ns == bin).count() as u64;
        assert!((0..).zip(&bins).all(|(bin, sum)| sum.calls == in_bin(bin)) && bins.len() == 94);
    }
}
