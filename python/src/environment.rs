//! Settings from environment variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tripword::raw::nearest;
use tripword::{Settings, Value};

use crate::package::UNTYPED;

const PREFIX: &str = "TRIPWORD_";

/// `options`, with `TRIPWORD_<KEY>` laid over them, and then `TRIPWORD_<NAME>_<KEY>`.
///
/// `more_keys` are those that the constructor reads itself.
pub fn over<'py>(
    py: Python<'py>,
    options: Option<Bound<'py, PyDict>>,
    name: Option<&str>,
    more_keys: &[&'static str],
) -> PyResult<Bound<'py, PyDict>> {
    let options = options.unwrap_or_else(|| PyDict::new(py));
    let environment = py.import("os")?.getattr("environ")?.call_method0("copy")?;
    let keys: Vec<_> = Settings::keys().chain(more_keys.iter().copied()).collect();
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
    let own_prefix = name.map(|name| name.chars().map(plain).chain(['_']).collect::<String>());
    let mut found = Vec::new();
    for (variable, text) in environment.extract::<BTreeMap<OsString, OsString>>()? {
        let Some(variable) = variable.to_str() else { continue };
        let Some(rest) = variable.strip_prefix(PREFIX).map(str::to_ascii_lowercase) else {
            continue;
        };
        let own = own_prefix.as_ref().and_then(|prefix| rest.strip_prefix(prefix));
        let (is_own, key) = match own {
            _ if keys.contains(&&*rest) => (false, &*rest),
            Some(key) if keys.contains(&key) => (true, key),
            // Another breaker's.
            _ if keys.iter().any(|key| rest.ends_with(&format!("_{key}"))) => continue,
            // A misspelt key, which the core refuses.
            Some(key) => (true, key),
            None if nearest(&rest, keys.iter().copied()).is_some() => (false, &*rest),
            None => continue,
        };
        let refuse =
            |why: &dyn std::fmt::Display| PyValueError::new_err(format!("{variable}: {why}"));
        let text = text.to_str().ok_or_else(|| refuse(&"the value is not UTF-8"))?.trim();
        if text.is_empty() {
            continue;
        }
        if !more_keys.contains(&key) {
            Settings::new().set(key, Value::Untyped(text.into())).map_err(|why| refuse(&why))?;
        }
        found.push((is_own, key.to_owned(), text.to_owned()));
    }
    found.sort();
    for (_, key, text) in found {
        options.set_item(key, UNTYPED.get(py)?.call1((text,))?)?;
    }
    Ok(options)
}
