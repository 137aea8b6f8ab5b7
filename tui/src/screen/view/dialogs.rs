//! What is drawn over the rest.

use ratatui::Frame;
use ratatui::layout::Constraint::Length;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding, Paragraph, Wrap};

use rocmtop_recorder::report::Times;
use rocmtop_recorder::text::printable;

use crate::screen::format::{self, or_unknown, time};
use crate::screen::keys::BINDINGS;
use crate::screen::rows::Row;
use crate::screen::state::{Mode, State};

pub fn draw(frame: &mut Frame<'_>, state: &State, rows: &[Row]) {
    let (title, lines) = match (&state.mode, rows.get(state.selected_place(rows))) {
        (Mode::Help, _) => ("Keys", help()),
        (Mode::Details, Some(row)) => ("Details", details(row)),
        (Mode::AskingToQuit, _) => {
            let choices = [("s", "stop it, and quit"), ("l", "leave it running, and quit"), ("Esc", "stay")];
            ("The program is still running", choices.map(|(key, meaning)| entry(key, meaning.into())).into())
        }
        _ => return,
    };
    let widest = lines.iter().map(Line::width).max().unwrap_or(0).max(title.len() + 2);
    let width = widest.min(usize::from(frame.area().width).saturating_sub(8)).max(1);
    // Words are wrapped whole, which can take a little more than the division says.
    let height: usize = lines
        .iter()
        .map(|line| line.width().div_ceil(width).max(1) + usize::from(line.width() > width))
        .sum();
    let area = frame.area().centered(Length(width as u16 + 4), Length(height.min(1000) as u16 + 2));
    let block = Block::bordered().title(format!(" {title} ")).padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }).block(block), area);
}

fn entry(label: &str, text: String) -> Line<'static> {
    Line::from(vec![format!("{label:<10}").bold(), Span::raw(text)])
}

fn help() -> Vec<Line<'static>> {
    let keys = BINDINGS.iter().map(|binding| entry(binding.label, binding.help.into()));
    let terms = [
        ("busy", "at least one kernel is running"),
        ("Share", "of the table's total time"),
        ("~", "an estimate, for a kernel that is still running"),
        (format::UNKNOWN, "not known"),
    ];
    keys.chain([Line::default()]).chain(terms.map(|(term, meaning)| entry(term, meaning.into()))).collect()
}

fn details(row: &Row) -> Vec<Line<'static>> {
    let mut lines = Vec::new();

    if let Some(Times { calls, total_ns, min_ns, max_ns, p50_ns, p99_ns }) = row.times {
        let (p50, p99) = (or_unknown(p50_ns, time), or_unknown(p99_ns, time));
        lines.push(entry("calls", format!("{calls}, {} in all", time(total_ns))));
        lines
            .push(entry("each", format!("min {}, p50 {p50}, p99 {p99}, max {}", time(min_ns), time(max_ns))));
    }
    // Last, because it can be longer than the screen.
    lines.push(entry("name", printable(&row.name).into_owned()));
    lines
}
