//! The keys that this process holds, store by store, and their passage through `fork`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::{Directory, Identity, is_kind};
use super::key::Key;
use super::lessons::{Lesson, Lessons};
use super::roster::{HOLDERS, Roster, VACANT};
use super::{deletion, sweep};
use crate::platform::Lock;
use crate::platform::fork;
use crate::scope::host::{HostError, HostErrorKind};

/// Linux allows a process 65,530 mappings by default, and its allocator and threads need some.
const MAX_HOLDS: usize = 50_000;
/// How many stores are remembered, for their countdown, with nothing held in them.
const REMEMBERED_STORES: usize = 64;

/// Taken to make or drop a breaker or limits, never for a call.
static STORES: Lock<BTreeMap<Identity, Holdings>> = Lock::new(BTreeMap::new());

#[derive(Default)]
struct Holdings {
    slots: Vec<Key>,
    vacant: Vec<usize>,
    roster: Option<Roster>,
    lessons: Option<Arc<Lessons>>,
    /// The forks before the roster was made. After another it speaks for both sides, and so neither
    /// may change it.
    forks: u32,
    /// Starts at zero, or processes that each create a few files would never sweep.
    creations_before_sweep: usize,
    /// The process that the countdown belongs to.
    generation: u32,
}

impl Holdings {
    fn count(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    fn own_roster(&self) -> Option<&Roster> {
        self.roster.as_ref().filter(|_| self.forks == fork::count())
    }

    /// Puts `slot` on record, and returns the directory of that record.
    fn announce(&mut self, store: &Directory, slot: usize) -> Result<Directory, HostError> {
        let entry = &self.slots[slot..=slot];
        if let Some(roster) = self.own_roster().filter(|own| own.is_listed()) {
            roster.write(slot, entry).map_err(|error| store.error(HOLDERS, error))?;
            let holders = store.ensure_subdirectory(HOLDERS)?;
            deletion::revoke(&holders, entry)?;
            return Ok(holders);
        }
        loop {
            let holders = store.ensure_subdirectory(HOLDERS)?;
            let roster = match Roster::create(&holders, &self.slots) {
                Err(error) if is_kind(&error, std::io::ErrorKind::NotFound) => continue,
                created => created?,
            };
            // Before the old roster closes: a sweep under way may not know of the new one.
            deletion::revoke(&holders, &self.slots)?;
            (self.roster, self.forks) = (Some(roster), fork::count());
            return Ok(holders);
        }
    }

    fn release(&mut self, slot: usize) {
        self.slots[slot] = VACANT;
        self.vacant.push(slot);
        if self.count() == 0 {
            (self.slots, self.vacant, self.roster, self.lessons) = Default::default();
        } else if let Some(roster) = self.own_roster() {
            // An entry that stays only keeps a file for longer.
            let _ = roster.write(slot, &[VACANT]);
        }
    }
}

/// Keeps every process from deleting a key's files.
#[derive(Debug)]
pub(super) struct Hold {
    store: Identity,
    slot: usize,
    pub key: Key,
    lessons: Option<Arc<Lessons>>,
    unshared_lesson: Lesson,
}

impl Hold {
    /// Also returns the store's [`HOLDERS`] directory.
    pub fn take(store: &Directory, key: Key) -> Result<(Self, Directory), HostError> {
        let identity = store.identity()?;
        let mut stores = STORES.lock();
        if stores.len() > REMEMBERED_STORES {
            stores.retain(|other, holdings| *other == identity || holdings.count() > 0);
        }
        if stores.values().map(Holdings::count).sum::<usize>() >= MAX_HOLDS {
            return Err(store.error("", HostErrorKind::TooMany(MAX_HOLDS)));
        }
        let holdings = stores.entry(identity).or_default();
        let slot = holdings.vacant.pop().unwrap_or_else(|| {
            holdings.slots.push(VACANT);
            holdings.slots.len() - 1
        });
        holdings.slots[slot] = key;
        let holders = holdings.announce(store, slot).inspect_err(|_| holdings.release(slot))?;
        let lessons = holdings.lessons.take().or_else(|| Lessons::open(&holders).map(Arc::new));
        holdings.lessons.clone_from(&lessons);
        Ok((
            Self { store: identity, slot, key, lessons, unshared_lesson: Lesson::default() },
            holders,
        ))
    }

    pub fn lesson(&self) -> &Lesson {
        self.lessons.as_ref().map_or(&self.unshared_lesson, |shared| shared.of(self.key))
    }

    /// Counts a creation.
    pub fn sweep_is_due(&self) -> bool {
        self.with(|holdings| {
            let inherited = std::mem::replace(&mut holdings.generation, fork::generation())
                != fork::generation();
            let left = holdings.creations_before_sweep.checked_sub(1).filter(|_| !inherited);
            holdings.creations_before_sweep = left.unwrap_or(sweep::interval(0));
            left.is_none()
        })
    }

    pub fn swept(&self, kept: usize) {
        self.with(|holdings| holdings.creations_before_sweep = sweep::interval(kept));
    }

    fn with<T>(&self, work: impl FnOnce(&mut Holdings) -> T) -> T {
        work(STORES.lock().entry(self.store).or_default())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.with(|holdings| holdings.release(self.slot));
    }
}
