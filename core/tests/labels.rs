//! What a failure is called, and what is logged of a breaker that flaps.

#[path = "common/log.rs"]
mod log;
#[path = "common/rig.rs"]
mod rig;

use rig::{Rig, ms, secs, usual};
use tripword::{Label, Outcome, Sample, State};

#[test]
fn the_label_that_opened_the_circuit_is_shown_everywhere() {
    log::keep();
    let rig = Rig::named("labelled", usual());
    for status in [500, 502, 503] {
        rig.try_acquire().unwrap().record(Sample::of_http_status(status));
    }
    let label = Label::new("HTTP 503");
    assert_eq!((rig.events()[0].label, rig.snapshot().last_failure), (label, label));
    assert!(rig.rejection().to_string().contains("open (HTTP 503)"));
    assert!(log::of("labelled")[0].contains("(consecutive_failures: HTTP 503)"));

    rig.wait(secs(10));
    let probe = rig.try_acquire().unwrap();
    assert_eq!(rig.rejection().label(), label);
    probe.failure();
    assert_eq!(rig.rejection().label(), None);
    rig.force_open().unwrap();
    assert_eq!(rig.rejection().label(), None);
}

#[test]
fn an_error_is_labelled_by_its_type_and_never_by_its_message() {
    let rig = Rig::new(usual().consecutive_failures(1));
    assert!(rig.call(|| "secret".parse::<u32>()).is_err());
    assert!(rig.snapshot().last_failure.unwrap().as_str().ends_with("ParseIntError"));
    rig.reset().unwrap();
    assert_eq!(rig.snapshot().last_failure, None);
}

#[test]
fn a_label_is_short_and_stays_on_its_line() {
    assert_eq!(Label::new("a\r\n\0b").unwrap().as_str(), "a???b");
    assert_eq!(Label::new(&"é".repeat(1000)).unwrap().as_str(), "é".repeat(40));
    assert_eq!(Label::new(""), None);
}

#[test]
fn to_a_fixed_rule_throttled_is_a_failure_with_its_retry_after() {
    let rig = Rig::new(usual());
    let throttled = Outcome::of_http_status(429).with_retry_after(Some(secs(60)));
    assert!(throttled.is_failure());
    (0..3).for_each(|_| rig.try_acquire().unwrap().record(throttled));
    assert_eq!((rig.rejection().retry_after(), rig.snapshot().failures), (Some(secs(60)), 3));
}

#[test]
fn a_breaker_that_flaps_logs_a_summary_and_listeners_miss_nothing() {
    log::keep();
    let rig = Rig::named("flapping", usual().cool_down(ms(10)));
    for _ in 0..1000 {
        rig.trip();
        rig.wait(ms(10));
        rig.succeed(1);
    }
    assert_eq!((rig.events().len(), rig.state()), (3000, State::Closed));
    let lines = log::of("flapping");
    assert!(lines.len() < 25, "{lines:#?}");
    assert!(lines.iter().any(|line| line.contains("changes that were not logged")));
    assert!(lines.last().unwrap().contains("-> closed"));
}
