//! Hardware counters, the driver's events and RCCL's calls.

use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Span;
use rocmtop_recorder::report::hardware::counter_text;
use rocmtop_recorder::text::brief_name;

use super::sheet::Sheet;
use super::spread;
use crate::screen::counters::Counter;
use crate::screen::figures::Figures;
use crate::screen::format::{self, time};

const NAME_WIDTH: u16 = 23;

fn columns([first, second, third]: [String; 3]) -> String {
    format!("{first:>11}{second:>11}{third:>11}")
}

fn add_counter(sheet: &mut Sheet, Counter { name, unit, tally, trend, .. }: &Counter, figures: &Figures) {
    let width = sheet.width.saturating_sub(NAME_WIDTH + 33);
    let means = trend.columns(figures.hardware.slices, width.into(), figures.is_whole);
    let most = if unit == "%" { 100.0 } else { means.iter().flatten().copied().fold(0.0, f64::max) };
    // A zero differs from no sample.
    let glyph = |mean: &Option<f64>| {
        mean.map_or(' ', |mean| {
            ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((8.0 * mean / most).ceil() as usize).min(8)]
        })
    };
    let values =
        [tally.last, tally.sum / tally.samples as f64, tally.max].map(|value| counter_text(value, unit));
    let history = means.iter().map(glyph).collect::<String>().green();
    sheet.line(vec![Span::raw(spread(name, " ", NAME_WIDTH)), history, Span::raw(columns(values))]);
}

pub fn sheet(area: Rect, figures: &Figures, filter: &str) -> Sheet {
    let (mut sheet, wanted) = (Sheet::new(area), filter.to_lowercase());
    let is_wanted = |name: &str| name.to_lowercase().contains(&wanted);
    let rows = figures.hardware.rows.iter();
    let rows: Vec<_> =
        rows.filter(|row| is_wanted(&row.name) || row.kernel.as_deref().is_some_and(is_wanted)).collect();
    for group in rows.chunk_by(|a, b| (a.gpu, &a.kernel) == (b.gpu, &b.kernel)) {
        let of = group[0]
            .kernel
            .as_ref()
            .map_or(String::new(), |kernel| format!(", each dispatch of {}", brief_name(kernel)));
        sheet.heading(&format!("GPU{}{of}", group[0].gpu), &columns(["Last", "Mean", "Max"].map(Into::into)));
        group.iter().for_each(|row| add_counter(&mut sheet, row, figures));
    }
    if let count @ 1.. = figures.hardware.left_out {
        sheet.remark(&format!("and {count} more, which --summary lists"));
    }
    for (domain, title) in [("kfd", "The driver's events"), ("scratch", "Scratch"), ("rccl", "RCCL calls")] {
        let rows = figures.summary.api.iter().filter(|row| &*row.domain == domain && is_wanted(&row.name));
        for (place, row) in rows.enumerate() {
            (place == 0).then(|| sheet.heading(title, &columns(["Count", "Total", "Max"].map(Into::into))));
            let values =
                [format::count(row.times.calls as f64), time(row.times.total_ns), time(row.times.max_ns)];
            sheet.line(spread(&row.name, &columns(values), area.width));
        }
    }
    if !figures.has_counters() {
        sheet.heading("Counters", "");
        sheet.remark(
            "None in this span. Launch with --counters for the hardware's, or with --events all for page migrations, \
             evictions, scratch and RCCL. If you did, Notes says why they are missing.",
        );
    }
    sheet
}
