//! Sick replicas, real outages and background errors, on a store that works or is plainly away.

use std::time::Duration;

use super::world::{MAX_STALENESS, Plan};
use super::{World, seeds};
use crate::vocabulary::Millis;
use crate::{Policy, PolicyBuilder, Reason, State};

const BUSY: Millis = 20;
const THIN: Millis = 2000;
const COOL_DOWN: Millis = 2000;

fn streak() -> PolicyBuilder {
    Policy::builder().consecutive_failures(5).cool_down(Duration::from_millis(COOL_DOWN)).probes(1)
}

/// Each kind of rule, but a `failure_count` over time, which is meant to stop everyone.
fn rules() -> [PolicyBuilder; 5] {
    let (cool_down, window) = (Duration::from_millis(COOL_DOWN), Duration::from_secs(4));
    [
        Policy::builder(),
        streak(),
        Policy::builder().failure_rate(0.5).window(window).cool_down(cool_down),
        Policy::builder().failure_rate(0.5).window_calls(50).cool_down(cool_down),
        Policy::builder().failure_count(10).window_calls(20).cool_down(cool_down),
    ]
}

fn stopped_by_a_peer(world: &World) -> usize {
    let opened = |node: &&super::world::Node| node.counts.rejected > 0;
    world.living().filter(opened).filter(|node| node.own_trips() == 0).count()
}

/// The first `sick` replicas fall sick, once all have had time for a success.
fn check_sick(world: &mut World, sick: usize, failure_chance: f64, lasts: Millis, case: &str) {
    world.run_for(2 * THIN + 1000);
    world.nodes[..sick].iter_mut().for_each(|node| node.plan.failure_chance = failure_chance);
    world.run_for(lasts);
    for node in &world.nodes[sick..] {
        // One that seldom calls cannot tell two of its own errors from an outage.
        let misled = node.plan.gap == THIN && node.counts.bad_luck > 0;
        assert!(node.counts.rejected == 0 || misled, "{case}: {:?}", node.counts);
    }
    // The default policy takes whatever good answers it can get, so only a total failure stops it.
    if failure_chance < 1.0 && world.nodes[0].breaker.policy().adaptive() {
        return;
    }
    for node in &world.nodes[..sick] {
        assert!(node.counts.rejected > 2 * node.counts.doomed, "{case}: {:?}", node.counts);
        assert!(node.breaker.snapshot().isolated, "{case}");
    }
    let named = world.named();
    assert!(
        named.len() == sick.min(32) && named.iter().all(|index| *index < sick),
        "{case}: {named:?}"
    );
}

#[test]
fn sick_replicas_stop_themselves_and_are_named_and_healthy_ones_lose_no_call() {
    let healthy = [(BUSY, 0.0), (THIN, 0.0), (BUSY, 0.01), (THIN, 0.01)];
    let mut cases = 0;
    for (sick, replicas) in [(1, 3), (1, 5), (4, 12)] {
        for (rule, policy) in rules().into_iter().enumerate() {
            for ((gap, errors), seed) in
                healthy.iter().flat_map(|it| seeds(2).map(move |seed| (*it, seed)))
            {
                cases += 1;
                let plan = |index| {
                    Plan::new(policy.clone(), if index < sick { BUSY } else { gap }, errors)
                };
                let mut world = World::new(cases, replicas, plan);
                let case =
                    format!("{sick} of {replicas}, rule {rule}, gap {gap}, {errors}, seed {cases}");
                let lasts = if gap == THIN { 40_000 } else { 20_000 };
                check_sick(&mut world, sick, [1.0, 0.9][seed as usize % 2], lasts, &case);
            }
        }
    }
}

#[test]
fn forty_sick_replicas_of_a_thousand_stop_nobody_else() {
    for seed in seeds(1) {
        let plan = |index| Plan::new(streak(), if index < 100 { 50 } else { THIN }, 0.0);
        check_sick(&mut World::new(seed, 1000, plan), 40, 1.0, 20_000, "1,000 replicas");
    }
}

