//! The breakers by name. A lookup takes no lock, and its one atomic write is the breaker's clone.
//!
//! 1. Each address in any of the `sizes` is that of a breaker in `queue`.
//! 2. A breaker goes from `queue` to `removed`, and is dropped once no reader has its address.
//!
//! Growth adds a larger set of buckets, and keeps the smaller ones for readers who are still in
//! them. Together those are at most twice as large as the newest.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hasher};
use std::sync::OnceLock;

// A model must take the same steps in each run.
#[cfg(loom)]
use foldhash::fast::FixedState as Seed;
#[cfg(not(loom))]
use foldhash::fast::RandomState as Seed;

use super::buckets::Buckets;
use super::eviction;
use super::hazard::{Hazards, Reader, address_of};
use crate::breaker::Breaker;
use crate::platform::Lock;
use crate::platform::fork::HoldOff;
use crate::platform::sync::{AtomicUsize, Ordering};

/// Doubled for each size, it reaches any `u32`.
const FIRST_ROOM: usize = 4;
const SIZES: usize = 31;
/// Removed breakers are freed this many at a time, since that takes a system call.
const BATCH: usize = if cfg!(loom) { 1 } else { 32 };

pub(super) struct Table {
    hasher: Seed,
    newest: AtomicUsize,
    sizes: [OnceLock<Buckets>; SIZES],
    hazards: Hazards,
    pub max_len: usize,
    len: AtomicUsize,
    owned: Lock<Owned>,
}

#[derive(Default)]
struct Owned {
    /// The next candidate for eviction first.
    queue: VecDeque<Breaker>,
    removed: Vec<Breaker>,
}

impl Table {
    pub fn new(max_len: usize) -> Self {
        let hazards = Hazards::new();
        // The first hasher of a process is set up under a lock.
        let _no_fork = HoldOff::new();
        let (hasher, newest, sizes, len, owned) = Default::default();
        let table = Self { hasher, newest, sizes, hazards, max_len, len, owned };
        table.sizes[0].get_or_init(|| Buckets::with_room(FIRST_ROOM));
        table
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    #[inline(always)]
    fn buckets(&self) -> &Buckets {
        self.sizes[self.newest.load(Ordering::Acquire)].get().expect("set before it is the newest")
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Wait-free, after a thread's first.
    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Option<Breaker> {
        match self.hazards.reader() {
            Some(reader) => self.find_with(reader, key),
            None => self.find_with_new_reader(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_with_new_reader(&self, key: &[u8]) -> Option<Breaker> {
        self.hazards.with_reader(|reader| self.find_with(reader, key))
    }

    #[inline(always)]
    fn find_with(&self, mut reader: Reader<'_>, key: &[u8]) -> Option<Breaker> {
        let hash = self.hash(key);
        for slot in self.buckets().candidates(hash) {
            // SAFETY: invariants 1 and 2.
            if let Some(breaker) = unsafe { reader.read(slot) }
                && breaker.name().as_bytes() == key
            {
                return eviction::hold(breaker);
            }
        }
        None
    }

    /// Shows `visit` each breaker that stays throughout, once. It keeps none from being evicted.
    pub fn for_each(&self, mut visit: impl FnMut(&Breaker)) {
        self.hazards.with_reader(|mut reader| {
            for slot in self.buckets().slots() {
                // SAFETY: invariants 1 and 2.
                unsafe { reader.read(slot) }.into_iter().for_each(&mut visit);
            }
        });
    }

    pub fn breakers(&self) -> Vec<Breaker> {
        self.owned.lock().queue.iter().cloned().collect()
    }

    /// Adds a breaker under a new name. There must be fewer than `max_len`.
    pub fn insert(&self, breaker: Breaker) {
        let queue = &mut self.owned.lock().queue;
        queue.push_back(breaker);
        let add = |buckets: &Buckets, breaker: &Breaker| {
            buckets.insert(self.hash(breaker.name().as_bytes()), address_of(breaker));
        };
        let (buckets, len) = (self.buckets(), queue.len());
        if len <= buckets.room() {
            add(buckets, &queue[len - 1]);
        } else {
            let larger = Buckets::with_room((2 * buckets.room()).min(self.max_len));
            queue.iter().for_each(|breaker| add(&larger, breaker));
            let next = self.newest.load(Ordering::Relaxed) + 1;
            self.sizes[next].get_or_init(|| larger);
            self.newest.store(next, Ordering::Release);
        }
        self.len.store(len, Ordering::Relaxed);
    }

    /// Removes the first breaker that `evicts` takes. Those before it go to the back of the queue.
    pub fn remove_first(&self, evicts: impl FnMut(&Breaker) -> bool) -> bool {
        let Owned { queue, removed } = &mut *self.owned.lock();
        let Some(position) = queue.iter().position(evicts) else { return false };
        queue.rotate_left(position);
        let (hash, address) = (self.hash(queue[0].name().as_bytes()), address_of(&queue[0]));
        // It is in the size that it came to, and in each later one.
        let sizes = self.sizes[..=self.newest.load(Ordering::Relaxed)].iter().rev();
        sizes.filter_map(OnceLock::get).all(|buckets| buckets.remove(hash, address));
        removed.extend(queue.pop_front());
        self.len.store(queue.len(), Ordering::Relaxed);
        true
    }

    /// Frees removed breakers, if there is a batch of them. That may run a user's destructor.
    pub fn free_removed(&self) {
        let mut owned = self.owned.lock();
        if owned.removed.len() >= BATCH {
            let unread = self.hazards.take_unread(&mut owned.removed);
            drop(owned);
            unread.into_iter().for_each(eviction::free);
        }
    }
}
