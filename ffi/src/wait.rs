//! Waiting without blocking, for event loops. A wait is the future that Rust would await.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tripword::raw::{Choice, Decision, Patience, Refusal, Ticket, awaited, native_task};
use tripword::{Attempt, Breaker, Limits, Pool, Resource};

use crate::boundary::{boxed, cleared, free, given, guard};
use crate::breaker::{borrow, into_handle, tripword_breaker};
use crate::callback::tripword_destructor;
use crate::enums::{limited_from_c, tripword_resource};
use crate::limits::tripword_limits;
use crate::permit::tripword_permit;
use crate::pool::{names, tripword_pool};
use crate::rejection::{attempt_from_c, reject, tripword_attempt, tripword_rejection};
use crate::sized::{Input, Output};
use crate::slot::tripword_slot;
use crate::status::{
    Failed, Result, TRIPWORD_ERROR_ARGUMENT, TRIPWORD_ERROR_NOT_HELD, TRIPWORD_PENDING, fail,
    tripword_status,
};
use crate::wake::{Bell, tripword_wake};

/// One caller's wait for a permit or a slot, which blocks no thread. Poll it at once, which is when
/// it joins the queue, and again after each `wake`. It times itself out, so you need no timer. One
/// thread at a time may use it.
pub struct tripword_wait {
    // Dropped first, so that cancelling cannot ring it.
    bell: Bell,
    asked: Asked,
}

/// Who was asked, whose name a rejection borrows, and the answer to come.
enum Asked {
    Breaker(Breaker, Answer<(Breaker, Ticket)>),
    Pool(Pool, Answer<(Breaker, Ticket)>),
    Limits(Limits, Answer<tripword_slot>),
}

type Decided<T> = std::result::Result<T, Refusal>;

/// `None` once it has been given.
struct Answer<T>(Option<Pin<Box<dyn Future<Output = Decided<T>>>>>);

impl<T> Answer<T> {
    fn new(future: impl Future<Output = Decided<T>> + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }

    fn poll(&mut self, bell: &Bell, name: &str, why: Output<tripword_rejection>) -> Result<T> {
        let over = || fail(TRIPWORD_ERROR_NOT_HELD, "the wait has given its answer already");
        let future = self.0.as_mut().ok_or_else(over)?.as_mut();
        let Poll::Ready(decided) = future.poll(&mut Context::from_waker(&bell.waker())) else {
            return Err(Failed(TRIPWORD_PENDING));
        };
        self.0 = None;
        decided.map_err(|refusal| reject(why, name, refusal))
    }
}

async fn admitted(breaker: Breaker, attempt: Attempt) -> Decided<(Breaker, Ticket)> {
    let ticket = match breaker.raw().admit_fast().map(|fast| fast.ticket()) {
        Some(ticket) => ticket,
        None => match breaker.raw().admit(&attempt, Patience::Full, &native_task) {
            Decision::Waiting(waiting) => awaited(waiting).await?,
            decided => decided.block()?,
        },
    };
    Ok((breaker, ticket))
}

async fn chosen(pool: Pool, attempt: Attempt, avoid: Vec<String>) -> Decided<(Breaker, Ticket)> {
    let avoid: Vec<_> = avoid.iter().map(String::as_str).collect();
    match pool.choose(attempt, Patience::Full, &avoid, &native_task) {
        Choice::Waiting(choosing) => awaited(choosing).await,
        decided => decided.block(),
    }
}

async fn taken(
    limits: Limits,
    handle: *const tripword_limits,
    resource: Resource,
    attempt: Attempt,
) -> Decided<tripword_slot> {
    if let Some(waiter) = limits.begin(resource, attempt).map_err(Refusal::overloaded)? {
        awaited(waiter).await.map_err(Refusal::overloaded)?;
    }
    Ok(tripword_slot::new(handle, resource, attempt))
}

/// Safety: the contracts of `tripword_wake` and `tripword_destructor`.
unsafe fn start(
    attempt: Input<tripword_attempt>,
    wake: tripword_wake,
    user_data: *mut c_void,
    destructor: tripword_destructor,
    wait: Option<&mut MaybeUninit<*mut tripword_wait>>,
    ask: impl FnOnce(Attempt) -> Result<Asked>,
) -> tripword_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let bell = unsafe { Bell::new(wake, user_data, destructor) };
        let out = cleared(wait, "wait")?;
        *out = boxed(tripword_wait { bell: bell?, asked: ask(attempt_from_c(attempt.read())?)? });
        Ok(())
    })
}

