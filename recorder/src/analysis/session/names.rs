//! One set of ids for all processes, so that their figures add up by name.

use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rocmtop_protocol::*;

use super::stacks::{StackIds, StackTable};
use crate::common::frames::Frames;
use crate::common::kinds::kind_of;
use crate::common::text::kernel_name;

/// Gives each distinct value an id, counted from 0.
pub struct Interned<T> {
    values: Vec<T>,
    ids: HashMap<T, Id>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: Vec::new(), ids: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    pub(super) fn id(&mut self, value: T) -> Id {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as Id - 1
        })
    }

    /// `id` must be one that this session gave out.
    pub fn get(&self, id: Id) -> &T {
        &self.values[id as usize]
    }

    /// Returns the values in the order of their ids.
    pub fn all(&self) -> &[T] {
        &self.values
    }

    pub fn find(&self, value: &T) -> Option<Id> {
        self.ids.get(value).copied()
    }
}

pub struct CounterName {
    pub name: Arc<str>,
    /// The unit is empty for a plain count.
    pub unit: Arc<str>,
    /// The symbol of the kernel, if the counter is read for each dispatch of one.
    pub kernel: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Names {
    pub kernels: Interned<Arc<str>>,
    kinds: Vec<OnceLock<&'static str>>,
    pub registers: HashMap<Id, Registers>,
    /// Each function is a domain and a name.
    pub functions: Interned<(Arc<str>, Arc<str>)>,
    pub ranges: Interned<Arc<str>>,
    /// Each counter is a name, and a unit as exports spell it. [`Names::counter`] gives the parts of that.
    pub counters: Interned<(Arc<str>, Arc<str>)>,
    counter_names: Vec<CounterName>,
    /// Each GPU comes with its host's name. A session identifies a GPU by its index in this list.
    pub gpus: Vec<(String, Gpu)>,
    pub stacks: StackTable,
}

impl Names {
    pub fn kind(&self, kernel: Id) -> &'static str {
        self.kinds[kernel as usize].get_or_init(|| kind_of(self.kernels.get(kernel)))
    }

    /// Returns no frames for no stack.
    pub(crate) fn frames_of(&self, stack: Option<Id>) -> Frames {
        stack.map(|stack| self.stacks.frames(stack)).unwrap_or_default()
    }

    /// Returns the index that a GPU has on its host, which is the one that reports show.
    pub(crate) fn index_on_host(&self, gpu: GpuIndex) -> GpuIndex {
        let (_, gpu) = &self.gpus[gpu as usize];
        gpu.index
    }

    /// `id` is one that this session gave out.
    pub fn counter(&self, id: Id) -> &CounterName {
        &self.counter_names[id as usize]
    }

    fn counter_id(&mut self, name: &str, unit: &str, kernel: Option<&str>) -> Id {
        let exported_unit = kernel.map_or(unit.into(), |kernel| exported_unit(unit, kernel).into());
        let id = self.counters.id((name.into(), exported_unit));
        if id as usize == self.counter_names.len() {
            self.counter_names.push(CounterName {
                name: name.into(),
                unit: unit.into(),
                kernel: kernel.map(Into::into),
            });
        }
        id
    }

    fn kernel_id(&mut self, name: Arc<str>) -> Id {
        let id = self.kernels.id(name);
        self.kinds.resize_with(self.kernels.all().len(), OnceLock::new);
        id
    }

    fn gpu_id(&mut self, host: &str, gpu: Gpu) -> GpuIndex {
        let is_same = |(known_host, known): &(String, Gpu)| {
            known_host == host
                && match (&known.pci, &gpu.pci) {
                    (Some(known_pci), Some(pci)) => known_pci == pci && known.partition == gpu.partition,
                    _ => known.index == gpu.index,
                }
        };
        self.gpus.iter().position(is_same).unwrap_or_else(|| {
            self.gpus.push((host.into(), gpu));
            self.gpus.len() - 1
        }) as GpuIndex
    }
}

/// Translates one process's ids to the session's. An id that was never defined still keeps its figures.
#[derive(Default)]
pub struct Translation {
    pub host: String,
    pub gpus: HashMap<GpuIndex, GpuIndex>,
    symbols: HashMap<Id, Id>,
    /// Each symbol below this has the same id in the session.
    unchanged_symbols: Id,
    functions: HashMap<Id, Id>,
    /// Each range has the session's id of its name, and the process's id of its parent.
    ranges: HashMap<Id, (Id, Option<Id>)>,
    counters: HashMap<Id, Id>,
    stacks: StackIds,
}

type KernelTable = std::collections::BTreeMap<(GpuIndex, Id), KernelStats>;

const UNDEFINED: &str = "<undefined>";
/// No probe nests ranges this deep. The limit ends the walk if a damaged file's parents form a loop.
const MAX_RANGE_DEPTH: usize = 512;

