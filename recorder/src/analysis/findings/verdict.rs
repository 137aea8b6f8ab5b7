//! One sentence on what most limits a run.

use std::collections::BTreeMap;

use rocmtop_protocol::{Id, Merge};

use super::Finding;
use super::job::{Job, Part, total};
use crate::analysis::session::SessionProcess;
use crate::common::frames::Frames;
use crate::common::kinds::COLLECTIVE;
use crate::common::text::brief_name;
use crate::common::units::time;

/// A GPU that is busy for less than this share has room for more than its kernels.
const BOUND_PERCENT: f64 = 90.0;

pub fn of(job: &Job<'_>, findings: &[Finding]) -> String {
    let whole = match job.steps {
        None => "the run".into(),
        Some(steps) if job.do_steps_differ(steps) => "the processes' steps".into(),
        Some(steps) => format!("a step of {}", time(steps.step_ns)),
    };
    let busy_percent = job.percent(job.busy_ns);
    if let Some(first) = findings.first() {
        if let Some(headline) = &first.headline {
            return format!("{}: {headline}.", first.title);
        }
        let line = first.frames.as_ref().and_then(Frames::line_and_caller);
        let place = |words: &str| line.as_ref().map_or(String::new(), |line| format!("{words} {line}"));
        // The host's time is spread over many lines, of which this is the heaviest.
        let words = if first.id == "host_bound" { ", above all in" } else { ", in" };
        let whole = if first.is_of_one_process { "its steps" } else { &whole };
        return match first.at_stake_percent {
            Some(percent) => {
                format!(
                    "{}{}: {percent:.0}% of {whole} is at stake{}.",
                    first.title,
                    place(words),
                    idlest(job, first)
                )
            }
            None => format!("{}: {}{}.", first.title, first.evidence, place(", and the program is in")),
        };
    }
    let is_busy_known = busy_percent.is_some() && job.session.one_in() == 1;
    let Some(work) = heaviest_work(job, if is_busy_known { "that" } else { "its kernels' time" }) else {
        let is_late = job.session.processes.iter().any(SessionProcess::has_left_standby);
        return format!(
            "No kernel has finished{}, so there is nothing to judge.",
            if is_late { " of those launched since attaching" } else { "" }
        );
    };
    match busy_percent {
        _ if job.session.one_in() > 1 => {
            format!("Under --duty it is unknown what limits this run; {work}.")
        }
        Some(_) if job.is_too_short() => {
            format!("Too little has run to judge: the kernels so far took {}.", time(job.busy_ns))
        }
        Some(percent) if is_mostly_communication(job) => {
            format!("Bound by communication: busy for {percent:.0}% of {whole}, and {work}.")
        }
        Some(percent) if percent >= BOUND_PERCENT => {
            format!("GPU-bound: busy for {percent:.0}% of {whole}, and {work}.")
        }
        Some(percent) => format!("Mostly GPU-bound: busy for {percent:.0}% of {whole}, and {work}."),
        None => format!("The GPU's busy time is unknown; {work}."),
    }
}

/// Names the process whose GPU idles, if the finding is about idle time and one process has most of that.
fn idlest(job: &Job<'_>, first: &Finding) -> String {
    let all_ns = total(job.parts.iter().map(Part::idle_ns));
    let has_most = |part: &&Part<'_>| part.idle_ns() > all_ns / 4 * 3;
    let part = job.parts.iter().find(has_most).filter(|_| job.parts.len() > 1 && first.is_about_idle_time);
    part.map_or(String::new(), |part| format!(", mostly in {}", job.session.label(part.process)))
}

fn is_mostly_communication(job: &Job<'_>) -> bool {
    let kernels = job.parts.iter().flat_map(|part| &part.tallies.kernels);
    let collectives = kernels.filter(|((_, kernel), _)| job.session.names.kind(*kernel) == COLLECTIVE);
    total(collectives.map(|(_, stats)| stats.timing.total_ns))
        > total(job.kernel_stats().map(|stats| stats.timing.total_ns)) / 2
}

/// Names the kind of kernel that takes the most time, and the longest kernel of that kind.
fn heaviest_work(job: &Job<'_>, whole: &str) -> Option<String> {
    let names = &job.session.names;
    let mut kinds = BTreeMap::<&str, (u64, (u64, Id))>::new();
    for (&(_, kernel), stats) in job.parts.iter().flat_map(|part| &part.tallies.kernels) {
        let (total_ns, longest) = kinds.entry(names.kind(kernel)).or_default();
        total_ns.merge(&stats.timing.total_ns);
        *longest = (stats.timing.total_ns, kernel).max(*longest);
    }
    let all_ns = total(kinds.values().map(|&(ns, _)| ns)).max(1);
    let (kind, (kind_ns, (kernel_ns, kernel))) = kinds.into_iter().max_by_key(|&(_, (ns, _))| ns)?;
    let share = |ns: u64| format!("{:.0}%", 100.0 * ns as f64 / all_ns as f64);
    let name = brief_name(names.kernels.get(kernel));
    Some(match kind {
        "other" => format!("{} of {whole} is {name}", share(kernel_ns)),
        COLLECTIVE => format!("{} of {whole} is communication between GPUs", share(kind_ns)),
        _ => format!("{} of {whole} is {kind}, above all {name}", share(kind_ns)),
    })
}
