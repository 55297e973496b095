//! The C interface. `include/tripword.h` is generated from it, and states its conventions.
//!
//! Every export has the one safety contract of that header: a pointer is null or valid for its
//! type, and a handle is not used after it is freed. The exports turn pointers into references
//! through `boundary`, and panics stop at `boundary::guard`.

#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::missing_safety_doc, reason = "one contract covers every export")]

// The header declares things in this order.
mod status;

mod boundary;
mod sized;
mod units;

mod enums;
mod policy;

mod breaker;
mod permit;
mod record;
mod timing;

mod call;
mod callback;
mod clock;
mod http;
mod rejection;
mod snapshot;

mod limits;
mod slot;

mod registry;

mod pool;

mod wake;

mod wait;

mod deferral;
mod logging;
mod metrics;

mod view;