impl Translation {
    pub fn new(host: &str) -> Self {
        Self { host: host.into(), ..Self::default() }
    }

    pub fn define(&mut self, names: &mut Names, definition: &Definition) {
        match definition {
            Definition::Gpu(gpu) => {
                self.gpus.insert(gpu.index, names.gpu_id(&self.host, gpu.clone()));
            }
            Definition::Symbol { id, name, registers } => {
                let kernel = names.kernel_id(kernel_name(name).into());
                if let Some(registers) = *registers {
                    names.registers.insert(kernel, registers);
                }
                self.symbols.insert(*id, kernel);
                if kernel != *id {
                    self.unchanged_symbols = self.unchanged_symbols.min(*id);
                } else if kernel == self.unchanged_symbols {
                    self.unchanged_symbols += 1;
                }
            }
            Definition::Function { id, domain, name } => {
                self.functions
                    .insert(*id, names.functions.id((domain.as_str().into(), name.as_str().into())));
            }
            Definition::Range { id, parent, name } => {
                self.ranges.insert(*id, (names.ranges.id(name.as_str().into()), *parent));
            }
            Definition::Counter { id, name, unit } => {
                self.counters.insert(*id, names.counter_id(name, unit, None));
            }
            Definition::KernelCounter { id, name, unit, kernel } => {
                self.counters.insert(*id, names.counter_id(name, unit, Some(kernel)));
            }
            Definition::Frame { id, frames, .. } => self.stacks.define_frame(&mut names.stacks, *id, frames),
            Definition::Stack { id, parent, frames } => {
                self.stacks.define_stack(&mut names.stacks, *id, *parent, frames);
            }
        }
    }

    pub fn gpu(&mut self, names: &mut Names, index: GpuIndex) -> GpuIndex {
        *self.gpus.entry(index).or_insert_with(|| names.gpu_id(&self.host, Gpu::unknown(index)))
    }

    pub fn track(&mut self, names: &mut Names, track: Track) -> Track {
        match track {
            Track::Kernels(gpu) => Track::Kernels(self.gpu(names, gpu)),
            Track::Copies => Track::Copies,
        }
    }

    pub fn symbol(&self, names: &mut Names, symbol: Id) -> Id {
        self.symbols.get(&symbol).copied().unwrap_or_else(|| names.kernel_id(UNDEFINED.into()))
    }

    fn function(&self, names: &mut Names, function: Id) -> Id {
        self.functions
            .get(&function)
            .copied()
            .unwrap_or_else(|| names.functions.id((UNDEFINED.into(), UNDEFINED.into())))
    }

    fn range(&self, names: &mut Names, range: Id) -> Id {
        self.ranges.get(&range).map_or_else(|| names.ranges.id(UNDEFINED.into()), |&(name, _)| name)
    }

    fn cause(&self, names: &mut Names, cause: Cause) -> Cause {
        match cause {
            Cause::Api(function) => Cause::Api(self.function(names, function)),
            Cause::Sync(function) => Cause::Sync(self.function(names, function)),
            Cause::HostInRange(range) => Cause::HostInRange(self.range(names, range)),
            other => other,
        }
    }

    pub fn kernels(&mut self, names: &mut Names, kernels: &mut [Running]) {
        for kernel in kernels {
            kernel.gpu = self.gpu(names, kernel.gpu);
            kernel.symbol = self.symbol(names, kernel.symbol);
        }
    }

    pub fn in_flight(&mut self, names: &mut Names, mut in_flight: InFlight) -> InFlight {
        self.kernels(names, &mut in_flight.waiting);
        for thread in &mut in_flight.threads {
            thread.call = thread.call.map(|(function, since)| (self.function(names, function), since));
            thread.range = thread.range.map(|(range, since)| (self.range(names, range), since));
        }
        for (_, stack) in &mut in_flight.stacks {
            *stack = self.stacks.stack(&mut names.stacks, *stack);
        }
        in_flight
    }

    pub fn diagnostics(&self, names: &mut Names, mut own: Diagnostics) -> Diagnostics {
        own.translate_stacks(|stack| self.stacks.stack(&mut names.stacks, stack));
        for suspect in
            own.faults.iter_mut().flat_map(|fault| &mut fault.suspects).chain(&mut own.long_kernels)
        {
            suspect.symbol = self.symbol(names, suspect.symbol);
        }
        own
    }

    fn stack_stats(&self, names: &mut Names, own: StackStats) -> StackStats {
        let mut shared = StackStats { overflowed: own.overflowed, ..StackStats::default() };
        for ((charged, stack), charge) in own.charges {
            let charged = match charged {
                Charged::Kernel(symbol) => Charged::Kernel(self.symbol(names, symbol)),
                Charged::Call(function) => Charged::Call(self.function(names, function)),
                Charged::Idle(cause) => Charged::Idle(self.cause(names, cause)),
            };
            shared.add((charged, self.stacks.stack(&mut names.stacks, stack)), &charge);
        }
        shared
    }

