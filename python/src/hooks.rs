//! The user's own code, as a breaker or a registry was given it.

mod classify;

use std::sync::atomic::AtomicU64;

use pyo3::exceptions::{PyBaseException, PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use crate::convert::wrong_type;
use crate::cpython::{Flow, Lean, Object, Raised, attached, call, pool};
use crate::listeners::Listeners;
use crate::package::CHECK_HOOK;

/// Picks out exceptions.
enum Matcher {
    Classes(Py<PyTuple>),
    Predicate(Py<PyAny>),
}

impl Matcher {
    fn parse(key: &str, given: &Object<'_>) -> PyResult<Self> {
        const EXPECTED: &str = "an exception class, a tuple of them or a predicate";
        let py = given.py();
        let classes = match given.cast::<PyTuple>() {
            Ok(classes) => classes.iter().collect(),
            Err(_) if given.is_instance_of::<PyType>() => vec![given.clone()],
            Err(_) => return function(key, given, EXPECTED).map(Self::Predicate),
        };
        let check = |class: Object<'_>| match class.cast::<PyType>() {
            // Only a class that names it takes a cancellation for a verdict.
            Ok(all) if all.is(py.get_type::<PyBaseException>()) => {
                Ok(py.get_type::<PyException>().unbind())
            }
            Ok(class) if class.is_subclass_of::<PyBaseException>()? => Ok(class.clone().unbind()),
            _ => Err(PyTypeError::new_err(format!(
                "{key} must be {EXPECTED}: {class:?} is no exception class"
            ))),
        };
        let classes = classes.into_iter().map(check).collect::<PyResult<Vec<_>>>()?;
        Ok(Self::Classes(PyTuple::new(py, classes)?.unbind()))
    }

    fn matches<'py>(&self, error: &Object<'py>, ordinary: bool) -> Flow<'py, bool> {
        Ok(match self {
            Self::Classes(classes) => Raised::matches(error, classes.bind(error.py())),
            Self::Predicate(test) => {
                ordinary && call(test.bind(error.py()), [error])?.is_truthy()?
            }
        })
    }
}

fn function(key: &str, given: &Object<'_>, expected: &str) -> PyResult<Py<PyAny>> {
    if !given.is_callable() {
        return Err(wrong_type(key, given, expected));
    }
    CHECK_HOOK.call(given.py(), [&PyString::new(given.py(), key), given])?;
    Ok(given.clone().unbind())
}

#[pyclass(frozen, weakref, module = "tripword._native")]
#[derive(Default)]
pub struct Hooks {
    fail_on: Option<Matcher>,
    succeed_on: Option<Matcher>,
    ignore: Option<Matcher>,
    classify: Option<Py<PyAny>>,
    classify_error: Option<Py<PyAny>>,
    retry_after: Option<Py<PyAny>>,
    /// Whether any of those is named.
    has_any: bool,
    pub listeners: Listeners,
    pub clock: Option<tripword::ManualClock>,
    /// For each [`classify::Hook`], the second until which its errors are not logged again.
    quiet_until: [AtomicU64; 3],
}

#[pymethods]
impl Hooks {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for matcher in [&self.fail_on, &self.succeed_on, &self.ignore].into_iter().flatten() {
            match matcher {
                Matcher::Classes(classes) => visit.call(classes),
                Matcher::Predicate(test) => visit.call(test),
            }?;
        }
        visit.call(&self.classify)?;
        visit.call(&self.classify_error)?;
        visit.call(&self.retry_after)?;
        self.listeners.traverse(&visit)
    }
}

impl Lean for Hooks {
    pool!();

    fn dispose(self, py: Python<'_>) {
        if self.has_any || self.listeners.are_some() {
            attached(py, |_| drop(self));
        }
    }
}

impl Hooks {
    /// Takes a keyword argument, if it is one of its own.
    pub fn set(&mut self, key: &str, given: &Object<'_>) -> PyResult<bool> {
        let given = Some(given).filter(|given| !given.is_none());
        let matcher = || given.map(|it| Matcher::parse(key, it)).transpose();
        let hook = || given.map(|it| function(key, it, "a function")).transpose();
        match key {
            "fail_on" => self.fail_on = matcher()?,
            "succeed_on" => self.succeed_on = matcher()?,
            "ignore" => self.ignore = matcher()?,
            "classify" => self.classify = hook()?,
            "classify_error" => self.classify_error = hook()?,
            "retry_after" => self.retry_after = hook()?,
            _ => return Ok(false),
        }
        self.has_any |= given.is_some();
        Ok(true)
    }

    /// Whether a return value can be anything but a success.
    pub fn classifies(&self) -> bool {
        self.classify.is_some()
    }

    /// Refuses settings under which nothing that was meant to fail can.
    pub fn check(&self, py: Python<'_>, may_time_calls: bool) -> PyResult<()> {
        let is_excused = |class: Object<'_>| {
            [&self.ignore, &self.succeed_on].into_iter().flatten().any(|matcher| {
                matches!(matcher, Matcher::Classes(it) if Raised::matches(&class, it.bind(py)))
            })
        };
        let (none_can_fail, some_should) = match &self.fail_on {
            Some(Matcher::Classes(classes)) => {
                (classes.bind(py).iter().all(is_excused), !classes.bind(py).is_empty())
            }
            named => (is_excused(py.get_type::<PyException>().into_any()), named.is_some()),
        };
        if none_can_fail && (some_should || !(self.classifies() || may_time_calls)) {
            return Err(PyValueError::new_err(
                "no exception could ever count as a failure: ignore and succeed_on win over \
                 fail_on, and leave it nothing. To count only OSError, and the rest as successes, \
                 use succeed_on=lambda error: not isinstance(error, OSError)",
            ));
        }
        Ok(())
    }
}
