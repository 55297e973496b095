//! Units of time.

use std::time::Duration;

/// The longest duration that any setting may have.
pub const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

/// Whole milliseconds on a monotonic clock.
pub(crate) type Millis = u64;

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Rounded up, for a wait that must not be short.
pub(crate) fn millis_up(duration: Duration) -> Millis {
    millis(duration.saturating_add(Duration::from_nanos(999_999)))
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Monotonic time, with the wall-clock time that goes with it.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub now: Millis,
    /// Milliseconds since the Unix epoch.
    pub wall: u64,
}
