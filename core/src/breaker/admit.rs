//! Deciding whether a call may start.

use std::sync::Arc;
use std::task::Waker;

use super::live::Mode;
use super::reentry::TaskId;
use super::{Core, Ticket};
use crate::limits::{Limits, Waiter};
use crate::platform::Clock;
use crate::platform::wait::{Progress, Wait};
use crate::rules::machine::{self, Admission, Circuit, Phase, Role};
use crate::scope::OpenScope;
use crate::settings::Policy;
use crate::storage::tally::Tally;
use crate::storage::word::{self, Word};
use crate::vocabulary::{Attempt, Reason, Refusal, Resource};

/// What a caller is willing to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Nothing: the answer is never [`Entry::Waiting`].
    None,
    /// Fresh state from a fleet's store, but not a slot.
    Store,
    /// The store, and its turn in the pending queue.
    Full,
}

impl Patience {
    /// Takes a call's slots, or a place in the queue if the caller will wait for them.
    #[inline(always)]
    pub(super) fn ask(self, limits: &Limits, attempt: Attempt) -> Result<Option<Waiter>, Resource> {
        match self {
            Self::Full => limits.begin_call(attempt),
            Self::None | Self::Store => limits.take_call(attempt).map(|()| None),
        }
    }
}

/// The answer to a caller.
#[must_use]
pub enum Entry {
    /// The call may start.
    Admitted(Ticket),
    /// It may not.
    Refused(Refusal),
    /// The answer comes later.
    Waiting(Box<Waiting>),
}

impl From<Result<Ticket, Refusal>> for Entry {
    #[inline]
    fn from(decision: Result<Ticket, Refusal>) -> Self {
        decision.map_or_else(Self::Refused, Self::Admitted)
    }
}

/// An admission that is under way.
pub struct Waiting(WaitingFor);

enum WaitingFor {
    Slot(Queued),
    #[cfg(feature = "fleet")]
    Fleet(super::fleet::FleetWaiting),
}

impl Waiting {
    #[cfg(feature = "fleet")]
    pub(super) fn for_fleet(waiting: super::fleet::FleetWaiting) -> Self {
        Self(WaitingFor::Fleet(waiting))
    }
}

impl Wait for Waiting {
    type Output = Result<Ticket, Refusal>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        match &mut self.0 {
            WaitingFor::Slot(queued) => queued.poll(waker),
            #[cfg(feature = "fleet")]
            WaitingFor::Fleet(waiting) => waiting.poll(waker),
        }
    }
}

struct Queued {
    core: Arc<Core>,
    waiter: Waiter,
    attempt: Attempt,
}

impl Wait for Queued {
    type Output = Result<Ticket, Refusal>;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        match self.waiter.poll(waker) {
            Progress::Pending(at_most) => Progress::Pending(at_most),
            Progress::Done(Ok(())) => Progress::Done(self.core.decide_holding(self.attempt)),
            Progress::Done(Err(full)) => {
                Progress::Done(self.core.refuse(Refusal::overloaded(full)))
            }
        }
    }
}

