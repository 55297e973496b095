//! Values on their way in and out.

use std::time::{Duration, SystemTime};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDelta, PyDict, PyFloat, PyInt, PyString};
use tripword::{
    Attempt, Cause, Outcome, PolicySource, Priority, Reason, Resource, Scope, SettingError,
    Settings, State, Value,
};

use crate::cpython::{Object, call, intern, none};
use crate::errors::OrRaise;
use crate::package::{ENUMS, UNTYPED};

/// An enum of the core that is a `str` enum in Python.
pub trait Named: Copy + PartialEq + 'static {
    const CLASS: &str;
    const ALL: &[Self];

    fn name(self) -> &'static str;

    fn members() -> &'static PyOnceLock<Vec<Py<PyAny>>>;

    #[inline(always)]
    fn member(self, py: Python<'_>) -> PyResult<Object<'_>> {
        let members = Self::members().get(py).map_or_else(|| Self::import_members(py), Ok)?;
        let at = Self::ALL.iter().position(|each| *each == self).expect("every variant is listed");
        Ok(members[at].bind(py).clone())
    }

    #[cold]
    fn import_members(py: Python<'_>) -> PyResult<&'static Vec<Py<PyAny>>> {
        let class = ENUMS.get(py)?.getattr(Self::CLASS)?;
        let find = |each: &Self| call(&class, [&PyString::new(py, each.name())]).map(Py::from);
        let _ = Self::members().set(py, Self::ALL.iter().map(find).collect::<Result<_, _>>()?);
        Ok(Self::members().get(py).expect("they have just been set"))
    }

    /// Reads a member or its name. `key` names it in the error.
    #[inline]
    fn parse(key: &str, given: &Object<'_>) -> PyResult<Self> {
        let members = Self::members().get(given.py());
        match members.and_then(|members| members.iter().position(|member| member.is(given))) {
            Some(at) => Ok(Self::ALL[at]),
            None => Self::parse_name(key, given),
        }
    }

    #[inline(never)]
    fn parse_name(key: &str, given: &Object<'_>) -> PyResult<Self> {
        // So that a member is known by its identity next time.
        Self::ALL[0].member(given.py())?;
        let text = given.cast::<PyString>().ok().map(|text| text.to_str()).transpose()?;
        Self::ALL.iter().copied().find(|each| Some(each.name()) == text).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|each| each.name()).collect();
            let message = format!("{key} = {given:?} is not allowed: expected one of {names:?}");
            match text {
                Some(_) => PyValueError::new_err(message),
                None => PyTypeError::new_err(message),
            }
        })
    }
}

macro_rules! named {
    ($($class:ident),+) => {$(named!($class, $class::ALL, $class::as_str);)+};
    ($class:ident, $all:expr, $name:expr) => {
        impl Named for $class {
            const CLASS: &str = stringify!($class);
            const ALL: &[Self] = $all;

            #[inline]
            fn name(self) -> &'static str {
                $name(self)
            }

            #[inline]
            fn members() -> &'static PyOnceLock<Vec<Py<PyAny>>> {
                static MEMBERS: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
                &MEMBERS
            }
        }
    };
}

named!(Cause, PolicySource, Priority, Reason, Resource, Scope, State);
named!(
    Outcome,
    &[Self::Success, Self::Failure, Self::Throttled(None), Self::Ignored, Self::Abandoned],
    |of| match of {
        Outcome::Success => "success",
        Outcome::Throttled(_) => "throttled",
        Outcome::Ignored => "ignored",
        Outcome::Abandoned => "abandoned",
        _ => "failure",
    }
);

pub fn wrong_type(key: &str, given: &Object<'_>, expected: &str) -> PyErr {
    let class = given.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{key} must be {expected}, not {class}"))
}

