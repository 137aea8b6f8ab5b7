//! The launched program's output.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use rocmtop_recorder::text::printable;

use crate::screen::model::context::Context;
use crate::screen::widgets::panel::Panel;

/// Draws the last lines, if there is a launched program.
pub fn draw_tail(frame: &mut Frame<'_>, area: Rect, context: &Context) {
    draw(frame, area, context, 0, |_| true);
}

/// Draws the lines that `is_wanted` accepts, scrolled up from the end by `scroll` lines.
pub fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    context: &Context,
    scroll: usize,
    is_wanted: impl Fn(&str) -> bool,
) {
    let Some(output) = &context.output else { return };
    let lines: Vec<_> = output.iter().filter(|line| is_wanted(line)).collect();
    let first = lines.len().saturating_sub(usize::from(area.height.saturating_sub(1)) + scroll);
    let position = if scroll > 0 { format!("{scroll} lines up") } else { String::new() };
    let body = lines[first..].iter().map(|line| Line::raw(printable(line)));
    let note = if output.is_empty() { "nothing so far" } else { "" };
    Panel::new("Output").note(note).right(position).draw_with(frame, area, body);
}
