//! Several processes, one circuit.

use std::sync::Barrier;

use tripword::{State, host};

use crate::process::{Child, alone};
use crate::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_joining_worker_continues_the_streak_and_the_cool_down() {
    alone(|store| {
        Child::run(|| fail(&join_at(store, seconds(0)), 2));
        Child::run(|| {
            let b = join_at(store, seconds(0));
            fail(&b, 1);
            assert_eq!(b.state(), State::Open);
        });
        let clock = ManualClock::new();
        clock.advance(seconds(9));
        let c = join_with(store, policy(), &clock);
        clock.advance(seconds(1) - MILLISECOND);
        assert_eq!(refusal(&c), Reason::Open);
        clock.advance(MILLISECOND);
        let probe = c.try_acquire().unwrap();
        Child::run(|| assert_eq!(refusal(&join_at(store, seconds(10))), Reason::Probing));
        probe.success();
        Child::run(|| assert_eq!(join_at(store, seconds(10)).state(), State::Closed));
    });
}

#[test]
fn joining_and_leaving_change_no_byte_in_any_state() {
    alone(|store| {
        let clock = ManualClock::new();
        let breaker = join_with(store, policy(), &clock);
        let check = || {
            let before = fs::read(file_of(store, "supplier")).unwrap();
            Child::run(|| drop(join_with(store, policy().consecutive_failures(1), &clock)));
            assert_eq!(fs::read(file_of(store, "supplier")).unwrap(), before);
        };
        fail(&breaker, 2);
        check();
        fail(&breaker, 1);
        check();
        clock.advance(COOL_DOWN);
        let _probe = breaker.try_acquire().unwrap();
        check();
        host::force_open(store, "supplier").unwrap().unwrap();
        check();
    });
}

#[test]
fn processes_that_create_a_circuit_at_once_all_get_the_same_one() {
    const PROCESSES: u32 = 8;
    alone(|parent| {
        let store = |round: u32| parent.join(format!("{round}/not/there/yet"));
        let racer = |line: &process::Line| {
            for round in 0..40 {
                line.receive();
                let patient = policy().consecutive_failures(1000);
                fail(&join_with(&store(round), patient, &ManualClock::new()), 1);
                line.send(0);
            }
        };
        let racers: Vec<_> = (0..PROCESSES).map(|_| Child::fork(racer)).collect();
        for round in 0..40 {
            racers.iter().for_each(|racer| racer.line.send(0));
            racers.iter().for_each(|racer| _ = racer.line.receive());
            let status = host::status(store(round), "supplier").unwrap().unwrap();
            assert_eq!(status.consecutive_failures, PROCESSES);
            assert_eq!(fs::read_dir(store(round)).unwrap().count(), 3, "with tallies and .holders");
        }
        racers.into_iter().for_each(Child::finish);
    });
}

#[test]
fn a_herd_of_processes_gets_only_the_probes_allowed() {
    alone(|store| {
        fail(&join_at(store, seconds(0)), 3);
        let clock = ManualClock::new();
        clock.advance(COOL_DOWN);
        let caller = |line: &process::Line| {
            let breaker = join_with(store, policy().probes(2), &clock);
            line.meet();
            let permit = breaker.try_acquire();
            line.send(permit.is_ok().into());
            line.receive();
        };
        let herd: Vec<_> = (0..16).map(|_| Child::fork(caller)).collect();
        herd.iter().for_each(|child| _ = child.line.receive());
        herd.iter().for_each(|child| child.line.send(0));
        assert_eq!(herd.iter().map(|child| child.line.receive()).sum::<u32>(), 2);
    });
}

#[test]
fn no_failure_is_lost_between_racing_processes() {
    alone(|store| {
        let failing = |line: &process::Line| {
            let breaker =
                join_with(store, policy().consecutive_failures(65_535), &ManualClock::new());
            line.receive();
            fail(&breaker, 15_000);
        };
        let children: Vec<_> = (0..4).map(|_| Child::fork(failing)).collect();
        children.iter().for_each(|child| child.line.send(0));
        children.into_iter().for_each(Child::finish);
        assert_eq!(host::status(store, "supplier").unwrap().unwrap().consecutive_failures, 60_000);
    });
}

fn hold_a_probe(store: &Path) -> Child {
    fail(&join_at(store, seconds(0)), 3);
    let child = Child::fork(|line| {
        let breaker = join_at(store, COOL_DOWN);
        let probe = breaker.try_acquire().unwrap();
        line.send(0);
        line.receive();
        probe.failure();
    });
    child.line.receive();
    child
}

fn recovers_when_the_lease_ends(store: &Path) {
    assert_eq!(refusal(&join_at(store, COOL_DOWN + LEASE - MILLISECOND)), Reason::Probing);
    let breaker = join_at(store, COOL_DOWN + LEASE);
    breaker.try_acquire().unwrap().success();
    assert_eq!(breaker.state(), State::Closed);
}

