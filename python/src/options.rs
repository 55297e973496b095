//! What the constructors of `Breaker` and `Registry` share.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use tripword::Settings;

use crate::clock::ManualClock;
use crate::convert::{set_key, wrong_type};
use crate::cpython::{Object, call};
use crate::hooks::Hooks;
use crate::limits::Limits;
use crate::package;

#[derive(Default)]
pub struct Options {
    pub hooks: Hooks,
    pub settings: Settings,
    pub clock: Option<tripword::ManualClock>,
    pub limits: Option<tripword::Limits>,
}

impl Options {
    /// Reads `keywords`, but for those that `own` says it has taken.
    #[inline(always)]
    pub fn read<'py>(
        keywords: &Bound<'py, PyDict>,
        mut own: impl FnMut(&str, &Object<'py>) -> PyResult<bool>,
    ) -> PyResult<Self> {
        package::load(keywords.py())?;
        let (mut options, mut may_time_calls) = (Self::default(), false);
        for (key, given) in keywords {
            let key = key.extract()?;
            may_time_calls |=
                matches!(key, "slow_call" | "call_timeout" | "file") && !given.is_none();
            match key {
                "clock" | "limits" if given.is_none() => {}
                "clock" => {
                    let clock = given.cast::<ManualClock>();
                    let clock = clock.map_err(|_| wrong_type("clock", &given, "a ManualClock"))?;
                    options.clock = Some(clock.get().0.clone());
                }
                "limits" => {
                    let limits = given.cast::<Limits>();
                    let limits = limits.map_err(|_| wrong_type("limits", &given, "Limits"))?;
                    options.limits = Some(limits.get().core.clone());
                }
                key if own(key, &given)? || options.hooks.set(key, &given)? => {}
                key => set_key(key, &given, |key, value| options.settings.set(key, value))?,
            }
        }
        options.hooks.clock = options.clock.clone();
        options.hooks.check(keywords.py(), may_time_calls)?;
        Ok(options)
    }
}

static ON_CREATION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Has `track` called with each new breaker and registry. Only the first such function counts.
#[pyfunction]
pub fn on_creation(track: Object<'_>) {
    let _ = ON_CREATION.set(track.py(), track.unbind());
}

pub fn created<T>(made: Bound<'_, T>) -> PyResult<Py<T>> {
    if let Some(track) = ON_CREATION.get(made.py()) {
        call(track.bind(made.py()), [made.as_any()])?;
    }
    Ok(made.unbind())
}
