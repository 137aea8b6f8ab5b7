//! The tags of an update's stats. What occurs once for each kernel name is packed, since a round can have thousands.

use std::collections::BTreeMap;

use super::events::{direction_number, direction_of, put_events, read_events};
use super::fields::{
    MISSING, MapValue, Problem, Raw, Result, Section, Value, one_of, or_absent, put_fields, put_long_section,
    put_section, put_varint, read_fields, record, take_field, take_number,
};
use crate::aggregation::id_table::Key;
use crate::aggregation::kernels::{KernelEntry, KernelTable};
use crate::aggregation::round::RoundStats;
use crate::model::breakdown::{Breakdown, Cause, Gap, IdleStats, ShapeStats, Stream, Sum};
use crate::model::buckets::INLINE_VALUES;
use crate::model::event::{Direction, Event, Kernel, Shape, Track};
use crate::model::interval::Interval;
use crate::model::message::Update;
use crate::model::stats::{CopyKind, CopyStats, CounterStats, KernelStats, Merge, RangeStats, Stats};
use crate::model::steady::{GrownKernel, SlowStep, SteadyState};
use crate::model::timing::Timing;
use crate::model::utilization::{Gaps, Utilization};

record!(Update, { 1: tallies, 2: occupancy, 3: steady });
record!(SteadyState, {
    1: period, 2: steps, 3: times, 4: step_ns, 5: usual, 6: slowest, 7: interludes, 8: tallies, 9: utilization
});
record!(SlowStep, { 1: number, 2: time, 3: kernels, 4: has_interlude, 5: grown });
record!(GrownKernel, { 1: symbol, 2: usual, 3: in_step });
record!(RangeStats, { 1: calls, 2: total_ns, 3: gpu_ns });
record!(CopyKind, { 1: gpu, 2: direction, 3: bytes });
record!(CopyStats, { 1: timing, 2: bytes, 3: of_unknown_size });
record!(CounterStats, { 1: samples, 2: sum, 3: max, 4: last });
record!(Breakdown, { 1: idle, 2: worst_gaps, 3: streams, 4: exposed });
record!(IdleStats, { 1: total_ns, 2: gaps, 3: last_at, 4: sum_of_ends });
record!(Gap, { 1: gpu, 2: time, 3: before, 4: after, 5: cause, 6: stack });
record!(Sum, { 1: calls, 2: total_ns });
record!(ShapeStats, { 1: shape, 2: sum, 3: min_ns, 4: max_ns });
record!(Utilization, { 1: span, 2: busy_ns, 3: gaps, 4: approximate });
record!(Interval, { 1: start, 2: end });

one_of!(Track, {
    1 => [Self::Kernels(gpu)] { 1: gpu },
    2 => [Self::Copies] {},
} else Err(Problem::Unknown));

one_of!(Cause, {
    1 => [Self::Dispatch] {},
    2 => [Self::WaitForQueue] {},
    3 => [Self::WaitForCopy] {},
    4 => [Self::Launch] {},
    5 => [Self::Api(function)] { 1: function },
    6 => [Self::Sync(function)] { 1: function },
    7 => [Self::Host] {},
    8 => [Self::HostInRange(range)] { 1: range },
    9 => [Self::Unknown] {},
    10 => [Self::WaitForHostFunction] {},
} else Ok(Self::Unknown));

one_of!(Stream, {
    1 => [Self::Handle(handle)] { 1: handle },
    2 => [Self::Queue(queue)] { 1: queue },
    3 => [Self::Others] {},
} else Ok(Self::Others));

/// Stats add up where two keys read as one, so that a cause or a direction from a later release loses no time.
macro_rules! summed_in_maps {
    ($($type:ty),*) => {$(
        impl MapValue for $type {
            fn absorb(&mut self, other: Self) {
                self.merge(&other);
            }
        }
    )*};
}

summed_in_maps!(KernelStats, Timing, RangeStats, CopyStats, CounterStats, IdleStats, Sum, u64);
impl MapValue for Utilization {}

impl Value for Direction {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        direction_number(*self).put(tag, out);
    }

    fn read(raw: Raw<'_>) -> Result<Self> {
        u64::read(raw).map(direction_of)
    }
}

impl Section for Stats {
    fn put_content(&self, out: &mut Vec<u8>) {
        let Self { kernels, api, ranges, copies, barriers, counters, ends, lost, breakdown, stacks } = self;
        put_fields!(out, {
            1: kernels, 2: api, 3: ranges, 4: copies, 5: barriers, 6: counters, 7: ends, 8: lost, 9: breakdown,
            10: stacks
        });
    }

