//! The tower layer, around a service that insists on tower's readiness contract.
#![cfg(feature = "tower")]

use std::future::{pending, poll_fn, ready};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;
use tripword::tower::BreakerLayer;
use tripword::{
    Attempt, Breaker, Error, Limits, LimitsBuilder, ManualClock, Outcome, Policy, PolicyBuilder,
    Priority, Reason, Rejection, Resource, State,
};

const COOL_DOWN: Duration = Duration::from_secs(10);

type Answer = Result<u16, &'static str>;
/// A request is the future that answers it.
type Script = Pin<Box<dyn Future<Output = Answer> + Send>>;

#[derive(Default)]
struct Scripted {
    calls: Arc<AtomicU32>,
    is_ready: bool,
}

impl Clone for Scripted {
    fn clone(&self) -> Self {
        Self { calls: self.calls.clone(), is_ready: false }
    }
}

impl Service<Script> for Scripted {
    type Response = u16;
    type Error = &'static str;
    type Future = Script;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, script: Script) -> Script {
        assert!(std::mem::take(&mut self.is_ready), "called without poll_ready");
        self.calls.fetch_add(1, Ordering::SeqCst);
        script
    }
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn send<S: Service<Script>>(
    service: &mut S,
    script: impl Future<Output = Answer> + Send + 'static,
) -> S::Future {
    assert!(matches!(poll(pin!(poll_fn(|cx| service.poll_ready(cx)))), Poll::Ready(Ok(()))));
    service.call(Box::pin(script))
}

fn policy() -> PolicyBuilder {
    Policy::builder().consecutive_failures(1).cool_down(COOL_DOWN).probes(1)
}

fn breaker(policy: PolicyBuilder, limits: Option<LimitsBuilder>) -> (Breaker, ManualClock) {
    let clock = ManualClock::new();
    let mut breaker = Breaker::builder("supplier").policy(policy.build().unwrap());
    if let Some(limits) = limits {
        breaker = breaker.limits(limits.clock(clock.clone()).build().unwrap());
    }
    (breaker.clock(clock.clone()).build().unwrap(), clock)
}

fn one_slot() -> Option<LimitsBuilder> {
    Some(Limits::builder().max_requests(1).max_pending_requests(1))
}

#[track_caller]
fn rejection(result: Result<u16, Error<&str>>) -> Rejection {
    match result {
        Err(Error::Rejected(rejection)) => rejection,
        other => panic!("not rejected: {other:?}"),
    }
}

#[tokio::test]
async fn an_open_breaker_keeps_requests_from_the_service_until_a_probe_succeeds() {
    let (breaker, clock) = breaker(policy(), None);
    let mut service = BreakerLayer::new(breaker.clone()).layer(Scripted::default());
    assert_eq!(send(&mut service, ready(Err("down"))).await, Err(Error::Inner("down")));
    let rejected = rejection(send(&mut service.clone(), ready(Ok(200))).await);
    assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::Open, Some(COOL_DOWN)));
    assert_eq!(service.get_ref().calls.load(Ordering::SeqCst), 1);
    clock.advance(COOL_DOWN);
    assert_eq!(tokio::spawn(send(&mut service, ready(Ok(200)))).await.unwrap(), Ok(200));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test]
async fn the_classifier_decides_the_outcome_and_the_response_is_untouched() {
    let (breaker, _) = breaker(policy(), None);
    let by_status = |answer: &Answer| answer.map_or(Outcome::Failure, Outcome::of_http_status);
    let layer = BreakerLayer::new(breaker.clone()).classify(by_status);
    let mut service = layer.layer(Scripted::default());
    for status in [404, 400, 503] {
        assert_eq!(send(&mut service, ready(Ok(status))).await, Ok(status));
    }
    let tallies = breaker.snapshot();
    assert_eq!((tallies.successes, tallies.ignored, tallies.failures), (1, 1, 1));
}

