//! A replica's own evidence beats hearsay: who stops for a trip, who objects, and who is isolated.

use std::sync::{Arc, mpsc};
use std::task::{Context, Wake};
use std::time::Duration;

use tripword::{Breaker, Cause, Policy, Reason, State};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

on_each_store!(
    one_with_no_success_stops_and_names_the_proposer,
    a_success_is_evidence_for_a_minute,
    one_whose_last_two_calls_failed_stops,
    one_that_carries_on_stops_at_its_second_failure,
    two_failures_do_not_stop_one_that_is_used_to_errors,
    successes_that_were_in_flight_are_no_objection_and_no_excuse,
    an_objection_closes_the_circuit_and_isolates_the_proposer,
    an_objection_holds_through_the_rounds_of_its_trip,
    an_objection_changes_no_forced_state_and_no_other_trip,
    a_trip_on_a_count_of_failures_over_time_stands,
    a_proposer_that_trips_again_after_a_peers_first_probe_is_isolated,
    a_proposer_whose_own_probe_closed_the_circuit_proposes_again,
    an_isolated_replica_opens_probes_and_closes_by_itself,
    an_isolated_replica_obeys_the_fleet_and_a_reset_ends_its_isolation,
    isolation_lasts_a_minute_and_twice_that_for_one_that_soon_relapses,
    the_default_policy_learns_in_a_fleet_and_any_replicas_reset_makes_it_forget,
);

/// A replica that has tripped, and one that has read of it after `earlier` calls of its own.
fn after_a_trip(fleet: &Fleet, earlier: impl FnOnce(&Breaker)) -> [Breaker; 2] {
    let [sick, other] = ["sick", "other"].map(|name| fleet.named(name, policy()));
    sick.flush().unwrap();
    earlier(&other);
    trip(&sick);
    other.flush().unwrap();
    [sick, other]
}

/// A replica that is isolated, and the one that objected.
fn after_an_objection(fleet: &Fleet) -> [Breaker; 2] {
    let [sick, healthy] = after_a_trip(fleet, |other| succeed(other, 1));
    succeed(&healthy, 3);
    flush([&healthy, &sick]);
    [sick, healthy]
}

/// By the fleet's clock, which the operators' functions do not have.
fn stored_state(fleet: &Fleet) -> State {
    let newcomer = fleet.replica(policy());
    newcomer.flush().unwrap();
    newcomer.state()
}

fn one_with_no_success_stops_and_names_the_proposer(fleet: Fleet) {
    let other = fleet.replica(policy());
    let heard = events(&other);
    trip(&fleet.named("web-3", policy()));
    assert_eq!(refusal(&other), Reason::Open);
    let event = heard();
    assert_eq!((event.cause, event.peer.as_deref()), (Cause::Peer, Some("web-3")));
    assert_eq!(fleet.status().tripped_by.as_deref(), Some("web-3"));
}

fn a_success_is_evidence_for_a_minute(fleet: Fleet) {
    let [_sick, other] = after_a_trip(&fleet, |other| {
        succeed(other, 1);
        fleet.clock.advance(MINUTE - SECOND);
    });
    assert_eq!(other.state(), State::Closed);
    fleet.clock.advance(SECOND);
    assert_eq!(refusal(&other), Reason::Open);
}

fn one_whose_last_two_calls_failed_stops(fleet: Fleet) {
    let [_sick, other] = after_a_trip(&fleet, |other| {
        succeed(other, 100);
        fail(other, 2);
    });
    assert_eq!(refusal(&other), Reason::Open);
}

fn one_that_carries_on_stops_at_its_second_failure(fleet: Fleet) {
    let [_sick, other] = after_a_trip(&fleet, |other| succeed(other, 100));
    let heard = events(&other);
    fail(&other, 1);
    succeed(&other, 2);
    fail(&other, 1);
    assert_eq!(other.acquire().unwrap_err().retry_after(), Some(COOL_DOWN));
    assert_eq!(heard().peer.as_deref(), Some("sick"));
}

fn two_failures_do_not_stop_one_that_is_used_to_errors(fleet: Fleet) {
    let [_sick, other] = after_a_trip(&fleet, |other| {
        for _ in 0..10 {
            fail(other, 1);
            succeed(other, 9);
        }
    });
    fail(&other, 2);
    succeed(&other, 3);
    other.flush().unwrap();
    assert_eq!(fleet.status().isolated, ["sick"]);
}

