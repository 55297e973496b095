//! Fifty real breakers and workers on one thread, on virtual time, under seeded faults.
//!
//! While a request travels, the rest of the world goes on inside it, so requests overlap and race.

mod store;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use self::store::{Client, Server, WORLD};
use super::hub::{CustomStore, Hub, Source};
use super::replica::Waiter;
use super::worker::Worker;
use crate::rules::machine::Command;
use crate::settings::{ScopeKeys, WindowSize};
use crate::vocabulary::{Millis, millis};
use crate::{Attempt, Breaker, ManualClock, Outcome, OwnedPermit, Policy, PolicyBuilder, State};

const REPLICAS: usize = 50;
const STEP: Millis = 10;
const MAX_STALENESS: Millis = 1000;
const PROBES: usize = 2;
const LEASE: Millis = 12_000;
const HOUR: Millis = 3_600_000;

struct Node {
    breaker: Breaker,
    clock: ManualClock,
    hub: Arc<Hub>,
    worker: RefCell<Worker>,
    /// A probe of its own has succeeded, so it may close before the store does.
    has_probed: Cell<bool>,
}

struct Call {
    node: Rc<Node>,
    permit: OwnedPermit,
    ends: Millis,
}

/// A probe that holds a slot: its round, and when it ends or its lease may have.
struct Slot(u64, Millis);

#[derive(Default)]
struct Counts {
    failures: u64,
    probes: u64,
    admitted: u64,
}

struct World {
    random: RefCell<fastrand::Rng>,
    /// The store's wall clock at the start.
    origin: SystemTime,
    resolution: Millis,
    now: Cell<Millis>,
    depth: Cell<u32>,
    faulty: Cell<bool>,
    fails_over: Cell<bool>,
    call_chance: Cell<f64>,
    failure_chance: Cell<f64>,
    policy: fn(usize) -> PolicyBuilder,
    server: RefCell<Server>,
    nodes: RefCell<Vec<Rc<Node>>>,
    calls: RefCell<Vec<Call>>,
    slots: RefCell<Vec<Slot>>,
    counts: RefCell<Counts>,
}

