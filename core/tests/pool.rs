//! A pool's interface. The lab's tests have its behaviour under load.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tripword::metrics::Scrape;
use tripword::{
    Attempt, Cause, Endpoint, Error, Limits, MAX_ENDPOINTS, ManualClock, Outcome, Policy, Pool,
    PoolBuilder, Priority, Reason, Resource, State,
};

const MILLISECOND: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);

fn builder() -> (PoolBuilder, ManualClock) {
    let clock = ManualClock::new();
    (Pool::builder("search").clock(clock.clone()), clock)
}

fn pool(endpoints: &[&str]) -> (Pool, ManualClock) {
    let (builder, clock) = builder();
    (builder.build(endpoints).unwrap(), clock)
}

fn endpoint(pool: &Pool, name: &str) -> Endpoint {
    pool.endpoints().into_iter().find(|endpoint| endpoint.name() == name).unwrap()
}

/// Calls of 10 ms each, of which every second one to `sick` fails. Gives how many each got.
fn call(pool: &Pool, clock: &ManualClock, calls: u32, sick: &str) -> HashMap<String, u32> {
    let mut counts = HashMap::new();
    for _ in 0..calls {
        let permit = pool.try_acquire().unwrap();
        let count: &mut u32 = counts.entry(permit.name().to_owned()).or_default();
        *count += 1;
        clock.advance(10 * MILLISECOND);
        match permit.name() == sick && *count % 2 == 1 {
            true => permit.record(Outcome::Failure.labelled("reset")),
            false => permit.success(),
        }
    }
    counts
}

fn with_a_ejected(endpoints: &[&str]) -> (Pool, ManualClock) {
    let (pool, clock) = pool(endpoints);
    call(&pool, &clock, 3000, "a");
    assert!(endpoint(&pool, "a").ejected);
    (pool, clock)
}

