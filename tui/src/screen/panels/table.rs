//! A table that can be sorted and filtered, and has a selected row: its drawing and its keys.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::Line;
use rocmtop_recorder::text::printable;

use super::table_layout::{Field, TableLayout};
use crate::screen::drawn::{Click, Drawn};
use crate::screen::keys::{self, Action, Binding};
use crate::screen::model::figures::Figures;
use crate::screen::model::kernel_facts::KernelFacts;
use crate::screen::model::table::{self, Column, TableRow};
use crate::screen::ui_state::{Mode, UiState, cycled, moved};
use crate::screen::view::{Reply, Scene};
use crate::screen::widgets::dialog::{self, labelled};
use crate::screen::widgets::format::{self, or_unknown, time};
use crate::screen::widgets::panel::{Panel, draw_cursor};
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::FAINT;
use crate::state::live::OmittedKernels;

/// Up to this many kernels, a short name differs from all others. Beyond that, only from those on the screen.
const MAX_NAMES_TOLD_APART: usize = 300;
/// Names get at least this many columns, and generated ones as many as the second if the screen is wide.
const NAME_WIDTHS: [usize; 2] = [23, 40];
const LEAST_FOR_LONG_NAMES: usize = 32;
const MAX_ROWS_ASIDE: usize = 32;

const SORT: Binding = keys::SIDEWAYS.meaning("sort", "choose the column to sort by; also a click");
const DETAILS: Binding = keys::ENTER.meaning("details", "the details of the selected row");
pub const KEYS: &[Binding] = &[SORT, DETAILS];
pub const HINTS: &[Binding] = &[
    keys::NEXT_VIEW,
    keys::PERIOD,
    keys::RECORD,
    keys::FILTER,
    SORT,
    keys::PAUSE,
    keys::INVERT,
    keys::RESET,
    DETAILS,
];

/// The description of one table.
pub struct Table {
    pub title: &'static str,
    /// The text that stands in for the rows if there are none.
    pub if_empty: &'static str,
    /// The first must be [`Column::Name`].
    pub columns: &'static [Column],
    /// Makes the rows, with the most time first.
    pub rows: fn(&Figures) -> Vec<TableRow>,
    /// Whether the rows are kernels, whose names are abbreviated and of which the figures may omit some.
    pub has_kernels: bool,
    /// This says what a row's share is a share of.
    pub share_title: &'static str,
    pub colour: fn(&TableRow, Option<&KernelFacts>) -> Color,
}

/// The index of the selected row, or 0 if it is not there.
pub fn selected_index(ui: &UiState, rows: &[TableRow]) -> usize {
    ui.selected.as_ref().and_then(|name| rows.iter().position(|row| row.name == *name)).unwrap_or(0)
}

impl Table {
    fn omitted(&self, figures: &Figures) -> OmittedKernels {
        if self.has_kernels { figures.omitted_kernels } else { OmittedKernels::default() }
    }

    fn all_rows(&self, figures: &Figures) -> Vec<TableRow> {
        let mut rows = (self.rows)(figures);
        table::set_shares(&mut rows, self.omitted(figures).total_ns);
        rows
    }

    /// The rows that match the filter, in the user's order.
    pub fn visible_rows(&self, ui: &UiState, figures: &Figures) -> Vec<TableRow> {
        let mut rows = self.all_rows(figures);
        let matches_filter = ui.name_filter();
        rows.retain(|row| matches_filter(&row.name));
        table::sort(&mut rows, ui.sort);
        if ui.is_inverted {
            rows.reverse();
        }
        rows
    }

    /// Goes back to the default order if the user's column is not one of this table's.
    pub fn open(&self, ui: &mut UiState) {
        if !self.columns.contains(&ui.sort) {
            ui.sort = Column::default();
        }
    }

    /// Moves the selection. With a `step` of 0, it selects the row that is highlighted.
    pub fn select(&self, step: isize, ui: &mut UiState, figures: &Figures) {
        let rows = self.visible_rows(ui, figures);
        let index = moved(selected_index(ui, &rows), step, rows.len().saturating_sub(1));
        ui.selected = rows.get(index).map(|row| row.name.clone());
    }

    pub fn act(&self, action: Action, ui: &mut UiState, figures: &Figures) -> Reply {
        match action {
            Action::Move(step) => self.select(step, ui, figures),
            Action::Sideways(step) => ui.sort = cycled(self.columns, ui.sort, step),
            Action::Enter => {
                self.select(0, ui, figures);
                ui.scroll = 0;
                if ui.selected.is_some() {
                    ui.mode = Mode::Details;
                }
            }
            _ => return Reply::Unhandled,
        }
        Reply::Handled
    }

