//! What CPython knows about a function.

use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCode;

use super::{Flow, Object};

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
