//! The host waits for the GPU after every few kernels, so the two take turns where they could work side by side.

use rocmtop_protocol::{Cause, Role};

use super::Finding;
use super::job::{Job, MIN_RECURRENCES, total};
use crate::common::units::time;

/// A program with more kernels than this for each wait is ahead of its GPU for most of them.
const MAX_KERNELS_PER_WAIT: u64 = 8;

/// A copy that returns with its result also waits for the kernels before it, as in `float(array.sum())`.
fn waits(name: &str) -> bool {
    name.contains("Synchronize")
        || (name.contains("Memcpy") && !name.contains("Async") && !name.contains("HtoD"))
}

fn is_wait(role: Role, name: &str) -> bool {
    matches!(role, Role::Synchronize | Role::Transfer) && waits(name)
}

/// Returns the idle time that a job of one process would not have without its waits.
fn lost_ns(job: &Job<'_>) -> u64 {
    let idle_in_waits_ns = job.idle_ns(|cause| matches!(cause, Cause::Api(function) | Cause::Sync(function) if waits(job.function(function))));
    let waiting_ns =
        total(job.timings(is_wait).map(|timing| timing.total_ns)).saturating_sub(idle_in_waits_ns);
    // Without the waits, waking and launching would cost the GPU nothing, and the host's own work would overlap the kernels.
    let waking_ns = job.routine_idle_ns(|cause| matches!(cause, Cause::Sync(_) | Cause::Dispatch));
    let working_ns = job.routine_idle_ns(|cause| matches!(cause, Cause::Host | Cause::Launch));
    waking_ns.saturating_add(working_ns.min(waiting_ns))
}

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let syncs = job.calls(is_wait);
    if job.kernels < 2 * MIN_RECURRENCES
        || syncs < MIN_RECURRENCES
        || syncs < job.kernels / MAX_KERNELS_PER_WAIT
    {
        return None;
    }
    // One process's waits cannot hide another's work.
    let at_stake_ns = total(job.parts.iter().map(|part| lost_ns(&job.alone(part))));
    if at_stake_ns <= job.span_ns / 10 {
        return None;
    }
    let evidence = format!(
        "{syncs} synchronizes for {} kernels left the GPU idle for {} while the host woke and launched again",
        job.kernels,
        time(at_stake_ns)
    );
    let remedy =
        "Synchronize once for many launches, and look for .item(), float() or a debugging wait in the loop.";
    let title = "A synchronize after every few launches";
    Some(
        Finding::new("sync_after_launch", title, evidence, at_stake_ns, remedy).at(job.place_of_calls(waits)),
    )
}