    /// Adds it to `sheet` as a small side table, which has no selection and ignores the user's order and filter. Adds
    /// nothing if it has no rows.
    pub fn add_to(&self, sheet: &mut Sheet, figures: &Figures) {
        let rows = self.all_rows(figures);
        let layout =
            TableLayout::new((self, &rows), figures, sheet.width.into(), [NAME_WIDTHS[0], usize::MAX], None);
        if !rows.is_empty() {
            sheet.heading(&format!("{} ({})", self.title, rows.len()), &layout.titles(|_| ""));
        }
        rows.iter().take(MAX_ROWS_ASIDE).for_each(|row| sheet.line(layout.line(row, &row.name, false)));
    }

    /// Draws it as a view's main table, with the dialog of details if that is open. `rows` come from
    /// [`Table::visible_rows`].
    pub fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        rows: &[TableRow],
        Scene { ui, figures, .. }: Scene<'_>,
        drawn: &mut Drawn,
    ) {
        let inside = Panel::inside(area);
        let selected = selected_index(ui, rows);
        let first = (selected + 1).saturating_sub(inside.height.into()).min(rows.len());
        let shown = &rows[first..rows.len().min(first + usize::from(inside.height))];
        let longest_name =
            rows.iter().take(20).map(|row| format::short_name(&row.name).len()).max().unwrap_or(0);
        let least = longest_name
            .min((usize::from(inside.width) / 4).max(LEAST_FOR_LONG_NAMES))
            .clamp(NAME_WIDTHS[0], NAME_WIDTHS[1]);
        let layout = TableLayout::new(
            (self, rows),
            figures,
            inside.width.into(),
            [least, longest_name + 2],
            Some(ui.sort),
        );
        if self.has_kernels {
            let peers = if rows.len() <= MAX_NAMES_TOLD_APART { rows } else { shown };
            let peer_names = || peers.iter().map(|row| row.name.clone()).collect();
            drawn.short_names.prepare(
                shown.iter().map(|row| &row.name),
                layout.room_for_names(shown),
                peer_names,
            );
            drawn.kernels.extend(shown.iter().map(|row| row.name.clone()));
        }

        let count = rows.len() + self.omitted(figures).count;
        let line = |(index, row): (usize, &TableRow)| {
            let name = if self.has_kernels { drawn.short_names.get(&row.name) } else { &row.name };
            layout.line(row, name, index == selected)
        };
        let if_empty =
            if ui.filter.is_empty() { self.if_empty } else { "none match the filter; Esc clears it" };
        let nothing = rows.is_empty().then(|| Line::styled(if_empty, FAINT));
        Panel::new(format!("{}{} ({count})", sort_arrow(ui, Column::Name), self.title))
            .right(layout.titles(|column| sort_arrow(ui, column)))
            .draw_with(frame, area, (first..).zip(shown).map(line).chain(nothing));
        if let Some(line) = inside.rows().nth(selected.saturating_sub(first)).filter(|_| !shown.is_empty()) {
            draw_cursor(frame, line);
        }
        register_clicks(area, &layout.fields, shown, drawn);

        if ui.mode == Mode::Details
            && let Some(row) = rows.get(selected)
        {
            dialog::draw(frame, "Details", details(row));
        }
    }
}

fn sort_arrow(ui: &UiState, column: Column) -> &'static str {
    // Names ascend unless the order is inverted, and figures descend.
    let is_descending = ui.is_inverted == (column == Column::Name);
    if ui.sort != column {
        ""
    } else if is_descending {
        "▼"
    } else {
        "▲"
    }
}

fn register_clicks(area: Rect, fields: &[(Field, usize)], shown: &[TableRow], drawn: &mut Drawn) {
    // The titles are right-aligned, and the name's title has whatever is left of them.
    let mut rest = Rect { y: area.y, height: area.height.min(1), ..Panel::inside(area) };
    for &(field, width) in fields.iter().rev() {
        let width = rest.width.min(width as u16);
        rest.width -= width;
        if let Field::Figure(column) = field {
            drawn.on_click(Rect { x: rest.right(), width, ..rest }, Click::Sort(column));
        }
    }
    drawn.on_click(rest, Click::Sort(Column::Name));
    for (line, row) in area.rows().skip(1).zip(shown) {
        drawn.on_click(line, Click::Row(row.name.clone()));
    }
}

fn details(row: &TableRow) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some(times) = row.times {
        let p50 = or_unknown(times.p50_ns, time);
        let p99 = or_unknown(times.p99_ns, time);
        lines.push(labelled("calls", format!("{}, {} in all", times.calls, time(times.total_ns))));
        lines.push(labelled(
            "each",
            format!("min {}, p50 {p50}, p99 {p99}, max {}", time(times.min_ns), time(times.max_ns)),
        ));
    }
    // The name comes last, because it can be longer than the screen.
    lines.push(labelled("name", printable(&row.name).into_owned()));
    lines
}
