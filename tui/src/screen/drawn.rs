//! What drawing a frame leaves behind, for the next key, click or frame.

use std::sync::Arc;

use foldhash::HashMap;
use ratatui::layout::{Position, Rect};
use rocmtop_recorder::abbreviate;

use super::keys::Action;
use super::model::table::Column;

/// What a click on a part of the screen means.
#[derive(Clone, Debug, PartialEq)]
pub enum Click {
    /// It does the same as a key.
    Action(Action),
    /// It sorts the table by this column.
    Sort(Column),
    /// It selects the table's row of this name.
    Row(Arc<str>),
    /// It selects this line of a list.
    Line(usize),
    /// The view gives this number its own meaning, in [`super::view::View::click`].
    Own(usize),
}

#[derive(Default)]
pub struct Drawn {
    clicks: Vec<(Rect, Click)>,
    /// The last line that the view can scroll to or select.
    pub last_line: usize,
    /// The last line that the help can scroll to.
    pub last_help_line: usize,
    pub short_names: ShortNames,
    /// The kernels that the table has shown.
    pub kernels: Vec<Arc<str>>,
}

impl Drawn {
    pub fn begin_frame(&mut self) {
        self.clicks.clear();
        self.kernels.clear();
    }

    /// Makes `area` clickable. Where areas overlap, the later one counts.
    pub fn on_click(&mut self, area: Rect, click: Click) {
        self.clicks.push((area, click));
    }

    pub fn click_at(&self, position: Position) -> Option<&(Rect, Click)> {
        self.clicks.iter().rfind(|(area, _)| area.contains(position))
    }
}

/// A cache of abbreviated kernel names, which are costly to work out.
#[derive(Default)]
pub struct ShortNames {
    width: usize,
    names: HashMap<Arc<str>, String>,
}

impl ShortNames {
    /// Makes sure that each of `shown` has a name of at most `width` columns. `peers` returns all names that
    /// should be told apart from each other.
    pub fn prepare<'a>(
        &mut self,
        mut shown: impl Iterator<Item = &'a Arc<str>>,
        width: usize,
        peers: impl FnOnce() -> Vec<Arc<str>>,
    ) {
        if width == self.width && shown.all(|name| self.names.contains_key(name)) {
            return;
        }
        let peers = peers();
        let short = abbreviate::apart(&peers, width);
        self.names = peers.into_iter().zip(short).collect();
        self.width = width;
    }

    pub fn get<'a>(&'a self, name: &'a str) -> &'a str {
        self.names.get(name).map_or(name, String::as_str)
    }
}
