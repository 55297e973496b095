//! A value per thread that any thread can read.
//!
//! The `thread_local` crate takes a lock on a thread's first use, and allocates entries for
//! threads that never come. This does neither.

#[cfg_attr(loom, path = "model_seat.rs")]
mod seat;

use crossbeam_utils::CachePadded;

use crate::sync::OnceBox;

const WIDTH: usize = if cfg!(loom) { 5 } else { 32 };

/// A trie indexed by seat. A value has one writer at a time, and passes with its seat from a
/// thread that has ended to a new one.
pub(crate) struct PerThread<T> {
    here: [OnceBox<CachePadded<T>>; WIDTH],
    below: OnceBox<[OnceBox<Self>; WIDTH]>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self { here: Default::default(), below: OnceBox::default() }
    }
}

impl<T: Default> PerThread<T> {
    /// This thread's value, if it exists and is among the first thousand or so. Wait-free.
    #[inline(always)]
    pub fn mine(&self) -> Option<&T> {
        let seat = seat::current();
        let cell = match self.here.get(seat) {
            Some(cell) => cell,
            None => &self.below.get()?.get(seat / WIDTH - 1)?.get()?.here[seat % WIDTH],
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
                let below = node.below.get_or_init(Box::default);
                node = below[(path - 1) % WIDTH].get_or_init(Box::default);
                path = (path - 1) / WIDTH;
            }
            work(node.here[seat % WIDTH].get_or_init(Box::default))
        })
    }

    pub fn for_each(&self, visit: &mut impl FnMut(&T)) {
        for value in self.here.iter().filter_map(OnceBox::get) {
            visit(value);
        }
        for node in self.below.get().into_iter().flatten().filter_map(OnceBox::get) {
            node.for_each(visit);
        }
    }
}
