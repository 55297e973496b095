//! One thread's successes in a window.

use super::ticks::{BUCKETS, Tick};
use crate::clock::{Clock, Millis};
use crate::sync::{AtomicU64, AtomicUsize, Ordering};
use crate::tally::Lanes;

#[derive(Default)]
struct Bucket {
    /// The window and tick that `count` belongs to. Any other reads it as empty.
    label: AtomicU64,
    count: AtomicU64,
}

fn label(window: u32, tick: Tick) -> u64 {
    u64::from(window) << 32 | u64::from(tick.0 as u32)
}

/// Written by its own thread only, so a success writes no shared memory.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Successes {
    /// While this stamp holds, and until `settled_until`, no success can trip the breaker.
    settled: AtomicU64,
    settled_until: AtomicU64,
    current: AtomicUsize,
    buckets: [Bucket; BUCKETS],
}

impl Successes {
    /// Counts one more, if that is all that needs doing.
    #[inline]
    pub fn add_if_settled(&self, stamp: u64, clock: &Clock) -> bool {
        let until = self.settled_until.load(Ordering::Relaxed);
        let settled = self.settled.load(Ordering::Relaxed) == stamp
            && (until == Millis::MAX || clock.is_before(until));
        match self.buckets.get(self.current.load(Ordering::Relaxed)) {
            Some(Bucket { count, .. }) if settled => {
                count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
                true
            }
            _ => false,
        }
    }

    pub(super) fn add(&self, window: u32, tick: Tick) {
        self.settled.store(0, Ordering::Relaxed);
        self.current.store(tick.bucket(), Ordering::Relaxed);
        let bucket = &self.buckets[tick.bucket()];
        if bucket.label.load(Ordering::Relaxed) == label(window, tick) {
            bucket.count.store(bucket.count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        } else {
            bucket.count.store(1, Ordering::Relaxed);
            // Release: whoever sees the new label does not see the old count.
            bucket.label.store(label(window, tick), Ordering::Release);
        }
    }

    pub(super) fn settle(&self, stamp: u64, until: Millis) {
        self.settled_until.store(until, Ordering::Relaxed);
        self.settled.store(stamp, Ordering::Relaxed);
    }
}

/// Every thread's successes in these ticks of a window.
pub(super) fn sum(lanes: &Lanes, window: u32, ticks: impl Iterator<Item = Tick> + Clone) -> u64 {
    let mut total = 0;
    lanes.for_each(&mut |lane| {
        let Some(successes) = lane.window.get() else { return };
        for tick in ticks.clone() {
            let bucket = &successes.buckets[tick.bucket()];
            if bucket.label.load(Ordering::Acquire) == label(window, tick) {
                total += bucket.count.load(Ordering::Relaxed);
            }
        }
    });
    total
}
