//! Seeded property tests. Expected values come from brute force over the raw input.

#![allow(clippy::unwrap_used)]

mod aggregator;
mod endpoint;
mod envelope;
mod idle;
mod joined_rounds;
mod later_release;
mod stacks;
mod steady;
mod timeline;
mod wire;

use proptest::test_runner::{Config, RngSeed};
use rocmtop_protocol::{Interval, Utilization};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// Span, busy time, and the count and total of gaps in each bucket.
type Figures = (u64, u64, Vec<(u64, u64)>);

fn figures(occupancy: &Utilization) -> Figures {
    (
        occupancy.span_ns(),
        occupancy.busy_ns,
        occupancy.gaps.iter().map(|gaps| (gaps.count, gaps.total_ns)).collect(),
    )
}

/// Asks of each interval between two neighbouring edges whether any interval covers it.
fn brute_force(intervals: &[Interval], window: Option<Interval>) -> Figures {
    let mut edges: Vec<u64> =
        intervals.iter().chain(&window).flat_map(|each| [each.start, each.end]).collect();
    edges.sort();
    edges.dedup();
    let (mut busy, mut gaps) = (0, vec![(0, 0); 8]);
    for pair in edges.windows(2) {
        let length = pair[1] - pair[0];
        if intervals.iter().any(|each| each.start <= pair[0] && pair[1] <= each.end) {
            busy += length;
        } else {
            let bucket =
                [10, 20, 50, 100, 1000, 10_000, 100_000].iter().filter(|&&us| length >= us * 1000).count();
            gaps[bucket] = (gaps[bucket].0 + 1, gaps[bucket].1 + length);
        }
    }
    (edges.last().map_or(0, |last| last - edges[0]), busy, gaps)
}
