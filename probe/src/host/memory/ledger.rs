//! Every live allocation, on the probe's thread.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use rocmtop_protocol::{
    AllocationFailure, Diagnostics, GpuIndex, Id, MemoryKind, MemoryUse, NearAllocation, ROUND_NS,
};

use super::change::{Allocation, Change, Layer, Place};
use super::failures::Failures;
use super::space::{POOLS, Share, Space};
use super::tensors::{self, Totals};
use crate::core::loss::Loss;
use crate::core::registry;

/// At about 45 bytes each, a layer takes no more than 180 MB.
const MAX_LIVE: usize = 1 << 22;
/// A fault's address is compared with this many of the blocks that were freed last.
const FREED_KEPT: usize = 4096;
/// When the history has this many periods, they are joined in pairs.
const MAX_PERIODS: usize = 64;
const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy)]
struct Live {
    bytes: u64,
    holder: u32,
    space: u16,
    rarity: u8,
}

/// A block that is mapped separately lasts until its handle is released and its last mapping is gone.
#[derive(Default)]
struct Mappings {
    /// Each address has a size and a handle.
    ranges: BTreeMap<u64, (u64, u64)>,
    /// Each handle has its number of mappings, and whether it has been released.
    handles: HashMap<u64, (u32, bool)>,
}

pub struct Ledger {
    pub failures: Failures,
    spaces: Vec<Space>,
    /// There is a table for each [`Layer`].
    live: [BTreeMap<u64, Live>; 4],
    mappings: Mappings,
    freed: VecDeque<NearAllocation>,
    card_sizes: BTreeMap<GpuIndex, Option<u64>>,
    by_ordinal: Vec<GpuIndex>,
    /// The GPU of each thread's last block.
    last_gpus: HashMap<u32, GpuIndex>,
    has_joined_late: bool,
    has_missed_blocks: bool,
    has_missed_calls: bool,
    periods: usize,
    period_ns: u64,
    started_at: Option<u64>,
    followed_at: u64,
}

impl Ledger {
    pub fn new(has_joined_late: bool) -> Self {
        Self {
            failures: Failures::default(),
            spaces: Vec::new(),
            live: Default::default(),
            mappings: Mappings::default(),
            freed: VecDeque::new(),
            card_sizes: BTreeMap::new(),
            by_ordinal: Vec::new(),
            last_gpus: HashMap::default(),
            has_joined_late,
            has_missed_blocks: has_joined_late,
            has_missed_calls: false,
            periods: 0,
            period_ns: ROUND_NS,
            started_at: None,
            followed_at: 0,
        }
    }

    pub fn add_gpu(&mut self, gpu: GpuIndex, size_bytes: Option<u64>) {
        self.card_sizes.insert(gpu, size_bytes);
    }

    pub fn number_gpus(&mut self, gpus: Vec<GpuIndex>) {
        self.by_ordinal = gpus;
    }

    fn blocks_on(&self, gpu: Option<GpuIndex>) -> Option<&Space> {
        self.spaces.iter().find(|space| space.kind == MemoryKind::Device && space.gpu == gpu)
    }

    pub fn held_bytes(&self, gpu: GpuIndex) -> Option<u64> {
        (!self.has_missed_blocks).then(|| self.blocks_on(Some(gpu)).map_or(0, |space| space.held_bytes))
    }

    fn gpu_at(&self, address: u64) -> Option<GpuIndex> {
        let blocks = &self.live[Layer::Blocks as usize];
        let block =
            blocks.range(..=address).next_back().filter(|&(start, live)| address - start < live.bytes);
        let live = block.map(|(_, live)| live).or_else(|| {
            let (start, (bytes, handle)) = self.mappings.ranges.range(..=address).next_back()?;
            self.live[Layer::Handles as usize].get(handle).filter(|_| address - start < *bytes)
        })?;
        self.spaces[usize::from(live.space)].gpu
    }

    fn only_gpu(&self) -> Option<GpuIndex> {
        match Vec::from_iter(self.card_sizes.keys())[..] {
            [&only] => Some(only),
            _ => Some(&registry::lock().gpus_used).filter(|used| used.len() == 1)?.first().copied(),
        }
    }

    /// Returns the index of a space, which is made on first use. `address` lies in it, if one is known.
    fn space(&mut self, kind: MemoryKind, place: Place, thread: u32, address: Option<u64>) -> usize {
        let by_address = |ledger: &Self| ledger.gpu_at(address?);
        let (gpu, ordinal) = match place {
            Place::Gpu(gpu) => (Some(gpu), None),
            Place::Host => (None, None),
            Place::SomeGpu => {
                (by_address(self).or(self.last_gpus.get(&thread).copied()).or_else(|| self.only_gpu()), None)
            }
            Place::Ordinal(ordinal) => (None, Some(ordinal)),
        };
        let is_match = |space: &Space| {
            space.kind == kind && space.ordinal == ordinal && (ordinal.is_some() || space.gpu == gpu)
        };
        let index = self.spaces.iter().position(is_match).unwrap_or_else(|| {
            let mut space = Space::new(kind, gpu, self.periods);
            space.ordinal = ordinal;
            space.is_partial =
                self.has_missed_blocks || (self.has_missed_calls && is_seen_only_in_calls(kind));
            self.spaces.push(space);
            self.spaces.len() - 1
        });
        if let Some(ordinal) = ordinal.filter(|_| self.spaces[index].gpu.is_none()) {
            let by_number = self.by_ordinal.get(usize::from(ordinal)).copied();
            let by_elimination =
                || (self.has_joined_late || self.card_sizes.len() == 1).then(|| self.only_gpu())?;
            self.spaces[index].gpu = by_address(self).or(by_number).or_else(by_elimination);
        }
        index
    }

