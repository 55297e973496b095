//! One breaker's part in its fleet, in this process.
//!
//! The breaker's word mirrors the ledger's view, in local time, and is written only under the
//! replica's lock. That lock is never held across I/O or a listener, and comes before the hub's.

mod turn;
mod waiter;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use waiter::Waiter;

use once_cell::race::OnceBox;

use self::waiter::Seat;
use super::StoreError;
use super::hub::{Hub, Need};
use super::ledger::{Ledger, Moment};
use super::process;
use super::signals::Signals;
use super::time::{Micros, Offset};
use crate::platform::{Clock, Lock, Locked};
use crate::rules::machine::{self, Admission, Circuit, Command, Deadline, Role, Step, Verdict};
use crate::scope::Member;
use crate::settings::Policy;
use crate::storage::word::{Applied, Word};
use crate::vocabulary::{Cause, Millis, Reason, Snapshot, State};

/// What the fleet says to a caller.
#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Admit(Role),
    /// This circuit refuses, for this reason.
    Reject(Circuit, Reason),
    /// The store is next tried after this long.
    Unavailable(Millis),
    /// The store must be asked: for fresh state, or else for a lease on this circuit.
    Ask(Option<Circuit>),
}

pub(crate) struct Replica {
    pub(super) name: Box<str>,
    pub(super) signals: Arc<Signals>,
    hub: Arc<Hub>,
    core: OnceBox<Weak<dyn Member>>,
    /// It has news or a spare lease, so it is swept even if nobody calls.
    owes_store: AtomicBool,
    /// Local times before which this one record is not read, or not written, again.
    read_retry_at: AtomicU64,
    write_retry_at: AtomicU64,
    /// It has lost a race, and writes no mere outcomes before this local time.
    yields_until: AtomicU64,
    inner: Lock<Inner>,
}

/// A lease that no caller has taken yet.
struct Spare {
    end: Deadline,
    granted_at: Millis,
}

struct Inner {
    ledger: Ledger,
    /// The breaker's, as last seen. The last flush outlives the breaker.
    policy: Policy,
    offset: Offset,
    /// How many of the signals' successes the ledger has.
    successes_taken: u64,
    /// The period that the word shows.
    shown: Option<Micros>,
    events: Vec<Applied>,
    spares: Vec<Spare>,
    /// A caller who would not wait wanted a lease.
    lease_wanted: bool,
    seats: BTreeMap<u64, Seat>,
    seats_given: u64,
    scheduled: Option<Need>,
    in_turn: bool,
    /// The last write lost a race, or its reply.
    retry_now: bool,
    reply_lost: bool,
    /// Rises with each race lost, and falls with each won.
    contention: u32,
    error: Option<StoreError>,
    /// The error is new, and not in the log yet.
    unlogged: bool,
    departed: bool,
    /// A drop or the exit has asked for a turn that has not begun.
    last_turn_owed: bool,
}

/// A replica under its lock, with its breaker if that still lives.
struct Held<'a> {
    replica: &'a Arc<Replica>,
    inner: Locked<'a, Inner>,
    /// Dropped after the guard, since the breaker's own drop takes the lock.
    core: Option<Arc<dyn Member>>,
}

impl Replica {
    pub(super) fn new(name: &str, hub: Arc<Hub>, signals: Arc<Signals>) -> Arc<Self> {
        let inner = Inner {
            ledger: Ledger::new(process::new_writer()),
            policy: Policy::default(),
            offset: Offset::default(),
            successes_taken: signals.successes().0,
            shown: None,
            events: Vec::new(),
            spares: Vec::new(),
            lease_wanted: false,
            seats: BTreeMap::new(),
            seats_given: 0,
            scheduled: None,
            in_turn: false,
            retry_now: false,
            reply_lost: false,
            contention: 0,
            error: None,
            unlogged: false,
            departed: false,
            last_turn_owed: false,
        };
        let (core, owes_store, read_retry_at, write_retry_at, yields_until) = Default::default();
        let (name, inner) = (name.into(), Lock::new(inner));
        Arc::new(Self {
            name,
            signals,
            hub,
            core,
            owes_store,
            read_retry_at,
            write_retry_at,
            yields_until,
            inner,
        })
    }

    pub(super) fn attach(self: &Arc<Self>, core: Weak<dyn Member>) {
        let _ = self.core.set(Box::new(core));
        self.hub.join(self);
    }

    /// A replica of the same breaker for a forked child. It takes none of this one's locks.
    pub(super) fn for_child(&self) -> Arc<Self> {
        let child = Self::new(&self.name, process::hub_like(&self.hub), self.signals.clone());
        self.core.get().into_iter().for_each(|core| child.attach(core.clone()));
        child
    }

    fn clock(&self) -> &Clock {
        &self.hub.source.clock
    }

