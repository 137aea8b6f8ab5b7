//! Turns records into events on the probe's thread, and links each piece of work to the call that asked for it.

use foldhash::HashMap;
use rocmtop_protocol::{
    ApiCall, Event, Fault, Gpu, GpuIndex, Id, Kernel, Origin, Registers, Running, Suspect, Track, Transfer,
    now_ns,
};

use super::functions::CudaFunctions;
use super::launch_sampler::Sample;
use super::outbox::Batch;
use super::rates::Rates;
use super::records::{ActivityRecord, CudaCall, GpuWork, WorkKind};
use super::suspects::Suspects;
use crate::core::pass::Pass;
use crate::core::registry;
use crate::core::report::Report;
use crate::core::source::CounterSample;
use crate::core::symbols::SymbolIds;
use crate::host::memory;
use crate::host::stacks::calls::WITHOUT_CALL;
use crate::host::stacks::{gate, noted};

/// A launch is kept until a call this many later takes its slot. Records come in order, so few slots are needed.
const LAUNCH_SLOTS: usize = 1 << 14;
/// The longest that finished work waits for its call to return.
const CALL_TIMEOUT_NS: u64 = 100_000_000;
/// Ranges are remembered for this long, so a launch call that blocks for longer is in no range.
const RANGE_HISTORY_NS: u64 = 2_000_000_000;

/// A fault names no more kernels than this, the oldest ones.
const MAX_SUSPECTS: usize = 256;

struct Device {
    gpu: Gpu,
    is_used: bool,
}

#[derive(Clone, Copy, Default)]
struct Launch {
    correlation: u32,
    origin: Origin,
}

/// Work that has finished, and whose call has not been read yet.
struct UnlinkedWork {
    read_at: u64,
    work: GpuWork,
}

#[derive(Default)]
pub struct Linker {
    functions: CudaFunctions,
    /// This is false if no calls are recorded at all.
    has_calls: bool,
    /// This is set under `--duty`.
    sample: Option<Sample>,
    /// The calls of these threads are not the program's.
    own_threads: Vec<u32>,
    /// These are in the program's order.
    devices: Vec<Device>,
    /// The key is a name's address.
    kernel_names: HashMap<u64, String>,
    /// The key is a name's address and the kernel's registers.
    symbols: HashMap<(u64, u16), Id>,
    launches: Vec<Launch>,
    unlinked: Vec<UnlinkedWork>,
    /// This has the time at which the last work ended, for each device and stream.
    last_ends: HashMap<(u32, u32), u64>,
    watermark: u64,
    /// The oldest unfinished kernel, and the correlation of its launch.
    running: Option<(Running, u32)>,
    suspects: Suspects,
    rates: Rates,
}

impl Linker {
    pub fn new(functions: CudaFunctions, has_calls: bool) -> Self {
        Self { functions, has_calls, launches: vec![Launch::default(); LAUNCH_SLOTS], ..Self::default() }
    }

    /// Makes a linker for `--duty`, where only kernels are recorded.
    pub fn of_sample(sample: Sample) -> Self {
        Self { sample: Some(sample), ..Self::new(CudaFunctions::default(), false) }
    }

