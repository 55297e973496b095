//! A replica's turn with the store, as the worker leads it: begin, reading, reply, end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use log::Level;

use super::{Inner, Replica, Want};
use crate::platform::contain;
use crate::scope::fleet::protocol::{Demand, Draft, Event, Moment, Record};
use crate::scope::fleet::time::{Micros, Offset};
use crate::scope::fleet::{Found, StoreError, StoreErrorKind, Written};
use crate::vocabulary::Millis;

/// The pause after a lost race doubles this often, to at most about three times `max_staleness`.
const MAX_CONTENTION: u32 = 5;

impl Replica {
    /// `false` if the replica has no use for a turn now.
    pub(in crate::scope::fleet) fn begin_turn(&self) -> bool {
        let mut inner = self.inner.lock();
        // A shard that did not answer is tried at each sweep, so that its stall ends with it.
        let refused =
            inner.error.as_ref().is_some_and(|it| it.kind() != StoreErrorKind::Unreachable);
        let resting = refused && self.clock().now() < self.read_retry_at.load(Relaxed);
        let asked = std::mem::take(&mut inner.queued);
        if inner.in_turn || (resting && !asked) {
            return false;
        }
        (inner.in_turn, inner.turn_owed) = (true, false);
        inner.requests.values_mut().for_each(|request| request.served = true);
        true
    }

    /// Whether a flush or a command waits, which is tried even during an outage.
    pub(in crate::scope::fleet) fn has_orders(&self) -> bool {
        self.inner.lock().has_orders()
    }

    /// Takes in the record whose request was `sent` then, and says what to write.
    pub(in crate::scope::fleet) fn take_reading(
        &self,
        found: &Found,
        sent: Millis,
        offset: Offset,
    ) -> Option<Draft> {
        let version = found.as_ref().ok().and_then(|stored| Some(stored.as_ref()?.version));
        let record = match found {
            Ok(Some(stored)) => Record::decode(&stored.body),
            Ok(None) => Ok(Record::default()),
            Err(error) => Err(error.clone()),
        };
        self.inner.lock().offset = offset;
        let (draft, fresh) = self.act(|inner, moment| match record {
            Ok(record) => {
                inner.adopt(record, version, moment);
                (self.draft(inner, moment), true)
            }
            // An operator's command replaces a damaged record.
            Err(error) if error.kind() == StoreErrorKind::Damaged && inner.command().is_some() => {
                inner.adopt(Record::default(), version, moment);
                (self.draft(inner, moment), false)
            }
            Err(error) => {
                self.read_retry_at.store(self.retry_time(), Relaxed);
                self.give_up(inner, error);
                (None, false)
            }
        });
        if fresh {
            self.refreshed(sent);
        }
        // Callers who need only the reading do not wait for the write.
        if draft.is_some() {
            self.wake_callers();
        }
        draft
    }

    /// After the word has been shown.
    fn refreshed(&self, sent: Millis) {
        self.signals.set_fresh_until(sent + self.hub.source.max_staleness);
        self.read_retry_at.store(0, Relaxed);
    }

    fn draft(&self, inner: &mut Inner, moment: Moment<'_>) -> Option<Draft> {
        let (flush, now) = (inner.has_orders() || inner.departed, moment.local / 1000);
        inner
            .protocol
            .give_back_leases(if inner.departed { Micros::MAX } else { moment.local }, moment);
        if !flush && now < self.write_retry_at.load(Relaxed) {
            return None;
        }
        let probes = inner.callers().max(usize::from(inner.lease_wanted && !inner.departed));
        let paused = !flush && now < inner.contention.1;
        let demand = Demand { command: inner.command(), probes, flush, paused };
        let draft = inner.protocol.draft(demand, moment);
        if draft.is_none() {
            self.succeed(inner, moment);
        }
        draft
    }

