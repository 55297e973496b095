//! Tells a dependency that hangs from a burst of harmless cancels.

use std::time::Duration;

use crate::platform::sync::{AtomicU64, Ordering};
use crate::vocabulary::{Millis, millis};

/// Zero while no call has been abandoned since the last success. Otherwise the time of the first
/// such call, or of the last that counted. Relaxed throughout: it guards no other memory.
#[derive(Default)]
pub(crate) struct StallTimer(AtomicU64);

const RUNNING: u64 = 1;
const HAS_COUNTED: u64 = 2;
const TIME_SHIFT: u32 = 2;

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
        let started = now << TIME_SHIFT | RUNNING;
        let before = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |bits| {
            let wait = if bits & HAS_COUNTED == 0 { stall_after } else { stall_after.div_ceil(5) };
            match bits {
                0 => Some(started),
                _ => (now >= (bits >> TIME_SHIFT) + wait).then_some(started | HAS_COUNTED),
            }
        });
        before.is_ok_and(|bits| bits != 0)
    }
}
