//! The counts of one priority, and the lock-free ways to take and give back their slots.

use std::sync::atomic::{AtomicU32, AtomicU64 as UnmodelledU64};

use crossbeam_utils::CachePadded;

use super::builder::{Key, Keys};
use super::queue::{QUEUEING, Queues};
use super::retry_rate::RetryRate;
use super::sharing::Sharing;
use super::{Claim, Usage};
use crate::platform::sync::{AtomicU64, Ordering, fence};
use crate::platform::threads::{PerThread, add_one};
use crate::platform::{Clock, fork};
use crate::settings::Value;
use crate::storage::gate::{Backoff, Gate, Held, Peak, SLOT, UNLIMITED};
use crate::vocabulary::{Millis, Priority, Resource, millis};

/// A retry budget is kept in these parts of the whole, so that its floor is exact.
pub(super) const WHOLE_SHARE: u64 = 100_000_000;

/// In `Counts::process`: more than the gate has a say. One comparison then finds either reason to
/// leave the fast path.
const DETOUR: u32 = 1 << 31;

pub(super) struct Counts {
    /// In host scope only their ceilings and peaks are used.
    pub gates: [CachePadded<Gate>; 4],
    /// What stands for a resource that limits do not bound: it has no slot, ever.
    no_slots: Gate,
    /// The budget's share in the high half, and the retries always allowed in the low half.
    /// `max_retries` is a budget with no share.
    retry_rule: AtomicU64,
    retry_peak: Peak,
    pub retry_rate: RetryRate,
    /// The process whose slots and waiters are counted, and [`DETOUR`].
    process: AtomicU32,
    pub priority: Priority,
    pub sharing: Sharing,
    pub pending_timeout: UnmodelledU64,
    /// Per thread, since an overload is when every thread counts one.
    overflows: PerThread<[UnmodelledU64; Resource::ALL.len()]>,
    pub queues: CachePadded<Queues>,
}

