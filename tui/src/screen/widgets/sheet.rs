//! A sheet is a page of titled sections, text and charts that scrolls as a whole.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::percent;
use unicode_width::UnicodeWidthStr;

use super::colours;
use super::format::{self, or_unknown};
use super::lines::{spread, wrap};
use super::meters::{bar, column};
use super::panel::{Panel, draw_in_bottom_edge};
use super::style::FAINT;
use crate::screen::drawn::Drawn;

/// How many columns are left of a chart, for its label and its scale.
pub const GUTTER: usize = 11;
/// This holds the title of a share, which says what it is a share of.
const MIN_SHARE_WIDTH: u16 = 14;

enum Row {
    Edge(Panel),
    Line(Line<'static>),
}

pub struct Sheet {
    pub width: u16,
    rows: Vec<Row>,
}

impl Sheet {
    /// Makes a sheet that will be drawn in `area`, with a panel for each section.
    pub fn new(area: Rect) -> Self {
        Self::of_width(Panel::inside(area).width)
    }

    /// Makes one for [`Sheet::into_lines`].
    pub fn of_width(width: u16) -> Self {
        Self { width, rows: Vec::new() }
    }

    /// Starts a section.
    pub fn heading(&mut self, left: &str, right: &str) {
        self.rows.push(Row::Edge(Panel::new(left).right(right)));
    }

    pub fn line(&mut self, line: impl Into<Line<'static>>) {
        if self.rows.is_empty() {
            self.heading("", "");
        }
        self.rows.push(Row::Line(line.into()));
    }

    /// The number of lines so far.
    pub fn height(&self) -> usize {
        self.rows.len()
    }

    /// Adds faint text.
    pub fn remark(&mut self, text: &str) {
        self.text(text, 0, FAINT);
    }

    /// Adds text that is wrapped to the sheet's width.
    pub fn text(&mut self, text: &str, indent: usize, style: Style) {
        for line in wrap(text, usize::from(self.width).saturating_sub(indent)) {
            self.line(Line::styled(format!("{:indent$}{line}", ""), style));
        }
    }

    /// Adds a bar chart of `height` lines, with a column for each value.
    pub fn chart(
        &mut self,
        label: &str,
        values: &[Option<f64>],
        height: usize,
        format_scale: impl Fn(f64) -> String,
    ) {
        self.coloured_chart(label, values, (height, colours::NEUTRAL), format_scale);
    }

    pub fn coloured_chart(
        &mut self,
        label: &str,
        values: &[Option<f64>],
        (height, colour): (usize, Color),
        format_scale: impl Fn(f64) -> String,
    ) {
        let highest = values.iter().flatten().copied().fold(0.0, f64::max);
        for line in (0..height).rev() {
            let gutter = match line {
                0 => [format!("{label:<0$}", GUTTER - 2).bold(), "0┤".dim()],
                _ if line + 1 == height => {
                    [Span::default(), format!("{:>1$}┤", format_scale(highest), GUTTER - 1).dim()]
                }
                _ => [Span::default(), format!("{:>GUTTER$}", '│').dim()],
            };
            let symbols = values.iter().map(|value| column(value.map(|value| value / highest), line, height));
            self.line(Line::from_iter(gutter.into_iter().chain([String::from_iter(symbols).fg(colour)])));
        }
    }

    /// Adds the horizontal axis of a chart that has `width` columns.
    pub fn axis(&mut self, [left, middle, right]: [String; 3], width: usize) {
        let half = (width / 2) as u16;
        let text =
            spread(&left, &middle, half + 3) + &spread("", &right, (width as u16).saturating_sub(half + 3));
        self.line(Line::styled(format!("{:GUTTER$}{text}", ""), FAINT));
    }

    fn bar_width(&self) -> u16 {
        (self.width / 4).max(MIN_SHARE_WIDTH)
    }

    /// Starts a section of [`Sheet::share`]'s lines, which are shares of `whole`. `count` is the title of their counts.
    pub fn heading_of_shares(&mut self, title: &str, whole: &str, count: &str) {
        let count = if count.is_empty() { String::new() } else { format!("{count:>9}") };
        self.heading(title, &format!("% of {whole}{count}   Time"));
    }

    /// Adds a line with a name, a bar, `ns` as a share of `all_ns`, perhaps a count, and `ns` as a time.
    pub fn share(&mut self, (name, colour): (&str, Color), count: Option<u64>, ns: u64, all_ns: u64) {
        let share = format!("{:>7}", or_unknown(percent(ns, all_ns), format::percent));
        let count = count.map_or(String::new(), |count| format!("{:>9}", format::count(count as f64)));
        let time = format!("{:>7}", format::time(ns));
        let rest = self.bar_width() + (share.width() + count.width() + time.width()) as u16;
        let name = spread(name, " ", self.width.saturating_sub(rest));
        let bar = bar(ns as f64, all_ns as f64, self.bar_width().into(), colour);
        self.line(vec![Span::raw(name), bar, share.bold(), Span::styled(count, FAINT), Span::raw(time)]);
    }

    /// Gives the sheet without edges, and with an empty line between its sections.
    pub fn into_lines(self) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        for row in self.rows {
            match row {
                Row::Line(line) => lines.push(line),
                Row::Edge(panel) => {
                    lines.extend((!lines.is_empty()).then(Line::default));
                    lines.extend(
                        Some(panel.as_heading(self.width)).filter(|line| !line.to_string().trim().is_empty()),
                    );
                }
            }
        }
        lines
    }

    /// Draws it as the last panel of a page, which scrolls.
    pub fn draw(self, frame: &mut Frame<'_>, area: Rect, scroll: usize, drawn: &mut Drawn) {
        drawn.last_line = self.rows.len().saturating_sub(area.height.max(1).into());
        let first = scroll.min(drawn.last_line);
        self.draw_from(frame, area, first);
        if first < drawn.last_line {
            let more = format!(" ↓ {} more lines ", drawn.last_line - first);
            draw_in_bottom_edge(frame, area, Line::styled(more, FAINT));
        }
    }

    /// Draws as much of it as fits.
    pub fn draw_start(self, frame: &mut Frame<'_>, area: Rect) {
        self.draw_from(frame, area, 0);
    }

    /// The title of the section that is scrolled past stays at the top.
    fn draw_from(self, frame: &mut Frame<'_>, area: Rect, first: usize) {
        let mut rows = self.rows;
        if let Some(edge) = rows.iter().take(first + 1).rposition(|row| matches!(row, Row::Edge(_))) {
            rows.swap(edge, first);
        }
        let mut inside = area;
        for (row, line) in rows.into_iter().skip(first).zip(area.rows()) {
            match row {
                Row::Edge(panel) if line.y == area.y => inside = panel.draw(frame, area),
                Row::Edge(panel) => panel.draw_across(frame, line),
                Row::Line(text) => {
                    frame.render_widget(text, Rect { x: inside.x, width: inside.width, ..line })
                }
            }
        }
    }
}
