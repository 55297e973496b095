//! What a replica makes of its own failures: it pools them, proposes a trip, or is isolated.

use super::change::Change;
use super::pool::Pool;
use super::record::{Isolated, Trip};
use super::{Moment, Protocol};
use crate::rules::machine::{self, Circuit, Evidence, Report, Role, Verdict};
use crate::scope::fleet::time::{Micros, SECOND};
use crate::vocabulary::{Cause, State};

impl Protocol {
    /// Notes an outcome for the other replicas, after all that this one has seen.
    pub(super) fn pool(&mut self, report: Report, moment: Moment<'_>) {
        let pools = self.ledger.view.circuit.state == State::Closed && !self.isolation.active;
        let ((unwritten, due), window) = (&mut self.unwritten, moment.counted_window());
        let at = moment.now.max(unwritten.latest()).max(self.ledger.view.outcomes.latest());
        if report.verdict == Verdict::Success {
            unwritten.add_success(at);
        } else if report.verdict != Verdict::Neutral
            && pools
            && window.or(moment.streak_limit.map(u64::from)).is_some()
        {
            if !unwritten.has_failure() {
                *due = moment.local + moment.max_staleness / 4;
            }
            unwritten.add_failure(at + 1, window);
            self.last_failure = Some((at + 1, report));
        }
    }

    /// The fleet's streak and counted failures, with those that this replica has not written.
    pub fn pooled(&self, moment: Moment<'_>) -> (Pool, u64) {
        let mut pool = self.ledger.view.outcomes.clone();
        pool.merge(&self.unwritten.0, moment.now);
        let counted =
            moment.counted_window().map(|window| pool.failures_within(window, moment.now));
        (pool, counted.unwrap_or(0))
    }

    /// Proposes a trip if this replica's unconfirmed failures make the fleet's meet its rule.
    pub(super) fn judge_pool(&mut self, moment: Moment<'_>) -> Option<Cause> {
        let ((at, report), offered) = (self.last_failure?, self.ledger.batches_of_outcomes() > 0);
        let unconfirmed = offered || self.unwritten.0.has_failure();
        let pools = self.is_closed() && !self.isolation.active;
        if !(unconfirmed && pools && self.ledger.view.outcomes.has_failure()) {
            return None;
        }
        let (pool, counted) = self.pooled(moment);
        let doubts = self.history.doubts(self.circuit.streak(), moment.local);
        let in_streak = at > pool.last_success && (offered || !doubts);
        let cause = if in_streak && moment.streak_limit.is_some_and(|limit| pool.streak() >= limit)
        {
            Cause::ConsecutiveFailures
        } else {
            moment.policy.failure_count().filter(|count| counted >= u64::from(*count))?;
            Cause::FailureCount
        };
        let role = Role::Closed(self.circuit.epoch);
        let report = Report { role, evidence: Evidence::Trip(cause), ..report };
        let opened =
            machine::record(self.circuit, report, moment.policy, moment.local_millis()).next;
        let streak_from = pool.streak_from().filter(|_| cause != Cause::FailureCount);
        if streak_from.is_none() || !doubts {
            self.show(opened, Some(cause));
        }
        self.propose(opened, cause, streak_from, moment);
        Some(cause)
    }

    /// Its own rule, or its own probe, has opened the circuit.
    pub(super) fn answer_for_opening(&mut self, cause: Cause, moment: Moment<'_>) {
        let (circuit, local) = (self.ledger.view.circuit, moment.local);
        let next_probe = local + self.circuit.cool_down_left(moment.local_millis()) * 1000;
        let sick = match self.isolation.active {
            true => self.isolation.until <= next_probe,
            false => local < self.isolation.suspect_until && !stands(cause, moment),
        };
        if sick {
            if self.proposed == 0 {
                self.proposed = (moment.unique)();
            }
            let until = moment.now + self.isolate(Micros::MAX, moment);
            let entry = Isolated { replica: self.name.clone(), trip: self.proposed, until };
            self.ledger.add(Change::Isolation(entry), moment);
        } else if !self.isolation.active && circuit.state == State::Closed {
            self.propose(self.circuit, cause, None, moment);
        }
    }

    fn propose(
        &mut self,
        opened: Circuit,
        cause: Cause,
        streak_from: Option<Micros>,
        moment: Moment<'_>,
    ) {
        self.proposed = (moment.unique)();
        // One that only completed the others' streak, and carries on, is not to blame.
        let isolates = if self.is_closed() { 0 } else { self.isolation.next_term(moment.local) };
        let (id, by, stands) = (self.proposed, self.name.clone(), stands(cause, moment));
        if streak_from.is_some() {
            // So that they count even if a peer's success has broken the streak.
            self.offer_outcomes(moment);
        }
        let trip = Trip { id, by, stands, isolates };
        self.ledger.add(Change::Trip { trip, opened, streak_from }, moment);
    }

    /// Begins a term of isolation that ends by the local time `latest`, and gives its length.
    pub(super) fn isolate(&mut self, latest: Micros, moment: Moment<'_>) -> Micros {
        let term = self.isolation.begin(latest, moment.local);
        self.unwritten = Default::default();
        let (name, seconds) = (&self.name, term / SECOND);
        self.warn(format!(
            "replica {name:?} is isolated for {seconds}s: it fails where others succeed"
        ));
        term
    }
}

/// Whether a trip holds whatever succeeds elsewhere.
fn stands(cause: Cause, moment: Moment<'_>) -> bool {
    cause == Cause::FailureCount && moment.counted_window().is_some()
}
