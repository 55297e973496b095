//! Clients that make each call through a real breaker and real limits, on a manual clock.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use indicatif::ProgressBar;
use tripword::raw::{Decision, Patience, Progress, Refusal, Ticket, Wait, Waiting};
use tripword::{Attempt, Breaker, ManualClock, Outcome, State, Value};

use super::dependency::{Call, Caller, Dependency};
use super::protection::{Protection, limit};
use super::record::{Run, States};
use super::scenario::{NEVER, SECOND, Scenario, Time, from_duration, from_seconds, to_seconds};

/// Changes of state that fall in the same one of this many parts of the run are kept as one.
const MOST_CHANGES: Time = 1000;

/// Events of the same instant happen in this order. So a second's row has the answers given at its
/// very end, and a call made then belongs to the next.
#[derive(Clone, Copy)]
enum Event {
    Answer,
    Timeout,
    QueueTimeout,
    Second,
    TroubleBegins,
    OutageBegins,
    Retry,
    Arrival,
}

struct Replica {
    breaker: Breaker,
    queue: VecDeque<(Box<Waiting>, Caller)>,
    /// As last seen.
    state: State,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    arrived: u64,
    retried: u64,
    completed: u64,
    failed: u64,
    rejected: u64,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    has_breaker: bool,
    clock: ManualClock,
    now: Time,
    /// For arrivals alone, so that they are the same with and without protection.
    random: Rng,
    replicas: Vec<Replica>,
    dependency: Dependency<'a>,
    pending: u64,
    pending_timeout: Time,
    /// When to ask a replica's limits again about a call that is waiting.
    queue_timeouts: VecDeque<(Time, u16)>,
    retries: VecDeque<(Time, Caller)>,
    next_arrival: Time,
    trouble_begins: Time,
    trouble_ends: Time,
    outage_begins: Time,
    backlog_before_trouble: u64,
    peak_backlog: u64,
    states: States,
    totals: Totals,
    totals_at_last_row: Totals,
    run: Run,
}

