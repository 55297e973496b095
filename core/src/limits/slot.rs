//! Slots that give themselves back.

use super::{Claim, Limits};
use crate::platform::wait::{awaited, block};
use crate::vocabulary::{Attempt, Refusal, Rejection, Resource};

/// One slot of [`Limits`], given back when it is dropped.
#[derive(Debug)]
#[must_use = "the slot is given back as soon as it is dropped"]
pub struct Slot<'a> {
    limits: &'a Limits,
    claim: Claim,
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
    #[inline]
    fn drop(&mut self) {
        self.limits.release(self.claim);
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
    #[inline]
    pub fn try_acquire(&self, resource: Resource, attempt: Attempt) -> Result<Slot<'_>, Rejection> {
        let claim = Claim::new(resource, attempt);
        self.slot(claim, self.take(claim))
    }

    /// Takes a slot. For a request or connection slot the thread waits its turn, if
    /// `max_pending_requests` leaves it a place.
    #[inline]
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

    #[inline]
    fn slot(&self, claim: Claim, taken: Result<(), Resource>) -> Result<Slot<'_>, Rejection> {
        match taken {
            Ok(()) => Ok(Slot { limits: self, claim }),
            Err(resource) => Err(Rejection::of(&self.0.name, Refusal::overloaded(resource))),
        }
    }
}
