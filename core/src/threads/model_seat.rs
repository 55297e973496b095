//! Seats for loom's threads, which all run on one thread of the system.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

std::thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
loom::thread_local!(static SEAT: AtomicUsize = AtomicUsize::new(usize::MAX));

pub(super) fn current() -> usize {
    SEAT.with(|seat| seat.load(Ordering::Relaxed))
}

pub(super) fn with<R>(work: impl FnOnce(usize) -> R) -> R {
    if current() == usize::MAX {
        let seat = NEXT.replace((NEXT.get() + 1) % super::WIDTH);
        SEAT.with(|mine| mine.store(seat, Ordering::Relaxed));
    }
    work(current())
}
