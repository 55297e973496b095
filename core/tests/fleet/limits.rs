//! Fleet scope on a breaker that has limits.

use std::sync::Arc;
use std::time::Duration;

use tripword::{Breaker, Limits, Reason};

use crate::support::*;

on_each_store!(
    a_store_known_to_be_down_is_unavailable_before_any_queue,
    a_stale_caller_leaves_the_queue_when_the_refresh_refuses_it,
    a_stale_caller_keeps_its_place_when_the_circuit_is_closed,
    a_stale_caller_that_a_limit_refuses_asks_for_the_refresh_and_for_no_lease,
);

/// One call at a time, and room for one in the queue.
fn limited(fleet: &Fleet) -> (Breaker, Arc<Faulty>) {
    let limits = Limits::builder().max_requests(1).max_pending_requests(1);
    let (store, limits) = (fleet.store(), limits.pending_timeout(PATIENCE).build().unwrap());
    (fleet.builder(&store, policy()).limits(limits).build().unwrap(), store)
}

fn a_store_known_to_be_down_is_unavailable_before_any_queue(fleet: Fleet) {
    let (replica, store) = limited(&fleet);
    let _held = replica.acquire().unwrap();
    store.set_down(true);
    fleet.clock.advance(2 * SECOND);
    // The first caller finds that out in the queue.
    assert_eq!(refusal(&replica), Reason::Unavailable);
    assert!(poll_once(std::pin::pin!(replica.acquire_async())).is_ready());
    let rejection = replica.try_acquire().unwrap_err();
    assert_eq!((rejection.reason(), rejection.retry_after()), (Reason::Unavailable, Some(SECOND)));
}

fn a_stale_caller_leaves_the_queue_when_the_refresh_refuses_it(fleet: Fleet) {
    let ((replica, _), operator) = (limited(&fleet), fleet.replica(policy()));
    let held = replica.acquire().unwrap();
    fleet.clock.advance(2 * SECOND);
    operator.force_open().unwrap();
    assert_eq!(refusal(&replica), Reason::ForcedOpen);
    held.ignore();
    replica.reset().unwrap();
    replica.try_acquire().unwrap().success();
}

fn a_stale_caller_keeps_its_place_when_the_circuit_is_closed(fleet: Fleet) {
    let (replica, _) = limited(&fleet);
    let held = replica.acquire().unwrap();
    fleet.clock.advance(2 * SECOND);
    let mut queued = Box::pin(replica.acquire_async());
    assert!(poll_once(queued.as_mut()).is_pending());
    eventually("it is refreshed", || replica.snapshot().snapshot_age == Some(Duration::ZERO));
    assert!(poll_once(queued.as_mut()).is_pending());
    assert_eq!(refusal(&replica), Reason::Overloaded);
    held.success();
    block_on(queued).unwrap().success();
}

fn a_stale_caller_that_a_limit_refuses_asks_for_the_refresh_and_for_no_lease(fleet: Fleet) {
    let (replica, store) = limited(&fleet);
    let _held = replica.acquire().unwrap();
    let peer = fleet.replica(policy());
    trip(&peer);
    fleet.clock.advance(COOL_DOWN);
    assert_eq!(replica.try_acquire().unwrap_err().reason(), Reason::Overloaded);
    eventually("it is refreshed", || store.reads() > 1);
    replica.flush().unwrap();
    assert!(peer.acquire().unwrap().is_probe());
}
