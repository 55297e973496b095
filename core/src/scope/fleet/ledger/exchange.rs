//! The ledger's two dealings with the store: taking in a record, and proposing the next.

use super::{Ledger, MEMORY, Moment};
use crate::rules::machine::{self, Admission, Command, Deadline, Role};
use crate::scope::fleet::Write;
use crate::scope::fleet::outcomes::Outcomes;
use crate::scope::fleet::record::{MAX_RECEIPTS, Receipt, Record};
use crate::scope::fleet::time::{Micros, SECOND, micros};
use crate::vocabulary::{Cause, State};

/// Replicas agree on the store's clock far better than this, unless it has been set back.
const CLOCK_TOLERANCE: Micros = 5 * SECOND;
/// A record that has gone unwritten for this long sheds its receipts.
const RECEIPT_LIFE: Micros = 10 * MEMORY;
const MAX_ATTEMPTS: usize = 16;

/// What callers are waiting for.
#[derive(Clone, Copy, Default)]
pub(in crate::scope::fleet) struct Wishes {
    /// With a number by which its caller knows it.
    pub command: Option<(u64, Command)>,
    pub probes: usize,
    pub flush: bool,
    /// Outcomes alone are no reason to write.
    pub yields: bool,
    /// How much longer a lease must look to others than to its holder.
    pub doubt: Micros,
}

/// What a write that is known to have landed gave this replica.
#[derive(Default)]
pub(in crate::scope::fleet) struct Landed {
    pub period: Micros,
    pub command: Option<u64>,
    pub leases: Vec<Deadline>,
    /// Why the state changed, unless a peer changed it.
    pub cause: Option<Cause>,
}

pub(super) struct Attempt {
    write: u64,
    expected: Option<u64>,
    serial: u64,
    at: Micros,
    gives: Landed,
}

pub(in crate::scope::fleet) struct Proposal {
    pub expected: Option<u64>,
    pub version: u64,
    pub record: Record,
}

impl Proposal {
    pub fn to_write<'a>(&self, name: &'a str) -> Write<'a> {
        let write = Write::new(name, self.expected, self.version, self.record.encode());
        Write { expires: self.record.expires(), ..write }
    }
}

impl Ledger {
    /// Takes in what the store holds: a record that was read, or one just written.
    pub fn read(&mut self, stored: Record, version: Option<u64>, moment: Moment<'_>) -> Landed {
        let mut landed = self.settle_attempts(&stored, version, moment.now);
        self.version = version;
        self.rebase(stored, moment.now);
        let own_cause = landed.cause.filter(|_| landed.period == self.base.circuit.since);
        landed.cause = self.replay(moment).or(own_cause);
        landed
    }

    fn settle_attempts(&mut self, stored: &Record, version: Option<u64>, now: Micros) -> Landed {
        let receipt = stored.receipts.iter().find(|receipt| receipt.0 == self.writer);
        let confirmed = receipt.map(|receipt| receipt.1);
        self.backlog.confirm(confirmed.unwrap_or(0));
        let mut landed = Landed::default();
        // A write that expects the stored version may be on its way still.
        for attempt in self.attempts.extract_if(.., |attempt| attempt.expected != version) {
            let crowded_out = stored.serial >= attempt.serial + MAX_RECEIPTS as u64
                && stored.receipts.len() == MAX_RECEIPTS;
            if confirmed == Some(attempt.write) {
                (landed, self.written_at) = (attempt.gives, attempt.at);
            } else if confirmed.is_none() && (crowded_out || attempt.at + RECEIPT_LIFE < now) {
                self.backlog.write_off(attempt.write);
            }
        }
        landed
    }

    /// Adopts `stored`, unless it is older than what this replica saw a moment ago.
    fn rebase(&mut self, mut stored: Record, now: Micros) {
        let (known, found) = (self.base.circuit, stored.circuit);
        let lost_leases = known.state() == State::HalfOpen && stored.serial < self.base.serial;
        let moved_back = found.since < known.since || (found.since == known.since && lost_leases);
        if moved_back && known.state() == State::Closed && found.state() == State::Closed {
            self.backlog.rename_period(known.since, found.since);
        } else if moved_back && now < self.confirmed_at + MEMORY {
            if !self.repairing {
                self.base.enter(known.restored());
            }
            self.repairing = true;
            return;
        }
        // After the store's clock is set back, deadlines keep their distance from the last write.
        self.repairing = stored.written_at > now + CLOCK_TOLERANCE;
        if self.repairing {
            stored.circuit.until = found.until.saturating_sub(stored.written_at - now);
            stored.outcomes = Outcomes::default();
        }
        if self.own.latest() > now + CLOCK_TOLERANCE {
            self.backlog.drop_outcomes();
            (self.own, self.written_at) = (Outcomes::default(), 0);
        }
        (self.base, self.confirmed_at) = (stored, now);
    }

    /// The write that the backlog and `wishes` call for, if any.
    pub fn propose(&mut self, wishes: Wishes, moment: Moment<'_>) -> Option<Proposal> {
        let (mut record, now) = (self.view.clone(), moment.now);
        let mut gives = Landed::default();
        if let Some((order, command)) = wishes.command {
            let step = machine::command(record.at(now), command);
            record.enter(record.circuit.after(step, now));
            (gives.command, gives.cause) = (Some(order), step.cause);
        } else {
            take_leases(&mut record, &mut gives, wishes, moment);
            let may_write = !wishes.yields || self.repairing || self.has_urgent_news();
            if gives.leases.is_empty() && !(may_write && self.has_news(wishes.flush, moment)) {
                return None;
            }
        }
        gives.period = record.circuit.since;

        let write = self.backlog.seal();
        let fresh = now < record.written_at + RECEIPT_LIFE;
        record.receipts.retain(|receipt| fresh && receipt.0 != self.writer);
        record.receipts.drain(..record.receipts.len().saturating_sub(MAX_RECEIPTS - 1));
        record.receipts.push(Receipt(self.writer, write));
        record.serial += 1;
        record.written_at = now.max(record.outcomes.newest_time());

        self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS - 1));
        let expected = self.version;
        self.attempts.push(Attempt { write, expected, serial: record.serial, at: now, gives });
        let seed = fastrand::Rng::with_seed(self.writer).u64(..).wrapping_add(write);
        Some(Proposal { expected, version: fastrand::Rng::with_seed(seed).u64(1..), record })
    }
}

fn take_leases(record: &mut Record, gives: &mut Landed, wishes: Wishes, moment: Moment<'_>) {
    let Moment { policy, now, .. } = moment;
    while gives.leases.len() < wishes.probes
        && let (step, Admission::Admit(Role::Probe(_, lease_end))) =
            machine::admit(record.at(now), policy, now / 1000)
    {
        record.enter(record.circuit.after(step, now));
        gives.cause = gives.cause.or(step.cause);
        gives.leases.push(lease_end);
    }
    if !gives.leases.is_empty() {
        let own_end = now + micros(policy.probe_lease());
        record.circuit.until = record.circuit.until.max(own_end + wishes.doubt);
    }
}
