//! What a caller asks of limits, and later owes them.

use crate::platform::fork;
use crate::storage::gate::{RETRY, SLOT};
use crate::vocabulary::{Attempt, Priority, Resource};

/// The slots that one caller takes and gives back together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub(super) resource: Resource,
    pub(super) priority: Priority,
    pub(super) retry: bool,
    process: u8,
}

impl Claim {
    /// A claim would pass for a child's own only if it were held through this many nested forks.
    pub(crate) const PROCESSES: u32 = 16;

    /// A slot of `resource`. A request whose `attempt` is a retry takes a retry slot too.
    #[inline]
    pub fn new(resource: Resource, Attempt { priority, retry, .. }: Attempt) -> Self {
        let retry = resource == Resource::Retry || (retry && resource == Resource::Request);
        Self { resource, priority, retry, process: (fork::generation() % Self::PROCESSES) as u8 }
    }

    /// Tells a forked child that the slots are its parent's. Whoever keeps a claim in parts must
    /// keep this too, and restore it by [`of_process`](Self::of_process).
    #[inline]
    pub fn process(self) -> u8 {
        self.process
    }

    /// The same claim, as the [`process`](Self::process) that took it made it.
    #[inline]
    pub fn of_process(self, process: u8) -> Self {
        Self { process, ..self }
    }

    #[inline]
    pub(super) fn is_inherited(self) -> bool {
        u32::from(self.process) != fork::generation() % Self::PROCESSES
    }

    /// What was asked for.
    #[inline]
    pub fn resource(self) -> Resource {
        self.resource
    }

    /// Whose limits it draws on.
    #[inline]
    pub fn priority(self) -> Priority {
        self.priority
    }

    /// Whether a retry slot is among them.
    #[inline]
    pub fn is_retry(self) -> bool {
        self.retry
    }

    /// One slot of another resource, for the same caller.
    pub(super) fn only(self, resource: Resource) -> Self {
        Self { resource, retry: resource == Resource::Retry, ..self }
    }

    #[inline]
    pub(super) fn is_first_attempt(self) -> bool {
        self.resource == Resource::Request && !self.retry
    }

    #[inline]
    pub(super) fn retry_amount(self) -> u64 {
        if self.retry { RETRY } else { 0 }
    }

    #[inline]
    pub(super) fn amount(self) -> u64 {
        self.retry_amount() + if self.resource == Resource::Retry { 0 } else { SLOT }
    }
}
