//! The two fast entries, which nearly every call takes. They are wait-free, and write nothing that
//! another thread writes.
//!
//! Each either does the whole job or does nothing, and leaves the call to [`Core::admit`] or
//! [`Core::finish`].

use std::hint::cold_path;
use std::marker::PhantomData;

use super::live::Mode;
use super::{Core, Ticket};
use crate::platform::sync::AtomicU64;
use crate::platform::threads::add_one;
use crate::scope::{Member, OpenScope};
use crate::storage::tally::{Tally, ThreadTallies};
use crate::storage::word::Word;

const HAVE_A_SAY: u64 = Mode::MUST_ASK | Mode::TIMED | Mode::WATCHED | Mode::HOSTED;

/// An ordinary call that ends on the thread that admitted it, and so need not look its tallies up
/// twice. If it does not [`succeed`](Self::succeed), its [`ticket`](Self::ticket) must be finished.
#[derive(Clone, Copy)]
#[must_use]
pub struct FastCall<'a> {
    core: &'a Core,
    atomic: &'a AtomicU64,
    mine: &'a ThreadTallies,
    healthy: Word,
    process: u32,
    on_this_thread: PhantomData<*const ()>,
}

impl FastCall<'_> {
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
        if unusual != 0 || self.process != OpenScope::process() {
            cold_path();
            return false;
        }
        let mode = core.mode();
        if mode.has(Mode::COUNTS_SUCCESSES | Mode::HOSTED) {
            cold_path();
            if cfg!(feature = "host") && mode.has(Mode::HOSTED) {
                return core.succeed_in_host(mine, healthy, mode);
            }
            if !core.add_settled_success(mine, healthy, mode) {
                return false;
            }
        }
        mine.add(Tally::Successes);
        true
    }
}

impl Core {
    /// Admits the call if the breaker is closed and nothing else has a say.
    #[inline(always)]
    pub fn admit_fast(&self) -> Option<FastCall<'_>> {
        // First, so that in a shared library few values are live across the thread-local lookup.
        let mut mine = self.my_tallies()?;
        let mut atomic = self.word();
        let mut word = Word::load(atomic);
        if !word.is_closed() | self.mode().has(HAVE_A_SAY) {
            cold_path();
            let only_the_scope =
                || matches!(self.mode().0 & HAVE_A_SAY, Mode::REMOTE | Mode::HOSTED);
            let can_share = cfg!(any(feature = "fleet", feature = "host"));
            if !(can_share && word.is_closed() && only_the_scope()) {
                return None;
            }
            (mine, word) = self.admit_in_scope(mine, word)?;
            atomic = self.word();
        }
        mine.add(Tally::Admitted);
        let (healthy, process) = (word.healthy(), OpenScope::process());
        Some(FastCall { core: self, atomic, mine, healthy, process, on_this_thread: PhantomData })
    }

    /// Hands its arguments back if the host has counted the call, or the fleet's state is fresh. So
    /// they need no saved register meanwhile, which every other breaker's calls would pay for.
    #[inline(never)]
    fn admit_in_scope<'a>(
        &self,
        mine: &'a ThreadTallies,
        word: Word,
    ) -> Option<(&'a ThreadTallies, Word)> {
        let is_counted = self.scope.own_count(Tally::Admitted).map(add_one).is_some();
        (is_counted || self.scope.is_armed(&self.clock)).then_some((mine, word))
    }

    #[inline(never)]
    fn succeed_in_host(&self, mine: &ThreadTallies, healthy: Word, mode: Mode) -> bool {
        let Some(for_host) = self.scope.own_count(Tally::Successes) else { return false };
        let is_done = self.add_settled_success(mine, healthy, mode);
        if is_done {
            add_one(for_host);
            mine.add(Tally::Successes);
        }
        is_done
    }

    /// [`FastCall::succeed`], for any ticket and on any thread.
    #[inline(always)]
    pub fn succeed_fast(&self, ticket: Ticket) -> bool {
        if ticket.flags != 0 {
            cold_path();
            return false;
        }
        let Some(mine) = self.my_tallies() else { return false };
        let (Ticket { word: healthy, process, .. }, atomic) = (ticket, self.word());
        FastCall { core: self, atomic, mine, healthy, process, on_this_thread: PhantomData }
            .succeed()
    }

    #[inline(always)]
    fn my_tallies(&self) -> Option<&ThreadTallies> {
        self.tallies.mine().or_else(|| {
            cold_path();
            None
        })
    }
}
