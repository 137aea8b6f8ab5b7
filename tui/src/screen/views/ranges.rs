//! The Ranges view: the program's ROCTx ranges, and the GPU time of what was launched inside each.

use rocmtop_recorder::report::RangeRow;

use crate::screen::model::figures::Figures;
use crate::screen::model::table::{Column, TableRow};
use crate::screen::panels::table::Table;
use crate::screen::panels::table_view::TableView;
use crate::screen::widgets::colours;

const COLUMNS: &[Column] =
    &[Column::Name, Column::Rate, Column::Calls, Column::Total, Column::Mean, Column::Gpu];

#[derive(Default)]
pub struct Ranges;

impl TableView for Ranges {
    const TABLE: Table = Table {
        title: "Ranges",
        if_empty: "No ROCTx or NVTX range has ended in this time.",
        columns: COLUMNS,
        rows,
        has_kernels: false,
        share_title: "",
        colour: |_, _| colours::NEUTRAL,
    };
}

fn rows(Figures { summary, .. }: &Figures) -> Vec<TableRow> {
    let row = |range: &RangeRow| TableRow {
        gpu_ns: range.known_gpu_ns,
        ..TableRow::counted(&range.name, range.calls, range.total_ns, summary)
    };
    summary.ranges.iter().map(row).collect()
}
