//! The ramp and the limit: how many calls may be in flight.
//!
//! Each round trip scales the limit by how far latency is from a target, which lies well under the
//! time at which callers give up. Until that time is known, or while latency holds, this is the
//! ramp. If much less load brings no less latency, the dependency is slow and not crowded.

use super::latency::Latency;
use super::{MINUTE, Seconds, Seen};

const RAMP_START: f64 = 4.0;
const RAMP_GROWTH: f64 = 3.0;
const RAMP_STEPS: u32 = 10;
const LEAST: f64 = 0.02;

#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub calls: Option<f64>,
    /// The steps that the ramp has taken, while it lasts.
    pub ramp: Option<u32>,
    pub latency: Latency,
    /// The latency of a dependency that was found to be slow at any load.
    slow: Seconds,
    /// The load and the latency before the present series of cuts.
    before_cuts: Option<(f64, Seconds)>,
    round: Round,
    /// When a call last ended, or silence last moved the ramp.
    heard_at: Seconds,
    set_at: Seconds,
}

#[derive(Clone, Copy, Default)]
struct Round {
    began: Seconds,
    successes: f64,
    latency: Seconds,
    timeouts: f64,
    errors: f64,
}

impl Limit {
    pub fn succeeded(&mut self, count: f64, total: Seconds, now: Seconds) {
        (self.round.successes, self.round.latency) =
            (self.round.successes + count, self.round.latency + total);
        self.heard_at = now;
    }

    pub fn failed(&mut self, took: Seconds, now: Seconds) {
        let timed_out = self.latency.failed(took) && self.latency.timeout().is_some();
        *if timed_out { &mut self.round.timeouts } else { &mut self.round.errors } += 1.0;
        self.heard_at = now;
    }

    /// The circuit has opened, so what follows it starts small.
    pub fn tripped(&mut self, seen: &Seen) {
        self.latency.tripped();
        let crowded = self.ramp.is_none()
            && self.latency.timeout().is_some_and(|timeout| self.latency.failure > 0.9 * timeout);
        match self.calls.filter(|_| crowded) {
            Some(calls) => self.calls = Some((calls / 2.0).clamp(LEAST, RAMP_START)),
            None => self.calls = Some(RAMP_START),
        }
        (self.ramp, self.before_cuts, self.slow) = (Some(0), None, 0.0);
        self.restart(seen.now);
    }

    pub fn restart(&mut self, now: Seconds) {
        (self.round, self.heard_at, self.set_at) =
            (Round { began: now, ..Round::default() }, now, now);
    }

    /// How long a call must have run to be good news, though it has not ended.
    pub fn long_enough(&self) -> Seconds {
        (4.0 * self.latency.failure).max(1.0)
    }

    /// When the round will have lasted a round trip.
    pub fn due(&self) -> Seconds {
        self.round.began + self.latency.mean.unwrap_or(0.0) * 0.8
    }

    pub fn review(&mut self, seen: &Seen) {
        let Round { successes, latency, timeouts, errors, began } = self.round;
        let load = self.calls.unwrap_or(f64::MAX).min(seen.in_flight.max(1.0));
        let pressed = seen.limited_at >= began;
        if seen.now - seen.limited_at.max(self.set_at) >= MINUTE {
            (self.calls, self.ramp) = (None, None);
        }
        if successes > 0.0
            && seen.now >= self.due()
            && (self.ramp.is_some() || successes + timeouts + errors >= load.min(16.0))
        {
            self.latency.succeeded(successes, latency / successes);
            self.adjust(load, pressed, successes, seen.now);
        } else if successes == 0.0
            && timeouts >= load.min(16.0)
            && self.ramp.is_none()
            && self.calls.is_some()
        {
            self.calls = Some((load * 0.7).max(LEAST));
        } else {
            if pressed
                && seen.in_flight >= 1.0
                && seen.now - self.heard_at >= self.long_enough()
                && self.ramp.is_some()
            {
                self.step(RAMP_GROWTH);
                self.heard_at = seen.now;
            }
            return;
        }
        self.round = Round { began: seen.now, ..Round::default() };
    }

    fn step(&mut self, growth: f64) {
        self.calls = self.calls.map(|calls| calls * growth);
        self.ramp = self.ramp.map(|steps| steps + 1);
    }

    fn adjust(&mut self, load: f64, pressed: bool, samples: f64, now: Seconds) {
        let (Some(latency), Some(timeout)) = (self.latency.mean, self.latency.timeout()) else {
            self.step(RAMP_GROWTH);
            if self.ramp.is_none_or(|steps| steps >= RAMP_STEPS) {
                (self.calls, self.ramp) = (None, None);
            }
            return;
        };
        let room = self.target(load, timeout) / latency;
        if room >= 1.0 {
            self.before_cuts = None;
            if pressed || self.calls.is_some_and(|calls| self.ramp.is_some() && calls < 2.0 * load)
            {
                self.step(if self.ramp.is_some() {
                    room.min(RAMP_GROWTH)
                } else {
                    room.sqrt().min(2.0)
                });
            }
            return;
        }
        if self.calls.is_none() && latency < 0.3 * timeout {
            return;
        }
        let (load_before, latency_before) = *self.before_cuts.get_or_insert((load, latency));
        (self.ramp, self.set_at) = (None, now);
        if load <= load_before / 6.0
            && (0.75 * latency_before..1.25 * latency_before).contains(&latency)
        {
            (self.calls, self.slow, self.before_cuts) =
                (Some(2.0 * load_before + 2.0), latency, None);
            self.ramp = Some(0);
        } else {
            let gain = if samples >= 4.0 { 0.7 } else { 0.5 };
            self.calls = Some((load * room.powf(gain).max(0.5)).max(LEAST));
        }
    }

    /// A small client aims higher than a large one, so that they drift toward equal shares.
    fn target(&self, load: f64, timeout: Seconds) -> Seconds {
        let share = 0.1 + 0.35 / (1.0 + load / 2.0);
        let floor = self.latency.floor.unwrap_or(0.0).min(0.33 * timeout);
        (share * timeout).max(1.7 * floor).max(1.5 * self.slow)
    }
}
