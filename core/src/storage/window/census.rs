//! The sum of all threads' successes in a window of calls, without reading idle threads.
//!
//! A thread whose failures have read many others puts those to sleep: it unsettles them, and
//! fences on their behalf. A sleeper's count can change only by a success that then reports a
//! [waking](Wakings). So a failing thread may keep the sleepers' sum until there is one.
//!
//! Where the system has no such fence, nobody sleeps, and each failure reads every thread.

use std::ptr::NonNull;

use arrayvec::ArrayVec;

use super::successes::{self, Successes};
use crate::platform::barrier;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::storage::tally::Tallies;

/// A failure may read this many threads and owe nothing, so a small program makes no system call.
const FREE_READS: usize = 2;
/// The reads after which threads are put to sleep. They take several times as long as that does.
const READS_PER_SLEEP: usize = 1 << 18;
/// With more awake than this, a failure reads every thread.
const MAX_AWAKE: usize = 16;

/// Changes whenever a census may have become wrong, or wasteful.
#[derive(Default)]
pub(super) struct Wakings(AtomicU64);

impl Wakings {
    /// Release: whoever sees this sees the success that it reports.
    pub fn report(&self) {
        self.0.fetch_add(1, Ordering::Release);
    }
}

/// What one thread knows of the others.
#[derive(Default)]
pub(super) struct Census {
    wakings: u64,
    /// Where the tallies were. The first threads' lie within them, and so move with them.
    taken_of: Option<NonNull<Tallies>>,
    sleepers_successes: u64,
    awake_count: usize,
    awake: ArrayVec<NonNull<Successes>, MAX_AWAKE>,
    reads: usize,
}

impl Census {
    /// Every thread's successes in `window`.
    #[inline(always)]
    pub fn successes(&mut self, tallies: &Tallies, window: u32, wakings: &Wakings) -> u64 {
        let wakings = wakings.0.load(Ordering::Acquire);
        let taken_of = Some(NonNull::from(tallies));
        if self.wakings != wakings || self.taken_of != taken_of {
            (self.wakings, self.taken_of) = (wakings, taken_of);
            self.retake(tallies, window);
        }
        if self.awake_count > MAX_AWAKE {
            return successes::among_calls(tallies, window);
        }
        // SAFETY: each points into `tallies`, which holds this census and frees nothing meanwhile.
        let awake = self.awake.iter().map(|thread| unsafe { thread.as_ref() });
        awake.fold(self.sleepers_successes, |sum, thread| sum + thread.among_calls(window))
    }

    #[cold]
    fn retake(&mut self, tallies: &Tallies, window: u32) {
        (self.sleepers_successes, self.awake_count) = (0, 0);
        self.awake.clear();
        tallies.fold(self, &|census, thread| {
            if thread.window.is_asleep() {
                census.sleepers_successes += thread.window.among_calls(window);
            } else {
                census.awake_count += 1;
                let _ = census.awake.try_push(NonNull::from(&thread.window));
            }
            census
        });
    }

    /// Notes a failure's reads. True when it is time for [`put_others_to_sleep`].
    #[inline(always)]
    pub fn has_read_enough(&mut self) -> bool {
        if self.awake_count <= FREE_READS && !cfg!(loom) {
            return false;
        }
        // In a model it is time at each third failure.
        self.reads += if cfg!(loom) { READS_PER_SLEEP.div_ceil(3) } else { self.awake_count };
        let is_due = self.reads >= READS_PER_SLEEP;
        if is_due {
            self.reads = 0;
        }
        is_due
    }
}

/// Those that are busy wake at their next success. Threads may do this at once.
#[cold]
pub(super) fn put_others_to_sleep(mine: &Successes, tallies: &Tallies, wakings: &Wakings) {
    if !barrier::is_available() {
        return;
    }
    let for_others = |step: fn(&Successes, &Successes)| {
        tallies.fold((), &|(), thread| {
            if !std::ptr::eq(&thread.window, mine) {
                step(&thread.window, mine);
            }
        });
    };
    for_others(Successes::unsettle_for);
    if barrier::fence_all() {
        for_others(Successes::fall_asleep_for);
        wakings.report();
    }
}
