//! Limits given to breakers: one acquire decides both, and one permit releases both.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tripword::Resource::{Pending, Request, Retry};
use tripword::{
    Attempt, Breaker, Limits, LimitsBuilder, ManualClock, Outcome, Policy, Priority, Reason, State,
};

const COOL_DOWN: Duration = Duration::from_secs(10);
const RETRY: Attempt = Attempt::new().retry(true);

struct Cluster {
    limits: Limits,
    clock: ManualClock,
}

impl Cluster {
    fn new(keys: LimitsBuilder) -> Self {
        let clock = ManualClock::new();
        Self { limits: keys.clock(clock.clone()).build().unwrap(), clock }
    }

    fn host(&self, name: &str) -> Breaker {
        let policy = Policy::builder().consecutive_failures(1).cool_down(COOL_DOWN).probes(1);
        let breaker = Breaker::builder(name).policy(policy.build().unwrap());
        breaker.clock(self.clock.clone()).limits(self.limits.clone()).build().unwrap()
    }

    /// Requests, waiting callers and retries.
    fn in_use(&self) -> [u64; 3] {
        [Request, Pending, Retry].map(|each| self.limits.usage(each, Priority::Default).in_use)
    }
}

fn one_slot_and_a_queue() -> Cluster {
    Cluster::new(Limits::builder().max_requests(1).max_pending_requests(2))
}

fn poll<F: Future>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[test]
fn every_end_of_a_call_releases_its_slots() {
    let cluster = one_slot_and_a_queue();
    for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignored, Outcome::Abandoned] {
        let host = cluster.host("a");
        let permit = host.acquire_with(RETRY).unwrap();
        assert_eq!(cluster.in_use(), [1, 0, 1]);
        permit.record(outcome);
        assert_eq!(cluster.in_use(), [0, 0, 0]);
    }
    drop(cluster.host("a").acquire_owned(RETRY).unwrap());
    let host = cluster.host("a");
    let panicked = std::thread::spawn(move || host.call(|| -> Result<(), ()> { panic!("bug") }));
    assert!(panicked.join().is_err());
    assert_eq!(cluster.in_use(), [0, 0, 0]);
}

#[test]
fn breakers_share_the_slots_and_reject_in_their_own_name() {
    let cluster = Cluster::new(Limits::builder().max_requests(1));
    let (a, b) = (cluster.host("a"), cluster.host("b"));
    let _held = a.acquire().unwrap();
    let rejection = b.acquire().unwrap_err();
    assert_eq!((rejection.name(), rejection.reason()), ("b", Reason::Overloaded));
    assert_eq!(rejection.resource(), Some(Request));
    let snapshot = b.snapshot();
    assert_eq!((snapshot.state, snapshot.failures, snapshot.admitted), (State::Closed, 0, 0));
    assert_eq!(snapshot.rejected_for(Reason::Overloaded), 1);

    let urgent = b.acquire_with(Attempt::new().priority(Priority::High)).unwrap();
    assert_eq!(cluster.limits.usage(Request, Priority::High).in_use, 1);
    urgent.success();
    assert_eq!(cluster.limits.usage(Request, Priority::High).in_use, 0);
}

#[test]
fn an_open_breaker_rejects_without_queueing() {
    let cluster = one_slot_and_a_queue();
    let (a, b) = (cluster.host("a"), cluster.host("b"));
    b.acquire().unwrap().failure();
    let _held = a.acquire().unwrap();
    let reason = || poll(pin!(b.acquire_async())).unwrap().unwrap_err().reason();
    assert_eq!(reason(), Reason::Open);
    cluster.clock.advance(COOL_DOWN - Duration::from_millis(1));
    assert_eq!(reason(), Reason::Open);
    b.force_open().unwrap();
    assert_eq!(reason(), Reason::ForcedOpen);
    assert_eq!(cluster.limits.usage(Pending, Priority::Default).peak, 0);
    assert_eq!(cluster.limits.usage(Request, Priority::Default).overflows, 0);
}

