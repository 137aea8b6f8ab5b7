//! What each process has begun and not finished, and which rank the others wait for.

use std::cmp::Reverse;
use std::sync::Arc;

use rocmtop_protocol::{GpuIndex, Interval, OpenOnThread, Running};
use serde::Serialize;

use crate::kinds::COLLECTIVE;
use crate::session::{Names, Process, Session};
use crate::text::printable;
use crate::units;

/// A collective that has been in flight for this long is probably waiting for somebody.
const STUCK_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct InFlight {
    pub gpu: GpuIndex,
    pub name: Arc<str>,
    pub age_ns: u64,
    /// If not, a barrier holds it back.
    pub running: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct OpenRow {
    pub thread: u32,
    pub call: Option<Arc<str>>,
    pub call_age_ns: Option<u64>,
    pub range: Option<Arc<str>>,
    pub range_age_ns: Option<u64>,
}

/// Safe to show.
impl std::fmt::Display for OpenRow {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inside = [("", &self.call, self.call_age_ns), ("range ", &self.range, self.range_age_ns)];
        let inside = inside.into_iter().filter_map(|(kind, name, age_ns)| {
            Some(format!("in {kind}{} for {}", printable(name.as_ref()?), units::time(age_ns?)))
        });
        write!(formatter, "thread {} {}", self.thread, inside.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Collectives {
    pub enqueued: u64,
    pub completed: u64,
    /// It has not enqueued the one in which another process is stuck.
    pub awaited: bool,
}

/// Oldest first.
pub(super) fn in_flight(names: &Names, process: &Process) -> Vec<InFlight> {
    let row = |&Running { gpu, symbol, since }: &Running, running: bool| InFlight {
        gpu: names.gpus[gpu as usize].1.index,
        name: names.kernels.get(symbol).clone(),
        age_ns: process.heard_at().saturating_sub(since),
        running,
    };
    let waiting = process.now.iter().flat_map(|now| &now.waiting).map(|kernel| row(kernel, false));
    let mut rows: Vec<_> = process.running().iter().map(|kernel| row(kernel, true)).chain(waiting).collect();
    rows.sort_by_key(|row| (Reverse(row.age_ns), row.gpu));
    rows
}

pub(super) fn open(names: &Names, process: &Process) -> Option<Vec<OpenRow>> {
    let age = |(_, since): (u32, u64)| process.heard_at().saturating_sub(since);
    let row = |&OpenOnThread { thread, call, range }: &OpenOnThread| OpenRow {
        thread,
        call: call.map(|(function, _)| names.functions.get(function).1.clone()),
        call_age_ns: call.map(age),
        range: range.map(|(range, _)| names.ranges.get(range).clone()),
        range_age_ns: range.map(age),
    };
    Some(process.now.as_ref()?.threads.iter().map(row).collect())
}

/// The processes that are stuck in a collective.
#[derive(Clone, Copy)]
pub(super) struct Standstill {
    pub processes: usize,
    /// The fewest that any of them has completed.
    pub completed: u64,
    pub age_ns: u64,
    /// From the first one's start to the last report.
    life: Interval,
}

impl Standstill {
    pub fn of(session: &Session) -> Option<Self> {
        let of_process = |process: &Process| {
            let collectives =
                process.running().iter().filter(|each| session.names.kind(each.symbol) == COLLECTIVE);
            let age_ns = process.heard_at().saturating_sub(collectives.map(|each| each.since).min()?);
            let completed = process.now.as_ref()?.collectives_completed;
            let life = Interval::new(process.hello.since, process.heard_at());
            let was_restarted =
                || session.processes.iter().any(|later| later.hello.since > life.end && enqueued(later) > 0);
            (age_ns >= STUCK_NS && !was_restarted()).then_some(Self { processes: 1, completed, age_ns, life })
        };
        session.processes.iter().filter_map(of_process).reduce(|a, b| Self {
            processes: a.processes + b.processes,
            completed: a.completed.min(b.completed),
            age_ns: a.age_ns.max(b.age_ns),
            life: Interval::new(a.life.start.min(b.life.start), a.life.end.max(b.life.end)),
        })
    }

    /// A helper runs no collectives, and has no rank or its parent's.
    pub fn awaits(self, session: &Session, process: &Process) -> bool {
        let rank = process.hello.rank;
        let is_parent = |other: &Process| other.hello.rank == rank && enqueued(other) > 0;
        let is_member = enqueued(process) > 0 || (rank.is_some() && !session.processes.iter().any(is_parent));
        let is_contemporary = process.hello.since <= self.life.end && self.life.start <= process.heard_at();
        process.now.is_some() && enqueued(process) <= self.completed && is_contemporary && is_member
    }
}

fn enqueued(process: &Process) -> u64 {
    process.now.as_ref().map_or(0, |now| now.collectives_enqueued)
}

pub(super) fn collectives(
    session: &Session,
    process: &Process,
    standstill: Option<Standstill>,
) -> Option<Collectives> {
    let (now, awaited) =
        (process.now.as_ref()?, standstill.is_some_and(|standstill| standstill.awaits(session, process)));
    Some(Collectives { enqueued: now.collectives_enqueued, completed: now.collectives_completed, awaited })
}
