//! The first panel: what most limits the run, and its line of code.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::{Analysis, Finding};
use unicode_width::UnicodeWidthStr;

use super::stacks;
use crate::screen::drawn::{Click, Drawn};
use crate::screen::keys::Action;
use crate::screen::model::context::Context;
use crate::screen::view::IDLE;
use crate::screen::widgets::format::{self, capitalized};
use crate::screen::widgets::lines::wrap;
use crate::screen::widgets::panel::{Panel, take_top};
use crate::screen::widgets::style::{ALARM, FAINT, GOOD, ROOMY, WARNING};

/// From this share of the run on, our own cost is on the first screen.
const MIN_OWN_PERCENT: f64 = 2.0;

/// Draws the panel at the top of `area`, which keeps the rest.
pub fn draw_above(frame: &mut Frame<'_>, area: &mut Rect, context: &Context, drawn: &mut Drawn) {
    let analysis = &context.analysis;
    if analysis.verdict.is_empty() {
        return;
    }
    let (width, is_roomy) = (usize::from(Panel::inside(*area).width), area.height >= ROOMY);
    let first = analysis.findings.first();
    let (title, sentence) = title_and_sentence(
        analysis,
        width.saturating_sub(own_share_text(analysis).map_or(0, |text| text.width() + 2)),
    );
    let mut lines = Vec::from_iter(wrapped(&sentence, width, if is_roomy { 3 } else { 2 }, Style::new()));
    lines.extend(first.and_then(|first| stacks::line_to_change(first.frames.as_ref()?, width, context)));
    if let Some(first) = first {
        if lines.is_empty()
            || (!first.is_fatal() && first.at_stake_percent.is_some() && first.frames.is_none())
        {
            lines.extend(wrapped(&capitalized(&first.evidence), width, 2, Style::new()));
        }
        lines.extend(wrapped(first.remedy, width, if is_roomy { 2 } else { 0 }, FAINT));
    }
    let style = first.map_or(GOOD, |first| if first.is_fatal() { ALARM } else { WARNING });
    let mut right = Vec::from_iter(own_share_text(analysis));
    if analysis.findings.len() > 1 && title.width() + 18 <= width {
        right.push(format!("{} more: press {IDLE}", analysis.findings.len() - 1));
    }
    let panel = take_top(area, (1 + lines.len()).min(usize::from(area.height / 3)));
    Panel::new(title).styled(style).right(right.join("   ")).draw_with(frame, panel, lines);
    drawn.on_click(panel, Click::Action(Action::Show(IDLE)));
}

/// The verdict has the form `Title: sentence`. A finding about time has its line and its stake apart, so it needs no sentence
/// if the stake fits into a title of `width` columns.
fn title_and_sentence(analysis: &Analysis, width: usize) -> (String, String) {
    let (title, rest) = analysis.verdict.split_once(": ").unwrap_or(("Verdict", &analysis.verdict));
    match analysis.findings.first() {
        Some(first @ Finding { at_stake_percent: Some(_), .. }) if !first.is_fatal() => {
            let with_stake = format!("{}: {}", first.title, rest.trim_end_matches('.'));
            if with_stake.width() <= width {
                (with_stake, String::new())
            } else {
                (first.title.clone(), rest.into())
            }
        }
        _ => (title.into(), rest.into()),
    }
}

/// The last of the `most` lines has the end of the text, which is where a verdict names its line.
fn wrapped(text: &str, width: usize, most: usize, style: Style) -> Vec<Line<'static>> {
    let mut lines = if text.is_empty() || most == 0 { Vec::new() } else { wrap(text, width) };
    if lines.len() > most {
        let rest = lines.split_off(most - 1).concat();
        lines.push(format::fit(&rest, width));
    }
    lines.into_iter().map(|line| Span::styled(line, style).into()).collect()
}

/// Returns a text such as `rocmtop ~12% of the run`, if our own share is worth the room.
fn own_share_text(analysis: &Analysis) -> Option<String> {
    let share = analysis.own_share.as_ref()?;
    let percent = share.percent.filter(|&percent| percent >= MIN_OWN_PERCENT)?;
    Some(format!("rocmtop {}{percent:.0}% of the run", if share.is_lower_bound { '≥' } else { '~' }))
}
