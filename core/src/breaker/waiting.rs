//! An admission that has to wait at one of its steps.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::admit::{Caller, Halt};
use super::shed::TurnWait;
use super::{Core, Decision, Ticket};
use crate::limits::{Claim, Waiter};
use crate::platform::wait::{self, Progress, Wait};
use crate::scope::StoreWait;
use crate::vocabulary::{Reason, Refusal, Resource};

/// What a caller waits for.
pub(super) enum Obstacle {
    Slots(Waiter),
    Turn(Box<TurnWait>),
    Store(StoreWait),
}

/// An admission that is under way. Dropping it gives back whatever it has taken.
pub struct Waiting {
    obstacle: Obstacle,
    /// For a caller who joined a queue on stale state: it may show that there is no use in waiting.
    refresh: Option<StoreWait>,
    caller: Caller,
    core: Arc<Core>,
}

impl Waiting {
    #[cold]
    pub(super) fn new(core: &Arc<Core>, mut caller: Caller, obstacle: Obstacle) -> Box<Self> {
        caller.waiting_since = Some(core.clock.nanos());
        let queued = !matches!(obstacle, Obstacle::Store(_));
        let refresh = queued.then(|| core.scope.refresh()).flatten();
        Box::new(Self { obstacle, refresh, caller, core: core.clone() })
    }

    /// Whether it waits for the breaker's own pace or ramp.
    pub(crate) fn is_for_turn(&self) -> bool {
        matches!(self.obstacle, Obstacle::Turn(_))
    }

    fn poll_obstacle(&mut self, waker: &Waker) -> Progress<Result<Ticket, Halt>> {
        let Self { core, caller, .. } = self;
        match &mut self.obstacle {
            Obstacle::Slots(waiter) => waiter.poll(waker).map(|taken| {
                taken.map_err(|full| Halt::Refused(Refusal::overloaded(full)))?;
                caller.holds |= Ticket::flags_of(Claim::new(Resource::Request, caller.attempt));
                core.take_steps(caller)
            }),
            Obstacle::Turn(wait) => wait.poll(core, caller, waker).map(|came| {
                wait.leave_queue();
                came.map_err(Halt::Refused)?;
                core.take_steps(caller)
            }),
            Obstacle::Store(wait) => {
                wait.poll_answer(&**core, waker).map(|answer| core.conclude(caller, answer))
            }
        }
    }
}

impl Wait for Waiting {
    type Output = Result<Ticket, Refusal>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        let mut look_again = Duration::MAX;
        match self.refresh.as_mut().map(|refresh| refresh.poll_fresh(waker)) {
            Some(Progress::Pending(at_most)) => look_again = at_most,
            Some(Progress::Done(())) => {
                self.refresh = None;
                if let Err(refusal) = self.core.foresee() {
                    return Progress::Done(Err(self.core.turn_away(&mut self.caller, refusal)));
                }
            }
            None => {}
        }
        loop {
            match self.poll_obstacle(waker) {
                Progress::Pending(at_most) => return Progress::Pending(at_most.min(look_again)),
                Progress::Done(Ok(ticket)) => return Progress::Done(Ok(ticket)),
                Progress::Done(Err(Halt::Wait(next))) => self.obstacle = next,
                Progress::Done(Err(Halt::Refused(refusal))) => {
                    return Progress::Done(Err(self.core.turn_away(&mut self.caller, refusal)));
                }
            }
        }
    }

    fn give_up(&mut self) -> Self::Output {
        let refusal = match &mut self.obstacle {
            Obstacle::Slots(waiter) => Refusal::overloaded(waiter.turn_away()),
            Obstacle::Turn(wait) => wait.give_up(&self.core),
            Obstacle::Store(_) => Refusal::new(Reason::Unavailable),
        };
        Err(self.core.turn_away(&mut self.caller, refusal))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Obstacle::Turn(wait) = &self.obstacle {
            wait.cancel(&self.core, &self.caller);
        }
        self.core.release(self.caller.holds);
    }
}

impl<T> Progress<T> {
    /// The same progress, toward what `then` makes of the result.
    pub(crate) fn map<U>(self, then: impl FnOnce(T) -> U) -> Progress<U> {
        match self {
            Self::Done(output) => Progress::Done(then(output)),
            Self::Pending(at_most) => Progress::Pending(at_most),
        }
    }
}

impl Decision {
    /// The answer, for which the thread may block.
    #[inline(always)]
    pub fn block(self) -> Result<Ticket, Refusal> {
        match self {
            Self::Admitted(ticket) => Ok(ticket),
            Self::Refused(refusal) => Err(refusal),
            Self::Waiting(waiting) => wait::block(waiting),
        }
    }

    /// The answer, once there is one.
    #[inline(always)]
    pub(super) fn awaited(self) -> impl Future<Output = Result<Ticket, Refusal>> {
        let mut answer = match self {
            // Boxed, so that a wait that is rare does not swell every future.
            Self::Waiting(waiting) => Err(Box::pin(wait::awaited(waiting))),
            decided => Ok(decided.block()),
        };
        poll_fn(
            #[inline(always)]
            move |context| match &mut answer {
                Ok(decision) => Poll::Ready(*decision),
                Err(waiting) => waiting.as_mut().poll(context),
            },
        )
    }
}
