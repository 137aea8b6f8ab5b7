//! The Idle view: why the GPUs idle, on which lines, what to do about it, and the worst gaps.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::{Finding, WorstGap, cause_text};

use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action, Binding};
use crate::screen::model::code::{Topic, Weight};
use crate::screen::model::figures::Figures;
use crate::screen::panels::hot_rows::HotList;
use crate::screen::panels::{gpus, idle, stacks, summaries, verdict};
use crate::screen::ui_state::UiState;
use crate::screen::view::{Needs, Reply, Scene, Shown, View};
use crate::screen::widgets::colours;
use crate::screen::widgets::format;
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::{ALARM, FAINT, ROOMY, WARNING, WIDE};

const KEYS: &[Binding] = &[keys::ENTER.meaning("worst gap", "show the worst gap on the timeline")];

#[derive(Default)]
pub struct Idle;

impl View for Idle {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let analysis = &scene.context.analysis;
        let steady = scene.figures.summary.steady.as_ref();
        verdict::draw_above(frame, &mut area, scene.context, drawn);
        if area.height >= ROOMY {
            gpus::draw_above(frame, &mut area, scene);
        }
        let mut sheet = Sheet::new(area);
        let max_causes = (usize::from(area.height) / 3).max(5);
        add_causes(&mut sheet, scene.figures, max_causes, scene.context.is_over);
        if let Some(share) = &analysis.own_share {
            sheet.text(&format!("{}.", share.text), 0, FAINT);
        }
        if let Some(code) = scene.context.code_figures(&Topic::IdleTime) {
            let title = "Lines that the GPU waited for, whole run";
            let list = HotList {
                title,
                rows: code.lines(Weight::Idle),
                all_ns: code.total.idle_ns,
                // Idle time that has no stack, such as that of an unknown cause, is not in this list.
                share_title: "% of these",
                colour: None,
                context: scene.context,
            };
            list.add_to(&mut sheet, usize::from(area.height / 6).max(3));
        }

        let scope = if steady.is_some() { "the steady state" } else { "the whole run" };
        sheet.heading(&format!("Findings of {scope}"), "");
        for finding in &analysis.findings {
            add_finding(&mut sheet, finding);
        }
        if analysis.findings.is_empty() {
            sheet.remark("none");
        }

        if let Some(steady) = steady {
            sheet.heading("Steps", "");
            for line in steady.step_lines().into_iter().chain([steady.start_up_line()]) {
                let text = line.trim_start();
                sheet.text(text, line.len() - text.len(), Style::new());
            }
        }

        sheet.heading(&format!("Worst gaps of {scope}"), "Enter: on the timeline");
        let gaps = steady.map_or(&analysis.worst_gaps, |steady| &steady.worst_gaps);
        for gap in gaps {
            add_gap(&mut sheet, gap);
        }
        if gaps.is_empty() {
            sheet.remark("none");
        }
        summaries::add_gaps(&mut sheet, &scene.figures.summary);
        sheet.draw(frame, area, scene.ui.scroll, drawn);
    }

    fn keys(&self) -> &'static [Binding] {
        KEYS
    }

    fn act(&mut self, action: Action, _: &mut UiState, _: Shown<'_>) -> Reply {
        if action == Action::Enter { Reply::Instead(Action::WorstGap) } else { Reply::Unhandled }
    }

    fn needs(&self, _: &UiState, _: &Figures) -> Needs {
        Needs { code: Some(Topic::IdleTime), ..Needs::default() }
    }
}

fn add_causes(sheet: &mut Sheet, figures: &Figures, max_causes: usize, is_over: bool) {
    let summary = &figures.summary;
    let causes = idle::causes(figures);
    let all_ns = idle::total_ns(&causes);
    let is_shared = summary.gpus.iter().any(|gpu| gpu.users > 1);
    let title = match (figures.has_steady_causes, is_shared) {
        (true, _) => "Why idle in the steady state",
        (false, true) => "Why idle, shared out as the processes' own gaps are",
        (false, false) => "Why idle",
    };
    sheet.heading_of_shares(title, "idle time", "");
    let (shown, others) = causes.split_at(causes.len().min(max_causes));
    for cause in shown {
        let name = cause_text(cause.cause, cause.detail.as_deref());
        sheet.share((&name, colours::of_cause(cause.cause)), None, cause.total_ns, all_ns);
    }
    if !others.is_empty() {
        sheet.share(
            (&format!("{} more", others.len()), colours::NEUTRAL),
            None,
            idle::total_ns(others),
            all_ns,
        );
    }
    match causes.first() {
        None => sheet.remark(idle::why_no_causes(summary)),
        Some(first) if first.cause == "unknown" && first.detail.is_none() => {
            sheet.remark("A cause needs the program's API calls.")
        }
        Some(first) if first.cause == "unknown" && !is_over => {
            sheet.remark("A gap gets its cause when the next kernel ends. Until then, see Now.")
        }
        Some(_) => {}
    }
}

fn add_finding(sheet: &mut Sheet, finding: &Finding) {
    let stake = if finding.is_fatal() {
        String::new()
    } else {
        format!("{} at stake", format::time(finding.at_stake_ns))
    };
    let style = if finding.is_fatal() { ALARM } else { WARNING.bold() };
    sheet.line(Line::styled(spread(&format!("! {}", finding.title), &stake, sheet.width), style));
    sheet.text(&format!("{}. {}", finding.evidence, finding.remedy), 2, Style::new());
    for detail in &finding.details {
        sheet.text(&detail.text, 4, Style::new());
    }
}

/// The kernels on both sides of the gap follow on the same line if the screen is wide, and otherwise on the
/// next. Its stack comes last.
fn add_gap(sheet: &mut Sheet, gap: &WorstGap) {
    const LENGTH_WIDTH: usize = 6;
    let is_wide = sheet.width >= WIDE;
    let length =
        format!("{:>LENGTH_WIDTH$}", format::time(gap.duration_ns)).bold().fg(colours::of_cause(gap.cause));
    let rank = gap.rank.map_or(String::new(), |rank| format!(" rank {rank}"));
    let cause = format::fit(&cause_text(gap.cause, gap.detail.as_deref()), 44);
    let description = format!(" at {:<6} GPU{}{rank}  {cause}", format::time(gap.start_ns), gap.gpu);

    let indent = if is_wide { 74 } else { LENGTH_WIDTH + 1 };
    let short = |name: &str| abbreviate::alone(name, usize::from(sheet.width).saturating_sub(indent + 3) / 2);
    let kernels = format!("{} → {}", gap.before.as_deref().map_or("start".into(), short), short(&gap.after));
    if is_wide {
        let description = spread(&description, "", (indent - LENGTH_WIDTH) as u16);
        sheet.line(vec![length, Span::raw(description), Span::styled(kernels, FAINT)]);
    } else {
        sheet.line(vec![length, Span::raw(description)]);
        sheet.text(&kernels, indent, FAINT);
    }
    let stack_width = usize::from(sheet.width).saturating_sub(LENGTH_WIDTH + " in ".len());
    if let Some(stack) = gap.frames.as_ref().and_then(|frames| stacks::on_one_line(frames, stack_width)) {
        sheet.line(vec![format!("{:LENGTH_WIDTH$} in ", "").dim(), Span::raw(stack)]);
    }
}
