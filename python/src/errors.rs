//! The core's errors and rejections, as exceptions.

use std::time::{Duration, SystemTime};

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use tripword::raw::Refusal;
use tripword::{
    BuildError, Label, Reason, RegistryError, Rejection, Resource, ScopeError, SettingError,
    SettingErrorKind,
};

use crate::convert::Named;
use crate::cpython::{Flow, Object, Raised, thread};
use crate::package::{CONFIG_ERROR, Import, REGISTRY_FULL, REJECTED, SCOPE_ERROR};

/// A new `Rejected`. Its fields stay in `args` until they are read.
#[inline(never)]
pub fn rejected<'py>(
    name: &Bound<'py, PyString>,
    refusal: Refusal,
    label: Option<Bound<'py, PyString>>,
) -> Raised<'py> {
    let py = name.py();
    let make = || -> Flow<'py, Raised<'py>> {
        let since_epoch =
            refusal.not_before().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        let fields = (
            name,
            refusal.reason().member(py)?,
            refusal.retry_after().as_ref().map(Duration::as_secs_f64),
            since_epoch.as_ref().map(Duration::as_secs_f64),
            refusal.resource().map(|resource| resource.member(py)).transpose()?,
            label,
        );
        Ok(Raised::blank(REJECTED.get(py)?, &fields.into_pyobject(py)?))
    };
    make().unwrap_or_else(|error| error)
}

/// Whether a call that never started was rejected, and not interrupted while it waited.
pub fn is_rejection(error: &Raised<'_>) -> bool {
    REJECTED.get(error.value().py()).is_ok_and(|class| Raised::matches(error.value(), class))
}

/// Has a rejection's message say why its caller did not wait.
#[cold]
pub fn on_a_loop(error: Raised<'_>) -> Raised<'_> {
    match is_rejection(&error).then(|| error.value().setattr("_on_a_loop", true)) {
        Some(Err(other)) => other.into(),
        _ => error,
    }
}

/// The core's form of a `Rejected`.
pub fn rejection(error: &Object<'_>) -> PyResult<Rejection> {
    thread::adopt(error.py());
    if !error.is_instance(REJECTED.get(error.py())?)? {
        return Err(crate::convert::wrong_type("rejection", error, "a Rejected"));
    }
    let resource: Option<Object<'_>> = error.getattr("resource")?.extract()?;
    let retry_after: Option<f64> = error.getattr("retry_after")?.extract()?;
    let not_before: Option<SystemTime> = error.getattr("not_before")?.extract()?;
    // To the nearest millisecond, which is what it was before it became a float.
    let retry_after = retry_after.map(|wait| Duration::from_millis((wait * 1e3).round() as u64));
    let hint = match (retry_after, not_before) {
        (Some(wait), None) => SystemTime::now().checked_add(wait).map(|at| (wait, at)),
        (None, Some(at)) => Some((at.duration_since(SystemTime::now()).unwrap_or_default(), at)),
        (wait, at) => wait.zip(at),
    };
    let label = error.getattr("label")?.extract::<Option<String>>()?;
    let unlabelled = Rejection::from_parts(
        error.getattr("name")?.extract()?,
        Reason::parse("reason", &error.getattr("reason")?)?,
        resource.map(|resource| Resource::parse("resource", &resource)).transpose()?,
        hint,
    );
    let refusal = unlabelled.refusal().with_label(label.as_deref().and_then(Label::new));
    Ok(refusal.named(unlabelled.name()))
}

/// The message of a `Rejected`.
#[pyfunction]
pub fn describe_rejection(error: &Object<'_>) -> PyResult<String> {
    Ok(rejection(error)?.to_string())
}

/// An instance of one of the package's exceptions.
pub fn instance<'py>(
    py: Python<'py>,
    class: &Import,
    args: impl pyo3::call::PyCallArgs<'py>,
) -> PyErr {
    let made = class.get(py).map_err(PyErr::from).and_then(|class| class.call1(args));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub trait ToException {
    fn exception(self, py: Python<'_>) -> PyErr;
}

impl ToException for SettingError {
    fn exception(self, py: Python<'_>) -> PyErr {
        match self.kind() {
            SettingErrorKind::Store => instance(py, &SCOPE_ERROR, (self.to_string(),)),
            SettingErrorKind::UnknownKey | SettingErrorKind::WrongType => {
                PyTypeError::new_err(self.to_string())
            }
            _ => PyValueError::new_err(self.to_string()),
        }
    }
}

impl ToException for ScopeError {
    fn exception(self, py: Python<'_>) -> PyErr {
        instance(py, &SCOPE_ERROR, (self.to_string(),))
    }
}

impl ToException for BuildError {
    fn exception(self, py: Python<'_>) -> PyErr {
        RegistryError::from(self).exception(py)
    }
}

impl ToException for RegistryError {
    fn exception(self, py: Python<'_>) -> PyErr {
        match self {
            Self::Setting(error) => error.exception(py),
            Self::Scope(error) => error.exception(py),
            Self::Config(error) => {
                let place =
                    (error.to_string(), error.file().as_os_str(), error.line(), error.key());
                instance(py, &CONFIG_ERROR, place)
            }
            Self::Rejected(why) => {
                let label = why.label().map(|label| PyString::new(py, label.as_str()));
                rejected(&PyString::new(py, why.name()), why.refusal(), label).into()
            }
            Self::Full { .. } => instance(py, &REGISTRY_FULL, (self.to_string(),)),
            other => PyRuntimeError::new_err(other.to_string()),
        }
    }
}

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T, E: ToException> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| error.exception(py))
    }
}
