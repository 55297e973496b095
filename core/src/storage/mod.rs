//! The atomics that calls share, each with the one way to change it. Nothing here knows of scopes.

pub(crate) mod deadlines;
pub(crate) mod gate;
#[cfg(any(loom, all(feature = "host", any(target_os = "linux", target_os = "macos"))))]
pub(crate) mod host_gate;
pub(crate) mod stall;
pub(crate) mod tally;
pub(crate) mod window;
pub(crate) mod word;
