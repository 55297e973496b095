//! Races on the word: each ends as some serial order of its calls would.
#![cfg(loom)]

use std::time::Duration;

use tripword::Outcome::{Abandoned, Failure, Ignored, Success};
use tripword::State::{Closed, ForcedClosed, ForcedOpen, HalfOpen, Open};
use tripword::{Reason, State};
use tripword_loom_tests::Op::{Admit, Advance, End, ForceClosed, ForceOpen, Reset, Update};
use tripword_loom_tests::{Answer, Ending, Race, calls, policy};

fn closed(threshold: u32) -> Race {
    Race::new(policy().consecutive_failures(threshold))
}

/// Open, with the cool-down just over. The caller `z` was admitted before it opened.
fn due(probes: u32) -> Race {
    Race::new(policy().consecutive_failures(1).probes(probes))
        .before([Admit('z')])
        .before(calls('_', &[Failure]))
        .before([Advance(10)])
}

fn state(ending: &Ending) -> State {
    ending.snapshot.state
}

fn streak(ending: &Ending) -> (State, u32) {
    (ending.snapshot.state, ending.snapshot.consecutive_failures)
}

#[test]
fn two_callers_race_for_one_probe() {
    (due(1).thread([Admit('a')]).thread([Admit('b')]).serializable())
        .are(|ending| ending.probes("ab"), &["a", "b"])
        .are(|ending| ending.entered(HalfOpen), &[1]);
}

#[test]
fn three_callers_race_for_two_probes() {
    let race = due(2).preemptions(2).thread([Admit('a')]);
    (race.thread([Admit('b')]).thread([Admit('c')]).serializable())
        .are(|ending| ending.probes("abc"), &["ab", "ac", "bc"])
        .are(|ending| ending.entered(HalfOpen), &[1]);
}

#[test]
fn callers_race_the_end_of_the_cool_down() {
    let race = Race::new(policy().consecutive_failures(1).probes(1))
        .before(calls('_', &[Failure]))
        .thread([Admit('a')])
        .thread([Advance(10), Admit('b')]);
    let answers =
        [Answer::Probe, Answer::Rejected(Reason::Open), Answer::Rejected(Reason::Probing)];
    race.serializable().are(|ending| ending.answers[&'a'], &answers);
}

/// Against a time from two days before, the deadline would read as passed.
#[test]
fn a_deadline_is_never_judged_by_a_time_from_before_it_was_set() {
    let race = closed(1).before([Admit('a')]).thread([Advance(48 * 3600), End('a', Failure)]);
    (race.thread([Admit('b')]).serializable())
        .are(|ending| ending.answers[&'b'], &[Answer::Admitted, Answer::Rejected(Reason::Open)]);
}

#[test]
fn a_slot_that_is_given_back_goes_to_one_caller() {
    let race = due(1).before([Admit('p')]).thread([End('p', Ignored), Admit('a')]);
    race.thread([Admit('b')]).serializable().are(|ending| ending.probes("ab"), &["a", "b"]);
}

#[test]
fn racing_failures_open_once() {
    let race = closed(2).before([Admit('a'), Admit('b'), Admit('c')]);
    (race.thread([End('a', Failure)]).thread([End('b', Failure)]).thread([End('c', Failure)]))
        .serializable()
        .are(|ending| (state(ending), ending.events.len()), &[(Open, 1)]);
}

#[test]
fn racing_failures_are_all_counted_from_a_threads_first_call() {
    let race = closed(5).warm_up([]).thread(calls('a', &[Failure, Failure]));
    (race.thread(calls('b', &[Failure])).serializable())
        .are(streak, &[(Closed, 3)])
        .are(|ending| (ending.snapshot.admitted, ending.snapshot.failures), &[(3, 3)]);
}

#[test]
fn a_success_races_the_failure_that_would_open() {
    let race = closed(2).before(calls('_', &[Failure])).thread(calls('a', &[Success]));
    race.thread(calls('b', &[Failure])).serializable().are(streak, &[(Closed, 1), (Open, 0)]);
}

#[test]
fn a_healthy_success_races_failures() {
    let race = closed(2).thread(calls('a', &[Success])).thread(calls('b', &[Failure, Failure]));
    race.serializable().are(streak, &[(Closed, 1), (Open, 0)]);
}

#[test]
fn racing_probe_successes_close_once() {
    let race = due(2).before([Admit('a'), Admit('b')]);
    (race.thread([End('a', Success)]).thread([End('b', Success)]).serializable())
        .are(|ending| (state(ending), ending.entered(Closed)), &[(Closed, 1)]);
}

#[test]
fn racing_probe_failures_fail_one_round() {
    let race = due(2).before([Admit('a'), Admit('b')]);
    (race.thread([End('a', Failure)]).thread([End('b', Failure)]).serializable())
        .are(|ending| (ending.snapshot.failed_rounds, ending.entered(Open)), &[(1, 2)]);
}

#[test]
fn the_first_of_two_probe_results_decides() {
    let race = due(2).before([Update(|keys| keys.close_after(1)), Admit('a'), Admit('b')]);
    (race.thread([End('a', Success)]).thread([End('b', Failure)]).serializable())
        .are(streak, &[(Closed, 0), (Open, 0)]);
}

