//! Habits of the host that leave the GPU idle.

use std::collections::BTreeMap;

use rocmtop_protocol::{Cause, IdleTally, Merge, Role};

use super::{Finding, time, total};
use crate::session::Session;

const TINY_NS: u64 = 20_000;
/// The gap buckets below 100 µs.
const SHORT_GAP_BUCKETS: usize = 4;
/// An asynchronous copy that holds its thread for longer has probably staged pageable memory.
const ENQUEUE_NS: u64 = 100_000;
/// In how many gaps something must have a part to be a habit.
const HABIT: u64 = 10;

struct Job<'a> {
    session: &'a Session,
    span_ns: u64,
    kernels: u64,
    idle: BTreeMap<Cause, IdleTally>,
    /// Start-up is over by then: the last quarter of the kernels' time begins.
    steady_from: u64,
}

pub fn findings(session: &Session, span_ns: u64) -> Vec<Finding> {
    let tallies = || session.processes.iter().map(|process| &process.tallies);
    let mut idle = BTreeMap::<Cause, IdleTally>::new();
    for (&(_, cause), tally) in tallies().flat_map(|tallies| &tallies.breakdown.idle) {
        idle.entry(cause).or_default().merge(tally);
    }
    let ends = || tallies().filter_map(|tallies| tallies.ends);
    let first = ends().map(|[first, _]| first.time.start).min().unwrap_or(0);
    let last = ends().map(|[_, last]| last.time.end).max().unwrap_or(0);
    let kernels =
        total(tallies().flat_map(|tallies| tallies.kernels.values()).map(|tally| tally.timing.calls));
    let job = Job { session, span_ns, kernels, idle, steady_from: last - last.saturating_sub(first) / 4 };
    [job.tiny_kernels(), job.sync_after_launch(), job.allocation(), job.blocking_copies()]
        .into_iter()
        .flatten()
        .collect()
}

impl Job<'_> {
    fn calls(&self, counts: impl Fn(Role, &str) -> bool) -> u64 {
        let calls = self.session.processes.iter().flat_map(|process| &process.tallies.api);
        total(calls.filter_map(|(&function, timing)| {
            let (domain, name) = self.session.names.functions.get(function);
            counts(Role::of(domain, name), name).then_some(timing.calls)
        }))
    }

    fn idle_ns(&self, counts: impl Fn(Cause) -> bool) -> u64 {
        total(self.idle.iter().filter(|&(&cause, _)| counts(cause)).map(|(_, tally)| tally.total_ns))
    }

    /// Idle time in the calls that `counts` picks and that go on in the steady state, and what says so.
    fn habit(&self, counts: impl Fn(&str, &IdleTally) -> bool) -> Option<(u64, String)> {
        let mut calls: Vec<(&str, &IdleTally)> = (self.idle.iter())
            .filter_map(|(cause, tally)| match *cause {
                Cause::Api(function) => Some((&*self.session.names.functions.get(function).1, tally)),
                _ => None,
            })
            .filter(|(name, tally)| {
                tally.gaps >= HABIT && tally.last_at >= self.steady_from && counts(name, tally)
            })
            .collect();
        calls.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total_ns));
        let idle_ns = total(calls.iter().map(|(_, tally)| tally.total_ns));
        let describe = |(name, tally): &(&str, &IdleTally)| {
            format!("{} in {name} ({} gaps)", time(tally.total_ns), tally.gaps)
        };
        let evidence = format!(
            "the GPU idled for {}",
            calls.iter().take(2).map(describe).collect::<Vec<_>>().join(" and ")
        );
        (idle_ns > self.span_ns / 20).then_some((idle_ns, evidence))
    }

    fn tiny_kernels(&self) -> Option<Finding> {
        let launches = self.calls(|role, name| role == Role::Launch && name.contains("Kernel"));
        let own = self.session.processes.iter().flat_map(|process| self.session.own_occupancy(process));
        let short_gaps = own.flat_map(|(_, own)| own.gaps.into_iter().take(SHORT_GAP_BUCKETS));
        let at_stake_ns = total(short_gaps.map(|gaps| gaps.total_ns))
            .max(self.idle_ns(|cause| matches!(cause, Cause::Launch | Cause::Dispatch)));
        if self.kernels < 200 || launches < self.kernels / 2 || at_stake_ns <= self.span_ns / 10 {
            return None;
        }
        let kernels = self.session.processes.iter().flat_map(|process| process.tallies.kernels.values());
        let buckets = kernels.flat_map(|tally| tally.timing.histogram().take_while(|&(ns, _)| ns < TINY_NS));
        let tiny = total(buckets.map(|(_, count)| count));
        let evidence = format!(
            "{tiny} of {} kernels took under 20µs, each with a launch of its own, and the GPU idled for {} between launches",
            self.kernels,
            time(at_stake_ns)
        );
        let remedy = "Try a HIP graph, or fuse kernels (torch.compile does both).";
        (tiny > self.kernels / 2)
            .then(|| Finding::new("tiny_kernels", "Many tiny kernels", evidence, at_stake_ns, remedy))
    }

    fn sync_after_launch(&self) -> Option<Finding> {
        let syncs = self.calls(|role, name| role == Role::Synchronize && name.contains("Synchronize"));
        let at_stake_ns =
            self.idle_ns(|cause| matches!(cause, Cause::Sync(_) | Cause::Launch | Cause::Dispatch));
        let evidence = format!(
            "{syncs} synchronizes for {} kernels left the GPU idle for {} while the host woke and launched again",
            self.kernels,
            time(at_stake_ns)
        );
        let remedy =
            "Synchronize once for many launches, and look for .item() or a debugging wait in the loop.";
        (self.kernels >= 2 * HABIT && syncs > self.kernels / 4 * 3 && at_stake_ns > self.span_ns / 20).then(
            || {
                Finding::new(
                    "sync_after_launch",
                    "A synchronize after each launch",
                    evidence,
                    at_stake_ns,
                    remedy,
                )
            },
        )
    }

    fn allocation(&self) -> Option<Finding> {
        let (at_stake_ns, evidence) = self.habit(|name, _| {
            ["Malloc", "Alloc", "Free", "HostRegister", "HostUnregister", "hipMemCreate"]
                .iter()
                .any(|part| name.contains(part))
        })?;
        let remedy =
            "Allocate once and reuse the memory, or use a pool (hipMallocAsync, a caching allocator).";
        Some(Finding::new(
            "steady_allocation",
            "Allocation in the steady state",
            evidence,
            at_stake_ns,
            remedy,
        ))
    }

    fn blocking_copies(&self) -> Option<Finding> {
        let (at_stake_ns, evidence) = self.habit(|name, tally| {
            name.contains("Memcpy") && (!name.contains("Async") || tally.total_ns / tally.gaps >= ENQUEUE_NS)
        })?;
        let remedy = "Copy from pinned memory (hipHostMalloc, pin_memory) with hipMemcpyAsync, on a stream of its own.";
        Some(Finding::new("blocking_copies", "Blocking or pageable copies", evidence, at_stake_ns, remedy))
    }
}