#[test]
fn a_dropped_future_is_abandoned_and_a_caught_panic_is_a_failure() {
    let (breaker, _) = breaker(policy(), None);
    let mut service = BreakerLayer::new(breaker.clone()).layer(Scripted::default());
    drop(send(&mut service, pending()));
    assert_eq!((breaker.snapshot().abandoned, breaker.state()), (1, State::Closed));
    let mut future = pin!(send(&mut service, async { panic!("bug") }));
    assert!(catch_unwind(AssertUnwindSafe(|| poll(future.as_mut()))).is_err());
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn call_timeout_cancels_the_call_and_counts_a_failure() {
    let (breaker, _) = breaker(policy().call_timeout(Duration::from_secs(2)), None);
    let mut service = BreakerLayer::new(breaker.clone()).layer(Scripted::default());
    let (alive, started) = (Arc::new(()), tokio::time::Instant::now());
    let held = alive.clone();
    let mut future = pin!(send(&mut service, async move {
        let _held = held;
        pending().await
    }));
    assert_eq!(future.as_mut().await, Err(Error::TimedOut));
    assert_eq!((started.elapsed().as_secs(), Arc::strong_count(&alive)), (2, 1));
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test]
async fn call_timeout_cancels_a_call_that_uses_up_its_budget_in_every_poll() {
    let (breaker, _) = breaker(policy().call_timeout(Duration::from_millis(1)), None);
    let busy = async {
        while std::hint::black_box(true) {
            tokio::task::coop::consume_budget().await;
        }
        Ok(1)
    };
    let mut service = BreakerLayer::new(breaker).layer(Scripted::default());
    assert_eq!(send(&mut service, busy).await, Err(Error::TimedOut));
}

#[tokio::test]
async fn a_queued_request_reaches_a_ready_service_only_when_its_turn_comes() {
    let (breaker, _) = breaker(policy(), one_slot());
    let mut service = BreakerLayer::new(breaker).layer(Scripted::default());
    let first = send(&mut service, ready(Ok(1)));
    let second = tokio::spawn(send(&mut service, ready(Ok(2))));
    let third = rejection(send(&mut service, ready(Ok(3))).await);
    tokio::task::yield_now().await;
    assert_eq!(third.resource(), Some(Resource::Pending));
    assert_eq!(service.get_ref().calls.load(Ordering::SeqCst), 1);
    assert_eq!((first.await, second.await.unwrap()), (Ok(1), Ok(2)));
}

#[tokio::test]
async fn a_queued_request_is_rejected_if_the_breaker_opens_first() {
    let (breaker, _) = breaker(policy(), one_slot());
    let mut service = BreakerLayer::new(breaker).layer(Scripted::default());
    let (first, second) = (send(&mut service, ready(Err("down"))), send(&mut service, pending()));
    assert!(first.await.is_err());
    assert_eq!(rejection(second.await).reason(), Reason::Open);
    assert_eq!(service.get_ref().calls.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn each_request_can_have_its_own_attempt() {
    let (breaker, _) = breaker(policy(), Some(Limits::builder().max_requests(0)));
    let layer = BreakerLayer::new(breaker);
    let mut ordinary = layer.layer(Scripted::default());
    assert_eq!(rejection(send(&mut ordinary, ready(Ok(1))).await).reason(), Reason::Overloaded);
    let urgent = layer.attempt(|_: &Script| Attempt::new().priority(Priority::High));
    assert_eq!(send(&mut urgent.layer(Scripted::default()), ready(Ok(1))).await, Ok(1));
}

#[tokio::test]
async fn a_probe_that_calls_its_own_service_can_close_the_breaker() {
    let (breaker, clock) = breaker(policy(), None);
    let mut service = BreakerLayer::new(breaker.clone()).layer(Scripted::default());
    breaker.acquire().unwrap().failure();
    clock.advance(COOL_DOWN);
    let mut nested = service.clone();
    let recurse = async move { send(&mut nested, ready(Ok(7))).await.map_err(|_| "rejected") };
    assert_eq!(send(&mut service, recurse).await, Ok(7));
    assert_eq!(breaker.state(), State::Closed);
}

#[test]
fn a_boxed_error_can_be_told_apart_by_its_type() {
    let (breaker, _) = breaker(policy(), None);
    breaker.force_open().unwrap();
    let rejected = Error::<std::fmt::Error>::Rejected(breaker.acquire().unwrap_err());
    assert!(rejected.into_boxed().is::<Rejection>());
    assert!(Error::Inner(std::fmt::Error).into_boxed().is::<std::fmt::Error>());
    let timed_out = Error::<std::fmt::Error>::TimedOut.into_boxed().downcast::<std::io::Error>();
    assert_eq!(timed_out.unwrap().kind(), std::io::ErrorKind::TimedOut);
}

/// Busy until it is given its answer to `poll_ready`.
#[derive(Clone, Default)]
struct Busy(Arc<OnceLock<Result<(), &'static str>>>, Scripted);

impl Service<Script> for Busy {
    type Response = u16;
    type Error = &'static str;
    type Future = Script;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let Some(&answer) = self.0.get() else { return Poll::Pending };
        answer?;
        self.1.poll_ready(context)
    }

    fn call(&mut self, script: Script) -> Script {
        self.1.call(script)
    }
}

#[test]
fn an_open_breaker_rejects_at_once_though_the_inner_service_is_never_ready() {
    let (breaker, _) = breaker(policy(), None);
    let mut service = BreakerLayer::new(breaker.clone()).layer(Busy::default());
    let context = &mut Context::from_waker(Waker::noop());
    assert!(service.poll_ready(context).is_pending());
    breaker.try_acquire().unwrap().failure();
    let Poll::Ready(answer) = poll(pin!(send(&mut service, ready(Ok(200))))) else { panic!() };
    assert_eq!((rejection(answer).reason(), breaker.snapshot().rejected), (Reason::Open, 1));
    breaker.reset().unwrap();
    assert!(service.poll_ready(context).is_pending());
}

#[test]
fn a_request_that_finds_the_breaker_closed_after_all_waits_for_the_inner_service() {
    for readiness in [Ok(()), Err("gone")] {
        let ((breaker, _), busy) = (breaker(policy(), None), Busy::default());
        let mut service = BreakerLayer::new(breaker.clone()).layer(busy.clone());
        let context = &mut Context::from_waker(Waker::noop());
        breaker.try_acquire().unwrap().failure();
        assert!(service.poll_ready(context).is_ready());
        breaker.reset().unwrap();
        assert!(service.clone().poll_ready(context).is_pending());
        let mut response = pin!(send(&mut service, ready(Ok(200))));
        assert!(poll(response.as_mut()).is_pending());
        busy.0.set(readiness).unwrap();
        assert_eq!(poll(response), Poll::Ready(readiness.map(|()| 200).map_err(Error::Inner)));
        let seen = breaker.snapshot();
        assert_eq!(
            (seen.rejected, seen.successes, seen.failures),
            (0, readiness.is_ok().into(), 1)
        );
    }
}

#[test]
fn an_inner_layers_rejection_is_no_failure_of_the_outer_one() {
    let [outer, inner] = ["outer", "inner"].map(|name| Breaker::new(name, Policy::default()));
    inner.force_open().unwrap();
    let mut service =
        BreakerLayer::new(outer.clone()).layer(BreakerLayer::new(inner).layer(Scripted::default()));
    assert!(poll(pin!(send(&mut service, ready(Ok(200))))).is_ready());
    assert_eq!((outer.snapshot().ignored, outer.snapshot().failures), (1, 0));
}
