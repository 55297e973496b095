//! Outcomes of several replicas, under one set of rules.

use std::time::Duration;

use tripword::{Breaker, Outcome, Policy, PolicyBuilder, Reason, State};

use crate::support::*;

on_each_store!(
    five_replicas_that_each_fail_once_open_a_threshold_of_five,
    failures_scattered_among_successes_do_not_open_it,
    scattered_failures_meet_failure_count,
    failures_pool_with_no_flush,
    a_failure_that_a_success_follows_costs_no_write,
    outcomes_leave_a_time_window,
    a_joining_worker_inherits_the_streak_and_the_deadline,
    stragglers_neither_move_the_deadline_nor_count_later,
    retry_after_reaches_the_fleet,
    a_permit_that_is_held_succeeds_at_the_time_of_its_end,
    a_wrapped_call_that_outlasts_a_refresh_succeeds_at_the_time_of_its_end,
    a_peers_success_ends_the_streak,
    a_slow_call_does_not_trip_on_a_streak_that_has_ended,
    a_trip_on_a_streak_that_the_store_disproves_is_never_written,
    replicas_that_have_been_succeeding_pool_a_streak_and_carry_on,
    each_replica_judges_a_rate_and_a_window_of_calls_by_its_own_calls,
    a_rolling_deploy_keeps_both_policies_working,
    writes_do_not_grow_with_counted_failures,
);

/// In real time, since the order of outcomes is what these tests are about.
fn five(fleet: &Fleet, policy: PolicyBuilder) -> [Breaker; 5] {
    let replica = |_| fleet.in_real_time(&fleet.store(), policy.clone()).max_staleness(PATIENCE);
    std::array::from_fn(replica).map(|builder| builder.build().unwrap())
}

fn five_replicas_that_each_fail_once_open_a_threshold_of_five(fleet: Fleet) {
    let replicas = fleet.replicas::<5>(policy().consecutive_failures(5));
    replicas[..4].iter().for_each(|replica| fail(replica, 1));
    assert_eq!(states(&replicas), [State::Closed; 5]);
    fail(&replicas[4], 1);
    assert_eq!(states(&replicas), [State::Open; 5]);
}

/// The streak, once a replica that last succeeded a moment after a peer's two failures has written.
fn streak_after(fleet: &Fleet, succeed_around: impl FnOnce(&Breaker, &dyn Fn())) -> u32 {
    let [healthy, failing] = fleet.replicas(policy());
    succeed(&healthy, 20);
    fleet.clock.advance(Duration::from_millis(1));
    succeed_around(&healthy, &|| {
        fleet.clock.advance(Duration::from_millis(10));
        fail(&failing, 2);
        fleet.clock.advance(Duration::from_millis(10));
    });
    flush([&failing, &healthy]);
    fleet.streak()
}

fn scatter(fleet: &Fleet, replicas: &[Breaker]) {
    for replica in replicas {
        fleet.clock.advance(Duration::from_millis(1));
        succeed(replica, 800);
        fail(replica, 1);
    }
}

fn failures_scattered_among_successes_do_not_open_it(fleet: Fleet) {
    let replicas = fleet.replicas::<5>(policy().consecutive_failures(5));
    replicas.iter().for_each(|replica| succeed(replica, 1));
    scatter(&fleet, &replicas);
    assert_eq!(states(&replicas), [State::Closed; 5]);
    assert_eq!(fleet.streak(), 1);
}

fn scattered_failures_meet_failure_count(fleet: Fleet) {
    let replicas =
        five(&fleet, Policy::builder().failure_count(5).window(10 * PATIENCE).cool_down(PATIENCE));
    scatter(&fleet, &replicas);
    assert_eq!(states(&replicas), [State::Open; 5]);
}

fn failures_pool_with_no_flush(fleet: Fleet) {
    let replicas = fleet.replicas::<3>(policy());
    replicas.iter().for_each(|replica| fail(replica, 1));
    eventually("one of them opens it", || {
        fleet.clock.advance(Duration::from_millis(10));
        replicas.iter().any(|replica| replica.snapshot().state != State::Closed)
    });
}

