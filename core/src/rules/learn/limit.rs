//! The ramp and the limit: how many calls may be in flight.
//!
//! Each round trip scales the limit by how far latency is from a target, which lies well under the
//! time at which callers give up. Until the first cut this is the ramp. The target stays above the
//! dependency's [own latency](Plateau), so one that is merely slow is not limited.
//!
//! Clients of one dependency see the same latency. The more of its calls a client sheds, the higher
//! it aims and the faster it grows, so they come to shed alike without a word between them.

use super::latency::Latency;
use super::plateau::Plateau;
use super::round::Round;
use super::{MINUTE, SECOND, Seconds, Seen};

const RAMP_START: f64 = 4.0;
pub(super) const RAMP_GROWTH: f64 = 3.0;
/// Unless callers are seen to time out, the ramp lifts after so many steps.
const RAMP_STEPS: u32 = 10;
/// Latency up to this many times its floor shows no queue.
const HOLDS: f64 = 1.3;
/// After so many good rounds in a row, the trouble is probably over.
const SETTLED: f64 = 8.0;
/// In timeouts. With no bound, bad luck would keep a client out long after the trouble.
const LONGEST_REST: f64 = 8.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub calls: Option<f64>,
    /// The steps that the ramp has taken, while it lasts.
    pub ramp: Option<u32>,
    pub latency: Latency,
    /// While the circuit is open: since when, and until when probes rest.
    pub outage: Option<(Seconds, Seconds)>,
    /// The calls in flight at a trip, which tell how large a client this is. Each trip halves it.
    size: f64,
    plateau: Plateau,
    round: Round,
    /// In a row: rounds under the target, rounds with no queue and no growth, successes over it.
    good_rounds: f64,
    steady_rounds: u32,
    late_successes: f64,
    /// When a call last ended, or silence last raised the limit.
    heard_at: Seconds,
    /// When no call was last in flight.
    empty_at: Seconds,
    /// When a round was last under the target, and when the limit last fell.
    good_at: Seconds,
    cut_at: Seconds,
}

impl Limit {
    pub fn asked(&mut self, calls: u64) {
        self.round.asked += calls as f64;
    }

    pub fn succeeded(&mut self, count: f64, took: Seconds, now: Seconds) {
        self.round.add_successes(count, took);
        self.heard_at = now;
    }

    /// One success of the round, by itself.
    pub fn sample(&mut self, took: Seconds, was_timed: bool) {
        self.latency.longest_success = took.max(self.latency.longest_success);
        if was_timed {
            self.plateau.add_call(took, &self.round, self.latency.mean);
        }
    }

    pub fn failed(&mut self, took: Seconds, was_timed: bool, now: Seconds) {
        let timed_out = self.latency.failed(took, self.outage.is_some());
        self.round.add_failure(took, timed_out);
        if timed_out {
            self.plateau.add_timeout();
        }
        self.heard_at = now;
        if let Some(((since, _), timeout)) = self.outage.zip(self.latency.timeout())
            && timed_out
            && was_timed
        {
            // A straggler that took hours must not bring hours of rest.
            self.rest(since, took.min(timeout), now);
        }
    }

    /// The probes of many small clients can crowd a dependency by themselves, so the limit falls for
    /// them too. Without signs of a crowd it may be a plain hang: then a client rests for a tenth of
    /// the outage at most, and only until it offers a sixteenth of the load that it did.
    fn rest(&mut self, since: Seconds, took: Seconds, now: Seconds) {
        let calls = match self.is_crowded() {
            true => (0.7 * self.calls.unwrap_or(RAMP_START).min(1.5)).max(self.least()),
            false => (self.size / 16.0).max(took / (took + (now - since) / 10.0)),
        };
        let rest = took * (1.0 / calls - 1.0).min(LONGEST_REST);
        if calls < 1.0 && (rest > 2.0 || self.is_crowded()) {
            (self.calls, self.outage) = (Some(calls), Some((since, now + rest)));
        }
    }

    /// The least time from a probe that hangs to the next: until it times out, or a tenth of the
    /// outage. Probes that overlapped for good would keep a crowded dependency's queue full.
    pub fn probe_gap(&self, now: Seconds) -> Seconds {
        self.outage.map_or(0.0, |(since, _)| self.latency.failure.min((now - since) / 10.0))
    }

    pub fn opened(&mut self, seen: &Seen) {
        self.size = (seen.unfinished as f64 + 1.0).max(self.size / 2.0);
        let start = if self.is_crowded() { self.load(seen) / 2.0 } else { RAMP_START };
        self.restart(seen.now);
        (self.calls, self.ramp) = (Some(start.max(self.least()).min(RAMP_START)), Some(0));
        self.plateau.opened(self.latency.mean.is_some_and(|mean| self.latency.failure > mean));
        (self.good_rounds, self.outage) = (0.0, Some((seen.now, 0.0)));
    }