    pub(in crate::scope::fleet) fn take_reply(&self, draft: Draft, reply: Written, sent: Millis) {
        let landed = reply == Ok(true);
        self.act(|inner, moment| {
            let (lost_before, (races, _)) =
                (std::mem::take(&mut inner.reply_lost), inner.contention);
            match reply {
                Ok(true) => {
                    inner.adopt(draft.record, Some(draft.version), moment);
                    inner.contention = (races.saturating_sub(1), 0);
                    self.succeed(inner, moment);
                }
                // The winner's record is read at once. Outcomes then wait, so that in a large fleet
                // they leave room for trips, leases and orders, which do not.
                Ok(false) => {
                    let least = self.hub.source.max_staleness.div_ceil(10);
                    let races = MAX_CONTENTION.min(races + 1);
                    let jitter = ((least << races) as f64 * self.clock().random()) as Millis;
                    inner.contention = (races, moment.local / 1000 + least + jitter);
                    inner.turn_owed = true;
                }
                // One more read tells whether it landed.
                Err(error) if error.kind() == StoreErrorKind::Unreachable && !lost_before => {
                    self.signals.store_errors.fetch_add(1, Relaxed);
                    (inner.turn_owed, inner.reply_lost) = (true, true);
                }
                Err(error) => {
                    self.write_retry_at.store(self.retry_time(), Relaxed);
                    // So that the sweep tries again, and no caller has to find out.
                    inner.lease_wanted |= inner.callers() > 0;
                    self.give_up(inner, error);
                }
            }
        });
        if landed {
            self.refreshed(sent);
        }
    }

    /// The store has all that was there when the turn began.
    fn succeed(&self, inner: &mut Inner, moment: Moment<'_>) {
        self.write_retry_at.store(0, Relaxed);
        (inner.lease_wanted, inner.reply_lost) = (inner.lease_wanted && inner.turn_owed, false);
        if inner.error.take().is_some() {
            inner.protocol.warn("the store serves it again".to_owned());
        }
        inner.protocol.rejoin(moment);
        for request in inner.requests.values_mut() {
            if request.served && request.want == Want::Flush {
                request.result.get_or_insert(Ok(()));
            }
        }
    }

    /// This one record has failed.
    fn give_up(&self, inner: &mut Inner, error: StoreError) {
        if inner.error.as_ref().map(StoreError::kind) != Some(error.kind()) {
            let line = format!("the store does not serve it: {error}");
            inner.protocol.events.push(Event::Log(Level::Error, line));
        }
        self.signals.store_errors.fetch_add(1, Relaxed);
        let error = error.of_circuit(&self.name);
        inner.fail(&error);
        inner.error = Some(error);
    }

    /// The whole store has failed: in this turn if it was `tried`, or else a moment ago.
    pub(in crate::scope::fleet) fn fail(&self, error: &StoreError, tried: bool) {
        self.signals.store_errors.fetch_add(tried.into(), Relaxed);
        self.inner.lock().fail(error);
    }

    /// `true` if events are owed and no waiting caller is there to fire them.
    pub(in crate::scope::fleet) fn end_turn(self: &Arc<Self>) -> bool {
        let mut inner = self.inner.lock();
        inner.in_turn = false;
        let usable = inner.error.is_none() && self.hub.outage().is_none();
        let urgent =
            inner.turn_owed || inner.has_orders() || (usable && inner.protocol.is_urgent());
        if inner.departed && !urgent {
            self.hub.leave(self);
        } else {
            self.schedule(&mut inner, urgent);
        }
        let unheard = !inner.protocol.events.is_empty() && inner.requests.is_empty();
        drop(inner);
        self.wake_callers();
        unheard
    }

    fn wake_callers(&self) {
        let take = |request: &mut super::Request| request.waker.take();
        let wakers: Vec<Waker> = self.inner.lock().requests.values_mut().filter_map(take).collect();
        wakers.into_iter().for_each(|waker| _ = contain(|| waker.wake()));
    }

    pub(super) fn retry_time(&self) -> Millis {
        self.clock().now() + self.hub.source.retry_delay
    }
}

impl Inner {
    fn adopt(&mut self, record: Record, version: Option<u64>, moment: Moment<'_>) {
        let landed = self.protocol.read(record, version, moment);
        if let Some(request) = landed.and_then(|number| self.requests.get_mut(&number)) {
            request.result.get_or_insert(Ok(()));
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (u64, Want)> {
        let open = self.requests.iter().filter(|(_, request)| request.result.is_none());
        open.map(|(number, request)| (*number, request.want))
    }

    fn callers(&self) -> usize {
        self.waiting().filter(|(_, want)| *want == Want::Admission).count()
    }

    fn has_orders(&self) -> bool {
        self.waiting().any(|(_, want)| want.is_order())
    }

    fn command(&self) -> Option<(u64, crate::rules::machine::Command)> {
        self.waiting().find_map(|(number, want)| match want {
            Want::Command(command) => Some((number, command)),
            _ => None,
        })
    }

    /// An order that came during the turn gets a try of its own.
    fn fail(&mut self, error: &StoreError) {
        for request in self.requests.values_mut() {
            if request.served || !request.want.is_order() {
                request.result.get_or_insert_with(|| Err(error.clone()));
            }
        }
    }
}
