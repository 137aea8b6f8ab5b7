//! The box under a flame graph, which tells all about the selected frame.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};
use rocmtop_protocol::{Frame as StackFrame, FrameKind};
use rocmtop_recorder::frames::{inputs_text, is_own, module_class};
use rocmtop_recorder::report::percent;
use rocmtop_recorder::text::{printable, short_name};
use unicode_width::UnicodeWidthStr;

use super::flame_cursor::Flame;
use crate::screen::model::code::Weight;
use crate::screen::model::code::graph::{Item, Node};
use crate::screen::model::context::Context;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::style::FAINT;

pub fn draw(frame: &mut Frame<'_>, area: Rect, flame: Flame<'_>, node: Node, context: &Context) {
    let Flame { graph, weight } = flame;
    let item = graph.item(node);
    let share = or_unknown(percent(flame.ns(node), flame.ns(graph.root())), format::percent);
    let time = format::estimate(flame.ns(node), graph.is_estimated(node, weight));
    let figures = format!("{time}, {share} of {}", weight.name());
    let name = match item {
        None => "all".into(),
        Some(Item::Frame(frame)) => frame.function.clone().unwrap_or("?".into()),
        Some(Item::Kernel(name)) => short_name(name),
        Some(item) => item.label(),
    };
    let title = format::fit(&name, usize::from(area.width).saturating_sub(figures.width() + 6));

    let width = usize::from(area.width).saturating_sub(4);
    let mut lines = vec![Line::styled(format::fit(&facts(flame, node), width), FAINT)];
    match item {
        Some(Item::Kernel(name)) => lines.push(printable(name).into_owned().into()),
        Some(Item::Frame(frame)) => {
            // A name that the title cuts takes the place of the facts, so that the line and its text stay in sight.
            if title != printable(&name) {
                lines = vec![printable(&name).into_owned().into()];
            }
            lines.extend(whereabouts(frame, width, context));
        }
        _ => {}
    }

    let inside = Panel::new(title).right(figures).draw(frame, area);
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), inside);
}

fn description(item: &Item) -> &'static str {
    match item {
        Item::Frame(frame) => match frame.kind {
            FrameKind::Python if module_class(frame).is_some() => "nn.Module",
            FrameKind::Python if is_own(frame) => "Python",
            FrameKind::Python => "Python, in a library",
            FrameKind::Native if is_own(frame) => "native code",
            FrameKind::Native => "native code, in a library",
            FrameKind::Operator => "operator",
            FrameKind::State if frame.is_state(StackFrame::BACKWARD) => "the backward pass of the line above",
            FrameKind::State if frame.is_state(StackFrame::GRAPH) => "launched above, captured below",
            FrameKind::State if frame.is_state(StackFrame::MISSING) => "frames that were not read or kept",
            FrameKind::State => "the thread's state",
        },
        Item::Kernel(_) => "kernel",
        Item::Call(_) => "call of the GPU's runtime",
        Item::Launch => "calls that launch kernels",
        Item::NoStack => "time for which no stack was taken",
    }
}

/// Says what the node is, and gives the figures that the title has no room for.
fn facts(flame: Flame<'_>, node: Node) -> String {
    let Flame { graph, weight } = flame;
    let mut facts = vec![graph.item(node).map_or("the whole run", description).to_owned()];
    let is_estimated = graph.is_estimated(node, weight);
    let below_ns = flame.children(node).into_iter().map(|child| flame.ns(child)).fold(0, u64::saturating_add);
    let own_ns = flame.ns(node).saturating_sub(below_ns);
    if weight == Weight::Gpu {
        let kernels = graph.kernels(node);
        let about = if is_estimated { "~" } else { "" };
        facts.push(format!(
            "{about}{} {}",
            format::count(kernels as f64),
            if kernels == 1 { "launch" } else { "launches" }
        ));
    } else if own_ns > 0 && below_ns > 0 {
        facts.push(format!("{} in itself", format::estimate(own_ns, is_estimated)));
    }
    let other = weight.other();
    if let ns @ 1.. = graph.ns(node, other) {
        facts.push(format!("{} of {}", format::estimate(ns, graph.is_estimated(node, other)), other.name()));
    }
    facts.join("; ")
}

/// The frame's file and line with their text, or an operator's inputs.
fn whereabouts(frame: &StackFrame, width: usize, context: &Context) -> Vec<Line<'static>> {
    let plain = |text: &str| Line::raw(format::fit(text, width));
    match (&frame.file, frame.line, &frame.library) {
        _ if frame.kind == FrameKind::Operator => match inputs_text(&frame.inputs) {
            shapes if shapes.is_empty() => vec![Line::styled(how_to_get_shapes(context), FAINT)],
            shapes => vec![printable(&shapes).into_owned().into()],
        },
        (Some(file), Some(line), _) => {
            let text = match context.source_line(frame) {
                Some(text) => format::fit_start(&format!("  {text}"), width).bold().into(),
                None => Line::styled("  its text cannot be read on this machine", FAINT),
            };
            vec![plain(&format!("{file}:{line}")), text]
        }
        (Some(file), None, _) => vec![plain(file)],
        (None, _, Some(library)) if is_own(frame) => {
            vec![plain(library), Line::styled("  its line is unknown; that takes a build with -g", FAINT)]
        }
        (None, _, Some(library)) => vec![plain(library)],
        (None, _, None) => Vec::new(),
    }
}

pub fn how_to_get_shapes(context: &Context) -> &'static str {
    if context.can_record {
        "Press o to take operators with their shapes, or launch with --operators."
    } else {
        "A run that is launched with --operators has all operators' shapes."
    }
}
