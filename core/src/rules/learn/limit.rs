//! The ramp and the limit: how many calls may be in flight.
//!
//! Each round trip scales the limit by how far latency is from a target, which lies well under the
//! time at which callers give up. Until that time is known, or while latency holds, this is the
//! ramp. If much less load brings no less latency, the dependency is slow and not crowded.

use super::latency::Latency;
use super::{MINUTE, Seconds, Seen};

const RAMP_START: f64 = 4.0;
pub(super) const RAMP_GROWTH: f64 = 3.0;
const RAMP_STEPS: u32 = 10;
const LEAST: f64 = 0.02;

#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub calls: Option<f64>,
    /// The steps that the ramp has taken, while it lasts.
    pub ramp: Option<u32>,
    pub latency: Latency,
    pub outage: Option<Outage>,
    /// The latency of a dependency that was found to be slow at any load.
    slow: Seconds,
    cuts: Option<Cuts>,
    /// Rounds in a row with latency under the target; and successes in a row with it above.
    good_rounds: f64,
    late_successes: f64,
    /// The time that recent calls took, and the time that passed meanwhile. Both fade.
    usage: (Seconds, Seconds),
    round: Round,
    /// When a call last ended, or silence last moved the ramp.
    heard_at: Seconds,
    set_at: Seconds,
}

#[derive(Clone, Copy)]
pub(super) struct Outage {
    since: Seconds,
    /// The calls in flight when it began.
    load: f64,
    pub rest_until: Seconds,
}

/// The load and the latency before a series of cuts, and the successes since it became deep.
#[derive(Clone, Copy)]
struct Cuts {
    load: f64,
    latency: Seconds,
    successes: f64,
    rounds: u32,
}

#[derive(Clone, Copy, Default)]
struct Round {
    began: Seconds,
    successes: f64,
    latency: Seconds,
    failures: f64,
    timeouts: f64,
}

impl Limit {
    pub fn succeeded(&mut self, count: f64, total: Seconds, now: Seconds) {
        (self.round.successes, self.round.latency) =
            (self.round.successes + count, self.round.latency + total);
        (self.usage.0, self.heard_at) = (self.usage.0 + total, now);
    }

    pub fn failed(&mut self, took: Seconds, was_timed: bool, now: Seconds) {
        let timed_out = self.latency.failed(took);
        self.round.timeouts += f64::from(u8::from(timed_out));
        self.round.failures += 1.0;
        (self.usage.0, self.heard_at) = (self.usage.0 + took, now);
        // The probes of many small clients can crowd a dependency by themselves. So each rests, for
        // a tenth of the outage at most, until it offers an eighth of the load that it did.
        if let Some(outage) = self.outage.as_mut().filter(|_| timed_out && was_timed) {
            let rest = (took * (8.0 / outage.load - 1.0)).min((now - outage.since) / 10.0);
            outage.rest_until = now + rest;
            if rest > took.max(1.0) / 2.0 {
                self.calls = Some(took / (took + rest) / 2.0);
            }
        }
    }

    /// The circuit has opened, so what follows it starts small.
    pub fn tripped(&mut self, seen: &Seen) {
        let timed_out =
            self.latency.timeout().is_some_and(|timeout| self.latency.failure > 0.9 * timeout);
        let was_crowded = timed_out
            && self
                .latency
                .mean
                .zip(self.latency.timeout())
                .is_some_and(|(mean, timeout)| mean > 0.3 * timeout);
        let start = if was_crowded { self.load(seen) / 2.0 } else { RAMP_START };
        self.restart(seen.now);
        self.outage =
            Some(Outage { since: seen.now, load: seen.unfinished as f64 + 1.0, rest_until: 0.0 });
        (self.calls, self.ramp) = (Some(start.clamp(LEAST, RAMP_START)), Some(0));
        (self.cuts, self.slow, self.good_rounds) = (None, 0.0, 0.0);
    }

    pub fn restart(&mut self, now: Seconds) {
        (self.round, self.heard_at, self.set_at) =
            (Round { began: now, ..Round::default() }, now, now);
        (self.outage, self.usage) = (None, (0.0, 0.0));
    }

    /// How long a call must have run to be good news, though it has not ended.
    pub fn long_enough(&self) -> Seconds {
        (4.0 * self.latency.failure).max(1.0)
    }

    /// When the round will have lasted a round trip.
    pub fn due(&self) -> Seconds {
        self.round.began + self.latency.mean.unwrap_or(0.0) * 0.8
    }

