//! What is known of a piece of work when it is submitted, packed into a ring's slot.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rocmtop_protocol::{Direction, GpuIndex, Origin, Shape};

use super::loans::Loan;
use crate::ffi::hsa::Signal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// `epoch` tells which code was loaded at `object`.
    Kernel {
        object: u64,
        epoch: u32,
        shape: Shape,
    },
    Barrier,
    Copy {
        gpu: Option<GpuIndex>,
        direction: Direction,
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub work: Work,
    /// Whether the slot's loan times it, and not the slot's own signal.
    pub borrowed: bool,
    /// The packet's barrier bit.
    pub waits: bool,
    pub sequence: u64,
    pub origin: Option<Origin>,
}

/// Two cache lines.
#[repr(C, align(64))]
pub struct Slot {
    pub own_signal: Signal,
    pub loan: Loan,
    work: [AtomicU64; 6],
    sequence: AtomicU64,
    origin: OriginCell,
}

const DIRECTIONS: [Direction; 4] =
    [Direction::HostToDevice, Direction::DeviceToHost, Direction::DeviceToDevice, Direction::HostToHost];

fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Slot {
    pub fn new(own_signal: Signal) -> Self {
        let (loan, work, sequence, origin) = Default::default();
        Self { own_signal, loan, work, sequence, origin }
    }

    #[inline]
    pub fn store(&self, record: &Record) {
        let head = |kind: u32, extra: u32| {
            join(kind | u32::from(record.borrowed) << 2 | u32::from(record.waits) << 3, extra)
        };
        let words = match record.work {
            Work::Kernel { object, epoch, shape: Shape { grid, workgroup, lds_bytes, scratch_bytes } } => {
                let [x, y, z] = workgroup.map(u32::from);
                let sizes = join(lds_bytes, scratch_bytes);
                [head(0, epoch), object, join(grid[0], grid[1]), join(grid[2], x), join(y, z), sizes]
            }
            Work::Barrier => [head(1, 0), 0, 0, 0, 0, 0],
            Work::Copy { gpu, direction, bytes } => {
                [head(2, gpu.unwrap_or(u32::MAX)), bytes, direction as u64, 0, 0, 0]
            }
        };
        self.work.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.sequence.store(record.sequence, Relaxed);
        self.origin.store(record.origin);
    }

    #[inline(always)]
    pub fn load(&self) -> Record {
        let [head, first, second, third, fourth, fifth] = self.work.each_ref().map(|cell| cell.load(Relaxed));
        let (flags, extra) = split(head);
        let work = match flags & 3 {
            0 => {
                let [(grid_x, grid_y), (grid_z, x), (y, z), (lds_bytes, scratch_bytes)] =
                    [second, third, fourth, fifth].map(split);
                let workgroup = [x, y, z].map(|size| size as u16);
                let shape = Shape { grid: [grid_x, grid_y, grid_z], workgroup, lds_bytes, scratch_bytes };
                Work::Kernel { object: first, epoch: extra, shape }
            }
            1 => Work::Barrier,
            _ => {
                let gpu = (extra != u32::MAX).then_some(extra);
                Work::Copy { gpu, direction: DIRECTIONS[second as usize % 4], bytes: first }
            }
        };
        let (sequence, origin) = (self.sequence.load(Relaxed), self.origin.load());
        Record { work, borrowed: flags & 4 != 0, waits: flags & 8 != 0, sequence, origin }
    }
}

/// An optional [`Origin`]. No thread has the id 0, and no stream or range all ones.
#[derive(Default)]
pub struct OriginCell([AtomicU64; 4]);

impl OriginCell {
    #[inline]
    pub fn store(&self, origin: Option<Origin>) {
        let Origin { enqueued, thread, correlation, stream, range } = origin.unwrap_or_default();
        let words =
            [enqueued, correlation, stream.unwrap_or(u64::MAX), join(thread, range.unwrap_or(u32::MAX))];
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    #[inline]
    pub fn load(&self) -> Option<Origin> {
        let [enqueued, correlation, stream, who] = self.0.each_ref().map(|cell| cell.load(Relaxed));
        let (thread, range) = split(who);
        let (stream, range) = ((stream != u64::MAX).then_some(stream), (range != u32::MAX).then_some(range));
        (thread != 0).then_some(Origin { enqueued, thread, correlation, stream, range })
    }
}

const _: () = assert!(size_of::<Slot>() == 128);
