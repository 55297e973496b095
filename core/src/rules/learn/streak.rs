//! The streak that chance does not explain.
//!
//! A run of failures that a success ends was chance, so the breaker opens on a run about four times
//! the longest such run of late. A run that opens the breaker teaches nothing.

use crate::settings::Policy;
use crate::vocabulary::Millis;

const MOST_THRESHOLD: u32 = 200;
/// Shorter runs are common at any rate of errors, and are not looked at.
pub(crate) const SHORTEST_RUN: u32 = 3;
/// After this many failed rounds the failures just before the trip were the outage's, not chance.
pub(crate) const OUTAGE_ROUNDS: u8 = 5;
const KEPT_SECONDS: u64 = 55;

/// The longest recent run in the lowest byte, and above it the second in which a run of at least
/// half that length was last seen. Host scope stores these bits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LongestRun(pub u64);

impl LongestRun {
    fn length(self, now: Millis) -> u32 {
        // The clock that dated it may be a tick ahead of this one.
        let age = (now / 1000 + 1).wrapping_sub(self.0 >> 8);
        if age <= KEPT_SECONDS { (self.0 as u8).into() } else { 0 }
    }

    pub fn threshold(self, now: Millis) -> u32 {
        (4 * self.length(now)).clamp(Policy::LEAST_STREAK, MOST_THRESHOLD)
    }

    /// What is known once a success has ended a run of `failures`.
    #[inline]
    pub fn after(self, failures: u32, now: Millis) -> Self {
        let longest = self.length(now);
        if failures < longest.div_ceil(2) {
            return self;
        }
        Self((now / 1000) << 8 | u64::from(failures.max(longest).min(u8::MAX.into())))
    }
}
