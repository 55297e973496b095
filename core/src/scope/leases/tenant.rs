//! One replica's side of the record, as pure rules: what to ask for, keep and write, and when.

use super::GATES;
use super::allot::allot;
use super::demand::{Calls, Demand, Gauge, Others, WINDOW};
use super::record::{Entry, MAX_ENTRIES, Part, Record};
use crate::vocabulary::Millis;

/// While slots are scarce, a holder looks at its own gates this often.
pub(super) const TICK: Millis = 10;
/// A replica that waits for slots which are due to it reads this often.
const EAGER: Millis = 25;
/// After this long, a holder goes behind the replicas that have nothing.
const TURN: Millis = 1000;

pub(super) type Each<T> = [T; GATES];

#[derive(Clone)]
pub(crate) struct Terms {
    pub replica: String,
    pub lease: Millis,
    /// How long a caller waits for a share.
    pub patience: Millis,
    pub goes_local: bool,
}

/// When a record was read.
#[derive(Clone, Copy)]
pub(crate) struct ReadAt {
    /// The local time at which the request was sent.
    pub sent: Millis,
    /// The store's clock during the request, rounded down by less than `step`.
    pub store: Millis,
    pub step: Millis,
}

#[derive(Default)]
struct Stake {
    demand: Demand,
    gauge: Gauge,
    /// What it may use, and what it may once the write under way has landed.
    share: u32,
    planned: u32,
    last_share: u32,
    /// As the record has it.
    part: Option<Part>,
    turn_ends: Millis,
    /// Since when slots that are due to it have been held by others.
    short_since: Option<Millis>,
    is_scarce: bool,
    others: Others,
    /// Asking again would bring no more, so callers do not wait for that.
    is_exhausted: bool,
}

/// Times are local.
pub(super) struct Tenant {
    id: u64,
    terms: Terms,
    stakes: Each<Stake>,
    /// The end of the lease.
    pub until: Millis,
    renew_at: Millis,
    /// The end of the lease by the store's clock, as last written.
    written_until: Millis,
    read_at: Millis,
    /// The last request failed.
    pub is_cut_off: bool,
}

impl Tenant {
    pub fn new(id: u64, terms: Terms, now: Millis) -> Self {
        let stakes = [(); GATES].map(|()| Stake { demand: Demand::new(now), ..Stake::default() });
        let (until, renew_at, written_until, read_at, is_cut_off) = Default::default();
        Self { id, terms, stakes, until, renew_at, written_until, read_at, is_cut_off }
    }

    /// Each gate's share, and whether it is no use to wait for more.
    pub fn shares(&self) -> Each<(u32, bool)> {
        self.stakes.each_ref().map(|stake| (stake.share, stake.is_exhausted || self.is_cut_off))
    }

    /// Takes a look at the gates, and says whether the store is to be read.
    pub fn observe(&mut self, now: Millis, gauges: Each<Gauge>, calls: Each<Calls>) -> bool {
        let mut can_spare = false;
        for ((stake, gauge), calls) in self.stakes.iter_mut().zip(gauges).zip(calls) {
            stake.gauge = gauge;
            stake.demand.observe(now, gauge, stake.share, calls);
            if let Some(part) = stake.part.filter(|_| stake.is_scarce) {
                let need = stake.demand.ask(now, gauge, stake.others).need;
                can_spare |= part.held > stake.share.max(gauge.in_use);
                can_spare |= part.ask.need > 0 && need == 0;
            }
        }
        now >= self.read_at || (can_spare && !self.is_cut_off)
    }

    /// When to look next: never, if it holds nothing and asks for nothing.
    pub fn next_look(&self, now: Millis) -> Millis {
        let mut parts = self.stakes.iter().filter_map(|stake| Some((stake, stake.part?)));
        match parts.any(|(stake, part)| stake.is_scarce && part.held > 0) {
            true => self.read_at.min(now + TICK),
            false => self.read_at,
        }
    }

