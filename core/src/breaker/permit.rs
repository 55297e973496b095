//! The right to make one call, and the duty to say how it ended.

use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;

use super::reentry::{ProbeScope, native_task};
use super::{Breaker, Core, Ticket};
use crate::vocabulary::{Outcome, Sample};

/// An admitted call. Dropping it abandons the call; dropping it in a panic fails it.
#[must_use = "report the call's outcome, or it counts as abandoned"]
pub struct Permit<'a> {
    core: &'a Core,
    ticket: Ticket,
}

/// A [`Permit`] that keeps its breaker alive, for `'static` futures and other threads.
#[must_use = "report the call's outcome, or it counts as abandoned"]
pub struct OwnedPermit {
    breaker: Breaker,
    ticket: Option<Ticket>,
}

macro_rules! permit_methods {
    () => {
        /// The dependency answered.
        #[inline(always)]
        pub fn success(self) {
            self.record(Outcome::Success);
        }

        /// The dependency timed out, could not be reached, or failed.
        #[inline]
        pub fn failure(self) {
            self.record(Outcome::Failure);
        }

        /// The dependency said "slower", perhaps with a Retry-After.
        #[inline]
        pub fn throttled(self, retry_after: Option<Duration>) {
            self.record(Outcome::Throttled(retry_after));
        }

        /// The call says nothing about the dependency.
        #[inline]
        pub fn ignore(self) {
            self.record(Outcome::Ignored);
        }

        /// The name of the breaker that admitted the call.
        pub fn name(&self) -> &str {
            &self.core().name
        }

        /// Whether the call is a half-open probe.
        #[inline(always)]
        pub fn is_probe(&self) -> bool {
            matches!(self.ticket(), Some(ticket) if ticket.is_probe())
        }

        /// What is left of `call_timeout`, if one is set. Pass it to the client that makes the call.
        #[inline(always)]
        pub fn time_left(&self) -> Option<Duration> {
            self.core().time_left(self.ticket()?)
        }

        /// For a stream: an item came. `slow_call` and `call_timeout` then apply to each gap, which
        /// starts at [`item_awaited`](Self::item_awaited).
        #[inline]
        pub fn item_arrived(&mut self) {
            self.with_ticket(Core::item_arrived);
        }

        /// For a stream: its reader asks for the next item.
        #[inline]
        pub fn item_awaited(&mut self) {
            self.with_ticket(Core::item_awaited);
        }

        /// Runs the call's own code. If the call is a probe, calls that `work` makes to the same
        /// breaker ride on it.
        #[inline(always)]
        pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
            let _scope = if self.is_probe() { Some(enter_probe(self.core())) } else { None };
            work()
        }
    };
}

#[inline(always)]
fn end(core: &Core, ticket: Ticket, sample: Sample<'_>) {
    if !(sample.outcome == Outcome::Success && core.succeed_fast(ticket)) {
        core.finish(ticket, &sample);
    }
}

#[cold]
fn enter_probe(core: &Core) -> ProbeScope<&Core> {
    core.enter_probe(native_task())
}

/// Takes the ticket in parts, so that the drop is small and its permit can stay in registers.
#[cold]
#[inline(never)]
fn end_unreported(core: &Core, word: u64, started: u64, rest: u64) {
    let panicked = std::thread::panicking();
    let sample =
        if panicked { Outcome::Failure.labelled("panic") } else { Outcome::Abandoned.into() };
    core.finish(Ticket::from_bits([word, started, rest]), &sample);
}

impl<'a> Permit<'a> {
    #[inline(always)]
    pub(crate) fn new(core: &'a Core, ticket: Ticket) -> Self {
        Self { core, ticket }
    }

    /// `breaker` is the one that gave it.
    #[inline(always)]
    pub(super) fn into_owned(self, breaker: Breaker) -> OwnedPermit {
        OwnedPermit::new(breaker, ManuallyDrop::new(self).ticket)
    }

    #[inline(always)]
    fn core(&self) -> &'a Core {
        self.core
    }

    #[inline(always)]
    fn ticket(&self) -> Option<Ticket> {
        Some(self.ticket)
    }

    #[inline(always)]
    fn with_ticket(&mut self, change: fn(&Core, &mut Ticket)) {
        change(self.core, &mut self.ticket);
    }

    /// Ends the call with an [`Outcome`], or with a [`Sample`] that has a label.
    #[inline(always)]
    pub fn record<'l>(self, outcome: impl Into<Sample<'l>>) {
        let this = ManuallyDrop::new(self);
        end(this.core, this.ticket, outcome.into());
    }

    permit_methods!();
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let [word, started, rest] = self.ticket.to_bits();
        end_unreported(self.core, word, started, rest);
    }
}

impl OwnedPermit {
    #[inline]
    pub(crate) fn new(breaker: Breaker, ticket: Ticket) -> Self {
        Self { breaker, ticket: Some(ticket) }
    }

    #[inline(always)]
    fn core(&self) -> &Core {
        self.breaker.raw()
    }

    #[inline(always)]
    fn ticket(&self) -> Option<Ticket> {
        self.ticket
    }

    #[inline(always)]
    fn with_ticket(&mut self, change: fn(&Core, &mut Ticket)) {
        self.ticket.iter_mut().for_each(|ticket| change(self.breaker.raw(), ticket));
    }

    /// The breaker that admitted the call.
    pub fn breaker(&self) -> &Breaker {
        &self.breaker
    }

    /// Ends the call with an [`Outcome`], or with a [`Sample`] that has a label.
    #[inline]
    pub fn record<'l>(mut self, outcome: impl Into<Sample<'l>>) {
        if let Some(ticket) = self.ticket.take() {
            end(self.core(), ticket, outcome.into());
        }
    }

    permit_methods!();
}

impl Drop for OwnedPermit {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            drop(Permit::new(self.core(), ticket));
        }
    }
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.name()).finish()
    }
}

impl fmt::Debug for OwnedPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedPermit").field(&self.name()).finish()
    }
}
