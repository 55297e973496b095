//! The concurrent map, made safe to use around `fork` and while a thread ends.
//!
//! papaya numbers each thread under a global mutex, on its first use and when it ends, and
//! panics if the thread comes back after that. So both moments hold forks off, and a thread
//! that is ending borrows a number, which lets it read but not write.

use std::cell::Cell;

use super::entry::Entry;
use super::members::Members;
use crate::platform::fork::HoldOff;

type Map = papaya::HashSet<Entry, foldhash::fast::RandomState>;
pub(super) type Pinned<'a, G = papaya::LocalGuard<'a>> =
    papaya::HashSetRef<'a, Entry, foldhash::fast::RandomState, G>;

pub(super) struct Table(Map);

impl Default for Table {
    /// There is one writer at a time, and lookups go on during a resize.
    fn default() -> Self {
        // The first map and hasher of a process are set up under locks.
        let _no_fork = HoldOff::new();
        let builder = papaya::HashSet::builder().hasher(Default::default());
        Self(builder.resize_mode(papaya::ResizeMode::Blocking).build())
    }
}

struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        NUMBERED.set(false);
        let _ = UNTIL_NUMBER_IS_FREED.try_with(|slot| slot.set(Some(HoldOff::new())));
    }
}

thread_local! {
    static NUMBERED: Cell<bool> = const { Cell::new(false) };
    // Destructors run in reverse order of first use, so these two enclose papaya's.
    static UNTIL_NUMBER_IS_FREED: Cell<Option<HoldOff>> = const { Cell::new(None) };
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

impl Table {
    /// False if the thread is ending.
    #[cold]
    fn number_thread(&self) -> bool {
        thread_local!(static TRIED: Cell<bool> = const { Cell::new(false) });
        if !TRIED.replace(true) {
            let _no_fork = HoldOff::new();
            UNTIL_NUMBER_IS_FREED.with(|_| {});
            drop(self.0.guard());
            THREAD_END.with(|_| NUMBERED.set(true));
        }
        NUMBERED.get()
    }

    /// `None` if the thread is ending. Dropping it may drop removed entries.
    #[inline(always)]
    pub fn pin(&self) -> Option<Pinned<'_>> {
        (NUMBERED.get() || self.number_thread()).then(|| self.0.pin())
    }

    /// For reading, on any thread. The members' lock holds forks off, and lets nothing be removed.
    pub fn pin_locked<'a>(&'a self, _: &'a Members) -> Pinned<'a, papaya::OwnedGuard<'a>> {
        self.0.pin_owned()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
