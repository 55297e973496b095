//! The failures among the last N calls.
//!
//! A failure's position is its number among all the period's calls. The ring holds the latest
//! positions, which only rise, so "are k of the last N calls failures?" is one look at the k-th
//! latest, whatever N is.
//!
//! A failure is added by one swap of its slot. The newest is found by reading on, from a count that
//! may lag, for as long as the positions rise.

use std::hint::cold_path;

use crossbeam_utils::CachePadded;

use crate::platform::sync::{AtomicU64, OnceBox, Ordering};

const CHUNK: usize = if cfg!(loom) { 4 } else { 256 };
/// The floor is raised before each failure whose number is a multiple of this.
const STRIDE: u64 = if cfg!(loom) { 2 } else { 32 };

type Chunk = [AtomicU64; CHUNK];

pub(super) struct ByCalls {
    pub size: u64,
    counts: CachePadded<Counts>,
    /// Made as failures reach them, so a large window costs memory only if it needs to.
    chunks: Box<[OnceBox<Chunk>]>,
}

/// Failures so far. Neither is ever too high.
#[derive(Default)]
struct Counts {
    /// Nearly always right, but a thread that was held up may put an old one back.
    hint: AtomicU64,
    /// At most `STRIDE` too low, so it tells whether the ring has gone round.
    floor: AtomicU64,
}

/// Where the ring ends.
struct End {
    failures: u64,
    /// The position of the latest.
    last: u64,
    /// What the next one's slot holds.
    seen: u64,
}

/// The period's calls at one moment.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub calls: u64,
    pub failures: u64,
}

#[derive(Clone, Copy)]
struct Slots<'a>(&'a [OnceBox<Chunk>]);

impl<'a> Slots<'a> {
    #[inline(always)]
    fn capacity(self) -> u64 {
        (self.0.len() * CHUNK) as u64
    }

    #[inline(always)]
    fn chunk(self, failure: u64) -> &'a OnceBox<Chunk> {
        &self.0[(failure as usize / CHUNK) & (self.0.len() - 1)]
    }

    #[inline(always)]
    fn of(self, failure: u64) -> &'a AtomicU64 {
        #[cold]
        fn make(chunk: &OnceBox<Chunk>) -> &Chunk {
            chunk.get_or_init(|| Box::new(std::array::from_fn(|_| AtomicU64::new(0))))
        }
        let chunk = self.chunk(failure);
        &chunk.get().unwrap_or_else(|| make(chunk))[failure as usize % CHUNK]
    }

    /// Zero if it was never written. Acquire: a failure comes after all that the one before saw.
    #[inline(always)]
    fn position(self, failure: u64) -> u64 {
        let chunk = self.chunk(failure).get();
        chunk.map_or(0, |chunk| chunk[failure as usize % CHUNK].load(Ordering::Acquire))
    }
}

impl ByCalls {
    pub fn new(size: u32) -> Self {
        let capacity = (u64::from(size) + STRIDE).next_power_of_two().max(CHUNK as u64);
        Self {
            size: size.into(),
            counts: Default::default(),
            chunks: (0..capacity as usize / CHUNK).map(|_| OnceBox::default()).collect(),
        }
    }

    /// A copy, which the compiler need not read again after each atomic operation.
    #[inline(always)]
    fn slots(&self) -> Slots<'_> {
        Slots(&self.chunks)
    }

    #[inline(always)]
    fn floor(&self) -> u64 {
        self.counts.floor.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn end(&self, slots: Slots<'_>) -> End {
        let mut failures = self.counts.hint.load(Ordering::Acquire);
        loop {
            let mut last = slots.position(failures.wrapping_sub(1));
            let mut seen = slots.position(failures);
            while seen > last {
                cold_path();
                failures += 1;
                (last, seen) = (seen, slots.position(failures));
            }
            // Otherwise what was read may be of a later round of the ring.
            let floor = self.floor();
            if floor <= failures {
                return End { failures, last, seen };
            }
            failures = floor;
        }
    }

    pub fn moment(&self, successes: impl FnOnce() -> u64) -> Moment {
        let failures = self.end(self.slots()).failures;
        Moment { calls: successes() + failures, failures }
    }

    /// Lock-free. Returns the moment just after the failure.
    #[inline(always)]
    pub fn add_failure(&self, mut successes: impl FnMut() -> u64) -> Moment {
        let slots = self.slots();
        loop {
            let End { failures, last, seen } = self.end(slots);
            let position = (successes() + failures).max(last) + 1;
            if failures.is_multiple_of(STRIDE) {
                self.counts.floor.fetch_max(failures, Ordering::AcqRel);
            }
            let slot = slots.of(failures);
            if slot.compare_exchange(seen, position, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
                self.counts.hint.store(failures + 1, Ordering::Release);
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
        let slots = self.slots();
        // If the ring has gone round since, the failures that turned it judge the window.
        slots.position(failure) + self.size > moment.calls
            && self.floor() + STRIDE <= failure + slots.capacity()
    }

    pub fn failures(&self, moment: Moment) -> u64 {
        first_without(self.size, |count| self.at_least(count, moment)) - 1
    }
}

/// The first number up to `most` of which `holds` is false, or else `most + 1`. By bisection.
pub(super) fn first_without(most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, most + 1);
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_hint_of_any_age_leads_to_the_end_of_the_ring() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [1, 100, 224, 225, 1000] {
            let (ring, mut successes, mut positions) = (ByCalls::new(size), 0, Vec::new());
            for failures in 0..5_000 {
                ring.counts.hint.store(random.u64(..=failures), Ordering::Relaxed);
                successes += random.u64(..2) * random.u64(..2);
                let moment = ring.add_failure(|| successes);
                assert_eq!(
                    (moment.failures, moment.calls),
                    (failures + 1, successes + failures + 1)
                );
                positions.push(moment.calls);
                let has_left = positions.partition_point(|at| at + ring.size <= moment.calls);
                assert_eq!(ring.failures(moment), (positions.len() - has_left) as u64);
            }
        }
    }
}
