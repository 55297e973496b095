//! Deciding whether a call may start, for every scope, language and wrapper.
//!
//! The steps: is it a rider? Would the circuit refuse? Are there slots? Does the scope admit it?
//! Do the learned pace and limit? A caller who had to wait at one step goes through them again, with what it holds by then.

use std::sync::Arc;
use std::time::Duration;

use super::fast::SAY_IN_ADMISSION;
use super::live::Mode;
use super::shed::watched_call;
use super::waiting::Obstacle;
use super::{Core, TaskId, Ticket, Waiting};
use crate::limits::Claim;
use crate::platform::Clock;
use crate::platform::sync::Ordering;
use crate::rules::machine::{self, Admission, Circuit, Phase, Role};
use crate::scope::{Answer, Member, OpenScope};
use crate::settings::Policy;
use crate::storage::tally::Tally;
use crate::storage::word::Word;
use crate::vocabulary::{Attempt, Reason, Refusal, Resource};

/// What a caller is willing to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Nothing: the answer is never [`Decision::Waiting`].
    None,
    /// Fresh state from a fleet's store, but not its turn.
    Store,
    /// The store, and its turn.
    Full,
}

/// The answer to a caller.
#[must_use]
pub enum Decision {
    /// The call may start.
    Admitted(Ticket),
    /// It may not.
    Refused(Refusal),
    /// The answer comes later.
    Waiting(Box<Waiting>),
}

/// A caller on its way through the steps.
pub(super) struct Caller {
    pub attempt: Attempt,
    pub patience: Patience,
    /// The flags of the [`Ticket`] that it will get, for what it has taken so far.
    pub holds: u32,
    pub had_turn: bool,
    /// In nanoseconds.
    pub waiting_since: Option<u64>,
}

impl Caller {
    /// What its waits so far have left of its timeout, or of `bound` if that is shorter.
    #[inline(always)]
    pub fn time_left(
        &self,
        bound: Option<Duration>,
        now: impl FnOnce() -> u64,
    ) -> Option<Duration> {
        let whole = self.attempt.timeout.into_iter().chain(bound).min()?;
        let waited = self.waiting_since.map_or(0, |since| now().saturating_sub(since));
        Some(whole.saturating_sub(Duration::from_nanos(waited)))
    }
}

/// Why a caller has no ticket.
pub(super) enum Halt {
    Refused(Refusal),
    Wait(Obstacle),
}

