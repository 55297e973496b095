//! The pace: the rate of calls that a dependency accepts before it throttles.
//!
//! A round with throttles moves the rate to the one that was accepted. It then grows, by more and
//! more while next to nothing is throttled. If throttles [prove to be strays](Trial), the pace lifts
//! and their share is tolerated.

use super::trial::Trial;
use super::{Seconds, Seen};
use crate::settings::Policy;

const ROUND: Seconds = 0.3;
/// So many throttles, if they are clearly most of a round, end it early. It takes more among strays.
const FLOOD: f64 = 6.0;
/// So many throttles in a row start the pace without waiting for a round.
const ONSET: u32 = 12;
/// Near the quota, a round lasts this long or has [`MANY`] calls, since quotas count by the second.
const LONG_ROUND: Seconds = 1.0;
const MANY: f64 = 30.0;
/// After so many rounds without a throttle, the rate is taken to be far from the quota.
const FAR: i32 = 3;
/// A quota's throttles come together once the rate is over it. So a throttle is let pass for every
/// so many accepted calls, less a few each second: a slow client has no calls to spare.
const PARDONS_A_CALL: f64 = 0.06;
const PARDONS_LOST_A_SECOND: f64 = 0.2;
const MOST_PARDONS: f64 = 1.5;
const MOST_TOLERATED: f64 = 0.67;
const LEAST_RATE: f64 = 0.03;
/// When nothing has been accepted for this long, the circuit should open.
const STARVED: Seconds = 1.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// Calls a second.
    pub rate: Option<f64>,
    /// The share of calls that are throttled at any rate.
    tolerated: f64,
    pardons: f64,
    calm_rounds: i32,
    round: Option<Round>,
    trial: Trial,
    /// How many throttles have come in a row, since when, and the successes before them.
    run: (u32, Seconds, u64),
}

#[derive(Clone, Copy)]
struct Round {
    began: Seconds,
    admitted_before: u64,
    successes_before: u64,
    throttled: f64,
    /// The longest that a throttle took to come.
    delay: Seconds,
}

impl Pace {
    pub fn throttled(&mut self, took: Option<Seconds>, seen: &Seen) {
        let round = self.round.get_or_insert(Round::at(seen));
        // One that began before the rate last changed says nothing about the new rate.
        if let Some(took) = took.filter(|took| seen.now - took >= round.began) {
            (round.throttled, round.delay) = (round.throttled + 1.0, round.delay.max(took));
        }
        let accepted = seen.successes.saturating_sub(round.successes_before) as f64
            / (seen.now - round.began).max(ROUND);
        self.run = match self.run {
            (count @ 1.., since, successes) if successes == seen.successes => {
                (count.saturating_add(1), since, successes)
            }
            _ => (1, seen.now, seen.successes),
        };
        // Callers who wait for a slot come as fast as they are refused. Give each one call a round,
        // but no less than is accepted: among many calls, such a run can be chance.
        let callers = seen.unfinished as f64;
        if self.rate.is_none() && self.tolerated == 0.0 && self.run.0 == ONSET && callers >= FLOOD {
            self.start((callers / ROUND).max(accepted), 1.0, seen);
        }
    }

    fn start(&mut self, rate: f64, share: f64, seen: &Seen) {
        let (round, trial) = (Some(Round::at(seen)), Trial::after(share));
        *self = Self { rate: Some(rate), round, trial, run: self.run, ..Self::default() };
    }

    pub fn is_starved(&self, seen: &Seen) -> bool {
        let (count, since, successes) = self.run;
        // A call in flight may yet prove accepted, but a stream or a leaked permit never ends.
        let patience = match (seen.unfinished, successes) {
            (0, 0) => 0.0,
            (0, _) => STARVED,
            _ => 5.0 * STARVED,
        };
        count >= Policy::LEAST_STREAK && seen.now - since >= patience
    }

    /// Forgets the round, since the circuit has kept calls out of it.
    pub fn interrupt(&mut self) {
        (self.round, self.run) = (None, Default::default());
    }

    pub fn review(&mut self, seen: &Seen) {
        let Some(round) = self.round else {
            self.round = self.rate.map(|_| Round::at(seen));
            return;
        };
        let (span, calls) =
            (seen.now - round.began, seen.admitted.saturating_sub(round.admitted_before) as f64);
        let (sent, share) = (calls / span, (round.throttled / calls).min(1.0));
        let excess = (share - self.tolerated) / (1.0 - self.tolerated);
        let flood = FLOOD / (1.0 - self.tolerated).powi(2);
        let is_flood = round.throttled >= flood && excess > 0.5 + 0.8 / calls.sqrt();
        let is_long = span >= LONG_ROUND || calls >= MANY || self.calm_rounds >= FAR;
        if calls < 1.0
            || span <= 3.0 * round.delay
            || !(is_flood || (span >= ROUND && calls * span >= 1.25 && is_long))
        {
            return;
        }
        let cut = |rate: f64| {
            (0.96 * rate * (1.0 - share * calls / (calls + 4.0)).max(0.3)).max(LEAST_RATE)
        };
        let is_pardoned = self.rate.is_some() && self.pardon(calls, round.throttled, span);
        match self.rate {
            None if excess > 0.02 + (1.5 + 3.0 * self.tolerated) / calls.sqrt() => {
                self.start(cut(sent), share, seen);
            }
            // Too few throttles to tell. More calls may.
            None if excess > 0.02 => return,
            None => {}
            Some(rate) if rate >= 8.0 * sent && seen.paced_at < round.began => self.rate = None,
            Some(rate) if is_pardoned => {
                // Many calls vouch for more. So do long rounds, so that clients who share a quota
                // drift toward equal rates.
                let step =
                    0.004 + 0.025 * (calls / MANY).min(1.0) + 0.35 * (span - LONG_ROUND).max(0.0);
                self.rate = Some(rate * (1.0 + step * 1.5_f64.powi(self.calm_rounds)).min(3.0));
                self.calm_rounds = (self.calm_rounds + 1).min(16);
            }
            Some(rate) => {
                // A deep cut may well overshoot, so the rate soon grows quickly.
                self.calm_rounds = if share > 0.7 { FAR - 1 } else { 0 };
                self.rate = Some(cut(rate.min(2.0 * sent)));
            }
        }
        // A flood's short round mistakes a burst for a rate.
        if self.rate.is_some() && span >= ROUND {
            self.trial.add_round(sent, calls, share);
            if let Some(strays) = self.trial.stray_share() {
                (self.rate, self.tolerated) = (None, (1.15 * strays + 0.01).min(MOST_TOLERATED));
            }
        }
        self.round = self.rate.map(|_| Round::at(seen));
    }

    /// Says whether a round's throttles, if any, are few enough to let pass.
    fn pardon(&mut self, calls: f64, throttled: f64, span: Seconds) -> bool {
        let earned = PARDONS_A_CALL * (calls - throttled) - PARDONS_LOST_A_SECOND * span;
        let left = self.pardons + earned.max(0.0) - throttled;
        self.pardons = left.clamp(0.0, MOST_PARDONS);
        left >= 0.0
    }
}

impl Round {
    fn at(seen: &Seen) -> Self {
        Self {
            began: seen.now,
            admitted_before: seen.admitted,
            successes_before: seen.successes,
            throttled: 0.0,
            delay: 0.0,
        }
    }
}
