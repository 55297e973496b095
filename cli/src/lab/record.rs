//! What a run leaves behind. Its fields are the keys of the JSON output.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Serialize, Serializer};
use tripword::raw::Refusal;
use tripword::{Reason, Snapshot, State};

use super::dependency::Waste;
use super::units::{MICROSECOND, SECOND};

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

pub fn total(list: &[Calls]) -> f64 {
    list.iter().fold(0.0, |sum, calls| sum + calls.0)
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
    pub shed: Vec<Calls>,
    pub wasted: Vec<Calls>,
    pub timed_out: Vec<Calls>,
    pub over_quota: Vec<Calls>,
    /// The good answers' mean, in seconds. Empty in the plain model.
    pub latency: Vec<Option<f64>>,
    /// These three are empty if there is no breaker.
    pub states: Vec<States>,
    pub learned_limit: Vec<Option<f64>>,
    pub learned_rate: Vec<Option<f64>>,
    pub summary: Summary,
    /// When `states` changed, in seconds, as finely as a plot can show.
    #[serde(skip)]
    pub changes: Vec<(f64, States)>,
    /// In the scored seconds.
    #[serde(skip)]
    pub good_by_replica: Vec<u64>,
}

/// What the clients did in one second.
#[derive(Default)]
pub struct Counts {
    pub arrived: u64,
    pub retried: u64,
    pub completed: u64,
    pub failed: u64,
    pub rejected: u64,
    pub shed: u64,
    /// The sum over the completed calls, in the unit of virtual time.
    pub latency: f64,
}

/// The sums over the replicas that have a limit or a pace in force.
#[derive(Default)]
pub struct Learned {
    limit: Option<f64>,
    rate: Option<f64>,
}

impl Learned {
    /// Returns whether there was anything to add.
    pub fn add(&mut self, snapshot: &Snapshot) -> bool {
        let Snapshot { learned_limit, learned_rate, .. } = *snapshot;
        for (sum, part) in [(&mut self.limit, learned_limit), (&mut self.rate, learned_rate)] {
            *sum = part.map(|part| part + sum.unwrap_or(0.0)).or(*sum);
        }
        learned_limit.or(learned_rate).is_some()
    }
}

impl Run {
    pub fn add_row(&mut self, counts: Counts, waste: Waste, backlog: u64) {
        self.backlog.push(backlog.into());
        self.arrived.push(counts.arrived.into());
        self.retried.push(counts.retried.into());
        self.completed.push(counts.completed.into());
        self.failed.push(counts.failed.into());
        self.rejected.push(counts.rejected.into());
        self.shed.push(counts.shed.into());
        self.wasted.push(waste.on_the_dead.into());
        self.timed_out.push(waste.timed_out.into());
        self.over_quota.push(waste.over_quota.into());
        let micros = (counts.latency / counts.completed as f64 / MICROSECOND as f64).round();
        self.latency.push((counts.completed > 0).then_some(micros / (SECOND / MICROSECOND) as f64));
    }

    pub fn add_breakers(&mut self, states: States, learned: Learned) {
        let rounded = |sum: f64| (sum * 100.0).round() / 100.0;
        self.states.push(states);
        self.learned_limit.push(learned.limit.map(rounded));
        self.learned_rate.push(learned.rate.map(rounded));
    }

    pub fn sum_up(&mut self, peak_backlog: u64) {
        let summary = &mut self.summary;
        summary.arrived = Calls(total(&self.arrived));
        summary.retried = Calls(total(&self.retried));
        summary.completed = Calls(total(&self.completed));
        summary.failed = Calls(total(&self.failed));
        summary.rejected = Calls(total(&self.rejected));
        summary.wasted = Calls(total(&self.wasted));
        summary.timed_out = Calls(total(&self.timed_out));
        summary.over_quota = Calls(total(&self.over_quota));
        summary.peak_backlog = peak_backlog.into();
    }

    /// The good answers of the scored seconds.
    pub fn good(&self) -> u64 {
        self.good_by_replica.iter().sum()
    }

    pub fn score(&mut self, rows: Range<usize>, achievable: u64) {
        let sum = |lists: &[&Vec<Calls>]| -> f64 {
            lists.iter().map(|list| total(&list[rows.clone()])).sum()
        };
        let waste = sum(&[&self.wasted, &self.timed_out, &self.over_quota]);
        let good = self.good() as f64;
        self.summary.score = Some(Score {
            achievable,
            goodput: if achievable == 0 { 1.0 } else { good / achievable as f64 },
            waste: waste / sum(&[&self.arrived, &self.retried]).max(waste).max(1.0),
            shares: self.good_by_replica.iter().map(|&own| own as f64 / good.max(1.0)).collect(),
        });
    }
}

/// How many replicas' breakers are in each state.
#[derive(Clone, Copy, Default, Serialize)]
pub struct States {
    pub closed: u16,
    pub open: u16,
    pub half_open: u16,
}

impl States {
    pub fn count_of(&mut self, state: State) -> &mut u16 {
        match state {
            State::Open => &mut self.open,
            State::HalfOpen => &mut self.half_open,
            _ => &mut self.closed,
        }
    }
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
    pub shed_by_resource: BTreeMap<&'static str, u64>,
    /// Calls that went to the dependency while it was down, or were there when it died.
    pub wasted: Calls,
    /// Calls that the dependency was left to answer after their client had given up.
    pub timed_out: Calls,
    /// Calls that a quota answered with 429.
    pub over_quota: Calls,
    pub peak_backlog: Calls,
    pub time_to_open: Option<f64>,
    pub time_to_recover: Option<f64>,
    /// The plain model's.
    pub time_to_drain: Option<f64>,
    /// None in the plain model.
    #[serde(flatten)]
    pub score: Option<Score>,
}

impl Summary {
    pub fn count(&mut self, refusal: Refusal) {
        *self.rejected_by_reason.entry(refusal.reason().as_str()).or_default() += 1;
        let by_resource = match refusal.reason() {
            Reason::Shed => &mut self.shed_by_resource,
            _ => &mut self.overloaded_by_resource,
        };
        if let Some(resource) = refusal.resource() {
            *by_resource.entry(resource.as_str()).or_default() += 1;
        }
    }
}

/// How a run did in the scored seconds.
#[derive(Clone, Default, Serialize)]
pub struct Score {
    /// The most good answers that any run of the same calls got.
    pub achievable: u64,
    /// Good answers, as a fraction of those.
    pub goodput: f64,
    /// The fraction of attempts that were wasted, timed out or over quota.
    pub waste: f64,
    /// Each replica's fraction of the good answers.
    pub shares: Vec<f64>,
}

impl Score {
    pub fn least_share(&self) -> f64 {
        self.shares.iter().copied().fold(1.0, f64::min)
    }
}
