//! A replica's turn with the store, as the worker leads it: begin, reading, reply, end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::waiter::Want;
use super::{Held, Replica, Spare};
use crate::scope::fleet::hub::Need;
use crate::scope::fleet::ledger::{Proposal, Wishes};
use crate::scope::fleet::record::Record;
use crate::scope::fleet::time::Offset;
use crate::scope::fleet::{Found, StoreError, StoreErrorKind, Written};
use crate::vocabulary::Millis;

/// The pause after a lost race doubles this often, to at most about six refresh periods.
const MAX_CONTENTION: u32 = 5;

impl Replica {
    /// `false` if the replica has no use for a turn now.
    pub(in crate::scope::fleet) fn begin_turn(&self) -> bool {
        let mut inner = self.inner.lock();
        let resting = self.clock().now() < self.read_retry_at.load(Relaxed);
        let asked = inner.scheduled.take() == Some(Need::Now);
        if inner.in_turn || (resting && !asked) {
            return false;
        }
        (inner.in_turn, inner.last_turn_owed) = (true, false);
        inner.seats.values_mut().for_each(|seat| seat.served = true);
        true
    }

    /// Whether a flush or a command waits, which is tried even during an outage.
    pub(in crate::scope::fleet) fn has_orders(&self) -> bool {
        self.inner.lock().has_orders()
    }

    /// Takes in the record whose request was `sent` then, and says what to write.
    pub(in crate::scope::fleet) fn take_reading(
        self: &Arc<Self>,
        found: &Found,
        sent: Millis,
        offset: Offset,
    ) -> Option<Proposal> {
        let version = found.as_ref().ok().and_then(|stored| Some(stored.as_ref()?.version));
        let record = match found {
            Ok(Some(stored)) => Record::decode(&stored.body),
            Ok(None) => Ok(Record::default()),
            Err(error) => Err(error.clone()),
        };
        let mut held = self.hold();
        held.inner.offset = offset;
        let proposal = match record {
            Ok(record) => {
                held.adopt(record, version, sent);
                let kept_for = if held.inner.departed { 0 } else { self.hub.source.max_staleness };
                held.give_back_leases(sent.saturating_sub(kept_for));
                held.propose()
            }
            // An operator's command replaces a damaged record.
            Err(error) if error.kind() == StoreErrorKind::Damaged && held.command().is_some() => {
                held.with_ledger(|ledger, moment| ledger.read(Record::default(), version, moment));
                held.propose()
            }
            Err(error) => {
                self.read_retry_at.store(self.retry_time(), Relaxed);
                held.give_up(&error);
                None
            }
        };
        // Callers who need only the reading do not wait for the write.
        let wakers = if proposal.is_some() { held.wakers() } else { Vec::new() };
        drop(held);
        wakers.into_iter().for_each(Waker::wake);
        proposal
    }

    pub(in crate::scope::fleet) fn take_reply(
        self: &Arc<Self>,
        proposal: Proposal,
        reply: Written,
        sent: Millis,
    ) {
        let mut held = self.hold();
        let lost_before = std::mem::take(&mut held.inner.reply_lost);
        match reply {
            Ok(true) => {
                held.adopt(proposal.record, Some(proposal.version), sent);
                held.succeed();
                held.inner.contention = held.inner.contention.saturating_sub(1);
                self.yields_until.store(0, Relaxed);
            }
            Ok(false) => held.lose_race(),
            // One more read tells whether it landed.
            Err(error) if error.kind() == StoreErrorKind::Unreachable && !lost_before => {
                self.signals.store_errors.fetch_add(1, Relaxed);
                (held.inner.retry_now, held.inner.reply_lost) = (true, true);
            }
            Err(error) => {
                self.write_retry_at.store(self.retry_time(), Relaxed);
                held.give_up(&error);
            }
        }
    }

    /// The whole store has failed.
    pub(in crate::scope::fleet) fn fail(&self, error: &StoreError) {
        self.inner.lock().fail(error);
    }

    /// `true` if events are owed and no waiting caller is there to fire them.
    pub(in crate::scope::fleet) fn end_turn(self: &Arc<Self>) -> bool {
        let mut held = self.hold();
        held.inner.in_turn = false;
        let retry = std::mem::take(&mut held.inner.retry_now) || held.inner.last_turn_owed;
        let need = held.need();
        let failed = held.inner.error.is_some();
        if retry || held.inner.has_orders() || (need == Need::Now && !failed) {
            held.schedule(Need::Now);
        } else if held.inner.departed {
            self.hub.leave(self);
        } else {
            held.inner.lease_wanted = false;
            held.schedule(if failed { Need::Routine } else { need });
        }
        let unheard = !held.inner.events.is_empty() && held.inner.seats.is_empty();
        let wakers = held.wakers();
        let new_error = std::mem::take(&mut held.inner.unlogged).then(|| held.inner.error.clone());
        drop(held);
        if let Some(error) = new_error.flatten() {
            log::error!(target: "tripword", "{error}");
        }
        wakers.into_iter().for_each(Waker::wake);
        unheard
    }

