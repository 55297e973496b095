//! A time window's length, cut into tenths.

use crate::platform::Clock;
use crate::vocabulary::Millis;

const TICKS_PER_WINDOW: u64 = 10;
/// The ticks of one whole window, and the one under way.
pub(super) const BUCKETS: usize = TICKS_PER_WINDOW as usize + 1;

/// The number of a tenth of the window, counted from the clock's zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tick(pub u64);

impl Tick {
    pub fn at(now: Millis, length: Millis) -> Self {
        Self(now * TICKS_PER_WINDOW / length)
    }

    /// The present tick, by the cheap clock unless the next is near.
    pub fn now(clock: &Clock, length: Millis) -> Self {
        let recent = clock.recent().now;
        let tick = Self::at(recent, length);
        if recent + Clock::MAX_LAG < tick.end(length) {
            tick
        } else {
            Self::at(clock.now(), length)
        }
    }

    /// This tick, unless it is over: a thread that was held up must see what came since.
    pub fn or_later(self, clock: &Clock, length: Millis) -> Self {
        if clock.is_before(self.end(length)) { self } else { Self::now(clock, length) }
    }

    /// The first millisecond of a later tick.
    pub fn end(self, length: Millis) -> Millis {
        ((self.0 + 1) * length).div_ceil(TICKS_PER_WINDOW)
    }

    pub fn bucket(self) -> usize {
        (self.0 % BUCKETS as u64) as usize
    }

    /// The ticks whose outcomes are in the window during this one.
    pub fn window(self) -> impl Iterator<Item = Self> + Clone {
        (self.0.saturating_sub(TICKS_PER_WINDOW)..self.0 + 1).map(Self)
    }
}
