//! Workers behind one queue, who also serve the calls whose clients have left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fastrand::Rng;
use tripword::raw::Ticket;

use super::scenario::Scenario;
use super::trouble::Conditions;
use super::units::{MILLISECOND, NEVER, SECOND, Time, from_seconds};

/// How long a client with no timeout takes to find that no answer will come.
const DEAD_AIR: Time = SECOND;
/// How long a refusal or a 429 takes, unless answers are quicker still.
const REFUSAL: Time = MILLISECOND;

/// Who makes a call, and how often it has failed before.
#[derive(Clone, Copy)]
pub struct Caller {
    pub replica: u16,
    pub failures: u8,
    /// Seeds the call's size and fate, so that they are the same whatever protects it.
    pub luck: u64,
}

pub struct Call {
    pub caller: Caller,
    /// None if nothing protects it.
    pub ticket: Option<Ticket>,
    pub sent: Time,
    pub deadline: Time,
}

/// What a call's client learns.
#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    Good,
    Failed,
    Throttled,
}

/// Calls that a better informed client would not have sent.
#[derive(Clone, Copy, Default)]
pub struct Waste {
    pub on_the_dead: u64,
    pub timed_out: u64,
    pub over_quota: u64,
}

/// All calls have the same timeout, so every list of them is in the order of their deadlines.
pub struct Dependency<'a> {
    scenario: &'a Scenario,
    pub conditions: Conditions,
    /// A worker's time for an ordinary call, in seconds.
    latency: f64,
    /// The calls that were let into the queue, and their replies. None is one that has ended.
    accepted: VecDeque<Option<(Call, Reply)>>,
    /// The number of the first of those.
    first: u64,
    /// The sizes of the latest accepted calls, which no worker has started.
    queue: VecDeque<f64>,
    /// When each busy worker is done, and with which call.
    workers: BinaryHeap<Reverse<(Time, u64)>>,
    /// Calls that get no answer.
    lost: VecDeque<Call>,
    /// Calls that were turned away. Their deadline is when the client hears of it.
    refused: VecDeque<(Call, Reply)>,
    /// The part of the quota's burst that was used up, and when.
    spent: (f64, Time),
    pub waste: Waste,
}

impl<'a> Dependency<'a> {
    pub fn new(scenario: &'a Scenario, conditions: Conditions) -> Self {
        Self {
            scenario,
            conditions,
            latency: f64::from(scenario.workers) / scenario.service(),
            accepted: VecDeque::new(),
            first: 0,
            queue: VecDeque::new(),
            workers: BinaryHeap::new(),
            lost: VecDeque::new(),
            refused: VecDeque::new(),
            spent: (0.0, 0),
            waste: Waste::default(),
        }
    }

    pub fn backlog(&self) -> u64 {
        (self.queue.len() + self.workers.len() + self.lost.len() + self.refused.len()) as u64
    }

    /// Whether a client that could see the queue would send another call.
    ///
    /// It lets the queue grow just enough to keep the workers busy, and never so far that the wait
    /// takes half of the time that a call has to spare, or that it slows the workers noticeably.
    pub fn is_worth_calling(&self) -> bool {
        let Conditions { slowdown, surge, losses, thrashing, .. } = self.conditions;
        let workers = f64::from(self.scenario.workers);
        let latency = self.latency * self.scenario.mean_size() * slowdown;
        let load = self.scenario.arrivals * surge * (1.0 - losses) * latency / workers;
        let timeout = self.scenario.timeout.unwrap_or(NEVER) as f64 / SECOND as f64;
        let place = self.queue.len() as f64 + 1.0;
        // Under a load above 1, a queue of n leaves a worker idle load^-n of the time.
        let is_needed = || load.powf(place - 1.0) < 100.0;
        let is_harmless =
            place * latency / workers <= (timeout - latency) / 2.0 && place <= thrashing / 20.0;
        self.has_idle_worker() || is_harmless && is_needed()
    }

    fn has_idle_worker(&self) -> bool {
        self.workers.len() < self.scenario.workers as usize
    }

