//! A process is stopped or killed after each of its steps in turn, and the others carry on.

use std::time::SystemTime;

use tripword::{State, host};

use crate::process::{Child, alone};
use crate::*;

/// False if the child ended before it had made that many system calls.
fn advance(child: &mut Child, calls: usize) -> bool {
    (0..calls).all(|_| child.system_call())
}

fn interrupt_creation(parent: &Path, then: impl Fn(Child, &Breaker)) {
    for calls in 0.. {
        let store = parent.join(calls.to_string());
        let mut child = Child::traced(|| (), |(), _| fail(&join(&store, "supplier"), 1));
        if !advance(&mut child, calls) {
            return assert!(calls > 20, "creation was not traced");
        }
        let listed = host::list(&store).unwrap_or_default();
        assert!(listed.iter().all(Result::is_ok), "after {calls} calls: {listed:?}");
        let breaker = join(&store, "supplier");
        fail(&breaker, 1);
        then(child, &breaker);
    }
}

#[test]
fn a_creator_stopped_at_any_step_blocks_nobody_and_ends_up_on_the_same_circuit() {
    alone(|parent| {
        interrupt_creation(parent, |child, breaker| {
            child.release();
            child.finish();
            assert_eq!(breaker.snapshot().consecutive_failures, 2);
        });
    });
}

#[test]
fn a_creator_killed_at_any_step_leaves_a_usable_store() {
    alone(|parent| {
        interrupt_creation(parent, |child, breaker| {
            child.kill();
            breaker.try_acquire().unwrap().success();
            fail(breaker, 3);
            assert_eq!(breaker.state(), State::Open);
        });
    });
}

#[test]
fn what_killed_creators_leave_behind_is_cleared_away() {
    alone(|store| {
        for calls in 0.. {
            let mut child = Child::traced(|| (), |(), _| drop(join(store, &calls.to_string())));
            if !advance(&mut child, calls) {
                break;
            }
        }
        let _last = join(store, "last");
        let mut litter = tree(store);
        litter.retain(|path| path.extension().is_none_or(|extension| extension != "circuit"));
        assert_eq!(litter.len(), 5, "tallies, .holders, its spare, lessons, a roster: {litter:?}");
    });
}

/// A process that is about to delete "victim-0" to "victim-199", which are the oldest idle files.
fn sweeper(store: &Path) -> Child {
    let made: Vec<_> = (0..1_200).map(|n| join(store, &format!("victim-{n}"))).collect();
    for victim in 0..200 {
        let file = fs::File::open(file_of(store, &format!("victim-{victim}"))).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    drop(made);
    // A process sweeps when it first creates a circuit.
    let mut child = Child::traced(|| (), |(), _| drop(join(store, "trigger")));
    while tickets(store).is_empty() {
        assert!(advance(&mut child, 10), "nothing was swept");
    }
    child
}

fn tickets(store: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(store.join(".holders")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.extension().is_some_and(|end| end == "ticket1")).collect()
}

#[test]
fn a_stopped_sweep_deletes_nothing_that_is_taken_up_meanwhile() {
    alone(|parent| {
        let mut too_late = 0;
        for calls in [0, 20, 40, 300] {
            let store = &parent.join(calls.to_string());
            let mut child = sweeper(store);
            assert!(advance(&mut child, calls));
            let (mut held, mut forced) = (Vec::new(), Vec::new());
            for victim in 0..100 {
                let name = format!("victim-{}", 2 * victim);
                let status = host::force_open(store, &name).unwrap();
                too_late += usize::from(status.is_none());
                forced.extend(status);
                held.push(join(store, &format!("victim-{}", 2 * victim + 1)));
            }
            child.release();
            child.finish();
            for breaker in held {
                host::force_open(store, breaker.name()).unwrap().expect("deleted while mapped");
                assert_eq!(refusal(&breaker), Reason::ForcedOpen);
            }
            assert!(forced.len() > 50);
            assert!(forced.iter().all(|status| host::exists(store, &status.name).unwrap()));
        }
        assert!(too_late > 0, "the two never raced");
    });
}

#[test]
fn another_process_finishes_the_work_of_a_killed_sweep() {
    alone(|store| {
        let mut child = sweeper(store);
        assert!(advance(&mut child, 100));
        child.kill();
        let ticket = fs::File::open(&tickets(store)[0]).unwrap();
        ticket.set_modified(SystemTime::now() - Duration::from_secs(61)).unwrap();
        Child::run(|| drop(join(store, "next")));
        assert_eq!(tickets(store), Vec::<PathBuf>::new());
        assert!(!host::exists(store, "victim-0").unwrap());
    });
}

#[test]
fn a_joiner_stopped_at_any_step_after_a_reboot_undoes_no_later_trip() {
    alone(|store| {
        fail(&join(store, "supplier"), 3);
        for calls in 0.. {
            poke(store, "supplier", STAMP_AT, 1);
            let mut child = Child::traced(|| (), |(), _| drop(join(store, "supplier")));
            if !advance(&mut child, calls) {
                break;
            }
            let policy = policy().cool_down(Duration::from_secs(3600)).build().unwrap();
            let breaker = Breaker::builder("supplier").policy(policy).host(store).build().unwrap();
            fail(&breaker, 1);
            child.release();
            child.finish();
            assert_eq!(refusal(&breaker), Reason::Open, "after {calls} calls");
        }
    });
}

#[test]
fn a_half_made_transition_is_never_seen() {
    alone(|store| {
        let (early, other) = (join_at(store, Duration::ZERO), join_at(store, COOL_DOWN));
        let word = || fs::read(file_of(store, "supplier")).unwrap();
        let prober = || {
            host::reset(store, "supplier").unwrap();
            fail(&early, 3);
            Child::traced(
                || (),
                |(), line| {
                    let probe = other.try_acquire();
                    line.send(probe.is_ok().into());
                    std::mem::forget(probe);
                },
            )
        };
        let mut child = prober();
        let open = word();
        let winning_step = (1..).find(|_| child.instruction() && word() != open).unwrap();
        assert_eq!(refusal(&other), Reason::Probing, "one instruction makes the whole transition");
        child.kill();

        let mut winners = Vec::new();
        let spread = (0..12).map(|eighths| winning_step * eighths / 8);
        for steps in spread.chain(winning_step - 8..winning_step + 8) {
            let mut child = prober();
            let running = (0..steps).all(|_| child.instruction());
            let ours = other.try_acquire();
            if running {
                child.release();
            }
            let theirs = child.line.receive() == 1;
            assert_ne!(ours.is_ok(), theirs, "exactly one probe after {steps} instructions");
            winners.push(theirs);
        }
        assert!(winners.contains(&true) && winners.contains(&false));
    });
}
