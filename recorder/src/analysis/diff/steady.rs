//! Compares two runs' steady steps, and picks the changes that explain most of the difference.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, changes};
use crate::analysis::report::{Total, cause_text};
use crate::common::kinds::kind_of;

const CHANGES_NAMED: usize = 3;

/// The `steady` of `--summary json`.
#[derive(Deserialize)]
pub(super) struct SteadyJson {
    pub steps: u64,
    step_ns: u64,
    duration_ns: u64,
    pub idle_ns: u64,
    idle_causes: Vec<CauseJson>,
    pub kernels: Vec<Total>,
    pub api: Vec<Total>,
}

#[derive(Deserialize)]
struct CauseJson {
    cause: String,
    detail: Option<String>,
    total_ns: u64,
}

#[derive(Serialize)]
pub struct SteadyComparison {
    pub old: SteadySide,
    pub new: SteadySide,
    /// The change of the median step.
    pub change_percent: f64,
    /// The largest changes of a mean step come first.
    pub changes: Vec<SteadyChange>,
}

#[derive(Serialize)]
pub struct SteadySide {
    pub steps: u64,
    pub step_ns: u64,
    pub mean_ns: f64,
    pub kernels_per_step: f64,
}

#[derive(Serialize)]
pub struct SteadyChange {
    /// This is `kernel`, `kind` or `idle`. Idle time has no calls.
    pub of: &'static str,
    #[serde(flatten)]
    pub change: Change,
}

impl SteadyJson {
    pub fn has_steps(&self) -> bool {
        self.steps > 0 && self.step_ns > 0
    }

    /// The causes are those of all processes, and are scaled to the idle time of the one whose steps these are.
    fn idle(&self) -> Vec<Total> {
        let all_ns: f64 = self.idle_causes.iter().map(|cause| cause.total_ns as f64).sum();
        let total = |CauseJson { cause, detail, total_ns }: &CauseJson| {
            // The names of ranges differ from run to run, and often from step to step.
            let name = cause_text(cause, detail.as_deref().filter(|_| cause != "host")).into();
            Total { name, calls: 0, total_ns: (*total_ns as f64 / all_ns * self.idle_ns as f64) as u64 }
        };
        self.idle_causes.iter().map(total).collect()
    }
}

/// Lists the change of each kind of kernel, or of the one kernel that is most of it.
fn of_kernels(sides: [&SteadyJson; 2]) -> Vec<SteadyChange> {
    let totals = sides.map(|side| (&side.kernels[..], side.steps as f64));
    let mut kernels = changes(totals, Arc::clone);
    let named = |kind: Change| {
        let is_most = |kernel: &Change| {
            (0.75..1.25).contains(&(kernel.delta_ns / kind.delta_ns)) && kind_of(&kernel.name) == &*kind.name
        };
        match kernels.iter().position(is_most) {
            Some(index) => SteadyChange { of: "kernel", change: kernels.remove(index) },
            None => SteadyChange { of: "kind", change: kind },
        }
    };
    changes(totals, |name| kind_of(name).into()).into_iter().map(named).collect()
}

impl SteadyComparison {
    pub(super) fn of(sides: [&SteadyJson; 2]) -> Self {
        let [old, new] =
            sides.map(|&SteadyJson { steps, step_ns, duration_ns, ref kernels, .. }| SteadySide {
                steps,
                step_ns,
                mean_ns: duration_ns as f64 / steps as f64,
                kernels_per_step: kernels.iter().map(|kernel| kernel.calls as f64).sum::<f64>()
                    / steps as f64,
            });
        let idle = sides.map(SteadyJson::idle);
        let idle = changes([0, 1].map(|side| (&idle[side][..], sides[side].steps as f64)), Arc::clone);
        let mut changes = of_kernels(sides);
        changes.extend(idle.into_iter().map(|change| SteadyChange { of: "idle", change }));
        changes.retain(|each| each.change.change != "same");
        changes.sort_by(|a, b| b.change.delta_ns.abs().total_cmp(&a.change.delta_ns.abs()));
        changes.truncate(CHANGES_NAMED);
        let change_percent = 100.0 * (new.step_ns as f64 - old.step_ns as f64) / old.step_ns as f64;
        Self { old, new, change_percent, changes }
    }
}
