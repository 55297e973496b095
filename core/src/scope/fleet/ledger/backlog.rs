//! The changes that this replica has made and the store has not confirmed, in order.

use super::{MEMORY, Moment};
use crate::rules::machine::{self, Deadline, Epoch, Evidence, Report, Role, Verdict};
use crate::scope::fleet::outcomes::Outcomes;
use crate::scope::fleet::record::{Record, Standing};
use crate::scope::fleet::time::Micros;
use crate::vocabulary::{Cause, Millis, State};

/// Each write that fails strands one batch of outcomes. Beyond this many the oldest are dropped.
const MAX_BATCHES: usize = 64;

pub(super) enum Change {
    /// With the Retry-After of the latest of them.
    Outcomes(Outcomes, Millis),
    /// Kept apart from the outcomes that caused it, since the replica has already acted on it.
    Trip {
        opened: Standing,
        cause: Cause,
        /// Otherwise it was decided on stale state, and is decided again.
        firm: bool,
    },
    /// Undoes a trip whose streak was no streak.
    Retraction,
    ProbeEnd {
        lease_end: Deadline,
        verdict: Verdict,
        at: Micros,
        random: f64,
    },
}

impl Change {
    /// Changes a record of its own period, and gives the cause if the state changes.
    pub fn apply(&self, record: &mut Record, moment: Moment<'_>) -> Option<Cause> {
        match *self {
            Self::Outcomes(ref outcomes, _) => {
                record.outcomes.merge(outcomes, moment.now);
                None
            }
            Self::Trip { opened, .. } if opened.until + MEMORY < moment.now => None,
            // A rival came first. Its deadline stays, and it can no longer be retracted.
            Self::Trip { cause, .. } if record.circuit.state() == State::Open => {
                (record.circuit.streak_from, record.circuit.follows) = (None, None);
                Some(cause)
            }
            Self::Trip { mut opened, cause, .. } => {
                // A peer may have written a success that this replica had not read when it tripped.
                let last_success = record.outcomes.last_success;
                if opened.pooled_streak().is_some_and(|streak| streak.contains(&last_success)) {
                    return None;
                }
                opened.since = opened.since.max(record.circuit.since + 1);
                record.enter(opened);
                Some(cause)
            }
            Self::Retraction => {
                record.enter(record.circuit.retracted());
                Some(Cause::Peer)
            }
            Self::ProbeEnd { lease_end, verdict, at, random } => {
                // A cool-down runs from the failure. A slot is freed only if it is still this
                // probe's when the write is made.
                let when = if matches!(verdict, Verdict::Failure { .. }) { at } else { moment.now };
                let role = Role::Probe(Epoch::default(), lease_end);
                let report = Report {
                    role,
                    verdict,
                    evidence: Evidence::None,
                    random,
                    streak_threshold: moment.policy.consecutive_failures(),
                    mid_millisecond: false,
                };
                let step = machine::record(record.at(when), report, moment.policy, when / 1000);
                let mut next = record.circuit.after(step, when);
                if next.since != record.circuit.since {
                    // Later changes name the new period, so every replay must give it one name.
                    next.since = at.max(record.circuit.since + 1);
                }
                record.enter(next);
                step.cause
            }
        }
    }
}

struct Entry {
    period: Micros,
    /// The number of the first write that carries it.
    write: u64,
    change: Change,
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: Vec<Entry>,
    writes: u64,
}

impl Backlog {
    pub fn push(&mut self, period: Micros, change: Change) {
        self.entries.push(Entry { period, write: self.writes + 1, change });
    }

    pub fn add_outcomes(
        &mut self,
        period: Micros,
        new: Outcomes,
        retry_after: Millis,
        now: Micros,
    ) {
        if let Some(Entry { period: same, write, change: Change::Outcomes(batch, latest) }) =
            self.entries.last_mut()
            && *same == period
            && *write > self.writes
        {
            batch.merge(&new, now);
            *latest = retry_after;
            return;
        }
        if self.entries.len() >= MAX_BATCHES {
            let oldest = self.entries.iter().position(Entry::is_outcomes);
            oldest.map(|at| self.entries.remove(at));
        }
        self.push(period, Change::Outcomes(new, retry_after));
    }

    /// Numbers a write of all that is here. Later outcomes go into a new batch.
    pub fn seal(&mut self) -> u64 {
        self.writes += 1;
        self.writes
    }

    pub fn confirm(&mut self, write: u64) {
        self.entries.retain(|entry| entry.write > write);
    }

    /// Drops what `write` carried, if it would be wrong to apply it twice.
    pub fn write_off(&mut self, write: u64) {
        let repeatable = |entry: &Entry| matches!(entry.change, Change::Trip { .. });
        self.entries.retain(|entry| entry.write > write || repeatable(entry));
    }

    pub fn drop_outcomes(&mut self) {
        self.entries.retain(|entry| !entry.is_outcomes());
    }

    pub fn rename_period(&mut self, old: Micros, new: Micros) {
        for entry in self.entries.iter_mut().filter(|entry| entry.period == old) {
            entry.period = new;
        }
    }

    /// Applies every change, drops the late ones, and gives the cause of the last transition.
    pub fn replay(&mut self, record: &mut Record, moment: Moment<'_>) -> Option<Cause> {
        let mut last = None;
        self.entries.retain(|entry| !matches!(entry.change, Change::Trip { firm: false, .. }));
        self.entries.retain(|entry| {
            let current = entry.fits(record.circuit);
            let cause = current.then(|| entry.change.apply(record, moment)).flatten();
            last = cause.or(last);
            current && (cause.is_some() || !matches!(entry.change, Change::Trip { .. }))
        });
        last
    }

    /// All the outcomes of `period`, with the Retry-After of the latest.
    pub fn outcomes(&self, period: Micros, now: Micros) -> Option<(Outcomes, Millis)> {
        let mut all: Option<(Outcomes, Millis)> = None;
        for entry in self.entries.iter().filter(|entry| entry.period == period) {
            if let Change::Outcomes(batch, retry_after) = &entry.change {
                let all = all.get_or_insert_default();
                all.0.merge(batch, now);
                all.1 = *retry_after;
            }
        }
        all
    }

    /// Whether it holds a trip, a retraction or the end of a probe.
    pub fn has_step(&self) -> bool {
        !self.entries.iter().all(Entry::is_outcomes)
    }
}

impl Entry {
    fn is_outcomes(&self) -> bool {
        matches!(self.change, Change::Outcomes(..))
    }

    fn fits(&self, circuit: Standing) -> bool {
        let needed = match self.change {
            Change::Trip { opened, .. } if circuit.follows == Some(self.period) => {
                return opened.streak_from.is_none();
            }
            Change::Outcomes(..) | Change::Trip { .. } => State::Closed,
            Change::Retraction if circuit.streak_from.is_none() => return false,
            Change::Retraction => State::Open,
            Change::ProbeEnd { .. } => State::HalfOpen,
        };
        self.period == circuit.since && circuit.state() == needed
    }
}
