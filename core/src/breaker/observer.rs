//! Tells a layer above of each call, however the call is wrapped and in whatever language.
//!
//! An observed breaker times every call in nanoseconds, which keeps them all off the fast entries.

use std::convert::Infallible;

use super::live::Mode;
use super::{Core, Ticket};
use crate::rules::machine::{Phase, Role};
use crate::scope::Member;
use crate::storage::tally::Tally;
use crate::storage::word::Word;
use crate::vocabulary::{Millis, Sample, Transition};

/// How an observed call ended.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// As it was tallied.
    pub tally: Tally,
    /// The nanoseconds that it waited for its answer, unless that was told or means nothing.
    pub took: Option<u64>,
    pub now: Millis,
    /// Whether the circuit still had a use for its outcome: not if it has opened since, or is forced.
    pub is_current: bool,
    /// Whether it was the probe that closed the circuit.
    pub has_closed: bool,
}

pub(crate) trait Observer: Send + Sync {
    fn began(&self, now: Millis);
    /// A stream gave its first item, after `nanos`.
    fn answered(&self, core: &Core, nanos: u64);
    fn ended(&self, core: &Core, ending: Ending, sample: &Sample<'_>);
    fn reset(&self, core: &Core);
}

impl Core {
    /// For a breaker that has had no call yet.
    pub(crate) fn set_observer(&self, observer: std::sync::Arc<dyn Observer>) {
        let _ = self.observer.set(Box::new(observer));
        let Ok(()) = self.edit::<Infallible>(|live| {
            live.observed = true;
            Ok(())
        });
    }

    /// Gives the call's start in nanoseconds, which is `now` if that is known.
    #[inline(never)]
    pub(super) fn begin_observed(&self, observer: &dyn Observer, now: Option<u64>) -> u64 {
        let now = now.unwrap_or_else(|| self.clock.nanos());
        observer.began(now / 1_000_000);
        now
    }

    /// Counts the call, and tells the observer how it was tallied.
    #[inline(never)]
    pub(super) fn finish_observed(
        &self,
        observer: &dyn Observer,
        ticket: Ticket,
        sample: &Sample<'_>,
    ) {
        let now = self.clock.nanos();
        // Stopped, so that the clock is read once.
        let stopped = match ticket.is_timed() && !ticket.has(Ticket::PAUSED) {
            true => Ticket {
                started: now.saturating_sub(ticket.started),
                ..ticket.with(Ticket::PAUSED)
            },
            false => ticket,
        };
        let is_current = match ticket.role() {
            Role::Probe(..) => true,
            role => self.circuit().counts_closed(role),
        };
        // A call that is not tallied now was counted while it hung, or is a parent process's.
        let untallied =
            if self.mode().owns(ticket.process) { Tally::Failures } else { Tally::Ignored };
        let tally = self
            .finish_steps(stopped, sample.outcome, &sample.label, self.mode())
            .unwrap_or(untallied);
        let took = (ticket.is_timed() && !ticket.has(Ticket::STREAMED)).then_some(stopped.started);
        let has_closed = ticket.is_probe() && Word::load(self.word()).is_closed();
        let ending = Ending { tally, took, now: now / 1_000_000, is_current, has_closed };
        observer.ended(self, ending, sample);
    }

    /// Whether the next call that it admits is a probe.
    #[inline]
    pub(crate) fn awaits_probe(&self) -> bool {
        let word = Word::load(self.word());
        !word.is_closed()
            && matches!(word.unpack().phase, Phase::Open { .. } | Phase::HalfOpen(_))
            && !self.mode().has(Mode::DRY_RUN)
    }

    pub(crate) fn notify(&self, transition: &Transition) {
        self.live.load().listeners.notify(transition);
    }
}