fn successes_that_were_in_flight_are_no_objection_and_no_excuse(fleet: Fleet) {
    let [sick, other] = fleet.replicas(policy());
    succeed(&other, 1);
    let mut in_flight: Vec<_> = (0..10).map(|_| other.acquire().unwrap()).collect();
    let mut succeed_late = |calls| in_flight.drain(..calls).for_each(|call| call.success());
    for _ in 0..4 {
        fail(&other, 1);
        succeed_late(1);
    }
    trip(&sick);
    other.flush().unwrap();
    fail(&other, 1);
    succeed_late(6);
    fail(&other, 1);
    assert_eq!(states(&[other.clone(), sick]), [State::Open; 2]);
}

fn an_objection_closes_the_circuit_and_isolates_the_proposer(fleet: Fleet) {
    let [sick, healthy] = after_a_trip(&fleet, |other| succeed(other, 1));
    let newcomer = fleet.replica(policy());
    succeed(&healthy, 2);
    healthy.acquire().unwrap().ignore();
    healthy.flush().unwrap();
    assert_eq!(refusal(&newcomer), Reason::Open);
    succeed(&healthy, 1);
    eventually("it is written unasked", || fleet.status().state == State::Closed);
    assert_eq!(
        (fleet.status().isolated, fleet.status().tripped_by),
        (vec!["sick".to_owned()], None)
    );
    assert_eq!(healthy.snapshot().transitions(State::Closed, State::Open), 0);
    let replicas = [sick, healthy, newcomer];
    assert_eq!(states(&replicas), [State::Open, State::Closed, State::Closed]);
    assert_eq!(replicas.map(|replica| replica.snapshot().isolated), [true, false, false]);
}

fn an_objection_holds_through_the_rounds_of_its_trip(fleet: Fleet) {
    let [sick, healthy] = after_a_trip(&fleet, |other| succeed(other, 1));
    for _ in 0..3 {
        fleet.clock.advance(COOL_DOWN);
        fail(&sick, 1);
        sick.flush().unwrap();
        succeed(&healthy, 1);
    }
    healthy.flush().unwrap();
    assert_eq!(
        (fleet.status().state, fleet.status().isolated),
        (State::Closed, vec!["sick".to_owned()])
    );
}

fn an_objection_changes_no_forced_state_and_no_other_trip(fleet: Fleet) {
    let ((healthy, store), sick) = (fleet.watched(policy()), fleet.replica(policy()));
    let meanwhile: [(fn(&Breaker), _); 2] = [
        (|sick| sick.reset().map(|()| trip(sick)).unwrap(), State::Open),
        (|sick| sick.force_open().unwrap(), State::ForcedOpen),
    ];
    for (change, state) in meanwhile {
        sick.reset().unwrap();
        healthy.flush().unwrap();
        succeed(&healthy, 1);
        trip(&sick);
        healthy.flush().unwrap();
        let sick = sick.clone();
        store.on_next_write(Fault::Before(Box::new(move || change(&sick))));
        succeed(&healthy, 3);
        healthy.flush().unwrap();
        assert_eq!((fleet.status().state, fleet.status().isolated), (state, vec![]));
    }
    assert_eq!(refusal(&healthy), Reason::ForcedOpen);
}

fn a_trip_on_a_count_of_failures_over_time_stands(fleet: Fleet) {
    let [sick, healthy] = fleet.replicas(Policy::builder().failure_count(3));
    succeed(&healthy, 100);
    trip(&sick);
    healthy.flush().unwrap();
    assert_eq!(refusal(&healthy), Reason::Open);
}

fn a_proposer_that_trips_again_after_a_peers_first_probe_is_isolated(fleet: Fleet) {
    let [sick, other] = after_a_trip(&fleet, |_| ());
    fleet.clock.advance(COOL_DOWN);
    succeed(&other, 1);
    flush([&other, &sick]);
    assert!(fleet.status().isolated.is_empty());
    trip(&sick);
    assert_eq!((sick.state(), stored_state(&fleet)), (State::Open, State::Closed));
    assert_eq!(fleet.status().isolated, ["sick"]);
}

