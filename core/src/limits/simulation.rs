//! Fleets of real [`Limits`] in seeded, virtual time, around a store that is one record.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::fleet::FleetLease;
use super::sharing::Sharing;
use super::{Claim, Limits, LimitsBuilder, Waiter};
use crate::platform::wait::{Progress, Wait};
use crate::platform::{Clock, ManualClock};
use crate::scope::leases::{Lessee, ReadAt, Record, Terms};
use crate::vocabulary::{Attempt, Millis, Resource};

const LEASE: Millis = 5000;

/// A request on its way to the store, or its reply on the way back.
enum Message {
    Read(Millis),
    Reading(Record, u64, ReadAt),
    Write(Record, u64, ReadAt),
    Reply(bool, ReadAt),
    Failure,
}

struct Replica {
    limits: Limits,
    lessee: Arc<Lessee>,
    message: Option<(Millis, Message)>,
    /// Arrivals a second.
    rate: f64,
    /// Besides those, callers who ask again after each call or refusal.
    callers: usize,
    waits: bool,
    waiters: Vec<Waiter>,
    calls_end_at: Vec<Millis>,
    is_frozen: bool,
    offered: u64,
    served: u64,
}

struct World {
    clock: ManualClock,
    random: Rng,
    replicas: Vec<Replica>,
    record: (Record, u64),
    /// Writes that were held up, and may still land.
    strays: Vec<(Record, u64)>,
    /// Of requests, the share that fail.
    trouble: f64,
    /// The mean length of a call.
    call: Millis,
    requests: u64,
}

/// The slots in use, over the milliseconds of a run.
#[derive(Debug)]
struct Use {
    most: usize,
    mean: f64,
}

fn claim() -> Claim {
    Claim::new(Resource::Request, Attempt::new())
}

fn slots(count: u32) -> LimitsBuilder {
    Limits::builder().max_requests(count)
}

impl World {
    fn new(seed: u64, replicas: usize, keys: LimitsBuilder, call: Millis) -> Self {
        let clock = ManualClock::new();
        let replica = |number: usize| {
            let replica = number.to_string();
            let terms = Terms { replica, lease: LEASE, patience: 500, goes_local: false };
            let lessee = Arc::new(Lessee::new("db", terms, &Clock::from(clock.clone()), None));
            let sharing = Sharing::Fleet(Arc::new(FleetLease(lessee.clone())));
            let limits = Limits::new(keys.clone().clock(clock.clone()), sharing);
            let (message, rate, waiters, calls_end_at, is_frozen) = Default::default();
            let (callers, waits, offered, served) = (0, true, 0, 0);
            Replica {
                limits,
                lessee,
                message,
                rate,
                callers,
                waits,
                waiters,
                calls_end_at,
                is_frozen,
                offered,
                served,
            }
        };
        let replicas = (0..replicas).map(replica).collect();
        let (record, strays, trouble, requests) = Default::default();
        let random = Rng::with_seed(seed);
        Self { clock, random, replicas, record, strays, trouble, call, requests }
    }

    /// Spreads calls that would keep `load` slots busy: 80% go to the `hot` replica, if any.
    fn offer(&mut self, load: f64, hot: Option<usize>) {
        let (rate, count) = (load * 1000.0 / self.call as f64, self.replicas.len() as f64);
        for (number, replica) in self.replicas.iter_mut().enumerate() {
            replica.rate = match hot {
                Some(hot) if hot == number => rate * 0.8,
                Some(_) => rate * 0.2 / (count - 1.0),
                None => rate / count,
            };
        }
    }

    fn run(&mut self, span: Millis) -> Use {
        let (mut most, mut sum) = (0, 0);
        self.replicas.iter_mut().for_each(|it| (it.offered, it.served) = (0, 0));
        for _ in 0..span {
            self.clock.advance(Duration::from_millis(1));
            let now = Clock::from(self.clock.clone()).now();
            for number in 0..self.replicas.len() {
                if !self.replicas[number].is_frozen {
                    self.call(number, now);
                    self.talk(number, now);
                }
            }
            // The dependency ends a call on time, even if its caller is frozen.
            let ends = self.replicas.iter().flat_map(|replica| &replica.calls_end_at);
            let in_use = ends.filter(|end| **end > now).count();
            (most, sum) = (most.max(in_use), sum + in_use);
        }
        Use { most, mean: sum as f64 / span as f64 }
    }

