//! What `--step` adds: a line on every view, and a view of its own. Both cover the whole run.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::{StepRow, StepsReport};

use super::panels::heading;
use super::{draw_lines, spread};
use crate::screen::format::{self, or_unknown, time};

pub fn headline(frame: &mut Frame<'_>, area: Rect, steps: &StepsReport) {
    let figures = [
        ("last", steps.each.last().map(|step| step.duration_ns)),
        ("mean", steps.mean_ns),
        ("max", steps.max_ns),
        ("kernels", steps.kernel_ns.checked_div(steps.count)),
        ("idle", steps.idle_ns.checked_div(steps.count)),
    ];
    let figures = figures.map(|(label, ns)| Span::raw(format!("  {label} {}", or_unknown(ns, time))));
    frame.render_widget(
        Line::from_iter([format!("Steps {}", steps.count).bold()].into_iter().chain(figures)),
        area,
    );
}

fn list<'a>(frame: &mut Frame<'_>, area: Rect, title: &str, steps: impl Iterator<Item = &'a StepRow>) {
    let columns = |[at, time, kernels, idle]: [String; 4]| format!("{at:>7}{time:>7}{kernels:>8}{idle:>7}");
    let lines = steps.map(|step| {
        let numbers = columns([step.start_ns, step.duration_ns, step.kernel_ns, step.idle_ns].map(time));
        Line::raw(spread(&format!("#{}", step.number), &numbers, area.width))
    });
    draw_lines(
        frame,
        area,
        [heading(title, &columns(["At", "Time", "Kernels", "Idle"].map(Into::into)), area)]
            .into_iter()
            .chain(lines),
    );
}

/// `scroll` moves the list of kernels.
pub fn draw(frame: &mut Frame<'_>, area: Rect, steps: &StepsReport, scroll: usize) {
    let [lists, kernels] =
        Layout::vertical([Length((area.height / 2).min(steps.slowest.len() as u16 + 2)), Fill(1)])
            .areas(area);
    let lists = Rect { height: lists.height.saturating_sub(1), ..lists };
    let [slowest, latest] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(lists);
    list(frame, slowest, "Slowest", steps.slowest.iter());
    list(frame, latest, "Latest", steps.each.iter().rev());

    let lines = steps.kernels.iter().skip(scroll).map(|kernel| {
        let [calls, ns] = [kernel.calls, kernel.total_ns].map(|sum| sum as f64 / steps.count as f64);
        let numbers = format!("{:>8}{:>8}", format::count(calls), format::duration(ns));
        let name = rocmtop_recorder::abbreviate::alone(
            &kernel.name,
            usize::from(kernels.width).saturating_sub(numbers.len()),
        );
        Line::raw(spread(&name, &numbers, kernels.width))
    });
    draw_lines(
        frame,
        kernels,
        [heading("Kernels in a mean step", "   Calls    Time", kernels)].into_iter().chain(lines),
    );
}