impl Core {
    /// Admits or refuses a call, or starts its wait. Lock-free, unless it joins the queue.
    #[inline(always)]
    pub fn enter(
        self: &Arc<Self>,
        attempt: Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Entry {
        match self.enter_quickly() {
            Some(ticket) => Entry::Admitted(ticket),
            None => self.enter_slowly(&attempt, patience, task),
        }
    }

    /// [`enter`](Self::enter), without its shortcut.
    #[inline(never)]
    pub fn enter_slowly(
        self: &Arc<Self>,
        attempt: &Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Entry {
        #[cfg(feature = "fleet")]
        if let Some(link) = self.home.link() {
            return self.enter_fleet(link, attempt, patience, task);
        }
        let word = Word::load(self.word());
        if !word.is_closed() {
            let circuit = word.unpack();
            if let Some(rider) = self.ride(circuit, task) {
                return Entry::Admitted(rider);
            }
            if let Some(refusal) =
                self.still_cooling(circuit).or_else(|| self.foresee_refusal(circuit))
            {
                return self.refuse(refusal).into();
            }
        }
        match &self.limits {
            None => self.decide().into(),
            Some(limits) => self.enter_limited(limits, *attempt, patience),
        }
    }

    /// The ticket of a call that is made inside a wrapped probe, if this one is.
    #[inline(always)]
    pub(super) fn ride(&self, circuit: Circuit, task: TaskId<'_>) -> Option<Ticket> {
        let recovering = matches!(circuit.phase, Phase::Open { .. } | Phase::HalfOpen(_));
        (recovering && self.is_inside_probe(task))
            .then(|| Ticket::new(Role::Uncounted, 0).with(Ticket::RIDER))
    }

    /// Refuses a call that is well before the deadline, with no policy and the cheap clock.
    #[inline(always)]
    pub(super) fn still_cooling(&self, circuit: Circuit) -> Option<Refusal> {
        let Phase::Open { .. } = circuit.phase else { return None };
        let recent = self.clock.recent();
        let left = circuit.cool_down_left(recent.now);
        (left > Clock::MAX_LAG && !self.mode().has(Mode::DRY_RUN))
            .then(|| Refusal::new(Reason::Open).hint(left, recent))
    }

    /// The slots come before the circuit's decision, so that a call refused by a limit uses no
    /// probe, and one that waited starts only if the circuit still allows.
    fn enter_limited(
        self: &Arc<Self>,
        limits: &Limits,
        attempt: Attempt,
        patience: Patience,
    ) -> Entry {
        match patience.ask(limits, attempt) {
            Ok(None) => self.decide_holding(attempt).into(),
            Ok(Some(waiter)) => Entry::Waiting(Box::new(Waiting(WaitingFor::Slot(Queued {
                core: self.clone(),
                waiter,
                attempt,
            })))),
            Err(full) => self.refuse(Refusal::overloaded(full)).into(),
        }
    }

    /// The refusal that `circuit` would give, if any, without taking a probe.
    #[inline]
    pub(super) fn foresee_refusal(&self, circuit: Circuit) -> Option<Refusal> {
        if matches!(circuit.phase, Phase::Closed { .. } | Phase::ForcedClosed) {
            return None;
        }
        let (policy, clock) = (&self.live.load().policy, &self.clock);
        let refused_at = |now| match machine::admit(circuit, policy, now).1 {
            Admission::Reject(reason) if !lets_through(policy, reason) => Some(reason),
            _ => None,
        };
        // Time only frees slots, so the cheap clock decides unless a deadline is near.
        let recent = clock.recent().now;
        let reason = refused_at(recent + Clock::MAX_LAG)
            .or_else(|| refused_at(recent).and_then(|_| refused_at(clock.now())))?;
        Some(self.explain(circuit, reason, policy))
    }

    #[inline]
    fn decide_holding(&self, attempt: Attempt) -> Result<Ticket, Refusal> {
        self.decide().map(|ticket| ticket.holding(attempt)).inspect_err(|_| self.release(attempt))
    }

    /// Asks the circuit, and tallies its answer.
    #[inline(always)]
    fn decide(&self) -> Result<Ticket, Refusal> {
        let (atomic, process) = (self.word(), OpenScope::process());
        let seen = Word::load(atomic);
        let ticket = if seen.is_closed() {
            self.tally(Tally::Admitted);
            Ticket::closed(seen, process)
        } else {
            self.ask_machine()?
        };
        Ok(self.start_timing(ticket))
    }

    #[inline(always)]
    pub(super) fn start_timing(&self, ticket: Ticket) -> Ticket {
        if !self.mode().has(Mode::TIMED) {
            return ticket;
        }
        Ticket { started: self.clock.stopwatch(), ..ticket.with(Ticket::TIMED) }
    }

    #[inline(never)]
    fn ask_machine(&self) -> Result<Ticket, Refusal> {
        let (atomic, process) = (self.word(), OpenScope::process());
        let (applied, (admission, live)) = word::apply(atomic, |circuit| {
            let live = self.live.load();
            let (step, admission) = machine::admit(circuit, &live.policy, self.clock.now());
            (step, (admission, live))
        });
        match admission {
            Admission::Admit(role) => {
                drop(live);
                self.tally(Tally::Admitted);
                self.announce(applied);
                Ok(Ticket::new(role, process))
            }
            Admission::Reject(reason) => match self.let_through(&live.policy, reason) {
                Some(role) => Ok(Ticket::new(role, process)),
                None => self.refuse(self.explain(applied.from, reason, &live.policy)),
            },
        }
    }

    /// Tallies a rejection that `dry_run` overrides, if it does, and gives the call its role.
    pub(super) fn let_through(&self, policy: &Policy, reason: Reason) -> Option<Role> {
        lets_through(policy, reason).then(|| {
            self.tally(Tally::Rejected(reason));
            self.tally(Tally::LetThrough);
            Role::Uncounted
        })
    }

    pub(super) fn explain(&self, circuit: Circuit, reason: Reason, policy: &Policy) -> Refusal {
        let (clock, refusal) = (&self.clock, Refusal::new(reason));
        let recent = clock.recent();
        let wait = machine::hint(circuit, reason, policy, recent.now, || clock.random());
        wait.map_or(refusal, |wait| refusal.hint(wait, recent))
    }

    #[inline(always)]
    pub(super) fn refuse(&self, refusal: Refusal) -> Result<Ticket, Refusal> {
        self.tally(Tally::Rejected(refusal.reason()));
        Err(refusal)
    }

    /// Gives back the slots that `attempt` took.
    #[inline]
    pub(super) fn release(&self, attempt: Attempt) {
        if let Some(limits) = &self.limits {
            limits.release_call(attempt.priority, attempt.retry);
        }
    }
}

fn lets_through(policy: &Policy, reason: Reason) -> bool {
    policy.dry_run() && matches!(reason, Reason::Open | Reason::Probing)
}
