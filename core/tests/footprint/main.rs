//! What a breaker asks of the heap.

mod heap;

use std::hint::black_box;
use std::pin::pin;
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use heap::{USAGE, Usage};
use tripword::{Attempt, Breaker, Limits, ManualClock, Policy, PolicyBuilder, Registry, State};

const HOUR: Duration = Duration::from_secs(3600);
const LINE: isize = size_of::<CachePadded<u64>>().cast_signed();

/// What this thread allocates during `work`, whose result is still alive.
fn measure<T>(work: impl FnOnce() -> T) -> Usage {
    let before = USAGE.get();
    let _kept = black_box(work());
    let Usage { allocations, bytes } = USAGE.get();
    Usage { allocations: allocations - before.allocations, bytes: bytes - before.bytes }
}

/// Tests take turns, since a breaker's table of threads grows with those alive in the process.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a thread that has ended by the time this returns.
fn on_a_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[track_caller]
fn assert_allocates_nothing(call: impl Fn() + Send) {
    let _turn = alone();
    let usage = on_a_new_thread(move || {
        call();
        measure(|| (0..1_000).for_each(|_| call()))
    });
    assert_eq!(usage.allocations, 0);
}

fn breaker(policy: PolicyBuilder) -> Breaker {
    Breaker::new("supplier", policy.build().unwrap())
}

fn every_kind_of_policy() -> [PolicyBuilder; 6] {
    [
        Policy::builder(),
        Policy::builder().failure_count(100_000),
        Policy::builder().failure_rate(0.9),
        Policy::builder().failure_rate(0.9).window_calls(100),
        Policy::builder().slow_call(HOUR),
        Policy::builder().call_timeout(HOUR).dry_run(true),
    ]
}

#[test]
fn the_allocator_is_counting() {
    let usage = measure(|| Box::new(0_u64));
    assert_eq!((usage.allocations, usage.bytes), (1, 8));
}

#[test]
fn a_success_allocates_nothing_under_any_policy() {
    for breaker in every_kind_of_policy().map(breaker) {
        assert_allocates_nothing(|| {
            breaker.call(|| Ok::<_, ()>(())).unwrap();
            breaker.try_acquire().unwrap().success();
            breaker.acquire_owned(Attempt::new()).unwrap().success();
        });
    }
}

#[test]
fn an_async_success_allocates_nothing() {
    let breaker = breaker(Policy::builder());
    assert_allocates_nothing(|| {
        let call = pin!(breaker.call_async(|| async { Ok::<_, ()>(()) }));
        assert!(call.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    });
}

#[test]
fn other_outcomes_that_leave_it_closed_allocate_nothing() {
    for breaker in every_kind_of_policy().map(breaker) {
        assert_allocates_nothing(|| {
            breaker.try_acquire().unwrap().failure();
            breaker.try_acquire().unwrap().ignore();
            drop(breaker.try_acquire().unwrap());
            breaker.try_acquire().unwrap().success();
        });
    }
}

#[test]
fn a_rejection_allocates_nothing_whatever_the_name_or_reason() {
    for name in ["supplier".to_owned(), "long".repeat(100)] {
        let policy = Policy::builder().consecutive_failures(1).cool_down(HOUR).probes(1);
        let clock = ManualClock::new();
        let builder = Breaker::builder(name).policy(policy.build().unwrap());
        let breaker = builder.clock(clock.clone()).build().unwrap();
        let reject = || drop(black_box(breaker.try_acquire().unwrap_err()));
        breaker.try_acquire().unwrap().failure();
        assert_allocates_nothing(reject);
        clock.advance(HOUR);
        let _probe = breaker.try_acquire().unwrap();
        assert_allocates_nothing(reject);
        breaker.force_open().unwrap();
        assert_allocates_nothing(reject);
    }
}

#[test]
fn a_limit_allocates_nothing_to_admit_or_refuse() {
    let limits = Limits::builder().max_requests(1).build().unwrap();
    let breaker = Breaker::builder("supplier").limits(limits).build().unwrap();
    assert_allocates_nothing(|| {
        let permit = breaker.try_acquire().unwrap();
        breaker.try_acquire().unwrap_err();
        permit.success();
    });
}

#[test]
fn looking_up_a_known_key_allocates_nothing() {
    let registry = Registry::builder().build().unwrap();
    registry.get("a.example").unwrap();
    assert_allocates_nothing(|| registry.get("a.example").unwrap().acquire().unwrap().success());
}

#[test]
fn an_idle_breaker_takes_under_a_kibibyte() {
    for policy in every_kind_of_policy() {
        // The first may set up what the whole process shares.
        breaker(policy.clone());
        let bytes = measure(|| breaker(policy)).bytes;
        assert!(bytes < 1024, "{bytes} bytes");
    }
}

#[test]
fn each_live_thread_but_the_first_two_adds_one_padded_line() {
    let _turn = alone();
    let (other, breaker) = (breaker(Policy::builder()), breaker(Policy::builder()));
    let all_alive = Barrier::new(8);
    let call = || {
        other.try_acquire().unwrap().success();
        all_alive.wait();
        let bytes = measure(|| breaker.try_acquire().unwrap().success()).bytes;
        all_alive.wait();
        bytes
    };
    let added = thread::scope(|scope| [(); 8].map(|()| scope.spawn(call)).map(|t| t.join()));
    let mut added = added.map(Result::unwrap);
    added.sort_unstable();
    // The threads of the tests before this one may still have had the first two seats.
    assert!(added[..2].iter().all(|bytes| [0, LINE.max(128)].contains(bytes)), "{added:?}");
    assert_eq!(added[2..], [LINE.max(128); 6]);
}

#[test]
fn threads_that_come_and_go_share_a_line() {
    let _turn = alone();
    let breaker = breaker(Policy::builder());
    let call = || measure(|| breaker.try_acquire().unwrap().success()).bytes;
    on_a_new_thread(call);
    let added: isize = (0..200).map(|_| on_a_new_thread(call)).sum();
    // The threads of the tests before this one may still have been ending.
    assert!(added <= 8 * LINE, "{added} bytes");
}

#[test]
fn a_threads_next_success_frees_the_window_that_it_last_failed_in() {
    let _turn = alone();
    let breaker = breaker(Policy::builder().failure_count(50_000).window_calls(100_000));
    let failed = measure(|| (0..40_000).for_each(|_| breaker.try_acquire().unwrap().failure()));
    let freed = measure(|| (breaker.reset(), breaker.try_acquire().unwrap().success()));
    assert!(failed.bytes > 300_000 && failed.bytes + freed.bytes < 10_000);
}

#[test]
fn outages_and_updates_leave_nothing_behind() {
    let _turn = alone();
    let clock = ManualClock::new();
    let policy = Policy::builder().failure_count(1).window_calls(100_000).probes(1);
    let builder = Breaker::builder("supplier").policy(policy.build().unwrap());
    let breaker = builder.clock(clock.clone()).build().unwrap();
    let outage = || {
        breaker.try_acquire().unwrap().failure();
        assert_eq!(breaker.state(), State::Open);
        clock.advance(HOUR);
        breaker.try_acquire().unwrap().success();
        breaker.update(Policy::builder().cool_down(HOUR)).unwrap();
    };
    // The thread keeps the window and the policy of its last failure.
    (0..2).for_each(|_| outage());
    assert_eq!(measure(|| (0..5_000).for_each(|_| outage())).bytes, 0);
}
