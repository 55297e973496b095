//! Every metric, defined once.

use crate::limits::{Limits, Usage};
use crate::pool::{Endpoint, Pool};
use crate::storage::tally::HostCounts;
use crate::storage::tally::wrapping_sum;
use crate::vocabulary::{Priority, Reason, Resource, Scope, Snapshot, State};

/// Whether a metric only rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// It only rises. Its name ends in `_total`.
    Counter,
    /// It rises and falls.
    Gauge,
}

/// Takes a sample: the values of the family's own labels, and its number.
pub(super) type Emit<'a> = &'a mut dyn FnMut(&[&'static str], f64);

#[derive(Debug)]
pub(super) enum Reader {
    Breaker(fn(&Snapshot, Emit<'_>)),
    Limits(fn(&LimitsReading, Emit<'_>)),
    Pool(fn(&Pool) -> f64),
    Endpoint(fn(&Endpoint) -> Option<f64>),
}

#[derive(Debug)]
pub(super) struct LimitsReading {
    pub limits: Limits,
    /// In host scope, the overflows of all processes.
    pub host: Option<HostCounts>,
}

impl LimitsReading {
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.host, &other.host) {
            (Some(ours), Some(theirs)) => ours.source == theirs.source,
            _ => self.limits.ptr_eq(&other.limits),
        }
    }

    fn usage(&self, resource: Resource, priority: Priority) -> Usage {
        let (usage, cell) =
            (self.limits.usage(resource, priority), HostCounts::overflow_cell(priority, resource));
        Usage { overflows: self.host.as_ref().map_or(usage.overflows, |it| it.get(cell)), ..usage }
    }
}

/// One metric.
#[derive(Debug)]
#[non_exhaustive]
pub struct Family {
    /// Its Prometheus name.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Whether it only rises.
    pub kind: Kind,
    /// The names of its labels.
    pub labels: &'static [&'static str],
    pub(super) reader: Reader,
}

macro_rules! of_breaker {
    ($kind:ident $name:literal [$($label:literal),*] $help:literal, $read:expr) => {
        Family {
            name: $name,
            help: $help,
            kind: Kind::$kind,
            labels: &["breaker", "scope", "policy_source", $($label),*],
            reader: Reader::Breaker($read),
        }
    };
}

macro_rules! of_limits {
    ($kind:ident $name:literal $help:literal, $read:expr) => {
        Family {
            name: $name,
            help: $help,
            kind: Kind::$kind,
            labels: &["limits", "resource", "priority"],
            reader: Reader::Limits(|limits, emit| each_usage(limits, emit, $read)),
        }
    };
}

macro_rules! of_endpoint {
    ($kind:ident $name:literal $help:literal, $read:expr) => {
        Family {
            name: $name,
            help: $help,
            kind: Kind::$kind,
            labels: &["pool", "breaker"],
            reader: Reader::Endpoint($read),
        }
    };
}

/// Every metric that a [`Scrape`](super::Scrape) has.
pub static FAMILIES: &[Family] = &[
    of_breaker!(Counter "tripword_admissions_total" ["result", "reason"]
        "Calls that asked to start, by result and reason for rejection", admissions),
    of_breaker!(Counter "tripword_calls_total" ["outcome"]
        "Calls that ended, by outcome", calls),
    of_breaker!(Gauge "tripword_calls_in_flight" []
        "Calls that have started and not ended",
        |breaker, emit| emit(&[], breaker.in_flight as f64)),
    of_breaker!(Counter "tripword_refused_calls_total" []
        "Calls that never reached the dependency: rejections, less those of a dry run",
        |breaker, emit| emit(&[], refused(breaker) as f64)),
    of_breaker!(Counter "tripword_transitions_total" ["old", "new"]
        "Changes of state that this process, or in host scope any, made or learnt of", transitions),
    of_breaker!(Gauge "tripword_state" ["state"]
        "1 for the present state, and 0 for the others", state),
    of_breaker!(Gauge "tripword_failed_rounds" []
        "Rounds of probes that have failed in this outage, at most 15",
        |breaker, emit| emit(&[], breaker.failed_rounds.into())),
    of_breaker!(Gauge "tripword_streak_threshold" []
        "Failures in a row that would open the breaker, named or learned",
        |breaker, emit| if_any(breaker.streak_threshold.map(f64::from), emit)),
    of_breaker!(Gauge "tripword_learned_limit" []
        "The learned limit on calls in flight, while it is in force",
        |breaker, emit| if_any(breaker.learned_limit, emit)),
    of_breaker!(Gauge "tripword_learned_rate" []
        "The learned pace in calls a second, while it is in force",
        |breaker, emit| if_any(breaker.learned_rate, emit)),
    of_breaker!(Gauge "tripword_snapshot_age_seconds" []
        "Age of the state last read from the store",
        |breaker, emit| if_any(breaker.snapshot_age.map(|age| age.as_secs_f64()), emit)),
    of_breaker!(Counter "tripword_store_errors_total" []
        "Requests to the store that failed",
        |breaker, emit| if_fleet(breaker, breaker.store_errors as f64, emit)),
    of_breaker!(Gauge "tripword_store_outage" []
        "1 while the store cannot be used",
        |breaker, emit| if_fleet(breaker, breaker.store_outage.into(), emit)),
    of_breaker!(Gauge "tripword_isolated" []
        "1 while this replica is isolated, since it fails where others succeed",
        |breaker, emit| if_fleet(breaker, breaker.isolated.into(), emit)),
    of_limits!(Gauge "tripword_limit_in_use" "Slots in use", |usage| Some(usage.in_use as f64)),
    of_limits!(Gauge "tripword_limit_remaining" "Slots free, where there is a limit",
        |usage| usage.remaining.map(|free| free as f64)),
    of_limits!(Gauge "tripword_limit_peak" "Most slots ever in use at once",
        |usage| Some(usage.peak as f64)),
    of_limits!(Counter "tripword_limit_overflows_total" "Times that a slot was refused",
        |usage| Some(usage.overflows as f64)),
    of_endpoint!(Gauge "tripword_endpoint_ejected" "1 while the endpoint gets only trial calls",
        |endpoint| Some(endpoint.ejected.into())),
    of_endpoint!(Counter "tripword_endpoint_ejections_total" "Times that the endpoint was ejected",
        |endpoint| Some(endpoint.ejections as f64)),
    of_endpoint!(Counter "tripword_endpoint_returns_total" "Times that the endpoint was taken back",
        |endpoint| Some(endpoint.returns as f64)),
    of_endpoint!(Gauge "tripword_endpoint_in_flight" "Calls to the endpoint that have not ended",
        |endpoint| Some(endpoint.in_flight.into())),
    of_endpoint!(Gauge "tripword_endpoint_latency_seconds" "The endpoint's typical time to answer",
        |endpoint| endpoint.latency.map(|latency| latency.as_secs_f64())),
    of_endpoint!(Gauge "tripword_endpoint_success_ratio" "The share of recent calls that succeeded",
        |endpoint| Some(endpoint.success_rate)),
    Family {
        name: "tripword_pool_turned_away_total",
        help: "Calls that no endpoint of the pool would take",
        kind: Kind::Counter,
        labels: &["pool"],
        reader: Reader::Pool(|pool| pool.turned_away() as f64),
    },
];

fn admissions(breaker: &Snapshot, emit: Emit<'_>) {
    emit(&["admitted", "none"], breaker.admitted as f64);
    // That reason is a registry's, and no breaker's.
    for &reason in Reason::ALL.iter().filter(|reason| **reason != Reason::NoEndpoint) {
        emit(&["rejected", reason.as_str()], breaker.rejected_for(reason) as f64);
    }
}

fn calls(breaker: &Snapshot, emit: Emit<'_>) {
    emit(&["success"], breaker.successes as f64);
    emit(&["failure"], breaker.failures as f64);
    emit(&["ignored"], breaker.ignored as f64);
    emit(&["abandoned"], breaker.abandoned as f64);
}

/// A call that is being let through is counted so before it is as rejected. Meanwhile it must not
/// cancel a refusal for a reason that a dry run does not cover.
fn refused(breaker: &Snapshot) -> u64 {
    let covered = wrapping_sum([Reason::Open, Reason::Probing].map(|it| breaker.rejected_for(it)));
    breaker.rejected.saturating_sub(breaker.let_through.min(covered))
}

fn transitions(breaker: &Snapshot, emit: Emit<'_>) {
    use State::{Closed, HalfOpen, Open};
    // Present from the start, so that a rate sees their first step.
    const AUTOMATIC: [(State, State); 4] =
        [(Closed, Open), (Open, HalfOpen), (HalfOpen, Open), (HalfOpen, Closed)];
    for &old in State::ALL {
        for &new in State::ALL {
            let count = breaker.transitions(old, new);
            if count > 0 || AUTOMATIC.contains(&(old, new)) {
                emit(&[old.as_str(), new.as_str()], count as f64);
            }
        }
    }
}

fn state(breaker: &Snapshot, emit: Emit<'_>) {
    for &state in State::ALL {
        emit(&[state.as_str()], u8::from(state == breaker.state).into());
    }
}

fn if_any(value: Option<f64>, emit: Emit<'_>) {
    value.into_iter().for_each(|value| emit(&[], value));
}

fn if_fleet(breaker: &Snapshot, value: f64, emit: Emit<'_>) {
    if_any((breaker.scope == Scope::Fleet).then_some(value), emit);
}

fn each_usage(limits: &LimitsReading, emit: Emit<'_>, read: fn(Usage) -> Option<f64>) {
    for &resource in Resource::LIMITED {
        for &priority in Priority::ALL {
            if let Some(value) = read(limits.usage(resource, priority)) {
                emit(&[resource.as_str(), priority.as_str()], value);
            }
        }
    }
}
