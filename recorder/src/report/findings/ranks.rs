//! One rank holds up the others, whose collectives spin until it arrives.

use rocmtop_protocol::Sum;

use super::{Finding, time};
use crate::kinds::COLLECTIVE;
use crate::report::analysis::Kinds;
use crate::report::now::Standstill;
use crate::session::{Liveness, Process, Session};

pub fn never_arrived(session: &Session) -> Option<Finding> {
    let standstill = Standstill::of(session)?;
    let awaited: Vec<&Process> =
        session.processes.iter().filter(|process| standstill.awaits(session, process)).collect();
    let first = *awaited.first()?;
    let others =
        if awaited.len() > 1 { format!(", nor have {} more", awaited.len() - 1) } else { String::new() };
    let fate = if matches!(first.liveness, Liveness::Running | Liveness::OutOfReach) {
        "has not enqueued it"
    } else {
        "ended without enqueuing it"
    };
    let waiting = if standstill.processes == 1 {
        "1 process has".into()
    } else {
        format!("{} processes have", standstill.processes)
    };
    let (label, number) = (session.label(first), standstill.completed.saturating_add(1));
    let evidence = format!(
        "{waiting} been in collective {number} for {}, and {label} {fate}{others}",
        time(standstill.age_ns)
    );
    let remedy = "See what that rank has open: it may be stuck on the host, or have taken another branch.";
    Some(Finding::new("rank_missing", format!("Waiting for {label}"), evidence, standstill.age_ns, remedy))
}

/// The rank that arrives last waits least.
pub fn behind<'a>(session: &'a Session, kinds: &[Kinds]) -> Option<Finding> {
    let of_rank = |(process, kinds): (&'a Process, &Kinds)| {
        let Sum { calls, total_ns } = *kinds.get(COLLECTIVE).filter(|sum| sum.calls >= 5)?;
        // Ranks that start apart wait once, and that is no habit.
        let collectives = process
            .tallies
            .kernels
            .iter()
            .filter(|((_, kernel), _)| session.names.kind(*kernel) == COLLECTIVE);
        let longest_ns = collectives.map(|(_, tally)| tally.timing.max_ns).max()?;
        Some((process, Sum { calls: calls - 1, total_ns: total_ns.saturating_sub(longest_ns) }))
    };
    let mut ranks: Vec<(&Process, Sum)> = session.processes.iter().zip(kinds).filter_map(of_rank).collect();
    ranks.sort_by_key(|(_, sum)| sum.total_ns / sum.calls);
    let (&(last, own), others) = ranks.split_first()?;
    let &(_, typical) = others.get(others.len() / 2)?;
    let (own_ns, typical_ns) = (own.total_ns / own.calls, typical.total_ns / typical.calls);
    let at_stake_ns = (typical_ns - own_ns).saturating_mul(typical.calls + 1);
    let span_ns = session.own_occupancy(last).map(|(_, occupancy)| occupancy.span_ns()).max()?;
    // The stages of a pipeline run different collectives, which cannot be compared.
    let are_alike = own.calls.abs_diff(typical.calls) <= 1 + typical.calls / 10;
    let label = session.label(last);
    let evidence = format!(
        "{label} spends {} in a collective and the others {}, so they wait for it",
        time(own_ns),
        time(typical_ns)
    );
    let remedy =
        "Compare that rank's idle causes, kernels and clocks with the others', and balance their input.";
    (are_alike && typical_ns / 3 > own_ns / 2 && at_stake_ns > span_ns / 10)
        .then(|| Finding::new("rank_behind", "One rank behind the others", evidence, at_stake_ns, remedy))
}
