//! The GPU idles for over a quarter of the time, and the other rules explain little of it.

use std::collections::BTreeMap;

use rocmtop_protocol::{Cause, Merge};

use super::Finding;
use super::job::Job;
use crate::common::units::time;

/// `explained_ns` is what the other findings about idle time have at stake.
pub fn find(job: &Job<'_>, explained_ns: u64) -> Option<Finding> {
    let idle_ns = job.span_ns.saturating_sub(job.busy_ns);
    if job.is_too_short() || idle_ns <= job.span_ns / 4 || explained_ns >= idle_ns / 3 {
        return None;
    }
    let mut causes: BTreeMap<Cause, u64> =
        job.causes().filter(|(cause, _)| !matches!(cause, Cause::HostInRange(_))).collect();
    let uncharged_ns = idle_ns.saturating_sub(super::job::total(causes.values().copied()));
    causes.entry(Cause::Unknown).or_default().merge(&uncharged_ns);
    let (cause, ns) = causes.into_iter().max_by_key(|&(_, ns)| ns)?;
    let (title, why, remedy) = match cause {
        Cause::Unknown if job.calls(|_, _| true) == 0 => (
            "Idle, and this trace cannot tell why",
            "with no calls on record".into(),
            "Run the program under rocmtop without --api none, or trace its calls too, as rocprofv3 --hip-trace does.",
        ),
        Cause::Unknown => (
            "Idle, and this trace cannot tell why",
            "while its next kernel waited for something that is not on record".into(),
            "Look at one of these gaps on the timeline. If the trace is another tool's, record several whole steps with rocmtop, which also sees barriers.",
        ),
        Cause::WaitForCopy => (
            "Waiting for copies",
            "behind copies on its own stream".into(),
            "Copy less, or copy the next step's data on another stream while this step computes.",
        ),
        Cause::WaitForQueue => (
            "Waiting for another stream",
            "behind another stream or GPU".into(),
            "Balance the work between the streams or GPUs, or give this one work that does not depend on the other.",
        ),
        Cause::WaitForHostFunction => (
            "Waiting for a host function",
            "behind a host function on its stream".into(),
            "Shorten that function, or put it on a stream of its own.",
        ),
        Cause::Api(function) | Cause::Sync(function) => (
            "Waiting in a call",
            format!("in {}", job.function(function)),
            "Make that call less often, or from another thread than the one that launches.",
        ),
        Cause::Dispatch | Cause::Launch | Cause::Host | Cause::HostInRange(_) => (
            "Idle between launches",
            "from one launch to the next".into(),
            "Launch fewer and longer kernels, or a graph of them.",
        ),
    };
    let place = match cause {
        Cause::Api(function) | Cause::Sync(function) => {
            job.place_of_calls(|name| name == job.function(function))
        }
        _ => None,
    };
    Some(
        Finding::new(
            "gpu_idle",
            title,
            format!("the GPU idled for {} {why}", time(ns)),
            ns.min(idle_ns),
            remedy,
        )
        .at(place),
    )
}