fn a_failure_that_a_success_follows_costs_no_write(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    for _ in 0..100 {
        fail(&replica, 2);
        succeed(&replica, 1);
    }
    replica.flush().unwrap();
    assert_eq!(store.writes(), 0);
}

fn half_of_ten() -> PolicyBuilder {
    Policy::builder().failure_rate(0.5).min_calls(10)
}

fn outcomes_leave_a_time_window(fleet: Fleet) {
    let [first, second] = fleet.replicas(Policy::builder().failure_count(3).window(60 * SECOND));
    fail(&first, 1);
    fleet.clock.advance(SECOND);
    fail(&first, 1);
    first.flush().unwrap();
    fleet.clock.advance(59 * SECOND);
    fail(&second, 1);
    assert_eq!((second.state(), second.snapshot().window_failures), (State::Closed, 2));
    fail(&second, 1);
    assert_eq!(second.state(), State::Open);
}

fn a_joining_worker_inherits_the_streak_and_the_deadline(fleet: Fleet) {
    let first = fleet.replica(policy());
    fail(&first, 2);
    first.flush().unwrap();
    let second = fleet.replica(policy());
    fail(&second, 1);
    assert_eq!(second.state(), State::Open);
    second.flush().unwrap();

    fleet.clock.advance(9 * SECOND);
    let third = fleet.replica(policy());
    assert_eq!(third.acquire().unwrap_err().retry_after(), Some(SECOND));
    fleet.clock.advance(SECOND - Duration::from_millis(1));
    assert_eq!(refusal(&third), Reason::Open);
    fleet.clock.advance(Duration::from_millis(1));
    let probe = third.acquire().unwrap();
    assert!(probe.is_probe());
    assert_eq!([refusal(&first), refusal(&second)], [Reason::Probing; 2]);
}

fn stragglers_neither_move_the_deadline_nor_count_later(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    let mut stragglers: Vec<_> = (0..7).map(|_| second.acquire().unwrap()).collect();
    trip(&first);
    fleet.clock.advance(9 * SECOND);
    // The second replica has not heard of the trip, and trips by itself.
    stragglers.drain(..4).for_each(|straggler| straggler.failure());
    second.flush().unwrap();
    fleet.clock.advance(SECOND);
    succeed(&second, 1);
    stragglers.into_iter().for_each(|straggler| straggler.failure());
    assert_eq!(states(&[second, first]), [State::Closed; 2]);
    assert_eq!(fleet.streak(), 0);
}

fn retry_after_reaches_the_fleet(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    second.flush().unwrap();
    fail(&first, 2);
    second.acquire().unwrap().record(Outcome::RetryAfter(120 * SECOND));
    flush([&first, &second, &first]);
    let wait = first.acquire().unwrap_err().retry_after().unwrap();
    assert_eq!(wait, 120 * SECOND);
}

fn a_permit_that_is_held_succeeds_at_the_time_of_its_end(fleet: Fleet) {
    let streak = streak_after(&fleet, |healthy, peer_fails| {
        let permit = healthy.acquire().unwrap();
        peer_fails();
        permit.success();
    });
    assert_eq!(streak, 0);
}

fn a_wrapped_call_that_outlasts_a_refresh_succeeds_at_the_time_of_its_end(fleet: Fleet) {
    let streak = streak_after(&fleet, |healthy, peer_fails| {
        let call = || healthy.flush().inspect(|()| peer_fails());
        healthy.call(call).unwrap();
    });
    assert_eq!(streak, 0);
}

fn a_peers_success_ends_the_streak(fleet: Fleet) {
    let [first, second, healthy] = fleet.replicas(policy());
    succeed(&healthy, 1);
    fail(&first, 2);
    fleet.clock.advance(Duration::from_millis(1));
    succeed(&healthy, 1);
    flush([&first, &healthy]);
    fail(&second, 2);
    assert_eq!(states(&[first, second, healthy]), [State::Closed; 3]);
    assert_eq!(fleet.streak(), 2);
}

