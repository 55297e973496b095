//! Taking and giving back a slot, and waiting for one.

use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tripword::{Attempt, Breaker, Limits, LimitsBuilder, Resource};

use crate::contenders::*;
use crate::harness::Bench;

const SLOTS: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(3600);

fn limits(keys: LimitsBuilder) -> Limits {
    keys.build().expect("valid limits")
}

pub fn run(bench: &mut Bench) {
    for threads in [1, 2, 8] {
        let ours = limits(Limits::builder().max_requests(SLOTS));
        let theirs = Semaphore::new(SLOTS as usize);
        (bench.shared_row("limits, take and release", threads))
            .run("tripword", |_| {
                assert!(ours.try_acquire(Resource::Request, Attempt::new()).is_ok())
            })
            .run("tokio Semaphore", |_| assert!(theirs.try_acquire().is_ok()));
    }
    let (ours, theirs) = (limits(Limits::builder().max_requests(0)), Semaphore::new(0));
    (bench.row("limits, refused"))
        .run("tripword", |_| {
            assert!(black_box(&ours.try_acquire(Resource::Request, Attempt::new())).is_err());
        })
        .run("tokio Semaphore", |_| assert!(black_box(&theirs.try_acquire()).is_err()));
    with_a_breaker(bench);
    queue(bench, 10, "10");
    queue(bench, 10_000, "10,000");
}

fn with_a_breaker(bench: &mut Bench) {
    let policy = streak_policy().build().expect("a valid policy");
    let slots = limits(Limits::builder().max_requests(SLOTS));
    let ours = Breaker::builder("supplier").policy(policy).limits(slots).build();
    let (semaphore, theirs) = (Semaphore::new(SLOTS as usize), recloser(100));
    (bench.row("limits, with a breaker"))
        .run("tripword", healthy(&ours.expect("a valid breaker")))
        .run("recloser and tokio Semaphore", |_| {
            let _slot = semaphore.try_acquire().expect("a slot");
            assert!(theirs.guard(false));
        });
}

/// Tokio's waits get the timeout that ours always have, and so the runtime that it needs.
fn queue(bench: &mut Bench, waiters: u32, count: &str) {
    let keys = Limits::builder().max_requests(1).max_pending_requests(waiters + 1);
    let (ours, theirs) = (limits(keys.pending_timeout(PATIENCE)), Semaphore::new(1));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.expect("a runtime");
    let _context = runtime.enter();
    let ours = || ours.acquire_async(Resource::Request, Attempt::new());
    let theirs = || tokio::time::timeout(PATIENCE, theirs.acquire());
    (bench.row(&format!("limits, a turn in a queue of {count}")))
        .custom("tripword", |turns| take_turns(waiters, turns, ours))
        .custom("tokio Semaphore with a timeout", |turns| take_turns(waiters, turns, theirs));
}

/// In each turn a caller joins the queue, the one slot is released, and the first in line gets it.
fn take_turns<T, E, F: Future<Output = Result<T, E>>>(
    waiters: u32,
    turns: u64,
    acquire: impl Fn() -> F,
) -> Duration {
    let poll =
        |future: &mut Pin<Box<F>>| future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    let finish = |mut future| match poll(&mut future) {
        Poll::Ready(Ok(slot)) => slot,
        _ => panic!("it is first in line, and the slot is free"),
    };
    let join = || {
        let mut future = Box::pin(acquire());
        assert!(poll(&mut future).is_pending());
        future
    };
    let mut slot = finish(Box::pin(acquire()));
    let mut line: VecDeque<_> = (0..waiters).map(|_| join()).collect();
    let start = Instant::now();
    for _ in 0..turns {
        line.push_back(join());
        drop(slot);
        slot = finish(line.pop_front().expect("a waiter"));
    }
    start.elapsed()
}
