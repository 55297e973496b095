//! Freshness, waiting, outages and manual control.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use tripword::fleet::StoreErrorKind;
use tripword::{Attempt, Breaker, BreakerBuilder, Cause, Limits, Reason, Registry, Scope, State};

use crate::support::*;

on_each_store!(
    a_fresh_snapshot_admits_with_no_request_and_a_healthy_fleet_writes_nothing,
    a_circuit_in_use_is_refreshed_and_an_idle_one_is_not,
    circuits_are_refreshed_in_one_batch,
    a_thousand_callers_on_a_cold_cache_share_one_read,
    try_acquire_never_waits_and_asks_in_the_background,
    async_callers_await_the_refresh,
    a_wait_ends_at_the_callers_timeout_and_gives_back_its_slot,
    a_stuck_worker_makes_one_caller_wait_and_no_more,
    a_new_breaker_learns_the_cause_of_an_outage_at_once,
    a_queued_caller_meets_the_state_of_the_moment,
    an_outage_rejects_once_the_snapshot_expires_and_is_retried,
    a_trip_stops_its_replica_at_once_and_the_others_within_max_staleness,
    recording_does_not_wait_for_the_store,
    a_drop_flushes,
    commands_reach_every_replica,
    a_command_that_the_store_refused_is_an_error_and_is_forgotten,
    a_listener_may_block_or_steer_its_breaker,
    calls_are_not_serialised,
    dry_run_lets_rejected_calls_through,
    a_registry_shares_its_circuits_and_flushes_those_it_evicts,
    a_caller_who_never_waits_finds_the_circuit_fresh_for_a_minute,
    the_keys_of_a_replica_are_checked,
);

fn a_fresh_snapshot_admits_with_no_request_and_a_healthy_fleet_writes_nothing(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy().failure_rate(0.5));
    assert_eq!(replica.snapshot().snapshot_age, None);
    succeed(&replica, 10_000);
    assert_eq!(store.reads(), 1);
    fleet.clock.advance(Duration::from_millis(300));
    let snapshot = replica.snapshot();
    assert_eq!(
        (snapshot.scope, snapshot.successes, snapshot.window_calls),
        (Scope::Fleet, 10_000, 10_000)
    );
    assert_eq!(snapshot.snapshot_age, Some(Duration::from_millis(300)));
    replica.flush().unwrap();
    drop(replica);
    assert_eq!((store.writes(), fleet.stored()), (0, None));
}