    /// The probes that closed the circuit are the first samples.
    pub fn closed(&mut self, now: Seconds) {
        if self.round.successes > 0.0 {
            self.latency.succeeded(self.round.successes, self.round.latency());
        }
        if self.is_crowded() {
            self.calls = self.calls.map(|calls| calls.min(self.size / 8.0));
        }
        self.restart(now);
    }

    pub fn restart(&mut self, now: Seconds) {
        (self.round, self.outage, self.heard_at, self.cut_at) = (Round::at(now), None, now, now);
    }

    pub fn review(&mut self, seen: &Seen) {
        if self.is_idle(seen) {
            (self.calls, self.ramp) = (None, None);
        }
        if seen.in_flight == 0.0 {
            self.empty_at = seen.now;
        }
        let (Round { successes, failures, timeouts, .. }, load) = (self.round, self.load(seen));
        let is_full = self.ramp.is_some() || successes + failures >= load.min(16.0);
        let only_timeouts = successes == 0.0 && timeouts >= load.clamp(2.0, 16.0);
        if successes > 0.0 && is_full && seen.now >= self.due() {
            let latency = self.latency.succeeded(successes, self.round.latency());
            let timeout = self.latency.timeout();
            self.follow_plateau(load, latency, timeout.unwrap_or(f64::MAX), seen);
            let room = |timeout| self.target(load, latency, timeout, seen) / latency;
            match timeout.map(|timeout| (timeout, room(timeout))) {
                Some((timeout, room @ ..1.0)) => self.cut(load, latency, room, timeout, seen),
                Some((_, room)) => self.raise(load, latency, room, seen),
                None => self.ramp_up(load, latency, seen),
            }
        } else if only_timeouts && self.good_rounds < SETTLED && self.is_crowded() {
            self.calls = self.calls.map(|_| (0.6 * load).max(self.least()));
        } else {
            return self.heed_silence(seen);
        }
        self.round = self.round.next(seen.now);
    }

    /// If the dependency's own latency is what holds calls back, the ramp begins again.
    fn follow_plateau(&mut self, load: f64, latency: Seconds, timeout: Seconds, seen: &Seen) {
        self.plateau.add_round(latency, self.round.successes, timeout);
        let has_room = self.target(load, latency, timeout, seen) >= 1.05 * latency;
        if self.was_met(seen) && !has_room && self.plateau.accept(latency) {
            self.ramp = Some(0);
        } else if self.good_rounds >= SETTLED && seen.now - seen.limited_at > 3.0 * timeout {
            self.plateau.calm();
        }
    }

    /// Calls that give no news, being long or leaked or nested, must not keep others out for good.
    fn heed_silence(&mut self, seen: &Seen) {
        let timeout = self.latency.timeout().filter(|_| self.ramp.is_none()).unwrap_or(0.0);
        let resting = self.calls.filter(|calls| *calls < 1.0).zip(self.latency.mean);
        let rest = resting.map_or(0.0, |(calls, latency)| latency / calls);
        // A rest explains silence only between calls. One in flight is timed from its start.
        let (since, rest) = match seen.in_flight {
            1.0.. => (self.heard_at.max(self.empty_at), 0.0),
            _ => (self.heard_at, rest),
        };
        let silence = self.long_enough().max(2.0 * timeout).max(4.0 * rest);
        if seen.now - since >= silence && seen.limited_at >= self.heard_at {
            self.calls = self.calls.map(|calls| calls.max(seen.in_flight.min(1.0)));
            self.grow(RAMP_GROWTH, f64::MAX);
            self.heard_at = seen.now;
        }
    }

    /// No caller is known to time out, so there is no reason for a limit but the ramp.
    fn ramp_up(&mut self, load: f64, latency: Seconds, seen: &Seen) {
        self.raise(load, latency, RAMP_GROWTH.powi(2), seen);
        if !self.was_met(seen) && self.ramp.is_none_or(|steps| steps >= RAMP_STEPS) {
            (self.calls, self.ramp) = (None, None);
        }
    }

    /// `room` is how many times longer latency may become.
    fn raise(&mut self, load: f64, latency: Seconds, room: f64, seen: &Seen) {
        (self.late_successes, self.good_rounds) = (0.0, self.good_rounds + 1.0);
        self.good_at = seen.now;
        let holds = self.latency.floor.is_some_and(|floor| latency < HOLDS * floor)
            || latency < 1.1 * self.plateau.own;
        let leaps = self.ramp.is_some() && holds && load >= 1.0;
        let gain = (0.15 + 0.03 * self.good_rounds) * self.want(load, latency, seen).max(1.0);
        let growth = if leaps { room } else { 1.0 + gain * (1.0 - 1.0 / room) };
        // Latency lags behind load. So the limit goes only as far as this latency vouches for, until
        // a queue would have had time to show.
        let measured = self.round.load(seen.now, latency);
        let mut at_most = room.min(4.0) * (measured + 0.5 * measured.sqrt() + 1.0);
        if (holds && self.steady_rounds >= 2) || self.good_rounds >= 2.0 * SETTLED {
            at_most = at_most.max(RAMP_GROWTH * (load + 2.0 * load.sqrt() + 2.0));
        }
        let before = self.calls;
        self.grow(growth.min(room).min(RAMP_GROWTH), at_most);
        let is_steady = holds && self.calls <= before.map(|calls| 1.2 * calls);
        self.steady_rounds = if is_steady { self.steady_rounds.saturating_add(1) } else { 0 };
    }