    pub fn send(&mut self, call: Call) {
        let Conditions { is_dead, is_refusing, losses, stray_429s, errors, .. } = self.conditions;
        let (now, mut luck) = (call.sent, Rng::with_seed(call.caller.luck));
        self.waste.on_the_dead += u64::from(is_dead || is_refusing);
        if is_refusing {
            self.refuse(call, Reply::Failed);
        } else if is_dead || luck.f64() < losses {
            self.lose(call, now);
        } else if luck.f64() < stray_429s {
            self.refuse(call, Reply::Throttled);
        } else if !self.spend_quota(now) {
            self.waste.over_quota += 1;
            self.refuse(call, Reply::Throttled);
        } else {
            let reply = if luck.f64() < errors { Reply::Failed } else { Reply::Good };
            self.accepted.push_back(Some((call, reply)));
            self.queue.push_back(self.scenario.size(&mut luck));
            self.start_next(now);
        }
    }

    fn refuse(&mut self, call: Call, reply: Reply) {
        let deadline = call.deadline.min(call.sent + REFUSAL.min(from_seconds(self.latency)));
        self.refused.push_back((Call { deadline, ..call }, reply));
    }

    fn lose(&mut self, call: Call, now: Time) {
        let deadline = if call.deadline == NEVER { now + DEAD_AIR } else { call.deadline };
        self.lost.push_back(Call { deadline, ..call });
    }

    /// A quota allows a burst of one second's calls, and of one call at least.
    fn spend_quota(&mut self, now: Time) -> bool {
        let (quota, (spent, at)) = (self.conditions.quota, self.spent);
        if quota.is_infinite() {
            return true;
        }
        let burst = quota.max(1.0);
        let spent = (spent.min(burst) - quota * (now - at) as f64 / SECOND as f64).max(0.0);
        let is_allowed = quota > 0.0 && spent + 1.0 <= burst;
        self.spent = (spent + f64::from(is_allowed), now);
        is_allowed
    }

    fn start_next(&mut self, now: Time) {
        let number = self.first + self.accepted.len() as u64 - self.queue.len() as u64;
        if self.has_idle_worker()
            && let Some(size) = self.queue.pop_front()
        {
            let Conditions { slowdown, thrashing, .. } = self.conditions;
            let drag = slowdown * (1.0 + self.queue.len() as f64 / thrashing);
            let done = now.saturating_add(from_seconds(self.latency * drag * size));
            self.workers.push(Reverse((done, number)));
        }
    }

    /// An outage begins, and all that was queued goes unanswered.
    pub fn die(&mut self, now: Time) {
        self.queue.clear();
        self.workers.clear();
        for (call, _) in std::mem::take(&mut self.accepted).into_iter().flatten() {
            self.waste.on_the_dead += 1;
            self.lose(call, now);
        }
        self.lost.make_contiguous().sort_by_key(|call| call.deadline);
    }

    pub fn next_answer(&self) -> Time {
        self.workers.peek().map_or(NEVER, |Reverse((done, _))| *done)
    }

    /// A worker is done. Gives its call, if the client still waits.
    pub fn answer(&mut self) -> Option<(Call, Reply)> {
        let Reverse((now, number)) = self.workers.pop()?;
        self.start_next(now);
        self.take(number)
    }

    fn take(&mut self, number: u64) -> Option<(Call, Reply)> {
        let call = self.accepted[number.checked_sub(self.first)? as usize].take();
        while self.accepted.pop_front_if(|call| call.is_none()).is_some() {
            self.first += 1;
        }
        call
    }

    fn deadlines(&self) -> [Time; 3] {
        let deadline = |call: Option<&Call>| call.map_or(NEVER, |call| call.deadline);
        [
            deadline(self.refused.front().map(|(call, _)| call)),
            deadline(self.lost.front()),
            deadline(self.accepted.front().and_then(Option::as_ref).map(|(call, _)| call)),
        ]
    }

    pub fn next_failure(&self) -> Time {
        let [refused, lost, accepted] = self.deadlines();
        refused.min(lost).min(accepted)
    }

    /// The next call to end without a worker's answer.
    pub fn fail(&mut self) -> Option<(Call, Reply)> {
        let [refused, lost, accepted] = self.deadlines();
        if refused <= lost.min(accepted) {
            self.refused.pop_front()
        } else if lost <= accepted {
            self.lost.pop_front().map(|call| (call, Reply::Failed))
        } else {
            self.waste.timed_out += 1;
            self.take(self.first).map(|(call, _)| (call, Reply::Failed))
        }
    }
}
