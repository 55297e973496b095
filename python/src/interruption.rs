//! What a hook raised that is no `Exception`, such as `SystemExit` or `GreenletExit`.
//!
//! It is meant for the caller, but cannot pass through the core. So it is kept until the core has
//! done its work, and raised then.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::cpython::{Flow, Raised, from_any_python_thread};
use crate::tasks::current_task;

/// How many all threads keep, so that the usual check is one load.
static COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Each with its task, since a later hook may switch to another greenlet.
    static KEPT: RefCell<Vec<(u64, Py<PyAny>)>> = const { RefCell::new(Vec::new()) };
}

/// Keeps `error` for this caller's next [`check`]. Ctrl-C is delivered again instead.
#[cold]
pub fn keep(error: Raised<'_>) {
    if error.is::<PyKeyboardInterrupt>() {
        return error.set_aside();
    }
    let entry = (current_task(error.value().py()), error.into_value().unbind());
    if KEPT.try_with(|kept| kept.borrow_mut().push(entry)).is_ok() {
        COUNT.fetch_add(1, Relaxed);
    }
}

/// Raises what is kept for this caller. It follows whatever may have run a hook.
#[inline(always)]
pub fn check(py: Python<'_>) -> Flow<'_, ()> {
    if COUNT.load(Relaxed) == 0 { Ok(()) } else { take(py).map_or(Ok(()), Err) }
}

/// [`check`] for a destructor or the relay, which have no caller to raise it in.
#[inline(always)]
pub fn dismiss() {
    if COUNT.load(Relaxed) != 0 {
        let _ = from_any_python_thread(|py| take(py).into_iter().for_each(Raised::set_aside));
    }
}

/// The caller's first. Any others would have been cut short by it.
#[cold]
fn take(py: Python<'_>) -> Option<Raised<'_>> {
    KEPT.try_with(|kept| kept.borrow().first().map(drop)).ok()??;
    let task = current_task(py);
    let own: Vec<_> = KEPT.with_borrow_mut(|kept| {
        kept.extract_if(.., |it| it.0 == task).map(|it| it.1.into_bound(py)).collect()
    });
    COUNT.fetch_sub(own.len(), Relaxed);
    own.into_iter().next().map(Raised::of)
}
