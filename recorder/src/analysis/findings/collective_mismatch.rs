//! Ranks have called different collectives: at the same place in one communicator, or in two that wait for each other.

use rocmtop_protocol::{CollectiveCall, CollectiveOperation};

use super::job::Job;
use super::{Finding, FindingDetail, places};
use crate::analysis::collectives::{Group, Hang, Member, operation_text};
use crate::analysis::session::Session;
use crate::common::frames::Frames;
use crate::common::units::time;

const ID: &str = "collective_mismatch";
const TITLE: &str = "Collectives do not match";
const REMEDY: &str = "Every rank must make the same calls in the same order. Look for a branch on the rank or on its data before these lines.";

/// One rank, and the call that it has made.
struct Side {
    text: String,
    frames: Frames,
}

impl Side {
    fn of(session: &Session, member: Member<'_>, call: Option<&CollectiveCall>) -> Self {
        let operation = call.map_or("a collective".into(), |call| operation_text(&call.operation));
        let own = call.map(|call| session.names.frames_of(call.stack)).filter(|frames| !frames.is_empty());
        let is_inside = member.end.wait.is_some();
        let frames =
            own.or_else(|| places::now(session, member.process).filter(|_| is_inside)).unwrap_or_default();
        Self { text: format!("{} calls {operation}", member.label(session)), frames }
    }
}

/// The finding's own line is that of `odd`.
fn finding(odd: Side, other: Side, evidence: String) -> Finding {
    let headline =
        [&odd, &other].map(|side| format!("{}{}", side.text, side.frames.line_after(" in "))).join(", and ");
    let details = [&odd, &other].map(|side| FindingDetail::of(side.text.clone(), &side.frames));
    Finding::fatal(ID, TITLE, headline, evidence, REMEDY)
        .at_stack(&odd.frames)
        .with_details(details.into_iter())
}

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let groups = job.groups();
    groups
        .iter()
        .find_map(|group| within(job.session, group))
        .or_else(|| across(job.session, &Hang::all(groups)))
}

/// An operation that only moves bytes works whatever type each rank gives them.
fn agree(first: &CollectiveOperation, second: &CollectiveOperation) -> bool {
    (&first.name, first.bytes) == (&second.name, second.bytes)
        && (first.dtype == second.dtype || !first.name.contains("Reduce"))
}

fn within(session: &Session, group: &Group<'_>) -> Option<Finding> {
    let whole = || group.members.iter().copied().filter(|member| !member.end.is_partial);
    let mut sequences =
        Vec::from_iter(whole().flat_map(|member| &member.end.calls).map(|call| call.sequence));
    sequences.sort_unstable();
    sequences.dedup();
    sequences.into_iter().find_map(|sequence| {
        let calls = Vec::from_iter(whole().filter_map(|member| Some((member, member.call(sequence)?))));
        let (_, first) = calls.first()?;
        let (alike, unlike): (Vec<_>, Vec<_>) =
            calls.iter().partition(|(_, call)| agree(&call.operation, &first.operation));
        let (odd, usual) = if unlike.len() > alike.len() { (alike, unlike) } else { (unlike, alike) };
        let evidence = format!(
            "{} of {} ranks differ from the others in collective {sequence} of communicator {}",
            odd.len(),
            calls.len(),
            group.name()
        );
        let [odd, usual] =
            [odd.first()?, usual.first()?].map(|&&(member, call)| Side::of(session, member, Some(call)));
        Some(finding(odd, usual, evidence))
    })
}

/// Follows the waits from the oldest hang on, and reports a circle.
fn across(session: &Session, hangs: &[Hang<'_>]) -> Option<Finding> {
    let mut index = 0;
    for _ in hangs {
        (index, _) = hangs[index].held_up_by(hangs)?;
    }
    // After as many steps as there are hangs, this one lies on the circle.
    let next = hangs.get(index)?.held_up_by(hangs)?;
    let after = hangs[next.0].held_up_by(hangs)?;
    let mut sides = [next, after].map(|(index, member)| (&hangs[index], member));
    sides.sort_by_key(|(hang, member)| (hang.waiting.len(), std::cmp::Reverse(member.process.hello.rank)));
    let [(odd, _), (other, _)] = sides;
    let evidence = format!(
        "the ranks of communicators {} and {} have waited for each other for {}",
        odd.group.name(),
        other.group.name(),
        time(odd.age_ns.min(other.age_ns))
    );
    let [odd, other] = sides.map(|(hang, member)| Side::of(session, member, member.call(hang.sequence)));
    Some(finding(odd, other, evidence))
}
