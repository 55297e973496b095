//! Shared limits, as `status` shows them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use tripword::host;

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
    limit: Option<u64>,
}

impl From<host::LimitsStatus> for Limits {
    fn from(status: host::LimitsStatus) -> Self {
        let mut resources = BTreeMap::new();
        for holder in status.holders {
            for host::Holding { resource, priority, in_use, limit, .. } in holder.holdings {
                let usage: &mut Usage =
                    resources.entry((priority as usize, resource as usize)).or_default();
                (usage.resource, usage.priority) = (resource.as_str(), priority.as_str());
                usage.in_use += in_use;
                usage.holders.push(Holder { name: holder.name.clone(), in_use, limit });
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
    let entries = match store {
        Store::Host(directory) => host::list_limits(directory)?,
        Store::Fleet(_) => Vec::new(),
    };
    let mut found = Vec::new();
    for entry in entries {
        match entry {
            Ok(status) if name.is_none_or(|name| name == status.name) => found.push(status.into()),
            Err(fault) if name.is_none() => faults.push(fault.into()),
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
        let holding = self.holders.iter().filter(|holder| holder.in_use > 0);
        let holding = holding.map(|it| format!("{} ({})", text::harmless(&it.name), it.in_use));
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