    fn hold(self: &Arc<Self>) -> Held<'_> {
        let core = self.core.get().and_then(Weak::upgrade);
        let mut inner = self.inner.lock();
        if let Some(core) = &core {
            inner.policy = core.policy();
        }
        Held { replica: self, inner, core }
    }

    /// Whether a sweep should read it.
    pub(super) fn is_busy(&self, now: Millis, idle_after: Millis) -> bool {
        now < self.signals.used_at.load(Relaxed) + idle_after || self.owes_store()
    }

    pub(super) fn owes_store(&self) -> bool {
        self.owes_store.load(Relaxed)
    }

    pub(super) fn yields_until(&self) -> Millis {
        self.yields_until.load(Relaxed)
    }

    pub(super) fn activate(self: &Arc<Self>) {
        self.hub.schedule(self, Need::Routine);
    }

    fn retry_at(&self, own: &AtomicU64) -> Millis {
        own.load(Relaxed).max(self.hub.down_until.load(Relaxed))
    }

    /// How long it is until the store is next read, if it is being left alone.
    pub(crate) fn down_for(&self) -> Option<Millis> {
        self.retry_at(&self.read_retry_at).checked_sub(self.clock().now()).filter(|left| *left > 0)
    }

    /// Decides on a call. From a fresh snapshot it takes a lock only to hand out a lease.
    pub(crate) fn answer(self: &Arc<Self>, core: &dyn Member) -> Answer {
        let (fresh_until, circuit) = (self.signals.fresh_until(), core.circuit());
        let now = self.clock().now();
        let unless_down = |retry_at: &AtomicU64, answer| {
            let retry_at = self.retry_at(retry_at);
            if now < retry_at { Answer::Unavailable(retry_at - now) } else { answer }
        };
        if fresh_until <= now {
            return unless_down(&self.read_retry_at, Answer::Ask(None));
        }
        if circuit.stored_state() == State::HalfOpen
            && self.signals.spare_leases.load(Relaxed) > 0
            && let Some(role) = self.hold().take_lease()
        {
            return Answer::Admit(role);
        }
        match machine::admit(circuit, &core.policy(), now).1 {
            Admission::Admit(Role::Probe(..)) => {
                unless_down(&self.write_retry_at, Answer::Ask(Some(circuit)))
            }
            Admission::Admit(role) => Answer::Admit(role),
            Admission::Reject(reason) => Answer::Reject(circuit, reason),
        }
    }

    /// Asks for fresh state, and perhaps a lease, for a caller who will not wait. Gives the time
    /// after which the answer should be here.
    pub(crate) fn ask_in_background(self: &Arc<Self>, lease: bool) -> Millis {
        let mut held = self.hold();
        held.inner.lease_wanted |= lease;
        // During an outage the sweep does the asking.
        let resting = self.clock().now() < self.retry_at(&self.read_retry_at);
        held.schedule(if resting { Need::Routine } else { Need::Now });
        drop(held);
        self.hub.ensure_worker();
        self.hub.source.refresh_period().min(crate::vocabulary::millis(self.hub.source.timeout))
    }

    /// Adds a call's outcome, and gives the events that the caller now owes.
    pub(crate) fn record(self: &Arc<Self>, role: Role, verdict: Verdict) -> Vec<Applied> {
        let mut held = self.hold();
        let Some(circuit) = held.core.as_ref().map(|core| core.circuit()) else {
            return Vec::new();
        };
        held.take_successes();
        let fresh = self.signals.is_fresh(self.clock());
        let cause = match role {
            Role::Closed(_) if circuit.counts_closed(role) => {
                if verdict == Verdict::Success {
                    self.signals.success_times.note(self.clock().micros());
                }
                held.with_ledger(|ledger, moment| ledger.add_outcome(verdict, fresh, moment))
            }
            Role::Probe(epoch, lease_end)
                if epoch == circuit.epoch && circuit.stored_state() == State::HalfOpen =>
            {
                held.with_ledger(|ledger, moment| ledger.end_probe(lease_end, verdict, moment))
            }
            _ => return Vec::new(),
        };
        held.show(cause);
        self.signals.used_at.fetch_max(self.clock().now(), Relaxed);
        let need = held.need();
        held.schedule(need);
        std::mem::take(&mut held.inner.events)
    }

    /// Fires the events that are owed.
    pub(super) fn announce(&self) {
        let events = std::mem::take(&mut self.inner.lock().events);
        self.fire(events);
    }

    fn fire(&self, events: Vec<Applied>) {
        if let Some(core) = self.core.get().and_then(Weak::upgrade) {
            events.into_iter().for_each(|event| core.announce(event));
        }
    }

    #[cfg(test)]
    pub(super) fn period(&self) -> Micros {
        self.inner.lock().ledger.view().circuit.since
    }

    #[cfg(test)]
    pub(super) fn has_step(&self) -> bool {
        self.inner.lock().ledger.has_urgent_news()
    }

    /// Why the latest request for this circuit failed, if it did.
    pub(crate) fn error(&self) -> Option<StoreError> {
        let own = self.inner.lock().error.clone();
        own.or_else(|| self.hub.outage())
    }

    /// Fills in what only the fleet knows.
    pub(crate) fn describe(self: &Arc<Self>, mut snapshot: Snapshot) -> Snapshot {
        let mut held = self.hold();
        held.take_successes();
        (snapshot.window_calls, snapshot.window_failures) = held.with_ledger(|ledger, moment| {
            ledger.view().outcomes.contents(moment.policy.window(), moment.now)
        });
        let sent = self.signals.fresh_until().checked_sub(self.hub.source.max_staleness);
        let age = |sent| Duration::from_millis(self.clock().now().saturating_sub(sent));
        snapshot.snapshot_age = sent.map(age);
        snapshot.store_errors = self.signals.store_errors.load(Relaxed);
        snapshot
    }

    /// The breaker is gone. The worker makes one try at what is unwritten.
    pub(super) fn depart(self: &Arc<Self>, wait: bool) {
        self.inner.lock().departed = true;
        match self.last_flush() {
            Some(flush) if wait => drop(flush.finish_last_flush()),
            Some(_) => {}
            None => self.hub.leave(self),
        }
    }
}

