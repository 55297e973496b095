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
const LEAST: f64 = 0.04;

#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub calls: Option<f64>,
    /// The steps that the ramp has taken, while it lasts.
    pub ramp: Option<u32>,
    pub latency: Latency,
    pub outage: Option<Outage>,
    /// The latency of a dependency that was found to be slow at any load.
    slow: Seconds,
    /// The calls in flight at a trip, which tell how large a client this is. Each trip halves it.
    size: f64,
    cuts: Option<Cuts>,
    /// Rounds in a row with latency under the target; and successes in a row with it above.
    good_rounds: f64,
    late_successes: f64,
    /// Rounds in a row with latency near its floor, and no growth.
    steady_rounds: u32,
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
    /// The time that all its calls took.
    busy: Seconds,
    failures: f64,
    timeouts: f64,
}

impl Limit {
    pub fn succeeded(&mut self, count: f64, total: Seconds, now: Seconds) {
        (self.round.successes, self.round.latency) =
            (self.round.successes + count, self.round.latency + total);
        (self.round.busy, self.heard_at) = (self.round.busy + total, now);
    }

    pub fn failed(&mut self, took: Seconds, was_timed: bool, now: Seconds) {
        let timed_out = self.latency.failed(took, self.outage.is_some());
        self.round.timeouts += f64::from(u8::from(timed_out));
        self.round.failures += 1.0;
        (self.round.busy, self.heard_at) = (self.round.busy + took, now);
        if timed_out
            && was_timed
            && let Some(outage) = self.outage
        {
            self.rest(outage, took, now);
        }
    }

    /// The probes of many small clients can crowd a dependency by themselves, so the limit falls for
    /// them too. Without signs of a crowd it may be a plain hang: then a client rests for a tenth of
    /// the outage at most, and only until it offers an eighth of the load that it did.
    fn rest(&mut self, outage: Outage, took: Seconds, now: Seconds) {
        let calls = self.calls.unwrap_or(RAMP_START);
        let length = now - outage.since;
        let lower = match self.is_crowded() {
            true => (0.7 * calls.min(1.5)).max(self.least()),
            false => (self.size / 16.0).max(took / (took + length / 10.0)),
        };
        let rest = took * (1.0 / lower - 1.0);
        if lower < 1.0 && (rest > 2.0 || self.is_crowded()) {
            (self.calls, self.outage) =
                (Some(lower), Some(Outage { rest_until: now + rest, ..outage }));
        }
    }

    /// So that no run of bad luck leaves a large client with next to nothing.
    fn least(&self) -> f64 {
        (self.size / 100.0).min(2.0).max(LEAST)
    }

    fn is_crowded(&self) -> bool {
        let Latency { mean, floor, failure, longest_success, .. } = self.latency;
        let (mean, floor) = (mean.unwrap_or(0.0), floor.unwrap_or(0.0));
        let has_queued = |timeout: Seconds| {
            mean > 0.45 * timeout || (mean > 1.3 * floor && longest_success > 0.6 * timeout)
        };
        self.latency.timeout().is_some_and(|timeout| failure > 0.9 * timeout && has_queued(timeout))
    }

    /// The circuit has opened, so what follows it starts small.
    pub fn opened(&mut self, seen: &Seen) {
        self.size = (seen.unfinished as f64 + 1.0).max(self.size / 2.0);
        let start = if self.is_crowded() { self.load(seen) / 2.0 } else { RAMP_START };
        self.restart(seen.now);
        self.outage = Some(Outage { since: seen.now, rest_until: 0.0 });
        (self.calls, self.ramp) =
            (Some(start.min(RAMP_START).max(self.least().min(RAMP_START))), Some(0));
        (self.cuts, self.slow, self.good_rounds) = (None, 0.0, 0.0);
    }

    /// The probes that closed the circuit are the first samples.
    pub fn closed(&mut self, now: Seconds) {
        if self.round.successes > 0.0 {
            self.latency.succeeded(self.round.successes, self.round.latency / self.round.successes);
        }
        if self.is_crowded() {
            self.calls = self.calls.map(|calls| calls.min(self.size / 8.0));
        }
        self.restart(now);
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
        let average = (self.usage.0 + self.round.busy)
            / (self.usage.1 + seen.now - self.round.began).max(1e-6);
        let in_use = if seen.in_flight > 2.0 { seen.in_flight.max(average) } else { 2.0 * average };
        in_use.max(self.least()).min(self.calls.unwrap_or(f64::MAX))
    }

    /// Whether it has neither refused a call nor fallen for a minute, or for ten round trips of a queue.
    pub fn is_idle(&self, seen: &Seen) -> bool {
        let queueing =
            self.latency.mean.zip(self.latency.floor).map_or(0.0, |(mean, floor)| mean - floor);
        seen.now - seen.limited_at.max(self.set_at) >= MINUTE.max(10.0 * queueing)
    }

