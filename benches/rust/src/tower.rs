//! The tower layer, around a service that answers at once.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tower::{Layer, Service, service_fn};
use tower_resilience_circuitbreaker::CircuitBreakerLayer;
use tripword::tower::BreakerLayer;

use crate::contenders::*;
use crate::harness::Bench;

const PEER: &str = "tower-resilience";

pub fn run(bench: &mut Bench) {
    let inner = service_fn(|fails: bool| -> Ready<_> { ready(dependency(fails)) });
    let ours = || BreakerLayer::new(tripword(streak_policy())).layer(inner);
    let theirs = || {
        let peer = CircuitBreakerLayer::builder().consecutive_failures(100);
        peer.wait_duration_in_open(COOL_DOWN).build().expect("a valid layer").layer(inner)
    };
    (bench.row("tower, closed, success"))
        .custom("tripword", reused(ours(), true))
        .custom(PEER, reused(theirs(), true));
    (bench.row("tower, rejected while open"))
        .custom("tripword", reused(tripped(ours()), false))
        .custom(PEER, reused(tripped(theirs()), false));
    for threads in [1, 2] {
        (bench.shared_row("tower, cloned for each request", threads))
            .run("tripword", cloned(ours()))
            .run(PEER, cloned(theirs()));
    }
}

/// One request, polled until it ends. Returns whether it succeeded.
#[inline(always)]
pub fn request(service: &mut impl Service<bool>, fails: bool) -> bool {
    let context = &mut Context::from_waker(Waker::noop());
    while service.poll_ready(context).is_pending() {}
    let mut future = pin!(service.call(fails));
    loop {
        if let Poll::Ready(result) = black_box(&future.as_mut().poll(context)) {
            return result.is_ok();
        }
    }
}

fn tripped<S: Service<bool>>(mut service: S) -> S {
    (0..1000).for_each(|_| _ = request(&mut service, true));
    service
}

pub fn reused(mut service: impl Service<bool>, admitted: bool) -> impl FnMut(u64) -> Duration {
    move |calls| {
        let start = Instant::now();
        (0..calls).for_each(|_| assert_eq!(request(&mut service, false), admitted));
        start.elapsed()
    }
}

/// As `oneshot` and most servers use a service.
fn cloned(service: impl Service<bool> + Clone + Sync) -> impl Fn(usize) + Sync {
    move |_| assert!(request(&mut service.clone(), false))
}
