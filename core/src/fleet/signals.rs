//! All that a healthy call touches. Nothing here takes a lock.
//!
//! Relaxed unless said otherwise: the values guard no other memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::time::Micros;
use crate::clock::{Clock, Millis};
use crate::threads::PerThread;

/// A success reads the clock if it is its thread's first of a tick, and then once in this many.
/// That is enough to order it among the failures of other replicas.
const SUCCESSES_PER_STAMP: u64 = 32;

/// One thread's use of a breaker. The thread is its only writer.
#[derive(Default)]
struct Pulse {
    /// The tick of the coarse clock, and the fork generation, of its latest admission.
    seen: AtomicU64,
    successes: AtomicU64,
    stamp_due: AtomicU64,
    /// Local time, no later than its latest success.
    stamp: AtomicU64,
}

#[derive(Default)]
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
    pulses: PerThread<Pulse>,
}

impl Signals {
    /// Whether the word may admit a call. `new_tick` runs at most once per tick and thread.
    #[inline(always)]
    pub fn admits(&self, clock: &Clock, new_tick: impl FnOnce()) -> bool {
        let tick = clock.coarse();
        let seen = !(tick ^ u64::from(crate::fork::generation()) << 44);
        if self.pulses.mine().is_none_or(|pulse| pulse.seen.load(Relaxed) != seen) {
            self.note_use(tick, seen);
            new_tick();
        }
        tick + Clock::MAX_LAG < self.fresh_until() || self.is_fresh(clock)
    }

    #[cold]
    fn note_use(&self, tick: Millis, seen: u64) {
        self.used_at.fetch_max(tick, Relaxed);
        self.pulses.with(|pulse| {
            pulse.seen.store(seen, Relaxed);
            pulse.stamp_due.store(0, Relaxed);
        });
    }

    #[inline(never)]
    pub fn is_fresh(&self, clock: &Clock) -> bool {
        clock.now() < self.fresh_until()
    }

    /// Acquire: whoever sees a date finds a word at least as new.
    #[inline(always)]
    pub fn fresh_until(&self) -> Millis {
        self.fresh_until.load(Acquire)
    }

    pub fn set_fresh_until(&self, time: Millis) {
        self.fresh_until.store(time, Release);
    }

    /// Counts a success that changes nothing. On `false` nothing was done.
    #[inline(always)]
    pub fn count_success(&self, clock: &Clock, stamped: impl FnOnce(Millis)) -> bool {
        let Some(pulse) = self.pulses.mine() else { return false };
        if self.judges_successes.load(Relaxed) {
            return false;
        }
        let successes = pulse.successes.load(Relaxed) + 1;
        let stamp = (successes >= pulse.stamp_due.load(Relaxed)).then(|| {
            let now = clock.micros();
            pulse.stamp.store(now, Relaxed);
            pulse.stamp_due.store(successes + SUCCESSES_PER_STAMP, Relaxed);
            now
        });
        // Release: whoever counts the success sees its stamp.
        pulse.successes.store(successes, Release);
        if let Some(now) = stamp {
            stamped(now / 1000);
        }
        true
    }

    /// All the successes counted so far, and a local time no later than the last of them.
    pub fn successes(&self) -> (u64, Micros) {
        let (mut count, mut latest) = (0, 0);
        self.pulses.for_each(&mut |pulse| {
            count += pulse.successes.load(Acquire);
            latest = pulse.stamp.load(Relaxed).max(latest);
        });
        (count, latest)
    }
}