    pub fn apply(&mut self, at: u64, thread: u32, change: Change<Id>) {
        match change {
            Change::Allocated(allocation, stack) => self.allocate(at, thread, allocation, stack),
            Change::Freed { layer: Layer::Handles, key, .. } => match self.mappings.handles.get_mut(&key) {
                Some((_, is_released)) => *is_released = true,
                None => _ = self.remove(Layer::Handles, key),
            },
            Change::Freed { layer, key, stack } => {
                if let Some(live) = self.remove(layer, key).filter(|_| layer == Layer::Blocks) {
                    self.remember_freed(self.describe(key, live), at, stack);
                }
            }
            Change::Mapped { address, bytes, handle } => {
                self.mappings.ranges.insert(address, (bytes, handle));
                self.mappings.handles.entry(handle).or_default().0 += 1;
            }
            Change::Unmapped { address, bytes, stack } => {
                self.unmap(address..address.saturating_add(bytes), at, stack)
            }
            Change::Refused { kind, place, bytes, stack } => {
                self.refuse(at, thread, (kind, place), bytes, stack)
            }
            Change::Reset(gpu) => self.reset(gpu),
            Change::TensorTotals(ordinal, totals) => self.set_tensor_totals(ordinal, totals),
        }
    }

    fn allocate(&mut self, at: u64, thread: u32, allocation: Allocation, stack: Option<Id>) {
        let Allocation { kind, place, layer, key, bytes, rarity, is_for_pool } = allocation;
        // A runtime that is shut down frees its memory unseen, and its next life can use the same addresses.
        self.remove(layer, key);
        if self.live[layer as usize].len() == MAX_LIVE {
            return Loss::MemoryBacklog.count();
        }
        if let Place::Gpu(gpu) = place {
            if self.last_gpus.len() == MAX_THREADS {
                self.last_gpus.clear();
            }
            self.last_gpus.insert(thread, gpu);
        }
        let index = self.space(kind, place, thread, Some(key));
        let space = &mut self.spaces[index];
        let holder = if is_for_pool { POOLS } else { space.holder_of(stack) };
        space.add(holder, Share::of(bytes, rarity));
        space.recovered_failures += u64::from(self.failures.recover(thread, at, space.gpu, bytes));
        self.live[layer as usize].insert(key, Live { bytes, holder, space: index as u16, rarity });
    }

    fn remove(&mut self, layer: Layer, key: u64) -> Option<Live> {
        let live = self.live[layer as usize].remove(&key)?;
        self.spaces[usize::from(live.space)].remove(live.holder, Share::of(live.bytes, live.rarity));
        if layer == Layer::Tensors {
            tensors::forget(key);
        }
        Some(live)
    }

    /// Host memory belongs to some context too, but it is only known to which one if there is one GPU.
    fn reset(&mut self, gpu: GpuIndex) {
        let is_alone = self.only_gpu() == Some(gpu);
        for layer in [Layer::Blocks, Layer::Calls] {
            let is_gone = |live: &Live| is_alone || self.spaces[usize::from(live.space)].gpu == Some(gpu);
            let gone =
                self.live[layer as usize].iter().filter(|(_, live)| is_gone(live)).map(|(&key, _)| key);
            for key in Vec::from_iter(gone) {
                self.remove(layer, key);
            }
        }
    }

    fn unmap(&mut self, range: std::ops::Range<u64>, at: u64, stack: Option<Id>) {
        for (address, (bytes, handle)) in Vec::from_iter(self.mappings.ranges.extract_if(range, |_, _| true))
        {
            if let Some(&live) = self.live[Layer::Handles as usize].get(&handle) {
                self.remember_freed(self.describe(address, Live { bytes, ..live }), at, stack);
            }
            match self.mappings.handles.remove(&handle) {
                Some((count @ 2.., is_released)) => {
                    _ = self.mappings.handles.insert(handle, (count - 1, is_released));
                }
                Some((_, true)) => _ = self.remove(Layer::Handles, handle),
                _ => {}
            }
        }
    }

