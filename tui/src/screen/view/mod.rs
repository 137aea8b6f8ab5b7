//! Lays the panels out. Only the terminal's own colours are used, and nothing is told by colour alone.

mod bars;
mod dialogs;
mod gpus;
mod panels;
mod steps;
mod table;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::figures::{Context, Figures};
use super::rows;
use super::state::{State, View};

const HEADING: Style = Style::new().bold().underlined();
const FAINT: Style = Style::new().dim();
const ALARM: Style = Style::new().bold().red();
const WARNING: Style = Style::new().yellow();

/// The gap histogram's heading and buckets.
const SIDE_PANELS_HEIGHT: u16 = 9;
const WIDE: u16 = 140;

pub fn draw(frame: &mut Frame<'_>, state: &State, figures: &Figures, context: &Context) {
    let has_warning =
        !figures.summary.warnings.is_empty() && state.view != View::Notes && context.silence.is_none();
    let [top, body, warning, bottom] =
        Layout::vertical([Length(1), Fill(1), Length(has_warning.into()), Length(1)]).areas(frame.area());
    bars::header(frame, top, state, figures, context);
    bars::warning(frame, warning, figures);
    bars::footer(frame, bottom, state, context);

    let rows = rows::visible(state.view, state, &figures.summary);
    match (state.view, &context.silence) {
        (View::Output, _) => panels::output(frame, body, context, state.scroll, &state.filter),
        (View::Notes, None) => panels::notes(frame, body, &figures.summary, state.scroll),
        (_, Some(reason)) => {
            let [explanation, output] = Layout::vertical([Length(8), Fill(1)]).areas(body);
            panels::silence(frame, explanation, reason);
            panels::output(frame, output, context, 0, "");
        }
        (view, None) => {
            let gpus_height = gpus::height(figures, body);
            let steps = figures.summary.steps.as_ref();
            let [gpus, headline, rest] =
                Layout::vertical([Length(gpus_height), Length(steps.is_some().into()), Fill(1)]).areas(body);
            gpus::draw(frame, gpus, figures);
            steps.into_iter().for_each(|steps| steps::headline(frame, headline, steps));
            let main = if view == View::Kernels {
                around_kernels(frame, rest, rows.len(), state, figures, context)
            } else {
                rest
            };
            match steps.filter(|_| view == View::Steps) {
                Some(steps) => steps::draw(frame, main, steps, state.scroll),
                None => table::draw(frame, main, view, &rows, Some(state)),
            }
        }
    }
    dialogs::draw(frame, state, &rows);
}

/// Draws the first screen's smaller panels, as many as leave the kernels room, and returns that room.
fn around_kernels(
    frame: &mut Frame<'_>,
    area: Rect,
    kernels: usize,
    state: &State,
    figures: &Figures,
    context: &Context,
) -> Rect {
    const KERNELS_AT_LEAST: u16 = 4;
    let is_roomy = area.height >= 30;
    let sides = if area.height < SIDE_PANELS_HEIGHT + KERNELS_AT_LEAST {
        0
    } else {
        SIDE_PANELS_HEIGHT + 2 * u16::from(is_roomy)
    };
    let spare = area.height.saturating_sub(sides + KERNELS_AT_LEAST);
    let unused_by_kernels = area
        .height
        .saturating_sub(sides)
        .saturating_sub(kernels.clamp(if is_roomy { 8 } else { 4 }, 1000) as u16 + 1 + u16::from(is_roomy));
    let output = match &context.output {
        Some(_) if spare >= 2 => (spare / 3).max(2).max(unused_by_kernels),
        _ => 0,
    };
    let sides = if context.output.is_none() && sides > 0 { sides + unused_by_kernels } else { sides };
    let [main, sides, output] = Layout::vertical([Fill(1), Length(sides), Length(output)]).areas(area);
    panels::output(frame, output, context, 0, "");

    let (summary, side_table) = (&figures.summary, |frame: &mut Frame<'_>, area: Rect, view: View| {
        table::draw(frame, area, view, &rows::visible(view, state, &figures.summary), None);
    });
    let sides = Rect { height: sides.height.saturating_sub(is_roomy.into()), ..sides };
    let widths = if area.width >= WIDE {
        [Fill(5), Fill(4), Length(48)]
    } else {
        [Fill(1), Length(0), Length(34.min(area.width / 2))]
    };
    let [left, middle, gaps] =
        Layout::horizontal(widths).spacing(if area.width >= WIDE { 3 } else { 1 }).areas(sides);
    panels::gaps(frame, gaps, summary);
    let copies_height = Length(summary.copies.len().max(1) as u16 + 1);
    let [above_copies, copies] =
        Layout::vertical([Fill(1), copies_height]).areas(if area.width >= WIDE { middle } else { left });
    panels::copies(frame, copies, summary);
    if area.width >= WIDE {
        side_table(frame, left, View::Api);
        side_table(frame, above_copies, View::Ranges);
    } else {
        side_table(frame, above_copies, View::Api);
    }
    main
}

/// Draws lines from the top of `area`, as many as fit.
fn draw_lines<'a>(frame: &mut Frame<'_>, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    area.rows().zip(lines).for_each(|(row, line)| frame.render_widget(line, row));
}

/// `left`, then `right` against the right edge.
fn spread(left: &str, right: &str, width: u16) -> String {
    use unicode_width::UnicodeWidthStr;
    let room = usize::from(width).saturating_sub(right.width());
    let left = super::format::fit(left, room);
    format!("{left}{}{right}", " ".repeat(room.saturating_sub(left.width())))
}
