//! The protocol, through permits.

#[path = "common/rig.rs"]
mod rig;

use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use rig::*;
use tripword::State::{Closed, ForcedClosed, ForcedOpen, HalfOpen, Open};
use tripword::{Attempt, Breaker, Cause, Outcome, Policy, Reason};

#[test]
fn a_herd_of_threads_gets_only_the_probes() {
    let rig = Rig::cooled(usual().probes(2));
    let (start, all_answered, reached) = (Barrier::new(64), Barrier::new(64), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                start.wait();
                let permit = rig.try_acquire();
                all_answered.wait();
                match permit {
                    Ok(_) => _ = reached.fetch_add(1, SeqCst),
                    Err(rejection) => assert_eq!(rejection.reason(), Reason::Probing),
                }
            });
        }
    });
    assert_eq!((reached.into_inner(), rig.snapshot().rejected), (2, 62));
    assert_eq!(rig.causes(), [Cause::ConsecutiveFailures, Cause::CoolDownElapsed]);
}

#[test]
fn a_lost_probe_is_replaced_when_its_lease_ends() {
    let rig = Rig::cooled(usual());
    std::mem::forget(rig.try_acquire().unwrap());
    rig.wait(secs(30) - ms(1));
    assert_eq!(rig.rejection().reason(), Reason::Probing);
    rig.wait(ms(1));
    rig.succeed(1);
    assert_eq!(rig.state(), Closed);
}

#[test]
fn a_probe_past_its_lease_counts_but_frees_no_slot() {
    let rig = Rig::cooled(usual().close_after(3));
    let slow = rig.try_acquire().unwrap();
    rig.wait(secs(30));
    let _next = rig.try_acquire().unwrap();
    slow.success();
    let snapshot = rig.snapshot();
    assert_eq!((snapshot.probes_succeeded, snapshot.probes_in_flight), (1, 1));
    assert_eq!(rig.rejection().reason(), Reason::Probing);
}

#[test]
fn an_ignored_probe_gives_its_slot_back() {
    let rig = Rig::cooled(usual());
    rig.try_acquire().unwrap().ignore();
    assert_eq!(rig.state(), HalfOpen);
    rig.succeed(1);
    assert_eq!(rig.state(), Closed);
}

#[test]
fn an_ignored_call_does_not_end_the_streak() {
    let rig = Rig::new(usual());
    rig.fail(2);
    rig.try_acquire().unwrap().ignore();
    rig.fail(1);
    assert_eq!(rig.state(), Open);
}

#[test]
fn stragglers_do_not_move_the_deadline() {
    let rig = Rig::new(usual());
    let mut permits: Vec<_> = (0..10).map(|_| rig.try_acquire().unwrap()).collect();
    permits.drain(..3).for_each(|permit| permit.failure());
    rig.wait(secs(9));
    permits.drain(..).for_each(|permit| permit.failure());
    assert_eq!(rig.causes(), [Cause::ConsecutiveFailures]);
    rig.wait(secs(1));
    assert!(rig.try_acquire().unwrap().is_probe());
    assert_eq!(rig.snapshot().failures, 10);
}

#[test]
fn a_late_success_changes_no_state_and_frees_no_slot() {
    let rig = Rig::new(usual());
    let [first, second, third] = [(); 3].map(|()| rig.try_acquire().unwrap());
    rig.trip();
    first.success();
    assert_eq!(rig.state(), Open);
    rig.wait(secs(10));
    let probe = rig.try_acquire().unwrap();
    second.success();
    assert_eq!((rig.state(), rig.rejection().reason()), (HalfOpen, Reason::Probing));
    probe.success();
    rig.fail(2);
    third.success();
    assert_eq!(rig.streak(), 2);
}

#[test]
fn a_burst_of_cancels_is_harmless() {
    let rig = Rig::new(usual());
    rig.fail(2);
    drop((0..100).map(|_| rig.try_acquire().unwrap()).collect::<Vec<_>>());
    assert_eq!((rig.state(), rig.snapshot().abandoned), (Closed, 100));
    rig.fail(1);
    assert_eq!(rig.state(), Open);
}

#[test]
fn cancels_with_no_success_count_once_stalled() {
    let rig = Rig::new(usual());
    while rig.state() == Closed {
        let permit = rig.try_acquire().unwrap();
        rig.wait(ms(100));
        drop(permit);
    }
    // The first cancel, three seconds, and two fifths of that.
    assert_eq!(rig.clock.elapsed(), ms(100 + 3000 + 2 * 600));
}

