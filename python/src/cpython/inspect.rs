//! What CPython knows about a function, a result or an exception, read without a look-up.

use std::ffi::{CStr, c_int};
use std::iter::successors;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCode, PyString, PyTraceback, PyType};

use super::{Flow, Object, Raised, Raw};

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

/// Classes that have been found to have some property. It may forget one, and does when the class
/// is changed, since that gives it a new version.
pub struct Classes([AtomicU64; 1024]);

impl Classes {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// Where the class of `value` is noted, and the note.
    #[inline(always)]
    fn entry(&self, value: &Object<'_>) -> (&AtomicU64, u64) {
        let class = value.get_type_ptr();
        // SAFETY: the value keeps its class alive, whose version other threads write atomically.
        let version =
            unsafe { AtomicU32::from_ptr(&raw mut (*class).tp_version_tag) }.load(Relaxed);
        (&self.0[version as usize % self.0.len()], class.addr() as u64 ^ u64::from(version) << 32)
    }

    #[inline(always)]
    pub fn has_class_of(&self, value: &Object<'_>) -> bool {
        let (entry, note) = self.entry(value);
        entry.load(Relaxed) == note
    }

    pub fn add_class_of(&self, value: &Object<'_>) {
        let (entry, note) = self.entry(value);
        let has_version = note != value.get_type_ptr().addr() as u64;
        if has_version {
            entry.store(note, Relaxed);
        }
    }
}

/// Whether `kind` or a base has `name`, and not as `None`. Unlike `hasattr`, it does not ask a
/// metaclass, which may claim any name, and raises nothing on the way.
#[pyfunction]
#[pyo3(signature = (kind, name, /))]
pub fn class_has(kind: &Bound<'_, PyType>, name: &Bound<'_, PyString>) -> bool {
    unsafe extern "C" {
        fn _PyType_Lookup(kind: *mut ffi::PyTypeObject, name: Raw) -> Raw;
    }
    // SAFETY: both are live objects of the right types, and the result is only compared.
    unsafe {
        ![null_mut(), ffi::Py_None()].contains(&_PyType_Lookup(kind.as_type_ptr(), name.as_ptr()))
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
