//! Lets a watched probe pass before it ends: by its stream's first item, or by running for long.
//! Lock-free.
//!
//! Each is listed from its admission to its end. Whoever changes its entry first, by passing it or
//! by taking it off the list, counts it for its round; so it counts once.

use std::sync::Arc;

use super::live::Mode;
use super::watch::seconds;
use super::{Core, Ticket};
use crate::platform::sync::Swap;
use crate::rules::machine::{Evidence, Role, Verdict};
use crate::scope::Member;
use crate::vocabulary::LabelSource;

#[derive(Clone, Copy)]
struct Probe {
    /// As it was admitted. Probes of one millisecond are alike, and stand in for each other.
    ticket: Ticket,
    has_passed: bool,
}

pub(super) struct Probes(Swap<Vec<Probe>>);

impl Default for Probes {
    fn default() -> Self {
        Self(Swap::new(Vec::new()))
    }
}

impl Probes {
    /// Stores the list that `edit` makes, if it makes one.
    fn change<T>(&self, edit: impl Fn(&[Probe]) -> Option<(Vec<Probe>, T)>) -> Option<T> {
        loop {
            let seen = self.0.load();
            let (list, result) = edit(&seen)?;
            if self.0.replace(&seen, Arc::new(list)) {
                return Some(result);
            }
        }
    }
}

impl Core {
    /// Whether it is this process's, and its round is not over.
    fn is_current(&self, Probe { ticket, .. }: &Probe) -> bool {
        self.mode().owns(ticket.process) && ticket.word.unpack().epoch == self.circuit().epoch
    }

    #[cold]
    pub(super) fn watch_probe(&self, ticket: Ticket) {
        self.watch().probes.change(|list| {
            let current = list.iter().copied().filter(|probe| self.is_current(probe));
            Some((current.chain([Probe { ticket, has_passed: false }]).collect(), ()))
        });
    }

    /// Keeps a probe from passing any more, and gives its ticket as it stands if it has passed.
    #[inline(always)]
    pub(super) fn unwatch_probe(&self, ticket: Ticket) -> Ticket {
        if ticket.is_probe() && self.has_passed(ticket) { ticket.passed() } else { ticket }
    }

    #[cold]
    fn has_passed(&self, Ticket { word, process, .. }: Ticket) -> bool {
        let take_off = |list: &[Probe]| {
            let is_it = |it: &Probe| it.ticket.word == word && it.ticket.process == process;
            let (place, mut list) = (list.iter().position(is_it)?, list.to_vec());
            let Probe { has_passed, .. } = list.remove(place);
            Some((list, has_passed))
        };
        self.watch.get().and_then(|watch| watch.probes.change(take_off)) == Some(true)
    }

    /// Counts each probe that has far outlasted the failures as a success of its round.
    pub(super) fn pass_long_probes(&self) {
        let Some(watch) = self.watch.get() else { return };
        let is_due = |probe: &Probe| {
            !probe.has_passed && self.is_current(probe) && {
                let ran = self.waited(probe.ticket);
                !self.is_too_slow(ran) && seconds(ran) >= watch.lessons.load().0.long_enough()
            }
        };
        let pass_one = |list: &[Probe]| {
            let (place, mut list) = (list.iter().position(is_due)?, list.to_vec());
            list[place].has_passed = true;
            let role = list[place].ticket.role();
            Some((list, role))
        };
        while let Some(role) = watch.probes.change(pass_one) {
            self.pass_probe(role);
        }
    }

    /// Counts a probe whose stream has given an item, and gives its ticket as it then stands.
    pub(super) fn pass_by_item(&self, ticket: Ticket) -> Ticket {
        let ticket = self.unwatch_probe(ticket);
        if !ticket.is_probe() || !self.mode().owns(ticket.process) {
            return ticket;
        }
        self.pass_probe(ticket.role());
        ticket.passed()
    }

    fn pass_probe(&self, role: Role) {
        let report = (role, Verdict::Success, Evidence::None);
        let owed =
            self.scope.record(self, self.mode().has(Mode::REMOTE).then_some(0), report, None);
        owed.into_iter().for_each(|owed| self.scope.announce(self, owed, &LabelSource::None));
    }
}