#[test]
fn a_success_or_a_reset_stops_the_stall_timer() {
    let clears: [fn(&Rig); 2] = [|rig| rig.succeed(1), |rig| rig.reset().unwrap()];
    for clear in clears {
        let rig = Rig::new(usual());
        drop(rig.try_acquire());
        rig.wait(secs(60));
        clear(&rig);
        drop(rig.try_acquire());
        assert_eq!(rig.snapshot().failures, 0);
    }
}

#[test]
fn rejections_do_not_move_the_deadline_and_hint_at_it() {
    let rig = Rig::new(usual());
    rig.trip();
    let deadline = rig.clock.wall_time() + secs(10);
    for step in 0..1000 {
        let rejection = rig.rejection();
        assert_eq!((rejection.name(), rejection.reason()), ("supplier", Reason::Open));
        assert_eq!(rejection.retry_after(), Some(secs(10) - ms(10) * step));
        assert_eq!(rejection.not_before(), Some(deadline));
        rig.wait(ms(10));
    }
    assert_eq!((rig.state(), rig.events().len()), (HalfOpen, 1));
    assert!(rig.try_acquire().unwrap().is_probe());
}

#[test]
fn hints_while_probing_are_spread_over_the_cool_down() {
    let rig = Rig::cooled(usual());
    let _probe = rig.try_acquire().unwrap();
    let hints: Vec<_> = (0..1000).map(|_| rig.rejection().retry_after().unwrap()).collect();
    assert!(hints.iter().all(|hint| !hint.is_zero() && *hint <= secs(10)));
    assert!(hints.iter().any(|hint| *hint < secs(1)) && hints.iter().any(|hint| *hint > secs(9)));
}

#[test]
fn a_hint_on_the_system_clock_is_within_the_cool_down_and_its_first_millisecond() {
    let breaker =
        Breaker::new("s", usual().consecutive_failures(1).cool_down(secs(3600)).build().unwrap());
    for _ in 0..1000 {
        let before = std::time::SystemTime::now();
        breaker.try_acquire().unwrap().failure();
        let rejection = breaker.try_acquire().unwrap_err();
        assert!((secs(3000)..=secs(3600) + ms(1)).contains(&rejection.retry_after().unwrap()));
        let ahead = rejection.not_before().unwrap().duration_since(before).unwrap();
        assert!((secs(3590)..secs(4000)).contains(&ahead));
        breaker.reset().unwrap();
    }
}

#[test]
fn failed_rounds_double_the_cool_down_up_to_its_cap() {
    let rig = Rig::new(usual().max_cool_down(secs(60)));
    rig.trip();
    for expected in [10, 20, 40].into_iter().chain([60; 20]) {
        assert_eq!(rig.rejection().retry_after(), Some(secs(expected)));
        rig.wait(secs(expected));
        rig.fail(1);
    }
    let openings = rig.events().into_iter().filter(|event| event.new == Open);
    let rounds: Vec<_> = openings.map(|event| event.failed_rounds).collect();
    assert_eq!(rounds, (0..24).map(|round| round.min(15)).collect::<Vec<_>>());
    rig.wait(secs(60));
    rig.succeed(1);
    rig.trip();
    assert_eq!(rig.rejection().retry_after(), Some(secs(10)));
}

#[test]
fn retry_after_lengthens_the_cool_down_up_to_its_cap() {
    for (asked, expected) in [(secs(1), 10), (secs(120), 120), (Duration::MAX, 600)] {
        let rig = Rig::new(usual());
        rig.try_acquire().unwrap().record(Outcome::RetryAfter(secs(500)));
        rig.fail(1);
        rig.try_acquire().unwrap().record(Outcome::RetryAfter(asked));
        assert_eq!(rig.rejection().retry_after(), Some(secs(expected)));
    }
}

#[test]
fn jitter_adds_up_to_its_fraction_and_never_passes_a_day() {
    let cool_downs = |policy| {
        let rig = Rig::new(policy);
        let one = |_| {
            rig.reset().unwrap();
            rig.trip();
            rig.rejection().retry_after().unwrap()
        };
        let all: Vec<_> = (0..200).map(one).collect();
        (*all.iter().min().unwrap(), *all.iter().max().unwrap())
    };
    let (least, most) = cool_downs(usual().jitter(0.5));
    assert!((secs(10)..secs(11)).contains(&least) && (secs(14)..secs(15)).contains(&most));
    assert_eq!(cool_downs(usual().jitter(1.0).cool_down(secs(80_000))).1, secs(86_400));
}

