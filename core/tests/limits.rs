//! Limits on their own: ceilings, the retry budget, settings and counts.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tripword::Resource::{Connection, ConnectionPool, Pending, Request, Retry};
use tripword::{
    Attempt, Limits, LimitsBuilder, Priority, Reason, Resource, SettingErrorKind, Slot, Usage,
    Value,
};

const PLAIN: Attempt = Attempt::new();
const HIGH: Attempt = PLAIN.priority(Priority::High);

fn usage(limits: &Limits, resource: Resource) -> Usage {
    limits.usage(resource, Priority::Default)
}

/// Takes slots until one is refused, or `at_most` are held.
fn fill(limits: &Limits, resource: Resource, attempt: Attempt, at_most: usize) -> Vec<Slot<'_>> {
    std::iter::from_fn(|| limits.try_acquire(resource, attempt).ok()).take(at_most).collect()
}

fn value(limits: &Limits, priority: Priority, key: &str) -> Value {
    limits.entries(priority).find(|(name, _)| *name == key).unwrap().1
}

#[test]
fn everything_is_unlimited_until_set() {
    let limits = Limits::builder().build().unwrap();
    for resource in [Request, Connection, ConnectionPool, Retry] {
        let held = fill(&limits, resource, PLAIN, 5000);
        let Usage { in_use, limit, remaining, .. } = usage(&limits, resource);
        assert_eq!((held.len(), in_use, limit, remaining), (5000, 5000, None, None));
    }
    assert_eq!(usage(&limits, Pending).limit, Some(0));
}

#[test]
fn each_resource_has_its_own_count_and_names_itself() {
    let keys = Limits::builder().max_requests(1).max_pending_requests(2).max_connections(3);
    let limits = keys.max_connection_pools(4).max_retries(5).name("cluster").build().unwrap();
    let mut held = Vec::new();
    for (&resource, limit) in Resource::LIMITED.iter().zip(1..) {
        held.push(fill(&limits, resource, PLAIN, 99));
        let rejection = limits.try_acquire(resource, PLAIN).unwrap_err();
        assert_eq!(rejection.reason(), Reason::Overloaded);
        assert_eq!((rejection.name(), rejection.resource()), ("cluster", Some(resource)));
        assert_eq!(rejection.retry_after(), None);
        let Usage { in_use, remaining, overflows, .. } = usage(&limits, resource);
        assert_eq!((in_use, remaining, overflows), (limit, Some(0), 2));
    }
    drop(held);
    for (&resource, limit) in Resource::LIMITED.iter().zip(1..) {
        let Usage { in_use, remaining, peak, .. } = usage(&limits, resource);
        assert_eq!((in_use, remaining, peak), (0, Some(limit), limit));
    }
}

#[test]
fn zero_is_a_real_limit() {
    let keys = Limits::builder().max_requests(0).max_connections(0);
    let limits = keys.max_connection_pools(0).max_retries(0).build().unwrap();
    for &resource in Resource::LIMITED {
        assert_eq!(limits.acquire(resource, PLAIN).unwrap_err().resource(), Some(resource));
    }
}

#[test]
fn priorities_share_neither_slots_nor_keys() {
    let high = Limits::builder().max_requests(2);
    let limits = Limits::builder().max_requests(1).max_connections(1).high(high).build().unwrap();
    let ordinary = fill(&limits, Request, PLAIN, 99);
    assert_eq!((ordinary.len(), fill(&limits, Request, HIGH, 99).len()), (1, 2));
    assert_eq!(limits.usage(Connection, Priority::High).limit, None);
}

#[test]
fn an_owned_slot_outlives_its_handle_and_is_given_back_once() {
    let limits = Limits::builder().max_connections(1).build().unwrap();
    let slot = limits.clone().try_acquire(Connection, PLAIN).unwrap().into_owned();
    assert_eq!(usage(&limits, Connection).in_use, 1);
    std::thread::spawn(move || drop(slot)).join().unwrap();
    assert_eq!(usage(&limits, Connection).in_use, 0);
}

#[test]
fn the_retry_budget_follows_the_traffic_down_to_its_minimum() {
    for (percent, requests, allowed) in [
        (20.0, 50, 10),
        (20.0, 5, 3),
        (20.0, 54, 10),
        (33.3, 1000, 333),
        (29.0, 100, 29),
        (0.0, 9, 3),
    ] {
        let limits =
            Limits::builder().max_retries(1).retry_budget_percent(percent).build().unwrap();
        let _requests = fill(&limits, Request, PLAIN, requests);
        assert_eq!(fill(&limits, Retry, PLAIN, 999).len(), allowed, "{percent}% of {requests}");
        assert_eq!(usage(&limits, Retry).limit, Some(allowed as u64));
    }
}

#[test]
fn the_retry_budget_counts_waiting_callers() {
    let keys = Limits::builder().max_requests(4).max_pending_requests(6);
    let limits = keys.retry_budget_percent(50.0).min_retry_concurrency(0).build().unwrap();
    assert_eq!(limits.take(tripword::raw::Claim::new(Retry, PLAIN)), Err(Retry));
    let patient = Limits::builder().pending_timeout(Duration::from_secs(3600));
    limits.update(patient).unwrap();
    let _callers: Vec<_> = (0..10).map(|_| limits.begin(Request, PLAIN).unwrap()).collect();
    assert_eq!(fill(&limits, Retry, PLAIN, 99).len(), 5);
}

