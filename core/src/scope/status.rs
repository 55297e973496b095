//! A shared circuit, as an operator sees it.

use std::time::Duration;

use crate::rules::machine::Circuit;
use crate::storage::tally::{HostCounts, Tally, wrapping_sum};
use crate::vocabulary::{Millis, State};

/// What a host or a fleet shares of one circuit, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The name of its breakers.
    pub name: String,
    /// The state that the next caller will meet.
    pub state: State,
    /// What is left of the cool-down, while open.
    pub time_left: Option<Duration>,
    /// The streak; 0 unless closed.
    pub consecutive_failures: u32,
    /// The probes that hold a slot.
    pub probes_in_flight: u8,
    /// The probes that have succeeded in this round.
    pub probes_succeeded: u8,
    /// The rounds of probes that have failed in this outage, at most 15.
    pub failed_rounds: u8,
    /// Fleet scope: the replica that tripped the circuit, until that closes.
    pub tripped_by: Option<String>,
    /// Fleet scope: up to 32 replicas that are isolated.
    pub isolated: Vec<String>,
    /// Host scope: the calls of all processes, living and dead.
    pub calls: Option<Calls>,
}

/// A host's calls through one circuit. The fields mean what those of a snapshot do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Calls {
    /// Calls admitted.
    pub admitted: u64,
    /// Calls rejected, for any reason.
    pub rejected: u64,
    /// Calls that succeeded.
    pub successes: u64,
    /// Calls that failed.
    pub failures: u64,
    /// Calls that said nothing about the dependency.
    pub ignored: u64,
    /// Calls that ended without a verdict, or with their process.
    pub abandoned: u64,
    /// Calls under way in live processes.
    pub in_flight: u64,
}

impl Calls {
    #[cfg_attr(not(feature = "host"), expect(dead_code))]
    pub(crate) fn of(counts: HostCounts) -> Self {
        let totals = counts.totals();
        Self {
            admitted: totals.get(Tally::Admitted),
            rejected: wrapping_sum(totals.rejections()),
            successes: totals.get(Tally::Successes),
            failures: totals.get(Tally::Failures),
            ignored: totals.get(Tally::Ignored),
            abandoned: totals.get(Tally::Abandoned),
            in_flight: counts.in_flight(),
        }
    }
}

impl Status {
    pub(crate) fn new(name: String, circuit: Circuit, now: Millis) -> Self {
        let (state, round) = (circuit.state(now), circuit.round(now));
        Self {
            name,
            state,
            time_left: (state == State::Open)
                .then(|| Duration::from_millis(circuit.cool_down_left(now))),
            consecutive_failures: circuit.streak(),
            probes_in_flight: round.map_or(0, |round| round.in_flight),
            probes_succeeded: round.map_or(0, |round| round.succeeded),
            failed_rounds: circuit.failed_rounds(),
            tripped_by: None,
            isolated: Vec::new(),
            calls: None,
        }
    }
}
