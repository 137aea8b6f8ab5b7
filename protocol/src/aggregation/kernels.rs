//! The stats of each kernel, in a form that is quicker to build and to merge than [`KernelStats`] in a tree.

use std::collections::BTreeMap;

use super::id_table::{IdTable, Key};
use crate::model::breakdown::{ShapeStats, Shapes, Sum, add_shape};
use crate::model::event::{Kernel, Shape};
use crate::model::stats::{KernelStats, Merge};
use crate::model::timing::Timing;

#[derive(Clone, Default)]
pub struct KernelEntry {
    pub timing: Timing,
    pub last_shape: Shape,
    /// Most kernels have one shape, whose stats follow from `timing`. This is made when a second one comes.
    pub shapes: Option<Box<Shapes>>,
}

impl KernelEntry {
    fn only_shape(&self) -> ShapeStats {
        ShapeStats::of_all(self.last_shape, &self.timing)
    }

    /// Whether calls of this shape leave the kernel with one shape.
    #[inline]
    fn stays_single(&self, shape: &Shape) -> bool {
        self.timing.calls == 0 || (self.shapes.is_none() && self.last_shape == *shape)
    }

    #[inline(never)]
    fn add_shapes(&mut self, more: &[ShapeStats]) {
        let earlier = (self.shapes.is_none() && self.timing.calls > 0).then(|| self.only_shape());
        let shapes = self.shapes.get_or_insert_with(|| Box::new(earlier.into_iter().collect()));
        for stats in more {
            add_shape(shapes, &stats.shape, stats.sum, [stats.min_ns, stats.max_ns]);
        }
    }

    /// Adds later calls. Without `shapes`, all of them had `last_shape`.
    #[inline(always)]
    fn merge(&mut self, timing: &Timing, last_shape: &Shape, shapes: Option<&[ShapeStats]>) {
        match shapes {
            Some(shapes) => self.add_shapes(shapes),
            None if self.stays_single(last_shape) => {}
            None => self.add_shapes(&[ShapeStats::of_all(*last_shape, timing)]),
        }
        self.last_shape = *last_shape;
        self.timing.merge(timing);
    }

    fn into_stats(mut self) -> KernelStats {
        let shapes = match self.shapes.take() {
            Some(shapes) => *shapes,
            None => Shapes::from_buf([self.only_shape()]),
        };
        KernelStats { timing: self.timing, last_shape: self.last_shape, shapes }
    }
}

#[derive(Clone, Default)]
pub struct KernelTable(IdTable<KernelEntry>);

impl KernelTable {
    /// `inside_ns` is the part of the kernel's time that counts.
    #[inline(always)]
    pub fn add(&mut self, kernel: &Kernel, inside_ns: u64) {
        let entry = self.0.get_or_default((kernel.gpu, kernel.symbol));
        let whole_ns = kernel.time.duration();
        if !entry.stays_single(&kernel.shape) {
            let sum = Sum { calls: 1, total_ns: inside_ns };
            entry.add_shapes(&[ShapeStats { shape: kernel.shape, sum, min_ns: whole_ns, max_ns: whole_ns }]);
        }
        entry.last_shape = kernel.shape;
        entry.timing.record(whole_ns, inside_ns);
    }

    pub fn merge(&mut self, later: &Self) {
        for (key, later) in later.entries() {
            let shapes = later.shapes.as_deref().map(|shapes| &shapes[..]);
            self.0.get_or_default(*key).merge(&later.timing, &later.last_shape, shapes);
        }
    }

    #[inline(always)]
    pub fn add_stats(&mut self, key: Key, later: &KernelStats) {
        let shapes = Some(&later.shapes[..]).filter(|shapes| shapes.len() > 1);
        self.0.get_or_default(key).merge(&later.timing, &later.last_shape, shapes);
    }

    pub fn entries(&self) -> &[(Key, KernelEntry)] {
        self.0.entries()
    }

    pub fn to_map(&self) -> BTreeMap<Key, KernelStats> {
        self.entries().iter().map(|(key, entry)| (*key, entry.clone().into_stats())).collect()
    }

    /// Returns the stats, and empties the table.
    pub fn take_map(&mut self) -> BTreeMap<Key, KernelStats> {
        self.0.drain().map(|(key, entry)| (key, entry.into_stats())).collect()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
