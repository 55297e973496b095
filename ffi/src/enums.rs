//! The core's enums as C integers, which are checked on their way in.

use std::ffi::{CStr, c_char};

use tripword::{Cause, Outcome, PolicySource, Priority, Reason, Resource, Scope, State};

use crate::boundary::terminated;
use crate::status::{Failed, Result, TRIPWORD_ERROR_ARGUMENT, fail};

/// How an admitted call ended.
pub type tripword_outcome = i32;
/// The dependency answered, even if the answer was "no".
pub const TRIPWORD_SUCCESS: tripword_outcome = 0;
/// The dependency timed out, could not be reached, or failed.
pub const TRIPWORD_FAILURE: tripword_outcome = 1;
/// The call says nothing about the dependency: our own fault, or another breaker's rejection.
pub const TRIPWORD_IGNORED: tripword_outcome = 2;
/// The call was cancelled without a verdict.
pub const TRIPWORD_ABANDONED: tripword_outcome = 3;
/// The dependency said "slower", as with HTTP 429. An adaptive policy follows the rate that is
/// accepted. To a fixed rule and to the tallies it is a failure.
pub const TRIPWORD_THROTTLED: tripword_outcome = 4;

/// What a breaker does with the next call.
pub type tripword_state = i32;
/// Calls are admitted and counted.
pub const TRIPWORD_CLOSED: tripword_state = 0;
/// Calls are rejected until the cool-down is over.
pub const TRIPWORD_OPEN: tripword_state = 1;
/// A few probes are admitted.
pub const TRIPWORD_HALF_OPEN: tripword_state = 2;
/// An operator has calls rejected.
pub const TRIPWORD_FORCED_OPEN: tripword_state = 3;
/// An operator has calls admitted, whatever becomes of them.
pub const TRIPWORD_FORCED_CLOSED: tripword_state = 4;
/// How many states there are.
pub const TRIPWORD_STATE_COUNT: usize = 5;

/// Why the state changed.
pub type tripword_cause = i32;
/// The streak reached `consecutive_failures`.
pub const TRIPWORD_CAUSE_CONSECUTIVE_FAILURES: tripword_cause = 0;
/// The window holds `failure_count` failures.
pub const TRIPWORD_CAUSE_FAILURE_COUNT: tripword_cause = 1;
/// The window reached `failure_rate`.
pub const TRIPWORD_CAUSE_FAILURE_RATE: tripword_cause = 2;
/// The first probe was admitted.
pub const TRIPWORD_CAUSE_COOL_DOWN_ELAPSED: tripword_cause = 3;
/// A probe failed.
pub const TRIPWORD_CAUSE_PROBE_FAILED: tripword_cause = 4;
/// `close_after` probes succeeded.
pub const TRIPWORD_CAUSE_PROBES_SUCCEEDED: tripword_cause = 5;
/// The breaker was forced or reset.
pub const TRIPWORD_CAUSE_MANUAL: tripword_cause = 6;
/// Another replica changed it.
pub const TRIPWORD_CAUSE_PEER: tripword_cause = 7;
/// A pool has ejected the endpoint. The state of its breaker stays as it is.
pub const TRIPWORD_CAUSE_EJECTED: tripword_cause = 8;
/// A pool has taken the endpoint back. The state of its breaker stays as it is.
pub const TRIPWORD_CAUSE_RETURNED: tripword_cause = 9;

/// Why a call was rejected.
pub type tripword_reason = i32;
/// The breaker is cooling down.
pub const TRIPWORD_REASON_OPEN: tripword_reason = 0;
/// The breaker is half-open, and every probe slot is taken.
pub const TRIPWORD_REASON_PROBING: tripword_reason = 1;
/// An operator opened the breaker.
pub const TRIPWORD_REASON_FORCED_OPEN: tripword_reason = 2;
/// A limit is full; the rejection's `resource` names it.
pub const TRIPWORD_REASON_OVERLOADED: tripword_reason = 3;
/// Every candidate of `tripword_acquire_any` refused.
pub const TRIPWORD_REASON_NO_ENDPOINT: tripword_reason = 4;
/// Fleet scope: no fresh state can be had from the store.
pub const TRIPWORD_REASON_UNAVAILABLE: tripword_reason = 5;
/// The learned limit or the pace has no room; the rejection's `resource` says which.
pub const TRIPWORD_REASON_SHED: tripword_reason = 6;
/// How many reasons there are.
pub const TRIPWORD_REASON_COUNT: usize = 7;

