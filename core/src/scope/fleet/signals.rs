//! All that a healthy call touches. Nothing here takes a lock.
//!
//! Relaxed unless said otherwise: the values guard no other memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::time::Micros;
use super::timeline::Timeline;
use crate::platform::Clock;
use crate::platform::threads::PerThread;
use crate::vocabulary::Millis;

/// A thread's first few successes of a tick read the clock, as does its first after a refresh.
const EAGER_STAMPS: u64 = 8;
/// Of the rest, one in this many does. That is enough to order them among other replicas' failures.
const SUCCESSES_PER_STAMP: u64 = 32;

/// One thread's use of a breaker. The thread is its only writer, but that a refresh clears
/// `stamp_due`.
#[derive(Default)]
pub(crate) struct Pulse {
    /// The tick of the coarse clock, and the fork generation, of its latest admission.
    seen: AtomicU64,
    successes: AtomicU64,
    stamp_due: AtomicU64,
    eager_until: AtomicU64,
    /// Local time, no later than its latest success.
    stamp: AtomicU64,
}

impl Pulse {
    /// Has the next success stamped, if a tick has begun since the last stamp.
    #[inline(always)]
    pub fn catch_up(&self, clock: &Clock) {
        if self.stamp.load(Relaxed) < clock.coarse() * 1000 {
            self.stamp_due.store(0, Relaxed);
        }
    }
}

/// Never zero, which a new pulse holds.
#[inline(always)]
fn mark(tick: Millis) -> u64 {
    !(tick ^ u64::from(crate::platform::fork::generation()) << 44)
}

pub(super) struct Signals {
    /// The local time at which the snapshot in the breaker's word expires.
    fresh_until: AtomicU64,
    /// A success could trip the circuit, so each must be judged.
    pub judges_successes: AtomicBool,
    /// The fork generation whose replica speaks through these signals.
    pub generation: AtomicU32,
    pub used_at: AtomicU64,
    /// Leases that the store has granted and no caller has taken yet.
    pub spare_leases: AtomicU32,
    pub store_errors: AtomicU64,
    pub success_times: Timeline,
    pulses: PerThread<Pulse>,
}

impl Signals {
    pub fn new(max_staleness: Millis) -> Self {
        let (fresh_until, judges_successes, generation, used_at) = Default::default();
        let (spare_leases, store_errors, pulses) = Default::default();
        let success_times = Timeline::new(max_staleness);
        Self {
            fresh_until,
            judges_successes,
            generation,
            used_at,
            spare_leases,
            store_errors,
            success_times,
            pulses,
        }
    }

    #[inline(always)]
    pub fn pulse(&self) -> Option<&Pulse> {
        self.pulses.mine()
    }

    /// Keeps the circuit among those that are refreshed. It writes once per tick and thread.
    pub fn note_use(&self, clock: &Clock) {
        let tick = clock.coarse();
        self.pulses.with(|pulse| {
            if pulse.seen.load(Relaxed) != mark(tick) {
                pulse.seen.store(mark(tick), Relaxed);
                pulse.stamp_due.store(0, Relaxed);
                pulse.eager_until.store(pulse.successes.load(Relaxed) + EAGER_STAMPS, Relaxed);
                self.used_at.fetch_max(tick, Relaxed);
            }
        });
    }

    pub fn is_fresh(&self, clock: &Clock) -> bool {
        clock.is_before(self.fresh_until())
    }

    /// Acquire: whoever sees a date finds a word at least as new.
    #[inline(always)]
    pub fn fresh_until(&self) -> Millis {
        self.fresh_until.load(Acquire)
    }

    pub fn set_fresh_until(&self, time: Millis) {
        self.fresh_until.store(time, Release);
    }

    /// Counts a success that changes nothing, with the local time from `now` if a stamp is due.
    /// On `false` nothing was done.
    #[inline(always)]
    pub fn count_success(&self, pulse: &Pulse, now: impl FnOnce() -> Micros) -> bool {
        if self.judges_successes.load(Relaxed) {
            return false;
        }
        let successes = pulse.successes.load(Relaxed) + 1;
        if successes >= pulse.stamp_due.load(Relaxed) {
            pulse.stamp.store(now(), Relaxed);
            if successes >= pulse.eager_until.load(Relaxed) {
                pulse.stamp_due.store(successes + SUCCESSES_PER_STAMP, Relaxed);
            }
        }
        // Release: whoever counts the success sees its stamp.
        pulse.successes.store(successes, Release);
        true
    }

    /// Has each thread stamp its next success. So a long wrapped call is dated by its end, though
    /// wrapped calls read the clock only as they start.
    pub fn ask_for_stamps(&self) {
        self.pulses.fold((), &|(), pulse| pulse.stamp_due.store(0, Relaxed));
    }

    /// All the successes counted so far, and a local time no later than the last of them.
    pub fn successes(&self) -> (u64, Micros) {
        self.pulses.fold((0, 0), &|(count, latest), pulse| {
            (count + pulse.successes.load(Acquire), pulse.stamp.load(Relaxed).max(latest))
        })
    }
}
