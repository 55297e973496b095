//! Stores that lose replies, records and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake};
use std::time::{Duration, Instant};

use tripword::fleet::{self, StoreErrorKind, Stored};
use tripword::{Breaker, Reason, State};

use crate::support::*;

on_each_store!(
    a_write_whose_reply_is_lost_counts_once,
    a_lost_reply_counts_once_even_after_peers_have_written,
    a_connection_cut_after_a_write_counts_it_once,
    a_lease_or_command_whose_reply_is_lost_is_kept,
    a_write_that_loses_a_race_is_made_again,
    throttled_writes_lose_nothing_and_stop_no_call,
    a_lease_that_cannot_be_written_admits_nobody,
    a_reply_later_than_max_staleness_admits_nothing,
    a_slow_closed_reply_does_not_undo_a_trip,
    a_failover_cannot_lift_a_pause,
    a_failover_voids_the_leases_that_it_loses,
    what_an_idle_replica_knew_long_ago_is_not_restored,
    a_store_clock_set_back_does_not_prolong_a_cool_down,
    a_damaged_record_stops_only_its_circuit_until_a_reset,
    a_newer_format_is_never_overwritten,
    a_client_that_panics_is_an_outage,
    the_stored_samples_open,
    outcomes_that_lose_a_race_are_written_after_a_pause,
    a_trip_does_not_wait_for_that_pause,
    a_caller_that_was_frozen_waits_anew_once_and_does_not_blame_the_store,
    a_read_that_a_freeze_outlasted_is_repeated_and_is_no_outage,
    after_a_refused_last_flush_the_next_drop_does_not_wait,
    replicas_that_nobody_calls_put_back_a_force_that_is_lost,
    a_waker_that_panics_does_not_stop_the_worker,
);

fn a_write_whose_reply_is_lost_counts_once(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    store.on_next_write(Fault::LoseReply);
    fail(&replica, 2);
    replica.flush().unwrap();
    assert_eq!((replica.state(), fleet.streak(), store.writes()), (State::Closed, 2, 1));
}

fn a_lost_reply_counts_once_even_after_peers_have_written(fleet: Fleet) {
    let patient = policy().consecutive_failures(100);
    let ((replica, store), peer) = (fleet.watched(patient.clone()), fleet.replica(patient));
    fail(&replica, 2);
    store.on_next_write(Fault::LoseReply);
    store.on_next_read(Fault::Before(Box::new(|| ())));
    store.on_next_read(Fault::Refuse(StoreErrorKind::Unreachable));
    replica.flush().unwrap_err();
    for _ in 0..3 {
        fail(&peer, 1);
        peer.flush().unwrap();
    }
    fail(&replica, 1);
    replica.flush().unwrap();
    assert_eq!(fleet.streak(), 6);
}

fn a_connection_cut_after_a_write_counts_it_once(fleet: Fleet) {
    let proxy = Proxy::before(&fleet.url);
    let replica = Breaker::builder(NAME).fleet(&proxy.url).store_timeout(PATIENCE);
    let replica = replica.clock(fleet.clock.clone()).build().unwrap();
    fail(&replica, 3);
    proxy.set(Traffic::WriteUnanswered);
    replica.flush().unwrap();
    assert!(proxy.traffic() == Traffic::Flows);
    assert_eq!((replica.state(), fleet.streak()), (State::Closed, 3));
}

fn a_lease_or_command_whose_reply_is_lost_is_kept(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    trip(&replica);
    fleet.clock.advance(COOL_DOWN);
    store.on_next_write(Fault::LoseReply);
    let _probe = replica.acquire().unwrap();
    assert_eq!((replica.snapshot().probes_in_flight, store.writes()), (1, 2));
    store.on_next_write(Fault::LoseReply);
    replica.force_open().unwrap();
    assert_eq!((replica.state(), store.writes()), (State::ForcedOpen, 3));
}

fn a_write_that_loses_a_race_is_made_again(fleet: Fleet) {
    let ((replica, store), peer) = (fleet.watched(policy()), fleet.replica(policy()));
    fail(&replica, 1);
    fail(&peer, 1);
    store.on_next_write(Fault::Before(Box::new(move || peer.flush().unwrap())));
    replica.flush().unwrap();
    assert_eq!((store.writes(), fleet.streak()), (2, 2));
}

/// A replica whose write of one failure has just lost to a peer's.
fn loser_of_a_race(fleet: &Fleet) -> Breaker {
    let ((replica, store), peer) = (fleet.watched(policy()), fleet.replica(policy()));
    store.on_next_write(Fault::Before(Box::new(move || {
        fail(&peer, 1);
        peer.flush().unwrap();
    })));
    fail(&replica, 1);
    fleet.clock.advance(SECOND / 2);
    eventually("it reads the winner's record", || replica.snapshot().consecutive_failures == 2);
    // The worker ends that turn before it serves another circuit.
    fleet.neighbour(&store).flush().unwrap();
    assert_eq!((store.writes(), fleet.streak()), (1, 1));
    replica
}

