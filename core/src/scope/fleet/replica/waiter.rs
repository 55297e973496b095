//! Callers who wait for a replica's turn: to be admitted, to flush, or with a command.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Answer, Replica};
use crate::platform::wait::Progress;
use crate::rules::machine::Command;
use crate::scope::Member;
use crate::scope::fleet::hub::Need;
use crate::scope::fleet::{StoreError, StoreErrorKind, process};
use crate::vocabulary::Millis;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Want {
    Admission,
    /// Fresh state, but no lease.
    Reading,
    Flush,
    Command(Command),
}

impl Want {
    pub fn is_order(self) -> bool {
        matches!(self, Self::Flush | Self::Command(_))
    }
}

/// A waiter as the worker sees it.
pub(super) struct Seat {
    pub want: Want,
    pub waker: Option<Waker>,
    /// A turn has begun since it came.
    pub served: bool,
    pub result: Option<Result<(), StoreError>>,
}

impl Seat {
    pub fn is_waiting_for(&self, want: Want) -> bool {
        self.want == want && self.result.is_none()
    }
}

/// A wait for the store. It is bounded in real time, whatever the breaker's clock.
pub(crate) struct Waiter {
    replica: Arc<Replica>,
    seat: u64,
    deadline: Instant,
    /// The caller's own deadline.
    limit: Option<Instant>,
    renewed: bool,
    /// When the snapshot that it found expires. Any reading moves that.
    found_fresh_until: Millis,
    generation: u32,
}

impl Replica {
    /// Starts a caller's wait, of `store_timeout` or until its own `deadline`.
    pub(crate) fn wait(self: &Arc<Self>, deadline: Option<Instant>) -> Waiter {
        let mut waiter = self.seat(Want::Admission);
        waiter.limit = deadline;
        waiter
    }

    /// Starts a refresh for a caller who is in the pending queue.
    pub(crate) fn watch(self: &Arc<Self>) -> Waiter {
        self.seat(Want::Reading)
    }

    /// Writes the backlog and reads the record, with a command or without. It blocks.
    pub(crate) fn order(self: &Arc<Self>, command: Option<Command>) -> Result<(), StoreError> {
        let waiter = self.begin_order(command);
        let result = waiter.block();
        waiter.leave();
        result
    }

    pub(in crate::scope::fleet) fn begin_order(
        self: &Arc<Self>,
        command: Option<Command>,
    ) -> Waiter {
        self.seat(command.map_or(Want::Flush, Want::Command))
    }

    /// Starts the flush of a drop or of the exit, if there is anything to write.
    pub(in crate::scope::fleet) fn last_flush(self: &Arc<Self>) -> Option<Waiter> {
        let mut held = self.hold();
        held.take_successes();
        held.give_back_leases(Millis::MAX);
        let news = held.with_ledger(|ledger, moment| ledger.has_news(true, moment));
        let needed = news || (held.inner.in_turn && held.inner.lease_wanted);
        held.inner.last_turn_owed |= needed;
        drop(held);
        let mut flush = needed.then(|| self.seat(Want::Flush))?;
        // Decided here, so that flushes which begin together are all waited for, even if one fails.
        flush.limit = (!self.hub.is_patient()).then(Instant::now);
        Some(flush)
    }

    fn seat(self: &Arc<Self>, want: Want) -> Waiter {
        let mut held = self.hold();
        held.inner.seats_given += 1;
        let seat = held.inner.seats_given;
        held.inner.seats.insert(seat, Seat { want, waker: None, served: false, result: None });
        held.schedule(Need::Now);
        let (deadline, found_fresh_until) =
            (Instant::now() + self.hub.source.timeout, self.signals.fresh_until());
        drop(held);
        self.hub.ensure_worker();
        Waiter {
            replica: self.clone(),
            seat,
            deadline,
            limit: None,
            renewed: false,
            found_fresh_until,
            generation: crate::platform::fork::generation(),
        }
    }
}

impl Waiter {
    /// The answer to a caller who waits for admission. It is never [`Answer::Ask`].
    pub fn poll_admission(&mut self, core: &dyn Member, waker: &Waker) -> Progress<Answer> {
        if self.generation != crate::platform::fork::generation() {
            return Progress::Done(Answer::Unavailable(1));
        }
        self.renew_if_frozen();
        let replica = &self.replica;
        // First, so that a turn which ends after the answer below still wakes the caller.
        let failed = self.result(waker).is_some();
        let left = self.left();
        let answer = match replica.answer(core) {
            Answer::Ask(None) if left.is_zero() && self.store_was_silent() => {
                Answer::Unavailable(self.blame_store())
            }
            Answer::Ask(_) if failed || left.is_zero() => {
                Answer::Unavailable(replica.ask_in_background(false))
            }
            Answer::Ask(_) => return self.ask_again(left),
            answer => answer,
        };
        self.leave();
        Progress::Done(answer)
    }

