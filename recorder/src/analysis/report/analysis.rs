//! Works out from a whole run where its GPU time went, its worst gaps, and the findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rocmtop_protocol::{GpuIndex, Merge, Stream, Sum};
use serde::Serialize;

use super::summary::known;
use super::{
    CollectiveRow, CommunicatorRow, MemoryRow, OwnShare, Ranks, TimeSplit, WorstGap, idle, time_split,
};
use crate::analysis::findings::{self, Finding};
use crate::analysis::session::{KernelsByKind, Session, SessionProcess};
use crate::common::kinds::COLLECTIVE;

/// The kernel time of one kind, stream, process or range.
#[derive(Clone, Debug, Serialize)]
pub struct Share {
    pub name: Arc<str>,
    pub calls: u64,
    pub total_ns: u64,
}

impl Share {
    pub(super) fn sum(&self) -> Sum {
        Sum { calls: self.calls, total_ns: self.total_ns }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct StreamRow {
    #[serde(serialize_with = "known")]
    pub host: String,
    #[serde(serialize_with = "known")]
    pub pid: u32,
    pub rank: Option<u32>,
    pub gpu: GpuIndex,
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Communication {
    pub total_ns: u64,
    /// The time in collectives while no other kernel of the same process ran on that GPU. Older probes do not report
    /// it.
    pub exposed_ns: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Analysis {
    /// One sentence on what most limits the run. It may hold the program's text.
    pub verdict: String,
    pub findings: Vec<Finding>,
    pub worst_gaps: Vec<WorstGap>,
    pub kinds: Vec<Share>,
    pub streams: Vec<StreamRow>,
    pub processes: Vec<Share>,
    /// In these, `calls` counts the range's instances, and not its kernels.
    pub ranges: Vec<Share>,
    pub communication: Communication,
    pub own_share: Option<OwnShare>,
    /// This has only the processes that have held the most.
    pub memory: Vec<MemoryRow>,
    pub collectives: Vec<CollectiveRow>,
    pub communicators: Vec<CommunicatorRow>,
    /// This is `None` until a kernel has finished.
    pub time_split: Option<TimeSplit>,
    /// This is `None` unless there are several ranks.
    pub ranks: Option<Ranks>,
}

const PROCESSES_WITH_MEMORY: usize = 16;

fn share(name: impl Into<Arc<str>>, Sum { calls, total_ns }: Sum) -> Share {
    Share { name: name.into(), calls, total_ns }
}

/// Adds up the parts that have equal names, and puts the longest first.
pub(super) fn shares(parts: impl Iterator<Item = (Arc<str>, Sum)>) -> Vec<Share> {
    let mut sums = BTreeMap::<Arc<str>, Sum>::new();
    for (name, sum) in parts {
        sums.entry(name).or_default().merge(&sum);
    }
    let mut shares: Vec<_> = sums.into_iter().map(|(name, sum)| share(name, sum)).collect();
    shares.sort_by_key(|share| Reverse(share.total_ns));
    shares
}

fn is_from_hip_probe(process: &SessionProcess) -> bool {
    let is_hip = process.status.as_ref().is_some_and(|status| status.runtime.starts_with("HIP"));
    is_hip
        && process.hello.key.start_time > 0
        && process.setup.backend.as_ref().is_none_or(|backend| backend.sdk.is_none())
}

fn streams(session: &Session) -> Vec<StreamRow> {
    let mut rows = Vec::new();
    for process in &session.processes {
        for (&(gpu, stream), &sum) in &process.tallies.breakdown.streams {
            let name = match stream {
                Stream::Handle(0) => "default stream".into(),
                // This is `hipStreamPerThread`. CUPTI and other tools' traces number their streams instead.
                Stream::Handle(2) if is_from_hip_probe(process) => "per-thread stream".into(),
                Stream::Handle(number @ ..0x10000) => format!("stream {number}"),
                Stream::Handle(address) => format!("stream {address:#x}"),
                Stream::Queue(queue) => format!("queue {queue}"),
                Stream::Others => "other streams".into(),
            };
            let key = &process.hello.key;
            let rank = process.hello.rank;
            let gpu = session.names.index_on_host(gpu);
            rows.push(StreamRow { host: key.host.clone(), pid: key.pid, rank, gpu, share: share(name, sum) });
        }
    }
    rows.sort_by_key(|row| Reverse(row.share.total_ns));
    rows
}

/// Returns `None` if only a sample of the kernels was timed, or if a probe is too old to report this time.
fn exposed_ns(session: &Session) -> Option<u64> {
    if session.one_in() > 1 {
        return None;
    }
    let mut total_ns = 0_u64;
    for process in &session.processes {
        let breakdown = &process.tallies.breakdown;
        if breakdown.streams.is_empty() && !process.tallies.kernels.is_empty() {
            return None;
        }
        for ns in breakdown.exposed.values() {
            total_ns.merge(ns);
        }
    }
    Some(total_ns)
}

impl Analysis {
    pub fn of(session: &Session) -> Self {
        let by_process: Vec<KernelsByKind> =
            session.processes.iter().map(|process| session.kernels_by_kind(&process.tallies)).collect();
        let kinds = shares(by_process.iter().flatten().map(|(&kind, &sum)| (kind.into(), sum)));
        let total = |(process, kinds): (&SessionProcess, &KernelsByKind)| {
            let mut total = Sum::default();
            for sum in kinds.values() {
                total.merge(sum);
            }
            share(session.label(process), total)
        };
        let mut processes: Vec<_> = session.processes.iter().zip(&by_process).map(total).collect();
        processes.sort_by_key(|share| Reverse(share.total_ns));
        let ranges =
            session.processes.iter().flat_map(|process| &process.tallies.ranges).map(|(&range, stats)| {
                (session.names.ranges.get(range).clone(), Sum { calls: stats.calls, total_ns: stats.gpu_ns })
            });

        let total_ns = kinds.iter().find(|kind| &*kind.name == COLLECTIVE).map_or(0, |kind| kind.total_ns);
        let (verdict, findings) = findings::of(session);
        let (collectives, communicators) = super::collective_tables(session);
        let (time_split, ranks) = time_split::of(session);
        Self {
            time_split,
            ranks,
            memory: MemoryRow::of_largest(session, PROCESSES_WITH_MEMORY),
            collectives,
            communicators,
            verdict,
            findings,
            worst_gaps: idle::worst_gaps(session),
            kinds,
            streams: streams(session),
            processes,
            ranges: shares(ranges).into_iter().filter(|range| range.total_ns > 0).collect(),
            communication: Communication { total_ns, exposed_ns: exposed_ns(session) },
            own_share: OwnShare::of(session),
        }
    }
}