    fn read_content(bytes: &[u8]) -> Result<Self> {
        let mut kernels = Vec::new();
        let stats = read_stats(bytes, |key, kernel| kernels.push((key, std::mem::take(kernel))))?;
        Ok(Self { kernels: to_map(kernels), ..stats })
    }
}

/// Reads stats without their kernels, which go to `take_kernel`.
#[inline(always)]
fn read_stats(bytes: &[u8], mut take_kernel: impl FnMut(Key, &mut KernelStats)) -> Result<Stats> {
    let mut rest = bytes;
    while let Some((tag, raw)) = take_field(&mut rest)? {
        if tag == 1 {
            let (mut pair, mut key, mut kernel) = (raw.section()?, None, None);
            while let Some((tag, raw)) = take_field(&mut pair)? {
                match tag {
                    1 => key = Some(Value::read(raw)?),
                    2 => kernel = Some(raw.section()?),
                    _ => {}
                }
            }
            let mut stats = KernelStats::default();
            read_kernel_stats(kernel.ok_or(MISSING)?, &mut stats)?;
            take_kernel(key.ok_or(MISSING)?, &mut stats);
        }
    }
    read_fields!(
        bytes,
        [Stats { kernels: BTreeMap::new(), api, ranges, copies, barriers, counters, ends, lost, breakdown, stacks }],
        { 2: api, 3: ranges, 4: copies, 5: barriers, 6: counters, 7: ends, 8: lost, 9: breakdown, 10: stacks }
    )
}

/// Reads an [`Update`] without its kernels, which are added to `table`. Returns their number too.
pub fn read_update_into(bytes: &[u8], table: &mut KernelTable) -> Result<(Update, usize)> {
    let (mut rest, mut tallies, mut count) = (bytes, None, 0);
    while let Some((tag, raw)) = take_field(&mut rest)? {
        if tag == 1 {
            tallies = Some(read_stats(raw.section()?, |key, kernel| {
                table.add_stats(key, kernel);
                count += 1;
            })?);
        }
    }
    let tallies = or_absent(tallies)?;
    read_fields!(bytes, [(Update { tallies, occupancy, steady }, count)], { 2: occupancy, 3: steady })
}

/// Builds the tree at once, since inserting thousands of large values moves each of them several times.
fn to_map(mut kernels: Vec<(Key, KernelStats)>) -> BTreeMap<Key, KernelStats> {
    if !kernels.is_sorted_by_key(|&(key, _)| key) {
        kernels.sort_by_cached_key(|&(key, _)| key);
    }
    kernels.dedup_by(|(key, later), (first_key, first)| {
        (key == first_key).then(|| first.merge(later)).is_some()
    });
    BTreeMap::from_iter(kernels)
}

/// Appends the fields of the round's [`Update`], with the same tags as above.
pub fn put_round_stats(round: &RoundStats<'_>, out: &mut Vec<u8>) {
    let Update { tallies, occupancy, steady } = &round.without_kernels;
    put_long_section(out, 1, |out| {
        for (key, KernelEntry { timing, last_shape, shapes }) in round.kernels.entries() {
            let shapes = shapes.as_deref().map_or(&[][..], |shapes| shapes);
            put_section(out, 1, |out| {
                put_fields!(out, { 1: key });
                put_section(out, 2, |out| put_kernel_stats(timing, last_shape, shapes, out));
            });
        }
        tallies.put_content(out);
    });
    put_fields!(out, { 2: occupancy, 3: steady });
}

#[inline(always)]
fn put_kernel_stats(timing: &Timing, last_shape: &Shape, shapes: &[ShapeStats], out: &mut Vec<u8>) {
    put_fields!(out, { 1: timing, 2: last_shape });
    // A single shape follows from the other two fields.
    if shapes.len() > 1 {
        for shape in shapes {
            shape.put(3, out);
        }
    }
}

impl Section for KernelStats {
    #[inline(always)]
    fn put_content(&self, out: &mut Vec<u8>) {
        let Self { timing, last_shape, shapes } = self;
        put_kernel_stats(timing, last_shape, shapes, out);
    }

    #[inline(always)]
    fn read_content(bytes: &[u8]) -> Result<Self> {
        let mut stats = Self::default();
        read_kernel_stats(bytes, &mut stats)?;
        Ok(stats)
    }
}

