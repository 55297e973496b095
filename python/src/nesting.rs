//! Counts a failure once, however many nested calls of one breaker it passes out through.
//!
//! A healthy call cannot afford to say that it is running. So each failure leaves a note, and a
//! call that fails looks for one that its own task has left since it began, for its exception or
//! a cause of that.
//!
//! A note keeps nothing alive: it knows an exception by its address and its traceback. The next
//! exception is often given the same addresses, which is why the task matters.

use std::cell::Cell;
use std::iter::successors;

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use tripword::raw::Core;

use crate::cpython::{Object, Raised, TracebackEntry, traceback_entries};
use crate::tasks::{has_greenlets, try_current_task};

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
    /// Whether other tasks could run meanwhile. Only greenlets can during a plain function.
    pub may_suspend: bool,
}

#[derive(Clone, Copy)]
struct Note {
    at: u32,
    /// `None` for a plain function, where that saves the time to ask, or if there was no room to.
    task: Option<u64>,
    /// The addresses of the breaker, the exception and its class.
    subject: [usize; 3],
    /// The newest entry of the traceback, which stays in it as the exception passes on.
    entry: Option<TracebackEntry>,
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
    let (py, at, entry) = (error.py(), failures::get(), traceback_entries(error).next());
    let needs_task = caller.may_suspend || entry.is_none() || has_greenlets(py);
    let task = if needs_task { task_if_known(py) } else { None };
    let counted = caller.began.is_some_and(|it| it.0 != at && has_note(core, error, it, task));
    let note = Note { at, task, subject: subject(core, error), entry };
    failures::set(at.wrapping_add(1));
    LATEST.with(|latest| latest[at as usize % NOTES].set(note));
    counted
}

#[inline(never)]
fn task_if_known(py: Python<'_>) -> Option<u64> {
    let excuse = |error: Raised<'_>| {
        if !error.is::<PyRecursionError>() {
            error.set_aside();
        }
    };
    try_current_task(py).map_err(excuse).ok()
}

#[inline(always)]
fn subject(core: &Core, error: &Object<'_>) -> [usize; 3] {
    [std::ptr::from_ref(core).addr(), error.as_ptr().addr(), error.get_type_ptr().addr()]
}

#[cold]
fn has_note(core: &Core, error: &Object<'_>, began: Moment, task: Option<u64>) -> bool {
    /// A chain of causes may be a loop.
    const MOST_CAUSES: usize = 16;
    let since = |at: u32| at.wrapping_sub(began.0);
    successors(Some(error.clone()), Raised::cause_of).take(MOST_CAUSES).any(|link| {
        let is_inner = |note: Note| {
            let place = |entry| traceback_entries(&link).position(|it| it == entry);
            note.subject == subject(core, &link)
                && since(note.at) < since(failures::get())
                && match (note.task, task) {
                    (Some(theirs), Some(ours)) if theirs != ours => false,
                    // It is this task's if this call's own frames lie beyond it.
                    (None, Some(_)) => {
                        note.entry.is_none_or(|it| place(it).is_some_and(|at| at > 0))
                    }
                    _ => note.entry.is_none_or(|entry| place(entry).is_some()),
                }
        };
        LATEST.with(|latest| latest.iter().map(Cell::get).any(is_inner))
    })
}
