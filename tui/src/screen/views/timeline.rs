//! The Timeline view: queues, copies and threads over time.

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action, Binding, key};
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::panels::timeline;
use crate::screen::panels::viewport::Viewport;
use crate::screen::ui_state::UiState;
use crate::screen::view::{Effect, Needs, Reply, Scene, Shown, View};
use crate::screen::widgets::lines::wrap;
use crate::screen::widgets::panel::Panel;
use crate::state::timeline::TimelineFetch;

const NEXT_EVENT: Action = Action::Own('.');
const PREVIOUS_EVENT: Action = Action::Own(',');
/// This many presses of an arrow key scroll by the screen's width.
const SCROLL_STEPS: u16 = 8;

const SCROLL: Binding = keys::SIDEWAYS.meaning("scroll", "scroll through time; also a click");
const ZOOM: Binding = keys::ZOOM.meaning("zoom", "zoom; also the wheel");
const EVENT: Binding = Binding {
    keys: &[(key('.'), NEXT_EVENT), (key(','), PREVIOUS_EVENT)],
    label: ", .",
    hint: "event",
    help: "the selected row's previous or next event",
};
const FETCH: Binding = keys::PAUSE.meaning("newer", "fetch a newer timeline");
const ROW: Binding = keys::MOVE.meaning("row", "select a row");
const WHOLE: Binding = keys::PERIOD.meaning("all", "show the whole timeline");

#[derive(Default)]
pub struct TimelineView {
    viewport: Viewport,
    /// The value of [`Context::timeline_fetches`] that the viewport belongs to.
    fetch: u64,
    /// Whether to jump to the worst gap as soon as the timeline is there.
    wants_worst_gap: bool,
}

impl View for TimelineView {
    fn draw(&self, frame: &mut Frame<'_>, area: Rect, Scene { context, .. }: Scene<'_>, drawn: &mut Drawn) {
        let excuse = match &context.timeline {
            TimelineFetch::Ready(ready) if !ready.rows.is_empty() => {
                // The timeline of a running program is a still picture.
                let label = if context.is_live && !context.is_over { "paused" } else { "" };
                timeline::draw(frame, area, ready, self.viewport, label, drawn);
                return;
            }
            TimelineFetch::Ready(_) => "No events. A killed process takes its flight recorder with it.",
            TimelineFetch::NotStarted => "No process has started yet.",
            TimelineFetch::Dumping(_) | TimelineFetch::Reading(_) => "Fetching the recent history…",
            TimelineFetch::Failed(reason) => reason,
        };
        let lines = wrap(excuse, Panel::inside(area).width.into());
        Panel::new("Timeline").draw_with(frame, area, lines.into_iter().map(Line::raw));
    }

    fn keys(&self) -> &'static [Binding] {
        &[SCROLL, ZOOM, EVENT, FETCH, ROW, WHOLE]
    }

    fn hints(&self) -> Vec<Binding> {
        vec![SCROLL, ZOOM, keys::NEXT_GAP, EVENT, FETCH, ROW]
    }

    fn act(&mut self, action: Action, _: &mut UiState, shown: Shown<'_>) -> Reply {
        let viewport = &mut self.viewport;
        match (action, shown.context.timeline.ready()) {
            (Action::Pause, _) => return Reply::Effect(Effect::FetchTimeline),
            (Action::WorstGap, _) => self.wants_worst_gap = true,
            (Action::Sideways(step), Some(timeline)) => {
                viewport.go_to(timeline, viewport.time_at(timeline, step as i32, SCROLL_STEPS))
            }
            (Action::Move(step), Some(timeline)) => viewport.select_row(timeline, step),
            (Action::ZoomIn, Some(timeline)) => viewport.zoom_in(timeline),
            (Action::ZoomOut, Some(timeline)) => viewport.zoom_out(timeline),
            (Action::NextGap(step), Some(timeline)) => viewport.go_to_gap(timeline, step),
            (NEXT_EVENT, Some(timeline)) => viewport.go_to_neighbour(timeline, true),
            (PREVIOUS_EVENT, Some(timeline)) => viewport.go_to_neighbour(timeline, false),
            (Action::SwitchPeriod, Some(_)) => viewport.show_all(),
            _ => return Reply::Unhandled,
        }
        Reply::Handled
    }

    fn wheel(&self, step: isize) -> Action {
        if step < 0 { Action::ZoomIn } else { Action::ZoomOut }
    }

    fn click(&mut self, row: usize, bars: Rect, position: Position, shown: Shown<'_>) {
        let Some(timeline) = shown.context.timeline.ready() else { return };
        // The distance is in half columns, so that the cursor lands in the middle of the clicked one.
        let distance = 2 * (i32::from(position.x - bars.x) - i32::from(bars.width / 2)) + 1;
        self.viewport
            .go_to(timeline, self.viewport.time_at(timeline, distance, bars.width.saturating_mul(2)));
        self.viewport.row = row;
    }

    fn open(&mut self, _: &mut UiState) -> Option<Effect> {
        Some(Effect::FetchTimeline)
    }

    fn update(&mut self, context: &Context) {
        if self.fetch != context.timeline_fetches {
            self.fetch = context.timeline_fetches;
            self.viewport = Viewport::default();
        }
        if self.wants_worst_gap
            && let Some(timeline) = context.timeline.ready()
        {
            self.wants_worst_gap = false;
            self.viewport.gap = None;
            self.viewport.go_to_gap(timeline, 0);
        }
    }

    fn needs(&self, _: &UiState, _: &Figures) -> Needs {
        Needs { timeline: true, ..Needs::default() }
    }
}
