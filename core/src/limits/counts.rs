//! The counts of one priority, and the lock-free ways to take and give back their slots.

use std::sync::atomic::{AtomicU32, AtomicU64 as UnmodelledU64};

use crossbeam_utils::CachePadded;

use super::Usage;
use super::builder::{Key, Keys};
use super::queue::Queues;
use crate::platform::fork;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::threads::{PerThread, add_one};
use crate::settings::Value;
use crate::storage::gate::{Gate, Held, Peak, RETRY, SLOT, UNLIMITED};
use crate::vocabulary::{Attempt, Priority, Resource, millis};

/// A retry budget is kept in these parts of the whole, so that its floor is exact.
const WHOLE_SHARE: u64 = 100_000_000;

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

    #[inline]
    pub(super) fn retry_amount(self) -> u64 {
        if self.retry { RETRY } else { 0 }
    }

    #[inline]
    pub(super) fn amount(self) -> u64 {
        self.retry_amount() + if self.resource == Resource::Retry { 0 } else { SLOT }
    }
}

#[derive(Default)]
pub(super) struct Counts {
    pub gates: [CachePadded<Gate>; 4],
    /// What stands for a resource that limits do not bound: it has no slot, ever.
    no_slots: Gate,
    /// The budget's share in the high half, and the retries always allowed in the low half.
    /// `max_retries` is a budget with no share.
    retry_rule: AtomicU64,
    retry_peak: Peak,
    /// The process whose slots and waiters are counted.
    pub process: AtomicU32,
    pub pending_timeout: UnmodelledU64,
    /// Per thread, since an overload is when every thread counts one.
    overflows: PerThread<[UnmodelledU64; Resource::ALL.len()]>,
    pub queues: CachePadded<Queues>,
}

impl Counts {
    #[inline]
    pub fn gate(&self, resource: Resource) -> &Gate {
        match resource {
            Resource::Request | Resource::Retry => &self.gates[0],
            Resource::Pending => &self.gates[1],
            Resource::Connection => &self.gates[2],
            Resource::ConnectionPool => &self.gates[3],
            Resource::Rate => &self.no_slots,
        }
    }

    /// Whether the counts are still those that a forked child got from its parent.
    #[inline(always)]
    pub fn are_inherited(&self) -> bool {
        // Acquire: pairs with `leave_parent`, which has emptied the gates.
        self.process.load(Ordering::Acquire) != fork::generation()
    }

    pub fn configure(&self, settings: &Keys) {
        let count = |key| match settings.get(key) {
            Value::Integer(count) => count.unsigned_abs(),
            _ => UNLIMITED,
        };
        for (resource, key) in [
            (Resource::Request, Key::MaxRequests),
            (Resource::Pending, Key::MaxPendingRequests),
            (Resource::Connection, Key::MaxConnections),
            (Resource::ConnectionPool, Key::MaxConnectionPools),
        ] {
            self.gate(resource).ceiling.store(count(key), Ordering::Relaxed);
        }
        let retry_rule = match settings.get(Key::RetryBudgetPercent) {
            Value::Float(percent) => {
                let share = (percent / 100.0 * WHOLE_SHARE as f64).round() as u64;
                share << 32 | count(Key::MinRetryConcurrency)
            }
            _ => count(Key::MaxRetries),
        };
        self.retry_rule.store(retry_rule, Ordering::Relaxed);
        if let Value::Duration(timeout) = settings.get(Key::PendingTimeout) {
            self.pending_timeout.store(millis(timeout), Ordering::Relaxed);
        }
    }

    fn retry_ceiling(&self, requests: Held) -> u64 {
        let rule = self.retry_rule.load(Ordering::Relaxed);
        let (share, at_least) = (rule >> 32, rule & UNLIMITED);
        let traffic = requests.slots() + self.gate(Resource::Pending).load().slots();
        (traffic * share / WHOLE_SHARE).clamp(at_least, UNLIMITED)
    }

    /// The first of the claim's resources that has no slot for a newcomer.
    #[inline]
    pub fn lacking(&self, claim: Claim, word: Held) -> Option<Resource> {
        if claim.retry && word.retries() >= self.retry_ceiling(word) {
            return Some(Resource::Retry);
        }
        let full =
            claim.resource != Resource::Retry && !word.admits(self.gate(claim.resource).ceiling());
        full.then_some(claim.resource)
    }

    /// Moves the claim's gate from `seen` to `new`, unless another thread moved it first.
    #[inline]
    pub fn commit(&self, claim: Claim, seen: Held, new: Held) -> bool {
        let gate = self.gate(claim.resource);
        let won = gate.replace(seen, new);
        if won {
            gate.peak.note(new.slots());
            if claim.retry {
                self.retry_peak.note(new.retries());
            }
        }
        won
    }

    /// Lock-free. The count is checked and raised in one step, so it never passes its ceiling,
    /// not even for a moment in which it would refuse somebody else.
    #[inline(always)]
    pub fn take(&self, claim: Claim) -> Result<(), Resource> {
        self.take_once(claim).unwrap_or_else(|| self.take_contended(claim))
    }

    #[inline(always)]
    pub fn take_once(&self, claim: Claim) -> Option<Result<(), Resource>> {
        if self.are_inherited() {
            return None;
        }
        let word = self.gate(claim.resource).load();
        match self.lacking(claim, word) {
            Some(resource) => Some(Err(resource)),
            None => self.commit(claim, word, Held(word.0 + claim.amount())).then_some(Ok(())),
        }
    }

    /// Stays away for long enough that the winner can also release without losing the cache line.
    #[cold]
    fn take_contended(&self, claim: Claim) -> Result<(), Resource> {
        self.leave_parent();
        let mut spins = 8;
        loop {
            (0..spins).for_each(|_| std::hint::spin_loop());
            spins = (spins * 2).min(64);
            if let Some(taken) = self.take_once(claim) {
                return taken;
            }
        }
    }

    /// Counts a refusal for want of `resource`.
    #[inline]
    pub fn overflow(&self, resource: Resource) -> Resource {
        self.overflows.with(|mine| add_one(&mine[resource as usize]));
        resource
    }

    pub fn usage(&self, resource: Resource) -> Usage {
        self.leave_parent();
        let gate = self.gate(resource);
        let word = gate.load();
        let (in_use, ceiling, peak) = match resource {
            Resource::Retry => (word.retries(), self.retry_ceiling(word), &self.retry_peak),
            _ => (word.slots(), gate.ceiling(), &gate.peak),
        };
        let overflows = (self.overflows)
            .fold(0, &|sum, mine| sum + mine[resource as usize].load(Ordering::Relaxed));
        let limit = (ceiling < UNLIMITED).then_some(ceiling);
        Usage {
            in_use,
            limit,
            remaining: limit.map(|limit| limit.saturating_sub(in_use)),
            // The peak is noted just after the count is raised.
            peak: peak.get().max(in_use),
            overflows,
        }
    }
}
