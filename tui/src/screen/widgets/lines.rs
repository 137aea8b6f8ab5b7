//! Builds and draws lines of text.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rocmtop_recorder::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::format;
use super::style::SELECTED;
use crate::screen::drawn::{Click, Drawn};
use crate::screen::keys::Action;

/// Fills `width` columns with `left`, which is cut if need be, and with `right` against the right edge.
pub fn spread(left: &str, right: &str, width: u16) -> String {
    let room = usize::from(width).saturating_sub(right.width());
    let left = format::fit(left, room);
    format!("{left}{}{right}", " ".repeat(room.saturating_sub(left.width())))
}

/// Makes `text` safe to show, and breaks it into lines of `width` columns:
/// at spaces, or anywhere in a word that is too long for a line.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let (text, width) = (printable(text), width.max(1));
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for word in text.split_inclusive(' ') {
        let word_width = word.trim_end().width();
        for (index, character) in word.chars().enumerate() {
            let own_width = character.width().unwrap_or(0);
            // A word that fits on a line needs room for all of itself before it begins.
            let needed = if index == 0 && word_width <= width { word_width } else { own_width };
            if character != ' ' && used > 0 && used + needed > width {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(character);
            used += own_width;
        }
    }
    lines.push(line);
    lines
}

/// Draws lines from the top of `area`, as many as fit.
pub fn draw_lines<'a>(frame: &mut Frame<'_>, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (row, line) in area.rows().zip(lines) {
        frame.render_widget(line, row);
    }
}

/// Draws lines from the one at `scroll` on, and says how many more are below. Returns the highest useful
/// `scroll`.
pub fn draw_scrolled(frame: &mut Frame<'_>, area: Rect, lines: Vec<Line<'_>>, scroll: usize) -> usize {
    let last = lines.len().saturating_sub(area.height.into());
    let first = scroll.min(last);
    draw_lines(frame, area, lines.into_iter().skip(first));
    if first < last
        && let Some(bottom) = area.rows().next_back()
    {
        let more = format!("↓ {} more lines", last - first + 1);
        frame.render_widget(Line::styled(spread("", &more, area.width), Style::reset().dim()), bottom);
    }
    last
}

/// Draws a list of `count` lines in which one is selected and kept in sight. Returns that line's index, which
/// is `selected` unless the list is shorter.
pub fn draw_list(
    frame: &mut Frame<'_>,
    area: Rect,
    count: usize,
    selected: usize,
    drawn: &mut Drawn,
    line: impl Fn(usize) -> Line<'static>,
) -> usize {
    drawn.last_line = count.saturating_sub(1);
    let selected = selected.min(drawn.last_line);
    let first = (selected + 1).saturating_sub(area.height.into());
    for (index, row) in (first..count).zip(area.rows()) {
        let style = if index == selected { SELECTED } else { Style::new() };
        frame.render_widget(line(index).patch_style(style), row);
        drawn.on_click(row, Click::Line(index));
    }
    selected
}

/// Appends `spans` to a line that will be drawn in `area`, and makes a click on them do `action`.
pub fn push_button(
    line: &mut Line<'static>,
    spans: [Span<'static>; 2],
    action: Action,
    area: Rect,
    drawn: &mut Drawn,
) {
    let x = area.x.saturating_add(line.width() as u16);
    let width = spans.iter().map(Span::width).sum::<usize>() as u16;
    drawn.on_click(Rect { x, width, ..area }.intersection(area), Click::Action(action));
    line.extend(spans);
}

/// The bins that the column `x` shows when `bins` are stretched or squeezed to `width` columns.
pub fn bins_of_column<T>(bins: &[T], x: usize, width: usize) -> Option<&[T]> {
    let first = x * bins.len() / width;
    let end = (x + 1) * bins.len() / width;
    bins.get(first..end.max(first + 1))
}
