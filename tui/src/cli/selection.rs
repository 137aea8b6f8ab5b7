//! Which part of a run counts.

use std::time::Duration;

use clap::{ArgGroup, Args};
use regex::Regex;
use rocmtop_protocol::Interval;
use rocmtop_recorder::bounds::{Bounds, Steps};

use super::{parse_length, parse_time};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Part of a run", group(ArgGroup::new("marker").args(["range", "step"]).multiple(true)))]
pub struct Selection {
    /// Start this long after the launch, the attach or the file's start, such as 30s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub delay: Option<Duration>,

    /// End after this long; a launched program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_length)]
    pub duration: Option<Duration>,

    /// Keep only what is launched or called inside the ROCTx ranges that match
    #[arg(long, value_name = "REGEX")]
    range: Option<Regex>,

    /// Leave out the first N of those ranges, or of the steps
    #[arg(long, value_name = "N", requires = "marker")]
    skip: Option<u64>,

    /// Keep only N of those ranges, or of the steps
    #[arg(long, value_name = "N", requires = "marker", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Give figures per step: a range, or else a kernel, that runs once a step
    #[arg(long, value_name = "REGEX", conflicts_with = "duty")]
    pub step: Option<Regex>,
}

impl Selection {
    /// The stretch of time that `--delay` and `--duration` ask for, counted from `start`.
    pub fn window(&self, start: u64) -> Option<Interval> {
        let after = |time: u64, length: Duration| {
            time.saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let from = after(start, self.delay.unwrap_or_default());
        self.delay
            .or(self.duration)
            .map(|_| Interval::new(from, after(from, self.duration.unwrap_or(Duration::MAX))))
    }

    pub fn bounds(&self, window: Option<Interval>) -> Option<Bounds> {
        let pattern = self
            .range
            .as_ref()
            .or(self.step.as_ref().filter(|_| self.skip.or(self.count).is_some()))?
            .clone();
        Some(Bounds {
            pattern,
            or_kernel: self.range.is_none(),
            skip: self.skip.unwrap_or(0),
            count: self.count,
            window,
        })
    }

    pub fn is_bounded(&self) -> bool {
        self.window(0).is_some() || self.bounds(None).is_some()
    }

    pub fn steps(&self, window: Option<Interval>) -> Option<Steps> {
        Some(Steps::new(self.step.clone()?, window))
    }
}
