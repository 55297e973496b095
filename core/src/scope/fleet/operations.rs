//! A scope's operations in fleet scope, where the word only mirrors the store.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::Link;
use super::replica::{Answer as Known, Waiter};
use crate::platform::Clock;
use crate::platform::wait::Progress;
use crate::rules::machine::{Role, Verdict};
use crate::scope::{Answer, Member};
use crate::storage::word::Word;
use crate::vocabulary::{Millis, Reason, Refusal, millis};

pub(crate) struct StoreWait(Box<Waiter>);

impl StoreWait {
    pub fn poll_answer(&mut self, member: &dyn Member, waker: &Waker) -> Progress<Answer> {
        self.0.poll_admission(member, waker).map(|known| answer(known, member, 1))
    }

    pub fn poll_fresh(&mut self, waker: &Waker) -> Progress<()> {
        self.0.poll_reading(waker)
    }
}

/// `soon` is when a request that was made in the background should be answered.
fn answer(known: Known, member: &dyn Member, soon: Millis) -> Answer {
    let (reason, wait) = match known {
        Known::Admit(role) => return Answer::Admit(role),
        Known::Reject(circuit, reason) => return Answer::Reject(circuit, reason),
        Known::Unavailable(wait) => (Reason::Unavailable, wait),
        Known::Ask(None) => (Reason::Unavailable, soon),
        // A caller who stayed away for a whole cool-down would miss its lease.
        Known::Ask(Some(_)) => (Reason::Probing, soon.min(millis(member.policy().cool_down()))),
    };
    Answer::Refuse(Refusal::new(reason).hint(wait, member.clock().recent()))
}

impl Link {
    pub fn known_word(&self, member: &dyn Member) -> Result<Option<Word>, Refusal> {
        let clock = member.clock();
        if self.admits(clock) {
            return Ok((!self.has_spare_lease()).then(|| Word::load(member.word())));
        }
        match self.replica().down_for() {
            Some(wait) => Err(Refusal::new(Reason::Unavailable).hint(wait, clock.recent())),
            None => {
                self.replica().ask_in_background(false);
                Ok(None)
            }
        }
    }

    pub fn refresh(&self, clock: &Clock) -> Option<StoreWait> {
        (!self.admits(clock)).then(|| StoreWait(self.replica().watch().into()))
    }

    pub fn admit(&self, member: &dyn Member, waits: bool, at_most: Option<Duration>) -> Answer {
        match self.replica().answer(member) {
            Known::Ask(_) if waits => {
                let deadline = at_most.and_then(|timeout| Instant::now().checked_add(timeout));
                Answer::Wait(StoreWait(self.replica().wait(deadline).into()))
            }
            known @ Known::Ask(half_open) => {
                answer(known, member, self.replica().ask_in_background(half_open.is_some()))
            }
            known => answer(known, member, 1),
        }
    }

    pub fn record(&self, member: &dyn Member, role: Role, verdict: Verdict) {
        let (clock, circuit) = (member.clock(), member.circuit());
        // A ticket may have been out for any time, and on any thread.
        let pulse = self.pulse().inspect(|pulse| pulse.catch_up(clock));
        match (role, verdict) {
            (Role::Uncounted, _) | (Role::Closed(_), Verdict::Neutral) => {}
            (_, Verdict::Success)
                if circuit.counts_closed(role)
                    && circuit.streak() == 0
                    && pulse.is_some_and(|pulse| self.count_success(pulse, clock)) => {}
            _ => self
                .replica()
                .record(role, verdict)
                .into_iter()
                .for_each(|owed| member.announce(owed)),
        }
    }
}
