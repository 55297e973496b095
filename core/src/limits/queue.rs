//! Callers that wait for a request or connection slot.
//!
//! 1. A gate's `QUEUED` bit changes only under the lock, and is set while its line has anyone in it.
//! 2. While the bit is set only the lock's holder takes slots, and only for the first in line.
//! 3. Whoever frees a slot and sees the bit, or raises a limit, then serves the line.
//! 4. A place is removed when it gets its slot, so an owner that finds none has been served.
//! 5. Wakers are user code, so none is cloned, woken or dropped under the lock.
//! 6. A forked child empties the gates and lines before it uses them, and never gives back what its
//!    parent took.

use std::borrow::Borrow;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use super::Limits;
use super::counts::{Claim, Counts};
use super::line::{Line, Position};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::wait::{Progress, Wait};
use crate::platform::{Clock, Lock, contain, fork};
use crate::storage::gate::{Held, QUEUED, SLOT};
use crate::vocabulary::{Millis, Priority, Resource, millis};

const QUEUEING: [Resource; 2] = [Resource::Request, Resource::Connection];
const REMEMBERED: usize = if cfg!(loom) { 1 } else { 16 };

struct Place {
    claim: Claim,
    deadline: Millis,
    /// False once it has been passed over for waiting too long.
    in_line: bool,
    waker: Option<Waker>,
    /// The thread that gave the waker.
    thread: usize,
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
    fn served(&self, resource: Resource, position: Position) -> &AtomicU64 {
        &self.served[line_of(resource)][position.serial as usize % REMEMBERED]
    }
}

/// The queues of one priority, locked.
struct LockedQueues<'a> {
    counts: &'a Counts,
    lines: &'a mut Lines,
    clock: &'a Clock,
    /// Most releases wake one waiter, which should not allocate.
    to_wake: (Option<Waker>, Vec<Waker>),
}

impl LockedQueues<'_> {
    fn line(&mut self, resource: Resource) -> &mut Line<Place> {
        &mut self.lines[line_of(resource)]
    }

    /// Hands out free slots in order, passing over those who have waited too long.
    fn serve(&mut self, resource: Resource) {
        let (counts, clock) = (self.counts, self.clock);
        let gate = counts.gate(resource);
        while let Some((position, place)) = self.line(resource).first() {
            let in_time = clock.is_before(place.deadline);
            if in_time && gate.load().slots() >= gate.ceiling() {
                return;
            }
            let waker = place.waker.take();
            if in_time {
                gate.add();
                self.step_out(resource, position, 0);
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

    fn step_out(&mut self, resource: Resource, position: Position, give_back: u64) {
        let line = self.line(resource);
        line.step_out(position);
        let give_back = give_back + if line.first().is_none() { QUEUED } else { 0 };
        if give_back != 0 {
            self.counts.gate(resource).give_back(give_back);
        }
        self.counts.gate(Resource::Pending).give_back(SLOT);
    }

    /// Takes a place out of the line with no slot, if it is still there.
    fn turn_away(&mut self, resource: Resource, position: Position) {
        if let Some(place) = self.line(resource).get(position).filter(|place| place.in_line) {
            place.in_line = false;
            let retry = place.claim.retry_amount();
            self.step_out(resource, position, retry);
        }
    }

    /// Gives up a place, unless it has been served. It may hold a waker, and so must be dropped
    /// after the lock.
    fn leave(&mut self, resource: Resource, position: Position) -> Option<Place> {
        self.line(resource).get(position)?;
        self.turn_away(resource, position);
        self.line(resource).remove(position)
    }

    /// Takes the claim if it has become free, or else a place in line. A retry takes its retry
    /// slot now, so that the queue cannot fill with more retries than are allowed.
    fn join(&mut self, claim: Claim, deadline: Millis) -> Result<Option<Position>, Resource> {
        for resource in QUEUEING {
            self.serve(resource);
        }
        let pending = self.counts.gate(Resource::Pending);
        loop {
            let word = self.counts.gate(claim.resource).load();
            let new = match self.counts.lacking(claim, word) {
                None => Held(word.0 + claim.amount()),
                Some(Resource::Retry) => return Err(Resource::Retry),
                Some(_) if !pending.load().admits(pending.ceiling()) => {
                    return Err(Resource::Pending);
                }
                Some(_) => Held((word.0 + claim.retry_amount()) | QUEUED),
            };
            // Under the lock, `QUEUED` stays set, and so whoever frees a slot will serve the line.
            if new.0 == word.0 || self.counts.commit(claim, word, new) {
                return Ok(new.is_queued().then(|| {
                    pending.add();
                    let place = Place { claim, deadline, in_line: true, waker: None, thread: 0 };
                    self.line(claim.resource).join(place)
                }));
            }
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
            self.empty_gates_and_lines().into_iter().for_each(wake);
        }
    }

    /// Gives the wakers of the thread that forked. Those of the others are leaked, since they may
    /// need a lock that nobody is left to release.
    #[cold]
    fn empty_gates_and_lines(&self) -> Vec<Waker> {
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
        self.gates.iter().for_each(|gate| gate.word.store(0, Ordering::Relaxed));
        self.process.store(fork::generation(), Ordering::Release);
        survivors
    }
}

impl Limits {
    #[inline(always)]
    fn with_queues<T>(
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

    /// For a caller with a queue of its own. It locks, as ours count on being alone at this gate.
    #[cold]
    pub(super) fn take_pending(&self, claim: Claim) -> Result<(), Resource> {
        self.with_queues(claim.priority, |queues| queues.counts.take(claim))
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
        let patience = counts.pending_timeout.load(Ordering::Relaxed);
        let patience = timeout.map_or(patience, |own| millis(own).min(patience));
        if !QUEUEING.contains(&lacking)
            || patience == 0
            || counts.gate(Resource::Pending).ceiling() == 0
        {
            return Err(counts.overflow(lacking));
        }
        let deadline = self.0.clock.now() + patience;
        let position = self.with_queues(priority, |queues| queues.join(claim, deadline));
        let waiter = |position| Waiter { limits: self, claim, position: Some(position) };
        Ok(position.map_err(|resource| counts.overflow(resource))?.map(waiter))
    }
}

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

impl Waiter<&Limits> {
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
                    return (Progress::Pending(clock.nap(Duration::from_millis(left))), None);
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