fn a_proposer_whose_own_probe_closed_the_circuit_proposes_again(fleet: Fleet) {
    let replica = fleet.replica(policy());
    trip(&replica);
    fleet.clock.advance(COOL_DOWN);
    succeed(&replica, 1);
    trip(&replica);
    assert_eq!((stored_state(&fleet), fleet.status().isolated), (State::Open, vec![]));
}

fn an_isolated_replica_opens_probes_and_closes_by_itself(fleet: Fleet) {
    let [sick, _healthy] = after_an_objection(&fleet);
    let record = fleet.stored();
    for outcome in [fail, succeed] {
        assert_eq!(refusal(&sick), Reason::Open);
        fleet.clock.advance(COOL_DOWN);
        outcome(&sick, 1);
    }
    fail(&sick, 2);
    sick.flush().unwrap();
    fail(&sick, 1);
    sick.flush().unwrap();
    assert_eq!((sick.state(), fleet.stored()), (State::Open, record));
}

fn an_isolated_replica_obeys_the_fleet_and_a_reset_ends_its_isolation(fleet: Fleet) {
    let [sick, healthy] = after_an_objection(&fleet);
    fleet.clock.advance(COOL_DOWN);
    trip(&healthy);
    assert_eq!(sick.acquire().unwrap_err().retry_after(), Some(COOL_DOWN));
    healthy.force_closed().unwrap();
    sick.flush().unwrap();
    fail(&sick, 10);
    healthy.reset().unwrap();
    sick.flush().unwrap();
    assert!(!sick.snapshot().isolated && fleet.status().isolated.is_empty());
    trip(&sick);
    assert_eq!(stored_state(&fleet), State::Open);
}

fn isolation_lasts_a_minute_and_twice_that_for_one_that_soon_relapses(fleet: Fleet) {
    let [sick, healthy] = after_an_objection(&fleet);
    for term in [MINUTE, 2 * MINUTE] {
        fleet.clock.advance(term - SECOND);
        succeed(&sick, 1);
        assert!(sick.snapshot().isolated);
        fleet.clock.advance(SECOND);
        succeed(&healthy, 1);
        assert!(!sick.snapshot().isolated);
        trip(&sick);
        assert_eq!(stored_state(&fleet), State::Open);
        healthy.flush().unwrap();
        succeed(&healthy, 3);
        flush([&healthy, &sick]);
    }
}

fn the_default_policy_learns_in_a_fleet_and_any_replicas_reset_makes_it_forget(fleet: Fleet) {
    let [flaky, operator] = fleet.replicas(Policy::builder());
    fail(&flaky, 4);
    succeed(&flaky, 1);
    assert!(flaky.snapshot().streak_threshold > Some(5));
    operator.reset().unwrap();
    flaky.flush().unwrap();
    assert_eq!(flaky.snapshot().streak_threshold, Some(5));

    // One that only hears of the outage and of its end comes back gradually too.
    let heard = events(&operator);
    fail(&flaky, 5);
    flush([&flaky, &operator]);
    assert_eq!(heard().new, State::Open);
    fleet.clock.advance(SECOND);
    succeed(&flaky, 1);
    flush([&flaky, &operator]);
    assert_eq!(heard().new, State::Closed);
    let calls: Vec<_> = (0..1000).map_while(|_| operator.try_acquire().ok()).collect();
    assert!((1..100).contains(&calls.len()), "{}", calls.len());

    // Forgetting the ramp wakes those who wait in it, and they may use the breaker.
    struct Curious(Breaker, mpsc::Sender<State>);
    impl Wake for Curious {
        fn wake(self: Arc<Self>) {
            let _ = self.1.send(self.0.snapshot().state);
        }
    }
    let ((sender, woken), mut waiting) = (mpsc::channel(), Box::pin(operator.acquire_async()));
    let waker = Arc::new(Curious(operator.clone(), sender)).into();
    assert!(waiting.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    flaky.reset().unwrap();
    operator.flush().unwrap();
    assert_eq!(woken.recv_timeout(PATIENCE), Ok(State::Closed));
    assert!(block_on(waiting).is_ok());
}
