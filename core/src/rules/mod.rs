//! Pure functions of state, event, policy and time. No atomics, clocks, I/O or user code.

pub(crate) mod learn;
pub(crate) mod machine;
pub(crate) mod pool;
pub(crate) mod thresholds;
