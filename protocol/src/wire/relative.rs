//! Serializes lists with their times and running numbers as differences, which take a byte or two.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Event, Interval, Origin};

/// Sequences of numbers that each move in small steps.
#[derive(Clone, Copy)]
pub enum Series {
    DeviceTime,
    HostTime,
    Enqueued,
    Correlation,
    Sequence,
}

pub trait Relative: Copy {
    /// Shows `step` every number that belongs to a series.
    fn visit(&mut self, step: &mut impl FnMut(Series, &mut u64));
}

impl Relative for Interval {
    fn visit(&mut self, step: &mut impl FnMut(Series, &mut u64)) {
        step(Series::DeviceTime, &mut self.start);
        step(Series::DeviceTime, &mut self.end);
    }
}

impl Relative for Option<Origin> {
    fn visit(&mut self, step: &mut impl FnMut(Series, &mut u64)) {
        if let Some(origin) = self {
            step(Series::Enqueued, &mut origin.enqueued);
            step(Series::Correlation, &mut origin.correlation);
        }
    }
}

impl Relative for Event {
    #[inline]
    fn visit(&mut self, step: &mut impl FnMut(Series, &mut u64)) {
        match self {
            Self::Kernel(crate::Kernel { sequence, time, origin, .. })
            | Self::Barrier(crate::Barrier { sequence, time, origin, .. }) => {
                step(Series::Sequence, sequence);
                time.visit(step);
                origin.visit(step);
            }
            Self::Copy(copy) => {
                copy.time.visit(step);
                copy.origin.visit(step);
            }
            Self::Api(call) => {
                step(Series::Correlation, &mut call.correlation);
                step(Series::HostTime, &mut call.time.start);
                step(Series::HostTime, &mut call.time.end);
            }
            Self::Range(range) => {
                step(Series::HostTime, &mut range.time.start);
                step(Series::HostTime, &mut range.time.end);
            }
            Self::Mark { at, .. } | Self::Sample { at, .. } | Self::Lost { at, .. } => {
                step(Series::HostTime, at)
            }
            Self::Progress { until, .. } => step(Series::DeviceTime, until),
        }
    }
}

pub(super) type Previous = [u64; Series::Sequence as usize + 1];

#[inline(always)]
pub(super) fn step_to(previous: &mut Previous, series: Series, value: u64) -> u64 {
    let difference = value.wrapping_sub(std::mem::replace(&mut previous[series as usize], value)) as i64;
    // The sign goes in the lowest bit, so that small negative steps stay small.
    ((difference << 1) ^ (difference >> 63)) as u64
}

pub fn serialize<T: Relative + Serialize, S: Serializer>(
    items: &[T],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut previous = Previous::default();
    serializer.collect_seq(items.iter().copied().map(|mut item| {
        item.visit(&mut |series, value| *value = step_to(&mut previous, series, *value));
        item
    }))
}

#[inline(always)]
pub(super) fn restore(previous: &mut Previous, series: Series, step: u64) -> u64 {
    let value = &mut previous[series as usize];
    *value = value.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
    *value
}

pub fn deserialize<'de, T, D>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    T: Relative + Deserialize<'de>,
    D: Deserializer<'de>,
{
    let mut items = Vec::<T>::deserialize(deserializer)?;
    let mut previous = Previous::default();
    for item in &mut items {
        item.visit(&mut |series, value| *value = restore(&mut previous, series, *value));
    }
    Ok(items)
}
