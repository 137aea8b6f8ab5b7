//! Why the GPUs idle: a line for the first screen, and a view of its own.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::{Analysis, Finding, IdleCause, Summary, cause_text, idle, percent};
use unicode_width::UnicodeWidthStr;

use super::sheet::Sheet;
use super::{FAINT, WARNING, WIDE, spread};
use crate::screen::figures::{Context, Figures};
use crate::screen::format::{self, or_unknown};

/// Over all GPUs, with their sum.
fn causes(summary: &Summary) -> (Vec<IdleCause>, u64) {
    let causes = idle::summed(summary.gpus.iter().flat_map(|gpu| gpu.idle_causes.iter().flatten()).cloned());
    let all_ns = causes.iter().fold(0, |sum, cause| cause.total_ns.saturating_add(sum));
    (causes, all_ns)
}

fn absence(summary: &Summary) -> &'static str {
    if summary.gpus.iter().all(|gpu| gpu.idle_causes.is_some()) {
        "no idle time"
    } else {
        "idle time unknown"
    }
}

pub fn headline(frame: &mut Frame<'_>, area: Rect, summary: &Summary, analysis: &Analysis) {
    let findings = match &analysis.findings[..] {
        [] => String::new(),
        [only] => format!(" ! {}", format::fit(&only.title, 34)),
        [first, others @ ..] => format!(" ! {} +{}", format::fit(&first.title, 31), others.len()),
    };
    let (causes, all_ns) = causes(summary);
    let mut line = Line::from(if causes.is_empty() { absence(summary) } else { "idle " }.dim());
    for IdleCause { cause, detail, total_ns } in
        causes.iter().take(6).filter(|cause| cause.total_ns > all_ns / 200)
    {
        let share = or_unknown(percent(*total_ns, all_ns), |share| format!("{share:.0}% "));
        let text = format!("{}  ", format::fit(&cause_text(cause, detail.as_deref()), 32));
        if line.width() + share.len() + text.width() + findings.width() > area.width.into() {
            break;
        }
        line.extend([share.bold(), Span::raw(text)]);
    }
    frame.render_widget(line, area);
    frame.render_widget(Line::from(Span::styled(findings, WARNING)).right_aligned(), area);
}

pub fn add_finding(sheet: &mut Sheet, finding: &Finding) {
    let stake = format!("{} at stake", format::time(finding.at_stake_ns));
    sheet.line(Line::styled(spread(&format!("! {}", finding.title), &stake, sheet.width), WARNING.bold()));
    sheet.text(&format!("{}. {}", finding.evidence, finding.remedy), 2, Style::new());
}

pub fn sheet(area: Rect, figures: &Figures, context: &Context) -> Sheet {
    let (mut sheet, analysis, (causes, all_ns)) =
        (Sheet::new(area), &context.analysis, causes(&figures.summary));
    let is_shared = figures.summary.gpus.iter().any(|gpu| gpu.users > 1);
    sheet.heading(
        if is_shared { "Why idle, shared out as the processes' own gaps are" } else { "Why idle" },
        Sheet::SHARE_COLUMNS,
    );
    let (shown, rest) = causes.split_at(causes.len().min((usize::from(area.height) / 3).max(5)));
    for IdleCause { cause, detail, total_ns } in shown {
        sheet.share(&cause_text(cause, detail.as_deref()), "", *total_ns, all_ns);
    }
    if !rest.is_empty() {
        let rest_ns = rest.iter().fold(0, |sum, cause| cause.total_ns.saturating_add(sum));
        sheet.share(&format!("{} more", rest.len()), "", rest_ns, all_ns);
    }
    match causes.first() {
        None => sheet.remark(absence(&figures.summary)),
        Some(first) if first.cause == "unknown" && first.detail.is_none() => {
            sheet.remark("A cause needs the program's API calls.")
        }
        Some(first) if first.cause == "unknown" && !context.is_over => {
            sheet.remark("A gap gets its cause when the next kernel ends. Until then, see Now.")
        }
        Some(_) => {}
    }

    sheet.heading("Findings of the whole run", "");
    analysis.findings.iter().for_each(|finding| add_finding(&mut sheet, finding));
    if analysis.findings.is_empty() {
        sheet.remark("none");
    }

    sheet.heading("Worst gaps of the whole run", "Enter: on the timeline");
    for gap in &analysis.worst_gaps {
        let who = gap.rank.map_or(String::new(), |rank| format!(" rank {rank}"));
        let length = format!("{:>6}", format::time(gap.duration_ns));
        let cause = format::fit(&cause_text(gap.cause, gap.detail.as_deref()), 44);
        let what = format!(" at {:<6} GPU{}{who}  {cause}", format::time(gap.start_ns), gap.gpu);
        let indent = if area.width >= WIDE { 74 } else { 7 };
        let short =
            |name: &str| abbreviate::alone(name, usize::from(area.width).saturating_sub(indent + 3) / 2);
        let kernels =
            format!("{} → {}", gap.before.as_deref().map_or("start".into(), short), short(&gap.after));
        if area.width >= WIDE {
            sheet.line(vec![
                length.bold(),
                Span::raw(spread(&what, "", indent as u16 - 6)),
                Span::styled(kernels, FAINT),
            ]);
        } else {
            sheet.line(vec![length.bold(), Span::raw(what)]);
            sheet.text(&kernels, indent, FAINT);
        }
    }
    if analysis.worst_gaps.is_empty() {
        sheet.remark("none");
    }
    sheet
}
