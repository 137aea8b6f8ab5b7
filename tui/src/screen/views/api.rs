//! The API view: the program's calls of the GPU's runtime.

use crate::screen::model::figures::Figures;
use crate::screen::model::table::{Column, TableRow};
use crate::screen::panels::table::Table;
use crate::screen::panels::table_view::TableView;
use crate::screen::widgets::colours;

#[derive(Default)]
pub struct Api;

impl TableView for Api {
    const TABLE: Table = Table {
        title: "API calls",
        if_empty: "none timed",
        columns: Column::TIMED,
        rows,
        has_kernels: false,
        share_title: "% of call time",
        colour: |row, _| colours::of_call(&row.name),
    };
}

fn rows(Figures { summary, .. }: &Figures) -> Vec<TableRow> {
    summary.api.iter().map(|call| TableRow::timed(&call.name, call.times, summary)).collect()
}
