//! One bar of where a step's time goes: to each kind of kernel, and to each cause of idle time.

use ratatui::Frame;
use ratatui::layout::Rect;
use rocmtop_recorder::report::{IdleCause, Summary, TimeSplit, cause_text};

use crate::screen::drawn::{Click, Drawn};
use crate::screen::keys::Action;
use crate::screen::view::{IDLE, Scene};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, time};
use crate::screen::widgets::meters::{Segment, stacked_bar};
use crate::screen::widgets::panel::{Panel, take_top};

const LONGEST_CAUSE: usize = 32;
/// A cause that has less than this share is summed with the others of its kind.
const MIN_DETAIL_SHARE: f64 = 0.03;

/// Draws the panel at the top of `area`, which keeps the rest.
pub fn draw_above(frame: &mut Frame<'_>, area: &mut Rect, scene: Scene<'_>, drawn: &mut Drawn) {
    let Some(split) = &scene.context.analysis.time_split else { return };
    let mut lines = Vec::from(stacked_bar(&segments(split), Panel::inside(*area).width.into()));
    lines.retain(|line| line.width() > 0);
    let panel = take_top(area, (1 + lines.len()).min(usize::from(area.height / 3)));
    titles(split, &scene.figures.summary).draw_with(frame, panel, lines);
    drawn.on_click(panel, Click::Action(Action::Show(IDLE)));
}

fn titles(split: &TimeSplit, summary: &Summary) -> Panel {
    let steady = summary.steady.as_ref().filter(|_| split.is_of_steps);
    match steady {
        _ if split.idle.is_none() => Panel::new("Where the kernels' time goes").note("idle time is unknown"),
        Some(steady) => {
            let noun = if steady.decoding.is_some() { "token" } else { "step" };
            let start_up = format!(" after {} of start-up", time(steady.from_ns));
            let start_up = if steady.was_attached_late { "" } else { &start_up };
            Panel::new(format!("Where a {noun} of {} goes", time(steady.step_ns)))
                .note(format!("{} steady {noun}s{start_up}", steady.steps))
        }
        None => Panel::new("Where the whole run's time goes"),
    }
}

fn segments(split: &TimeSplit) -> Vec<Segment> {
    let share = |ns: u64| ns as f64 / split.span_ns.max(1) as f64;
    let mut segments = Vec::from_iter(split.kinds.iter().map(|kind| Segment {
        name: if &*kind.name == "other" { "other kernels".into() } else { kind.name.to_string() },
        share: share(kind.total_ns),
        colour: colours::of_kind(&kind.name),
        is_idle: false,
    }));
    for IdleCause { cause, detail, total_ns } in split.idle.iter().flatten() {
        let detail = detail.as_deref().filter(|_| share(*total_ns) >= MIN_DETAIL_SHARE);
        let name = format!(
            "idle: {}",
            format::fit(&cause_text(cause, detail).replacen(": ", ", ", 1), LONGEST_CAUSE)
        );
        match segments.iter_mut().find(|known| known.name == name) {
            Some(known) => known.share += share(*total_ns),
            None => segments.push(Segment {
                name,
                share: share(*total_ns),
                colour: colours::of_cause(cause),
                is_idle: true,
            }),
        }
    }
    segments
}
