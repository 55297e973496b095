//! Callers that wait for a request or connection slot.
//!
//! 1. A gate's `QUEUED` bit changes only under the lock, and is set while its line has anyone in it.
//! 2. While the bit is set only the lock's holder takes slots, and only for the first in line.
//! 3. Whoever frees a slot and sees the bit, or raises a limit, then serves the line.
//! 4. Wakers are user code, so none is cloned, woken or dropped under the lock.

use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::Limits;
use super::gate::{QUEUED, SLOT, Word};
use super::lane::{Claim, Lane};
use super::line::{Line, Ticket};
use crate::attempt::{Attempt, Priority};
use crate::clock::{Clock, Millis, millis};
use crate::rejection::Resource;
use crate::sync::Ordering;
use crate::wait::{Progress, Wait};

const QUEUEING: [Resource; 2] = [Resource::Request, Resource::Connection];

struct Place {
    claim: Claim,
    deadline: Millis,
    /// `None` while it is in line.
    verdict: Option<Result<(), Resource>>,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Queues([Line<Place>; QUEUEING.len()]);

impl Queues {
    fn line(&mut self, resource: Resource) -> &mut Line<Place> {
        &mut self.0[usize::from(resource == Resource::Connection)]
    }
}

/// The queues of one lane, locked.
struct Desk<'a> {
    lane: &'a Lane,
    queues: &'a mut Queues,
    clock: &'a Clock,
    /// Most releases wake one waiter, which should not allocate.
    to_wake: (Option<Waker>, Vec<Waker>),
}

impl Desk<'_> {
    /// Hands out free slots in order, passing over those who have waited too long.
    fn serve(&mut self, resource: Resource) {
        let gate = self.lane.gate(resource);
        while let Some(ticket) = self.queues.line(resource).first() {
            let deadline = self.queues.line(resource).get(ticket).deadline;
            let verdict = if !self.clock.is_before(deadline) {
                Err(self.lane.overflow(resource))
            } else if gate.load().slots() < gate.ceiling() {
                gate.add();
                Ok(())
            } else {
                return;
            };
            self.decide(resource, ticket, verdict);
            let waker = self.queues.line(resource).get(ticket).waker.take();
            match &mut self.to_wake {
                (first @ None, _) => *first = waker,
                (_, others) => others.extend(waker),
            }
        }
    }

    fn decide(&mut self, resource: Resource, ticket: Ticket, verdict: Result<(), Resource>) {
        let line = self.queues.line(resource);
        line.step_out(ticket);
        let queued = if line.first().is_none() { QUEUED } else { 0 };
        let place = line.get(ticket);
        place.verdict = Some(verdict);
        let retry = if verdict.is_err() { place.claim.retry_amount() } else { 0 };
        if queued + retry != 0 {
            self.lane.gate(resource).give_back(queued + retry);
        }
        self.lane.gate(Resource::Pending).give_back(SLOT);
    }

    /// Gives up a place, which may hold a waker and so must be dropped after the lock.
    fn leave(&mut self, resource: Resource, ticket: Ticket) -> Place {
        if self.queues.line(resource).get(ticket).verdict.is_none() {
            self.decide(resource, ticket, Err(resource));
        }
        self.queues.line(resource).remove(ticket)
    }

    /// Takes the claim if it has become free, or else a place in line. A retry takes its retry
    /// slot now, so that the queue cannot fill with more retries than are allowed.
    fn join(&mut self, claim: Claim, deadline: Millis) -> Result<Option<Ticket>, Resource> {
        for resource in QUEUEING {
            self.serve(resource);
        }
        let pending = self.lane.gate(Resource::Pending);
        loop {
            let word = self.lane.gate(claim.resource).load();
            let new = match self.lane.lacking(claim, word) {
                None => Word(word.0 + claim.amount()),
                Some(Resource::Retry) => return Err(Resource::Retry),
                Some(_) if !pending.load().admits(pending.ceiling()) => {
                    return Err(Resource::Pending);
                }
                Some(_) => Word((word.0 + claim.retry_amount()) | QUEUED),
            };
            if self.lane.commit(claim, word, new) {
                return Ok(new.is_queued().then(|| {
                    pending.add();
                    let place = Place { claim, deadline, verdict: None, waker: None };
                    self.queues.line(claim.resource).join(place)
                }));
            }
        }
    }
}

