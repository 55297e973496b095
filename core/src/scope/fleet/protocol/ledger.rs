//! What the store last said of a circuit, and what it has yet to hear from this replica.
//!
//! Invariants:
//! 1. The view is the stored record with the backlog applied. The replica acts on it at once.
//! 2. A change leaves the backlog when a receipt in the record covers it, whatever the reply to
//!    its write said. So it counts once.
//! 3. Leases and commands are no part of the backlog: they hold only once their receipt is read.
//! 4. Each write has a random number of its own, so clones of one process are never confused.

use std::time::Duration;

use super::change::{Change, Entry};
use super::record::{MAX_RECEIPTS, Record};
use super::{MEMORY, Moment};
use crate::rules::machine::{self, Admission, Command, Deadline, Role};
use crate::scope::fleet::Write;
use crate::scope::fleet::time::{Micros, SECOND, micros};
use crate::vocabulary::{Cause, State};

/// Replicas agree on the store's clock far better than this, unless it has been set back.
pub const CLOCK_TOLERANCE: Micros = 5 * SECOND;
/// A record that has gone unwritten for this long sheds its receipts.
const RECEIPT_LIFE: Micros = 10 * MEMORY;
/// A closed circuit that nobody has written for this long may be deleted.
const CLOSED_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// A replica that could not read for longer than this restores no forced state.
const FORCE_MEMORY: Micros = 24 * 60 * MEMORY;
const MAX_UNSETTLED: usize = 16;

/// What a write gives this replica, once it is known to have landed.
#[derive(Default)]
pub struct Grant {
    /// The number by which the command's caller knows it.
    pub command: Option<u64>,
    pub leases: Vec<Deadline>,
    pub cause: Option<Cause>,
}

struct Sent {
    receipt: [u64; 2],
    expected: Option<u64>,
    serial: u64,
    at: Micros,
    period: Micros,
    grant: Grant,
}

impl Sent {
    /// Whether `found` would still have its receipt, if it had landed.
    fn would_show_in(&self, found: &Record, now: Micros) -> bool {
        let crowded_out = found.serial >= self.serial + MAX_RECEIPTS as u64
            && found.receipts.len() == MAX_RECEIPTS;
        !crowded_out && now < self.at + RECEIPT_LIFE
    }
}

/// A record to write.
pub struct Draft {
    pub expected: Option<u64>,
    pub version: u64,
    pub record: Record,
}

impl Draft {
    pub fn to_write<'a>(&self, name: &'a str) -> Write<'a> {
        let expires = (self.record.circuit.state == State::Closed).then_some(CLOSED_LIFE);
        Write { expires, ..Write::new(name, self.expected, self.version, self.record.encode()) }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub view: Record,
    pub stored: Record,
    /// The version that a write must find.
    version: Option<u64>,
    /// The local time at which the store last agreed with `stored`.
    confirmed_at: Micros,
    /// `stored` corrects what the store holds, and must be written even if nothing is added.
    repairing: bool,
    backlog: Vec<Entry>,
    writes: u64,
    /// Writes whose fate is not known yet.
    unsettled: Vec<Sent>,
    /// This replica's latest write that landed.
    landed: Option<Sent>,
}

impl Ledger {
    /// For a forked child, which knows what its parent read and owes the store nothing.
    pub fn for_child(&self) -> Self {
        let (view, stored) = (self.stored.clone(), self.stored.clone());
        Self { view, stored, confirmed_at: self.confirmed_at, ..Self::default() }
    }

    /// Makes a change if it fits the view, and gives the cause of a transition.
    pub fn add(&mut self, change: Change, moment: Moment<'_>) -> Option<Cause> {
        let (period, write) = (self.view.circuit.since, self.writes + 1);
        let entry = Entry { change, period, at: moment.now, write };
        let cause = entry.apply(&mut self.view, moment)?;
        self.backlog.push(entry);
        cause
    }

    /// Takes back a trip that is not written yet.
    pub fn withdraw_trip(&mut self, moment: Moment<'_>) {
        self.backlog.retain(|entry| !matches!(entry.change, Change::Trip { .. }));
        self.replay(moment);
    }

    pub fn batches_of_outcomes(&self) -> usize {
        self.backlog.iter().filter(|entry| matches!(entry.change, Change::Outcomes(_))).count()
    }

    /// Whether anything but outcomes waits to be written.
    pub fn is_urgent(&self) -> bool {
        self.repairing || self.backlog.len() > self.batches_of_outcomes()
    }

    /// Takes in what the store holds: a record that was read, or one just written.
    pub fn read(&mut self, found: Record, version: Option<u64>, moment: Moment<'_>) -> Grant {
        let mut grant = Grant::default();
        // A write that expects the stored version may be on its way still.
        for mut sent in self.unsettled.extract_if(.., |sent| sent.expected != version) {
            let landed = found.receipts.contains(&sent.receipt);
            if landed || !sent.would_show_in(&found, moment.now) {
                // In doubt, only a trip is safe to repeat.
                self.backlog.retain(|entry| {
                    entry.write > sent.receipt[1]
                        || (!landed && matches!(entry.change, Change::Trip { .. }))
                });
            }
            if landed {
                grant = std::mem::take(&mut sent.grant);
                self.landed = Some(sent);
            }
        }
        self.version = version;
        self.adopt(found, moment);
        self.replay(moment);
        if self.landed.as_ref().is_some_and(|sent| sent.period != self.view.circuit.since) {
            (grant.cause, grant.leases) = Default::default();
        }
        grant
    }

