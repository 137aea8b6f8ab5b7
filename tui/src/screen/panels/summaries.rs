//! The small tables of gaps and of copies, which the first screen has if there is room, and other views always.

use ratatui::text::{Line, Span};
use rocmtop_protocol::GAP_EDGES_NS;
use rocmtop_recorder::report::Summary;

use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::bar;
use crate::screen::widgets::sheet::Sheet;

const BUCKET_LABELS: [&str; GAP_EDGES_NS.len() + 1] =
    ["<10µs", "<20µs", "<50µs", "<100µs", "<1ms", "<10ms", "<100ms", "longer"];

#[derive(Clone, Copy, Default)]
struct Bucket {
    count: f64,
    total_ns: f64,
}

/// Sums the gaps of all GPUs. Returns `None` unless the gaps of all are known.
fn gap_buckets(summary: &Summary) -> Option<[Bucket; BUCKET_LABELS.len()]> {
    let mut buckets = [Bucket::default(); BUCKET_LABELS.len()];
    for gpu in &summary.gpus {
        for (bucket, gaps) in buckets.iter_mut().zip(gpu.gaps.as_ref()?) {
            bucket.count += gaps.count as f64;
            bucket.total_ns += gaps.total_ns as f64;
        }
    }
    Some(buckets)
}

/// Adds nothing if there are no gaps. The bars show idle time, which matters more than the number of gaps.
pub fn add_gaps(sheet: &mut Sheet, summary: &Summary) {
    const COLUMN: usize = 7;
    let Some(buckets) = gap_buckets(summary).filter(|all| all.iter().any(|bucket| bucket.count > 0.0)) else {
        return;
    };
    sheet.heading("Gaps by length", "  Count  Total");
    let longest_ns = buckets.iter().map(|bucket| bucket.total_ns).fold(1.0, f64::max);
    let bar_width = usize::from(sheet.width).saturating_sub(3 * COLUMN);
    for (label, Bucket { count, total_ns }) in
        BUCKET_LABELS.into_iter().zip(buckets).filter(|(_, each)| each.count > 0.0)
    {
        sheet.line(Line::from(vec![
            Span::raw(format!("{label:<COLUMN$}")),
            bar(total_ns, longest_ns, bar_width, colours::NEUTRAL),
            Span::raw(format!("{:>COLUMN$}{:>COLUMN$}", format::count(count), format::duration(total_ns))),
        ]));
    }
}

/// Adds nothing if no copy engine has worked.
pub fn add_copies(sheet: &mut Sheet, summary: &Summary) {
    let columns =
        |[calls, bytes, total, speed]: [String; 4]| format!("{calls:>6}{bytes:>8}{total:>7}{speed:>10}");
    if !summary.copies.is_empty() {
        sheet.heading("Copies", &columns(["Calls", "Bytes", "Total", "Speed"].map(Into::into)));
    }
    for copy in &summary.copies {
        let bytes = copy.bytes.map(|bytes| bytes as f64);
        let ns = copy.times.total_ns as f64;
        let speed =
            or_unknown(bytes.filter(|_| ns > 0.0), |bytes| format!("{}/s", format::bytes(bytes * 1e9 / ns)));
        let numbers = columns([
            format::count(copy.times.calls as f64),
            or_unknown(bytes, format::bytes),
            format::duration(ns),
            speed,
        ]);
        sheet.line(spread(&format!("{:?}", copy.direction), &numbers, sheet.width));
    }
}
