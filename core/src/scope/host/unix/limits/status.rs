//! Reads who holds what, and changes nothing.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::super::directory::Directory;
use super::super::key::{FileId, Key};
use super::super::lives::{Descriptor, Lives};
use super::layout::{self, Mapped, Row, WIPING, gate_of};
use crate::scope::holdings::{Holder, Holding, LimitsStatus};
use crate::scope::host::{HostError, HostErrorKind};
use crate::storage::gate::{Held, UNLIMITED};
use crate::vocabulary::{Priority, Resource};

pub(in super::super::super) fn list_limits(
    directory: &Path,
) -> Result<Vec<Result<LimitsStatus, HostError>>, HostError> {
    let store = Directory::open(directory)?;
    let read = |name: String| {
        let FileId::Limits(key) = FileId::parse(&name)? else { return None };
        let status = Descriptor::open(&store, &name).transpose()?.and_then(|descriptor| {
            descriptor.with(|lives| status(lives, key)).map_err(|fault| store.error(&name, fault))
        });
        status.transpose()
    };
    Ok(store.names()?.into_iter().filter_map(read).collect())
}

/// `None` unless the file is whole, and of this version. Each process that joins writes to it.
pub(in super::super) fn last_joined(store: &Directory, key: Key) -> Option<SystemTime> {
    Descriptor::open(store, &FileId::Limits(key).name()).ok()??.with(|Lives { file, .. }| {
        layout::read_name(file, key).ok()?;
        file.metadata().ok()?.modified().ok()
    })
}

fn status(lives: &Lives, key: Key) -> Result<Option<LimitsStatus>, HostErrorKind> {
    let Some(name) = layout::read_name(&lives.file, key)? else { return Ok(None) };
    let mapped = Mapped::new(&lives.file)?;
    let living =
        mapped.owned().filter(|&(_, owner)| owner & WIPING == 0 && !lives.has_ended(owner));
    let holders = living.map(|(row, _)| holder(mapped.row(row))).collect();
    Ok(Some(LimitsStatus { name, holders }))
}

fn holder(row: &Row) -> Holder {
    let holding = |priority, resource| {
        let gate = gate_of(priority, resource);
        let held = Held(row.holds(gate));
        let in_use = if resource == Resource::Retry { held.retries() } else { held.slots() };
        let limit = matches!(resource, Resource::Request | Resource::Connection)
            .then(|| row.ceilings[gate / 2].load(Ordering::Relaxed).into())
            .filter(|&ceiling| ceiling < UNLIMITED);
        (in_use > 0 || limit.is_some()).then_some(Holding {
            resource,
            priority,
            in_use,
            share: None,
            limit,
        })
    };
    let of_priority =
        |&priority| Resource::LIMITED.iter().filter_map(move |&each| holding(priority, each));
    Holder {
        name: row.pid.load(Ordering::Relaxed).to_string(),
        holdings: Priority::ALL.iter().flat_map(of_priority).collect(),
    }
}