    fn call(&mut self, number: usize, now: Millis) {
        let Self { replicas, random, call, .. } = self;
        let replica = &mut replicas[number];
        for _ in replica.calls_end_at.extract_if(.., |end| *end <= now) {
            replica.limits.release(claim());
        }
        let mut started = 0;
        replica.waiters.retain_mut(|waiter| match waiter.poll(Waker::noop()) {
            Progress::Pending(_) => true,
            Progress::Done(result) => {
                started += u64::from(result.is_ok());
                false
            }
        });
        let occupied = replica.calls_end_at.len() + replica.waiters.len() + started as usize;
        // An idle caller takes 2 ms, on average, to ask again.
        let askers = replica.callers.saturating_sub(occupied) as f64 / 2.0;
        let arrivals = (replica.rate / 1000.0 + askers + random.f64()) as u64;
        for _ in 0..arrivals {
            let begun = match replica.waits {
                true => replica.limits.begin(Resource::Request, Attempt::new()),
                false => replica.limits.take(claim()).map(|()| None),
            };
            started += u64::from(matches!(begun, Ok(None)));
            replica.waiters.extend(begun.ok().flatten());
        }
        (replica.offered, replica.served) = (replica.offered + arrivals, replica.served + started);
        let end = |_| now + random.u64(*call / 2..=*call * 3 / 2);
        replica.calls_end_at.extend((0..started).map(end));
    }

    fn talk(&mut self, number: usize, now: Millis) {
        let Replica { lessee, message, .. } = &mut self.replicas[number];
        let is_idle = message.is_none();
        let next = match message.take_if(|(at, _)| *at <= now).map(|(_, message)| message) {
            None if is_idle && lessee.due_at() <= now && lessee.look() => Some(Message::Read(now)),
            None => return,
            Some(message @ (Message::Read(_) | Message::Write(..)))
                if self.random.f64() < self.trouble =>
            {
                if let Message::Write(record, expected, _) = message {
                    self.strays.push((record, expected));
                }
                Some(Message::Failure)
            }
            Some(Message::Read(sent)) => {
                self.requests += 1;
                let (record, version) = self.record.clone();
                Some(Message::Reading(record, version, ReadAt { sent, store: now, step: 1 }))
            }
            Some(Message::Reading(record, version, at)) => {
                lessee.take_reading(record, at).map(|draft| Message::Write(draft, version, at))
            }
            Some(Message::Write(record, expected, at)) => {
                self.requests += 1;
                let lands = expected == self.record.1;
                if lands {
                    self.record = (record, self.random.u64(1..));
                }
                Some(Message::Reply(lands, at))
            }
            Some(Message::Reply(has_landed, at)) => {
                lessee.take_reply(has_landed, at);
                None
            }
            Some(Message::Failure) => {
                lessee.fail();
                None
            }
        };
        *message = next.map(|next| (now + 1, next));
        if self.random.u8(..8) == 0
            && let Some((record, expected)) = self.strays.pop()
            && expected == self.record.1
        {
            self.record = (record, self.random.u64(1..));
        }
    }

    fn in_use_by(&self, number: usize) -> usize {
        self.replicas[number].calls_end_at.len()
    }

    fn served(&self) -> f64 {
        let sum = |count: fn(&Replica) -> u64| self.replicas.iter().map(count).sum::<u64>() as f64;
        sum(|it| it.served) / sum(|it| it.offered)
    }
}

#[test]
fn shares_follow_a_demand_that_moves() {
    for (seed, busy, others) in [(1, 44, 1), (2, 88, 2), (3, 132, 3)] {
        let mut world = World::new(seed, 12, slots(50), 50);
        for hot in [0, 7, 3] {
            world.replicas.iter_mut().for_each(|replica| replica.callers = others);
            world.replicas[hot].callers = busy;
            let (moving, settled) = (world.run(2000), world.run(200));
            let (of_hot, later) = (world.in_use_by(hot), world.run(2000));
            println!("{busy} callers: {moving:?}, {settled:?} with {of_hot} hot, {later:?}");
            assert!(moving.most.max(settled.most).max(later.most) <= 50);
            assert!(settled.mean >= 45.0 && later.mean >= 45.0);
            assert!(of_hot + 3 >= 50 - 11 * others);
        }
    }
}

/// A call that is refused does not come again, so a small share is often idle.
#[test]
fn shares_follow_calls_that_arrive_at_random() {
    for (seed, load, queue) in [(1, 100.0, 0), (2, 60.0, 100), (3, 500.0, 0)] {
        let mut world = World::new(seed, 12, slots(50).max_pending_requests(queue), 50);
        for hot in [0, 7] {
            world.offer(load, Some(hot));
            let (moving, settled) = (world.run(2000), world.run(3000));
            println!("load {load}: {moving:?}, {settled:?}");
            assert!(moving.most.max(settled.most) <= 50 && settled.mean >= 42.0);
            assert!(world.replicas.iter().all(|replica| replica.served > 0));
        }
    }
}

#[test]
fn a_fleet_with_slots_to_spare_refuses_next_to_nobody() {
    for hot in [None, Some(0)] {
        let mut world = World::new(1, 12, slots(50), 50);
        world.offer(25.0, hot);
        for (span, least) in [(2000, 0.95), (10_000, 0.99)] {
            let used = world.run(span);
            println!("{used:?}, {} served", world.served());
            assert!(used.most <= 50 && world.served() > least);
        }
    }
}

