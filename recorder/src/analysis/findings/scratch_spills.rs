//! Kernels that take much of the run's time spill registers to scratch memory.

use super::Finding;
use super::job::Job;
use super::suspects::{self, Suspicion};
use crate::common::vendor::Vendor;

/// Less scratch than this is usually a call's stack frame.
const SPILL_BYTES: u32 = 64;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    let (at_stake_ns, evidence, place) = suspects::find(job, job.span_ns / 10, |_, gpu, launches| {
        let bytes = launches.shape.scratch().filter(|&bytes| bytes >= SPILL_BYTES)?;
        let vendor = Vendor::of(gpu);
        let problem = format!("uses {bytes} B of {} a {}", vendor.scratch(), vendor.work_item());
        Some(Suspicion { at_stake_ns: launches.sum.total_ns, problem })
    })?;
    let remedy = "Keep fewer values live, index local arrays with constants, or allow more registers with __launch_bounds__.";
    let title = job.session.vendor().choose("Scratch spills", "Spills to local memory");
    Some(Finding::new("scratch_spills", title, evidence, at_stake_ns, remedy).at(place))
}
