//! Real processes that exit, are killed, and fork.

use std::time::{Duration, Instant};

use tripword::{Breaker, BreakerBuilder, Reason, State, fleet};

use crate::support::*;

on_each_store!(
    a_normal_exit_flushes,
    a_store_that_hangs_delays_the_exit_once,
    a_killed_prober_holds_its_slot_only_for_its_lease,
    forked_workers_each_report_their_own_outcomes,
);

/// Nothing is written until it is flushed, within any test's lifetime.
fn unhurried(name: &str, url: &str) -> BreakerBuilder {
    let policy = policy().consecutive_failures(100).build().unwrap();
    Breaker::builder(name)
        .policy(policy)
        .fleet(url)
        .max_staleness(600 * PATIENCE)
        .store_timeout(PATIENCE)
}

fn streak(url: &str) -> u32 {
    fleet::status(url, NAME).unwrap().unwrap().consecutive_failures
}

fn a_normal_exit_flushes(fleet: Fleet) {
    in_child("processes::child_exits", &[("STORE", &fleet.url)]);
    assert_eq!(streak(&fleet.url), 2);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_exits() {
    let breaker = unhurried(NAME, &variable("STORE")).build().unwrap();
    fail(&breaker, 2);
    std::process::exit(0);
}

fn a_store_that_hangs_delays_the_exit_once(fleet: Fleet) {
    let started = Instant::now();
    in_child("processes::child_meets_a_hang", &[("STORE", &fleet.url)]);
    // One timeout for each breaker would be 200 seconds.
    assert!(started.elapsed() < 2 * PATIENCE);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_meets_a_hang() {
    let proxy = Proxy::before(&variable("STORE"));
    let breaker = |name: u32| {
        let breaker =
            unhurried(&name.to_string(), &proxy.url).store_timeout(SECOND).build().unwrap();
        eventually("it is admitted", || breaker.acquire().map(|permit| permit.failure()).is_ok());
        breaker
    };
    let mut breakers: Vec<_> = (0..200).map(breaker).collect();
    proxy.set(Traffic::RepliesHeld);
    assert!(fleet::flush_all().is_err());
    breakers.truncate(10);
    std::process::exit(0);
}

fn a_killed_prober_holds_its_slot_only_for_its_lease(fleet: Fleet) {
    in_child("processes::child_dies_probing", &[("STORE", &fleet.url)]);
    let survivor = fleet.replica(policy());
    assert_eq!(refusal(&survivor), Reason::Probing);
    fleet.clock.advance(20 * PATIENCE);
    succeed(&survivor, 1);
    assert_eq!(survivor.state(), State::Closed);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_dies_probing() {
    let policy = policy().cool_down(Duration::from_millis(1)).probe_lease(10 * PATIENCE);
    let breaker =
        unhurried(NAME, &variable("STORE")).policy(policy.build().unwrap()).build().unwrap();
    trip(&breaker);
    eventually("it probes", || breaker.acquire().map(std::mem::forget).is_ok());
    // SAFETY: it ends the process at once, as a kill would.
    unsafe { libc::_exit(0) }
}

fn forked_workers_each_report_their_own_outcomes(fleet: Fleet) {
    in_child("processes::child_forks", &[("STORE", &fleet.url)]);
    assert_eq!(streak(&fleet.url), 2 + 4 + 4);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_forks() {
    let breaker = unhurried(NAME, &variable("STORE")).build().unwrap();
    // First while the worker is only starting, and then with failures unwritten.
    for _ in 0..2 {
        let workers = [(); 4].map(|()| fork(|| fail(&breaker, 1)));
        for worker in workers {
            let mut status = -1;
            // SAFETY: `status` is valid, and `worker` is this process's child.
            unsafe { libc::waitpid(worker, &mut status, 0) };
            assert_eq!(status, 0);
        }
        fail(&breaker, 1);
    }
}

fn fork(work: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the harness's other thread only waits, and the child exits without returning to it.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
        std::process::exit(failed.into());
    }
    child
}
