//! The ways to ask a breaker for a permit.

use super::{Breaker, OwnedPermit, Patience, Permit, Ticket, native_task};
use crate::vocabulary::{Attempt, Refusal, Rejection};

impl Breaker {
    /// Admits a call or rejects it, and never waits. Lock-free; wait-free while closed.
    #[inline(always)]
    pub fn try_acquire(&self) -> Result<Permit<'_>, Rejection> {
        self.try_acquire_with(Attempt::new())
    }

    /// [`try_acquire`](Self::try_acquire), with a priority or as a retry.
    #[inline(always)]
    pub fn try_acquire_with(&self, attempt: Attempt) -> Result<Permit<'_>, Rejection> {
        self.permit(attempt, Patience::None)
    }

    /// [`try_acquire_with`](Self::try_acquire_with), for a permit that outlives this borrow.
    #[inline]
    pub fn try_acquire_owned(&self, attempt: Attempt) -> Result<OwnedPermit, Rejection> {
        self.permit(attempt, Patience::None).map(|permit| permit.into_owned(self.clone()))
    }

    /// Admits a call or rejects it. It blocks only for a turn in the limits' pending queue, or
    /// for fresh state from a fleet's store.
    #[inline(always)]
    pub fn acquire(&self) -> Result<Permit<'_>, Rejection> {
        self.acquire_with(Attempt::new())
    }

    /// [`acquire`](Self::acquire), with a priority, as a retry, or with a bound on the wait.
    #[inline(always)]
    pub fn acquire_with(&self, attempt: Attempt) -> Result<Permit<'_>, Rejection> {
        self.permit(attempt, Patience::Full)
    }

    /// [`acquire_with`](Self::acquire_with), for a permit that outlives this borrow.
    #[inline]
    pub fn acquire_owned(&self, attempt: Attempt) -> Result<OwnedPermit, Rejection> {
        self.permit(attempt, Patience::Full).map(|permit| permit.into_owned(self.clone()))
    }

    /// [`acquire`](Self::acquire) that awaits in place of blocking, on any executor. Cancel-safe.
    #[inline]
    pub fn acquire_async(&self) -> impl Future<Output = Result<Permit<'_>, Rejection>> {
        self.acquire_async_with(Attempt::new())
    }

    /// [`acquire_with`](Self::acquire_with) that awaits in place of blocking.
    #[inline]
    pub async fn acquire_async_with(&self, attempt: Attempt) -> Result<Permit<'_>, Rejection> {
        Ok(Permit::new(&self.0, self.ticket_async(attempt).await?))
    }

    /// [`acquire_owned`](Self::acquire_owned) that awaits in place of blocking.
    pub async fn acquire_async_owned(self, attempt: Attempt) -> Result<OwnedPermit, Rejection> {
        let ticket = self.ticket_async(attempt).await?;
        Ok(OwnedPermit::new(self, ticket))
    }

    #[inline(always)]
    fn permit(&self, attempt: Attempt, patience: Patience) -> Result<Permit<'_>, Rejection> {
        if let Some(call) = self.0.admit_fast() {
            return Ok(Permit::new(&self.0, call.ticket()));
        }
        match self.admit(attempt, patience) {
            Ok(ticket) => Ok(Permit::new(&self.0, ticket)),
            Err(refusal) => Err(self.0.rejection(refusal)),
        }
    }

    /// Gives no [`Rejection`]: written in place, it would keep the fast path's permit in memory.
    #[inline(never)]
    fn admit(&self, attempt: Attempt, patience: Patience) -> Result<Ticket, Refusal> {
        self.0.admit(&attempt, patience, &native_task).block()
    }

    #[inline(always)]
    async fn ticket_async(&self, attempt: Attempt) -> Result<Ticket, Rejection> {
        if let Some(call) = self.0.admit_fast() {
            return Ok(call.ticket());
        }
        let decision = self.0.admit(&attempt, Patience::Full, &native_task).awaited();
        decision.await.map_err(|refusal| self.0.rejection(refusal))
    }
}
