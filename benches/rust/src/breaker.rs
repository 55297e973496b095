//! One breaker with the streak rule.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use recloser::AsyncRecloser;
use tripword::{Breaker, Outcome};

use crate::contenders::*;
use crate::harness::Bench;

pub fn run(bench: &mut Bench) {
    for threads in [1, 2, 8, 64] {
        (bench.shared_row("closed, success", threads))
            .run("tripword", healthy(&tripword(streak_policy())))
            .run("failsafe", healthy(&failsafe()))
            .run("recloser", healthy(&recloser(100)));
    }
    let mixes = [(1.0, 1), (1.0, 2), (1.0, 64), (0.1, 1), (30.0, 1), (30.0, 2)];
    for (percent, threads) in mixes {
        let failures = &failures(percent);
        (bench.shared_row(&format!("{percent}% failures"), threads))
            .run("tripword", flaky(&tripword(streak_policy()), failures))
            .run("failsafe", flaky(&failsafe(), failures))
            .run("recloser", flaky(&recloser(100), failures));
    }
    for threads in [1, 2] {
        (bench.shared_row("rejected while open", threads))
            .run("tripword", rejected(&tripword(streak_policy())))
            .run("failsafe", rejected(&failsafe()))
            .run("recloser", rejected(&recloser(100)));
    }
    let long_name = Breaker::new("x".repeat(200), streak_policy().build().expect("a valid policy"));
    (bench.row("rejected while open, 200-byte name"))
        .run("tripword", rejected(&long_name))
        .run("recloser", rejected(&recloser(100)));
    for threads in [2, 64] {
        let failures = &failures(1.0);
        (bench.shared_row("p99.9, 1% failures", threads))
            .tail("tripword", flaky(&tripword(streak_policy()), failures))
            .tail("failsafe", flaky(&failsafe(), failures))
            .tail("recloser", flaky(&recloser(100), failures));
    }
    probing(bench);
    wrappers(bench);
    around_calls(bench);
}

/// The peers do not bound their probes, so they have no such paths.
fn probing(bench: &mut Bench) {
    let breaker = tripword(streak_policy().probes(1).cool_down(Duration::from_millis(1)));
    breaker.trip();
    std::thread::sleep(Duration::from_millis(5));
    bench.row("probe admitted and ended").run("tripword", |_| {
        breaker.try_acquire().expect("a probe").ignore();
    });
    let _probe = breaker.try_acquire().expect("a probe");
    bench.row("rejected while probing").run("tripword", |_| assert!(!breaker.guard(false)));
}

/// Polls the future where it was made, as `.await` does.
#[inline(always)]
fn finish<F: Future>(future: F) {
    let poll = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    assert!(black_box(&poll).is_ready());
}

fn wrappers(bench: &mut Bench) {
    let (ours, theirs) = (tripword(streak_policy()), failsafe());
    let async_recloser = AsyncRecloser::from(recloser(100));
    (bench.row("async, closed, success"))
        .run("tripword", |_| finish(ours.call_async(|| async { dependency(false) })))
        .run("failsafe", |_| {
            finish(failsafe::futures::CircuitBreaker::call(&theirs, async { dependency(false) }));
        })
        .run("recloser", |_| finish(async_recloser.call(async { dependency(false) })));
    (bench.row("permit, success"))
        .run("tripword", |_| black_box(&ours).try_acquire().expect("a permit").success())
        .run("failsafe", |_| {
            assert!(black_box(&theirs).is_call_permitted());
            theirs.on_success();
        });
    let plain_recloser = recloser(100);
    (bench.row("error classified as an answer"))
        .run("tripword", |_| {
            _ = black_box(&ours.call_with(|| dependency(true), |_| Outcome::Success))
        })
        .run("recloser", |_| {
            _ = black_box(&plain_recloser.call_with(|_: &()| false, || dependency(true)))
        });
    let timed = tripword(streak_policy().slow_call(Duration::from_secs(1)));
    bench.row("slow_call, success").run("tripword", healthy(&timed));
    let directory = tempfile::tempdir().expect("a temporary directory");
    let policy = streak_policy().build().expect("a valid policy");
    let host = Breaker::builder("supplier").policy(policy).host(directory.path()).build();
    (bench.row("host scope, closed, success"))
        .run("tripword", healthy(&host.expect("a host circuit")))
        .run("process scope", healthy(&ours));
}

fn around_calls(bench: &mut Bench) {
    let policy = streak_policy().build().expect("a valid policy");
    (bench.row("create, call once and drop"))
        .run("tripword", |_| assert!(Breaker::new("supplier", policy.clone()).guard(false)))
        .run("failsafe", |_| assert!(failsafe().guard(false)))
        .run("recloser", |_| assert!(recloser(100).guard(false)));
    let (ours, theirs) = (tripword(streak_policy()), failsafe());
    fn new_thread(breaker: &impl Guard) {
        std::thread::scope(|scope| _ = scope.spawn(|| (0..1000).for_each(healthy(breaker))));
    }
    (bench.row("a new thread makes 1,000 calls"))
        .run("tripword", |_| new_thread(&ours))
        .run("failsafe", |_| new_thread(&theirs));
    bench.row("snapshot").run("tripword", |_| _ = black_box(&ours.snapshot()));
}
