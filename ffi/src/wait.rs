//! Waiting without blocking, for event loops. It polls the future that Rust would await.

use std::borrow::Cow;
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
    attempt: Attempt,
    asked: Asked,
}

/// Who was asked and for what, and how far the answer has come.
enum Asked {
    Breaker(Breaker, Answer<Ticket>),
    Pool(Pool, Vec<String>, Answer<(Breaker, Ticket)>),
    Limits(Limits, *const tripword_limits, Resource, Answer<()>),
}

type Decided<T> = std::result::Result<T, Refusal>;

enum Answer<T> {
    Unasked,
    Decided(Decided<T>),
    Awaited(Pin<Box<dyn Future<Output = Decided<T>>>>),
    Given,
}

impl<T> Answer<T> {
    /// The first poll calls `ask`. A rejection borrows `name`.
    #[inline(always)]
    fn poll(
        &mut self,
        bell: &Bell,
        name: &str,
        why: Output<tripword_rejection>,
        ask: impl FnOnce() -> Self,
    ) -> Result<T> {
        let answer = match std::mem::replace(self, Self::Given) {
            Self::Unasked => ask(),
            asked => asked,
        };
        let decided = match answer {
            Self::Decided(decided) => decided,
            Self::Awaited(mut future) => {
                match future.as_mut().poll(&mut Context::from_waker(&bell.waker())) {
                    Poll::Ready(decided) => decided,
                    Poll::Pending => {
                        *self = Self::Awaited(future);
                        return Err(Failed(TRIPWORD_PENDING));
                    }
                }
            }
            _ => return Err(fail(TRIPWORD_ERROR_NOT_HELD, "the wait has answered already")),
        };
        decided.map_err(|refusal| reject(why, name, refusal))
    }
}

fn admit(breaker: &Breaker, attempt: &Attempt) -> Answer<Ticket> {
    let core = breaker.raw();
    let fast = core.admit_fast().map(|fast| Decision::Admitted(fast.ticket()));
    match fast.unwrap_or_else(|| core.admit(attempt, Patience::Full, &native_task)) {
        Decision::Waiting(waiting) => Answer::Awaited(Box::pin(awaited(waiting))),
        decided => Answer::Decided(decided.block()),
    }
}

fn choose(pool: &Pool, attempt: Attempt, avoid: &[String]) -> Answer<(Breaker, Ticket)> {
    let avoid: Vec<_> = avoid.iter().map(String::as_str).collect();
    match pool.choose(attempt, Patience::Full, &avoid, &native_task) {
        Choice::Waiting(choosing) => Answer::Awaited(Box::pin(awaited(choosing))),
        decided => Answer::Decided(decided.block()),
    }
}

fn take(limits: &Limits, resource: Resource, attempt: Attempt) -> Answer<()> {
    match limits.begin(resource, attempt) {
        Ok(Some(waiter)) => {
            Answer::Awaited(Box::pin(async { awaited(waiter).await.map_err(Refusal::overloaded) }))
        }
        decided => Answer::Decided(decided.map(drop).map_err(Refusal::overloaded)),
    }
}

/// Safety: the contracts of `tripword_wake` and `tripword_destructor`.
unsafe fn start(
    attempt: Input<tripword_attempt>,
    wake: tripword_wake,
    user_data: *mut c_void,
    destructor: tripword_destructor,
    wait: Option<&mut MaybeUninit<*mut tripword_wait>>,
    ask: impl FnOnce() -> Result<Asked>,
) -> tripword_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let bell = unsafe { Bell::new(wake, user_data, destructor) };
        let out = cleared(wait, "wait")?;
        let attempt = attempt_from_c(attempt.read())?;
        *out = boxed(tripword_wait { bell: bell?, attempt, asked: ask()? });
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
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, || {
            Ok(Asked::Breaker(Breaker::clone(&*borrow(breaker)?), Answer::Unasked))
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
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, || {
            let tripword_pool(pool) = given(pool, "pool")?;
            let avoid = names(avoid, avoid_count, "avoid")?.into_iter().map(String::from).collect();
            Ok(Asked::Pool(pool.clone(), avoid, Answer::Unasked))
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
        start(Input::new(attempt, attempt_size), wake, user_data, destructor, wait, || {
            let handle @ tripword_limits(limits) = given(limits, "limits")?;
            Ok(Asked::Limits(limits.clone(), handle, limited_from_c(resource)?, Answer::Unasked))
        })
    }
}

/// Gives `TRIPWORD_PENDING`, or the wait's one answer: `TRIPWORD_OK` or `TRIPWORD_REJECTED`. After
/// that it gives `TRIPWORD_ERROR_NOT_HELD`. Only `TRIPWORD_OK` writes `permit`, and `breaker`, a
/// new handle to record it with. `rejection` is optional, and so is `breaker` but for a pool.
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
        let tripword_wait { bell, attempt, asked } = given(wait, "wait")?;
        let permit = given(permit, "permit")?;
        let (granter, ticket) = match asked {
            Asked::Breaker(it, answer) => {
                (Cow::Borrowed(&*it), answer.poll(bell, it.name(), why, || admit(it, attempt))?)
            }
            Asked::Pool(pool, avoid, answer) => {
                given(breaker.as_ref(), "breaker")?;
                let ask = || choose(pool, *attempt, avoid);
                let (chosen, ticket) = answer.poll(bell, pool.name(), why, ask)?;
                (Cow::Owned(chosen), ticket)
            }
            Asked::Limits(..) => return Err(fail(TRIPWORD_ERROR_ARGUMENT, "it waits for a slot")),
        };
        permit.write(tripword_permit::new(Arc::as_ptr(granter.raw()).cast(), ticket));
        breaker.map(|out| out.write(into_handle(granter.into_owned())));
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
        let tripword_wait { bell, attempt, asked } = given(wait, "wait")?;
        let slot = given(slot, "slot")?;
        let Asked::Limits(limits, handle, resource, answer) = asked else {
            return Err(fail(TRIPWORD_ERROR_ARGUMENT, "it waits for a permit"));
        };
        answer.poll(bell, limits.name(), why, || take(limits, *resource, *attempt))?;
        slot.write(tripword_slot::new(*handle, *resource, *attempt));
        Ok(())
    })
}

/// Frees a wait. One that has not answered is cancelled, and its turn passes to the next. When this
/// returns, `wake` is not running and will not be called, and its destructor has run.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_wait_free(wait: Option<Box<tripword_wait>>) {
    free(wait);
}