    /// Asks for no more than is in use, until the next call.
    pub fn forget_demand(&mut self) {
        self.stakes.iter_mut().for_each(|stake| stake.demand.forget());
    }

    /// Decides the shares, and lowers those that fall. The caller puts them into effect, reads what
    /// is in use, and goes on to [`draft`](Self::draft).
    pub fn plan(&mut self, now: Millis, record: &mut Record, at: ReadAt) {
        let stored = record.leases.iter().position(|entry| entry.id == self.id);
        let stored = stored.map(|index| record.leases.remove(index));
        let was_set_back = record.age(at.store);
        if was_set_back || stored.as_ref().map_or(0, |entry| entry.until) != self.written_until {
            // The store has lost a write, or taken one whose reply was lost.
            self.renew_at = 0;
        }
        self.written_until = stored.as_ref().map_or(0, |entry| entry.until);
        let has_room = record.leases.len() < MAX_ENTRIES;
        for (gate, stake) in self.stakes.iter_mut().enumerate() {
            let stored = stored.as_ref().and_then(|entry| entry.part(gate)).copied();
            let others = record.leases.iter().filter_map(|it| Some((it.id, *it.part(gate)?)));
            let part = match stake.gauge.limit.filter(|_| has_room || stored.is_some()) {
                Some(limit) => {
                    let since = stored.filter(|_| !was_set_back).map_or(at.store, |it| it.since);
                    let own = Part::new(gate, limit, since);
                    stake.plan(now, at.store, (self.id, own), others.collect(), &self.terms)
                }
                None => None,
            };
            if part.is_none() {
                let (gauge, last_share) = (stake.gauge, stake.last_share);
                *stake = Stake { gauge, last_share, ..Stake::default() };
            }
            let unheld = |part: Part| Part { held: 0, in_use: 0, ..part };
            let held = stored.map_or(0, |part| part.held);
            if part != stored.map(unheld) {
                self.renew_at = 0;
            }
            stake.part = part.map(|part| Part { held, ..part });
            stake.share = stake.share.min(stake.planned);
        }
    }

    /// The record to write, if any. `gauges` were read after the shares were lowered.
    pub fn draft(&mut self, mut record: Record, at: ReadAt, gauges: Each<Gauge>) -> Option<Record> {
        let mut is_due = self.is_cut_off || at.sent >= self.renew_at;
        for (gate, (stake, gauge)) in self.stakes.iter_mut().zip(gauges).enumerate() {
            let in_use = gauge.in_use;
            if let (None, Some(limit), 1..) = (stake.part, gauge.limit, in_use) {
                // A call began just as the share was given up.
                stake.part = Some(Part::new(gate, limit, at.store));
            }
            let Some(part) = &mut stake.part else { continue };
            let held = stake.planned.max(in_use);
            // A share rises only by a write of its own: an earlier one may yet land.
            is_due |= held != part.held || stake.planned > stake.share;
            (part.held, part.in_use) = (held, in_use);
        }
        let parts = Vec::from_iter(self.stakes.iter().filter_map(|stake| stake.part));
        if parts.is_empty() {
            return (self.written_until != 0).then_some(record);
        }
        let (id, replica) = (self.id, self.terms.replica.clone());
        record.leases.push(Entry { id, replica, until: self.end_in_store(at), parts });
        is_due.then_some(record)
    }

    /// Short of the lease, so that others have noticed its end by then.
    fn term(&self) -> Millis {
        self.terms.lease - self.terms.lease / 10
    }

    /// Later than the local end, even if the clocks drift.
    fn end_in_store(&self, at: ReadAt) -> Millis {
        at.store + at.step + self.term() + self.term() / 500
    }

