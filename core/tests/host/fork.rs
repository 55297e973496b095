//! Breakers that are made before a fork.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use tripword::{Attempt, Limits, Pool, Priority, Resource, State, host};

use crate::process::{Child, alone};
use crate::*;

#[test]
fn a_breaker_made_before_the_fork_is_shared() {
    alone(|store| {
        let breaker = join(store, "supplier");
        (0..3).for_each(|_| Child::run(|| fail(&breaker, 1)));
        assert_eq!(breaker.state(), State::Open);
    });
}

#[test]
fn a_child_does_not_report_its_parents_call() {
    alone(|store| {
        let breaker = join_at(store, Duration::ZERO);
        let streak = || breaker.snapshot().consecutive_failures;
        fail(&breaker, 1);
        let mut permit = breaker.try_acquire().ok();
        Child::run(|| permit.take().unwrap().failure());
        Child::run(|| permit.take().unwrap().success());
        assert_eq!(streak(), 1);
        permit.unwrap().failure();
        assert_eq!(streak(), 2);
    });
}

#[test]
fn an_inherited_call_counts_in_a_childs_pool_only_if_the_circuit_is_not_shared() {
    alone(|store| {
        for (pool, is_own) in [(Pool::builder("a"), true), (Pool::builder("b").host(store), false)]
        {
            let pool = pool.build(["endpoint"]).unwrap();
            let mut permit = pool.try_acquire().ok();
            Child::run(|| {
                permit.take().unwrap().failure();
                let endpoint = &pool.endpoints()[0];
                assert_eq!(endpoint.breaker.snapshot().failures, u64::from(is_own));
                assert_eq!(endpoint.success_rate < 1.0, is_own);
            });
        }
    });
}

#[test]
fn a_child_neither_ends_nor_frees_its_parents_probe() {
    alone(|store| {
        fail(&join_at(store, Duration::ZERO), 3);
        let breaker = join_at(store, COOL_DOWN);
        let mut probe = breaker.try_acquire().ok();
        Child::run(|| drop(probe.take()));
        Child::run(|| probe.take().unwrap().ignore());
        Child::run(|| probe.take().unwrap().success());
        Child::run(|| probe.take().unwrap().failure());
        assert_eq!(refusal(&breaker), Reason::Probing);
        probe.unwrap().success();
        assert_eq!(breaker.state(), State::Closed);
    });
}

#[test]
fn a_circuit_outlives_sweeps_on_whichever_side_of_a_fork_still_has_it() {
    alone(|store| {
        let mut childs = Some(join(store, "child's"));
        let mut parents = Some(join(store, "parent's"));
        let child = Child::fork(|line| {
            drop(parents.take());
            line.meet();
            line.meet();
            churn(store, "b", 0..1);
            line.meet();
            line.meet();
            assert_eq!(refusal(&childs.take().unwrap()), Reason::ForcedOpen);
        });
        drop(childs.take());
        child.line.meet();
        churn(store, "a", 0..1500);
        child.line.meet();
        child.line.meet();
        churn(store, "a", 1500..2000);
        assert!(!host::exists(store, "a-0").unwrap(), "nothing was swept");
        for name in ["child's", "parent's"] {
            host::force_open(store, name).unwrap().expect("it was swept");
        }
        assert_eq!(refusal(&parents.unwrap()), Reason::ForcedOpen);
        child.line.meet();
        child.finish();
    });
}

#[test]
fn forking_while_other_threads_make_breakers_hangs_no_child() {
    alone(|store| {
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        churn(store, "busy", 0..10);
                    }
                });
            }
            let forks = scope.spawn(|| {
                (0..100).for_each(|_| Child::run(|| churn(store, "forked", 0..1)));
            });
            let result = forks.join();
            done.store(true, Ordering::Relaxed);
            result.unwrap();
        });
    });
}

#[test]
fn a_child_does_not_ride_on_its_parents_probe() {
    alone(|store| {
        fail(&join_at(store, Duration::ZERO), 3);
        let breaker = join_at(store, COOL_DOWN);
        let probe = breaker.try_acquire().unwrap();
        probe.run(|| Child::run(|| assert_eq!(refusal(&breaker), Reason::Probing)));
    });
}

#[test]
fn forks_beside_a_registry_that_makes_circuits_hang_neither_side() {
    alone(|store| {
        let hosts = tripword::Registry::builder().host(store).max_breakers(8).build().unwrap();
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for key in (0..32).cycle().take_while(|_| !done.load(Ordering::SeqCst)) {
                    hosts.get(&key.to_string()).unwrap();
                }
            });
            (0..100).for_each(|_| Child::run(|| drop(hosts.get("child's").unwrap())));
            done.store(true, Ordering::SeqCst);
        });
    });
}

#[test]
fn an_async_wait_times_out_in_the_child_of_a_process_that_has_waited() {
    alone(|_| {
        let keys = Limits::builder().max_requests(0).max_pending_requests(1);
        let limits = keys.pending_timeout(20 * MILLISECOND).build().unwrap();
        let time_out = || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let wait = limits.acquire_async(Resource::Request, Attempt::new());
            assert_eq!(runtime.block_on(wait).unwrap_err().resource(), Some(Resource::Request));
        };
        time_out();
        Child::run(time_out);
    });
}

/// A breaker with the default policy, whose next caller is a probe.
fn cooled(breaker: tripword::BreakerBuilder, clock: &ManualClock) -> Breaker {
    let breaker = breaker.clock(clock.clone()).build().unwrap();
    fail(&breaker, 5);
    clock.advance(breaker.snapshot().time_left.unwrap());
    breaker
}

#[test]
fn a_child_does_not_pass_its_parents_probe() {
    alone(|store| {
        let clock = ManualClock::new();
        let breaker = cooled(Breaker::builder("supplier").host(store), &clock);
        let _probe = breaker.try_acquire().unwrap();
        Child::run(|| {
            clock.advance(LEASE / 2);
            assert_eq!(refusal(&breaker), Reason::Probing);
        });
    });
}

#[test]
fn a_wait_that_spans_a_fork_takes_slots_of_its_own_and_frees_none_of_the_parents() {
    alone(|store| {
        let (clock, limits) = (ManualClock::new(), Limits::builder().name("db").host(store));
        let limits = limits.build().unwrap();
        let in_use = || limits.usage(Resource::Request, Priority::Default).in_use;
        let breaker = cooled(Breaker::builder("supplier").limits(limits.clone()), &clock);
        breaker.try_acquire().unwrap().success();
        let ramp = Vec::from_iter(std::iter::from_fn(|| breaker.try_acquire().ok()));
        let mut caller = pin!(breaker.acquire_async());
        let mut poll = || caller.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll().is_pending());
        let parents = ramp.len() as u64 + 1;
        assert_eq!(in_use(), parents);
        Child::run(|| {
            let Poll::Ready(Ok(permit)) = poll() else { panic!("it was not admitted") };
            assert_eq!(in_use(), parents + 1);
            permit.success();
            assert_eq!(in_use(), parents);
        });
    });
}
