//! What each rank is in the middle of.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::{ProcessRow, Summary};
use rocmtop_recorder::session::Liveness;

use super::sheet::Sheet;
use super::{ALARM, FAINT, HEADING, choice_lines, draw_lines, spread};
use crate::screen::drawn::Drawn;
use crate::screen::format::{self, UNKNOWN, or_unknown};

fn is_awaited(process: &ProcessRow) -> bool {
    process.collectives.is_some_and(|collectives| collectives.awaited)
}

struct Widths {
    label: u16,
    kernel: u16,
    /// The range has the rest.
    call: u16,
    all: u16,
}

impl Widths {
    fn line(&self, [label, collectives, kernel, call, range]: [(&str, String); 5]) -> String {
        let mut line = String::new();
        let rest = self.all.saturating_sub(self.label + 12 + self.kernel + self.call);
        for ((name, figure), width) in [label, collectives, kernel, call, range].into_iter().zip([
            self.label,
            12,
            self.kernel,
            self.call,
            rest,
        ]) {
            line += &spread(name, &format!("{figure} "), width);
        }
        line
    }

    fn of_process(&self, process: &ProcessRow) -> String {
        let aged = |age_ns: Option<u64>| age_ns.map_or(String::new(), |ns| format!(" {}", format::time(ns)));
        let oldest = process.in_flight.first();
        let kernel = match (oldest, process.liveness) {
            (Some(kernel), _) => abbreviate::alone(&kernel.name, usize::from(self.kernel).saturating_sub(8)),
            (None, _) if process.open.is_none() => UNKNOWN.into(),
            (None, _) => "none".into(),
        };
        // The thread that has been in a call the longest comes first.
        let thread = process.open.iter().flatten().next();
        let nothing = if process.open.is_some() { "none" } else { UNKNOWN };
        let call = thread
            .and_then(|thread| thread.call.as_deref())
            .map_or(nothing, |call| call.trim_start_matches("hip"));
        let ranged = process.open.iter().flatten().find(|thread| thread.range.is_some());
        let fate = if process.liveness == Liveness::Running { "" } else { process.liveness.name() };
        let collectives = or_unknown(process.collectives, |each| {
            let [done, all] = [each.completed, each.enqueued].map(|count| count % 100_000);
            format!("{done}/{all}")
        });
        self.line([
            (
                &format!("{}{} {fate}", if is_awaited(process) { "!" } else { " " }, process.label),
                String::new(),
            ),
            ("", collectives),
            (&kernel, aged(oldest.map(|kernel| kernel.age_ns))),
            (call, aged(thread.and_then(|thread| thread.call_age_ns))),
            (ranged.and_then(|thread| thread.range.as_deref()).unwrap_or(nothing), String::new()),
        ])
    }
}

fn details(area: Rect, process: &ProcessRow) -> Sheet {
    let mut sheet = Sheet::new(area);
    sheet.heading(&format!("{}, {}: {}", process.label, process.liveness.name(), process.command), "");
    if let Some(each) = process.collectives.filter(|each| each.enqueued > 0 || each.awaited) {
        let (verdict, style) =
            if each.awaited { (". Others wait for its next", ALARM) } else { ("", Style::new()) };
        sheet.text(
            &format!("{} collectives enqueued, {} completed{verdict}", each.enqueued, each.completed),
            0,
            style,
        );
    }
    for kernel in &process.in_flight {
        let state = if kernel.running { "running" } else { "waiting" };
        let start = format!("GPU{} {state} for {}: ", kernel.gpu, format::time(kernel.age_ns));
        sheet.line(format!(
            "{start}{}",
            abbreviate::alone(&kernel.name, usize::from(area.width).saturating_sub(start.len()))
        ));
    }
    for thread in process.open.iter().flatten() {
        sheet.text(&thread.to_string(), 0, Style::new());
    }
    if process.open.is_none() {
        sheet.remark("Open calls and ranges come only from rocmtop's own probe and recordings.");
    }
    sheet
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, summary: &Summary, selected: usize, drawn: &mut Drawn) {
    let mut processes: Vec<_> = summary.processes.iter().collect();
    processes
        .sort_by_key(|process| (!is_awaited(process), process.liveness == Liveness::Ended, process.rank));
    let longest = processes.iter().map(|process| {
        process.label.len()
            + if process.liveness == Liveness::Running { 0 } else { process.liveness.name().len() + 1 }
    });
    let label = (longest.max().unwrap_or(0) as u16 + 3).clamp(10, (area.width / 4).max(10));
    let room = area.width.saturating_sub(label + 12);
    let widths =
        Widths { label, kernel: room * 2 / 5, call: (room / 4).max(24).min(room / 2), all: area.width };
    let list_height = (processes.len().min(1000) as u16 + 2).min(area.height.saturating_sub(area.height / 3));
    let [list, below] = Layout::vertical([Length(list_height), Fill(1)]).areas(area);
    let [top, list, _] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(list);
    let titles =
        [(" Process", ""), ("", "Collectives"), ("Oldest kernel", ""), ("Open call", ""), ("Range", "")];
    draw_lines(
        frame,
        top,
        [Line::styled(widths.line(titles.map(|(left, right)| (left, right.into()))), HEADING)],
    );
    let line = |place: usize| {
        let style = match processes[place] {
            process if is_awaited(process) => ALARM,
            process if process.liveness == Liveness::Ended => FAINT,
            _ => Style::new(),
        };
        Line::styled(widths.of_process(processes[place]), style)
    };
    let selected = choice_lines(frame, list, processes.len(), selected, drawn, line);
    if let Some(process) = processes.get(selected) {
        details(below, process).draw(frame, below, 0, &mut Drawn::default());
    }
}
