//! Every interleaving of takes, releases, waits and updates on the real `Limits`.
#![cfg(loom)]

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread;
use tripword::Resource::{Pending, Request, Retry};
use tripword::raw::{Claim, Decision, Patience, Progress, Wait};
use tripword::{
    Attempt, Breaker, Limits, LimitsBuilder, ManualClock, Outcome, Policy, Priority, Reason,
    Resource, State, Waiter,
};

const PLAIN: Attempt = Attempt::new();

/// Runs `model` with its roles both ways round, and checks that it ended in just these ways.
fn explore<T: Ord + Debug + Send + 'static>(
    expected: impl IntoIterator<Item = T>,
    model: impl Fn(Roles) -> T + Copy + Send + Sync + 'static,
) {
    let reached = Arc::new(Mutex::new(BTreeSet::new()));
    for swapped in [false, true] {
        let reached = reached.clone();
        loom::model(move || {
            let ending = model(Roles { swapped });
            reached.lock().unwrap().insert(ending);
        });
    }
    assert_eq!(*reached.lock().unwrap(), expected.into_iter().collect());
}

#[derive(Clone, Copy)]
struct Roles {
    swapped: bool,
}

impl Roles {
    fn race<S: Clone + 'static, A: 'static, B: 'static>(
        self,
        shared: &S,
        a: impl FnOnce(&S) -> A + 'static,
        b: impl FnOnce(&S) -> B + 'static,
    ) -> (A, B) {
        let theirs = shared.clone();
        if self.swapped {
            let (a, b) = (thread::spawn(move || a(&theirs)), b(shared));
            (a.join().unwrap(), b)
        } else {
            let (b, a) = (thread::spawn(move || b(&theirs)), a(shared));
            (a, b.join().unwrap())
        }
    }
}

fn build(keys: LimitsBuilder) -> Limits {
    keys.clock(ManualClock::new()).build().unwrap()
}

/// Limits with a queue, whose one request slot is taken.
fn busy(clock: &ManualClock) -> Limits {
    let keys = Limits::builder().max_requests(1).max_pending_requests(2);
    let limits = keys.clock(clock.clone()).build().unwrap();
    assert!(take(&limits));
    limits
}

fn take(limits: &Limits) -> bool {
    limits.take(Claim::new(Request, PLAIN)).is_ok()
}

fn release(limits: &Limits) {
    limits.release(Claim::new(Request, PLAIN));
}

fn join(limits: &Limits) -> Waiter {
    limits.begin(Request, PLAIN).unwrap().unwrap()
}

fn in_use(limits: &Limits) -> [u64; 3] {
    [Request, Pending, Retry].map(|resource| limits.usage(resource, Priority::Default).in_use)
}

/// Sleeps with no timer, so that a lost wake-up is a deadlock.
fn sleep_on<W: Wait>(mut wait: W) -> W::Output {
    loom::future::block_on(poll_fn(|context| match wait.poll(context.waker()) {
        Progress::Done(output) => Poll::Ready(output),
        Progress::Pending(_) => Poll::Pending,
    }))
}

/// Takes a slot, and says whether it had to wait.
fn acquire(limits: &Limits) -> bool {
    limits.begin(Request, PLAIN).unwrap().map(|waiter| sleep_on(waiter).unwrap()).is_some()
}

fn verdict(waiter: &mut Waiter) -> Option<Result<(), Resource>> {
    match waiter.poll(Waker::noop()) {
        Progress::Done(verdict) => Some(verdict),
        Progress::Pending(_) => None,
    }
}

#[test]
fn one_of_two_callers_gets_the_last_slot() {
    explore([(true, false), (false, true)], |roles| {
        roles.race(&build(Limits::builder().max_requests(1)), take, take)
    });
}

#[test]
fn three_callers_fill_two_slots_exactly() {
    explore([[true, true, false], [true, false, true], [false, true, true]], |roles| {
        let limits = build(Limits::builder().max_requests(2));
        let (a, (b, c)) = roles.race(&limits, take, move |limits| roles.race(limits, take, take));
        assert_eq!(in_use(&limits), [2, 0, 0]);
        [a, b, c]
    });
}

#[test]
fn a_caller_that_is_being_refused_never_makes_a_free_slot_look_taken() {
    explore([(true, false), (false, true)], |roles| {
        let limits = build(Limits::builder().max_requests(1));
        assert!(take(&limits));
        roles.race(&limits, take, |limits| {
            release(limits);
            take(limits)
        })
    });
}

#[test]
fn a_retry_refused_for_one_slot_never_holds_the_other() {
    for (requests, retries, other) in [(0, 1, Retry), (1, 0, Request)] {
        explore([(false, true)], move |roles| {
            roles.race(
                &build(Limits::builder().max_requests(requests).max_retries(retries)),
                |limits| limits.try_acquire(Request, PLAIN.retry(true)).is_ok(),
                move |limits| limits.take(Claim::new(other, PLAIN)).is_ok(),
            )
        });
    }
}

#[test]
fn a_single_slot_orders_its_holders_as_a_lock_would() {
    explore([(false, false), (false, true), (true, false)], |roles| {
        let limits = build(Limits::builder().max_requests(1).max_pending_requests(1));
        let hold = |(limits, cell): &(Limits, std::rc::Rc<UnsafeCell<()>>)| {
            let waited = acquire(limits);
            cell.with_mut(|_| ());
            release(limits);
            waited
        };
        let waited = roles.race(&(limits.clone(), UnsafeCell::new(()).into()), hold, hold);
        assert_eq!(in_use(&limits), [0, 0, 0]);
        waited
    });
}