pub fn run(scenario: &Scenario, protection: &Protection, progress: &ProgressBar) -> Result<Run> {
    let mut simulation = Simulation::new(scenario, protection)?;
    (0..scenario.backlog).for_each(|_| simulation.arrive());
    simulation.schedule_arrival();
    let mut events = 0_u16;
    while simulation.run.backlog.len() <= scenario.seconds as usize {
        simulation.step();
        events = events.wrapping_add(1);
        if events == 0 {
            progress.set_position(simulation.now);
        }
    }
    Ok(simulation.finish())
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario, protection: &Protection) -> Result<Self> {
        let (clock, mut random) =
            (ManualClock::with_seed(scenario.seed), Rng::with_seed(scenario.seed));
        let replica = |breaker| Replica { breaker, queue: VecDeque::new(), state: State::Closed };
        let replicas = (0..scenario.replicas).map(|_| protection.guard(&clock).map(replica));
        let replicas = replicas.collect::<Result<Vec<_>>>()?;
        let limits = replicas[0].breaker.limits();
        let pending_timeout = match limits.map(|limits| limit(limits, "pending_timeout")) {
            Some(Value::Duration(timeout)) => from_duration(timeout),
            _ => 0,
        };
        let trouble = scenario.trouble().unwrap_or(NEVER..NEVER);
        Ok(Self {
            scenario,
            has_breaker: protection.policy.is_some(),
            clock,
            now: 0,
            dependency: Dependency::new(scenario, random.fork()),
            random,
            replicas,
            pending: 0,
            pending_timeout,
            queue_timeouts: VecDeque::new(),
            retries: VecDeque::new(),
            next_arrival: 0,
            trouble_begins: trouble.start,
            trouble_ends: trouble.end,
            outage_begins: scenario.outage.as_ref().map_or(NEVER, |outage| outage.start),
            backlog_before_trouble: 0,
            peak_backlog: 0,
            states: States { closed: scenario.replicas, ..States::default() },
            totals: Totals::default(),
            totals_at_last_row: Totals::default(),
            run: Run::default(),
        })
    }

    fn step(&mut self) {
        let due = [
            (self.dependency.next_answer, Event::Answer),
            (self.dependency.next_timeout(), Event::Timeout),
            (self.queue_timeouts.front().map_or(NEVER, |first| first.0), Event::QueueTimeout),
            (self.run.backlog.len() as Time * SECOND, Event::Second),
            (self.trouble_begins, Event::TroubleBegins),
            (self.outage_begins, Event::OutageBegins),
            (self.retries.front().map_or(NEVER, |first| first.0), Event::Retry),
            (self.next_arrival, Event::Arrival),
        ];
        let (time, event) = due.into_iter().min_by_key(|(time, _)| *time).expect("it is not empty");
        self.clock.advance(Duration::from_nanos(time / 1000 - self.now / 1000));
        self.now = time;
        match event {
            Event::Answer => {
                if let Some((call, went_well)) = self.dependency.answer(time) {
                    self.end(call, went_well);
                }
            }
            Event::Timeout => {
                if let Some(call) = self.dependency.time_out() {
                    self.end(call, false);
                }
            }
            Event::QueueTimeout => {
                if let Some((_, replica)) = self.queue_timeouts.pop_front() {
                    self.move_queue(replica);
                }
            }
            Event::Second => self.add_row(),
            Event::TroubleBegins => {
                (self.backlog_before_trouble, self.trouble_begins) = (self.backlog(), NEVER);
            }
            Event::OutageBegins => {
                self.outage_begins = NEVER;
                self.dependency.die(time);
            }
            Event::Retry => {
                if let Some((_, caller)) = self.retries.pop_front() {
                    self.totals.retried += 1;
                    self.attempt(caller);
                }
            }
            Event::Arrival => {
                self.arrive();
                self.schedule_arrival();
            }
        }
    }

    fn schedule_arrival(&mut self) {
        let Scenario { arrivals, random, backlog, .. } = *self.scenario;
        self.next_arrival = if random || arrivals == 0.0 {
            self.now.saturating_add(from_seconds(self.scenario.gap(arrivals, &mut self.random)))
        } else {
            // Not from the last one, so that no rounding moves a call into the second before.
            from_seconds((self.totals.arrived - u64::from(backlog)) as f64 / arrivals)
        };
    }

    fn arrive(&mut self) {
        self.totals.arrived += 1;
        let replica = self.random.u16(..self.scenario.replicas);
        self.attempt(Caller { replica, failures: 0 });
    }

    fn attempt(&mut self, caller: Caller) {
        self.move_queue(caller.replica);
        let replica = &mut self.replicas[usize::from(caller.replica)];
        let attempt = Attempt::new().retry(caller.failures > 0);
        match replica.breaker.raw().admit(&attempt, Patience::Full, &|| 0) {
            Decision::Admitted(ticket) => self.proceed(caller, Ok(ticket)),
            Decision::Refused(refusal) => self.proceed(caller, Err(refusal)),
            Decision::Waiting(waiting) => {
                replica.queue.push_back((waiting, caller));
                self.pending += 1;
                self.queue_timeouts.push_back((self.now + self.pending_timeout, caller.replica));
            }
        }
        self.peak_backlog = self.peak_backlog.max(self.backlog());
        self.observe(caller.replica);
    }

    /// Collects the answers that the limits have for those at the front of the queue.
    fn move_queue(&mut self, replica: u16) {
        while let Some((waiting, caller)) = self.replicas[usize::from(replica)].queue.front_mut()
            && let Progress::Done(decision) = waiting.poll(Waker::noop())
        {
            let caller = *caller;
            self.replicas[usize::from(replica)].queue.pop_front();
            self.pending -= 1;
            self.proceed(caller, decision);
        }
    }

    fn proceed(&mut self, caller: Caller, decision: Result<Ticket, Refusal>) {
        match decision {
            Ok(ticket) => {
                let core = self.replicas[usize::from(caller.replica)].breaker.raw();
                let timeout = core.time_left(ticket).into_iter().chain(self.scenario.timeout).min();
                let deadline = timeout.map_or(NEVER, |timeout| self.now + from_duration(timeout));
                self.dependency.send(Call { caller, ticket, deadline }, self.now);
            }
            Err(refusal) => {
                self.totals.rejected += 1;
                let summary = &mut self.run.summary;
                *summary.rejected_by_reason.entry(refusal.reason().as_str()).or_default() += 1;
                if let Some(resource) = refusal.resource() {
                    *summary.overloaded_by_resource.entry(resource.as_str()).or_default() += 1;
                }
            }
        }
    }

    fn end(&mut self, Call { caller, ticket, .. }: Call, went_well: bool) {
        let outcome = if went_well { Outcome::Success } else { Outcome::Failure };
        self.replicas[usize::from(caller.replica)].breaker.raw().finish(ticket, &outcome.into());
        self.move_queue(caller.replica);
        self.observe(caller.replica);
        if went_well {
            self.totals.completed += 1;
            self.note_recovery();
        } else {
            self.totals.failed += 1;
            if caller.failures < self.scenario.retries {
                let at = self.now + from_duration(self.scenario.retry_delay);
                self.retries.push_back((at, Caller { failures: caller.failures + 1, ..caller }));
            }
        }
    }

    fn backlog(&self) -> u64 {
        self.pending + self.dependency.backlog()
    }

    fn note_recovery(&mut self) {
        if self.now > self.trouble_ends
            && self.states.closed == self.scenario.replicas
            && self.backlog() <= self.backlog_before_trouble
        {
            self.run.summary.time_to_recover = Some(to_seconds(self.now - self.trouble_ends));
            self.trouble_ends = NEVER;
        }
    }

    /// Notes a change in the replica's state.
    fn observe(&mut self, replica: u16) {
        let replica = &mut self.replicas[usize::from(replica)];
        let new = replica.breaker.state();
        let old = std::mem::replace(&mut replica.state, new);
        if old == new {
            return;
        }
        *self.states.count_of(old) -= 1;
        *self.states.count_of(new) += 1;
        let since = self.scenario.trouble().map_or(0, |trouble| trouble.start);
        if new == State::Open && self.now >= since {
            self.run.summary.time_to_open.get_or_insert(to_seconds(self.now - since));
        }
        let grain = self.scenario.end() / MOST_CHANGES;
        let at = (self.now / grain * grain) as f64 / SECOND as f64;
        self.run.changes.pop_if(|last| last.0 == at);
        self.run.changes.push((at, self.states));
    }

    fn add_row(&mut self) {
        let (now, before) = (self.totals, self.totals_at_last_row);
        self.totals_at_last_row = now;
        self.run.backlog.push(self.backlog().into());
        self.run.arrived.push((now.arrived - before.arrived).into());
        self.run.retried.push((now.retried - before.retried).into());
        self.run.completed.push((now.completed - before.completed).into());
        self.run.failed.push((now.failed - before.failed).into());
        self.run.rejected.push((now.rejected - before.rejected).into());
        if self.has_breaker {
            (0..self.scenario.replicas).for_each(|replica| self.observe(replica));
            self.run.states.push(self.states);
        }
    }

    fn finish(mut self) -> Run {
        let summary = &mut self.run.summary;
        summary.arrived = self.totals.arrived.into();
        summary.retried = self.totals.retried.into();
        summary.completed = self.totals.completed.into();
        summary.failed = self.totals.failed.into();
        summary.rejected = self.totals.rejected.into();
        summary.wasted = self.dependency.wasted;
        summary.timed_out = self.dependency.timed_out;
        summary.peak_backlog = self.peak_backlog.into();
        self.run
    }
}

impl States {
    fn count_of(&mut self, state: State) -> &mut u16 {
        match state {
            State::Open => &mut self.open,
            State::HalfOpen => &mut self.half_open,
            _ => &mut self.closed,
        }
    }
}
