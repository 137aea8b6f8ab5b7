//! Recognizes a fault of the GPU in a call's status. CUDA has no other way to report one.
//!
//! The status names no kernel and no address. But CUPTI gives no times for the kernels that had not finished at its last
//! flush before the fault, so the one at fault is among those.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use rocmtop_protocol::{Fault, FaultKind, now_ns};

use super::bindings::driver_call::Call;
use super::reading_thread;
use super::records::GpuWork;
use crate::core::urgent;
use crate::sys::{lock, lock_masked};

/// After one of these errors, every call on the context returns it.
pub const ERRORS: [(&str, u32, FaultKind, &str); 11] = [
    ("ECC_UNCORRECTABLE", 214, FaultKind::Device, "it has an uncorrectable memory error"),
    ("NVLINK_UNCORRECTABLE", 220, FaultKind::Device, "an NVLink has an uncorrectable error"),
    ("ILLEGAL_ADDRESS", 700, FaultKind::MemoryAccess, "a kernel used an illegal address"),
    ("LAUNCH_TIMEOUT", 702, FaultKind::Device, "a kernel ran for longer than the driver allows"),
    ("ASSERT", 710, FaultKind::Trap, "an assert failed"),
    ("HARDWARE_STACK_ERROR", 714, FaultKind::MemoryAccess, "a kernel's stack overflowed or is corrupt"),
    ("ILLEGAL_INSTRUCTION", 715, FaultKind::Queue, "an instruction is illegal"),
    ("MISALIGNED_ADDRESS", 716, FaultKind::MemoryAccess, "a kernel used a misaligned address"),
    ("INVALID_ADDRESS_SPACE", 717, FaultKind::MemoryAccess, "an address lies in the wrong address space"),
    ("INVALID_PC", 718, FaultKind::Queue, "a kernel jumped to an invalid address"),
    ("LAUNCH_FAILED", 719, FaultKind::Trap, "a kernel trapped, or used shared memory out of bounds"),
];
const READ_TIMEOUT_MS: u32 = 1000;
const SLOTS: usize = 64;

/// A call that has waited for earlier work shows that this work is not at fault.
#[derive(Clone, Copy)]
pub enum Wait {
    Context,
    Stream { is_per_thread: bool },
}

impl Wait {
    pub fn of(name: &str) -> Option<Self> {
        match name {
            "cuCtxSynchronize" => Some(Self::Context),
            "cuStreamSynchronize" => Some(Self::Stream { is_per_thread: false }),
            "cuStreamSynchronize_ptsz" => Some(Self::Stream { is_per_thread: true }),
            _ => None,
        }
    }
}

/// The correlation of the last wait for each device, by its ordinal.
static DEVICE_WAITS: [AtomicU32; SLOTS] = [const { AtomicU32::new(0) }; SLOTS];
/// Each has a stream's id in its upper half, and the correlation of its last wait. Streams may share a slot.
static STREAM_WAITS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
static REPORTED: Mutex<Option<Fault>> = Mutex::new(None);

pub fn note_finished(wait: Wait, call: &Call) {
    // A context that works again has been reset, or is another one.
    HAS_FAULTED.store(false, Relaxed);
    match wait {
        Wait::Context => {
            if let Some(slot) = call.ordinal().and_then(|ordinal| DEVICE_WAITS.get(ordinal as usize)) {
                slot.store(call.correlation, Relaxed);
            }
        }
        Wait::Stream { is_per_thread } => {
            if let Some(stream) = call.id_of_stream(is_per_thread) {
                let entry = u64::from(stream) << 32 | u64::from(call.correlation);
                STREAM_WAITS[stream as usize % SLOTS].store(entry, Relaxed);
            }
        }
    }
}

/// Whether a wait that began after this work was launched has returned with success.
pub fn has_finished(work: &GpuWork) -> bool {
    let is_later =
        |correlation: u32| correlation != 0 && correlation.wrapping_sub(work.correlation) as i32 > 0;
    let of_stream = STREAM_WAITS[work.stream as usize % SLOTS].load(Relaxed);
    DEVICE_WAITS.get(work.device as usize).is_some_and(|slot| is_later(slot.load(Relaxed)))
        || ((of_stream >> 32) as u32 == work.stream && is_later(of_stream as u32))
}

/// Returns false if `status` is no fault. Most programs abort on one, so this waits until the viewers have it.
pub fn report(call: &Call, status: u32) -> bool {
    let Some(&(name, _, kind, reason)) = ERRORS.iter().find(|&&(_, code, ..)| code == status) else {
        return false;
    };
    if !HAS_FAULTED.swap(true, Relaxed) {
        let fault = Fault::new(kind, now_ns(), format!("{reason} (CUDA_ERROR_{name})"));
        reading_thread::read_all_now(READ_TIMEOUT_MS);
        *lock_masked(&REPORTED) = Some(Fault { gpu: call.gpu(), ..fault });
        urgent::deliver_fault();
    }
    true
}

/// The records up to the fault are in the outbox by now.
pub fn take_reported() -> Option<Fault> {
    lock(&REPORTED).take()
}
