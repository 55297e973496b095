//! A caller's side of its wait.

use std::borrow::Borrow;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::line::Position;
use super::{Claim, HostLimits, Limits};
use crate::platform::fork;
use crate::platform::sync::Ordering;
use crate::platform::wait::{Progress, Wait};
use crate::vocabulary::Resource;

/// A place in the queue of [`Limits`], for bindings to drive as a [`Wait`].
///
/// It ends with `Ok`, and the caller then owes a release, or with the resource that it waited for
/// in vain. Dropping it earlier passes on its place, and its slot if it had just been given one.
/// In a forked child it has no place, and asks once for a free slot.
#[must_use]
pub struct Waiter<L: Borrow<Limits> = Limits> {
    limits: L,
    claim: Claim,
    /// `None` once it is over.
    position: Option<Position>,
}

impl<'a> Waiter<&'a Limits> {
    pub(super) fn new(limits: &'a Limits, claim: Claim, position: Position) -> Self {
        Self { limits, claim, position: Some(position) }
    }

    pub(super) fn into_owned(mut self) -> Waiter {
        let (limits, position) = (self.limits.clone(), self.position.take());
        Waiter { limits, claim: self.claim, position }
    }
}

impl<L: Borrow<Limits>> Wait for Waiter<L> {
    type Output = Result<(), Resource>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        let (limits, resource) = (self.limits.borrow(), self.claim.resource);
        let Some(position) = self.position else { return Progress::Done(Err(resource)) };
        if self.claim.is_inherited() {
            self.position = None;
            return Progress::Done(limits.take(self.claim));
        }
        let served = limits.counts(self.claim.priority).queues.served(resource, position);
        if served.load(Ordering::Acquire) == position.serial {
            self.position = None;
            return Progress::Done(Ok(()));
        }
        let mut look_again = Duration::MAX;
        if limits.counts(self.claim.priority).sharing.host().is_some() && !limits.start_watcher() {
            limits.serve(self.claim.priority);
            look_again = HostLimits::BEAT / 5;
        }
        let mut waker = Some(waker.clone());
        let (progress, _left_place) = limits.with_queues(self.claim.priority, |queues| {
            let clock = queues.clock;
            let Some(place) = queues.line(resource).get(position) else {
                return (Progress::Done(Ok(())), None);
            };
            if place.in_line {
                // At the first poll, the cheap clock still has the time at which it joined.
                let now = if place.waker.is_none() { clock.recent().now } else { clock.now() };
                if let left @ 1.. = place.deadline.saturating_sub(now) {
                    std::mem::swap(&mut place.waker, &mut waker);
                    place.thread = fork::this_thread();
                    let nap = clock.nap(Duration::from_millis(left)).min(look_again);
                    return (Progress::Pending(nap), None);
                }
                queues.counts.overflow(resource);
            }
            (Progress::Done(Err(resource)), queues.leave(resource, position))
        });
        self.position.take_if(|_| matches!(progress, Progress::Done(_)));
        progress
    }

    fn give_up(&mut self) -> Self::Output {
        Err(self.turn_away())
    }
}

impl<L: Borrow<Limits>> Waiter<L> {
    /// Ends the wait as an overflow of the resource that it gives.
    pub(crate) fn turn_away(&mut self) -> Resource {
        self.leave();
        self.limits.borrow().counts(self.claim.priority).overflow(self.claim.resource)
    }

    #[inline]
    fn leave(&mut self) {
        let Some(position) = self.position.take_if(|_| !self.claim.is_inherited()) else { return };
        let (limits, Claim { resource, priority, .. }) = (self.limits.borrow(), self.claim);
        if limits.with_queues(priority, |queues| queues.leave(resource, position)).is_none() {
            limits.release(self.claim);
        }
    }
}

impl<L: Borrow<Limits>> Drop for Waiter<L> {
    #[inline]
    fn drop(&mut self) {
        self.leave();
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter")
            .field("resource", &self.claim.resource)
            .field("priority", &self.claim.priority)
            .finish_non_exhaustive()
    }
}
