//! Kernels, API calls and ranges as rows of one kind, filtered and sorted.

use std::sync::Arc;

use rocmtop_recorder::report::{Summary, Times, percent};

use super::figures::Figures;
use super::format;
use super::state::{State, View};

/// A kernel that has run this long is worth a mention before it ends.
const NOTABLE_AGE_NS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Column {
    Name,
    Share,
    Rate,
    Calls,
    #[default]
    Total,
    Mean,
    P50,
    P99,
    Max,
    Gpu,
}

impl Column {
    pub fn of(view: View) -> &'static [Self] {
        use Column::*;
        match view {
            View::Ranges => &[Name, Rate, Calls, Total, Mean, Gpu],
            _ => &[Name, Share, Rate, Calls, Total, Mean, P50, P99, Max],
        }
    }

    pub fn title(self) -> &'static str {
        ["Name", "Share", "Calls/s", "Calls", "Total", "Mean", "p50", "p99", "Max", "GPU"][self as usize]
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Share => format::percent(value),
            Self::Rate | Self::Calls => format::count(value),
            _ => format::duration(value),
        }
    }
}

#[derive(Clone, Default)]
pub struct Row {
    pub name: Arc<str>,
    /// By [`Column`].
    values: [Option<f64>; Column::Gpu as usize + 1],
    /// For how long it has been running, if that is notable. Its total includes this estimate.
    pub running_ns: Option<u64>,
    pub times: Option<Times>,
}

impl Row {
    pub fn value(&self, column: Column) -> Option<f64> {
        self.values[column as usize]
    }

    fn set(&mut self, column: Column, value: Option<u64>) {
        self.values[column as usize] = value.map(|value| value as f64);
    }

    fn counted(name: &Arc<str>, calls: u64, total_ns: Option<u64>, summary: &Summary) -> Self {
        let mut row = Self { name: name.clone(), ..Self::default() };
        row.set(Column::Calls, Some(calls));
        row.set(Column::Total, total_ns);
        row.set(Column::Mean, total_ns.and_then(|total_ns| total_ns.checked_div(calls)));
        row.values[Column::Rate as usize] =
            (summary.duration_ns > 0).then(|| calls as f64 * 1e9 / summary.duration_ns as f64);
        row
    }

    fn timed(name: &Arc<str>, times: Times, summary: &Summary) -> Self {
        let mut row =
            Self { times: Some(times), ..Self::counted(name, times.calls, Some(times.total_ns), summary) };
        row.set(Column::P50, times.p50_ns);
        row.set(Column::P99, times.p99_ns);
        row.set(Column::Max, Some(times.max_ns));
        row
    }
}

fn kernels(summary: &Summary) -> Vec<Row> {
    let rows = summary.kernels.iter().map(|kernel| Row::timed(&kernel.name, kernel.times, summary));
    let mut rows: Vec<Row> = rows.collect();
    for running in summary
        .processes
        .iter()
        .flat_map(|process| &process.in_flight)
        .filter(|each| each.running && each.age_ns >= NOTABLE_AGE_NS)
    {
        let place = rows.iter().position(|row| row.name == running.name).unwrap_or_else(|| {
            rows.push(Row::counted(&running.name, 0, None, summary));
            rows.len() - 1
        });
        let row = &mut rows[place];
        row.running_ns = row.running_ns.max(Some(running.age_ns));
        row.set(
            Column::Total,
            Some(row.value(Column::Total).unwrap_or(0.0) as u64 + running.age_ns.min(summary.duration_ns)),
        );
    }
    rows
}

/// The rows of `view`, in the user's order if it is the main one and else by total time.
pub fn visible(view: View, state: &State, Figures { summary, rest, .. }: &Figures) -> Vec<Row> {
    let mut rows = match view {
        View::Kernels => kernels(summary),
        View::Api => summary.api.iter().map(|call| Row::timed(&call.name, call.times, summary)).collect(),
        View::Ranges => {
            let row = |range: &rocmtop_recorder::report::RangeRow| {
                let mut row = Row::counted(&range.name, range.calls, range.total_ns, summary);
                row.set(Column::Gpu, range.known_gpu_ns);
                row
            };
            summary.ranges.iter().map(row).collect()
        }
        _ => Vec::new(),
    };
    let total_of = |row: &Row| row.value(Column::Total).map(|total| total as u64);
    let all_ns = rows
        .iter()
        .filter_map(total_of)
        .fold(if view == View::Kernels { rest.total_ns } else { 0 }, u64::saturating_add);
    rows.iter_mut().for_each(|row| {
        row.values[Column::Share as usize] = total_of(row).and_then(|total| percent(total, all_ns))
    });
    if view != state.view {
        return rows;
    }
    let wanted = state.filter.to_lowercase();
    rows.retain(|row| wanted.is_empty() || row.name.to_lowercase().contains(&wanted));
    match state.sort {
        Column::Name => rows.sort_by_cached_key(|row| format::short_name(&row.name).to_lowercase()),
        column => rows.sort_by(|a, b| {
            b.value(column).partial_cmp(&a.value(column)).unwrap_or(std::cmp::Ordering::Equal)
        }),
    }
    if state.inverted {
        rows.reverse();
    }
    rows
}
