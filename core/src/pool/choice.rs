//! Choosing an endpoint for a call. Lock-free, unless the call joins a queue.
//!
//! The first two endpoints of a random order that would take a call compete for it. If the winner's
//! breaker refuses after all, the loser meets the next. Endpoints to avoid are asked only after all
//! the others, and ejected ones last.

use std::task::Waker;
use std::time::Duration;

use super::endpoint::Member;
use super::table::Table;
use super::{Pool, Shared};
use crate::breaker::{Breaker, Decision, Patience, TaskId, Ticket, Waiting, native_task};
use crate::platform::threads::add_one;
use crate::platform::wait::{self, Progress, Wait};
use crate::rules::pool::pick;
use crate::vocabulary::{Attempt, Millis, Reason, Refusal};

/// The pool's answer to a caller.
#[must_use]
pub enum Choice {
    /// The call may start, with a ticket of this endpoint's breaker.
    Admitted(Breaker, Ticket),
    /// It may not.
    Refused(Refusal),
    /// The answer comes later.
    Waiting(Box<Choosing>),
}

type Chosen = Result<(Breaker, Ticket), Refusal>;

impl Choice {
    /// The answer, for which the thread may block.
    #[inline]
    pub fn block(self) -> Chosen {
        match self {
            Self::Admitted(breaker, ticket) => Ok((breaker, ticket)),
            Self::Refused(refusal) => Err(refusal),
            Self::Waiting(choosing) => wait::block(choosing),
        }
    }
}

/// What a caller asks for.
struct Request<'a> {
    attempt: Attempt,
    patience: Patience,
    avoid: &'a [&'a str],
    /// Those that it has waited for in vain.
    refused: &'a [(Breaker, Refusal)],
}

/// One caller's way through the endpoints.
struct Search<'a> {
    attempt: Attempt,
    patience: Patience,
    task: TaskId<'a>,
    /// The refusal with the earliest hint, or else the first.
    best: Option<Refusal>,
    /// The first that would have the caller wait for its pace or its ramp.
    slowed: Option<&'a Member>,
}

/// An endpoint's answer that ends the search.
type Found<'a> = (&'a Member, Decision);

impl<'a> Search<'a> {
    fn note(&mut self, refusal: Refusal) {
        let lateness = |of: &Refusal| (of.retry_after().is_none(), of.retry_after());
        if self.best.is_none_or(|best| lateness(&refusal) < lateness(&best)) {
            self.best = Some(refusal);
        }
    }

    /// Unlike asking, this leaves no rejection in the tallies of a breaker that is passed over.
    #[inline(always)]
    fn would_admit(&mut self, member: &Member) -> bool {
        member.breaker.raw().foresee().map_err(|refusal| self.note(refusal)).is_ok()
    }

    #[inline(always)]
    fn ask(&mut self, member: &'a Member) -> Option<Found<'a>> {
        match member.breaker.raw().admit(&self.attempt, self.patience, self.task) {
            // The limits are the whole pool's, so no other endpoint has room either.
            Decision::Refused(refusal) if refusal.reason() != Reason::Overloaded => {
                self.note(refusal)
            }
            Decision::Waiting(waiting) if waiting.is_for_turn() => {
                _ = self.slowed.get_or_insert(member)
            }
            decision => return Some((member, decision)),
        }
        None
    }

    /// Asks `members` two by two. A trial or a probe that is due has no rival, since the figures of
    /// its endpoint are those of an outage.
    #[inline(always)]
    fn among(
        &mut self,
        members: impl Iterator<Item = &'a Member>,
        now: Millis,
        luck: f32,
    ) -> Option<Found<'a>> {
        let mut rival: Option<&Member> = None;
        for member in members {
            let it = member.record.candidate();
            let winner = if it.standing.is_ejected() {
                let trial = it.standing.after_trial_starts(it.suspicion, it.in_flight, now);
                let mut claim = |next| {
                    self.would_admit(member) && member.record.change_standing(it.standing, next)
                };
                if !trial.is_some_and(&mut claim) {
                    continue;
                }
                member
            } else if !self.would_admit(member) {
                continue;
            } else if member.breaker.raw().awaits_probe() {
                member
            } else {
                let Some(other) = rival.replace(member) else { continue };
                let wins = luck < pick::chance(it, other.record.candidate(), now);
                rival = Some(if wins { other } else { member });
                if wins { member } else { other }
            };
            if let Some(found) = self.ask(winner) {
                return Some(found);
            }
        }
        self.ask(rival?)
    }
}

