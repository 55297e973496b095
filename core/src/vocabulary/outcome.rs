//! How a call ended.

use std::time::{Duration, SystemTime};

use crate::vocabulary::Rejection;

/// How an admitted call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The dependency answered, even if the answer was "no".
    Success,
    /// The dependency timed out, could not be reached, or failed.
    Failure,
    /// A failure with the dependency's Retry-After. If this failure opens the breaker, the
    /// cool-down is at least that long, up to `max_retry_after`.
    RetryAfter(Duration),
    /// The dependency said "slower", as with HTTP 429, perhaps with a Retry-After. The default policy
    /// follows the rate that is accepted. To a fixed rule and to the tallies it is a failure.
    Throttled(Option<Duration>),
    /// The call says nothing about the dependency: our own fault, or another breaker's rejection.
    Ignored,
    /// The call was dropped or cancelled without a verdict.
    Abandoned,
}

impl Outcome {
    /// The default classifier: `Ok` succeeds and `Err` fails.
    #[inline]
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failure }
    }

    /// The classifier for a call that another breaker guards: its rejection is ignored.
    pub fn of_guarded<T, E>(result: &Result<T, Error<E>>) -> Self {
        match result {
            Err(Error::Rejected(_)) => Self::Ignored,
            other => Self::of(other),
        }
    }

    /// Classifies an HTTP status: 408 and 5xx fail; 429 is throttled; 404, 409, 410 and 100 to 399
    /// succeed; other 4xx are ignored. What is no status fails, like a client's 0 for no answer.
    #[inline]
    pub fn of_http_status(status: u16) -> Self {
        match status {
            100..400 | 404 | 409 | 410 => Self::Success,
            429 => Self::Throttled(None),
            ..100 | 408 | 500.. => Self::Failure,
            _ => Self::Ignored,
        }
    }

    /// Attaches the dependency's Retry-After to a failure. Other outcomes stay as they are.
    #[inline]
    #[must_use]
    pub fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        match retry_after {
            Some(_) if matches!(self, Self::Throttled(_)) => Self::Throttled(retry_after),
            Some(wait) if self.is_failure() => Self::RetryAfter(wait),
            _ => self,
        }
    }

    /// Whether this is a failure of any kind, throttled included.
    #[inline]
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::RetryAfter(_) | Self::Throttled(_))
    }
}

/// Reads an HTTP `Retry-After` header, which holds seconds, or a date in any of HTTP's three forms.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// let now = SystemTime::UNIX_EPOCH;
/// assert_eq!(tripword::parse_retry_after("120", now), Some(Duration::from_secs(120)));
/// let date = "Thu, 01 Jan 1970 00:01:00 GMT";
/// assert_eq!(tripword::parse_retry_after(date, now), Some(Duration::from_secs(60)));
/// assert_eq!(tripword::parse_retry_after("soon", now), None);
/// ```
pub fn parse_retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let header = header.trim();
    if let Ok(seconds) = header.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let obsolete = |form| {
        let date = jiff::civil::DateTime::strptime(form, header).ok()?;
        jiff::tz::Offset::UTC.to_timestamp(date).ok()
    };
    let date = (jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok())
        .or_else(|| ["%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"].into_iter().find_map(obsolete))?;
    Some(SystemTime::try_from(date).ok()?.duration_since(now).unwrap_or_default())
}

/// Why a guarded call gave no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// The call never started.
    #[error(transparent)]
    Rejected(Rejection),
    /// The call's own error.
    #[error(transparent)]
    Inner(E),
    /// The call ran past `call_timeout`, and was cancelled.
    #[cfg(feature = "tokio")]
    #[error("the call ran past call_timeout")]
    TimedOut,
}
