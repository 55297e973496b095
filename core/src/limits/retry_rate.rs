//! The budget on retries started lately, which quick failures cannot get round.

use std::sync::atomic::{AtomicU64, Ordering};

use super::counts::WHOLE_SHARE;
use crate::platform::Clock;

const WINDOW_SECONDS: u64 = 10;
const OFF: u64 = u64::MAX;

/// A count for each second of the window, with that second in its high half.
#[derive(Default)]
struct Recent([AtomicU64; WINDOW_SECONDS as usize]);

impl Recent {
    /// Changes the count of `second`, unless a later second has its place.
    fn add(&self, second: u32, change: i32) {
        let update = |bits: u64| {
            let (of, count) = ((bits >> 32) as u32, bits as u32);
            let count = if of == second { count } else { 0 }.saturating_add_signed(change);
            (of <= second).then_some(u64::from(second) << 32 | u64::from(count))
        };
        let place = &self.0[second as usize % self.0.len()];
        // SeqCst, here and in `sum`: of two racing retries, at least one counts the other.
        let _ = place.fetch_update(Ordering::SeqCst, Ordering::Relaxed, update);
    }

    fn sum(&self, second: u32) -> u64 {
        let counts = self.0.iter().map(|place| place.load(Ordering::SeqCst));
        let in_window = |bits: &u64| (bits >> 32) + WINDOW_SECONDS > second.into();
        counts.filter(in_window).map(|bits| u64::from(bits as u32)).sum()
    }
}

pub(super) struct RetryRate {
    /// In parts of [`WHOLE_SHARE`], or `OFF`.
    ratio: AtomicU64,
    /// The retries that a window always allows.
    floor: AtomicU64,
    first_attempts: Recent,
    retries: Recent,
    clock: Clock,
}

impl RetryRate {
    pub fn new(clock: Clock) -> Self {
        let (first_attempts, retries) = Default::default();
        Self { ratio: OFF.into(), floor: 0.into(), first_attempts, retries, clock }
    }

    pub fn configure(&self, ratio: Option<f64>, per_second: f64) {
        let parts = |number: f64| (number * WHOLE_SHARE as f64).round() as u64;
        self.floor.store(parts(per_second) * WINDOW_SECONDS / WHOLE_SHARE, Ordering::Relaxed);
        self.ratio.store(ratio.map_or(OFF, parts), Ordering::Relaxed);
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.ratio.load(Ordering::Relaxed) != OFF
    }

    fn second(&self) -> u32 {
        (self.clock.recent().now / 1000) as u32
    }

    #[inline]
    pub fn count_first_attempt(&self) {
        if self.is_on() {
            self.first_attempts.add(self.second(), 1);
        }
    }

    /// Runs `take` for a retry, if the budget has one left. `None` if not. Only a retry that is
    /// taken is counted.
    pub fn spend<E>(&self, take: impl FnOnce() -> Result<(), E>) -> Option<Result<(), E>> {
        let (second, ratio) = (self.second(), self.ratio.load(Ordering::Relaxed));
        let earned = u128::from(self.first_attempts.sum(second)) * u128::from(ratio);
        let allowed = u64::try_from(earned / u128::from(WHOLE_SHARE)).unwrap_or(u64::MAX);
        let allowed = allowed.max(self.floor.load(Ordering::Relaxed));
        // The first look spares a storm of refusals any write.
        if self.retries.sum(second) >= allowed {
            return None;
        }
        self.retries.add(second, 1);
        let taken = (self.retries.sum(second) <= allowed).then(take);
        if !matches!(taken, Some(Ok(()))) {
            self.retries.add(second, -1);
        }
        taken
    }

    /// A forked child must not spend again what its parent has earned.
    pub fn forget(&self) {
        let places = self.first_attempts.0.iter().chain(&self.retries.0);
        places.for_each(|place| place.store(0, Ordering::Relaxed));
    }
}
