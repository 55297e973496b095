//! All that a caller says of how its call ended.

use std::time::Duration;

use super::{Label, Outcome};

/// An [`Outcome`], with a label that says what kind of failure it was. The label is borrowed, and
/// costs nothing unless this failure opens the circuit.
///
/// ```
/// use tripword::{Breaker, Outcome, Policy};
///
/// let supplier = Breaker::new("supplier", Policy::builder().consecutive_failures(1).build()?);
/// supplier.try_acquire()?.record(Outcome::Failure.labelled("refused"));
/// assert_eq!(supplier.try_acquire().unwrap_err().label().unwrap().as_str(), "refused");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<'a> {
    /// How the call ended.
    pub outcome: Outcome,
    pub(crate) label: LabelSource<'a>,
}

/// What a [`Label`] is made from, if one is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LabelSource<'a> {
    None,
    Text(&'a str),
    HttpStatus(u16),
}

impl LabelSource<'_> {
    pub fn to_label(self) -> Option<Label> {
        match self {
            Self::None => None,
            Self::Text(text) => Label::new(text),
            Self::HttpStatus(status) => Label::new(&format!("HTTP {status}")),
        }
    }
}

impl Sample<'_> {
    /// A call that ran past `call_timeout`.
    pub const TIMEOUT: Self = Outcome::Failure.labelled("timeout");

    /// [`Outcome::of_http_status`], with a label such as `HTTP 503`.
    #[inline]
    pub fn of_http_status(status: u16) -> Self {
        Self { outcome: Outcome::of_http_status(status), label: LabelSource::HttpStatus(status) }
    }

    /// See [`Outcome::with_retry_after`].
    #[inline]
    #[must_use]
    pub fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { outcome: self.outcome.with_retry_after(retry_after), ..self }
    }

    /// The default classifier. An error's label is its type. One that carries a rejection, which
    /// is so if the call made one that is still alive, is another breaker's and is ignored.
    #[inline(always)]
    pub(crate) fn of<T, E>(result: &Result<T, E>, new_rejections: isize) -> Self {
        match result {
            Err(_) if new_rejections > 0 => Outcome::Ignored.into(),
            _ => Outcome::of(result).labelled(std::any::type_name::<E>()),
        }
    }
}

impl Outcome {
    /// This outcome with a label: a kind of failure, and never a message.
    #[inline(always)]
    pub const fn labelled(self, label: &str) -> Sample<'_> {
        Sample { outcome: self, label: LabelSource::Text(label) }
    }
}

impl From<Outcome> for Sample<'_> {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, label: LabelSource::None }
    }
}