impl Shared {
    #[inline]
    pub(super) fn random(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.parts.clock.seed())
    }

    #[inline(always)]
    fn search<'a>(
        &self,
        table: &'a Table,
        request: &Request<'_>,
        task: TaskId<'a>,
    ) -> Result<Found<'a>, Option<Refusal>> {
        let Request { attempt, patience, avoid, refused } = *request;
        let mut search = Search { attempt, patience, task, best: None, slowed: None };
        refused.iter().for_each(|(_, refusal)| search.note(*refusal));
        let mut avoided = Vec::new();
        if !avoid.is_empty() {
            avoided.extend(avoid.iter().filter_map(|name| table.indices.get(*name)));
            avoided.sort_unstable();
        }
        let (mut random, now) = (self.random(), self.parts.clock.recent().now);
        let (order, luck) = (table.circle.order(random.u64(..)), random.f32());
        let members = |are_avoided: bool| {
            let avoided: &[usize] = &avoided;
            (order.clone().filter(move |index| avoided.binary_search(index).is_ok() == are_avoided))
                .map(|index| &table.members[index])
                .filter(|member| !refused.iter().any(|(it, _)| it.ptr_eq(&member.breaker)))
        };
        if let Some(found) = search.among(members(false), now, luck) {
            return Ok(found);
        }
        std::hint::cold_path();
        // Waiting for a turn, which is short, is better than going where the call may well fail.
        let wait = |search: &mut Search<'a>| {
            let member = search.slowed.take()?;
            match member.breaker.raw().admit(&attempt, patience, task) {
                Decision::Refused(refusal) => search.note(refusal),
                decision => return Some((member, decision)),
            }
            None
        };
        let mut ejected = (members(false).chain(members(true)))
            .filter(|member| member.record.ruling().standing.is_ejected());
        (wait(&mut search))
            .or_else(|| search.among(members(true), now, luck))
            .or_else(|| wait(&mut search))
            .or_else(|| ejected.find_map(|it| search.would_admit(it).then(|| search.ask(it))?))
            .or_else(|| wait(&mut search))
            // A probe that calls its own pool must not be rejected for being the probe.
            .or_else(|| {
                search.ask(table.members.iter().find(|it| it.breaker.raw().is_inside_probe(task))?)
            })
            .ok_or(search.best)
    }
}

impl Pool {
    /// Admits or refuses a call, or starts its wait. For bindings: see [`raw`](crate::raw).
    #[inline]
    pub fn choose(
        &self,
        attempt: Attempt,
        patience: Patience,
        avoid: &[&str],
        task: TaskId<'_>,
    ) -> Choice {
        self.answer(Request { attempt, patience, avoid, refused: &[] }, task)
    }

    #[inline(never)]
    fn answer(&self, request: Request<'_>, task: TaskId<'_>) -> Choice {
        self.0.follow_fork();
        let table = self.0.table.load();
        let Request { attempt, patience, avoid, refused } = request;
        match self.0.search(&table, &request, task) {
            Ok((member, Decision::Admitted(ticket))) => {
                Choice::Admitted(member.breaker.clone(), ticket)
            }
            Ok((_, Decision::Refused(refusal))) => Choice::Refused(refusal),
            Ok((member, Decision::Waiting(waiting))) => Choice::Waiting(Box::new(Choosing {
                waiting,
                breaker: member.breaker.clone(),
                pool: self.clone(),
                attempt,
                patience,
                avoid: avoid.iter().map(|&name| name.to_owned()).collect(),
                refused: refused.to_vec(),
                since: self.0.parts.clock.nanos(),
            })),
            Err(best) => Choice::Refused(self.turn_away(best)),
        }
    }

    fn turn_away(&self, best: Option<Refusal>) -> Refusal {
        self.0.turned_away.with(add_one);
        best.unwrap_or(Refusal::new(Reason::NoEndpoint)).with_reason(Reason::NoEndpoint)
    }
}

/// A call that waits at one endpoint, and goes on to the others if that refuses it in the end.
pub struct Choosing {
    waiting: Box<Waiting>,
    breaker: Breaker,
    pool: Pool,
    attempt: Attempt,
    patience: Patience,
    avoid: Vec<String>,
    refused: Vec<(Breaker, Refusal)>,
    /// In nanoseconds.
    since: u64,
}

impl Choosing {
    /// [`Wait::poll`], for a caller whose tasks `task` tells apart.
    pub fn poll_as(&mut self, waker: &Waker, task: TaskId<'_>) -> Progress<Chosen> {
        loop {
            let answer = match self.waiting.poll(waker) {
                Progress::Done(answer) => answer,
                Progress::Pending(at_most) => return Progress::Pending(at_most),
            };
            match self.go_on(answer, task) {
                Choice::Waiting(next) => *self = *next,
                decided => return Progress::Done(decided.block()),
            }
        }
    }

    fn go_on(&mut self, answer: Result<Ticket, Refusal>, task: TaskId<'_>) -> Choice {
        match answer {
            Ok(ticket) => return Choice::Admitted(self.breaker.clone(), ticket),
            Err(full) if full.reason() == Reason::Overloaded => return Choice::Refused(full),
            Err(refusal) => self.refused.push((self.breaker.clone(), refusal)),
        }
        let waited =
            Duration::from_nanos(self.pool.0.parts.clock.nanos().saturating_sub(self.since));
        let timeout = self.attempt.timeout.map(|timeout| timeout.saturating_sub(waited));
        let attempt = Attempt { timeout, ..self.attempt };
        let avoid = Vec::from_iter(self.avoid.iter().map(String::as_str));
        let (avoid, refused) = (&avoid[..], &self.refused[..]);
        self.pool.answer(Request { attempt, patience: self.patience, avoid, refused }, task)
    }
}

impl Wait for Choosing {
    type Output = Chosen;

    fn poll(&mut self, waker: &Waker) -> Progress<Chosen> {
        self.poll_as(waker, &native_task)
    }

    fn give_up(&mut self) -> Chosen {
        self.patience = Patience::None;
        let answer = self.waiting.give_up();
        self.go_on(answer, &native_task).block()
    }
}
