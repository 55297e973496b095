//! The user's own code: classifiers and listeners.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{
    PyBaseException, PyException, PyGeneratorExit, PyKeyboardInterrupt, PySystemExit,
};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple, PyType, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;

use crate::convert::{self, Named, wrong_type};
use crate::cpython::{Flow, Object, Raised, attached, call};
use crate::events::{self, contained};
use crate::guard::Kind;
use crate::package::REJECTED;
use crate::reports::Transition;

/// Picks out exceptions.
enum Matcher {
    Classes(Py<PyAny>),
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
            _ => Err(pyo3::exceptions::PyTypeError::new_err(format!(
                "{key} must be {EXPECTED}: {class:?} is no exception class"
            ))),
        };
        let classes = classes.into_iter().map(check).collect::<PyResult<Vec<_>>>()?;
        Ok(Self::Classes(PyTuple::new(py, classes)?.into_any().unbind()))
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

/// Checks that calling `given` runs it, as nothing here could await it.
fn function(key: &str, given: &Object<'_>, expected: &str) -> PyResult<Py<PyAny>> {
    if !given.is_callable() {
        return Err(wrong_type(key, given, expected));
    }
    if Kind::of(given)? != Kind::Plain {
        let message = format!("{key} must be a plain function, not async or a generator");
        return Err(pyo3::exceptions::PyTypeError::new_err(message));
    }
    Ok(given.clone().unbind())
}

/// What a breaker, or a registry with all its breakers, was given.
#[pyclass(frozen, weakref, module = "tripword._native")]
#[derive(Default)]
pub struct Hooks {
    fail_on: Option<Matcher>,
    succeed_on: Option<Matcher>,
    ignore: Option<Matcher>,
    classify: Option<Py<PyAny>>,
    retry_after: Option<Py<PyAny>>,
    /// Kept here and not in the core, so that the collector sees a cycle through one.
    listeners: OnceLock<Py<PyList>>,
}

#[pymethods]
impl Hooks {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for matcher in [&self.fail_on, &self.succeed_on, &self.ignore].into_iter().flatten() {
            let (Matcher::Classes(object) | Matcher::Predicate(object)) = matcher;
            visit.call(object)?;
        }
        visit.call(&self.classify)?;
        visit.call(&self.retry_after)?;
        visit.call(self.listeners.get())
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
            "retry_after" => self.retry_after = hook()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn listeners<'py>(&self, py: Python<'py>) -> &Bound<'py, PyList> {
        if self.listeners.get().is_none() {
            let _ = self.listeners.set(PyList::empty(py).unbind());
        }
        self.listeners.get().expect("it has just been set").bind(py)
    }

    /// Whether a return value can be anything but a success.
    pub fn classifies(&self) -> bool {
        self.classify.is_some()
    }

    /// The outcome of a call to the breaker `name` that returned `value`.
    #[inline]
    pub fn of_value(&self, name: &str, value: &Object<'_>) -> Outcome {
        let Some(classify) = &self.classify else { return Outcome::Success };
        let outcome = call(classify.bind(value.py()), [value])
            .and_then(|outcome| Ok(Outcome::parse("the result of classify", &outcome)?));
        self.hinted(name, contained("classify", name, outcome), value)
    }

    /// The outcome of a call to the breaker `name` that raised `error`.
    pub fn of_error(&self, name: &str, error: &Object<'_>) -> Outcome {
        let outcome = contained("fail_on, succeed_on or ignore", name, self.sort(error));
        self.hinted(name, outcome, error)
    }

    fn sort<'py>(&self, error: &Object<'py>) -> Flow<'py, Outcome> {
        let py = error.py();
        let ordinary = error.is_instance_of::<PyException>();
        let says_nothing = if ordinary {
            Raised::matches(error, REJECTED.get(py)?)
        } else {
            error.is_instance_of::<PyKeyboardInterrupt>()
                || error.is_instance_of::<PySystemExit>()
                || error.is_instance_of::<PyGeneratorExit>()
        };
        let picks = |matcher: &Option<Matcher>, otherwise| match matcher {
            Some(matcher) => matcher.matches(error, ordinary),
            None => Ok(otherwise),
        };
        Ok(if says_nothing || picks(&self.ignore, false)? {
            Outcome::Ignored
        } else if picks(&self.succeed_on, false)? {
            Outcome::Success
        } else if picks(&self.fail_on, ordinary)? {
            Outcome::Failure
        } else if ordinary {
            Outcome::Ignored
        } else {
            Outcome::Abandoned
        })
    }

    /// Adds a failure's Retry-After. A classifier that broke is our own fault, and so ignored.
    #[inline]
    fn hinted(&self, name: &str, outcome: Option<Outcome>, result: &Object<'_>) -> Outcome {
        let (Some(Outcome::Failure), Some(retry_after)) = (outcome, &self.retry_after) else {
            return outcome.unwrap_or(Outcome::Ignored);
        };
        let wait = call(retry_after.bind(result.py()), [result])
            .and_then(|wait| Ok(attached(wait.py(), |_| convert::retry_after(&wait))?));
        Outcome::Failure.with_retry_after(contained("retry_after", name, wait).flatten())
    }
}

/// How the core finds a Python listener.
pub enum Listener {
    /// In the `listeners` of some [`Hooks`], for as long as they live.
    Kept(Py<PyWeakrefReference>, usize),
    /// Here. It is for one key of a registry, and goes when that key is evicted.
    Owned(Py<PyAny>),
}

impl Listener {
    pub fn owned(listener: &Object<'_>) -> PyResult<Self> {
        function("a listener", listener, "a function").map(Self::Owned)
    }

    pub fn kept(hooks: &Bound<'_, Hooks>, listener: &Object<'_>) -> PyResult<Self> {
        let listener = function("a listener", listener, "a function")?;
        let listeners = hooks.get().listeners(hooks.py());
        let at = pyo3::sync::critical_section::with_critical_section(listeners, || {
            listeners.append(listener).map(|()| listeners.len() - 1)
        })?;
        Ok(Self::Kept(PyWeakrefReference::new(hooks)?.unbind(), at))
    }

    /// The listener as the core takes it.
    pub fn into_callback(self) -> impl Fn(&tripword::Transition) + Send + Sync + 'static {
        let listener = Arc::new(self);
        move |transition| {
            let (listener, transition) = (listener.clone(), transition.clone());
            events::deliver(move |py| {
                contained("a listener", transition.name(), listener.notify(py, &transition));
            });
        }
    }

    fn notify<'py>(&self, py: Python<'py>, transition: &tripword::Transition) -> Flow<'py, ()> {
        let listener = match self {
            Self::Owned(listener) => listener.bind(py).clone(),
            Self::Kept(hooks, at) => match hooks.bind(py).upgrade_as::<Hooks>()? {
                Some(hooks) => hooks.get().listeners(py).get_item(*at)?,
                None => return Ok(()),
            },
        };
        call(&listener, [Bound::new(py, Transition(transition.clone()))?.as_any()]).map(drop)
    }
}
