//! The panel below the table of kernels, which follows the cursor.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rocmtop_recorder::frames::inputs_text;
use rocmtop_recorder::report::Launch;
use rocmtop_recorder::{Vendor, abbreviate};

use super::kernel_details::{dimensions, grid};
use super::stacks;
use crate::screen::model::kernel_facts::KernelFacts;
use crate::screen::model::table::TableRow;
use crate::screen::view::Scene;
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown, time};
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::style::FAINT;

const LABEL_WIDTH: usize = 9;

/// Returns the lines, the most useful first.
pub fn lines(row: &TableRow, width: usize, Scene { figures, context, .. }: Scene<'_>) -> Vec<Line<'static>> {
    let facts = figures.kernel_facts.get(&row.name);
    let room = width.saturating_sub(LABEL_WIDTH);
    let labelled = |label: &str, rest: Line<'static>| {
        Line::from_iter(std::iter::once(Span::styled(format!("{label:<LABEL_WIDTH$}"), FAINT)).chain(rest))
    };
    let plain = |label: &str, text: String| labelled(label, format::fit_start(&text, room).into());
    let launched = facts.and_then(|facts| stacks::line_to_change(&facts.frames, room, context));
    let operator = facts.and_then(|facts| facts.frames.operator());
    let shape = facts.and_then(|facts| launch_text(facts.last_launch?, figures.vendor));
    let lines = [
        launched.map(|line| labelled("from", line)),
        Some(plain("calls", calls_text(row))),
        operator.map(|(name, inputs)| plain("operator", format!("{name} {}", inputs_text(inputs)))),
        shape.map(|text| plain("launch", text)),
    ];
    lines.into_iter().flatten().collect()
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, row: &TableRow, scene: Scene<'_>) {
    let facts = scene.figures.kernel_facts.get(&row.name);
    let width = usize::from(Panel::inside(area).width);
    let operator = facts.and_then(|facts| Some(facts.frames.operator()?.0));
    let style =
        facts.map_or(Style::new(), |KernelFacts { kind, .. }| Style::new().fg(colours::of_kind(kind)));
    Panel::new(abbreviate::alone(&row.name, width * 3 / 5))
        .styled(style)
        .note(operator.filter(|_| area.height <= 3).unwrap_or_default())
        .right("Enter: more")
        .draw_with(frame, area, lines(row, width, scene));
}

fn calls_text(row: &TableRow) -> String {
    let Some(times) = row.times else { return "none has finished".into() };
    let rate = row.calls_per_second.map_or(String::new(), |rate| format!(", {}/s", format::count(rate)));
    let [p50, p99] = [times.p50_ns, times.p99_ns].map(|ns| or_unknown(ns, time));
    let (calls, min, max) = (format::count(times.calls as f64), time(times.min_ns), time(times.max_ns));
    format!("{calls}{rate}; min {min}, p50 {p50}, p99 {p99}, max {max}")
}

fn launch_text(launch: Launch, vendor: Vendor) -> Option<String> {
    let (_, workgroup) = launch.shape().sides()?;
    let (unit, workgroup) = (vendor.choose("work-items", "blocks"), dimensions(workgroup.map(u32::from)));
    let mut text = format!(
        "{} {unit}, {} of {workgroup}",
        grid(launch, vendor)?,
        vendor.choose("in workgroups", "each")
    );
    text.extend(launch.vgprs.map(|count| format!("; {count} {}", vendor.choose("VGPRs", "registers"))));
    text.extend(
        launch.shape().lds().map(|bytes| format!("; {} of {}", format::bytes(bytes.into()), vendor.lds())),
    );
    Some(text)
}
