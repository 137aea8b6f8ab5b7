//! Some ranks are stuck in a collective that another rank has not enqueued.

use super::job::Job;
use super::{Finding, FindingDetail, places};
use crate::analysis::collectives::{Absent, Hang, operation_text};
use crate::analysis::session::{CollectiveStall, Liveness, Session, SessionProcess};
use crate::common::units::time;

const REMEDY: &str =
    "See what that rank has open: it may be stuck on the host, or have taken another branch.";
const UNHEARD: &str = "Attach to that rank's machine too, with --attach ssh://HOST, to see where it is.";

pub fn find(job: &Job<'_>) -> Option<Finding> {
    if knows_calls(job.session) { from_calls(job) } else { from_kernels(job.session) }
}

/// Whether the ranks' calls can be compared, and one of them is being waited for. Otherwise, as when a graph is replayed,
/// only their kernels can be counted.
pub(super) fn knows_calls(session: &Session) -> bool {
    let ends = || session.processes.iter().flat_map(|process| &process.diagnostics.communicators);
    ends().any(|end| end.wait.is_some()) && ends().all(|end| !end.is_partial)
}

fn state_of(process: &SessionProcess) -> &'static str {
    match process.liveness {
        Liveness::Running | Liveness::OutOfReach => "has not enqueued it",
        Liveness::Ended | Liveness::Vanished => "ended without enqueuing it",
    }
}

fn nor_others(count: usize) -> String {
    if count == 0 { String::new() } else { format!(", nor have {count} more") }
}

fn finding(
    session: &Session,
    absent: Option<&SessionProcess>,
    label: &str,
    evidence: String,
    age_ns: u64,
) -> Finding {
    let frames = absent.and_then(|process| places::now(session, process));
    let has_ended =
        absent.is_some_and(|process| matches!(process.liveness, Liveness::Ended | Liveness::Vanished));
    let words = if has_ended { "; before its end it was in ".into() } else { format!("; {label} is in ") };
    let line = frames.as_ref().map_or(String::new(), |frames| frames.line_after(&words));
    let remedy = if absent.is_some() { REMEDY } else { UNHEARD };
    let fatal = Finding::fatal(
        "rank_missing",
        format!("Waiting for {label}"),
        evidence.clone() + &line,
        evidence,
        remedy,
    );
    Finding { at_stake_ns: age_ns, ..fatal }.at(frames)
}

fn from_calls(job: &Job<'_>) -> Option<Finding> {
    let (session, hangs) = (job.session, Hang::all(job.groups()));
    // A rank that waits in another communicator only passes the wait on, and a circle of such ranks is a mismatch.
    let is_heard = |hang: &&Hang<'_>| matches!(hang.absent[0], Absent::Behind(_));
    let hang =
        hangs.iter().filter(|hang| hang.held_up_by(&hangs).is_none()).min_by_key(|hang| !is_heard(hang))?;
    let (absent, label, state) = match hang.absent[0] {
        Absent::Behind(member) => (Some(member.process), member.label(session), state_of(member.process)),
        Absent::Unheard(rank) => {
            (None, format!("rank {rank} of the communicator"), "does not report to this viewer")
        }
    };
    let waiter = hang.waiting[0];
    let call = waiter.call(hang.sequence);
    let evidence = format!(
        "{} of {} ranks {} been in collective {}{} for {}, and {label} {state}{}",
        hang.waiting.len(),
        hang.group.ranks,
        if hang.waiting.len() == 1 { "has" } else { "have" },
        hang.sequence,
        call.map_or(String::new(), |call| format!(" ({})", operation_text(&call.operation))),
        time(hang.age_ns),
        nor_others(hang.absent.len() - 1)
    );
    let waits = format!("{} waits on communicator {}", waiter.label(session), hang.group.name());
    let detail = FindingDetail::of(waits, &session.names.frames_of(call.and_then(|call| call.stack)));
    Some(finding(session, absent, &label, evidence, hang.age_ns).with_details([detail].into_iter()))
}

fn from_kernels(session: &Session) -> Option<Finding> {
    let stall = CollectiveStall::of(session)?;
    let mut awaited = session.processes.iter().filter(|process| stall.awaits(session, process));
    let first = awaited.next()?;
    let waiting = match stall.processes {
        1 => "1 process has".into(),
        count => format!("{count} processes have"),
    };
    let label = session.label(first);
    let evidence = format!(
        "{waiting} been in collective {} for {}, and {label} {}{}",
        stall.completed.saturating_add(1),
        time(stall.age_ns),
        state_of(first),
        nor_others(awaited.count())
    );
    Some(finding(session, Some(first), &label, evidence, stall.age_ns))
}
