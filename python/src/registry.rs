//! `Registry`.

use std::path::{Path, PathBuf};
use std::task::Waker;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Progress, Ticket};
use tripword::{Attempt, RegistryError, Value};

use crate::breaker::{Breaker, in_context};
use crate::clients::Client;
use crate::convert::{self, wrong_type};
use crate::cpython::{Flow, Object, attached, thread};
use crate::errors::OrRaise;
use crate::hooks::Hooks;
use crate::limits::Limits;
use crate::listeners::Listener;
use crate::options::{self, Options};
use crate::package::REDUCE;
use crate::permit::Permit;
use crate::reports::Snapshot;
use crate::tasks::current_task;
use crate::waiting::{Acquiring, Begun, Request, Wait};
use crate::{environment, events, interruption};

/// One breaker per key, made on first use, in bounded memory.
#[pyclass(frozen, weakref, mapping, module = "tripword")]
pub struct Registry {
    pub core: tripword::Registry,
    pub hooks: Py<Hooks>,
    /// What another process would make it from.
    keywords: Py<PyDict>,
}

impl Drop for Registry {
    /// The user's finalizers come next.
    fn drop(&mut self) {
        Python::try_attach(thread::adopt);
    }
}

type Chosen = Result<(tripword::Breaker, Ticket), RegistryError>;

impl Registry {
    /// Starts to acquire a permit from the first of `keys` that gives one.
    pub fn begin<'py>(
        this: &Bound<'py, Self>,
        keys: Vec<String>,
        attempt: Attempt,
    ) -> Flow<'py, Begun<'py>> {
        let py = this.py();
        let mut choosing = this.get().core.begin_any(keys, in_context(py, attempt));
        let mut poll = move |py: Python<'_>, waker: &Waker| {
            events::after(py, || choosing.poll_as(waker, &|| current_task(py)))
        };
        if let Progress::Done(chosen) = poll(py, Waker::noop()) {
            return Ok(Begun::Done(Self::permit(this, chosen)?));
        }
        events::need_relay(py)?;
        let this = this.clone().unbind();
        let wait = Wait::polling(py, poll, move |py, chosen| Self::permit(this.bind(py), chosen));
        Ok(Begun::Waiting(wait?))
    }

    #[inline(always)]
    fn look_up<'py>(
        this: &Bound<'py, Self>,
        key: Bound<'py, PyString>,
        make: fn(&tripword::Registry, &str) -> Result<tripword::Breaker, tripword::RegistryError>,
        client: Option<&Bound<'py, Client>>,
    ) -> PyResult<Bound<'py, Breaker>> {
        let (py, text) = (key.py(), key.to_str()?);
        let core = match this.get().core.find(text) {
            Some(core) => core,
            None => {
                let made = events::after(py, || make(&this.get().core, text));
                interruption::check(py)?;
                made.or_raise(py)?
            }
        };
        Ok(Breaker::of_registry(core, key, this, client)?)
    }

    /// The breaker for a client that is about to call `key`. A full registry raises `Rejected`.
    #[inline]
    pub fn for_call<'py>(
        this: &Bound<'py, Self>,
        key: Bound<'py, PyString>,
        client: Option<&Bound<'py, Client>>,
    ) -> PyResult<Bound<'py, Breaker>> {
        Self::look_up(this, key, tripword::Registry::get_for_call, client)
    }

    fn permit<'py>(this: &Bound<'py, Self>, chosen: Chosen) -> Flow<'py> {
        let py = this.py();
        if chosen.is_err() {
            interruption::check(py)?;
        }
        let (core, ticket) = attached(py, |py| chosen.or_raise(py))?;
        let name = PyString::new(py, core.name());
        let breaker = Breaker::of_registry(core.clone(), name, this, None)
            .inspect_err(|_| core.raw().finish(ticket, &tripword::Outcome::Ignored.into()))?;
        Ok(Permit::new(&breaker, ticket)?.into_any())
    }
}

/// A config file may name limits of fleet scope.
fn relay_for_limits(py: Python<'_>, registry: &tripword::Registry) -> PyResult<()> {
    registry.breaker_limits().iter().try_for_each(|limits| events::relay_fleet(py, limits.scope()))
}

fn key_list(keys: &Object<'_>) -> PyResult<Vec<String>> {
    if keys.is_instance_of::<PyString>() {
        return Err(wrong_type("keys", keys, "several keys"));
    }
    thread::adopt(keys.py());
    keys.try_iter()?.map(|key| key?.extract()).collect()
}

