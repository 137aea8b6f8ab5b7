//! Staged trouble with memory, for tools that trace the driver's events.
//!
//! With `VGPU_PAGING_EVERY=N`, a queue stalls before every Nth kernel of its GPU: for a write fault, which a
//! migration from the host resolves, and then for an eviction, during which the range is unmapped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock;
use crate::config::{CONFIG, FIRST_GPU_ID, MAX_GPUS};
use crate::log::{self, Kind, Work};
use crate::queue::{Queue, Stopped};
use crate::smi::{self, Event};

const FAULT_NS: u64 = 100_000;
/// From the fault's start to the migration's, and between their ends.
const HANDLING_NS: u64 = 10_000;
const EVICTION_NS: u64 = 200_000;
const PAGES: u64 = 512;
const PAGE_BYTES: u64 = 4096;
/// Made up: no memory moves.
const FIRST_PAGE: u64 = 0x7_0000_0000;

static KERNELS: [AtomicU64; MAX_GPUS as usize] = [const { AtomicU64::new(0) }; MAX_GPUS as usize];

/// Whether the queue stalled.
pub fn before_kernel(queue: &Queue) -> Result<bool, Stopped> {
    let every = CONFIG.paging_every;
    if every == 0 {
        return Ok(false);
    }
    let kernel = KERNELS[queue.gpu as usize].fetch_add(1, Relaxed) + 1;
    let is_due = kernel.is_multiple_of(every);
    if is_due {
        stall(queue, FIRST_PAGE + kernel / every * PAGES)?;
    }
    Ok(is_due)
}

fn stall(queue: &Queue, page: u64) -> Result<(), Stopped> {
    // The driver calls the host node 0. The triggers: a migration's 1 is a GPU fault, an eviction's 0 is
    // shared memory, and an unmapping's 1 is a migration.
    let id = FIRST_GPU_ID + queue.gpu;
    let (place, range) = (format!("@{page:x}({id:x})"), format!("@{page:x}({PAGES:x})"));
    let fault = clock::now();
    let (resolved, restored) = (fault + FAULT_NS, fault + FAULT_NS + EVICTION_NS);
    let (leaves, arrives) = (fault + HANDLING_NS, resolved - HANDLING_NS);
    for (name, start, end, bytes) in [
        ("<page fault>", fault, resolved, 0),
        ("<migration>", leaves, arrives, PAGES * PAGE_BYTES),
        ("<eviction>", resolved, restored, 0),
    ] {
        log::write(queue, &Work { kind: Kind::Other, start, end, header: 0, bytes, name });
    }
    for (event, time, details) in [
        (Event::FaultStart, fault, format!("{place} W")),
        (Event::MigrationStart, leaves, format!("{range} 0->{id:x} {id:x}:0 1")),
        (Event::MigrationEnd, arrives, format!("{range} 0->{id:x} 1 0")),
        (Event::FaultEnd, resolved, format!("{place} M")),
        (Event::Eviction, resolved, format!("{id:x} 0")),
        (Event::Unmap, resolved, format!("{range} {id:x} 1")),
        // The last character would be `R` for a restore that was put off.
        (Event::Restore, restored, format!("{id:x} \0")),
    ] {
        queue.stay_busy_until(time)?;
        smi::report(queue.gpu, event, time, &details);
    }
    Ok(())
}
