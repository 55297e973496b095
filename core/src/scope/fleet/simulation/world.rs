//! Real breakers and workers on one thread, on virtual time. Every admission is checked for safety.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::store::{Client, Dealings, Server};
use crate::platform::wait::{Progress, Wait};
use crate::raw::{Decision, Patience, Ticket, Waiting, native_task};
use crate::rules::machine::Command;
use crate::scope::fleet::hub::{CustomStore, Hub, Source};
use crate::scope::fleet::process::HUBS;
use crate::scope::fleet::protocol::Record;
use crate::scope::fleet::replica::{Replica, Want};
use crate::scope::fleet::worker::{Turn, Worker};
use crate::settings::{OwnStore, ScopeKeys};
use crate::vocabulary::{Millis, millis};
use crate::{Attempt, Breaker, Cause, ManualClock, Outcome, PolicyBuilder, Reason, State};

pub const MAX_STALENESS: Millis = 1000;
const MINUTE: Millis = 60_000;
const HOUR: Millis = 60 * MINUTE;

/// What a replica is, and what its callers do.
#[derive(Clone)]
pub struct Plan {
    pub policy: PolicyBuilder,
    pub goes_local: bool,
    /// The mean time between calls.
    pub gap: Millis,
    pub failure_chance: f64,
    pub patience: Patience,
}

impl Plan {
    pub fn new(policy: PolicyBuilder, gap: Millis, failure_chance: f64) -> Self {
        Self { policy, goes_local: false, gap, failure_chance, patience: Patience::Store }
    }
}

/// Since the last [`World::clear_counts`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub admitted: u64,
    pub rejected: u64,
    pub unavailable: u64,
    /// Calls that were admitted, not as probes, and will fail.
    pub doomed: u64,
    pub probes: u64,
    /// Times that a call failed within three calls of another that did.
    pub bad_luck: u64,
}

pub struct Node {
    pub breaker: Breaker,
    pub plan: Plan,
    pub counts: Counts,
    hub: Arc<Hub>,
    replica: Arc<Replica>,
    worker: Worker,
    /// When the worker next looks at its agenda, unless it is in a turn.
    wakes_at: Option<Millis>,
    in_turn: bool,
    waiting: Vec<Waiting>,
    succeeded_at: Option<Millis>,
    /// A bit for each of its latest calls.
    latest_failed: u8,
    probes_in_flight: u32,
    pub alive: bool,
    own_trips: Arc<AtomicU64>,
}

impl Node {
    /// How often its own calls have met its rule.
    pub fn own_trips(&self) -> u64 {
        self.own_trips.load(Relaxed)
    }
}

enum Event {
    Call,
    End(Ticket, Outcome),
    Wake,
    Reading(Turn),
    Write(Turn),
    Reply(Turn),
}

/// A probe that holds a lease: its period, the write that it rests on, and when either ends.
struct Lease(u64, u64, Millis);

pub struct World {
    pub random: fastrand::Rng,
    pub now: Millis,
    pub nodes: Vec<Node>,
    /// Every call that starts now fails.
    pub outage: bool,
    pub failures: u64,
    /// How many probes each period has had.
    pub probes_by_round: BTreeMap<u64, u32>,
    server: Arc<Mutex<Server>>,
    /// The first is right; the others are an hour and a bit behind and ahead.
    clocks: [ManualClock; 3],
    events: BTreeMap<(Millis, u64), (usize, Event)>,
    events_made: u64,
    leases: Vec<Lease>,
}