    /// The part of the limit that is in use.
    fn load(&self, seen: &Seen) -> f64 {
        let average = self.usage.0 / (self.usage.1 + seen.now - self.round.began).max(1e-6);
        let in_use = if seen.in_flight > 2.0 { seen.in_flight.max(average) } else { 2.0 * average };
        in_use.max(LEAST).min(self.calls.unwrap_or(f64::MAX))
    }

    pub fn review(&mut self, seen: &Seen) {
        if seen.now - seen.limited_at.max(self.set_at) >= MINUTE {
            (self.calls, self.ramp) = (None, None);
        }
        let (Round { successes, latency, failures, timeouts, began }, load) =
            (self.round, self.load(seen));
        let is_full = self.ramp.is_some() || successes + failures >= load.min(16.0);
        if successes > 0.0 && seen.now >= self.due() && is_full {
            self.latency.succeeded(successes, latency / successes);
            self.adjust(load, successes, seen);
        } else if successes == 0.0
            && timeouts >= load.min(16.0)
            && self.ramp.is_none()
            && self.good_rounds < 4.0
            && self.calls.is_some()
        {
            self.calls = Some((load * 0.7).max(LEAST));
        } else {
            let is_silent = seen.in_flight >= 1.0 && seen.now - self.heard_at >= self.long_enough();
            if is_silent && seen.limited_at >= began && self.ramp.is_some() {
                self.grow(RAMP_GROWTH, f64::MAX);
                self.heard_at = seen.now;
            }
            return;
        }
        self.usage = (0.8 * self.usage.0, 0.8 * (self.usage.1 + seen.now - began));
        self.round = Round { began: seen.now, ..Round::default() };
    }

    fn grow(&mut self, growth: f64, at_most: f64) {
        self.calls = self.calls.map(|calls| (calls * growth).min(at_most).max(calls));
        self.ramp = self.ramp.map(|steps| steps.saturating_add(1));
    }

    fn adjust(&mut self, load: f64, samples: f64, seen: &Seen) {
        let (Some(latency), Some(timeout)) = (self.latency.mean, self.latency.timeout()) else {
            self.grow(RAMP_GROWTH, f64::MAX);
            if self.ramp.is_none_or(|steps| steps >= RAMP_STEPS) {
                (self.calls, self.ramp) = (None, None);
            }
            return;
        };
        self.slow = self.slow.min(latency * 1.2);
        let room = self.target(load, timeout) / latency;
        if room >= 1.0 {
            (self.cuts, self.late_successes, self.good_rounds) =
                (None, 0.0, self.good_rounds + 1.0);
            let gain =
                if self.ramp.is_some() { 1.0 } else { (0.3 + 0.05 * self.good_rounds).min(1.0) };
            self.grow(
                room.powf(gain).min(RAMP_GROWTH),
                RAMP_GROWTH * (load + 2.0 * load.sqrt() + 2.0),
            );
            return;
        }
        // A limit that nobody meets comes down only on clear signs.
        self.late_successes += samples;
        let is_slack =
            self.calls.is_none() || (seen.limited_at < self.round.began && self.good_rounds >= 8.0);
        if is_slack && (latency < 0.3 * timeout || self.late_successes < 6.0) {
            return;
        }
        let cuts = self.cuts.get_or_insert(Cuts { load, latency, successes: 0.0, rounds: 0 });
        (self.ramp, self.set_at, self.good_rounds) = (None, seen.now, 0.0);
        if load > (cuts.load / 8.0).max(LEAST) {
            let gain = if samples >= 4.0 { 0.5 } else { 0.35 };
            self.calls = Some((load * room.powf(gain).max(0.5)).max(LEAST));
            return;
        }
        (cuts.successes, cuts.rounds) = (cuts.successes + samples, cuts.rounds + 1);
        if cuts.rounds < 2 || cuts.successes < 4.0 {
        } else if latency > 0.75 * cuts.latency && latency < 1.25 * cuts.latency {
            (self.calls, self.ramp, self.slow) = (Some(cuts.load), Some(0), latency);
            self.cuts = None;
        } else {
            self.cuts = None;
        }
    }

    /// A small client aims higher than a large one, so that they drift toward equal shares.
    fn target(&self, load: f64, timeout: Seconds) -> Seconds {
        let share = 0.1 + 0.35 / (1.0 + load / 2.0);
        let floor = self.latency.floor.unwrap_or(0.0).min(0.33 * timeout);
        (share * timeout).max(1.7 * floor).max(1.5 * self.slow)
    }
}
