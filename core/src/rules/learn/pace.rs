//! The pace: the rate of calls that a dependency accepts before it throttles.
//!
//! Each round of calls moves the rate a little above the one that was accepted, and by more and
//! more while nothing is throttled. Throttles that go on when the rate has fallen are not about
//! our rate, and their share is tolerated.

use super::{Seconds, Seen};

const ROUND_CALLS: f64 = 8.0;
const ROUND: Seconds = 0.2;
const LEAST_RATE: f64 = 0.01;
/// Nothing has been accepted for this long: the circuit should open.
const STARVED: Seconds = 1.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// Calls a second.
    pub rate: Option<f64>,
    /// The share of calls that are throttled at any rate.
    tolerated: f64,
    calm_rounds: i32,
    round: Option<Round>,
    descent: Option<Descent>,
    /// How many throttles have come in a row, since when, and the successes before them.
    run: (u32, Seconds, u64),
}

#[derive(Clone, Copy)]
struct Round {
    began: Seconds,
    admitted_before: u64,
    throttled: f64,
    /// The longest that a throttle took to come.
    delay: Seconds,
}

/// Rounds in which the rate has been kept under one that was accepted before.
#[derive(Clone, Copy)]
struct Descent {
    accepted: f64,
    calls: f64,
    throttled: f64,
}

impl Pace {
    pub fn throttled(&mut self, took: Option<Seconds>, seen: &Seen) {
        let round = self.round.get_or_insert(Round::at(seen));
        // One that began before the rate last changed says nothing about the new rate.
        if let Some(took) = took.filter(|took| seen.now - took >= round.began) {
            (round.throttled, round.delay) = (round.throttled + 1.0, round.delay.max(took));
        }
        let (count, since, successes) = self.run;
        self.run = match count > 0 && successes == seen.successes {
            true => (count.saturating_add(1), since, successes),
            false => (1, seen.now, seen.successes),
        };
    }

    /// Whether `threshold` throttles have come in a row, and nothing is being accepted.
    pub fn is_starved(&self, threshold: u32, seen: &Seen) -> bool {
        let (count, since, successes) = self.run;
        count >= threshold
            && seen.unfinished == 0
            && (successes == 0 || seen.now - since >= STARVED)
    }

    /// Starts a new round, since the circuit has kept calls out of this one.
    pub fn interrupt(&mut self) {
        (self.round, self.run) = (None, Default::default());
    }

    pub fn review(&mut self, seen: &Seen) {
        let Some(round) = self.round else {
            self.round = self.rate.map(|_| Round::at(seen));
            return;
        };
        let (span, calls) =
            (seen.now - round.began, (seen.admitted - round.admitted_before) as f64);
        let share = (round.throttled / calls).min(1.0);
        let flooded = round.throttled >= ROUND_CALLS && share > 0.5 + self.tolerated / 2.0;
        let enough = calls >= ROUND_CALLS || (calls >= 2.0 && span >= 10.0 * ROUND);
        if !enough || span <= 3.0 * round.delay || (span < ROUND && !flooded) {
            return;
        }
        let sent = calls / span;
        self.notice_stray_throttles(sent, calls, round.throttled);
        let excess = ((share - self.tolerated) / (1.0 - self.tolerated)).max(0.0);
        // Long rounds gain more, so that clients who share a quota drift toward equal rates.
        let margin = 0.03 + 0.03 * span.min(2.0);
        if excess > 0.0 {
            let rate = self.rate.filter(|_| seen.paced_at >= round.began).unwrap_or(sent);
            let accepted = rate.min(2.0 * sent) * (1.0 - excess).max(0.3);
            (self.rate, self.calm_rounds) = (Some((accepted * (1.0 + margin)).max(LEAST_RATE)), 0);
        } else {
            let growth = (1.0 + margin * 2_f64.powi(self.calm_rounds)).min(2.0);
            self.rate = self.rate.map(|rate| rate * growth).filter(|rate| *rate < 4.0 * sent);
            self.calm_rounds = (self.calm_rounds + 1).min(8);
        }
        self.round = Some(Round::at(seen));
    }

    fn notice_stray_throttles(&mut self, sent: f64, calls: f64, throttled: f64) {
        let accepted = sent * (1.0 - throttled / calls).max(0.0);
        self.tolerated *= 0.995;
        let Some(descent) = self.descent.as_mut().filter(|_| self.rate.is_some()) else {
            self.descent = Some(Descent { accepted, calls: 0.0, throttled: 0.0 });
            return;
        };
        if sent < 0.8 * descent.accepted {
            (descent.calls, descent.throttled) =
                (descent.calls + calls, descent.throttled + throttled);
        }
        let share = descent.throttled / descent.calls;
        if descent.throttled >= 5.0 && share < 0.7 && sent < 0.6 * descent.accepted {
            (self.tolerated, self.rate) =
                ((1.2 * share + 0.05).min(0.8), Some(descent.accepted * 2.0));
            self.descent = None;
        }
    }
}

impl Round {
    fn at(seen: &Seen) -> Self {
        Self { began: seen.now, admitted_before: seen.admitted, throttled: 0.0, delay: 0.0 }
    }
}
