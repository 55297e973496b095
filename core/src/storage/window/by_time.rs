//! The failures of a sliding time window.

use std::hint::select_unpredictable;

use super::ticks::{BUCKETS, Tick};
use crate::platform::Clock;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::vocabulary::Millis;

const COUNT_BITS: u32 = 36;
const MAX_COUNT: u64 = (1 << COUNT_BITS) - 1;

/// A count that reads as zero during any tick but its own.
#[derive(Default)]
struct TickCount(AtomicU64);

impl TickCount {
    fn pack(tick: Tick, count: u64) -> u64 {
        tick.0 << COUNT_BITS | count.min(MAX_COUNT)
    }

    fn unpack(bits: u64, tick: Tick) -> Option<u64> {
        (bits & !MAX_COUNT == tick.0 << COUNT_BITS).then_some(bits & MAX_COUNT)
    }

    /// The count, if it is of one of the `span` ticks that end with `last`.
    #[inline(always)]
    fn get_within(&self, span: u64, last: Tick) -> u64 {
        let bits = self.0.load(Ordering::Relaxed);
        let age = Self::pack(last, MAX_COUNT).wrapping_sub(bits) >> COUNT_BITS;
        select_unpredictable(age < span, bits & MAX_COUNT, 0)
    }
}

#[derive(Default)]
pub(super) struct ByTime {
    pub length: Millis,
    failures: [TickCount; BUCKETS],
    /// Successes known to be in the window. They spare most failures a walk over the threads.
    known_successes: TickCount,
}

impl ByTime {
    pub fn new(length: Millis) -> Self {
        Self { length, ..Self::default() }
    }

    /// Lock-free. Returns the tick that the failure fell in.
    pub fn add_failure(&self, clock: &Clock) -> Tick {
        loop {
            let tick = Tick::now(clock, self.length);
            let TickCount(bucket) = &self.failures[tick.bucket()];
            let seen = bucket.load(Ordering::Acquire);
            let count = TickCount::unpack(seen, tick);
            // A thread that slept through a whole window must not empty a newer bucket.
            if count.is_none() && Tick::now(clock, self.length) != tick {
                continue;
            }
            let next = TickCount::pack(tick, count.unwrap_or(0) + 1);
            if bucket.compare_exchange(seen, next, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
                return tick;
            }
        }
    }

    pub fn failures(&self, during: Tick) -> u64 {
        self.failures.iter().map(|bucket| bucket.get_within(BUCKETS as u64, during)).sum()
    }

    pub fn known_successes(&self, during: Tick) -> u64 {
        self.known_successes.get_within(1, during)
    }

    /// Any racing value is as good: none is too high for its own tick.
    pub fn remember_successes(&self, during: Tick, successes: u64) {
        self.known_successes.0.store(TickCount::pack(during, successes), Ordering::Relaxed);
    }
}
