//! Divides the time that is judged among the kinds of kernel and the causes of idle time, for the job and for each rank.

use super::analysis::{Share, shares};
use super::{IdleCause, idle};
use crate::analysis::findings::Part;
use crate::analysis::session::{CollectiveStall, Liveness, Session};
use crate::common::kinds::COLLECTIVE;

/// A rank is odd if at least this share of its time goes elsewhere than a usual rank's.
const MIN_ODD_SHARE: f64 = 0.08;
/// No job has more ranks than this in one viewer, and so many processes are no job.
const MAX_RANKS: usize = 4096;

#[derive(Clone, Debug)]
pub struct TimeSplit {
    /// Whether it covers the steady state, and not the whole run.
    pub is_of_steps: bool,
    /// The kinds and the causes add up to this. It is summed over GPUs.
    pub span_ns: u64,
    /// Kernels that overlap share their time.
    pub kinds: Vec<Share>,
    /// This is `None` if only a sample of the kernels was timed.
    pub idle: Option<Vec<IdleCause>>,
}

#[derive(Clone, Debug)]
pub struct RankSplit {
    pub rank: u32,
    pub label: String,
    /// These three add up to 1.
    pub compute_share: f64,
    pub collective_share: f64,
    pub idle_share: f64,
    /// The largest cause of its idle time.
    pub idle_cause: &'static str,
    /// This says that it holds the others up or has died, in words that follow its label.
    pub trouble: Option<&'static str>,
    pub is_odd: bool,
}

#[derive(Clone, Debug)]
pub struct Ranks {
    /// These are in the order of their numbers, and the next two are indices.
    pub all: Vec<RankSplit>,
    pub usual: usize,
    pub oddest: Option<usize>,
}

impl TimeSplit {
    fn of_part(session: &Session, part: &Part<'_>) -> Self {
        let kinds = session.kernels_by_kind(part.tallies);
        let mut kinds = shares(kinds.into_iter().map(|(kind, sum)| (kind.into(), sum)));
        let kernel_ns: f64 = kinds.iter().map(|kind| kind.total_ns as f64).sum();
        let idle = (part.process.one_in == 1).then(|| match part.steady {
            Some(steady) => idle::in_steady_state(&session.names, steady),
            None => idle::summed(idle::of_process(session, part.process).map(|(_, cause)| cause)),
        });
        if idle.is_some() {
            let scale = part.busy_ns() as f64 / kernel_ns.max(1.0);
            kinds.iter_mut().for_each(|kind| kind.total_ns = (kind.total_ns as f64 * scale) as u64);
        }
        let times =
            kinds.iter().map(|kind| kind.total_ns).chain(idle.iter().flatten().map(|cause| cause.total_ns));
        Self { is_of_steps: part.steady.is_some(), span_ns: times.fold(0, u64::saturating_add), kinds, idle }
    }

    fn sum(splits: &[Self]) -> Option<Self> {
        let kinds = splits.iter().flat_map(|split| &split.kinds);
        let kinds = shares(kinds.map(|kind| (kind.name.clone(), kind.sum())));
        let is_idle_known = splits.iter().all(|split| split.idle.is_some());
        let idle = is_idle_known
            .then(|| idle::summed(splits.iter().flat_map(|split| split.idle.iter().flatten()).cloned()));
        let times =
            kinds.iter().map(|kind| kind.total_ns).chain(idle.iter().flatten().map(|cause| cause.total_ns));
        let span_ns = times.fold(0, u64::saturating_add);
        (!kinds.is_empty()).then(|| Self { is_of_steps: splits[0].is_of_steps, span_ns, kinds, idle })
    }
}

impl RankSplit {
    fn of(
        session: &Session,
        part: &Part<'_>,
        split: &TimeSplit,
        stall: Option<CollectiveStall>,
    ) -> Option<Self> {
        let (process, idle) = (part.process, split.idle.as_ref()?);
        let share = |ns: u64| ns as f64 / split.span_ns.max(1) as f64;
        let idle_share: f64 = idle.iter().map(|cause| share(cause.total_ns)).sum();
        let collectives = split.kinds.iter().find(|kind| &*kind.name == COLLECTIVE);
        let collective_share = collectives.map_or(0.0, |kind| share(kind.total_ns));
        let trouble = match process.liveness {
            _ if stall.is_some_and(|stall| stall.awaits(session, process)) => Some("holds the others up"),
            Liveness::Vanished => Some("has died"),
            Liveness::OutOfReach => Some("is out of reach"),
            Liveness::Running | Liveness::Ended => None,
        };
        Some(Self {
            rank: process.hello.rank.filter(|_| split.span_ns > 0)?,
            label: session.label(process),
            compute_share: (1.0 - collective_share - idle_share).max(0.0),
            collective_share,
            idle_share,
            idle_cause: idle.first().map_or("unknown", |cause| cause.cause),
            trouble,
            is_odd: false,
        })
    }

    /// Returns the share of its time that goes elsewhere than that of `other`.
    fn distance_to(&self, other: &Self) -> f64 {
        let differences = [
            self.compute_share - other.compute_share,
            self.collective_share - other.collective_share,
            self.idle_share - other.idle_share,
        ];
        differences.map(f64::abs).iter().sum::<f64>() / 2.0
    }
}

impl Ranks {
    fn of(mut all: Vec<RankSplit>) -> Option<Self> {
        if !(2..=MAX_RANKS).contains(&all.len()) {
            return None;
        }
        all.sort_by_key(|rank| rank.rank);
        // The late rank waits least, so of two ranks the one that waits more is the usual one.
        let mut order = Vec::from_iter(0..all.len());
        let key = |index: usize| all[index].collective_share - all[index].idle_share;
        order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
        let usual = order[order.len() / 2];
        let distances = Vec::from_iter(all.iter().map(|rank| rank.distance_to(&all[usual])));
        let least = MIN_ODD_SHARE.max(distances.iter().copied().fold(0.0, f64::max) / 2.0);
        // When a launcher has killed every rank, none of them stands out by that.
        let is_trouble_rare = 2 * all.iter().filter(|rank| rank.trouble.is_some()).count() <= all.len();
        for (rank, &distance) in all.iter_mut().zip(&distances) {
            rank.trouble = rank.trouble.filter(|_| is_trouble_rare);
            rank.is_odd = rank.trouble.is_some() || distance >= least;
        }
        let oddness = |index: usize| distances[index] + f64::from(u8::from(all[index].trouble.is_some()));
        let odd = (0..all.len()).filter(|&index| all[index].is_odd);
        let oddest = odd.max_by(|&a, &b| oddness(a).total_cmp(&oddness(b)));
        Some(Self { all, usual, oddest })
    }
}

pub(super) fn of(session: &Session) -> (Option<TimeSplit>, Option<Ranks>) {
    let (parts, stall) = (Part::all(session), CollectiveStall::of(session));
    let splits = Vec::from_iter(parts.iter().map(|part| TimeSplit::of_part(session, part)));
    let ranks =
        parts.iter().zip(&splits).filter_map(|(part, split)| RankSplit::of(session, part, split, stall));
    let ranks = Ranks::of(ranks.collect());
    let has_steps = splits.iter().any(|split| split.is_of_steps);
    (
        TimeSplit::sum(&Vec::from_iter(splits.into_iter().filter(|split| split.is_of_steps == has_steps))),
        ranks,
    )
}
