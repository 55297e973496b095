//! A lock-free circuit breaker.

mod attempt;
mod breaker;
mod clock;
mod config;
mod deferral;
#[cfg(feature = "fleet")]
pub mod fleet;
mod fork;
#[cfg(feature = "host")]
pub mod host;
mod limits;
mod listeners;
mod lock;
mod machine;
pub mod metrics;
mod name;
mod named;
mod outcome;
mod policy;
mod registry;
mod rejection;
mod scope;
mod setting;
mod settings;
mod snapshot;
mod state;
mod sync;
mod tally;
mod threads;
#[cfg(feature = "tower")]
pub mod tower;
mod wait;
mod window;
mod word;

pub use attempt::{Attempt, Priority};
pub use breaker::{Breaker, BreakerBuilder, BuildError, OwnedPermit, Permit};
pub use clock::ManualClock;
pub use config::{BreakerConfig, Config, ConfigError, MAX_CONFIG_BYTES};
pub use deferral::*;
pub use limits::*;
pub use name::MAX_NAME_BYTES;
pub use outcome::{Error, Outcome, parse_retry_after};
pub use policy::{Policy, PolicyBuilder, WindowSize};
pub use registry::{Registry, RegistryBuilder, RegistryError};
pub use rejection::{Reason, Rejection, Resource};
pub use scope::{Scope, ScopeError};
pub use setting::{MAX_DURATION, SettingError, SettingErrorKind, Value};
pub use settings::Settings;
pub use snapshot::{PolicySource, Snapshot};
pub use state::{Cause, State, Transition};

/// What a binding to another language builds on. Rust programs need none of it.
pub mod raw {
    pub use crate::breaker::{
        Core, Entry, Patience, ProbeScope, Quick, TaskId, Ticket, Waiting, native_task,
    };
    pub use crate::registry::AcquireAny;
    pub use crate::rejection::Refusal;
    pub use crate::setting::nearest;
    pub use crate::wait::{Progress, Wait, awaited, block, thread_waker};
}
