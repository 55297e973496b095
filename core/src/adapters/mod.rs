//! Glue between breakers and what stands around them: job queues, monitoring and tower.

pub(crate) mod deferral;
pub mod metrics;
#[cfg(feature = "tower")]
pub mod tower;