    fn grow(&mut self, growth: f64, at_most: f64) {
        self.calls = self.calls.map(|calls| (calls * growth).min(at_most).max(calls));
        self.ramp = self.ramp.map(|steps| steps.saturating_add(1));
    }

    fn cut(&mut self, load: f64, latency: Seconds, room: f64, timeout: Seconds, seen: &Seen) {
        self.late_successes += self.round.successes;
        // A limit that nobody meets comes down only on clear signs, and not for a passing queue.
        let is_slack = self.calls.is_none() || (!self.was_met(seen) && self.good_rounds >= SETTLED);
        let may_pass = seen.now - seen.limited_at.max(self.cut_at) > 15.0 * timeout
            && seen.now - self.good_at < 3.0 * timeout;
        if may_pass || (is_slack && (latency < 0.6 * timeout || self.late_successes < 8.0)) {
            return;
        }
        let calls = match self.round.successes {
            8.0.. => (self.round.load(seen.now, latency) * room).max(0.25 * load).min(load),
            _ => load * room.powf(0.35).max(0.5),
        };
        (self.calls, self.ramp, self.cut_at) = (Some(calls.max(self.least())), None, seen.now);
        (self.good_rounds, self.steady_rounds) = (0.0, 0);
        self.plateau.cut();
    }

    /// Five times the floor, if that is safe, and more for a client that is small or in want.
    fn target(&self, load: f64, latency: Seconds, timeout: Seconds, seen: &Seen) -> Seconds {
        let floor = self.latency.floor.unwrap_or(timeout) / timeout;
        let usual = (5.0 * floor).max(0.1 + 0.3 / (1.0 + load / 16.0)).min(0.45);
        // A healthy dependency whose calls take much of the timeout must not be held down for good.
        let least = (2.0 * floor).min(0.42);
        let share = (usual * self.want(load, latency, seen).sqrt()).max(least).min(0.7);
        (share * timeout).max(self.plateau.headroom() * self.plateau.own)
    }

    /// It is 1 for a client that sheds nearly half of its calls, and doubles as the rest halves.
    fn want(&self, load: f64, latency: Seconds, seen: &Seen) -> f64 {
        let demand = if self.was_met(seen) { self.round.demand(seen.now, latency) } else { load };
        0.55 * (demand / load).clamp(1.0, 20.0)
    }

    /// Whether calls time out, and successes have been seen to queue.
    fn is_crowded(&self) -> bool {
        let Latency { mean, floor, failure, longest_success, .. } = self.latency;
        let (mean, floor) = (mean.unwrap_or(0.0), floor.unwrap_or(0.0));
        let has_queued = |timeout: Seconds| {
            mean > 0.45 * timeout || (mean > HOLDS * floor && longest_success > 0.6 * timeout)
        };
        self.latency.timeout().is_some_and(|timeout| failure > 0.9 * timeout && has_queued(timeout))
    }

    /// The part of the limit that is in use.
    fn load(&self, seen: &Seen) -> f64 {
        let average = self.round.average_load(seen.now);
        let in_use = if seen.in_flight > 2.0 { seen.in_flight.max(average) } else { 2.0 * average };
        in_use.max(self.least()).min(self.calls.unwrap_or(f64::MAX))
    }

    /// So that no run of bad luck leaves a client with next to nothing.
    fn least(&self) -> f64 {
        (self.size / 100.0).clamp(0.04, 2.0)
    }

    fn was_met(&self, seen: &Seen) -> bool {
        seen.limited_at >= self.round.began
    }

    /// Whether it has neither been met nor cut for a minute, or longer if calls queue or fail slowly.
    pub fn is_idle(&self, seen: &Seen) -> bool {
        let Latency { mean, floor, failure, .. } = self.latency;
        let queueing = mean.zip(floor).map_or(0.0, |(mean, floor)| mean - floor);
        seen.now - seen.limited_at.max(self.cut_at)
            >= MINUTE.max(10.0 * queueing).max(2.0 * failure)
    }

    /// How long a call must have run to be good news, though it has not ended.
    pub fn long_enough(&self) -> Seconds {
        (4.0 * self.latency.failure).max(SECOND)
    }

    /// When the round will have lasted about a round trip.
    pub fn due(&self) -> Seconds {
        self.round.began + 0.8 * self.latency.mean_beside(self.round.latency()).unwrap_or(0.0)
    }
}
