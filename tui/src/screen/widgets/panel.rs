//! A panel is a box with a title in its top edge. Panels that touch share an edge.
//!
//! A panel's area has its top edge as the first line. Its bottom edge is on the line below the area, where the next
//! panel begins, so whoever lays out a page leaves one line free at its end, and draws from the top down.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect, Spacing};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::format;
use super::lines::draw_lines;
use super::style::{EDGE, FAINT, TITLE};

const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// The index has a bit for each direction in which the symbol has a line.
const JOINTS: [&str; 16] = [" ", "", "", "│", "", "╯", "╮", "┤", "", "╰", "╭", "├", "─", "┴", "┬", "┼"];
/// An edge and a space lie on each side of the content.
const MARGIN: u16 = 2;

#[derive(Clone, Default)]
pub struct Panel {
    title: String,
    title_style: Style,
    note: String,
    right: String,
}

impl Panel {
    /// The title may be the program's text.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), title_style: TITLE, ..Self::default() }
    }

    pub fn styled(self, style: Style) -> Self {
        Self { title_style: TITLE.patch(style), ..self }
    }

    /// Adds faint text after the title. It is the first to be cut.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    /// Adds text that ends where the content does, such as the titles of columns.
    pub fn right(self, right: impl Into<String>) -> Self {
        Self { right: right.into(), ..self }
    }

    pub fn inside(area: Rect) -> Rect {
        let margin = MARGIN.min(area.width / 2);
        let top = area.height.min(1);
        Rect::new(area.x + margin, area.y + top, area.width - 2 * margin, area.height - top)
    }

    /// Draws the edges, and returns the area inside them.
    pub fn draw(&self, frame: &mut Frame<'_>, area: Rect) -> Rect {
        let inside = Self::inside(area);
        if area.height > 0 && area.width > 2 * MARGIN {
            draw_edges(frame.buffer_mut(), area);
            self.draw_titles(frame, Rect { y: area.y, height: 1, ..inside });
        }
        inside
    }

    /// Draws only a top edge, on a `line` inside a panel that has been drawn.
    pub fn draw_across(&self, frame: &mut Frame<'_>, line: Rect) {
        let inside = Rect { y: line.y, height: 1, ..Self::inside(line) };
        if line.width > 2 * MARGIN {
            frame.render_widget(
                Line::styled(format!("├{:─<1$}┤", "", usize::from(line.width) - 2), EDGE),
                line,
            );
            self.draw_titles(frame, inside);
        }
    }

    /// Draws the edges, and as many of `lines` as fit.
    pub fn draw_with<'a>(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) {
        let inside = self.draw(frame, area);
        draw_lines(frame, inside, lines);
    }

    fn draw_titles(&self, frame: &mut Frame<'_>, line: Rect) {
        let right = format::fit(self.right.trim_start(), line.width.into());
        let room =
            usize::from(line.width).saturating_sub(right.width() + if right.is_empty() { 0 } else { 2 });
        let title = format::fit(&self.title, room);
        let mut x = line.x;
        let mut write = |text: &str, style: Style, x: u16| {
            if !text.is_empty() {
                let width = text.width() as u16 + 2;
                let padded = Span::styled(format!(" {text} "), Style::reset().patch(style));
                frame.render_widget(
                    padded,
                    Rect::new(x.saturating_sub(1), line.y, width, 1).intersection(frame.area()),
                );
            }
        };
        write(&title, self.title_style, x);
        x += title.width() as u16 + 2;
        if let Some(room @ 8..) = room.checked_sub(title.width() + 2) {
            write(&format::fit_start(&self.note, room), FAINT, x);
        }
        // The edge shows between the titles of columns.
        let mut x = line.right() - right.width() as u16;
        for part in right.split_inclusive("  ") {
            write(part.trim(), Style::new(), x + (part.len() - part.trim_start().len()) as u16);
            x += part.width() as u16;
        }
    }

    /// Gives the same titles as a plain line, for text that has no edges.
    pub fn as_heading(&self, width: u16) -> Line<'static> {
        Line::styled(super::lines::spread(&self.title, &self.right, width), TITLE.underlined())
    }
}

fn draw_edges(buffer: &mut Buffer, area: Rect) {
    let (left, right, top, bottom) = (area.left(), area.right() - 1, area.top(), area.bottom());
    let mut join = |x: u16, y: u16, directions: usize| {
        let Some(cell) = buffer.cell_mut((x, y)) else { return };
        if let Some(known) = JOINTS.iter().position(|&joint| joint == cell.symbol()) {
            cell.set_symbol(JOINTS[known | directions]).set_style(EDGE);
        }
    };
    for x in left + 1..right {
        join(x, top, LEFT | RIGHT);
        join(x, bottom, LEFT | RIGHT);
    }
    for (x, inwards) in [(left, RIGHT), (right, LEFT)] {
        join(x, top, DOWN | inwards);
        (top + 1..bottom).for_each(|y| join(x, y, UP | DOWN));
        join(x, bottom, UP | inwards);
    }
}

/// Writes `line` into the bottom edge of the last panel of a page, on the right.
pub fn draw_in_bottom_edge(frame: &mut Frame<'_>, area: Rect, line: Line<'_>) {
    let edge = Rect { y: area.bottom(), height: 1, ..Panel::inside(area) };
    let width = edge.width.min(line.width() as u16);
    let place = Rect { x: edge.right() - width, width, ..edge }.intersection(frame.area());
    frame.buffer_mut().set_style(place, Style::reset());
    frame.render_widget(line, place);
}

/// Marks a `line` inside a panel as the selected one, in the margin on its left.
pub fn draw_cursor(frame: &mut Frame<'_>, line: Rect) {
    frame.render_widget(
        Span::styled(">", TITLE),
        Rect { x: line.x.saturating_sub(1), width: line.width.min(1), ..line },
    );
}

/// Divides `area` among panels that stand side by side.
pub fn side_by_side(area: Rect, widths: impl IntoIterator<Item = Constraint>) -> Vec<Rect> {
    Layout::horizontal(widths).spacing(Spacing::Overlap(1)).split(area).to_vec()
}

/// Cuts `height` lines off the top of `area`, and returns them.
pub fn take_top(area: &mut Rect, height: usize) -> Rect {
    let height = height.min(area.height.into()) as u16;
    let top = Rect { height, ..*area };
    (area.y, area.height) = (area.y + height, area.height - height);
    top
}
