//! The panel at the top of several views: each GPU's meters, and how busy it has been. The more GPUs there are, the less
//! room each gets: a panel, a row, or one symbol.

mod large;
mod readings;
mod rows;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::StepsReport;

use self::readings::Readings;
use crate::screen::view::Scene;
use crate::screen::widgets::format::{or_unknown, time};
use crate::screen::widgets::panel::{Panel, take_top};
use crate::screen::widgets::style::{FAINT, ROOMY};

/// A GPU's own panel has its edge and three meters.
const MIN_LARGE_HEIGHT: usize = 4;
const MAX_LARGE_HEIGHT: usize = 6;
/// Beyond this many lines, the panel leaves the rest of a view too little.
const MIN_BUDGET: usize = 5;

/// Draws the panel at the top of `area`, which keeps the rest.
pub fn draw_above(frame: &mut Frame<'_>, area: &mut Rect, Scene { figures, context, .. }: Scene<'_>) {
    let gpus = Readings::all(figures, &context.machines);
    let height = usize::from(area.height);
    let budget = (height / 4).max(MIN_BUDGET).min(height / 2);
    if gpus.is_empty() {
        let text = Line::styled("The runtime has started, and no GPU is in use yet.", FAINT);
        Panel::new("GPUs").draw_with(frame, take_top(area, budget.min(2)), [text]);
    } else if let each @ MIN_LARGE_HEIGHT.. = budget / gpus.len() {
        let each = each.min(if area.height >= ROOMY { MAX_LARGE_HEIGHT } else { MIN_LARGE_HEIGHT });
        gpus.iter().for_each(|gpu| large::draw(frame, take_top(area, each), gpu));
    } else {
        rows::draw_above(frame, area, &gpus, budget);
    }
    if let Some(steps) = &figures.summary.steps {
        Panel::new(format!("Steps {}", steps.count)).draw_with(frame, take_top(area, 2), [steps_line(steps)]);
    }
}

/// The line that `--step` adds. It covers the whole run.
fn steps_line(steps: &StepsReport) -> Line<'static> {
    let figures = [
        ("last", steps.each.last().map(|step| step.duration_ns)),
        ("mean", steps.mean_ns),
        ("max", steps.max_ns),
        ("kernels", steps.kernel_ns.checked_div(steps.count)),
        ("idle", steps.idle_ns.checked_div(steps.count)),
    ];
    let spans = |(label, ns)| [Span::styled(label, FAINT), Span::raw(format!(" {}  ", or_unknown(ns, time)))];
    Line::from_iter(figures.into_iter().flat_map(spans))
}
