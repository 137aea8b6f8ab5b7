//! Which part of the timeline is shown. The cursor is always in its middle.

use rocmtop_protocol::Interval;

use crate::state::timeline::{RowContent, Timeline, TimelineRow};

const NARROWEST_NS: u64 = 200;

/// The time that the screen covers.
#[derive(Clone, Copy)]
pub struct Extent {
    pub cursor: u64,
    pub width_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Viewport {
    /// This is `None` while the whole timeline is shown.
    zoomed: Option<Extent>,
    /// The selected row's index in [`Timeline::rows`].
    pub row: usize,
    /// The index in [`Timeline::gaps`] of the gap that was last jumped to.
    pub gap: Option<usize>,
}

impl Viewport {
    pub fn extent(self, timeline: &Timeline) -> Extent {
        let whole = timeline.period;
        self.zoomed.unwrap_or(Extent {
            cursor: whole.start + whole.duration() / 2,
            width_ns: whole.duration().max(NARROWEST_NS),
        })
    }

    /// The time that is `distance` from the cursor, where the screen's width has `parts` such units.
    pub fn time_at(self, timeline: &Timeline, distance: i32, parts: u16) -> u64 {
        let Extent { cursor, width_ns } = self.extent(timeline);
        let offset = i128::from(width_ns) * i128::from(distance) / i128::from(parts.max(1));
        (i128::from(cursor) + offset).clamp(0, u64::MAX.into()) as u64
    }

    pub fn go_to(&mut self, timeline: &Timeline, time: u64) {
        let cursor = time.clamp(timeline.period.start, timeline.period.end);
        self.zoomed = Some(Extent { cursor, ..self.extent(timeline) });
    }

    pub fn zoom_in(&mut self, timeline: &Timeline) {
        let Extent { cursor, width_ns } = self.extent(timeline);
        self.zoomed = Some(Extent { cursor, width_ns: (width_ns / 2).max(NARROWEST_NS) });
    }

    pub fn zoom_out(&mut self, timeline: &Timeline) {
        let Extent { cursor, width_ns } = self.extent(timeline);
        let width_ns = width_ns.saturating_mul(2);
        self.zoomed = (width_ns < timeline.period.duration()).then_some(Extent { cursor, width_ns });
    }

    pub fn show_all(&mut self) {
        self.zoomed = None;
    }

    /// Goes to the start of the selected row's next bar, or unless `forwards`, of its previous one.
    pub fn go_to_neighbour(&mut self, timeline: &Timeline, forwards: bool) {
        let cursor = self.extent(timeline).cursor;
        if let Some(bar) = timeline.rows.get(self.row).and_then(|row| row.lane.neighbour(cursor, forwards)) {
            self.go_to(timeline, bar.start);
        }
    }

    /// Goes to the worst gap the first time, and after that moves by `step` through the list of gaps. It
    /// selects the queue whose kernel ends the gap.
    pub fn go_to_gap(&mut self, timeline: &Timeline, step: isize) {
        let count = timeline.gaps.len().max(1) as isize;
        let index = self.gap.map_or(0, |index| (index as isize + step).rem_euclid(count) as usize);
        let Some(Interval { start, end }) = timeline.gaps.get(index).map(|gap| gap.time) else { return };
        let length = end - start;
        self.gap = Some(index);
        self.zoomed =
            Some(Extent { cursor: start + length / 2, width_ns: length.saturating_mul(2).max(NARROWEST_NS) });
        let ends_gap = |row: &TimelineRow| {
            row.content == RowContent::Kernels && row.lane.next_from(end).is_some_and(|bar| bar.start == end)
        };
        self.row = timeline.rows.iter().position(ends_gap).unwrap_or(self.row);
    }

    /// The indices of the rows that get a line: every queue's first, the selected one, and those with a bar
    /// in view.
    pub fn rows(self, timeline: &Timeline) -> Vec<usize> {
        let start = self.time_at(timeline, -1, 2);
        let end = self.time_at(timeline, 1, 2);
        let is_shown = |&index: &usize| {
            let row = &timeline.rows[index];
            index == self.row
                || (row.content == RowContent::Kernels && row.depth == 0)
                || row.lane.next_from(start).is_some_and(|bar| bar.start <= end)
        };
        (0..timeline.rows.len()).filter(is_shown).collect()
    }

    /// Moves the selection through those rows.
    pub fn select_row(&mut self, timeline: &Timeline, step: isize) {
        let rows = self.rows(timeline);
        let index = rows.partition_point(|&row| row < self.row).saturating_add_signed(step);
        self.row = rows.get(index).or(rows.last()).copied().unwrap_or(0);
    }
}
