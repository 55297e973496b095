//! A value per thread that any thread can read.
//!
//! The `thread_local` crate takes a lock on a thread's first use, and allocates entries for
//! threads that never come. This does neither.

#[cfg_attr(loom, path = "model_seat.rs")]
mod seat;

use std::hint::cold_path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use crate::sync::OnceBox;

const WIDTH: usize = if cfg!(loom) { 5 } else { 32 };

/// A plain load and store, for a count whose only writer is this thread.
#[inline(always)]
pub(crate) fn add_one(count: &AtomicU64) {
    count.store(count.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
}

/// A trie indexed by seat. A value has one writer at a time, and passes with its seat from a
/// thread that has ended to a new one.
#[repr(C)]
pub(crate) struct PerThread<T> {
    here: [OnceBox<CachePadded<T>>; WIDTH],
    below: OnceBox<[OnceBox<Self>; WIDTH]>,
    /// A bit for each entry of `here`, and of `below`, that exists: a walk skips the rest.
    filled_here: AtomicU32,
    filled_below: AtomicU32,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        let (here, below, filled_here, filled_below) = Default::default();
        Self { here, below, filled_here, filled_below }
    }
}

impl<T: Default> PerThread<T> {
    /// This thread's value, if it exists and is among the first thousand or so. Wait-free.
    #[inline(always)]
    pub fn mine(&self) -> Option<&T> {
        let seat = seat::current();
        let cell = match self.here.get(seat) {
            Some(cell) => cell,
            None => {
                cold_path();
                &self.below.get()?.get(seat / WIDTH - 1)?.get()?.here[seat % WIDTH]
            }
        };
        cell.get().map(|padded| &**padded)
    }

    /// Runs `work` on this thread's value, making it if need be. Lock-free.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        match self.mine() {
            Some(value) => work(value),
            None => self.with_new(work),
        }
    }

    #[cold]
    #[inline(never)]
    fn with_new<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        seat::with(|seat| {
            let (mut node, mut path) = (self, seat / WIDTH);
            while path > 0 {
                node = fill(
                    node.below.get_or_init(Box::default),
                    &node.filled_below,
                    (path - 1) % WIDTH,
                );
                path = (path - 1) / WIDTH;
            }
            work(fill::<CachePadded<T>>(&node.here, &node.filled_here, seat % WIDTH))
        })
    }

    pub fn for_each(&self, visit: &mut impl FnMut(&T)) {
        for value in filled(&self.here, &self.filled_here) {
            visit(value);
        }
        if let Some(below) = self.below.get() {
            filled(below, &self.filled_below).for_each(|node| node.for_each(visit));
        }
    }
}

// Relaxed, both: the cells publish their own contents.
fn fill<'a, T: Default>(cells: &'a [OnceBox<T>; WIDTH], bits: &AtomicU32, index: usize) -> &'a T {
    bits.fetch_or(1 << index, Ordering::Relaxed);
    cells[index].get_or_init(Box::default)
}

fn filled<'a, T>(cells: &'a [OnceBox<T>; WIDTH], bits: &AtomicU32) -> impl Iterator<Item = &'a T> {
    let mut left = bits.load(Ordering::Relaxed);
    let lowest = move || {
        let cell = cells.get(left.trailing_zeros() as usize)?;
        left &= left - 1;
        Some(cell)
    };
    std::iter::from_fn(lowest).filter_map(OnceBox::get)
}
