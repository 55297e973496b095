//! `Registry`.

use std::path::Path;
use std::task::Waker;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Progress, Ticket};
use tripword::{Attempt, RegistryError, Value};

use crate::breaker::Breaker;
use crate::convert::{self, wrong_type};
use crate::cpython::{Flow, Lean, Object, attached, outliving_exit, pool};
use crate::errors::OrRaise;
use crate::hooks::{Hooks, Listener};
use crate::limits::Limits;
use crate::options::Options;
use crate::permit::Permit;
use crate::reports::Snapshot;
use crate::waiting::{Acquiring, Begun, Request, Wait, current_task};
use crate::{events, interruption, package};

/// One breaker per key, made on first use, in bounded memory.
#[pyclass(frozen, weakref, mapping, module = "tripword")]
pub struct Registry {
    pub core: tripword::Registry,
    hooks: Py<Hooks>,
}

impl Lean for Registry {
    pool!();

    fn dispose(self, py: Python<'_>) {
        drop(self.core);
        self.hooks.drop_ref(py);
    }
}

type Chosen = Result<(tripword::Breaker, Ticket), RegistryError>;

impl Registry {
    /// Starts to acquire a permit from the first of `keys` that gives one.
    pub fn begin<'py>(
        &self,
        py: Python<'py>,
        keys: Vec<String>,
        attempt: Attempt,
    ) -> Flow<'py, Begun<'py>> {
        let mut choosing = self.core.begin_any(keys, attempt);
        let mut poll = move |py: Python<'_>, waker: &Waker| {
            events::after(py, || choosing.poll_as(waker, &|| current_task(py)))
        };
        if let Progress::Done(chosen) = poll(py, Waker::noop()) {
            return Ok(Begun::Done(Self::permit(py, chosen, &self.hooks)?));
        }
        events::need_relay(py)?;
        let hooks = self.hooks.clone_ref(py);
        let wait = Wait::polling(py, poll, move |py, chosen| Self::permit(py, chosen, &hooks));
        Ok(Begun::Waiting(wait?))
    }

    #[inline]
    fn look_up<'py>(
        &self,
        key: Bound<'py, PyString>,
        make: fn(&tripword::Registry, &str) -> Result<tripword::Breaker, tripword::RegistryError>,
    ) -> PyResult<Bound<'py, Breaker>> {
        let (py, text) = (key.py(), key.to_str()?);
        let core = match self.core.find(text) {
            Some(core) => core,
            None => {
                let made = events::after(py, || make(&self.core, text));
                interruption::check(py)?;
                made.or_raise(py)?
            }
        };
        Ok(Breaker::of_registry(core, key, &self.hooks)?)
    }

    fn permit<'py>(py: Python<'py>, chosen: Chosen, hooks: &Py<Hooks>) -> Flow<'py> {
        if chosen.is_err() {
            interruption::check(py)?;
        }
        let (core, ticket) = attached(py, |py| chosen.or_raise(py))?;
        let name = PyString::new(py, core.name());
        let breaker = Breaker::of_registry(core.clone(), name, hooks)
            .inspect_err(|_| core.raw().finish(ticket, &tripword::Outcome::Ignored.into()))?;
        Ok(Permit::new(&breaker, ticket)?.into_any())
    }
}

fn key_list(keys: &Object<'_>) -> PyResult<Vec<String>> {
    if keys.is_instance_of::<PyString>() {
        return Err(wrong_type("keys", keys, "several keys"));
    }
    outliving_exit(|| keys.try_iter()?.map(|key| key?.extract()).collect())
}

#[pymethods]
impl Registry {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        package::load(py)?;
        let (mut given, mut file, mut most) = (Options::default(), None, Value::Off);
        given.read(options.into_iter().flatten(), |key, value| {
            match key {
                "file" if value.is_none() => {}
                "file" => file = Some(convert::path(value)?),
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
        let hooks = given.hooks.create(py)?.unbind();
        Ok(Self { core: py.detach(|| builder.build()).or_raise(py)?, hooks })
    }

    /// A registry whose policies come from a TOML file.
    #[staticmethod]
    #[pyo3(signature = (file, **options))]
    fn from_file<'py>(
        file: Object<'py>,
        options: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = file.py();
        let options = options.unwrap_or_else(|| PyDict::new(py));
        options.set_item("file", convert::path(&file)?.as_os_str())?;
        py.get_type::<Self>().call((), Some(&options))
    }

    fn __getitem__<'py>(&self, key: Bound<'py, PyString>) -> PyResult<Bound<'py, Breaker>> {
        self.look_up(key, tripword::Registry::get)
    }

    /// The breaker for a client that is about to call `key`. A full registry raises `Rejected`.
    fn _for_call<'py>(&self, key: Bound<'py, PyString>) -> PyResult<Bound<'py, Breaker>> {
        self.look_up(key, tripword::Registry::get_for_call)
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
        &self,
        keys: &Object<'py>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        Ok(self.begin(keys.py(), key_list(keys)?, attempt)?.block()?)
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
    fn limits(&self, py: Python<'_>, name: &str) -> Option<Limits> {
        self.core.limits(name).map(|limits| Limits::wrap(py, limits))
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
        reloaded.or_raise(py)
    }

    fn __repr__(&self) -> String {
        let file = self.core.file().map(|file| format!(" from {}", file.display()));
        format!("<Registry{}: {} breakers>", file.unwrap_or_default(), self.core.len())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.hooks)
    }
}