/// `tripword_acquire_with` as a wait, for `tripword_wait_poll_permit`. `attempt` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_acquire_async_sized(
    breaker: *const tripword_breaker,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    wake: tripword_wake,
    user_data: *mut c_void,
    destructor: tripword_destructor,
    wait: Option<&mut MaybeUninit<*mut tripword_wait>>,
) -> tripword_status {
    // SAFETY: the handle is null or live, the struct null or of that size, and the callbacks keep
    // their contracts.
    unsafe {
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, |attempt| {
            let breaker = Breaker::clone(&*borrow(breaker)?);
            Ok(Asked::Breaker(breaker.clone(), Answer::new(admitted(breaker, attempt))))
        })
    }
}

/// `tripword_pool_acquire` as a wait, for `tripword_wait_poll_permit`. `attempt` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_acquire_async_sized(
    pool: Option<&tripword_pool>,
    avoid: *const *const c_char,
    avoid_count: usize,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    wake: tripword_wake,
    user_data: *mut c_void,
    destructor: tripword_destructor,
    wait: Option<&mut MaybeUninit<*mut tripword_wait>>,
) -> tripword_status {
    // SAFETY: the struct is null or of that size, the array has `avoid_count` entries, and the
    // callbacks keep their contracts.
    unsafe {
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, |attempt| {
            let tripword_pool(pool) = given(pool, "pool")?;
            let avoid = names(avoid, avoid_count, "avoid")?.into_iter().map(String::from).collect();
            Ok(Asked::Pool(pool.clone(), Answer::new(chosen(pool.clone(), attempt, avoid))))
        })
    }
}

/// `tripword_limits_acquire` as a wait, for `tripword_wait_poll_slot`. `attempt` is optional. The
/// slot will be this handle's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_limits_acquire_async_sized(
    limits: Option<&tripword_limits>,
    resource: tripword_resource,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    wake: tripword_wake,
    user_data: *mut c_void,
    destructor: tripword_destructor,
    wait: Option<&mut MaybeUninit<*mut tripword_wait>>,
) -> tripword_status {
    // SAFETY: the struct is null or of that size, and the callbacks keep their contracts.
    unsafe {
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, |attempt| {
            let handle @ tripword_limits(limits) = given(limits, "limits")?;
            let slot = taken(limits.clone(), handle, limited_from_c(resource)?, attempt);
            Ok(Asked::Limits(limits.clone(), Answer::new(slot)))
        })
    }
}

/// Gives `TRIPWORD_PENDING`, or the wait's one answer: `TRIPWORD_OK` or `TRIPWORD_REJECTED`. After
/// that it gives `TRIPWORD_ERROR_NOT_HELD`. Only `TRIPWORD_OK` writes `permit`, and `breaker`, a new
/// handle to record it with, which is optional unless the wait is a pool's. `rejection` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_wait_poll_permit_sized(
    wait: Option<&mut tripword_wait>,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: the struct is null or has its size.
        let why = unsafe { Output::new(rejection, rejection_size) };
        let (tripword_wait { bell, asked }, permit) =
            (given(wait, "wait")?, given(permit, "permit")?);
        let (granter, ticket) = match asked {
            Asked::Breaker(asked, answer) => answer.poll(bell, asked.name(), why)?,
            Asked::Pool(pool, answer) => {
                given(breaker.as_ref(), "breaker")?;
                answer.poll(bell, pool.name(), why)?
            }
            Asked::Limits(..) => return Err(fail(TRIPWORD_ERROR_ARGUMENT, "it waits for a slot")),
        };
        permit.write(tripword_permit::new(Arc::as_ptr(granter.raw()).cast(), ticket));
        breaker.map(|out| out.write(into_handle(granter)));
        Ok(())
    })
}

/// `tripword_wait_poll_permit` for a slot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_wait_poll_slot_sized(
    wait: Option<&mut tripword_wait>,
    slot: Option<&mut MaybeUninit<tripword_slot>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: the struct is null or has its size.
        let why = unsafe { Output::new(rejection, rejection_size) };
        let (tripword_wait { bell, asked }, slot) = (given(wait, "wait")?, given(slot, "slot")?);
        let Asked::Limits(limits, answer) = asked else {
            return Err(fail(TRIPWORD_ERROR_ARGUMENT, "it waits for a permit"));
        };
        slot.write(answer.poll(bell, limits.name(), why)?);
        Ok(())
    })
}

/// Frees a wait. One that has not answered is cancelled, and its turn passes to the next. When this
/// returns, `wake` is not running and will not be called, so hold no lock that `wake` takes. Called
/// from inside a `wake`, it does not outwait other calls.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_wait_free(wait: Option<Box<tripword_wait>>) {
    free(wait);
}
