//! One breaker's part in its fleet, in this process: the protocol, under a lock.
//!
//! The breaker's word is written only under that lock, which is never held across I/O or foreign
//! code, and comes before the hub's.

mod turn;
mod waiter;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use once_cell::race::OnceBox;
pub(crate) use waiter::{Waiter, Want};

use self::waiter::Request;
use super::hub::Hub;
use super::link::Signals;
use super::protocol::{Counts, Event, MEMORY, Moment, Protocol};
use super::time::Offset;
use super::{StoreError, StoreErrorKind, process};
use crate::platform::{Clock, Lock, contain};
use crate::rules::machine::{self, Admission, Report, Role};
use crate::scope::{Answer, Member};
use crate::settings::{Policy, ScopeKeys};
use crate::storage::word::Word;
use crate::vocabulary::{LabelSource, Millis, Reason, Refusal, Snapshot, State, millis};

/// What the store must give before a caller can be answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lack {
    State,
    Lease,
}

pub(crate) struct Replica {
    /// The circuit's.
    pub(super) name: Box<str>,
    pub(super) signals: Arc<Signals>,
    keys: ScopeKeys,
    hub: Arc<Hub>,
    member: OnceBox<Weak<dyn Member>>,
    /// Local times before which no caller waits for a read, or a write, of this one record.
    read_retry_at: AtomicU64,
    write_retry_at: AtomicU64,
    inner: Lock<Inner>,
}

#[derive(Default)]
struct Inner {
    protocol: Protocol,
    /// The breaker's policy, streak threshold and tallies, which the last flush outlives.
    last_seen: (Policy, Option<u32>, Counts),
    offset: Offset,
    /// A caller who has left wanted a lease.
    lease_wanted: bool,
    requests: BTreeMap<u64, Request>,
    requests_made: u64,
    /// It is queued for a turn, or is having one.
    queued: bool,
    in_turn: bool,
    /// Another turn must follow at once.
    turn_owed: bool,
    reply_lost: bool,
    /// Rises with each race lost, and falls with each won. Outcomes wait until the local time.
    contention: (u32, Millis),
    error: Option<StoreError>,
    departed: bool,
}

impl Replica {
    pub(super) fn new(
        name: &str,
        keys: &ScopeKeys,
        hub: Arc<Hub>,
        signals: Arc<Signals>,
    ) -> Arc<Self> {
        let protocol = Protocol::new(keys.replica.clone().unwrap_or_else(process::default_name));
        let offset = Offset::of_wall(&hub.source.clock);
        let inner = Lock::new(Inner { protocol, offset, ..Inner::default() });
        let (name, keys) = (name.into(), keys.clone());
        let (member, read_retry_at, write_retry_at) = Default::default();
        Arc::new(Self { name, signals, keys, hub, member, read_retry_at, write_retry_at, inner })
    }

    pub(super) fn attach(self: &Arc<Self>, member: Weak<dyn Member>) {
        let _ = self.member.set(Box::new(member));
        self.hub.join(self);
    }

    /// A replica of the same breaker for a forked child.
    pub(super) fn for_child(self: &Arc<Self>) -> Arc<Self> {
        let hub = process::hub_like(&self.hub);
        let child = Self::new(&self.name, &self.keys, hub, self.signals.clone());
        self.act(|parent, _| child.inner.lock().protocol.inherit(&parent.protocol));
        self.member.get().inspect(|member| child.attach(Weak::clone(member)));
        child.act(|_, _| ());
        child
    }

    fn clock(&self) -> &Clock {
        &self.hub.source.clock
    }

