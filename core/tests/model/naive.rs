//! The protocol, written plainly: lists where the core has counters, and no packing or shortcuts.

use std::collections::BTreeMap;

use tripword::{Cause, Outcome, Reason, State};

use crate::keys::{Keys, Window};

const DAY: u64 = 24 * 60 * 60 * 1000;

#[derive(Clone)]
pub struct Call {
    id: u64,
    /// `None` if its result can change no state.
    period: Option<u64>,
    pub lease_end: Option<u64>,
    /// Its start, if calls were being timed then.
    pub started: Option<u64>,
}

#[derive(Clone, Copy)]
enum Stall {
    None,
    /// The time of the first abandoned call since the last success.
    Began(u64),
    /// The time of the last that counted as a failure.
    Counted(u64),
}

pub struct Model {
    pub keys: Keys,
    pub now: u64,
    pub stored: State,
    pub streak: u64,
    /// The end of the cool-down. The test adds the jitter, once it has checked its range.
    pub until: u64,
    pub failed_rounds: u8,
    pub succeeded: u64,
    pub tallies: BTreeMap<&'static str, u64>,
    pub events: Vec<(State, State, Cause)>,
    period: u64,
    calls: u64,
    slots: Vec<u64>,
    leases_end: u64,
    stall: Stall,
    /// Calls under `call_timeout` that have not been counted, with their deadlines.
    deadlines: Vec<(u64, Call)>,
    counted_as_hung: Vec<u64>,
    /// The time of each outcome, and whether it failed.
    outcomes: Vec<(u64, bool)>,
}

