use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use proptest::prelude::*;
use rocmtop_protocol::*;

use crate::envelope::read_in_pieces;
use crate::timeline::intervals;
use crate::{brute_force, figures, seeded};

fn kernel(symbol: Id, time: Interval) -> Event {
    Event::Kernel(Kernel { symbol, time, ..Kernel::default() })
}

/// The merged updates, taken after every `batch` events.
fn aggregate(events: &[Event], window: Option<Interval>, batch: usize) -> Update {
    let (mut aggregator, mut total) = (Aggregator::new(window), Update::default());
    for batch in events.chunks(batch) {
        batch.iter().for_each(|event| aggregator.add(event));
        total.merge(&aggregator.take().0);
    }
    total
}

/// Kernels of a few shapes, with ids as a probe gives them and as only a damaged file would.
pub fn varied_kernels() -> impl Strategy<Value = Vec<Kernel>> {
    let gpu = prop::sample::select(&[0, 0, 0, 1, 15, 16, u32::MAX][..]);
    let symbol = prop::sample::select(&[0, 0, 0, 1, 2, 700, (1 << 17) - 1, 1 << 17, u32::MAX][..]);
    let side = prop::sample::select(&[64, 64, 64, 64, 128, 256][..]);
    let kernel =
        (gpu, symbol, side, 0..1_000_000_u64, 0..5000_u64).prop_map(|(gpu, symbol, side, start, ns)| {
            let shape = Shape { grid: [side, 1, 1], ..Shape::default() };
            Kernel { gpu, symbol, shape, time: Interval::new(start, start + ns), ..Kernel::default() }
        });
    prop::collection::vec(kernel, 1..150)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn totals_are_exact_and_percentiles_within_one_percent(
        mut durations in prop::collection::vec((0..50_u32, any::<u64>()).prop_map(|(bits, n)| n >> (63 - bits)), 1..300),
        batch in 1..100_usize,
    ) {
        let events: Vec<_> = durations.iter().map(|&ns| kernel(7, Interval::new(5, 5 + ns))).collect();
        let timing = aggregate(&events, None, batch).tallies.kernels[&(0, 7)].timing.clone();
        durations.sort();
        prop_assert_eq!(
            (timing.calls, timing.total_ns, timing.min_ns, timing.max_ns),
            (durations.len() as u64, durations.iter().sum(), durations[0], durations[durations.len() - 1])
        );
        for (percent, got) in [50, 99].into_iter().zip(timing.quantiles([0.5, 0.99]).unwrap()) {
            let exact = durations[(durations.len() * percent).div_ceil(100) - 1];
            prop_assert!(got.abs_diff(exact) <= exact / 100, "p{percent} is {exact}, not {got}");
        }
    }

    #[test]
    fn every_call_is_in_the_bucket_that_hdrhistogram_gives_it(
        durations in prop::collection::vec(prop_oneof![200..300_u64, 0..100_000_u64], 1..1500),
        batch in prop_oneof![1..15_usize, 15..1500_usize],
    ) {
        let reference = Histogram::<u64>::new_with_max(100_000, 2).unwrap();
        let shortest = durations.iter().copied().min().unwrap();
        let mut expected = BTreeMap::<u64, u64>::new();
        for &ns in &durations {
            *expected.entry(reference.lowest_equivalent(ns).max(shortest)).or_default() += 1;
        }
        let events: Vec<_> = durations.iter().map(|&ns| kernel(7, Interval::new(5, 5 + ns))).collect();
        let timing = &aggregate(&events, None, batch).tallies.kernels[&(0, 7)].timing;
        prop_assert_eq!(Vec::from_iter(timing.histogram()), Vec::from_iter(expected));
    }

    #[test]
    fn a_probes_totals_and_the_rounds_that_it_sends_have_every_shapes_sums(
        kernels in varied_kernels(),
        batch in 1..60_usize,
    ) {
        let mut expected = BTreeMap::<_, Vec<u64>>::new();
        for kernel in &kernels {
            expected.entry((kernel.gpu, kernel.symbol, kernel.shape.grid)).or_default().push(kernel.time.duration());
        }
        let figures = |all: Vec<u64>| {
            [all.len() as u64, all.iter().sum(), *all.iter().min().unwrap(), *all.iter().max().unwrap()]
        };
        let expected: BTreeMap<_, _> = expected.into_iter().map(|(key, all)| (key, figures(all))).collect();

        let events: Vec<_> = kernels.into_iter().map(Event::Kernel).collect();
        let mut aggregator = Aggregator::new(None);
        let mut totals = Totals::default();
        let mut sent = wire::greeting();
        for batch in events.chunks(batch) {
            aggregator.add_all(batch);
            let round = aggregator.end_round();
            totals.add(&round);
            wire::put_round_update(&round, &mut sent).unwrap();
        }
        let totals = totals.to_update();
        let mut found = BTreeMap::new();
        for (&(gpu, symbol), stats) in &totals.tallies.kernels {
            for &ShapeStats { shape, sum, min_ns, max_ns } in &stats.shapes {
                found.insert((gpu, symbol, shape.grid), [sum.calls, sum.total_ns, min_ns, max_ns]);
            }
        }
        prop_assert_eq!(found, expected);

        let mut received = Update::default();
        for message in read_in_pieces(&sent, usize::MAX).unwrap() {
            let ProbeMessage::Update(update) = message else { panic!("{message:?}") };
            received.merge(&update);
        }
        prop_assert_eq!(&received, &totals);
        prop_assert_eq!(aggregate(&events, None, batch), totals);
    }

    #[test]
    fn the_size_of_batches_changes_nothing(intervals in intervals(), batch in 1..20_usize) {
        let events: Vec<_> = intervals.iter().zip((0..3).cycle()).map(|(&time, symbol)| kernel(symbol, time)).collect();
        prop_assert_eq!(aggregate(&events, None, batch), aggregate(&events, None, usize::MAX));
    }

    #[test]
    fn a_window_clips_kernels_and_counts_idle_ends(intervals in intervals(), from in 0..300_u64, length in 1..200_u64) {
        let window = Interval::new(from * 5000, (from + length) * 5000);
        let clipped: Vec<_> = intervals
            .iter()
            .filter(|each| each.start < window.end && (each.end > window.start || each.start >= window.start))
            .map(|each| Interval::new(each.start.max(window.start), each.end.min(window.end)))
            .collect();
        let events: Vec<_> = intervals.iter().map(|&time| kernel(0, time)).collect();
        let update = aggregate(&events, Some(window), 7);
        let occupancy = update.occupancy.get(&Track::Kernels(0)).copied().unwrap_or_default();
        prop_assert_eq!(figures(&occupancy.widened_to(window)), brute_force(&clipped, Some(window)));
        let timing = update.tallies.kernels.get(&(0, 0)).map(|stats| stats.timing.clone()).unwrap_or_default();
        prop_assert_eq!(timing.calls, clipped.len() as u64);
        prop_assert_eq!(timing.total_ns, clipped.iter().map(|each| each.end - each.start).sum::<u64>());
    }
}