/// The stats are large, so they are filled in place and not gathered field by field. They must be empty.
#[inline(always)]
fn read_kernel_stats(mut bytes: &[u8], stats: &mut KernelStats) -> Result<()> {
    while let Some((tag, raw)) = take_field(&mut bytes)? {
        match tag {
            1 => stats.timing = Value::read(raw)?,
            2 => stats.last_shape = Value::read(raw)?,
            3 => stats.shapes.push(Value::read(raw)?),
            _ => {}
        }
    }
    if stats.shapes.is_empty() {
        stats.shapes.push(stats.only_shape());
    }
    Ok(())
}

const MAX_LISTED_CALLS: u64 = INLINE_VALUES as u64;

impl Section for Timing {
    #[inline(always)]
    fn put_content(&self, out: &mut Vec<u8>) {
        let Self { calls, total_ns, min_ns, max_ns, buckets } = self;
        put_varint(out, *calls);
        put_varint(out, *total_ns);
        put_varint(out, *min_ns);
        put_varint(out, *max_ns);
        buckets.with_pairs(|pairs| {
            put_varint(out, pairs.len() as u64);
            for &(bucket, count) in pairs {
                put_varint(out, bucket);
                put_varint(out, count);
            }
        });
    }

    #[inline(always)]
    fn read_content(mut bytes: &[u8]) -> Result<Self> {
        let bytes = &mut bytes;
        let mut timing = Self {
            calls: take_number(bytes)?,
            total_ns: take_number(bytes)?,
            min_ns: take_number(bytes)?,
            max_ns: take_number(bytes)?,
            buckets: Default::default(),
        };
        let count: usize = take_number(bytes)?;
        let mut pairs = Vec::new();
        for _ in 0..count {
            match (take_number(bytes)?, take_number(bytes)?) {
                // Among thousands of names most have a few calls in a round, which then take no allocation.
                (bucket, calls @ 1..=MAX_LISTED_CALLS) if timing.calls <= MAX_LISTED_CALLS => {
                    for _ in 0..calls {
                        timing.buckets.add(bucket);
                    }
                }
                pair => pairs.push(pair),
            }
        }
        if !pairs.is_empty() {
            timing.buckets.add_pairs(&pairs);
        }
        Ok(timing)
    }
}

impl Section for Shape {
    #[inline(always)]
    fn put_content(&self, out: &mut Vec<u8>) {
        let Self { grid, workgroup, lds_bytes, scratch_bytes } = *self;
        for side in grid {
            put_varint(out, side);
        }
        for side in workgroup {
            put_varint(out, side);
        }
        put_varint(out, lds_bytes);
        put_varint(out, scratch_bytes);
    }

    #[inline(always)]
    fn read_content(mut bytes: &[u8]) -> Result<Self> {
        let bytes = &mut bytes;
        Ok(Self {
            grid: [take_number(bytes)?, take_number(bytes)?, take_number(bytes)?],
            workgroup: [take_number(bytes)?, take_number(bytes)?, take_number(bytes)?],
            lds_bytes: take_number(bytes)?,
            scratch_bytes: take_number(bytes)?,
        })
    }
}

impl<const N: usize> Section for [Gaps; N] {
    fn put_content(&self, out: &mut Vec<u8>) {
        for &Gaps { count, total_ns, min_ns, max_ns } in self {
            for number in [count, total_ns, min_ns, max_ns] {
                put_varint(out, number);
            }
        }
    }

    fn read_content(mut bytes: &[u8]) -> Result<Self> {
        let mut buckets = [Gaps::default(); N];
        for Gaps { count, total_ns, min_ns, max_ns } in &mut buckets {
            for number in [count, total_ns, min_ns, max_ns] {
                *number = take_number(&mut bytes)?;
            }
        }
        Ok(buckets)
    }
}

/// The first and the last kernel travel as a list of two events.
impl Section for [Kernel; 2] {
    fn put_content(&self, out: &mut Vec<u8>) {
        put_events(&self.map(Event::Kernel), out);
    }

    fn read_content(mut bytes: &[u8]) -> Result<Self> {
        match read_events(&mut bytes, &mut 0).as_deref() {
            Some(&[Event::Kernel(first), Event::Kernel(last)]) => Ok([first, last]),
            _ => Err(Problem::Malformed("the first and the last kernel cannot be read")),
        }
    }
}
