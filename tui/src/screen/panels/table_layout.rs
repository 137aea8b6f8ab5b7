//! Decides which columns of a table fit, and writes its titles and its rows.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::table::Table;
use crate::screen::model::figures::Figures;
use crate::screen::model::kernel_facts::KernelFacts;
use crate::screen::model::table::{Column, TableRow};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::{bins_of_column, spread};
use crate::screen::widgets::meters::{bar, sparkline};
use crate::screen::widgets::style::{FAINT, SELECTED};

const RUNNING: &str = " running";
/// With its figure, the bar is as wide as the title that says what it is a share of.
const MIN_BAR_WIDTH: usize = 11;
const MAX_BAR_WIDTH: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Kind,
    Operator,
    Figure(Column),
    History,
}

/// Fields are given room in this order.
const BY_IMPORTANCE: [Field; 12] = [
    Field::Figure(Column::Total),
    Field::Figure(Column::Gpu),
    Field::Figure(Column::Share),
    Field::Kind,
    Field::History,
    Field::Figure(Column::Mean),
    Field::Figure(Column::Rate),
    Field::Operator,
    Field::Figure(Column::P99),
    Field::Figure(Column::Max),
    Field::Figure(Column::Calls),
    Field::Figure(Column::P50),
];

pub struct TableLayout<'a> {
    table: &'a Table,
    figures: &'a Figures,
    /// Each field has its width, with the space before it. They are in the order in which they are drawn.
    pub fields: Vec<(Field, usize)>,
    pub name_width: usize,
    /// The largest share fills its bar, so that small ones can be told apart.
    largest_percent: f64,
}

fn least_width(field: Field, is_wide: bool) -> usize {
    match field {
        Field::Kind if is_wide => 14,
        Field::Kind => 10,
        Field::Operator => 22,
        Field::History if is_wide => 18,
        Field::History => 9,
        Field::Figure(Column::Share) => MIN_BAR_WIDTH + 7,
        Field::Figure(column) => column.title().len().max(5) + 2,
    }
}