fn throttled_writes_lose_nothing_and_stop_no_call(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy().consecutive_failures(100));
    for _ in 0..3 {
        store.on_next_write(Fault::Refuse(StoreErrorKind::Throttled));
        fail(&replica, 1);
        replica.flush().unwrap_err();
    }
    assert_eq!((store.writes(), replica.snapshot().store_errors), (3, 3));
    fleet.clock.advance(SECOND);
    eventually("it is written unasked", || fleet.stored().is_some());
    assert_eq!(fleet.streak(), 3);
}

fn a_lease_that_cannot_be_written_admits_nobody(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    trip(&replica);
    fleet.clock.advance(COOL_DOWN);
    store.on_next_write(Fault::Refuse(StoreErrorKind::Throttled));
    assert!((0..100).all(|_| refusal(&replica) == Reason::Unavailable));
    assert_eq!(store.writes(), 2);
    fleet.clock.advance(SECOND);
    assert!(replica.acquire().unwrap().is_probe());
}

fn a_reply_later_than_max_staleness_admits_nothing(fleet: Fleet) {
    let ((replica, store), peer) = (fleet.watched(policy()), fleet.replica(policy()));
    let clock = fleet.clock.clone();
    store.on_next_read(Fault::Meanwhile(Box::new(move || {
        trip(&peer);
        clock.advance(SECOND);
    })));
    assert_eq!(refusal(&replica), Reason::Open);
    assert_eq!(replica.snapshot().admitted, 0);
}

fn a_slow_closed_reply_does_not_undo_a_trip(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    succeed(&replica, 1);
    let stall = store.stall_next_read();
    fleet.clock.advance(SECOND / 2);
    eventually("the read is under way", || store.reads() == 2);
    fail(&replica, 3);
    drop(stall);
    eventually("the trip is written", || {
        assert_eq!(refusal(&replica), Reason::Open);
        fleet.stored().is_some()
    });
}

fn a_failover_cannot_lift_a_pause(fleet: Fleet) {
    let replica = fleet.replica(policy());
    fail(&replica, 1);
    replica.flush().unwrap();
    let before = fleet.stored().unwrap();
    replica.force_open().unwrap();
    fleet.overwrite(&before);
    replica.flush().unwrap();
    assert_eq!([refusal(&replica), refusal(&fleet.replica(policy()))], [Reason::ForcedOpen; 2]);
}

fn a_failover_voids_the_leases_that_it_loses(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    trip(&first);
    let before = fleet.stored().unwrap();
    fleet.clock.advance(COOL_DOWN);
    let void = first.acquire().unwrap();
    fleet.overwrite(&before);
    first.flush().unwrap();
    let probe = second.acquire().unwrap();
    void.success();
    flush([&first, &second]);
    assert_eq!([refusal(&first), refusal(&second)], [Reason::Probing; 2]);
    probe.success();
    assert_eq!(second.state(), State::Closed);
}

fn what_an_idle_replica_knew_long_ago_is_not_restored(fleet: Fleet) {
    let replica = fleet.replica(policy());
    fleet::create(&fleet.url, NAME).unwrap();
    let before = fleet.stored().unwrap();
    trip(&replica);
    fleet.clock.advance(3600 * SECOND);
    fleet.overwrite(&before);
    succeed(&replica, 1);
}

fn a_store_clock_set_back_does_not_prolong_a_cool_down(fleet: Fleet) {
    let store = fleet.store();
    let brief = policy().cool_down(Duration::from_millis(50));
    let replica = fleet.in_real_time(&store, brief).build().unwrap();
    trip(&replica);
    store.shift_clock(-3600);
    replica.flush().unwrap();
    eventually("it probes", || replica.acquire().map(|probe| probe.success()).is_ok());
    replica.flush().unwrap();
    fail(&replica, 3);
    assert_eq!(replica.snapshot().transitions(State::Closed, State::Open), 2);
}

