//! One breaker per key.

use std::ffi::{OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::task::Waker;

use tripword::raw::{Progress, Wait, block};
use tripword::{Breaker, Registry, RegistryError, Value};

use crate::boundary::{boxed, c_string, cleared, free, given, guard, optional_c_str, text};
use crate::breaker::{into_handle, tripword_breaker};
use crate::callback::{listener_from_c, tripword_destructor, tripword_listener};
use crate::limits::tripword_limits;
use crate::permit::tripword_permit;
use crate::policy::{tripword_policy, with_policy};
use crate::rejection::{attempt_from_c, reject, tripword_attempt, tripword_rejection};
use crate::sized::{Input, Output};
use crate::snapshot::tripword_snapshot;
use crate::status::{Failed, Result, TRIPWORD_ERROR_NOT_FOUND, fail, tripword_status};

/// One breaker per key, made on first use. At its bound a new key evicts a closed breaker, an idle
/// one first. One that is cooling down, forced or held by a handle stays.
pub struct tripword_registry(pub(crate) Registry);

/// Is shown one breaker of a registry. Its arguments last until it returns.
pub type tripword_visitor = Option<
    unsafe extern "C" fn(user_data: *mut c_void, name: *const c_char, snapshot: &tripword_snapshot),
>;

fn not_found(what: &str, name: &str) -> Failed {
    fail(TRIPWORD_ERROR_NOT_FOUND, format_args!("the registry has no {what} called \"{name:.80}\""))
}

/// Only a key that is not found needs checking. Safety: `key` is null or a string.
#[inline(always)]
unsafe fn find(registry: &Registry, key: *const c_char) -> Option<Breaker> {
    // SAFETY: the caller's promise.
    registry.find_bytes(unsafe { optional_c_str(key) }?.to_bytes())
}

/// Safety: as for [`find`].
#[cold]
#[inline(never)]
unsafe fn add(registry: &Registry, key: *const c_char) -> Result<Breaker> {
    // SAFETY: the caller's promise.
    Ok(registry.get(unsafe { text(key, "key") }?)?)
}

/// Makes a registry. `policy`, which applies to each breaker, is optional. So is `file`, the path
/// of a config file whose keys stand over the policy's. A `max_breakers` of 0 means the default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_new(
    policy: Option<&tripword_policy>,
    file: *const c_char,
    max_breakers: u32,
    registry: Option<&mut MaybeUninit<*mut tripword_registry>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(registry, "registry")?;
        let bound = if max_breakers == 0 { Value::Off } else { max_breakers.into() };
        let mut builder = with_policy!(Registry::builder(), policy).max_breakers(bound);
        // SAFETY: it is null or a string, and is copied.
        if let Some(file) = unsafe { optional_c_str(file) } {
            builder = builder.file(OsStr::from_bytes(file.to_bytes()));
        }
        *out = boxed(tripword_registry(builder.build()?));
        Ok(())
    })
}

/// Frees the registry. Handles on its breakers stay good.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_registry_free(registry: Option<Box<tripword_registry>>) {
    free(registry);
}

/// A new handle on the breaker for `key`. Lock-free if it exists; making one takes a lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_get(
    registry: Option<&tripword_registry>,
    key: *const c_char,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(breaker, "breaker")?;
        let registry = &given(registry, "registry")?.0;
        // SAFETY: it is null or a string, and is copied.
        *out = into_handle(match unsafe { find(registry, key) } {
            Some(found) => found,
            // SAFETY: the same.
            None => unsafe { add(registry, key) }?,
        });
        Ok(())
    })
}

/// `tripword_registry_get` that makes no breaker, but gives `TRIPWORD_ERROR_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_find(
    registry: Option<&tripword_registry>,
    key: *const c_char,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(breaker, "breaker")?;
        // SAFETY: it is null or a string, and is not kept.
        *out = into_handle(match unsafe { find(&given(registry, "registry")?.0, key) } {
            Some(found) => found,
            // SAFETY: the same.
            None => return Err(not_found("breaker", unsafe { text(key, "key") }?)),
        });
        Ok(())
    })
}

