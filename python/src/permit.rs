//! `Permit`.

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;
use tripword::raw::Ticket;

use crate::blocks::{Held, held_methods};
use crate::breaker::Breaker;
use crate::convert::{self, Named};
use crate::cpython::{Flow, Latch, Lean, Object, pool};
use crate::interruption;

/// An admitted call. The first report ends it; dropping it without one abandons it.
#[pyclass(frozen, module = "tripword")]
pub struct Permit {
    #[pyo3(get)]
    breaker: Py<Breaker>,
    ticket: Ticket,
    ended: Latch,
}

impl Permit {
    #[inline(always)]
    pub fn new<'py>(breaker: &Bound<'py, Breaker>, ticket: Ticket) -> Flow<'py, Bound<'py, Self>> {
        let permit = Self { breaker: breaker.clone().unbind(), ticket, ended: Latch::default() };
        let permit = permit.create(breaker.py())?;
        interruption::check(breaker.py()).map(|()| permit)
    }

    /// Takes over the call of a permit that nobody else has seen.
    pub fn redeem<'py>(permit: &Object<'py>) -> Flow<'py, Ticket> {
        let this = permit.cast::<Self>().map_err(PyErr::from)?.get();
        assert!(this.ended.close(permit.py()));
        Ok(this.ticket)
    }

    #[inline(always)]
    pub fn end<'py>(
        &self,
        py: Python<'py>,
        outcome: impl FnOnce(&Breaker) -> Outcome,
    ) -> Flow<'py, ()> {
        let breaker = self.breaker.get();
        if self.ended.close(py) {
            breaker.finish(py, self.ticket, outcome(breaker))
        } else {
            Ok(())
        }
    }

    fn report(
        &self,
        py: Python<'_>,
        outcome: Outcome,
        retry_after: Option<&Object<'_>>,
    ) -> PyResult<()> {
        let wait = retry_after.map(convert::retry_after).transpose()?.flatten();
        Ok(self.end(py, |_| outcome.with_retry_after(wait))?)
    }
}

impl Held for Permit {
    #[inline(always)]
    fn leave<'py>(&self, error: &Object<'py>) -> Flow<'py, ()> {
        self.end(error.py(), |breaker| match error.is_none() {
            true => Outcome::Success,
            false => breaker.outcome_of_error(error),
        })
    }
}

/// Ends the call of `permit`, which returned `value`.
#[pyfunction]
pub fn settle(permit: &Permit, value: &Object<'_>) -> PyResult<()> {
    Ok(permit.end(value.py(), |breaker| breaker.outcome_of_value(value))?)
}

held_methods! {
    impl Permit {
        /// The dependency answered.
        fn success(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.end(py, |_| Outcome::Success)?)
        }

        /// The dependency timed out, could not be reached, or failed.
        #[pyo3(signature = (retry_after=None))]
        fn failure(&self, py: Python<'_>, retry_after: Option<&Object<'_>>) -> PyResult<()> {
            self.report(py, Outcome::Failure, retry_after)
        }

        /// The call says nothing about the dependency.
        fn ignore(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.end(py, |_| Outcome::Ignored)?)
        }

        /// The call was given up without a verdict.
        fn abandon(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.end(py, |_| Outcome::Abandoned)?)
        }

        /// Ends the call with `outcome`.
        #[pyo3(signature = (outcome, retry_after=None))]
        fn record(&self, outcome: &Object<'_>, retry_after: Option<&Object<'_>>) -> PyResult<()> {
            self.report(outcome.py(), Outcome::parse("outcome", outcome)?, retry_after)
        }

        #[getter]
        fn name(&self) -> &Py<PyString> {
            &self.breaker.get().name
        }

        #[getter]
        fn is_probe(&self) -> bool {
            self.ticket.is_probe()
        }

        #[getter]
        pub fn time_left(&self) -> Option<f64> {
            self.breaker.get().raw().time_left(self.ticket).map(|left| left.as_secs_f64())
        }

        fn __repr__(&self, py: Python<'_>) -> String {
            let role = if self.ticket.is_probe() { "probe" } else { "call" };
            let stage = if self.ended.is_closed() { "ended" } else { "in flight" };
            format!("<Permit of {:?}: {role} {stage}>", self.name().bind(py))
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            visit.call(&self.breaker)
        }
    }
}

impl Lean for Permit {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        if self.ended.close(py) {
            self.breaker.get().raw().finish(self.ticket, &Outcome::Abandoned.into());
            interruption::dismiss();
        }
        self.breaker.drop_ref(py);
    }
}
