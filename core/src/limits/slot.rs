//! Slots that give themselves back.

use std::fmt;

use super::{Claim, Limits};
use crate::platform::fork;
use crate::platform::wait::{awaited, block};
use crate::storage::gate::Gate;
use crate::vocabulary::{Attempt, Refusal, Rejection, Resource};

/// One slot of [`Limits`], given back when it is dropped.
#[must_use = "the slot is given back as soon as it is dropped"]
pub struct Slot<'a> {
    limits: &'a Limits,
    claim: Claim,
    // What the claim comes to, so that a drop which is not inlined has nothing to work out.
    gate: &'a Gate,
    amount: u64,
    /// The process in which `gate` is all there is to it, or [`NO_PROCESS`].
    plain_in: u32,
}

const NO_PROCESS: u32 = u32::MAX;

impl fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").field("limits", self.limits).field("claim", &self.claim).finish()
    }
}

/// A [`Slot`] that borrows nothing, to keep in a connection or move to another task.
#[derive(Debug)]
#[must_use = "the slot is given back as soon as it is dropped"]
pub struct OwnedSlot {
    limits: Limits,
    claim: Claim,
}

impl Slot<'_> {
    /// The same slot, with a handle of its own on the limits.
    pub fn into_owned(self) -> OwnedSlot {
        let slot = std::mem::ManuallyDrop::new(self);
        OwnedSlot { limits: slot.limits.clone(), claim: slot.claim }
    }
}

impl Drop for Slot<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.plain_in != fork::generation() {
            self.limits.release_elsewhere(self.claim);
        } else if self.gate.give_back(self.amount).is_queued() {
            self.limits.serve(self.claim.priority);
        }
    }
}

impl Drop for OwnedSlot {
    #[inline]
    fn drop(&mut self) {
        self.limits.release(self.claim);
    }
}

impl Limits {
    /// Takes a slot if one is free and nobody is waiting for it. Never waits.
    ///
    /// A request whose `attempt` is a retry takes a retry slot too, or neither.
    #[inline(always)]
    pub fn try_acquire(&self, resource: Resource, attempt: Attempt) -> Result<Slot<'_>, Rejection> {
        let claim = Claim::new(resource, attempt);
        self.slot(claim, self.take(claim))
    }

    /// Takes a slot. For a request or connection slot the thread waits its turn, if
    /// `max_pending_requests` leaves it a place.
    #[inline(always)]
    pub fn acquire(&self, resource: Resource, attempt: Attempt) -> Result<Slot<'_>, Rejection> {
        let taken =
            self.begin_borrowed(resource, attempt).and_then(|waiter| waiter.map_or(Ok(()), block));
        self.slot(Claim::new(resource, attempt), taken)
    }

    /// [`acquire`](Self::acquire) for any executor. Dropping the future loses no slot.
    #[inline]
    pub async fn acquire_async(
        &self,
        resource: Resource,
        attempt: Attempt,
    ) -> Result<Slot<'_>, Rejection> {
        let taken = match self.begin_borrowed(resource, attempt) {
            Ok(Some(waiter)) => awaited(waiter).await,
            at_once => at_once.map(drop),
        };
        self.slot(Claim::new(resource, attempt), taken)
    }

    #[inline(always)]
    fn slot(&self, claim: Claim, taken: Result<(), Resource>) -> Result<Slot<'_>, Rejection> {
        match taken {
            Ok(()) => {
                let counts = self.counts(claim.priority);
                let plain_in = counts.sharing.host().map_or(fork::generation(), |_| NO_PROCESS);
                let (gate, amount) = (counts.gate(claim.resource), claim.amount());
                Ok(Slot { limits: self, claim, gate, amount, plain_in })
            }
            Err(resource) => Err(Rejection::of(&self.0.name, Refusal::overloaded(resource))),
        }
    }
}