    pub(super) fn retry_time(&self) -> Millis {
        self.clock().now() + self.hub.source.retry_delay
    }
}

impl Held<'_> {
    fn adopt(&mut self, record: Record, version: Option<u64>, sent: Millis) {
        self.replica.signals.ask_for_stamps();
        self.take_successes();
        let landed = self.with_ledger(|ledger, moment| ledger.read(record, version, moment));
        self.retract_false_trip();
        let (replica, inner) = (self.replica, &mut *self.inner);
        if let Some(seat) = landed.command.and_then(|order| inner.seats.get_mut(&order)) {
            seat.result.get_or_insert(Ok(()));
        }
        if !landed.leases.is_empty() && landed.period == inner.ledger.view().circuit.since {
            inner
                .spares
                .splice(..0, landed.leases.iter().map(|&end| Spare { end, granted_at: sent }));
            inner.lease_wanted = false;
        }
        self.show(landed.cause);
        replica.read_retry_at.store(0, Relaxed);
        replica.signals.set_fresh_until(sent + replica.hub.source.max_staleness);
    }

    /// Undoes a recent trip whose streak a success of this replica had broken, unknown to its peers.
    fn retract_false_trip(&mut self) {
        let (replica, offset) = (self.replica, self.inner.offset);
        self.with_ledger(|ledger, moment| {
            if let Some(streak) = ledger.disputable_streak()
                && moment.now < streak.end + 2000 * replica.hub.source.max_staleness
                && replica
                    .signals
                    .success_times
                    .has_any(offset.local(streak.start)..offset.local(streak.end))
            {
                ledger.retract(moment);
            }
        });
    }

    fn command(&self) -> Option<(u64, crate::rules::machine::Command)> {
        self.inner.seats.iter().find_map(|(order, seat)| match seat.want {
            Want::Command(command) if seat.result.is_none() => Some((*order, command)),
            _ => None,
        })
    }

    fn propose(&mut self) -> Option<Proposal> {
        let inner = &*self.inner;
        let resting = self.replica.clock().now() < self.replica.write_retry_at.load(Relaxed);
        let ordered = inner.has_orders() || inner.departed;
        if resting && !ordered {
            return None;
        }
        let waiting = inner.seats.values().filter(|seat| seat.is_waiting_for(Want::Admission));
        let probes = waiting.count().max(usize::from(inner.lease_wanted && !inner.departed));
        let wishes = Wishes {
            command: self.command(),
            probes: probes.saturating_sub(inner.spares.len()),
            flush: ordered,
            yields: !ordered && self.replica.clock().now() < self.replica.yields_until(),
            doubt: inner.offset.doubt,
        };
        let proposal = self.with_ledger(|ledger, moment| ledger.propose(wishes, moment));
        if proposal.is_none() {
            self.succeed();
        }
        proposal
    }

    /// The winner's record is read at once. Outcomes then wait, so that in a large fleet they leave
    /// room for steps, leases and orders, which do not.
    fn lose_race(&mut self) {
        let (inner, clock) = (&mut *self.inner, self.replica.clock());
        (inner.retry_now, inner.contention) = (true, MAX_CONTENTION.min(inner.contention + 1));
        let least = self.replica.hub.source.write_pause();
        let jitter = ((least << inner.contention) as f64 * clock.random()) as Millis;
        self.replica.yields_until.store(clock.now() + least + jitter, Relaxed);
    }

    /// The store has all that was there when the turn began.
    fn succeed(&mut self) {
        self.replica.write_retry_at.store(0, Relaxed);
        (self.inner.error, self.inner.reply_lost) = (None, false);
        for seat in self.inner.seats.values_mut() {
            if seat.served && seat.is_waiting_for(Want::Flush) {
                seat.result = Some(Ok(()));
            }
        }
    }

    /// This one record has failed.
    fn give_up(&mut self, error: &StoreError) {
        let error = error.clone().of_circuit(&self.replica.name);
        self.inner.unlogged = self.inner.error.as_ref().map(StoreError::kind) != Some(error.kind());
        self.replica.signals.store_errors.fetch_add(1, Relaxed);
        self.inner.fail(&error);
    }

    fn wakers(&mut self) -> Vec<Waker> {
        self.inner.seats.values_mut().filter_map(|seat| seat.waker.take()).collect()
    }
}

impl super::Inner {
    pub(super) fn has_orders(&self) -> bool {
        self.seats.values().any(|seat| seat.want.is_order() && seat.result.is_none())
    }

    /// An order that came during the turn gets a try of its own.
    fn fail(&mut self, error: &StoreError) {
        for seat in self.seats.values_mut() {
            if seat.served || !seat.want.is_order() {
                seat.result.get_or_insert_with(|| Err(error.clone()));
            }
        }
        self.error = Some(error.clone());
    }
}
