//! Races on both kinds of window: no outcome is lost or carried over, and no trip is missed.
#![cfg(loom)]

use std::time::Duration;

use loom::sync::mpsc::channel;
use loom::thread;
use tripword::Outcome::{Failure, Success};
use tripword::State::{Closed, Open};
use tripword::{Breaker, ManualClock, Outcome, PolicyBuilder, State};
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
    let race = race.before(calls('_', &[Failure, Success].repeat(7)));
    let race = race.before(calls('_', &[Success]));
    let race = race.thread(calls('a', &[Failure])).thread(calls('b', &[Failure]));
    race.serializable().are(Ending::window, &[(3, 2)]);
    race.after(calls('c', &[Failure])).serializable().are(opened, &[(Open, 1)]);
}

/// In a model, a thread's third failure puts the others to sleep. Here it races another thread's
/// successes, and a fourth failure must then find exactly 17 calls.
fn sleep_races(earlier: usize, racing: usize) {
    let run = |breaker: &Breaker, outcomes: &[Outcome]| {
        outcomes.iter().for_each(|outcome| breaker.try_acquire().unwrap().record(*outcome));
    };
    let spawn = |work: Box<dyn FnOnce() + Send>| {
        thread::Builder::new().name("thorough".into()).stack_size(1 << 16).spawn(work).unwrap()
    };
    let rates = [(4.0 / 17.0, Open), (4.0 / 16.0, Closed)];
    for ((rate, state), other_starts) in rates.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut model = loom::model::Builder::new();
        (model.max_permutations, model.max_duration) = (None, None);
        (model.preemption_bound, model.max_branches) = (Some(2), 5_000);
        model.expect_explicit_explore = true;
        let failing = move || {
            let keys = policy().window_calls(40).failure_rate(rate).min_calls(1).build().unwrap();
            let breaker = Breaker::builder("b").policy(keys).clock(ManualClock::new());
            let breaker = breaker.build().unwrap();
            let successes = 13 - earlier - racing;
            run(
                &breaker,
                &[vec![Success; successes - 1], vec![Failure, Failure, Success]].concat(),
            );
            let (other, (warmed, warm), (start, started)) = (breaker.clone(), channel(), channel());
            let other = spawn(Box::new(move || {
                run(&other, &vec![Success; earlier]);
                warmed.send(()).unwrap();
                started.recv().unwrap();
                run(&other, &vec![Success; racing]);
            }));
            warm.recv().unwrap();
            start.send(()).unwrap();
            loom::explore();
            if other_starts {
                thread::yield_now();
            }
            run(&breaker, &[Failure]);
            other.join().unwrap();
            loom::stop_exploring();
            run(&breaker, &[Failure]);
            assert_eq!(breaker.state(), state);
        };
        model.check(move || spawn(Box::new(failing)).join().unwrap());
    }
}

#[test]
fn a_success_that_races_its_threads_sleep_is_counted() {
    sleep_races(1, 1);
}

#[test]
fn a_thread_that_is_put_to_sleep_as_it_settles_reports_its_next_success() {
    sleep_races(0, 2);
}

#[test]
fn two_threads_put_each_other_to_sleep_and_lose_nothing() {
    let race = Race::new(policy().window_calls(4).failure_count(4)).preemptions(1);
    let race = race.warm_up(calls('_', &[Failure, Success].repeat(2)));
    let race = race.thread(calls('a', &[Failure])).thread(calls('b', &[Failure, Success]));
    race.after(calls('c', &[Failure])).serializable().are(Ending::window, &[(4, 3)]);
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
