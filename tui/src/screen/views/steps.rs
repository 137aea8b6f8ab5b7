//! The Steps view, which `--step` adds: the slowest and the latest steps, and the kernels of a mean step. It
//! covers the whole run.

use ratatui::Frame;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::Rect;
use ratatui::text::Line;
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::{StepRow, StepsReport};

use crate::screen::drawn::Drawn;
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::panels::gpus;
use crate::screen::view::{Availability, Scene, View};
use crate::screen::widgets::format::{self, time};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::panel::{Panel, side_by_side, take_top};

#[derive(Default)]
pub struct Steps;

impl View for Steps {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        gpus::draw_above(frame, &mut area, scene);
        let Some(steps) = &scene.figures.summary.steps else { return };
        let lists_height = usize::from(area.height / 2).min(steps.slowest.len() + 1);
        let lists = side_by_side(take_top(&mut area, lists_height), [Fill(1); 2]);
        draw_steps(frame, lists[0], "Slowest", steps.slowest.iter());
        draw_steps(frame, lists[1], "Latest", steps.each.iter().rev());
        draw_kernels(frame, area, steps, scene.ui.scroll);
        drawn.last_line = steps.kernels.len().saturating_sub(1);
    }

    fn availability(&self, figures: &Figures, _: &Context) -> Availability {
        Availability::listed_if(figures.summary.steps.is_some())
    }
}

fn draw_steps<'a>(frame: &mut Frame<'_>, area: Rect, title: &str, steps: impl Iterator<Item = &'a StepRow>) {
    let columns = |[at, time, kernels, idle]: [String; 4]| format!("{at:>6}{time:>7}{kernels:>8}{idle:>7}");
    let lines = steps.map(|step| {
        let numbers = columns([step.start_ns, step.duration_ns, step.kernel_ns, step.idle_ns].map(time));
        Line::raw(spread(&format!("#{}", step.number), &numbers, Panel::inside(area).width))
    });
    let titles = columns(["At", "Time", "Kernels", "Idle"].map(Into::into));
    Panel::new(title).right(titles).draw_with(frame, area, lines);
}

fn draw_kernels(frame: &mut Frame<'_>, area: Rect, steps: &StepsReport, scroll: usize) {
    let per_step = |sum: u64| sum as f64 / steps.count as f64;
    let lines = steps.kernels.iter().skip(scroll).map(|kernel| {
        let numbers = format!(
            "{:>8}{:>8}",
            format::count(per_step(kernel.calls)),
            format::duration(per_step(kernel.total_ns))
        );
        let name = abbreviate::alone(
            &kernel.name,
            usize::from(Panel::inside(area).width).saturating_sub(numbers.len()),
        );
        Line::raw(spread(&name, &numbers, Panel::inside(area).width))
    });
    Panel::new("Kernels in a mean step").right("   Calls    Time").draw_with(frame, area, lines);
}
