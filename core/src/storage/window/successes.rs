//! One thread's successes in a window. Only that thread writes them.

use std::hint::select_unpredictable;

use crossbeam_utils::CachePadded;

use super::ticks::{BUCKETS, Tick};
use crate::platform::Clock;
use crate::platform::sync::{AtomicU64, AtomicUsize, OnceBox, Ordering};
use crate::storage::tally::Tallies;
use crate::vocabulary::Millis;

#[derive(Default)]
struct Bucket {
    /// What `count` belongs to: a window, and perhaps a tick. Any other reads it as empty.
    label: AtomicU64,
    count: AtomicU64,
}

impl Bucket {
    #[inline(always)]
    fn add_one(&self) {
        self.count.store(self.count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    fn add(&self, label: u64) {
        if self.label.load(Ordering::Relaxed) == label {
            self.add_one();
        } else {
            self.count.store(1, Ordering::Relaxed);
            // Release: whoever sees the new label does not see the old count.
            self.label.store(label, Ordering::Release);
        }
    }

    #[inline(always)]
    fn get(&self, label: u64) -> u64 {
        let is_current = self.label.load(Ordering::Acquire) == label;
        select_unpredictable(is_current, self.count.load(Ordering::Relaxed), 0)
    }
}

fn label(window: u32, tick: Tick) -> u64 {
    u64::from(window) << 32 | u64::from(tick.0 as u32)
}

/// A window of calls needs one count, which lies beside the tallies, since each failure reads it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Successes {
    by_time: OnceBox<CachePadded<ByTick>>,
    /// While this stamp holds, no success can trip the breaker.
    settled: AtomicU64,
    by_calls: Bucket,
}

#[derive(Default)]
#[repr(C)]
struct ByTick {
    /// The same, until `settled_until`.
    settled: AtomicU64,
    settled_until: AtomicU64,
    current: AtomicUsize,
    buckets: [Bucket; BUCKETS],
}

impl Successes {
    /// Counts one more, if that is all that needs doing.
    #[inline(always)]
    pub fn add_if_settled(&self, stamp: u64, clock: &Clock) -> bool {
        if self.settled.load(Ordering::Relaxed) == stamp {
            self.by_calls.add_one();
            return true;
        }
        self.by_time.get().is_some_and(|ticks| ticks.add_if_settled(stamp, clock))
    }

    /// Counts one in a window of calls, and settles under `stamp` if `is_harmless` then.
    pub(super) fn add_call(&self, window: u32, stamp: u64, is_harmless: impl FnOnce() -> bool) {
        self.settled.store(0, Ordering::Relaxed);
        self.by_calls.add(window.into());
        if is_harmless() {
            self.settled.store(stamp, Ordering::Relaxed);
        }
    }

    /// The same for a time window, in `tick`, which lasts until `end`.
    pub(super) fn add_in_tick(
        &self,
        window: u32,
        stamp: u64,
        (tick, end): (Tick, Millis),
        is_harmless: impl FnOnce() -> bool,
    ) {
        let ticks = self.by_time.get_or_init(Box::default);
        ticks.settled.store(0, Ordering::Relaxed);
        ticks.current.store(tick.bucket(), Ordering::Relaxed);
        ticks.buckets[tick.bucket()].add(label(window, tick));
        if is_harmless() {
            ticks.settled_until.store(end, Ordering::Relaxed);
            ticks.settled.store(stamp, Ordering::Relaxed);
        }
    }
}

impl ByTick {
    #[inline]
    fn add_if_settled(&self, stamp: u64, clock: &Clock) -> bool {
        let settled = self.settled.load(Ordering::Relaxed) == stamp
            && clock.is_before(self.settled_until.load(Ordering::Relaxed));
        let bucket = self.buckets.get(self.current.load(Ordering::Relaxed));
        bucket.filter(|_| settled).map(Bucket::add_one).is_some()
    }
}

/// Every thread's successes in a window of calls.
#[inline]
pub(super) fn among_calls(tallies: &Tallies, window: u32) -> u64 {
    tallies.fold(0, &|sum, mine| sum + mine.window.by_calls.get(window.into()))
}

/// Every thread's successes that a time window holds during a tick.
pub(super) fn during(tallies: &Tallies, window: u32, tick: Tick) -> u64 {
    tallies.fold(0, &|sum, mine| {
        let Some(ticks) = mine.window.by_time.get() else { return sum };
        let count = |tick: Tick| ticks.buckets[tick.bucket()].get(label(window, tick));
        sum + tick.window().map(count).sum::<u64>()
    })
}