impl Limits {
    fn at_desk<T>(&self, priority: Priority, work: impl FnOnce(&mut Desk<'_>) -> T) -> T {
        let (lane, clock) = (self.lane(priority), &self.0.clock);
        let mut queues = lane.queues.lock();
        let mut desk = Desk { lane, queues: &mut queues, clock, to_wake: Default::default() };
        let result = work(&mut desk);
        let (first, others) = desk.to_wake;
        drop(queues);
        first.into_iter().chain(others).for_each(Waker::wake);
        result
    }

    #[cold]
    pub(super) fn serve(&self, priority: Priority) {
        self.at_desk(priority, |desk| QUEUEING.map(|resource| desk.serve(resource)));
    }

    /// For a caller with a queue of its own. It locks, as ours count on being alone at this gate.
    #[cold]
    pub(super) fn take_pending(&self, priority: Priority) -> Result<(), Resource> {
        self.at_desk(priority, |desk| desk.lane.take(Claim::new(Resource::Pending, false)))
    }

    /// What becomes of a caller that found no slot of `lacking`.
    #[cold]
    pub(super) fn enqueue(
        &self,
        claim: Claim,
        attempt: Attempt,
        lacking: Resource,
    ) -> Result<Option<Waiter>, Resource> {
        let Attempt { priority, timeout, .. } = attempt;
        let lane = self.lane(priority);
        let patience = lane.pending_timeout.load(Ordering::Relaxed);
        let patience = timeout.map_or(patience, |own| millis(own).min(patience));
        if !QUEUEING.contains(&lacking)
            || patience == 0
            || lane.gate(Resource::Pending).ceiling() == 0
        {
            return Err(lane.overflow(lacking));
        }
        let deadline = self.0.clock.now() + patience;
        let ticket = self.at_desk(priority, |desk| desk.join(claim, deadline));
        let waiter =
            |ticket| Waiter { limits: self.clone(), priority, claim, ticket: Some(ticket) };
        Ok(ticket.map_err(|resource| lane.overflow(resource))?.map(waiter))
    }
}

/// A place in the queue of [`Limits`], for bindings to drive as a [`Wait`].
///
/// It ends with `Ok`, and the caller then owes a release, or with the resource that it waited for
/// in vain. Dropping it earlier passes on its place, and its slot if it had just been given one.
#[must_use]
pub struct Waiter {
    limits: Limits,
    priority: Priority,
    claim: Claim,
    /// `None` once it is over.
    ticket: Option<Ticket>,
}

impl Wait for Waiter {
    type Output = Result<(), Resource>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        let resource = self.claim.resource;
        let Some(ticket) = self.ticket else { return Progress::Done(Err(resource)) };
        let mut waker = Some(waker.clone());
        let (progress, _left_place) = self.limits.at_desk(self.priority, |desk| {
            let place = desk.queues.line(resource).get(ticket);
            if place.verdict.is_none()
                && let left @ 1.. = place.deadline.saturating_sub(desk.clock.now())
            {
                std::mem::swap(&mut place.waker, &mut waker);
                return (Progress::Pending(desk.clock.nap(Duration::from_millis(left))), None);
            }
            let verdict = place.verdict.unwrap_or_else(|| Err(desk.lane.overflow(resource)));
            self.ticket = None;
            (Progress::Done(verdict), Some(desk.leave(resource, ticket)))
        });
        progress
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let place = self.limits.at_desk(self.priority, |d| d.leave(self.claim.resource, ticket));
        if place.verdict == Some(Ok(())) {
            self.limits.give_back(self.claim, self.priority);
        }
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter")
            .field("resource", &self.claim.resource)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
