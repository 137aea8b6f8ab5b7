//! Our figures in the layout of `rpt`, the summary script of rocm-timeline-generator.

use std::cmp::Reverse;
use std::io::{self, Write};

use rocmtop_protocol::Interval;

use super::build::gap_rows;
use super::{GapRow, Landmark, Summary, Times, percent};
use crate::text::printable;

const ROWS_SHOWN: usize = 20;

pub fn write(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let kernels_span =
        summary.ends.as_ref().map(|[first, last]| Interval::new(first.time.start, last.time.end));
    let region = summary.window.or(kernels_span);
    if let Some(([first, last], region)) = summary.ends.as_ref().zip(region) {
        let kernels = summary.kernels.iter().fold(0, |sum, kernel| kernel.times.calls.saturating_add(sum));
        write_landmark(out, "ROI_START:", first, region, 1)?;
        write_landmark(out, "ROI_STOP :", last, region, kernels)?;
    }
    match region {
        Some(region) => writeln!(out, "ROI_TIME={:8.3} secs", region.duration() as f64 / 1e9)?,
        None => writeln!(out, "No kernels were seen.")?,
    }

    let several_hosts = summary.has_several_hosts();
    for gpu in summary.gpus.iter().filter(|gpu| !gpu.kernels.is_empty() || gpu.span_ns != Some(0)) {
        let host = if several_hosts { format!("{}:", printable(&gpu.host)) } else { String::new() };
        let work = gpu.kernels.iter().map(|kernel| (printable(&kernel.name).into_owned(), kernel.times));
        let rows = work.chain(gpu.gaps.iter().flatten().filter_map(gap_row));
        write_resource(
            out,
            &format!("{host}GPU{}", gpu.index),
            rows.collect(),
            gpu.busy_ns.zip(gpu.span_ns),
        )?;
    }
    if !summary.copies_by_size.is_empty() {
        let occupancy = summary.copy_occupancy.as_ref();
        let gaps = occupancy.map(gap_rows).unwrap_or_default();
        let rows = summary.copies_by_size.iter().cloned().chain(gaps.iter().filter_map(gap_row));
        // As in rpt, copies are a share of the whole region. They may also lie outside it.
        let busy = occupancy
            .map(|copies| (copies.busy_ns, copies.span_ns().max(region.map_or(0, Interval::duration))));
        write_resource(out, "DATA", rows.collect(), busy)?;
    }
    if !summary.complete {
        writeln!(out, "\nINCOMPLETE: {} events lost", summary.lost_events)?;
        summary.warnings.iter().try_for_each(|warning| writeln!(out, "  {}", printable(warning)))?;
    }
    Ok(())
}

fn write_landmark(
    out: &mut impl Write,
    label: &str,
    kernel: &Landmark,
    region: Interval,
    number: u64,
) -> io::Result<()> {
    let Landmark { name, gpu, queue, sequence, time } = kernel;
    let (resource, ms) = (format!("GPU{gpu}"), time.start.saturating_sub(region.start) as f64 / 1e6);
    let (charged, kind, name) = (0.0, "kernel", printable(name));
    writeln!(
        out,
        "{label} {resource:>4} {ms:16.6}: {charged:+10.2} {kind:<7} #{gpu}.{queue}.{sequence} {number:8}: {name:<30} "
    )
}

fn gap_row(&GapRow { from_ns, to_ns, gaps, .. }: &GapRow) -> Option<(String, Times)> {
    let name = match (from_ns / 1000, to_ns.map(|to_ns| to_ns / 1000)) {
        (0, Some(to)) => format!("gap <{to}us"),
        (from, Some(to)) => format!("gap {from}us-{to}us"),
        (from, None) => format!("gap >={from}us"),
    };
    let times = Times {
        calls: gaps.count,
        total_ns: gaps.total_ns,
        min_ns: gaps.min_ns,
        max_ns: gaps.max_ns,
        ..Times::default()
    };
    (gaps.count > 0).then_some((name, times))
}

/// `busy` is the busy time and the span, if they are known.
fn write_resource(
    out: &mut impl Write,
    name: &str,
    mut rows: Vec<(String, Times)>,
    busy: Option<(u64, u64)>,
) -> io::Result<()> {
    rows.sort_by_key(|(_, times)| Reverse(times.total_ns));
    let share = |ns: Option<u64>| {
        let share = ns.zip(busy).and_then(|(ns, (_, span_ns))| percent(ns, span_ns));
        share.map_or("?".into(), |share| format!("{share:.2}"))
    };
    let (shown, all, busy_share) =
        (rows.len().min(ROWS_SHOWN), rows.len(), share(busy.map(|(busy_ns, _)| busy_ns)));
    writeln!(out, "\nResource={name} Showing {shown}/{all} records  {busy_share:>6}% busy")?;
    writeln!(
        out,
        "{:>14} {:>11} {:>8} {:>8} {:>8} {:>8}  {:<30}",
        "Total(%)", "Time(us)", "Calls", "Avg(us)", "Min(us)", "Max(us)", "Name"
    )?;
    for (name, Times { calls, total_ns, min_ns, max_ns, .. }) in &rows[..shown] {
        let [total, min, max] = [total_ns, min_ns, max_ns].map(|&ns| ns as f64 / 1e3);
        let (share, mean) = (share(Some(*total_ns)), total / *calls as f64);
        writeln!(out, "{share:>13}% {total:10.1} {calls:8} {mean:8.1} {min:8.1} {max:8.1}  {name:<30}")?;
    }
    Ok(())
}
