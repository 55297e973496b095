//! Taking and releasing the slots of limits that are used alone.

use std::hint::cold_path;
use std::mem::MaybeUninit;
use std::ptr::{self, null};

use tripword::raw::{Claim, Refusal, block};
use tripword::{Attempt, Priority, Resource};

use crate::boundary::{given, guard};
use crate::enums::{
    Numbered, TRIPWORD_PRIORITY_DEFAULT, TRIPWORD_RESOURCE_REQUEST, limited_from_c,
    tripword_priority, tripword_resource,
};
use crate::limits::tripword_limits;
use crate::rejection::{attempt_from_c, reject, tripword_attempt, tripword_rejection};
use crate::sized::{Input, Output};
use crate::status::{TRIPWORD_ERROR_NOT_HELD, TRIPWORD_OK, fail, tripword_status};

/// One slot, to be given back once by `tripword_limits_release`. A permit's rules apply to it.
#[repr(C)]
#[derive(PartialEq)]
pub struct tripword_slot {
    /// The handle that gave it; NULL after a rejection, and once it is released.
    pub limits: *const tripword_limits,
    pub resource: tripword_resource,
    pub priority: tripword_priority,
    /// Whether it was taken for a retry.
    pub retry: bool,
    /// Tells a forked child that the slot is its parent's.
    pub process: u8,
}

// Its size is part of the ABI.
const _: () = assert!(size_of::<tripword_slot>() <= 24);

impl tripword_slot {
    /// cbindgen:ignore
    const EMPTY: Self = Self { limits: null(), resource: 0, priority: 0, retry: false, process: 0 };

    #[inline(always)]
    pub(crate) fn new(
        limits: *const tripword_limits,
        resource: Resource,
        attempt: Attempt,
    ) -> Self {
        let claim = Claim::new(resource, attempt);
        let (resource, priority) = (resource as i32, claim.priority() as i32);
        Self { limits, resource, priority, retry: claim.is_retry(), process: claim.process() }
    }

    /// A first attempt's request slot, at the default priority.
    #[inline(always)]
    fn plain(limits: &tripword_limits) -> Self {
        Self::new(limits, Resource::Request, Attempt::new())
    }
}

/// As with permits, the usual case cannot panic, and everything else is a tail call. That passes
/// the export's own arguments on, so that none needs saving.
///
/// Safety: each struct is null or has its size.
#[inline(always)]
unsafe fn take<const WAITS: bool>(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    (attempt, attempt_size): (*const tripword_attempt, usize),
    slot: Option<&mut MaybeUninit<tripword_slot>>,
    (why, why_size): (*mut tripword_rejection, usize),
) -> tripword_status {
    // SAFETY: the caller's promise.
    unsafe {
        let plain = attempt.is_null()
            || (attempt_size >= size_of::<tripword_attempt>()
                && (*attempt).priority == TRIPWORD_PRIORITY_DEFAULT
                && !(*attempt).retry);
        match (limits, resource, slot) {
            (Some(it), TRIPWORD_RESOURCE_REQUEST, Some(slot)) if plain && it.0.take_fast() => {
                slot.write(tripword_slot::plain(it));
                TRIPWORD_OK
            }
            (.., slot) => {
                cold_path();
                take_any::<WAITS>(limits, resource, attempt, attempt_size, slot, why, why_size)
            }
        }
    }
}

/// Safety: each struct is null or has its size.
#[inline(never)]
unsafe extern "C" fn take_any<const WAITS: bool>(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    slot: Option<&mut MaybeUninit<tripword_slot>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: the caller's promise.
    let (attempt, rejection) =
        unsafe { (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size)) };
    guard(move || {
        let slot = given(slot, "slot")?.write(tripword_slot::EMPTY);
        let handle @ tripword_limits(limits) = given(limits, "limits")?;
        let resource = limited_from_c(resource)?;
        let attempt = attempt_from_c(attempt.read())?;
        let taken = if WAITS {
            limits.begin(resource, attempt).and_then(|waiter| waiter.map_or(Ok(()), block))
        } else {
            limits.take(Claim::new(resource, attempt))
        };
        taken.map_err(|full| reject(rejection, limits.name(), Refusal::overloaded(full)))?;
        *slot = tripword_slot::new(handle, resource, attempt);
        Ok(())
    })
}

/// Takes a slot (`TRIPWORD_OK`), or not (`TRIPWORD_REJECTED`). For a request or connection slot the
/// thread waits its turn, if `max_pending_requests` leaves it a place. `attempt` and `rejection`
/// are optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_acquire_sized(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    slot: Option<&mut MaybeUninit<tripword_slot>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size.
    unsafe {
        take::<true>(limits, resource, (attempt, attempt_size), slot, (rejection, rejection_size))
    }
}

/// `tripword_limits_acquire` that never waits. Lock-free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_try_acquire_sized(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    slot: Option<&mut MaybeUninit<tripword_slot>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size.
    unsafe {
        take::<false>(limits, resource, (attempt, attempt_size), slot, (rejection, rejection_size))
    }
}

/// Gives a slot back, and clears it.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_limits_release(
    limits: Option<&tripword_limits>,
    slot: Option<&mut tripword_slot>,
) -> tripword_status {
    match (limits, slot) {
        (Some(limits), Some(slot)) if *slot == tripword_slot::plain(limits) => guard(|| {
            slot.limits = null();
            limits.0.release(Claim::new(Resource::Request, Attempt::new()));
            Ok(())
        }),
        (_, slot) => {
            cold_path();
            release_any(limits, slot)
        }
    }
}

#[inline(never)]
extern "C" fn release_any(
    limits: Option<&tripword_limits>,
    slot: Option<&mut tripword_slot>,
) -> tripword_status {
    guard(|| {
        let (handle, slot) = (given(limits, "limits")?, given(slot, "slot")?);
        if !ptr::eq(slot.limits, handle) {
            let why = "the slot is already released, never granted, or another handle's";
            return Err(fail(TRIPWORD_ERROR_NOT_HELD, why));
        }
        let resource = limited_from_c(slot.resource)?;
        let priority = Priority::from_c(slot.priority, "priority")?;
        slot.limits = null();
        let claim = Claim::new(resource, Attempt::new().priority(priority).retry(slot.retry));
        handle.0.release(claim.of_process(slot.process));
        Ok(())
    })
}
