//! What the caller runs on. `_waiting.py` knows trio and greenlets.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::cpython::{Flow, Object, Raised, call, intern};
use crate::package::{MODULES, OTHER_TASK, RUNS_A_LOOP};

/// asyncio, and the loop of it that this thread runs.
fn asyncio_and_loop(py: Python<'_>) -> Flow<'_, Option<(Object<'_>, Object<'_>)>> {
    let modules = MODULES.get(py)?.cast::<PyDict>().map_err(PyErr::from)?;
    let Some(asyncio) = modules.get_item(intern!(py, "asyncio"))? else { return Ok(None) };
    let running = match asyncio.getattr(intern!(py, "_get_running_loop")).map_err(Raised::from) {
        // Another thread is still importing it.
        Err(error) if error.is::<PyAttributeError>() => return Ok(None),
        found => call(&found?, [])?,
    };
    Ok((!running.is_none()).then_some((asyncio, running)))
}

/// The loop of asyncio that this thread runs, if any.
#[pyfunction]
pub fn running_loop(py: Python<'_>) -> PyResult<Option<Object<'_>>> {
    Ok(asyncio_and_loop(py)?.map(|it| it.1))
}

/// The task of asyncio that this thread runs, if any.
#[pyfunction]
pub fn asyncio_task(py: Python<'_>) -> PyResult<Option<Object<'_>>> {
    let Some((asyncio, running)) = asyncio_and_loop(py)? else { return Ok(None) };
    let task = call(&asyncio.getattr(intern!(py, "current_task"))?, [&running])?;
    Ok((!task.is_none()).then_some(task))
}

/// Tells this thread's tasks and greenlets apart.
#[cold]
pub fn current_task(py: Python<'_>) -> u64 {
    try_current_task(py).map_err(Raised::set_aside).unwrap_or_default()
}

/// It fails at the limit of recursion.
pub fn try_current_task(py: Python<'_>) -> Flow<'_, u64> {
    let task = asyncio_task(py)?.map_or_else(|| OTHER_TASK.call(py, []), Ok)?;
    Ok(task.as_ptr().addr() as u64)
}

/// Whether a plain function may switch to another task. It asks again only after an import.
#[inline]
pub fn has_greenlets(py: Python<'_>) -> bool {
    const YES: usize = usize::MAX;
    static MODULES_SEEN: AtomicUsize = AtomicUsize::new(0);
    let Some(modules) = MODULES.get(py).ok().and_then(|it| it.cast::<PyDict>().ok()) else {
        return true;
    };
    let (seen, count) = (MODULES_SEEN.load(Relaxed), modules.len());
    if seen == YES || seen == count {
        return seen == YES;
    }
    let found = modules.contains("greenlet").unwrap_or(true);
    MODULES_SEEN.store(if found { YES } else { count }, Relaxed);
    found
}

/// Whether this thread must not wait for a slot or the pace, since its own tasks may hold the slots.
#[cold]
pub fn runs_a_loop(py: Python<'_>) -> Flow<'_, bool> {
    Ok(RUNS_A_LOOP.call(py, [])?.is_truthy()?)
}
