//! Making, reading and changing limits.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tripword::{Limits, LimitsBuilder, Priority};

use crate::boundary::{boxed, cleared, free, given, guard, text};
use crate::clock::tripword_clock;
use crate::enums::{Numbered, limited_from_c, tripword_priority, tripword_resource};
use crate::policy::value_of;
use crate::sized::Output;
use crate::status::tripword_status;
use crate::units::{or_none, tripword_text};

/// The keys that limits are made from or changed by. They take a copy of it.
pub struct tripword_limit_keys(LimitsBuilder);

/// Hard ceilings on requests, waiting callers, connections, pools and retries, for each priority.
/// Use them alone, or give them to one or several breakers.
pub struct tripword_limits(pub(crate) Limits);

/// How much of one resource is used, at one priority.
#[repr(C)]
pub struct tripword_usage {
    pub in_use: u64,
    /// The limit, or `TRIPWORD_NONE`. A retry budget's moves with the traffic.
    pub limit: i64,
    /// Slots left under the limit, or `TRIPWORD_NONE`.
    pub remaining: i64,
    /// The most that were ever in use at once.
    pub peak: u64,
    /// Rejections that named this resource.
    pub overflows: u64,
}

/// No keys: no limits and no queue.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limit_keys_new() -> *mut tripword_limit_keys {
    boxed(tripword_limit_keys(Limits::builder()))
}

/// Frees the keys.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limit_keys_free(keys: Option<Box<tripword_limit_keys>>) {
    free(keys);
}

/// Sets a key of one priority, such as "max_requests", to a value such as "100" or "off".
/// "scope" and "store" are set at the default priority, and hold for both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limit_keys_set(
    keys: Option<&mut tripword_limit_keys>,
    priority: tripword_priority,
    key: *const c_char,
    value: *const c_char,
) -> tripword_status {
    guard(|| {
        // SAFETY: both are null or strings, and are not kept.
        let (key, value) = unsafe { (text(key, "key")?, text(value, "value")?) };
        Ok(given(keys, "keys")?.0.set(Priority::from_c(priority, "priority")?, key, value)?)
    })
}

/// Makes limits, and opens their scope. `name` is in their own rejections and metrics, and is what
/// a host or a fleet shares them by. `keys` and `clock`, which times waiting callers out, are optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_new(
    name: *const c_char,
    keys: Option<&tripword_limit_keys>,
    clock: Option<&tripword_clock>,
    limits: Option<&mut MaybeUninit<*mut tripword_limits>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(limits, "limits")?;
        // SAFETY: it is null or a string, and is copied.
        let name = unsafe { text(name, "name") }?;
        let mut builder = keys.map(|keys| keys.0.clone()).unwrap_or_default().name(name);
        if let Some(clock) = clock {
            builder = builder.clock(clock.0.clone());
        }
        *out = boxed(tripword_limits(builder.build()?));
        Ok(())
    })
}

/// Frees a handle, whose slots must have been released. Breakers keep their limits.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limits_free(limits: Option<Box<tripword_limits>>) {
    free(limits);
}

/// The limits' name, which lasts as long as the handle. It is empty for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limits_name(limits: Option<&tripword_limits>) -> tripword_text {
    tripword_text::of(limits.map_or("", |limits| limits.0.name()))
}

/// Changes the keys that `changes` names, and keeps the others and every count.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limits_update(
    limits: Option<&tripword_limits>,
    changes: Option<&tripword_limit_keys>,
) -> tripword_status {
    guard(|| Ok(given(limits, "limits")?.0.update(given(changes, "changes")?.0.clone())?))
}

/// `tripword_limits_update`, but what `keys` does not name goes back to its default.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limits_replace(
    limits: Option<&tripword_limits>,
    keys: Option<&tripword_limit_keys>,
) -> tripword_status {
    guard(|| Ok(given(limits, "limits")?.0.replace(given(keys, "keys")?.0.clone())?))
}

/// The value in effect for a key or for "scope", as a string that `tripword_limit_keys_set` would take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_get(
    limits: Option<&tripword_limits>,
    priority: tripword_priority,
    key: *const c_char,
    value: Option<&mut MaybeUninit<*mut c_char>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(value, "value")?;
        let tripword_limits(limits) = given(limits, "limits")?;
        let entries = limits.entries(Priority::from_c(priority, "priority")?);
        let entries = entries.chain([("scope", limits.scope().as_str().into())]);
        // SAFETY: it is null or a string, and is not kept.
        *out = value_of(unsafe { text(key, "key") }?, entries)?;
        Ok(())
    })
}

/// Reads the counts of one resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_usage_sized(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    priority: tripword_priority,
    usage: *mut tripword_usage,
    usage_size: usize,
) -> tripword_status {
    guard(|| {
        let resource = limited_from_c(resource)?;
        let read =
            given(limits, "limits")?.0.usage(resource, Priority::from_c(priority, "priority")?);
        // SAFETY: it is null or of that size.
        unsafe { Output::new(usage, usage_size) }.required("usage")?.fill(|| tripword_usage {
            in_use: read.in_use,
            limit: or_none(read.limit),
            remaining: or_none(read.remaining),
            peak: read.peak,
            overflows: read.overflows,
        });
        Ok(())
    })
}