impl World {
    /// Odd seeds have a clock as coarse as DynamoDB's.
    fn new(seed: u64, policy: fn(usize) -> PolicyBuilder) -> Rc<Self> {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let world = Rc::new(Self {
            random: fastrand::Rng::with_seed(seed).into(),
            origin: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds + 3 * 3600),
            resolution: if seed % 2 == 1 { 1000 } else { 1 },
            now: 0.into(),
            depth: 0.into(),
            faulty: true.into(),
            fails_over: false.into(),
            call_chance: 0.03.into(),
            failure_chance: 0.0.into(),
            policy,
            server: RefCell::default(),
            nodes: RefCell::default(),
            calls: RefCell::default(),
            slots: RefCell::default(),
            counts: RefCell::default(),
        });
        *world.nodes.borrow_mut() = (0..REPLICAS).map(|index| world.start_node(index)).collect();
        WORLD.set(Some(world.clone()));
        world
    }

    /// Its wall clock is right, or an hour and a bit behind or ahead.
    fn start_node(&self, index: usize) -> Rc<Node> {
        let clock = ManualClock::with_seed(index as u64);
        let skew = [HOUR, self.pick(1000), 2 * HOUR + self.pick(1000)][index % 3];
        let right = self.origin + Duration::from_millis(self.now.get());
        let behind = right.duration_since(clock.wall_time()).unwrap();
        clock.advance(behind + Duration::from_millis(skew) - Duration::from_millis(HOUR));

        let store = CustomStore(Arc::new(Client));
        let url = Some(CustomStore::URL.to_owned());
        let own_store = Some(crate::settings::OwnStore(Arc::new(store.clone())));
        let keys = ScopeKeys { store: url, own_store, ..ScopeKeys::default() };
        let hub = Hub::new(store.0.clone(), Source::new(&keys, &clock.clone().into()));
        let hub = super::process::register(hub.without_thread());
        let builder = Breaker::builder("supplier").policy((self.policy)(index).build().unwrap());
        let breaker = builder.clock(clock.clone()).fleet_store(store.0).build().unwrap();
        let worker = Worker::following_store(hub.clone()).into();
        Rc::new(Node { breaker, clock, hub, worker, has_probed: false.into() })
    }

    fn chance(&self, chance: f64) -> bool {
        self.random.borrow_mut().f64() < chance
    }

    fn pick(&self, below: u64) -> u64 {
        self.random.borrow_mut().u64(..below)
    }

    fn faults(&self, chance: f64) -> bool {
        self.faulty.get() && self.chance(chance)
    }

    fn is_down(&self) -> bool {
        self.now.get() < self.server.borrow().down_until
    }

    fn store_time(&self) -> SystemTime {
        self.origin + Duration::from_millis(self.now.get() / self.resolution * self.resolution)
    }

    fn node(&self, index: usize) -> Rc<Node> {
        self.nodes.borrow()[index].clone()
    }

    /// Time passes while a request or a reply is on its way; now and then, too much.
    fn travel(&self) {
        if self.depth.get() < 4 && self.chance(0.15) {
            self.depth.update(|depth| depth + 1);
            self.run_for(if self.faults(0.01) { 2 * MAX_STALENESS } else { STEP });
            self.depth.update(|depth| depth - 1);
        }
    }

    fn run_for(&self, time: Millis) {
        let until = self.now.get() + time;
        while self.now.get() < until {
            self.step();
        }
    }

    fn step(&self) {
        self.now.update(|now| now + STEP);
        let now = self.now.get();
        self.nodes.borrow().iter().for_each(|node| node.clock.advance(Duration::from_millis(STEP)));
        self.server.borrow_mut().deliver_delayed(now);
        if self.faults(0.0005) {
            self.server.borrow_mut().down_until = now + self.pick(3000);
        }
        if self.fails_over.get() && self.faults(0.002) {
            let writes = if self.chance(0.3) { usize::MAX } else { 1 + self.pick(3) as usize };
            self.server.borrow_mut().forget(writes, now);
        }
        let ended: Vec<_> =
            self.calls.borrow_mut().extract_if(.., |call| call.ends <= now).collect();
        ended.into_iter().for_each(|call| self.end_call(call));
        for index in 0..REPLICAS {
            let node = self.node(index);
            if self.chance(self.call_chance.get()) {
                self.start_call(&node);
            }
            if let Ok(mut worker) = node.worker.try_borrow_mut()
                && let Some(batch) = node.hub.due()
            {
                worker.serve(batch);
            }
        }
    }

    fn start_call(&self, node: &Rc<Node>) {
        let Ok(permit) = node.breaker.try_acquire_owned(Attempt::new()) else { return };
        let (now, server) = (self.now.get(), self.server.borrow());
        let recently = now.saturating_sub(MAX_STALENESS);
        let ends = now + if self.faults(0.05) { self.pick(2 * LEASE) } else { self.pick(200) };
        self.counts.borrow_mut().admitted += 1;
        if permit.is_probe() {
            self.counts.borrow_mut().probes += 1;
            assert!(server.has_held(&[State::HalfOpen], recently) || self.fails_over.get());
            let (round, mut slots) = (node.hub.members()[0].period(), self.slots.borrow_mut());
            slots.retain(|slot| slot.1 > now);
            // A lease runs from its grant, which may be a lost reply and a retry ago.
            slots.push(Slot(round, ends.min(now + LEASE / 2)));
            let in_flight = slots.iter().filter(|slot| slot.0 == round).count();
            assert!(in_flight <= PROBES || self.fails_over.get(), "{in_flight} probes at {now}");
        } else {
            let closing = node.has_probed.get() && server.has_held(&[State::HalfOpen], recently);
            let allowed = closing
                || server.has_held(&[State::Closed, State::ForcedClosed], recently)
                || (node.hub.members()[0].has_step() && server.has_held_pooled_trip(recently));
            assert!(allowed || self.fails_over.get(), "admitted on stale state at {now}");
        }
        self.calls.borrow_mut().push(Call { node: node.clone(), permit, ends });
    }

    fn end_call(&self, Call { node, permit, .. }: Call) {
        let fails = self.chance(self.failure_chance.get());
        self.counts.borrow_mut().failures += u64::from(fails);
        node.has_probed.update(|before| before || (permit.is_probe() && !fails));
        permit.record(if fails { Outcome::Failure } else { Outcome::Success });
    }

    /// A replica dies with all that it holds, and a new one starts.
    fn replace_a_node(&self) {
        let index = self.pick(REPLICAS as u64) as usize;
        let dead = self.node(index);
        let mut calls = self.calls.borrow_mut();
        calls.extract_if(.., |call| Rc::ptr_eq(&call.node, &dead)).for_each(std::mem::forget);
        std::mem::forget(dead);
        self.nodes.borrow_mut()[index] = self.start_node(index);
    }

    /// Gives a command through some replica, until the store has taken it.
    fn command(&self, command: Command) {
        loop {
            let node = self.node(self.pick(REPLICAS as u64) as usize);
            let order: Waiter = node.hub.members()[0].begin_order(Some(command));
            while order.result(Waker::noop()).is_none() {
                self.step();
            }
            if order.result(Waker::noop()) == Some(Ok(())) {
                return;
            }
        }
    }

    fn all_are(&self, state: State) -> bool {
        self.nodes.borrow().iter().all(|node| node.breaker.snapshot().state == state)
    }

    fn calm(&self) {
        self.faulty.set(false);
        self.failure_chance.set(0.0);
    }

    /// Its breakers have no thread to flush them, so they are never dropped.
    fn end(self: Rc<Self>) {
        WORLD.set(None);
        std::mem::forget(self);
    }
}