#[test]
fn a_caller_races_the_probe_that_closes() {
    let race = due(1).before([Admit('p')]).thread([End('p', Success)]);
    race.thread(calls('a', &[Failure])).serializable().are(state, &[Closed, Open]);
}

#[test]
fn an_expired_lease_is_taken_over_once() {
    let race = due(1).before([Admit('p')]).thread([Advance(30), Admit('a')]);
    race.thread([Admit('b')]).serializable().are(|ending| ending.probes("ab"), &["a", "b"]);
}

#[test]
fn a_probe_past_its_lease_does_not_free_its_successors_slot() {
    let race = due(1).before([Admit('p')]).thread([End('p', Ignored)]);
    (race.thread([Advance(30), Admit('a')]).after([Admit('b')]).serializable())
        .are(|ending| ending.probes("ab"), &["a"]);
}

#[test]
fn a_probe_past_its_lease_still_closes() {
    let race = due(1).before([Admit('p')]).thread([End('p', Success)]);
    (race.thread([Advance(30), Admit('a')]).serializable())
        .are(|ending| ending.answers[&'a'], &[Answer::Admitted, Answer::Probe])
        .are(state, &[Closed]);
}

#[test]
fn a_late_result_changes_nothing_while_the_breaker_recovers() {
    for outcome in [Success, Failure] {
        let race = due(1).thread([End('z', outcome)]).thread(calls('a', &[Success]));
        race.serializable()
            .are(|ending| (streak(ending), ending.events.len()), &[((Closed, 0), 3)]);
    }
}

#[test]
fn a_probe_of_a_failed_round_does_not_count_in_the_next() {
    let race = due(2).before([Admit('p'), Admit('q')]).thread([End('p', Success)]);
    (race.thread([End('q', Failure), Advance(10), Admit('a')]).serializable()).are(
        |ending| (ending.snapshot.probes_in_flight, ending.snapshot.probes_succeeded),
        &[(1, 0)],
    );
}

#[test]
fn a_failure_from_before_a_reset_does_not_survive_it() {
    let race = closed(2).before(calls('_', &[Failure])).before([Admit('a')]);
    (race.thread([End('a', Failure)]).thread([Reset]).serializable())
        .are(streak, &[(Closed, 0)])
        .are(|ending| ending.events.len(), &[0, 2]);
}

#[test]
fn a_reset_races_a_probe() {
    let race = due(1).thread(calls('a', &[Failure])).thread([Reset]);
    race.serializable().are(state, &[Closed, Open]);
}

#[test]
fn force_open_outlasts_a_racing_probe() {
    for outcome in [Success, Failure, Ignored] {
        let race = due(1).thread(calls('a', &[outcome])).thread([ForceOpen]);
        (race.after([Advance(3600)]).serializable())
            .are(
                |ending| ending.answers[&'a'],
                &[Answer::Probe, Answer::Rejected(Reason::ForcedOpen)],
            )
            .are(state, &[ForcedOpen]);
    }
}

#[test]
fn force_closed_outlasts_a_racing_failure() {
    (closed(1).thread(calls('a', &[Failure])).thread([ForceClosed]).serializable())
        .are(state, &[ForcedClosed])
        .are(|ending| ending.entered(Open), &[0, 1]);
}

#[test]
fn racing_operators_leave_the_last_word() {
    let race = due(1).thread([ForceOpen]).thread([ForceClosed]).thread([Reset]);
    race.serializable().are(state, &[ForcedOpen, ForcedClosed, Closed]);
}

#[test]
fn a_lowered_threshold_races_a_failure() {
    let race = closed(5).thread(calls('a', &[Failure]));
    (race.thread([Update(|keys| keys.consecutive_failures(1))]).serializable())
        .are(streak, &[(Closed, 1), (Open, 0)]);
}

#[test]
fn a_raised_threshold_races_a_failure() {
    let race = closed(1).thread(calls('a', &[Failure]));
    (race.thread([Update(|keys| keys.consecutive_failures(5))]).serializable())
        .are(streak, &[(Closed, 1), (Open, 0)]);
}

#[test]
fn a_lowered_probe_allowance_races_callers() {
    let race = due(2).before([Admit('p')]).thread([Admit('a')]);
    (race.thread([Update(|keys| keys.probes(1)), Admit('b')]).serializable())
        .are(|ending| ending.probes("ab"), &["", "a"]);
}

#[test]
fn racing_updates_both_take_effect() {
    let race = closed(5)
        .thread([Update(|keys| keys.consecutive_failures(1))])
        .thread([Update(|keys| keys.slow_call(Duration::from_secs(1)))])
        .after([Admit('a'), Advance(1), End('a', Success)]);
    race.serializable().are(state, &[Open]);
}

fn stalled() -> Race {
    closed(5).before(calls('_', &[Abandoned])).before([Advance(3)])
}

#[test]
fn racing_cancels_of_a_stalled_dependency_count_once() {
    let race = stalled().thread(calls('a', &[Abandoned])).thread(calls('b', &[Abandoned]));
    race.serializable().are(streak, &[(Closed, 1)]);
}

#[test]
fn a_reset_races_the_cancel_that_would_count() {
    let race = stalled().before([Admit('a')]).thread([End('a', Abandoned)]).thread([Reset]);
    (race.serializable()).are(
        |ending| (streak(ending), ending.snapshot.failures),
        &[((Closed, 0), 0), ((Closed, 0), 1)],
    );
}
