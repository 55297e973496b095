//! An admission that has to wait at one of its steps.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::admit::{Caller, Halt};
use super::shed::TurnWait;
use super::{Core, Decision, Ticket};
use crate::limits::{Claim, Waiter};
use crate::platform::fork;
use crate::platform::wait::{self, Progress, Wait};
use crate::scope::StoreWait;
use crate::vocabulary::{Reason, Refusal, Resource};

/// What a caller waits for.
pub(super) enum Obstacle {
    Slots(Waiter),
    Turn(Box<TurnWait>),
    Store(StoreWait),
}

/// An admission that is under way. Dropping it gives back whatever it has taken. In a forked child
/// it starts again, since all that is the parent's.
pub struct Waiting {
    /// Dropped as soon as it is passed or given up, with the place that it has in any queue.
    obstacle: Option<Obstacle>,
    /// For a caller who joined a queue on stale state: it may show that there is no use in waiting.
    refresh: Option<StoreWait>,
    caller: Caller,
    /// The process in which the caller took what it holds.
    process: u32,
    core: Arc<Core>,
}

impl Waiting {
    #[cold]
    pub(super) fn new(core: &Arc<Core>, mut caller: Caller, obstacle: Obstacle) -> Box<Self> {
        caller.waiting_since = Some(core.clock.nanos());
        let queued = !matches!(obstacle, Obstacle::Store(_));
        let refresh = queued.then(|| core.scope.refresh()).flatten();
        let (obstacle, process) = (Some(obstacle), fork::generation());
        Box::new(Self { obstacle, refresh, caller, process, core: core.clone() })
    }

    /// Whether it waits for the breaker's own pace or ramp.
    pub(crate) fn is_for_turn(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::Turn(_)))
    }

    fn poll_obstacle(&mut self, waker: &Waker) -> Progress<Result<Ticket, Halt>> {
        let Self { core, caller, .. } = self;
        let scopes_answer = match &mut self.obstacle {
            None => Progress::Done(Ok(None)),
            Some(Obstacle::Slots(waiter)) => waiter.poll(waker).map(|taken| {
                taken.map_err(Refusal::overloaded)?;
                caller.holds |= Ticket::flags_of(Claim::new(Resource::Request, caller.attempt));
                Ok(None)
            }),
            Some(Obstacle::Turn(wait)) => {
                wait.poll(core, caller, waker).map(|it| it.map(|()| None))
            }
            Some(Obstacle::Store(wait)) => wait.poll_answer(&**core, waker).map(|it| Ok(Some(it))),
        };
        scopes_answer.map(|answer| {
            self.leave_obstacle();
            match answer.map_err(Halt::Refused)? {
                Some(answer) => self.core.conclude(&mut self.caller, answer),
                None => self.core.take_steps(&mut self.caller),
            }
        })
    }

    fn leave_obstacle(&mut self) {
        if let Some(Obstacle::Turn(wait)) = self.obstacle.take() {
            wait.cancel(&self.core, &self.caller);
        }
    }

    fn turn_away(&mut self, refusal: Refusal) -> Result<Ticket, Refusal> {
        self.leave_obstacle();
        Err(self.core.turn_away(&mut self.caller, refusal))
    }
}

impl Wait for Waiting {
    type Output = Result<Ticket, Refusal>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        if self.process != fork::generation() {
            self.leave_obstacle();
            (self.refresh, self.caller.holds, self.process) = (None, 0, fork::generation());
        }
        let mut look_again = Duration::MAX;
        match self.refresh.as_mut().map(|refresh| refresh.poll_fresh(waker)) {
            Some(Progress::Pending(at_most)) => look_again = at_most,
            Some(Progress::Done(())) => {
                self.refresh = None;
                if let Err(refusal) = self.core.foresee() {
                    return Progress::Done(self.turn_away(refusal));
                }
            }
            None => {}
        }
        loop {
            match self.poll_obstacle(waker) {
                Progress::Pending(at_most) => return Progress::Pending(at_most.min(look_again)),
                Progress::Done(Ok(ticket)) => return Progress::Done(Ok(ticket)),
                Progress::Done(Err(Halt::Wait(next))) => self.obstacle = Some(next),
                Progress::Done(Err(Halt::Refused(refusal))) => {
                    return Progress::Done(self.turn_away(refusal));
                }
            }
        }
    }

    fn give_up(&mut self) -> Self::Output {
        let refusal = match &mut self.obstacle {
            Some(Obstacle::Slots(waiter)) => Refusal::overloaded(waiter.turn_away()),
            Some(Obstacle::Turn(wait)) => wait.give_up(&self.core),
            Some(Obstacle::Store(_)) | None => Refusal::new(Reason::Unavailable),
        };
        self.turn_away(refusal)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.leave_obstacle();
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
