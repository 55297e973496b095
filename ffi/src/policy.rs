//! What a breaker or a registry is made from.

use std::ffi::c_char;

use tripword::raw::nearest;
use tripword::{Limits, ManualClock, Settings, Value};

use crate::boundary::{boxed, c_string, free, given, guard, text};
use crate::clock::tripword_clock;
use crate::limits::tripword_limits;
use crate::status::{Result, TRIPWORD_ERROR_SETTING, fail, tripword_status};

/// Policy keys and scope keys, and perhaps a clock and limits. Whatever is made from it takes a
/// copy, so it can be changed, used again or freed at once.
#[derive(Default)]
pub struct tripword_policy {
    pub(crate) settings: Settings,
    pub(crate) clock: Option<ManualClock>,
    pub(crate) limits: Option<Limits>,
}

/// Gives the builder of a breaker or a registry what an optional `tripword_policy` holds.
macro_rules! with_policy {
    ($builder:expr, $policy:expr) => {{
        $crate::logging::start();
        let mut builder = $builder;
        if let Some(policy) = $policy {
            builder = builder.settings(policy.settings.clone());
            builder = policy.clock.iter().fold(builder, |to, clock| to.clock(clock.clone()));
            builder = policy.limits.iter().fold(builder, |to, limits| to.limits(limits.clone()));
        }
        builder
    }};
}

pub(crate) use with_policy;

/// The value of `key` among `entries`, as a string to hand over.
pub(crate) fn value_of(
    key: &str,
    entries: impl Iterator<Item = (&'static str, Value)>,
) -> Result<*mut c_char> {
    let entries: Vec<_> = entries.collect();
    if let Some((_, value)) = entries.iter().find(|(known, _)| *known == key) {
        return Ok(c_string(value).into_raw());
    }
    let meant = nearest(key, entries.iter().map(|(known, _)| *known));
    let hint = meant.map(|meant| format!(": did you mean {meant:?}?")).unwrap_or_default();
    Err(fail(TRIPWORD_ERROR_SETTING, format_args!("unknown key \"{key:.80}\"{hint}")))
}

/// A policy with no keys: every default applies.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_policy_new() -> *mut tripword_policy {
    boxed(tripword_policy::default())
}

/// Frees the policy.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_policy_free(policy: Option<Box<tripword_policy>>) {
    free(policy);
}

/// Sets a key to a value such as "5", "0.5", "60s", "true" or "off". On an error nothing changes.
/// How the keys fit together is checked when the policy is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_policy_set(
    policy: Option<&mut tripword_policy>,
    key: *const c_char,
    value: *const c_char,
) -> tripword_status {
    guard(|| {
        // SAFETY: both are null or strings, and are not kept.
        let (key, value) = unsafe { (text(key, "key")?, text(value, "value")?) };
        Ok(given(policy, "policy")?.settings.set(key, value)?)
    })
}

/// Takes time from `clock`, not from the system.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_policy_set_clock(
    policy: Option<&mut tripword_policy>,
    clock: Option<&tripword_clock>,
) -> tripword_status {
    guard(|| {
        given(policy, "policy")?.clock = Some(given(clock, "clock")?.0.clone());
        Ok(())
    })
}

/// Has each call take a request slot from `limits`, which several breakers may share.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_policy_set_limits(
    policy: Option<&mut tripword_policy>,
    limits: Option<&tripword_limits>,
) -> tripword_status {
    guard(|| {
        given(policy, "policy")?.limits = Some(given(limits, "limits")?.0.clone());
        Ok(())
    })
}