#[test]
fn a_forced_state_holds_until_it_is_lifted() {
    let rig = Rig::new(usual());
    let late = rig.try_acquire().unwrap();
    rig.trip();
    rig.force_open().unwrap();
    rig.force_open().unwrap();
    rig.wait(secs(3600));
    late.success();
    let rejection = rig.rejection();
    assert_eq!((rig.state(), rejection.reason()), (ForcedOpen, Reason::ForcedOpen));
    assert_eq!((rejection.retry_after(), rejection.not_before()), (None, None));

    rig.force_closed().unwrap();
    rig.fail(100);
    assert_eq!((rig.state(), rig.streak(), rig.snapshot().failures), (ForcedClosed, 0, 103));
    rig.reset().unwrap();
    let changes: Vec<_> = rig.events().iter().map(|event| (event.old, event.new)).collect();
    assert_eq!(
        changes,
        [(Closed, Open), (Open, ForcedOpen), (ForcedOpen, ForcedClosed), (ForcedClosed, Closed)]
    );
}

#[test]
fn a_slow_success_or_an_overrun_is_a_failure() {
    for policy in [usual().slow_call(secs(2)), usual().call_timeout(secs(2))] {
        let rig = Rig::new(policy);
        for (taken, streak) in [(ms(2000), 1), (ms(1999), 0)] {
            let permit = rig.try_acquire().unwrap();
            rig.wait(taken);
            permit.success();
            assert_eq!(rig.streak(), streak);
        }
    }
}

#[test]
fn a_permit_shows_what_is_left_of_call_timeout() {
    let rig = Rig::new(usual().call_timeout(secs(2)));
    let permit = rig.try_acquire().unwrap();
    rig.wait(ms(500));
    assert_eq!(permit.time_left(), Some(ms(1500)));
    rig.wait(secs(5));
    assert_eq!(permit.time_left(), Some(Duration::ZERO));
    drop(permit);
    assert_eq!(rig.streak(), 1);
    assert_eq!(Rig::new(usual().slow_call(secs(1))).try_acquire().unwrap().time_left(), None);
}

#[test]
fn a_dry_run_tallies_rejections_and_lets_calls_through() {
    let rig = Rig::new(usual().dry_run(true));
    rig.trip();
    rig.succeed(4);
    let snapshot = rig.snapshot();
    assert_eq!((snapshot.state, snapshot.admitted, snapshot.successes), (Open, 3, 4));
    assert_eq!((snapshot.rejected_for(Reason::Open), snapshot.let_through), (4, 4));
    rig.force_open().unwrap();
    assert_eq!(rig.rejection().reason(), Reason::ForcedOpen);
}

#[test]
fn an_update_keeps_the_state_and_applies_to_the_next_outcome() {
    let rig = Rig::new(usual().consecutive_failures(10));
    rig.fail(4);
    rig.update(Policy::builder().consecutive_failures(2)).unwrap();
    assert_eq!((rig.state(), rig.streak()), (Closed, 4));
    assert!(rig.update(Policy::builder().cool_down(secs(1)).probes(99)).is_err());
    rig.fail(1);
    assert_eq!(rig.rejection().retry_after(), Some(secs(10)));
}

#[test]
fn a_round_that_an_update_has_outgrown_still_admits_a_probe() {
    let rig = Rig::cooled(usual().close_after(5));
    rig.succeed(3);
    rig.update(Policy::builder().close_after(1)).unwrap();
    rig.succeed(1);
    assert_eq!(rig.state(), Closed);
}

#[test]
fn tallies_outlive_their_threads_and_count_calls_made_as_a_thread_ends() {
    struct CallsWhenDropped(Breaker);
    impl Drop for CallsWhenDropped {
        fn drop(&mut self) {
            self.0.try_acquire().unwrap().success();
        }
    }
    thread_local!(static LAST_WORDS: std::cell::OnceCell<CallsWhenDropped> = Default::default());

    let breaker = Breaker::new("supplier", Policy::default());
    let all_alive = std::sync::Arc::new(Barrier::new(1100));
    let spawn = |_| {
        let (breaker, all_alive) = (breaker.clone(), all_alive.clone());
        std::thread::spawn(move || {
            LAST_WORDS.with(|words| _ = words.set(CallsWhenDropped(breaker.clone())));
            let permit = breaker.try_acquire_owned(Attempt::new()).unwrap();
            all_alive.wait();
            permit
        })
    };
    for thread in (0..1100).map(spawn).collect::<Vec<_>>() {
        thread.join().unwrap().success();
    }
    let snapshot = breaker.snapshot();
    assert_eq!((snapshot.admitted, snapshot.successes), (2200, 2200));
}

#[test]
fn a_name_stays_text_in_a_message() {
    let rig = Rig::named(&"é\n\u{1b}[0m".repeat(20), usual());
    rig.trip();
    assert_eq!(rig.rejection().name(), rig.name());
    for message in [rig.rejection().to_string(), rig.events()[0].to_string()] {
        assert!(!message.contains(char::is_control), "{message}");
    }
}
