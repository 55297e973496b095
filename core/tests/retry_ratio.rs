//! The budget on retries started lately.

use std::time::Duration;

use tripword::Resource::{Request, Retry};
use tripword::{Attempt, Breaker, Limits, LimitsBuilder, ManualClock, Priority};

const FIRST: Attempt = Attempt::new();
const RETRY: Attempt = Attempt::new().retry(true);

fn build(keys: LimitsBuilder) -> (Limits, ManualClock) {
    let clock = ManualClock::new();
    (keys.clock(clock.clone()).build().unwrap(), clock)
}

/// How many of `count` calls, one after another, get a slot.
fn admitted(limits: &Limits, attempt: Attempt, count: usize) -> usize {
    (0..count).filter(|_| limits.try_acquire(Request, attempt).is_ok()).count()
}

#[test]
fn a_dependency_that_fails_at_once_sees_a_tenth_more_calls_or_the_floor() {
    for (per_second, retries) in [(1000, 6000), (50, 300), (2, 60)] {
        let (limits, clock) = build(Limits::builder().retry_ratio(0.1));
        let breaker = Breaker::builder("supplier").limits(limits).build().unwrap();
        breaker.force_closed().unwrap();
        let mut seen = 0;
        for _ in 0..60 * per_second {
            for attempt in [FIRST, RETRY, RETRY, RETRY] {
                let Ok(permit) = breaker.acquire_with(attempt) else { break };
                seen += 1;
                permit.failure();
            }
            clock.advance(Duration::from_secs(1) / per_second);
        }
        assert_eq!(seen, 60 * per_second + retries, "{per_second} a second");
    }
}

#[test]
fn first_attempts_earn_retries_for_ten_seconds() {
    let (limits, clock) = build(Limits::builder().retry_ratio(0.29).min_retries_per_second(0.0));
    assert_eq!(limits.try_acquire(Request, RETRY).unwrap_err().resource(), Some(Retry));
    admitted(&limits, FIRST, 100);
    assert_eq!(admitted(&limits, RETRY, 20), 20);
    clock.advance(Duration::from_secs(9));
    assert_eq!(admitted(&limits, RETRY, 20), 9);
    admitted(&limits, FIRST, 100);
    clock.advance(Duration::from_secs(10));
    assert_eq!(admitted(&limits, RETRY, 20), 0);
    assert_eq!(limits.usage(Retry, Priority::Default).overflows, 32);
    assert_eq!(admitted(&limits, RETRY.priority(Priority::High), 20), 20);
}

#[test]
fn a_call_that_gets_no_slot_neither_earns_nor_spends() {
    let keys = Limits::builder().retry_ratio(1.0).min_retries_per_second(0.0).max_requests(1);
    let (limits, _) = build(keys);
    let slot = limits.try_acquire(Request, FIRST).unwrap();
    assert_eq!(admitted(&limits, FIRST, 5) + admitted(&limits, RETRY, 5), 0);
    drop(slot);
    assert!(limits.try_acquire(Retry, FIRST).is_ok());
    assert_eq!(admitted(&limits, RETRY, 5), 0);
}

#[test]
fn calls_that_wait_earn_and_spend_once() {
    let keys = Limits::builder().retry_ratio(2.0).min_retries_per_second(0.0);
    let (limits, _) = build(keys.max_requests(1).max_pending_requests(2));
    let slot = limits.try_acquire(Request, FIRST).unwrap();
    let waiters = [FIRST, RETRY].map(|attempt| limits.begin(Request, attempt).unwrap().unwrap());
    drop((slot, waiters));
    assert_eq!(admitted(&limits, RETRY, 10), 3);
}

#[test]
fn it_can_be_turned_on_and_off_while_in_use() {
    let (limits, _) = build(Limits::builder());
    limits.update(Limits::builder().retry_ratio(0.0).min_retries_per_second(0.5)).unwrap();
    assert_eq!(admitted(&limits, RETRY, 20), 5);
    limits.update(Limits::builder().retry_ratio(None)).unwrap();
    assert_eq!(admitted(&limits, RETRY, 20), 20);
    for bad in [-0.1, f64::NAN, f64::INFINITY] {
        assert!(limits.update(Limits::builder().retry_ratio(bad)).is_err());
        assert!(limits.update(Limits::builder().min_retries_per_second(bad)).is_err());
    }
}

#[test]
fn racing_retries_never_pass_the_budget() {
    let (limits, _) = build(Limits::builder().retry_ratio(0.0).min_retries_per_second(1000.0));
    let raced: usize = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| admitted(&limits, RETRY, 5000)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(raced + admitted(&limits, RETRY, 10), 10_000);
}
