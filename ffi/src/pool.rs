//! Calls spread over endpoints.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use tripword::raw::{Patience, native_task};
use tripword::{Attempt, Pool};

use crate::boundary::{boxed, c_string, cleared, free, given, guard, text};
use crate::breaker::{into_handle, tripword_breaker};
use crate::call::run;
use crate::callback::{listener_from_c, tripword_destructor, tripword_listener};
use crate::enums::{tripword_outcome, tripword_state};
use crate::permit::tripword_permit;
use crate::policy::{tripword_policy, with_policy};
use crate::rejection::{attempt_from_c, reject, tripword_attempt, tripword_rejection};
use crate::sized::{Input, Output};
use crate::status::{Result, TRIPWORD_ERROR_NOT_FOUND, fail, tripword_status};
use crate::units::{or_none, tripword_text};

/// Spreads calls over endpoints that serve the same thing, with a breaker for each, and ejects one
/// that fails clearly more than its peers.
pub struct tripword_pool(pub(crate) Pool);

/// How one endpoint of a pool is doing. It lasts until the callback returns.
#[repr(C)]
pub struct tripword_endpoint {
    pub name: *const c_char,
    /// The typical time to its answer of late, in microseconds, or `TRIPWORD_NONE`.
    pub latency_us: i64,
    /// The share of its recent calls that succeeded; 1 before the first.
    pub success_rate: f64,
    /// How often it has been ejected.
    pub ejections: u64,
    pub in_flight: u32,
    /// The state of its breaker.
    pub state: tripword_state,
    /// Whether it gets only trial calls.
    pub ejected: bool,
}

/// Is shown one endpoint.
pub type tripword_endpoint_visitor =
    Option<unsafe extern "C" fn(user_data: *mut c_void, endpoint: &tripword_endpoint)>;

/// Safety: the array is null or has `count` entries, each null or a string that outlives `'a`.
pub(crate) unsafe fn names<'a>(
    array: *const *const c_char,
    count: usize,
    what: &str,
) -> Result<Vec<&'a str>> {
    given((count == 0 || !array.is_null()).then_some(()), what)?;
    // SAFETY: the caller's promise.
    (0..count).map(|index| unsafe { text(*array.add(index), "an endpoint") }).collect()
}

/// Makes a pool of 1 to 10,000 endpoints, all different. `policy`, which applies to the breaker of
/// each, is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_new(
    name: *const c_char,
    endpoints: *const *const c_char,
    endpoint_count: usize,
    policy: Option<&tripword_policy>,
    pool: Option<&mut MaybeUninit<*mut tripword_pool>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(pool, "pool")?;
        // SAFETY: the array has `endpoint_count` entries; each string is null or is copied.
        let (name, endpoints) =
            unsafe { (text(name, "name")?, names(endpoints, endpoint_count, "endpoints")?) };
        *out = boxed(tripword_pool(with_policy!(Pool::builder(name), policy).build(endpoints)?));
        Ok(())
    })
}

/// Frees the pool. Handles on its breakers, and their permits, stay good.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_pool_free(pool: Option<Box<tripword_pool>>) {
    free(pool);
}

/// Replaces the list. An endpoint that stays keeps its history, a new one gets its share gradually,
/// and calls in flight end as usual. On an error nothing changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_set_endpoints(
    pool: Option<&tripword_pool>,
    endpoints: *const *const c_char,
    endpoint_count: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: the array has `endpoint_count` entries; each string is null or is copied.
        let endpoints = unsafe { names(endpoints, endpoint_count, "endpoints") }?;
        Ok(given(pool, "pool")?.0.set_endpoints(endpoints)?)
    })
}

/// A new handle on the breaker of `endpoint`, or `TRIPWORD_ERROR_NOT_FOUND`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_breaker(
    pool: Option<&tripword_pool>,
    endpoint: *const c_char,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(breaker, "breaker")?;
        // SAFETY: it is null or a string, and is not kept.
        let name = unsafe { text(endpoint, "endpoint") }?;
        let missing = || {
            fail(TRIPWORD_ERROR_NOT_FOUND, format_args!("the pool has no endpoint \"{name:.80}\""))
        };
        *out = into_handle(given(pool, "pool")?.0.breaker(name).ok_or_else(missing)?);
        Ok(())
    })
}

