//! A box in the middle of the screen, over whatever has been drawn there.

use ratatui::Frame;
use ratatui::layout::Constraint::Length;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph, Wrap};

/// A line that has a bold label in a column of its own.
pub fn labelled(label: &str, text: String) -> Line<'static> {
    Line::from(vec![format!("{label:<10}").bold(), Span::raw(text)])
}

/// Draws an empty box for content of this size, or as large as fits, and returns the area inside it.
pub fn draw_box(frame: &mut Frame<'_>, title: &str, width: usize, height: usize) -> Rect {
    let area = frame.area().centered(Length(width.min(1000) as u16 + 4), Length(height.min(1000) as u16 + 2));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .title(format!(" {title} ").bold())
        .padding(Padding::horizontal(1));
    let inside = block.inner(area);
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    inside
}

/// Draws a box with `lines`, which are wrapped if they are too long for the screen.
pub fn draw(frame: &mut Frame<'_>, title: &str, lines: Vec<Line<'static>>) {
    let widest = lines.iter().map(Line::width).max().unwrap_or(0).max(title.len() + 2);
    let width = widest.min(usize::from(frame.area().width).saturating_sub(8)).max(1);
    // Words are wrapped whole, which can take one line more than the division says.
    let height_of = |line: &Line<'_>| line.width().div_ceil(width).max(1) + usize::from(line.width() > width);
    let inside = draw_box(frame, title, width, lines.iter().map(height_of).sum());
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), inside);
}
