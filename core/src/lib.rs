//! A lock-free circuit breaker.

mod attempt;
mod clock;
mod deferral;
#[cfg(feature = "fleet")]
pub mod fleet;
#[cfg(any(feature = "host", feature = "fleet"))]
mod fork;
#[cfg(feature = "host")]
pub mod host;
mod limits;
mod machine;
mod name;
mod named;
mod outcome;
mod policy;
mod rejection;
mod setting;
mod state;
mod sync;
mod wait;
mod word;

pub use attempt::{Attempt, Priority};
pub use clock::ManualClock;
pub use deferral::*;
pub use limits::*;
pub use name::MAX_NAME_BYTES;
pub use outcome::{Error, Outcome, parse_retry_after};
pub use policy::{Policy, PolicyBuilder, WindowSize};
pub use rejection::{Reason, Rejection, Resource};
pub use setting::{MAX_DURATION, SettingError, SettingErrorKind, Value};
pub use state::{Cause, State, Transition};

/// What a binding to another language builds on. Rust programs need none of it.
pub mod raw {
    pub use crate::rejection::Refusal;
    pub use crate::setting::nearest;
    pub use crate::wait::{Progress, Wait, awaited, block, thread_waker};
}
