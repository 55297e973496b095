//! What a replica can do to the record. Each change is made again on every record that it reads,
//! until the store has it or it no longer fits.

use super::Moment;
use super::pool::Pool;
use super::record::{Isolated, Record, Trip};
use crate::rules::machine::{self, Circuit, Command, Deadline, Phase, Report, Verdict};
use crate::scope::fleet::time::Micros;
use crate::vocabulary::{Cause, State};

pub enum Change {
    Outcomes(Pool),
    Trip {
        trip: Trip,
        /// The proposer's own cool-down, by its own clock.
        opened: Circuit,
        /// Set if it rests on a pooled streak, which any later success breaks.
        streak_from: Option<Micros>,
    },
    /// To this trip, or to the nameless one that 0.1 wrote.
    Objection(Option<u64>),
    /// With the latest trip that the prober itself proposed.
    ProbeEnd(Report, u64),
    /// A replica that has callers and has not just failed wants the next round.
    Reservation,
    Isolation(Isolated),
}

pub struct Entry {
    pub change: Change,
    /// The period in which it was made, and when.
    pub period: Micros,
    pub at: Micros,
    /// The number of the first write that carries it.
    pub write: u64,
}

impl Entry {
    /// Changes the record, and gives the cause of a transition. `None` if it does not fit.
    pub fn apply(&self, record: &mut Record, moment: Moment<'_>) -> Option<Option<Cause>> {
        let (at, Moment { now, max_staleness, .. }) = (self.at, moment);
        let (circuit, same_period) = (record.circuit, record.circuit.since == self.period);
        // An earlier period is what a store that has lost its record shows.
        let still_closed = circuit.state == State::Closed && circuit.since <= self.period;
        match &self.change {
            Change::Outcomes(outcomes) if still_closed => {
                record.outcomes.merge(outcomes, now).then_some(())?;
            }
            Change::Trip { trip, opened, streak_from } if still_closed => {
                let left = opened.cool_down_left(moment.local_millis());
                let broken = streak_from.is_some_and(|from| from <= record.outcomes.last_success);
                if broken || (left == 0 && at + super::MEMORY < now) {
                    return None;
                }
                let (until, failed_rounds) = (Deadline(0), opened.failed_rounds());
                let phase = Phase::Open { until, lead: 0, failed_rounds };
                record.enter(Circuit { phase, ..record.at(at).next_epoch() }, at);
                let least = (at.min(now) + max_staleness) / 1000;
                record.circuit.until = (now / 1000 + left).max(least) * 1000;
                record.trip = Some(trip.clone());
            }
            Change::Objection(id) if circuit.is_tripped() && record.trip_id() == *id => {
                // Old successes say nothing about the present.
                if !(id.is_some() || same_period) || at + 3 * max_staleness < now {
                    return None;
                }
                if let Some(trip) = record.trip.take_if(|trip| trip.isolates > 0) {
                    let until = at + trip.isolates.min(super::isolation::LONGEST);
                    record.isolate(Isolated { replica: trip.by, trip: trip.id, until }, now);
                }
                record.enter(machine::command(record.at(at), Command::Reset).next, at);
            }
            Change::ProbeEnd(report, proposed) if same_period => {
                // A slot is freed only if it is still this probe's when the write is made.
                let when = if matches!(report.verdict, Verdict::Failure { .. }) { at } else { now };
                let step = machine::record(record.at(when), *report, moment.policy, when / 1000);
                if step.cause == Some(Cause::ProbesSucceeded) && circuit.failed_rounds == 0 {
                    let refuted = record.trip_id().filter(|id| id != proposed);
                    record.refuted = refuted.unwrap_or(record.refuted);
                }
                record.enter(step.next, when);
                if record.circuit.since != circuit.since {
                    // Later changes name the new period, so every replay must give it one name.
                    record.circuit.since = at.max(circuit.since + 1);
                }
                if step.cause == Some(Cause::ProbeFailed) {
                    record.circuit.until = record.circuit.until.max(at + max_staleness);
                }
                return Some(step.cause);
            }
            Change::Reservation if same_period && record.reserved_until == 0 => {
                let waiting = circuit.state == State::Open && now < circuit.until;
                record.reserved_until = waiting.then_some(circuit.until + 2 * max_staleness)?;
            }
            Change::Isolation(entry) if record.reset_at <= self.period => {
                record.isolate(entry.clone(), now);
            }
            _ => return None,
        }
        Some(None)
    }
}