#[test]
fn a_process_killed_with_the_probe_delays_recovery_by_the_lease() {
    alone(|store| {
        hold_a_probe(store).kill();
        recovers_when_the_lease_ends(store);
    });
}

#[test]
fn a_process_stopped_with_the_probe_delays_recovery_by_the_lease_and_then_reports_late() {
    alone(|store| {
        let mut child = hold_a_probe(store);
        child.stop();
        recovers_when_the_lease_ends(store);
        child.resume();
        child.line.send(0);
        child.finish();
        let status = host::status(store, "supplier").unwrap().unwrap();
        assert_eq!((status.state, status.consecutive_failures), (State::Closed, 0));
    });
}

#[test]
fn a_cool_down_on_the_system_clock_means_the_same_in_another_process() {
    alone(|store| {
        let hour = seconds(3600);
        Child::run(|| {
            let policy = policy().cool_down(hour).build().unwrap();
            fail(&Breaker::builder("supplier").policy(policy).host(store).build().unwrap(), 3);
        });
        let breaker = join(store, "supplier");
        let hinted = breaker.try_acquire().unwrap_err().retry_after().unwrap();
        let listed = host::status(store, "supplier").unwrap().unwrap().time_left.unwrap();
        assert!([hinted, listed].iter().all(|left| (hour / 2..=hour + MILLISECOND).contains(left)));
    });
}

#[test]
fn a_rolling_deploy_runs_different_thresholds_on_one_circuit() {
    alone(|store| {
        let clock = ManualClock::new();
        let lenient = || policy().consecutive_failures(10).probes(4).close_after(4);
        let new = join_with(store, policy(), &clock);
        Child::run(|| fail(&join_with(store, lenient(), &clock), 7));
        assert_eq!(new.state(), State::Closed);
        fail(&new, 1);
        assert_eq!(new.state(), State::Open, "a streak past the threshold opens too");

        clock.advance(COOL_DOWN);
        Child::run(|| {
            let old = join_with(store, lenient(), &clock);
            (0..3).for_each(|_| old.try_acquire().unwrap().success());
            assert_eq!(old.state(), State::HalfOpen);
        });
        new.try_acquire().unwrap().success();
        assert_eq!(new.state(), State::Closed, "more successes than it needs do not wedge it");
    });
}

#[test]
fn windows_and_tallies_are_per_process_and_a_window_opens_for_all() {
    alone(|store| {
        let clock = ManualClock::new();
        let counting = || Policy::builder().failure_count(3);
        let here = join_with(store, counting(), &clock);
        fail(&here, 2);
        Child::run(|| {
            let there = join_with(store, counting(), &clock);
            fail(&there, 2);
            assert_eq!(there.state(), State::Closed);
            fail(&there, 1);
        });
        assert_eq!(refusal(&here), Reason::Open);
        assert_eq!(here.snapshot().failures, 2);

        Child::run(|| _ = host::reset(store, "supplier").unwrap().unwrap());
        fail(&here, 2);
        assert_eq!(here.state(), State::Closed, "another process's reset empties the window");
    });
}

#[test]
fn calls_are_not_serialised_across_threads_or_processes() {
    alone(|store| {
        let inside = |meet: &(dyn Fn() + Sync)| {
            let (breaker, barrier) = (join(store, "supplier"), Barrier::new(8));
            let call = || {
                if barrier.wait().is_leader() {
                    meet();
                }
                Ok::<_, ()>(barrier.wait())
            };
            std::thread::scope(|scope| {
                (0..8).for_each(|_| _ = scope.spawn(|| breaker.call(call).unwrap()));
            });
            assert_eq!(breaker.snapshot().successes, 8);
        };
        let child = Child::fork(|line| inside(&|| line.meet()));
        inside(&|| child.line.meet());
        child.finish();
    });
}

#[test]
fn an_operators_order_holds_in_every_process_until_it_is_lifted() {
    alone(|store| {
        let breaker = join(store, "supplier");
        let late = breaker.try_acquire().unwrap();
        Child::run(|| _ = host::force_open(store, "supplier").unwrap().unwrap());
        late.success();
        assert_eq!(refusal(&breaker), Reason::ForcedOpen);
        Child::run(|| _ = host::force_closed(store, "supplier").unwrap().unwrap());
        fail(&breaker, 10);
        Child::run(|| _ = host::reset(store, "supplier").unwrap().unwrap());
        fail(&breaker, 3);
        assert_eq!(refusal(&breaker), Reason::Open);
    });
}

#[test]
fn looking_for_a_circuit_creates_nothing() {
    let store = tempfile::tempdir().unwrap();
    assert!(!host::exists(&store, "supplier").unwrap());
    assert!(host::list(&store).unwrap().is_empty());
    for steer in [host::force_open, host::force_closed, host::reset] {
        assert_eq!(steer(&store, "supplier").unwrap(), None);
    }
    let missing = store.path().join("missing");
    assert_eq!(host::exists(&missing, "supplier").unwrap_err().path(), missing);
    assert_eq!(tree(store.path()), Vec::<PathBuf>::new());
}
