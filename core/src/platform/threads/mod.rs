//! A value per thread that any thread can read.
//!
//! The `thread_local` crate takes a lock on a thread's first use, and allocates entries for
//! threads that never come. This does neither.

#[cfg_attr(loom, path = "model_index.rs")]
mod index;
mod trie;

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use index::address as index_address;
use trie::Trie;

/// The indices whose values lie in the table itself. A program that calls from its main thread and
/// one other allocates none, and finds them without following a pointer.
const NEAR: usize = if cfg!(loom) { 1 } else { 2 };
/// The indices after those that are one pointer away.
const DIRECT: usize = if cfg!(loom) { 4 } else { 16 };

/// Keeps what lies before it and after it off one cache line. Alignment would do that too, but an
/// aligned allocation costs more than all else in making a breaker.
#[derive(Default)]
struct Gap(#[expect(dead_code)] [u64; 7]);

#[derive(Default)]
#[repr(C)]
struct Near<T>(T, Gap);

/// A plain load and store, for a count whose only writer is this thread.
#[inline(always)]
pub(crate) fn add_one(count: &AtomicU64) {
    count.store(count.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
}

/// A small number that no other live thread has, or `usize::MAX` in a thread that is ending.
#[cfg(all(feature = "host", any(target_os = "linux", target_os = "macos")))]
#[inline(always)]
pub(crate) fn own_index() -> usize {
    #[cold]
    #[inline(never)]
    fn take() -> usize {
        index::with(|_| index::current())
    }
    Some(index::current()).filter(|&index| index != usize::MAX).unwrap_or_else(take)
}

/// Values by index. Each has cache lines of its own and one writer at a time, and passes with its
/// index from a thread that has ended to a new one.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PerThread<T> {
    far: Trie<T, DIRECT>,
    gap: Gap,
    near: [Near<T>; NEAR],
}

/// What [`PerThread::mine`] follows, with offsets in bytes.
pub(crate) struct Layout {
    /// The first `near` values themselves.
    pub near_at: usize,
    pub near_stride: usize,
    pub near: usize,
    /// Pointers to the next `direct`.
    pub direct_at: usize,
    pub direct: usize,
    /// A pointer to `width` pointers, each to `width` pointers to values.
    pub below_at: usize,
    pub width: usize,
}

impl<T: Default> PerThread<T> {
    pub const LAYOUT: Layout = Layout {
        near_at: offset_of!(Self, near),
        near_stride: size_of::<Near<T>>(),
        near: NEAR,
        direct_at: offset_of!(Self, far),
        direct: DIRECT,
        below_at: offset_of!(Self, far) + Trie::<T, DIRECT>::BELOW_AT,
        width: trie::WIDTH,
    };

    /// This thread's value, if it exists and is among the first thousand or so. Wait-free.
    #[inline(always)]
    pub fn mine(&self) -> Option<&T> {
        let index = index::current();
        match self.near.get(index) {
            Some(Near(value, _)) => Some(value),
            None => self.far.get(index - NEAR),
        }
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
        index::with(|index| match self.near.get(index) {
            Some(Near(value, _)) => work(value),
            None => work(self.far.get_or_make(index - NEAR)),
        })
    }

    /// Visits every value that exists, some of which no thread may have used.
    #[inline(always)]
    pub fn fold<'a, A>(&'a self, start: A, add: &impl Fn(A, &'a T) -> A) -> A {
        self.far.fold(self.near.iter().map(|near| &near.0).fold(start, add), add)
    }
}