    /// The draft has landed.
    pub fn confirm(&mut self, at: ReadAt) {
        for stake in &mut self.stakes {
            stake.share = stake.planned;
            stake.last_share = if stake.share > 0 { stake.share } else { stake.last_share };
        }
        let parts = || self.stakes.iter().filter_map(|stake| stake.part);
        let renewals = if parts().any(|part| part.held > 0) { 5 } else { 2 };
        self.written_until = parts().next().map_or(0, |_| self.end_in_store(at));
        (self.until, self.renew_at) =
            (at.sent + self.term(), at.sent + self.terms.lease / renewals);
    }

    /// The store agrees with the plan.
    pub fn settle(&mut self, now: Millis) {
        let is_eager = |stake: &Stake| {
            let waits = stake.gauge.waiting > 0 && stake.share == 0;
            !stake.is_exhausted && (stake.short_since.is_some() || waits)
        };
        self.is_cut_off = false;
        self.read_at = match self.stakes.iter().any(is_eager) {
            true => now + EAGER,
            false if self.stakes.iter().any(|stake| stake.part.is_some()) => now + WINDOW,
            false => Millis::MAX,
        };
    }

    /// Another replica wrote first.
    pub fn retry(&mut self) {
        self.read_at = 0;
    }

    pub fn fail(&mut self, now: Millis) {
        (self.is_cut_off, self.read_at) = (true, now + WINDOW);
        if self.terms.goes_local {
            self.until = Millis::MAX;
            for stake in self.stakes.iter_mut().filter(|stake| stake.share == 0) {
                stake.share = stake.last_share.max(1);
            }
        }
    }
}

impl Stake {
    /// Its part of the record, unless it has no reason to be there.
    fn plan(
        &mut self,
        now: Millis,
        store_now: Millis,
        (id, mut own): (u64, Part),
        mut line: Vec<(u64, Part)>,
        terms: &Terms,
    ) -> Option<Part> {
        let limit = own.limit;
        let taken = line.iter().fold(0, |sum: u32, (_, part)| sum.saturating_add(part.held));
        let leave = line.iter().fold(limit, |left, (_, part)| left.saturating_sub(part.ask.need));
        self.others = Others { leave, are_few: line.len() < limit as usize };
        own.ask = self.demand.ask(now, self.gauge, self.others);
        if self.share == 0 {
            self.turn_ends = now + TURN;
        } else if now >= self.turn_ends && line.iter().any(|(_, part)| part.held == 0) {
            (own.since, self.turn_ends) = (store_now, now + TURN);
        }
        line.push((id, own));
        line.sort_unstable_by_key(|(id, part)| (part.since, *id));
        let asks = Vec::from_iter(line.iter().map(|(_, part)| part.ask));
        let shares = allot(limit, &asks);
        let due = line.iter().position(|(of, _)| *of == id).map_or(0, |place| shares[place]);
        self.planned = due.min(limit.saturating_sub(taken));

        let is_short = self.planned < due.min(own.ask.need);
        self.short_since = is_short.then(|| self.short_since.unwrap_or(now));
        self.is_scarce = asks.iter().zip(&shares).any(|(ask, share)| *share < ask.wish)
            || taken.saturating_add(self.planned.max(self.gauge.in_use)) >= limit;
        // Needs alone may add up to the ceiling for a moment, after bursts that are over.
        let others_use: u64 = line.iter().map(|(_, part)| u64::from(part.in_use)).sum();
        let is_busy = 4 * (others_use + u64::from(self.gauge.in_use)) >= 3 * u64::from(limit);
        let is_full = own.ask.need >= leave && is_busy;
        // The rare caller of a replica with no share waits its turn instead.
        let is_refused = match self.planned {
            0 => self.demand.is_refused_often(),
            _ => self.demand.was_refused(),
        };
        self.is_exhausted = self.planned >= limit
            || (is_full && !is_short && is_refused)
            || self.short_since.is_some_and(|since| now >= since + terms.patience);
        let has_claim = due > 0 || own.ask.need > 0 || self.demand.is_owed;
        (has_claim || self.gauge.in_use > 0).then_some(own)
    }
}
