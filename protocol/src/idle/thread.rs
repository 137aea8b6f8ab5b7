//! One thread's recent past: its calls, and its ranges.
//!
//! A range is reported when it ends, which may be hours after a gap inside it. A launch says which range was open,
//! but not since when. So the program's time before a range's first launch waits for that range's end, and all later
//! time in it is certain at once.

use foldhash::HashMap;

use super::spans::Spans;
use crate::{GpuIndex, Id, Interval, Range};

/// Past this many, time before a range's first launch counts as inside it.
const MAX_WAITING: usize = 4096;
/// Deeper than any probe nests, and ends the walk up a damaged file's loop.
const MAX_DEPTH: usize = 512;

pub type Parents = HashMap<Id, Id>;

/// A range that has not ended.
struct Open {
    range: Id,
    /// It was open by then.
    since: u64,
    waiting: Vec<(GpuIndex, Interval)>,
}

/// Where the thread was when it launched a kernel.
#[derive(Clone, Copy)]
pub struct Place {
    pub at: u64,
    pub range: Option<Id>,
}

#[derive(Default)]
pub struct Ranges {
    pub ended: Spans,
    last_ends: HashMap<Id, u64>,
    open: Vec<Open>,
}

#[derive(Default)]
pub struct Thread {
    pub calls: Spans,
    pub ranges: Ranges,
    /// What it did before this has been forgotten.
    pub known_from: u64,
    pub last_call_end: u64,
    pub last_end: u64,
}

impl Ranges {
    /// `charge` is told of earlier time that turns out to be inside a range.
    pub fn add(&mut self, range: &Range, parents: &Parents, charge: &mut impl FnMut(GpuIndex, Interval, Id)) {
        let &Range { range, time, .. } = range;
        self.ended.add_innermost(time, range);
        let last_end = self.last_ends.entry(range).or_default();
        *last_end = time.end.max(*last_end);
        let Some(place) = self.open.iter().position(|open| open.range == range && open.since <= time.end)
        else {
            return;
        };
        let Open { since, waiting, .. } = self.open.swap_remove(place);
        let outside = Place { at: since, range: parents.get(&range).copied() };
        for (gpu, part) in waiting {
            let begins = time.start.clamp(part.start, part.end);
            charge(gpu, Interval::new(begins, part.end), range);
            let before = Interval::new(part.start, begins);
            self.open_range_of(gpu, before, outside, parents).inspect(|&outer| charge(gpu, before, outer));
        }
    }

    /// Tells `charge` of the parts of `time`, which precedes `launch`, whose innermost range is known by now.
    #[inline]
    pub fn split(
        &mut self,
        gpu: GpuIndex,
        time: Interval,
        launch: Place,
        parents: &Parents,
        mut charge: impl FnMut(Interval, Id),
    ) {
        if launch.range.is_none() && self.ended.len() == 0 {
            return;
        }
        let mut ended = std::mem::take(&mut self.ended);
        ended.split(time, |part, range| {
            range.or_else(|| self.open_range_of(gpu, part, launch, parents)).inspect(|&id| charge(part, id));
        });
        self.ended = ended;
    }

    /// For time that no ended range covers. `None` if it is in no range, or must wait.
    fn open_range_of(
        &mut self,
        gpu: GpuIndex,
        part: Interval,
        launch: Place,
        parents: &Parents,
    ) -> Option<Id> {
        let outward = std::iter::successors(launch.range, |range| parents.get(range).copied());
        let is_open = |range: &Id| self.last_ends.get(range).is_none_or(|&end| end < launch.at);
        let range = outward.take(MAX_DEPTH).find(is_open).filter(|_| part.duration() > 0)?;
        let Some(open) = self.open.iter_mut().find(|open| open.range == range) else {
            if self.open.len() == MAX_DEPTH {
                return Some(range);
            }
            self.open.push(Open { range, since: launch.at, waiting: vec![(gpu, part)] });
            return None;
        };
        open.since = open.since.min(launch.at);
        if open.since <= part.start || open.waiting.len() == MAX_WAITING {
            return Some(range);
        }
        open.waiting.push((gpu, part));
        None
    }

    /// No more ranges will end.
    pub fn finish(&mut self, charge: &mut impl FnMut(GpuIndex, Interval, Id)) {
        for open in &mut self.open {
            open.waiting.drain(..).for_each(|(gpu, part)| charge(gpu, part, open.range));
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.open.is_empty()
    }
}