#[test]
fn an_event_that_ends_before_it_starts_is_lost_and_not_summed() {
    let update = aggregate(&[kernel(0, Interval::new(9, 5))], None, 1);
    assert_eq!((update.tallies.lost, update.tallies.kernels.len(), update.occupancy.len()), (1, 0, 0));
}

#[test]
fn copies_of_endless_sizes_keep_exact_totals_in_bounded_rows() {
    let copy = |bytes| {
        let time = Interval::new(bytes, bytes + 1);
        Event::Copy(Transfer {
            gpu: Some(0),
            direction: Direction::HostToDevice,
            bytes: Some(bytes),
            time,
            origin: None,
        })
    };
    let copies = aggregate(&(1..=5000).map(copy).collect::<Vec<_>>(), None, 700).tallies.copies;
    assert_eq!(copies.len(), MAX_COPY_KINDS + 1);
    assert_eq!(copies.values().map(|stats| stats.bytes).sum::<u64>(), 5000 * 5001 / 2);
}

#[test]
fn an_update_grows_with_names_and_not_with_calls() {
    let size = |calls: u64| {
        let events: Vec<_> =
            (0..calls).map(|call| kernel(0, Interval::new(call * 900, call * 900 + 500))).collect();
        let mut bytes = Vec::new();
        wire::encode(&Message::Update(Box::new(aggregate(&events, None, usize::MAX))), &mut bytes).unwrap();
        bytes.len()
    };
    assert!(size(100_000) < size(10) + 40);
}
