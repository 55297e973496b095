//! Admitting a call.
//!
//! An export only chooses a function and jumps to it, so that no call pays for two frames. Those
//! functions are `extern "C"`, which cannot unwind, so that a call to one is a jump.

use std::hint::cold_path;
use std::mem::MaybeUninit;
use std::ptr::null;

use tripword::raw::{Core, Patience, Ticket, native_task};
use tripword::{Attempt, Breaker};

use crate::boundary::{given, guard};
use crate::breaker::{borrow, tripword_breaker};
use crate::rejection::{attempt_from_c, reject, tripword_attempt, tripword_rejection};
use crate::sized::{Input, Output};
use crate::status::{Failed, Result, TRIPWORD_ERROR_NOT_HELD, TRIPWORD_OK, fail, tripword_status};

/// An admitted call, to be ended once by `tripword_record`, on any thread. It is yours, and owns
/// no memory. Do not copy it, unless you forget the original, and do not write to it.
#[repr(C)]
pub struct tripword_permit {
    /// The breaker that admitted the call; NULL after a rejection, and once it is recorded.
    pub breaker: *const tripword_breaker,
    pub opaque: [u64; 3],
    /// Whether the call is a half-open probe.
    pub is_probe: bool,
}

// Its size is part of the ABI.
const _: () = assert!(size_of::<tripword_permit>() <= 40);

impl tripword_permit {
    /// cbindgen:ignore
    pub(crate) const EMPTY: Self = Self { breaker: null(), opaque: [0; 3], is_probe: false };

    #[inline(always)]
    pub(crate) fn new(breaker: *const tripword_breaker, ticket: Ticket) -> Self {
        Self { breaker, opaque: ticket.to_bits(), is_probe: ticket.is_probe() }
    }

    #[inline(always)]
    pub(crate) fn ticket(&self, breaker: *const tripword_breaker) -> Result<Ticket> {
        if self.breaker == breaker {
            Ok(Ticket::from_bits(self.opaque))
        } else {
            Err(self.not_held())
        }
    }

    #[cold]
    fn not_held(&self) -> Failed {
        let why = if self.breaker.is_null() {
            "already recorded, or never granted"
        } else {
            "another breaker's"
        };
        fail(TRIPWORD_ERROR_NOT_HELD, format_args!("the permit is {why}"))
    }
}

/// Safety: the handle is null or live.
#[inline(always)]
pub(crate) unsafe fn core<'a>(breaker: *const tripword_breaker) -> Option<&'a Core> {
    // SAFETY: a handle points at its breaker's core.
    unsafe { breaker.cast::<Core>().as_ref() }
}

/// Safety: the handle is null or live.
#[inline(always)]
unsafe fn acquire<const WAITS: bool>(
    breaker: *const tripword_breaker,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    // SAFETY: the caller's promise.
    match (unsafe { core(breaker) }, permit) {
        // SAFETY: the caller's promise.
        (Some(core), Some(permit)) => unsafe {
            if core.may_admit_fast() {
                admit_fast::<WAITS>(breaker, permit, rejection)
            } else {
                admit::<WAITS>(breaker, permit, rejection)
            }
        },
        (_, permit) => {
            cold_path();
            // SAFETY: the caller's promise.
            unsafe { acquire_with::<WAITS>(breaker, permit, rejection, Input::new(null(), 0)) }
        }
    }
}

/// The healthy path cannot panic, and stands outside the guard. Safety: the handle is live.
#[inline(never)]
unsafe extern "C" fn admit_fast<const WAITS: bool>(
    breaker: *const tripword_breaker,
    permit: &mut MaybeUninit<tripword_permit>,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    // SAFETY: the caller's promise.
    let Some(call) = unsafe { &*breaker.cast::<Core>() }.admit_fast() else {
        // SAFETY: the caller's promise.
        return unsafe { admit::<WAITS>(breaker, permit, rejection) };
    };
    permit.write(tripword_permit::new(breaker, call.ticket()));
    TRIPWORD_OK
}

/// Safety: the handle is live.
#[inline(never)]
unsafe extern "C" fn admit<const WAITS: bool>(
    breaker: *const tripword_breaker,
    permit: &mut MaybeUninit<tripword_permit>,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    guard(move || {
        // SAFETY: the caller's promise.
        let live = unsafe { borrow(breaker) }?;
        let decision = enter(&live, const { &Attempt::new() }, WAITS, rejection);
        fill(permit, breaker, decision)
    })
}

#[inline(always)]
fn fill(
    permit: &mut MaybeUninit<tripword_permit>,
    breaker: *const tripword_breaker,
    decision: Result<Ticket>,
) -> Result {
    match decision {
        Ok(ticket) => _ = permit.write(tripword_permit::new(breaker, ticket)),
        Err(_) => _ = permit.write(tripword_permit::EMPTY),
    }
    decision.map(drop)
}

/// Safety: the handle is null or live.
#[inline(never)]
unsafe extern "C" fn acquire_with<const WAITS: bool>(
    breaker: *const tripword_breaker,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: Output<tripword_rejection>,
    attempt: Input<tripword_attempt>,
) -> tripword_status {
    guard(move || {
        let permit = given(permit, "permit")?;
        // SAFETY: the caller's promise.
        let decision = unsafe { borrow(breaker) }.and_then(|live| {
            let attempt = attempt_from_c(attempt.read())?;
            live.raw()
                .admit_fast()
                .map(|fast| fast.ticket())
                .map_or_else(|| enter(&live, &attempt, WAITS, rejection), Ok)
        });
        fill(permit, breaker, decision)
    })
}

/// Asks a breaker that did not admit the call at its fast entry.
#[inline(always)]
pub(crate) fn enter(
    breaker: &Breaker,
    attempt: &Attempt,
    waits: bool,
    rejection: Output<tripword_rejection>,
) -> Result<Ticket> {
    let (core, patience) = (breaker.raw(), if waits { Patience::Full } else { Patience::None });
    // No closure, which would stay out of line.
    match core.admit(attempt, patience, &native_task).block() {
        Ok(ticket) => Ok(ticket),
        Err(refusal) => Err(reject(rejection, breaker.name(), refusal)),
    }
}

/// Admits a call (`TRIPWORD_OK`) or rejects it (`TRIPWORD_REJECTED`). It blocks only for a turn in
/// the limits' pending queue or in an adaptive policy's pace or ramp, or for fresh state from a
/// fleet's store. `rejection` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_acquire_sized(
    breaker: *const tripword_breaker,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: the handle is null or live, and the struct null or of that size.
    unsafe { acquire::<true>(breaker, permit, Output::new(rejection, rejection_size)) }
}

/// `tripword_acquire` that never waits. Lock-free; wait-free while closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_try_acquire_sized(
    breaker: *const tripword_breaker,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: the handle is null or live, and the struct null or of that size.
    unsafe { acquire::<false>(breaker, permit, Output::new(rejection, rejection_size)) }
}

/// `tripword_acquire` with a priority, as a retry, or with a bound on the wait. `attempt` is
/// optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_acquire_with_sized(
    breaker: *const tripword_breaker,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size.
    let (attempt, rejection) =
        unsafe { (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size)) };
    // SAFETY: the handle is null or live.
    unsafe { acquire_with::<true>(breaker, permit, rejection, attempt) }
}

/// `tripword_acquire_with` that never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_try_acquire_with_sized(
    breaker: *const tripword_breaker,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size.
    let (attempt, rejection) =
        unsafe { (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size)) };
    // SAFETY: the handle is null or live.
    unsafe { acquire_with::<false>(breaker, permit, rejection, attempt) }
}
