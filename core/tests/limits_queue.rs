//! Callers that wait for a slot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use tripword::Resource::{Connection, ConnectionPool, Pending, Request, Retry};
use tripword::raw::{Claim, Progress, Wait};
use tripword::{Attempt, Limits, LimitsBuilder, ManualClock, Priority, Resource, Waiter};

const PLAIN: Attempt = Attempt::new();
const SECOND: Duration = Duration::from_secs(1);

/// Limits whose one request slot is taken.
fn busy(keys: LimitsBuilder) -> (Limits, ManualClock) {
    let clock = ManualClock::new();
    let limits = keys.max_requests(1).clock(clock.clone()).build().unwrap();
    limits.take(Claim::new(Request, PLAIN)).unwrap();
    (limits, clock)
}

fn places(count: u32) -> LimitsBuilder {
    Limits::builder().max_pending_requests(count)
}

fn join(limits: &Limits, attempt: Attempt) -> Waiter {
    limits.begin(Request, attempt).unwrap().expect("no slot is free")
}

fn verdict(waiter: &mut Waiter) -> Option<Result<(), Resource>> {
    match waiter.poll(Waker::noop()) {
        Progress::Done(verdict) => Some(verdict),
        Progress::Pending(_) => None,
    }
}

fn release(limits: &Limits) {
    limits.release(Claim::new(Request, PLAIN));
}

fn in_use(limits: &Limits, resource: Resource) -> u64 {
    limits.usage(resource, Priority::Default).in_use
}

fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < 120 * SECOND, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A waker that runs `on_wake`, and `on_drop` when its last clone goes.
fn waker(
    on_wake: impl Fn() + Send + Sync + 'static,
    on_drop: impl Fn() + Send + Sync + 'static,
) -> Waker {
    struct Hooks<W, D: Fn()>(W, D);
    impl<W: Fn(), D: Fn()> Wake for Hooks<W, D> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    impl<W, D: Fn()> Drop for Hooks<W, D> {
        fn drop(&mut self) {
            self.1();
        }
    }
    Arc::new(Hooks(on_wake, on_drop)).into()
}

fn counting_waker() -> (Waker, impl Fn() -> u64) {
    let wakes = Arc::new(AtomicU64::new(0));
    let counted = wakes.clone();
    let waker = waker(move || _ = counted.fetch_add(1, Ordering::SeqCst), || {});
    (waker, move || wakes.load(Ordering::SeqCst))
}

#[test]
fn a_freed_slot_goes_to_the_first_in_line_and_not_to_a_newcomer() {
    let (limits, _) = busy(places(2));
    let (mut first, mut second) = (join(&limits, PLAIN), join(&limits, PLAIN));
    release(&limits);
    assert_eq!(limits.take(Claim::new(Request, PLAIN)), Err(Request));
    assert_eq!((verdict(&mut second), verdict(&mut first)), (None, Some(Ok(()))));
    release(&limits);
    assert_eq!(verdict(&mut second), Some(Ok(())));
    release(&limits);
    assert_eq!(limits.take(Claim::new(Request, PLAIN)), Ok(()));
}

#[test]
fn requests_and_connections_share_the_places_and_a_full_queue_rejects() {
    let (limits, _) = busy(places(2).max_connections(0));
    let _waiting = (join(&limits, PLAIN), limits.begin(Connection, PLAIN).unwrap().unwrap());
    assert_eq!(limits.acquire(Request, PLAIN).unwrap_err().resource(), Some(Pending));
    assert_eq!(limits.acquire(Connection, PLAIN).unwrap_err().resource(), Some(Pending));
    let pending = limits.usage(Pending, Priority::Default);
    assert_eq!((pending.in_use, pending.peak, pending.overflows), (2, 2, 2));
}

#[test]
fn pools_retries_and_impatient_callers_never_wait() {
    let (limits, _) = busy(places(5).max_connection_pools(0).max_retries(0));
    assert_eq!(limits.begin(ConnectionPool, PLAIN).unwrap_err(), ConnectionPool);
    assert_eq!(limits.begin(Retry, PLAIN).unwrap_err(), Retry);
    assert_eq!(limits.begin(Request, PLAIN.retry(true)).unwrap_err(), Retry);
    assert_eq!(limits.begin(Request, PLAIN.timeout(Duration::ZERO)).unwrap_err(), Request);
    assert_eq!(limits.usage(Pending, Priority::Default).peak, 0);
}

#[test]
fn a_wait_ends_at_the_earlier_of_the_two_timeouts() {
    for (own, millis) in [(Duration::MAX, 1000), (Duration::from_millis(40), 40)] {
        let (limits, clock) = busy(places(1));
        let mut waiter = join(&limits, PLAIN.timeout(own));
        clock.advance(Duration::from_millis(millis - 1));
        assert_eq!(verdict(&mut waiter), None);
        clock.advance(Duration::from_millis(1));
        assert_eq!(verdict(&mut waiter), Some(Err(Request)));
        assert_eq!(in_use(&limits, Pending), 0);
        assert_eq!(limits.usage(Request, Priority::Default).overflows, 1);
    }
}

