//! Clients that spread their calls over endpoints, on a manual clock. They never wait for a turn.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::Serialize;
use tripword::ManualClock;

use super::balancer::{Balancer, Kind, Setting};
use super::trouble::{Effect, EndpointTrouble};
use crate::lab::arrivals::Arrivals;
use crate::lab::dependency::{Call, Caller, Dependency, Reply};
use crate::lab::protection::Protection;
use crate::lab::scenario::Scenario;
use crate::lab::trouble::{Conditions, Trouble};
use crate::lab::units::{NEVER, SECOND, Time, from_duration, to_seconds};

/// What one balancer made of the calls. The fractions and times are of the scored seconds.
#[derive(Default, Serialize)]
pub struct Run {
    pub balancer: &'static str,
    /// Fractions of the attempts.
    pub failed: f64,
    pub rejected: f64,
    pub mean_seconds: f64,
    pub p99_seconds: f64,
    /// Each endpoint's fraction of the calls that were sent.
    pub shares: Vec<f64>,
    pub most_in_flight: u32,
    pub ejections: Vec<Ejection>,
    /// For each second, the calls sent to each endpoint.
    sent: Vec<Vec<u32>>,
}

#[derive(Serialize)]
pub struct Ejection {
    /// Counted from 1.
    endpoint: usize,
    second: f64,
    /// The calls that it had been sent since its conditions last changed.
    after_calls: u64,
}

struct Endpoint<'a> {
    dependency: Dependency<'a>,
    troubles: Vec<Trouble>,
    quick_errors: f64,
    in_flight: u32,
    calls_since_change: u64,
    /// When it is due among the simulation's `events`.
    due: Time,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    troubles: &'a [EndpointTrouble],
    clock: ManualClock,
    now: Time,
    random: Rng,
    arrivals: Arrivals<'a>,
    endpoints: Vec<Endpoint<'a>>,
    listed: Vec<usize>,
    balancers: Vec<Box<dyn Balancer>>,
    ejections: Receiver<usize>,
    events: BinaryHeap<Reverse<(Time, usize)>>,
    retries: VecDeque<(Time, Caller, usize)>,
    next_change: Time,
    scored: Range<usize>,
    failed: u64,
    rejected: u64,
    /// Of each scored call that has ended, in seconds.
    times: Vec<f32>,
    run: Run,
}

fn listed_at(now: Time, count: usize, troubles: &[EndpointTrouble]) -> Result<Vec<usize>> {
    let absences =
        troubles.iter().filter(|it| matches!(it.effect, Effect::Absent) && it.span.contains(&now));
    let listed =
        Vec::from_iter((0..count).filter(|&index| !absences.clone().any(|it| it.strikes(index))));
    ensure!(!listed.is_empty(), "every endpoint is absent at second {}", to_seconds(now));
    Ok(listed)
}

pub fn run(
    scenario: &Scenario,
    protection: &Protection,
    kind: Kind,
    count: usize,
    troubles: &[EndpointTrouble],
) -> Result<Run> {
    let (clock, listed) = (ManualClock::with_seed(scenario.seed), listed_at(0, count, troubles)?);
    let (mut random, (sender, ejections)) = (Rng::with_seed(!scenario.seed), channel());
    let setting = Setting { endpoints: count, listed: &listed, protection, clock: &clock };
    let balancers =
        (0..scenario.replicas).map(|_| kind.make(&setting, &mut random, sender.clone()));
    let endpoint = |index| {
        let own = troubles.iter().filter(|it| it.strikes(index)).filter_map(|it| match it.effect {
            Effect::Common(kind) => Some(Trouble { kind, span: Some(it.span.clone()) }),
            _ => None,
        });
        let troubles = Vec::from_iter(own.chain(scenario.troubles()));
        let dependency = Dependency::new(scenario, Conditions::at(0, &troubles));
        Endpoint {
            dependency,
            troubles,
            quick_errors: 0.0,
            in_flight: 0,
            calls_since_change: 0,
            due: NEVER,
        }
    };
    // A row is the end of a second.
    let rows = scenario.scored_rows();
    let sent = vec![vec![0; count]; scenario.seconds as usize];
    Simulation {
        balancers: balancers.collect::<Result<_>>()?,
        endpoints: (0..count).map(endpoint).collect(),
        arrivals: Arrivals::new(scenario),
        scored: rows.start.saturating_sub(1)..rows.end - 1,
        run: Run { balancer: kind.name(), sent, ..Run::default() },
        scenario,
        troubles,
        clock,
        random,
        listed,
        ejections,
        now: 0,
        next_change: 0,
        failed: 0,
        rejected: 0,
        events: BinaryHeap::new(),
        retries: VecDeque::new(),
        times: Vec::new(),
    }
    .play()
}

