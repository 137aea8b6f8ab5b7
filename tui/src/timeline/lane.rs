//! One row of the timeline. Any stretch of it is summed up in logarithmic time.

use rocmtop_protocol::Interval;

/// How many bars lie between two running totals.
const STRIDE: usize = 32;
/// Past this many rows for one queue or thread, bars are cut to fit the last.
const MAX_DEPTH: usize = 8;

/// Twenty bytes, since there can be tens of millions.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, packed(4))]
pub struct Bar {
    pub start: u64,
    pub end: u64,
    pub label: u32,
}

impl Bar {
    pub fn time(self) -> Interval {
        Interval::new(self.start, self.end)
    }
}

/// Its bars are sorted and apart.
pub struct Lane {
    bars: Vec<Bar>,
    covered_before: Vec<u64>,
}

impl Lane {
    /// Bars that lie inside others, or run beside them, get further lanes.
    pub fn stack(mut bars: Vec<Bar>) -> Vec<Self> {
        bars.sort_by_key(|bar| (bar.start, std::cmp::Reverse(bar.end)));
        let (mut deeper, mut ends) = (Vec::<Vec<Bar>>::new(), Vec::<u64>::new());
        bars.retain_mut(|bar| {
            // On real hardware a kernel often starts a moment before its predecessor ends.
            let fits = |&end: &u64| end <= bar.start + bar.time().duration() / 4;
            let depth = ends.iter().position(fits).unwrap_or(ends.len().min(MAX_DEPTH - 1));
            ends.resize(ends.len().max(depth + 1), 0);
            deeper.resize_with(ends.len() - 1, Vec::new);
            if bar.end < ends[depth] {
                return false;
            }
            bar.start = ends[depth].max(bar.start);
            ends[depth] = bar.end;
            depth.checked_sub(1).map(|below| deeper[below].push(*bar)).is_none()
        });
        [bars].into_iter().chain(deeper).map(Self::new).collect()
    }

    fn new(mut bars: Vec<Bar>) -> Self {
        bars.shrink_to_fit();
        let sums = bars.chunks(STRIDE).scan(0, |sum, run| {
            *sum += run.iter().map(|bar| bar.time().duration()).sum::<u64>();
            Some(*sum)
        });
        Self { covered_before: [0].into_iter().chain(sums).collect(), bars }
    }

    pub fn bars(&self) -> &[Bar] {
        &self.bars
    }

    /// The first that ends after `time`.
    pub fn next_from(&self, time: u64) -> Option<Bar> {
        self.bars.get(self.bars.partition_point(|bar| bar.end <= time)).copied()
    }

    /// The one that starts next after `time`, or last before it.
    pub fn neighbour(&self, time: u64, forwards: bool) -> Option<Bar> {
        let place = self.bars.partition_point(|bar| bar.start < time.saturating_add(forwards.into()));
        self.bars.get(if forwards { place } else { place.checked_sub(1)? }).copied()
    }

    /// How much of the time before `time` has a bar.
    pub fn covered_until(&self, time: u64) -> u64 {
        let begun = self.bars.partition_point(|bar| bar.start < time);
        let run = begun.saturating_sub(1) / STRIDE;
        let rest = self.bars[run * STRIDE..begun].iter().map(|bar| time.min(bar.end) - bar.start);
        self.covered_before[run] + rest.sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_agree_with_counting_and_nested_bars_go_below() {
        let outer = (0..200).map(|step| Bar { start: step * 10, end: step * 10 + 7, label: 0 });
        let inner = (0..200).map(|step| Bar { start: step * 10 + 1, end: step * 10 + 3, label: 1 });
        let lanes = Lane::stack(inner.chain(outer).collect());
        for time in 0..2100 {
            let counted = |from: u64, to: u64| {
                (0..time.min(2000)).filter(|at| (from..to).contains(&(at % 10))).count() as u64
            };
            assert_eq!(
                lanes.iter().map(|lane| lane.covered_until(time)).collect::<Vec<_>>(),
                [counted(0, 7), counted(1, 3)]
            );
        }
        assert_eq!(
            [true, false].map(|forwards| lanes[0].neighbour(50, forwards).unwrap().time().start),
            [60, 40]
        );
    }
}
