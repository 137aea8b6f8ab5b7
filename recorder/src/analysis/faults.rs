//! The faults of the GPUs and the failed calls, with their kernels, lines and allocations named.

use std::sync::Arc;

use rocmtop_protocol::{Fault, FaultKind, GpuIndex, MemoryKind, NearAllocation, Suspect};
use serde::Serialize;

use super::session::{Session, SessionProcess};
use crate::common::frames::Frames;

#[derive(Clone, Debug, Serialize)]
pub struct FaultRow {
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// This is `memory_access`, `trap`, `queue`, `device`, `launch` or `call`.
    pub kind: &'static str,
    pub error: String,
    pub count: u64,
    /// When it last happened.
    pub at_ns: u64,
    pub gpu: Option<GpuIndex>,
    /// The function that failed, and the stack of its call.
    pub function: Option<String>,
    pub frames: Frames,
    pub address: Option<u64>,
    pub kernels: Vec<SuspectRow>,
    pub nearest: Option<NearestRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SuspectRow {
    pub name: Arc<str>,
    pub frames: Frames,
    /// The stack of this very launch was not taken, so `frames` is where most launches of the kernel came from.
    pub estimated: bool,
    /// No launch of this kernel has finished.
    pub is_new: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct NearestRow {
    pub is_tensor: bool,
    pub address: u64,
    pub bytes: u64,
    pub frames: Frames,
    /// It was freed this long before the fault.
    pub freed_ns: Option<u64>,
    pub freed_frames: Option<Frames>,
}

impl SuspectRow {
    pub(crate) fn of(
        session: &Session,
        process: &SessionProcess,
        Suspect { symbol, stack }: Suspect,
    ) -> Self {
        Self {
            name: session.names.kernels.get(symbol).clone(),
            frames: session.names.frames_of(stack.or_else(|| process.usual_stack(symbol))),
            estimated: stack.is_none(),
            is_new: !process.tallies.kernels.keys().any(|&(_, finished)| finished == symbol),
        }
    }

    /// Returns a text such as `, launched in main (app.hip:9),`, or nothing if the line is unknown.
    pub(crate) fn launch_text(&self) -> String {
        let usually = if self.estimated { "usually " } else { "" };
        self.frames.line_and_caller().map_or(String::new(), |line| format!(", {usually}launched in {line},"))
    }
}

impl FaultRow {
    pub fn all(session: &Session) -> Vec<Self> {
        let of_process = |process| Self::of_process(session, process);
        session.processes.iter().flat_map(of_process).collect()
    }

    fn of_process(session: &Session, process: &SessionProcess) -> Vec<Self> {
        process.diagnostics.faults.iter().map(|fault| Self::of(session, process, fault)).collect()
    }

    pub(crate) fn of(session: &Session, process: &SessionProcess, fault: &Fault) -> Self {
        let names = &session.names;
        let mut kernels = Vec::new();
        for row in fault.suspects.iter().map(|&suspect| SuspectRow::of(session, process, suspect)) {
            if !kernels.contains(&row) {
                kernels.push(row);
            }
        }
        let nearest = |NearAllocation { kind, address, bytes, stack, freed_at, freed_by }| NearestRow {
            is_tensor: kind == MemoryKind::Tensors,
            address,
            bytes,
            frames: names.frames_of(stack),
            freed_ns: freed_at.map(|freed_at| fault.at.saturating_sub(freed_at)),
            freed_frames: freed_at.map(|_| names.frames_of(freed_by)),
        };
        Self {
            host: process.hello.key.host.clone(),
            pid: process.hello.key.pid,
            rank: process.hello.rank,
            kind: match fault.kind {
                FaultKind::MemoryAccess => "memory_access",
                FaultKind::Trap => "trap",
                FaultKind::Queue => "queue",
                FaultKind::Device => "device",
                FaultKind::Launch => "launch",
                FaultKind::Call => "call",
            },
            error: fault.error.clone(),
            count: fault.count,
            at_ns: fault.at.saturating_sub(session.origin()),
            gpu: fault.gpu,
            function: fault.function.clone(),
            frames: names.frames_of(fault.stack),
            address: fault.address,
            kernels,
            nearest: fault.nearest.map(nearest),
        }
    }
}
