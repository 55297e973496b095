//! Callers that wait for a request or connection slot.
//!
//! 1. A gate's `QUEUED` bit changes only under the lock, and is set while its line has anyone in it.
//! 2. While the bit is set only the lock's holder takes slots, and only for the first in line.
//!    In host scope the lines are announced to the other processes instead, as the lock ends.
//! 3. Whoever frees a slot and sees the bit, or raises a limit, then serves the line.
//! 4. A place is removed when it gets its slot, so an owner that finds none has been served.
//! 5. Wakers are user code, so none is cloned, woken or dropped under the lock.
//! 6. A forked child empties the gates and lines before it uses them, and never gives back what its
//!    parent took.

use std::task::Waker;
use std::time::Duration;

use super::counts::Counts;
use super::line::{Line, Position};
use super::{Claim, HostLimits, Limits, Waiter};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::{Clock, Lock, contain, fork};
use crate::storage::gate::{QUEUED, SLOT};
use crate::vocabulary::{Millis, Priority, Resource, millis};

pub(super) const QUEUEING: [Resource; 2] = [Resource::Request, Resource::Connection];
const REMEMBERED: usize = if cfg!(loom) { 1 } else { 16 };

pub(super) struct Place {
    claim: Claim,
    pub deadline: Millis,
    /// Its place among the callers of all processes, in host scope.
    turn: u64,
    /// It has no place in the pending queue, and waits only for a fleet's store to answer.
    awaits_share: bool,
    /// False once it has been passed over for waiting too long.
    pub in_line: bool,
    pub waker: Option<Waker>,
    /// The thread that gave the waker.
    pub thread: usize,
}

/// The lines of one priority.
#[derive(Default)]
pub(super) struct Queues {
    lines: Lock<Lines>,
    /// The serial numbers that each line served last, which spare most waiters the lock.
    served: [[AtomicU64; REMEMBERED]; QUEUEING.len()],
}

type Lines = [Line<Place>; QUEUEING.len()];

fn line_of(resource: Resource) -> usize {
    usize::from(resource == Resource::Connection)
}

impl Queues {
    #[cfg_attr(loom, expect(clippy::modulo_one, reason = "the models overwrite it"))]
    pub fn served(&self, resource: Resource, position: Position) -> &AtomicU64 {
        &self.served[line_of(resource)][position.serial as usize % REMEMBERED]
    }
}

/// The queues of one priority, locked.
pub(super) struct LockedQueues<'a> {
    pub counts: &'a Counts,
    lines: &'a mut Lines,
    pub clock: &'a Clock,
    /// Most releases wake one waiter, which should not allocate.
    to_wake: (Option<Waker>, Vec<Waker>),
}

impl LockedQueues<'_> {
    pub fn line(&mut self, resource: Resource) -> &mut Line<Place> {
        &mut self.lines[line_of(resource)]
    }

    /// Hands out free slots in order, passing over those who have waited too long.
    fn serve(&mut self, resource: Resource) {
        let (counts, clock) = (self.counts, self.clock);
        while let Some((position, place)) = self.line(resource).first() {
            let in_time = clock.is_before(place.deadline);
            // Asked first, since the store's answer may bring a slot.
            let may_stay = !place.awaits_share || counts.share_within(resource) > 0;
            let is_served = in_time && counts.take_in_turn(place.claim, place.turn);
            if in_time && !is_served && may_stay {
                return;
            }
            let (waker, awaited_share) = (place.waker.take(), place.awaits_share);
            if is_served {
                self.step_out(resource, position, awaited_share);
                self.line(resource).remove(position);
                // Release: the slot's last holder comes before this one.
                counts.queues.served(resource, position).store(position.serial, Ordering::Release);
            } else {
                counts.overflow(resource);
                self.turn_away(resource, position);
            }
            match &mut self.to_wake {
                (first @ None, _) => *first = waker,
                (_, others) => others.extend(waker),
            }
        }
    }

    fn step_out(&mut self, resource: Resource, position: Position, awaited_share: bool) {
        let counts = self.counts;
        let line = self.line(resource);
        line.step_out(position);
        if line.first().is_none() {
            counts.gate(resource).give_back(QUEUED);
        }
        if !awaited_share {
            counts.give_back(Resource::Pending, SLOT);
        }
    }

    /// Takes a place out of the line with no slot, if it is still there.
    fn turn_away(&mut self, resource: Resource, position: Position) {
        if let Some(place) = self.line(resource).get(position).filter(|place| place.in_line) {
            place.in_line = false;
            let (retry, awaited_share) = (place.claim.retry_amount(), place.awaits_share);
            if retry != 0 {
                self.counts.give_back(resource, retry);
            }
            self.step_out(resource, position, awaited_share);
        }
    }

    /// Gives up a place, unless it has been served. It may hold a waker, and so must be dropped
    /// after the lock.
    pub fn leave(&mut self, resource: Resource, position: Position) -> Option<Place> {
        self.line(resource).get(position)?;
        self.turn_away(resource, position);
        self.line(resource).remove(position)
    }

    /// Takes the claim if it has become free, or else a place in line. A retry takes its retry
    /// slot now, so that the queue cannot fill with more retries than are allowed.
    fn join(
        &mut self,
        claim: Claim,
        deadline: Millis,
        awaits_share: bool,
    ) -> Result<Option<Position>, Resource> {
        let (counts, resource) = (self.counts, claim.resource);
        for resource in QUEUEING {
            self.serve(resource);
        }
        let is_first = self.line(resource).first().is_none();
        if is_first || claim.retry {
            match counts.take_as_own(claim) {
                Err(lacking) if lacking == resource => {}
                decided => return decided.map(|()| None),
            }
        }
        if claim.retry {
            // Looked at first, so that no retry is spent on a caller for whom there is no place.
            let places = counts.ceiling(Resource::Pending);
            if !awaits_share && !counts.audited(Resource::Pending).admits(places) {
                return Err(Resource::Pending);
            }
            counts.take_as_own(claim.only(Resource::Retry))?;
        }
        if !awaits_share && let Err(full) = counts.take_as_own(claim.only(Resource::Pending)) {
            if claim.retry {
                counts.give_back(resource, claim.retry_amount());
            }
            return Err(full);
        }
        let turn = counts.sharing.host().map_or(0, HostLimits::draw_turn);
        let place =
            Place { claim, deadline, turn, awaits_share, in_line: true, waker: None, thread: 0 };
        let position = self.line(resource).join(place);
        if is_first {
            // From here on, whoever frees a slot serves the line. One may have been freed since.
            counts.gate(resource).word.fetch_or(QUEUED, Ordering::Relaxed);
            self.serve(resource);
        }
        Ok(self.line(resource).get(position).map(|_| position))
    }

    #[cold]
    fn announce(&mut self, host: &HostLimits) {
        let counts = self.counts;
        for resource in QUEUEING {
            let line = self.line(resource);
            let (callers, first) = (line.len(), line.first().map(|(_, place)| place.turn));
            host.announce((counts.priority, resource), first, callers, counts.ceiling(resource));
        }
    }
}

