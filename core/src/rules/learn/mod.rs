//! What the default policy learns from calls: the [`streak`], the ramp and the limit, and the pace.
//!
//! Calls are watched from the first trip or throttle, until a minute passes with no trouble.
//! Successes arrive here in sums, about once a round trip; any other event arrives by itself.

mod latency;
mod limit;
mod pace;
mod plateau;
mod round;
pub(crate) mod streak;
mod trial;

use limit::Limit;
use pace::Pace;

use crate::vocabulary::Resource;

/// A time on the breaker's clock, or a length of time.
pub(crate) type Seconds = f64;

// A hair short, so that rounding cannot make them long.
const SECOND: Seconds = 1.0 - 1e-6;
const MINUTE: Seconds = 60.0 - 1e-6;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Event {
    /// Only time has passed.
    Look,
    /// A call ended. Without its time, it began before calls were watched.
    Success(Option<Seconds>),
    Failure(Option<Seconds>),
    Throttle(Option<Seconds>),
    /// The circuit was found open, or closed again.
    Opened,
    Closed,
    Reset,
}

/// What the breaker's counts say at the time of an [`Event`].
#[derive(Clone, Copy)]
pub(crate) struct Seen {
    pub now: Seconds,
    /// Of all the breaker's calls.
    pub admitted: u64,
    pub rejected: u64,
    pub successes: u64,
    pub unfinished: u64,
    /// Watched calls in flight.
    pub in_flight: f64,
    /// Watched successes since the last event, and the sum of their times.
    pub timed: (f64, Seconds),
    /// When a caller last met the limit, and the pace.
    pub limited_at: Seconds,
    pub paced_at: Seconds,
    /// The turns that callers have taken.
    pub turns_taken: f64,
}

/// Turns that come due at a rate. A caller takes the next number, so a change of rate reaches
/// those who wait too.
#[derive(Clone, Copy)]
pub(crate) struct Turns {
    pub rate: f64,
    /// What a caller who gets no turn lacks.
    pub resource: Resource,
    due_then: f64,
    then: Seconds,
}

impl Turns {
    /// The highest number that is due.
    pub fn due(&self, now: Seconds) -> f64 {
        self.due_then + (now - self.then) * self.rate
    }

