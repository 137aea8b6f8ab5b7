//! The Counters view: hardware counters, the driver's events and RCCL's calls.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::report::hardware::counter_text;
use rocmtop_recorder::text::brief_name;

use crate::screen::drawn::Drawn;
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::model::hardware_counters::HardwareCounter;
use crate::screen::view::{Availability, Scene, View};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, time};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::sparkline;
use crate::screen::widgets::sheet::Sheet;

const NAME_WIDTH: u16 = 23;
const FIGURE_WIDTH: usize = 11;
/// The domains of the summary's calls that this view lists, each with its heading.
const DOMAINS: [(&str, &str); 3] =
    [("kfd", "The driver's events"), ("scratch", "Scratch"), ("rccl", "RCCL calls")];

#[derive(Default)]
pub struct Counters;

impl View for Counters {
    fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        Scene { ui, figures, .. }: Scene<'_>,
        drawn: &mut Drawn,
    ) {
        let mut sheet = Sheet::new(area);
        add_hardware_counters(&mut sheet, figures, ui.name_filter());
        add_events(&mut sheet, &figures.summary, ui.name_filter());
        if !has_content(figures) {
            sheet.heading("Counters", "");
            sheet.remark(
                "None in this span. Launch with --counters for the hardware's, or with --events all for page \
                 migrations, evictions, scratch and RCCL. If you did, Notes says why they are missing.",
            );
        }
        sheet.draw(frame, area, ui.scroll, drawn);
    }

    fn availability(&self, figures: &Figures, _: &Context) -> Availability {
        if has_content(figures) { Availability::Listed } else { Availability::ByKeyOnly }
    }
}

fn has_content(figures: &Figures) -> bool {
    !figures.hardware.rows.is_empty() || figures.summary.api.iter().any(|row| row.is_from_sdk())
}

fn columns(texts: [impl AsRef<str>; 3]) -> String {
    texts.iter().map(|text| format!("{:>FIGURE_WIDTH$}", text.as_ref())).collect()
}

fn add_hardware_counters(sheet: &mut Sheet, figures: &Figures, matches_filter: impl Fn(&str) -> bool) {
    let is_wanted = |counter: &&HardwareCounter| {
        matches_filter(&counter.name) || counter.kernel.as_deref().is_some_and(&matches_filter)
    };
    let counters: Vec<_> = figures.hardware.rows.iter().filter(is_wanted).collect();
    for group in counters.chunk_by(|a, b| a.gpu == b.gpu && a.kernel == b.kernel) {
        let HardwareCounter { gpu, kernel, .. } = group[0];
        let title = match kernel {
            Some(kernel) => format!("GPU{gpu}, each dispatch of {}", brief_name(kernel)),
            None => format!("GPU{gpu}"),
        };
        sheet.heading(&title, &columns(["Last", "Mean", "Max"]));
        for counter in group {
            add_counter(sheet, counter, figures);
        }
    }
    if figures.hardware.omitted > 0 {
        sheet.remark(&format!("and {} more, which --summary lists", figures.hardware.omitted));
    }
}

fn add_counter(
    sheet: &mut Sheet,
    HardwareCounter { name, unit, stats, trend, .. }: &HardwareCounter,
    figures: &Figures,
) {
    let width = usize::from(sheet.width.saturating_sub(NAME_WIDTH)).saturating_sub(3 * FIGURE_WIDTH);
    let means = trend.columns(figures.hardware.slices, width, figures.is_whole_run);
    let full_scale = if unit == "%" { 100.0 } else { means.iter().flatten().copied().fold(0.0, f64::max) };
    let history = sparkline(&means, full_scale, colours::NEUTRAL);
    let values =
        [stats.last, stats.sum / stats.samples as f64, stats.max].map(|value| counter_text(value, unit));
    sheet.line(vec![Span::raw(spread(name, " ", NAME_WIDTH)), history, Span::raw(columns(values))]);
}

fn add_events(sheet: &mut Sheet, summary: &Summary, matches_filter: impl Fn(&str) -> bool) {
    for (domain, title) in DOMAINS {
        let rows: Vec<_> =
            summary.api.iter().filter(|row| &*row.domain == domain && matches_filter(&row.name)).collect();
        if !rows.is_empty() {
            sheet.heading(title, &columns(["Count", "Total", "Max"]));
        }
        for row in rows {
            let values =
                [format::count(row.times.calls as f64), time(row.times.total_ns), time(row.times.max_ns)];
            sheet.line(spread(&row.name, &columns(values), sheet.width));
        }
    }
}