fn a_damaged_record_stops_only_its_circuit_until_a_reset(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    let neighbour = fleet.neighbour(&store);
    let damaged = Stored::new(9, r#"{"format":1,"circuit":{"sta"#);
    fleet.overwrite(&damaged);
    assert_eq!(refusal(&replica), Reason::Unavailable);
    let error = replica.store_error().unwrap().to_string();
    assert!(error.contains("\"supplier\": its record is damaged"), "{error}");
    succeed(&neighbour, 1);
    replica.flush().unwrap_err();
    assert_eq!(fleet.stored(), Some(damaged));
    replica.reset().unwrap();
    succeed(&replica, 1);
    assert!(replica.store_error().is_none());
}

fn a_newer_format_is_never_overwritten(fleet: Fleet) {
    let (replica, newer) = (fleet.replica(policy()), Stored::new(9, r#"{"format":2,"circuit":7}"#));
    fail(&replica, 1);
    fleet.overwrite(&newer);
    let error = replica.reset().unwrap_err();
    assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::NewerFormat);
    assert_eq!(fleet::reset(&fleet.url, NAME).unwrap_err().kind(), StoreErrorKind::NewerFormat);
    fleet.clock.advance(SECOND);
    assert_eq!(refusal(&replica), Reason::Unavailable);
    drop(replica);
    assert_eq!(fleet.stored(), Some(newer));
}

fn a_client_that_panics_is_an_outage(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    store.on_next_read(Fault::Before(Box::new(|| std::panic::resume_unwind(Box::new(())))));
    assert_eq!(refusal(&replica), Reason::Unavailable);
    replica.flush().unwrap();
    succeed(&replica, 1);
}

fn the_stored_samples_open(fleet: Fleet) {
    fleet.overwrite(&Stored::new(1, include_str!("samples/closed-1.json")));
    let status = fleet::status(&fleet.url, NAME).unwrap().unwrap();
    assert_eq!((status.state, status.consecutive_failures), (State::Closed, 2));

    fleet.overwrite(&Stored::new(3, include_str!("samples/open-1.json")));
    assert_ne!(fleet::status(&fleet.url, NAME).unwrap().unwrap().state, State::Closed);

    fleet.overwrite(&Stored::new(2, include_str!("samples/half-open-1.json")));
    let status = fleet::status(&fleet.url, NAME).unwrap().unwrap();
    assert_eq!(
        (status.state, status.probes_succeeded, status.failed_rounds),
        (State::HalfOpen, 1, 3)
    );
    let replica = fleet.replica(policy().probes(2));
    succeed(&replica, 1);
    assert_eq!(replica.state(), State::Closed);
}

fn outcomes_that_lose_a_race_are_written_after_a_pause(fleet: Fleet) {
    let _replica = loser_of_a_race(&fleet);
    fleet.clock.advance(SECOND / 2);
    eventually("they are written unasked", || fleet.streak() == 2);
}

fn a_trip_does_not_wait_for_that_pause(fleet: Fleet) {
    let replica = loser_of_a_race(&fleet);
    fail(&replica, 1);
    let stored = || fleet::status(&fleet.url, NAME).unwrap().unwrap().state;
    eventually("it is written unasked", || stored() != State::Closed);
}

fn a_caller_that_was_frozen_waits_anew_once_and_does_not_blame_the_store(fleet: Fleet) {
    let (store, timeout) = (fleet.store(), SECOND);
    let replica = fleet.builder(&store, policy()).store_timeout(timeout).build().unwrap();
    let (stall, mut caller) = (store.stall_next_read(), Box::pin(replica.acquire_async()));
    assert!(poll_once(caller.as_mut()).is_pending());
    drop(stall);
    eventually("the store answers", || replica.snapshot().snapshot_age.is_some());
    let _stall = store.stall_next_read();
    fleet.clock.advance(3 * SECOND);
    std::thread::sleep(timeout * 3 / 2);
    let looked = Instant::now();
    assert_eq!(block_on(caller).unwrap_err().reason(), Reason::Unavailable);
    assert!(looked.elapsed() >= timeout);
    assert!(replica.store_error().is_none());
}

fn a_read_that_a_freeze_outlasted_is_repeated_and_is_no_outage(fleet: Fleet) {
    let ((replica, store), clock) = (fleet.watched(policy()), fleet.clock.clone());
    store.on_next_read(Fault::TimeOutAfter(Box::new(move || clock.advance(8 * PATIENCE))));
    succeed(&replica, 1);
    assert_eq!(replica.snapshot().store_errors, 0);
}

fn after_a_refused_last_flush_the_next_drop_does_not_wait(fleet: Fleet) {
    let (first, store) = fleet.watched(policy());
    let second = fleet.neighbour(&store);
    fail(&first, 1);
    fail(&second, 1);
    store.on_next_write(Fault::Refuse(StoreErrorKind::Throttled));
    let started = Instant::now();
    drop(first);
    let _stall = store.stall_next_read();
    drop(second);
    assert!(started.elapsed() < PATIENCE);
    assert_eq!(store.writes(), 1);
}

fn replicas_that_nobody_calls_put_back_a_force_that_is_lost(fleet: Fleet) {
    let replica = fleet.replica(policy());
    fleet::create(&fleet.url, NAME).unwrap();
    let before = fleet.stored().unwrap();
    replica.force_open().unwrap();
    fleet.clock.advance(3600 * SECOND);
    fleet.overwrite(&before);
    fleet.clock.advance(SECOND);
    eventually("it is put back unasked", || fleet.status().state == State::ForcedOpen);
    assert_eq!(refusal(&fleet.replica(policy())), Reason::ForcedOpen);
}

fn a_waker_that_panics_does_not_stop_the_worker(fleet: Fleet) {
    struct Broken(AtomicBool);
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let ((replica, store), waker) = (fleet.watched(policy()), Arc::new(Broken(false.into())));
    let (stall, mut caller) = (store.stall_next_read(), Box::pin(replica.acquire_async()));
    assert!(caller.as_mut().poll(&mut Context::from_waker(&waker.clone().into())).is_pending());
    drop(stall);
    eventually("it is woken", || waker.0.load(Ordering::SeqCst));
    trip(&replica);
}