impl Simulation<'_> {
    fn play(mut self) -> Result<Run> {
        self.change()?;
        (0..self.scenario.backlog).for_each(|_| self.arrive());
        loop {
            let event = self.events.peek().map_or(NEVER, |Reverse((at, _))| *at);
            let retry = self.retries.front().map_or(NEVER, |(at, ..)| *at);
            self.now = event.min(self.next_change).min(retry).min(self.arrivals.next);
            if self.now >= self.scenario.end() {
                return Ok(self.sum_up());
            }
            self.clock.advance(Duration::from_nanos(
                (self.now - from_duration(self.clock.elapsed())) / 1000,
            ));
            if let Some(Reverse((_, index))) =
                (event == self.now).then(|| self.events.pop()).flatten()
            {
                self.end_a_call(index);
            } else if self.next_change == self.now {
                self.change()?;
            } else if let Some((_, caller, tried)) =
                self.retries.pop_front_if(|_| retry == self.now)
            {
                self.send(caller, Some(tried));
            } else {
                self.arrive();
                self.arrivals.schedule(self.now);
            }
            for index in self.ejections.try_iter() {
                let (second, after_calls) =
                    (to_seconds(self.now), self.endpoints[index].calls_since_change);
                self.run.ejections.push(Ejection { endpoint: index + 1, second, after_calls });
            }
        }
    }

    fn change(&mut self) -> Result<()> {
        let now = self.now;
        let edges = self.troubles.iter().flat_map(|it| [it.span.start, it.span.end]);
        self.next_change = edges.filter(|edge| *edge > now).min().unwrap_or(NEVER);
        for index in 0..self.endpoints.len() {
            let endpoint = &mut self.endpoints[index];
            let conditions = Conditions::at(now, &endpoint.troubles);
            if conditions.is_dead && !endpoint.dependency.conditions.is_dead {
                endpoint.dependency.die(now);
            }
            let own = self.troubles.iter().filter(|it| it.strikes(index));
            if own.clone().any(|it| it.span.start == now) {
                endpoint.calls_since_change = 0;
            }
            endpoint.quick_errors =
                own.filter(|it| it.span.contains(&now)).fold(0.0, |most, it| match it.effect {
                    Effect::QuickErrors(share) => share.max(most),
                    _ => most,
                });
            endpoint.dependency.conditions = conditions;
            self.next_change = self.next_change.min(conditions.until);
            self.schedule(index);
        }
        self.arrivals.set_surge(self.endpoints[0].dependency.conditions.surge, now);
        let listed = listed_at(now, self.endpoints.len(), self.troubles)?;
        if listed != self.listed {
            self.balancers.iter_mut().try_for_each(|balancer| balancer.relist(&listed))?;
            self.listed = listed;
        }
        Ok(())
    }

    fn schedule(&mut self, index: usize) {
        let Endpoint { dependency, due, .. } = &mut self.endpoints[index];
        let next = dependency.next_answer().min(dependency.next_failure());
        if next < *due {
            *due = next;
            self.events.push(Reverse((next, index)));
        }
    }

    fn is_scored(&self, time: Time) -> bool {
        self.scored.contains(&((time / SECOND) as usize))
    }

    fn arrive(&mut self) {
        let caller = self.arrivals.caller();
        self.send(caller, None);
    }

    fn send(&mut self, caller: Caller, tried: Option<usize>) {
        let (now, balancer) = (self.now, &mut self.balancers[usize::from(caller.replica)]);
        let Some((index, ticket)) = balancer.pick(&self.listed, tried, now) else {
            self.rejected += u64::from(self.is_scored(now));
            return;
        };
        let endpoint = &mut self.endpoints[index];
        let deadline = now.saturating_add(self.scenario.timeout.unwrap_or(NEVER));
        let conditions = endpoint.dependency.conditions;
        endpoint.dependency.conditions.is_refusing |= self.random.f64() < endpoint.quick_errors;
        endpoint.dependency.send(Call { caller, ticket, sent: now, deadline });
        endpoint.dependency.conditions = conditions;
        endpoint.in_flight += 1;
        endpoint.calls_since_change += 1;
        self.run.most_in_flight = self.run.most_in_flight.max(endpoint.in_flight);
        self.run.sent[(now / SECOND) as usize][index] += 1;
        self.schedule(index);
    }

    fn end_a_call(&mut self, index: usize) {
        let (now, endpoint) = (self.now, &mut self.endpoints[index]);
        if endpoint.due != now {
            return;
        }
        endpoint.due = NEVER;
        let ended = match &mut endpoint.dependency {
            it if it.next_answer() <= now => it.answer(),
            it if it.next_failure() <= now => it.fail(),
            _ => None,
        };
        endpoint.in_flight -= u32::from(ended.is_some());
        self.schedule(index);
        let Some((call, reply)) = ended else { return };
        self.balancers[usize::from(call.caller.replica)].finish(index, &call, reply, now);
        if self.is_scored(call.sent) {
            self.failed += u64::from(reply != Reply::Good);
            self.times.push(((now - call.sent) as f64 / SECOND as f64) as f32);
        }
        if reply != Reply::Good && call.caller.failures < self.scenario.retries {
            let caller = Caller {
                failures: call.caller.failures + 1,
                luck: self.random.u64(..),
                ..call.caller
            };
            self.retries.push_back((now + self.scenario.retry_delay, caller, index));
        }
    }

    fn sum_up(mut self) -> Run {
        let scored = &self.run.sent[self.scored.clone()];
        let calls_to = |index: usize| scored.iter().map(|second| f64::from(second[index])).sum();
        let calls: Vec<f64> = (0..self.endpoints.len()).map(calls_to).collect();
        let (sent, ended) = (calls.iter().sum::<f64>(), self.times.len());
        let attempts = (sent + self.rejected as f64).max(1.0);
        if ended > 0 {
            self.run.mean_seconds =
                self.times.iter().map(|it| f64::from(*it)).sum::<f64>() / ended as f64;
            self.run.p99_seconds =
                (*self.times.select_nth_unstable_by(ended * 99 / 100, f32::total_cmp).1).into();
        }
        Run {
            failed: self.failed as f64 / attempts,
            rejected: self.rejected as f64 / attempts,
            shares: calls.iter().map(|calls| calls / sent.max(1.0)).collect(),
            ..self.run
        }
    }
}