    /// Done once the snapshot is fresh, or the store has had its chance.
    pub fn poll_reading(&self, waker: &Waker) -> Progress<()> {
        if self.generation == crate::platform::fork::generation() {
            let (failed, left) = (self.result(waker).is_some(), self.left());
            if !(failed || left.is_zero() || self.replica.signals.is_fresh(self.replica.clock())) {
                return self.ask_again(left);
            }
            self.leave();
        }
        Progress::Done(())
    }

    fn ask_again<T>(&self, left: Duration) -> Progress<T> {
        let mut held = self.replica.hold();
        // If the waker is gone, a turn has ended since the caller looked, and may have served it.
        if held.inner.seats.get(&self.seat).is_some_and(|seat| seat.waker.is_some()) {
            held.schedule(Need::Now);
        }
        Progress::Pending(left)
    }

    fn left(&self) -> Duration {
        let end = self.limit.map_or(self.deadline, |limit| limit.min(self.deadline));
        end.saturating_duration_since(Instant::now())
    }

    /// A caller who looks long after its deadline was not running, and has not had its wait.
    fn renew_if_frozen(&mut self) {
        let (now, timeout) = (Instant::now(), self.replica.hub.source.timeout);
        if !self.renewed && now > self.deadline + timeout / 4 {
            (self.deadline, self.renewed) = (now + timeout, true);
            if let Some(seat) = self.replica.inner.lock().seats.get_mut(&self.seat) {
                seat.result = None;
            }
        }
    }

    /// Whether all of `store_timeout` has passed with no reading.
    fn store_was_silent(&self) -> bool {
        self.deadline <= Instant::now()
            && self.replica.signals.fresh_until() == self.found_fresh_until
    }

    /// Gives up the seat, and fires the events that were left for whoever was waiting.
    fn leave(&self) {
        let mut inner = self.replica.inner.lock();
        let (_seat, events) = (inner.seats.remove(&self.seat), std::mem::take(&mut inner.events));
        drop(inner);
        self.replica.fire(events);
    }

    /// Spares later callers the wait, even if the worker is stuck where no timeout reaches, as in
    /// a name lookup. The next reading lifts it.
    fn blame_store(&self) -> Millis {
        let (replica, mut inner) = (&self.replica, self.replica.inner.lock());
        if !replica.signals.is_fresh(replica.clock()) {
            replica.read_retry_at.store(replica.retry_time(), Ordering::Relaxed);
            inner.error.get_or_insert_with(|| self.timed_out());
        }
        replica.hub.source.retry_delay
    }

    fn timed_out(&self) -> StoreError {
        let timeout = self.replica.hub.source.timeout;
        let message = format_args!("the store did not answer within {timeout:?}");
        StoreError::new(StoreErrorKind::Unreachable, message).of_circuit(&self.replica.name)
    }

    pub(in crate::scope::fleet) fn result(&self, waker: &Waker) -> Option<Result<(), StoreError>> {
        // Wakers are the caller's code, so they are cloned and dropped outside the lock.
        let mut waker = Some(waker.clone());
        let mut inner = self.replica.inner.lock();
        let seat = inner.seats.get_mut(&self.seat)?;
        std::mem::swap(&mut seat.waker, &mut waker);
        seat.result.clone()
    }

    /// It does not park, which needs thread-locals that are gone once the exit has begun.
    fn block(&self) -> Result<(), StoreError> {
        let bell = Arc::new(Bell::default());
        let waker = Waker::from(bell.clone());
        loop {
            if let Some(result) = self.result(&waker) {
                return result;
            }
            let left = self.left();
            if left.is_zero() || process::is_worker() {
                return Err(self.timed_out());
            }
            bell.wait(left);
        }
    }

    /// Waits for the flush of a drop or of the exit.
    pub(in crate::scope::fleet) fn finish_last_flush(self) -> Result<(), StoreError> {
        self.block().inspect_err(|_| {
            if self.limit.is_none() {
                self.replica.hub.lose_patience();
            }
        })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.generation == crate::platform::fork::generation() {
            let mut held = self.replica.hold();
            let seat = held.inner.seats.remove(&self.seat);
            // The end of a turn finds someone to fire the events that were left for this caller.
            if seat.is_some() && !held.inner.events.is_empty() {
                held.schedule(Need::Now);
            }
            drop(held);
        }
    }
}

#[derive(Default)]
struct Bell {
    rung: Mutex<bool>,
    ring: Condvar,
}

impl Bell {
    fn rung(&self) -> MutexGuard<'_, bool> {
        self.rung.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, at_most: Duration) {
        let woken = self.ring.wait_timeout_while(self.rung(), at_most, |rung| !*rung);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl std::task::Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.rung() = true;
        self.ring.notify_one();
    }
}
