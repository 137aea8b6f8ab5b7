//! One GPU in a panel of its own: its meters on the left, and a chart of its busy time on the right.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::readings::{Meter, Readings};
use crate::screen::widgets::colours;
use crate::screen::widgets::lines::{draw_lines, wrap};
use crate::screen::widgets::meters::{column, meter};
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::style::FAINT;

const LABEL_WIDTH: usize = 9;
const VALUE_WIDTH: usize = 16;
const SCALE_WIDTH: u16 = 7;

pub fn draw(frame: &mut Frame<'_>, area: Rect, gpu: &Readings<'_>) {
    let inside = Panel::inside(area);
    let left_width = if gpu.has_history() { (inside.width / 2).min(56) } else { inside.width };
    let [left, chart] = Layout::horizontal([Length(left_width), Fill(1)]).areas(inside);
    let meters = [Some(gpu.busy()), gpu.memory(), gpu.power()];
    let mut lines = Vec::from_iter(meters.iter().flatten().map(|each| meter_line(each, left.width.into())));

    // The facts fill the lines that the meters leave, and the rest go into the edge.
    let facts = Vec::from_iter(gpu.facts().iter().map(|fact| fact.replace(' ', "\u{a0}")));
    let mut facts =
        wrap(&facts.join("  "), left.width.into()).into_iter().map(|line| line.replace('\u{a0}', " "));
    lines.extend(facts.by_ref().take(usize::from(left.height).saturating_sub(lines.len())).map(Line::raw));
    let columns = usize::from(chart.width.saturating_sub(SCALE_WIDTH));
    Panel::new(format!("{} {}", gpu.label(), gpu.model()).trim_end())
        .note(facts.next().unwrap_or_default().trim_end())
        .right(gpu.history_title(columns))
        .draw(frame, area);
    draw_lines(frame, left, lines);
    draw_lines(frame, chart, chart_lines(&gpu.history(columns), chart.height.into()));
}

fn meter_line(Meter { label, share, colour, long, .. }: &Meter, width: usize) -> Line<'static> {
    let mut line = Line::from(Span::styled(format!("{label:<LABEL_WIDTH$}"), FAINT));
    line.extend(meter(*share, width.saturating_sub(LABEL_WIDTH + VALUE_WIDTH), *colour));
    line.push_span(format!(" {long}").bold());
    line
}

fn chart_lines(shares: &[Option<f64>], height: usize) -> impl Iterator<Item = Line<'static>> {
    (0..height).rev().map(move |line| {
        let scale = match line {
            0 => "0%",
            _ if line + 1 == height => "100%",
            _ if 2 * line + 1 == height => "50%",
            _ => "",
        };
        let tick = if scale.is_empty() { '│' } else { '┤' };
        let mut text = Line::from(Span::styled(format!("{scale:>5} {tick}"), FAINT));
        let colour = |share: &Option<f64>| colours::of_busy_time(share.unwrap_or(1.0));
        for run in shares.chunk_by(|a, b| colour(a) == colour(b)) {
            text.push_span(
                String::from_iter(run.iter().map(|&share| column(share, line, height))).fg(colour(&run[0])),
            );
        }
        text
    })
}
