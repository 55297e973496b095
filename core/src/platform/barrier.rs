//! A fence that a rare path pays for on behalf of a frequent one.
//!
//! Of two threads that each write and then read what the other wrote, one sees the other's write
//! if both fence in between. With Linux's `membarrier` one of them can fence for both.

use std::sync::atomic::AtomicU8;

use super::sync::{Ordering, fence};

const UNKNOWN: u8 = 0;
const AVAILABLE: u8 = 1;
const MISSING: u8 = 2;

/// Relaxed: [`prepare`] comes before the making of whatever the two sides share.
static STATE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Asks the system once. If the process has several threads, that takes some milliseconds.
pub(crate) fn prepare() {
    if STATE.load(Ordering::Relaxed) == UNKNOWN {
        let state = if system::register() { AVAILABLE } else { MISSING };
        let _ = STATE.compare_exchange(UNKNOWN, state, Ordering::Relaxed, Ordering::Relaxed);
    }
}

#[inline(always)]
pub(crate) fn is_available() -> bool {
    STATE.load(Ordering::Relaxed) == AVAILABLE
}

/// The frequent side. It is no instruction, and a full fence to a thread in [`fence_all`].
#[inline(always)]
pub(crate) fn fence_on_demand() {
    if cfg!(loom) {
        fence(Ordering::SeqCst);
    } else {
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
    }
}

/// The rare side: a system call that interrupts each running thread. False if it cannot be had.
#[must_use]
pub(crate) fn fence_all() -> bool {
    fence(Ordering::SeqCst);
    let is_done = is_available() && system::fence_all();
    if is_done {
        fence(Ordering::SeqCst);
    } else {
        // A sandbox may forbid it at any time.
        STATE.store(MISSING, Ordering::Relaxed);
    }
    is_done
}

#[cfg(all(target_os = "linux", not(loom)))]
mod system {
    use rustix::thread::{MembarrierCommand, membarrier};

    pub fn register() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    pub fn fence_all() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }
}

/// In a model, both sides really fence.
#[cfg(not(all(target_os = "linux", not(loom))))]
mod system {
    pub fn register() -> bool {
        cfg!(loom)
    }

    pub fn fence_all() -> bool {
        cfg!(loom)
    }
}
