//! States, and the changes between them.

use std::fmt;
use std::time::SystemTime;

use crate::vocabulary::{Label, Name, named_enum};

named_enum! {
    /// What a breaker does with the next call.
    #[derive(Default)]
    State {
        /// Calls are admitted and counted.
        #[default]
        Closed = "closed",
        /// Calls are rejected until the cool-down is over.
        Open = "open",
        /// A few probes are admitted, to learn whether the dependency is back.
        HalfOpen = "half_open",
        /// An operator has calls rejected until further notice.
        ForcedOpen = "forced_open",
        /// An operator has calls admitted, whatever becomes of them.
        ForcedClosed = "forced_closed",
    }
}

named_enum! {
    /// Why the state changed.
    Cause {
        /// The streak reached `consecutive_failures`.
        ConsecutiveFailures = "consecutive_failures",
        /// The window holds `failure_count` failures.
        FailureCount = "failure_count",
        /// The window reached `failure_rate`.
        FailureRate = "failure_rate",
        /// The first probe was admitted.
        CoolDownElapsed = "cool_down_elapsed",
        /// A probe failed.
        ProbeFailed = "probe_failed",
        /// `close_after` probes succeeded.
        ProbesSucceeded = "probes_succeeded",
        /// `force_open`, `force_closed` or `reset`.
        Manual = "manual",
        /// Another replica changed it, and this one learnt so from the store.
        Peer = "peer",
        /// A pool has ejected the endpoint. The state of its breaker stays as it is.
        Ejected = "ejected",
        /// A pool has taken the endpoint back. The state of its breaker stays as it is.
        Returned = "returned",
    }
}

/// One change of state. Its `Display` is the line that is logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    pub(crate) name: Name,
    /// The state before.
    pub old: State,
    /// The state after.
    pub new: State,
    /// Why it changed.
    pub cause: Cause,
    /// When, by the wall clock.
    pub at: SystemTime,
    /// The rounds of probes that have failed in this outage: 0 on first opening, at most 15.
    pub failed_rounds: u8,
    /// On opening, the kind of failure that did it.
    pub label: Option<Label>,
    /// Fleet scope: the other replica whose trip this one has stopped for.
    pub peer: Option<String>,
}

impl Transition {
    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The level at which it is logged: info on entering half-open, and otherwise a warning.
    pub fn level(&self) -> log::Level {
        if self.new == State::HalfOpen { log::Level::Info } else { log::Level::Warn }
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, old, new, cause, at, .. } = self;
        let at = jiff::Timestamp::try_from(*at).unwrap_or(jiff::Timestamp::MAX);
        match cause {
            Cause::Ejected => {
                write!(f, "endpoint {name:?}: {cause} (it fails more than its peers")?
            }
            Cause::Returned => {
                write!(f, "endpoint {name:?}: {cause} (it gets its share gradually")?
            }
            _ => write!(f, "breaker {name:?}: {old} -> {new} ({cause}")?,
        }
        self.peer.iter().try_for_each(|peer| write!(f, " {peer:?}"))?;
        self.label.map_or(Ok(()), |label| write!(f, ": {label}"))?;
        write!(f, ") at {at:.3}")
    }
}

named_enum! {
    /// Who shares a circuit.
    #[derive(Default)]
    Scope {
        /// The threads of this process.
        #[default]
        Process = "process",
        /// The processes of this machine, through a mapped file (feature `host`).
        Host = "host",
        /// Replicas anywhere, through a store (features `valkey` and `dynamodb`).
        Fleet = "fleet",
    }
}
