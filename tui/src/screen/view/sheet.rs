//! Lines that scroll as one page.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::percent;
use rocmtop_recorder::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{FAINT, HEADING, draw_lines, spread};
use crate::screen::drawn::Drawn;
use crate::screen::format::{self, or_unknown};

/// `part` of `whole` in eighths of a column. Anything at all shows.
pub fn bar(part: f64, whole: f64, width: usize) -> Span<'static> {
    let eighths = ((part / whole.max(1.0)).min(1.0) * 8.0 * width as f64).ceil() as usize;
    let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{bar:<width$}").cyan()
}

/// The columns left of a chart.
pub const GUTTER: usize = 11;

pub struct Sheet {
    pub width: u16,
    lines: Vec<Line<'static>>,
}

impl Sheet {
    pub fn new(area: Rect) -> Self {
        Self { width: area.width, lines: Vec::new() }
    }

    pub fn heading(&mut self, left: &str, right: &str) {
        self.lines.extend((!self.lines.is_empty()).then(Line::default));
        self.lines.push(Line::styled(spread(left, right, self.width), HEADING));
    }

    pub fn line(&mut self, line: impl Into<Line<'static>>) {
        self.lines.push(line.into());
    }

    pub fn remark(&mut self, text: &str) {
        self.text(text, 0, FAINT);
    }

    /// Broken at spaces, or anywhere in a word that is too long.
    pub fn text(&mut self, text: &str, indent: usize, style: Style) {
        let (room, mut line, mut used) =
            (usize::from(self.width).saturating_sub(indent).max(1), String::new(), 0);
        let mut end_line = |line: &mut String| {
            self.lines.push(Line::styled(format!("{:indent$}{}", "", std::mem::take(line)), style));
        };
        for word in printable(text).split_inclusive(' ') {
            let length = word.trim_end().width();
            let mut needs = if length <= room { length } else { 0 };
            for character in word.chars() {
                let own = character.width().unwrap_or(0);
                if character != ' ' && used > 0 && used + std::mem::take(&mut needs).max(own) > room {
                    end_line(&mut line);
                    used = 0;
                }
                needs = 0;
                line.push(character);
                used += own;
            }
        }
        end_line(&mut line);
    }

    /// Columns that stand on the last of `height` lines. Anything at all shows.
    pub fn chart(
        &mut self,
        label: &str,
        values: &[Option<f64>],
        height: usize,
        show: impl Fn(f64) -> String,
    ) {
        let most = values.iter().flatten().copied().fold(0.0, f64::max);
        for line in (0..height).rev() {
            let glyph = |value: &Option<f64>| {
                let eighths = value.map_or(0, |value| (value / most * 8.0 * height as f64).ceil() as usize);
                [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths.saturating_sub(8 * line).min(8)]
            };
            let gutter = match line {
                0 => format!("{label:<GUTTER$}").bold(),
                _ if line + 1 == height => format!("{:>1$} ", show(most), GUTTER - 1).dim(),
                _ => Span::raw(" ".repeat(GUTTER)),
            };
            self.line(vec![gutter, values.iter().map(glyph).collect::<String>().green()]);
        }
    }

    pub fn axis(&mut self, [left, middle, right]: [String; 3], width: usize) {
        let half = (width / 2) as u16;
        let text =
            spread(&left, &middle, half + 3) + &spread("", &right, (width as u16).saturating_sub(half + 3));
        self.line(Line::styled(format!("{:GUTTER$}{text}", ""), FAINT));
    }

    pub const SHARE_COLUMNS: &str = "  Share   Time";

    /// A name, a bar, and `ns` as a share of `all_ns`.
    pub fn share(&mut self, name: &str, more: &str, ns: u64, all_ns: u64) {
        let numbers =
            format!("{more}{:>7}{:>7}", or_unknown(percent(ns, all_ns), format::percent), format::time(ns));
        let bar_width = self.width / 4;
        let name = spread(name, " ", self.width.saturating_sub(bar_width + numbers.width() as u16));
        self.line(vec![Span::raw(name), bar(ns as f64, all_ns as f64, bar_width.into()), Span::raw(numbers)]);
    }

    pub fn draw(self, frame: &mut Frame<'_>, area: Rect, scroll: usize, drawn: &mut Drawn) {
        drawn.last_line = self.lines.len().saturating_sub(area.height.into());
        let first = scroll.min(drawn.last_line);
        draw_lines(frame, area, self.lines.into_iter().skip(first));
        if let Some(bottom) = area.rows().next_back().filter(|_| first < drawn.last_line) {
            let more = format!("↓ {} more lines", drawn.last_line - first + 1);
            frame.render_widget(Line::styled(spread("", &more, area.width), Style::reset().dim()), bottom);
        }
    }
}