    /// Brings the protocol up to date, runs `work` under the lock, and shows callers the result.
    fn act<T>(&self, work: impl FnOnce(&mut Inner, Moment<'_>) -> T) -> T {
        let member = self.member.get().and_then(Weak::upgrade);
        let mut inner = self.inner.lock();
        if let Some(member) = &member {
            inner.last_seen = (member.policy(), member.streak_that_opens(), member.totals().into());
        }
        let (policy, streak_limit, counts) = inner.last_seen.clone();
        let dated = Some(self.signals.dated_success.load(Relaxed)).filter(|at| *at > 0);
        let (local, max_staleness) = (self.clock().micros(), self.hub.source.max_staleness * 1000);
        let (now, clock_doubt, unique) =
            (inner.offset.fleet(local), inner.offset.doubt, process::unique);
        let moment = Moment {
            policy: &policy,
            streak_limit,
            max_staleness,
            now,
            local,
            clock_doubt,
            unique,
        };
        inner.protocol.observe(counts, dated, moment);
        let result = work(&mut inner, moment);

        let protocol = &mut inner.protocol;
        // Before the word, so that no caller finds the slots taken and misses its lease.
        self.signals.set_wants_caller(protocol.wants_caller());
        if let Some(member) = &member {
            // Release: as for `Word::load`.
            member.word().store(Word::pack(protocol.circuit).0, Release);
        }
        let was_reset = std::mem::take(&mut protocol.was_reset);
        let owes = protocol.has_news(moment) || protocol.guards_force() || inner.error.is_some();
        self.signals.owes_store.store(owes, Relaxed);
        drop(inner);
        // Forgetting logs and wakes callers. This may also be the breaker's last handle, which takes
        // the lock and drops the listeners.
        contain(|| member.into_iter().filter(|_| was_reset).for_each(|member| member.forget()));
        result
    }

    /// Asks for a turn: at once, or at the next sweep. One that is under way looks again at its end.
    fn schedule(self: &Arc<Self>, inner: &mut Inner, urgent: bool) {
        if !inner.in_turn && !inner.queued {
            inner.queued = urgent;
            self.hub.schedule(self, urgent);
        }
    }

    fn wait_before(&self, retry_at: &AtomicU64) -> Option<Millis> {
        let retry_at = retry_at.load(Relaxed).max(self.hub.down_until.load(Relaxed));
        retry_at.checked_sub(self.clock().now()).filter(|left| *left > 0)
    }

    /// How long it is until the store is next read, if it is being left alone.
    pub(super) fn down_for(&self) -> Option<Millis> {
        self.wait_before(&self.read_retry_at)
    }

    /// Whether calls go on under the replica's own breaker for want of a store.
    fn does_without_store(&self, member: &dyn Member) -> bool {
        self.keys.goes_local
            || member.circuit().stored_state() == State::ForcedClosed
            || member.policy().dry_run()
    }

    fn refusal(&self, reason: Reason, wait: Millis) -> Refusal {
        Refusal::new(reason).hint(wait, self.clock().recent())
    }

    /// For a caller who has found the snapshot stale. It fails if that caller must be refused.
    pub(super) fn ask_for_state(self: &Arc<Self>, member: &dyn Member) -> Result<(), Refusal> {
        let down_for = self.down_for();
        // During an outage the sweep does the asking.
        self.schedule(&mut self.inner.lock(), down_for.is_none());
        self.hub.ensure_worker();
        let wait = down_for.filter(|_| !self.does_without_store(member));
        wait.map_or(Ok(()), |wait| Err(self.refusal(Reason::Unavailable, wait)))
    }

    /// Decides on a call, unless the store must be asked. It locks only for a probe.
    pub(super) fn answer(&self, member: &dyn Member, waits: bool) -> Result<Answer, Lack> {
        let unavailable = |wait| Ok(Answer::Refuse(self.refusal(Reason::Unavailable, wait)));
        let (stale, local) =
            (!self.signals.is_fresh(self.clock()), self.does_without_store(member));
        let down = self.down_for().filter(|_| stale);
        match down {
            Some(wait) if !local => return unavailable(wait),
            None if stale && (waits || !local) => return Err(Lack::State),
            _ => {}
        }
        let circuit = member.circuit();
        let plain = machine::admit(circuit, &member.policy(), self.clock().now()).1;
        let needs_lock = match plain {
            Admission::Admit(Role::Probe(..)) => true,
            Admission::Admit(_) => false,
            Admission::Reject(_) => down.is_some() || self.signals.wants_caller(),
        };
        let unwritable = self.wait_before(&self.write_retry_at);
        let decide = |Inner { protocol, .. }: &mut Inner, moment: Moment<'_>| {
            let mut decision = if down.is_some() { None } else { protocol.admit(moment) };
            if decision.is_none() && local && down.or(unwritable).is_some() {
                protocol.cut_off(moment);
                decision = protocol.admit(moment);
            }
            (decision, protocol.circuit)
        };
        let (decision, circuit) = match needs_lock {
            true => {
                let decided = self.act(decide);
                self.announce(&LabelSource::None);
                decided
            }
            false => (Some(plain), circuit),
        };
        match decision {
            Some(Admission::Admit(role)) => Ok(Answer::Admit(role)),
            Some(Admission::Reject(reason)) => Ok(Answer::Reject(circuit, reason)),
            None => unwritable.map_or(Err(Lack::Lease), unavailable),
        }
    }