    fn breakdown(&mut self, names: &mut Names, own: Breakdown) -> Breakdown {
        let mut shared = Breakdown::default();
        for ((gpu, cause), stats) in own.idle {
            shared.idle.entry((self.gpu(names, gpu), self.cause(names, cause))).or_default().merge(&stats);
        }
        for ((gpu, stream), sum) in own.streams {
            shared.add_to_stream((self.gpu(names, gpu), stream), &sum);
        }
        shared.exposed = own.exposed.into_iter().map(|(gpu, ns)| (self.gpu(names, gpu), ns)).collect();
        let gap = |Gap { gpu, time, before, after, cause, stack }: Gap| Gap {
            gpu: self.gpu(names, gpu),
            time,
            before: before.map(|symbol| self.symbol(names, symbol)),
            after: self.symbol(names, after),
            cause: self.cause(names, cause),
            stack: stack.map(|stack| self.stacks.stack(&mut names.stacks, stack)),
        };
        shared.worst_gaps = own.worst_gaps.into_iter().map(gap).collect();
        shared
    }

    /// Returns the names of a range and of those around it, innermost first.
    fn range_path(&self, names: &mut Names, range: Id) -> Vec<Id> {
        let outward =
            std::iter::successors(self.ranges.get(&range), |(_, parent)| self.ranges.get(parent.as_ref()?));
        let path: Vec<Id> = outward.take(MAX_RANGE_DEPTH).map(|&(name, _)| name).collect();
        if path.is_empty() { vec![names.ranges.id(UNDEFINED.into())] } else { path }
    }

    /// In the result, a range's `gpu_ns` includes that of the ranges inside it.
    fn kernel_stats(&mut self, names: &mut Names, own: KernelTable) -> KernelTable {
        // A session's first process mostly has the session's ids, and building a tree of thousands of names anew is costly.
        let on_one_gpu =
            own.first_key_value().zip(own.last_key_value()).filter(|(first, last)| first.0.0 == last.0.0);
        if let Some((_, (&(gpu, highest), _))) = on_one_gpu
            && highest < self.unchanged_symbols
            && self.gpu(names, gpu) == gpu
        {
            return own;
        }
        let mut shared = KernelTable::new();
        for ((gpu, symbol), stats) in own {
            match shared.entry((self.gpu(names, gpu), self.symbol(names, symbol))) {
                Entry::Vacant(entry) => _ = entry.insert(stats),
                Entry::Occupied(entry) => entry.into_mut().merge(&stats),
            }
        }
        shared
    }

    pub fn stats(&mut self, names: &mut Names, own: Stats) -> Stats {
        let Stats { kernels, api, ranges, copies, barriers, counters, ends, lost, breakdown, stacks } = own;
        let mut shared = Stats { lost, breakdown: self.breakdown(names, breakdown), ..Stats::default() };
        shared.stacks = stacks.map(|stacks| self.stack_stats(names, stacks));
        shared.kernels = self.kernel_stats(names, kernels);
        for (function, timing) in api {
            shared.api.entry(self.function(names, function)).or_default().merge(&timing);
        }
        for (range, stats) in ranges {
            let mut path = self.range_path(names, range);
            shared.ranges.entry(path[0]).or_default().merge(&RangeStats { gpu_ns: 0, ..stats });
            if stats.gpu_ns == 0 {
                continue;
            }
            // A kernel counts once for a name, even if that name is nested in itself.
            path.sort_unstable();
            path.dedup();
            let inside = RangeStats { gpu_ns: stats.gpu_ns, ..RangeStats::default() };
            for name in path {
                shared.ranges.entry(name).or_default().merge(&inside);
            }
        }
        for (kind, stats) in copies {
            let gpu = kind.gpu.map(|gpu| self.gpu(names, gpu));
            shared.copies.entry(CopyKind { gpu, ..kind }).or_default().merge(&stats);
        }
        for (gpu, timing) in barriers {
            shared.barriers.entry(self.gpu(names, gpu)).or_default().merge(&timing);
        }
        for ((gpu, counter), stats) in counters {
            let counter = self
                .counters
                .get(&counter)
                .copied()
                .unwrap_or_else(|| names.counter_id(UNDEFINED, UNDEFINED, None));
            shared.counters.entry((self.gpu(names, gpu), counter)).or_default().merge(&stats);
        }
        shared.ends = ends.map(|ends| {
            ends.map(|end| Kernel {
                gpu: self.gpu(names, end.gpu),
                symbol: self.symbol(names, end.symbol),
                ..end
            })
        });
        shared
    }
}
