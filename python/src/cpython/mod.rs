//! The parts of CPython's C API that PyO3 does not offer: vectorcall and `am_send`.
//!
//! PyO3 does not know that the thread is attached inside these slots, so there it would put off
//! dropping a `Py` or a `PyErr`. Code that they reach holds `Bound` and [`Raised`] instead.

mod call;
mod cell;
mod code;
mod lean;
mod raised;
mod resume;
mod special;

pub use call::{Arguments, Callable, FastMethod, SavedArguments, VectorcallSlot, call};
pub use cell::{Exclusive, Latch};
pub use code::{function_flags, share_between_threads};
pub(crate) use lean::pool;
pub use lean::{Lean, Pool, give_up};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
pub use raised::{Flow, Raised, attached, from_any_python_thread};
pub(crate) use resume::resumable_methods;
pub use resume::{Input, Resumable, Step, advance, is_native_coroutine, next_item};
pub use special::quicken;

/// Any Python object.
pub type Object<'py> = Bound<'py, PyAny>;

/// `None`.
#[inline(always)]
pub fn none(py: Python<'_>) -> Object<'_> {
    pyo3::types::PyNone::get(py).to_owned().into_any()
}

/// Imports `name` from `module`. Unlike `py.import`, it outlives the interpreter's exit.
#[cold]
pub fn import<'py>(py: Python<'py>, module: &str, name: &str) -> Flow<'py> {
    let (module, name) = (PyString::new(py, module), PyString::new(py, name));
    // SAFETY: the thread is attached, and the builtins are a borrowed dict.
    let builtins = unsafe { Bound::from_borrowed_ptr(py, pyo3::ffi::PyEval_GetBuiltins()) };
    let import = builtins.get_item("__import__")?;
    let names = PyTuple::new(py, [&name])?;
    Ok(call(&import, [&module, &none(py), &none(py), &names])?.getattr(name)?)
}

/// Runs Python code, during which the interpreter may exit.
///
/// Before 3.14, CPython then ends a daemon thread by unwinding its stack, which would abort the
/// process at the first Rust frame that catches panics. The thread sleeps instead, as in 3.14.
#[inline(always)]
pub fn outliving_exit<R>(python_code: impl FnOnce() -> R) -> R {
    struct SleepForever;
    impl Drop for SleepForever {
        fn drop(&mut self) {
            while !std::thread::panicking() {
                std::thread::park();
            }
        }
    }
    let unwinding = SleepForever;
    let result = python_code();
    std::mem::forget(unwinding);
    result
}
