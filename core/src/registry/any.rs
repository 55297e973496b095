//! The first of several breakers that admits a call.

use std::task::Waker;

use super::{Registry, RegistryError};
use crate::breaker::{
    Breaker, Decision, OwnedPermit, Patience, TaskId, Ticket, Waiting, native_task,
};
use crate::platform::wait::{self, Progress, Wait};
use crate::vocabulary::{Attempt, Reason, Refusal, Rejection};

/// [`Registry::acquire_any`] under way. It is pending only on a fleet's store.
pub struct AcquireAny<I> {
    registry: Registry,
    keys: I,
    attempt: Attempt,
    waiting: Option<(Breaker, Box<Waiting>)>,
    /// The refusal with the earliest hint, or else the first.
    best: Option<Rejection>,
}

type Chosen = Result<(Breaker, Ticket), RegistryError>;

impl<I: Iterator<Item: AsRef<str>>> AcquireAny<I> {
    /// [`Wait::poll`], for a caller whose tasks `task` tells apart.
    pub fn poll_as(&mut self, waker: &Waker, task: TaskId<'_>) -> Progress<Chosen> {
        loop {
            let (breaker, decision) = if let Some((breaker, mut waiting)) = self.waiting.take() {
                match waiting.poll(waker) {
                    Progress::Done(decision) => (breaker, decision),
                    Progress::Pending(at_most) => {
                        self.waiting = Some((breaker, waiting));
                        return Progress::Pending(at_most);
                    }
                }
            } else {
                let Some(key) = self.keys.next() else {
                    return Progress::Done(Err(self.no_endpoint()));
                };
                let breaker = match self.registry.get(key.as_ref()) {
                    Ok(breaker) => breaker,
                    Err(RegistryError::Full { .. }) => {
                        self.note(Refusal::new(Reason::NoEndpoint).named(key.as_ref()));
                        continue;
                    }
                    Err(error) => return Progress::Done(Err(error)),
                };
                match breaker.raw().admit(&self.attempt, Patience::Store, task) {
                    Decision::Admitted(ticket) => (breaker, Ok(ticket)),
                    Decision::Refused(refusal) => (breaker, Err(refusal)),
                    Decision::Waiting(waiting) => {
                        self.waiting = Some((breaker, waiting));
                        continue;
                    }
                }
            };
            match decision {
                Ok(ticket) => return Progress::Done(Ok((breaker, ticket))),
                Err(refusal) => self.note(breaker.raw().rejection(refusal)),
            }
        }
    }

    fn note(&mut self, rejection: Rejection) {
        let lateness = |of: &Rejection| (of.retry_after().is_none(), of.retry_after());
        if self.best.as_ref().is_none_or(|best| lateness(&rejection) < lateness(best)) {
            self.best = Some(rejection);
        }
    }

    fn no_endpoint(&self) -> RegistryError {
        RegistryError::Rejected(match &self.best {
            Some(best) => best.refusal().with_reason(Reason::NoEndpoint).named(best.name()),
            None => Refusal::new(Reason::NoEndpoint).named(""),
        })
    }
}

impl<I: Iterator<Item: AsRef<str>>> Wait for AcquireAny<I> {
    type Output = Chosen;

    fn poll(&mut self, waker: &Waker) -> Progress<Chosen> {
        self.poll_as(waker, &native_task)
    }

    /// Passes over each candidate that would have to be waited for.
    fn give_up(&mut self) -> Chosen {
        loop {
            if let Some((breaker, mut waiting)) = self.waiting.take()
                && let Err(refusal) = waiting.give_up()
            {
                self.note(breaker.raw().rejection(refusal));
            }
            if let Progress::Done(chosen) = self.poll(Waker::noop()) {
                return chosen;
            }
        }
    }
}

impl Registry {
    /// A permit from the first of `keys` that admits the call. A full limit is passed over, not
    /// queued for.
    ///
    /// If all refuse, the rejection is [`Reason::NoEndpoint`], with the name and hint of the
    /// candidate that is due back first.
    pub fn acquire_any(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        attempt: Attempt,
    ) -> Result<OwnedPermit, RegistryError> {
        let mut choosing = self.begin_any(keys, attempt);
        let chosen = match choosing.poll(Waker::noop()) {
            Progress::Done(chosen) => chosen,
            Progress::Pending(_) => wait::block(choosing),
        };
        chosen.map(|(breaker, ticket)| OwnedPermit::new(breaker, ticket))
    }

    /// [`acquire_any`](Self::acquire_any) that awaits a fleet's store in place of blocking.
    pub async fn acquire_any_async(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        attempt: Attempt,
    ) -> Result<OwnedPermit, RegistryError> {
        let chosen = wait::awaited(self.begin_any(keys, attempt)).await;
        chosen.map(|(breaker, ticket)| OwnedPermit::new(breaker, ticket))
    }

    /// [`acquire_any`](Self::acquire_any) for bindings: see [`raw`](crate::raw).
    pub fn begin_any<K: IntoIterator>(&self, keys: K, attempt: Attempt) -> AcquireAny<K::IntoIter> {
        AcquireAny {
            registry: self.clone(),
            keys: keys.into_iter(),
            attempt,
            waiting: None,
            best: None,
        }
    }
}
