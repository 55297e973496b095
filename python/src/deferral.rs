//! `Deferral`.

use std::time::SystemTime;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::{Named, span};
use crate::cpython::Object;
use crate::errors;
use crate::package::DEFERRAL_EXHAUSTED;

/// What a postponed job carries: since when it has been put off, until when, and why.
#[pyclass(frozen, eq, module = "tripword")]
#[derive(PartialEq)]
pub struct Deferral(tripword::Deferral);

#[pymethods]
impl Deferral {
    /// Puts a rejected job off. Raises `DeferralExhausted`.
    #[staticmethod]
    #[pyo3(signature = (previous, rejection, *, max_deferral, retry_at=None, now=None))]
    fn after(
        previous: Option<&Self>,
        rejection: &Object<'_>,
        max_deferral: &Object<'_>,
        retry_at: Option<SystemTime>,
        now: Option<SystemTime>,
    ) -> PyResult<Self> {
        let (most, now) =
            (span("max_deferral", max_deferral)?, now.unwrap_or_else(SystemTime::now));
        if most == std::time::Duration::MAX {
            return Err(PyValueError::new_err("max_deferral must be finite"));
        }
        let (previous, why) = (previous.map(|it| &it.0), errors::rejection(rejection)?);
        match tripword::Deferral::after(previous, &why, retry_at.unwrap_or(now), most, now) {
            Ok(deferral) => Ok(Self(deferral)),
            Err(end) => {
                let fields = (end.to_string(), rejection, end.first_deferred(), end.count());
                Err(errors::instance(rejection.py(), &DEFERRAL_EXHAUSTED, fields))
            }
        }
    }

    #[getter]
    fn due(&self) -> SystemTime {
        self.0.due()
    }

    #[getter]
    fn first_deferred(&self) -> SystemTime {
        self.0.first_deferred()
    }

    #[getter]
    fn reason<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.0.reason().member(py)
    }

    #[getter]
    fn count(&self) -> u32 {
        self.0.count()
    }

    /// The form that a job carries, which is the same in every language.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// The reverse of `to_json`.
    #[classmethod]
    fn from_json(_class: &Bound<'_, pyo3::types::PyType>, text: &str) -> PyResult<Self> {
        let parsed = tripword::Deferral::from_json(text);
        parsed.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Object<'py>, (String,))> {
        Ok((py.get_type::<Self>().getattr("from_json")?, (self.0.to_json(),)))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (due, count, reason) = (self.due().into_pyobject(py)?, self.count(), self.0.reason());
        Ok(format!("<Deferral {count}: {reason}, due {due}>"))
    }
}
