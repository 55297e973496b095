//! The guarded client against a real server.

use std::time::Duration;

use tower::ServiceExt;
use tripword::{Breaker, Error, ManualClock, Policy, PolicyBuilder, State};
use tripword_tower_example::client;
use tripword_tower_example::supplier::Supplier;

async fn start(policy: PolicyBuilder) -> (Supplier, Breaker, ManualClock) {
    let clock = ManualClock::new();
    let breaker = Breaker::builder("supplier").policy(policy.build().unwrap()).clock(clock.clone());
    (Supplier::start().await.unwrap(), breaker.build().unwrap(), clock)
}

#[tokio::test]
async fn server_errors_open_the_breaker_for_as_long_as_the_server_asks() {
    let (supplier, breaker, clock) =
        start(Policy::builder().consecutive_failures(3).probes(1)).await;
    let client = client(breaker.clone());
    let get = |path| client.clone().oneshot(supplier.get(path));

    assert_eq!(get("/404").await.unwrap().status(), 404);
    assert_eq!(get("/503").await.unwrap().status(), 503);
    assert!(matches!(get("/dropped").await, Err(Error::Inner(_))));
    assert_eq!(get("/400").await.unwrap().status(), 400);
    assert_eq!(breaker.state(), State::Closed);
    assert_eq!(get("/429").await.unwrap().status(), 429);

    let Err(Error::Rejected(rejection)) = get("/200").await else { panic!("not rejected") };
    assert_eq!((rejection.retry_after(), supplier.requests()), (Some(Duration::from_secs(60)), 5));

    clock.advance(Duration::from_secs(60));
    assert_eq!(get("/200").await.unwrap().status(), 200);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test]
async fn a_server_that_hangs_is_given_up_on_and_counts_as_failing() {
    let policy = Policy::builder().consecutive_failures(1).call_timeout(Duration::from_millis(20));
    let (supplier, breaker, _) = start(policy).await;
    let result = client(breaker.clone()).oneshot(supplier.get("/hang")).await;
    assert!(matches!(result, Err(Error::TimedOut)));
    assert_eq!(breaker.state(), State::Open);
}
