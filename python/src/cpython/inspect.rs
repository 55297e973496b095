//! What CPython knows about a function, a result or an exception, read without a look-up.

use std::ffi::{CStr, c_int};
use std::iter::successors;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCode, PyTraceback};

use super::{Flow, Object, Raised};

/// `function.__code__.co_flags` without the two look-ups, if it is a Python function.
#[inline(always)]
pub fn function_flags<'py>(function: &Object<'py>) -> Flow<'py, Option<c_int>> {
    static OFFSET: PyOnceLock<isize> = PyOnceLock::new();
    let py = function.py();
    // SAFETY: it is a live object.
    if unsafe { ffi::PyFunction_Check(function.as_ptr()) } == 0 {
        return Ok(None);
    }
    let offset = *OFFSET.get_or_try_init(py, || flags_offset(py))?;
    // SAFETY: a function has a code object, which has its flags at that offset.
    Ok(Some(unsafe {
        *(*function.as_ptr().cast::<ffi::PyFunctionObject>()).func_code.byte_offset(offset).cast()
    }))
}

/// Asks the interpreter, since a code object's layout changes with each version.
#[cold]
fn flags_offset(py: Python<'_>) -> PyResult<isize> {
    let member = py.get_type::<PyCode>().getattr("co_flags")?;
    // SAFETY: the object is read as a member descriptor only after its type is checked.
    unsafe {
        assert!(member.get_type_ptr() == &raw mut ffi::PyMemberDescr_Type);
        let definition = (*member.as_ptr().cast::<ffi::PyMemberDescrObject>()).d_member;
        let definition = &*definition.cast::<ffi::PyMemberDef>();
        assert_eq!(definition.type_code, ffi::Py_T_INT);
        Ok(definition.offset)
    }
}

/// Where a class is noted as plain, and the note. A class gets a new version when it is changed.
#[inline(always)]
fn plain_entry(value: &Object<'_>) -> (&'static AtomicU64, u64) {
    static PLAIN: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
    let class = value.get_type_ptr();
    // SAFETY: the value keeps its class alive, whose version other threads write atomically.
    let version = unsafe { AtomicU32::from_ptr(&raw mut (*class).tp_version_tag) }.load(Relaxed);
    (&PLAIN[version as usize % PLAIN.len()], class.addr() as u64 ^ u64::from(version) << 32)
}

/// Whether [`note_plain`] has seen the class of `value`, as it is now.
#[inline(always)]
pub fn is_known_plain(value: &Object<'_>) -> bool {
    let (entry, note) = plain_entry(value);
    entry.load(Relaxed) == note
}

/// Notes that no instance of the class of `value` has work left to do.
pub fn note_plain(value: &Object<'_>) {
    let (entry, note) = plain_entry(value);
    let has_version = note != value.get_type_ptr().addr() as u64;
    if has_version {
        entry.store(note, Relaxed);
    }
}

/// The `__name__` of the class of `value`. No Python code may run while it is held.
#[inline]
pub fn class_name<'a>(value: &'a Object<'_>) -> &'a str {
    // SAFETY: the value keeps its class alive, whose name is UTF-8, and stays so when cut at a dot.
    unsafe {
        let name = CStr::from_ptr((*value.get_type_ptr()).tp_name).to_bytes();
        let start = name.iter().rposition(|byte| *byte == b'.').map_or(0, |dot| dot + 1);
        str::from_utf8_unchecked(&name[start..])
    }
}

/// The addresses of an entry and of its frame, and its instruction.
pub type TracebackEntry = (usize, usize, c_int);

/// The traceback of `error`, newest entry first.
#[inline]
pub fn traceback_entries(error: &Object<'_>) -> impl Iterator<Item = TracebackEntry> {
    // SAFETY: it is checked to be an exception, whose traceback is null or a new reference.
    let newest = unsafe {
        let is_exception = ffi::PyExceptionInstance_Check(error.as_ptr()) != 0;
        let newest = is_exception.then(|| ffi::PyException_GetTraceback(error.as_ptr()));
        newest.and_then(|newest| Bound::from_owned_ptr_or_opt(error.py(), newest))
    };
    let newest = newest.filter(|it| it.is_exact_instance_of::<PyTraceback>());
    let first = newest.as_ref().and_then(|it| NonNull::new(it.as_ptr()));
    // SAFETY: the iterator owns the newest entry, and each entry owns the next.
    unsafe {
        let next = |it: &NonNull<ffi::PyTracebackObject>| NonNull::new(it.as_ref().tb_next);
        successors(first.map(NonNull::cast), next).map(move |entry| {
            let _owned = &newest;
            (entry.addr().get(), entry.as_ref().tb_frame.addr(), entry.as_ref().tb_lasti)
        })
    }
}

/// Whether the `ContextVar` has a true value.
#[inline]
pub fn is_set<'py>(variable: &Object<'py>) -> Flow<'py, bool> {
    let (py, mut value) = (variable.py(), null_mut());
    // SAFETY: it checks its argument, and gives a new reference or null, or sets an exception.
    let value = unsafe {
        if ffi::PyContextVar_Get(variable.as_ptr(), null_mut(), &mut value) < 0 {
            return Err(Raised::fetch(py));
        }
        Bound::from_owned_ptr_or_opt(py, value)
    };
    Ok(value.map_or(Ok(false), |value| value.is_truthy())?)
}

/// Lets free-threaded CPython call `object` without counting references, as it does a function.
pub fn share_between_threads(object: &Object<'_>) {
    #[cfg(Py_GIL_DISABLED)]
    {
        unsafe extern "C" {
            fn PyUnstable_Object_EnableDeferredRefcount(object: *mut ffi::PyObject) -> c_int;
        }
        // SAFETY: it is a live object, and the call is a hint that cannot fail.
        unsafe { PyUnstable_Object_EnableDeferredRefcount(object.as_ptr()) };
    }
    let _ = object;
}
