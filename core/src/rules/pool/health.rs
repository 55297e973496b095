//! What an endpoint's calls have shown.

use crate::vocabulary::Millis;

/// The least that a new call weighs in the latency, and in the success rate.
const LATENCY_WEIGHT: f32 = 1.0 / 16.0;
const SUCCESS_WEIGHT: f32 = 1.0 / 32.0;
/// After a silence of this many milliseconds a call weighs as much as all before it.
const SILENCE: f32 = 4000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Health {
    /// In seconds, or 0 until it is known. A geometric mean, which one stray call moves little.
    pub latency: f32,
    pub success_rate: f32,
    /// When the latest call ended.
    pub heard_at: Millis,
    pub outcomes: Outcomes,
}

impl Health {
    pub fn new(now: Millis) -> Self {
        Self { latency: 0.0, success_rate: 1.0, heard_at: now, outcomes: Outcomes::NONE }
    }

    /// An endpoint that has had few calls must be able to prove itself in few.
    #[inline]
    fn weight(self, least: f32, now: Millis) -> f32 {
        let silence = now.saturating_sub(self.heard_at).min(SILENCE as u64) as u32;
        (silence as f32 * (0.5 / SILENCE)).max(least)
    }

    /// After a call that took `seconds`. One that gave no answer can only make it look slower.
    #[inline]
    pub fn timed(self, seconds: f32, answered: bool, now: Millis) -> Self {
        if !answered && seconds < self.latency {
            return self;
        }
        // A float's bits are close to its logarithm.
        let [old, new] = [self.latency, seconds.max(1e-9)].map(|it| it.to_bits().cast_signed());
        // The first calls weigh alike, so that one that had to connect does not set the tone.
        let least = LATENCY_WEIGHT.max(1.0 / (self.outcomes.calls().max(1) + 1) as f32);
        let weight = self.weight(least, now);
        let mean = if old == 0 { new } else { old + ((new - old) as f32 * weight) as i32 };
        Self { latency: f32::from_bits(mean.cast_unsigned()), ..self }
    }

    #[inline]
    pub fn counted(self, succeeded: bool, now: Millis) -> Self {
        let step = f32::from(succeeded) - self.success_rate;
        // Never so small that arithmetic slows down.
        let success_rate = (self.success_rate + step * self.weight(SUCCESS_WEIGHT, now)).max(1e-4);
        Self { success_rate, outcomes: self.outcomes.and(succeeded), ..self }
    }

    /// Without the failures of an outage that is over.
    pub fn recovered(self) -> Self {
        Self { success_rate: 1.0, outcomes: Outcomes::NONE.and(true), ..self }
    }
}

/// Up to 63 outcomes, the latest in the lowest bit and set for a failure, under a bit that is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcomes(pub u64);

impl Outcomes {
    pub const NONE: Self = Self(1);
    pub const MOST: u32 = 63;

    #[inline]
    pub fn and(self, succeeded: bool) -> Self {
        Self(self.0 << 1 | self.0 & 1 << Self::MOST | u64::from(!succeeded))
    }

    #[inline]
    pub fn calls(self) -> u32 {
        self.0.ilog2()
    }

    /// The failures and the calls among the latest `count`.
    pub fn latest(self, count: u32) -> (u32, u32) {
        let calls = self.calls().min(count);
        ((self.0 & ((1 << calls) - 1)).count_ones(), calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_keep_the_latest() {
        let after = |outcomes: Outcomes, n| outcomes.and(n % 10 != 9);
        assert_eq!(Outcomes::NONE.latest(4), (0, 0));
        assert_eq!((0..10).fold(Outcomes::NONE, after).latest(Outcomes::MOST), (1, 10));
        assert_eq!((0..200).fold(Outcomes::NONE, after).latest(Outcomes::MOST), (7, 63));
        assert_eq!((0..200).fold(Outcomes::NONE, after).latest(4), (1, 4));
    }

    #[test]
    fn a_call_without_an_answer_never_lowers_the_latency() {
        let health = Health::new(0).timed(0.02, true, 0);
        assert_eq!(health.timed(0.001, false, 0).latency, 0.02);
        assert!(health.timed(1.0, false, 0).latency > 0.02);
    }
}
