//! Divides kernel time by kind. The operator that launched a kernel decides before the kernel's name does.

use std::collections::BTreeMap;

use rocmtop_protocol::{Charged, Id, Merge, Stats, Sum};

use super::{KernelsByKind, Session, SessionProcess};
use crate::common::frames::Frames;
use crate::common::kinds::COLLECTIVE;

impl Session {
    /// Returns the time that the stacks of `stats` show for each kind of work that `kernel` did.
    fn uses(&self, stats: &Stats, kernel: Id) -> BTreeMap<&'static str, u64> {
        let by_name = self.names.kind(kernel);
        let mut uses = BTreeMap::<_, u64>::new();
        if let Some(stacks) = stats.stacks.as_ref().filter(|_| by_name != COLLECTIVE) {
            let charged = Charged::Kernel(kernel);
            for (&(_, stack), charge) in stacks.charges.range((charged, 0)..=(charged, Id::MAX)) {
                let ns = charge.exact.total_ns.saturating_add(charge.sampled.total_ns);
                uses.entry(self.names.stacks.kind(stack).unwrap_or(by_name)).or_default().merge(&ns);
            }
        }
        uses
    }

    /// Returns the kind of work on which `kernel` spent most of its time.
    pub fn main_kind(&self, kernel: Id) -> &'static str {
        let uses = self.processes.iter().flat_map(|process| self.uses(&process.tallies, kernel));
        uses.max_by_key(|&(_, ns)| ns).map_or_else(|| self.names.kind(kernel), |(kind, _)| kind)
    }

    /// Returns the stack from which most launches of `kernel` came, in the first process that has one.
    pub fn usual_frames(&self, kernel: Id) -> Frames {
        self.names.frames_of(self.processes.iter().find_map(|process| process.usual_stack(kernel)))
    }

    pub(crate) fn kernels_by_kind(&self, all: &Stats) -> KernelsByKind {
        let mut kinds = KernelsByKind::new();
        for (&(_, kernel), stats) in &all.kernels {
            let mut left = Sum { calls: stats.timing.calls, total_ns: stats.timing.total_ns };
            let uses = self.uses(all, kernel);
            let mut weight_left: u128 = uses.values().map(|&ns| u128::from(ns)).sum();
            if weight_left == 0 {
                kinds.entry(self.names.kind(kernel)).or_default().merge(&left);
            }
            // Each use takes its share of what is left, so that the last one takes all of it.
            for (kind, weight) in uses.into_iter().filter(|&(_, ns)| ns > 0) {
                let share = |whole: u64| (u128::from(whole) * u128::from(weight) / weight_left) as u64;
                let part = Sum { calls: share(left.calls), total_ns: share(left.total_ns) };
                left = Sum { calls: left.calls - part.calls, total_ns: left.total_ns - part.total_ns };
                weight_left -= u128::from(weight);
                kinds.entry(kind).or_default().merge(&part);
            }
        }
        kinds
    }
}

impl SessionProcess {
    pub(crate) fn usual_stack(&self, kernel: Id) -> Option<Id> {
        let charges = &self.tallies.stacks.as_ref()?.charges;
        let own = charges.range((Charged::Kernel(kernel), 0)..=(Charged::Kernel(kernel), Id::MAX));
        own.max_by_key(|(_, charge)| charge.exact.calls.saturating_add(charge.sampled.calls))
            .map(|(&(_, stack), _)| stack)
    }
}
