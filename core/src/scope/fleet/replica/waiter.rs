//! Callers who wait for a replica's turn: to be admitted, to flush, or with a command.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::Replica;
use crate::platform::fork;
use crate::platform::wait::Progress;
use crate::rules::machine::Command;
use crate::scope::fleet::time::Micros;
use crate::scope::fleet::{StoreError, process};
use crate::scope::{Answer, Member};
use crate::vocabulary::{LabelSource, Millis};

/// An order waits for this many times `store_timeout` in all, while the store keeps answering.
const LONGEST_ORDER: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Admission,
    /// Fresh state, but no lease.
    Reading,
    Flush,
    Command(Command),
}

impl Want {
    pub(super) fn is_order(self) -> bool {
        matches!(self, Self::Flush | Self::Command(_))
    }
}

/// A waiter as the worker sees it.
pub(super) struct Request {
    pub want: Want,
    pub waker: Option<Waker>,
    /// A turn has begun since it came.
    pub served: bool,
    pub result: Option<Result<(), StoreError>>,
}

/// A wait for the store. It is bounded in real time, whatever the breaker's clock. A forked child
/// may only drop it.
pub(crate) struct Waiter {
    replica: Arc<Replica>,
    number: u64,
    started: Instant,
    /// The caller's own deadline.
    limit: Option<Instant>,
    renewed: bool,
    /// When the snapshot that it found expires. Any reading moves that.
    found_fresh_until: Millis,
    generation: u32,
}

impl Replica {
    /// Starts a wait of `store_timeout`, or of `at_most` if that is less.
    pub(crate) fn wait(self: &Arc<Self>, want: Want, at_most: Option<Duration>) -> Waiter {
        let (mut inner, started) = (self.inner.lock(), Instant::now());
        inner.requests_made += 1;
        let (number, found_fresh_until) = (inner.requests_made, self.signals.fresh_until());
        inner.requests.insert(number, Request { want, waker: None, served: false, result: None });
        self.schedule(&mut inner, want != Want::Reading);
        drop(inner);
        self.hub.ensure_worker();
        let limit = at_most.and_then(|timeout| started.checked_add(timeout));
        let (replica, generation) = (self.clone(), fork::generation());
        Waiter { replica, number, started, limit, renewed: false, found_fresh_until, generation }
    }

    /// Writes the backlog and reads the record, with a command or without. It blocks.
    pub(crate) fn order(self: &Arc<Self>, command: Option<Command>) -> Result<(), StoreError> {
        let waiter = self.wait(command.map_or(Want::Flush, Want::Command), None);
        // A worker's first answer comes after the connection and the credentials.
        let result = waiter.block(waiter.started + LONGEST_ORDER * self.hub.source.timeout);
        waiter.leave();
        result
    }

    /// Starts the flush of a drop or of the exit, if there is anything to write.
    pub(in crate::scope::fleet) fn last_flush(self: &Arc<Self>) -> Option<Waiter> {
        let needed = self.act(|inner, moment| {
            inner.protocol.give_back_leases(Micros::MAX, moment);
            let needed = inner.protocol.has_news(moment) || (inner.in_turn && inner.lease_wanted);
            inner.turn_owed |= needed;
            needed
        });
        // Decided here, so that flushes which begin together are all waited for, even if one fails.
        needed.then(|| self.wait(Want::Flush, (!self.hub.is_patient()).then_some(Duration::ZERO)))
    }
}

impl Waiter {
    /// The answer to a caller who waits for admission.
    pub fn poll_answer(&mut self, member: &dyn Member, waker: &Waker) -> Progress<Answer> {
        self.renew_if_frozen();
        let replica = &self.replica;
        // First, so that a turn which ends after the answer below still wakes the caller.
        let (failed, left) = (self.result(waker).is_some(), self.left(self.started));
        let waits = !failed && !left.is_zero();
        let silent = replica.signals.fresh_until() == self.found_fresh_until;
        if silent && self.started.elapsed() >= replica.hub.source.timeout {
            // Spares later callers the wait. The next reading lifts it.
            replica.read_retry_at.store(replica.retry_time(), Relaxed);
        }
        let answer = match replica.answer(member, waits) {
            Ok(answer) => answer,
            Err(_) if waits => return self.ask_again(left),
            Err(lack) => replica.ask_for_next_caller(member, lack),
        };
        self.leave();
        Progress::Done(answer)
    }

