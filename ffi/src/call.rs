//! The wrapped call, on whose probe re-entrant calls ride.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tripword::raw::{Core, ProbeScope, Ticket, native_task};
use tripword::{Attempt, Breaker, Outcome};

use crate::boundary::{boxed, cleared, free, given, guard};
use crate::breaker::{borrow, tripword_breaker};
use crate::enums::{TRIPWORD_SUCCESS, outcome_from_c, tripword_outcome};
use crate::permit::{core, enter, tripword_permit};
use crate::rejection::tripword_rejection;
use crate::sized::Output;
use crate::status::{Result, tripword_status};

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
    guard(move || {
        // SAFETY: the handle is null or live.
        let core = given(unsafe { core(breaker) }, "breaker")?;
        let work = given(work, "work")?;
        let run = |ticket| {
            let mut permit = tripword_permit::new(breaker, ticket);
            // SAFETY: the contract of `tripword_work`; the permit outlives the call.
            let outcome = unsafe { work(user_data, &raw mut permit) };
            (Ticket::from_bits(permit.opaque), (!permit.breaker.is_null()).then_some(outcome))
        };
        let Some(fast) = core.admit_fast() else {
            // SAFETY: the handle is live, and the struct null or of that size.
            let (live, rejection) =
                unsafe { (borrow(breaker)?, Output::new(rejection, rejection_size)) };
            return admit_and_call(&live, run, rejection);
        };
        // Its ticket is not timed, so the work cannot change it.
        match run(fast.ticket()).1 {
            Some(TRIPWORD_SUCCESS) if fast.succeed() => Ok(()),
            outcome => finish(core, fast.ticket(), outcome),
        }
    })
}

#[inline(never)]
fn admit_and_call(
    breaker: &Breaker,
    run: impl FnOnce(Ticket) -> (Ticket, Option<tripword_outcome>),
    rejection: Output<tripword_rejection>,
) -> Result {
    let ticket = enter(breaker, &Attempt::new(), true, rejection)?;
    let scope = ticket.is_probe().then(|| breaker.raw().enter_probe(native_task()));
    let (ticket, outcome) = run(ticket);
    drop(scope);
    finish(breaker.raw(), ticket, outcome)
}

/// `outcome` is `None` if the work has recorded its own.
#[inline(always)]
fn finish(core: &Core, ticket: Ticket, outcome: Option<tripword_outcome>) -> Result {
    let Some(outcome) = outcome.map(outcome_from_c) else { return Ok(()) };
    // Nobody else can end the call, so even a bad outcome must give its slots back.
    core.finish(ticket, &(*outcome.as_ref().unwrap_or(&Outcome::Ignored)).into());
    outcome.map(drop)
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