#[test]
fn a_call_that_waited_does_not_start_after_the_breaker_opened() {
    let cluster = one_slot_and_a_queue();
    let (a, b) = (cluster.host("a"), cluster.host("b"));
    let held = a.acquire().unwrap();
    let (mut doomed, mut healthy) = (pin!(a.acquire_async_with(RETRY)), pin!(b.acquire_async()));
    assert!(poll(doomed.as_mut()).is_none() && poll(healthy.as_mut()).is_none());
    held.failure();
    assert_eq!(poll(doomed).unwrap().unwrap_err().reason(), Reason::Open);
    poll(healthy).unwrap().unwrap().success();
    assert_eq!(cluster.in_use(), [0, 0, 0]);
}

#[test]
fn a_call_refused_by_a_limit_uses_no_probe() {
    let cluster = one_slot_and_a_queue();
    let (a, b) = (cluster.host("a"), cluster.host("b"));
    b.acquire().unwrap().failure();
    cluster.clock.advance(COOL_DOWN);
    let held = a.acquire().unwrap();
    assert_eq!(b.try_acquire().unwrap_err().reason(), Reason::Overloaded);
    let mut waiting = pin!(b.acquire_async());
    assert!(poll(waiting.as_mut()).is_none());
    cluster.clock.advance(Duration::from_secs(1));
    assert_eq!(poll(waiting).unwrap().unwrap_err().resource(), Some(Request));
    assert_eq!((b.snapshot().probes_in_flight, b.snapshot().failures), (0, 1));
    held.success();
    b.acquire().unwrap().success();
    assert_eq!(b.state(), State::Closed);
}

#[test]
fn a_cancelled_wait_is_no_call_and_loses_no_slot() {
    let cluster = one_slot_and_a_queue();
    let host = cluster.host("a");
    let held = host.acquire().unwrap();
    let mut waiting = Box::pin(host.acquire_async_with(RETRY));
    assert!(poll(waiting.as_mut()).is_none());
    held.success();
    drop(waiting);
    assert_eq!(cluster.in_use(), [0, 0, 0]);
    assert_eq!((host.snapshot().admitted, host.snapshot().abandoned), (1, 0));
}

#[test]
fn limits_hold_when_forced_closed_and_in_a_dry_run() {
    let cluster = Cluster::new(Limits::builder().max_requests(1));
    let (forced, dry) = (cluster.host("forced"), cluster.host("dry"));
    forced.force_closed().unwrap();
    dry.update(Policy::builder().dry_run(true)).unwrap();
    dry.acquire().unwrap().failure();
    for host in [forced, dry] {
        let held = host.acquire().unwrap();
        assert_eq!(host.acquire().unwrap_err().reason(), Reason::Overloaded);
        held.success();
        assert_eq!(cluster.in_use(), [0, 0, 0]);
    }
}

#[test]
fn a_late_result_still_releases_its_slot() {
    let cluster = one_slot_and_a_queue();
    let host = cluster.host("a");
    let straggler = host.acquire().unwrap();
    host.reset().unwrap();
    straggler.success();
    assert_eq!(cluster.in_use(), [0, 0, 0]);
}

#[test]
fn retries_stop_at_the_budget_while_first_attempts_go_on() {
    let cluster = Cluster::new(Limits::builder().retry_budget_percent(20.0));
    let host = cluster.host("a");
    let _first: Vec<_> = (0..41).map(|_| host.acquire().unwrap()).collect();
    let retries: Vec<_> = (0..99).map_while(|_| host.acquire_with(RETRY).ok()).collect();
    assert_eq!((retries.len(), cluster.in_use()), (10, [51, 0, 10]));
    assert_eq!(host.acquire_with(RETRY).unwrap_err().resource(), Some(Retry));
    assert!(host.acquire().is_ok());
}
