//! The breaker and the limits of each replica, from flags and a config file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Arg, ArgMatches, Command};
use tripword::raw::nearest;
use tripword::{
    Breaker, Config, Limits, LimitsBuilder, ManualClock, Policy, PolicyBuilder, Priority, Scope,
    Value,
};

use super::scenario::Scenario;
use crate::text;

const BREAKER: &str = "Breaker (any of these turns it on)";
const LIMITS: &str = "Limits, for each replica";

/// The keys that can matter in a run, each with its kind of value and its help. The core checks
/// their values and has their defaults.
const POLICY_KEYS: [(&str, &str, &str); 15] = [
    ("adaptive", "BOOL", "Learn a streak, a limit and a pace [default: unless a rule is named]"),
    ("consecutive_failures", "N", "Open on this many failures in a row"),
    ("failure_count", "N", "Open on this many failures in the window"),
    ("failure_rate", "FRACTION", "Open when this fraction of the window's calls failed"),
    ("min_calls", "N", "The calls that --failure-rate needs"),
    ("window", "DURATION", "A sliding window of time"),
    ("window_calls", "N", "A window of the last calls"),
    ("slow_call", "DURATION", "Count an answer that took this long as a failure"),
    ("call_timeout", "DURATION", "Give up on a call after this long"),
    ("cool_down", "DURATION", "How long to stay open"),
    ("max_cool_down", "DURATION", "Double the cool-down after each failed round, up to this"),
    ("jitter", "FRACTION", "Add up to this fraction to each cool-down"),
    ("probes", "N", "Probes in flight at once"),
    ("close_after", "N", "Close after this many successful probes"),
    ("probe_lease", "DURATION", "How long a probe holds its slot"),
];
const LIMIT_KEYS: [(&str, &str, &str); 8] = [
    ("max_requests", "N", "Calls in flight [default: 1 with --max-pending, or else unlimited]"),
    ("max_pending_requests", "N", "Calls that may wait for one of those slots"),
    ("pending_timeout", "DURATION", "How long they may wait"),
    ("max_retries", "N", "Retries in flight"),
    ("retry_budget_percent", "PERCENT", "Limit retries to this share of the calls"),
    ("min_retry_concurrency", "N", "Retries that the budget always allows"),
    (
        "retry_ratio",
        "FRACTION",
        "Limit the retries of the last 10 s to this share of first attempts",
    ),
    ("min_retries_per_second", "N", "Retries that --retry-ratio always allows"),
];

#[derive(clap::Args)]
pub struct Flags {
    /// Use the default policy, or that of the breaker NAME in --config
    #[arg(long, value_name = "NAME", help_heading = BREAKER)]
    breaker: Option<Option<String>>,
    /// Take the policy and limits from this file; flags stand over it
    #[arg(long, value_name = "FILE", help_heading = BREAKER)]
    config: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
}

/// The keys that were given as flags.
struct Keys {
    policy: Vec<(&'static str, String)>,
    limits: Vec<(&'static str, String)>,
}

impl clap::Args for Keys {
    fn augment_args(command: Command) -> Command {
        let flag = |(key, kind, help): (&'static str, &'static str, &'static str), heading| {
            let long: &str = key.replace('_', "-").leak();
            Arg::new(key).long(long).value_name(kind).help(help).help_heading(heading)
        };
        let limits = LIMIT_KEYS.map(|key| match flag(key, LIMITS) {
            arg if key.0 == "max_pending_requests" => arg.visible_alias("max-pending"),
            arg if key.0 == "retry_budget_percent" => arg.visible_alias("retry-budget"),
            arg => arg,
        });
        command.args(POLICY_KEYS.map(|key| flag(key, BREAKER))).args(limits)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Keys {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |&(key, ..): &(_, _, _)| Some((key, matches.get_one::<String>(key)?.clone()));
        Ok(Self {
            policy: POLICY_KEYS.iter().filter_map(given).collect(),
            limits: LIMIT_KEYS.iter().filter_map(given).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|keys| *self = keys)
    }
}

#[derive(Default)]
pub struct Protection {
    pub policy: Option<Policy>,
    limits: Option<LimitsBuilder>,
}

impl Flags {
    pub fn resolve(&self, scenario: &Scenario) -> Result<Protection> {
        let name = self.breaker.as_ref().and_then(Option::as_deref);
        let Protection { mut policy, mut limits } = match (&self.config, name) {
            (Some(file), name) => Protection::from_file(file, name, scenario)?,
            (None, Some(name)) => bail!("--breaker {name:?} needs the --config that describes it"),
            (None, None) => Protection::default(),
        };
        if self.breaker.is_some() || !self.keys.policy.is_empty() {
            let mut changes = PolicyBuilder::default();
            for (key, text) in &self.keys.policy {
                changes.set(key, text.as_str())?;
            }
            policy = Some(policy.unwrap_or_default().to_builder().merged(&changes).build()?);
        }
        for (key, text) in &self.keys.limits {
            limits.get_or_insert_default().set(Priority::Default, key, text.as_str())?;
        }
        // Nobody waits for an unlimited resource, so a cap alone would do nothing.
        let given = |wanted| self.keys.limits.iter().any(|(key, _)| *key == wanted);
        if let Some(keys) = &mut limits
            && given("max_pending_requests")
            && !given("max_requests")
            && limit(&keys.clone().build()?, "max_requests") == Value::Off
        {
            keys.set(Priority::Default, "max_requests", 1)?;
        }
        Ok(Protection { policy, limits })
    }
}

fn limit(limits: &Limits, key: &str) -> Value {
    limits
        .entries(Priority::Default)
        .find(|entry| entry.0 == key)
        .map_or(Value::Off, |entry| entry.1)
}

impl Protection {
    fn from_file(file: &Path, name: Option<&str>, scenario: &Scenario) -> Result<Self> {
        let config = Config::read(file)?;
        let names = || config.overrides().map(|(name, _)| name);
        let breaker = match name {
            None => config.defaults(),
            Some(name) if names().any(|known| known == name) => config.breaker(name),
            Some(name) => match nearest(name, names()) {
                Some(meant) => bail!("{file:?} has no breaker {name:?}: did you mean {meant:?}?"),
                None => bail!("{file:?} has no breaker {name:?}: leave it out to use [defaults]"),
            },
        };
        if breaker.scope() != Scope::Process && scenario.replicas > 1 {
            text::complain("in the lab each replica has a circuit of its own, whatever its scope");
        }
        let limits = config.limits().find(|(name, _)| Some(*name) == breaker.limits());
        if limits.is_some_and(|(_, keys)| keys.scope() != Scope::Process) && scenario.replicas > 1 {
            text::complain("in the lab each replica has limits of its own, whatever their scope");
        }
        Ok(Self {
            policy: Some(breaker.policy().clone()),
            limits: limits.map(|(_, keys)| keys.clone().unshared()),
        })
    }

    pub fn is_none(&self) -> bool {
        self.policy.is_none() && self.limits.is_none()
    }

    /// What guards one replica. With no policy it is a breaker that is forced closed.
    pub fn guard(&self, clock: &ManualClock) -> Result<Breaker> {
        let policy = self.policy.clone().unwrap_or_default();
        let mut builder = Breaker::builder("lab").policy(policy).clock(clock.clone());
        if let Some(limits) = &self.limits {
            builder = builder.limits(limits.clone().clock(clock.clone()).build()?);
        }
        let breaker = builder.build()?;
        if self.policy.is_none() {
            breaker.force_closed()?;
        }
        Ok(breaker)
    }
}