    /// The pass's ranges must be as recent as the batch.
    pub fn add(&mut self, batch: Batch, pass: &mut Pass<'_>) {
        let Batch { sent_at, read, kernel_names, chosen_launches, gpus, own_threads, is_last } = batch;
        if let Some(sample) = &mut self.sample {
            sample.add(chosen_launches, pass.clock, self.watermark);
        } else if !self.has_calls && !pass.ranges.is_empty() {
            registry::note_missing(
                "ranges have no GPU time: on this GPU only its call places a kernel; leave out --api none",
            );
        }
        self.kernel_names.extend(kernel_names);
        self.own_threads = own_threads;
        self.rates.is_held_up = read.is_held_up;
        self.update_devices(gpus);
        for record in read.records {
            match record {
                ActivityRecord::Call(call) if self.own_threads.contains(&call.thread) => {}
                ActivityRecord::Call(call) => self.add_call(call, pass),
                ActivityRecord::Work(work) => {
                    self.last_ends.insert((work.device, work.stream), work.time.end);
                    self.unlinked.push(UnlinkedWork { read_at: sent_at, work });
                }
            }
            self.push_newest_linked(pass);
        }
        for unlinked in std::mem::take(&mut self.unlinked) {
            let call_may_come = self.has_calls && !is_last && sent_at < unlinked.read_at + CALL_TIMEOUT_NS;
            if call_may_come && self.launch_of(&unlinked.work).is_none() {
                self.unlinked.push(unlinked);
            } else {
                self.push_work(unlinked.work, pass);
            }
        }
        self.watermark =
            self.unlinked.iter().map(|unlinked| unlinked.work.time.start).fold(read.watermark, u64::min);
        pass.ranges.forget_before(self.watermark.saturating_sub(RANGE_HISTORY_NS));
        self.running = read
            .unfinished_kernel
            .and_then(|work| Some((self.as_running(work, read.watermark, pass.symbols)?, work.correlation)));
        self.suspects.add(read.timeless_kernels);
    }

    /// Adds to a fault the kernels that may have caused it.
    pub fn explain(&mut self, fault: &mut Fault, ids: &mut SymbolIds) {
        for work in self.suspects.take() {
            if let WorkKind::Kernel { name_address, registers, .. } = work.kind
                && fault.gpu.is_none_or(|gpu| gpu == self.use_gpu(work.device))
            {
                let symbol = self.symbol(name_address, registers, ids);
                let suspect = Suspect { symbol, stack: noted::of_launch(work.correlation.into()) };
                if fault.suspects.len() < MAX_SUSPECTS && !fault.suspects.contains(&suspect) {
                    fault.suspects.push(suspect);
                }
            }
        }
    }

    /// A GPU that has been used keeps the description that viewers were given.
    fn update_devices(&mut self, gpus: Vec<Gpu>) {
        for (ordinal, gpu) in gpus.into_iter().enumerate() {
            match self.devices.get_mut(ordinal) {
                Some(device) if device.is_used => {}
                Some(device) => device.gpu = gpu,
                None => self.devices.push(Device { gpu, is_used: false }),
            }
        }
    }

    /// Work is recorded just before its call, so only the newest is looked at after each record.
    fn push_newest_linked(&mut self, pass: &mut Pass<'_>) {
        let last_unlinked =
            self.unlinked.iter().rposition(|unlinked| self.launch_of(&unlinked.work).is_none());
        let first_linked = last_unlinked.map_or(0, |index| index + 1);
        for index in first_linked..self.unlinked.len() {
            self.push_work(self.unlinked[index].work, pass);
        }
        self.unlinked.truncate(first_linked);
    }

    fn add_call(&mut self, call: CudaCall, pass: &mut Pass<'_>) {
        let CudaCall { api, function, thread, correlation, time, .. } = call;
        let function = self.functions.get(api, function);
        // Other calls do some work of their own too, such as clearing what they allocate.
        let has_work = self.unlinked.last().is_some_and(|unlinked| unlinked.work.correlation == correlation);
        if function.enqueues_work || has_work {
            let origin = Origin {
                enqueued: time.start,
                thread,
                correlation: if function.id.is_some() { correlation.into() } else { 0 },
                stream: None,
                range: pass.ranges.at(thread, time.start),
                site: None,
            };
            self.launches[correlation as usize % LAUNCH_SLOTS] = Launch { correlation, origin };
        }
        if let Some(function) = function.id {
            pass.push(Event::Api(ApiCall {
                function,
                thread,
                correlation: correlation.into(),
                time,
                site: None,
            }));
        }
    }

    fn launch_of(&self, work: &GpuWork) -> Option<Origin> {
        let launch = self.launches[work.correlation as usize % LAUNCH_SLOTS];
        (launch.correlation == work.correlation).then_some(launch.origin)
    }

