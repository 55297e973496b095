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
#[cfg(any(feature = "host", feature = "fleet"))]
mod status;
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
pub use deferral::{Deferral, DeferralExhausted, ParseDeferralError};
pub use limits::{Limits, LimitsBuilder, OwnedSlot, Slot, Usage, Waiter};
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