    pub fn review(&mut self, seen: &Seen) {
        if self.is_idle(seen) {
            (self.calls, self.ramp) = (None, None);
        }
        let (Round { successes, latency, failures, timeouts, began, busy }, load) =
            (self.round, self.load(seen));
        let is_full = self.ramp.is_some() || successes + failures >= load.min(16.0);
        if successes > 0.0 && seen.now >= self.due() && is_full {
            self.latency.succeeded(successes, latency / successes);
            self.adjust(load, successes, seen);
        } else if successes == 0.0
            && timeouts >= load.clamp(2.0, 16.0)
            && self.good_rounds < 8.0
            && self.is_crowded()
            && self.calls.is_some()
        {
            self.calls = Some((load * 0.6).max(self.least()));
        } else {
            let is_silent = seen.in_flight >= 1.0 && seen.now - self.heard_at >= self.long_enough();
            if is_silent && seen.limited_at >= began && self.ramp.is_some() {
                self.grow(RAMP_GROWTH, f64::MAX);
                self.heard_at = seen.now;
            }
            return;
        }
        self.usage = (0.8 * (self.usage.0 + busy), 0.8 * (self.usage.1 + seen.now - began));
        self.round = Round { began: seen.now, ..Round::default() };
    }

    fn grow(&mut self, growth: f64, at_most: f64) {
        self.calls = self.calls.map(|calls| (calls * growth).min(at_most).max(calls));
        self.ramp = self.ramp.map(|steps| steps.saturating_add(1));
    }

    fn adjust(&mut self, load: f64, samples: f64, seen: &Seen) {
        let (latency, timeout) = (self.latency.mean.unwrap_or(0.0), self.latency.timeout());
        self.slow = self.slow.min(latency * 1.1);
        let room =
            timeout.map_or(RAMP_GROWTH.powi(2), |timeout| self.target(load, timeout) / latency);
        // The load behind this latency, by Little's law. What has been let in since is yet to show.
        let behind = self.round.busy / (seen.now - self.round.began).max(latency);
        let Some(timeout) = timeout.filter(|_| room < 1.0) else {
            (self.cuts, self.late_successes, self.good_rounds) =
                (None, 0.0, self.good_rounds + 1.0);
            let holds = self.latency.floor.is_some_and(|floor| latency < 1.3 * floor);
            let gain = if self.ramp.is_some() && holds && load >= 1.0 {
                9.0
            } else {
                0.15 + 0.03 * self.good_rounds
            };
            let (before, mut at_most) =
                (self.calls, room.min(4.0) * (behind + 0.5 * behind.sqrt() + 1.0));
            if holds && self.steady_rounds >= 2 {
                at_most = at_most.max(RAMP_GROWTH * (load + 2.0 * load.sqrt() + 2.0));
            }
            self.grow((1.0 + gain * (1.0 - 1.0 / room)).min(room).min(RAMP_GROWTH), at_most);
            let has_leapt = self.calls > before.map(|calls| 1.2 * calls);
            self.steady_rounds =
                if holds && !has_leapt { self.steady_rounds.saturating_add(1) } else { 0 };
            if timeout.is_none()
                && seen.limited_at < self.round.began
                && self.ramp.is_none_or(|steps| steps >= RAMP_STEPS)
            {
                (self.calls, self.ramp) = (None, None);
            }
            return;
        };
        // A limit that nobody meets comes down only on clear signs.
        self.late_successes += samples;
        let is_slack =
            self.calls.is_none() || (seen.limited_at < self.round.began && self.good_rounds >= 8.0);
        if is_slack && (latency < 0.4 * timeout || self.late_successes < 6.0) {
            return;
        }
        (self.ramp, self.set_at, self.good_rounds) = (None, seen.now, 0.0);
        let fewer = if samples >= 8.0 {
            (behind * room).clamp(0.25 * load, load)
        } else {
            load * room.powf(0.35).max(0.5)
        };
        (self.calls, self.steady_rounds) = (Some(fewer.max(self.least())), 0);
        let least = self.least();
        let cuts = self.cuts.get_or_insert(Cuts { load, latency, successes: 0.0, rounds: 0 });
        let is_no_better = latency > 0.8 * cuts.latency;
        cuts.rounds += u32::from(load <= (cuts.load / 2.0).max(least));
        cuts.successes += if load <= (cuts.load / 8.0).max(least) { samples } else { 0.0 };
        if cuts.rounds >= 2 && is_no_better {
            self.latency.floor = Some(latency);
        }
        if cuts.rounds >= 4 && cuts.successes >= 6.0 {
            if is_no_better && latency < 1.2 * cuts.latency {
                (self.slow, self.ramp) = (latency, Some(0));
            }
            self.cuts = None;
        }
    }

    /// Five times the floor, if that is safe. A small client aims higher than a large one, so that
    /// they drift toward equal shares.
    fn target(&self, load: f64, timeout: Seconds) -> Seconds {
        let least = 0.1 + 0.3 / (1.0 + load / 2.0);
        let share = (4.0 * self.latency.floor.unwrap_or(timeout) / timeout).max(least).min(0.43);
        (share * timeout * (1.0 + 0.12 / (load + 0.1).sqrt())).max(1.2 * self.slow)
    }
}
