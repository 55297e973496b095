//! Counting how a call ended.

use std::sync::Arc;
use std::time::Duration;

use super::live::Mode;
use super::{Core, Ticket};
use crate::rules::machine::{self, Evidence, Report, Role, Verdict};
use crate::storage::tally::Tally;
use crate::storage::window::{Shape, Window};
use crate::storage::word::{self, Applied, Word};
use crate::vocabulary::{Outcome, millis};

const PLAIN_FAILURE: (Verdict, Tally) = (Verdict::Failure { retry_after: 0 }, Tally::Failures);

impl Core {
    /// Ends a call. Lock-free; wait-free for a success that changes nothing.
    #[inline(always)]
    pub fn finish(&self, ticket: Ticket, outcome: Outcome) {
        if !(outcome == Outcome::Success && self.succeed_quickly(ticket)) {
            self.finish_slowly(ticket, outcome);
        }
    }

    /// [`finish`](Self::finish), without its shortcut.
    #[inline(always)]
    pub fn finish_slowly(&self, ticket: Ticket, outcome: Outcome) {
        // Field by field, so that the caller's fast path can keep the ticket in registers.
        let Ticket { word, started, flags, process } = ticket;
        match outcome {
            Outcome::Success => self.finish_common::<true>(word, started, flags, process),
            Outcome::Failure => self.finish_common::<false>(word, started, flags, process),
            _ => self.finish_any(word, started, flags, process, outcome),
        }
    }

    /// Copies of [`count`](Self::count) for a success and a failure while closed, from which the
    /// compiler drops every other case.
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
        self.count(Ticket { word: word.healthy(), ..ticket }, outcome);
    }

    #[inline(never)]
    fn finish_any(&self, word: Word, started: u64, flags: u32, process: u32, outcome: Outcome) {
        let ticket = Ticket { word, started, flags, process };
        #[cfg(feature = "fleet")]
        if ticket.has(Ticket::FLEET)
            && let Some(link) = self.home.link()
        {
            return self.finish_fleet(link, ticket, outcome);
        }
        self.count(ticket, outcome);
    }

    #[inline(always)]
    fn count(&self, ticket: Ticket, outcome: Outcome) {
        let atomic = self.word();
        let mut applied = None;
        if !ticket.has(Ticket::RIDER) && self.home.owns(ticket.process) {
            let (verdict, tally) = self.judge(ticket, outcome);
            self.tally(tally);
            let (role, mode) = (ticket.role(), self.mode());
            let evidence = self.observe(ticket, verdict, mode);
            let quiet =
                |circuit| machine::record_quietly(circuit, role, verdict, mode.streak_limit());
            if evidence != Evidence::None || !word::apply_quietly(atomic, quiet) {
                applied = Some(self.consult_policy(role, verdict, evidence));
            }
        }
        // After the step, so that the next in the queue meets the new state. Before the event, so
        // that a slow listener holds no slot.
        if let Some(attempt) = ticket.held() {
            self.release(attempt);
        }
        if let Some(applied) = applied {
            self.announce(applied);
        }
    }

    #[cold]
    #[inline(never)]
    fn consult_policy(&self, role: Role, verdict: Verdict, evidence: Evidence) -> Applied {
        let record = |circuit| {
            let (policy, clock) = (&self.live.load().policy, &self.clock);
            let random = if policy.jitter() > 0.0 { clock.random() } else { 0.0 };
            let report = Report { role, verdict, evidence, random };
            (machine::record(circuit, report, policy, clock.now()), ())
        };
        word::apply(self.word(), record).0
    }

    /// Applies the rules that turn one outcome into another: slow calls and stalls.
    #[inline(always)]
    pub(super) fn judge(&self, ticket: Ticket, outcome: Outcome) -> (Verdict, Tally) {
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

    /// Adds the outcome to the window, if a rule needs it there.
    #[inline(always)]
    fn observe(&self, ticket: Ticket, verdict: Verdict, mode: Mode) -> Evidence {
        let settled = || {
            self.tallies
                .mine()
                .is_some_and(|mine| self.add_settled_success(mine, ticket.word, mode))
        };
        match (ticket.role(), verdict) {
            (Role::Closed(_), Verdict::Failure { .. }) if mode.has(Mode::WINDOW) => {
                self.add_to_window(ticket, true)
            }
            (Role::Closed(_), Verdict::Success)
                if mode.has(Mode::COUNTS_SUCCESSES) && !settled() =>
            {
                self.add_to_window(ticket, false)
            }
            _ => Evidence::None,
        }
    }

    #[inline(never)]
    fn add_to_window(&self, ticket: Ticket, failed: bool) -> Evidence {
        let epoch = ticket.word.unpack().epoch;
        let in_period = || self.circuit().counts_closed(Role::Closed(epoch));
        loop {
            let live = self.live.load();
            let around = self.window_setting(&live.policy);
            match &live.window {
                Some(window) if window.epoch == epoch && failed => {
                    return window.add_failure(around);
                }
                Some(window) if window.epoch == epoch && window.shape.counts_successes => {
                    let stamp = live.mode(self.mode().has(Mode::MUST_ASK)).stamp(ticket.word);
                    return window.add_success(stamp, around);
                }
                Some(window) if window.epoch == epoch => return Evidence::None,
                _ if !in_period() || Shape::of(&live.policy).is_none() => return Evidence::None,
                _ => {}
            }
            // The period is checked after `live` is read, so a late outcome cannot displace the
            // window of a newer one.
            let _ = self.edit(|live| {
                let missing = live.window.as_ref().is_none_or(|window| window.epoch != epoch);
                let shape = Shape::of(&live.policy).filter(|_| missing && in_period()).ok_or(())?;
                live.window = Some(Arc::new(Window::new(live.version, epoch, shape)));
                Ok::<(), ()>(())
            });
        }
    }
}
