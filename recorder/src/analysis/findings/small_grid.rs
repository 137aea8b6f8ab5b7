//! Long kernels have too few workgroups to fill the chip.

use rocmtop_protocol::{Gpu, Shape, ShapeStats};

use super::Finding;
use super::job::{Job, total};
use super::suspects::{self, Suspicion};
use crate::analysis::session::SessionProcess;
use crate::common::vendor::Vendor;

/// The time of a shorter kernel is that of starting it, whatever its grid.
const MIN_KERNEL_NS: u64 = 20_000;

pub fn find(job: &Job<'_>) -> Option<Finding> {
    // Kernels that run side by side fill the chip together.
    let kernel_ns = total(job.kernel_stats().map(|stats| stats.timing.total_ns));
    if kernel_ns / 3 > job.busy_ns / 2 {
        return None;
    }
    let (at_stake_ns, evidence, place) = suspects::find(job, job.span_ns / 5, judge)?;
    let remedy = job.session.vendor().choose(
        "Split the work into more workgroups, batch more of it, or run several streams at once.",
        "Split the work into more blocks, batch more of it, or run several streams at once.",
    );
    Some(Finding::new("small_grid", "A grid too small for the chip", evidence, at_stake_ns, remedy).at(place))
}

fn judge(process: &SessionProcess, gpu: &Gpu, launches: &ShapeStats) -> Option<Suspicion> {
    let total_ns = launches.sum.total_ns;
    if total_ns < MIN_KERNEL_NS.saturating_mul(launches.sum.calls) {
        return None;
    }
    let groups = workgroups(launches.shape)?;
    let units = u64::from(process.compute_units(gpu)?);
    if groups > units / 2 {
        return None;
    }
    let plural = if groups == 1 { "" } else { "s" };
    let vendor = Vendor::of(gpu);
    Some(Suspicion {
        at_stake_ns: total_ns - total_ns / units * groups,
        problem: format!(
            "has {groups} {}{plural} for {units} {}s",
            vendor.workgroup(),
            vendor.compute_unit()
        ),
    })
}

fn workgroups(shape: Shape) -> Option<u64> {
    let (grid, workgroup) = shape.sides()?;
    let along_each_axis = grid.into_iter().zip(workgroup).map(|(items, each)| items.div_ceil(each.into()));
    Some(along_each_axis.map(u64::from).fold(1, u64::saturating_mul))
}
