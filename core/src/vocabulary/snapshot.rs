//! A breaker's state and tallies, read at one time.

use std::time::Duration;

use crate::vocabulary::{Label, Name, Reason, Scope, State, named_enum};

named_enum! {
    /// Where a breaker's policy came from.
    PolicySource {
        /// No key was given.
        BuiltIn = "built_in",
        /// The registry's keys, or a config file's `[defaults]`.
        Defaults = "defaults",
        /// Keys for this breaker alone: its own table in a config file, its constructor or `update`.
        Override = "override",
    }
}

pub(crate) type TransitionCounts<T> = [[T; State::ALL.len()]; State::ALL.len()];

/// A breaker's state and tallies.
///
/// Tallies are this process's, are never cleared, and are exact once the calls have ended:
/// `admitted + let_through = successes + failures + ignored + abandoned`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    pub(crate) name: Name,
    /// What the next caller will meet.
    pub state: State,
    /// The present streak; 0 unless closed.
    pub consecutive_failures: u32,
    /// The streak that would open the breaker now, named or learned.
    pub streak_threshold: Option<u32>,
    /// The learned limit on calls in flight, while it is in force. It can be under 1.
    pub learned_limit: Option<f64>,
    /// The learned pace in calls a second, while it is in force.
    pub learned_rate: Option<f64>,
    /// The kind of failure that last opened the circuit in this process.
    pub last_failure: Option<Label>,
    /// Rounds of probes that have failed in this outage, at most 15.
    pub failed_rounds: u8,
    /// What is left of the cool-down, while open.
    pub time_left: Option<Duration>,
    /// Probe slots that are taken.
    pub probes_in_flight: u8,
    /// Probes of this round that have succeeded.
    pub probes_succeeded: u8,
    /// Calls in the window. Successes are among them only if a rule needs them.
    pub window_calls: u64,
    /// Failures in the window.
    pub window_failures: u64,
    /// Calls admitted.
    pub admitted: u64,
    /// Calls rejected, for any reason.
    pub rejected: u64,
    /// Of the rejected calls, those that `dry_run` let through.
    pub let_through: u64,
    /// Calls that succeeded.
    pub successes: u64,
    /// Calls that failed, with the slow and stalled ones that counted as failures.
    pub failures: u64,
    /// Calls that said nothing about the dependency.
    pub ignored: u64,
    /// Calls dropped or cancelled without a verdict.
    pub abandoned: u64,
    /// Who shares the circuit.
    pub scope: Scope,
    /// Where the policy came from.
    pub policy_source: PolicySource,
    /// Fleet scope: the age of the state last read from the store.
    pub snapshot_age: Option<Duration>,
    /// Fleet scope: requests to the store that failed.
    pub store_errors: u64,
    /// Fleet scope: the latest request for this circuit failed.
    pub store_outage: bool,
    /// Fleet scope: this replica fails where others succeed, so it keeps its failures to itself.
    pub isolated: bool,
    pub(crate) in_flight: u64,
    pub(crate) rejections: [u64; Reason::ALL.len()],
    pub(crate) transitions: TransitionCounts<u64>,
}

impl Snapshot {
    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Calls rejected for `reason`.
    pub fn rejected_for(&self, reason: Reason) -> u64 {
        self.rejections[reason as usize]
    }

    /// Events from `old` to `new` that this process has fired.
    pub fn transitions(&self, old: State, new: State) -> u64 {
        self.transitions[old as usize][new as usize]
    }
}