impl Held<'_> {
    fn with_ledger<T>(&mut self, work: impl FnOnce(&mut Ledger, Moment<'_>) -> T) -> T {
        let (Inner { ledger, policy, offset, .. }, clock) =
            (&mut *self.inner, self.replica.clock());
        let random = if policy.jitter() > 0.0 { clock.random() } else { 0.0 };
        work(ledger, Moment { policy, now: offset.fleet(clock.micros()), random })
    }

    /// Moves the successes that callers have only counted into the ledger.
    fn take_successes(&mut self) {
        let (total, stamp) = self.replica.signals.successes();
        let count = total - std::mem::replace(&mut self.inner.successes_taken, total);
        if count > 0 {
            let at = self.inner.offset.fleet(stamp);
            self.with_ledger(|ledger, moment| ledger.add_quiet_successes(count, at, moment));
        }
    }

    /// Puts the view in the breaker's word, and notes the event if the state has changed.
    fn show(&mut self, cause: Option<Cause>) {
        let judges = self.with_ledger(|ledger, moment| ledger.success_could_trip(moment));
        self.replica.signals.judges_successes.store(judges, Relaxed);
        let inner = &mut *self.inner;
        let view = inner.ledger.view();
        let same_period = inner.shown.replace(view.circuit.since) == Some(view.circuit.since);
        if !same_period {
            inner.spares.clear();
        }
        if let Some(core) = &self.core {
            let (from, now) = (core.circuit(), self.replica.clock().now());
            let left = (inner.offset.local(view.circuit.until) / 1000).saturating_sub(now);
            let next = Circuit {
                epoch: if same_period { from.epoch } else { next_epoch(from) },
                ..view.circuit.circuit_for(view.outcomes.streak(), now, left)
            };
            // Before the word, so that no caller finds the slots taken and misses its lease.
            self.replica.signals.spare_leases.store(inner.spares.len() as u32, Relaxed);
            core.word().store(Word::pack(next).0, Release);
            if next.stored_state() != from.stored_state() {
                let step = Step { next, cause: cause.or(Some(Cause::Peer)) };
                inner.events.push(Applied { from, step });
            }
        }
    }

    fn take_lease(&mut self) -> Option<Role> {
        let epoch = self.core.as_ref()?.circuit().epoch;
        let now = self.with_ledger(|_, moment| moment.now) / 1000;
        self.inner.spares.retain(|spare| spare.end.left(now) > 0);
        let spare = self.inner.spares.pop();
        self.replica.signals.spare_leases.store(self.inner.spares.len() as u32, Relaxed);
        spare.map(|spare| Role::Probe(epoch, spare.end))
    }

    /// Frees the slots of the leases that have lain unused since `granted_by`.
    fn give_back_leases(&mut self, granted_by: Millis) {
        while let Some(spare) = self.inner.spares.pop_if(|spare| spare.granted_at <= granted_by) {
            self.with_ledger(|ledger, moment| {
                ledger.end_probe(spare.end, Verdict::Neutral, moment)
            });
            self.show(None);
        }
    }

    /// How soon the backlog should be written.
    fn need(&mut self) -> Need {
        let period = self.replica.hub.source.refresh_period() * 1000;
        let news = self.with_ledger(|ledger, moment| match ledger.has_news(false, moment) {
            false => None,
            true if ledger.has_urgent_news() => Some(Need::Now),
            true if ledger.written_at() + period <= moment.now => Some(Need::Soon),
            true => Some(Need::Routine),
        });
        self.replica.owes_store.store(news.is_some() || !self.inner.spares.is_empty(), Relaxed);
        let may_write = self.replica.write_retry_at.load(Relaxed) <= self.replica.clock().now();
        news.filter(|_| may_write).unwrap_or(Need::Routine)
    }

    /// A turn that is under way looks again when it ends.
    fn schedule(&mut self, need: Need) {
        if !self.inner.in_turn && self.inner.scheduled < Some(need) {
            self.inner.scheduled = Some(need).filter(|need| *need != Need::Routine);
            self.replica.hub.schedule(self.replica, need);
        }
    }
}

/// The epoch that makes every permit of `circuit` late.
fn next_epoch(circuit: Circuit) -> machine::Epoch {
    machine::command(circuit, Command::Reset).next.epoch
}