    /// Returns the index of the program's GPU `ordinal`, and defines that GPU on first use.
    fn use_gpu(&mut self, ordinal: u32) -> GpuIndex {
        // This limit keeps a damaged record from taking much memory.
        const MAX_ORDINAL: u32 = 1024;
        let ordinal = ordinal.min(MAX_ORDINAL);
        for unknown in self.devices.len() as u32..=ordinal {
            self.devices.push(Device { gpu: Gpu::unknown(unknown), is_used: false });
        }
        let device = &mut self.devices[ordinal as usize];
        if !device.is_used {
            device.is_used = true;
            registry::lock().use_gpu(&device.gpu);
        }
        device.gpu.index
    }

    fn symbol(&mut self, name_address: u64, registers: u16, ids: &mut SymbolIds) -> Id {
        *self.symbols.entry((name_address, registers)).or_insert_with(|| {
            let name = self.kernel_names.get(&name_address).cloned();
            let name = name.unwrap_or_else(|| format!("<unnamed kernel at {name_address:#x}>"));
            ids.get(name, Some(Registers::of_one_kind(registers)))
        })
    }

    fn push_work(&mut self, work: GpuWork, pass: &mut Pass<'_>) {
        let gpu = self.use_gpu(work.device);
        let time = work.time;
        let launch = match (&mut self.sample, work.kind) {
            (Some(sample), WorkKind::Kernel { .. }) => {
                let Some(launch) = sample.admit(work.correlation) else { return };
                launch
            }
            _ => self.launch_of(&work).unwrap_or_default(),
        };
        let mut origin = Origin { stream: Some(work.stream.into()), ..launch };
        if origin.correlation == 0 && matches!(work.kind, WorkKind::Kernel { .. }) && gate::is_on() {
            origin.correlation = u64::from(work.correlation) | WITHOUT_CALL;
        }
        let origin = Some(origin);
        let event = match work.kind {
            WorkKind::Kernel { name_address, registers, shape, sequence } => {
                let symbol = self.symbol(name_address, registers, pass.symbols);
                self.rates.of(gpu).kernels += 1;
                Event::Kernel(Kernel { symbol, gpu, queue: work.stream, shape, sequence, time, origin })
            }
            WorkKind::Transfer { direction, bytes } => {
                self.rates.of(gpu).bytes_copied += bytes;
                Event::Copy(Transfer { gpu: Some(gpu), direction, bytes: Some(bytes), time, origin })
            }
        };
        pass.push(event);
    }

    /// An unfinished record has no start, so the kernel is taken to run since its launch or its predecessor's end.
    fn as_running(&mut self, work: GpuWork, launched_after: u64, ids: &mut SymbolIds) -> Option<Running> {
        let WorkKind::Kernel { name_address, registers, .. } = work.kind else { return None };
        if !self.kernel_names.contains_key(&name_address) || work.device as usize >= self.devices.len() {
            return None;
        }
        let predecessor_end = self.last_ends.get(&(work.device, work.stream)).copied().unwrap_or(0);
        Some(Running {
            gpu: self.use_gpu(work.device),
            symbol: self.symbol(name_address, registers, ids),
            since: predecessor_end.max(launched_after),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none()
    }

    pub fn report(&self, symbols: &SymbolIds, report: &mut Report) {
        for device in self.devices.iter().filter(|device| device.is_used) {
            report.hold_watermark(Track::Kernels(device.gpu.index), self.watermark);
        }
        report.hold_watermark(Track::Copies, self.watermark);
        report.in_flight.is_sampled |= self.sample.is_some();
        if let Some((running, correlation)) = self.running {
            if running.since + Suspect::LONG_NS < now_ns() {
                let stack = noted::of_launch(correlation.into());
                report.diagnostics.long_kernels.push(Suspect { symbol: running.symbol, stack });
            }
            report.in_flight.running.push(running);
            report.in_flight.collectives += u64::from(symbols.is_collective(running.symbol));
        }
    }

    pub fn sample(&mut self, seconds: f64, samples: &mut Vec<CounterSample>) {
        for gpu in self.devices.iter().filter(|device| device.is_used).map(|device| device.gpu.index) {
            samples.extend(memory::sample(gpu));
        }
        self.rates.sample(seconds, self.sample.as_ref().map(|sample| sample.duty.one_in), samples);
    }
}
