//! Clocks, threads, forks and waiting. Nothing here knows of breakers.

pub(crate) mod barrier;
mod clock;
mod foreign;
pub(crate) mod fork;
mod lock;
pub(crate) mod memory;
pub(crate) mod sync;
pub(crate) mod threads;
pub(crate) mod wait;

pub(crate) use clock::Clock;
pub use clock::ManualClock;
pub(crate) use foreign::contain;
pub(crate) use lock::*;
