//! What is read from a breaker or its limits: `Snapshot`, `Transition` and `Usage`.

use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use tripword::{Reason, State};

use crate::convert::Named;
use crate::cpython::{Exclusive, Object};

/// A class whose `numbers` and `enums` are those of the core's struct, and are shown by its `repr`.
macro_rules! report {
    (
        $class:ident;
        first: [$($first:literal),*];
        enums: [$($member:ident),*];
        numbers: [$($number:ident: $type:ty),*];
        seconds: [$($seconds:ident),*];
        labels: [$($label:ident),*];
        $($own:tt)*
    ) => {
        impl PartialEq for $class {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        #[pymethods]
        #[allow(clippy::new_ret_no_self, clippy::wrong_self_convention, reason = "a field is `new`")]
        impl $class {
            $(#[getter]
            fn $member<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
                self.0.$member.member(py)
            })*

            $(#[getter]
            fn $number(&self) -> $type {
                self.0.$number
            })*

            $(#[getter]
            fn $seconds(&self) -> Option<f64> {
                self.0.$seconds.map(|duration| duration.as_secs_f64())
            })*

            $(#[getter]
            fn $label(&self) -> Option<&str> {
                self.0.$label.map(|label| label.as_str())
            })*

            fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
                let mut fields = Vec::new();
                $(fields.push(format!("{}={:?}", $first, this.getattr($first)?));)*
                $(fields.push(format!("{}='{}'", stringify!($member), this.get().0.$member));)*
                for name in [$(stringify!($number),)* $(stringify!($seconds),)* $(stringify!($label),)*] {
                    fields.push(format!("{name}={:?}", this.getattr(name)?));
                }
                Ok(format!("{}({})", stringify!($class), fields.join(", ")))
            }

            $($own)*
        }
    };
}

/// A breaker's state and tallies, read at one time.
#[pyclass(frozen, eq, module = "tripword")]
pub struct Snapshot(pub tripword::Snapshot);

report! {
    Snapshot;
    first: ["name"];
    enums: [state, scope, policy_source];
    numbers: [
        consecutive_failures: u32, admitted: u64, rejected: u64, let_through: u64, successes: u64,
        failures: u64, ignored: u64, abandoned: u64, failed_rounds: u8, probes_in_flight: u8,
        probes_succeeded: u8, window_calls: u64, window_failures: u64, store_errors: u64,
        streak_threshold: Option<u32>, learned_limit: Option<f64>, learned_rate: Option<f64>,
        store_outage: bool, isolated: bool
    ];
    seconds: [time_left, snapshot_age];
    labels: [last_failure];

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Calls rejected for `reason`.
    fn rejected_for(&self, reason: &Object<'_>) -> PyResult<u64> {
        Ok(self.0.rejected_for(Reason::parse("reason", reason)?))
    }

    /// Events from `old` to `new` that this process has fired.
    fn transitions(&self, old: &Object<'_>, new: &Object<'_>) -> PyResult<u64> {
        Ok(self.0.transitions(State::parse("old", old)?, State::parse("new", new)?))
    }
}

/// One change of state. Its `str` is the line that is logged.
#[pyclass(frozen, eq, module = "tripword")]
pub struct Transition(tripword::Transition, Exclusive<Option<Py<PyAny>>>);

impl Transition {
    pub fn of(core: tripword::Transition, error: Option<Py<PyAny>>) -> Self {
        Self(core, Exclusive::new(error))
    }
}

report! {
    Transition;
    first: ["name"];
    enums: [old, new, cause];
    numbers: [at: SystemTime, failed_rounds: u8];
    seconds: [];
    labels: [label];

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn peer(&self) -> Option<&str> {
        self.0.peer.as_deref()
    }

    #[getter]
    fn error(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.1.briefly(py, |error| error.as_ref().map(|error| error.clone_ref(py)))
    }

    fn _forget_error(&self, py: Python<'_>) {
        drop(self.1.briefly(py, Option::take));
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.1.traverse(&visit, |error| visit.call(error))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

/// How much of one resource is used, at one priority.
#[pyclass(frozen, eq, module = "tripword")]
pub struct Usage(pub tripword::Usage);

report! {
    Usage;
    first: [];
    enums: [];
    numbers: [in_use: u64, limit: Option<u64>, remaining: Option<u64>, peak: u64, overflows: u64];
    seconds: [];
    labels: [];
}
