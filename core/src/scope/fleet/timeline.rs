//! When this replica's calls have lately succeeded, to set against a streak that peers report.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::time::Micros;
use crate::vocabulary::Millis;

/// A slice is a hundredth of `max_staleness`, so these reach back past any fresh snapshot.
const SLICES: usize = 128;

/// The local time of the first success in each slice of time, or zero. Wait-free.
pub(super) struct Timeline {
    slice: Micros,
    times: Box<[AtomicU64]>,
}

impl Timeline {
    pub fn new(max_staleness: Millis) -> Self {
        let times = (0..SLICES).map(|_| AtomicU64::new(0)).collect();
        Self { slice: max_staleness.max(1) * 10, times }
    }

    /// It writes about once per slice, however many threads call.
    pub fn note(&self, now: Micros) {
        let number = now / self.slice;
        let time = &self.times[number as usize % SLICES];
        if time.load(Relaxed) <= number * self.slice {
            time.store(now, Relaxed);
        }
    }

    pub fn has_any(&self, during: Range<Micros>) -> bool {
        let mut times = self.times.iter().map(|time| time.load(Relaxed));
        times.any(|time| time > 0 && during.contains(&time))
    }
}
