//! A server that answers one call after another, in order, unless it is dead.

use std::collections::VecDeque;

use fastrand::Rng;
use tripword::raw::Ticket;

use super::scenario::{NEVER, SECOND, Scenario, Time, from_seconds};

/// How long a client with no timeout takes to find that the dependency is dead.
const DEAD_AIR: Time = SECOND;

/// Who makes a call, and how often it has failed before.
#[derive(Clone, Copy)]
pub struct Caller {
    pub replica: u16,
    pub failures: u8,
}

pub struct Call {
    pub caller: Caller,
    pub ticket: Ticket,
    pub deadline: Time,
}

/// All calls have the same timeout, so both queues are in the order of their deadlines.
pub struct Dependency<'a> {
    scenario: &'a Scenario,
    random: Rng,
    /// Calls whose clients gave up. They are ahead of `waiting`, and still take their time.
    orphans: u64,
    waiting: VecDeque<Call>,
    /// Calls that the outage swallowed.
    lost: VecDeque<Call>,
    pub next_answer: Time,
    pub wasted: u64,
    pub timed_out: u64,
}

impl<'a> Dependency<'a> {
    pub fn new(scenario: &'a Scenario, random: Rng) -> Self {
        let (waiting, lost) = Default::default();
        Self {
            scenario,
            random,
            orphans: 0,
            waiting,
            lost,
            next_answer: NEVER,
            wasted: 0,
            timed_out: 0,
        }
    }

    pub fn backlog(&self) -> u64 {
        self.orphans + (self.waiting.len() + self.lost.len()) as u64
    }

    pub fn send(&mut self, call: Call, now: Time) {
        if self.scenario.outage.as_ref().is_some_and(|outage| outage.contains(&now)) {
            return self.lose(call, now);
        }
        self.waiting.push_back(call);
        if self.orphans == 0 && self.waiting.len() == 1 {
            self.start_next(now);
        }
    }

    fn lose(&mut self, call: Call, now: Time) {
        let deadline = if call.deadline == NEVER { now + DEAD_AIR } else { call.deadline };
        self.lost.push_back(Call { deadline, ..call });
        self.wasted += 1;
    }

    fn start_next(&mut self, now: Time) {
        let Scenario { service, slowdown, slowdown_factor, .. } = self.scenario;
        let is_slow = slowdown.as_ref().is_some_and(|slowdown| slowdown.contains(&now));
        let rate = if is_slow { service / slowdown_factor } else { *service };
        self.next_answer =
            now.saturating_add(from_seconds(self.scenario.gap(rate, &mut self.random)));
    }

    /// The outage begins, and all that was queued goes unanswered.
    pub fn die(&mut self, now: Time) {
        (self.orphans, self.next_answer) = (0, NEVER);
        for call in std::mem::take(&mut self.waiting) {
            self.lose(call, now);
        }
    }

    /// Answers the first call. If its client still waits, gives it, and whether it went well.
    pub fn answer(&mut self, now: Time) -> Option<(Call, bool)> {
        let call = if self.orphans == 0 { self.waiting.pop_front() } else { None };
        self.orphans = self.orphans.saturating_sub(1);
        self.next_answer = NEVER;
        if self.orphans > 0 || !self.waiting.is_empty() {
            self.start_next(now);
        }
        call.map(|call| (call, self.random.f64() >= self.scenario.error_rate))
    }

    pub fn next_timeout(&self) -> Time {
        first_deadline(&self.waiting).min(first_deadline(&self.lost))
    }

    /// The call whose client gives up next.
    pub fn time_out(&mut self) -> Option<Call> {
        if first_deadline(&self.lost) <= first_deadline(&self.waiting) {
            return self.lost.pop_front();
        }
        self.orphans += 1;
        self.timed_out += 1;
        self.waiting.pop_front()
    }
}

fn first_deadline(calls: &VecDeque<Call>) -> Time {
    calls.front().map_or(NEVER, |call| call.deadline)
}
