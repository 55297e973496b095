//! Postponing durable work that a breaker rejected.

use std::ffi::c_char;
use std::time::SystemTime;

use tripword::Deferral;

use crate::boundary::{guard, terminated, text};
use crate::enums::tripword_reason;
use crate::rejection::{rejection_from_c, tripword_rejection};
use crate::sized::Output;
use crate::status::{
    Result, TRIPWORD_DEFERRAL_EXHAUSTED, TRIPWORD_ERROR_ARGUMENT, fail, tripword_status,
};
use crate::units::{duration, time, unix_millis};

/// Since when a job has been put off, until when, and why.
#[repr(C)]
pub struct tripword_deferral {
    /// When the job should run next.
    pub due_ms: i64,
    pub first_deferred_ms: i64,
    /// Why it was last rejected.
    pub reason: tripword_reason,
    /// How many times it has been put off.
    pub count: u32,
    /// All of this as a string for the job to carry, which is the same in every language.
    pub json: [c_char; 256],
}

impl From<Deferral> for tripword_deferral {
    fn from(deferral: Deferral) -> Self {
        Self {
            due_ms: unix_millis(Some(deferral.due())),
            first_deferred_ms: unix_millis(Some(deferral.first_deferred())),
            reason: deferral.reason() as i32,
            count: deferral.count(),
            json: terminated(&deferral.to_json()).map(|byte| byte as c_char),
        }
    }
}

/// Safety: `json` is null or a string.
unsafe fn parse(json: *const c_char, name: &str) -> Result<Deferral> {
    // SAFETY: the caller's promise.
    Deferral::from_json(unsafe { text(json, name) }?)
        .map_err(|error| fail(TRIPWORD_ERROR_ARGUMENT, error))
}

/// Puts a rejected job off, without using up an attempt. It is due at the later of `retry_at_ms`
/// and the rejection's hint, but no later than `max_deferral_ms` after it was first put off. A
/// rejection from that time on gives `TRIPWORD_DEFERRAL_EXHAUSTED`.
///
/// `previous`, the `json` of the job's last deferral, is optional. `retry_at_ms` is when the job's
/// own retry policy would run it. It and `now_ms` may be `TRIPWORD_NONE`, for the present.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_defer_sized(
    previous: *const c_char,
    rejection: *const tripword_rejection,
    rejection_size: usize,
    retry_at_ms: i64,
    max_deferral_ms: i64,
    now_ms: i64,
    deferral: *mut tripword_deferral,
    deferral_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: it is null or of that size.
        let out = unsafe { Output::new(deferral, deferral_size) }.required("deferral")?;
        // SAFETY: it is a string, and is not kept.
        let previous = (!previous.is_null()).then(|| unsafe { parse(previous, "previous") });
        // SAFETY: the rejection is null or valid.
        let rejection = unsafe { rejection_from_c(rejection, rejection_size) }?;
        let lifetime = duration(max_deferral_ms)
            .ok_or_else(|| fail(TRIPWORD_ERROR_ARGUMENT, "max_deferral_ms is negative"))?;
        let now = time(now_ms).unwrap_or_else(SystemTime::now);
        let retry_at = time(retry_at_ms).unwrap_or(now);
        let next =
            Deferral::after(previous.transpose()?.as_ref(), &rejection, retry_at, lifetime, now)
                .map_err(|spent| fail(TRIPWORD_DEFERRAL_EXHAUSTED, spent))?;
        out.fill(|| next.into());
        Ok(())
    })
}

/// Reads the `json` that a job carries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_deferral_from_json_sized(
    json: *const c_char,
    deferral: *mut tripword_deferral,
    deferral_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: it is null or of that size.
        let out = unsafe { Output::new(deferral, deferral_size) }.required("deferral")?;
        // SAFETY: it is null or a string. It may lie in `out`, and is not kept.
        let read = unsafe { parse(json, "json") }?;
        out.fill(|| read.into());
        Ok(())
    })
}
