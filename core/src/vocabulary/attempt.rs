//! What a caller says about the call that it wants to make.

use std::time::Duration;

use crate::vocabulary::named_enum;

named_enum! {
    /// Which of the two separate sets of [`Limits`](crate::Limits) a call draws on.
    #[derive(Default)]
    Priority {
        /// Ordinary traffic.
        #[default]
        Default = "default",
        /// Traffic that ordinary traffic must not crowd out.
        High = "high",
    }
}

/// How one call is to be admitted.
///
/// ```
/// use std::time::Duration;
/// use tripword::{Attempt, Breaker, Policy, Priority};
///
/// let breaker = Breaker::new("supplier", Policy::default());
/// let attempt = Attempt::new().priority(Priority::High).retry(true).timeout(Duration::from_millis(50));
/// breaker.acquire_with(attempt)?.success();
/// # Ok::<(), tripword::Rejection>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    pub(crate) priority: Priority,
    pub(crate) retry: bool,
    pub(crate) timeout: Option<Duration>,
}

impl Attempt {
    /// A first attempt, at the default priority.
    #[inline]
    pub const fn new() -> Self {
        Self { priority: Priority::Default, retry: false, timeout: None }
    }

    /// Draws on the limits of `priority`.
    #[inline]
    #[must_use]
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Marks the call as a retry, which takes a retry slot as well as a request slot.
    #[inline]
    #[must_use]
    pub const fn retry(self, retry: bool) -> Self {
        Self { retry, ..self }
    }

    /// The caller's own bound on waiting, if shorter than `pending_timeout` or `store_timeout`.
    #[inline]
    #[must_use]
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}