#[test]
fn a_bad_list_is_refused_and_changes_nothing() {
    let (pool, _) = pool(&["a"]);
    let refusal = |names: &[&str]| pool.set_endpoints(names).unwrap_err().to_string();
    assert_eq!(refusal(&[]), "a pool needs at least one endpoint");
    assert_eq!(refusal(&["b", "c", "b"]), r#"the endpoint "b" is listed twice"#);
    assert_eq!(refusal(&["b", ""]), "endpoint number 2 has an empty name");
    assert!(refusal(&[&"b".repeat(2000)]).contains("2000 bytes"));
    let endless = Pool::new("search", (0_u64..).map(|number| number.to_string()));
    assert_eq!(endless.unwrap_err().to_string(), "a pool has at most 10000 endpoints");
    assert_eq!(pool.call(|name| Ok::<_, ()>(name.to_owned())), Ok("a".into()));
    pool.set_endpoints((0..MAX_ENDPOINTS).map(|number| number.to_string())).unwrap();
    assert_eq!(pool.endpoints().len(), MAX_ENDPOINTS);
}

#[test]
fn healthy_endpoints_share_the_calls() {
    let (pool, clock) = pool(&["a", "b", "c"]);
    let counts = call(&pool, &clock, 3000, "");
    for endpoint in pool.endpoints() {
        assert!((900..1100).contains(&counts[endpoint.name()]), "{counts:?}");
        assert_eq!(endpoint.latency.unwrap().as_secs_f32(), 0.01);
        assert_eq!(
            (endpoint.state, endpoint.in_flight, endpoint.success_rate),
            (State::Closed, 0, 1.0)
        );
    }
}

#[test]
fn a_slow_first_call_is_soon_forgotten() {
    let (pool, clock) = pool(&["a", "b", "c"]);
    let connecting = pool.acquire_with(Attempt::new(), &["b", "c"]).unwrap();
    clock.advance(100 * MILLISECOND);
    connecting.success();
    let counts = call(&pool, &clock, 300, "");
    assert!(counts["a"] > 60, "{counts:?}");
}

#[test]
fn an_ejection_and_a_return_are_events_and_metrics() {
    let (pool, clock) = pool(&["a", "b", "c"]);
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    pool.on_transition(move |event| seen.lock().unwrap().push(event.clone()));
    call(&pool, &clock, 3000, "a");
    let page = Scrape::new().pool(&pool).pool(&pool).prometheus();
    assert!(
        page.contains("tripword_endpoint_ejected{pool=\"search\",breaker=\"a\"} 1\n"),
        "{page}"
    );
    assert!(page.contains("tripword_endpoint_ejections_total{pool=\"search\",breaker=\"b\"} 0\n"));
    assert!(page.contains("tripword_calls_total{breaker=\"c\"") && !page.contains("#2"));
    call(&pool, &clock, 1500, "");
    let events = events.lock().unwrap();
    let [ejected, returned] = &events[..] else { panic!("{events:?}") };
    assert_eq!(
        (ejected.cause, ejected.new, returned.cause),
        (Cause::Ejected, State::Closed, Cause::Returned)
    );
    assert!(
        ejected
            .to_string()
            .starts_with(r#"endpoint "a": ejected (it fails more than its peers: reset)"#)
    );
    let a = endpoint(&pool, "a");
    assert_eq!((a.ejected, a.ejections, a.returns), (false, 1, 1));
}

#[test]
fn the_last_endpoint_is_never_ejected() {
    let (alone, clock) = pool(&["a"]);
    call(&alone, &clock, 1000, "a");
    assert_eq!(endpoint(&alone, "a").ejections, 0);

    let (beside_an_open_one, clock) = pool(&["a", "b"]);
    call(&beside_an_open_one, &clock, 200, "");
    beside_an_open_one.breaker("b").unwrap().force_open().unwrap();
    call(&beside_an_open_one, &clock, 1000, "a");
    assert_eq!(endpoint(&beside_an_open_one, "a").ejections, 0);

    let (left_over, _) = with_a_ejected(&["a", "b"]);
    left_over.set_endpoints(["a"]).unwrap();
    assert!(!endpoint(&left_over, "a").ejected);
}

#[test]
fn an_ejected_endpoint_is_asked_before_a_call_is_rejected() {
    let (pool, _) = with_a_ejected(&["a", "b"]);
    pool.breaker("b").unwrap().force_open().unwrap();
    (0..20).for_each(|_| assert_eq!(pool.acquire().unwrap().name(), "a"));
}

#[test]
fn reset_ends_an_ejection_and_force_closed_prevents_one() {
    let (pool, clock) = with_a_ejected(&["a", "b"]);
    pool.breaker("a").unwrap().reset().unwrap();
    assert!(!endpoint(&pool, "a").ejected);
    pool.breaker("a").unwrap().force_closed().unwrap();
    call(&pool, &clock, 3000, "a");
    assert_eq!(endpoint(&pool, "a").ejections, 1);
}

#[test]
fn calls_that_fail_together_once_eject_nobody() {
    let (pool, clock) = pool(&["a", "b"]);
    call(&pool, &clock, 300, "");
    let permits =
        Vec::from_iter((0..50).map(|_| pool.acquire_with(Attempt::new(), &["b"]).unwrap()));
    permits.into_iter().for_each(|permit| permit.failure());
    let a = endpoint(&pool, "a");
    assert_eq!((a.state, a.ejected), (State::Open, false));
}

#[test]
fn avoid_yields_only_when_nothing_else_is_left() {
    let (pool, _) = pool(&["a", "b", "c"]);
    let name = |avoid| pool.acquire_with(Attempt::new(), avoid).unwrap().name().to_owned();
    (0..50).for_each(|_| assert_eq!(name(&["c", "unknown", "a"]), "b"));
    pool.breaker("b").unwrap().force_open().unwrap();
    (0..50).for_each(|_| assert_ne!(name(&["a", "c"]), "b"));
    assert_eq!(pool.breaker("b").unwrap().snapshot().rejected, 0);
}

#[test]
fn when_every_breaker_refuses_the_hint_is_the_earliest() {
    let (builder, clock) = builder();
    let policy = Policy::builder().consecutive_failures(1).cool_down(MINUTE).build().unwrap();
    let pool = builder.policy(policy).build(["a", "b", "c"]).unwrap();
    for _ in 0..3 {
        assert_eq!(pool.call(|_| Err::<(), _>("down")), Err(Error::Inner("down")));
        clock.advance(MINUTE / 6);
    }
    let why = pool.acquire().unwrap_err();
    assert_eq!(
        (why.name(), why.reason(), why.retry_after()),
        ("search", Reason::NoEndpoint, Some(MINUTE / 2))
    );
    assert_eq!(pool.turned_away(), 1);
    clock.advance(MINUTE / 2);
    assert!(pool.acquire().unwrap().is_probe());
}

#[test]
fn a_probe_may_call_its_own_pool() {
    let (pool, clock) = pool(&["a"]);
    (0..5).for_each(|_| pool.acquire().unwrap().failure());
    clock.advance(MINUTE);
    assert_eq!(pool.call(|_| pool.call(|_| Ok::<_, ()>(1))), Ok(1));
    let a = endpoint(&pool, "a");
    assert_eq!((a.state, a.in_flight), (State::Closed, 0));
}

#[test]
fn a_call_that_overruns_its_timeout_fails_once() {
    let (builder, clock) = builder();
    let pool = builder
        .policy(Policy::builder().call_timeout(MILLISECOND).build().unwrap())
        .build(["a"])
        .unwrap();
    let hung = pool.acquire().unwrap();
    clock.advance(MINUTE);
    pool.acquire().unwrap().ignore();
    assert_eq!(endpoint(&pool, "a").in_flight, 1);
    hung.success();
    let a = endpoint(&pool, "a");
    assert!(a.in_flight == 0 && a.success_rate < 1.0 && a.breaker.snapshot().failures == 1);
}

#[test]
fn a_full_limit_rejects_once() {
    let limits = Limits::builder().max_requests(1).max_pending_requests(0).build().unwrap();
    let pool = builder().0.limits(limits.clone()).build(["a", "b", "c"]).unwrap();
    let _held = pool.acquire().unwrap();
    assert_eq!(pool.try_acquire().unwrap_err().reason(), Reason::Overloaded);
    assert_eq!(limits.usage(Resource::Request, Priority::Default).overflows, 1);
}

#[test]
fn a_waiter_whose_endpoint_opens_goes_to_another() {
    let limits = Limits::builder().max_requests(1).max_pending_requests(1).build().unwrap();
    let pool = builder().0.limits(limits).build(["a", "b"]).unwrap();
    let held = pool.acquire().unwrap();
    let mut waiter = pin!(pool.acquire_async_with(Attempt::new(), &["b"]));
    let context = &mut Context::from_waker(Waker::noop());
    assert!(waiter.as_mut().poll(context).is_pending());
    pool.breaker("a").unwrap().force_open().unwrap();
    held.success();
    assert!(matches!(waiter.poll(context), Poll::Ready(Ok(permit)) if permit.name() == "b"));
}

#[test]
fn a_streams_latency_is_the_time_to_its_first_item() {
    let (pool, clock) = pool(&["a"]);
    let mut permit = pool.acquire().unwrap();
    for gap in [10 * MILLISECOND, MINUTE] {
        clock.advance(gap);
        permit.item_arrived();
        permit.item_awaited();
    }
    assert_eq!(endpoint(&pool, "a").in_flight, 1);
    permit.success();
    let a = endpoint(&pool, "a");
    assert_eq!((a.latency.unwrap().as_secs_f32(), a.in_flight), (0.01, 0));
}

#[test]
fn an_endpoint_that_hangs_under_its_callers_cancellations_is_shunned() {
    let (pool, clock) = pool(&["a", "b", "c"]);
    let mut hung = 0;
    for _ in 0..3000 {
        let permit = pool.acquire().unwrap();
        let hangs = permit.name() == "a";
        clock.advance(MILLISECOND * if hangs { 50 } else { 1 });
        if hangs { hung += 1 } else { permit.success() }
    }
    assert!(hung < 45, "{hung}");
}

#[tokio::test]
async fn an_async_call_borrows_its_endpoint_and_can_be_spawned() {
    let (pool, _) = pool(&["a"]);
    let shared = pool.clone();
    let task = tokio::spawn(async move {
        let fetch = async |endpoint: &str| {
            tokio::task::yield_now().await;
            Ok::<_, ()>(format!("{endpoint}/tea"))
        };
        shared.call_async(fetch).await
    });
    assert_eq!(task.await.unwrap(), Ok("a/tea".into()));
    assert_eq!(pool.breaker("a").unwrap().snapshot().successes, 1);
}

#[cfg(all(unix, feature = "host"))]
#[test]
fn pools_in_host_scope_share_their_endpoints_circuits() {
    let directory = tempfile::tempdir().unwrap();
    let make = || {
        Pool::builder("search").host(directory.path().join("circuits")).build(["a", "b"]).unwrap()
    };
    let (one, other) = (make(), make());
    one.breaker("a").unwrap().force_open().unwrap();
    (0..20).for_each(|_| assert_eq!(other.acquire().unwrap().name(), "b"));
}

#[test]
fn one_that_stays_keeps_its_history_and_one_that_left_ends_its_calls() {
    let (pool, _) = with_a_ejected(&["a", "b", "c"]);
    let permit = pool.acquire_with(Attempt::new(), &["a", "b"]).unwrap();
    let (a, c) = (pool.breaker("a").unwrap(), permit.breaker().clone());
    pool.set_endpoints(["d", "b", "a"]).unwrap();
    permit.failure();
    assert!(pool.breaker("c").is_none() && c.snapshot().failures == 1);
    assert!(pool.breaker("a").unwrap().ptr_eq(&a) && endpoint(&pool, "a").ejected);
}

#[test]
fn the_list_can_change_under_calls_in_flight() {
    const RACES: u64 = 500;
    let (pool, clock) = pool(&["stays"]);
    let (raced, admitted, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let breakers = Mutex::new(HashMap::new());
    let caller = |seed| {
        let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::new());
        while !done.load(Relaxed) {
            clock.advance(MILLISECOND);
            let permit = pool.try_acquire().unwrap();
            admitted.fetch_add(1, Relaxed);
            breakers
                .lock()
                .unwrap()
                .insert(Arc::as_ptr(permit.breaker().raw()).addr(), permit.breaker().clone());
            held.push(permit);
            if held.len() == 8 {
                let permit = held.swap_remove(random.usize(..8));
                raced.fetch_add(pool.breaker(permit.name()).is_none().into(), Relaxed);
                if permit.name() != "stays" && random.bool() {
                    permit.failure()
                } else {
                    permit.success()
                }
            }
        }
    };
    let changer = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while raced.load(Relaxed) < RACES {
            let others = (0..8).filter(|_| random.u8(..4) > 0).map(|number| number.to_string());
            pool.set_endpoints(others.chain(["stays".into()])).unwrap();
            std::thread::yield_now();
        }
        done.store(true, Relaxed);
    };
    std::thread::scope(|scope| {
        (0..3).for_each(|seed| _ = scope.spawn(move || caller(seed)));
        (0..2).for_each(|seed| _ = scope.spawn(move || changer(seed)));
    });
    let snapshots = breakers.into_inner().unwrap().into_values().map(|breaker| breaker.snapshot());
    let ended: u64 = snapshots.map(|it| it.successes + it.failures + it.abandoned).sum();
    assert_eq!(ended, admitted.into_inner());
    assert!(
        pool.endpoints()
            .iter()
            .all(|it| it.in_flight == 0 && it.ejections - it.returns == u64::from(it.ejected))
    );
}