#[test]
fn a_waiter_past_its_deadline_holds_no_place_and_gets_no_slot() {
    let (limits, clock) = busy(places(1));
    let mut late = join(&limits, PLAIN);
    clock.advance(SECOND);
    let mut next = join(&limits, PLAIN);
    release(&limits);
    assert_eq!((verdict(&mut late), verdict(&mut next)), (Some(Err(Request)), Some(Ok(()))));
    assert_eq!(limits.usage(Request, Priority::Default).overflows, 1);
}

#[test]
fn a_waiter_cancelled_after_its_turn_came_passes_on_the_slot_and_the_wake_up() {
    let (limits, _) = busy(places(2));
    let (first, mut second) = (join(&limits, PLAIN.retry(true)), join(&limits, PLAIN));
    let ((stale, stale_wakes), (latest, wakes)) = (counting_waker(), counting_waker());
    let _ = (second.poll(&stale), second.poll(&latest));
    release(&limits);
    assert_eq!(wakes(), 0);
    drop(first);
    assert_eq!((stale_wakes(), wakes(), verdict(&mut second)), (0, 1, Some(Ok(()))));
    assert_eq!([Request, Pending, Retry].map(|each| in_use(&limits, each)), [1, 0, 0]);
}

#[test]
fn a_waiting_retry_holds_its_retry_slot_until_it_leaves() {
    let (limits, clock) = busy(places(1).max_retries(2));
    let mut waiter = join(&limits, PLAIN.retry(true));
    assert_eq!(limits.begin(Request, PLAIN.retry(true)).unwrap_err(), Pending);
    assert_eq!(in_use(&limits, Retry), 1);
    clock.advance(SECOND);
    assert_eq!((verdict(&mut waiter), in_use(&limits, Retry)), (Some(Err(Request)), 0));
}

#[test]
fn a_raised_limit_serves_the_queue_at_once() {
    let (limits, _) = busy(places(3));
    let mut waiters = [(); 3].map(|()| join(&limits, PLAIN));
    limits.update(Limits::builder().max_requests(3).max_pending_requests(0)).unwrap();
    assert_eq!(waiters.each_mut().map(verdict), [Some(Ok(())), Some(Ok(())), None]);
}

#[test]
fn wakers_run_and_are_dropped_outside_every_lock() {
    let (limits, clock) = busy(places(9));
    let reentrant = || {
        let (woken, dropped) = (limits.clone(), limits.clone());
        let relock = |limits: &Limits| limits.update(Limits::builder()).unwrap();
        waker(move || relock(&woken), move || relock(&dropped))
    };
    let mut waiters = [(); 5].map(|()| join(&limits, PLAIN));
    for waiter in &mut waiters {
        let _ = waiter.poll(&reentrant());
        let _ = waiter.poll(&reentrant());
    }
    let [mut served, mut raised, cancelled, mut passed_over, mut timed_out] = waiters;
    release(&limits);
    limits.update(Limits::builder().max_requests(2)).unwrap();
    drop(cancelled);
    clock.advance(SECOND);
    assert_eq!(verdict(&mut timed_out), Some(Err(Request)));
    release(&limits);
    let verdicts = [&mut served, &mut raised, &mut passed_over].map(verdict);
    assert_eq!(verdicts, [Some(Ok(())), Some(Ok(())), Some(Err(Request))]);
}

#[test]
fn random_traffic_matches_a_naive_queue() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limits, clock) = busy(places(6));
        let (mut ceiling, mut held) = (1, 1);
        let mut line: VecDeque<(Waiter, Duration)> = VecDeque::new();
        for _ in 0..300 {
            match random.u8(..10) {
                0..4 => {
                    let patience = Duration::from_millis(random.u64(1..1000));
                    match limits.begin(Request, PLAIN.timeout(patience)) {
                        Ok(None) => {
                            assert!(held < ceiling && line.is_empty());
                            held += 1;
                        }
                        Ok(Some(waiter)) => line.push_back((waiter, clock.elapsed() + patience)),
                        Err(full) => assert_eq!((full, line.len()), (Pending, 6)),
                    }
                }
                4..6 if held > 0 => {
                    held -= 1;
                    release(&limits);
                }
                6 if !line.is_empty() => drop(line.remove(random.usize(..line.len()))),
                7 => {
                    ceiling = random.u32(..4);
                    limits.update(Limits::builder().max_requests(ceiling)).unwrap();
                }
                _ => clock.advance(Duration::from_millis(random.u64(..200))),
            }
            line.retain_mut(|(waiter, deadline)| {
                let expired = (*deadline <= clock.elapsed()).then_some(Err(Request));
                let expected = expired.or((held < ceiling).then_some(Ok(())));
                held += u32::from(expected == Some(Ok(())));
                assert_eq!(verdict(waiter), expected, "seed {seed}");
                expected.is_none()
            });
            let counts = [Request, Pending].map(|resource| in_use(&limits, resource));
            assert_eq!(counts, [held.into(), line.len() as u64], "seed {seed}");
        }
    }
}