impl Model {
    pub fn new() -> Self {
        Self {
            keys: Keys::default(),
            now: 0,
            stored: State::Closed,
            streak: 0,
            until: 0,
            failed_rounds: 0,
            succeeded: 0,
            tallies: BTreeMap::new(),
            events: Vec::new(),
            period: 0,
            calls: 0,
            slots: Vec::new(),
            leases_end: 0,
            stall: Stall::None,
            deadlines: Vec::new(),
            counted_as_hung: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        match self.stored {
            State::Open if self.now >= self.until => State::HalfOpen,
            stored => stored,
        }
    }

    pub fn in_flight(&self) -> u64 {
        self.slots.len() as u64
    }

    pub fn advance(&mut self, millis: u64) {
        self.now += millis;
        if self.now >= self.leases_end {
            self.slots.clear();
        }
    }

    pub fn update(&mut self, keys: Keys) {
        let before = self.window_shape();
        self.keys = keys;
        if self.window_shape() != before {
            self.outcomes.clear();
        }
    }

    pub fn command(&mut self, state: State) {
        if state == State::Closed {
            self.stall = Stall::None;
        }
        self.begin_period(state, Cause::Manual);
    }

    /// The calls that the next caller counts as hung. One who is turned away well before the end of
    /// a cool-down does not look.
    pub fn overdue(&self) -> Vec<Call> {
        let cooling = self.stored == State::Open && self.until > self.now + 20;
        let looks = self.keys.get("call_timeout").is_some()
            && (!cooling || self.keys.get("dry_run") == Some(1.0));
        let overdue = self.deadlines.iter().filter(|(deadline, _)| looks && *deadline <= self.now);
        overdue.map(|(_, call)| call.clone()).collect()
    }

    pub fn admit(&mut self) -> Result<Call, Reason> {
        for call in self.overdue() {
            self.end(call.clone(), Outcome::Failure);
            self.counted_as_hung.push(call.id);
        }
        let call = self.decide()?;
        let deadline = self.keys.whole("call_timeout").map(|timeout| self.now + timeout);
        self.deadlines.extend(deadline.map(|deadline| (deadline, call.clone())));
        Ok(call)
    }

    fn decide(&mut self) -> Result<Call, Reason> {
        self.calls += 1;
        let started = self.keys.too_slow().map(|_| self.now);
        let mut call = Call { id: self.calls, period: None, lease_end: None, started };
        if let Some(reason) = self.refusal() {
            self.tally("rejected");
            if reason == Reason::ForcedOpen || self.keys.get("dry_run") != Some(1.0) {
                return Err(reason);
            }
            self.tally("let_through");
            return Ok(call);
        }
        self.tally("admitted");
        if self.state() == State::HalfOpen {
            self.change(State::HalfOpen, Cause::CoolDownElapsed);
            let end = self.now + self.keys.probe_lease();
            self.leases_end = if self.slots.is_empty() { end } else { end.max(self.leases_end) };
            self.slots.push(call.id);
            call.lease_end = Some(end);
        }
        call.period = (self.stored != State::ForcedClosed).then_some(self.period);
        Ok(call)
    }

    fn refusal(&self) -> Option<Reason> {
        let (probes, in_flight) = (self.keys.probes(), self.in_flight());
        let has_room =
            in_flight < probes && self.succeeded + in_flight < probes.max(self.keys.close_after());
        match self.state() {
            State::Open => Some(Reason::Open),
            State::ForcedOpen => Some(Reason::ForcedOpen),
            State::HalfOpen if !has_room && in_flight > 0 => Some(Reason::Probing),
            _ => None,
        }
    }

    pub fn end(&mut self, call: Call, outcome: Outcome) {
        if self.counted_as_hung.contains(&call.id) {
            return;
        }
        self.deadlines.retain(|(_, other)| other.id != call.id);
        let outcome = self.judge(&call, outcome);
        self.tally(match outcome {
            Outcome::Success => "successes",
            Outcome::Ignored => "ignored",
            Outcome::Abandoned => "abandoned",
            _ => "failures",
        });
        match call.lease_end {
            _ if call.period != Some(self.period) => {}
            Some(lease_end) => self.end_probe(call.id, lease_end, outcome),
            None if matches!(outcome, Outcome::Ignored | Outcome::Abandoned) => {}
            None => self.count(outcome),
        }
    }

    fn judge(&mut self, call: &Call, outcome: Outcome) -> Outcome {
        let taken = call.started.map(|started| self.now - started);
        let took = |limit: Option<u64>| limit.is_some() && taken >= limit;
        match outcome {
            Outcome::Success if took(self.keys.too_slow()) => return Outcome::Failure,
            Outcome::Success => self.stall = Stall::None,
            Outcome::Abandoned if self.stalled() || took(self.keys.whole("call_timeout")) => {
                return Outcome::Failure;
            }
            _ => {}
        }
        outcome
    }

    fn stalled(&mut self) -> bool {
        let Some(stall_after) = self.keys.stall_after() else { return false };
        let stalled = match self.stall {
            Stall::None => {
                self.stall = Stall::Began(self.now);
                false
            }
            Stall::Began(at) => self.now - at >= stall_after,
            Stall::Counted(at) => (self.now - at) * 5 >= stall_after,
        };
        if stalled {
            self.stall = Stall::Counted(self.now);
        }
        stalled
    }

    fn end_probe(&mut self, id: u64, lease_end: u64, outcome: Outcome) {
        if self.now < lease_end {
            self.slots.retain(|&holder| holder != id);
        }
        if outcome == Outcome::Success {
            self.succeeded += 1;
            if self.succeeded >= self.keys.close_after() {
                self.begin_period(State::Closed, Cause::ProbesSucceeded);
            }
        } else if outcome.is_failure() {
            self.open(Cause::ProbeFailed, (self.failed_rounds + 1).min(15), outcome);
        }
    }

    fn count(&mut self, outcome: Outcome) {
        let failed = outcome.is_failure();
        self.streak = if failed { self.streak + 1 } else { 0 };
        if self.window_shape().is_some_and(|(_, needs_successes)| failed || needs_successes) {
            self.outcomes.push((self.now, failed));
        }
        let (keys, (calls, failures)) = (&self.keys, self.window());
        let rate_met = |rate| match calls >= keys.min_calls() {
            true => failures as f64 / calls as f64 >= rate,
            false => self.streak >= keys.min_calls(),
        };
        let cause = if keys.consecutive_failures().is_some_and(|limit| self.streak >= limit) {
            Cause::ConsecutiveFailures
        } else if failed && keys.whole("failure_count").is_some_and(|limit| failures >= limit) {
            Cause::FailureCount
        } else if keys.get("failure_rate").is_some_and(rate_met) {
            Cause::FailureRate
        } else {
            return;
        };
        self.open(cause, 0, outcome);
    }

    /// The window's size, and whether it needs successes.
    fn window_shape(&self) -> Option<(Window, bool)> {
        let window = self.keys.window();
        let needs_successes =
            matches!(window, Window::Calls(_)) || self.keys.get("failure_rate").is_some();
        self.keys.has_window_rule().then_some((window, needs_successes))
    }

    /// The calls in the window, and the failures among them.
    pub fn window(&self) -> (u64, u64) {
        let window = self.keys.window();
        let inside =
            (0..).zip(self.outcomes.iter().rev()).take_while(|&(age, &(at, _))| match window {
                Window::Calls(size) => age < size,
                Window::Millis(length) => self.now * 10 / length - at * 10 / length <= 10,
            });
        inside.fold((0, 0), |(calls, failures), (_, &(_, failed))| {
            (calls + 1, failures + u64::from(failed))
        })
    }

    fn open(&mut self, cause: Cause, failed_rounds: u8, outcome: Outcome) {
        self.begin_period(State::Open, cause);
        self.failed_rounds = failed_rounds;
        let longest = self.keys.whole("max_cool_down").unwrap_or(0).max(self.keys.cool_down());
        let mut length = (self.keys.cool_down() << failed_rounds).min(longest);
        if let Outcome::RetryAfter(asked) = outcome {
            let cap = self.keys.whole("max_retry_after").unwrap_or(600_000);
            length = length.max(cap.min(asked.as_millis() as u64));
        }
        self.until = self.now + length.min(DAY);
    }

    /// The most that jitter may add to the cool-down that has just begun.
    pub fn most_jitter(&self) -> u64 {
        let length = self.until - self.now;
        ((length as f64 * self.keys.get("jitter").unwrap_or(0.0)) as u64).min(DAY - length)
    }

    fn begin_period(&mut self, state: State, cause: Cause) {
        self.change(state, cause);
        self.period += 1;
        (self.streak, self.succeeded, self.failed_rounds) = (0, 0, 0);
        self.slots.clear();
        self.outcomes.clear();
    }

    fn change(&mut self, state: State, cause: Cause) {
        if state != self.stored {
            self.events.push((self.stored, state, cause));
            self.stored = state;
        }
    }

    fn tally(&mut self, name: &'static str) {
        *self.tallies.entry(name).or_default() += 1;
    }
}
