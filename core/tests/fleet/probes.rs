//! The probe allowance, across replicas.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use tripword::{Breaker, Cause, Reason, State};

use crate::support::*;

on_each_store!(
    a_herd_across_replicas_gets_only_the_allowance,
    a_thousand_callers_in_half_open_share_one_write,
    successes_of_different_replicas_close_it,
    a_failed_probe_reopens_it_everywhere,
    an_ignored_probe_gives_its_slot_to_a_peer,
    a_dead_replica_delays_recovery_by_its_lease,
    a_probe_that_outlives_its_lease_frees_no_slot,
    try_acquire_gets_its_lease_in_the_background,
    a_lease_that_nobody_takes_is_given_back,
    a_probes_own_calls_ride_on_it,
    a_store_an_hour_away_keeps_the_cool_down_and_the_bound,
    a_replica_whose_callers_are_far_apart_keeps_its_lease_for_the_next,
    the_cool_down_is_at_least_max_staleness,
    one_that_has_just_failed_leaves_the_round_to_another_that_asks,
);

fn half_open(fleet: &Fleet, replica: &Breaker) {
    trip(replica);
    fleet.clock.advance(COOL_DOWN);
}

fn a_herd_across_replicas_gets_only_the_allowance(fleet: Fleet) {
    let replicas = fleet.replicas::<8>(policy().probes(2));
    half_open(&fleet, &replicas[0]);
    let start = Barrier::new(64);
    let answers: Vec<_> = thread::scope(|scope| {
        let call = |replica| {
            start.wait();
            Breaker::acquire(replica)
        };
        let callers: Vec<_> =
            replicas.iter().cycle().take(64).map(|it| scope.spawn(move || call(it))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    let refused = answers.iter().filter_map(|answer| answer.as_ref().err());
    assert_eq!(refused.map(|it| it.reason()).collect::<Vec<_>>(), [Reason::Probing; 62]);
}

fn a_thousand_callers_in_half_open_share_one_write(fleet: Fleet) {
    half_open(&fleet, &fleet.replica(policy()));
    let (replica, store) = fleet.watched(policy().probes(2));
    let heard = events(&replica);
    let answers = herd(&replica, &store, 1000);
    assert_eq!(answers.iter().flatten().count(), 2);
    assert_eq!((store.reads(), store.writes()), (1, 1));
    assert_eq!([heard().cause, heard().cause], [Cause::Peer, Cause::CoolDownElapsed]);
}

fn successes_of_different_replicas_close_it(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy().probes(2));
    half_open(&fleet, &first);
    let probes = [first.acquire().unwrap(), second.acquire().unwrap()];
    probes.into_iter().for_each(|probe| probe.success());
    flush([&first, &second, &first]);
    assert_eq!([first.state(), second.state()], [State::Closed; 2]);
}

fn a_failed_probe_reopens_it_everywhere(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy().probes(2).max_cool_down(PATIENCE));
    half_open(&fleet, &first);
    let (failing, late) = (first.acquire().unwrap(), second.acquire().unwrap());
    failing.failure();
    first.flush().unwrap();
    late.success();
    second.flush().unwrap();
    assert_eq!(second.acquire().unwrap_err().retry_after(), Some(2 * COOL_DOWN));
    assert_eq!(second.snapshot().failed_rounds, 1);
}

fn an_ignored_probe_gives_its_slot_to_a_peer(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    half_open(&fleet, &first);
    first.acquire().unwrap().ignore();
    first.flush().unwrap();
    assert_eq!(first.state(), State::HalfOpen);
    succeed(&second, 1);
    assert_eq!(second.state(), State::Closed);
}

fn a_dead_replica_delays_recovery_by_its_lease(fleet: Fleet) {
    let [dead, alive] = fleet.replicas(policy());
    half_open(&fleet, &dead);
    std::mem::forget(dead.acquire().unwrap());
    fleet.clock.advance(30 * SECOND - Duration::from_millis(1));
    assert_eq!(refusal(&alive), Reason::Probing);
    fleet.clock.advance(Duration::from_millis(1));
    succeed(&alive, 1);
    assert_eq!(alive.state(), State::Closed);
}

fn a_probe_that_outlives_its_lease_frees_no_slot(fleet: Fleet) {
    let [slow, other] = fleet.replicas(policy());
    half_open(&fleet, &slow);
    let overdue = slow.acquire().unwrap();
    fleet.clock.advance(30 * SECOND);
    let _current = other.acquire().unwrap();
    overdue.ignore();
    slow.flush().unwrap();
    assert_eq!(refusal(&slow), Reason::Probing);
}

fn try_acquire_gets_its_lease_in_the_background(fleet: Fleet) {
    let replica = fleet.replica(policy());
    half_open(&fleet, &replica);
    replica.flush().unwrap();
    let rejection = replica.try_acquire().unwrap_err();
    assert_eq!(rejection.reason(), Reason::Probing);
    assert!(rejection.retry_after().is_some_and(|wait| wait < SECOND));
    eventually("a probe is admitted", || {
        replica.try_acquire().map(|probe| probe.success()).is_ok()
    });
    assert_eq!(replica.state(), State::Closed);
}

fn a_lease_that_nobody_takes_is_given_back(fleet: Fleet) {
    let [fickle, other] = fleet.replicas(policy());
    half_open(&fleet, &fickle);
    fickle.flush().unwrap();
    fickle.try_acquire().unwrap_err();
    eventually("the lease is granted", || fickle.snapshot().probes_in_flight == 1);
    assert_eq!(refusal(&other), Reason::Probing);
    fleet.clock.advance(SECOND);
    eventually("the peer gets it", || other.flush().is_ok() && other.acquire().is_ok());
}

fn a_probes_own_calls_ride_on_it(fleet: Fleet) {
    let replica = fleet.replica(policy());
    half_open(&fleet, &replica);
    assert_eq!(replica.call(|| replica.call(|| Ok::<_, ()>(1))), Ok(1));
    assert_eq!(replica.state(), State::Closed);
}

fn a_store_an_hour_away_keeps_the_cool_down_and_the_bound(fleet: Fleet) {
    let replica = |cool_down| {
        let store = fleet.store();
        store.shift_clock(-3600);
        let policy = policy().cool_down(cool_down).probe_lease(30 * PATIENCE);
        fleet.in_real_time(&store, policy).build().unwrap()
    };
    trip(&replica(Duration::from_millis(50)));
    let newcomer = replica(10 * PATIENCE);
    let mut probe = None;
    eventually("a new replica probes", || {
        probe = newcomer.acquire().ok();
        probe.is_some()
    });
    assert_eq!(refusal(&replica(SECOND)), Reason::Probing);
    probe.unwrap().failure();
    newcomer.flush().unwrap();
    let left = replica(SECOND).acquire().unwrap_err().retry_after().unwrap();
    assert!((9 * PATIENCE..11 * PATIENCE).contains(&left), "{left:?}");
}

fn a_replica_whose_callers_are_far_apart_keeps_its_lease_for_the_next(fleet: Fleet) {
    let replica = fleet.replica(policy());
    half_open(&fleet, &replica);
    for _ in 0..2 {
        replica.flush().unwrap();
        assert_eq!(replica.try_acquire().unwrap_err().reason(), Reason::Probing);
        eventually("the lease is granted", || replica.snapshot().probes_in_flight == 1);
        fleet.clock.advance(3 * SECOND);
    }
    replica.flush().unwrap();
    assert!(replica.try_acquire().unwrap().is_probe());
}

fn the_cool_down_is_at_least_max_staleness(fleet: Fleet) {
    let replica = fleet.replica(policy().cool_down(Duration::from_millis(50)));
    trip(&replica);
    assert_eq!(replica.acquire().unwrap_err().retry_after(), Some(SECOND));
    fleet.clock.advance(SECOND);
    replica.acquire().unwrap().failure();
    assert_eq!(replica.acquire().unwrap_err().retry_after(), Some(SECOND));
}

fn one_that_has_just_failed_leaves_the_round_to_another_that_asks(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy().max_cool_down(COOL_DOWN));
    trip(&first);
    for [failed, other] in [[&first, &second], [&second, &first]] {
        assert_eq!(refusal(other), Reason::Open);
        other.flush().unwrap();
        fleet.clock.advance(COOL_DOWN);
        assert_eq!(failed.acquire().unwrap_err().retry_after(), Some(2 * SECOND));
        other.acquire().unwrap().failure();
        other.flush().unwrap();
    }
    // One that asks and does not come holds it up no longer than that.
    assert_eq!(refusal(&second), Reason::Open);
    second.flush().unwrap();
    fleet.clock.advance(COOL_DOWN + 2 * SECOND);
    assert!(first.acquire().unwrap().is_probe());
}
