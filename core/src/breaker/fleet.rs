//! Admission and recording in fleet scope, where the word only mirrors the store.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::live::Mode;
use super::{Core, Entry, Patience, TaskId, Ticket, Waiting};
use crate::limits;
use crate::platform::fork;
use crate::platform::sync::Ordering;
use crate::platform::wait::{Progress, Wait};
use crate::rules::machine::{Circuit, Phase, Role, Verdict};
use crate::scope::fleet::{self, Answer, Link, Pulse};
use crate::settings::Policy;
use crate::storage::tally::{Tally, ThreadTallies};
use crate::storage::word::Word;
use crate::vocabulary::{Attempt, Outcome, Reason, Refusal};

type Decision = Result<Ticket, Refusal>;

/// A caller who waits for its turn in the pending queue, and then, slots in hand, for the store.
pub(super) struct FleetWaiting {
    core: Arc<Core>,
    attempt: Attempt,
    deadline: Option<Instant>,
    stage: Stage,
    /// The refresh for a caller who joined the queue on stale state.
    refresh: Option<fleet::Waiter>,
}

enum Stage {
    Queue(limits::Waiter),
    Store(fleet::Waiter),
    Done,
}

impl FleetWaiting {
    /// Follows the refresh, which may show that there is nothing to queue for.
    fn poll_refresh(&mut self, waker: &Waker) -> Progress<Option<Refusal>> {
        let (Some(refresh), Some(link)) = (&self.refresh, self.core.home.link()) else {
            return Progress::Done(None);
        };
        if let Progress::Pending(at_most) = refresh.poll_reading(waker) {
            return Progress::Pending(at_most);
        }
        self.refresh = None;
        Progress::Done(self.core.foresee_in_fleet(link, self.core.fresh_circuit(link)))
    }
}

impl Wait for FleetWaiting {
    type Output = Decision;

    fn poll(&mut self, waker: &Waker) -> Progress<Decision> {
        let look_again = match self.poll_refresh(waker) {
            Progress::Pending(at_most) => at_most,
            Progress::Done(None) => Duration::MAX,
            Progress::Done(Some(refusal)) => {
                self.stage = Stage::Done;
                return Progress::Done(self.core.refuse(refusal));
            }
        };
        let core = &self.core;
        let answer = loop {
            match (&mut self.stage, core.home.link()) {
                (Stage::Queue(waiter), Some(link)) => match waiter.poll(waker) {
                    Progress::Pending(at_most) => {
                        return Progress::Pending(at_most.min(look_again));
                    }
                    Progress::Done(Err(full)) => {
                        return Progress::Done(core.refuse(Refusal::overloaded(full)));
                    }
                    Progress::Done(Ok(())) => match link.replica().answer(core) {
                        Answer::Ask(_) => {
                            self.refresh = None;
                            self.stage = Stage::Store(link.replica().wait(self.deadline));
                        }
                        answer => break answer,
                    },
                },
                (Stage::Store(waiter), _) => match waiter.poll_admission(core, waker) {
                    Progress::Pending(at_most) => return Progress::Pending(at_most),
                    Progress::Done(answer) => break answer,
                },
                _ => return Progress::Done(Err(Refusal::new(Reason::Unavailable))),
            }
        };
        self.stage = Stage::Done;
        Progress::Done(core.conclude(answer, self.attempt, None))
    }
}

impl Drop for FleetWaiting {
    fn drop(&mut self) {
        if matches!(self.stage, Stage::Store(_)) {
            self.core.release(self.attempt);
        }
    }
}

/// A call on a fresh, closed circuit, which ends on the thread that admitted it. If it does not
/// [`succeed`](Self::succeed), its [`ticket`](Self::ticket) must be finished.
#[derive(Clone, Copy)]
pub(super) struct FleetCall<'a> {
    core: &'a Core,
    link: &'a Link,
    mine: &'a ThreadTallies,
    pulse: &'a Pulse,
    healthy: Word,
    process: u32,
}

