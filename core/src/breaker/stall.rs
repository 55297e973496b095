//! Tells a dependency that hangs from a burst of harmless cancels.

use std::time::Duration;

use crate::clock::{Millis, millis};
use crate::sync::{AtomicU64, Ordering};

/// When an abandoned call next counts as a failure; zero while none has been abandoned since the
/// last success. Relaxed throughout: it guards no other memory.
#[derive(Default)]
pub(super) struct StallTimer(AtomicU64);

impl StallTimer {
    /// Zero if the timer is not running.
    #[inline(always)]
    pub fn bits(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn clear(&self) {
        if self.bits() != 0 {
            self.0.store(0, Ordering::Relaxed);
        }
    }

    /// Notes an abandoned call, and says whether it counts as a failure.
    pub fn abandon(&self, now: Millis, stall_after: Duration) -> bool {
        let stall_after = millis(stall_after);
        let before = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |due| match due {
            0 => Some(now + stall_after),
            due => (now >= due).then(|| now + stall_after.div_ceil(5)),
        });
        before.is_ok_and(|due| due != 0)
    }
}
