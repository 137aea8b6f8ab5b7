//! Known ways to waste a GPU. `docs/idle.md` states each rule. A rule needs a habit, not a one-off, and real time at
//! stake, so that a healthy program gets none.

mod host;
mod kernels;
mod ranks;

use std::cmp::Reverse;

use serde::Serialize;

use super::analysis::Kinds;
use crate::session::Session;
use crate::units::time;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: String,
    /// The three texts below, joined.
    pub text: String,
    pub at_stake_ns: u64,
    pub title: String,
    pub evidence: String,
    pub remedy: &'static str,
}

impl Finding {
    fn new(
        id: &str,
        title: impl Into<String>,
        evidence: String,
        at_stake_ns: u64,
        remedy: &'static str,
    ) -> Self {
        let title = title.into();
        Self {
            id: id.into(),
            text: format!("{title}: {evidence}. {remedy}"),
            at_stake_ns,
            title,
            evidence,
            remedy,
        }
    }
}

fn total(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// `kinds` follows the session's processes.
pub(super) fn of(session: &Session, kinds: &[Kinds]) -> Vec<Finding> {
    if session.one_in() > 1 {
        return Vec::new();
    }
    let spans = session.processes.iter().flat_map(|process| session.own_occupancy(process));
    let (span_ns, busy_ns) = spans.fold((0_u64, 0_u64), |(span_ns, busy_ns), (_, own)| {
        (span_ns.saturating_add(own.span_ns()), busy_ns.saturating_add(own.busy_ns))
    });
    let mut findings = host::findings(session, span_ns);
    findings.extend(kernels::findings(session, span_ns, busy_ns));
    findings.extend(ranks::never_arrived(session).or_else(|| ranks::behind(session, kinds)));
    findings.sort_by_key(|finding| Reverse(finding.at_stake_ns));
    findings
}