fn a_circuit_in_use_is_refreshed_and_an_idle_one_is_not(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    succeed(&replica, 1);
    for reads in 2..6 {
        fleet.clock.advance(SECOND / 2);
        eventually("it is refreshed", || replica.snapshot().snapshot_age == Some(Duration::ZERO));
        succeed(&replica, 1);
        assert_eq!(store.reads(), reads);
    }
    for _ in 0..5 {
        fleet.clock.advance(SECOND);
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(store.reads(), 5);
    succeed(&replica, 1);
}

fn circuits_are_refreshed_in_one_batch(fleet: Fleet) {
    let store = fleet.store();
    let registry = Registry::builder().fleet_store(store.clone()).store_timeout(PATIENCE);
    let registry = registry.clock(fleet.clock.clone()).build().unwrap();
    let breakers: Vec<_> = (0..120).map(|key| registry.get(&key.to_string()).unwrap()).collect();
    breakers.iter().for_each(|breaker| succeed(breaker, 1));
    let before = store.reads();
    fleet.clock.advance(SECOND / 2);
    let is_new = |breaker: &Breaker| breaker.snapshot().snapshot_age == Some(Duration::ZERO);
    eventually("all are refreshed", || breakers.iter().all(is_new));
    assert_eq!(store.reads(), before + 1);
}

fn a_thousand_callers_on_a_cold_cache_share_one_read(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    let answers = herd(&replica, &store, 1000);
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!(store.reads(), 1);

    fleet.clock.advance(PATIENCE);
    store.on_next_read(Fault::Refuse(StoreErrorKind::Unreachable));
    assert!((0..1000).all(|_| refusal(&replica) == Reason::Unavailable));
    assert_eq!(store.reads(), 2);
}

fn try_acquire_never_waits_and_asks_in_the_background(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    let stall = store.stall_next_read();
    let rejection = replica.try_acquire().unwrap_err();
    assert_eq!(rejection.reason(), Reason::Unavailable);
    assert!(rejection.retry_after().is_some_and(|wait| wait < SECOND));
    drop(stall);
    eventually("it admits", || replica.try_acquire().is_ok());
}

fn async_callers_await_the_refresh(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    let stall = store.stall_next_read();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    // The second future runs only if the first leaves the thread free.
    let (called, ()) = runtime.block_on(async {
        tokio::join!(biased; replica.call_async(|| async { Ok::<_, ()>(7) }), async { drop(stall) })
    });
    assert_eq!(called, Ok(7));
}

fn a_wait_ends_at_the_callers_timeout_and_gives_back_its_slot(fleet: Fleet) {
    let (store, limits) = (fleet.store(), Limits::builder().max_requests(1).build().unwrap());
    let replica = fleet.builder(&store, policy()).limits(limits).build().unwrap();
    let stall = store.stall_next_read();
    let brief = Attempt::new().timeout(Duration::from_millis(10));
    assert_eq!(replica.acquire_with(brief).unwrap_err().reason(), Reason::Unavailable);
    let mut cancelled = Box::pin(replica.acquire_async());
    assert!(poll_once(cancelled.as_mut()).is_pending());
    drop((cancelled, stall));
    let _only = replica.acquire().unwrap();
    assert_eq!(replica.try_acquire().unwrap_err().reason(), Reason::Overloaded);
}

fn a_stuck_worker_makes_one_caller_wait_and_no_more(fleet: Fleet) {
    let (store, builder) = (fleet.store(), |store| fleet.builder(store, policy()));
    let stall = store.stall_next_read();
    let replica = builder(&store).store_timeout(Duration::from_millis(200)).build().unwrap();
    assert_eq!(refusal(&replica), Reason::Unavailable);
    assert!(replica.store_error().unwrap().to_string().contains("did not answer"));
    assert!(poll_once(std::pin::pin!(replica.acquire_async())).is_ready());
    drop(stall);
    eventually("it recovers", || {
        fleet.clock.advance(SECOND / 10);
        replica.acquire().is_ok()
    });
}

fn a_new_breaker_learns_the_cause_of_an_outage_at_once(fleet: Fleet) {
    let (first, store) = fleet.watched(policy());
    store.set_down(true);
    assert_eq!(refusal(&first), Reason::Unavailable);
    let second = fleet.builder(&store, policy()).build().unwrap();
    assert_eq!((refusal(&second), store.reads()), (Reason::Unavailable, 1));
    assert_eq!(second.store_error().unwrap().to_string(), "an injected fault");
}

fn a_queued_caller_meets_the_state_of_the_moment(fleet: Fleet) {
    let limits =
        Limits::builder().max_requests(1).max_pending_requests(1).pending_timeout(PATIENCE);
    let replica = fleet.builder(&fleet.store(), policy()).limits(limits.build().unwrap());
    let replica = replica.build().unwrap();
    let first = replica.acquire().unwrap();
    let mut queued = Box::pin(replica.acquire_async());
    assert!(poll_once(queued.as_mut()).is_pending());
    trip(&fleet.replica(policy()));
    fleet.clock.advance(2 * SECOND);
    first.ignore();
    assert_eq!(block_on(queued).unwrap_err().reason(), Reason::Open);
}

fn an_outage_rejects_once_the_snapshot_expires_and_is_retried(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    succeed(&replica, 1);
    store.set_down(true);
    fleet.clock.advance(Duration::from_millis(999));
    eventually("the refresh fails", || replica.store_error().is_some());
    succeed(&replica, 1);

    fleet.clock.advance(Duration::from_millis(1));
    let rejection = replica.acquire().unwrap_err();
    assert_eq!(rejection.reason(), Reason::Unavailable);
    assert_eq!(rejection.retry_after(), Some(Duration::from_millis(999)));
    assert_eq!((store.reads(), replica.snapshot().store_errors), (2, 1));

    fleet.clock.advance(Duration::from_millis(999));
    eventually("it is tried again", || replica.snapshot().store_errors == 2);
    assert_eq!(refusal(&replica), Reason::Unavailable);
    store.set_down(false);
    fleet.clock.advance(SECOND);
    eventually("it is back", || replica.store_error().is_none());
    succeed(&replica, 1);
    assert_eq!(store.reads(), 4);
}

fn a_trip_stops_its_replica_at_once_and_the_others_within_max_staleness(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    let (own, learnt) = (events(&first), events(&second));
    second.acquire().unwrap().ignore();
    fail(&first, 3);
    assert_eq!(first.try_acquire().unwrap_err().retry_after(), Some(COOL_DOWN));
    eventually("the trip is written unasked", || fleet.stored().is_some());
    fleet.clock.advance(SECOND);
    assert_eq!(second.acquire().unwrap_err().retry_after(), Some(COOL_DOWN - SECOND));
    assert_eq!((own().cause, learnt().cause), (Cause::ConsecutiveFailures, Cause::Peer));
    flush([&first, &second]);
    for replica in [first, second] {
        assert_eq!(replica.snapshot().transitions(State::Closed, State::Open), 1);
    }
}

fn recording_does_not_wait_for_the_store(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    succeed(&replica, 1);
    let _stall = store.stall_next_read();
    fail(&replica, 3);
    assert_eq!(refusal(&replica), Reason::Open);
    assert_eq!(store.writes(), 0);
}

fn a_drop_flushes(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    fail(&replica, 2);
    drop(replica);
    eventually("it is written", || fleet.stored().is_some());
    assert_eq!((store.writes(), fleet.streak()), (1, 2));
}

fn commands_reach_every_replica(fleet: Fleet) {
    let [operator, other] = fleet.replicas(policy());
    let heard = events(&operator);
    let late = other.acquire().unwrap();
    operator.force_open().unwrap();
    assert_eq!((operator.state(), heard().cause), (State::ForcedOpen, Cause::Manual));
    fleet.clock.advance(3600 * SECOND);
    late.success();
    assert_eq!(refusal(&other), Reason::ForcedOpen);

    operator.force_closed().unwrap();
    fleet.clock.advance(SECOND);
    fail(&other, 10);
    operator.reset().unwrap();
    other.flush().unwrap();
    assert_eq!((other.state(), fleet.streak()), (State::Closed, 0));
}

fn a_command_that_the_store_refused_is_an_error_and_is_forgotten(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    store.on_next_write(Fault::Refuse(StoreErrorKind::Throttled));
    let error = replica.force_open().unwrap_err();
    assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::Throttled);
    store.set_down(true);
    assert!(replica.force_open().is_err() && replica.flush().is_err());
    store.set_down(false);
    replica.flush().unwrap();
    assert_eq!((replica.state(), fleet.stored()), (State::Closed, None));
}

