//! The Kernels view, which is the first screen: the verdict, the GPUs, a step's time, and the table of kernels.

use ratatui::Frame;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::Rect;

use super::api::Api;
use super::ranges::Ranges;
use crate::screen::drawn::Drawn;
use crate::screen::keys::{Action, Binding};
use crate::screen::model::code::Topic;
use crate::screen::model::figures::Figures;
use crate::screen::model::table::{Column, TableRow};
use crate::screen::panels::table::{self, Table, selected_index};
use crate::screen::panels::table_layout::colour_of_kernel;
use crate::screen::panels::table_view::TableView;
use crate::screen::panels::{
    gpus, kernel_details, output, ranks, selected_kernel, summaries, time_split, verdict,
};
use crate::screen::ui_state::{Mode, UiState};
use crate::screen::view::{Effect, Needs, Reply, Scene, Shown, View};
use crate::screen::widgets::panel::{Panel, side_by_side, take_top};
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::ROOMY;

/// A kernel that has run for this long gets a row before it ends.
const NOTABLE_AGE_NS: u64 = 100_000_000;
/// The panels below the table go before it gets fewer lines than this, its edge included.
const MIN_TABLE_HEIGHT: usize = 5;
/// It gets this many before the side panels get any.
const GOOD_TABLE_HEIGHT: usize = 13;
const MIN_SIDE_WIDTH: u16 = 50;
const MAX_SIDES_HEIGHT: usize = 7;

const TABLE: Table = Table {
    title: "Kernels",
    if_empty: "none finished",
    columns: Column::TIMED,
    rows,
    has_kernels: true,
    share_title: "% of kernel time",
    colour: colour_of_kernel,
};

fn rows(figures: &Figures) -> Vec<TableRow> {
    let summary = &figures.summary;
    let mut rows: Vec<_> =
        summary.kernels.iter().map(|kernel| TableRow::timed(&kernel.name, kernel.times, summary)).collect();
    let in_flight = summary.processes.iter().flat_map(|process| &process.in_flight);
    for kernel in in_flight.filter(|kernel| kernel.running && kernel.age_ns >= NOTABLE_AGE_NS) {
        let index = rows.iter().position(|row| row.name == kernel.name).unwrap_or(rows.len());
        if index == rows.len() {
            rows.push(TableRow::counted(&kernel.name, 0, None, summary));
        }
        let row = &mut rows[index];
        row.running_ns = row.running_ns.max(Some(kernel.age_ns));
        row.total_ns = Some(row.total_ns.unwrap_or(0).saturating_add(kernel.age_ns.min(summary.duration_ns)));
    }
    rows
}

#[derive(Default)]
pub struct Kernels;

impl View for Kernels {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let Scene { ui, figures, context } = scene;
        if ui.mode == Mode::Details
            && let Some(details) = &context.kernel_details
        {
            kernel_details::sheet(area, details, scene).draw(frame, area, ui.scroll, drawn);
            return;
        }
        let is_roomy = area.height >= ROOMY;
        verdict::draw_above(frame, &mut area, context, drawn);
        let has_odd_rank = ranks::draw_above(frame, &mut area, scene, drawn);
        gpus::draw_above(frame, &mut area, scene);
        // The odd rank's bars take the place of the job's on a small screen.
        if is_roomy || !has_odd_rank {
            time_split::draw_above(frame, &mut area, scene, drawn);
        }

        let rows = TABLE.visible_rows(ui, figures);
        let selected = rows.get(selected_index(ui, &rows));
        let width = usize::from(Panel::inside(area).width);
        let wanted = Heights {
            table: 1 + (rows.len() + figures.omitted_kernels.count).max(1),
            selected: selected.map_or(0, |row| 1 + selected_kernel::lines(row, width, scene).len()),
            sides: side_panels(area, figures).iter().map(|(_, sheet)| sheet.height()).max().unwrap_or(0),
            output: context
                .output
                .as_ref()
                .filter(|_| context.has_output())
                .map_or(0, |lines| 1 + lines.len()),
        };
        let heights = wanted.within(area.height.into(), is_roomy);
        TABLE.draw(frame, take_top(&mut area, heights.table), &rows, scene, drawn);
        if let Some(row) = selected {
            selected_kernel::draw(frame, take_top(&mut area, heights.selected), row, scene);
        }
        for (area, sheet) in side_panels(take_top(&mut area, heights.sides), figures) {
            sheet.draw_start(frame, area);
        }
        output::draw_tail(frame, area, context);
    }

    fn keys(&self) -> &'static [Binding] {
        table::KEYS
    }

    fn hints(&self) -> Vec<Binding> {
        table::HINTS.into()
    }

    fn act(&mut self, action: Action, ui: &mut UiState, shown: Shown<'_>) -> Reply {
        if action != Action::Trace {
            return TABLE.act(action, ui, shown.figures);
        }
        TABLE.select(0, ui, shown.figures);
        ui.selected.clone().map_or(Reply::Handled, |kernel| Reply::Effect(Effect::TraceKernel(kernel)))
    }

    fn open(&mut self, ui: &mut UiState) -> Option<Effect> {
        TABLE.open(ui);
        None
    }

    /// In the default order, a screenful beyond the selection is enough. Any other order takes every kernel.
    fn needs(&self, ui: &UiState, last: &Figures) -> Needs {
        let is_by_time = ui.sort == Column::Total && !ui.is_inverted && ui.filter.is_empty();
        let selected_index = match &ui.selected {
            Some(name) => last.summary.kernels.iter().position(|kernel| kernel.name == *name),
            None => Some(0),
        };
        let kernels = match selected_index {
            Some(index) if is_by_time => ui.terminal_height.max(24) + 2 * index,
            _ => usize::MAX,
        };
        let kernel_details = ui.selected.clone().filter(|_| ui.mode == Mode::Details);
        // Only the events tell which samples of the counters fall inside a kernel.
        let timeline = kernel_details.is_some() && last.hardware.rows.iter().any(|row| row.kernel.is_none());
        Needs {
            kernels,
            code: kernel_details.clone().map(Topic::Kernel),
            kernel_details,
            timeline,
            ..Needs::default()
        }
    }
}

