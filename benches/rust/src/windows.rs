//! The window rules, each beside the peer that has the same kind of window.

use std::sync::Barrier;

use tripword::Breaker;

use crate::contenders::*;
use crate::harness::Bench;

pub fn run(bench: &mut Bench) {
    for threads in [1, 2] {
        (bench.shared_row("time window, success", threads))
            .run("tripword", healthy(&tripword(rate_policy())))
            .run("failsafe", healthy(&failsafe_rate()));
    }
    for percent in [1.0, 30.0] {
        let failures = &failures(percent);
        (bench.shared_row(&format!("time window, {percent}% failures"), 1))
            .run("tripword", flaky(&tripword(rate_policy()), failures))
            .run("failsafe", flaky(&failsafe_rate(), failures));
    }
    let by_calls = |size| tripword(rate_policy().window_calls(size));
    (bench.shared_row("count window of 100, healthy", 1))
        .run("tripword", healthy(&by_calls(100)))
        .run("recloser", healthy(&recloser(100)));
    let mixes = [
        (100, 1.0, 1),
        (100, 1.0, 2),
        (100_000, 1.0, 1),
        (100, 30.0, 1),
        (100, 30.0, 2),
        (100, 30.0, 64),
        (100, 60.0, 1),
    ];
    for (size, percent, threads) in mixes {
        let failures = &failures(percent);
        (bench.shared_row(&format!("count window of {size}, {percent}% failures"), threads))
            .run("tripword", flaky(&by_calls(size), failures))
            .run("recloser", flaky(&recloser(size), failures));
    }
    let failures = &failures(1.0);
    (bench.row("count window, 1% failures, 64 threads registered"))
        .run("tripword", flaky(registered(&by_calls(100)), failures))
        .run("recloser", flaky(&recloser(100), failures));
    (bench.row("time window, a failure and a success, 64 threads registered"))
        .run("tripword", alternating(registered(&tripword(rate_policy()))))
        .run("failsafe", alternating(&failsafe_rate()));
    (bench.row("count window, a failure and a success, 64 threads registered"))
        .run("tripword", alternating(registered(&by_calls(100))))
        .run("recloser", alternating(&recloser(100)));
}

fn alternating(breaker: &impl Guard) -> impl Fn(usize) + Sync {
    |_| assert!(breaker.guard(true) && breaker.guard(false))
}

/// Has 64 threads, all alive at once, each count a success.
fn registered(breaker: &Breaker) -> &Breaker {
    let all_alive = Barrier::new(64);
    std::thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| (breaker.guard(false), all_alive.wait()));
        }
    });
    breaker
}