fn mixed_policies(index: usize) -> PolicyBuilder {
    let rule = match index % 4 {
        0 => Policy::builder().consecutive_failures(5),
        1 => Policy::builder().consecutive_failures(12).close_after(1),
        2 => Policy::builder().failure_rate(0.5).window(Duration::from_secs(5)),
        _ => Policy::builder().failure_count(30).window_calls(50),
    };
    let (cool_down, lease) = (Duration::from_secs(2), Duration::from_millis(LEASE));
    rule.cool_down(cool_down).jitter(0.2).probes(PROBES as u32).probe_lease(lease)
}

/// Outages of the dependency come and go, and replicas die.
fn weather_outages(world: &World) {
    for _ in 0..4 {
        world.failure_chance.set(1.0);
        for _ in 0..10 {
            world.run_for(1000);
            world.replace_a_node();
        }
        world.failure_chance.set(0.02);
        world.run_for(10_000);
    }
    assert!(world.counts.borrow().probes > 0);
    world.calm();
    // A dead replica's lease, a cool-down, and time for the probes that follow it.
    world.run_for(LEASE + 10_000);
    assert_eq!(world.server.borrow().record().circuit.state(), State::Closed);
    world.call_chance.set(0.1);
    world.run_for(2 * MAX_STALENESS);
    assert!(world.all_are(State::Closed));
}

#[test]
fn a_fleet_keeps_its_bounds_under_faults_and_recovers() {
    for seed in 0..4 {
        let world = World::new(seed, mixed_policies);
        world.run_for(5000);
        assert_eq!(world.server.borrow().writes, 0, "a healthy fleet wrote");
        weather_outages(&world);

        world.faulty.set(true);
        world.command(Command::ForceOpen);
        world.run_for(MAX_STALENESS);
        let admitted = world.counts.borrow().admitted;
        world.run_for(5000);
        assert_eq!(world.counts.borrow().admitted, admitted);
        world.command(Command::Reset);
        world.run_for(5000);
        assert!(world.counts.borrow().admitted > admitted);
        world.end();
    }
}

#[test]
fn a_fleet_recovers_from_failovers_and_lost_records() {
    for seed in 10..12 {
        let world = World::new(seed, mixed_policies);
        world.fails_over.set(true);
        weather_outages(&world);
        world.end();
    }
}

#[test]
fn every_failure_counts_exactly_once() {
    const WINDOW: Duration = Duration::from_secs(3600);
    for seed in 20..24 {
        let world = World::new(seed, |_| Policy::builder().failure_count(1_000_000).window(WINDOW));
        world.failure_chance.set(0.2);
        world.run_for(20_000);
        world.calm();
        world.call_chance.set(0.0);
        world.run_for(10_000);

        let (server, now) = (world.server.borrow(), world.store_time());
        let now = millis(now.duration_since(SystemTime::UNIX_EPOCH).unwrap()) * 1000;
        let (_, failures) = server.record().outcomes.contents(WindowSize::Time(WINDOW), now);
        assert_eq!(failures, world.counts.borrow().failures, "seed {seed}");
        assert!(server.races_lost > 0 && server.replies_lost > 0 && server.late_landings > 0);
        drop(server);
        world.end();
    }
}

#[test]
fn scattered_failures_leave_it_closed_and_an_outage_opens_it_everywhere() {
    for seed in 30..32 {
        let world = World::new(seed, |_| Policy::builder().consecutive_failures(5));
        world.faulty.set(false);
        world.failure_chance.set(0.02);
        world.run_for(60_000);
        assert!(world.counts.borrow().failures > 100);
        assert_eq!(world.server.borrow().record().circuit.since, 0, "seed {seed} opened");

        world.failure_chance.set(1.0);
        world.run_for(2 * MAX_STALENESS);
        let admitted = world.counts.borrow().admitted;
        world.run_for(2 * MAX_STALENESS);
        assert_eq!(world.counts.borrow().admitted, admitted);
        world.end();
    }
}
