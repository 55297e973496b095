//! The two fast entries, which nearly every call takes. They are wait-free, and write nothing that
//! another thread writes.
//!
//! Each either does the whole job or does nothing, and leaves the call to [`Core::admit`] or
//! [`Core::finish`]. The C header repeats their first case, in process scope: see [`Core::VIEW`].
//!
//! They use no closure: on a cold path it stays out of line, and keeps what it captures in memory.

use std::hint::cold_path;
use std::marker::PhantomData;

use super::live::Mode;
use super::{Core, Ticket};
use crate::platform::sync::AtomicU64;
use crate::platform::threads::add_one;
use crate::scope::{Member, OpenScope};
use crate::storage::tally::{Tally, ThreadTallies};
use crate::storage::word::Word;
use crate::vocabulary::{Outcome, Sample};

/// With any of these, a closed word is not enough to admit a call.
pub(super) const SAY_IN_ADMISSION: u64 =
    Mode::MUST_ASK | Mode::TIMED | Mode::WATCHED | Mode::HOSTED;
/// With any of these, a success is more than a tally.
pub(super) const SAY_IN_SUCCESS: u64 = Mode::COUNTS_SUCCESSES | Mode::SHARED;

const HAS_HOST: bool = cfg!(feature = "host");
const HAS_FLEET: bool = cfg!(feature = "fleet");

/// An ordinary call that ends on the thread that admitted it, and so need not look its tallies up
/// twice. If it does not [`succeed`](Self::succeed), its [`ticket`](Self::ticket) must be finished.
#[derive(Clone, Copy)]
#[must_use]
pub struct FastCall<'a> {
    core: &'a Core,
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
        let mode = self.core.mode();
        let is_done = if mode.has(SAY_IN_SUCCESS) {
            cold_path();
            self.count_elsewhere(mode)
        } else {
            self.changes_nothing(&self.core.word)
        };
        if is_done {
            self.mine.add(Tally::Successes);
        } else {
            cold_path();
        }
        is_done
    }

    /// Ends the call, whatever its outcome.
    #[inline(always)]
    pub(super) fn end(self, sample: &Sample<'_>) {
        if !(matches!(sample.outcome, Outcome::Success) && self.succeed()) {
            cold_path();
            self.core.finish(self.ticket(), sample);
        }
    }

    /// Counts the success in the window and for the host, unless more is to be done.
    #[inline(always)]
    fn count_elsewhere(self, mode: Mode) -> bool {
        let Self { core, mine, healthy, process, .. } = self;
        if HAS_HOST && mode.has(Mode::HOSTED) {
            let Some(for_host) = core.scope.own_count(Tally::Successes) else { return false };
            let is_done = process == OpenScope::process()
                && self.changes_nothing(core.word())
                && core.add_settled_success(mine, healthy, mode);
            if is_done {
                add_one(for_host);
            }
            return is_done;
        }
        !(HAS_FLEET && mode.has(Mode::REMOTE) && process != OpenScope::process())
            && self.changes_nothing(&core.word)
            && core.add_settled_success(mine, healthy, mode)
    }

    #[inline(always)]
    fn changes_nothing(self, word: &AtomicU64) -> bool {
        (Word::load(word).0 ^ self.healthy.0) | self.core.stall.bits() == 0
    }
}

impl Core {
    /// Admits the call if the breaker is closed and nothing else has a say.
    #[inline(always)]
    pub fn admit_fast(&self) -> Option<FastCall<'_>> {
        // In host scope this word is never used, and so reads closed.
        let (mut word, mut process) = (Word::load(&self.word), 0);
        let mine = if word.is_closed() && !self.mode().has(SAY_IN_ADMISSION) {
            self.my_tallies()?
        } else {
            cold_path();
            if !(HAS_HOST || HAS_FLEET) || !word.is_closed() {
                return None;
            }
            let say = self.mode().0 & SAY_IN_ADMISSION;
            process = OpenScope::process();
            if HAS_HOST && say == Mode::HOSTED {
                word = Word::load(self.word());
                if !word.is_closed() {
                    return None;
                }
                let mine = self.my_tallies()?;
                add_one(self.scope.own_count(Tally::Admitted)?);
                mine
            } else if HAS_FLEET && say == Mode::REMOTE && self.is_armed() {
                self.my_tallies()?
            } else {
                return None;
            }
        };
        mine.add(Tally::Admitted);
        let healthy = word.healthy();
        Some(FastCall { core: self, mine, healthy, process, on_this_thread: PhantomData })
    }

    /// Whether [`admit_fast`](Self::admit_fast) is worth trying. It saves no register, so a binding
    /// can ask before it sets up a frame.
    #[inline(always)]
    pub fn may_admit_fast(&self) -> bool {
        Word::load(&self.word).is_closed() && !self.mode().has(SAY_IN_ADMISSION & !Mode::SHARED)
    }

    #[inline(never)]
    fn is_armed(&self) -> bool {
        self.scope.is_armed(&self.clock)
    }

    /// [`FastCall::succeed`], for any ticket and on any thread.
    #[inline(always)]
    pub fn succeed_fast(&self, ticket: Ticket) -> bool {
        if !ticket.is_ordinary() {
            cold_path();
            return false;
        }
        let Some(mine) = self.my_tallies() else { return false };
        let Ticket { word: healthy, process, .. } = ticket;
        FastCall { core: self, mine, healthy, process, on_this_thread: PhantomData }.succeed()
    }

    #[inline(always)]
    fn my_tallies(&self) -> Option<&ThreadTallies> {
        let mine = self.tallies.mine();
        if mine.is_none() {
            cold_path();
        }
        mine
    }
}