impl Counts {
    pub fn new(priority: Priority, sharing: Sharing, clock: &Clock) -> Self {
        Self {
            gates: Default::default(),
            no_slots: Gate::default(),
            retry_rule: AtomicU64::default(),
            retry_peak: Peak::default(),
            retry_rate: RetryRate::new(clock.clone()),
            process: fork::generation().into(),
            priority,
            sharing,
            pending_timeout: UnmodelledU64::default(),
            overflows: PerThread::default(),
            queues: CachePadded::default(),
        }
    }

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
        // Acquire: pairs with `adopt`.
        self.process.load(Ordering::Acquire) & !DETOUR != fork::generation()
    }

    /// Makes the counts a forked child's own, with nothing in use.
    pub fn adopt(&self) {
        self.gates.iter().for_each(|gate| gate.word.store(0, Ordering::Relaxed));
        self.retry_rate.forget();
        let adopted = |process| Some(process & DETOUR | fork::generation());
        let _ = self.process.fetch_update(Ordering::Release, Ordering::Relaxed, adopted);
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
        let number = |key| if let Value::Float(it) = settings.get(key) { Some(it) } else { None };
        let per_second = number(Key::MinRetriesPerSecond).unwrap_or_default();
        self.retry_rate.configure(number(Key::RetryRatio), per_second);
        if self.retry_rate.is_on() || !matches!(self.sharing, Sharing::Process) {
            self.process.fetch_or(DETOUR, Ordering::Relaxed);
        } else {
            self.process.fetch_and(!DETOUR, Ordering::Relaxed);
        }
        if let Some(host) = self.sharing.host() {
            for resource in QUEUEING {
                host.note_ceiling(self.priority, resource, self.gate(resource).ceiling());
            }
        }
    }

    /// What is in use at the gate of `resource`, wherever that is.
    pub fn held(&self, resource: Resource) -> Held {
        match self.sharing.host() {
            Some(host) => host.held(self.priority, resource),
            None => self.gate(resource).load(),
        }
    }

    /// The same, without what dead processes held.
    pub fn audited(&self, resource: Resource) -> Held {
        match self.sharing.host().filter(|_| resource != Resource::Rate) {
            Some(host) => host.audited(self.priority, resource),
            None => self.gate(resource).load(),
        }
    }

    /// How long a fleet's store may still take to give a share.
    pub fn share_within(&self, resource: Resource) -> Millis {
        self.sharing.lease().map_or(0, |lease| lease.answer_within(self.priority, resource))
    }

    /// The ceiling that was configured, unless there is none or it moves with this process's traffic.
    #[inline]
    pub fn fixed_ceiling(&self, resource: Resource) -> Option<u64> {
        let ceiling = match resource {
            Resource::Retry => self.retry_rule.load(Ordering::Relaxed),
            _ => self.gate(resource).ceiling(),
        };
        (ceiling < UNLIMITED).then_some(ceiling)
    }

    /// `ceiling`, or this replica's share of it.
    #[inline]
    fn own_part(&self, resource: Resource, ceiling: u64) -> u64 {
        let lease = self.sharing.lease().filter(|_| self.fixed_ceiling(resource).is_some());
        lease.map_or(ceiling, |it| it.share(self.priority, resource).min(ceiling))
    }

    #[inline]
    pub fn ceiling(&self, resource: Resource) -> u64 {
        self.own_part(resource, self.gate(resource).ceiling())
    }

    fn retry_ceiling(&self, requests: Held) -> u64 {
        let rule = self.retry_rule.load(Ordering::Relaxed);
        let (share, at_least) = (rule >> 32, rule & UNLIMITED);
        let traffic = requests.slots() + self.held(Resource::Pending).slots();
        self.own_part(Resource::Retry, (traffic * share / WHOLE_SHARE).clamp(at_least, UNLIMITED))
    }

    /// The first of the claim's resources that has no slot for a newcomer.
    #[inline(always)]
    fn lacking(&self, claim: Claim, word: Held, ceiling: u64) -> Option<Resource> {
        if claim.retry && word.retries() >= self.retry_ceiling(word) {
            return Some(Resource::Retry);
        }
        (claim.resource != Resource::Retry && !word.admits(ceiling)).then_some(claim.resource)
    }

    #[inline(always)]
    fn note_peaks(&self, claim: Claim, held: Held) {
        self.gate(claim.resource).peak.note(held.slots());
        if claim.retry {
            self.retry_peak.note(held.retries());
        }
    }

    /// Lock-free. The count is checked and raised in one step, so it never passes its ceiling,
    /// not even for a moment in which it would refuse somebody else.
    #[inline(always)]
    pub fn take(&self, claim: Claim) -> Result<(), Resource> {
        self.take_once(claim).unwrap_or_else(|| self.take_by_detour(claim))
    }

    /// `None` if more than this process's gate has a say, or another thread moved that first.
    #[inline(always)]
    pub fn take_once(&self, claim: Claim) -> Option<Result<(), Resource>> {
        // Acquire: pairs with `adopt`.
        if self.process.load(Ordering::Acquire) != fork::generation() {
            return None;
        }
        let gate = self.gate(claim.resource);
        let seen = gate.load();
        if let Some(resource) = self.lacking(claim, seen, gate.ceiling()) {
            return Some(Err(resource));
        }
        let new = Held(seen.0 + claim.amount());
        gate.replace(seen, new).then(|| self.note_peaks(claim, new)).map(Ok)
    }

    #[inline(never)]
    fn take_by_detour(&self, claim: Claim) -> Result<(), Resource> {
        if let Some(host) = self.sharing.host().filter(|_| !claim.retry && !self.retry_rate.is_on())
        {
            let gate = self.gate(claim.resource);
            if let Some(in_use) = host.take_free(claim.priority, claim.resource, gate.ceiling()) {
                gate.peak.note(in_use);
                return Ok(());
            }
        }
        self.take_with_care(claim)
    }

    #[inline(never)]
    fn take_with_care(&self, claim: Claim) -> Result<(), Resource> {
        if self.process.load(Ordering::Relaxed) == fork::generation() {
            // It has just lost a race.
            Backoff::new().spin();
        }
        self.leave_parent();
        self.take_as_own(claim)
    }

    /// [`take`](Self::take) for a caller who has seen to [`leave_parent`](Self::leave_parent).
    #[inline(always)]
    pub fn take_as_own(&self, claim: Claim) -> Result<(), Resource> {
        if self.retry_rate.is_on() {
            return self.take_within_rate(claim);
        }
        self.take_at_gate(claim, None)
    }

    #[inline(never)]
    fn take_within_rate(&self, claim: Claim) -> Result<(), Resource> {
        if claim.retry {
            let spent = self.retry_rate.spend(|| self.take_at_gate(claim, None));
            return spent.unwrap_or(Err(Resource::Retry));
        }
        self.take_at_gate(claim, None).inspect(|()| self.count_attempt(claim))
    }

    fn count_attempt(&self, claim: Claim) {
        if claim.is_first_attempt() {
            self.retry_rate.count_first_attempt();
        }
    }

    #[inline(always)]
    fn take_at_gate(&self, claim: Claim, turn: Option<u64>) -> Result<(), Resource> {
        let Some(host) = self.sharing.host().filter(|_| claim.resource != Resource::Rate) else {
            return self.take_at_own_gate(claim);
        };
        let ceiling = self.gate(claim.resource).ceiling();
        let lacking = |held, ahead| self.lacking(claim, held, ceiling.saturating_sub(ahead));
        let held = host.take((self.priority, claim.resource), claim.amount(), turn, lacking)?;
        self.note_peaks(claim, held);
        Ok(())
    }

    #[inline(never)]
    fn take_at_own_gate(&self, claim: Claim) -> Result<(), Resource> {
        let (gate, mut backoff) = (self.gate(claim.resource), Backoff::new());
        loop {
            let seen = gate.load();
            let lacking = || self.lacking(claim, seen, self.ceiling(claim.resource));
            if let Some(resource) = lacking() {
                self.sharing.lease().inspect(|lease| lease.want(self.priority, resource));
                return Err(resource);
            }
            let new = Held(seen.0 + claim.amount());
            if !gate.replace(seen, new) {
                backoff.spin();
            } else if self.share_has_shrunk(|| lacking().is_some()) {
                gate.give_back(claim.amount());
            } else {
                self.note_peaks(claim, new);
                self.note_demand(claim, new);
                return Ok(());
            }
        }
    }

    #[inline]
    fn note_demand(&self, claim: Claim, held: Held) {
        let Some(lease) = self.sharing.lease() else { return };
        if claim.resource != Resource::Retry {
            lease.took(self.priority, claim.resource, held.slots());
        }
        if claim.retry {
            lease.took(self.priority, Resource::Retry, held.retries());
        }
    }

    /// Looks again after a slot was taken, since a lease may end between any two instructions.
    #[inline]
    fn share_has_shrunk(&self, is_over: impl FnOnce() -> bool) -> bool {
        self.sharing.lease().is_some_and(|_| {
            // Either this sees the lower share, or whoever lowered it sees the slot in use.
            fence(Ordering::SeqCst);
            is_over()
        })
    }

    /// Takes a slot for the first in line, who has this `turn` and holds its retry slot already.
    /// The caller has the queues' lock.
    #[inline]
    pub fn take_in_turn(&self, claim: Claim, turn: u64) -> bool {
        let (resource, gate) = (claim.resource, self.gate(claim.resource));
        if self.sharing.host().is_some() {
            if self.take_at_gate(claim.only(resource), Some(turn)).is_err() {
                return false;
            }
        } else {
            if gate.load().slots() >= self.ceiling(resource) {
                return false;
            }
            gate.add();
            if self.share_has_shrunk(|| gate.load().slots() > self.ceiling(resource)) {
                gate.give_back(SLOT);
                return false;
            }
            self.note_demand(claim.only(resource), gate.load());
        }
        self.count_attempt(claim);
        true
    }

    /// Whether somebody may be waiting for it.
    #[inline(always)]
    pub fn give_back(&self, resource: Resource, amount: u64) -> bool {
        match self.sharing.host() {
            Some(host) => host.give_back(self.priority, resource, amount),
            None => self.gate(resource).give_back(amount).is_queued(),
        }
    }

    /// Counts a refusal for want of `resource`.
    #[inline]
    pub fn overflow(&self, resource: Resource) -> Resource {
        self.overflows.with(|mine| add_one(&mine[resource as usize]));
        if let Sharing::Host(host) = &self.sharing {
            host.count_overflow(self.priority, resource);
        }
        resource
    }

    pub fn usage(&self, resource: Resource) -> Usage {
        self.leave_parent();
        let gate = self.gate(resource);
        let word = self.audited(resource);
        let (in_use, ceiling, peak) = match resource {
            Resource::Retry => (word.retries(), self.retry_ceiling(word), &self.retry_peak),
            _ => (word.slots(), self.ceiling(resource), &gate.peak),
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
