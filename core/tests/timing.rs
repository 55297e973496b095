//! Calls that hang, streams, and time at its edges.

#[path = "common/rig.rs"]
mod rig;

use std::time::{Duration, Instant, SystemTime};

use rig::{Rig, ms, secs, usual};
use tripword::{Attempt, Breaker, Limits, Outcome, Policy, Reason, State, parse_retry_after};

#[test]
fn hung_calls_count_once_as_soon_as_another_caller_comes() {
    let rig = Rig::new(usual().call_timeout(ms(100)));
    let hung: Vec<_> = (0..3).map(|_| rig.try_acquire().unwrap()).collect();
    rig.wait(ms(99));
    rig.try_acquire().unwrap().ignore();
    assert_eq!(rig.snapshot().failures, 0);
    rig.wait(ms(1));
    let rejection = rig.rejection();
    assert_eq!(
        (rejection.reason(), rejection.label().unwrap().as_str()),
        (Reason::Open, "timeout")
    );
    hung.into_iter().for_each(|permit| permit.success());
    let seen = rig.snapshot();
    assert_eq!((seen.admitted, seen.failures, seen.successes), (4, 3, 0));
}

#[test]
fn a_hung_probe_fails_its_round() {
    let rig = Rig::cooled(usual().call_timeout(ms(100)));
    let _probe = rig.try_acquire().unwrap();
    rig.wait(ms(100));
    assert_eq!((rig.rejection().reason(), rig.snapshot().failed_rounds), (Reason::Open, 1));
}

#[test]
fn a_hung_call_keeps_its_slot_until_it_returns() {
    let clock = tripword::ManualClock::new();
    let breaker = tripword::Breaker::builder("supplier")
        .policy(usual().call_timeout(ms(100)).build().unwrap())
        .limits(Limits::builder().max_requests(1).build().unwrap())
        .clock(clock.clone())
        .build()
        .unwrap();
    let hung = breaker.try_acquire().unwrap();
    clock.advance(secs(1));
    assert_eq!(breaker.try_acquire().unwrap_err().reason(), Reason::Overloaded);
    assert_eq!(breaker.snapshot().failures, 1);
    hung.failure();
    breaker.try_acquire().unwrap().success();
    assert_eq!(breaker.snapshot().failures, 1);
}

#[test]
fn any_number_of_calls_may_hang_and_each_counts_once() {
    let rig = Rig::new(usual().consecutive_failures(65_535).call_timeout(ms(100)));
    let hung: Vec<_> =
        (0..10_000).map(|_| rig.try_acquire_owned(Attempt::new()).unwrap()).collect();
    rig.wait(ms(100));
    rig.try_acquire().unwrap().ignore();
    assert!(rig.snapshot().failures > 2_000);
    hung.into_iter().for_each(|permit| permit.success());
    assert_eq!(rig.snapshot().failures, 10_000);
}

#[test]
fn a_stream_is_timed_to_its_first_item_and_in_each_gap_but_not_while_its_reader_works() {
    let rig = Rig::new(usual().slow_call(ms(100)).call_timeout(ms(200)));
    for (gaps, failures) in [([99, 99, 99], 0), ([100, 1, 1], 1), ([1, 100, 1], 2)] {
        let mut permit = rig.try_acquire().unwrap();
        for gap in gaps {
            rig.wait(ms(gap));
            assert_eq!(permit.time_left(), Some(ms(200 - gap)));
            permit.item_arrived();
            rig.wait(secs(60));
            rig.try_acquire().unwrap().ignore();
            permit.item_awaited();
        }
        permit.success();
        assert_eq!(rig.snapshot().failures, failures, "{gaps:?}");
    }
}

#[test]
fn a_stream_that_hangs_between_items_is_counted_while_it_does() {
    let rig = Rig::new(usual().call_timeout(ms(100)));
    let mut stream = rig.try_acquire().unwrap();
    stream.item_arrived();
    rig.wait(secs(1));
    stream.item_awaited();
    rig.wait(ms(100));
    rig.try_acquire().unwrap().ignore();
    stream.item_arrived();
    stream.success();
    assert_eq!((rig.snapshot().failures, rig.snapshot().successes), (1, 0));
}

#[test]
fn a_cool_down_is_never_short() {
    for (start, retry_after) in [(0, 0), (1, 0), (999_999, 0), (999_999, 10_000_000_001)] {
        let rig = Rig::new(usual().consecutive_failures(1));
        let retry_after = Duration::from_nanos(retry_after);
        rig.wait(Duration::from_nanos(start));
        rig.try_acquire().unwrap().record(Outcome::RetryAfter(retry_after));
        rig.wait(retry_after.max(secs(10)) - Duration::from_nanos(1));
        assert_eq!(rig.state(), State::Open);
        rig.wait(ms(2));
        assert_eq!(rig.state(), State::HalfOpen);
    }
}

#[test]
fn a_cool_down_is_never_long_and_no_hint_is_short() {
    for start in [0, 1, 300, 999].map(Duration::from_micros) {
        for waited in [0, 1, 699, 700, 5_000_300, 9_999_000, 9_999_999].map(Duration::from_micros) {
            let rig = Rig::new(usual().consecutive_failures(1));
            rig.wait(start);
            rig.try_acquire().unwrap().failure();
            rig.wait(waited);
            let left = secs(10) - waited;
            let hint = rig.try_acquire().unwrap_err().retry_after().unwrap();
            assert_eq!(hint, ms(left.as_micros().div_ceil(1000) as u64), "{start:?} {waited:?}");
            assert_eq!(rig.snapshot().time_left, Some(hint));
            rig.wait(left);
            assert_eq!((rig.state(), rig.snapshot().state), (State::HalfOpen, State::HalfOpen));
            assert!(rig.try_acquire().is_ok(), "{start:?} {waited:?}");
        }
    }
}

/// Each bound is a reading on the safe side of the breaker's own, so load cannot break it.
#[test]
fn a_cool_down_is_exact_on_the_systems_clock() {
    let policy = Policy::builder().consecutive_failures(1).cool_down(ms(2)).build().unwrap();
    for _ in 0..50 {
        let breaker = Breaker::new("supplier", policy.clone());
        let before = Instant::now();
        breaker.try_acquire().unwrap().failure();
        let over = Instant::now() + ms(2) + Duration::from_micros(1);
        loop {
            let asked = Instant::now();
            let Err(rejection) = breaker.try_acquire() else { break };
            assert!(asked < over && rejection.retry_after().unwrap() <= ms(2));
        }
        assert!(before.elapsed() >= ms(2));
    }
}

#[test]
fn retry_after_is_read_in_each_of_the_forms_of_an_http_date() {
    let eight_o_clock = SystemTime::UNIX_EPOCH + secs(1_804_233_600);
    for date in [
        "Fri, 05 Mar 2027 08:02:00 GMT",
        "Friday, 05-Mar-27 08:02:00 GMT",
        "Fri Mar  5 08:02:00 2027",
    ] {
        assert_eq!(parse_retry_after(date, eight_o_clock), Some(secs(120)), "{date}");
    }
}

#[test]
fn min_calls_defaults_to_at_most_the_window() {
    let rate = Policy::builder().failure_rate(0.5);
    let min_calls = |calls| rate.clone().window_calls(calls).build().unwrap().min_calls();
    assert_eq!([10, 100].map(min_calls), [10, 20]);
    assert!(rate.window_calls(10).min_calls(11).build().is_err());
}
