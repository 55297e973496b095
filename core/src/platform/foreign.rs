//! Code that is not ours: wakers, loggers and listeners.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `foreign` amid work that others count on. `None` if it panicked, which the panic hook has
/// reported by then.
#[inline]
pub(crate) fn contain<T>(foreign: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(foreign)).ok()
}