#[test]
fn a_retried_request_takes_both_slots_or_neither() {
    let limits = Limits::builder().max_requests(2).max_retries(1).build().unwrap();
    let in_use = || [Request, Retry].map(|resource| usage(&limits, resource).in_use);
    let retry = || limits.try_acquire(Request, PLAIN.retry(true));
    let first = retry().unwrap();
    assert_eq!((retry().unwrap_err().resource(), in_use()), (Some(Retry), [1, 1]));
    drop(first);
    let _full = fill(&limits, Request, PLAIN, 2);
    assert_eq!((retry().unwrap_err().resource(), in_use()), (Some(Request), [2, 0]));
}

#[test]
fn a_lowered_limit_keeps_its_count_and_drains() {
    let limits = Limits::builder().max_requests(3).max_connections(7).build().unwrap();
    let mut held = fill(&limits, Request, PLAIN, 3);
    limits.update(Limits::builder().max_requests(1)).unwrap();
    let Usage { in_use, limit, remaining, .. } = usage(&limits, Request);
    assert_eq!((in_use, limit, remaining), (3, Some(1), Some(0)));
    held.truncate(1);
    assert!(limits.try_acquire(Request, PLAIN).is_err());
    held.clear();
    assert!(limits.try_acquire(Request, PLAIN).is_ok());
    assert_eq!(usage(&limits, Connection).limit, Some(7));
}

#[test]
fn off_and_replace_restore_defaults() {
    let keys = Limits::builder().max_requests(3).max_connections(7).min_retry_concurrency(9);
    let limits = keys.clone().high(keys).build().unwrap();
    let _held = limits.try_acquire(Connection, PLAIN).unwrap();
    limits.update(Limits::builder().max_requests(None).min_retry_concurrency(None)).unwrap();
    assert_eq!(value(&limits, Priority::Default, "max_requests"), Value::Off);
    assert_eq!(value(&limits, Priority::Default, "min_retry_concurrency"), Value::Integer(3));
    assert_eq!(value(&limits, Priority::High, "max_requests"), Value::Integer(3));

    limits.replace(LimitsBuilder::default()).unwrap();
    let fresh = Limits::builder().build().unwrap();
    for &priority in Priority::ALL {
        assert!(limits.entries(priority).eq(fresh.entries(priority)));
    }
    assert_eq!((usage(&limits, Connection).in_use, usage(&limits, Connection).limit), (1, None));
}

#[test]
fn keys_are_set_by_name_from_text() {
    let mut keys = Limits::builder();
    keys.set(Priority::High, "max_requests", "20").unwrap();
    keys.set(Priority::Default, "pending_timeout", "250ms").unwrap();
    let limits = keys.build().unwrap();
    assert_eq!(limits.usage(Request, Priority::High).limit, Some(20));
    let timeout = value(&limits, Priority::Default, "pending_timeout");
    assert_eq!(timeout, Duration::from_millis(250).into());
    assert!(limits.entries(Priority::High).map(|(key, _)| key).eq(Limits::keys()));
}

#[test]
fn a_bad_setting_names_its_key_and_changes_nothing() {
    for (key, bad, kind) in [
        ("max_requests", Value::Integer(-1), SettingErrorKind::BadValue),
        ("max_requests", Value::Integer(1 << 31), SettingErrorKind::BadValue),
        ("max_retries", Value::Text("5".into()), SettingErrorKind::WrongType),
        ("max_connections", Value::Bool(true), SettingErrorKind::WrongType),
        ("retry_budget_percent", Value::Float(f64::NAN), SettingErrorKind::BadValue),
        ("retry_budget_percent", Value::Float(100.5), SettingErrorKind::BadValue),
        ("pending_timeout", Value::Integer(0), SettingErrorKind::BadValue),
        ("max_request", Value::Integer(1), SettingErrorKind::UnknownKey),
    ] {
        let error = Limits::builder().set(Priority::Default, key, bad).unwrap_err();
        assert_eq!((error.key(), error.kind()), (key, kind));
    }
    let limits = Limits::builder().max_requests(1).build().unwrap();
    let bad = Limits::builder().max_requests(2).high(Limits::builder().retry_budget_percent(-1.0));
    assert_eq!(limits.update(bad.clone()).unwrap_err().key(), "retry_budget_percent");
    assert!(limits.replace(bad).is_err());
    assert_eq!(usage(&limits, Request).limit, Some(1));

    let nested = Limits::builder().high(Limits::builder().max_requests(1));
    assert_eq!(Limits::builder().high(nested).build().unwrap_err().key(), "high");
    assert_eq!(Limits::builder().name(&"x".repeat(2000)).build().unwrap_err().key(), "name");
}

#[test]
fn threads_never_pass_the_ceiling_and_every_refusal_is_counted() {
    let limits = Limits::builder().max_requests(3).build().unwrap();
    let (inside, refused, together) = (AtomicU64::new(0), AtomicU64::new(0), Barrier::new(8));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..200 {
                    let slot = limits.try_acquire(Request, PLAIN);
                    [&refused, &inside][usize::from(slot.is_ok())].fetch_add(1, Ordering::SeqCst);
                    together.wait();
                    drop(slot);
                    together.wait();
                }
            });
        }
    });
    assert_eq!((inside.into_inner(), refused.into_inner()), (3 * 200, 5 * 200));
    let Usage { in_use, peak, overflows, .. } = usage(&limits, Request);
    assert_eq!((in_use, peak, overflows), (0, 3, 5 * 200));
}
