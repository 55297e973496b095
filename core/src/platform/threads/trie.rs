//! Padded values by index, each made on first use, without a lock.

use std::hint::cold_path;
use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::CachePadded;

use crate::platform::sync::OnceBox;

pub(super) const WIDTH: usize = if cfg!(loom) { 5 } else { 32 };

/// The first `HERE` indices are one pointer away. The rest go to the tries below, `WIDTH` at a time.
#[repr(C)]
pub(super) struct Trie<T, const HERE: usize = WIDTH> {
    here: [OnceBox<CachePadded<T>>; HERE],
    below: OnceBox<[OnceBox<Trie<T>>; WIDTH]>,
    /// One past the last entry of `here`, and of `below`, that exists: a walk stops there.
    reach_here: AtomicU32,
    reach_below: AtomicU32,
}

impl<T, const HERE: usize> Default for Trie<T, HERE> {
    fn default() -> Self {
        let (below, reach_here, reach_below) = Default::default();
        Self { here: std::array::from_fn(|_| OnceBox::default()), below, reach_here, reach_below }
    }
}

impl<T: Default, const HERE: usize> Trie<T, HERE> {
    pub const BELOW_AT: usize = std::mem::offset_of!(Self, below);

    /// The value at `index`, if it exists and is at most one trie down. Wait-free.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        let cell = match self.here.get(index) {
            Some(cell) => cell,
            None => {
                cold_path();
                let rest = index - HERE;
                &self.below.get()?.get(rest / WIDTH)?.get()?.here[rest % WIDTH]
            }
        };
        cell.get().map(|padded| &**padded)
    }

    /// Lock-free.
    pub fn get_or_make(&self, index: usize) -> &T {
        let Some(rest) = index.checked_sub(HERE) else {
            return fill::<CachePadded<T>>(&self.here, &self.reach_here, index);
        };
        let below = self.below.get_or_init(Box::default);
        fill(below, &self.reach_below, rest / WIDTH % WIDTH)
            .get_or_make(rest / (WIDTH * WIDTH) * WIDTH + rest % WIDTH)
    }

    #[inline]
    pub fn fold<'a, A>(&'a self, start: A, add: &impl Fn(A, &'a T) -> A) -> A {
        let sum = filled(&self.here, &self.reach_here).fold(start, |sum, value| add(sum, value));
        match self.below.get() {
            Some(below) => {
                filled(below, &self.reach_below).fold(sum, |sum, trie| trie.fold(sum, add))
            }
            None => sum,
        }
    }
}

// Relaxed, both: the cells publish their own contents.
fn fill<'a, T: Default>(cells: &'a [OnceBox<T>], reach: &AtomicU32, index: usize) -> &'a T {
    cells[index].get_or_init(|| {
        reach.fetch_max(index as u32 + 1, Ordering::Relaxed);
        Box::default()
    })
}

#[inline(always)]
fn filled<'a, T>(cells: &'a [OnceBox<T>], reach: &AtomicU32) -> impl Iterator<Item = &'a T> {
    cells.iter().take(reach.load(Ordering::Relaxed) as usize).filter_map(OnceBox::get)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn every_index_has_a_value_of_its_own_at_any_depth() {
        let trie = Trie::<AtomicUsize, 3>::default();
        let indices = (0..3_000).chain([40_000, 2_000_000]);
        for index in indices.clone() {
            assert!(trie.get(index).is_none());
            assert_eq!(trie.get_or_make(index).swap(index, Ordering::Relaxed), 0);
        }
        for index in 0..3 + WIDTH * WIDTH {
            assert_eq!(trie.get(index).unwrap().load(Ordering::Relaxed), index);
        }
        let sum = trie.fold(0, &|sum, value| sum + value.load(Ordering::Relaxed));
        assert_eq!(sum, indices.sum::<usize>());
    }
}