#[test]
fn a_replica_that_stays_sick_stays_isolated_and_proposes_nothing_more() {
    let mut world = World::new(0, 3, |_| Plan::new(streak(), 200, 0.0));
    check_sick(&mut world, 1, 1.0, 10_000, "at first");
    let before = world.server().writes.len();
    for _ in 0..30 {
        world.run_for(60_000);
        let record = world.server().record();
        let now = world.server().time().as_micros() as u64;
        assert!(record.isolated[0].until > now && record.isolated[0].until < now + 601_000_000);
    }
    // It says so after 1, 3, 7, 15 and 25 minutes.
    assert_eq!(world.server().writes.len() - before, 5);
    world.nodes[0].plan.failure_chance = 0.0;
    world.run_for(600_000);
    assert!(!world.nodes[0].breaker.snapshot().isolated && world.all_are(State::Closed));
    assert_eq!(world.nodes[1].counts.rejected + world.nodes[2].counts.rejected, 0);
}

/// Runs an outage and the recovery from it. `shared` if the fleet has one allowance of probes.
fn check_outage(world: &mut World, shared: bool, case: &str) {
    let slowest = world.living().map(|node| node.plan.gap).max().unwrap() * 5 / 4;
    world.outage = true;
    world.run_for(MAX_STALENESS);
    world.clear_counts();
    world.probes_by_round.clear();
    world.run_for(10_000);
    for node in world.living() {
        let (counts, most) = (node.counts, if shared { 2 } else { 5 });
        assert!(counts.doomed <= most && counts.rejected > 0, "{case}: {counts:?}");
    }
    if shared {
        let rounds = &world.probes_by_round;
        assert!(
            rounds.len() >= 3 && rounds.values().all(|probes| *probes == 1),
            "{case}: {rounds:?}"
        );
        assert_eq!(world.total(|counts| counts.probes), rounds.len() as u64, "{case}");
    }
    world.outage = false;
    world.run_for(COOL_DOWN + 2 * MAX_STALENESS);
    world.clear_counts();
    world.run_for(slowest + 100);
    let refused = world.living().map(|node| node.counts.rejected).sum::<u64>();
    assert!(refused == 0 && world.all_are(State::Closed), "{case}: {refused} rejected");
}

#[test]
fn a_real_outage_stops_all_after_two_failures_each_and_they_recover_together() {
    for (replicas, gaps) in
        [(3, [BUSY; 3]), (50, [BUSY; 3]), (50, [BUSY, 300, THIN]), (50, [THIN; 3])]
    {
        for (seed, (rule, policy)) in seeds(2)
            .flat_map(|seed| rules().into_iter().enumerate().take(2).map(move |it| (seed, it)))
        {
            let mut world =
                World::new(seed, replicas, |at| Plan::new(policy.clone(), gaps[at / 3 % 3], 0.0));
            world.run_for(5000);
            check_outage(
                &mut world,
                true,
                &format!("{replicas}, {gaps:?}, seed {seed}, rule {rule}"),
            );
            assert!(world.named().is_empty());
        }
    }
    let mut world =
        World::new(0, 1000, |index| Plan::new(streak(), [100, THIN][usize::from(index > 50)], 0.0));
    world.run_for(3000);
    check_outage(&mut world, true, "1,000 replicas");
}

#[test]
fn a_real_outage_stops_isolated_replicas_too_and_they_recover() {
    for (replicas, isolated, seed) in
        seeds(2).flat_map(|it| [(3, 3, it), (12, 4, it), (12, 12, it)])
    {
        let mut world = World::new(seed, replicas, |_| Plan::new(streak(), BUSY, 0.0));
        world.run_for(1000);
        for index in 0..isolated {
            world.nodes[index].plan.failure_chance = 1.0;
            world.run_for(1000);
            world.nodes[index].plan.failure_chance = 0.0;
            world.run_for(COOL_DOWN + 100);
        }
        assert_eq!(world.named(), Vec::from_iter(0..isolated));
        check_outage(
            &mut world,
            isolated < replicas,
            &format!("{isolated} of {replicas}, seed {seed}"),
        );
    }
}

