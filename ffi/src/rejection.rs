//! What a caller asks for, and what it is told when the answer is no.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::time::Duration;

use tripword::raw::Refusal;
use tripword::{Attempt, Label, Priority, Reason, Rejection, Resource};

use crate::boundary::{c_string, cleared, given, guard, optional_c_str};
use crate::enums::{
    Numbered, TRIPWORD_RESOURCE_NONE, tripword_priority, tripword_reason, tripword_resource,
};
use crate::sized::{Input, Output};
use crate::status::{Failed, Result, TRIPWORD_REJECTED, tripword_status};
use crate::units::{TRIPWORD_NONE, duration, label_text, time, tripword_text};

/// How one call is to be admitted. All zeros is a first attempt at the default priority.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tripword_attempt {
    pub priority: tripword_priority,
    /// The call is a retry, and takes a retry slot as well as a request slot.
    pub retry: bool,
    /// The caller waits for at most `timeout_ms`, if that is shorter than `pending_timeout` or
    /// `store_timeout`.
    pub has_timeout: bool,
    pub timeout_ms: u64,
}

#[inline(always)]
pub(crate) fn attempt_from_c(attempt: Option<tripword_attempt>) -> Result<Attempt> {
    let Some(given) = attempt else { return Ok(Attempt::new()) };
    let priority = Priority::from_c(given.priority, "priority")?;
    let attempt = Attempt::new().priority(priority).retry(given.retry);
    let timeout = given.has_timeout.then(|| Duration::from_millis(given.timeout_ms));
    Ok(timeout.map_or(attempt, |timeout| attempt.timeout(timeout)))
}

/// Why a call may not start. It is filled in only with `TRIPWORD_REJECTED`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tripword_rejection {
    /// Who refused. It is borrowed from that breaker, those limits or that key.
    pub name: tripword_text,
    /// How long to stay away, or `TRIPWORD_NONE`. A hint is not a reservation.
    pub retry_after_ms: i64,
    /// The same hint as a time, or `TRIPWORD_NONE`.
    pub not_before_ms: i64,
    pub reason: tripword_reason,
    /// The limit that was full, or `TRIPWORD_RESOURCE_NONE`.
    pub resource: tripword_resource,
    /// The label of the failure that opened the circuit.
    pub label: *const c_char,
}

/// Safety: `rejection` is null, or has `size` bytes and strings that are still alive.
pub(crate) unsafe fn rejection_from_c(
    rejection: *const tripword_rejection,
    size: usize,
) -> Result<Rejection> {
    // SAFETY: the caller's promise.
    let why = given(unsafe { Input::new(rejection, size) }.read(), "rejection")?;
    let reason = Reason::from_c(why.reason, "reason")?;
    let resource = (why.resource != TRIPWORD_RESOURCE_NONE)
        .then(|| Resource::from_c(why.resource, "resource"))
        .transpose()?;
    let hint = duration(why.retry_after_ms).zip(time(why.not_before_ms));
    // SAFETY: the caller's promise.
    let (name, label) = unsafe { (why.name.read("name")?, optional_c_str(why.label)) };
    let label = label.and_then(|label| Label::new(&label.to_string_lossy()));
    Ok(Rejection::from_parts(name, reason, resource, hint).refusal().with_label(label).named(name))
}

/// Fills in the caller's rejection, if it gave one. `name` must outlive the export.
#[inline(always)]
pub(crate) fn reject(out: Output<tripword_rejection>, name: &str, refusal: Refusal) -> Failed {
    out.fill(|| {
        let (retry_after_ms, not_before_ms) = refusal
            .hint_millis()
            .map_or((TRIPWORD_NONE, TRIPWORD_NONE), |(wait, at)| (wait as i64, at as i64));
        tripword_rejection {
            name: tripword_text::of(name),
            retry_after_ms,
            not_before_ms,
            reason: refusal.reason() as i32,
            resource: refusal.resource().map_or(TRIPWORD_RESOURCE_NONE, |full| full as i32),
            label: label_text(refusal.label()),
        }
    });
    Failed(TRIPWORD_REJECTED)
}

/// The rejection in words, for a log or an error page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_rejection_message_sized(
    rejection: *const tripword_rejection,
    rejection_size: usize,
    message: Option<&mut MaybeUninit<*mut c_char>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(message, "message")?;
        // SAFETY: the rejection is null or valid.
        *out = c_string(unsafe { rejection_from_c(rejection, rejection_size) }?).into_raw();
        Ok(())
    })
}
