//! Tells a forked child from its parent, for state that the two share.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between this process and the one that first called [`watch`].
#[inline]
pub(crate) fn generation() -> u32 {
    // Relaxed: it changes only in a new child, which has one thread.
    GENERATION.load(Ordering::Relaxed)
}

/// Starts counting forks. Racing first callers each add a handler, which only counts faster.
pub(crate) fn watch() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    #[cfg(unix)]
    if !WATCHING.load(Ordering::Acquire) {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only touches an atomic, which is safe in a new child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Ordering::Release);
    }
}
