//! The wrappers, and listeners.

#[path = "common/rig.rs"]
mod rig;

use std::future::{pending, ready};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Waker};

use rig::*;
use tripword::State::{Closed, HalfOpen, Open};
use tripword::{Breaker, Cause, Error, Outcome, Reason};

fn down() -> Result<(), &'static str> {
    Err("down")
}

fn up() -> Result<(), &'static str> {
    Ok(())
}

fn reason<T, E>(result: Result<T, Error<E>>) -> Option<Reason> {
    match result {
        Err(Error::Rejected(rejection)) => Some(rejection.reason()),
        _ => None,
    }
}

#[test]
fn the_tripping_call_gets_its_own_error() {
    let rig = Rig::new(usual());
    for _ in 0..3 {
        assert_eq!(rig.call(down), Err(Error::Inner("down")));
    }
    assert_eq!(reason(rig.call(|| -> Result<(), ()> { unreachable!() })), Some(Reason::Open));
}

#[tokio::test]
async fn a_future_is_guarded_when_it_ends_not_when_it_is_made() {
    let rig = Rig::new(usual());
    let fail_later = || async {
        tokio::task::yield_now().await;
        down()
    };
    for _ in 0..3 {
        assert_eq!(rig.call_async(fail_later).await, Err(Error::Inner("down")));
    }
    assert_eq!(reason(rig.call_async(fail_later).await), Some(Reason::Open));
}

#[tokio::test]
async fn a_panic_is_a_failure_and_reaches_the_caller() {
    let rig = Rig::new(usual());
    let panics = || -> Result<(), ()> { panic!("in the call") };
    assert!(catch_unwind(AssertUnwindSafe(|| rig.call(panics))).is_err());
    let breaker = rig.clone();
    let task = tokio::spawn(async move { breaker.call_async(|| async { panics() }).await });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(rig.streak(), 2);
}

#[test]
fn calls_run_side_by_side() {
    let (rig, meeting) = (Rig::new(usual()), Barrier::new(8));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| rig.call(|| Ok::<_, ()>(meeting.wait())).unwrap());
        }
    });
    assert_eq!(rig.snapshot().successes, 8);
}

#[test]
fn an_outer_breaker_ignores_an_inner_rejection() {
    let (outer, inner) = (Rig::new(usual()), Rig::new(usual()));
    inner.trip();
    for _ in 0..10 {
        outer.call_with(|| inner.call(up), Outcome::of_guarded).unwrap_err();
    }
    assert_eq!((outer.state(), outer.snapshot().ignored), (Closed, 10));
}

#[test]
fn a_recursive_probe_closes_the_breaker() {
    fn descend(breaker: &Breaker, depth: u32) -> Result<(), ()> {
        breaker.call(|| if depth == 0 { Ok(()) } else { descend(breaker, depth - 1) }).map_err(drop)
    }
    let rig = Rig::cooled(usual());
    descend(&rig, 5).unwrap();
    let snapshot = rig.snapshot();
    assert_eq!((snapshot.state, snapshot.admitted, snapshot.successes), (Closed, 4, 1));
}

#[test]
fn only_the_probes_own_thread_and_breaker_ride_on_it() {
    let (rig, other) = (Rig::cooled(usual()), Rig::new(usual()));
    other.trip();
    let probe = || {
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| rig.call(up)).join().unwrap());
        assert_eq!(reason(elsewhere), Some(Reason::Probing));
        assert_eq!(reason(other.call(up)), Some(Reason::Open));
        assert_eq!(rig.call(down), Err(Error::Inner("down")));
        assert_eq!(rig.state(), HalfOpen);
        up()
    };
    rig.call(probe).unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test]
async fn an_async_probe_carries_its_own_calls_but_not_the_tasks_it_spawns() {
    let rig = Rig::cooled(usual());
    let probe = || async {
        let breaker = rig.clone();
        let spawned = tokio::spawn(async move { breaker.call_async(|| ready(up())).await });
        assert_eq!(reason(spawned.await.unwrap()), Some(Reason::Probing));
        rig.call_async(|| ready(up())).await
    };
    rig.call_async(probe).await.unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test]
async fn a_herd_of_tasks_gets_only_the_probes() {
    let rig = Rig::cooled(usual().probes(2));
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..64 {
        let breaker = rig.clone();
        tasks.spawn(async move { breaker.call_async(pending::<Result<(), ()>>).await });
    }
    for _ in 0..62 {
        assert_eq!(reason(tasks.join_next().await.unwrap().unwrap()), Some(Reason::Probing));
    }
    assert_eq!(rig.snapshot().probes_in_flight, 2);
    assert_eq!(rig.causes(), [Cause::ConsecutiveFailures, Cause::CoolDownElapsed]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_timeout_opens_the_breaker_on_a_hanging_dependency() {
    let rig = Rig::new(usual());
    for _ in 0..6 {
        let hang = rig.call_async(pending::<Result<(), ()>>);
        tokio::time::timeout(secs(1), hang).await.unwrap_err();
        rig.wait(secs(1));
    }
    assert_eq!(rig.state(), Open);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn call_timeout_cancels_an_async_call() {
    let rig = Rig::new(usual().call_timeout(secs(2)));
    let start = tokio::time::Instant::now();
    assert_eq!(rig.call_async(pending::<Result<(), ()>>).await, Err(Error::TimedOut));
    assert_eq!((start.elapsed(), rig.streak()), (secs(2), 1));
}

#[test]
fn a_broken_listener_harms_nobody() {
    let rig = Rig::new(usual());
    let seen = Arc::new(std::sync::Mutex::new(Vec::new()));
    let (breaker, kept) = (rig.clone(), seen.clone());
    rig.on_transition(|_| panic!("in a listener"));
    rig.on_transition(move |_| {
        kept.lock().unwrap().push(breaker.state());
        breaker.reset().unwrap();
    });
    rig.fail(2);
    assert_eq!(rig.call(down), Err(Error::Inner("down")));
    assert_eq!(*seen.lock().unwrap(), [Open, Closed]);
}

#[test]
fn http_statuses_have_one_classification() {
    let outcomes = |statuses: &[u16], expected| {
        assert!(statuses.iter().all(|status| Outcome::of_http_status(*status) == expected));
    };
    outcomes(&[101, 200, 304, 399, 404, 409, 410], Outcome::Success);
    outcomes(&[0, 408, 500, 503, 599], Outcome::Failure);
    outcomes(&[429], Outcome::Throttled(None));
    outcomes(&[400, 401, 403, 422, 499], Outcome::Ignored);
}

#[test]
fn an_error_that_carries_an_inner_rejection_is_ignored() {
    type Boxed = Box<dyn std::error::Error>;
    let (outer, inner) = (Rig::new(usual()), Rig::new(usual()));
    inner.trip();
    let _older = inner.rejection();
    let ask = || inner.call(|| Ok::<_, std::io::Error>(()));
    assert!(outer.call(ask).is_err());
    assert!(outer.call(|| ask().map_err(Boxed::from)).is_err());
    let nested = pin!(outer.call_async(|| inner.call_async(|| async { Ok::<_, ()>(()) })));
    assert!(nested.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    assert_eq!((outer.snapshot().ignored, outer.streak()), (3, 0));

    let handled_and_then_failed = || Err::<(), Boxed>(format!("{:?}", ask().is_ok()).into());
    assert!(outer.call(handled_and_then_failed).is_err());
    assert_eq!(outer.streak(), 1);
}