fn a_listener_may_block_or_steer_its_breaker(fleet: Fleet) {
    let [first, second] = fleet.replicas(policy());
    let (gate, steered) = (Arc::new(Barrier::new(2)), Arc::new(AtomicUsize::new(0)));
    let (listener_gate, count, own) = (gate.clone(), steered.clone(), second.clone());
    second.on_transition(move |event| {
        if event.new == State::Open {
            listener_gate.wait();
            own.reset().unwrap();
            count.fetch_add(1, Ordering::SeqCst);
        }
    });
    second.acquire().unwrap().ignore();
    trip(&first);
    fleet.clock.advance(SECOND / 2);
    eventually("the worker learns of it", || second.snapshot().state == State::Open);
    gate.wait();
    eventually("the listener has reset it", || steered.load(Ordering::SeqCst) == 1);
    first.flush().unwrap();
    assert_eq!(first.state(), State::Closed);
}

fn calls_are_not_serialised(fleet: Fleet) {
    let (replica, inside) = (fleet.replica(policy()), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| replica.call(|| Ok::<_, ()>(inside.wait())).unwrap());
        }
    });
    assert_eq!(replica.snapshot().successes, 8);
}

fn dry_run_lets_rejected_calls_through(fleet: Fleet) {
    let replica = fleet.replica(policy().dry_run(true));
    trip(&replica);
    succeed(&replica, 2);
    let snapshot = replica.snapshot();
    assert_eq!((snapshot.state, snapshot.rejected, snapshot.let_through), (State::Open, 2, 2));
    replica.force_open().unwrap();
    assert_eq!(refusal(&replica), Reason::ForcedOpen);
}

fn a_registry_shares_its_circuits_and_flushes_those_it_evicts(fleet: Fleet) {
    let registry = Registry::builder().fleet(&fleet.url).store_timeout(PATIENCE).max_breakers(1);
    let registry = registry.clock(fleet.clock.clone()).build().unwrap();
    fail(&registry.get(NAME).unwrap(), 2);
    let mut others = (0..).map(|key: u32| key.to_string());
    eventually("the evicted breaker has written", || {
        succeed(&registry.get(&others.next().unwrap()).unwrap(), 1);
        fleet.stored().is_some()
    });
    assert_eq!(fleet.streak(), 2);
}

fn a_caller_who_never_waits_finds_the_circuit_fresh_for_a_minute(fleet: Fleet) {
    let (replica, store) = fleet.watched(policy());
    replica.flush().unwrap();
    let is_fresh = || replica.snapshot().snapshot_age == Some(Duration::ZERO);
    for pause in [3, 3, 59] {
        replica.try_acquire().unwrap().success();
        fleet.clock.advance(pause * SECOND);
        eventually("it is refreshed unasked", is_fresh);
    }
    fleet.clock.advance(2 * SECOND);
    fleet.neighbour(&store).flush().unwrap();
    assert!(!is_fresh() && !replica.snapshot().store_outage);
}

fn the_keys_of_a_replica_are_checked(fleet: Fleet) {
    let build = |change: fn(BreakerBuilder) -> BreakerBuilder| {
        change(fleet.builder(&fleet.store(), policy())).build().unwrap_err().to_string()
    };
    assert!(build(|it| it.on_store_outage("allow")).contains(r#""reject" or "local""#));
    assert!(build(|it| it.replica("")).contains("1 to 128 bytes"));
    assert!(build(|it| it.replica("a\nb")).contains("no control character"));
    trip(&fleet.replica(policy()));
    assert!(fleet.status().tripped_by.unwrap().ends_with(&format!(":{}", std::process::id())));
}
