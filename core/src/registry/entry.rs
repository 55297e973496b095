//! One key's breaker, and the handshake that keeps eviction from racing a lookup.
//!
//! A lookup clones the breaker and then reads the mark. An evictor sets the mark and then clones.
//! Both clones change one reference count, so one comes first: either the evictor counts the
//! lookup's clone, or the lookup sees the mark and the two race to change it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, fence};

use crate::breaker::Breaker;
use crate::clock::{Clock, Millis};
use crate::machine::Phase;

const USED: u8 = 0;
const IDLE: u8 = 1;
const EVICTED: u8 = 2;

/// A circuit that has waited this long for a probe says nothing about its dependency any more.
const FORGOTTEN_AFTER: Millis = 60 * 60 * 1000;

/// How hard an evictor is looking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    /// For a closed breaker that has not been looked up since the last sweep.
    Idle,
    /// For any closed breaker.
    Closed,
    /// For one whose cool-down is over, too.
    Lapsed,
}

pub(super) struct Entry {
    pub breaker: Breaker,
    mark: AtomicU8,
}

impl Entry {
    /// It starts idle, so that keys seen once make way before keys in steady use.
    pub fn new(breaker: Breaker) -> Self {
        Self { breaker, mark: AtomicU8::new(IDLE) }
    }

    /// The breaker, unless it has been evicted. Wait-free.
    #[inline]
    pub fn hold(&self) -> Option<Breaker> {
        let breaker = self.breaker.clone();
        fence(Acquire);
        let revive = || self.mark.compare_exchange(IDLE, USED, Relaxed, Relaxed);
        (self.mark.load(Relaxed) == USED || revive() != Err(EVICTED)).then_some(breaker)
    }

    /// Marks the entry evicted if nothing is lost by it. One evictor runs at a time.
    pub fn evict(&self, sweep: Sweep, clock: &Clock) -> bool {
        if self.mark.swap(IDLE, Relaxed) == USED && sweep == Sweep::Idle {
            return false;
        }
        fence(Release);
        let core = Arc::clone(self.breaker.raw());
        let held = Arc::strong_count(&core) > 2;
        // Sees whatever the last holder did to the circuit.
        fence(Acquire);
        let dispensable = || {
            let deadline = match core.circuit().phase {
                Phase::Closed { .. } => return true,
                Phase::Open { until, .. } => until,
                Phase::HalfOpen(round) => round.leases_end,
                Phase::ForcedOpen | Phase::ForcedClosed => return false,
            };
            let waited = if sweep == Sweep::Lapsed { 0 } else { FORGOTTEN_AFTER };
            let now = clock.recent().now;
            deadline.left(now) == 0 && deadline.left(now.wrapping_sub(waited)) == 0
        };
        !held
            && dispensable()
            && self.mark.compare_exchange(IDLE, EVICTED, Relaxed, Relaxed).is_ok()
    }
}
