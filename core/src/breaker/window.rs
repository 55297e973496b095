//! Keeps the window of the present closed period, and puts outcomes in it.

use std::hint::cold_path;
use std::sync::Arc;

use super::live::Mode;
use super::{Core, Ticket};
use crate::rules::machine::{Evidence, Role, Verdict};
use crate::scope::Member;
use crate::settings::Policy;
use crate::storage::tally::ThreadTallies;
use crate::storage::window::{Shape, Surroundings, Window};
use crate::storage::word::Word;

impl Core {
    pub(super) fn surroundings<'a>(&'a self, policy: &'a Policy) -> Surroundings<'a> {
        Surroundings { policy, tallies: &self.tallies, clock: &self.clock }
    }

    /// The calls in the window, and the failures among them.
    pub(super) fn window_contents(&self) -> (u64, u64) {
        let (live, circuit) = (self.live.load(), self.circuit());
        (live.window.as_ref())
            .filter(|window| circuit.counts_closed(Role::Closed(window.epoch)))
            .map_or((0, 0), |window| window.contents(self.surroundings(&live.policy)))
    }

    /// Frees the window of a period that is over, before its epoch can come round again.
    pub(super) fn drop_old_window(&self) {
        if self.mode().has(Mode::WINDOW) {
            let _ = self.edit(|live| {
                let circuit = self.circuit();
                let old =
                    live.window.take_if(|old| !circuit.counts_closed(Role::Closed(old.epoch)));
                old.map(drop).ok_or(())
            });
        }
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

    /// Adds the outcome to the window, if a rule needs it there.
    #[inline(always)]
    pub(super) fn observe(&self, ticket: Ticket, verdict: Verdict, mode: Mode) -> Evidence {
        let settled = || {
            self.tallies
                .mine()
                .is_some_and(|mine| self.add_settled_success(mine, ticket.word, mode))
        };
        match (ticket.role(), verdict) {
            (Role::Closed(_), Verdict::Failure { .. }) if mode.has(Mode::WINDOW) => {
                self.add_to_window(ticket.word, true)
            }
            (Role::Closed(_), Verdict::Success)
                if mode.has(Mode::COUNTS_SUCCESSES) && !settled() =>
            {
                self.add_to_window(ticket.word, false)
            }
            _ => Evidence::None,
        }
    }

    #[inline(never)]
    fn add_to_window(&self, healthy: Word, failed: bool) -> Evidence {
        let epoch = healthy.unpack().epoch;
        let in_period = || self.circuit().counts_closed(Role::Closed(epoch));
        loop {
            let live = self.live.load();
            let around = self.surroundings(&live.policy);
            match &live.window {
                Some(window) if window.epoch == epoch && failed => {
                    return window.add_failure(around);
                }
                Some(window) if window.epoch == epoch && window.shape.counts_successes => {
                    let stamp = live.mode(self.mode()).stamp(healthy);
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
