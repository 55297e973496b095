//! Exceptions as plain objects, and the ways into Rust from a raw slot.

use std::iter::successors;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::exceptions::{PyBaseException, PySystemError};
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, ffi};

use super::{Object, thread};

/// An exception on its way to the caller.
pub struct Raised<'py>(Object<'py>);

/// What Python code gave or raised.
pub type Flow<'py, T = Object<'py>> = Result<T, Raised<'py>>;

impl<'py> Raised<'py> {
    /// `error`, which is an instance of an exception class.
    pub fn of(error: Object<'py>) -> Self {
        Self(error)
    }

    /// A new instance of `class` that has `args`, made without running its `__init__`.
    #[inline]
    pub fn blank(class: &Object<'py>, args: &Bound<'py, pyo3::types::PyTuple>) -> Self {
        let py = class.py();
        // SAFETY: the thread is attached. Every exception class has a `tp_new`, and the three
        // references that `PyErr_GetExcInfo` gives are each null or given up.
        unsafe {
            assert!(ffi::PyExceptionClass_Check(class.as_ptr()) != 0);
            let new = (*class.as_ptr().cast::<ffi::PyTypeObject>()).tp_new.unwrap_unchecked();
            let made = new(class.as_ptr().cast(), args.as_ptr(), null_mut());
            let raised = Self::check(py, made).map_or_else(|error| error, Self);
            let (mut kind, mut handled, mut traceback) = (null_mut(), null_mut(), null_mut());
            ffi::PyErr_GetExcInfo(&mut kind, &mut handled, &mut traceback);
            ffi::Py_XDECREF(kind);
            ffi::Py_XDECREF(traceback);
            match Bound::from_owned_ptr_or_opt(py, handled).filter(|it| !it.is_none()) {
                Some(handled) => raised.during(&handled),
                None => raised,
            }
        }
    }