    /// Adopts `found`, unless it is older than what this replica saw a moment ago.
    fn adopt(&mut self, mut found: Record, moment: Moment<'_>) {
        let (known, now) = (self.stored.circuit, moment.now);
        let lost_own_write = self.landed.as_ref().is_some_and(|sent| {
            let missing = !found.receipts.contains(&sent.receipt);
            sent.period == known.since && missing && sent.would_show_in(&found, now)
        });
        let lost_leases =
            known.state == State::HalfOpen && (found.serial < self.stored.serial || lost_own_write);
        let memory = match (known.state, found.circuit.state) {
            (State::Closed, State::Closed) => 0,
            (State::ForcedOpen | State::ForcedClosed, _) => FORCE_MEMORY,
            _ => MEMORY,
        };
        if found.circuit.since < known.since + u64::from(lost_leases)
            && moment.local < self.confirmed_at + memory
        {
            if !std::mem::replace(&mut self.repairing, true) {
                self.stored.restore();
            }
            return;
        }
        // After the store's clock is set back, deadlines keep their distance from the last write.
        self.repairing = found.written_at > now + CLOCK_TOLERANCE;
        if self.repairing {
            let isolated = found.isolated.iter_mut().map(|entry| &mut entry.until);
            for until in isolated.chain([&mut found.circuit.until, &mut found.reserved_until]) {
                *until = until.saturating_sub(found.written_at - now);
            }
            found.outcomes = Default::default();
        }
        (self.stored, self.confirmed_at) = (found, moment.local);
    }

    fn replay(&mut self, moment: Moment<'_>) {
        self.view.clone_from(&self.stored);
        self.backlog.retain(|entry| entry.apply(&mut self.view, moment).is_some());
    }

    /// The write that carries the backlog and a command.
    pub fn command(&mut self, number: u64, command: Command, moment: Moment<'_>) -> Draft {
        let mut record = self.view.clone();
        let step = machine::command(record.at(moment.now), command);
        record.enter(step.next, moment.now);
        if command == Command::Reset {
            (record.reset_at, record.refuted) = (record.circuit.since, 0);
            record.isolated.clear();
        }
        let grant = Grant { command: Some(number), cause: step.cause, ..Grant::default() };
        self.seal(record, grant, moment)
    }

    /// The write that carries the backlog and takes up to so many leases. If there is none to take,
    /// it is made only if `needed`.
    pub fn draft(&mut self, leases: usize, needed: bool, moment: Moment<'_>) -> Option<Draft> {
        let Moment { policy, now, clock_doubt, .. } = moment;
        let (mut record, mut grant) = (self.view.clone(), Grant::default());
        while grant.leases.len() < leases
            && let (step, Admission::Admit(Role::Probe(_, lease_end))) =
                machine::admit(record.at(now), policy, now / 1000)
        {
            record.enter(step.next, now);
            let for_others = now + micros(policy.probe_lease()) + clock_doubt;
            record.circuit.until = record.circuit.until.max(for_others);
            grant.cause = grant.cause.or(step.cause);
            grant.leases.push(lease_end);
        }
        (needed || !grant.leases.is_empty()).then(|| self.seal(record, grant, moment))
    }

    fn seal(&mut self, mut record: Record, grant: Grant, moment: Moment<'_>) -> Draft {
        self.writes += 1;
        let (receipt, at) = ([(moment.unique)(), self.writes], moment.now);
        let recent = at < record.written_at + RECEIPT_LIFE;
        let replaced = self.landed.as_ref().map(|sent| sent.receipt);
        record.receipts.retain(|old| recent && Some(*old) != replaced);
        record.receipts.drain(..record.receipts.len().saturating_sub(MAX_RECEIPTS - 1));
        record.receipts.push(receipt);
        record.serial += 1;
        record.written_at = at.max(record.outcomes.latest());

        let (expected, serial, period) = (self.version, record.serial, record.circuit.since);
        self.unsettled.drain(..self.unsettled.len().saturating_sub(MAX_UNSETTLED - 1));
        self.unsettled.push(Sent { receipt, expected, serial, at, period, grant });
        Draft { expected, version: (moment.unique)(), record }
    }
}

#[cfg(test)]
mod tests {
    use super::super::pool::Pool;
    use super::*;
    use crate::scope::fleet::process::unique;
    use crate::settings::Policy;

    /// As when a snapshot of a process is resumed twice: nothing in memory tells the two apart.
    #[test]
    fn a_clone_does_not_take_its_twins_write_for_its_own() {
        let policy = Policy::default();
        let moment = Moment::at(SECOND, &policy, unique);
        let [(_, landed), (mut twin, lost)] = [(); 2].map(|()| {
            let (mut ledger, mut failure) = (Ledger::default(), Pool::default());
            failure.add_failure(SECOND, None);
            ledger.add(Change::Outcomes(failure), moment);
            let draft = ledger.draft(0, true, moment).unwrap();
            (ledger, draft)
        });
        assert_ne!(landed.version, lost.version);
        twin.read(landed.record, Some(landed.version), moment);
        assert_eq!(twin.view.outcomes.streak(), 2);
    }
}
