//! Enables CUPTI's records, and sends them to the outbox for as long as we are its client.

use std::sync::{Mutex, MutexGuard};

use foldhash::HashSet;
use rocmtop_protocol::now_ns;

use super::bindings::api::{Api, Cupti, Subscription};
use super::bindings::records::kind;
use super::bindings::{buffers, entry_patch};
use super::callbacks::{self, Wanted};
use super::functions::CudaFunctions;
use super::reader::{BufferReader, ReadRecords};
use super::records::{ActivityRecord, WorkKind};
use super::{launch_sampler, outbox, quirks};
use crate::core::duty::Duty;
use crate::core::loss::Loss;
use crate::core::options::OPTIONS;
use crate::core::registry;
use crate::host;
use crate::sys::{lock, memory};

/// No release has this many kinds of record.
const MAX_KINDS: u32 = 128;

pub struct Tracing {
    pub cupti: &'static Cupti,
    /// This is set under `--duty`, where the [`launch_sampler`] enables the records of kernels.
    is_sampling: bool,
    /// This is `None` once tracing has ended.
    subscription: Option<Subscription>,
    with_callbacks: Wanted,
    all_functions: Vec<(Api, u32)>,
    unwanted_functions: Vec<(Api, u32)>,
    is_enabled: bool,
    enabled_kinds: Vec<u32>,
    reader: BufferReader,
    /// Adding this to one of CUPTI's times gives ours.
    clock_offset: i64,
    /// The addresses of the kernel names that have been read.
    known_names: HashSet<u64>,
}

/// The value is `None` while we are not CUPTI's client.
pub fn lock_current() -> MutexGuard<'static, Option<Tracing>> {
    static CURRENT: Mutex<Option<Tracing>> = Mutex::new(None);
    lock(&CURRENT)
}

impl Tracing {
    pub fn begin(cupti: &'static Cupti, functions: &CudaFunctions, duty: Duty) -> Result<Self, String> {
        let is_layout_known = quirks::is_record_layout_known(cupti.version);
        if !is_layout_known {
            registry::note_missing(format!(
                "the records of CUPTI version {} are counted and not read: this rocmtop knows those of CUDA 11.8 to 13",
                cupti.version
            ));
        }
        // A record has the kind 0 until it is complete.
        let sizes = (0..MAX_KINDS).map(|kind| cupti.record_bytes(kind).filter(|_| kind != 0)).collect();
        let reader = BufferReader::new(sizes, is_layout_known, std::process::id());
        cupti.use_system_thread_ids(true)?;
        cupti.offer_buffers()?;
        let is_sampling = duty.one_in > 1;
        if is_sampling {
            launch_sampler::prepare(cupti, duty);
        }
        let with_callbacks = callbacks::prepare(functions, is_sampling);
        let subscription = cupti.subscribe()?;
        if let Err(reason) = cupti.set_callbacks(&subscription, &with_callbacks.of_memory, true) {
            registry::note(format!("no allocations: {reason}"));
            host::memory::lose_track_of_blocks();
        }
        let mut tracing = Self {
            cupti,
            is_sampling,
            subscription: Some(subscription),
            with_callbacks,
            all_functions: functions.all().collect(),
            unwanted_functions: functions.unwanted().collect(),
            is_enabled: false,
            enabled_kinds: Vec::new(),
            reader,
            clock_offset: 0,
            known_names: HashSet::default(),
        };
        tracing.enable_records()?;
        if OPTIONS.stands_by {
            tracing.reader.note_resumption(now_ns());
        }
        Ok(tracing)
    }

    fn enable_records(&mut self) -> Result<(), String> {
        self.is_enabled = true;
        match self.set_callbacks(true) {
            Err(reason) if self.is_sampling => return Err(reason),
            Err(reason) => registry::note(format!("no stacks or faults: {reason}")),
            Ok(()) => {}
        }
        // Once kernels have had records, that of some fills is never completed unless they still do. Such a record would
        // hide all later ones. So a sample has only kernels, and otherwise they are enabled first and disabled last.
        if self.is_sampling {
            launch_sampler::set_running(true);
            return Ok(());
        }
        self.cupti.enable_records(kind::KERNEL)?;
        self.enabled_kinds.push(kind::KERNEL);
        let mut optional_kinds =
            vec![("copies", kind::COPY), ("copies between GPUs", kind::PEER_COPY), ("fills", kind::FILL)];
        if self.records_calls() {
            optional_kinds
                .extend([("runtime calls", kind::RUNTIME_CALL), ("driver calls", kind::DRIVER_CALL)]);
        }
        for (description, kind) in optional_kinds {
            match self.cupti.enable_records(kind) {
                Ok(()) => self.enabled_kinds.push(kind),
                Err(reason) => registry::note_missing(format!("no {description}: {reason}")),
            }
        }
        self.disable_functions(&self.unwanted_functions);
        Ok(())
    }

    /// An older CUPTI records the calls all the same, and they are dropped when they are read.
    fn disable_functions(&self, functions: &[(Api, u32)]) {
        if self.records_calls() {
            _ = functions.iter().try_for_each(|&(api, number)| self.cupti.disable_function(api, number));
        }
    }

