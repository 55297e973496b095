//! An outcome as Python gives it: by name, or as an HTTP status.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt};
use tripword::{Outcome, Sample};

use crate::convert::{self, Named};
use crate::cpython::Object;

#[derive(Clone, Copy)]
pub struct Verdict {
    pub outcome: Outcome,
    status: Option<u16>,
    pub retry_after: Option<Duration>,
}

impl From<Outcome> for Verdict {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        Self { outcome, status: None, retry_after: None }
    }
}

impl Verdict {
    /// `key` names it in the error.
    #[inline]
    pub fn parse(key: &str, given: &Object<'_>) -> PyResult<Self> {
        if !given.is_instance_of::<PyInt>() || given.is_instance_of::<PyBool>() {
            return Outcome::parse(key, given).map(Self::from);
        }
        // Like any other number that is no status, it fails.
        let status = given.extract().unwrap_or(0);
        Ok(Self { status: Some(status), ..Outcome::of_http_status(status).into() })
    }

    /// Adds a Retry-After as a caller gives it.
    #[inline]
    pub fn hinted(self, retry_after: Option<&Object<'_>>) -> PyResult<Self> {
        Ok(Self {
            retry_after: retry_after.map(convert::retry_after).transpose()?.flatten(),
            ..self
        })
    }

    #[inline(always)]
    pub fn is_failure(self) -> bool {
        self.outcome.is_failure()
    }

    /// Whether it is a status, which labels itself.
    #[inline(always)]
    pub fn has_label(self) -> bool {
        self.status.is_some()
    }

    #[inline(always)]
    pub fn sample(self, label: Option<&str>) -> Sample<'_> {
        let sample = match (label, self.status) {
            (Some(label), _) => self.outcome.labelled(label),
            (None, Some(status)) => Sample::of_http_status(status),
            (None, None) => self.outcome.into(),
        };
        sample.with_retry_after(self.retry_after)
    }
}