#[test]
fn a_waiter_that_looks_long_after_it_was_served_still_has_its_slot() {
    let (limits, clock) = busy(places(100));
    let mut waiters: Vec<_> = (0..100).map(|_| join(&limits, PLAIN)).collect();
    limits.update(Limits::builder().max_requests(101)).unwrap();
    let mut in_their_old_places: Vec<_> = (0..100).map(|_| join(&limits, PLAIN)).collect();
    clock.advance(SECOND);
    assert!(in_their_old_places.iter_mut().all(|late| verdict(late) == Some(Err(Request))));
    waiters.drain(..10);
    assert!(waiters.iter_mut().all(|waiter| verdict(waiter) == Some(Ok(()))));
    assert_eq!([Request, Pending].map(|resource| in_use(&limits, resource)), [91, 0]);
}

#[test]
fn a_blocked_thread_notices_the_manual_clock() {
    let (limits, clock) = busy(places(1));
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| limits.acquire(Request, PLAIN).unwrap_err());
        wait_until(|| in_use(&limits, Pending) == 1);
        clock.advance(SECOND);
        assert_eq!(blocked.join().unwrap().resource(), Some(Request));
    });
}

#[tokio::test]
async fn threads_and_futures_time_out_on_the_system_clock() {
    let keys = places(1).max_requests(0).pending_timeout(Duration::from_millis(5));
    let limits = keys.build().unwrap();
    assert_eq!(limits.acquire(Request, PLAIN).unwrap_err().resource(), Some(Request));
    assert_eq!(limits.acquire_async(Request, PLAIN).await.unwrap_err().resource(), Some(Request));
}

#[test]
fn blocked_threads_all_get_their_turn() {
    let limits = places(8).max_requests(2).pending_timeout(600 * SECOND).build().unwrap();
    let gate = [(); 2].map(|()| limits.acquire(Request, PLAIN).unwrap());
    let inside = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..300 {
                    let _slot = limits.acquire(Request, PLAIN).unwrap();
                    assert!(inside.fetch_add(1, Ordering::SeqCst) < 2);
                    inside.fetch_sub(1, Ordering::SeqCst);
                }
            });
        }
        wait_until(|| in_use(&limits, Pending) == 8);
        drop(gate);
    });
    assert_eq!([Request, Pending].map(|resource| in_use(&limits, resource)), [0, 0]);
}

#[tokio::test]
async fn ten_thousand_tasks_on_one_thread_are_served_in_order_around_the_cancelled() {
    let limits = places(10_000).max_requests(1).pending_timeout(600 * SECOND).build().unwrap();
    let gate = limits.acquire_async(Request, PLAIN).await.unwrap();
    let (served, mut order) = tokio::sync::mpsc::unbounded_channel();
    let mut tasks = Vec::new();
    for number in 0..10_000 {
        let (shared, served) = (limits.clone(), served.clone());
        tasks.push(tokio::spawn(async move {
            let _slot = shared.acquire_async(Request, PLAIN).await.unwrap();
            served.send(number).unwrap();
        }));
        while in_use(&limits, Pending) <= number {
            tokio::task::yield_now().await;
        }
    }
    tasks.iter().step_by(2).for_each(|task| task.abort());
    drop((gate, served));
    for number in (1..10_000).step_by(2) {
        assert_eq!(order.recv().await, Some(number));
    }
    assert_eq!((order.recv().await, in_use(&limits, Request)), (None, 0));
}

#[test]
fn a_waker_that_panics_harms_neither_the_releaser_nor_the_other_waiters() {
    let (limits, _) = busy(places(3));
    let woken = Arc::new(AtomicU64::new(0));
    let count = woken.clone();
    let broken = waker(move || panic!("{}", count.fetch_add(1, Ordering::Relaxed)), || ());
    let mut waiters = [(); 3].map(|()| join(&limits, PLAIN));
    waiters.iter_mut().for_each(|waiter| _ = waiter.poll(&broken));
    release(&limits);
    limits.update(Limits::builder().max_requests(3)).unwrap();
    assert_eq!(woken.load(Ordering::Relaxed), 3);
    assert_eq!(waiters.each_mut().map(verdict), [Some(Ok(())); 3]);
}

#[test]
fn a_waker_that_a_reload_wakes_may_use_the_registry() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let allow =
        |count| format!("limits.a = {{ max_requests = {count}, max_pending_requests = 1 }}");
    std::fs::write(&file, allow(0)).unwrap();
    let hosts = tripword::Registry::builder().file(file.path()).clock(ManualClock::new());
    let hosts = hosts.build().unwrap();
    let (mut waiter, same) = (join(&hosts.limits("a").unwrap(), PLAIN), hosts.clone());
    _ = waiter.poll(&waker(move || drop(same.get("made by the waker")), || ()));
    std::fs::write(&file, allow(1)).unwrap();
    let same = hosts.clone();
    std::thread::spawn(move || same.reload());
    wait_until(|| hosts.len() == 1);
    assert_eq!(verdict(&mut waiter), Some(Ok(())));
}
