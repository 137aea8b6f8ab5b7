//! The smaller panels: gaps, copies, the program's output, notes.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};
use rocmtop_protocol::GAP_EDGES_NS;
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::text::printable;

use super::{FAINT, HEADING, WARNING, draw_lines, sheet, spread};
use crate::screen::figures::Context;
use crate::screen::format::{self, or_unknown};

pub(super) fn heading(left: &str, right: &str, area: Rect) -> Line<'static> {
    Line::styled(spread(left, right, area.width), HEADING)
}

/// Over all GPUs. The bars show idle time, which matters more than the number of gaps.
pub fn gaps(frame: &mut Frame<'_>, area: Rect, summary: &Summary) {
    const LABELS: [&str; GAP_EDGES_NS.len() + 1] =
        ["<10µs", "<20µs", "<50µs", "<100µs", "<1ms", "<10ms", "<100ms", "longer"];
    let top = heading("Idle gaps", "  Count  Total", area);
    let Some(per_gpu) = summary
        .gpus
        .iter()
        .map(|gpu| gpu.gaps.as_ref())
        .collect::<Option<Vec<_>>>()
        .filter(|all| !all.is_empty())
    else {
        return draw_lines(frame, area, [top, Line::styled("unknown", FAINT)]);
    };
    let sum = |bucket: usize| {
        per_gpu.iter().fold((0.0, 0.0), |(count, ns), gaps| {
            (count + gaps[bucket].count as f64, ns + gaps[bucket].total_ns as f64)
        })
    };
    let most_ns = (0..LABELS.len()).map(|bucket| sum(bucket).1).fold(1.0, f64::max);
    let bar_width = usize::from(area.width).saturating_sub(7 + 14);
    let line = |(bucket, label): (usize, &str)| {
        let (count, ns) = sum(bucket);
        let numbers = format!("{:>7}{:>7}", format::count(count), format::duration(ns));
        Line::from(vec![
            Span::raw(format!("{label:<7}")),
            sheet::bar(ns, most_ns, bar_width),
            Span::raw(numbers),
        ])
    };
    draw_lines(frame, area, [top].into_iter().chain(LABELS.into_iter().enumerate().map(line)));
}

pub fn copies(frame: &mut Frame<'_>, area: Rect, summary: &Summary) {
    let columns =
        |[calls, bytes, total, speed]: [String; 4]| format!("{calls:>6}{bytes:>8}{total:>7}{speed:>10}");
    let top = heading("Copies", &columns(["Calls", "Bytes", "Total", "Speed"].map(Into::into)), area);
    let lines = summary.copies.iter().map(|copy| {
        let (bytes, ns) = (copy.bytes.map(|bytes| bytes as f64), copy.times.total_ns as f64);
        let speed =
            or_unknown(bytes.filter(|_| ns > 0.0), |bytes| format!("{}/s", format::bytes(bytes * 1e9 / ns)));
        let numbers = columns([
            format::count(copy.times.calls as f64),
            or_unknown(bytes, format::bytes),
            format::duration(ns),
            speed,
        ]);
        Line::raw(spread(&format!("{:?}", copy.direction), &numbers, area.width))
    });
    let nothing = summary.copies.is_empty().then(|| Line::styled("none by a copy engine", FAINT));
    draw_lines(frame, area, [top].into_iter().chain(lines).chain(nothing));
}

/// `scroll` counts lines from the end.
pub fn output(frame: &mut Frame<'_>, area: Rect, context: &Context, scroll: usize, filter: &str) {
    let Some(all) = &context.output else { return };
    let (wanted, room) = (filter.to_lowercase(), usize::from(area.height.saturating_sub(1)));
    let lines: Vec<_> =
        all.iter().filter(|line| wanted.is_empty() || line.to_lowercase().contains(&wanted)).collect();
    let first = lines.len().saturating_sub(room + scroll);
    let position = if scroll > 0 { format!("{scroll} lines up") } else { String::new() };
    let body = lines[first..].iter().map(|line| Line::raw(printable(line)));
    draw_lines(frame, area, [heading("Output", &position, area)].into_iter().chain(body));
}

pub fn notes(frame: &mut Frame<'_>, area: Rect, summary: &Summary, scroll: usize) {
    let warnings =
        summary.warnings.iter().map(|warning| Line::styled(format!("! {}", printable(warning)), WARNING));
    let processes = summary.processes.iter().map(|process| {
        let rank = process.rank.map_or(String::new(), |rank| format!(", rank {rank}"));
        let by = process.backend.as_ref().map_or(String::new(), |name| format!(" by {name}"));
        let cost =
            process.probe_cpu_percent.map_or(String::new(), |share| format!(", probe {share:.1}% of a core"));
        let runtime = format!("{}{by}{cost}", process.runtime.as_deref().unwrap_or(format::UNKNOWN));
        Line::raw(
            printable(&format!(
                "pid {} on {}{rank}, {runtime}: {}",
                or_unknown(Some(process.pid).filter(|&pid| pid != 0), |pid| pid.to_string()),
                or_unknown(Some(&process.host).filter(|host| !host.is_empty()), Into::into),
                process.command
            ))
            .into_owned(),
        )
    });
    let top = heading(
        &format!("Notes ({}) and processes ({})", summary.warnings.len(), summary.processes.len()),
        "",
        area,
    );
    let lines: Vec<_> =
        [top].into_iter().chain(warnings.chain(processes).skip(scroll).take(area.height.into())).collect();
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), area);
}

pub fn silence(frame: &mut Frame<'_>, area: Rect, reason: &str) {
    let lines = vec!["Nothing has arrived.".bold().into(), Line::raw(format!("Why: {}.", printable(reason)))];
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), area.inner(Margin::new(2, 1)));
}
