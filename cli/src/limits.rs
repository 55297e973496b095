//! Shared limits, as `status` shows them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use tripword::{fleet, host};

use crate::store::Store;
use crate::text;

/// The field names, here and below, are the JSON keys.
#[derive(Serialize)]
pub struct Limits {
    name: String,
    resources: Vec<Usage>,
}

#[derive(Default, Serialize)]
struct Usage {
    resource: &'static str,
    priority: &'static str,
    in_use: u64,
    holders: Vec<Holder>,
}

#[derive(Serialize)]
struct Holder {
    name: String,
    in_use: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    share: Option<u64>,
    limit: Option<u64>,
}

impl From<host::LimitsStatus> for Limits {
    fn from(status: host::LimitsStatus) -> Self {
        let mut resources = BTreeMap::new();
        for holder in status.holders {
            for host::Holding { resource, priority, in_use, share, limit, .. } in holder.holdings {
                let usage: &mut Usage =
                    resources.entry((priority as usize, resource as usize)).or_default();
                (usage.resource, usage.priority) = (resource.as_str(), priority.as_str());
                usage.in_use += in_use;
                usage.holders.push(Holder { name: holder.name.clone(), in_use, share, limit });
            }
        }
        Self { name: status.name, resources: resources.into_values().collect() }
    }
}

/// All limits, or only those called `name`. Those that cannot be read go to `faults`.
pub fn list(
    store: &Store,
    name: Option<&str>,
    faults: &mut Vec<anyhow::Error>,
) -> Result<Vec<Limits>> {
    fn any<T, E: Into<anyhow::Error>>(entries: Vec<Result<T, E>>) -> Vec<Result<T>> {
        entries.into_iter().map(|entry| entry.map_err(Into::into)).collect()
    }
    let entries = match (store, name) {
        (Store::Host(directory), _) => any(host::list_limits(directory)?),
        (Store::Fleet(url), None) => any(fleet::list_limits(url)?),
        (Store::Fleet(url), Some(name)) => Vec::from_iter(fleet::limits_status(url, name)?.map(Ok)),
    };
    let mut found = Vec::new();
    for entry in entries {
        match entry {
            Ok(status) if name.is_none_or(|name| name == status.name) => found.push(status.into()),
            Err(fault) if name.is_none() => faults.push(fault),
            _ => {}
        }
    }
    Ok(found)
}

impl Usage {
    fn cells(&self) -> [String; 5] {
        // Holders' limits differ during a deploy.
        let mut limits: Vec<_> = self.holders.iter().filter_map(|holder| holder.limit).collect();
        limits.sort_unstable();
        limits.dedup();
        let holding =
            self.holders.iter().filter(|holder| holder.in_use > 0 || holder.share > Some(0));
        let holding = holding.map(|it| {
            let share = it.share.map_or_else(String::new, |share| format!(" of {share}"));
            format!("{} ({}{share})", text::harmless(&it.name), it.in_use)
        });
        [
            self.resource.to_owned(),
            self.priority.to_owned(),
            self.in_use.to_string(),
            joined(limits.iter().map(u64::to_string)),
            joined(holding),
        ]
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|all, next| all + ", " + &next).unwrap_or_else(|| "-".to_owned())
}

pub fn table(out: &mut dyn Write, all: &[Limits]) -> io::Result<()> {
    let rows = all.iter().flat_map(|limits| {
        let idle = limits.resources.is_empty().then(|| ["-", "-", "0", "-", "-"].map(String::from));
        let name = text::harmless(&limits.name).into_owned();
        let cells = limits.resources.iter().map(Usage::cells).chain(idle);
        cells.map(move |cells| [name.clone()].into_iter().chain(cells))
    });
    text::table(out, ["LIMITS", "RESOURCE", "PRIORITY", "IN USE", "LIMIT", "HELD BY"], rows)
}
