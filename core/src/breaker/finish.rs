//! Counting how a call ended, for every scope, language and wrapper.
//!
//! The steps: the tallies, the window, the scope, the slots, the event.

use std::time::Duration;

use super::{Core, Ticket};
use crate::rules::machine::Verdict;
use crate::scope::Member;
use crate::storage::tally::Tally;
use crate::storage::word::Word;
use crate::vocabulary::{Outcome, Sample, millis};

const PLAIN_FAILURE: (Verdict, Tally) = (Verdict::Failure { retry_after: 0 }, Tally::Failures);

impl Core {
    /// Ends a call. Lock-free, unless it serves a queue.
    #[inline(always)]
    pub fn finish(&self, ticket: Ticket, sample: &Sample) {
        // Field by field, so that the caller's fast path can keep the ticket in registers.
        let Ticket { word, started, flags, process } = ticket;
        match sample.outcome {
            Outcome::Success => self.finish_common::<true>(word, started, flags, process),
            Outcome::Failure => self.finish_common::<false>(word, started, flags, process),
            outcome => self.finish_any(word, started, flags, process, outcome),
        }
    }

    /// The steps compiled for a success and for a failure while closed, with no other case.
    #[inline(never)]
    fn finish_common<const SUCCESS: bool>(
        &self,
        word: Word,
        started: u64,
        flags: u32,
        process: u32,
    ) {
        let outcome = if SUCCESS { Outcome::Success } else { Outcome::Failure };
        let ticket = Ticket { word, started, flags, process };
        if ticket.has(Ticket::NOT_PLAIN_CLOSED) {
            return self.finish_any(word, started, flags, process, outcome);
        }
        self.finish_steps(Ticket { word: word.healthy(), ..ticket }, outcome);
    }

    #[inline(never)]
    fn finish_any(&self, word: Word, started: u64, flags: u32, process: u32, outcome: Outcome) {
        self.finish_steps(Ticket { word, started, flags, process }, outcome);
    }

    #[inline(always)]
    fn finish_steps(&self, ticket: Ticket, outcome: Outcome) {
        let mut applied = None;
        if !ticket.has(Ticket::RIDER) && self.scope.owns(ticket.process) {
            let (verdict, tally) = self.judge(ticket, outcome);
            self.tally(tally);
            let mode = self.mode();
            let report = (ticket.role(), verdict, self.observe(ticket, verdict, mode));
            applied =
                self.scope.record(self, ticket.has(Ticket::REMOTE), report, mode.streak_limit());
        }
        // After the step, so that the next in the queue meets the new state. Before the event, so
        // that a slow listener holds no slot.
        self.release(ticket.flags);
        if let Some(applied) = applied {
            self.announce(applied);
        }
    }

    /// Applies the rules that turn one outcome into another: slow calls and stalls.
    #[inline(always)]
    fn judge(&self, ticket: Ticket, outcome: Outcome) -> (Verdict, Tally) {
        let overran =
            || ticket.is_timed() && self.is_too_slow(self.clock.nanos_since(ticket.started));
        match outcome {
            Outcome::Success if overran() => PLAIN_FAILURE,
            Outcome::Success => {
                self.stall.clear();
                (Verdict::Success, Tally::Successes)
            }
            Outcome::Failure => PLAIN_FAILURE,
            Outcome::RetryAfter(wait) => {
                (Verdict::Failure { retry_after: millis(wait) }, Tally::Failures)
            }
            Outcome::Ignored => (Verdict::Neutral, Tally::Ignored),
            Outcome::Abandoned if self.has_hung(ticket) => PLAIN_FAILURE,
            Outcome::Abandoned => (Verdict::Neutral, Tally::Abandoned),
        }
    }

    /// Whether an abandoned call counts as a failure.
    #[cold]
    fn has_hung(&self, ticket: Ticket) -> bool {
        let stall_after = self.live.load().policy.stall_after();
        let stalled = stall_after.is_some_and(|after| self.stall.abandon(self.clock.now(), after));
        stalled || self.time_left(ticket) == Some(Duration::ZERO)
    }

    /// What is left of the call's `call_timeout`, if it has one.
    #[inline(always)]
    pub fn time_left(&self, ticket: Ticket) -> Option<Duration> {
        ticket.is_timed().then(|| self.time_left_since(ticket.started))?
    }

    #[inline(never)]
    fn time_left_since(&self, started: u64) -> Option<Duration> {
        let timeout = self.live.load().policy.call_timeout()?;
        let taken = Duration::from_nanos(self.clock.nanos_since(started));
        Some(timeout.saturating_sub(taken))
    }
}
