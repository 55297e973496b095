//! On one thread, the breaker equals a naive model, step for step.

mod keys;
mod naive;
mod pair;

use std::cell::RefCell;
use std::time::Duration;

use keys::Key;
use pair::{Pair, Step};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tripword::{Cause, Outcome, State};

const DAY: u64 = 24 * 60 * 60 * 1000;

/// Keys with the values to try, besides `off`. They are small, so that times often meet exactly.
type Choices = &'static [(&'static str, &'static [f64])];

const PROTOCOL: Choices = &[
    ("consecutive_failures", &[1., 2., 3.]),
    ("slow_call", &[1., 10., 30.]),
    ("call_timeout", &[5., 20., 40_000.]),
    ("cool_down", &[1., 10., 25., 100., DAY as f64]),
    ("max_cool_down", &[5., 70., 1e6, DAY as f64]),
    ("jitter", &[0., 0.3, 1.]),
    ("max_retry_after", &[1., 40., DAY as f64]),
    ("probes", &[1., 2., 3., 31.]),
    ("close_after", &[1., 2., 4., 31.]),
    ("probe_lease", &[1., 5., 20., 50.]),
    ("stall_after", &[1., 7., 25.]),
    ("dry_run", &[0., 0., 1.]),
];

const WINDOWS: Choices = &[
    ("failure_count", &[1., 2., 3., 7.]),
    ("failure_rate", &[0.1, 0.3, 0.5, 0.7, 1.]),
    ("min_calls", &[1., 2., 5., 10.]),
    ("window", &[1., 2., 10., 37., 100., 1_000.]),
    ("window_calls", &[1., 2., 7., 20.]),
];

fn key(choices: Choices) -> impl Strategy<Value = Key> {
    Union::new(
        choices
            .iter()
            .map(|&(name, values)| (Just(name), proptest::option::weighted(0.85, select(values)))),
    )
}

/// `successes` weighs them against a total of 10 for the rest.
fn outcome(successes: u32) -> impl Strategy<Value = Outcome> {
    let retry_after = select(&[0, 30, 200, 2 * DAY][..]).prop_map(Duration::from_millis);
    prop_oneof![
        successes => Just(Outcome::Success),
        6 => Just(Outcome::Failure),
        1 => retry_after.prop_map(Outcome::RetryAfter),
        1 => Just(Outcome::Ignored),
        2 => Just(Outcome::Abandoned),
    ]
}

fn step(keys: impl Strategy<Value = Key> + 'static, successes: u32) -> impl Strategy<Value = Step> {
    let gaps = &[30, 100, 110, 1_000, 1_100, 3_000, 30_000, 60_000, 66_000, DAY, 40 * DAY][..];
    let commands = &[State::Closed, State::Closed, State::ForcedOpen, State::ForcedClosed][..];
    prop_oneof![
        25 => outcome(successes).prop_map(|outcome| Step::Calls(1, outcome)),
        15 => (0..3_u64, outcome(successes)).prop_map(|(ms, outcome)| Step::Wrapped(ms, outcome)),
        2 => (2..40_usize, outcome(successes)).prop_map(|(n, outcome)| Step::Calls(n, outcome)),
        12 => Just(Step::Admit),
        12 => (0..4_usize, outcome(successes)).prop_map(|(age, outcome)| Step::End(age, outcome)),
        14 => (1..12_u64).prop_map(Step::Advance),
        2 => select(gaps).prop_map(Step::Advance),
        8 => select(&[0, 0, 1][..]).prop_map(Step::NearDeadline),
        4 => keys.prop_map(Step::Update),
        1 => select(commands).prop_map(Step::Command),
    ]
}

/// Runs seeded scripts, each after its keys, and checks that they met all of `causes`.
fn check(cases: u32, scripts: impl Strategy<Value = (Vec<Key>, Vec<Step>)>, causes: &[Cause]) {
    let rng_seed = RngSeed::Fixed(1);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let unmet = RefCell::new(causes.to_vec());
    let result = TestRunner::new(config).run(&scripts, |(keys, steps)| {
        let mut pair = Pair::new();
        keys.into_iter().map(Step::Update).chain(steps).for_each(|step| pair.take(&step));
        unmet.borrow_mut().retain(|cause| !pair.causes.contains(cause));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(unmet.into_inner(), [], "no script met these causes");
}

#[test]
fn the_protocol_equals_the_model() {
    use Cause::{ConsecutiveFailures, CoolDownElapsed, Manual, ProbeFailed, ProbesSucceeded};
    let scripts = (vec(key(PROTOCOL), 0..16), vec(step(key(PROTOCOL), 6), 0..300));
    let causes = [ConsecutiveFailures, CoolDownElapsed, ProbeFailed, ProbesSucceeded, Manual];
    check(300, scripts, &causes);
}

#[test]
fn every_rule_together_equals_the_model_under_live_updates() {
    let any_key = || prop_oneof![key(PROTOCOL), key(WINDOWS)];
    let scripts = (vec(any_key(), 0..24), vec(step(any_key(), 14), 0..300));
    check(300, scripts, &[Cause::ConsecutiveFailures, Cause::FailureCount, Cause::FailureRate]);
}

#[test]
fn windows_of_size_one_two_and_more_equal_the_model() {
    for kind in ["window", "window_calls"] {
        for size in [1., 2., 7., 50.] {
            let start = move |rules: Vec<Key>| {
                let fixed = [("min_calls", Some(1.)), ("probes", Some(1.)), (kind, Some(size))];
                [&fixed[..], &rules].concat()
            };
            let rules = || key(&WINDOWS[..3]);
            let scripts = (vec(rules(), 2..6).prop_map(start), vec(step(rules(), 25), 0..300));
            check(40, scripts, &[Cause::FailureCount, Cause::FailureRate]);
        }
    }
}

#[test]
fn a_large_count_window_equals_the_model_after_many_turns() {
    let keys = select(&[255., 256., 300.][..]).prop_map(|size| {
        vec![("failure_rate", Some(0.8)), ("min_calls", Some(size)), ("window_calls", Some(size))]
    });
    let run = |outcome, most| (1..most).prop_map(move |count| Step::Calls(count, outcome));
    let step = prop_oneof![run(Outcome::Success, 30_usize), run(Outcome::Failure, 60)];
    check(10, (keys, vec(step, 150)), &[Cause::FailureRate]);
}

#[test]
fn a_long_outage_backs_off_as_the_model_does() {
    let round = [Step::NearDeadline(0), Step::Calls(5, Outcome::Failure)];
    let outage: Vec<_> = round.into_iter().cycle().take(60).collect();
    check(60, (vec(key(&PROTOCOL[3..6]), 0..6), Just(outage)), &[Cause::ProbeFailed]);
}