impl<'a> TableLayout<'a> {
    /// Names get at least `least_name_width` columns, and no more than `useful_name_width` while a bar can grow. The `sort`
    /// column always stays.
    pub fn new(
        (table, rows): (&'a Table, &[TableRow]),
        figures: &'a Figures,
        width: usize,
        names: [usize; 2],
        sort: Option<Column>,
    ) -> Self {
        let [least_name_width, useful_name_width] = names;
        let any_kernel =
            |has: fn(&KernelFacts) -> bool| table.has_kernels && figures.kernel_facts.values().any(has);
        let mut fields = Vec::new();
        fields.extend(any_kernel(|facts| facts.kind != "other").then_some(Field::Kind));
        fields.extend(any_kernel(|facts| facts.frames.operator().is_some()).then_some(Field::Operator));
        fields.extend(table.columns[1..].iter().map(|&column| Field::Figure(column)));
        fields.extend(any_kernel(|facts| facts.history_ns.len() > 1).then_some(Field::History));

        let is_wide = width >= 150;
        let (mut room, mut kept) = (width.saturating_sub(least_name_width), Vec::new());
        for field in sort.map(Field::Figure).into_iter().chain(BY_IMPORTANCE) {
            let is_due = fields.contains(&field) && !kept.contains(&field);
            if is_due && (kept.is_empty() || least_width(field, is_wide) <= room) {
                room = room.saturating_sub(least_width(field, is_wide));
                kept.push(field);
            }
        }
        fields.retain(|field| kept.contains(field));
        let spare = (room + least_name_width).saturating_sub(useful_name_width).min(room);
        let width_of = |field: Field| match field {
            Field::Figure(Column::Share) => {
                least_width(field, is_wide) + spare.min(MAX_BAR_WIDTH - MIN_BAR_WIDTH)
            }
            _ => least_width(field, is_wide),
        };
        let fields = Vec::from_iter(fields.into_iter().map(|field| (field, width_of(field))));
        let name_width = width.saturating_sub(fields.iter().map(|&(_, width)| width).sum());
        let largest_percent = rows.iter().filter_map(|row| row.share_percent).fold(0.0, f64::max);
        Self { table, figures, fields, name_width, largest_percent }
    }

    /// `arrow` gives the mark of the column that the table is sorted by.
    pub fn titles(&self, arrow: impl Fn(Column) -> &'static str) -> String {
        let title = |&(field, width): &(Field, usize)| match field {
            Field::Kind => format!(" {:<1$}", "Kind", width - 1),
            Field::Operator => format!(" {:<1$}", "Operator", width - 1),
            Field::History => format!("{:>width$}", "History"),
            Field::Figure(Column::Share) => {
                format!("{:>width$}", format!("{}{}", arrow(Column::Share), self.table.share_title))
            }
            Field::Figure(column) => format!("{:>width$}", format!("{}{}", arrow(column), column.title())),
        };
        self.fields.iter().map(title).collect()
    }

    /// The width of names, if some rows say that they are running.
    pub fn room_for_names(&self, rows: &[TableRow]) -> usize {
        let is_running = rows.iter().any(|row| row.running_ns.is_some());
        self.name_width.saturating_sub(if is_running { RUNNING.len() } else { 0 })
    }

    pub fn line(&self, row: &TableRow, name: &str, is_selected: bool) -> Line<'static> {
        let facts = self.figures.kernel_facts.get(&row.name).filter(|_| self.table.has_kernels);
        let colour = (self.table.colour)(row, facts);
        let running = if row.running_ns.is_some() { RUNNING } else { "" };
        let style = if is_selected { SELECTED.bold() } else { Style::new() };
        let mut line = Line::from(Span::styled(spread(name, running, self.name_width as u16), style));
        for &(field, width) in &self.fields {
            let left = |text: &str| format!(" {}", spread(text, "", width as u16 - 1));
            match field {
                Field::Kind => line
                    .push_span(left(facts.map_or("", |facts| short_kind(facts.kind, width - 1))).fg(colour)),
                Field::Operator => {
                    let operator =
                        facts.and_then(|facts| facts.frames.operator()).map_or("", |(name, _)| name);
                    line.push_span(left(operator.trim_start_matches("aten::")));
                }
                Field::History => line.extend([Span::raw("  "), history(facts, width - 2, colour)]),
                Field::Figure(Column::Share) => {
                    let share =
                        bar(row.share_percent.unwrap_or(0.0), self.largest_percent, width - 7, colour);
                    line.extend([Span::raw(" "), share, format!("{:>6}", figure(row, Column::Share)).bold()]);
                }
                Field::Figure(column) => {
                    let is_main = matches!(column, Column::Total | Column::Mean | Column::Gpu);
                    let text = format!("{:>width$}", figure(row, column));
                    line.push_span(Span::styled(text, if is_main { Style::new() } else { FAINT }));
                }
            }
        }
        line
    }
}

fn short_kind(kind: &str, width: usize) -> &str {
    match kind {
        _ if kind.len() <= width => kind,
        "normalization" => "norm",
        "convolution" => "conv",
        "elementwise" => "elemwise",
        "collective" => "comms",
        _ => kind,
    }
}

fn figure(row: &TableRow, column: Column) -> String {
    or_unknown(row.value(column), |value| match column {
        Column::Share => format::percent(value),
        Column::Rate | Column::Calls => format::count(value),
        Column::Total if row.running_ns.is_some() => format!("~{}", format::duration(value)),
        _ => format::duration(value),
    })
}

fn history(facts: Option<&KernelFacts>, width: usize, colour: Color) -> Span<'static> {
    let bins = facts.map_or(&[][..], |facts| &facts.history_ns);
    let mean = |bins: &[u64]| bins.iter().map(|&ns| ns as f64).sum::<f64>() / bins.len() as f64;
    let means = Vec::from_iter((0..width).map(|x| bins_of_column(bins, x, width).map(mean)));
    sparkline(&means, means.iter().flatten().copied().fold(1.0, f64::max), colour)
}

pub fn colour_of_kernel(_: &TableRow, facts: Option<&KernelFacts>) -> Color {
    colours::of_kind(facts.map_or("", |facts| facts.kind))
}
