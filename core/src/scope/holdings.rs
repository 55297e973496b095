//! Shared limits, as an operator sees them.

use crate::vocabulary::{Priority, Resource};

/// Who uses the limits of one name, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitsStatus {
    /// The name of the limits.
    pub name: String,
    /// Each live user, whether or not it holds a slot.
    pub holders: Vec<Holder>,
}

/// One user of shared limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its process id, as it sees that itself, or in a fleet its `replica`.
    pub name: String,
    /// The resources that it uses, and its ceilings on requests and connections.
    pub holdings: Vec<Holding>,
}

/// What a [`Holder`] has of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// The resource.
    pub resource: Resource,
    /// The priority.
    pub priority: Priority,
    /// The slots that it holds.
    pub in_use: u64,
    /// In a fleet, the slots that it has leased. `in_use` is then as of its last write.
    pub share: Option<u64>,
    /// The ceiling that it sets on the total of all holders, for requests and connections.
    pub limit: Option<u64>,
}