    /// How many turns that went unused may be taken late.
    pub fn burst(&self) -> f64 {
        if self.resource == Resource::Rate { (0.05 * self.rate).max(3.0) } else { 0.5 }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lessons {
    /// When watching began, and the last trip or throttle.
    watch: Option<(Seconds, Seconds)>,
    limit: Limit,
    pace: Pace,
    pub turns: Option<Turns>,
    /// The time of the last event, and the calls that had been asked for by then.
    before: (Seconds, u64),
    /// A call that began at this time, or later, has succeeded.
    answered: Seconds,
}

impl Lessons {
    #[must_use]
    pub fn after(mut self, event: Event, seen: &Seen) -> Self {
        let is_calm = |(_, troubled): (_, Seconds)| {
            seen.now - troubled.max(seen.paced_at) >= MINUTE && self.limit.is_idle(seen)
        };
        if event == Event::Reset || (!self.is_open() && self.watch.is_some_and(is_calm)) {
            self = Self::default();
        }
        let is_trouble = matches!(event, Event::Opened | Event::Closed | Event::Throttle(_));
        let asked = seen.admitted.wrapping_add(seen.rejected);
        let began = match self.watch {
            Some((began, _)) => began,
            None if matches!(event, Event::Opened | Event::Throttle(_)) => {
                self.limit.restart(seen.now);
                self.before = (seen.now, asked);
                seen.now
            }
            None => return self,
        };
        if is_trouble {
            self.watch = Some((began, seen.now));
        }
        let (then, asked_then) = std::mem::replace(&mut self.before, (seen.now, asked));
        self.limit.asked(asked.saturating_sub(asked_then));
        if let (count @ 1.0.., total) = seen.timed {
            self.limit.succeeded(count, total, seen.now);
            self.answered = self.answered.max(then - total / count);
        }
        let at_least = |took: Option<Seconds>| took.unwrap_or(seen.now - began);
        match event {
            Event::Success(took) => {
                self.answered = self.answered.max(seen.now - at_least(took));
                self.limit.sample(at_least(took), took.is_some());
            }
            Event::Failure(took) => self.limit.failed(at_least(took), took.is_some(), seen.now),
            Event::Throttle(took) => self.pace.throttled(took, seen),
            Event::Opened if !self.is_open() => self.limit.opened(seen),
            Event::Closed if self.is_open() => {
                self.limit.closed(seen.now);
                self.pace.interrupt();
            }
            _ => {}
        }
        if !self.is_open() {
            self.limit.review(seen);
            self.pace.review(seen);
        }
        self.turns = self.next_turns(seen);
        self
    }

    /// A limit under 1 is kept by resting between calls, which is a pace too.
    fn next_turns(&self, seen: &Seen) -> Option<Turns> {
        let resting = (self.limit().filter(|calls| *calls < 1.0).zip(self.limit.latency.mean))
            .map(|(calls, latency)| (calls / latency, Resource::Request));
        let rates = resting.into_iter().chain(self.rate().map(|rate| (rate, Resource::Rate)));
        let (rate, resource) = rates.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let due_then = self.turns.map_or(seen.turns_taken, |turns| turns.due(seen.now));
        Some(Turns { rate, resource, due_then, then: seen.now })
    }

    pub fn is_open(&self) -> bool {
        self.limit.outage.is_some()
    }

    pub fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub fn has_stopped_shedding(&self, seen: &Seen) -> bool {
        !self.is_watching() || seen.now - seen.limited_at.max(seen.paced_at) >= MINUTE
    }

    pub fn limit(&self) -> Option<f64> {
        self.limit.calls
    }

    pub fn rate(&self) -> Option<f64> {
        self.pace.rate
    }

    pub fn is_ramping(&self) -> bool {
        self.limit.ramp.is_some()
    }

    /// The mean time of recent successes, and the time at which callers give up.
    pub fn latency(&self) -> (Option<Seconds>, Option<Seconds>) {
        (self.limit.latency.mean, self.limit.latency.timeout())
    }

    /// A success that takes longer than this is news by itself.
    pub fn longest_success(&self) -> Seconds {
        self.limit.latency.longest_success
    }

    /// How long a probe must run to have passed.
    pub fn long_enough(&self) -> Seconds {
        self.limit.long_enough()
    }

    /// How long the ramp should take to make room for so many calls.
    pub fn ramp_time(&self, calls: f64) -> Seconds {
        let steps = (calls / self.limit().unwrap_or(calls)).log(limit::RAMP_GROWTH).ceil().max(1.0);
        steps * self.limit.latency.mean.unwrap_or(0.0).min(self.long_enough())
    }

    /// Whether the dependency throttles every call, and has for a while.
    pub fn is_starved(&self, seen: &Seen) -> bool {
        self.pace.is_starved(seen)
    }

    /// Whether a call that failed after `took` was lost, and so is no sign of an outage: it outlasted
    /// every success, and one that began after it has been answered.
    pub fn was_lost(&self, took: Seconds, seen: &Seen) -> bool {
        took > self.longest_success() && seen.now - took < self.answered
    }

    /// While the circuit is open: the least time from a probe that hangs to the next.
    pub fn probe_gap(&self, now: Seconds) -> Seconds {
        self.limit.probe_gap(now)
    }

    /// While the circuit is open: the time before which there should be no probe.
    pub fn rest_until(&self) -> Option<Seconds> {
        self.limit.outage.map(|(_, until)| until)
    }

    /// The time from which a success could change something. It is within a second, so that quick
    /// calls end a long round early, and no sum of successes overflows.
    pub fn due(&self, now: Seconds) -> Seconds {
        let soonest = if self.limit().is_some() { now } else { now + 0.01 };
        self.limit.due().max(soonest).min(now + 1.0)
    }
}
