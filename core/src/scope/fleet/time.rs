//! Fleet time: the store's clock, followed on this machine's monotonic one.

use std::time::{Duration, SystemTime};

use super::Reading;
use crate::platform::Clock;

/// Microseconds: since the Unix epoch by the store's clock, unless said to be local.
pub(super) type Micros = u64;

pub(super) const SECOND: Micros = 1_000_000;

pub(super) fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

fn since_epoch(time: SystemTime) -> i64 {
    micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()).min(1 << 52) as i64
}

/// Fleet time less local time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offset {
    ahead: i64,
    /// How much later the store's clock may really be. A lease is longer by this for others.
    pub doubt: Micros,
}

impl Offset {
    /// Takes the wall clock for the store's.
    pub fn of_wall(clock: &Clock) -> Self {
        // The best of a few tries, in case the thread is interrupted between the two clocks.
        let measure = |_| {
            let (before, wall, after) = (clock.micros(), clock.wall(), clock.micros());
            (after - before, since_epoch(wall) - after as i64)
        };
        Self { ahead: (0..3).map(measure).min().unwrap_or_default().1, doubt: 0 }
    }

    pub fn fleet(self, local: Micros) -> Micros {
        local.saturating_add_signed(self.ahead)
    }
}

/// The offsets that agree with every recent reading of the store's clock.
#[derive(Default)]
pub(super) struct Bounds(Option<(i64, i64, Micros)>);

impl Bounds {
    /// Two clocks part by at most one in this many.
    const DRIFT: Micros = 2000;

    /// Adds a reading whose request was `sent` at that local time, and has just been answered.
    pub fn narrow(&mut self, reading: &Reading, sent: Micros, clock: &Clock) -> Offset {
        let (time, now) = (since_epoch(reading.time), clock.micros());
        let step = micros(reading.resolution).min(3600 * SECOND) as i64;
        let (mut least, mut most) = (time - now as i64, time + step - sent as i64);
        if let Some((old_least, old_most, then)) = self.0 {
            let drift = ((now - then) / Self::DRIFT) as i64;
            let both = (least.max(old_least - drift), most.min(old_most + drift));
            // If they disagree, the store's clock was set, and only the new reading holds.
            if both.0 <= both.1 {
                (least, most) = both;
            }
        }
        self.0 = Some((least, most, now));
        // A wall clock that the store does not contradict is finer than a Date header.
        let wall = Offset::of_wall(clock);
        if (least..=most).contains(&wall.ahead) {
            return wall;
        }
        Offset { ahead: least, doubt: most.abs_diff(least) }
    }
}
