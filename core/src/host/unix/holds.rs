//! The circuits that this process has mapped, store by store, and their passage through `fork`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::directory::{Directory, Identity, is_missing};
use super::format::Key;
use super::roster::{HOLDERS, Roster, VACANT};
use super::{sweep, ticket};
use crate::host::{HostError, HostErrorKind};

/// Linux allows a process 65,530 mappings by default, and its allocator and threads need some.
const MAX_HOLDS: usize = 50_000;
/// How many stores are remembered, for their countdown, with nothing held in them.
const REMEMBERED_STORES: usize = 64;

type Stores = BTreeMap<Identity, Holdings>;

/// Taken to make or drop a breaker, never for a call.
static STORES: Mutex<Stores> = Mutex::new(BTreeMap::new());

fn stores() -> MutexGuard<'static, Stores> {
    STORES.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Holdings {
    slots: Vec<Key>,
    vacant: Vec<usize>,
    roster: Option<Roster>,
    /// The roster speaks for the other side of a fork too, so neither side may change it.
    frozen: bool,
    /// Starts at zero, or processes that each create a few circuits would never sweep.
    creations_before_sweep: usize,
}

impl Holdings {
    fn count(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Puts `slot` on record, and returns the directory of that record.
    fn announce(&mut self, store: &Directory, slot: usize) -> Result<Directory, HostError> {
        let entry = &self.slots[slot..=slot];
        if let Some(roster) = self.roster.as_ref().filter(|own| !self.frozen && own.is_listed()) {
            roster.write(slot, entry).map_err(|error| store.error(HOLDERS, error))?;
            let holders = store.ensure_subdirectory(HOLDERS)?;
            ticket::revoke(&holders, entry)?;
            return Ok(holders);
        }
        loop {
            let holders = store.ensure_subdirectory(HOLDERS)?;
            let roster = match Roster::create(&holders, &self.slots) {
                Err(error) if is_missing(&error) => continue,
                created => created?,
            };
            // Before the old roster closes: a sweep under way may not know of the new one.
            ticket::revoke(&holders, &self.slots)?;
            (self.roster, self.frozen) = (Some(roster), false);
            return Ok(holders);
        }
    }

    fn release(&mut self, slot: usize) {
        self.slots[slot] = VACANT;
        self.vacant.push(slot);
        if self.count() == 0 {
            *self = Self { creations_before_sweep: self.creations_before_sweep, ..Self::default() };
        } else if let Some(roster) = self.roster.as_ref().filter(|_| !self.frozen) {
            // An entry that stays only keeps a file for longer.
            let _ = roster.write(slot, &[VACANT]);
        }
    }
}

/// Keeps every process from deleting a circuit's file.
#[derive(Debug)]
pub(super) struct Hold {
    store: Identity,
    slot: usize,
}

impl Hold {
    /// Also returns the store's [`HOLDERS`] directory.
    pub fn take(store: &Directory, key: Key) -> Result<(Self, Directory), HostError> {
        guard_forks();
        let identity = store.identity()?;
        let mut stores = stores();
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
        Ok((Self { store: identity, slot }, holders))
    }

    /// Counts a creation.
    pub fn sweep_is_due(&self) -> bool {
        self.with(|holdings| {
            let left = holdings.creations_before_sweep.checked_sub(1);
            holdings.creations_before_sweep = left.unwrap_or(sweep::interval(0));
            left.is_none()
        })
    }

    pub fn swept(&self, kept: usize) {
        self.with(|holdings| holdings.creations_before_sweep = sweep::interval(kept));
    }

    fn with<T>(&self, work: impl FnOnce(&mut Holdings) -> T) -> T {
        work(stores().entry(self.store).or_default())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.with(|holdings| holdings.release(self.slot));
    }
}

thread_local! {
    static LOCKED_FOR_FORK: Cell<Option<MutexGuard<'static, Stores>>> = const { Cell::new(None) };
}

/// Holds the lock across every fork, so that a child gets it free and the holdings whole.
///
/// Racing first callers each add the handlers, which bear repeating. A `Once` could be inherited
/// in mid-run, and hang the child.
fn guard_forks() {
    static GUARDED: AtomicBool = AtomicBool::new(false);

    extern "C" fn before() {
        let _ = LOCKED_FOR_FORK.try_with(|locked| {
            let mut stores = locked.take().unwrap_or_else(stores);
            stores.values_mut().for_each(|holdings| holdings.frozen = true);
            locked.set(Some(stores));
        });
    }
    extern "C" fn in_parent() {
        let _ = LOCKED_FOR_FORK.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        if let Ok(Some(mut stores)) = LOCKED_FOR_FORK.try_with(Cell::take) {
            stores.values_mut().for_each(|holdings| holdings.creations_before_sweep = 0);
        }
    }

    if !GUARDED.load(Ordering::Acquire) {
        // SAFETY: the handlers cannot unwind. The child's runs on the copy of the thread that took
        // the lock, and only writes to memory and unlocks.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        GUARDED.store(true, Ordering::Release);
    }
}
