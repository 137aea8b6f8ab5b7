//! Lists of the hottest lines with their source text, and of operators with their shapes.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use rocmtop_protocol::FrameKind;
use rocmtop_recorder::frames::inputs_text;
use rocmtop_recorder::report::percent;
use unicode_width::UnicodeWidthStr;

use crate::screen::drawn::{Click, Drawn};
use crate::screen::model::code::HotRow;
use crate::screen::model::context::Context;
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::bar;
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::{FAINT, SELECTED};

/// From this width on, a row's source text or shapes are beside its name, and not below it.
const ONE_LINE_WIDTH: u16 = 110;

#[derive(Clone, Copy)]
pub struct HotList<'a> {
    pub title: &'a str,
    pub rows: &'a [HotRow],
    /// The time of which the shares are given.
    pub all_ns: u64,
    pub share_title: &'a str,
    /// This is the colour of the bars, if all of that time is of one kind.
    pub colour: Option<Color>,
    pub context: &'a Context,
}

impl HotList<'_> {
    /// Operators are not in the order of their time if some have time to win.
    fn title(&self) -> &str {
        if self.rows.iter().any(|row| row.winnable_ns.is_some()) {
            "Operators, by time to win"
        } else {
            self.title
        }
    }

    fn has_calls(&self) -> bool {
        self.rows.iter().take(2).any(|row| row.calls.is_some())
    }

    fn columns(&self, [calls, mean, share, time]: [String; 4]) -> String {
        let counts = if self.has_calls() { format!("{calls:>7}{mean:>7}") } else { String::new() };
        format!("{share:>7}{counts}{time:>8}")
    }

    fn titles(&self) -> String {
        self.columns(["Calls", "Mean", self.share_title, "Time"].map(Into::into))
    }

    /// A line's source text, or an operator's shapes.
    pub fn text_of(&self, row: &HotRow) -> String {
        match &row.frame {
            Some(frame) if frame.kind == FrameKind::Operator => inputs_text(&frame.inputs),
            Some(frame) => self.context.source_line(frame).unwrap_or_default(),
            None => String::new(),
        }
    }

    /// The lines of a row. `marker` goes before its name.
    fn lines_of(&self, row: &HotRow, marker: &str, width: u16) -> Vec<Line<'static>> {
        let figures = self.columns([
            or_unknown(row.calls, |calls| format::count(calls as f64)),
            or_unknown(row.calls.and_then(|calls| row.ns.checked_div(calls)), format::time),
            or_unknown(percent(row.ns, self.all_ns), format::percent),
            format::estimate(row.ns, row.estimated),
        ]);
        let bar_width = (width / 8).max(9);
        let room = width.saturating_sub(bar_width + figures.width() as u16);
        let text = self.text_of(row);
        let is_one_line = width >= ONE_LINE_WIDTH && !text.is_empty();
        let name_width = match is_one_line {
            true if self.has_calls() => room / 3,
            true => room / 2,
            false => room,
        };
        let style = if row.frame.is_some() { Style::new() } else { FAINT };
        let mut first =
            Line::from(Span::styled(spread(&format!("{marker}{}", row.name), " ", name_width), style));
        if is_one_line {
            let text = format::fit_start(&text, usize::from(room - name_width).saturating_sub(2));
            first.push_span(Span::styled(spread(&format!(" {text}"), " ", room - name_width), FAINT));
        }
        first.extend([
            bar(row.ns as f64, self.all_ns as f64, bar_width.into(), self.colour.unwrap_or(colours::NEUTRAL)),
            Span::raw(figures),
        ]);
        let second = (!is_one_line && !text.is_empty())
            .then(|| Line::styled(format::fit_start(&format!("    {text}"), width.into()), FAINT));
        let rates = row.rates.as_ref().map(|rates| {
            let win = row.winnable_ns.map_or(String::new(), |ns| format!("; {} to win", format::time(ns)));
            Line::styled(format::fit_start(&format!("    {rates}{win}"), width.into()), FAINT)
        });
        std::iter::once(first).chain(second).chain(rates).collect()
    }

    /// Adds a section with the first `count` rows, unless there are none.
    pub fn add_to(&self, sheet: &mut Sheet, count: usize) {
        if self.rows.is_empty() {
            return;
        }
        sheet.heading(self.title(), &self.titles());
        for row in self.rows.iter().take(count) {
            for line in self.lines_of(row, "", sheet.width) {
                sheet.line(line);
            }
        }
    }

    /// Draws the first rows, as many as fit whole.
    pub fn draw_aside(&self, frame: &mut Frame<'_>, area: Rect) {
        let mut lines = Vec::new();
        for row in self.rows {
            let own = self.lines_of(row, "", Panel::inside(area).width);
            if lines.len() + own.len() >= area.height.into() {
                break;
            }
            lines.extend(own);
        }
        Panel::new(self.title()).right(self.titles()).draw_with(frame, area, lines);
    }

    /// Draws `shown`, which are some of the rows, scrolled so that the `selected` one of them is in sight.
    pub fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        shown: &[&HotRow],
        selected: usize,
        drawn: &mut Drawn,
    ) {
        let title = format!("{} ({})", self.title(), shown.len());
        let area = Panel::new(title).right(self.titles()).draw(frame, area);
        let lines_of = |index: usize| {
            let mut lines =
                self.lines_of(shown[index], if index == selected { ">" } else { " " }, area.width);
            if index == selected {
                // The bar keeps its colours, since it would look empty in reverse.
                let bar = lines[0].spans.len() - 2;
                for (_, span) in lines[0].spans.iter_mut().enumerate().filter(|&(index, _)| index != bar) {
                    span.style = SELECTED;
                }
            }
            lines
        };
        let mut used = 0;
        let fits = |&index: &usize| {
            used += lines_of(index).len();
            used <= area.height.into()
        };
        let first = (0..shown.len().min(selected + 1)).rev().take_while(fits).last().unwrap_or(selected);
        let lines =
            (first..shown.len()).flat_map(|index| lines_of(index).into_iter().map(move |line| (index, line)));
        for (row, (index, line)) in area.rows().zip(lines) {
            frame.render_widget(line, row);
            drawn.on_click(row, Click::Row(shown[index].key.clone()));
        }
    }
}
