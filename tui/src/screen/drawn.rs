//! What drawing leaves behind, for the next key, click or frame.

use std::sync::Arc;

use foldhash::HashMap;
use ratatui::layout::{Position, Rect};
use rocmtop_recorder::abbreviate;

use super::keys::Action;
use super::rows::Column;

#[derive(Clone, Debug, PartialEq)]
pub enum Click {
    Key(Action),
    Sort(Column),
    Row(Arc<str>),
    /// Of a list that has a selection.
    Line(usize),
    /// A row of the timeline. The area is that of its bars.
    Lane(usize),
}

#[derive(Default)]
pub struct Drawn {
    targets: Vec<(Rect, Click)>,
    /// The last line that the view can scroll to or select.
    pub last_line: usize,
    /// The process of each line of the machine's list, if it can be picked.
    pub pids: Vec<Option<u32>>,
    room: usize,
    names: HashMap<Arc<str>, String>,
}

impl Drawn {
    pub fn begin_frame(&mut self) {
        self.targets.clear();
        self.pids.clear();
    }

    pub fn offer(&mut self, area: Rect, click: Click) {
        self.targets.push((area, click));
    }

    pub fn at(&self, position: Position) -> Option<&(Rect, Click)> {
        self.targets.iter().rfind(|(area, _)| area.contains(position))
    }

    /// Makes sure that each of `shown` has a short name. `among` gives those from which it should differ.
    pub fn shorten<'a>(
        &mut self,
        mut shown: impl Iterator<Item = &'a Arc<str>>,
        room: usize,
        among: impl FnOnce() -> Vec<Arc<str>>,
    ) {
        if room != self.room || !shown.all(|name| self.names.contains_key(name)) {
            let among = among();
            let short = abbreviate::apart(&among, room);
            (self.room, self.names) = (room, among.into_iter().zip(short).collect());
        }
    }

    pub fn short<'a>(&'a self, name: &'a str) -> &'a str {
        self.names.get(name).map_or(name, String::as_str)
    }
}