/// Shows `visitor` each endpoint, in the order of the list. It may use the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_endpoints(
    pool: Option<&tripword_pool>,
    visitor: tripword_endpoint_visitor,
    user_data: *mut c_void,
) -> tripword_status {
    guard(|| {
        let visitor = given(visitor, "visitor")?;
        for endpoint in given(pool, "pool")?.0.endpoints() {
            let name = c_string(endpoint.name());
            let shown = tripword_endpoint {
                name: name.as_ptr(),
                latency_us: or_none(
                    endpoint.latency.map(|latency| (latency.as_nanos() + 500) / 1000),
                ),
                success_rate: endpoint.success_rate,
                ejections: endpoint.ejections,
                in_flight: endpoint.in_flight,
                state: endpoint.state as i32,
                ejected: endpoint.ejected,
            };
            // SAFETY: the contract of `tripword_endpoint_visitor`; both outlive the call.
            unsafe { visitor(user_data, &shown) };
        }
        Ok(())
    })
}

/// Adds a listener for each endpoint's changes of state, ejections and returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_on_transition(
    pool: Option<&tripword_pool>,
    listener: tripword_listener,
    user_data: *mut c_void,
    destructor: tripword_destructor,
) -> tripword_status {
    guard(|| {
        // SAFETY: the contracts of `tripword_listener` and `tripword_destructor`.
        let listener = unsafe { listener_from_c(listener, user_data, destructor) }?;
        given(pool, "pool")?.0.on_transition(listener);
        Ok(())
    })
}

fn acquire<'a>(
    pool: Option<&tripword_pool>,
    patience: Patience,
    avoid: impl FnOnce() -> Result<Vec<&'a str>>,
    attempt: Input<tripword_attempt>,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: Output<tripword_rejection>,
) -> tripword_status {
    guard(|| {
        let permit = permit.map(|permit| permit.write(tripword_permit::EMPTY));
        let (out, permit) = (cleared(breaker, "breaker")?, given(permit, "permit")?);
        let (pool, attempt) = (&given(pool, "pool")?.0, attempt_from_c(attempt.read())?);
        let chosen = pool.choose(attempt, patience, &avoid()?, &native_task).block();
        let (breaker, ticket) =
            chosen.map_err(|refusal| reject(rejection, pool.name(), refusal))?;
        *out = into_handle(breaker);
        *permit = tripword_permit::new(*out, ticket);
        Ok(())
    })
}

/// A permit, and a new handle on the breaker to record it with, whose name is the endpoint to call.
/// That is none of `avoid`, unless nothing else is left. It blocks only as `tripword_acquire` does.
/// If every breaker refuses, the rejection is `TRIPWORD_REASON_NO_ENDPOINT`, with the earliest
/// hint. `attempt` and `rejection` are optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_acquire_sized(
    pool: Option<&tripword_pool>,
    avoid: *const *const c_char,
    avoid_count: usize,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size, and the array has `avoid_count` entries.
    unsafe {
        let (attempt, why) =
            (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size));
        let avoid = || names(avoid, avoid_count, "avoid");
        acquire(pool, Patience::Full, avoid, attempt, breaker, permit, why)
    }
}

/// `tripword_pool_acquire` that never waits. Lock-free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_try_acquire_sized(
    pool: Option<&tripword_pool>,
    avoid: *const *const c_char,
    avoid_count: usize,
    attempt: *const tripword_attempt,
    attempt_size: usize,
    breaker: Option<&mut MaybeUninit<*mut tripword_breaker>>,
    permit: Option<&mut MaybeUninit<tripword_permit>>,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    // SAFETY: each struct is null or has its size, and the array has `avoid_count` entries.
    unsafe {
        let (attempt, why) =
            (Input::new(attempt, attempt_size), Output::new(rejection, rejection_size));
        let avoid = || names(avoid, avoid_count, "avoid");
        acquire(pool, Patience::None, avoid, attempt, breaker, permit, why)
    }
}

/// `tripword_work` for a pool, which is told the endpoint to call. The permit's `breaker` is the
/// one to record it with.
pub type tripword_pool_work = Option<
    unsafe extern "C" fn(
        user_data: *mut c_void,
        endpoint: tripword_text,
        permit: *mut tripword_permit,
    ) -> tripword_outcome,
>;

/// `tripword_call` on the endpoint that `tripword_pool_acquire` would choose. It never repeats the
/// call. `rejection` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_pool_call_sized(
    pool: Option<&tripword_pool>,
    work: tripword_pool_work,
    user_data: *mut c_void,
    rejection: *mut tripword_rejection,
    rejection_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: the struct is null or has its size.
        let why = unsafe { Output::new(rejection, rejection_size) };
        let (tripword_pool(pool), work) = (given(pool, "pool")?, given(work, "work")?);
        let chosen = pool.choose(Attempt::new(), Patience::Full, &[], &native_task).block();
        let (breaker, ticket) = chosen.map_err(|refusal| reject(why, pool.name(), refusal))?;
        let endpoint = tripword_text::of(breaker.name());
        // SAFETY: the contract of `tripword_pool_work`; the name and the permit outlive the call.
        run(breaker.raw(), ticket, |permit| unsafe { work(user_data, endpoint, permit) })
    })
}
