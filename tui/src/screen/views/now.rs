//! The Now view: what each process has in flight, which shows who waits for whom when a job hangs.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::ProcessRow;
use rocmtop_recorder::session::Liveness;

use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action, Binding};
use crate::screen::model::context::Context;
use crate::screen::panels::{ranks, stacks};
use crate::screen::ui_state::UiState;
use crate::screen::view::{Reply, Scene, Shown, View};
use crate::screen::widgets::format::{self, UNKNOWN, or_unknown};
use crate::screen::widgets::lines::{draw_list, spread};
use crate::screen::widgets::panel::{Panel, take_top};
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::{ALARM, FAINT, ROOMY};

const COLLECTIVES: &str = "Collectives";
/// From this width on, that title is written out.
const WIDTH_FOR_TITLES: u16 = 90;
/// Counts of collectives are shown modulo this, so that two of them fit in their column.
const COLLECTIVES_MODULUS: u64 = 100_000;
/// A thread that has fewer lines than this, its heading included, gets its stack on one line.
const MIN_LISTED_STACK_HEIGHT: usize = 5;

#[derive(Default)]
pub struct Now {
    has_libraries: bool,
}

impl View for Now {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let mut processes: Vec<_> = scene.figures.summary.processes.iter().collect();
        let ranks = scene.context.analysis.ranks.iter().flat_map(|ranks| &ranks.all);
        // In a hang, how the ranks have spent their time is beside the point.
        let is_hung = processes.iter().any(|process| is_awaited(process));
        let odd = Vec::from_iter(ranks.filter(|rank| rank.is_odd && !is_hung).map(|rank| Some(rank.rank)));
        let is_marked = |process: &ProcessRow| is_awaited(process) || odd.contains(&process.rank);
        processes.sort_by_key(|process| {
            (!is_awaited(process), !is_marked(process), process.liveness == Liveness::Ended, process.rank)
        });
        if area.height >= ROOMY {
            ranks::draw_above(frame, &mut area, scene, drawn);
        }
        let widths = Widths::new(&processes, Panel::inside(area).width);
        let list_height = (processes.len() + 1).min(usize::from(area.height - area.height / 3));
        let list = Panel::new("Process").right(widths.titles()).draw(frame, take_top(&mut area, list_height));
        let below = area;
        let line = |index: usize| {
            Line::styled(
                widths.process_line(processes[index], is_marked(processes[index])),
                style_of(processes[index]),
            )
        };
        let selected = draw_list(frame, list, processes.len(), scene.ui.scroll, drawn, line);
        if let Some(process) = processes.get(selected) {
            let mut sheet = details(below, process);
            self.add_stacks(&mut sheet, below.height.into(), process, scene.context);
            sheet.draw_start(frame, below);
        }
    }

    fn keys(&self) -> &'static [Binding] {
        &[keys::LIBRARIES]
    }

    fn act(&mut self, action: Action, _: &mut UiState, _: Shown<'_>) -> Reply {
        if action != keys::SWITCH_LIBRARIES {
            return Reply::Unhandled;
        }
        self.has_libraries = !self.has_libraries;
        Reply::Handled
    }
}

impl Now {
    /// The threads share what is left of `height`, and the lines that one does not need go to those after it.
    fn add_stacks(&self, sheet: &mut Sheet, height: usize, process: &ProcessRow, context: &Context) {
        let threads: Vec<_> = process.threads.iter().filter(|thread| !thread.frames.is_empty()).collect();
        for (index, thread) in threads.iter().enumerate() {
            let share = height.saturating_sub(sheet.height()) / (threads.len() - index);
            let width = usize::from(sheet.width);
            let name = format!("thread {} ", thread.thread);
            if share < MIN_LISTED_STACK_HEIGHT {
                let stack =
                    stacks::on_one_line(&thread.frames, width.saturating_sub(name.len() + "at ".len()));
                sheet.line(format!("{name}at {}", stack.unwrap_or_default()));
                continue;
            }
            sheet.heading(&format!("Where {name}was last seen"), "innermost first");
            for line in stacks::listed(&thread.frames, self.has_libraries, (width, share - 1), context) {
                sheet.line(line);
            }
        }
    }
}

/// Whether other ranks wait for this one's next collective.
fn is_awaited(process: &ProcessRow) -> bool {
    process.collectives.is_some_and(|collectives| collectives.awaited)
}

fn style_of(process: &ProcessRow) -> Style {
    if is_awaited(process) {
        ALARM
    } else if process.liveness == Liveness::Ended {
        FAINT
    } else {
        Style::new()
    }
}

