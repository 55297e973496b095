//! What PyO3 does not offer, and a guarded call needs to be quick.
//!
//! | module | serves |
//! |---|---|
//! | `call`, `inspect` | the decorator and `call`: vectorcall, and what a function and its result are |
//! | `resume`, `lean`, `cell` | async calls: `am_send`, and an object for each call |
//! | `shortcut` | blocks: `acquire`, and the methods that `with` binds |
//! | `raised` | rejections: an exception that runs no Python code to be made |
//! | `thread` | safety before 3.14: deep recursion, and the interpreter's exit |
//!
//! PyO3 does not know that the thread is attached inside these slots, so there it would put off
//! dropping a `Py` or a `PyErr`. Code that they reach holds `Bound` and [`Raised`] instead.

mod call;
mod cell;
mod inspect;
mod lean;
mod raised;
mod resume;
mod shortcut;
pub mod thread;

pub use call::{Arguments, CallMethod, Callable, SavedArguments, VectorcallSlot, call};
pub use cell::{Entered, Exclusive, Latch};
pub use inspect::{
    Classes, TracebackEntry, class_has, class_name, function_flags, is_set, share_between_threads,
    traceback_entries,
};
pub(crate) use lean::pool;
pub use lean::{Lean, Pool, give_up};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
pub use raised::{Flow, Raised, attached, from_any_python_thread};
pub(crate) use resume::resumable_methods;
pub use resume::{
    AsyncItems, Input, Resumable, Step, advance, awaiting, is_native_coroutine, next_item,
};
pub(crate) use shortcut::shortcut;
pub use shortcut::{Constructor, add_shortcut, install_shortcuts, into_flow};

type Raw = *mut pyo3::ffi::PyObject;

/// Any Python object.
pub type Object<'py> = Bound<'py, PyAny>;

/// PyO3's `intern!` gives up the GIL while it holds a lock. A child that another thread forks just
/// then would wait for that lock for good.
macro_rules! intern {
    ($py:expr, $text:literal) => {{
        static INTERNED: pyo3::sync::PyOnceLock<pyo3::Py<pyo3::types::PyString>> =
            pyo3::sync::PyOnceLock::new();
        $crate::cpython::once($py, &INTERNED, |py| {
            pyo3::types::PyString::intern(py, $text).unbind()
        })
        .bind($py)
    }};
}

pub(crate) use intern;

/// What is in `cell`. Threads that find it empty each `make` a value, and one of those is kept.
#[inline(always)]
pub fn once<'a, T>(py: Python<'_>, cell: &'a PyOnceLock<T>, make: fn(Python<'_>) -> T) -> &'a T {
    #[cold]
    fn fill<'a, T>(py: Python<'_>, cell: &'a PyOnceLock<T>, make: fn(Python<'_>) -> T) -> &'a T {
        let _ = cell.set(py, make(py));
        cell.get(py).expect("it has just been set")
    }
    cell.get(py).unwrap_or_else(|| fill(py, cell, make))
}

/// `None`.
#[inline(always)]
pub fn none(py: Python<'_>) -> Object<'_> {
    pyo3::types::PyNone::get(py).to_owned().into_any()
}
