//! What a replica's own calls say about a trip that it has only heard of.

use super::MEMORY;
use crate::rules::machine::Verdict;
use crate::scope::MAX_MARK;
use crate::scope::fleet::time::Micros;
use crate::storage::tally::{Tally, Totals};
use crate::vocabulary::Reason;

/// Successes that make a replica object.
const SUCCESSES_TO_OBJECT: u32 = 3;
/// Failures that stop a replica whose calls have all been succeeding.
const FAILURES_TO_STOP: u32 = 2;
/// A run of failures is taken for an outage once background errors give it less than this chance.
const CHANCE: f64 = 1e-6;

/// A breaker's tallies, as far as they matter here.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    successes: u64,
    failures: u64,
    in_flight: u64,
    rejected: u64,
}

impl From<Totals> for Counts {
    fn from(totals: Totals) -> Self {
        let sum = |tallies: &[Tally]| tallies.iter().map(|tally| totals.get(*tally)).sum::<u64>();
        let (successes, failures) = (totals.get(Tally::Successes), totals.get(Tally::Failures));
        let ended = successes + failures + sum(&[Tally::Ignored, Tally::Abandoned]);
        let in_flight = sum(&[Tally::Admitted, Tally::LetThrough]).saturating_sub(ended);
        Self { successes, failures, in_flight, rejected: totals.get(Tally::Rejected(Reason::Open)) }
    }
}

/// A replica's recent calls, by its own clock.
#[derive(Default)]
pub struct History {
    pub last_success: Option<Micros>,
    looked_at: Micros,
    seen: Counts,
    /// The tallies whose failures will be background errors once a later call has succeeded.
    checkpoint: Counts,
    /// The tallies that `calls` and `errors` have taken in, and when.
    settled: (Counts, Micros),
    calls: f64,
    errors: f64,
}

impl History {
    /// A forked child has its parent's tallies, and none of its calls.
    pub fn for_child(&self) -> Self {
        let (seen, looked_at) = (self.seen, self.looked_at);
        Self { looked_at, seen, checkpoint: seen, settled: (seen, 0), ..Self::default() }
    }

    /// Takes in the tallies, and the time of the latest success that has one.
    pub fn observe(&mut self, counts: Counts, dated: Option<Micros>, closed: bool, now: Micros) {
        let undated = (counts.successes > self.seen.successes).then_some(self.looked_at);
        self.last_success = self.last_success.max(undated).max(dated);
        (self.seen, self.looked_at) = (counts, now);
        let (checkpoint, (settled, then)) = (self.checkpoint, self.settled);
        if !closed {
            (self.checkpoint, self.settled.0) = (counts, counts);
        } else if counts.successes - checkpoint.successes > checkpoint.in_flight {
            // More successes than calls that were under way: one of them began afterwards.
            let kept = (-((now - then) as f64) / MEMORY as f64).exp();
            let errors = (checkpoint.failures - settled.failures) as f64;
            let successes = (checkpoint.successes - settled.successes) as f64;
            self.errors = self.errors * kept + errors;
            self.calls = self.calls * kept + errors + successes;
            (self.checkpoint, self.settled) = (counts, (checkpoint, now));
        }
    }

    pub fn rejected(&self) -> u64 {
        self.seen.rejected
    }

    /// The failures that bear out a trip: two, or more if two are nothing unusual here.
    fn failures_to_stop(&self) -> u32 {
        if !self.has_background_errors() {
            return FAILURES_TO_STOP;
        }
        // A few errors say little of their share, so each adds one at most.
        let unusual = CHANCE.log(self.errors / (self.calls + 1.0)).ceil().min(self.errors + 2.5);
        (unusual as u32).clamp(FAILURES_TO_STOP, 32)
    }

    pub fn has_background_errors(&self) -> bool {
        self.errors > 1.5
    }

    /// Whether a replica with this streak has evidence against an outage.
    pub fn doubts(&self, streak: u32, now: Micros) -> bool {
        self.last_success.is_some_and(|at| now < at + MEMORY) && streak < self.failures_to_stop()
    }
}

/// The first calls that a replica admits after reading of a trip, which decide what it does. They
/// are taken in the order of admission, so that quick failures weigh no more than slow successes.
#[derive(Clone, Copy, Default)]
pub struct Trial {
    pub trip: Option<u64>,
    /// What its calls carry. Never zero.
    pub mark: u8,
    admitted: u32,
    successes: u32,
    failures: u32,
}

impl Trial {
    pub fn after(self, trip: Option<u64>) -> Self {
        Self { trip, mark: self.mark % MAX_MARK + 1, ..Self::default() }
    }

    pub fn has_room(&self, history: &History) -> bool {
        self.admitted < history.failures_to_stop() + SUCCESSES_TO_OBJECT - 1
    }

    pub fn admit(&mut self) -> u8 {
        self.admitted += 1;
        self.mark
    }

    pub fn record(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Success => self.successes += 1,
            Verdict::Failure { .. } => self.failures += 1,
            Verdict::Neutral => self.admitted = self.admitted.saturating_sub(1),
        }
    }

    pub fn confirms_trip(&self, history: &History) -> bool {
        self.failures >= history.failures_to_stop()
    }

    pub fn refutes_trip(&self) -> bool {
        self.successes >= SUCCESSES_TO_OBJECT
    }
}
