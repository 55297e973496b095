//! Fleet scope against real servers. Run it under `scripts/with-servers`.
#![cfg(all(any(feature = "valkey", feature = "dynamodb"), not(loom)))]

#[macro_use]
mod support;

mod admin;
mod contract;
mod faults;
mod limits;
mod pooling;
mod probes;
#[cfg(unix)]
mod processes;
mod retraction;
#[cfg(target_os = "linux")]
mod threadless;
