//! A store that is down, full, slow or far, under each choice of `on_store_outage`.

use std::sync::Arc;
use std::time::Duration;

use tripword::{Breaker, PolicyBuilder, Reason, State};

use crate::support::*;

on_each_store!(
    a_local_replica_opens_probes_and_closes_with_no_store,
    a_trip_that_still_holds_is_proposed_when_the_store_returns,
    a_local_replica_keeps_a_forced_state_and_waits_for_no_peers_probe,
    a_dry_run_and_a_circuit_forced_closed_never_reject_for_want_of_a_store,
    a_store_that_refuses_writes_is_an_outage_for_an_open_circuit,
    a_stall_that_outlasts_a_callers_wait_is_no_outage_and_ends_with_the_answer,
    a_read_that_timed_out_is_repeated_at_once,
    a_command_waits_while_a_far_store_keeps_answering,
    a_circuit_with_few_calls_recovers_through_a_far_store,
);

fn local(fleet: &Fleet, policy: PolicyBuilder) -> (Breaker, Arc<Faulty>) {
    let store = fleet.store();
    (fleet.builder(&store, policy).on_store_outage("local").build().unwrap(), store)
}

fn lose(fleet: &Fleet, store: &Faulty) {
    store.set_down(true);
    fleet.clock.advance(2 * SECOND);
}

fn a_local_replica_opens_probes_and_closes_with_no_store(fleet: Fleet) {
    let (replica, store) = local(&fleet, policy());
    store.set_down(true);
    replica.try_acquire().unwrap().success();
    fail(&replica, 3);
    assert_eq!(refusal(&replica), Reason::Open);
    assert!(replica.snapshot().store_outage);
    for outcome in [fail, succeed] {
        fleet.clock.advance(COOL_DOWN);
        outcome(&replica, 1);
    }
    assert_eq!(replica.state(), State::Closed);
    store.set_down(false);
    fleet.clock.advance(SECOND);
    eventually("the outage ends unasked", || !replica.snapshot().store_outage);
    replica.flush().unwrap();
    assert_eq!(fleet.stored(), None);
}

fn a_trip_that_still_holds_is_proposed_when_the_store_returns(fleet: Fleet) {
    let (replica, store) = local(&fleet, policy());
    lose(&fleet, &store);
    fail(&replica, 3);
    fleet.clock.advance(COOL_DOWN);
    fail(&replica, 1);
    store.set_down(false);
    replica.flush().unwrap();
    let wait = |breaker: &Breaker| breaker.acquire().unwrap_err().retry_after();
    assert_eq!([wait(&replica), wait(&fleet.replica(policy()))], [Some(COOL_DOWN); 2]);
}

fn a_local_replica_keeps_a_forced_state_and_waits_for_no_peers_probe(fleet: Fleet) {
    let ((replica, store), peer) = (local(&fleet, policy()), fleet.replica(policy()));
    trip(&peer);
    fleet.clock.advance(COOL_DOWN);
    let _probe = peer.acquire().unwrap();
    assert_eq!(refusal(&replica), Reason::Probing);
    lose(&fleet, &store);
    assert!(replica.acquire().unwrap().is_probe());

    store.set_down(false);
    replica.force_open().unwrap();
    lose(&fleet, &store);
    assert_eq!([refusal(&replica), refusal(&replica)], [Reason::ForcedOpen; 2]);
}

fn a_dry_run_and_a_circuit_forced_closed_never_reject_for_want_of_a_store(fleet: Fleet) {
    let (dry, forced) = (fleet.watched(policy().dry_run(true)), fleet.watched(policy()));
    forced.0.force_closed().unwrap();
    for (replica, store) in [dry, forced] {
        lose(&fleet, &store);
        replica.try_acquire().unwrap().success();
        fail(&replica, 10);
        fleet.clock.advance(COOL_DOWN);
        succeed(&replica, 10);
    }
}

fn a_store_that_refuses_writes_is_an_outage_for_an_open_circuit(fleet: Fleet) {
    let ((strict, strict_store), (lenient, store)) =
        (fleet.watched(policy()), local(&fleet, policy()));
    trip(&fleet.replica(policy()));
    strict_store.set_read_only(true);
    store.set_read_only(true);
    fleet.clock.advance(COOL_DOWN);
    assert_eq!(refusal(&strict), Reason::Unavailable);
    succeed(&lenient, 10);
    assert!(strict.snapshot().store_outage && lenient.snapshot().store_outage);

    strict_store.set_read_only(false);
    fleet.clock.advance(SECOND);
    assert!(strict.acquire().unwrap().is_probe());
    eventually("the outage ends", || !strict.snapshot().store_outage);
}

fn a_stall_that_outlasts_a_callers_wait_is_no_outage_and_ends_with_the_answer(fleet: Fleet) {
    let store = fleet.store();
    let replica = fleet.builder(&store, policy()).store_timeout(SECOND / 5).build().unwrap();
    let stall = store.stall_next_read();
    assert_eq!(refusal(&replica), Reason::Unavailable);
    assert!(!replica.snapshot().store_outage);
    drop(stall);
    // The clock stands still, so no delay runs out.
    eventually("the store answers", || replica.store_error().is_none());
    succeed(&replica, 1);
    assert_eq!(replica.snapshot().store_errors, 0);
}

fn a_read_that_timed_out_is_repeated_at_once(fleet: Fleet) {
    let ((replica, store), clock) = (fleet.watched(policy()), fleet.clock.clone());
    store.on_next_read(Fault::TimeOutAfter(Box::new(move || clock.advance(2 * SECOND))));
    let _ = replica.try_acquire();
    eventually("it is back", || replica.snapshot().snapshot_age.is_some());
    assert_eq!(replica.snapshot().store_errors, 1);
}

/// A replica whose caller cannot wait for both a read and a write.
fn far_replica(fleet: &Fleet) -> Breaker {
    let store = fleet.store();
    let replica = fleet.builder(&store, policy()).store_timeout(4 * SECOND).build().unwrap();
    replica.flush().unwrap();
    store.set_round_trip(Duration::from_millis(2050));
    replica
}

fn a_command_waits_while_a_far_store_keeps_answering(fleet: Fleet) {
    far_replica(&fleet).force_open().unwrap();
}

fn a_circuit_with_few_calls_recovers_through_a_far_store(fleet: Fleet) {
    trip(&fleet.replica(policy()));
    let replica = far_replica(&fleet);
    fleet.clock.advance(COOL_DOWN);
    let probed = (0..3).any(|_| {
        let probed = replica.acquire().map(|probe| probe.success()).is_ok();
        eventually("its lease has come", || probed || replica.snapshot().probes_in_flight == 1);
        fleet.clock.advance(3 * SECOND);
        replica.flush().unwrap();
        probed
    });
    assert!(probed && replica.state() == State::Closed);
    assert_eq!(replica.snapshot().store_errors, 0);
}
