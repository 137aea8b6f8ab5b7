//! A view that is just one table, under the GPUs' panel.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::gpus;
use super::table::{self, Table};
use crate::screen::drawn::Drawn;
use crate::screen::keys::{Action, Binding};
use crate::screen::ui_state::UiState;
use crate::screen::view::{Effect, Reply, Scene, Shown, View};

/// A type that implements this is a [`View`].
pub trait TableView {
    const TABLE: Table;
}

impl<T: TableView> View for T {
    fn draw(&self, frame: &mut Frame<'_>, mut area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        gpus::draw_above(frame, &mut area, scene);
        T::TABLE.draw(frame, area, &T::TABLE.visible_rows(scene.ui, scene.figures), scene, drawn);
    }

    fn keys(&self) -> &'static [Binding] {
        table::KEYS
    }

    fn hints(&self) -> Vec<Binding> {
        table::HINTS.into()
    }

    fn act(&mut self, action: Action, ui: &mut UiState, shown: Shown<'_>) -> Reply {
        T::TABLE.act(action, ui, shown.figures)
    }

    fn open(&mut self, ui: &mut UiState) -> Option<Effect> {
        T::TABLE.open(ui);
        None
    }
}