/// A waker that panics harms neither the thread that freed a slot nor the other waiters.
fn wake(waker: Waker) {
    contain(|| waker.wake());
}

impl Counts {
    /// Starts a forked child with no slot in use and nobody waiting, if that is still to do.
    #[inline]
    pub(super) fn leave_parent(&self) {
        if self.are_inherited() {
            self.start_afresh();
        }
    }

    #[cold]
    fn start_afresh(&self) {
        let has_gates = self.sharing.host().is_none_or(HostLimits::leave_parent);
        self.empty_gates_and_lines(has_gates).into_iter().for_each(wake);
    }

    /// Gives the wakers of the thread that forked. Those of the others are leaked, since they may
    /// need a lock that nobody is left to release.
    fn empty_gates_and_lines(&self, has_gates: bool) -> Vec<Waker> {
        let (mut lines, mut survivors) = (self.queues.lines.lock(), Vec::new());
        if !self.are_inherited() {
            return survivors;
        }
        for line in lines.iter_mut() {
            while let Some((position, _)) = line.first() {
                line.step_out(position);
                match line.remove(position) {
                    Some(place) if place.thread == fork::forker() => survivors.extend(place.waker),
                    place => std::mem::forget(place),
                }
            }
        }
        if has_gates {
            self.adopt();
        }
        survivors
    }
}

impl Limits {
    #[inline(always)]
    pub(super) fn with_queues<T>(
        &self,
        priority: Priority,
        work: impl FnOnce(&mut LockedQueues<'_>) -> T,
    ) -> T {
        let (counts, clock) = (self.counts(priority), &self.0.clock);
        counts.leave_parent();
        let mut lines = counts.queues.lines.lock();
        let mut queues =
            LockedQueues { counts, lines: &mut lines, clock, to_wake: Default::default() };
        let result = work(&mut queues);
        if let Some(host) = counts.sharing.host() {
            queues.announce(host);
        }
        let (first, others) = queues.to_wake;
        drop(lines);
        if let Some(first) = first {
            wake(first);
            others.into_iter().for_each(wake);
        }
        result
    }

    #[cold]
    pub(super) fn serve(&self, priority: Priority) {
        self.with_queues(priority, |queues| QUEUEING.map(|resource| queues.serve(resource)));
    }

    /// What becomes of a caller that found no slot of `lacking`.
    #[cold]
    pub(super) fn enqueue(
        &self,
        claim: Claim,
        timeout: Option<Duration>,
        lacking: Resource,
    ) -> Result<Option<Waiter<&Self>>, Resource> {
        let priority = claim.priority;
        let counts = self.counts(priority);
        let own = timeout.map_or(Millis::MAX, millis);
        let awaits_share = counts.gate(Resource::Pending).ceiling() == 0;
        let patience = match awaits_share {
            true => counts.share_within(lacking),
            false => counts.pending_timeout.load(Ordering::Relaxed),
        };
        if patience == 0 && counts.sharing.lease().is_some() {
            // The store may have answered since, with a slot.
            return self.take(claim).map(|()| None);
        }
        // A forked child that found no room in a host's file has nothing to wait for.
        if !QUEUEING.contains(&lacking) || patience.min(own) == 0 || counts.are_inherited() {
            return Err(counts.overflow(lacking));
        }
        let deadline = self.0.clock.now() + patience.min(own);
        let joined =
            self.with_queues(priority, |queues| queues.join(claim, deadline, awaits_share));
        let position = joined.map_err(|resource| counts.overflow(resource))?;
        Ok(position.map(|position| Waiter::new(self, claim, position)))
    }
}
