//! The Notes view: every warning, and a line about each process.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use rocmtop_recorder::report::ProcessRow;

use crate::screen::drawn::Drawn;
use crate::screen::view::{Scene, View};
use crate::screen::widgets::format::UNKNOWN;
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::WARNING;

#[derive(Default)]
pub struct Notes;

impl View for Notes {
    fn draw(&self, frame: &mut Frame<'_>, area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let summary = &scene.figures.summary;
        let mut sheet = Sheet::new(area);
        sheet.heading(&format!("Notes ({})", summary.warnings.len()), "");
        summary.warnings.iter().for_each(|warning| sheet.text(&format!("! {warning}"), 0, WARNING));
        if summary.warnings.is_empty() {
            sheet.remark("There is no warning.");
        }
        sheet.heading(&format!("Processes ({})", summary.processes.len()), "");
        // Only those that can be scrolled to next are laid out, since there may be thousands.
        let processes =
            summary.processes.iter().take(scene.ui.scroll.saturating_add(2 * usize::from(area.height)));
        processes.for_each(|process| sheet.text(&describe(process), 0, Style::new()));
        sheet.draw(frame, area, scene.ui.scroll, drawn);
    }

    fn lists_warnings(&self) -> bool {
        true
    }
}

/// Other tools' traces may lack the pid and the host, which are then 0 and empty.
fn describe(process: &ProcessRow) -> String {
    let pid = if process.pid == 0 { UNKNOWN.into() } else { process.pid.to_string() };
    let host = if process.host.is_empty() { UNKNOWN } else { &process.host };
    let rank = process.rank.map_or(String::new(), |rank| format!(", rank {rank}"));
    let runtime = process.runtime.as_deref().unwrap_or(UNKNOWN);
    let backend = process.backend.as_ref().map_or(String::new(), |name| format!(" by {name}"));
    let cost =
        process.probe_cpu_percent.map_or(String::new(), |share| format!(", probe {share:.1}% of a core"));
    format!("pid {pid} on {host}{rank}, {runtime}{backend}{cost}: {}", process.command)
}
