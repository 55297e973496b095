//! One queue for all processes.

use super::*;

fn with_queue(store: &Path, count: u32, places: u32) -> Limits {
    let keys = Limits::builder().max_requests(count).max_pending_requests(places);
    share(store, keys.pending_timeout(LONG))
}

/// A process that has joined the queue. It says when it has its slot, and keeps that until told.
fn waiter(limits: &Limits) -> Child {
    let before = in_use(limits, Pending);
    let child = Child::fork(|line| {
        let _slot = limits.acquire(Request, PLAIN).unwrap();
        line.meet();
    });
    eventually(|| in_use(limits, Pending) > before);
    child
}

#[test]
fn waiters_of_other_processes_are_served_and_the_queue_is_bounded_for_all() {
    alone(|store| {
        let limits = with_queue(store, 1, 3);
        let slot = take(&limits, Request, PLAIN).unwrap();
        let waiters = [(); 3].map(|()| waiter(&limits));
        assert_eq!(limits.acquire(Request, PLAIN).unwrap_err().resource(), Some(Pending));
        // Told beforehand, since one that a loaded machine holds up may be passed over.
        waiters.iter().for_each(|waiter| waiter.line.send(0));
        drop(slot);
        waiters.into_iter().for_each(Child::finish);
        assert_eq!([Request, Pending].map(|each| in_use(&limits, each)), [0, 0]);
    });
}

#[test]
fn a_slot_goes_to_the_longest_waiter_and_not_to_a_newcomer() {
    let store = tempfile::tempdir().unwrap();
    let [holding, later, earlier] = [(); 3].map(|()| with_queue(store.path(), 1, 2));
    // Waiters that are not polled fall silent, so only a round that was quick shows anything.
    eventually(|| {
        let (slot, start) = (take(&holding, Request, PLAIN).unwrap(), Instant::now());
        let _places = [&earlier, &later].map(|it| it.begin(Request, PLAIN).unwrap().unwrap());
        drop(slot);
        let newcomer = take(&holding, Request, PLAIN);
        let serve = |limits: &Limits| {
            limits.update(Limits::builder()).unwrap();
            in_use(limits, Request)
        };
        let seen = (newcomer.is_ok(), serve(&later), serve(&earlier));
        let was_quick = start.elapsed() < Duration::from_millis(25);
        assert!(!was_quick || seen == (false, 0, 1), "{seen:?}");
        was_quick
    });
}

#[test]
fn a_process_that_always_comes_straight_back_starves_nobody() {
    alone(|store| {
        let limits = with_queue(store, 1, 10);
        let call = || {
            let _slot = limits.acquire(Request, PLAIN).unwrap();
            std::thread::sleep(Duration::from_micros(200));
        };
        let _greedy = [(); 2].map(|()| {
            Child::fork(|_| {
                std::thread::scope(|scope| {
                    (0..3).for_each(|_| {
                        _ = scope.spawn(|| {
                            loop {
                                call()
                            }
                        })
                    })
                });
            })
        });
        eventually(|| in_use(&limits, Pending) > 2);
        (0..100).for_each(|_| call());
    });
}

#[test]
fn a_waiter_that_is_stopped_or_killed_is_passed_over() {
    alone(|store| {
        let limits = with_queue(store, 1, 3);
        let slot = take(&limits, Request, PLAIN).unwrap();
        let [mut stopped, killed, last] = [(); 3].map(|()| waiter(&limits));
        stopped.stop();
        killed.kill();
        drop(slot);
        last.line.meet();
        last.finish();
        eventually(|| take(&limits, Request, PLAIN).is_ok());
        stopped.resume();
        stopped.line.meet();
        stopped.finish();
        eventually(|| in_use(&limits, Pending) == 0);
    });
}

#[test]
fn a_waiter_gets_the_slot_of_a_killed_holder() {
    alone(|store| {
        let limits = with_queue(store, 1, 1);
        let (holder, waiter) = (holder(&limits), waiter(&limits));
        holder.kill();
        waiter.line.meet();
    });
}

#[tokio::test]
async fn a_future_is_woken_too_and_one_that_times_out_leaves_nothing_behind() {
    let store = tempfile::tempdir().unwrap();
    let [ours, theirs] = [(); 2].map(|()| with_queue(store.path(), 1, 1));
    let slot = take(&theirs, Request, PLAIN).unwrap();
    let impatient = PLAIN.retry(true).timeout(Duration::from_millis(5));
    assert_eq!(ours.acquire_async(Request, impatient).await.unwrap_err().resource(), Some(Request));
    assert_eq!([Pending, Retry].map(|each| in_use(&theirs, each)), [0, 0]);
    let release = async {
        tokio::task::yield_now().await;
        drop(slot);
    };
    assert!(tokio::join!(ours.acquire_async(Request, PLAIN), release).0.is_ok());
}