    /// Done once the snapshot is fresh, or the store has had its chance.
    pub fn poll_fresh(&self, waker: &Waker) -> Progress<()> {
        let (failed, left) = (self.result(waker).is_some(), self.left(self.started));
        let replica = &self.replica;
        let known = replica.signals.is_fresh(replica.clock()) || replica.down_for().is_some();
        if !(known || failed || left.is_zero()) {
            return self.ask_again(left);
        }
        self.leave();
        Progress::Done(())
    }

    fn ask_again<T>(&self, left: Duration) -> Progress<T> {
        let mut inner = self.replica.inner.lock();
        // If the waker is gone, a turn has ended since the caller looked, and may have served it.
        if inner.requests.get(&self.number).is_some_and(|request| request.waker.is_some()) {
            self.replica.schedule(&mut inner, true);
        }
        Progress::Pending(left)
    }

    /// What is left of a `store_timeout` that runs `from` then.
    fn left(&self, from: Instant) -> Duration {
        let end = from + self.replica.hub.source.timeout;
        self.limit.map_or(end, |limit| limit.min(end)).saturating_duration_since(Instant::now())
    }

    /// A caller who looks long after its deadline was not running, and has not had its wait.
    fn renew_if_frozen(&mut self) {
        if !self.renewed && self.started.elapsed() > self.replica.hub.source.timeout * 5 / 4 {
            (self.started, self.renewed) = (Instant::now(), true);
            if let Some(request) = self.replica.inner.lock().requests.get_mut(&self.number) {
                request.result = None;
            }
        }
    }

    /// Withdraws the request, and fires the events that were left for whoever was waiting.
    fn leave(&self) {
        let _request = self.replica.inner.lock().requests.remove(&self.number);
        self.replica.announce(&LabelSource::None);
    }

    pub(in crate::scope::fleet) fn result(&self, waker: &Waker) -> Option<Result<(), StoreError>> {
        // Wakers are the caller's code, so they are cloned and dropped outside the lock.
        let mut waker = Some(waker.clone());
        let mut inner = self.replica.inner.lock();
        let request = inner.requests.get_mut(&self.number)?;
        std::mem::swap(&mut request.waker, &mut waker);
        request.result.clone()
    }

    /// Waits until the store has been silent for `store_timeout`, which before its first answer
    /// counts from `cold`. It does not park, since thread-locals are gone once the exit has begun.
    fn block(&self, cold: Instant) -> Result<(), StoreError> {
        let (bell, hub) = (Arc::new(Bell::default()), &self.replica.hub);
        let waker = Waker::from(bell.clone());
        let latest = self.started + (LONGEST_ORDER - 1) * hub.source.timeout;
        loop {
            if let Some(result) = self.result(&waker) {
                return result;
            }
            let left = self.left(hub.answered_at().unwrap_or(cold).clamp(self.started, latest));
            if left.is_zero() || process::is_worker() {
                return Err(self.replica.timed_out());
            }
            let rung = bell.0.lock().unwrap_or_else(PoisonError::into_inner);
            let woken = bell.1.wait_timeout_while(rung, left, |rung| !*rung);
            *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
        }
    }

    /// Waits for the flush of a drop or of the exit.
    pub(in crate::scope::fleet) fn finish_last_flush(self) -> Result<(), StoreError> {
        let result = self.block(self.started);
        if result.is_err() && self.limit.is_none() {
            self.replica.hub.lose_patience();
        }
        result
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            let mut inner = self.replica.inner.lock();
            let request = inner.requests.remove(&self.number);
            // The end of a turn finds someone to fire the events that were left for this caller.
            if request.is_some() && !inner.protocol.events.is_empty() {
                self.replica.schedule(&mut inner, true);
            }
            drop(inner);
        }
    }
}

#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.1.notify_one();
    }
}
