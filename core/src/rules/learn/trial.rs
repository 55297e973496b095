//! Tells stray throttles from a quota's, by what comes of slowing down.
//!
//! A quota throttles what is sent above it, so throttles at a rate well under one that it accepted
//! speak for strays. Clients that share a quota cause such throttles too, so each is only a hint.

/// What is left of the share, and of the hints, after each round.
const SHARE_KEPT: f64 = 0.8;
const HINTS_KEPT: f64 = 0.98;
/// A greater share of throttles is never taken for strays.
const MOST_STRAYS: f64 = 0.7;

#[derive(Clone, Copy, Default)]
pub(super) struct Trial {
    /// The share of throttles that started the pace, and the highest rate that was accepted.
    first: f64,
    peak: f64,
    /// Of recent rounds.
    calls: f64,
    throttled: f64,
    hints: f64,
    throttled_rounds: u32,
}

impl Trial {
    pub fn after(first: f64) -> Self {
        Self { first, ..Self::default() }
    }

    /// Adds a round of at least one call, of which `share` was throttled.
    pub fn add_round(&mut self, sent: f64, calls: f64, share: f64) {
        let (throttled, accepted) = (share * calls, sent * (1.0 - share));
        // One round may owe its rate to a burst.
        self.peak += (accepted - self.peak).max(0.0) * if self.peak > 0.0 { 0.1 } else { 1.0 };
        // Any throttle hints a little, since strays can also hold the rate still.
        let under = (0.9 - sent / self.peak).max(0.0);
        let hint = 0.1 * throttled.min(1.0) + under * throttled.min(10.0);
        self.hints = HINTS_KEPT * self.hints + hint;
        self.calls = SHARE_KEPT * self.calls + calls;
        self.throttled = SHARE_KEPT * self.throttled + throttled;
        self.throttled_rounds = self.throttled_rounds.saturating_add(u32::from(share > 0.0));
    }

    /// The share of throttles, once it is taken for strays. A greater share needs more hints, since
    /// a mistake about it wastes more calls. So does one that slowing down has lowered.
    pub fn stray_share(&self) -> Option<f64> {
        let share = self.throttled / self.calls;
        let enough = if share > 0.85 * self.first { 5.0 * share } else { 2.5 + 12.0 * share };
        (self.throttled_rounds >= 3 && self.hints >= enough && share < MOST_STRAYS).then_some(share)
    }
}