    /// Takes the result of a C API call.
    ///
    /// # Safety
    /// `result` is a new reference, or null with an exception set.
    #[inline(always)]
    pub(super) unsafe fn check(py: Python<'py>, result: *mut ffi::PyObject) -> Flow<'py> {
        // SAFETY: the caller's promise.
        unsafe { Bound::from_owned_ptr_or_opt(py, result) }.ok_or_else(|| Self::fetch(py))
    }

    #[inline(never)]
    pub(super) fn fetch(py: Python<'py>) -> Self {
        Self::take(py).unwrap_or_else(|| PySystemError::new_err("no exception was set").into())
    }

    /// The exception that is set on this thread, if any.
    pub(super) fn take(py: Python<'py>) -> Option<Self> {
        #[cfg(Py_3_12)]
        // SAFETY: the thread is attached.
        let value = unsafe { ffi::PyErr_GetRaisedException() };
        #[cfg(not(Py_3_12))]
        // SAFETY: the thread is attached, and each of the three references is given up or returned.
        let value = unsafe {
            let (mut kind, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
            ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
            if kind.is_null() {
                return None;
            }
            if value.is_null() || ffi::Py_TYPE(value).cast() != kind {
                ffi::PyErr_NormalizeException(&mut kind, &mut value, &mut traceback);
            }
            if !traceback.is_null() {
                ffi::PyException_SetTraceback(value, traceback);
                ffi::Py_DECREF(traceback);
            }
            ffi::Py_DECREF(kind);
            value
        };
        // SAFETY: it is a new reference, or null.
        unsafe { Bound::from_owned_ptr_or_opt(py, value) }.map(Self)
    }

    /// After an iterator has ended: the exception that is set, or else the value that it returned,
    /// if that can be had without making a `StopIteration`.
    #[inline]
    pub(super) fn take_unless_return(py: Python<'py>) -> Flow<'py> {
        #[cfg(not(Py_3_12))]
        // SAFETY: the thread is attached, and each of the three references is given up, returned or
        // put back. CPython sets a bare value only if it is no tuple and no exception.
        unsafe {
            let (mut kind, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
            ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
            let is_bare =
                |value| ffi::PyTuple_Check(value) | ffi::PyExceptionInstance_Check(value) == 0;
            if kind == ffi::PyExc_StopIteration && (value.is_null() || is_bare(value)) {
                ffi::Py_DECREF(kind);
                ffi::Py_XDECREF(traceback);
                return Ok(
                    Bound::from_owned_ptr_or_opt(py, value).unwrap_or_else(|| super::none(py))
                );
            }
            ffi::PyErr_Restore(kind, value, traceback);
        }
        Self::take(py).map_or_else(|| Ok(super::none(py)), Err)
    }

    /// Sets it as this thread's exception, unchanged.
    #[inline]
    pub(super) fn restore(self) {
        #[cfg(Py_3_12)]
        // SAFETY: it is an exception, whose reference is handed over.
        unsafe {
            ffi::PyErr_SetRaisedException(self.0.into_ptr());
        }
        #[cfg(not(Py_3_12))]
        // SAFETY: it is an exception, and all three references are handed over.
        unsafe {
            let traceback = ffi::PyException_GetTraceback(self.0.as_ptr());
            ffi::PyErr_Restore(self.0.get_type().into_ptr(), self.0.into_ptr(), traceback);
        }
    }

    /// Notes that it was raised while `handled` was being dealt with, if that is an exception.
    pub fn during(self, handled: &Object<'py>) -> Self {
        /// A chain of contexts may be a loop already.
        const LONGEST_CHAIN: usize = 1000;
        let Ok(handled) = handled.cast::<PyBaseException>() else { return self };
        // SAFETY: the object is checked to be an exception, whose context is null or a new reference.
        let context = |error: &Object<'py>| unsafe {
            let error = error.cast::<PyBaseException>().ok()?;
            Bound::from_owned_ptr_or_opt(error.py(), ffi::PyException_GetContext(error.as_ptr()))
        };
        let chain = successors(Some(handled.clone().into_any()), context);
        let would_loop = chain.take(LONGEST_CHAIN).any(|link| link.is(&self.0));
        if !would_loop && context(&self.0).is_none() {
            // SAFETY: both are exceptions, and the reference is handed over.
            unsafe { ffi::PyException_SetContext(self.0.as_ptr(), handled.clone().into_ptr()) };
        }
        self
    }

    /// The `__cause__` of `error`.
    #[inline]
    pub fn cause_of(error: &Object<'py>) -> Option<Object<'py>> {
        let error = error.cast::<PyBaseException>().ok()?;
        // SAFETY: it is an exception, whose cause is null or a new reference.
        unsafe {
            Bound::from_owned_ptr_or_opt(error.py(), ffi::PyException_GetCause(error.as_ptr()))
        }
    }

    /// The exception.
    #[inline]
    pub fn value(&self) -> &Object<'py> {
        &self.0
    }

    #[inline]
    pub fn into_value(self) -> Object<'py> {
        self.0
    }

    /// Whether `except E` would catch it.
    #[inline]
    pub fn is<E: PyTypeInfo>(&self) -> bool {
        Self::matches(&self.0, &E::type_object(self.0.py()))
    }

    /// Whether `except classes` would catch `error`.
    #[inline]
    pub fn matches(error: &Object<'py>, classes: &Object<'py>) -> bool {
        // SAFETY: both are live objects, and it accepts any.
        unsafe { ffi::PyErr_GivenExceptionMatches(error.as_ptr(), classes.as_ptr()) != 0 }
    }

    /// For an exception that has no caller to go to. Ctrl-C is delivered again.
    #[cold]
    pub fn set_aside(self) {
        if self.is::<pyo3::exceptions::PyKeyboardInterrupt>() {
            // SAFETY: it may be called at any time.
            return unsafe { ffi::PyErr_SetInterrupt() };
        }
        self.restore();
        // SAFETY: the thread is attached, and an exception is set.
        unsafe { ffi::PyErr_WriteUnraisable(null_mut()) };
    }
}

impl From<PyErr> for Raised<'_> {
    #[cold]
    fn from(error: PyErr) -> Self {
        // SAFETY: a `Raised` is made only where the result of Python code is expected, which is on
        // an attached thread.
        let py = unsafe { Python::assume_attached() };
        Self(attached(py, |py| error.into_value(py)).into_bound(py).into_any())
    }
}

impl From<Raised<'_>> for PyErr {
    fn from(raised: Raised<'_>) -> Self {
        Self::from_value(raised.0)
    }
}

/// Tells PyO3 that the thread is attached, so that `work` may drop a `Py` or a `PyErr`.
pub fn attached<R>(_py: Python<'_>, work: impl FnOnce(Python<'_>) -> R) -> R {
    // SAFETY: the token shows that the thread is attached already.
    unsafe { Python::attach_unchecked(work) }
}

/// Runs `work` if Python made this thread, and otherwise gives it back. An exception that is in
/// flight, as one may be in a destructor, is kept out of its way.
pub fn from_any_python_thread<F: FnOnce(Python<'_>)>(work: F) -> Result<(), F> {
    // SAFETY: it may be called on any thread, attached or not.
    if unsafe { ffi::PyGILState_GetThisThreadState() }.is_null() {
        return Err(work);
    }
    Python::try_attach(|py| {
        thread::adopt(py);
        let in_flight = Raised::take(py);
        work(py);
        in_flight.map(Raised::restore)
    });
    Ok(())
}

/// The body of a raw slot.
///
/// # Safety
/// The thread is attached.
#[inline(always)]
pub(super) unsafe fn slot<'py, T>(body: impl FnOnce(Python<'py>) -> Flow<'py, T>) -> Option<T> {
    // SAFETY: the caller's promise.
    let py = unsafe { Python::assume_attached() };
    contained(|| thread::enter(py).and_then(|()| body(py)))
}

/// Sets what `body` raised, and lets no panic out.
#[inline(always)]
pub(super) fn contained<'py, T>(body: impl FnOnce() -> Flow<'py, T>) -> Option<T> {
    let flow = catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(PySystemError::new_err("tripword panicked").into()));
    flow.map_err(Raised::restore).ok()
}