impl World {
    /// Odd seeds have a store whose clock is as coarse as DynamoDB's.
    pub fn new(seed: u64, replicas: usize, plan: impl Fn(usize) -> Plan) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let origin =
            Duration::from_secs(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3 * 3600);
        let clocks = [HOUR, random.u64(..1000), 2 * HOUR + random.u64(..1000)].map(|skew| {
            let clock = ManualClock::with_seed(random.u64(..));
            let wall = clock.wall_time().duration_since(SystemTime::UNIX_EPOCH).unwrap();
            clock
                .advance(origin - wall + Duration::from_millis(skew) - Duration::from_millis(HOUR));
            clock
        });
        let mut server = Server::default();
        (server.random, server.origin) = (random.fork(), origin);
        server.resolution = if seed % 2 == 1 { 1000 } else { 1 };
        let (now, nodes, outage, failures, probes_by_round) = Default::default();
        let (server, (events, events_made, leases)) = (Arc::new(server.into()), Default::default());
        let mut world = Self {
            random,
            now,
            nodes,
            outage,
            failures,
            probes_by_round,
            server,
            clocks,
            events,
            events_made,
            leases,
        };
        (0..replicas).for_each(|index| world.start(plan(index)));
        world
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    /// Starts a replica, whose name is its index.
    pub fn start(&mut self, plan: Plan) {
        let index = self.nodes.len();
        let clock = self.clocks[index % 3].clone();
        self.server().dealings.push(Dealings::default());
        let store = CustomStore(Arc::new(Client { server: self.server.clone(), replica: index }));
        // No wait ends by the real clock.
        let timeout = Duration::from_millis(HOUR);
        let keys = ScopeKeys {
            store: Some(CustomStore::URL.to_owned()),
            own_store: Some(OwnStore(Arc::new(store.clone()))),
            store_timeout: Some(timeout),
            ..ScopeKeys::default()
        };
        let hub = Hub::new(store.0.clone(), Source::new(&keys, &clock.clone().into()));
        let hub = Arc::new(hub.without_thread());
        HUBS.lock().push(Arc::downgrade(&hub));
        let breaker = Breaker::builder("supplier").policy(plan.policy.clone().build().unwrap());
        let breaker = breaker.clock(clock).fleet_store(store.0).store_timeout(timeout);
        let breaker = breaker.on_store_outage(if plan.goes_local { "local" } else { "reject" });
        let own_trips = Arc::new(AtomicU64::new(0));
        let count = own_trips.clone();
        let breaker = breaker.on_transition(move |event| {
            count.fetch_add(
                (event.old == State::Closed && event.cause != Cause::Peer).into(),
                Relaxed,
            );
        });
        let breaker = breaker.replica(&index.to_string()).build().unwrap();
        let (worker, replica) = (Worker::new(hub.clone()), hub.members().remove(0));
        let first_call = self.random.u64(..plan.gap);
        let (counts, wakes_at, in_turn, waiting, succeeded_at) = Default::default();
        self.nodes.push(Node {
            breaker,
            plan,
            counts,
            hub,
            replica,
            worker,
            wakes_at,
            in_turn,
            waiting,
            succeeded_at,
            latest_failed: 0,
            probes_in_flight: 0,
            alive: true,
            own_trips,
        });
        self.after(first_call, index, Event::Call);
    }

    /// The replica dies with all that it holds, and a new one starts.
    pub fn replace(&mut self, index: usize) {
        self.nodes[index].alive = false;
        self.start(self.nodes[index].plan.clone());
    }

    fn after(&mut self, wait: Millis, index: usize, event: Event) {
        self.events_made += 1;
        self.events.insert((self.now + wait, self.events_made), (index, event));
    }

    /// One way to the store takes a millisecond or so; now and then, far too long.
    fn travel(&mut self, index: usize, event: Event) {
        let stalls = self.server().faults(0.003);
        let time = if stalls { 2 * MAX_STALENESS } else { self.random.u64(..3) };
        self.after(time, index, event);
    }

