//! Growth that goes on from step to step. That of start-up, such as a model that is being loaded, does not count.

use rocmtop_protocol::{Growth, MemoryKind};
use serde::Serialize;

use super::holders::{Layers, is_of_caching_allocator};
use crate::analysis::session::{Session, SessionProcess, SteadyProcess};
use crate::common::frames::Frames;
use crate::common::units::size;

const MIN_STEPS: u64 = 16;
/// Where nothing repeats, a process must have run this many kernels, and have grown for this long, to be past its start-up.
const MIN_KERNELS_WITHOUT_STEPS: u64 = 2000;
const MIN_NS_WITHOUT_STEPS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct GrowthRow {
    /// These are of all lines together, in the later part of the growth. Without steps, only the time is known.
    pub bytes: u64,
    pub duration_ns: u64,
    pub steps: Option<u64>,
    pub bytes_per_step: Option<u64>,
    pub estimated: bool,
    /// At this rate, the card is full after this long.
    pub full_in_ns: Option<u64>,
    /// The line that grows most, and its part.
    pub frames: Frames,
    pub line_bytes: u64,
    #[serde(skip)]
    pub line: Option<String>,
    /// PyTorch's blocks grow, and its tensors do not.
    pub is_fragmentation: bool,
}

fn scaled(value: u64, times: u64, over: u64) -> u64 {
    (u128::from(value) * u128::from(times) / u128::from(over.max(1))).try_into().unwrap_or(u64::MAX)
}

fn is_past_start_up(growth: &Growth, steady: Option<&SteadyProcess>, process: &SessionProcess) -> bool {
    let Some(steady) = steady else {
        return process.finished_kernels() >= MIN_KERNELS_WITHOUT_STEPS
            && growth.period.duration() >= MIN_NS_WITHOUT_STEPS;
    };
    let shared_ns = growth.period.clip(steady.period).map_or(0, |shared| shared.duration());
    shared_ns >= growth.period.duration() / 2
        && scaled(steady.steps, shared_ns, steady.period.duration()) >= MIN_STEPS
}

/// Growth has ended once the GPU has worked on without it for much longer than it ever paused.
fn goes_on(growth: &Growth, process: &SessionProcess) -> bool {
    let work_after_ns = process.last_kernel_end().unwrap_or(0).saturating_sub(growth.period.end);
    work_after_ns <= growth.longest_pause_ns.saturating_mul(4).max(growth.period.duration() / 8)
}

impl GrowthRow {
    /// Returns a text such as `4.00MiB a step`.
    pub fn rate_text(&self) -> String {
        match self.bytes_per_step {
            Some(bytes) => format!("{} a step", size(bytes)),
            None => format!("{} a second", size(scaled(self.bytes, 1_000_000_000, self.duration_ns))),
        }
    }

    pub(super) fn of(
        session: &Session,
        process: &SessionProcess,
        layers: Layers<'_>,
        size_bytes: Option<u64>,
    ) -> Option<Self> {
        let steady = process.steady.as_ref().filter(|steady| steady.steps > 0);
        let (memory, growth) = layers.all().find_map(|memory| {
            Some((
                memory,
                memory
                    .growth
                    .filter(|growth| is_past_start_up(growth, steady, process) && goes_on(growth, process))?,
            ))
        })?;
        let (duration_ns, all_bytes) = (growth.period.duration(), growth.all_bytes.max(growth.bytes));
        let step_ns = steady.map(|steady| steady.period.duration() / steady.steps);
        // Blocks that are not those of the allocator that grows take their room on the card too.
        let beside = match memory.kind {
            MemoryKind::Tensors | MemoryKind::Pooled => layers
                .whole_blocks()
                .map_or(0, |blocks| blocks.held_bytes.saturating_sub(memory.room_bytes.unwrap_or(0))),
            MemoryKind::Device | MemoryKind::Managed | MemoryKind::Pinned => 0,
        };
        let others = super::other_processes(session, process, memory.gpu, growth.period.end);
        let taken = others
            .iter()
            .map(|other| other.bytes)
            .chain([beside, growth.held_bytes])
            .fold(0, u64::saturating_add);
        let has_run_out =
            process.diagnostics.failures.iter().any(|failure| !super::was_survived(process, failure));
        let frames = session.names.frames_of(growth.stack);
        Some(Self {
            bytes: all_bytes,
            duration_ns,
            steps: step_ns.map(|step_ns| duration_ns / step_ns.max(1)),
            bytes_per_step: step_ns.map(|step_ns| scaled(all_bytes, step_ns, duration_ns)),
            estimated: growth.is_estimate,
            full_in_ns: size_bytes
                .filter(|_| !memory.is_partial && !has_run_out)
                .map(|all| scaled(duration_ns, all.saturating_sub(taken), all_bytes)),
            is_fragmentation: memory.kind == MemoryKind::Device
                && layers.tensors.is_some()
                && is_of_caching_allocator(&frames),
            line_bytes: growth.bytes,
            line: None,
            frames,
        })
    }
}
