//! `failure_count` and `failure_rate`.

#[path = "common/rig.rs"]
mod rig;

use rig::*;
use tripword::State::{Closed, Open};
use tripword::{Cause, Policy, PolicyBuilder};

fn half_of_ten() -> PolicyBuilder {
    Policy::builder().failure_rate(0.5).min_calls(10).probes(1)
}

fn both_kinds(policy: PolicyBuilder) -> [Rig; 2] {
    [Rig::new(policy.clone().window(secs(60))), Rig::new(policy.window_calls(20))]
}

fn contents(rig: &Rig) -> (u64, u64) {
    (rig.snapshot().window_calls, rig.snapshot().window_failures)
}

#[test]
fn a_success_that_completes_min_calls_can_open() {
    for rig in both_kinds(half_of_ten()) {
        rig.fail(9);
        assert_eq!(rig.state(), Closed);
        rig.succeed(1);
        assert_eq!((rig.state(), rig.causes()), (Open, vec![Cause::FailureRate]));
    }
}

#[test]
fn failure_count_opens_whatever_succeeded() {
    for rig in both_kinds(Policy::builder().failure_count(3)) {
        for _ in 0..3 {
            rig.succeed(5);
            rig.fail(1);
        }
        assert_eq!(rig.causes(), [Cause::FailureCount]);
    }
}

#[test]
fn an_outcome_stays_for_the_window_and_at_most_a_tenth_longer() {
    for start in [0, 1, 3000, 5999] {
        let rig = Rig::new(half_of_ten());
        rig.wait(ms(start));
        rig.succeed(2);
        rig.fail(1);
        rig.wait(secs(60));
        assert_eq!(contents(&rig), (3, 1));
        rig.wait(secs(6));
        assert_eq!(contents(&rig), (0, 0));
    }
}

#[test]
fn a_success_opens_once_the_older_successes_have_left() {
    let rig = Rig::new(half_of_ten());
    rig.succeed(100);
    rig.wait(secs(30));
    rig.fail(20);
    rig.succeed(1);
    assert_eq!(rig.state(), Closed);
    rig.wait(secs(36));
    rig.succeed(1);
    assert_eq!(rig.state(), Open);
}

#[test]
fn traffic_too_thin_for_a_rate_opens_on_a_streak_of_min_calls() {
    let rig = Rig::new(half_of_ten());
    for _ in 0..10 {
        assert_eq!(rig.state(), Closed);
        rig.wait(secs(100));
        rig.fail(1);
    }
    assert_eq!(rig.causes(), [Cause::FailureRate]);
}

#[test]
fn a_window_starts_empty_in_each_period_even_when_the_epoch_comes_round() {
    for rig in both_kinds(half_of_ten()) {
        rig.succeed(5);
        let late = rig.try_acquire().unwrap();
        rig.trip();
        for _ in 0..4095 {
            rig.reset().unwrap();
        }
        assert_eq!(contents(&rig), (0, 0));
        rig.reset().unwrap();
        rig.succeed(1);
        late.failure();
        assert_eq!(contents(&rig), (1, 0));
    }
}

#[test]
fn the_largest_count_window_forgets_exactly() {
    let rig = Rig::new(Policy::builder().failure_count(60_000).window_calls(100_000));
    for _ in 0..150_000 {
        rig.fail(1);
        rig.succeed(1);
    }
    assert_eq!(contents(&rig), (100_000, 50_000));
    rig.fail(19_999);
    assert_eq!(contents(&rig), (100_000, 59_999));
    rig.fail(1);
    assert_eq!(rig.state(), Open);
}

#[test]
fn dense_failures_count_the_successes_of_threads_that_idle_and_wake() {
    const THREADS: usize = 24;
    // Enough failures for the idle threads to be left out of each one's sum, several times over.
    const PAIRS: usize = 30_000;
    let rig = Rig::new(Policy::builder().failure_count(60).window_calls(100));
    let (turn, breaker): (_, &tripword::Breaker) = (std::sync::Barrier::new(THREADS + 1), &rig);
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for _ in 0..3 {
                    turn.wait();
                    (0..2).for_each(|_| drop(breaker.call(|| Ok::<_, ()>(()))));
                    turn.wait();
                }
            });
        }
        let call = |result: Result<(), ()>| drop(breaker.call(|| result));
        for _ in 0..3 {
            (0..PAIRS).for_each(|_| [Err(()), Ok(())].into_iter().for_each(call));
            turn.wait();
            turn.wait();
            (0..30).for_each(|_| call(Err(())));
            seen.push(contents(&rig));
            (0..100).for_each(|_| call(Ok(())));
        }
    });
    // 22 calls of the pairs, 48 successes and 30 failures.
    assert_eq!(seen, [(100, 41); 3]);
}

#[test]
fn an_update_keeps_the_window_unless_its_shape_changes() {
    let rig = Rig::new(half_of_ten());
    rig.succeed(8);
    rig.fail(2);
    rig.update(Policy::builder().failure_rate(0.1)).unwrap();
    rig.succeed(1);
    assert_eq!(rig.state(), Open);

    let rig = Rig::new(Policy::builder().failure_count(100));
    rig.succeed(1000);
    rig.fail(30);
    rig.update(half_of_ten()).unwrap();
    rig.succeed(1);
    assert_eq!((rig.state(), contents(&rig)), (Closed, (1, 0)));
}
