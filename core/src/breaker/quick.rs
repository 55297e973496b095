//! The paths that nearly every call takes. Unless they take a slot they are wait-free, and write no
//! shared memory.
//!
//! Each either does the whole job or does nothing, and leaves the call to the general path.

use std::hint::cold_path;
use std::marker::PhantomData;

use super::live::Mode;
use super::{Core, Ticket};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::scope::OpenScope;
use crate::storage::tally::{Tally, ThreadTallies};
use crate::storage::word::Word;
use crate::vocabulary::{Attempt, Reason, Refusal};

/// An ordinary call that ends on the thread that admitted it, and so need not look its tallies up
/// twice. If it does not [`succeed`](Self::succeed), its [`ticket`](Self::ticket) must be finished.
#[derive(Clone, Copy)]
#[must_use]
pub struct Quick<'a> {
    core: &'a Core,
    atomic: &'a AtomicU64,
    mine: &'a ThreadTallies,
    healthy: Word,
    process: u32,
    on_this_thread: PhantomData<*const ()>,
}

impl Quick<'_> {
    /// The call as plain data.
    #[inline(always)]
    pub fn ticket(self) -> Ticket {
        Ticket::closed(self.healthy, self.process)
    }

    /// Ends the call as a success, if that changes nothing shared. On `false` nothing was done.
    #[inline(always)]
    pub fn succeed(self) -> bool {
        let Self { core, mine, healthy, .. } = self;
        let unusual = (Word::load(self.atomic).0 ^ healthy.0) | core.stall.bits();
        if unusual != 0
            || self.process != OpenScope::process()
            || !core.add_settled_success(mine, healthy, core.mode())
        {
            cold_path();
            return false;
        }
        mine.add(Tally::Successes);
        true
    }
}

impl Core {
    /// Admits the call if the breaker is closed and nothing else has a say. On `None`, ask
    /// [`enter_slowly`](Self::enter_slowly).
    #[inline(always)]
    pub fn start_quickly(&self) -> Option<Quick<'_>> {
        // First, so that in a shared library few values are live across the thread-local lookup.
        let mine = self.my_tallies()?;
        let atomic = self.word();
        let word = Word::load(atomic);
        if !word.is_closed() | self.mode().has(Mode::MUST_ASK | Mode::TIMED) {
            cold_path();
            return None;
        }
        mine.add(Tally::Admitted);
        let (healthy, process) = (word.healthy(), OpenScope::process());
        Some(Quick { core: self, atomic, mine, healthy, process, on_this_thread: PhantomData })
    }

    /// [`start_quickly`](Self::start_quickly), for a call that may end on any thread.
    #[inline(always)]
    pub fn enter_quickly(&self) -> Option<Ticket> {
        self.start_quickly().map(Quick::ticket)
    }

    /// After [`enter_quickly`](Self::enter_quickly) has declined: admits the call if the circuit is
    /// closed, and a fresh snapshot or a free slot is all else that it needs. Lock-free.
    #[inline(always)]
    pub fn enter_briskly(&self, attempt: Attempt) -> Option<Ticket> {
        #[cfg(feature = "fleet")]
        if self.home.link().is_some() {
            return self.start_in_fleet().map(|fresh| fresh.ticket());
        }
        let (limits, mode) = (self.limits.as_ref()?, self.mode());
        let (atomic, process) = (self.word(), OpenScope::process());
        let mine = self.tallies.mine()?;
        if mode.has(Mode::TIMED) || !Word::load(atomic).is_closed() || !limits.take_free(attempt) {
            return None;
        }
        // Again, as on the general path: the circuit has the last word.
        let word = Word::load(atomic);
        if !word.is_closed() {
            cold_path();
            self.release(attempt);
            return None;
        }
        mine.add(Tally::Admitted);
        Some(Ticket::closed(word, process).holding(attempt))
    }

    /// [`Quick::succeed`], for any ticket.
    #[inline(always)]
    pub fn succeed_quickly(&self, ticket: Ticket) -> bool {
        if ticket.flags != 0 {
            cold_path();
            return false;
        }
        let Some(mine) = self.my_tallies() else { return false };
        let Ticket { word: healthy, process, .. } = ticket;
        Quick {
            core: self,
            atomic: self.word(),
            mine,
            healthy,
            process,
            on_this_thread: PhantomData,
        }
        .succeed()
    }

    #[inline(always)]
    fn my_tallies(&self) -> Option<&ThreadTallies> {
        self.tallies.mine().or_else(|| {
            cold_path();
            None
        })
    }

    /// Whether the window needs no more for this success than is done here.
    #[inline(always)]
    pub(super) fn add_settled_success(
        &self,
        mine: &ThreadTallies,
        healthy: Word,
        mode: Mode,
    ) -> bool {
        if !mode.has(Mode::COUNTS_SUCCESSES) {
            return true;
        }
        cold_path();
        mine.window.add_if_settled(mode.stamp(healthy), &self.clock)
    }

    /// Refuses the call if the breaker is open, well before its deadline, and nothing else has a
    /// say. On `None`, ask [`enter_slowly`](Self::enter_slowly).
    #[inline(always)]
    pub fn refuse_quickly(&self) -> Option<Refusal> {
        let word = Word::load(self.word());
        let may_ride = self.wrapped_probes.load(Ordering::Relaxed) > 0;
        if !word.is_open() || may_ride || self.mode().has(Mode::MUST_ASK) {
            return None;
        }
        let refusal = self.still_cooling(word.unpack())?;
        self.tally(Tally::Rejected(Reason::Open));
        Some(refusal)
    }
}
