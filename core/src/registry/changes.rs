//! What a reload changed, as lines for the log. No line shows a store, which may hold a secret.

use std::collections::BTreeSet;

use super::config::{BreakerConfig, Config};
use crate::limits::Limits;
use crate::settings::Value;
use crate::vocabulary::Priority;

/// `key old -> new` for each key that differs. Both sides list the same keys.
pub(super) fn of_keys<K: std::fmt::Display>(
    old: impl IntoIterator<Item = (K, Value)>,
    new: impl IntoIterator<Item = (K, Value)>,
) -> Vec<String> {
    let changed = old.into_iter().zip(new).filter(|(old, new)| old.1 != new.1);
    changed.map(|((key, old), (_, new))| format!("{key} {old} -> {new}")).collect()
}

pub(super) fn line(subject: std::fmt::Arguments<'_>, changes: &[String]) -> Option<String> {
    (!changes.is_empty()).then(|| format!("{subject}: {}", changes.join(", ")))
}

/// A line for the defaults, and one for each breaker's table that changed in another way.
pub(super) fn of_breakers(old: &Config, new: &Config) -> Vec<String> {
    let common = of_breaker(old.defaults(), new.defaults());
    let names: BTreeSet<_> = old.overrides().chain(new.overrides()).map(|(name, _)| name).collect();
    let own = names.into_iter().filter_map(|name| {
        let mut changes = of_breaker(old.breaker(name), new.breaker(name));
        changes.retain(|change| !common.contains(change));
        line(format_args!("breaker {name:?}"), &changes)
    });
    line(format_args!("defaults"), &common).into_iter().chain(own).collect()
}

fn of_breaker(old: &BreakerConfig, new: &BreakerConfig) -> Vec<String> {
    let [before, after] = [old, new].map(|config| {
        let limits = config.limits().map_or(Value::Off, |name| Value::Text(name.into()));
        let scope = config.scope().as_str().into();
        config.policy().entries().chain([("scope", scope), ("limits", limits)])
    });
    let mut changes = of_keys(before, after);
    changes.extend((old.scope != new.scope).then(|| "the store's settings".into()));
    changes
}

pub(super) fn keys_of(limits: &Limits) -> Vec<(String, Value)> {
    let keys = |priority, prefix| {
        limits.entries(priority).map(move |(key, value)| (format!("{prefix}{key}"), value))
    };
    keys(Priority::Default, "").chain(keys(Priority::High, "high.")).collect()
}
