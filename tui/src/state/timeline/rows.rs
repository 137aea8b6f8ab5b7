//! A finished timeline: rows of bars, and the names that the bars refer to.

use std::sync::Arc;

use rocmtop_protocol::{Interval, Merge, Sum};
use rocmtop_recorder::report::WorstGap;

use super::lane::Lane;
use super::samples::SamplesByKernel;
use crate::state::live::KernelHistory;

/// What the bars of a row are.
#[derive(Clone, Copy, PartialEq)]
pub enum RowContent {
    Kernels,
    Barriers,
    Copies,
    Calls,
    Ranges,
}

pub struct TimelineRow {
    /// The process's label, if the trace has several processes.
    pub process: Option<Arc<str>>,
    pub title: String,
    /// This counts the rows that share a title, from 0. Nested and overlapping bars are in the deeper ones.
    pub depth: usize,
    pub content: RowContent,
    pub lane: Lane,
}

#[derive(Default)]
pub struct Timeline {
    pub rows: Vec<TimelineRow>,
    /// A bar's label is an index into these names.
    pub labels: Vec<Arc<str>>,
    /// This has an entry for each label, which is its kind if it names a kernel.
    pub kinds: Vec<&'static str>,
    /// The time from the start of the first bar to the end of the last.
    pub period: Interval,
    /// The time from which events were collected.
    pub began: u64,
    /// The time that the screen shows as zero, as the reports do.
    pub origin: u64,
    pub gaps: Vec<WorstGap>,
    /// How many events have a bar.
    pub bars: u64,
    /// How many events have none, because the timeline was full.
    pub left_out: u64,
    /// This is `None` if no hardware counter was sampled.
    pub samples: Option<SamplesByKernel>,
}

impl Timeline {
    /// Sorts a kernel's calls into bins by the time at which they ended.
    pub fn kernel_history(&self, kernel: &str) -> KernelHistory {
        const BINS: u64 = 256;
        let bin_ns = self.period.end.saturating_sub(self.began) / BINS + 1;
        let mut bins = vec![Sum::default(); BINS as usize];
        let label = self.labels.iter().position(|name| **name == *kernel);
        let bars =
            self.rows.iter().filter(|row| row.content == RowContent::Kernels).flat_map(|row| row.lane.bars());
        for time in bars.filter(|bar| Some(bar.label as usize) == label).map(|bar| bar.time()) {
            let bin = (time.end.saturating_sub(self.began) / bin_ns) as usize;
            bins[bin].merge(&Sum { calls: 1, total_ns: time.duration() });
        }
        KernelHistory { bins, bin_ns }
    }
}
