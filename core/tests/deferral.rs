//! Postponing durable work.
#![cfg(not(loom))]

use std::time::{Duration, SystemTime};

use tripword::{Breaker, Deferral, DeferralExhausted, ManualClock, Policy, Reason, Rejection};

const HOUR: Duration = Duration::from_secs(3600);

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_735_689_600 + seconds)
}

fn rejection(reason: Reason, not_before: Option<u64>) -> Rejection {
    let hint = not_before.map(|seconds| (Duration::from_secs(1), at(seconds)));
    Rejection::from_parts("supplier", reason, None, hint)
}

fn first(not_before: Option<u64>, retry_at: u64) -> Deferral {
    Deferral::after(None, &rejection(Reason::Open, not_before), at(retry_at), HOUR, at(100))
        .unwrap()
}

#[test]
fn a_job_is_due_at_the_later_of_its_own_retry_and_the_hint() {
    assert_eq!(first(Some(160), 110).due(), at(160));
    assert_eq!(first(Some(160), 170).due(), at(170));
    assert_eq!(first(Some(20), 10).due(), at(100));
}

#[test]
fn a_rejection_without_a_hint_defers_by_the_stated_delay() {
    assert_eq!(first(None, 100).due(), at(100) + Deferral::UNHINTED_DELAY);
    assert_eq!(first(None, 200).due(), at(200));
}

#[test]
fn a_job_is_never_early_by_a_fraction_of_a_millisecond() {
    let retry_at = at(200) + Duration::from_nanos(1);
    let deferral = Deferral::after(None, &rejection(Reason::Open, None), retry_at, HOUR, at(0));
    assert_eq!(deferral.unwrap().due(), at(200) + Duration::from_millis(1));
}

#[test]
fn the_lifetime_runs_from_the_first_deferral_and_ends_with_one_last_run() {
    let far = rejection(Reason::Unavailable, Some(90_000));
    let again = |previous, now| Deferral::after(Some(&previous), &far, at(now), HOUR, at(now));
    let second = again(first(Some(160), 100), 3699).unwrap();
    assert_eq!((second.first_deferred(), second.due()), (at(100), at(3700)));
    assert_eq!((second.reason(), second.count()), (Reason::Unavailable, 2));

    let spent = again(second, 3700).unwrap_err();
    assert_eq!((spent.rejection(), spent.first_deferred(), spent.count()), (&far, at(100), 2));
    assert_eq!(DeferralExhausted::CODE, "circuit_deferral_exhausted");
    assert!(spent.to_string().starts_with(DeferralExhausted::CODE));
}

#[test]
fn a_lifetime_of_zero_is_spent_and_a_huge_one_does_not_overflow() {
    let open = rejection(Reason::Open, Some(160));
    assert!(Deferral::after(None, &open, at(0), Duration::ZERO, at(0)).is_err());
    let far = Deferral::after(None, &open, at(1 << 50), Duration::MAX, at(0)).unwrap();
    assert_eq!(Deferral::from_json(&far.to_json()).unwrap(), far);
}

#[test]
fn a_job_that_returns_when_it_is_due_is_admitted() {
    let clock = ManualClock::new();
    let policy = Policy::builder().consecutive_failures(1).build().unwrap();
    let breaker = Breaker::builder("supplier").policy(policy).clock(clock.clone()).build().unwrap();
    breaker.try_acquire().unwrap().failure();
    let (rejection, now) = (breaker.try_acquire().unwrap_err(), clock.wall_time());
    let deferral = Deferral::after(None, &rejection, now, HOUR, now).unwrap();
    clock.advance(deferral.due().duration_since(now).unwrap());
    assert!(breaker.try_acquire().unwrap().is_probe());
}

#[test]
fn the_stored_sample_opens_and_is_what_is_written() {
    let sample = include_str!("samples/deferral-1.json");
    assert_eq!(Deferral::from_json(sample).unwrap(), first(Some(160), 100));
    assert_eq!(first(Some(160), 100).to_json(), sample.trim());
}

#[test]
fn text_that_is_no_deferral_is_refused_with_its_cause() {
    let sample = first(Some(160), 100).to_json();
    for (old, new, cause) in [
        ("\"format\":1", "\"format\":2", "format 2"),
        ("open", "ajar", "ajar"),
        ("due_ms", "dew_ms", "due_ms"),
        ("1735689760000", "18446744073709551615", "9999"),
        ("}", "", "EOF"),
    ] {
        let error = Deferral::from_json(&sample.replace(old, new)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_error_stays_short_however_long_the_text() {
    let text = format!(r#"{{"format":"{}"}}"#, "x".repeat(100_000));
    assert!(Deferral::from_json(&text).unwrap_err().to_string().len() < 250);
}