pub fn value(key: &str, given: &Object<'_>) -> PyResult<Value> {
    let py = given.py();
    Ok(if given.is_none() {
        Value::Off
    } else if let Ok(on) = given.cast::<PyBool>() {
        Value::Bool(on.is_true())
    } else if let Ok(number) = given.cast::<PyFloat>() {
        Value::Float(number.value())
    } else if let Ok(text) = given.cast::<PyString>() {
        let is_untyped = given.get_type().is(UNTYPED.get(py)?);
        (if is_untyped { Value::Untyped } else { Value::Text })(text.to_str()?.to_owned())
    } else if given.is_instance_of::<PyInt>() || given.hasattr(intern!(py, "__index__"))? {
        given.extract().map_or_else(|_| Value::Untyped(given.to_string()), Value::Integer)
    } else if given.is_instance_of::<PyDelta>() {
        match given.extract() {
            Ok(duration) => Value::Duration(duration),
            Err(_) => Value::Float(given.call_method0("total_seconds")?.extract()?),
        }
    } else if given.hasattr(intern!(py, "__fspath__"))? {
        Value::Text(given.call_method0(intern!(py, "__fspath__"))?.extract()?)
    } else {
        return Err(wrong_type(key, given, "a number, a string, a timedelta or None"));
    })
}

/// Hands a setting to `set`. An unknown key is reported before a strange value.
pub fn set_key(
    key: &str,
    given: &Object<'_>,
    mut set: impl FnMut(&str, Value) -> Result<(), SettingError>,
) -> PyResult<()> {
    match value(key, given) {
        Ok(value) => set(key, value).or_raise(given.py()),
        Err(error) => set(key, Value::Off).or_raise(given.py()).and(Err(error)),
    }
}

pub fn settings(keys: Option<&Bound<'_, PyDict>>) -> PyResult<Settings> {
    let mut settings = Settings::new();
    for (key, given) in keys.into_iter().flatten() {
        set_key(key.extract()?, &given, |key, value| settings.set(key, value))?;
    }
    Ok(settings)
}

/// Keys with their values, as the constructors take them.
pub fn entries<'py>(
    py: Python<'py>,
    entries: impl Iterator<Item = (&'static str, Value)>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (key, value) in entries {
        match value {
            Value::Bool(on) => dict.set_item(key, on),
            Value::Integer(count) => dict.set_item(key, count),
            Value::Float(number) => dict.set_item(key, number),
            Value::Duration(duration) => dict.set_item(key, duration.as_secs_f64()),
            Value::Text(text) | Value::Untyped(text) => dict.set_item(key, text),
            _ => dict.set_item(key, none(py)),
        }?;
    }
    Ok(dict)
}

/// A length of time that, unlike a setting, may be zero or very long.
pub fn span(key: &str, given: &Object<'_>) -> PyResult<Duration> {
    match value(key, given)? {
        Value::Duration(duration) => Ok(duration),
        Value::Integer(seconds @ 0..) => Ok(Duration::from_secs(seconds.cast_unsigned())),
        Value::Float(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        other => other.duration(key).or_raise(given.py()),
    }
}

/// A dependency's Retry-After: a duration, or the header's text.
pub fn retry_after(given: &Object<'_>) -> PyResult<Option<Duration>> {
    match value("retry_after", given)? {
        Value::Off => Ok(None),
        Value::Text(text) => Ok(tripword::parse_retry_after(&text, SystemTime::now())
            .or_else(|| Value::Text(text).duration("retry_after").ok())),
        // A time that has passed already.
        Value::Integer(..0) | Value::Float(..0.0) => Ok(None),
        _ => span("retry_after", given).map(Some),
    }
}

#[inline(always)]
pub fn priority(given: Option<&Object<'_>>) -> PyResult<Priority> {
    let Some(given) = given else { return Ok(Priority::Default) };
    Priority::parse("priority", given)
}

#[inline(always)]
pub fn attempt(
    given_priority: Option<&Object<'_>>,
    retry: bool,
    timeout: Option<&Object<'_>>,
) -> PyResult<Attempt> {
    let attempt = Attempt::new().priority(priority(given_priority)?).retry(retry);
    let Some(timeout) = timeout else { return Ok(attempt) };
    Ok(attempt.timeout(span("timeout", timeout)?))
}

/// The outcome of an HTTP status.
#[pyfunction]
#[pyo3(signature = (status, /))]
pub fn outcome_of_http_status(py: Python<'_>, status: u16) -> PyResult<Object<'_>> {
    Outcome::of_http_status(status).member(py)
}

/// The seconds that a Retry-After header asks for, or None if it is absent or unreadable.
#[pyfunction]
#[pyo3(signature = (header, now=None))]
pub fn parse_retry_after(header: Option<&str>, now: Option<SystemTime>) -> Option<f64> {
    let wait = tripword::parse_retry_after(header?, now.unwrap_or_else(SystemTime::now))?;
    Some(wait.as_secs_f64())
}
