//! Who holds the process's memory.
//!
//! A source reports each block that the runtime allocates, [`calls`] adds what only the API's calls show, and [`tensors`]
//! takes what PyTorch's allocator says. The probe's thread keeps the live allocations in the [`ledger`].

pub mod calls;
mod change;
mod failures;
mod ledger;
mod space;
pub mod tensors;
#[cfg(test)]
mod tests;
mod trend;

use std::sync::{LazyLock, Mutex};

use rocmtop_protocol::{Event, GpuIndex, MemoryKind, NearAllocation, OwnCounter, TENSORS_HELD};

pub use self::change::Block;
use self::change::{Allocation, Change, Layer, Place};
use self::ledger::Ledger;
use super::journal::{self, Journal, Reader, Topic};
use super::stacks::noted::NotedStack;
use crate::core::loss::Loss;
use crate::core::pass::Pass;
use crate::core::report::Report;
use crate::core::source::{Activity, CounterSample, Source};
use crate::core::{inbox, urgent, variables};
use crate::sys::{lock, lock_masked};

static JOURNAL: Journal<Change<NotedStack>> = Journal::new(Topic::Memory);
static READER: Mutex<Reader<Change<NotedStack>>> = Mutex::new(Reader::new());
static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(|| Mutex::new(Ledger::new(variables::was_injected())));

/// `change` is only called if its record will be read.
fn record(change: impl FnOnce() -> Change<NotedStack>) {
    if journal::is_read() && !JOURNAL.write(change()) {
        Loss::MemoryBacklog.count();
    }
}

fn record_refusal(kind: MemoryKind, place: Place, bytes: u64) {
    record(|| Change::Refused { kind, place, bytes, stack: NotedStack::here() });
    urgent::deliver_failure();
}

fn kind_and_place(gpu: Option<GpuIndex>) -> (MemoryKind, Place) {
    gpu.map_or((MemoryKind::Pinned, Place::Host), |gpu| (MemoryKind::Device, Place::Gpu(gpu)))
}

/// The runtime has allocated a block on a GPU, or else on the host.
pub fn block_allocated(gpu: Option<GpuIndex>, block: Block, bytes: u64) {
    let ((kind, place), (layer, key)) = (kind_and_place(gpu), block.layer_and_key());
    let purpose = calls::being_allocated();
    // Where the driver cannot migrate pages, managed memory is a block of the host's. It counts once, as managed.
    if purpose == Some(MemoryKind::Managed) && gpu.is_none() {
        return;
    }
    let is_for_pool = purpose == Some(MemoryKind::Pooled) && gpu.is_some();
    let allocation = Allocation { kind, place, layer, key, bytes, rarity: 0, is_for_pool };
    record(|| Change::Allocated(allocation, if is_for_pool { None } else { NotedStack::here() }));
}

/// This must be called before the block is freed.
pub fn block_freed(block: Block) {
    let (layer, key) = block.layer_and_key();
    record(|| Change::Freed { layer, key, stack: NotedStack::here() });
}

pub fn block_refused(gpu: Option<GpuIndex>, bytes: u64) {
    let (kind, place) = kind_and_place(gpu);
    record_refusal(kind, place, bytes);
}

pub fn mapped(address: u64, bytes: u64, handle: u64) {
    record(|| Change::Mapped { address, bytes, handle });
}

/// This must be called before the range is unmapped.
pub fn unmapped(address: u64, bytes: u64) {
    record(|| Change::Unmapped { address, bytes, stack: NotedStack::here() });
}

/// The runtime has freed all that a GPU's context held.
pub fn device_reset(gpu: GpuIndex) {
    record(|| Change::Reset(gpu));
}

/// Some blocks have been allocated or freed unseen, or will be. Held and peak bytes are unknown from now on.
pub fn lose_track_of_blocks() {
    lock_masked(&LEDGER).lose_track_of_blocks();
}

/// A source that reports blocks names each GPU first.
pub fn add_gpu(gpu: GpuIndex, size_bytes: Option<u64>) {
    lock_masked(&LEDGER).add_gpu(gpu, size_bytes);
}

/// Gives the GPUs in the program's order, so that tensors can be placed even if their blocks are unknown.
pub fn number_gpus(gpus: Vec<GpuIndex>) {
    lock_masked(&LEDGER).number_gpus(gpus);
}

/// Returns the bytes of a GPU's blocks, unless some were allocated before the probe came.
pub fn sample(gpu: GpuIndex) -> Option<CounterSample> {
    let value = lock(&LEDGER).held_bytes(gpu)? as f64;
    Some(CounterSample { gpu, counter: OwnCounter::MemoryHeld, value })
}

/// Only the probe's thread calls this.
pub fn nearest_to(address: u64, pass: &Pass<'_>) -> Option<NearAllocation> {
    read_journal(pass);
    lock(&LEDGER).nearest_to(address)
}

fn read_journal(pass: &Pass<'_>) {
    let entries = lock(&READER).read(&JOURNAL);
    let mut ledger = lock(&LEDGER);
    for entry in entries {
        ledger.apply(pass.clock.to_ns(entry.at), entry.thread, entry.record.with_stack(NotedStack::id));
    }
}

pub struct MemorySource;

impl Source for MemorySource {
    fn drain(&self, pass: &mut Pass<'_>) -> Activity {
        read_journal(pass);
        tensors::adjust_sampling(pass.now);
        let mut ledger = lock(&LEDGER);
        tensors::totals().for_each(|(ordinal, totals)| ledger.set_tensor_totals(ordinal, totals));
        ledger.advance_to(pass.now);
        Activity::default()
    }

    fn complete(&self, events: &mut [Event], _now: u64) {
        lock(&LEDGER).failures.count_kernels(events);
    }

    fn report(&self, pass: &mut Pass<'_>, report: &mut Report) {
        lock(&LEDGER).report(&mut report.diagnostics);
        for tensors in report.diagnostics.memory.iter().filter(|each| each.kind == MemoryKind::Tensors) {
            if let Some(gpu) = tensors.gpu {
                inbox::add_sample(pass.now, gpu, TENSORS_HELD, "B", tensors.held_bytes as f64);
            }
        }
        inbox::drain(pass);
    }

    /// In standby, only the runtime's blocks are followed.
    fn stand_by(&self) {
        lock(&LEDGER).forget([Layer::Calls, Layer::Tensors]);
    }

    fn resume(&self) {
        self.stand_by();
    }
}