impl FleetCall<'_> {
    #[inline(always)]
    pub fn ticket(self) -> Ticket {
        Ticket::closed(self.healthy, self.process).with(Ticket::FLEET)
    }

    /// Ends the call as a success, if that changes nothing shared. On `false` nothing was done.
    #[inline(always)]
    pub fn succeed(self) -> bool {
        let core = self.core;
        let unusual = (Word::load(core.word()).0 ^ self.healthy.0) | core.stall.bits();
        let quiet = unusual == 0
            && self.process == fork::generation()
            && self.link.count_success(self.pulse, &core.clock);
        if quiet {
            self.mine.add(Tally::Successes);
        }
        quiet
    }
}

impl Core {
    /// Admits the call if the circuit is a fleet's, fresh and closed, and nothing else has a say.
    /// Wait-free.
    #[inline(always)]
    pub(super) fn start_in_fleet(&self) -> Option<FleetCall<'_>> {
        let link = self.home.link()?;
        let pulse = link.steady_pulse(&self.clock)?;
        let word = Word::load(self.word());
        if !word.is_closed() || self.limits.is_some() || self.mode().has(Mode::TIMED) {
            return None;
        }
        let mine = self.tallies.mine()?;
        mine.add(Tally::Admitted);
        let (healthy, process) = (word.healthy(), fork::generation());
        Some(FleetCall { core: self, link, mine, pulse, healthy, process })
    }

    #[inline(never)]
    pub(super) fn enter_fleet(
        self: &Arc<Self>,
        link: &Link,
        attempt: &Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Entry {
        match self.start_in_fleet() {
            Some(call) => Entry::Admitted(call.ticket()),
            None => self.enter_fleet_slowly(link, *attempt, patience, task),
        }
    }

    /// Slots come first, as in the other scopes, so that a call refused by a limit uses no lease.
    #[inline(never)]
    fn enter_fleet_slowly(
        self: &Arc<Self>,
        link: &Link,
        attempt: Attempt,
        patience: Patience,
        task: TaskId<'_>,
    ) -> Entry {
        let fresh = self.fresh_circuit(link);
        if let Some(rider) = self.ride(self.circuit(), task) {
            return Entry::Admitted(rider);
        }
        if let Some(refusal) = self.foresee_in_fleet(link, fresh) {
            return self.refuse(refusal).into();
        }
        let deadline = || attempt.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let wait = |stage, refresh| {
            let (core, deadline) = (self.clone(), deadline());
            let waiting = FleetWaiting { core, attempt, deadline, stage, refresh };
            Entry::Waiting(Box::new(Waiting::for_fleet(waiting)))
        };
        match self.limits.as_ref().map_or(Ok(None), |limits| patience.ask(limits, attempt)) {
            Ok(None) => {}
            Ok(Some(waiter)) => {
                return wait(Stage::Queue(waiter), fresh.is_none().then(|| link.replica().watch()));
            }
            Err(full) => {
                if fresh.is_none() {
                    link.replica().ask_in_background(false);
                }
                return self.refuse(Refusal::overloaded(full)).into();
            }
        }
        let answer = match fresh {
            Some(Circuit { epoch, phase: Phase::Closed { .. } }) => {
                Answer::Admit(Role::Closed(epoch))
            }
            _ => link.replica().answer(self),
        };
        match answer {
            Answer::Ask(_) if patience != Patience::None => {
                wait(Stage::Store(link.replica().wait(deadline())), None)
            }
            Answer::Ask(half_open) => {
                let soon = link.replica().ask_in_background(half_open.is_some());
                self.conclude(answer, attempt, Some(soon)).into()
            }
            _ => self.conclude(answer, attempt, None).into(),
        }
    }

    fn fresh_circuit(&self, link: &Link) -> Option<Circuit> {
        link.admits(&self.clock).then(|| self.circuit())
    }

    /// The refusal that a call would meet whatever slots it held, if any.
    #[inline]
    fn foresee_in_fleet(&self, link: &Link, fresh: Option<Circuit>) -> Option<Refusal> {
        match fresh {
            Some(_) if link.has_spare_lease() => None,
            Some(circuit) => self.still_cooling(circuit).or_else(|| self.foresee_refusal(circuit)),
            None => (link.replica().down_for())
                .map(|wait| Refusal::new(Reason::Unavailable).hint(wait, self.clock.recent())),
        }
    }

    /// Tallies the answer to a call that holds its slots. `soon` is when a request that was made
    /// in the background should be answered.
    fn conclude(&self, answer: Answer, attempt: Attempt, soon: Option<u64>) -> Decision {
        let hinted = |reason, wait| Refusal::new(reason).hint(wait, self.clock.recent());
        let role = match answer {
            Answer::Admit(role) => {
                self.tally(Tally::Admitted);
                Ok(role)
            }
            Answer::Unavailable(wait) => Err(hinted(Reason::Unavailable, wait)),
            Answer::Ask(None) => Err(hinted(Reason::Unavailable, soon.unwrap_or(1))),
            Answer::Ask(Some(_)) => self.unless_dry_run(Reason::Probing, |policy| {
                // A caller who stayed away for a whole cool-down would miss its lease.
                hinted(
                    Reason::Probing,
                    soon.unwrap_or(1).min(crate::vocabulary::millis(policy.cool_down())),
                )
            }),
            Answer::Reject(circuit, reason) => {
                self.unless_dry_run(reason, |policy| self.explain(circuit, reason, policy))
            }
        };
        let ticket = match role {
            Ok(role) => {
                self.start_timing(Ticket::new(role, fork::generation()).with(Ticket::FLEET))
            }
            Err(refusal) => {
                self.release(attempt);
                return self.refuse(refusal);
            }
        };
        Ok(if self.limits.is_some() { ticket.holding(attempt) } else { ticket })
    }

    fn unless_dry_run(
        &self,
        reason: Reason,
        refusal: impl FnOnce(&Policy) -> Refusal,
    ) -> Result<Role, Refusal> {
        let policy = &self.live.load().policy;
        self.let_through(policy, reason).ok_or_else(|| refusal(policy))
    }

    #[inline(always)]
    pub(super) fn finish_fleet(&self, link: &Link, ticket: Ticket, outcome: Outcome) {
        let (Ticket { word: healthy, process, .. }, pulse) = (ticket, link.pulse());
        // A ticket may have been out for any time, and on any thread.
        pulse.inspect(|pulse| pulse.catch_up(&self.clock));
        if outcome == Outcome::Success
            && ticket.flags == Ticket::FLEET
            && let (Some(mine), Some(pulse)) = (self.tallies.mine(), pulse)
            && (FleetCall { core: self, link, mine, pulse, healthy, process }).succeed()
        {
            return;
        }
        self.finish_fleet_slowly(link, ticket, outcome);
    }

    fn succeed_quietly(&self, link: &Link, ticket: Ticket) -> bool {
        Word::load(self.word()) == ticket.word
            && link.pulse().is_some_and(|pulse| link.count_success(pulse, &self.clock))
    }

    #[inline(never)]
    fn finish_fleet_slowly(&self, link: &Link, ticket: Ticket, outcome: Outcome) {
        let mut events = Vec::new();
        if ticket.process == fork::generation() {
            let (verdict, tally) = self.judge(ticket, outcome);
            self.tally(tally);
            events = match (ticket.role(), verdict) {
                (Role::Uncounted, _) | (Role::Closed(_), Verdict::Neutral) => Vec::new(),
                (Role::Closed(_), Verdict::Success) if self.succeed_quietly(link, ticket) => {
                    Vec::new()
                }
                (role, _) => link.replica().record(role, verdict),
            };
        }
        if let Some(attempt) = ticket.held() {
            self.release(attempt);
        }
        events.into_iter().for_each(|event| self.announce(event));
    }

    pub(crate) fn fleet_policy(&self) -> Policy {
        self.live.load().policy.clone()
    }

    /// Release: as for [`Word::load`].
    pub(crate) fn mirror(&self, circuit: Circuit) {
        self.word().store(Word::pack(circuit).0, Ordering::Release);
    }
}
