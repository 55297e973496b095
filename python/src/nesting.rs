//! Counts a failure once, however many nested calls of one breaker it passes out through.
//!
//! A healthy call cannot afford to say that it is running. So each failure leaves a note, and a
//! call that fails looks for one that was left for its exception, by its own task, since it began.
//! A note keeps nothing alive: it knows an exception by its address and its traceback.

use std::cell::Cell;

use pyo3::prelude::*;
use tripword::raw::Core;

use crate::cpython::{Object, traceback_entries};

/// A place in the order of failures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Moment(u32);

#[cfg(not(Py_GIL_DISABLED))]
mod failures {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    /// The GIL guards it.
    static COUNT: AtomicU32 = AtomicU32::new(0);

    #[inline(always)]
    pub fn get() -> u32 {
        COUNT.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(count: u32) {
        COUNT.store(count, Relaxed);
    }
}

/// For each thread, or the failures of one would slow the calls of all.
#[cfg(Py_GIL_DISABLED)]
mod failures {
    thread_local!(static COUNT: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

    #[inline(always)]
    pub fn get() -> u32 {
        COUNT.get()
    }

    #[inline(always)]
    pub fn set(count: u32) {
        COUNT.set(count);
    }
}

impl Moment {
    #[inline(always)]
    pub fn now() -> Self {
        Self(failures::get())
    }
}

/// A call that has failed.
#[derive(Clone, Copy)]
pub struct Caller {
    /// `None` if no code runs inside it, as with a permit that has no block.
    pub began: Option<Moment>,
    /// `None` if it kept its thread to itself, as a plain function does.
    pub task: Option<u64>,
}

#[derive(Clone, Copy)]
struct Note {
    at: u32,
    task: Option<u64>,
    /// The addresses of the breaker, the exception and its class.
    subject: [usize; 3],
    /// The newest entry of the traceback, which stays in it as the exception passes on.
    entry: Option<(usize, i32)>,
}

/// Enough for the other failures that come while one is on its way out.
const NOTES: usize = 32;

thread_local! {
    static LATEST: [Cell<Note>; NOTES] = const {
        [const { Cell::new(Note { at: 0, task: None, subject: [0; 3], entry: None }) }; NOTES]
    };
}

/// Notes the failure, and says whether a call inside this one has counted it.
#[inline]
pub fn was_counted(core: &Core, error: &Object<'_>, caller: Caller) -> bool {
    let subject =
        [std::ptr::from_ref(core).addr(), error.as_ptr().addr(), error.get_type_ptr().addr()];
    let at = failures::get();
    let note = Note { at, task: caller.task, subject, entry: traceback_entries(error).next() };
    let counted = caller.began.is_some_and(|began| began.0 != at && has_note(&note, began, error));
    failures::set(at.wrapping_add(1));
    LATEST.with(|latest| latest[at as usize % NOTES].set(note));
    counted
}

#[cold]
fn has_note(own: &Note, began: Moment, error: &Object<'_>) -> bool {
    let is_inner = |note: Note| {
        note.subject == own.subject
            && note.at.wrapping_sub(began.0) < own.at.wrapping_sub(began.0)
            && note.task.zip(own.task).is_none_or(|(theirs, ours)| theirs == ours)
            && note.entry.is_none_or(|entry| traceback_entries(error).any(|it| it == entry))
    };
    LATEST.with(|latest| latest.iter().map(Cell::get).any(is_inner))
}
