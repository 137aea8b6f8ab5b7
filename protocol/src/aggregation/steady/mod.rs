//! Finds a process's steps without markers, and keeps the stats of its steady state. `docs/steady.md` has the rules.
//!
//! While it searches, it keeps the latest events. Once their backlog is full and has steps, it drops them, watches for the
//! kernel that starts a step, and adds each round's stats to those of the steady state.

pub mod backlog;
mod counter;
mod dispatch;
mod hints;
mod loops;
mod pattern;
pub mod phase;
mod search;

use self::dispatch::Dispatch;
use self::hints::Hints;
use self::phase::{Phase, StretchRef};
use self::search::{Replay, Search};
use crate::model::definition::Definition;
use crate::model::event::{ApiCall, Event, Kernel};
use crate::model::interval::Interval;
use crate::model::steady::SteadyState;

/// A search gives up at this many kernels, so a step may have a third as many.
const MOST_LOGGED: usize = 1 << 18;
/// After a search has failed, the next starts after this many kernels, so that searching costs little.
const REST: usize = 16 * MOST_LOGGED;
/// No more kernels or waits than this wait for the watermark.
const MOST_UNSETTLED: usize = 1 << 16;
const REPORT_EVERY_NS: u64 = 1_000_000_000;
/// A report has all stats of the steady state, so the next one waits this much longer for each row of those.
const REPORT_NS_PER_KERNEL: u64 = 2_000_000;
const REPORT_NS_PER_STACK: u64 = 500_000;

pub struct SteadyTracker {
    hints: Hints,
    /// These two have the kernels that the watermark has not passed, and the ends of the waits around them.
    unsettled: Vec<Dispatch>,
    waits: Vec<u64>,
    last_correlation: u64,
    search: Option<Search>,
    /// This many kernels must come before another search.
    rest: usize,
    backlog_kernels: usize,
    /// The heaviest phase so far, and the latest.
    phases: Vec<Phase>,
    /// This is `None` until the first watermark.
    next_report: Option<u64>,
    has_news: bool,
    has_ended: bool,
}

impl SteadyTracker {
    /// No event counts before `time`.
    pub fn since(time: u64) -> Self {
        Self {
            hints: Hints::default(),
            unsettled: Vec::new(),
            waits: Vec::new(),
            last_correlation: 0,
            search: Some(Search::since(time)),
            rest: 0,
            backlog_kernels: backlog::KERNELS,
            phases: Vec::new(),
            next_report: None,
            has_news: false,
            has_ended: false,
        }
    }

    /// Returns a tracker that never looks for steps.
    pub fn ended() -> Self {
        Self { search: None, has_ended: true, ..Self::since(0) }
    }

    pub fn define(&mut self, definition: &Definition) {
        self.hints.define(definition);
    }

    pub fn report_only_at_end(&mut self) {
        self.next_report = Some(u64::MAX);
    }

    /// A profiler's trace often has just a few long steps, and no program is short of the memory for them.
    pub fn keep_more_events(&mut self) {
        self.backlog_kernels = 4 * backlog::KERNELS;
    }