#[test]
fn background_errors_stop_no_other_replica_and_cost_few_writes() {
    let rate = Policy::builder().failure_rate(0.5).min_calls(20);
    for (rule, policy, seconds) in
        [("default", Policy::builder(), 5), ("streak", streak(), 40), ("rate", rate, 5)]
    {
        for seed in seeds(1) {
            let mut world = World::new(seed, 200, |_| Plan::new(policy.clone(), BUSY, 0.1));
            world.run_for(seconds * 1000);
            let writes = world.server().writes.clone();
            let busiest = writes
                .iter()
                .map(|from| writes.iter().filter(|at| (*from..from + 1000).contains(at)).count())
                .max();
            assert_eq!(stopped_by_a_peer(&world), 0, "rule {rule}, seed {seed}");
            assert!(
                busiest <= Some(10),
                "rule {rule}, seed {seed}: {busiest:?} writes in a second"
            );
            let trips = world.living().map(|node| node.own_trips()).sum::<u64>();
            assert!(trips > 0 || seconds < 40, "no chance streak came");
        }
    }
}

#[test]
fn short_lived_processes_that_each_fail_once_open_the_circuit() {
    for (rule, policy) in rules().into_iter().enumerate() {
        let mut world = World::new(rule as u64, 0, |_| unreachable!());
        for index in 0..20 {
            world.start(Plan::new(policy.clone(), 1, 1.0));
            world.nodes[index].plan.gap = 3_600_000;
            world.run_for(800);
            world.nodes[index].alive = false;
        }
        assert!(world.server().record().circuit.is_tripped(), "rule {rule}");
    }
}

#[test]
fn without_a_store_local_replicas_serve_and_protect_and_then_agree_again() {
    for (replicas, gap, seed) in
        seeds(2).flat_map(|it| [(3, BUSY, it), (50, 100, it)]).chain([(1000, 1000, 0)])
    {
        let plan = |_| Plan { goes_local: true, ..Plan::new(streak(), gap, 0.0) };
        let mut world = World::new(seed, replicas, plan);
        world.run_for(2000);
        world.server().down_until = world.now + 60_000;
        world.run_for(25_000);
        assert_eq!(world.total(|counts| counts.rejected), 0);
        assert!(world.living().all(|node| node.breaker.snapshot().store_outage));

        world.outage = true;
        world.run_for(10_000);
        world.living().for_each(|it| {
            assert!(it.counts.doomed <= 10 && it.counts.rejected > 0, "{:?}", it.counts)
        });
        world.outage = false;
        world.run_for(10_000);
        assert!(world.all_are(State::Closed));

        // The store returns in a second outage, or after the first.
        world.outage = seed % 2 == 0;
        world.run_for(15_000 + 2 * MAX_STALENESS);
        assert!(!world.living().any(|node| node.breaker.snapshot().store_outage));
        assert_eq!(world.server().record().circuit.is_tripped(), world.outage);
        check_outage(&mut world, true, &format!("{replicas} replicas, seed {seed}"));
        assert_eq!(
            world.living().map(|it| it.breaker.snapshot().rejected_for(Reason::Unavailable)).max(),
            Some(0)
        );
    }
}

#[test]
fn a_store_that_refuses_writes_holds_up_recovery_only_under_reject() {
    for goes_local in [false, true] {
        let mut world = World::new(0, 5, |_| Plan { goes_local, ..Plan::new(streak(), BUSY, 0.0) });
        world.outage = true;
        world.run_for(1000);
        world.outage = false;
        world.server().refuses_writes = true;
        world.run_for(10_000);
        assert!(world.living().all(|node| node.breaker.snapshot().store_outage));
        assert_eq!(world.all_are(State::Closed), goes_local);
        assert_eq!(world.total(|counts| counts.unavailable) == 0, goes_local);
        world.server().refuses_writes = false;
        world.run_for(4 * MAX_STALENESS);
        assert!(world.all_are(State::Closed) && !world.server().record().circuit.is_tripped());
    }
}