#[pymethods]
impl Registry {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python<'_>, options: Option<Bound<'_, PyDict>>) -> PyResult<Py<Self>> {
        let keywords = options.unwrap_or_else(|| PyDict::new(py));
        let (mut file, mut most) = (None, Value::Off);
        let given = Options::read(&keywords, |key, value| {
            match key {
                "file" if value.is_none() => {}
                "file" => file = Some(value.extract::<PathBuf>()?),
                "max_breakers" => most = convert::value(key, value)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        let mut builder = tripword::Registry::builder().settings(given.settings).max_breakers(most);
        if let Some(file) = file {
            builder = builder.file(file);
        }
        if let Some(clock) = given.clock {
            builder = builder.clock(clock);
        }
        if let Some(limits) = given.limits {
            builder = builder.limits(limits);
        }
        let (hooks, keywords) = (Py::new(py, given.hooks)?, keywords.unbind());
        let core = py.detach(|| builder.build()).or_raise(py)?;
        relay_for_limits(py, &core)?;
        options::created(Bound::new(py, Self { core, hooks, keywords })?)
    }

    /// A registry whose policies come from a TOML file.
    #[staticmethod]
    #[pyo3(signature = (file, **options))]
    fn from_file<'py>(
        file: Object<'py>,
        options: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Py<Self>> {
        let py = file.py();
        thread::adopt(py);
        let options = options.unwrap_or_else(|| PyDict::new(py));
        options.set_item("file", file.extract::<PathBuf>()?.as_os_str())?;
        Self::new(py, Some(options))
    }

    /// A registry whose settings come from environment variables, over any that are given here.
    #[staticmethod]
    #[pyo3(signature = (**options))]
    fn from_env(py: Python<'_>, options: Option<Bound<'_, PyDict>>) -> PyResult<Py<Self>> {
        Self::new(py, Some(environment::over(py, options, None, &["file", "max_breakers"])?))
    }

    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        key: Bound<'py, PyString>,
    ) -> PyResult<Bound<'py, Breaker>> {
        Self::look_up(this, key, tripword::Registry::get, None)
    }

    fn __contains__(&self, key: &Object<'_>) -> bool {
        key.extract().is_ok_and(|key| self.core.find(key).is_some())
    }

    fn __len__(&self) -> usize {
        self.core.len()
    }

    /// True even when empty, so that `given or Registry()` keeps the one that was given.
    fn __bool__(&self) -> bool {
        true
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.core.names())?.try_iter()
    }

    /// A permit from the first of `keys` that admits the call. Raises `Rejected`.
    #[pyo3(signature = (keys, *, priority=None, retry=false, timeout=None))]
    fn acquire_any<'py>(
        this: &Bound<'py, Self>,
        keys: &Object<'py>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        Ok(Self::begin(this, key_list(keys)?, attempt)?.block()?)
    }

    /// `acquire_any` for `await` and `async with`.
    #[pyo3(signature = (keys, *, priority=None, retry=false, timeout=None))]
    fn acquire_any_async<'py>(
        this: Bound<'py, Self>,
        keys: &Object<'py>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Acquiring>> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        let keys = key_list(keys)?;
        Acquiring::new(this.py(), Request::Any(this.unbind(), keys, attempt))
    }

    /// A snapshot of each breaker, in no order.
    fn snapshots(&self, py: Python<'_>) -> PyResult<Vec<Snapshot>> {
        let snapshots = self.core.snapshots();
        interruption::check(py)?;
        Ok(snapshots.into_iter().map(Snapshot).collect())
    }

    /// The limits of the config file's `[limits."name"]` table, or None.
    #[pyo3(signature = (name, /))]
    fn limits(&self, py: Python<'_>, name: &str) -> PyResult<Option<Limits>> {
        let Some(limits) = self.core.limits(name) else { return Ok(None) };
        events::relay_fleet(py, limits.scope())?;
        Ok(Some(Limits::wrap(py, limits)))
    }

    #[getter]
    fn file(&self) -> Option<&Path> {
        self.core.file()
    }

    /// Adds `listener` to every breaker, present and future, and returns it.
    #[pyo3(signature = (listener, /))]
    fn on_transition<'py>(&self, listener: Object<'py>) -> PyResult<Object<'py>> {
        let kept = Listener::new(self.hooks.bind(listener.py()), &listener)?;
        listener.py().detach(|| self.core.on_transition(kept.into_callback()));
        Ok(listener)
    }

    /// Reads the config file again. Live breakers keep their state, and a bad file changes nothing.
    fn reload(&self, py: Python<'_>) -> PyResult<()> {
        let reloaded = events::after(py, || py.detach(|| self.core.reload()));
        interruption::check(py)?;
        reloaded.or_raise(py)?;
        relay_for_limits(py, &self.core)
    }

    /// The limits that its breakers may draw on.
    #[getter]
    fn _breaker_limits(&self, py: Python<'_>) -> Vec<Limits> {
        self.core.breaker_limits().into_iter().map(|limits| Limits::wrap(py, limits)).collect()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        REDUCE.get(this.py())?.call1((this, (), &this.get().keywords))
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Object<'py>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self) -> String {
        let file = self.core.file().map(|file| format!(" from {}", file.display()));
        format!("<Registry{}: {} breakers>", file.unwrap_or_default(), self.core.len())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.hooks)?;
        visit.call(&self.keywords)
    }
}
