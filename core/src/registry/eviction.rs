//! Which breakers may be evicted, and the handshake that keeps eviction from racing a lookup.
//!
//! A lookup clones the breaker and then reads the mark. An evictor sets the mark and then clones.
//! Both clones change one reference count, so one comes first: either the evictor counts the
//! lookup's clone, or the lookup sees the mark and the two race to change it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
pub(super) use model::{clone, free};

use crate::breaker::Breaker;
use crate::platform::Clock;
use crate::platform::sync::fence;
use crate::rules::machine::{Circuit, Phase};
use crate::scope::Member;
use crate::vocabulary::Millis;

/// A breaker starts idle, so that keys seen once make way before keys in steady use.
const IDLE: u8 = 0;
const USED: u8 = 1;
const EVICTED: u8 = 2;

/// A circuit that has waited this long for a probe says nothing about its dependency any more.
const FORGOTTEN_AFTER: Millis = 60 * 60 * 1000;

/// What evicting a breaker would lose, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// It is closed, or long forgotten, and has not been looked up since the last sweep.
    Idle,
    /// The same, but it has.
    Recent,
    /// Its cool-down is over, and it awaits a probe.
    Lapsed,
    /// It is cooling down, probing, forced or held.
    TooGreat,
}

impl Loss {
    pub fn next(self) -> Self {
        match self {
            Self::Idle => Self::Recent,
            Self::Recent => Self::Lapsed,
            Self::Lapsed | Self::TooGreat => Self::TooGreat,
        }
    }
}

/// The breaker, unless it has been evicted. Wait-free.
#[inline(always)]
pub(super) fn hold(breaker: &Breaker) -> Option<Breaker> {
    let (held, mark) = (clone(breaker), &breaker.raw().eviction_mark);
    fence(Acquire);
    let revive = || mark.compare_exchange(IDLE, USED, Relaxed, Relaxed);
    (mark.load(Relaxed) == USED || revive() != Err(EVICTED)).then_some(held)
}

/// Marks the breaker evicted, or says what more that would lose. One evictor runs at a time.
pub(super) fn evict(breaker: &Breaker, acceptable: Loss, clock: &Clock) -> Result<(), Loss> {
    let (core, mark) = (breaker.raw(), &breaker.raw().eviction_mark);
    let used = mark.swap(IDLE, Relaxed) == USED;
    fence(Release);
    let _counted = clone(breaker);
    let held = Arc::strong_count(core) > 2;
    // Sees whatever the last holder did to the circuit.
    fence(Acquire);
    let least = if used { Loss::Recent } else { Loss::Idle };
    let loss = if held { Loss::TooGreat } else { least.max(loss_of(core.circuit(), clock)) };
    if loss > acceptable {
        return Err(loss);
    }
    mark.compare_exchange(IDLE, EVICTED, Relaxed, Relaxed).map(drop).map_err(|_| Loss::Recent)
}

fn loss_of(circuit: Circuit, clock: &Clock) -> Loss {
    let deadline = match circuit.phase {
        Phase::Closed { .. } => return Loss::Idle,
        Phase::Open { until, .. } => until,
        Phase::HalfOpen(round) => round.leases_end,
        Phase::ForcedOpen | Phase::ForcedClosed => return Loss::TooGreat,
    };
    let now = clock.recent().now;
    match (deadline.left(now), deadline.left(now.wrapping_sub(FORGOTTEN_AFTER))) {
        (0, 0) => Loss::Idle,
        (0, _) => Loss::Lapsed,
        _ => Loss::TooGreat,
    }
}

#[cfg(not(loom))]
#[inline(always)]
fn clone(breaker: &Breaker) -> Breaker {
    breaker.clone()
}

#[cfg(not(loom))]
pub(super) fn free(_: Breaker) {}

/// Loom can see neither a reference count nor freed memory.
#[cfg(loom)]
mod model {
    use std::sync::Mutex;

    use super::{Breaker, Relaxed};
    use crate::platform::sync::AtomicU8;

    loom::lazy_static! {
        static ref CLONES: AtomicU8 = AtomicU8::new(0);
        static ref FREED: Mutex<Vec<Breaker>> = Mutex::default();
    }

    pub fn clone(breaker: &Breaker) -> Breaker {
        CLONES.fetch_add(1, Relaxed);
        let is_freed = FREED.lock().unwrap().iter().any(|freed| freed.ptr_eq(breaker));
        assert!(!is_freed, "a breaker was read after it was freed");
        breaker.clone()
    }

    pub fn free(breaker: Breaker) {
        FREED.lock().unwrap().push(breaker);
    }
}
