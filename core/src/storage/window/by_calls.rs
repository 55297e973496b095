//! The failures among the last N calls.
//!
//! A failure's position is its number among all the period's calls. The ring holds the latest
//! positions, which only rise, so "are k of the last N calls failures?" is one look at the k-th
//! latest, whatever N is.

use crossbeam_utils::CachePadded;

use crate::platform::sync::{AtomicU64, OnceBox, Ordering};

const CHUNK: usize = if cfg!(loom) { 4 } else { 256 };

type Chunk = [AtomicU64; CHUNK];

pub(super) struct ByCalls {
    pub size: u64,
    /// Failures so far. It may lag the ring by one, which the next failure makes good.
    failures: CachePadded<AtomicU64>,
    /// Made as failures reach them, so a large window costs memory only if it needs to.
    chunks: Box<[OnceBox<Chunk>]>,
    capacity: u64,
}

/// The period's calls at one moment.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub calls: u64,
    pub failures: u64,
}

impl ByCalls {
    pub fn new(size: u32) -> Self {
        let capacity = (u64::from(size) + 1).next_power_of_two().max(CHUNK as u64);
        Self {
            size: size.into(),
            failures: AtomicU64::new(0).into(),
            chunks: (0..capacity as usize / CHUNK).map(|_| OnceBox::default()).collect(),
            capacity,
        }
    }

    #[inline(always)]
    fn slot(&self, failure: u64) -> &AtomicU64 {
        let index = (failure & (self.capacity - 1)) as usize;
        let chunk = self.chunks[index / CHUNK].get().unwrap_or_else(|| self.make_chunk(index));
        &chunk[index % CHUNK]
    }

    #[cold]
    fn make_chunk(&self, index: usize) -> &Chunk {
        let empty = || Box::new(std::array::from_fn(|_| AtomicU64::new(0)));
        self.chunks[index / CHUNK].get_or_init(empty)
    }

    /// Acquire, here and on the ring: each failure reads no fewer successes than the one before.
    pub fn moment(&self, successes: impl FnOnce() -> u64) -> Moment {
        let failures = self.failures.load(Ordering::Acquire);
        Moment { calls: successes() + failures, failures }
    }

    /// Lock-free. Returns the moment just after the failure.
    pub fn add_failure(&self, successes: impl Fn() -> u64) -> Moment {
        loop {
            let Moment { calls, failures } = self.moment(&successes);
            let slot = self.slot(failures);
            let seen = slot.load(Ordering::Acquire);
            let last = failures.checked_sub(1).map_or(0, |i| self.slot(i).load(Ordering::Acquire));
            if self.failures.load(Ordering::Acquire) != failures {
                continue;
            }
            // A position above the last one is a rival's, which has yet to raise the count.
            let position = calls.max(last) + 1;
            let stored = seen <= last
                && slot
                    .compare_exchange(seen, position, Ordering::AcqRel, Ordering::Acquire)
                    .is_ok();
            self.failures.fetch_max(failures + 1, Ordering::AcqRel);
            if stored {
                return Moment { calls: position, failures: failures + 1 };
            }
        }
    }

    /// Whether at least `count` of the window's calls at `moment` were failures.
    #[inline(always)]
    pub fn at_least(&self, count: u64, moment: Moment) -> bool {
        if count == 0 || count > moment.failures.min(self.size) {
            return count == 0;
        }
        let failure = moment.failures - count;
        let position = self.slot(failure).load(Ordering::Acquire);
        // If the ring has gone round since, the failures that turned it judge the window.
        position + self.size > moment.calls
            && self.failures.load(Ordering::Acquire) < failure + self.capacity
    }

    pub fn failures(&self, moment: Moment) -> u64 {
        let (mut known, mut too_many) = (0, self.size + 1);
        while known + 1 < too_many {
            let middle = known.midpoint(too_many);
            if self.at_least(middle, moment) { known = middle } else { too_many = middle }
        }
        known
    }
}