impl Core {
    /// Admits or refuses a call, or starts its wait. Lock-free, unless it joins a queue.
    #[inline(always)]
    pub fn admit(
        self: &Arc<Self>,
        attempt: &Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Decision {
        // Inline, since in an outage nearly every call ends here.
        let word = Word::load(&self.word);
        if self.is_plainly_open(word, 0)
            && let Some(refusal) = self.cooling_down(word)
        {
            self.tally_in(Mode(0), Tally::Rejected(Reason::Open));
            return Decision::Refused(refusal);
        }
        if word.is_closed() && self.mode().0 & SAY_IN_ADMISSION == Mode::LIMITED {
            // Only the limits have a say, and mostly they have a free slot.
            let claim = Claim::new(Resource::Request, *attempt);
            if let (Some(mine), Some(limits)) = (self.tallies.mine(), &self.limits)
                && limits.take_at_once(claim)
            {
                if self.is_still_in_period(word) {
                    mine.add(Tally::Admitted);
                    return Decision::Admitted(
                        Ticket::closed(word, 0).with(Ticket::flags_of(claim)),
                    );
                }
                limits.release(claim);
            }
        } else if word.is_closed()
            && self.mode().0 & SAY_IN_ADMISSION == Mode::WATCHED
            && let Some(started) = self.admit_under_limit(word)
        {
            let flags = Ticket::TIMED | Ticket::IN_NANOS | Ticket::watching(watched_call());
            return Decision::Admitted(Ticket { started, ..Ticket::closed(word, 0).with(flags) });
        }
        self.begin_steps(attempt, patience, task)
    }

    /// For a caller who has taken a slot since it read `closed`. The slot may be that of a failure
    /// which has just ended the period.
    #[inline(always)]
    pub(super) fn is_still_in_period(&self, closed: Word) -> bool {
        Word::load(&self.word).healthy() == closed.healthy()
    }

    /// Whether the cool-down alone decides, and `hosted` is this breaker's [`Mode::HOSTED`] bit.
    #[inline(always)]
    fn is_plainly_open(&self, word: Word, hosted: u64) -> bool {
        word.is_open()
            && self.wrapped_probes.load(Ordering::Relaxed) == 0
            && self.mode().0 & (Mode::REMOTE | Mode::DRY_RUN | Mode::HOSTED) == hosted
    }

    #[inline(never)]
    fn begin_steps(
        self: &Arc<Self>,
        attempt: &Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Decision {
        let word = Word::load(self.word());
        if self.is_plainly_open(word, Mode::HOSTED)
            && let Some(refusal) = self.cooling_down(word)
        {
            self.tally(Tally::Rejected(Reason::Open));
            return Decision::Refused(refusal);
        }
        if self.is_inside_probe(task)
            && matches!(self.circuit().phase, Phase::Open { .. } | Phase::HalfOpen(_))
        {
            return Decision::Admitted(Ticket::new(Role::Uncounted, 0).with(Ticket::RIDER));
        }
        let mode = self.mode();
        if mode.has(Mode::DEADLINES) {
            self.count_hung_calls();
        }
        if mode.has(Mode::ADAPTIVE) && !Word::load(self.word()).is_closed() {
            self.follow_circuit();
            self.pass_long_probes();
            if let Some(refusal) = self.rest_between_probes() {
                self.tally(Tally::Rejected(refusal.reason()));
                return Decision::Refused(refusal);
            }
        }
        let mut caller =
            Caller { attempt: *attempt, patience, holds: 0, had_turn: false, waiting_since: None };
        match self.take_steps(&mut caller) {
            Ok(ticket) => Decision::Admitted(ticket),
            Err(Halt::Refused(refusal)) => Decision::Refused(self.turn_away(&mut caller, refusal)),
            Err(Halt::Wait(obstacle)) => Decision::Waiting(Waiting::new(self, caller, obstacle)),
        }
    }

    /// The scope comes after the slots, so that a call that a limit refuses uses no probe, and one that waited
    /// starts only if the circuit still allows.
    #[inline(always)]
    pub(super) fn take_steps(&self, caller: &mut Caller) -> Result<Ticket, Halt> {
        self.foresee().map_err(Halt::Refused)?;
        self.take_slots(caller)?;
        let waits = caller.patience != Patience::None;
        let at_most = caller.time_left(None, || self.clock.nanos());
        self.conclude(caller, self.scope.admit(self, waits, at_most))
    }

    /// The refusal that the call would meet whatever it held, if any. It takes no probe.
    #[inline(always)]
    pub(crate) fn foresee(&self) -> Result<(), Refusal> {
        self.scope.known_word(self)?.map_or(Ok(()), |word| self.foresee_by(word))
    }

    #[inline(always)]
    fn foresee_by(&self, word: Word) -> Result<(), Refusal> {
        if word.is_closed() { Ok(()) } else { self.refusal_of(word.unpack()).map_or(Ok(()), Err) }
    }

    /// Refuses a call that is well before the deadline, with no policy and the cheap clock.
    #[inline(always)]
    fn cooling_down(&self, word: Word) -> Option<Refusal> {
        let circuit = word.unpack();
        let recent = self.clock.recent_ahead(circuit.lead());
        let left = circuit.cool_down_beyond(recent.now, Clock::MAX_LAG)?;
        Some(
            Refusal::new(Reason::Open)
                .with_label(self.last_failure.of(circuit.epoch))
                .hint(left, recent),
        )
    }

    #[inline(never)]
    fn refusal_of(&self, circuit: Circuit) -> Option<Refusal> {
        let (policy, clock) = (&self.live.load().policy, &self.clock);
        let refused_at = |now| match machine::admit(circuit, policy, now).1 {
            Admission::Reject(reason) if !lets_through(policy, reason) => Some(reason),
            _ => None,
        };
        // Time only frees slots, so the cheap clock decides unless a deadline is near.
        let recent = clock.recent_ahead(circuit.lead()).now;
        let reason = refused_at(recent + Clock::MAX_LAG).or_else(|| {
            refused_at(recent).and_then(|_| refused_at(circuit.time_at(clock.micros())))
        })?;
        Some(self.explain(circuit, reason, policy))
    }

    #[inline(always)]
    fn take_slots(&self, caller: &mut Caller) -> Result<(), Halt> {
        let Some(limits) = self.limits.as_ref().filter(|_| caller.holds & Ticket::SLOTS == 0)
        else {
            return Ok(());
        };
        if let Some(watch) = self.watch.get() {
            self.keep_pace(watch, caller, || self.clock.nanos())?;
        }
        let claim = Claim::new(Resource::Request, caller.attempt);
        let queued = match caller.patience {
            Patience::Full => {
                let mut attempt = caller.attempt;
                if caller.waiting_since.is_some() {
                    let queue = limits.pending_timeout(attempt.priority);
                    attempt.timeout = caller.time_left(queue, || self.clock.nanos());
                }
                limits.begin(Resource::Request, attempt)
            }
            Patience::None | Patience::Store => limits.take(claim).map(|()| None),
        };
        match queued {
            Ok(None) => caller.holds |= Ticket::flags_of(claim),
            Ok(Some(waiter)) => {
                self.forgo_turn(caller);
                return Err(Halt::Wait(Obstacle::Slots(waiter)));
            }
            Err(full) => return Err(Halt::Refused(Refusal::overloaded(full))),
        }
        Ok(())
    }

    /// Turns the scope's answer into a ticket, which takes over what the caller holds.
    #[inline(always)]
    pub(super) fn conclude(&self, caller: &mut Caller, answer: Answer) -> Result<Ticket, Halt> {
        let role = match answer {
            Answer::Admit(role) => {
                if self.mode().has(Mode::WATCHED) {
                    return self.admit_watched(caller, role);
                }
                self.tally(Tally::Admitted);
                role
            }
            Answer::Reject(circuit, reason) => {
                self.unless_dry_run(self.explain(circuit, reason, &self.live.load().policy))?
            }
            Answer::Refuse(refusal) => self.unless_dry_run(refusal)?,
            Answer::Wait(wait) => return Err(Halt::Wait(Obstacle::Store(wait))),
        };
        let ticket = self.ticket(caller, role);
        Ok(if self.mode().has(Mode::TIMED) { self.start_timing(ticket, None) } else { ticket })
    }

    #[inline(never)]
    fn admit_watched(&self, caller: &mut Caller, role: Role) -> Result<Ticket, Halt> {
        let now = self.clock.nanos();
        if matches!(role, Role::Closed(_)) && caller.holds & Ticket::WATCHED == 0 {
            self.take_turn(caller, now)?;
            // The slot may be that of a failure which has just opened the circuit.
            self.foresee_by(Word::load(self.word())).map_err(Halt::Refused)?;
        }
        self.tally(Tally::Admitted);
        let ticket = self.start_timing(self.ticket(caller, role), Some(now));
        if ticket.is_probe() {
            self.watch_probe(ticket);
        }
        Ok(ticket)
    }

    #[inline(always)]
    fn ticket(&self, caller: &mut Caller, role: Role) -> Ticket {
        let ticket =
            Ticket::new(role, OpenScope::process()).with(std::mem::take(&mut caller.holds));
        if self.mode().has(Mode::REMOTE) { ticket.marked(self.scope.mark(role)) } else { ticket }
    }

    #[cold]
    fn unless_dry_run(&self, refusal: Refusal) -> Result<Role, Halt> {
        if !lets_through(&self.live.load().policy, refusal.reason()) {
            return Err(Halt::Refused(refusal));
        }
        // In this order, so that no reader takes it for a refusal.
        self.tally(Tally::LetThrough);
        std::sync::atomic::fence(Ordering::Release);
        self.tally(Tally::Rejected(refusal.reason()));
        Ok(Role::Uncounted)
    }

    fn explain(&self, circuit: Circuit, reason: Reason, policy: &Policy) -> Refusal {
        let (clock, refusal) =
            (&self.clock, Refusal::new(reason).with_label(self.last_failure.of(circuit.epoch)));
        let recent = clock.recent_ahead(circuit.lead());
        let wait = machine::hint(circuit, reason, policy, recent.now, || clock.random());
        wait.map_or(refusal, |wait| refusal.hint(wait, recent))
    }

    #[inline]
    pub(super) fn turn_away(&self, caller: &mut Caller, refusal: Refusal) -> Refusal {
        self.release(std::mem::take(&mut caller.holds));
        self.tally(Tally::Rejected(refusal.reason()));
        refusal
    }

    /// Gives back what a ticket's flags say that it holds.
    #[inline(always)]
    pub(super) fn release(&self, flags: u32) {
        if flags & Ticket::WATCHED != 0 {
            self.watch().gate.release(Ticket::watched_claim_of(flags));
        }
        if flags & Ticket::SLOTS != 0
            && let Some(limits) = &self.limits
        {
            limits.release(Ticket::claim_of(flags));
        }
    }
}

fn lets_through(policy: &Policy, reason: Reason) -> bool {
    policy.dry_run() && matches!(reason, Reason::Open | Reason::Probing)
}
