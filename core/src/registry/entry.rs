//! One key's breaker, and the handshake that keeps eviction from racing a lookup.
//!
//! A lookup clones the breaker and then reads the mark. An evictor sets the mark and then clones.
//! Both clones change one reference count, so one comes first: either the evictor counts the
//! lookup's clone, or the lookup sees the mark and the two race to change it.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayString;

use crate::breaker::Breaker;
use crate::platform::Clock;
use crate::platform::sync::{AtomicU8, fence};
use crate::rules::machine::{Circuit, Phase};
use crate::scope::Member;
use crate::vocabulary::Millis;

const USED: u8 = 0;
const IDLE: u8 = 1;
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

/// One cache line, which is all that a lookup reads of it.
#[repr(align(64))]
pub(super) struct Entry {
    pub breaker: Breaker,
    mark: AtomicU8,
    /// A copy of the breaker's name, if it fits.
    key: Option<ArrayString<44>>,
    /// Stands for the breaker's reference count, which loom cannot see.
    #[cfg(loom)]
    clones: AtomicU8,
}

impl Borrow<str> for Entry {
    #[inline]
    fn borrow(&self) -> &str {
        self.key.as_deref().unwrap_or_else(|| self.breaker.name())
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.breaker.name() == other.breaker.name()
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        str::hash(self.borrow(), hasher);
    }
}

impl Entry {
    /// It starts idle, so that keys seen once make way before keys in steady use.
    pub fn new(breaker: Breaker) -> Self {
        Self {
            key: ArrayString::from(breaker.name()).ok(),
            breaker,
            mark: AtomicU8::new(IDLE),
            #[cfg(loom)]
            clones: AtomicU8::new(0),
        }
    }

    #[inline]
    fn clone_breaker(&self) -> Breaker {
        #[cfg(loom)]
        self.clones.fetch_add(1, Relaxed);
        self.breaker.clone()
    }

    /// The breaker, unless it has been evicted. Wait-free.
    #[inline]
    pub fn hold(&self) -> Option<Breaker> {
        let breaker = self.clone_breaker();
        fence(Acquire);
        let revive = || self.mark.compare_exchange(IDLE, USED, Relaxed, Relaxed);
        (self.mark.load(Relaxed) == USED || revive() != Err(EVICTED)).then_some(breaker)
    }

    /// Marks the entry evicted, or says what more that would lose. One evictor runs at a time.
    pub fn evict(&self, acceptable: Loss, clock: &Clock) -> Result<(), Loss> {
        let used = self.mark.swap(IDLE, Relaxed) == USED;
        fence(Release);
        let breaker = self.clone_breaker();
        let core = breaker.raw();
        let held = Arc::strong_count(core) > 2;
        // Sees whatever the last holder did to the circuit.
        fence(Acquire);
        let least = if used { Loss::Recent } else { Loss::Idle };
        let loss = if held { Loss::TooGreat } else { least.max(loss_of(core.circuit(), clock)) };
        if loss > acceptable {
            return Err(loss);
        }
        self.mark
            .compare_exchange(IDLE, EVICTED, Relaxed, Relaxed)
            .map(drop)
            .map_err(|_| Loss::Recent)
    }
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
