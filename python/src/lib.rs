//! `tripword._native`: the core, translated for Python. `_native.pyi` documents it.

mod blocks;
mod breaker;
mod clients;
mod clock;
mod convert;
mod cpython;
mod deferral;
mod environment;
mod errors;
mod events;
mod guard;
mod hooks;
mod http;
mod interruption;
mod limits;
mod listeners;
mod metrics;
mod nesting;
mod options;
mod package;
mod permit;
mod pool;
mod registry;
mod reports;
mod tasks;
mod verdict;
mod waiting;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::breaker::Breaker;
    #[pymodule_export]
    use crate::clients::{Admitter, Command};
    #[pymodule_export]
    use crate::clock::ManualClock;
    #[pymodule_export]
    use crate::convert::{outcome_of_http_status, parse_retry_after};
    use crate::cpython::Lean;
    #[pymodule_export]
    use crate::cpython::class_has;
    #[pymodule_export]
    use crate::deferral::Deferral;
    #[pymodule_export]
    use crate::errors::describe_rejection;
    #[pymodule_export]
    use crate::events::{open_mailbox, replace_mailbox, run_mail};
    #[pymodule_export]
    use crate::guard::{PoolCall, Rest, guard, kind_of};
    #[pymodule_export]
    use crate::http::{Gate, origin, respond};
    #[pymodule_export]
    use crate::limits::{Limits, Slot};
    #[pymodule_export]
    use crate::metrics::{MetricFamily, collect_metrics, prometheus_text};
    #[pymodule_export]
    use crate::options::on_creation;
    #[pymodule_export]
    use crate::permit::{Permit, settle, settle_error};
    #[pymodule_export]
    use crate::pool::{Endpoint, Pool};
    #[pymodule_export]
    use crate::registry::Registry;
    #[pymodule_export]
    use crate::reports::{Snapshot, Transition, Usage};
    #[pymodule_export]
    use crate::tasks::{asyncio_task, running_loop};
    #[pymodule_export]
    use crate::waiting::{Acquiring, Wait};
    #[pymodule_export]
    use crate::{flush_all, run_command};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("PROMETHEUS_CONTENT_TYPE", tripword::metrics::PROMETHEUS_CONTENT_TYPE)?;
        module.add("retrying", crate::breaker::retrying(py)?)?;
        crate::events::bridge_logging();
        crate::cpython::thread::follow_forks();
        crate::cpython::install_shortcuts(py)?;
        crate::hooks::Hooks::install(py);
        crate::breaker::install(py)?;
        crate::pool::install(py)?;
        Permit::install(py);
        Permit::install_blocks(py)?;
        crate::limits::install(py)?;
        crate::waiting::install(py)?;
        crate::clients::install(py)?;
        crate::http::install(py);
        crate::guard::install(py)?;
        crate::package::load_on_first_use();
        Ok(())
    }
}

/// Writes what this process's fleet breakers have not written yet.
#[pyfunction]
fn flush_all(py: Python<'_>) -> PyResult<()> {
    let flushed = py.detach(tripword::fleet::flush_all);
    flushed.map_err(|error| errors::instance(py, &package::SCOPE_ERROR, (error.to_string(),)))
}

/// Runs the `tripword` command, and returns its exit status.
#[cfg(feature = "command")]
#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tripword_cli::run(args))
}

#[cfg(not(feature = "command"))]
#[pyfunction]
fn run_command(args: Vec<std::ffi::OsString>) -> PyResult<u8> {
    drop(args);
    Err(pyo3::exceptions::PyRuntimeError::new_err("this build of tripword lacks the command"))
}
