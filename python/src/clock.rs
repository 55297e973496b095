//! `ManualClock`.

use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::span;
use crate::cpython::Object;
use crate::package::REDUCE;

/// A clock for tests, which moves only when told to.
#[pyclass(frozen, weakref, module = "tripword")]
pub struct ManualClock(pub tripword::ManualClock);

#[pymethods]
impl ManualClock {
    #[new]
    #[pyo3(signature = (*, seed=0))]
    fn new(seed: u64) -> Self {
        Self(tripword::ManualClock::with_seed(seed))
    }

    /// Moves time forward.
    #[pyo3(signature = (by, /))]
    fn advance(&self, by: &Object<'_>) -> PyResult<()> {
        span("advance", by).map(|by| self.0.advance(by))
    }

    #[getter]
    fn elapsed(&self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    #[getter]
    fn wall_time(&self) -> SystemTime {
        self.0.wall_time()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        REDUCE.get(this.py())?.call1((this, (), PyDict::new(this.py())))
    }

    fn __repr__(&self) -> String {
        format!("<ManualClock at {:?}>", self.0.elapsed())
    }
}
