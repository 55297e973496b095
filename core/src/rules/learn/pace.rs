//! The pace: the rate of calls that a dependency accepts before it throttles.
//!
//! A round with throttles moves the rate to the one that was accepted. It then grows, by more and
//! more while nothing is throttled. Throttles whose share stays the same when the rate has fallen
//! are not about our rate, and that share is tolerated.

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
const FAR: i32 = 4;
const LEAST_RATE: f64 = 0.03;
/// When nothing has been accepted for this long, the circuit should open.
const STARVED: Seconds = 1.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// Calls a second.
    pub rate: Option<f64>,
    /// The share of calls that are throttled at any rate.
    tolerated: f64,
    /// The share that was last tolerated, kept while a new pace puts it to the test.
    doubted: f64,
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

/// What has come of slowing down.
#[derive(Clone, Copy, Default)]
struct Trial {
    /// The share of throttles that started the pace, and the highest rate that was accepted.
    first: f64,
    peak: f64,
    /// The calls and the throttles: since the start, and well under the peak.
    all: (f64, f64),
    under: (f64, f64),
    /// The throttles that no quota explains, each weighed by how far under the peak it came.
    unexplained: f64,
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
            self.start((callers / ROUND).max(accepted), seen);
        }
    }

    fn start(&mut self, rate: f64, seen: &Seen) {
        let (round, doubted) = (Some(Round::at(seen)), self.tolerated);
        *self = Self { rate: Some(rate), round, doubted, run: self.run, ..Self::default() };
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
            (seen.now - round.began, (seen.admitted - round.admitted_before) as f64);
        let (sent, share) = (calls / span, (round.throttled / calls).min(1.0));
        let excess = (share - self.tolerated) / (1.0 - self.tolerated);
        let flood = FLOOD / (1.0 - self.tolerated).powi(2);
        let is_flood = round.throttled >= flood && excess > 0.5 + 0.8 / calls.sqrt();
        let is_long = span >= LONG_ROUND || calls >= MANY || self.calm_rounds >= FAR;
        if calls < 1.0
            || span <= 3.0 * round.delay
            || !(is_flood || (span >= ROUND && calls * span >= 1.5 && is_long))
        {
            return;
        }
        // Long rounds gain more, so that clients who share a quota drift toward equal rates.
        let margin = 0.03 + 0.04 * (span - LONG_ROUND).clamp(0.0, 10.0);
        let cut = |rate: f64| {
            (rate * (1.0 - excess * calls / (calls + 2.0)).max(0.3) * (0.95 + margin))
                .max(LEAST_RATE)
        };
        match self.rate {
            None if excess > 0.02 + (1.5 + 3.0 * self.tolerated) / calls.sqrt() => {
                self.start(cut(sent), seen);
                let peak = if span >= ROUND { sent * (1.0 - share) } else { 0.0 };
                self.trial = Trial { first: share, peak, ..Trial::default() };
            }
            // Too few throttles to tell. More calls may.
            None if excess > 0.02 => return,
            None => {}
            Some(rate) if rate >= 8.0 * sent && seen.paced_at < round.began => self.rate = None,
            // A flood's short round mistakes a burst for a rate.
            Some(_)
                if span >= ROUND
                    && let Some(stray) = self.trial.stray_share(sent, calls, round.throttled) =>
            {
                // If it is stray again, the last estimate was too low.
                let share = stray.max(self.doubted.min(1.5 * stray));
                (self.rate, self.tolerated) = (None, (1.2 * share + 0.03).min(0.8));
            }
            Some(rate) if excess > 0.0 => {
                // A deep cut may well overshoot, so the rate soon grows quickly.
                self.calm_rounds = if excess > 0.5 { FAR - 1 } else { 0 };
                self.rate = Some(cut(rate.min(2.0 * sent)));
            }
            Some(rate) => {
                let growth = (1.0 + margin * 1.6_f64.powi(self.calm_rounds)).min(2.0);
                self.rate = Some(rate * growth);
                self.calm_rounds = (self.calm_rounds + 1).min(16);
            }
        }
        self.round = self.rate.map(|_| Round::at(seen));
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

impl Trial {
    /// Adds a round. Gives the share of throttles, once that has proved the same at a lower rate.
    fn stray_share(&mut self, sent: f64, calls: f64, throttled: f64) -> Option<f64> {
        let accepted = sent * (1.0 - throttled / calls);
        self.peak += (accepted - self.peak).max(0.0) * if self.peak > 0.0 { 0.2 } else { 1.0 };
        self.unexplained += throttled * (1.0 - sent / self.peak).max(0.0);
        self.all = (self.all.0 + calls, self.all.1 + throttled);
        self.under = match sent >= 0.7 * self.peak {
            true => (0.5 * self.under.0, 0.5 * self.under.1),
            false => (self.under.0 + calls, self.under.1 + throttled),
        };
        let (all, under) = (self.all.1 / self.all.0, self.under.1 / self.under.0);
        // Under a quota, even a shared one, the first cuts leave far fewer throttles than before.
        let is_same = all < 0.7 && (0.5 * self.first..1.6 * self.first).contains(&all);
        if is_same && self.unexplained >= 2.5 {
            return Some(all);
        }
        // Strays may begin later. But so may other clients take the quota, so this needs more proof.
        (self.under.1 >= 12.0 && sent < (0.8 - under).min(0.5) * self.peak).then_some(under)
    }
}
