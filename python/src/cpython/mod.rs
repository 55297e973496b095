//! What PyO3 does not offer, and a guarded call needs to be quick.
//!
//! | module | serves |
//! |---|---|
//! | `call`, `inspect` | the decorator and `call`: vectorcall, and what a function and its result are |
//! | `resume`, `lean`, `cell` | async calls: `am_send`, and an object for each call |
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
pub mod thread;

pub use call::{Arguments, CallMethod, Callable, SavedArguments, VectorcallSlot, call};
pub use cell::{Entered, Exclusive, Latch};
pub use inspect::{
    TracebackEntry, class_name, function_flags, is_known_plain, is_set, note_plain,
    share_between_threads, traceback_entries,
};
pub(crate) use lean::pool;
pub use lean::{Lean, Pool, give_up};
use pyo3::prelude::*;
pub use raised::{Flow, Raised, attached, from_any_python_thread};
pub(crate) use resume::resumable_methods;
pub use resume::{Input, Resumable, Step, advance, awaiting, is_native_coroutine, next_item};

type Raw = *mut pyo3::ffi::PyObject;

/// Any Python object.
pub type Object<'py> = Bound<'py, PyAny>;

/// `None`.
#[inline(always)]
pub fn none(py: Python<'_>) -> Object<'_> {
    pyo3::types::PyNone::get(py).to_owned().into_any()
}
