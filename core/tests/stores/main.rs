//! The built-in stores, on real servers. Run it under `scripts/with-servers`.
#![cfg(all(any(feature = "valkey", feature = "dynamodb"), unix, not(loom)))]

#[cfg(feature = "valkey")]
mod cluster;
mod conformance;
#[cfg(feature = "dynamodb")]
mod credentials;
#[cfg(feature = "dynamodb")]
mod dynamodb;
#[cfg(feature = "valkey")]
mod failover;
#[cfg(feature = "dynamodb")]
mod https_proxy;
mod support;
#[cfg(feature = "valkey")]
mod tls;
mod urls;
#[cfg(feature = "valkey")]
mod valkey;
