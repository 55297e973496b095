//! Where C's pointers are checked, and where panics stop.
//!
//! Exports take `Option<&T>`, which is a pointer that may be null, and so need no `unsafe` of
//! their own but for strings, arrays and ownership.

use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use crate::status::{
    Failed, Result, TRIPWORD_ERROR_ARGUMENT, TRIPWORD_ERROR_INTERNAL, TRIPWORD_OK, fail,
    tripword_status,
};

/// Runs the body of an export.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> tripword_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TRIPWORD_OK,
        Ok(Err(Failed(status))) => status,
        Err(panic) => report_panic(panic),
    }
}

#[cold]
fn report_panic(panic: Box<dyn std::any::Any + Send>) -> tripword_status {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let message = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    fail(TRIPWORD_ERROR_INTERNAL, format_args!("tripword panicked: {message}")).0
}

/// The argument called `name`, unless it is null.
#[inline(always)]
pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Failed {
    fail(TRIPWORD_ERROR_ARGUMENT, format_args!("{name} is NULL"))
}

/// The output called `name`, set to null until there is something to hand over.
#[inline(always)]
pub(crate) fn cleared<'a, T>(
    out: Option<&'a mut MaybeUninit<*mut T>>,
    name: &str,
) -> Result<&'a mut *mut T> {
    Ok(given(out, name)?.write(null_mut()))
}

/// Safety: `pointer` is null, or a string that outlives `'a`.
#[inline]
pub(crate) unsafe fn optional_c_str<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// The string argument called `name`. Safety: as for [`optional_c_str`].
#[inline]
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let bytes = given(unsafe { optional_c_str(pointer) }, name)?;
    bytes.to_str().map_err(|_| fail(TRIPWORD_ERROR_ARGUMENT, format_args!("{name} is not UTF-8")))
}

pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).expect("no NUL is left")
}

/// A constant of the core as a C string.
pub(crate) const fn terminated<const SIZE: usize>(text: &str) -> [u8; SIZE] {
    let mut bytes = [0; SIZE];
    assert!(text.len() < SIZE);
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}

pub(crate) fn boxed<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Drops what a `_free` function was given.
#[inline(always)]
pub(crate) fn free<T>(owned: T) {
    guard(|| {
        drop(owned);
        Ok(())
    });
}

/// Frees a string that tripword handed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: every string that is handed over comes from `CString::into_raw`.
        drop(unsafe { CString::from_raw(string) });
    }
}
