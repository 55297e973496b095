//! Clients that make each call through a real breaker and real limits, on a manual clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use indicatif::ProgressBar;
use tripword::raw::{Decision, Patience, Progress, Refusal, Ticket};
use tripword::{Attempt, Breaker, ManualClock, Outcome, Reason, State};

use super::arrivals::Arrivals;
use super::dependency::{Call, Caller, Dependency, Reply};
use super::protection::Protection;
use super::record::{Counts, Learned, Run, States};
use super::scenario::Scenario;
use super::trouble::{Conditions, Trouble};
use super::units::{MICROSECOND, NEVER, SECOND, Time, from_duration, to_seconds};
use super::waiters::Waiters;

/// Changes of state that fall in the same one of this many parts of the run are kept as one.
const MOST_CHANGES: Time = 1000;

/// What decides whether a call is sent.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    Nothing,
    Protection(&'a Protection),
    /// A view of the dependency's queue, which no real client has. It shows what is achievable.
    Insight,
}

/// Events of the same instant happen in this order. So a second's row has the answers given at its
/// very end, and a call made then belongs to the next.
#[derive(Clone, Copy)]
enum Event {
    Answer,
    Failure,
    Poll,
    Second,
    Change,
    Retry,
    Arrival,
}

struct Replica {
    breaker: Breaker,
    queue: Waiters<Caller>,
    /// When the first of the queue wants to be asked again.
    next_poll: Time,
    /// As last seen.
    state: State,
    /// Whether what it has learned may differ from nothing.
    is_learning: bool,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    guard: Guard<'a>,
    troubles: Vec<Trouble>,
    troubled: Option<Range<Time>>,
    scored_rows: Range<usize>,
    clock: ManualClock,
    now: Time,
    arrivals: Arrivals<'a>,
    /// Empty without protection.
    replicas: Vec<Replica>,
    dependency: Dependency<'a>,
    pending: u64,
    polls: BinaryHeap<Reverse<(Time, u16)>>,
    retries: VecDeque<(Time, Caller)>,
    next_change: Time,
    backlog_before_trouble: u64,
    peak_backlog: u64,
    states: States,
    /// Since the last row.
    counts: Counts,
    run: Run,
}

/// Runs the same calls under each protection, and scores the runs against the best of them and of
/// a client with insight.
pub fn compete(
    scenario: &Scenario,
    protections: &[Protection],
    progress: &ProgressBar,
) -> Result<Vec<Run>> {
    let scored = scenario.scored_rows();
    let simulate = |guard, rows, label| {
        progress.reset();
        progress.set_message(label);
        run(scenario, guard, rows, progress)
    };
    let rows = scenario.seconds as usize + 1;
    let runs = protections.iter().map(|protection| match protection.is_none() {
        true => simulate(Guard::Nothing, rows, "without protection"),
        false => simulate(Guard::Protection(protection), rows, "with protection"),
    });
    let mut runs = runs.collect::<Result<Vec<_>>>()?;
    let informed = simulate(Guard::Insight, scored.end, "the achievable")?;
    let achievable = runs.iter().map(Run::good).fold(informed.good(), u64::max);
    runs.iter_mut().for_each(|run| run.score(scored.clone(), achievable));
    Ok(runs)
}

