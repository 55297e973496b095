//! Recording how a call ended.
//!
//! The common outcomes have functions of their own. They are `extern "C"`, which cannot unwind, so
//! that an export jumps to them and needs no frame.

use std::ffi::c_char;
use std::hint::cold_path;
use std::ptr::null;

use tripword::raw::{Core, Ticket};
use tripword::{Outcome, Sample};

use crate::boundary::{given, guard, optional_c_str};
use crate::breaker::tripword_breaker;
use crate::enums::{TRIPWORD_FAILURE, TRIPWORD_SUCCESS, outcome_from_c, tripword_outcome};
use crate::http::http_sample;
use crate::permit::{core, tripword_permit};
use crate::status::{Result, TRIPWORD_OK, tripword_status};
use crate::units::{TRIPWORD_NONE, duration};

/// Ends a call, and clears its permit. On an error nothing changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_record(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    outcome: tripword_outcome,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    match (unsafe { core(breaker) }, permit) {
        (Some(core), Some(permit)) if permit.breaker == breaker && outcome == TRIPWORD_SUCCESS => {
            succeed(core, permit)
        }
        (Some(core), Some(permit)) if permit.breaker == breaker && outcome == TRIPWORD_FAILURE => {
            finish_as::<TRIPWORD_FAILURE>(core, permit)
        }
        (_, permit) => {
            cold_path();
            // SAFETY: the handle is null or live.
            unsafe { tripword_record_labelled(breaker, permit, outcome, null(), TRIPWORD_NONE) }
        }
    }
}

/// Ends a call whose permit is held as a success.
#[inline(always)]
pub(crate) fn succeed(core: &Core, permit: &mut tripword_permit) -> tripword_status {
    #[inline(never)]
    extern "C" fn try_fast(core: &Core, permit: &mut tripword_permit) -> tripword_status {
        if !core.succeed_fast(Ticket::from_bits(permit.opaque)) {
            return finish_as::<TRIPWORD_SUCCESS>(core, permit);
        }
        permit.breaker = null();
        TRIPWORD_OK
    }
    if Ticket::from_bits(permit.opaque).is_ordinary() {
        try_fast(core, permit)
    } else {
        finish_as::<TRIPWORD_SUCCESS>(core, permit)
    }
}

/// Ends a call whose permit is held, compiled for one of the common outcomes.
#[inline(never)]
pub(crate) extern "C" fn finish_as<const OUTCOME: tripword_outcome>(
    core: &Core,
    permit: &mut tripword_permit,
) -> tripword_status {
    guard(move || {
        permit.breaker = null();
        core.finish(Ticket::from_bits(permit.opaque), &outcome_from_c(OUTCOME)?.into());
        Ok(())
    })
}

/// Safety: the handle is null or live.
#[inline(always)]
unsafe fn record_sample(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    sample: Sample<'_>,
    retry_after_ms: i64,
) -> Result {
    // SAFETY: the caller's promise.
    let core = given(unsafe { core(breaker) }, "breaker")?;
    let permit = given(permit, "permit")?;
    let ticket = permit.ticket(breaker)?;
    permit.breaker = null();
    if !(sample.outcome == Outcome::Success && core.succeed_fast(ticket)) {
        core.finish(ticket, &sample.with_retry_after(duration(retry_after_ms)));
    }
    Ok(())
}

/// `tripword_record` with the dependency's Retry-After, or `TRIPWORD_NONE`. If this call failed or
/// was throttled, and opens the breaker, the cool-down is at least that, up to `max_retry_after`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_record_retry_after(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    outcome: tripword_outcome,
    retry_after_ms: i64,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    unsafe { tripword_record_labelled(breaker, permit, outcome, null(), retry_after_ms) }
}

/// `tripword_record_retry_after` with an optional `label` for the kind of failure, such as
/// "refused". Never give an error's message, which may hold secrets. A label is
/// cut to 80 bytes, and what cannot be printed is replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_record_labelled(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    outcome: tripword_outcome,
    label: *const c_char,
    retry_after_ms: i64,
) -> tripword_status {
    guard(|| {
        let outcome = outcome_from_c(outcome)?;
        // SAFETY: it is null or a string, and is not kept.
        let label = unsafe { optional_c_str(label) }.map(|label| label.to_string_lossy());
        let sample = label.as_ref().map_or(outcome.into(), |label| outcome.labelled(label));
        // SAFETY: the handle is null or live.
        unsafe { record_sample(breaker, permit, sample, retry_after_ms) }
    })
}

/// `tripword_record_labelled` with `tripword_http_outcome(status)` and a label such as "HTTP 503".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_record_http(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    status: i64,
    retry_after_ms: i64,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| unsafe { record_sample(breaker, permit, http_sample(status), retry_after_ms) })
}
