//! Time, from the operating system or from a test.

mod manual;
mod system;

use std::time::{Duration, SystemTime};

pub use manual::ManualClock;

use crate::vocabulary::{Millis, Reading, millis, nanos};

#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Option<ManualClock>);

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Some(clock))
    }
}

impl Clock {
    /// The precise time. Every deadline is set from it and decided by it.
    #[inline]
    pub fn now(&self) -> Millis {
        self.0.as_ref().map_or_else(system::now, ManualClock::now)
    }

    /// [`now`](Self::now) in nanoseconds.
    #[inline]
    pub fn nanos(&self) -> u64 {
        self.0.as_ref().map_or_else(system::monotonic, ManualClock::nanos)
    }

    pub fn micros(&self) -> u64 {
        self.nanos() / 1000
    }

    /// [`now`](Self::now), and the microseconds since then, rounded up: the start of a cool-down.
    pub fn start(&self) -> (Millis, u16) {
        let nanos = self.0.as_ref().map_or_else(system::start, ManualClock::nanos);
        (nanos / 1_000_000, (nanos % 1_000_000).div_ceil(1000) as u16)
    }

    /// A cheap time that is not before the precise one.
    #[inline]
    pub fn latest(&self) -> Millis {
        self.0.as_ref().map_or_else(
            || system::coarse() + Self::MAX_LAG,
            |clock| clock.nanos().div_ceil(1_000_000),
        )
    }

    /// A cheaper [`now`](Self::now), which may lag by a scheduler tick.
    #[inline]
    pub fn recent(&self) -> Reading {
        self.recent_ahead(0)
    }

    /// [`recent`](Self::recent), of a clock that is `micros` ahead.
    #[inline(always)]
    pub fn recent_ahead(&self, micros: u16) -> Reading {
        match &self.0 {
            None => system::recent(micros.into()),
            Some(clock) => clock.reading(micros.into()),
        }
    }

    /// Whether the precise time is before `deadline`, at the cheap clock's cost unless it is near.
    #[inline]
    pub fn is_before(&self, deadline: Millis) -> bool {
        (self.0.is_none() && system::coarse() + Self::MAX_LAG < deadline) || self.now() < deadline
    }

    /// The most that [`recent`](Self::recent) is trusted to lag: two ticks of the slowest kernel.
    pub const MAX_LAG: Millis = 20;

    pub fn manual(&self) -> Option<ManualClock> {
        self.0.clone()
    }

    pub fn wall(&self) -> SystemTime {
        self.0.as_ref().map_or_else(SystemTime::now, ManualClock::wall_time)
    }

    /// A mark for [`nanos_since`](Self::nanos_since). It times calls, and decides no deadline.
    #[inline]
    pub fn stopwatch(&self) -> u64 {
        self.0.as_ref().map_or_else(|| system::stopwatch().raw(), ManualClock::nanos)
    }

    #[inline]
    pub fn nanos_since(&self, mark: u64) -> u64 {
        match &self.0 {
            None => {
                let stopwatch = system::stopwatch();
                stopwatch.delta_as_nanos(mark, stopwatch.raw())
            }
            Some(clock) => clock.nanos().saturating_sub(mark),
        }
    }

    /// Calibrates the stopwatch now, so that no call pays for it.
    pub fn prepare_stopwatch(&self) {
        self.stopwatch();
    }

    /// A number in [0, 1), for jitter.
    pub fn random(&self) -> f64 {
        fastrand::Rng::with_seed(self.seed()).f64()
    }

    /// For a generator: different each time, and in each process.
    #[inline]
    pub fn seed(&self) -> u64 {
        self.0.as_ref().map_or_else(system::seed, ManualClock::next_seed)
    }

    /// How long a waiter with `left` to go may sleep. A manual clock can jump at any moment.
    pub fn nap(&self, left: Duration) -> Duration {
        if self.0.is_some() { left.min(Duration::from_millis(5)) } else { left }
    }
}

#[cfg(feature = "fleet")]
impl Clock {
    /// The cheapest reading, which may lag by [`MAX_LAG`](Self::MAX_LAG).
    #[inline(always)]
    pub fn coarse(&self) -> Millis {
        self.0.as_ref().map_or_else(system::coarse, ManualClock::now)
    }

    pub fn is_manual(&self) -> bool {
        self.0.is_some()
    }
}

#[cfg(feature = "fleet")]
impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(ManualClock::identity) == other.0.as_ref().map(ManualClock::identity)
    }
}
