//! What a run leaves behind. Its fields are the keys of the JSON output.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

/// A number of calls. Only the plain model has fractions of one.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Calls(pub f64);

impl Serialize for Calls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.fract() {
            0.0 => serializer.serialize_u64(self.0 as u64),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

impl From<u64> for Calls {
    fn from(calls: u64) -> Self {
        Self(calls as f64)
    }
}

/// Each list has an entry for every whole second from 0: a level then, or what happened in the
/// second that ended then.
#[derive(Default, Serialize)]
pub struct Run {
    pub backlog: Vec<Calls>,
    pub arrived: Vec<Calls>,
    pub retried: Vec<Calls>,
    pub completed: Vec<Calls>,
    pub failed: Vec<Calls>,
    pub rejected: Vec<Calls>,
    /// Empty if there is no breaker.
    pub states: Vec<States>,
    pub summary: Summary,
    /// When `states` changed, in seconds, as finely as a plot can show.
    #[serde(skip)]
    pub changes: Vec<(f64, States)>,
}

/// How many replicas' breakers are in each state.
#[derive(Clone, Copy, Default, Serialize)]
pub struct States {
    pub closed: u16,
    pub open: u16,
    pub half_open: u16,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub arrived: Calls,
    pub retried: Calls,
    pub completed: Calls,
    pub failed: Calls,
    pub rejected: Calls,
    pub rejected_by_reason: BTreeMap<&'static str, u64>,
    pub overloaded_by_resource: BTreeMap<&'static str, u64>,
    /// Calls that went to the dependency in its outage, or were there when it began.
    pub wasted: u64,
    /// Calls that the dependency was left to answer after their client had given up.
    pub timed_out: u64,
    pub peak_backlog: Calls,
    pub time_to_open: Option<f64>,
    pub time_to_recover: Option<f64>,
    /// The plain model's.
    pub time_to_drain: Option<f64>,
}
