//! The wrapped call, on whose probe re-entrant calls ride.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tripword::raw::{Core, ProbeScope, Ticket, native_task};
use tripword::{Attempt, Breaker, Outcome};

use crate::boundary::{boxed, cleared, free, given, guard};
use crate::breaker::{borrow, tripword_breaker};
use crate::enums::{TRIPWORD_FAILURE, TRIPWORD_SUCCESS, outcome_from_c, tripword_outcome};
use crate::permit::{core, enter, tripword_permit};
use crate::record::{finish_as, succeed};
use crate::rejection::tripword_rejection;
use crate::sized::Output;
use crate::status::{Failed, Result, TRIPWORD_OK, tripword_status};

/// Makes a guarded call, and says how it ended. It may instead record `permit` itself, to give a
/// label or a Retry-After; what it returns is then disregarded. It must not move the permit or
/// acquire into it.
pub type tripword_work = Option<
    unsafe extern "C" fn(user_data: *mut c_void, permit: *mut tripword_permit) -> tripword_outcome,
>;

/// Acquires a permit, runs `work` once and records its outcome. It returns `TRIPWORD_OK` whatever
/// that outcome is. If the call is a probe, calls that `work` makes to the same breaker ride on it.
/// `rejection` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_call_sized(
    breaker: *const tripword_breaker,
    work: tripword_work,
    user_data: *mut c_void,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: the handle is null or live, and the struct null or of that size.
    unsafe {
        let rejection = Output::new(rejection, rejection_size);
        if core(breaker).is_some_and(Core::may_admit_fast) {
            call_fast(breaker, work, user_data, rejection)
        } else {
            admit_and_call(breaker, work, user_data, rejection)
        }
    }
}

/// Safety: the handle is null or live.
#[inline(never)]
unsafe extern "C" fn call_fast(
    breaker: *const tripword_breaker,
    work: tripword_work,
    user_data: *mut c_void,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    // SAFETY: the caller's promise.
    let core = unsafe { core(breaker) };
    let fast = if let (Some(core), Some(_)) = (core, work) { core.admit_fast() } else { None };
    let (Some(work), Some(fast)) = (work, fast) else {
        // SAFETY: the caller's promise.
        return unsafe { admit_and_call(breaker, work, user_data, rejection) };
    };
    // The healthy path cannot panic, and stands outside the guard.
    let mut permit = tripword_permit::new(breaker, fast.ticket());
    // SAFETY: the contract of `tripword_work`; the permit outlives the call.
    let outcome = unsafe { work(user_data, &raw mut permit) };
    // Not by `fast`: a coroutine may have changed threads meanwhile.
    // SAFETY: the caller's promise.
    unsafe { tripword_view_end_call(Some(&mut permit), outcome) }
}

/// Safety: the handle is null or live.
#[inline(never)]
unsafe extern "C" fn admit_and_call(
    breaker: *const tripword_breaker,
    work: tripword_work,
    user_data: *mut c_void,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    guard(move || {
        // SAFETY: the caller's promise.
        let (live, work) = (unsafe { borrow(breaker) }?, given(work, "work")?);
        let ticket = enter(&live, const { &Attempt::new() }, true, rejection)?;
        // SAFETY: the contract of `tripword_work`; the permit outlives the call.
        run(live.raw(), ticket, |permit| unsafe { work(user_data, permit) })
    })
}

/// Runs an admitted call's own code, and records how it ended.
#[inline(always)]
pub(crate) fn run(
    core: &Core,
    ticket: Ticket,
    work: impl FnOnce(*mut tripword_permit) -> tripword_outcome,
) -> Result {
    let scope = ticket.is_probe().then(|| core.enter_probe(native_task()));
    let mut permit = tripword_permit::new(std::ptr::from_ref(core).cast(), ticket);
    let outcome = work(&raw mut permit);
    drop(scope);
    // SAFETY: the permit is that of `core`, or recorded.
    match unsafe { tripword_view_end_call(Some(&mut permit), outcome) } {
        TRIPWORD_OK => Ok(()),
        status => Err(Failed(status)),
    }
}

/// For this header's inline functions: ends a wrapped call, unless its work has recorded it.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn tripword_view_end_call(
    permit: Option<&mut tripword_permit>,
    outcome: tripword_outcome,
) -> tripword_status {
    let permit = match given(permit, "permit") {
        Ok(permit) => permit,
        Err(Failed(status)) => return status,
    };
    // SAFETY: a held permit's breaker is live.
    match (unsafe { core(permit.breaker) }, outcome) {
        (None, _) => TRIPWORD_OK,
        (Some(core), TRIPWORD_FAILURE) => finish_as::<TRIPWORD_FAILURE>(core, permit),
        (Some(core), TRIPWORD_SUCCESS) => succeed(core, permit),
        (Some(core), _) => finish_otherwise(core, permit, outcome),
    }
}

#[inline(never)]
extern "C" fn finish_otherwise(
    core: &Core,
    permit: &tripword_permit,
    outcome: tripword_outcome,
) -> tripword_status {
    guard(|| {
        let outcome = outcome_from_c(outcome);
        // Nobody else can end the call, so even a bad outcome must give its slots back.
        let sample = (*outcome.as_ref().unwrap_or(&Outcome::Ignored)).into();
        core.finish(Ticket::from_bits(permit.opaque), &sample);
        outcome.map(drop)
    })
}

/// Marks a probe's own code as running, as `tripword_call` does.
pub struct tripword_probe {
    // Dropped in this order: the first borrows from the second.
    _scope: ProbeScope<&'static Core>,
    _breaker: Breaker,
}

/// For a wrapper of your own: until `tripword_probe_leave`, this thread's calls to the breaker ride
/// on `permit`. If that is no probe, nothing happens and `probe` is set to NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_probe_enter(
    breaker: *const tripword_breaker,
    permit: Option<&tripword_permit>,
    probe: Option<&mut MaybeUninit<*mut tripword_probe>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(probe, "probe")?;
        // SAFETY: the handle is null or live, and the clone keeps `core` alive for the scope.
        let (live, core) = unsafe { (borrow(breaker)?, given(core(breaker), "breaker")?) };
        if given(permit, "permit")?.ticket(breaker)?.is_probe() {
            let scope = core.enter_probe(native_task());
            *out = boxed(tripword_probe { _scope: scope, _breaker: Breaker::clone(&live) });
        }
        Ok(())
    })
}

/// Ends and frees what `tripword_probe_enter` began. Call it on the same thread.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_probe_leave(probe: Option<Box<tripword_probe>>) {
    free(probe);
}
