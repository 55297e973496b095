//! The ways to ask a pool for a permit, and the wrappers that make the call as well.

use super::{Choice, Pool};
use crate::breaker::{Breaker, GuardedFuture, OwnedPermit, Patience, Permit, Ticket, native_task};
use crate::platform::wait;
use crate::vocabulary::{Attempt, Error, Rejection, Sample};

fn permit((breaker, ticket): (Breaker, Ticket)) -> OwnedPermit {
    OwnedPermit::new(breaker, ticket)
}

impl Pool {
    /// A permit, whose [`name`](OwnedPermit::name) is the endpoint to call. It waits only as
    /// [`Breaker::acquire`] does.
    ///
    /// If every breaker refuses, the rejection is [`Reason::NoEndpoint`](crate::Reason::NoEndpoint),
    /// with the hint of the one that is due back first.
    pub fn acquire(&self) -> Result<OwnedPermit, Rejection> {
        self.acquire_with(Attempt::new(), &[])
    }

    /// [`acquire`](Self::acquire), for an endpoint that is not among `avoid` if there is one.
    pub fn acquire_with(&self, attempt: Attempt, avoid: &[&str]) -> Result<OwnedPermit, Rejection> {
        self.ticket(attempt, Patience::Full, avoid).map(permit)
    }

    /// [`acquire`](Self::acquire) that never waits. Lock-free.
    pub fn try_acquire(&self) -> Result<OwnedPermit, Rejection> {
        self.try_acquire_with(Attempt::new(), &[])
    }

    /// [`acquire_with`](Self::acquire_with) that never waits.
    pub fn try_acquire_with(
        &self,
        attempt: Attempt,
        avoid: &[&str],
    ) -> Result<OwnedPermit, Rejection> {
        self.ticket(attempt, Patience::None, avoid).map(permit)
    }

    /// [`acquire`](Self::acquire) that awaits in place of blocking, on any executor. Cancel-safe.
    pub async fn acquire_async(&self) -> Result<OwnedPermit, Rejection> {
        self.acquire_async_with(Attempt::new(), &[]).await
    }

    /// [`acquire_with`](Self::acquire_with) that awaits in place of blocking.
    pub async fn acquire_async_with(
        &self,
        attempt: Attempt,
        avoid: &[&str],
    ) -> Result<OwnedPermit, Rejection> {
        self.ticket_async(attempt, avoid).await.map(permit)
    }

    /// Guards `call`, which is given the endpoint, as [`Breaker::call`] does.
    pub fn call<T, E>(&self, call: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Error<E>> {
        self.guard(call, Sample::of)
    }

    /// [`call`](Self::call), with a classifier: see [`Breaker::call_with`].
    pub fn call_with<T, E, S: Into<Sample<'static>>>(
        &self,
        call: impl FnOnce(&str) -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> S,
    ) -> Result<T, Error<E>> {
        self.guard(call, |result, _| classify(result).into())
    }

    /// Guards `call`, which is given the endpoint, as [`Breaker::call_async`] does.
    pub async fn call_async<T, E>(
        &self,
        call: impl AsyncFnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.guard_future(call, Sample::of).await
    }

    /// [`call_async`](Self::call_async), with a classifier.
    pub async fn call_async_with<T, E, S: Into<Sample<'static>>>(
        &self,
        call: impl AsyncFnOnce(&str) -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> S,
    ) -> Result<T, Error<E>> {
        self.guard_future(call, |result, _| classify(result).into()).await
    }

    fn guard<T, E>(
        &self,
        call: impl FnOnce(&str) -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>, isize) -> Sample<'static>,
    ) -> Result<T, Error<E>> {
        let (breaker, ticket) =
            self.ticket(Attempt::new(), Patience::Full, &[]).map_err(Error::Rejected)?;
        Permit::new(breaker.raw(), ticket).guard(|| call(breaker.name()), classify)
    }

    async fn guard_future<T, E>(
        &self,
        call: impl AsyncFnOnce(&str) -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>, isize) -> Sample<'static>,
    ) -> Result<T, Error<E>> {
        let (breaker, ticket) =
            self.ticket_async(Attempt::new(), &[]).await.map_err(Error::Rejected)?;
        GuardedFuture::admitted(&breaker, ticket, || call(breaker.name()), classify).await
    }

    #[inline]
    fn ticket(
        &self,
        attempt: Attempt,
        patience: Patience,
        avoid: &[&str],
    ) -> Result<(Breaker, Ticket), Rejection> {
        let choice = self.choose(attempt, patience, avoid, &native_task);
        choice.block().map_err(|refusal| Rejection::of(&self.0.name, refusal))
    }

    async fn ticket_async(
        &self,
        attempt: Attempt,
        avoid: &[&str],
    ) -> Result<(Breaker, Ticket), Rejection> {
        let choice = self.choose(attempt, Patience::Full, avoid, &native_task);
        let chosen = match choice {
            Choice::Waiting(choosing) => Box::pin(wait::awaited(choosing)).await,
            decided => decided.block(),
        };
        chosen.map_err(|refusal| Rejection::of(&self.0.name, refusal))
    }
}
