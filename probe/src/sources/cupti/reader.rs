//! Reads records out of CUPTI's buffers, in the order in which they were begun.

use std::collections::VecDeque;

use super::bindings::buffers::ActivityBuffer;
use super::bindings::records::kind;
use super::records::{self, ActivityRecord, GpuWork, WorkKind};
use crate::core::loss::Loss;

/// A launch that is under way when the records are enabled has its buffer within this time.
const SWITCH_NS: u64 = 10_000_000;

/// A buffer that has not been read to its end.
struct Cursor {
    buffer: ActivityBuffer,
    offset: usize,
    /// What has not been read yet was launched after this time.
    unread_since: u64,
}

pub struct BufferReader {
    /// The size of each kind of record.
    sizes: Vec<Option<usize>>,
    /// If this is false, records are only counted.
    is_layout_known: bool,
    process: u32,
    cursors: VecDeque<Cursor>,
    /// This holds the correlation of the last work that was read, until its call is read.
    awaited_call: Option<u32>,
    /// The correlations of the calls that were read ahead of the cursors.
    calls_read_ahead: Vec<u32>,
    /// When the records were last enabled in a running program.
    resumed_at: Option<u64>,
}

/// What one [`BufferReader::read`] has found. Times are on our clock.
#[derive(Default)]
pub struct ReadRecords {
    pub records: Vec<ActivityRecord>,
    /// No work that is still to be read starts before this time.
    pub watermark: u64,
    /// The oldest kernel that has not ended.
    pub unfinished_kernel: Option<GpuWork>,
    /// CUPTI has given these up, as it does after a fault.
    pub timeless_kernels: Vec<GpuWork>,
    /// Some work has not ended, and hides the records after its own.
    pub is_held_up: bool,
}

impl BufferReader {
    pub fn new(sizes: Vec<Option<usize>>, is_layout_known: bool, process: u32) -> Self {
        Self {
            sizes,
            is_layout_known,
            process,
            cursors: VecDeque::new(),
            awaited_call: None,
            calls_read_ahead: Vec::new(),
            resumed_at: None,
        }
    }

    pub fn add(&mut self, buffer: ActivityBuffer) {
        self.cursors.push_back(Cursor { offset: 0, unread_since: buffer.lent_at(), buffer });
    }

    /// What is under way at this `time` gets a record without times. It began in standby, and so is no loss.
    pub fn note_resumption(&mut self, time: u64) {
        self.resumed_at = Some(time);
    }

    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The caller has made a flush that began at `flushed_at`, and has added the buffers that were lent by then.
    pub fn read(&mut self, flushed_at: u64, clock_offset: i64) -> ReadRecords {
        let mut read = ReadRecords::default();
        let mut index = 0;
        // A thread may still be writing to a newer buffer, and its calls must be read in order.
        while self.cursors.get(index).is_some_and(|cursor| cursor.buffer.lent_at() <= flushed_at) {
            let is_returned = self.cursors[index].buffer.is_returned();
            self.read_buffer(index, is_returned, clock_offset, &mut read);
            if is_returned {
                if let Some(cursor) = self.cursors.remove(index) {
                    cursor.buffer.recycle();
                }
                continue;
            }
            let cursor = &self.cursors[index];
            let next = cursor.buffer.copy_at(cursor.offset);
            let has_incomplete_record = next.iter().any(|&byte| byte != 0);
            if has_incomplete_record {
                read.is_held_up = true;
                if self.is_layout_known {
                    read.unfinished_kernel = records::unfinished_kernel(&next);
                }
                read.records.extend(self.read_call_ahead(clock_offset));
                break;
            }
            index += 1;
        }
        read.watermark = self.cursors.iter().map(|cursor| cursor.unread_since).fold(flushed_at, u64::min);
        read
    }

    /// Until a buffer is returned, a record that makes no sense may only be half written, so the cursor stops there.
    fn read_buffer(&mut self, index: usize, is_returned: bool, clock_offset: i64, read: &mut ReadRecords) {
        let ReadRecords { records, timeless_kernels, .. } = read;
        let Cursor { buffer, offset, unread_since } = &mut self.cursors[index];
        let is_from_switch = self.resumed_at.is_some_and(|time| buffer.lent_at() < time + SWITCH_NS);
        while *offset < buffer.end() {
            let kind = buffer.kind_at(*offset);
            let Some(&Some(size)) = self.sizes.get(kind as usize) else {
                if is_returned && kind != kind::END_OF_BUFFER && !(kind == 0 && is_from_switch) {
                    let loss = if kind == 0 { Loss::Unfinished } else { Loss::UnknownRecord };
                    loss.count();
                }
                return;
            };
            let Some(record) =
                ActivityRecord::decode(&buffer.copy_at(*offset)).filter(|_| self.is_layout_known)
            else {
                Loss::UnknownRecord.count();
                *offset += size;
                continue;
            };
            match record.on_our_clock(clock_offset) {
                None if is_returned => {
                    // A call that waits can return long after the switch.
                    let is_early_call =
                        self.resumed_at.is_some() && matches!(record, ActivityRecord::Call(_));
                    if !is_from_switch && !is_early_call {
                        Loss::Unfinished.count();
                    }
                    if let ActivityRecord::Work(work @ GpuWork { kind: WorkKind::Kernel { .. }, .. }) = record
                    {
                        timeless_kernels.push(work);
                    }
                }
                None => return,
                Some(record @ ActivityRecord::Call(call)) => {
                    if !is_returned && (call.correlation == 0 || call.thread == 0) {
                        return;
                    }
                    *unread_since = call.time.start.max(*unread_since);
                    if self.awaited_call == Some(call.correlation) {
                        self.awaited_call = None;
                    }
                    if let Some(position) =
                        self.calls_read_ahead.iter().position(|&read| read == call.correlation)
                    {
                        self.calls_read_ahead.swap_remove(position);
                    } else {
                        records.push(record);
                    }
                }
                Some(record @ ActivityRecord::Work(work)) => {
                    self.awaited_call = Some(work.correlation);
                    records.push(record);
                }
            }
            *offset += size;
        }
    }

    /// Looks past the cursors for the awaited call. A graph's launch is recorded after all of its kernels, and the
    /// first of them should not wait for the last.
    fn read_call_ahead(&mut self, clock_offset: i64) -> Option<ActivityRecord> {
        const MAX_BUFFERS: usize = 64;
        let correlation = self.awaited_call.filter(|awaited| !self.calls_read_ahead.contains(awaited))?;
        for Cursor { buffer, offset, .. } in self.cursors.iter().take(MAX_BUFFERS) {
            // The sizes of the incomplete records are unknown, so a record may start at any word.
            for offset in (*offset..buffer.end()).step_by(8) {
                if matches!(buffer.kind_at(offset), kind::DRIVER_CALL | kind::RUNTIME_CALL)
                    && let Some(record) = ActivityRecord::decode(&buffer.copy_at(offset))
                    && let Some(record @ ActivityRecord::Call(call)) = record.on_our_clock(clock_offset)
                    && call.correlation == correlation
                    && call.process == self.process
                {
                    self.calls_read_ahead.push(correlation);
                    return Some(record);
                }
            }
        }
        None
    }
}
