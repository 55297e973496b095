//! A lock-free circuit breaker whose state is one atomic word.
//!
//! Wrap the calls to a dependency in a [`Breaker`]. When the dependency fails as its [`Policy`]
//! describes, callers get a [`Rejection`] at once, until a few probes find that it is back.
//!
//! ```
//! use std::time::Duration;
//! use tripword::{Breaker, Error, Policy};
//!
//! let policy = Policy::builder().consecutive_failures(5).cool_down(Duration::from_secs(60)).build()?;
//! let supplier = Breaker::new("supplier", policy);
//! match supplier.call(|| "3".parse::<u32>()) {
//!     Ok(stock) => println!("{stock} in stock"),
//!     Err(Error::Rejected(why)) => println!("not asked: {why}"),
//!     Err(error) => println!("the lookup failed: {error}"),
//! }
//! # Ok::<(), tripword::SettingError>(())
//! ```
//!
//! A breaker suits lookups. It never repeats a call, and a write whose outcome is unknown must not
//! be repeated blindly.
//!
//! | for | see |
//! |---|---|
//! | a breaker per key, and config files | [`Registry`] |
//! | spreading calls over endpoints | [`Pool`] |
//! | bounding requests, connections and retries | [`Limits`] |
//! | postponing a durable job | [`Deferral`] |
//! | tests without sleeps | [`ManualClock`] |
//! | Prometheus | [`metrics`] |
//!
//! | feature, off by default | adds |
//! |---|---|
//! | `tokio` | `call_timeout` cancels a future |
//! | `tower` | a layer for tower services |
//! | `host` | one circuit for a machine's processes: [`BreakerBuilder::host`] |
//! | `valkey`, `dynamodb` | one circuit for a fleet: [`BreakerBuilder::fleet`] |
//! | `fleet` | the same, on a store of your own |
#![warn(missing_docs)]

mod adapters;
mod breaker;
mod limits;
mod platform;
mod pool;
mod registry;
mod rules;
mod scope;
mod settings;
mod storage;
mod vocabulary;

pub use adapters::deferral::{Deferral, DeferralExhausted, ParseDeferralError};
pub use adapters::metrics;
#[cfg(feature = "tower")]
pub use adapters::tower;
pub use breaker::{Breaker, BreakerBuilder, BuildError, OwnedPermit, Permit};
pub use limits::{Limits, LimitsBuilder, OwnedSlot, Slot, Usage, Waiter};
pub use platform::ManualClock;
pub use pool::{Endpoint, MAX_ENDPOINTS, Pool, PoolBuilder};
pub use registry::config::{BreakerConfig, Config, ConfigError, MAX_CONFIG_BYTES};
pub use registry::{Registry, RegistryBuilder, RegistryError};
pub use scope::ScopeError;
#[cfg(feature = "fleet")]
pub use scope::fleet;
#[cfg(feature = "host")]
pub use scope::host;
pub use settings::{
    Policy, PolicyBuilder, SettingError, SettingErrorKind, Settings, Value, WindowSize,
};
pub use vocabulary::{
    Attempt, Cause, Error, Label, MAX_DURATION, MAX_NAME_BYTES, Outcome, PolicySource, Priority,
    Reason, Rejection, Resource, Sample, Scope, Snapshot, State, Transition, parse_retry_after,
};

/// What a binding to another language builds on. Rust programs need none of it.
pub mod raw {
    pub use crate::breaker::{
        Core, Decision, FastCall, Patience, ProbeScope, TaskId, Ticket, Waiting, native_task,
    };
    pub use crate::limits::Claim;
    pub use crate::platform::wait::{Progress, Wait, awaited, block, thread_waker};
    pub use crate::pool::{Choice, Choosing};
    pub use crate::registry::AcquireAny;
    pub use crate::settings::nearest;
    #[cfg(loom)]
    pub use crate::storage::host_gate::{HostGate, Lane, Seen};
    pub use crate::vocabulary::Refusal;
}

/// For this project's own fuzz targets.
#[cfg(feature = "_fuzzing")]
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::scope::fleet::protocol::fuzzing::use_circuit_record;
    pub use crate::scope::fleet::table::check_table_url;
    pub use crate::scope::leases::fuzzing::use_limits_record;
}