    /// Asks for what a caller lacks and will not wait for, so that the next caller has it.
    pub(super) fn ask_for_next_caller(self: &Arc<Self>, member: &dyn Member, lack: Lack) -> Answer {
        let (source, mut inner) = (&self.hub.source, self.inner.lock());
        self.signals.keep_fresh(self.clock().now() + MEMORY / 1000);
        inner.lease_wanted |= lack == Lack::Lease;
        self.schedule(&mut inner, true);
        let soon = source.refresh_period().min(millis(source.timeout));
        Answer::Refuse(match lack {
            Lack::State => self.refusal(Reason::Unavailable, soon),
            // A caller who stayed away for a whole cool-down would miss its lease.
            Lack::Lease => {
                self.refusal(Reason::Probing, soon.min(millis(member.policy().cool_down())))
            }
        })
    }

    pub(super) fn mark(&self, role: Role) -> u8 {
        self.act(|inner, _| inner.protocol.mark(role))
    }

    /// Counts a call's verdict, and says whether events are owed.
    pub(super) fn record(self: &Arc<Self>, report: Report, mark: u8) -> bool {
        self.act(|inner, moment| {
            inner.protocol.record(report, mark, self.signals.is_fresh(self.clock()), moment);
            // Before the hub can look, so that it does not drop the replica from its sweep.
            self.signals.owes_store.store(true, Relaxed);
            let urgent = inner.protocol.is_urgent() && inner.error.is_none();
            if urgent || !self.signals.is_fresh(self.clock()) {
                self.schedule(inner, urgent);
            }
            !inner.protocol.events.is_empty()
        })
    }

    /// Fires the events that are owed. `label` is of the failure that has just been recorded.
    pub(crate) fn announce(&self, label: &LabelSource<'_>) {
        let events = std::mem::take(&mut self.inner.lock().protocol.events);
        let member = self.member.get().and_then(Weak::upgrade);
        for event in events {
            match (event, &member) {
                (Event::Step(applied, peer), Some(member)) => {
                    contain(|| member.announce(applied, label, peer));
                }
                (Event::Step(..), None) => {}
                (Event::Log(level, line), _) => {
                    process::log(level, format_args!("breaker {:?}: {line}", self.name));
                }
            }
        }
        contain(|| drop(member));
    }

    /// Why the latest request for this circuit failed, or a caller has just waited in vain.
    pub(crate) fn error(&self) -> Option<StoreError> {
        let own = self.inner.lock().error.clone();
        own.or_else(|| self.hub.outage()).or_else(|| self.down_for().map(|_| self.timed_out()))
    }

    fn timed_out(&self) -> StoreError {
        let message = format_args!("the store did not answer within {:?}", self.hub.source.timeout);
        StoreError::new(StoreErrorKind::Unreachable, message).of_circuit(&self.name)
    }

    /// Fills in what only the fleet knows.
    pub(crate) fn describe(&self, mut snapshot: Snapshot) -> Snapshot {
        self.act(|inner, moment| {
            let (pool, counted) = inner.protocol.pooled(moment);
            if snapshot.state == State::Closed {
                snapshot.consecutive_failures = snapshot.consecutive_failures.max(pool.streak());
                snapshot.window_failures = snapshot.window_failures.max(counted);
                snapshot.window_calls = snapshot.window_calls.max(counted);
            }
            snapshot.isolated = inner.protocol.is_isolated(moment.local);
            snapshot.store_outage = inner.error.is_some() || self.hub.outage().is_some();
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
            // A worker must never wait for a worker. The exit still does.
            Some(flush) if wait && !process::is_worker() => drop(flush.finish_last_flush()),
            Some(_) => {}
            None => self.hub.leave(self),
        }
    }
}

#[cfg(test)]
mod tests {
    impl super::Replica {
        /// For the simulation: the period of the record that its circuit follows, if it does.
        pub(in crate::scope::fleet) fn followed_period(&self) -> Option<u64> {
            self.inner.lock().protocol.followed_period()
        }
    }
}
