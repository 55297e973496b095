//! Fleet scope: circuits that replicas share through a store.
//!
//! A breaker joins one through its builder. The functions here are for operators, and
//! [`Store`] is for those who bring a store of their own.
//!
//! ```no_run
//! for circuit in tripword::fleet::list("valkey://127.0.0.1:6379")? {
//!     let circuit = circuit?;
//!     println!("{}: {}", circuit.name, circuit.state);
//! }
//! # Ok::<(), tripword::fleet::StoreError>(())
//! ```

// From the caller down:
// - `link` is what a breaker holds, and all that a healthy call touches.
// - `replica` is one breaker's state in this process, under a lock that is never held across I/O.
// - `protocol` is pure: the rules, the record, and what the store has yet to hear.
// - `hub` schedules the replicas of one store, and `worker` makes their requests.

mod address;
mod admin;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod error;
#[cfg(any(feature = "valkey", feature = "dynamodb"))]
mod executor;
mod hub;
mod leasing;
mod link;
mod process;
pub(crate) mod protocol;
mod replica;
#[cfg(all(test, not(loom)))]
mod simulation;
mod store;
#[cfg(any(feature = "dynamodb", feature = "_fuzzing"))]
pub(crate) mod table;
mod time;
#[cfg(feature = "valkey")]
mod valkey;
mod worker;

pub use super::holdings::{Holder, Holding, LimitsStatus};
pub use address::open;
pub use admin::{
    Status, create, create_table, exists, force_closed, force_open, limits_status, list,
    list_limits, reset, status,
};
pub use error::{StoreError, StoreErrorKind};
pub(crate) use hub::CustomStore;
pub(crate) use leasing::{Landlord, closed_record};
pub(crate) use link::Link;
pub use process::flush_all;
pub(crate) use replica::Waiter;
pub use store::{Connection, Found, Reading, Store, Stored, Write, Written};
