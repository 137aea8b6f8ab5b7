//! One rank keeps arriving last, and the others' collectives spin until it does. The last to arrive waits least.

use rocmtop_protocol::Sum;

use super::job::{Job, Part};
use super::{Finding, odd_process, rank_missing};
use crate::analysis::session::Session;
use crate::common::kinds::COLLECTIVE;
use crate::common::units::time;

pub const ID: &str = "rank_behind";
const MIN_COLLECTIVES: u64 = 5;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    // A rank that never arrives is the greater problem, and is reported alone.
    if rank_missing::find(job).is_some() {
        return None;
    }
    let session = job.session;
    let routine = |part| Some((part, routine_collectives(session, part)?));
    let mut ranks = Vec::from_iter(job.parts.iter().filter_map(routine));
    ranks.sort_by_key(|(_, sum)| sum.total_ns / sum.calls);
    let (&(last, own), others) = ranks.split_first()?;
    let &(typical_part, typical) = others.get(others.len() / 2)?;
    let own_ns = own.total_ns / own.calls;
    let typical_ns = typical.total_ns / typical.calls;
    let at_stake_ns = (typical_ns - own_ns).saturating_mul(typical.calls + 1);
    let (span_ns, label) = (last.longest_span_ns()?, session.label(last.process));
    // The stages of a pipeline run different collectives, which cannot be compared.
    let are_alike = own.calls.abs_diff(typical.calls) <= 1 + typical.calls / 10;
    if !are_alike || typical_ns / 3 <= own_ns / 2 || at_stake_ns <= span_ns / 10 {
        return None;
    }
    let mut evidence = format!(
        "{label} spends {} in a collective and the others {}, so they wait for it",
        time(own_ns),
        time(typical_ns)
    );
    let mut remedy =
        "Compare that rank's idle causes, kernels and clocks with the others', and balance their input.";
    // Idle time that the other ranks have too is not what holds this one up.
    let extra_idle_ns = last.idle_ns().saturating_sub(typical_part.idle_ns());
    let cause = odd_process::costliest(job, last)
        .filter(|cause| cause.at_stake_ns.min(extra_idle_ns) > at_stake_ns / 2);
    if let Some(cause) = &cause {
        evidence += &format!(". In that rank {}", cause.evidence);
        remedy = cause.remedy;
    }
    // Every other rank loses this time, so it is a share of one rank's span.
    let at_stake_percent = Some((100.0 * at_stake_ns as f64 / span_ns.max(1) as f64).min(100.0));
    Some(Finding {
        at_stake_percent,
        frames: cause.and_then(|cause| cause.frames),
        ..Finding::new(ID, format!("Ranks wait for {label}"), evidence, at_stake_ns, remedy)
    })
}

/// Sums a process's collectives without the longest, because ranks that start apart wait once.
fn routine_collectives(session: &Session, part: &Part<'_>) -> Option<Sum> {
    let kinds = session.kernels_by_kind(part.tallies);
    let all = kinds.get(COLLECTIVE).filter(|sum| sum.calls >= MIN_COLLECTIVES)?;
    let collectives =
        part.tallies.kernels.iter().filter(|((_, kernel), _)| session.names.kind(*kernel) == COLLECTIVE);
    let longest_ns = collectives.map(|(_, stats)| stats.timing.max_ns).max()?;
    Some(Sum { calls: all.calls - 1, total_ns: all.total_ns.saturating_sub(longest_ns) })
}