/// The lines of the table and of the panels below it, each with its top edge.
#[derive(Default)]
struct Heights {
    table: usize,
    selected: usize,
    sides: usize,
    output: usize,
}

impl Heights {
    /// Shares `room` out among panels that want these heights, and leaves none of it. An empty panel gets nothing.
    fn within(&self, mut room: usize, is_roomy: bool) -> Self {
        let mut given = Self::default();
        let mut grow = |height: &mut usize, wanted: usize| {
            let more = wanted.saturating_sub(*height).min(room);
            // An edge alone is of no use.
            if *height + more > 1 {
                (*height, room) = (*height + more, room - more);
            }
        };
        grow(&mut given.table, self.table.min(MIN_TABLE_HEIGHT));
        grow(&mut given.selected, self.selected.min(if is_roomy { usize::MAX } else { 2 }));
        grow(&mut given.output, self.output.min(if is_roomy { 4 } else { 2 }));
        grow(&mut given.table, self.table.min(GOOD_TABLE_HEIGHT));
        grow(&mut given.selected, self.selected);
        grow(&mut given.sides, self.sides.min(MAX_SIDES_HEIGHT));
        grow(&mut given.table, self.table);
        grow(&mut given.sides, self.sides);
        grow(&mut given.output, self.output);
        *(if given.output > 0 { &mut given.output } else { &mut given.table }) += room;
        given
    }
}

/// Makes those of the panels of calls, copies, ranges and gaps that have something to show, as many as fit side by side.
fn side_panels(area: Rect, figures: &Figures) -> Vec<(Rect, Sheet)> {
    let all: [fn(&mut Sheet, &Figures); 3] = [
        |sheet, figures| Api::TABLE.add_to(sheet, figures),
        |sheet, figures| {
            summaries::add_copies(sheet, &figures.summary);
            Ranges::TABLE.add_to(sheet, figures);
        },
        |sheet, figures| summaries::add_gaps(sheet, &figures.summary),
    ];
    let fill = |add: fn(&mut Sheet, &Figures), area: Rect| {
        let mut sheet = Sheet::new(area);
        add(&mut sheet, figures);
        sheet
    };
    let with_content = all.into_iter().filter(|&add| fill(add, area).height() > 0);
    let shown = Vec::from_iter(with_content.take((area.width / MIN_SIDE_WIDTH).max(1).into()));
    let areas = side_by_side(area, shown.iter().map(|_| Fill(1)));
    areas.into_iter().zip(shown).map(|(area, add)| (area, fill(add, area))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::screen::model::figures::Period;
    use crate::screen::tests::fixture::made_up_run;

    #[test]
    fn the_selection_follows_its_row_through_sorting() {
        let figures = Figures::of(&made_up_run(1, false), Period::Recent, usize::MAX);
        let selected = |ui: &UiState| {
            let rows = TABLE.visible_rows(ui, &figures);
            let index = selected_index(ui, &rows);
            (index, rows[index].name.to_string())
        };
        let mut ui = UiState::default();
        TABLE.act(Action::Move(isize::MAX), &mut ui, &figures);
        assert_eq!(selected(&ui), (2, "evil\x1b[2Jname".into()));
        ui.is_inverted = true;
        assert_eq!(selected(&ui), (0, "evil\x1b[2Jname".into()));
    }

    #[test]
    fn the_longest_kernels_alone_give_the_same_rows_as_all() {
        let profile = made_up_run(2, false);
        let rows = |limit: usize| -> Vec<_> {
            let rows = TABLE.visible_rows(&UiState::default(), &Figures::of(&profile, Period::Recent, limit));
            rows.into_iter().map(|row| (row.share_percent, row.value(Column::P99), row.name)).collect()
        };
        assert_eq!(rows(2), rows(usize::MAX)[..2]);
    }
}
