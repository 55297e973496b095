//! One thread's successes in a window. Only that thread writes the counts.

use std::hint::{cold_path, select_unpredictable};

use crossbeam_utils::CachePadded;

use super::census::Wakings;
use super::recent::Shelf;
use super::ticks::{BUCKETS, Tick};
use crate::platform::sync::{AtomicU64, AtomicUsize, OnceBox, Ordering};
use crate::platform::{Clock, barrier};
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

// In place of a stamp, which is never a multiple of eight. A thread that is being put to sleep has
// the address of the one that does so.
const UNSETTLED: u64 = 0;
const ASLEEP: u64 = 8;

/// A window of calls needs one count, which lies beside the tallies, since failures read it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Successes {
    more: OnceBox<CachePadded<More>>,
    /// While this stamp holds, no success can trip the breaker.
    settled: AtomicU64,
    by_calls: Bucket,
}

#[derive(Default)]
#[repr(C)]
struct More {
    recent: Shelf,
    by_time: ByTick,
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
    /// Counts one more, if that is all that needs doing. If the thread was put to sleep just then,
    /// it calls `wake`, which must report that to the window.
    #[inline(always)]
    pub fn add_if_settled(&self, stamp: u64, clock: &Clock, wake: impl FnOnce()) -> bool {
        if self.settled.load(Ordering::Relaxed) == stamp {
            self.by_calls.add_one();
            barrier::fence_on_demand();
            if self.settled.load(Ordering::Relaxed) != stamp {
                cold_path();
                wake();
            }
            return true;
        }
        self.more.get().is_some_and(|more| more.by_time.add_if_settled(stamp, clock))
    }

    /// Counts one in a window of calls, and settles under `stamp` if `is_harmless` then.
    pub(super) fn add_call(
        &self,
        window: u32,
        stamp: u64,
        wakings: &Wakings,
        is_harmless: impl FnOnce() -> bool,
    ) {
        // Not a store, which loom would leave unordered with another thread's swap.
        self.settled.swap(UNSETTLED, Ordering::Relaxed);
        self.by_calls.add(window.into());
        wakings.report();
        if is_harmless() {
            // A thread that was put to sleep meanwhile stays so.
            self.move_on(UNSETTLED, stamp);
        }
    }

    /// Release: a sleeper's count is seen by whoever sees it asleep.
    fn move_on(&self, from: u64, to: u64) {
        let _ = self.settled.compare_exchange(from, to, Ordering::AcqRel, Ordering::Relaxed);
    }

    fn address(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    pub(super) fn unsettle_for(&self, sender: &Self) {
        if !self.is_asleep() {
            self.settled.swap(sender.address(), Ordering::AcqRel);
        }
    }

    /// Once `sender` has fenced for it, unless it has had a success since.
    pub(super) fn fall_asleep_for(&self, sender: &Self) {
        if self.settled.load(Ordering::Relaxed) == sender.address() {
            self.move_on(sender.address(), ASLEEP);
        }
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.settled.load(Ordering::Acquire) == ASLEEP
    }

    #[inline(always)]
    pub(super) fn among_calls(&self, window: u32) -> u64 {
        self.by_calls.get(window.into())
    }

    #[inline(always)]
    pub(super) fn recent(&self) -> &Shelf {
        &self.more.get_or_init(Box::default).recent
    }

    /// Lets go of the window of the last failure, unless it is of `stamp`.
    ///
    /// Safety: these are this thread's.
    pub(super) unsafe fn forget_old_window(&self, stamp: u64) {
        if let Some(more) = self.more.get()
            // SAFETY: the caller's promise.
            && let Some(current) = unsafe { more.recent.take_current(stamp) }
        {
            more.recent.put(current);
        }
    }

    /// [`add_call`](Self::add_call) for a time window, in `tick`, which lasts until `end`.
    pub(super) fn add_in_tick(
        &self,
        window: u32,
        stamp: u64,
        (tick, end): (Tick, Millis),
        is_harmless: impl FnOnce() -> bool,
    ) {
        let ticks = &self.more.get_or_init(Box::default).by_time;
        ticks.settled.store(UNSETTLED, Ordering::Relaxed);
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
#[inline(never)]
pub(super) fn among_calls(tallies: &Tallies, window: u32) -> u64 {
    tallies.fold(0, &|sum, mine| sum + mine.window.among_calls(window))
}

/// Every thread's successes that a time window holds during a tick.
pub(super) fn during(tallies: &Tallies, window: u32, tick: Tick) -> u64 {
    tallies.fold(0, &|sum, mine| {
        let Some(more) = mine.window.more.get() else { return sum };
        let count = |tick: Tick| more.by_time.buckets[tick.bucket()].get(label(window, tick));
        sum + tick.window().map(count).sum::<u64>()
    })
}
