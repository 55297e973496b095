//! Indices for loom's threads, which all run on one thread of the system.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

const NONE: usize = usize::MAX;

// It starts afresh in each execution, since loom replays a schedule and needs the same steps.
loom::lazy_static!(static ref NEXT: AtomicUsize = AtomicUsize::new(0););
loom::thread_local!(static INDEX: Cell<usize> = Cell::new(NONE));

pub(super) fn current() -> usize {
    INDEX.with(Cell::get)
}

pub(crate) fn address() -> *const usize {
    INDEX.with(Cell::as_ptr)
}

pub(super) fn with<R>(work: impl FnOnce(usize) -> R) -> R {
    if current() == NONE {
        let index = NEXT.fetch_add(1, Ordering::Relaxed);
        INDEX.with(|mine| mine.set(index));
    }
    work(current())
}