/// Simulates until there are this many `rows`.
pub fn run(scenario: &Scenario, guard: Guard, rows: usize, progress: &ProgressBar) -> Result<Run> {
    let mut simulation = Simulation::new(scenario, guard)?;
    (0..scenario.backlog).for_each(|_| simulation.arrive());
    let mut events = 0_u16;
    while simulation.run.backlog.len() < rows {
        simulation.step();
        events = events.wrapping_add(1);
        if events == 0 {
            progress.set_position(simulation.now);
        }
    }
    simulation.run.sum_up(simulation.peak_backlog);
    Ok(simulation.run)
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario, guard: Guard<'a>) -> Result<Self> {
        let clock = ManualClock::with_seed(scenario.seed);
        let mut replicas = Vec::new();
        if let Guard::Protection(protection) = guard {
            for _ in 0..scenario.replicas {
                replicas.push(Replica {
                    breaker: protection.guard(&clock)?,
                    queue: Waiters::new(),
                    next_poll: NEVER,
                    state: State::Closed,
                    is_learning: false,
                });
            }
        }
        let troubles = scenario.troubles();
        Ok(Self {
            scenario,
            guard,
            dependency: Dependency::new(scenario, Conditions::at(0, &troubles)),
            troubles,
            troubled: scenario.troubled(),
            scored_rows: scenario.scored_rows(),
            clock,
            now: 0,
            arrivals: Arrivals::new(scenario),
            replicas,
            pending: 0,
            polls: BinaryHeap::new(),
            retries: VecDeque::new(),
            next_change: 0,
            backlog_before_trouble: 0,
            peak_backlog: 0,
            states: States { closed: scenario.replicas, ..States::default() },
            counts: Counts::default(),
            run: Run { good_by_replica: vec![0; scenario.replicas.into()], ..Run::default() },
        })
    }

    fn next_event(&self) -> (Time, Event) {
        let mut next = (self.dependency.next_answer(), Event::Answer);
        let mut consider = |time, event| {
            if time < next.0 {
                next = (time, event);
            }
        };
        consider(self.dependency.next_failure(), Event::Failure);
        consider(self.polls.peek().map_or(NEVER, |Reverse(first)| first.0), Event::Poll);
        consider(self.run.backlog.len() as Time * SECOND, Event::Second);
        consider(self.next_change, Event::Change);
        consider(self.retries.front().map_or(NEVER, |first| first.0), Event::Retry);
        consider(self.arrivals.next, Event::Arrival);
        next
    }

    fn step(&mut self) {
        let (time, event) = self.next_event();
        if !self.replicas.is_empty() {
            self.clock.advance(Duration::from_nanos(time / 1000 - self.now / 1000));
        }
        self.now = time;
        if time >= self.dependency.conditions.until {
            self.dependency.conditions = Conditions::at(time, &self.troubles);
        }
        match event {
            Event::Answer => {
                if let Some((call, reply)) = self.dependency.answer() {
                    self.end(call, reply);
                }
            }
            Event::Failure => {
                if let Some((call, reply)) = self.dependency.fail() {
                    self.end(call, reply);
                }
            }
            Event::Poll => {
                if let Some(Reverse((_, replica))) = self.polls.pop()
                    && self.replicas[usize::from(replica)].next_poll == time
                {
                    self.replicas[usize::from(replica)].next_poll = NEVER;
                    self.move_queue(replica);
                }
            }
            Event::Second => self.add_row(),
            Event::Change => self.change(),
            Event::Retry => {
                if let Some((_, caller)) = self.retries.pop_front() {
                    self.counts.retried += 1;
                    self.attempt(caller);
                }
            }
            Event::Arrival => {
                self.arrive();
                self.arrivals.schedule(time);
            }
        }
    }

    fn change(&mut self) {
        let Conditions { until, is_dead, surge, .. } = self.dependency.conditions;
        if self.troubled.as_ref().is_some_and(|troubled| troubled.start == self.now) {
            self.backlog_before_trouble = self.backlog();
        }
        if is_dead {
            self.dependency.die(self.now);
        }
        self.arrivals.set_surge(surge, self.now);
        self.next_change = until;
    }

    fn arrive(&mut self) {
        self.counts.arrived += 1;
        let caller = self.arrivals.caller();
        self.attempt(caller);
    }

    fn attempt(&mut self, caller: Caller) {
        match self.guard {
            Guard::Protection(_) => self.ask_breaker(caller),
            Guard::Insight if !self.dependency.is_worth_calling() => self.counts.rejected += 1,
            Guard::Insight | Guard::Nothing => self.send(caller, None),
        }
        self.peak_backlog = self.peak_backlog.max(self.backlog());
    }

    fn ask_breaker(&mut self, caller: Caller) {
        self.move_queue(caller.replica);
        let replica = &mut self.replicas[usize::from(caller.replica)];
        let attempt = Attempt::new().retry(caller.failures > 0);
        let patience = if self.scenario.no_wait { Patience::None } else { Patience::Full };
        match replica.breaker.raw().admit(&attempt, patience, &|| 0) {
            Decision::Admitted(ticket) => self.send(caller, Some(ticket)),
            Decision::Refused(refusal) => self.reject(refusal),
            Decision::Waiting(waiting) => {
                replica.queue.join(waiting, caller);
                self.pending += 1;
                self.move_queue(caller.replica);
            }
        }
        self.observe(caller.replica);
    }

    /// Collects the answers for those in the replica's queue.
    fn move_queue(&mut self, index: u16) {
        loop {
            let replica = &mut self.replicas[usize::from(index)];
            match replica.queue.poll() {
                Progress::Done((caller, decision)) => {
                    self.pending -= 1;
                    match decision {
                        Ok(ticket) => self.send(caller, Some(ticket)),
                        Err(refusal) => self.reject(refusal),
                    }
                }
                Progress::Pending(nap) => {
                    let at = self.now.saturating_add(from_duration(nap).max(MICROSECOND));
                    if at < replica.next_poll {
                        replica.next_poll = at;
                        self.polls.push(Reverse((at, index)));
                    }
                    return;
                }
            }
        }
    }

    fn send(&mut self, caller: Caller, ticket: Option<Ticket>) {
        let time_left = ticket.and_then(|ticket| {
            self.replicas[usize::from(caller.replica)].breaker.raw().time_left(ticket)
        });
        let timeout = time_left.map_or(NEVER, from_duration);
        let deadline = self.now.saturating_add(timeout.min(self.scenario.timeout.unwrap_or(NEVER)));
        self.dependency.send(Call { caller, ticket, sent: self.now, deadline });
    }

    fn reject(&mut self, refusal: Refusal) {
        self.counts.rejected += 1;
        self.counts.shed += u64::from(refusal.reason() == Reason::Shed);
        self.run.summary.count(refusal);
    }

    fn end(&mut self, Call { caller, ticket, sent, .. }: Call, reply: Reply) {
        if let Some(ticket) = ticket {
            let outcome = match reply {
                Reply::Good => Outcome::Success,
                Reply::Failed => Outcome::Failure,
                Reply::Throttled => Outcome::Throttled(None),
            };
            let core = self.replicas[usize::from(caller.replica)].breaker.raw();
            core.finish(ticket, &outcome.into());
            self.move_queue(caller.replica);
            self.observe(caller.replica);
        }
        if reply == Reply::Good {
            self.counts.completed += 1;
            self.counts.latency += (self.now - sent) as f64;
            let is_scored = self.scored_rows.contains(&self.run.backlog.len());
            self.run.good_by_replica[usize::from(caller.replica)] += u64::from(is_scored);
            self.note_recovery();
        } else {
            self.counts.failed += 1;
            if caller.failures < self.scenario.retries {
                let luck = Rng::with_seed(caller.luck).u64(..);
                let again = Caller { failures: caller.failures + 1, luck, ..caller };
                self.retries.push_back((self.now + self.scenario.retry_delay, again));
            }
        }
    }

    fn backlog(&self) -> u64 {
        self.pending + self.dependency.backlog()
    }

    fn note_recovery(&mut self) {
        if let Some(Range { end, .. }) = self.troubled
            && self.now > end
            && self.states.closed == self.scenario.replicas
            && self.backlog() <= self.backlog_before_trouble
        {
            self.run.summary.time_to_recover.get_or_insert_with(|| to_seconds(self.now - end));
        }
    }

    /// Notes a change in the replica's state.
    fn observe(&mut self, replica: u16) {
        let replica = &mut self.replicas[usize::from(replica)];
        replica.is_learning = true;
        let new = replica.breaker.state();
        let old = std::mem::replace(&mut replica.state, new);
        if old == new {
            return;
        }
        *self.states.count_of(old) -= 1;
        *self.states.count_of(new) += 1;
        let since = self.troubled.as_ref().map_or(0, |troubled| troubled.start);
        if new == State::Open && self.now >= since {
            self.run.summary.time_to_open.get_or_insert(to_seconds(self.now - since));
        }
        let grain = self.scenario.end() / MOST_CHANGES;
        let at = (self.now / grain * grain) as f64 / SECOND as f64;
        self.run.changes.pop_if(|last| last.0 == at);
        self.run.changes.push((at, self.states));
    }

    fn add_row(&mut self) {
        let (counts, backlog) = (std::mem::take(&mut self.counts), self.backlog());
        self.run.add_row(counts, std::mem::take(&mut self.dependency.waste), backlog);
        if !matches!(self.guard, Guard::Protection(Protection { policy: Some(_), .. })) {
            return;
        }
        let mut learned = Learned::default();
        for index in 0..self.scenario.replicas {
            // A snapshot of each of a thousand idle replicas would be most of a long run's time.
            let is_learning = self.replicas[usize::from(index)].is_learning;
            self.observe(index);
            let replica = &mut self.replicas[usize::from(index)];
            replica.is_learning = is_learning && learned.add(&replica.breaker.snapshot());
        }
        self.run.add_breakers(self.states, learned);
    }
}
