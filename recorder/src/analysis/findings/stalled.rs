//! A process that was doing work has stopped: its GPU is idle now, or a kernel runs far longer than any before it.

use rocmtop_protocol::{Id, Suspect};

use super::job::Job;
use super::{Finding, FindingDetail, collective_mismatch, places, rank_missing};
use crate::analysis::faults::SuspectRow;
use crate::analysis::session::{CollectiveStall, Liveness, SessionProcess};
use crate::common::kinds::COLLECTIVE;
use crate::common::text::brief_name;
use crate::common::units::time;

const MIN_STALL_NS: u64 = 5_000_000_000;
/// A stall lasts this many times as long as a step, or as the longest kernel so far.
const TIMES_THE_USUAL: u64 = 20;
/// A process with fewer kernels is taken to be starting.
const MIN_KERNELS: u64 = 10;
/// Little is known of such a process's kernels, so one must run this long, or until the process dies.
const MIN_EARLY_STALL_NS: u64 = 30_000_000_000;

const IN_A_KERNEL: &str =
    "Look for a loop in that kernel that cannot end, or for a flag or a peer that it waits for.";
const ON_THE_HOST: &str =
    "Unless it is meant to wait there, find what that line waits for: a lock, a queue, a peer or a file.";

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let waits_for_a_rank = if rank_missing::knows_calls(job.session) {
        rank_missing::find(job).is_some() || collective_mismatch::find(job).is_some()
    } else {
        CollectiveStall::of(job.session).is_some()
    };
    // A window does not reach to the present, a sample of the kernels does not show a pause, and ranks that wait for
    // another have a finding of their own.
    if job.session.window.is_some() || job.session.one_in() > 1 || waits_for_a_rank {
        return None;
    }
    let is_unfinished = |process: &&SessionProcess| {
        (process.liveness != Liveness::Ended || process.has_died()) && process.now.is_some()
    };
    let is_in_collective = |process: &SessionProcess| {
        process.running().iter().any(|kernel| job.session.names.kind(kernel.symbol) == COLLECTIVE)
    };
    let stalls = job.session.processes.iter().filter(is_unfinished);
    let stalls = stalls.filter_map(|process| Some((!is_in_collective(process), of_process(job, process)?)));
    // A rank that is in a collective may only be waiting for one that is stuck elsewhere.
    stalls.max_by_key(|(is_own, finding)| (*is_own, finding.at_stake_ns)).map(|(_, finding)| finding)
}

fn of_process(job: &Job<'_>, process: &SessionProcess) -> Option<Finding> {
    let is_starting = process.finished_kernels() < MIN_KERNELS;
    let least_ns = if is_starting && !process.has_died() { MIN_EARLY_STALL_NS } else { MIN_STALL_NS };
    let step_ns = process.steady.as_ref().map_or(0, |steady| steady.step_ns);
    let usual_ns = process.tallies.kernels.values().map(|stats| stats.timing.max_ns).fold(step_ns, u64::max);
    let age_of = |since: u64| {
        let age_ns = process.heard_at().saturating_sub(since);
        (age_ns >= least_ns.max(usual_ns.saturating_mul(TIMES_THE_USUAL))).then_some(age_ns)
    };
    let finding = match process.running().iter().min_by_key(|running| running.since) {
        Some(oldest) => in_a_kernel(job, process, oldest.symbol, age_of(oldest.since)?),
        None if is_starting => return None,
        None => on_the_host(job, process, age_of(process.last_kernel_end()?)?)?,
    };
    let frames = places::now(job.session, process);
    let words = if process.has_died() {
        ", and before its end the program was in "
    } else {
        ", and the program is in "
    };
    let line = frames.as_ref().map(|frames| frames.line_after(words));
    Some(Finding {
        headline: Some(finding.evidence.clone() + &line.unwrap_or_default()),
        ..finding.at(frames)
    })
}

fn in_a_kernel(job: &Job<'_>, process: &SessionProcess, symbol: Id, age_ns: u64) -> Finding {
    let long = process.diagnostics.long_kernels.iter().find(|long| long.symbol == symbol);
    let kernel =
        SuspectRow::of(job.session, process, long.copied().unwrap_or(Suspect { symbol, stack: None }));
    let name = brief_name(&kernel.name);
    let evidence =
        format!("{name}{} has run for {}{}", kernel.launch_text(), time(age_ns), job.whose(process));
    let launch =
        Some(FindingDetail::of("launched".into(), &kernel.frames)).filter(|detail| detail.frames.is_some());
    Finding::new("stalled", "A kernel does not end", evidence, age_ns, IN_A_KERNEL)
        .with_details(launch.into_iter())
}

fn on_the_host(job: &Job<'_>, process: &SessionProcess, age_ns: u64) -> Option<Finding> {
    // A pause that the process has come back from before, such as a checkpoint's, is no stall yet.
    if process.tallies.breakdown.worst_gaps.iter().any(|gap| age_ns / 2 < gap.time.duration()) {
        return None;
    }
    let evidence = format!("no kernel has run for {}{}", time(age_ns), job.whose(process));
    Some(Finding::new("stalled", "The GPU has no work", evidence, age_ns, ON_THE_HOST))
}