/// The process's label, and its state unless it is running.
fn label(process: &ProcessRow) -> String {
    if process.liveness == Liveness::Running {
        process.label.to_string()
    } else {
        format!("{} {}", process.label, process.liveness.name())
    }
}

fn counts_text(process: &ProcessRow) -> String {
    or_unknown(process.collectives, |counts| {
        format!("{}/{}", counts.completed % COLLECTIVES_MODULUS, counts.enqueued % COLLECTIVES_MODULUS)
    })
}

/// A cell has a name on its left and a figure on its right.
fn cell(name: &str, figure: &str, width: u16) -> String {
    spread(name, &format!("{figure} "), width)
}

/// The widths of the list's columns.
struct Widths {
    label: u16,
    collectives: u16,
    kernel: u16,
    call: u16,
    range: u16,
}

impl Widths {
    fn new(processes: &[&ProcessRow], all: u16) -> Self {
        let longest_label = processes.iter().map(|process| label(process).len()).max().unwrap_or(0);
        let label = (longest_label as u16 + 2).clamp(9, (all / 4).max(9));
        let longest_counts = processes.iter().map(|process| counts_text(process).len()).max().unwrap_or(0);
        let collectives =
            1 + if all >= WIDTH_FOR_TITLES { COLLECTIVES.len() } else { longest_counts.max(5) } as u16;
        let rest = all.saturating_sub(label + collectives);
        let kernel = rest * 2 / 5;
        let call = (rest / 4).max(25).min(rest / 2);
        Self { label, collectives, kernel, call, range: rest - kernel - call }
    }

    fn titles(&self) -> String {
        [
            cell(
                "",
                if usize::from(self.collectives) > COLLECTIVES.len() { COLLECTIVES } else { "Coll." },
                self.collectives,
            ),
            cell("Oldest kernel", "", self.kernel),
            cell("Open call", "", self.call),
            cell("Range", "", self.range),
        ]
        .concat()
    }

    fn process_line(&self, process: &ProcessRow, is_marked: bool) -> String {
        let age = |age_ns: Option<u64>| age_ns.map_or(String::new(), |ns| format!(" {}", format::time(ns)));
        // Only some sources say what is open, and for the others an empty cell does not mean that nothing is.
        let nothing = if process.open.is_some() { "none" } else { UNKNOWN };
        let marker = if is_marked { "!" } else { " " };
        let oldest = process.in_flight.first();
        let kernel = oldest.map_or(nothing.into(), |kernel| {
            abbreviate::alone(&kernel.name, usize::from(self.kernel).saturating_sub(8))
        });
        // The thread that has been in a call the longest comes first.
        let thread = process.open.iter().flatten().next();
        let no_call = if process.knows_open_calls { "none" } else { UNKNOWN };
        let call = thread
            .and_then(|thread| thread.call.as_deref())
            .map_or(no_call, |call| call.trim_start_matches("hip"));
        let range =
            process.open.iter().flatten().find_map(|thread| thread.range.as_deref()).unwrap_or(nothing);
        [
            cell(&format!("{marker}{}", label(process)), "", self.label),
            cell("", &counts_text(process), self.collectives),
            cell(&kernel, &age(oldest.map(|kernel| kernel.age_ns)), self.kernel),
            cell(call, &age(thread.and_then(|thread| thread.call_age_ns)), self.call),
            cell(range, "", self.range),
        ]
        .concat()
    }
}

fn details(area: Rect, process: &ProcessRow) -> Sheet {
    let mut sheet = Sheet::new(area);
    sheet.heading(&format!("{}, {}: {}", process.label, process.liveness.name(), process.command), "");
    if let Some(counts) = process.collectives.filter(|counts| counts.enqueued > 0 || counts.awaited) {
        let (verdict, style) =
            if counts.awaited { (". Others wait for its next", ALARM) } else { ("", Style::new()) };
        sheet.text(
            &format!("{} collectives enqueued, {} completed{verdict}", counts.enqueued, counts.completed),
            0,
            style,
        );
    }
    for kernel in &process.in_flight {
        let state = if kernel.running { "running" } else { "waiting" };
        let prefix = format!("GPU{} {state} for {}: ", kernel.gpu, format::time(kernel.age_ns));
        let name = abbreviate::alone(&kernel.name, usize::from(sheet.width).saturating_sub(prefix.len()));
        sheet.line(prefix + &name);
    }
    for thread in process.open.iter().flatten() {
        sheet.text(&thread.to_string(), 0, Style::new());
    }
    if process.open.is_none() {
        sheet.remark("Open calls and ranges come only from rocmtop's own probe and recordings.");
    } else if !process.knows_open_calls {
        sheet.remark("Open calls are known only on ROCm, once a call has been timed.");
    }
    sheet
}
