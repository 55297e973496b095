//! Fleet scope against real servers. Run it under `scripts/with-servers`.
#![cfg(all(any(feature = "valkey", feature = "dynamodb"), not(loom)))]

#[macro_use]
mod support;

mod admin;
mod contract;
#[cfg(all(feature = "valkey", unix))]
mod deployments;
mod faults;
#[cfg(unix)]
mod leases;
mod limits;
mod objections;
mod outages;
mod pooling;
mod probes;
#[cfg(unix)]
mod processes;
#[cfg(target_os = "linux")]
mod threadless;