    #[inline(always)]
    pub fn add_kernel(&mut self, kernel: &Kernel, correlation: u64, time: Interval) {
        if self.has_ended {
            return;
        }
        let begins_launch =
            std::mem::replace(&mut self.last_correlation, correlation) != correlation || correlation == 0;
        let (symbol, gpu) = (kernel.symbol, kernel.gpu as u16);
        self.unsettled.push(Dispatch { time, symbol, gpu, begins_launch, follows_wait: false });
        if let Some(search) = &mut self.search {
            search.backlog.kernels.push(*kernel);
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self, call: &ApiCall) {
        if self.hints.waits(call.function) && !self.has_ended {
            self.waits.push(call.time.end);
        }
        if let Some(search) = &mut self.search {
            search.backlog.calls.push(*call);
        }
    }

    pub fn add_other(&mut self, event: &Event) {
        if let Some(search) = &mut self.search {
            search.backlog.add_other(event);
        }
    }

    /// The gaps of the next round that are longer than this are needed.
    pub fn least_worst_ns(&self) -> u64 {
        self.phases.iter().map(Phase::least_worst_ns).min().unwrap_or(u64::MAX)
    }

    /// Sorts the kernels, and returns how many of them are final. Those are told whether they follow a wait.
    fn settle(&mut self, watermark: u64) -> usize {
        if !self.unsettled.is_sorted_by_key(|dispatch| dispatch.time.start) {
            self.unsettled.sort_by_key(|dispatch| dispatch.time.start);
        }
        let passed = self.unsettled.partition_point(|dispatch| dispatch.time.start < watermark);
        let count =
            if self.unsettled.len() - passed > MOST_UNSETTLED { self.unsettled.len() } else { passed };
        self.waits.sort_unstable();
        let mut rest = &mut self.unsettled[..count];
        let mut used = 0;
        for &end in &self.waits {
            let before = rest.iter().take_while(|dispatch| dispatch.time.start < end).count();
            rest = &mut rest[before..];
            let Some(next) = rest.first_mut() else { break };
            next.follows_wait = true;
            used += 1;
        }
        self.waits.drain(..used.max(self.waits.len().saturating_sub(MOST_UNSETTLED)));
        count
    }

    /// Returns the steady state so far, if a report is due. The watermark is `u64::MAX` if no more events will come.
    pub fn end_round(
        &mut self,
        round: StretchRef<'_>,
        watermark: u64,
        replay: Replay<'_>,
    ) -> Option<SteadyState> {
        if self.has_ended {
            return None;
        }
        let count = self.settle(watermark);
        let settled = &self.unsettled[..count];
        self.has_news |= count > 0;
        self.rest = self.rest.saturating_sub(count);
        for phase in &mut self.phases {
            phase.add_round(settled, round);
        }
        match &mut self.search {
            _ if self.phases.iter().any(|phase| !phase.steps.is_lost()) => self.search = None,
            Some(search) => search.log.extend_from_slice(settled),
            None if self.rest == 0 => {
                let latest = self.unsettled.iter().map(|dispatch| dispatch.time.end).max();
                self.search = latest.map(Search::since);
            }
            None => {}
        }
        self.unsettled.drain(..count);
        if watermark == u64::MAX {
            let state = self.state(replay, true);
            *self = Self::ended();
            return Some(state);
        }
        self.decide(replay);
        if watermark == 0
            || watermark < *self.next_report.get_or_insert(watermark.saturating_add(REPORT_EVERY_NS))
        {
            return None;
        }
        let state = std::mem::take(&mut self.has_news).then(|| self.state(replay, false))?;
        let stacks = state.tallies.stacks.as_ref().map_or(0, |stacks| stacks.charges.len());
        let wait_ns =
            state.tallies.kernels.len() as u64 * REPORT_NS_PER_KERNEL + stacks as u64 * REPORT_NS_PER_STACK;
        self.next_report = Some(watermark.saturating_add(REPORT_EVERY_NS.max(wait_ns)));
        Some(state)
    }

    /// Ends the search if its backlog is full and it has steps.
    fn decide(&mut self, replay: Replay<'_>) {
        let Some(search) = self.search.as_mut().filter(|search| search.backlog.is_full(self.backlog_kernels))
        else {
            return;
        };
        let logged = search.log.len();
        if logged > search.failed_at * 2 || logged >= MOST_LOGGED {
            if let Some(mut phase) = search.find(&self.hints, replay) {
                let rest = Interval::new(phase.steps.end.max(phase.start), u64::MAX);
                phase.since = replay(&search.backlog, rest);
                self.phases.sort_by(|a, b| b.steps.weight().total_cmp(&a.steps.weight()));
                self.phases.truncate(1);
                self.phases.push(phase);
                self.search = None;
                return;
            }
            search.failed_at = logged;
        }
        search.backlog.make_room(self.backlog_kernels);
        if logged >= MOST_LOGGED {
            self.search = None;
            self.rest = REST;
        }
    }

    fn state(&mut self, replay: Replay<'_>, is_last: bool) -> SteadyState {
        if let Some(search) = &mut self.search {
            // A search takes longer as its log grows, so it is repeated less often.
            let (logged, sought_at) = (search.log.len(), search.provisional.0);
            if is_last || logged < backlog::KERNELS / 4 || logged > sought_at + sought_at / 16 {
                search.provisional = (logged, search.find(&self.hints, replay));
            }
        }
        let all = self.phases.iter().chain(self.search.iter().flat_map(|search| &search.provisional.1));
        all.max_by(|a, b| a.steps.weight().total_cmp(&b.steps.weight())).map(Phase::state).unwrap_or_default()
    }
}
