//! A map for thousands of ids, which probes and importers give out in order from 0.
//!
//! Such ids index a list, so names that run in turn are also next to each other in memory. The table keeps its memory
//! when it is cleared, because fresh pages in every round would cost more than all the sums.

use foldhash::HashMap;

use crate::model::definition::{GpuIndex, Id};

// Any larger key is hashed, so that a damaged file cannot blow the lists up.
const LISTED_GPUS: usize = 16;
const LISTED_IDS: usize = 1 << 17;

/// An id that belongs to no GPU is kept under GPU 0.
pub type Key = (GpuIndex, Id);

#[derive(Clone, Default)]
pub struct IdTable<V> {
    entries: Vec<(Key, V)>,
    /// These are indices into `entries`. One counts only if its entry has the key, so they are never cleared.
    listed: [Vec<u32>; LISTED_GPUS],
    hashed: HashMap<Key, usize>,
}

impl<V: Default> IdTable<V> {
    #[inline(always)]
    pub fn get_or_default(&mut self, key @ (gpu, id): Key) -> &mut V {
        let listed = self.listed.get(gpu as usize).and_then(|indices| indices.get(id as usize));
        match listed.map(|&index| index as usize) {
            Some(index) if self.entries.get(index).is_some_and(|(known, _)| *known == key) => {
                &mut self.entries[index].1
            }
            _ => self.get_unlisted(key),
        }
    }

    #[inline(never)]
    fn get_unlisted(&mut self, key @ (gpu, id): Key) -> &mut V {
        let next = self.entries.len();
        let id = id as usize;
        let index = match self.listed.get_mut(gpu as usize) {
            Some(indices) if id < LISTED_IDS => {
                if indices.len() <= id {
                    indices.resize(id + 1, 0);
                }
                indices[id] = next as u32;
                next
            }
            _ => *self.hashed.entry(key).or_insert(next),
        };
        if index == next {
            // Unlike `push`, this makes the value in place.
            self.entries.resize_with(next + 1, || (key, V::default()));
        }
        &mut self.entries[index].1
    }

    /// Gives the entries in the order in which their keys first came.
    pub fn entries(&self) -> &[(Key, V)] {
        &self.entries
    }

    /// Gives the entries in the order of their keys, and empties the table.
    pub fn drain(&mut self) -> impl Iterator<Item = (Key, V)> {
        self.hashed.clear();
        self.entries.sort_by_cached_key(|&(key, _)| key);
        self.entries.drain(..)
    }

    pub fn clear(&mut self) {
        self.hashed.clear();
        self.entries.clear();
    }
}
