//! The causes of idle time over all GPUs.

use rocmtop_recorder::report::{IdleCause, Summary, idle};

use crate::screen::model::figures::Figures;

/// The causes summed over all GPUs, with the most time first.
pub fn causes(Figures { summary, has_steady_causes, .. }: &Figures) -> Vec<IdleCause> {
    if let Some(steady) = summary.steady.as_ref().filter(|_| *has_steady_causes) {
        return steady.idle_causes.clone();
    }
    idle::summed(summary.gpus.iter().flat_map(|gpu| gpu.idle_causes.iter().flatten()).cloned())
}

pub fn total_ns(causes: &[IdleCause]) -> u64 {
    causes.iter().map(|cause| cause.total_ns).fold(0, u64::saturating_add)
}

/// What to say if there are no causes.
pub fn why_no_causes(summary: &Summary) -> &'static str {
    if summary.gpus.iter().all(|gpu| gpu.idle_causes.is_some()) {
        "no idle time"
    } else {
        "idle time unknown"
    }
}