    fn refuse(
        &mut self,
        at: u64,
        thread: u32,
        (kind, place): (MemoryKind, Place),
        bytes: u64,
        stack: Option<Id>,
    ) {
        let refused_beneath = self.failures.remove_retried(thread, at);
        let place = match (place, refused_beneath) {
            (Place::SomeGpu, Some(gpu)) => Place::Gpu(gpu),
            _ => place,
        };
        let index = self.space(kind, place, thread, None);
        let gpu = self.spaces[index].gpu.or(refused_beneath.filter(|_| kind == MemoryKind::Tensors));
        self.spaces[index].gpu = gpu;
        let brief = |memory| MemoryUse { peak_holders: Vec::new(), history: Vec::new(), ..memory };
        let before = self.uses().into_iter().filter(|memory| memory.gpu == gpu).map(brief).collect();
        self.failures
            .add(thread, AllocationFailure { at, kind, gpu, bytes, stack, kernels_after: 0, before });
    }

    pub fn set_tensor_totals(&mut self, ordinal: u8, totals: Totals) {
        let index = self.space(MemoryKind::Tensors, Place::Ordinal(ordinal), 0, None);
        self.spaces[index].set_totals(totals);
    }

    fn describe(&self, address: u64, Live { bytes, holder, space, .. }: Live) -> NearAllocation {
        let space = &self.spaces[usize::from(space)];
        let stack = space.stack_of(holder);
        NearAllocation { kind: space.kind, address, bytes, stack, freed_at: None, freed_by: None }
    }

    fn remember_freed(&mut self, allocation: NearAllocation, at: u64, freed_by: Option<Id>) {
        if self.freed.len() == FREED_KEPT {
            self.freed.pop_back();
        }
        self.freed.push_front(NearAllocation { freed_at: Some(at), freed_by, ..allocation });
    }

    /// Of those that are as near, a live one goes before a freed one, and a tensor before the block that it lies in.
    pub fn nearest_to(&self, address: u64) -> Option<NearAllocation> {
        fn neighbours<T: Copy>(table: &BTreeMap<u64, T>, address: u64) -> impl Iterator<Item = (u64, T)> {
            let both = [table.range(..address).next_back(), table.range(address..).next()];
            both.into_iter().flatten().map(|(&start, &value)| (start, value))
        }
        let plain = [Layer::Tensors, Layer::Calls, Layer::Blocks]
            .into_iter()
            .flat_map(|layer| neighbours(&self.live[layer as usize], address));
        let mapped = neighbours(&self.mappings.ranges, address).filter_map(|(start, (bytes, handle))| {
            Some((start, Live { bytes, ..*self.live[Layer::Handles as usize].get(&handle)? }))
        });
        let live = plain.chain(mapped).map(|(start, live)| self.describe(start, live));
        live.chain(self.freed.iter().copied()).min_by_key(|allocation| allocation.distance_to(address))
    }

    /// Drops the allocations of layers that are not followed for a while.
    pub fn forget(&mut self, layers: impl IntoIterator<Item = Layer>) {
        for layer in layers {
            while let Some((&key, _)) = self.live[layer as usize].first_key_value() {
                self.remove(layer, key);
            }
        }
        self.has_missed_calls = true;
        self.spaces.iter_mut().for_each(|space| space.is_partial |= is_seen_only_in_calls(space.kind));
    }

    pub fn lose_track_of_blocks(&mut self) {
        self.forget([Layer::Blocks, Layer::Handles, Layer::Calls]);
        self.has_missed_blocks = true;
        self.spaces.iter_mut().for_each(|space| space.is_partial = true);
    }

    /// Ends the periods of the history that have passed.
    pub fn advance_to(&mut self, now: u64) {
        let elapsed_ns = now.saturating_sub(*self.started_at.get_or_insert(now));
        if elapsed_ns / self.period_ns > self.periods as u64 {
            // What grows is at its least when a period begins.
            let began_at = std::mem::replace(&mut self.followed_at, now);
            self.spaces.iter_mut().for_each(|space| space.follow_trends(began_at));
        }
        while elapsed_ns / self.period_ns > self.periods as u64 {
            self.periods += 1;
            self.spaces.iter_mut().for_each(Space::begin_period);
            if self.periods == MAX_PERIODS {
                self.spaces.iter_mut().for_each(Space::halve_history);
                (self.periods, self.period_ns) = (MAX_PERIODS / 2, 2 * self.period_ns);
            }
        }
    }

    fn uses(&mut self) -> Vec<MemoryUse> {
        let indices = 0..self.spaces.len();
        let report = |index: usize| {
            let Space { kind, gpu, .. } = self.spaces[index];
            let room_bytes = match kind {
                MemoryKind::Device => gpu.and_then(|gpu| *self.card_sizes.get(&gpu)?),
                MemoryKind::Pooled => self.blocks_on(gpu).map(Space::bytes_of_pools),
                MemoryKind::Managed | MemoryKind::Pinned | MemoryKind::Tensors => None,
            };
            self.spaces[index].report(room_bytes, self.period_ns)
        };
        indices.map(report).collect()
    }

    pub fn report(&mut self, diagnostics: &mut Diagnostics) {
        diagnostics.memory = self.uses();
        diagnostics.failures = self.failures.list();
    }
}

fn is_seen_only_in_calls(kind: MemoryKind) -> bool {
    matches!(kind, MemoryKind::Managed | MemoryKind::Pooled)
}
