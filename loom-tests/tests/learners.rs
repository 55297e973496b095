//! The learned limit under calls that race with it.
#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use loom::thread;
use tripword::{Attempt, Breaker, ManualClock, OwnedPermit, Policy, Reason, State};

const RAMP_START: usize = 4;

fn admit(breaker: &Breaker) -> Option<OwnedPermit> {
    breaker.try_acquire_owned(Attempt::new()).ok()
}

/// Only a thread that has counted a call of this breaker takes the shortest way. So it first ends
/// one that is admitted here, before calls are watched.
fn admit_again(breaker: &Breaker) -> impl FnOnce(&Breaker) -> Option<OwnedPermit> + use<> {
    let earlier = admit(breaker).unwrap();
    move |breaker| {
        earlier.ignore();
        admit(breaker)
    }
}

fn admit_up_to(breaker: &Breaker, most: usize) -> Vec<OwnedPermit> {
    (0..most).map_while(|_| admit(breaker)).collect()
}

fn fail(breaker: &Breaker, times: usize) {
    (0..times).for_each(|_| admit(breaker).unwrap().failure());
}

/// The first probe after a trip.
fn probe(breaker: &Breaker, clock: &ManualClock) -> OwnedPermit {
    clock.advance(Duration::from_millis(50));
    admit(breaker).unwrap()
}

/// Runs `model`, which says how its race ended, and checks that it ended in each of `ways`.
fn explore(ways: u32, model: impl Fn(&Breaker, &ManualClock) -> u32 + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.max_permutations, builder.max_duration) = (None, None);
    (builder.preemption_bound, builder.max_branches) = (Some(2), 20_000);
    builder.expect_explicit_explore = true;
    let reached = Arc::new(AtomicU32::new(0));
    let (shared, model) = (reached.clone(), Arc::new(model));
    builder.check(move || {
        let (shared, model) = (shared.clone(), model.clone());
        let run = move || {
            let clock = ManualClock::new();
            let breaker = Breaker::builder("model").clock(clock.clone()).build().unwrap();
            shared.fetch_or(1 << model(&breaker, &clock), Relaxed);
        };
        thread::Builder::new().stack_size(1 << 15).spawn(run).unwrap().join().unwrap();
    });
    assert_eq!(reached.load(Relaxed), (1 << ways) - 1);
}

fn race<A: Send + 'static, B: Send + 'static>(
    breaker: &Breaker,
    first: impl FnOnce(&Breaker) -> A + Send + 'static,
    second: impl FnOnce(&Breaker) -> B + Send + 'static,
) -> (A, B) {
    let builder = || thread::Builder::new().stack_size(1 << 15);
    let (one, other) = (breaker.clone(), breaker.clone());
    let first = builder().spawn(move || first(&one)).unwrap();
    let second = builder().spawn(move || second(&other)).unwrap();
    loom::explore();
    let results = (first.join().unwrap(), second.join().unwrap());
    loom::stop_exploring();
    results
}

#[test]
fn two_callers_never_both_take_the_last_slot_under_the_learned_limit() {
    explore(2, |breaker, clock| {
        let again = admit_again(breaker);
        fail(breaker, 5);
        probe(breaker, clock).success();
        let _others = admit_up_to(breaker, RAMP_START - 1);
        let (first, second) = race(breaker, admit, again);
        assert!(first.is_some() != second.is_some());
        assert_eq!(breaker.snapshot().rejected_for(Reason::Shed), 1);
        first.is_some().into()
    });
}

#[test]
fn a_call_that_races_the_closing_is_under_the_ramp() {
    explore(2, |breaker, clock| {
        let again = admit_again(breaker);
        fail(breaker, 5);
        let probe = probe(breaker, clock);
        let ((), early) = race(breaker, move |_| probe.success(), again);
        let rest = admit_up_to(breaker, 10);
        assert_eq!(rest.len() + usize::from(early.is_some()), RAMP_START);
        early.is_some().into()
    });
}

#[test]
fn no_slot_is_lost_or_gained_when_watching_starts_under_a_call() {
    explore(2, |breaker, clock| {
        fail(breaker, 4);
        let last = admit(breaker).unwrap();
        let ((), racer) = race(breaker, move |_| last.failure(), admit);
        let was_admitted = racer.map(OwnedPermit::ignore).is_some();
        probe(breaker, clock).success();
        assert_eq!(admit_up_to(breaker, 10).len(), RAMP_START);
        was_admitted.into()
    });
}

#[test]
fn no_slot_is_lost_and_nothing_stays_shed_when_watching_ends_under_calls() {
    for by_reset in [false, true] {
        explore(1, move |breaker, clock| {
            fail(breaker, 5);
            probe(breaker, clock).success();
            let mut running = admit_up_to(breaker, RAMP_START);
            let ending = running.pop().unwrap();
            clock.advance(Duration::from_secs(if by_reset { 0 } else { 60 }));
            let end = move |breaker: &Breaker| match by_reset {
                true => breaker.reset().unwrap(),
                false => admit(breaker).into_iter().for_each(OwnedPermit::ignore),
            };
            race(breaker, end, move |_| ending.success());
            assert_eq!(breaker.snapshot().learned_limit, None);
            running.extend(admit_up_to(breaker, 5));
            assert_eq!(running.len(), RAMP_START - 1 + 5);

            running.into_iter().for_each(OwnedPermit::ignore);
            fail(breaker, 5);
            probe(breaker, clock).success();
            assert_eq!(admit_up_to(breaker, 10).len(), RAMP_START);
            0
        });
    }
}

#[test]
fn a_reset_that_races_a_trip_leaves_no_limit_on_a_closed_circuit_for_good() {
    explore(1, |breaker, clock| {
        fail(breaker, 4);
        let last = admit(breaker).unwrap();
        race(breaker, move |_| last.failure(), |breaker| breaker.reset().unwrap());
        assert_eq!(breaker.state(), State::Closed);
        admit(breaker).unwrap().ignore();
        clock.advance(Duration::from_secs(60));
        assert_eq!(admit_up_to(breaker, 6).len(), 6);
        0
    });
}

#[test]
fn a_probe_that_ends_as_it_passes_counts_once() {
    explore(1, |breaker, clock| {
        breaker.update(Policy::builder().close_after(3)).unwrap();
        fail(breaker, 5);
        let long = probe(breaker, clock);
        clock.advance(Duration::from_secs(1));
        let ((), next) = race(breaker, move |_| long.success(), admit);
        let seen = breaker.snapshot();
        assert_eq!((seen.probes_succeeded, seen.probes_in_flight), (1, next.is_some().into()));
        0
    });
}

#[test]
fn the_slot_of_the_failure_that_opens_the_circuit_admits_nobody() {
    for has_called in [false, true] {
        explore(2, move |breaker, clock| {
            let again = has_called.then(|| admit_again(breaker));
            fail(breaker, 5);
            probe(breaker, clock).success();
            fail(breaker, 4);
            let mut running = admit_up_to(breaker, 10);
            let last = running.pop().unwrap();
            let call = move |it: &Breaker| again.map_or_else(|| admit(it), |again| again(it));
            let (racer, ()) = race(breaker, call, move |_| last.failure());
            assert_eq!((racer.is_some(), breaker.state()), (false, State::Open));
            let met_it_open = breaker.snapshot().rejected_for(Reason::Open) as u32;
            drop(running);
            probe(breaker, clock).success();
            assert_eq!(admit_up_to(breaker, 10).len(), RAMP_START);
            met_it_open
        });
    }
}
