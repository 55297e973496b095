//! Races on both kinds of window: no outcome is lost or carried over, and no trip is missed.
#![cfg(loom)]

use std::time::Duration;

use tripword::Outcome::{Failure, Success};
use tripword::State::{Closed, Open};
use tripword::{PolicyBuilder, State};
use tripword_loom_tests::Op::{Admit, Advance, End, Reset, Update};
use tripword_loom_tests::{Ending, Race, calls, policy};

/// A tick of this window is 10 s.
fn by_time() -> PolicyBuilder {
    policy().window(Duration::from_secs(100))
}

fn both_kinds(rules: impl Fn(PolicyBuilder) -> PolicyBuilder) -> [Race; 2] {
    [by_time(), policy().window_calls(7)].map(|window| Race::new(rules(window)).preemptions(3))
}

/// Both kinds of window, under a rule that needs every outcome and is out of reach.
fn counting() -> [Race; 2] {
    both_kinds(|window| window.failure_rate(1.0).min_calls(7))
}

fn opened(ending: &Ending) -> (State, usize) {
    (ending.snapshot.state, ending.entered(Open))
}

#[test]
fn outcomes_that_race_to_make_the_window_are_all_in_it() {
    for (a, b, failures) in [(Success, Success, 0), (Success, Failure, 1), (Failure, Failure, 2)] {
        for race in counting() {
            let race = race.thread(calls('a', &[a])).thread(calls('b', &[b]));
            race.serializable().are(Ending::window, &[(2, failures)]);
        }
    }
}

#[test]
fn successes_on_the_fast_path_are_not_lost_to_a_racing_failure() {
    for race in both_kinds(|window| window.failure_rate(0.9).min_calls(1)) {
        let race = race.warm_up(calls('_', &[Success])).thread(calls('a', &[Success, Success]));
        race.thread(calls('b', &[Failure])).serializable().are(Ending::window, &[(5, 1)]);
    }
}

#[test]
fn racing_failures_reach_the_count_and_open_once() {
    for race in both_kinds(|window| window.failure_count(3)) {
        let race = race.before(calls('_', &[Failure, Success]));
        let race = race.thread(calls('a', &[Failure])).thread(calls('b', &[Failure]));
        race.serializable().are(opened, &[(Open, 1)]);
    }
}

#[test]
fn whichever_outcome_completes_min_calls_opens() {
    for (a, b) in [(Success, Success), (Success, Failure), (Failure, Failure)] {
        for race in both_kinds(|window| window.failure_rate(0.4).min_calls(5)) {
            let race = race.warm_up(calls('_', &[Failure])).before(calls('_', &[Success]));
            let race = race.thread(calls('a', &[a])).thread(calls('b', &[b]));
            race.serializable().are(opened, &[(Open, 1)]);
        }
    }
}

#[test]
fn a_success_that_races_a_failure_is_judged_before_or_after_it() {
    for race in both_kinds(|window| window.failure_rate(0.3).min_calls(1)) {
        let race = race.warm_up(calls('_', &[Success])).before([Admit('a'), Admit('b')]);
        (race.thread([End('a', Success)]).thread([End('b', Failure)]).serializable())
            .are(opened, &[(Closed, 0), (Open, 1)]);
    }
}

#[test]
fn no_outcome_is_carried_over_a_reset() {
    for outcome in [Success, Failure] {
        for earlier in [&[][..], &[Failure]] {
            for race in counting() {
                let race = race.before(calls('_', earlier)).before([Admit('a')]);
                let race = race.thread([End('a', outcome)]).thread([Reset]);
                let race = race.after(calls('c', &[Success]));
                race.serializable().are(Ending::window, &[(1, 0)]);
            }
        }
    }
}

#[test]
fn a_late_outcome_does_not_displace_the_next_periods_window() {
    for race in counting() {
        let race = race.before([Admit('a')]).thread([End('a', Failure)]);
        let race = race.thread([Reset, Admit('b'), End('b', Success)]);
        race.serializable().are(Ending::window, &[(1, 0)]);
    }
}

#[test]
fn the_first_outcome_after_closing_is_kept_and_none_from_before() {
    for race in both_kinds(|window| window.failure_count(2).probes(1)) {
        let race = race.before(calls('_', &[Failure, Failure])).before([Advance(10), Admit('p')]);
        (race.thread([End('p', Success)]).thread(calls('a', &[Failure])).serializable())
            .are(|ending| (ending.snapshot.failures, ending.window()), &[(2, (0, 0)), (3, (1, 1))]);
    }
}

#[test]
fn an_update_that_keeps_the_window_loses_no_racing_outcome() {
    for race in counting() {
        let race = race.thread(calls('a', &[Failure])).thread([Update(|keys| keys.min_calls(6))]);
        (race.serializable())
            .are(|ending| (ending.window(), ending.policy.min_calls()), &[((1, 1), 6)]);
    }
}

#[test]
fn an_outcome_races_a_change_of_window() {
    for race in counting() {
        let race = race.before(calls('_', &[Success])).thread(calls('a', &[Failure]));
        let race = race.thread([Update(|keys| keys.window_calls(8))]);
        race.serializable().are(Ending::window, &[(0, 0), (1, 1)]);
    }
}

#[test]
fn racing_failures_turn_the_ring_of_a_count_window() {
    let race = Race::new(policy().window_calls(3).failure_count(3)).preemptions(3);
    let race = race.before(calls('_', &[Failure, Success].repeat(3)));
    let race = race.before(calls('_', &[Success]));
    let race = race.thread(calls('a', &[Failure])).thread(calls('b', &[Failure]));
    race.serializable().are(Ending::window, &[(3, 2)]);
    race.after(calls('c', &[Failure])).serializable().are(opened, &[(Open, 1)]);
}

#[test]
fn a_failure_that_slept_through_a_window_does_not_empty_a_newer_bucket() {
    let race = Race::new(by_time().failure_count(5)).before(calls('_', &[Failure]));
    let race = race.before([Advance(110), Admit('a'), Admit('b')]).thread([End('a', Failure)]);
    (race.thread([Advance(110), End('b', Failure)]).serializable())
        .are(Ending::window, &[(1, 1), (2, 2)]);
}

#[test]
fn failures_on_both_sides_of_a_tick_reach_the_count() {
    let race = Race::new(by_time().failure_count(3)).before(calls('_', &[Failure]));
    let race = race.before([Admit('a'), Admit('b')]).thread([End('a', Failure)]);
    race.thread([Advance(10), End('b', Failure)]).serializable().are(opened, &[(Open, 1)]);
}

#[test]
fn outcomes_on_both_sides_of_a_tick_complete_min_calls() {
    for (a, b) in [(Success, Success), (Success, Failure), (Failure, Success)] {
        let race = Race::new(by_time().failure_rate(0.3).min_calls(3)).preemptions(3);
        let race = race.before(calls('_', &[Failure])).before([Admit('a'), Admit('b')]);
        let race = race.thread([End('a', a)]).thread([Advance(10), End('b', b)]);
        race.serializable().are(opened, &[(Open, 1)]);
    }
}
