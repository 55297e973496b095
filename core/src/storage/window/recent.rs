//! The window that a thread last failed in. Finding it anew would cost two atomic writes.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use crossbeam_utils::CachePadded;

use super::Window;
use super::census::Census;
use crate::settings::Policy;

pub(crate) struct Recent {
    /// It is the breaker's window and policy while this stamp holds.
    stamp: u64,
    pub(super) window: Arc<Window>,
    pub(super) policy: Policy,
    /// A full window of calls with fewer failures than this meets no rule.
    pub(super) least_to_trip: u64,
    pub(super) census: Census,
}

pub(super) type Boxed = Box<CachePadded<Recent>>;

impl Recent {
    pub fn new(stamp: u64, window: &Arc<Window>, policy: &Policy) -> Boxed {
        let (window, policy, census) = (window.clone(), policy.clone(), Census::default());
        let least_to_trip = window.least_to_trip(&policy);
        Box::new(Self { stamp, window, policy, least_to_trip, census }.into())
    }
}

/// Where one thread keeps it. It is empty while in use, so a forked child finds nothing half done.
#[derive(Default)]
pub(super) struct Shelf(AtomicPtr<CachePadded<Recent>>);

impl Shelf {
    /// Safety: no other thread uses this shelf meanwhile.
    #[inline(always)]
    unsafe fn take(&self) -> Option<Boxed> {
        let kept = self.0.load(Ordering::Relaxed);
        self.0.store(null_mut(), Ordering::Relaxed);
        // SAFETY: it came from `put`, and is taken once.
        (!kept.is_null()).then(|| unsafe { Box::from_raw(kept) })
    }

    /// Drops what is not of `stamp`. Safety: as for `take`.
    #[inline(always)]
    pub unsafe fn take_current(&self, stamp: u64) -> Option<Boxed> {
        // SAFETY: the caller's promise.
        unsafe { self.take() }.filter(|recent| recent.stamp == stamp)
    }

    /// The shelf must be empty.
    #[inline(always)]
    pub fn put(&self, recent: Boxed) {
        self.0.store(Box::into_raw(recent), Ordering::Release);
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        // SAFETY: it is borrowed exclusively.
        drop(unsafe { self.take() });
    }
}