/// A new handle on the limits of the config file's `[limits."name"]` table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_limits(
    registry: Option<&tripword_registry>,
    name: *const c_char,
    limits: Option<&mut MaybeUninit<*mut tripword_limits>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(limits, "limits")?;
        // SAFETY: it is null or a string, and is not kept.
        let name = unsafe { text(name, "name") }?;
        let found = given(registry, "registry")?.0.limits(name);
        *out = boxed(tripword_limits(found.ok_or_else(|| not_found("limits", name))?));
        Ok(())
    })
}

/// How many breakers it has; 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_registry_size(registry: Option<&tripword_registry>) -> usize {
    registry.map_or(0, |registry| registry.0.len())
}

/// Shows `visitor` a snapshot of each breaker, in no order. It may use the registry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_snapshots(
    registry: Option<&tripword_registry>,
    visitor: tripword_visitor,
    user_data: *mut c_void,
) -> tripword_status {
    guard(|| {
        let visitor = given(visitor, "visitor")?;
        for snapshot in &given(registry, "registry")?.0.snapshots() {
            // SAFETY: the contract of `tripword_visitor`; both temporaries outlive the call.
            unsafe { visitor(user_data, c_string(snapshot.name()).as_ptr(), &snapshot.into()) };
        }
        Ok(())
    })
}

/// Adds a listener to every breaker, present and future.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_registry_on_transition(
    registry: Option<&tripword_registry>,
    listener: tripword_listener,
    user_data: *mut c_void,
    destructor: tripword_destructor,
) -> tripword_status {
    guard(|| {
        // SAFETY: the contracts of `tripword_listener` and `tripword_destructor`.
        let listener = unsafe { listener_from_c(listener, user_data, destructor) }?;
        given(registry, "registry")?.0.on_transition(listener);
        Ok(())
    })
}

/// Reads the config file again, and applies it to the live breakers, which keep their state. A bad
/// file changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_registry_reload(
    registry: Option<&tripword_registry>,
) -> tripword_status {
    guard(|| Ok(given(registry, "registry")?.0.reload()?))
}

/// A permit from the first of `keys` that admits the call, and a new handle on that breaker to
/// record it with. A full limit is passed over, not queued for. If all refuse, the rejection is
/// `TRIPWORD_REASON_NO_ENDPOINT`, with the name and hint of the one that is due back first.
/// `attempt` and `rejection` are optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_acquire_any_sized(
    registry: Option<&tripword_registry>,
    keys: *const *const c_char,
    key_count: usize,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size.
    let (attempt, rejection) =
        unsafe { (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size)) };
    guard(|| {
        let permit = permit.map(|permit| permit.write(tripword_permit::EMPTY));
        let (out, permit) = (cleared(breaker, "breaker")?, given(permit, "permit")?);
        given((key_count == 0 || !keys.is_null()).then_some(()), "keys")?;
        // SAFETY: the array has `key_count` entries, each null or a string that outlives the call.
        let read = (0..key_count).map(|index| unsafe { text(*keys.add(index), "a key") });
        read.clone().try_for_each(|key| key.map(drop))?;
        let mut keys = read.flatten();
        let registry = &given(registry, "registry")?.0;
        let mut choosing = registry.begin_any(keys.clone(), attempt_from_c(attempt.read())?);
        let chosen = match choosing.poll(Waker::noop()) {
            Progress::Done(chosen) => chosen,
            Progress::Pending(_) => block(choosing),
        };
        let (breaker, ticket) = chosen.map_err(|error| match error {
            RegistryError::Rejected(why) => {
                let name = keys.find(|key| *key == why.name()).unwrap_or_default();
                reject(rejection, name, why.refusal())
            }
            error => error.into(),
        })?;
        *out = into_handle(breaker);
        *permit = tripword_permit::new(*out, ticket);
        Ok(())
    })
}
