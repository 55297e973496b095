//! A call that the default policy watches, beside an adaptive limiter's.

use std::future::{Ready, ready};
use std::time::Duration;

use tower::{Layer, service_fn};
use tower_acc::{ConcurrencyLimitLayer, Gradient2};
use tripword::tower::BreakerLayer;
use tripword::{Breaker, Policy};

use crate::contenders::dependency;
use crate::harness::Bench;
use crate::tower::request;

/// Calls are watched for a minute after a trip, which outlasts a row.
fn watched() -> Breaker {
    let breaker = Breaker::new("supplier", Policy::default());
    while breaker
        .call(|| dependency(true))
        .is_err_and(|error| !matches!(error, tripword::Error::Rejected(_)))
    {}
    std::thread::sleep(Duration::from_millis(60));
    assert!(
        breaker.call(|| dependency(false)).is_ok() && breaker.snapshot().learned_limit.is_some()
    );
    breaker
}

pub fn run(bench: &mut Bench) {
    let inner = service_fn(|fails: bool| -> Ready<_> { ready(dependency(fails)) });
    for threads in [1, 2] {
        let (breaker, layered) = (watched(), BreakerLayer::new(watched()).layer(inner));
        let limiter = ConcurrencyLimitLayer::new(Gradient2::default()).layer(inner);
        (bench.shared_row("watched call", threads))
            .run("tripword", |_| assert!(breaker.call(|| dependency(false)).is_ok()))
            .run("tower-acc", |_| assert!(request(&mut limiter.clone(), false)));
        (bench.shared_row("watched call, tower", threads))
            .run("tripword", |_| assert!(request(&mut layered.clone(), false)))
            .run("tower-acc", |_| assert!(request(&mut limiter.clone(), false)));
    }
}
