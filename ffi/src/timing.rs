//! The clock of a call that is under way.

use std::mem::MaybeUninit;

use tripword::raw::{Core, Ticket};

use crate::boundary::{given, guard};
use crate::breaker::tripword_breaker;
use crate::permit::{core, tripword_permit};
use crate::status::tripword_status;
use crate::units::millis;

/// What is left of `call_timeout`, rounded up, or `TRIPWORD_NONE` if none is set. Pass it to the
/// client that makes the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_time_left(
    breaker: *const tripword_breaker,
    permit: Option<&tripword_permit>,
    time_left_ms: Option<&mut MaybeUninit<i64>>,
) -> tripword_status {
    guard(|| {
        // SAFETY: the handle is null or live.
        let core = given(unsafe { core(breaker) }, "breaker")?;
        let left = core.time_left(given(permit, "permit")?.ticket(breaker)?);
        // Up, since many clients read a timeout of 0 as none.
        let left = left.map(|left| left + std::time::Duration::from_nanos(999_999));
        given(time_left_ms, "time_left_ms")?.write(millis(left));
        Ok(())
    })
}

/// For a call that is a stream: an item came. `slow_call` and `call_timeout` apply to the first
/// item and to each gap, and the time until `tripword_item_awaited` is the reader's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_item_arrived(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    unsafe { change_ticket(breaker, permit, Core::item_arrived) }
}

/// For a call that is a stream: its reader asks for the next item, and a gap starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_item_awaited(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    unsafe { change_ticket(breaker, permit, Core::item_awaited) }
}

/// Safety: the handle is null or live.
#[inline(always)]
unsafe fn change_ticket(
    breaker: *const tripword_breaker,
    permit: Option<&mut tripword_permit>,
    change: impl FnOnce(&Core, &mut Ticket),
) -> tripword_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let core = given(unsafe { core(breaker) }, "breaker")?;
        let permit = given(permit, "permit")?;
        let mut ticket = permit.ticket(breaker)?;
        change(core, &mut ticket);
        permit.opaque = ticket.to_bits();
        Ok(())
    })
}