/// Something that is bounded: by limits, or by what a breaker has learned.
pub type tripword_resource = i32;
/// In a rejection: no limit was full.
pub const TRIPWORD_RESOURCE_NONE: tripword_resource = -1;
/// Calls in flight.
pub const TRIPWORD_RESOURCE_REQUEST: tripword_resource = 0;
/// Callers waiting for a request or connection slot.
pub const TRIPWORD_RESOURCE_PENDING: tripword_resource = 1;
/// Open connections.
pub const TRIPWORD_RESOURCE_CONNECTION: tripword_resource = 2;
/// Connection pools.
pub const TRIPWORD_RESOURCE_CONNECTION_POOL: tripword_resource = 3;
/// Retries in flight.
pub const TRIPWORD_RESOURCE_RETRY: tripword_resource = 4;
/// Calls a second. Only a breaker's learned pace bounds it, and limits have no slot of it.
pub const TRIPWORD_RESOURCE_RATE: tripword_resource = 5;

/// Which of the two separate sets of limits a call draws on.
pub type tripword_priority = i32;
/// Ordinary traffic.
pub const TRIPWORD_PRIORITY_DEFAULT: tripword_priority = 0;
/// Traffic that ordinary traffic must not crowd out.
pub const TRIPWORD_PRIORITY_HIGH: tripword_priority = 1;

/// Who shares a circuit.
pub type tripword_scope = i32;
/// The threads of this process.
pub const TRIPWORD_SCOPE_PROCESS: tripword_scope = 0;
/// The processes of this machine.
pub const TRIPWORD_SCOPE_HOST: tripword_scope = 1;
/// Replicas anywhere, through a store.
pub const TRIPWORD_SCOPE_FLEET: tripword_scope = 2;

/// Where a breaker's policy came from.
pub type tripword_policy_source = i32;
/// No key was given.
pub const TRIPWORD_SOURCE_BUILT_IN: tripword_policy_source = 0;
/// The registry's keys, or a config file's `[defaults]`.
pub const TRIPWORD_SOURCE_DEFAULTS: tripword_policy_source = 1;
/// Keys for this breaker alone.
pub const TRIPWORD_SOURCE_OVERRIDE: tripword_policy_source = 2;

/// An enum of the core whose C constants are its variants' positions.
pub(crate) trait Numbered: Sized {
    /// The variant for the argument called `name`.
    fn from_c(number: i32, name: &str) -> Result<Self>;

    /// The core's name for the constant.
    fn c_name(number: i32) -> *const c_char;
}

/// Also stops the build if the header's constants and the core's variants drift apart.
macro_rules! numbered {
    ($type:ident: $($constant:ident = $variant:ident),+) => {
        const _: () = {
            assert!([$($constant),+].len() == $type::ALL.len());
            $(assert!($constant == $type::$variant as i32);)+
        };

        impl Numbered for $type {
            #[inline(always)]
            fn from_c(number: i32, name: &str) -> Result<Self> {
                match number {
                    $($constant => Ok(Self::$variant),)+
                    _ => Err(no_constant(name, number)),
                }
            }

            fn c_name(number: i32) -> *const c_char {
                static NAMES: &[[u8; 32]] = &[$(terminated($type::$variant.as_str())),+];
                let name = usize::try_from(number).ok().and_then(|index| NAMES.get(index));
                name.map_or(UNKNOWN.as_ptr(), |name| name.as_ptr().cast())
            }
        }
    };
}