    pub fn run_for(&mut self, time: Millis) {
        let until = self.now + time;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= until) {
            let ((at, _), (index, event)) = next.remove_entry();
            self.advance_to(at);
            if self.nodes[index].alive {
                self.handle(index, event);
                self.attend_to(index);
            }
        }
        self.advance_to(until);
    }

    fn advance_to(&mut self, time: Millis) {
        if time > self.now {
            self.clocks
                .iter()
                .for_each(|clock| clock.advance(Duration::from_millis(time - self.now)));
            self.now = time;
            self.server().advance_to(time);
        }
    }

    fn handle(&mut self, index: usize, event: Event) {
        let node = &mut self.nodes[index];
        match event {
            Event::Call => {
                let (gap, patience) = (node.plan.gap, node.plan.patience);
                let core = node.breaker.raw();
                let fast = core.admit_fast().map(|call| Decision::Admitted(call.ticket()));
                match fast.unwrap_or_else(|| core.admit(&Attempt::new(), patience, &native_task)) {
                    Decision::Waiting(waiting) => node.waiting.push(*waiting),
                    decided => self.take_answer(index, decided.block().map_err(|it| it.reason())),
                }
                let gap = self.random.u64(gap * 3 / 4..=gap * 5 / 4);
                self.after(gap, index, Event::Call);
            }
            Event::End(ticket, outcome) => {
                let (core, succeeds) = (node.breaker.raw(), outcome == Outcome::Success);
                node.succeeded_at = succeeds.then_some(self.now).or(node.succeeded_at);
                node.probes_in_flight -= u32::from(ticket.is_probe());
                self.failures += u64::from(!succeeds);
                if !(succeeds && core.succeed_fast(ticket)) {
                    core.finish(ticket, &outcome.into());
                }
            }
            Event::Wake => node.wakes_at = node.wakes_at.filter(|at| *at > self.now),
            Event::Reading(mut turn) => {
                node.worker.take_reading(&mut turn);
                self.travel(index, Event::Write(turn));
            }
            Event::Write(mut turn) => {
                node.worker.write(&mut turn);
                self.travel(index, Event::Reply(turn));
            }
            Event::Reply(turn) => {
                node.worker.end(turn);
                node.in_turn = false;
            }
        }
    }

    /// Lets the replica's waiting callers look again, and its worker begin a turn if one is due.
    fn attend_to(&mut self, index: usize) {
        for mut waiting in std::mem::take(&mut self.nodes[index].waiting) {
            match waiting.poll(Waker::noop()) {
                Progress::Done(answer) => self.take_answer(index, answer.map_err(|it| it.reason())),
                Progress::Pending(_) => self.nodes[index].waiting.push(waiting),
            }
        }
        let node = &mut self.nodes[index];
        match if node.in_turn { Err(None) } else { node.hub.due() } {
            Ok(batch) => {
                node.in_turn = true;
                let turn = node.worker.begin(batch);
                self.travel(index, Event::Reading(turn));
            }
            Err(Some(wait)) if node.wakes_at.is_none_or(|at| at > self.now + wait) => {
                node.wakes_at = Some(self.now + wait);
                self.after(wait, index, Event::Wake);
            }
            Err(_) => {}
        }
    }

    /// Failures come quickly, so successes are still in flight when an outage begins.
    fn take_answer(&mut self, index: usize, answer: Result<Ticket, Reason>) {
        let node = &mut self.nodes[index];
        node.counts.rejected += u64::from(answer.is_err());
        node.counts.unavailable += u64::from(matches!(answer, Err(Reason::Unavailable)));
        let Ok(ticket) = answer else { return };
        let fails = self.outage || self.random.f64() < node.plan.failure_chance;
        node.counts.admitted += 1;
        node.probes_in_flight += u32::from(ticket.is_probe());
        node.counts.bad_luck += u64::from(fails && node.latest_failed & 0b111 != 0);
        node.latest_failed = node.latest_failed << 1 | u8::from(fails);
        node.counts.probes += u64::from(ticket.is_probe());
        node.counts.doomed += u64::from(fails && !ticket.is_probe());
        let lease = millis(node.breaker.policy().probe_lease());
        let hangs = self.server().faults(0.02);
        let takes = self.random.u64(if hangs {
            0..2 * lease
        } else if fails {
            1..15
        } else {
            15..60
        });
        self.check_admission(index, ticket.is_probe(), takes.min(lease / 2));
        self.after(
            takes,
            index,
            Event::End(ticket, if fails { Outcome::Failure } else { Outcome::Success }),
        );
    }

    /// The safety of one admission. A lease is relied on for `holds`, since it runs from its grant.
    fn check_admission(&mut self, index: usize, is_probe: bool, holds: Millis) {
        let (node, now, server) = (&self.nodes[index], self.now, self.server.lock().unwrap());
        let Dealings { newest, written } = server.dealings[index].clone();
        let followed = node.replica.followed_period();
        // What the store held within `max_staleness`, and what it has lost and the replica restores.
        let mut grounds = server.held_since(now.saturating_sub(MAX_STALENESS));
        if grounds.iter().any(|held| held.circuit.since < newest.circuit.since) {
            grounds.push(newest);
        }
        let any = |fits: &dyn Fn(&Record) -> bool| grounds.iter().any(|record| fits(record));
        let is = |state| any(&|record| record.circuit.state == state);
        let without_store = node.plan.goes_local
            && (server.refuses_writes || now < server.down_until + 2 * MAX_STALENESS);
        let why = format_args!("replica {index} at {now} on {grounds:?}");
        match (is_probe, followed) {
            (true, Some(period)) => {
                assert!(is(State::HalfOpen), "a probe with no lease: {why}");
                // A failover voids the leases that it loses.
                self.leases.retain(|lease| lease.2 > now && server.has_kept(lease.1));
                self.leases.extend(server.has_kept(written).then_some(Lease(
                    period,
                    written,
                    now + holds,
                )));
                let in_flight = self.leases.iter().filter(|lease| lease.0 == period).count();
                assert!(
                    in_flight as u32 <= node.breaker.policy().probes(),
                    "too many probes: {why}"
                );
                *self.probes_by_round.entry(period).or_default() += 1;
            }
            (true, None) => {
                let isolated = node.breaker.snapshot().isolated && is(State::Closed);
                assert!(isolated || without_store, "a probe of its own: {why}");
            }
            (false, _) => {
                let may_doubt =
                    any(&|record| record.trip.as_ref().is_some_and(|trip| !trip.stands));
                let has_evidence =
                    node.succeeded_at.is_some_and(|at| now < at + MINUTE + MAX_STALENESS);
                // Under the default policy a probe passes by running for long.
                let has_passed = node.probes_in_flight > 0 && node.breaker.policy().adaptive();
                let closing = (has_evidence || has_passed) && is(State::HalfOpen);
                let carries_on = closing || (has_evidence && may_doubt);
                let closed = is(State::Closed) || is(State::ForcedClosed);
                assert!(closed || carries_on || without_store, "a call on stale state: {why}");
            }
        }
    }

    /// Gives a command through the newest replica, until the store has taken it.
    pub fn command(&mut self, command: Command) {
        let index = self.nodes.len() - 1;
        loop {
            let order = self.nodes[index].replica.wait(Want::Command(command), None);
            while order.result(Waker::noop()).is_none() {
                self.attend_to(index);
                self.run_for(1);
            }
            if order.result(Waker::noop()) == Some(Ok(())) {
                return;
            }
        }
    }

    pub fn living(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.alive)
    }

    pub fn all_are(&self, state: State) -> bool {
        self.living().all(|node| node.breaker.snapshot().state == state)
    }

    pub fn total(&self, count: fn(&Counts) -> u64) -> u64 {
        self.nodes.iter().map(|node| count(&node.counts)).sum()
    }

    pub fn clear_counts(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.counts = Counts::default());
    }

    /// The indices of the replicas that the record names as isolated.
    pub fn named(&self) -> Vec<usize> {
        let record = self.server().record();
        let mut named: Vec<_> =
            record.isolated.iter().map(|it| it.replica.parse().unwrap()).collect();
        named.sort_unstable();
        named
    }
}

impl Drop for World {
    /// Its breakers have no thread to flush them, so nothing may wait for one.
    fn drop(&mut self) {
        let is_own = |hub: &std::sync::Weak<Hub>| {
            self.nodes.iter().any(|node| std::ptr::eq(hub.as_ptr(), &*node.hub))
        };
        HUBS.lock().retain(|hub| !is_own(hub));
        self.nodes.iter().for_each(|node| node.hub.lose_patience());
    }
}
