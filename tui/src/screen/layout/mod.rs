//! Lays out a whole frame: the header, the tab bar, the view, the bottom lines, and any dialog on top.

mod bars;
mod dialogs;
mod tabs;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::controller::Controller;
use super::drawn::Drawn;
use super::model::context::Context;
use super::model::figures::Figures;
use super::panels;
use super::ui_state::Mode;
use super::view::Scene;
use super::widgets::lines::wrap;
use super::widgets::panel::{Panel, take_top};
use super::widgets::style::WARNING;

/// A terminal with fewer lines than this has no tab bar.
const MIN_HEIGHT_FOR_TABS: u16 = 12;

pub fn draw(
    frame: &mut Frame<'_>,
    controller: &Controller,
    figures: &Figures,
    context: &Context,
    drawn: &mut Drawn,
) {
    drawn.begin_frame();
    let view = controller.view();
    let scene = Scene { ui: &controller.ui, figures, context };
    let has_warning =
        !figures.summary.warnings.is_empty() && !view.lists_warnings() && context.why_no_data.is_none();
    let has_tabs = frame.area().height >= MIN_HEIGHT_FOR_TABS;
    let [top, tab_bar, body, _bottom_edge, warning, bottom] = Layout::vertical([
        Length(1),
        Length(has_tabs.into()),
        Fill(1),
        Length(1),
        Length(has_warning.into()),
        Length(1),
    ])
    .areas(frame.area());
    bars::draw_header(frame, top, scene);
    tabs::draw(frame, tab_bar, &controller.listed(figures, context), controller.entry().key, drawn);
    bars::draw_warning(frame, warning, figures);
    bars::draw_footer(frame, bottom, view, scene, drawn);

    match &context.why_no_data {
        Some(reason) if !view.works_without_probes() => draw_no_data(frame, body, reason, context),
        _ => view.draw(frame, body, scene, drawn),
    }
    match controller.ui.mode {
        Mode::Help(scroll) => dialogs::draw_help(frame, controller.entry(), figures.vendor, scroll, drawn),
        Mode::AskingToQuit => dialogs::draw_quit_question(frame),
        Mode::AskingToInject(pid) => dialogs::draw_injection_question(frame, pid),
        _ => {}
    }
}

/// Explains why there is nothing to show, above the program's output.
fn draw_no_data(frame: &mut Frame<'_>, mut area: Rect, reason: &str, context: &Context) {
    let (title, text) = if context.is_starting {
        ("Starting", format!("So far, {reason}. Figures come with the program's first call to a GPU."))
    } else {
        ("Nothing has arrived", format!("Why: {reason}."))
    };
    let lines = wrap(&text, Panel::inside(area).width.into());
    let height = if context.has_output() { 1 + lines.len() } else { usize::MAX };
    let style = if context.is_starting { Style::new() } else { WARNING };
    Panel::new(title).styled(style).draw_with(
        frame,
        take_top(&mut area, height),
        lines.into_iter().map(Line::raw),
    );
    panels::output::draw_tail(frame, area, context);
}