numbered! { State:
    TRIPWORD_CLOSED = Closed, TRIPWORD_OPEN = Open, TRIPWORD_HALF_OPEN = HalfOpen,
    TRIPWORD_FORCED_OPEN = ForcedOpen, TRIPWORD_FORCED_CLOSED = ForcedClosed
}
numbered! { Cause:
    TRIPWORD_CAUSE_CONSECUTIVE_FAILURES = ConsecutiveFailures,
    TRIPWORD_CAUSE_FAILURE_COUNT = FailureCount, TRIPWORD_CAUSE_FAILURE_RATE = FailureRate,
    TRIPWORD_CAUSE_COOL_DOWN_ELAPSED = CoolDownElapsed, TRIPWORD_CAUSE_PROBE_FAILED = ProbeFailed,
    TRIPWORD_CAUSE_PROBES_SUCCEEDED = ProbesSucceeded, TRIPWORD_CAUSE_MANUAL = Manual,
    TRIPWORD_CAUSE_PEER = Peer, TRIPWORD_CAUSE_EJECTED = Ejected,
    TRIPWORD_CAUSE_RETURNED = Returned
}
numbered! { Reason:
    TRIPWORD_REASON_OPEN = Open, TRIPWORD_REASON_PROBING = Probing,
    TRIPWORD_REASON_FORCED_OPEN = ForcedOpen, TRIPWORD_REASON_OVERLOADED = Overloaded,
    TRIPWORD_REASON_NO_ENDPOINT = NoEndpoint, TRIPWORD_REASON_UNAVAILABLE = Unavailable,
    TRIPWORD_REASON_SHED = Shed
}
numbered! { Resource:
    TRIPWORD_RESOURCE_REQUEST = Request, TRIPWORD_RESOURCE_PENDING = Pending,
    TRIPWORD_RESOURCE_CONNECTION = Connection, TRIPWORD_RESOURCE_CONNECTION_POOL = ConnectionPool,
    TRIPWORD_RESOURCE_RETRY = Retry, TRIPWORD_RESOURCE_RATE = Rate
}
numbered! { Priority:
    TRIPWORD_PRIORITY_DEFAULT = Default, TRIPWORD_PRIORITY_HIGH = High
}
numbered! { Scope:
    TRIPWORD_SCOPE_PROCESS = Process, TRIPWORD_SCOPE_HOST = Host, TRIPWORD_SCOPE_FLEET = Fleet
}
numbered! { PolicySource:
    TRIPWORD_SOURCE_BUILT_IN = BuiltIn, TRIPWORD_SOURCE_DEFAULTS = Defaults,
    TRIPWORD_SOURCE_OVERRIDE = Override
}

const UNKNOWN: &CStr = c"unknown";

#[cold]
pub(crate) fn no_constant(name: &str, number: i32) -> Failed {
    fail(TRIPWORD_ERROR_ARGUMENT, format_args!("{name} = {number} is none of its type's constants"))
}

/// The argument that names a resource of limits.
#[inline(always)]
pub(crate) fn limited_from_c(number: tripword_resource) -> Result<Resource> {
    let resource = Resource::from_c(number, "resource")?;
    if Resource::LIMITED.contains(&resource) { Ok(resource) } else { Err(not_limited(resource)) }
}

#[cold]
fn not_limited(resource: Resource) -> Failed {
    fail(TRIPWORD_ERROR_ARGUMENT, format_args!("limits have no slots of the resource {resource}"))
}

#[inline(always)]
pub(crate) fn outcome_from_c(outcome: tripword_outcome) -> Result<Outcome> {
    match outcome {
        TRIPWORD_SUCCESS => Ok(Outcome::Success),
        TRIPWORD_FAILURE => Ok(Outcome::Failure),
        TRIPWORD_IGNORED => Ok(Outcome::Ignored),
        TRIPWORD_ABANDONED => Ok(Outcome::Abandoned),
        TRIPWORD_THROTTLED => Ok(Outcome::Throttled(None)),
        _ => Err(no_constant("outcome", outcome)),
    }
}

/// The name that logs and metrics use, such as "half_open", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_state_name(state: tripword_state) -> *const c_char {
    State::c_name(state)
}

/// The name that logs and metrics use, such as "peer", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_cause_name(cause: tripword_cause) -> *const c_char {
    Cause::c_name(cause)
}

/// The name that logs and metrics use, such as "unavailable", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_reason_name(reason: tripword_reason) -> *const c_char {
    Reason::c_name(reason)
}

/// The name that logs and metrics use, such as "retry", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_resource_name(resource: tripword_resource) -> *const c_char {
    Resource::c_name(resource)
}

/// The name that logs and metrics use, such as "high", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_priority_name(priority: tripword_priority) -> *const c_char {
    Priority::c_name(priority)
}

/// The name that logs and metrics use, such as "fleet", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scope_name(scope: tripword_scope) -> *const c_char {
    Scope::c_name(scope)
}

/// The name that logs and metrics use, such as "override", or "unknown". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_policy_source_name(source: tripword_policy_source) -> *const c_char {
    PolicySource::c_name(source)
}
