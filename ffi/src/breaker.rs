//! Making, reading and steering a breaker.

use std::ffi::{c_char, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::Arc;

use tripword::Breaker;
use tripword::raw::Core;

use crate::boundary::{boxed, cleared, free, given, guard, text};
use crate::callback::{listener_from_c, tripword_destructor, tripword_listener};
use crate::enums::tripword_state;
use crate::limits::tripword_limits;
use crate::policy::{tripword_policy, value_of, with_policy};
use crate::status::{Result, TRIPWORD_ERROR_SETTING, fail, tripword_status};
use crate::units::tripword_text;

/// A circuit breaker for one dependency. Handles are counted references: all those of one breaker
/// are equal, and it lives until the last is freed.
pub struct tripword_breaker {
    _opaque: [u8; 0],
}

/// A handle is the breaker's own `Arc`, so a call follows no second pointer and a registry's
/// lookup allocates nothing.
pub(crate) fn into_handle(breaker: Breaker) -> *mut tripword_breaker {
    Arc::as_ptr(ManuallyDrop::new(breaker).raw()).cast_mut().cast()
}

/// The breaker behind a handle, for the length of an export. Safety: it is null or live.
#[inline(always)]
pub(crate) unsafe fn borrow(handle: *const tripword_breaker) -> Result<ManuallyDrop<Breaker>> {
    let core = given(NonNull::new(handle.cast_mut()), "breaker")?.cast::<Core>();
    // SAFETY: a live handle holds the count that `into_handle` left, which is not given up here.
    Ok(ManuallyDrop::new(unsafe { Arc::from_raw(core.as_ptr()) }.into()))
}

/// Makes a breaker, and opens its scope. `policy` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_new(
    name: *const c_char,
    policy: Option<&tripword_policy>,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(breaker, "breaker")?;
        // SAFETY: it is null or a string, and is copied.
        let name = unsafe { text(name, "name") }?;
        *out = into_handle(with_policy!(Breaker::builder(name), policy).build()?);
        Ok(())
    })
}

/// Another handle on the same breaker, or NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_clone(
    breaker: *const tripword_breaker,
) -> *mut tripword_breaker {
    if !breaker.is_null() {
        // SAFETY: a live handle is an `Arc`'s pointer: see `into_handle`.
        unsafe { Arc::increment_strong_count(breaker.cast::<Core>()) };
    }
    breaker.cast_mut()
}

/// Frees a handle. End a breaker's permits before you free your last handle on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_free(breaker: *mut tripword_breaker) {
    if !breaker.is_null() {
        // SAFETY: the handle is live, and C gives up its count.
        free(unsafe { borrow(breaker) }.map(ManuallyDrop::into_inner));
    }
}

/// The breaker's name, which lasts as long as it does. It is empty for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_name(breaker: *const tripword_breaker) -> tripword_text {
    // SAFETY: the handle is null or live.
    let breaker = unsafe { borrow(breaker) };
    tripword_text::of(breaker.as_ref().map_or("", |breaker| breaker.name()))
}

/// What the next caller will meet. It reads half-open as soon as the cool-down is over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_state(
    breaker: *const tripword_breaker,
    state: Option<&mut MaybeUninit<tripword_state>>,
) -> tripword_status {
    guard(|| {
        // SAFETY: the handle is null or live.
        given(state, "state")?.write(unsafe { borrow(breaker) }?.state() as i32);
        Ok(())
    })
}

/// The value in effect for a policy key, as a string that `tripword_policy_set` would take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_get(
    breaker: *const tripword_breaker,
    key: *const c_char,
    value: Option<&mut MaybeUninit<*mut c_char>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(value, "value")?;
        // SAFETY: the handle is null or live, and the key null or a string.
        let (breaker, key) = unsafe { (borrow(breaker)?, text(key, "key")?) };
        *out = value_of(key, breaker.policy().entries())?;
        Ok(())
    })
}

/// A new handle on the limits that the breaker's calls draw on, or NULL if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_limits(
    breaker: *const tripword_breaker,
    limits: Option<&mut MaybeUninit<*mut tripword_limits>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(limits, "limits")?;
        // SAFETY: the handle is null or live.
        if let Some(limits) = unsafe { borrow(breaker) }?.limits() {
            *out = boxed(tripword_limits(limits.clone()));
        }
        Ok(())
    })
}

/// Merges the keys of `changes` into the policy, and keeps the state. On an error nothing changes.
/// Scope, clock and limits are fixed at construction, so `changes` must have none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_update(
    breaker: *const tripword_breaker,
    changes: Option<&tripword_policy>,
) -> tripword_status {
    guard(|| {
        let changes = given(changes, "changes")?;
        if changes.clock.is_some() || changes.limits.is_some() {
            return Err(fail(TRIPWORD_ERROR_SETTING, "clock and limits are fixed at construction"));
        }
        // SAFETY: the handle is null or live.
        Ok(unsafe { borrow(breaker) }?.update(changes.settings.to_update()?)?)
    })
}

/// Adds a listener, for the life of the breaker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_on_transition(
    breaker: *const tripword_breaker,
    listener: tripword_listener,
    user_data: *mut c_void,
    destructor: tripword_destructor,
) -> tripword_status {
    guard(|| {
        // SAFETY: the contracts of `tripword_listener` and `tripword_destructor`.
        let listener = unsafe { listener_from_c(listener, user_data, destructor) }?;
        // SAFETY: the handle is null or live.
        unsafe { borrow(breaker) }?.on_transition(listener);
        Ok(())
    })
}

/// Rejects every call until the breaker is reset or forced closed. Like those two, it fails only
/// if a fleet's store did not take it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_force_open(
    breaker: *const tripword_breaker,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| Ok(unsafe { borrow(breaker) }?.force_open()?))
}

/// Admits and tallies every call, and never trips, until the breaker is reset or forced open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_force_closed(
    breaker: *const tripword_breaker,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| Ok(unsafe { borrow(breaker) }?.force_closed()?))
}

/// Closes the breaker, and clears everything but the tallies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_reset(
    breaker: *const tripword_breaker,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| Ok(unsafe { borrow(breaker) }?.reset()?))
}

/// Fleet scope: writes what is unwritten and reads the store's state, blocking for at most
/// `store_timeout`. In other scopes it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_flush(
    breaker: *const tripword_breaker,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| Ok(unsafe { borrow(breaker) }?.flush()?))
}

/// Writes what this process's fleet breakers have not written yet, blocking for at most
/// `store_timeout`. A normal exit does so by itself; call it before `_exit` or `exec`.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_flush_all() -> tripword_status {
    guard(|| {
        #[cfg(any(feature = "dynamodb", feature = "valkey"))]
        tripword::fleet::flush_all()
            .map_err(|error| fail(crate::status::TRIPWORD_ERROR_SCOPE, error))?;
        Ok(())
    })
}
