//! Kernels that keep the GPU busy and use it badly.

use std::collections::BTreeMap;

use rocmtop_protocol::{Id, Merge, Shape};

use super::{Finding, time, total};
use crate::kinds::COLLECTIVE;
use crate::session::Session;
use crate::text::brief_name;

/// Less is usually a call's stack frame.
const SPILL_BYTES: u32 = 64;
/// Below this a kernel's time is that of starting it, whatever its grid.
const WORTH_WIDENING_NS: u64 = 20_000;

/// Time at stake by kernel, each with what is wrong with it.
#[derive(Default)]
struct Suspects(BTreeMap<Id, (u64, String)>);

impl Suspects {
    fn add(&mut self, kernel: Id, at_stake_ns: u64, flaw: impl FnOnce() -> String) {
        self.0.entry(kernel).or_insert_with(|| (0, flaw())).0.merge(&at_stake_ns);
    }

    /// The time at stake and the evidence, if that is more than `least_ns`.
    fn verdict(self, session: &Session, least_ns: u64) -> Option<(u64, String)> {
        let at_stake_ns = total(self.0.values().map(|&(ns, _)| ns));
        let (&kernel, (ns, flaw)) =
            self.0.iter().max_by_key(|(_, (ns, _))| *ns).filter(|_| at_stake_ns > least_ns)?;
        let name = brief_name(session.names.kernels.get(kernel));
        let others = match self.0.len() - 1 {
            0 => String::new(),
            1 => format!(", and one more kernel has {} at stake", time(at_stake_ns - ns)),
            count => format!(", and {count} more kernels have {} at stake", time(at_stake_ns - ns)),
        };
        Some((at_stake_ns, format!("{name} {flaw} ({}){others}", time(*ns))))
    }
}

fn workgroups(shape: Shape) -> Option<u64> {
    let (grid, workgroup) = shape.sides()?;
    Some(
        grid.into_iter()
            .zip(workgroup)
            .fold(1, |groups, (side, each)| u64::from(side.div_ceil(each.into())).saturating_mul(groups)),
    )
}

pub fn findings(session: &Session, span_ns: u64, busy_ns: u64) -> Vec<Finding> {
    let (mut spills, mut small, mut kernel_ns) = (Suspects::default(), Suspects::default(), 0_u64);
    for process in &session.processes {
        let units: Vec<_> = session.names.gpus.iter().map(|(_, gpu)| process.compute_units(gpu)).collect();
        for (&(gpu, kernel), tally) in &process.tallies.kernels {
            kernel_ns.merge(&tally.timing.total_ns);
            // The user can change neither a collective's grid nor its registers.
            for launches in tally.shapes.iter().filter(|_| session.names.kind(kernel) != COLLECTIVE) {
                let ns = launches.sum.total_ns;
                if let Some(bytes @ SPILL_BYTES..) = launches.shape.scratch() {
                    spills.add(kernel, ns, || format!("uses {bytes} B of scratch a work-item"));
                }
                if ns >= WORTH_WIDENING_NS.saturating_mul(launches.sum.calls)
                    && let Some((groups, units)) = workgroups(launches.shape).zip(units[gpu as usize])
                    && groups <= u64::from(units / 2)
                {
                    let unused_ns = ns - ns / u64::from(units) * groups;
                    let plural = if groups == 1 { "" } else { "s" };
                    small.add(kernel, unused_ns, || {
                        format!("has {groups} workgroup{plural} for {units} compute units")
                    });
                }
            }
        }
    }
    let spills = spills.verdict(session, span_ns / 10).map(|(at_stake_ns, evidence)| {
        let remedy = "Keep fewer values live, index local arrays with constants, or allow more registers with __launch_bounds__.";
        Finding::new("scratch_spills", "Scratch spills", evidence, at_stake_ns, remedy)
    });
    // Kernels that run side by side fill the chip together.
    let run_alone = kernel_ns / 3 <= busy_ns / 2;
    let small = small.verdict(session, span_ns / 5).filter(|_| run_alone).map(|(at_stake_ns, evidence)| {
        let remedy = "Split the work into more workgroups, batch more of it, or run several streams at once.";
        Finding::new("small_grid", "A grid too small for the chip", evidence, at_stake_ns, remedy)
    });
    spills.into_iter().chain(small).collect()
}
