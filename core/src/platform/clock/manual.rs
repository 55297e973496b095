//! A clock for tests and simulations.

use std::sync::Arc;
use std::sync::atomic::AtomicU64 as UnmodelledU64;
use std::time::{Duration, SystemTime};

use super::{Millis, Reading, millis, nanos};
use crate::platform::sync::{AtomicU64, Ordering};

/// A clock that moves only when told to. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use tripword::{Breaker, ManualClock, Policy, State};
///
/// let clock = ManualClock::new();
/// let policy = Policy::builder().consecutive_failures(1).cool_down(Duration::from_secs(60)).build()?;
/// let breaker = Breaker::builder("supplier").policy(policy).clock(clock.clone()).build()?;
/// breaker.try_acquire()?.failure();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(breaker.state(), State::HalfOpen);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    nanos: AtomicU64,
    wall_origin: u64,
    seed: UnmodelledU64,
}

impl ManualClock {
    /// A clock at zero, whose wall time starts from the present.
    pub fn new() -> Self {
        Self::with_seed(0)
    }

    /// A clock whose breakers draw their jitter and random hints from `seed`.
    pub fn with_seed(seed: u64) -> Self {
        Self(Arc::new(Shared {
            nanos: AtomicU64::new(0),
            wall_origin: millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            seed: UnmodelledU64::new(fastrand::Rng::with_seed(seed).u64(..)),
        }))
    }

    /// Moves time forward. It stops at about 292 years, so that sums of times never overflow.
    pub fn advance(&self, by: Duration) {
        let later = |now: u64| Some(now.saturating_add(nanos(by)).min(u64::MAX / 2));
        let _ = self.0.nanos.fetch_update(Ordering::SeqCst, Ordering::SeqCst, later);
    }

    /// How far the clock has been advanced.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    /// The wall-clock time that events and hints carry.
    pub fn wall_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.reading(0).wall)
    }

    #[cfg(feature = "fleet")]
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn nanos(&self) -> u64 {
        self.0.nanos.load(Ordering::SeqCst)
    }

    pub(super) fn now(&self) -> Millis {
        self.nanos() / 1_000_000
    }

    pub(super) fn reading(&self, micros_ahead: u64) -> Reading {
        let now = (self.nanos() / 1000 + micros_ahead) / 1000;
        Reading { now, wall: self.0.wall_origin + now }
    }

    pub(super) fn next_seed(&self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        self.0.seed.fetch_add(GOLDEN_RATIO, Ordering::Relaxed)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}
