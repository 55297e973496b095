//! The concurrent map, made safe to use around `fork` and while a thread ends.
//!
//! papaya numbers each thread under a global mutex, on its first use and when it ends, and
//! panics if the thread comes back after that. So both moments hold forks off, and a thread
//! that is ending has another do its work.

use std::cell::Cell;

use super::entry::Entry;
use crate::platform::fork::HoldOff;

type Map = papaya::HashSet<Entry, foldhash::fast::RandomState>;
pub(super) type Pinned<'a> =
    papaya::HashSetRef<'a, Entry, foldhash::fast::RandomState, papaya::LocalGuard<'a>>;

pub(super) struct Table(Map);

impl Default for Table {
    /// There is one writer at a time, and lookups go on during a resize.
    fn default() -> Self {
        Self(
            papaya::HashSet::builder()
                .hasher(Default::default())
                .resize_mode(papaya::ResizeMode::Blocking)
                .build(),
        )
    }
}

struct Farewell;

impl Drop for Farewell {
    fn drop(&mut self) {
        NUMBERED.set(false);
        let _ = UNTIL_NUMBER_IS_FREED.try_with(|slot| slot.set(Some(HoldOff::new())));
    }
}

thread_local! {
    static NUMBERED: Cell<bool> = const { Cell::new(false) };
    // Destructors run in reverse order of first use, so these two enclose papaya's.
    static UNTIL_NUMBER_IS_FREED: Cell<Option<HoldOff>> = const { Cell::new(None) };
    static FAREWELL: Farewell = const { Farewell };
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
            FAREWELL.with(|_| NUMBERED.set(true));
        }
        NUMBERED.get()
    }

    /// Runs `work`, during which this thread drops no removed entry.
    #[inline(always)]
    pub fn pinned<T: Send>(&self, work: impl FnOnce(&Pinned<'_>) -> T + Send) -> T {
        if NUMBERED.get() || self.number_thread() {
            work(&self.0.pin())
        } else {
            self.pinned_elsewhere(work)
        }
    }

    #[cold]
    fn pinned_elsewhere<T: Send>(&self, work: impl FnOnce(&Pinned<'_>) -> T + Send) -> T {
        let stand_in = || {
            self.number_thread();
            work(&self.0.pin())
        };
        let ended = std::thread::scope(|scope| scope.spawn(stand_in).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