fn a_slow_call_does_not_trip_on_a_streak_that_has_ended(fleet: Fleet) {
    let [first, slow, healthy] = fleet.replicas(policy());
    fail(&first, 2);
    first.flush().unwrap();
    let call = slow.acquire().unwrap();
    fleet.clock.advance(30 * SECOND);
    succeed(&healthy, 1);
    healthy.flush().unwrap();
    call.failure();
    assert_eq!(states(&[slow, healthy]), [State::Closed; 2]);
    assert_eq!(fleet.streak(), 1);
}

fn a_trip_on_a_streak_that_the_store_disproves_is_never_written(fleet: Fleet) {
    let [first, healthy, last] = fleet.replicas(policy());
    fail(&first, 2);
    flush([&first, &last]);
    fleet.clock.advance(Duration::from_millis(20));
    succeed(&healthy, 1);
    healthy.flush().unwrap();
    fleet.clock.advance(Duration::from_millis(20));
    // It has not heard of the success, and the healthy replica is never heard from again.
    fail(&last, 1);
    assert_eq!(states(&[last, first]), [State::Closed; 2]);
    assert_eq!(fleet.streak(), 1);
}

fn replicas_that_have_been_succeeding_pool_a_streak_and_carry_on(fleet: Fleet) {
    let replicas = fleet.replicas::<3>(policy());
    replicas.iter().for_each(|replica| succeed(replica, 100));
    fleet.clock.advance(Duration::from_millis(1));
    replicas.iter().for_each(|replica| fail(replica, 1));
    assert_eq!((states(&replicas), fleet.status().state), (vec![State::Closed; 3], State::Open));
    fail(&replicas[0], 1);
    assert_eq!(refusal(&replicas[0]), Reason::Open);
    // The last of them only completed the streak, and is not to blame.
    succeed(&replicas[1], 3);
    assert_eq!((states(&replicas), fleet.status().isolated), (vec![State::Closed; 3], vec![]));
}

fn each_replica_judges_a_rate_and_a_window_of_calls_by_its_own_calls(fleet: Fleet) {
    for rule in [half_of_ten(), Policy::builder().failure_count(5).window_calls(10)] {
        let replicas = fleet.replicas::<3>(rule);
        for replica in &replicas {
            fail(replica, 4);
            succeed(replica, 6);
        }
        assert_eq!(states(&replicas), [State::Closed; 3]);
        let snapshot = replicas[0].snapshot();
        assert_eq!((snapshot.window_calls, snapshot.window_failures), (10, 4));
    }
    assert_eq!(fleet.stored(), None);
}

fn a_rolling_deploy_keeps_both_policies_working(fleet: Fleet) {
    let old = fleet.replica(policy().consecutive_failures(100).probes(3));
    let new = fleet.replica(Policy::builder().failure_count(2).cool_down(COOL_DOWN).probes(1));
    succeed(&old, 1);
    fail(&new, 2);
    flush([&new, &old]);
    assert_eq!(refusal(&old), Reason::Open);

    fleet.clock.advance(COOL_DOWN + 2 * SECOND);
    let probes = [old.acquire().unwrap(), old.acquire().unwrap()];
    assert_eq!(refusal(&new), Reason::Probing);
    probes.into_iter().for_each(|probe| probe.success());
    flush([&old, &new]);
    succeed(&new, 1);
    assert_eq!(states(&[new, old]), [State::Closed; 2]);
}

fn writes_do_not_grow_with_counted_failures(fleet: Fleet) {
    let (replica, store) = fleet.watched(Policy::builder().failure_count(10_000));
    for _ in 0..5000 {
        succeed(&replica, 3);
        fail(&replica, 1);
    }
    replica.flush().unwrap();
    assert_eq!((store.reads(), store.writes()), (2, 1));
    assert!(fleet.stored().unwrap().body.len() < 2000);
    let newcomer = fleet.replica(Policy::builder().failure_count(10_000));
    newcomer.flush().unwrap();
    assert_eq!(newcomer.snapshot().window_failures, 5000);
}