#[test]
fn two_hundred_thin_replicas_share_ten_slots_and_none_starves() {
    for (load, least) in [(2.0, 0.99), (20.0, 0.3)] {
        let mut world = World::new(1, 200, slots(10), 100 * (load as Millis).isqrt());
        world.offer(load, None);
        let used = world.run(40_000);
        println!("load {load}: {used:?}, {} served, {} requests", world.served(), world.requests);
        assert!(used.most <= 10 && world.served() >= least);
        assert!(world.replicas.iter().all(|replica| replica.served > 0 || replica.offered < 8));
    }
}

#[test]
fn busy_replicas_that_outnumber_the_slots_take_turns() {
    for waits in [true, false] {
        let mut world = World::new(1, 20, slots(4), 50);
        world.replicas.iter_mut().for_each(|replica| replica.waits = waits);
        world.offer(100.0, None);
        let used = world.run(12_000);
        println!("{used:?}");
        assert!(used.most <= 4 && world.replicas.iter().all(|replica| replica.served > 0));
    }
}

#[test]
fn a_rare_caller_is_served_beside_a_replica_that_wants_everything() {
    for waits in [true, false] {
        let mut world = World::new(1, 2, slots(10), 50);
        (world.replicas[0].rate, world.replicas[1].rate) = (1000.0, 0.5);
        world.replicas[1].waits = waits;
        world.run(40_000);
        let Replica { served, offered, .. } = world.replicas[1];
        assert!(served * 10 >= offered * if waits { 9 } else { 3 }, "{served} of {offered}");
    }
}

#[test]
fn more_calls_make_no_more_requests() {
    let requests = |rate| {
        let mut world = World::new(1, 1, slots(1000), 1);
        world.replicas[0].rate = rate;
        world.run(1000);
        world.requests = 0;
        world.run(10_000);
        assert_eq!(world.served(), 1.0);
        world.requests
    };
    let (few, many) = (requests(1000.0), requests(50_000.0));
    assert!(many <= few + few / 10 && few <= 70, "{few}, {many}");
}

#[test]
fn a_frozen_replicas_slots_are_back_within_the_lease_and_it_wakes_with_none() {
    for seed in 0..5 {
        let mut world = World::new(seed, 2, slots(20), 50);
        world.offer(1000.0, None);
        world.run(2000 + 230 * seed);
        world.replicas[0].is_frozen = true;
        assert!(world.run(3000).most <= 20 && world.in_use_by(1) <= 10);
        assert!(world.run(LEASE - 3000).most == 20 && world.in_use_by(1) > 15);
        world.replicas[0].is_frozen = false;
        assert!(world.run(2000).most <= 20 && world.in_use_by(0) > 5);
    }
}

#[test]
fn a_call_that_outlives_its_lease_counts_again_once_its_replica_is_back() {
    let mut world = World::new(1, 2, slots(10), 50);
    world.replicas[0].rate = 1000.0;
    world.run(1000);
    world.replicas[0].calls_end_at.iter_mut().for_each(|end| *end += 10_000);
    let late = world.in_use_by(0);
    (world.replicas[0].is_frozen, world.replicas[0].rate) = (true, 0.0);
    world.replicas[1].rate = 1000.0;
    assert_eq!(world.run(LEASE + 1000).most, 10 + late);
    world.replicas[0].is_frozen = false;
    world.run(1000);
    assert_eq!(world.run(2500).most, 10);
    world.run(1500);
    assert!(world.run(1000).most == 10 && world.in_use_by(1) >= 8);
}

#[test]
fn the_ceiling_holds_through_freezes_and_writes_that_fail_or_land_late() {
    let mut most = 0;
    for seed in 0..10 {
        let mut world = World::new(seed, 6, slots(12), 50);
        for _ in 0..15 {
            let random = &mut world.random;
            world.trouble = [0.0, 0.1, 0.5, 1.0][random.usize(..4)];
            world.replicas.iter_mut().for_each(|it| it.is_frozen = random.u8(..4) == 0);
            let (hot, span) = (random.usize(..6), random.u64(..2500));
            world.offer(30.0, Some(hot));
            most = most.max(world.run(span).most);
        }
        assert!(most <= 12, "seed {seed}: {most}");
    }
    assert_eq!(most, 12);
}

#[test]
fn after_a_failover_that_loses_writes_the_ceiling_holds_again_within_a_lease() {
    for seed in 0..6 {
        let mut world = World::new(seed, 6, slots(30), 50);
        world.offer(100.0, Some(0));
        world.run(1500);
        let kept = if seed % 2 == 0 { world.record.clone() } else { Default::default() };
        world.offer(100.0, Some(1));
        world.run(1500);
        world.record = kept;
        world.run(LEASE);
        let used = world.run(2000);
        assert!(used.most <= 30 && used.mean > 25.0, "seed {seed}: {used:?}");
    }
}
