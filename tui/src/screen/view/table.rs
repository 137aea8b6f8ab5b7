//! A table of kernels, API calls or ranges.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::{FAINT, HEADING, draw_lines, spread};
use crate::screen::format::{self, or_unknown};
use crate::screen::rows::{Column, Row};
use crate::screen::state::{State, View};

/// The first to go when the names would get too little room.
const LEAST_NEEDED: [Column; 6] =
    [Column::Calls, Column::P50, Column::Max, Column::P99, Column::Share, Column::Mean];

fn width_of(column: Column) -> usize {
    column.title().len().max(5) + 2
}

fn columns(view: View, width: u16, sort: Option<Column>) -> Vec<Column> {
    let name_room = if sort.is_some() { 28 } else { 21 };
    let mut columns = Column::of(view)[1..].to_vec();
    for shed in LEAST_NEEDED.into_iter().filter(|&column| Some(column) != sort) {
        if columns.iter().copied().map(width_of).sum::<usize>() + name_room > width.into() {
            columns.retain(|&column| column != shed);
        }
    }
    columns
}

/// `state` is given for the main table, which has the selection and the user's order.
pub fn draw(frame: &mut Frame<'_>, area: Rect, view: View, rows: &[Row], state: Option<&State>) {
    let columns = columns(view, area.width, state.map(|state| state.sort));
    let cells = |show: &dyn Fn(Column) -> String| -> String {
        columns.iter().map(|&column| format!("{:>1$}", show(column), width_of(column))).collect()
    };
    let arrow = |column: Column| match state.filter(|state| state.sort == column) {
        Some(state) if state.inverted == (column == Column::Name) => "▼",
        Some(_) => "▲",
        None => "",
    };
    let (title, if_empty) = match view {
        View::Api => ("API calls", "none timed"),
        View::Ranges => ("ROCTx ranges", "none"),
        _ => ("Kernels", "none finished"),
    };
    let title = format!("{}{title} ({})", arrow(Column::Name), rows.len());
    let heading =
        spread(&title, &cells(&|column| format!("{}{}", arrow(column), column.title())), area.width);

    let selected = state.map(|state| state.selected_place(rows));
    let first = selected.map_or(0, |selected| (selected + 2).saturating_sub(area.height.into()));
    let line = |(place, row): (usize, &Row)| {
        let is_estimate = |column: Column| row.running_ns.is_some() && column == Column::Total;
        let cell = |column: Column| {
            format!(
                "{}{}",
                if is_estimate(column) { "~" } else { "" },
                or_unknown(row.value(column), |value| column.show(value))
            )
        };
        let marker = selected.map_or("", |selected| if selected == place { ">" } else { " " });
        let name = if view == View::Kernels { format::short_name(&row.name) } else { row.name.to_string() };
        let numbers = format!("{}{}", if row.running_ns.is_some() { " running" } else { "" }, cells(&cell));
        let style = if selected == Some(place) { Style::new().reversed() } else { Style::new() };
        Line::styled(spread(&format!("{marker}{name}"), &numbers, area.width), style)
    };
    let is_filtered = state.is_some_and(|state| !state.filter.is_empty());
    let nothing = rows.is_empty().then(|| {
        Line::styled(if is_filtered { "none match the filter; Esc clears it" } else { if_empty }, FAINT)
    });
    let body = rows.iter().enumerate().skip(first).map(line).chain(nothing);
    draw_lines(frame, area, [Line::styled(heading, HEADING)].into_iter().chain(body));
}
