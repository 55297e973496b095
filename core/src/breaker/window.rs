//! Keeps the window of the present closed period, and puts outcomes in it.

use std::hint::cold_path;
use std::sync::Arc;

use super::live::{Live, Mode};
use super::{Core, Ticket};
use crate::rules::machine::{Evidence, Role, Verdict};
use crate::scope::Member;
use crate::settings::Policy;
use crate::storage::tally::ThreadTallies;
use crate::storage::window::{Recent, Shape, Surroundings, Window};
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

    /// Lets go of the window of a period that is over, before its epoch can come round again.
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
        mine.window.add_if_settled(mode.stamp(healthy), &self.clock, move || self.wake_in_window())
    }

    #[cold]
    #[inline(never)]
    fn wake_in_window(&self) {
        self.live.load().window.iter().for_each(|window| window.wake());
    }

    /// Adds the outcome to the window, if a rule needs it there.
    #[inline(always)]
    pub(super) fn observe(&self, ticket: Ticket, verdict: Verdict, mode: Mode) -> Evidence {
        match (ticket.role(), verdict) {
            (Role::Closed(_), Verdict::Failure { .. }) if mode.has(Mode::WINDOW) => {
                self.add_failure(ticket.word, mode)
            }
            (Role::Closed(_), Verdict::Success)
                if mode.has(Mode::COUNTS_SUCCESSES)
                    && !self.is_settled_success(ticket.word, mode) =>
            {
                self.add_success(ticket.word)
            }
            _ => Evidence::None,
        }
    }

    #[inline(always)]
    fn is_settled_success(&self, healthy: Word, mode: Mode) -> bool {
        let Some(mine) = self.tallies.mine() else { return false };
        self.add_settled_success(mine, healthy, mode)
    }

    #[inline(never)]
    fn add_failure(&self, healthy: Word, mode: Mode) -> Evidence {
        let find = move || {
            self.with_window(healthy, |window, live, stamp| {
                Recent::new(stamp, window, &live.policy)
            })
        };
        Window::add_failure(mode.stamp(healthy), &self.tallies, &self.clock, find)
    }

    #[inline(never)]
    fn add_success(&self, healthy: Word) -> Evidence {
        let evidence = self.with_window(healthy, |window, live, stamp| {
            let add = || window.add_success(stamp, self.surroundings(&live.policy));
            window.shape.counts_successes.then(add)
        });
        evidence.flatten().unwrap_or_default()
    }

    /// Gives `work` the window of this closed period, made if need be, and the stamp of both.
    #[inline(never)]
    fn with_window<R>(
        &self,
        healthy: Word,
        work: impl FnOnce(&Arc<Window>, &Live, u64) -> R,
    ) -> Option<R> {
        let epoch = healthy.unpack().epoch;
        let in_period = || self.circuit().counts_closed(Role::Closed(epoch));
        loop {
            let live = self.live.load();
            if let Some(window) = live.window.as_ref().filter(|window| window.epoch == epoch) {
                return Some(work(window, &live, live.mode(self.mode()).stamp(healthy)));
            }
            if !in_period() || Shape::of(&live.policy).is_none() {
                return None;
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
