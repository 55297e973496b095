//! Stores that lose requests, replies and writes, beside replicas that die or are sick.

use std::time::Duration;

use super::world::{MAX_STALENESS, Plan};
use super::{World, seeds};
use crate::raw::Patience;
use crate::rules::machine::Command;
use crate::vocabulary::Millis;
use crate::{Policy, State};

const LEASE: Millis = 12_000;
/// Each with the number of seeds that it is run on.
const SIZES: [(usize, u64); 4] = [(3, 8), (12, 4), (50, 2), (1000, 1)];

/// Every kind of rule and of caller. In all, a fleet makes a few hundred calls a second at most.
fn mixed(replicas: usize) -> impl Fn(usize) -> Plan {
    move |index| {
        let rule = match index % 5 {
            0 => Policy::builder().consecutive_failures(5),
            1 => Policy::builder().consecutive_failures(12).close_after(1),
            2 => Policy::builder().failure_rate(0.5).window(Duration::from_secs(5)),
            3 => Policy::builder().failure_count(30).window_calls(50),
            _ => Policy::builder(),
        };
        let rule = rule.cool_down(Duration::from_secs(2)).jitter(0.2).probes(2);
        let policy = rule.probe_lease(Duration::from_millis(LEASE));
        let patience =
            if index % 2 == 1 && replicas < 100 { Patience::None } else { Patience::Store };
        Plan { patience, ..Plan::new(policy, 100 + 5 * replicas as Millis, 0.0) }
    }
}

/// Outages of the dependency and of the store come and go, and replicas die or fall sick.
fn weather(world: &mut World, seconds: u64, fails_over: bool) {
    world.server().faulty = true;
    for second in 0..seconds {
        world.outage = second % 20 < 10;
        let victim = world.random.usize(..world.nodes.len());
        if world.nodes[victim].alive {
            match world.random.u8(..6) {
                0 | 1 => world.replace(victim),
                2 => world.nodes[victim].plan.failure_chance = 0.9,
                _ => world.nodes[victim].plan.failure_chance = 0.02,
            }
        }
        for _ in 0..10 {
            world.run_for(100);
            let mut server = world.server();
            if server.faults(0.005) {
                server.down_until = world.now + server.random.u64(..3000);
            }
            if fails_over && server.faults(0.04) {
                let writes =
                    if server.faults(0.3) { usize::MAX } else { server.random.usize(1..4) };
                server.forget(writes);
            }
        }
    }
}

fn recover(world: &mut World) {
    assert!(world.total(|counts| counts.probes) > 0);
    world.outage = false;
    world.server().faulty = false;
    world.nodes.iter_mut().for_each(|node| node.plan.failure_chance = 0.0);
    // The last call that hangs and fails, then a cool-down, and time for the probes and the news.
    world.run_for(2 * LEASE + 12_000);
    assert_eq!(world.server().record().circuit.state, State::Closed);
    assert!(world.all_are(State::Closed));
}

#[test]
fn a_fleet_keeps_its_bounds_under_faults_and_recovers() {
    for (replicas, seed) in
        SIZES[..3].iter().flat_map(|&(size, n)| seeds(n).map(move |it| (size, it)))
    {
        let mut world = World::new(seed, replicas, mixed(replicas));
        world.run_for(3000);
        assert!(world.server().writes.is_empty(), "a healthy fleet wrote");
        weather(&mut world, 60, false);

        world.command(Command::ForceOpen);
        world.run_for(MAX_STALENESS);
        world.clear_counts();
        world.run_for(5000);
        assert_eq!(world.total(|counts| counts.admitted), 0);
        world.command(Command::Reset);
        assert!(world.named().is_empty());
        weather(&mut world, 20, false);
        recover(&mut world);
    }
}

#[test]
fn a_fleet_keeps_its_bounds_through_failovers_and_recovers() {
    for (replicas, seed) in SIZES.iter().flat_map(|&(size, n)| seeds(n).map(move |it| (size, it))) {
        let mut world = World::new(seed, replicas, mixed(replicas));
        weather(&mut world, if replicas > 100 { 20 } else { 80 }, true);
        recover(&mut world);
    }
}

#[test]
fn no_failover_lets_a_replica_that_knows_of_a_force_admit_a_call() {
    for seed in seeds(4) {
        let mut world = World::new(seed, 12, mixed(12));
        weather(&mut world, 5, false);
        world.server().faulty = false;
        world.command(Command::ForceOpen);
        world.run_for(5000);
        world.clear_counts();
        world.server().faulty = true;
        for _ in 0..20 {
            let writes = world.random.usize(1..20);
            world.server().forget(writes);
            world.run_for(1000);
        }
        assert_eq!(world.total(|counts| counts.admitted), 0);
        assert_eq!(world.server().record().circuit.state, State::ForcedOpen);
    }
}

#[test]
fn every_counted_failure_counts_exactly_once() {
    const WINDOW: Duration = Duration::from_secs(3600);
    for seed in seeds(2) {
        let policy = Policy::builder().failure_count(1_000_000).window(WINDOW);
        let policy = policy.probe_lease(Duration::from_secs(1));
        let mut world = World::new(seed, 30, |_| Plan::new(policy.clone(), 300, 0.2));
        world.server().faulty = true;
        world.run_for(20_000);
        world.server().faulty = false;
        world.nodes.iter_mut().for_each(|node| node.plan.failure_chance = 0.0);
        world.run_for(10_000);

        let server = world.server();
        let (window, now) = (WINDOW.as_micros() as u64, server.time().as_micros() as u64);
        assert_eq!(server.record().outcomes.failures_within(window, now), world.failures, "{seed}");
        assert!(server.races_lost > 0 && server.replies_lost > 0 && server.late_landings > 0);
    }
}