#[test]
fn a_release_that_races_a_new_waiter_wakes_it() {
    explore([false, true], |roles| {
        let limits = busy(&ManualClock::new());
        let (waited, ()) = roles.race(&limits, acquire, release);
        assert_eq!(in_use(&limits), [1, 0, 0]);
        waited
    });
}

#[test]
fn a_raised_limit_that_races_a_new_waiter_wakes_it() {
    explore([false, true], |roles| {
        let limits = busy(&ManualClock::new());
        let raise = |limits: &Limits| limits.update(Limits::builder().max_requests(2)).unwrap();
        let (waited, ()) = roles.race(&limits, acquire, raise);
        assert_eq!(in_use(&limits), [2, 0, 0]);
        waited
    });
}

#[test]
fn a_newcomer_never_takes_the_slot_of_a_waiter() {
    explore([(false, Some(true))], |roles| {
        let limits = busy(&ManualClock::new());
        let mut waiter = join(&limits);
        let (barged, ()) = roles.race(&limits, take, release);
        (barged, verdict(&mut waiter).map(|verdict| verdict.is_ok()))
    });
}

#[test]
fn a_cancel_that_races_a_release_loses_neither_slot_nor_wake_up() {
    explore([[1, 0, 0]], |roles| {
        let limits = busy(&ManualClock::new());
        let cancelled = limits.begin(Request, PLAIN.retry(true)).unwrap().unwrap();
        let next = join(&limits);
        let release_and_wait = move |limits: &Limits| {
            release(limits);
            sleep_on(next).unwrap();
        };
        roles.race(&limits, move |_| drop(cancelled), release_and_wait);
        in_use(&limits)
    });
}

#[test]
fn a_timeout_that_races_a_release_gets_the_slot_or_leaves_it_free() {
    explore([(true, false), (false, true)], |roles| {
        let clock = ManualClock::new();
        let limits = busy(&clock);
        let mut waiter = join(&limits);
        let time_out = move |_: &Limits| {
            clock.advance(Duration::from_secs(1));
            verdict(&mut waiter).unwrap().is_ok()
        };
        let (served, ()) = roles.race(&limits, time_out, release);
        (served, take(&limits))
    });
}

#[test]
fn two_callers_never_share_the_last_place() {
    explore([(true, false), (false, true)], |roles| {
        let limits = build(Limits::builder().max_requests(0).max_pending_requests(1));
        let begin = |limits: &Limits| limits.begin(Request, PLAIN);
        let (a, b) = roles.race(&limits, begin, begin);
        (a.is_ok(), b.is_ok())
    });
}

fn guarded(clock: &ManualClock, keys: LimitsBuilder) -> (Breaker, Limits) {
    let limits = keys.clock(clock.clone()).build().unwrap();
    let policy = Policy::builder().consecutive_failures(1).probes(1).build().unwrap();
    let breaker = Breaker::builder("supplier").policy(policy).clock(clock.clone());
    (breaker.limits(limits.clone()).build().unwrap(), limits)
}

#[test]
fn no_call_starts_on_the_slot_of_the_failure_that_opened_the_breaker() {
    explore([false, true], |roles| {
        let keys = Limits::builder().max_requests(1).max_pending_requests(1);
        let (breaker, limits) = guarded(&ManualClock::new(), keys);
        let held = breaker.try_acquire_owned(PLAIN).unwrap();
        let enter = |breaker: &Breaker| match breaker.raw().admit(&PLAIN, Patience::Full, &|| 0) {
            Decision::Admitted(ticket) => (Ok(ticket), false),
            Decision::Refused(refusal) => (Err(refusal), false),
            Decision::Waiting(waiting) => (sleep_on(*waiting), true),
        };
        // Only a thread that has called before takes the shortest way.
        let enter = move |breaker: &Breaker| {
            drop(breaker.try_acquire_with(PLAIN.priority(Priority::High)));
            enter(breaker)
        };
        let ((answer, waited), ()) = roles.race(&breaker, enter, move |_| held.failure());
        assert_eq!(answer.unwrap_err().reason(), Reason::Open);
        assert_eq!(in_use(&limits), [0, 0, 0]);
        waited
    });
}

#[test]
fn the_loser_of_a_race_for_the_probe_keeps_neither_slot_nor_probe() {
    for (slots, refusals) in [(1, &["overloaded", "probing"][..]), (2, &["probing"])] {
        explore(refusals.iter().copied(), move |roles| {
            let clock = ManualClock::new();
            let (breaker, limits) = guarded(&clock, Limits::builder().max_requests(slots));
            breaker.try_acquire().unwrap().failure();
            clock.advance(Duration::from_secs(5));
            let enter = |breaker: &Breaker| breaker.try_acquire_owned(PLAIN);
            let (probe, rejection) = match roles.race(&breaker, enter, enter) {
                (Ok(probe), Err(rejection)) | (Err(rejection), Ok(probe)) => (probe, rejection),
                both => panic!("not exactly one probe: {both:?}"),
            };
            assert_eq!(in_use(&limits), [1, 0, 0]);
            probe.record(Outcome::Success);
            assert_eq!((breaker.state(), in_use(&limits)), (State::Closed, [0, 0, 0]));
            rejection.reason().as_str()
        });
    }
}