    fn records_calls(&self) -> bool {
        OPTIONS.apis.hip && !self.is_sampling
    }

    fn set_callbacks(&self, is_on: bool) -> Result<(), String> {
        self.subscription.iter().try_for_each(|subscription| {
            self.cupti.set_callbacks(subscription, &self.with_callbacks.others, is_on)
        })
    }

    /// Returns the entry point that must stay without its patch, because the [`launch_sampler`] calls it all the time.
    pub fn entry_point_in_use(&self) -> Option<usize> {
        self.cupti.address_of_enable().filter(|_| self.is_sampling)
    }

    /// Stops new records, and goes on sending those of the work in flight.
    ///
    /// CUPTI stays attached, which costs each launch about a microsecond. `cuptiFinalize` would end that, but it waits for
    /// the GPU, and it frees memory to which a graph that was traced writes at its next launch.
    pub fn stand_by(&mut self) {
        if self.is_enabled || !self.is_drained() {
            self.send_finished();
        }
        if self.is_enabled {
            self.disable_records();
            // Without these, CUPTI would go on seeing every call. The sampler must still see the end of a chosen launch.
            if !self.is_sampling {
                _ = self.set_callbacks(false);
            }
            self.disable_functions(&self.all_functions);
        }
    }

    /// Does nothing unless it follows [`Tracing::stand_by`].
    pub fn resume(&mut self) {
        if self.is_enabled {
            return;
        }
        // What is left from the last viewer's time is of no use, and must not hold the new records up.
        if !self.is_drained() {
            self.send_all();
        }
        let outcome = if entry_patch::exempt(self.cupti.address_of_enable()) {
            self.enable_records()
        } else {
            Err("this system does not let rocmtop change CUPTI's code".into())
        };
        self.reader.note_resumption(now_ns());
        entry_patch::exempt(self.entry_point_in_use());
        if let Err(reason) = outcome {
            registry::note_missing(format!("no kernels, copies or calls: {reason}"));
        }
    }

    /// Sends the records of what has finished.
    pub fn send_finished(&mut self) {
        self.flush_and_send(false);
    }

    /// Sends the last records. Work that has not finished is counted as lost.
    pub fn send_all(&mut self) {
        self.flush_and_send(false);
        self.flush_and_send(true);
    }

    fn flush_and_send(&mut self, is_last: bool) {
        let flushed_at = if is_last { u64::MAX } else { now_ns() };
        if let Err(reason) = self.cupti.flush(is_last) {
            registry::note_missing(format!("kernels may be missing: {reason}"));
        }
        Loss::RecordBacklog.count_many(self.cupti.dropped_records());
        self.compare_clocks();
        for buffer in buffers::newly_lent() {
            self.reader.add(buffer);
        }
        let mut read = self.reader.read(flushed_at, self.clock_offset);
        read.watermark = read.watermark.min(now_ns());
        let kernel_names = self.read_new_names(&read);
        outbox::send(read, kernel_names, is_last);
    }

    /// We leave CUPTI's clock as the program's own profiler expects it. It runs at the rate of ours, but can be set.
    fn compare_clocks(&mut self) {
        const JITTER_NS: u64 = 2000;
        let measure = |_attempt| {
            let before = now_ns();
            let theirs = self.cupti.timestamp()?;
            let after = now_ns();
            Some((after - before, before.midpoint(after).wrapping_sub(theirs) as i64))
        };
        if let Some((uncertainty, offset)) = (0..3).filter_map(measure).min()
            && offset.abs_diff(self.clock_offset) > uncertainty + JITTER_NS
        {
            self.clock_offset = offset;
        }
    }

    fn read_new_names(&mut self, read: &ReadRecords) -> Vec<(u64, String)> {
        let finished = read.records.iter().filter_map(|record| match record {
            ActivityRecord::Work(work) => Some(work),
            ActivityRecord::Call(_) => None,
        });
        let mut names = Vec::new();
        for work in finished.chain(&read.unfinished_kernel).chain(&read.timeless_kernels) {
            if let WorkKind::Kernel { name_address, .. } = work.kind
                && self.known_names.insert(name_address)
                && let Some(name) = memory::read_text(name_address)
            {
                names.push((name_address, name));
            }
        }
        names
    }

    fn disable_records(&mut self) {
        self.is_enabled = false;
        launch_sampler::set_running(false);
        for kind in self.enabled_kinds.drain(..).rev() {
            _ = self.cupti.disable_records(kind);
        }
    }

    /// Stops new records for good, and makes room for another subscriber.
    pub fn end(&mut self) {
        self.disable_records();
        if let Some(subscription) = self.subscription.take() {
            self.cupti.unsubscribe(subscription);
            host::memory::lose_track_of_blocks();
        }
    }

    /// Returns true if CUPTI has returned every buffer, and all have been read.
    pub fn is_drained(&self) -> bool {
        self.reader.is_empty()
    }
}
