//! A replica's two dealings with the store: taking in a record, and drafting the next.

use super::change::Change;
use super::ledger::CLOCK_TOLERANCE;
use super::{CLOSED, Draft, Mode, Moment, Protocol, Record};
use crate::rules::machine::{Command, Deadline, Report, Role, Verdict};
use crate::scope::fleet::time::Micros;
use crate::vocabulary::State;

/// Each write that fails strands one batch of outcomes. Beyond this many, new ones wait together.
const MAX_BATCHES: usize = 64;

/// What callers are waiting for.
pub struct Demand {
    /// With a number by which its caller knows it.
    pub command: Option<(u64, Command)>,
    pub probes: usize,
    /// Failures do not wait until they are due.
    pub flush: bool,
    /// Outcomes alone are no reason to write.
    pub paused: bool,
}

impl Protocol {
    /// Takes in what the store holds, and gives the number of the command that has landed, if any.
    pub fn read(&mut self, found: Record, version: Option<u64>, moment: Moment<'_>) -> Option<u64> {
        let period = self.ledger.view.circuit.since;
        let grant = self.ledger.read(found, version, moment);
        let view = &self.ledger.view;
        let reset = self.reset_at.is_some_and(|known| known < view.reset_at);
        self.reset_at = self.reset_at.max(Some(view.reset_at));
        if view.circuit.since > period || self.unwritten.0.latest() > moment.now + CLOCK_TOLERANCE {
            (self.unwritten, self.last_failure) = Default::default();
        }
        let own_entry = view.isolated.iter().find(|entry| entry.trip == self.proposed);
        let isolated_for = own_entry.map_or(0, |entry| entry.until.saturating_sub(moment.now));
        if reset {
            (self.isolation, self.proposed) = Default::default();
            self.was_reset = true;
            self.leave_record(Mode::Own, CLOSED, grant.cause);
        } else if isolated_for > 0 && !self.isolation.active {
            self.isolate(moment.local + isolated_for, moment);
        }
        let cause = self.judge_pool(moment).or(grant.cause);
        self.follow_record(cause, moment);
        if self.is_following() {
            // A replica whose callers are far apart keeps its next lease for longer.
            let until = moment.local + (moment.max_staleness << (2 * self.unused_leases.min(4)));
            self.spares.splice(..0, grant.leases.iter().map(|&lease_end| (lease_end, until)));
        } else {
            grant.leases.into_iter().for_each(|lease_end| self.give_back(lease_end, moment));
        }
        grant.command
    }

    /// Frees the slots of the leases that have lain unused until the local time `by`.
    pub fn give_back_leases(&mut self, by: Micros, moment: Moment<'_>) {
        while let Some((lease_end, _)) = self.spares.pop_if(|(_, until)| *until <= by) {
            self.unused_leases += 1;
            self.give_back(lease_end, moment);
        }
    }

    fn give_back(&mut self, lease_end: Deadline, moment: Moment<'_>) {
        self.end_probe(lease_end, Report::plain(Role::Uncounted, Verdict::Neutral), moment);
    }

    /// The write that is called for, if any.
    pub fn draft(&mut self, demand: Demand, moment: Moment<'_>) -> Option<Draft> {
        if let Some((number, command)) = demand.command {
            return Some(self.ledger.command(number, command, moment));
        }
        let due_by = if demand.flush { Micros::MAX } else { moment.local };
        if !demand.paused && self.has_outcomes(due_by, moment) {
            self.offer_outcomes(moment);
            let cause = self.judge_pool(moment);
            self.follow_record(cause, moment);
        }
        let rejected = self.history.rejected();
        let has_callers = std::mem::replace(&mut self.rejected_before, rejected) < rejected;
        if self.is_following() && has_callers && !self.yields() {
            self.ledger.add(Change::Reservation, moment);
        }
        let in_round = self.is_following() && self.circuit.round(moment.local_millis()).is_some();
        let leases = if in_round { demand.probes.saturating_sub(self.spares.len()) } else { 0 };
        let outcomes = !demand.paused && self.ledger.batches_of_outcomes() > 0;
        self.ledger.draft(leases, outcomes || self.ledger.is_urgent(), moment)
    }

    pub(super) fn offer_outcomes(&mut self, moment: Moment<'_>) {
        if self.ledger.batches_of_outcomes() < MAX_BATCHES {
            let outcomes = std::mem::take(&mut self.unwritten.0);
            self.ledger.add(Change::Outcomes(outcomes), moment);
        }
    }

    /// Whether it has a success that ends the fleet's streak, or failures that are due by the local
    /// time `by`. Background errors are never due, since a success will soon follow them.
    fn has_outcomes(&self, by: Micros, moment: Moment<'_>) -> bool {
        let ((unwritten, due), history) = (&self.unwritten, &self.history);
        let streak_from = self.ledger.view.outcomes.streak_from();
        let explained = history.has_background_errors()
            && history.doubts(self.circuit.streak(), moment.local)
            && moment.counted_window().is_none();
        streak_from.is_some_and(|from| from <= unwritten.last_success)
            || (unwritten.has_failure() && *due <= by && !explained)
    }

    /// Whether a change must be written at once.
    pub fn is_urgent(&self) -> bool {
        self.ledger.is_urgent()
    }

    /// Whether a flush would write.
    pub fn has_news(&self, moment: Moment<'_>) -> bool {
        let outcomes =
            self.ledger.batches_of_outcomes() > 0 || self.has_outcomes(Micros::MAX, moment);
        outcomes || self.is_urgent() || !self.spares.is_empty()
    }

    /// Whether it must go on reading though nobody calls, to put the record back if that is lost.
    pub fn guards_force(&self) -> bool {
        matches!(self.circuit.stored_state(), State::ForcedOpen | State::ForcedClosed)
    }
}
