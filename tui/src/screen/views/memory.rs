//! The Memory view: what each process holds over time, and the lines that allocated it.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;
use rocmtop_recorder::report::{HolderRow, MemoryRow};
use rocmtop_recorder::units::size;

use crate::screen::drawn::Drawn;
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::panels::verdict;
use crate::screen::view::{Availability, Scene, View};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::bar;
use crate::screen::widgets::sheet::{GUTTER, Sheet};
use crate::screen::widgets::style::WARNING;

const COLUMNS: &str = "  Count     Size";
const LIBRARIES_SHOWN: usize = 4;
const HOST_HOLDERS_SHOWN: usize = 2;

#[derive(Default)]
pub struct Memory;

impl View for Memory {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let rows = &scene.context.analysis.memory;
        verdict::draw_above(frame, &mut area, scene.context, drawn);
        let mut sheet = Sheet::new(area);
        let is_roomy = area.height >= 32;
        let (on_gpus, on_host): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.is_of_device());
        let has_several = rows.iter().any(|row| row.label != rows[0].label);
        let title = |row: &MemoryRow| {
            let whose = if has_several { format!(" in {}", row.label) } else { String::new() };
            format!("{}{whose}: {}", row.place(), row.totals_text())
        };
        for row in on_gpus {
            sheet.heading(&title(row), "");
            add_history(&mut sheet, row, if is_roomy { 6 } else { 3 });
            add_troubles(&mut sheet, row);
            add_libraries(&mut sheet, row);
            add_holders(&mut sheet, "Held now", &row.holders, if is_roomy { 12 } else { 6 });
            let sizes = |holders: &[HolderRow]| {
                Vec::from_iter(holders.iter().map(|holder| (holder.text(), holder.bytes)))
            };
            if sizes(&row.peak_holders) != sizes(&row.holders) {
                add_holders(
                    &mut sheet,
                    "Held near the peak",
                    &row.peak_holders,
                    if is_roomy { 6 } else { 3 },
                );
            }
        }
        for row in on_host {
            sheet.heading(&title(row), "");
            if row.growth.is_some() {
                add_history(&mut sheet, row, 3);
            }
            add_troubles(&mut sheet, row);
            add_rows(&mut sheet, &row.holders, HOST_HOLDERS_SHOWN);
        }
        if rows.is_empty() {
            sheet.heading("Memory", "");
            sheet.remark("No allocation has been seen. Those before attaching are unknown, and other tools' traces have none.");
        }
        sheet.draw(frame, area, scene.ui.scroll, drawn);
    }

    fn availability(&self, _: &Figures, context: &Context) -> Availability {
        let has_gpu_memory = context.analysis.memory.iter().any(MemoryRow::is_of_device);
        if has_gpu_memory { Availability::Listed } else { Availability::ByKeyOnly }
    }
}

fn add_history(sheet: &mut Sheet, row: &MemoryRow, height: usize) {
    let (width, periods) = (usize::from(sheet.width).saturating_sub(GUTTER), row.history.len());
    if periods == 0 || width == 0 {
        return;
    }
    let column = |column: usize| {
        let first = column * periods / width;
        let covered = &row.history[first..((column + 1) * periods / width).max(first + 1)];
        covered.iter().max().map(|&bytes| bytes as f64)
    };
    let label = if row.tensors.is_some() { "tensors" } else { "held" };
    sheet.chart(label, &Vec::from_iter((0..width).map(column)), height, format::bytes);
    let span_ns = row.history_step_ns.saturating_mul(periods as u64);
    sheet.axis(["start".into(), format::time(span_ns / 2), format::time(span_ns)], width);
}

fn add_troubles(sheet: &mut Sheet, row: &MemoryRow) {
    let after_colon = |line: &Option<String>| line.as_ref().map_or(String::new(), |line| format!(": {line}"));
    if let Some(growth) = &row.growth {
        let full = growth.full_in_ns.map_or(String::new(), |ns| format!(", full in {}", format::time(ns)));
        let text = format!("! grows by ~{}{full}{}", growth.rate_text(), after_colon(&growth.line));
        sheet.text(&text, 0, WARNING);
    }
    for failure in &row.failures {
        let (bytes, at) = (size(failure.bytes), format::time(failure.at_ns));
        sheet.text(
            &format!("! {bytes} could not be allocated at {at}{}", after_colon(&failure.line)),
            0,
            WARNING,
        );
    }
    if row.recovered_failures > 0 {
        sheet.remark(&format!(
            "Failed requests that an allocator retried with success: {}",
            row.recovered_failures
        ));
    }
}

fn add_libraries(sheet: &mut Sheet, row: &MemoryRow) {
    let named = row
        .libraries
        .iter()
        .filter_map(|library| Some(format!("{} {}", library.name.as_ref()?, size(library.bytes))));
    let named = Vec::from_iter(named.take(LIBRARIES_SHOWN));
    if !named.is_empty() {
        sheet.text(&format!("By library: {}", named.join(", ")), 0, Style::new());
    }
}

fn add_holders(sheet: &mut Sheet, title: &str, holders: &[HolderRow], most: usize) {
    if !holders.is_empty() {
        sheet.heading(title, COLUMNS);
        add_rows(sheet, holders, most);
    }
}

fn add_rows(sheet: &mut Sheet, holders: &[HolderRow], most: usize) {
    let all_bytes: f64 = holders.iter().map(|holder| holder.bytes as f64).sum();
    let bar_width = sheet.width / 5;
    for holder in holders.iter().take(most) {
        let about = if holder.estimated { "~" } else { "" };
        let count = or_unknown(holder.allocations, |count| format::count(count as f64));
        let figures = format!("{count:>7}{:>9}", format!("{about}{}", size(holder.bytes)));
        let name = spread(&holder.text(), " ", sheet.width.saturating_sub(bar_width + COLUMNS.len() as u16));
        sheet.line(vec![
            Span::raw(name),
            bar(holder.bytes as f64, all_bytes, bar_width.into(), colours::NEUTRAL),
            Span::raw(figures),
        ]);
    }
}
