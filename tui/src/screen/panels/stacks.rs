//! Shows single stacks: on one line, or with a line for each frame.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::frames::{Frames, is_own, label};
use rocmtop_recorder::text::printable;
use unicode_width::UnicodeWidthStr;

use crate::screen::model::context::Context;
use crate::screen::widgets::format;
use crate::screen::widgets::style::FAINT;

/// Joins names from the outermost to the innermost, and leaves out the outer ones that do not fit.
pub fn chain(mut names: Vec<String>, width: usize) -> String {
    const CUT: &str = "… > ";
    let mut text = format::fit(&names.pop().unwrap_or_default(), width);
    while let Some(name) = names.pop() {
        let longer = format!("{} > {text}", printable(&name));
        if longer.width() + if names.is_empty() { 0 } else { CUT.width() } > width {
            return if CUT.width() + text.width() <= width { format!("{CUT}{text}") } else { text };
        }
        text = longer;
    }
    text
}

/// The user's own frames down to the line to change, and what that was doing.
pub fn on_one_line(frames: &Frames, width: usize) -> Option<String> {
    let callers = frames[..frames.own_line().unwrap_or(0)].iter().filter(|frame| is_own(frame));
    Some(chain(callers.map(|frame| label(frame)).chain([frames.brief()?]).collect(), width))
}

/// Gives the line to change, and then its text if there is room and its file can be read.
pub fn line_to_change(frames: &Frames, width: usize, context: &Context) -> Option<Line<'static>> {
    let place = format::fit(&frames.line_and_caller()?, width);
    let room = width.saturating_sub(place.width() + 2);
    let text = context.source_line(&frames[frames.own_line()?]).map(|text| format::fit_start(&text, room));
    Some(Line::from(vec![Span::raw(place), format!("  {}", text.unwrap_or_default()).bold()]))
}

/// Lists a stack in at most `height` lines, the innermost frame first and the user's own with their source text.
pub fn listed(
    frames: &Frames,
    has_libraries: bool,
    (width, height): (usize, usize),
    context: &Context,
) -> Vec<Line<'static>> {
    let mut shown = if has_libraries { frames.to_vec() } else { frames.without_libraries().to_vec() };
    // The innermost frame says what a thread that hangs is waiting for.
    if shown.last() != frames.last() {
        shown.extend(frames.last().cloned());
    }
    let count = if shown.len() > height { height.saturating_sub(1).max(1) } else { shown.len() };
    let shown: Vec<_> =
        shown.iter().rev().take(count).map(|frame| (frame, format!("  {}", label(frame)))).collect();
    let own_labels = shown.iter().filter(|(frame, _)| is_own(frame)).map(|(_, label)| label.width());
    let label_width = own_labels.max().unwrap_or(0).min(width * 3 / 5);
    let mut lines = Vec::new();
    for (frame, label) in &shown {
        let text = context.source_line(frame).filter(|_| is_own(frame));
        let style = if is_own(frame) { Style::new() } else { FAINT };
        let label = format::fit(label, if text.is_some() { label_width } else { width });
        let gap = " ".repeat(label_width.saturating_sub(label.width()) + 2);
        let text =
            text.map(|text| (gap + &format::fit_start(&text, width.saturating_sub(label_width + 2))).dim());
        lines.push(Line::from_iter(std::iter::once(Span::styled(label, style)).chain(text)));
    }
    if frames.len() > count && lines.len() < height {
        let hint = if has_libraries { "" } else { "; u shows libraries" };
        lines.push(Line::styled(format!("  {count} of {} frames{hint}", frames.len()), FAINT));
    }
    lines
}
