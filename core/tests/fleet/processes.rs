//! Real processes that exit, are killed, and fork.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake};
use std::time::{Duration, Instant};

use tripword::{Breaker, BreakerBuilder, ManualClock, Reason, State, fleet};

use crate::support::*;

on_each_store!(
    a_normal_exit_flushes,
    a_store_that_hangs_delays_the_exit_once,
    a_killed_prober_holds_its_slot_only_for_its_lease,
    forked_workers_each_report_their_own_outcomes,
    a_forked_child_is_a_replica_of_its_own,
    a_trip_is_written_though_the_worker_drops_the_last_handle,
    the_log_names_replicas_and_outages_and_a_logger_may_panic,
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
    let breaker = unhurried(NAME, &variable("STORE")).policy(policy.build().unwrap());
    let breaker = breaker.max_staleness(SECOND).build().unwrap();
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

pub fn fork(work: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the harness's other thread only waits, and the child exits without returning to it.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
        std::process::exit(failed.into());
    }
    child
}

fn a_forked_child_is_a_replica_of_its_own(fleet: Fleet) {
    let output = in_child("processes::child_trips_in_a_fork", &[("STORE", &fleet.url)]);
    let name = fleet.status().tripped_by.unwrap();
    let worker = format!("worker {}\n", name.rsplit_once(':').unwrap().1);
    assert!(String::from_utf8_lossy(&output.stdout).contains(&worker), "{name} {output:?}");
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_trips_in_a_fork() {
    let breaker = unhurried(NAME, &variable("STORE")).build().unwrap();
    succeed(&breaker, 1);
    let worker = fork(|| fail(&breaker, 100));
    // SAFETY: `worker` is this process's child.
    unsafe { libc::waitpid(worker, std::ptr::null_mut(), 0) };
    println!("worker {worker}");
}

fn a_trip_is_written_though_the_worker_drops_the_last_handle(fleet: Fleet) {
    in_child("processes::child_leaves_its_breaker_to_the_worker", &[("STORE", &fleet.url)]);
    assert_eq!(fleet.status().state, State::Open);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_leaves_its_breaker_to_the_worker() {
    /// Holds a handle until the worker wakes it, and then says that it has dropped that.
    struct Last(Mutex<Option<Breaker>>, mpsc::Sender<()>);
    impl Wake for Last {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock().unwrap().take());
            self.1.send(()).unwrap();
        }
    }
    let fleet = Fleet { url: variable("STORE"), clock: ManualClock::new() };
    let (store, (sender, dropped)) = (fleet.store(), mpsc::channel());
    let (breaker, other) =
        (fleet.builder(&store, policy()).build().unwrap(), fleet.neighbour(&store));
    succeed(&breaker, 1);
    let (reads, stall) = (store.reads(), store.stall_next_read());
    let mut caller = Box::pin(other.acquire_async());
    assert!(poll_once(caller.as_mut()).is_pending());
    eventually("the worker is held up", || store.reads() > reads);
    fail(&breaker, 3);
    store.on_next_read(Fault::Before(Box::new(|| std::thread::sleep(SECOND / 5))));
    let waker = Arc::new(Last(Mutex::new(Some(breaker)), sender)).into();
    assert!(caller.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(stall);
    dropped.recv().unwrap();
    std::process::exit(0);
}

fn the_log_names_replicas_and_outages_and_a_logger_may_panic(fleet: Fleet) {
    let output = in_child("processes::child_logs", &[("STORE", &fleet.url)]);
    let log = String::from_utf8_lossy(&output.stdout);
    for line in [
        r#"breaker "supplier": closed -> open (peer "sick")"#,
        r#"breaker "supplier": replica "healthy" objects to the trip by "sick""#,
        r#"breaker "supplier": replica "sick" is isolated for 60s"#,
        "the fleet's store is unavailable: an injected fault",
        "the fleet's store answers again",
        r#"breaker "supplier": the store does not serve it: it is full"#,
        r#"breaker "supplier": the store serves it again"#,
    ] {
        assert_eq!(log.matches(line).count(), 1, "{line} in {log}");
    }
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_logs() {
    struct Panicking;
    impl log::Log for Panicking {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            if record.target() == "tripword" {
                println!("{}", record.args());
                std::panic::resume_unwind(Box::new(()));
            }
        }

        fn flush(&self) {}
    }
    log::set_logger(&Panicking).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let fleet = Fleet { url: variable("STORE"), clock: ManualClock::new() };
    let [sick, healthy] = ["sick", "healthy"].map(|name| fleet.named(name, policy()));
    let (idle, store) = fleet.watched(policy());
    succeed(&healthy, 1);
    trip(&sick);
    flush([&idle, &healthy]);
    succeed(&healthy, 3);
    flush([&healthy, &sick]);
    for set_failing in [Faulty::set_down, Faulty::set_read_only] {
        set_failing(&store, true);
        assert!(idle.reset().is_err() && idle.reset().is_err());
        set_failing(&store, false);
        idle.reset().unwrap();
    }
    // Events that no caller was there to fire come on a thread of their own.
    std::thread::sleep(SECOND);
}
