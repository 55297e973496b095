//! `Breaker`.

use std::ffi::CStr;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Core, Entry, Patience, Refusal, Ticket};
use tripword::{Attempt, Outcome, Scope};

use crate::clock::ManualClock;
use crate::convert::{self, Named};
use crate::cpython::{Arguments, FastMethod, Flow, Object, Raised, none};
use crate::errors::{OrRaise, rejected};
use crate::guard::{Guard, Kind};
use crate::hooks::{Given, Hooks, Listener};
use crate::limits::Limits;
use crate::package::DECORATE;
use crate::permit::Permit;
use crate::reports::Snapshot;
use crate::waiting::{Acquiring, Begun, Request, Wait, current_task};
use crate::{events, waiting};

/// A circuit breaker for one dependency, and a decorator for the functions that call it.
#[pyclass(frozen, weakref, module = "tripword")]
pub struct Breaker {
    pub core: tripword::Breaker,
    hooks: Py<Hooks>,
    #[pyo3(get)]
    pub name: Py<PyString>,
    /// `hooks.classifies()`, where a healthy call finds it without another load.
    classifies: bool,
    in_registry: bool,
    /// Last, so that it outlives `core`.
    _flush_on_drop: Option<LastHandle>,
}

/// Drops a fleet breaker, which waits for its store, with the GIL released.
struct LastHandle(Option<tripword::Breaker>);

impl Drop for LastHandle {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| drop(self.0.take())));
    }
}

impl Breaker {
    /// One of a registry's breakers.
    #[inline]
    pub fn of_registry<'py>(
        core: tripword::Breaker,
        name: Bound<'py, PyString>,
        hooks: &Py<Hooks>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = name.py();
        Bound::new(py, Self::wrap(core, name, hooks.clone_ref(py), true)?)
    }

    #[inline]
    fn wrap(
        core: tripword::Breaker,
        name: Bound<'_, PyString>,
        hooks: Py<Hooks>,
        in_registry: bool,
    ) -> PyResult<Self> {
        let py = name.py();
        let mut _flush_on_drop = None;
        if core.scope() == Scope::Fleet {
            events::need_relay(py)?;
            _flush_on_drop = (!in_registry).then(|| LastHandle(Some(core.clone())));
        }
        // An instance of a subclass could refer back to the breaker.
        let is_plain = name.is_exact_instance_of::<PyString>();
        let name = if is_plain { name } else { PyString::new(py, core.name()) }.unbind();
        Ok(Self {
            core,
            classifies: hooks.get().classifies(),
            hooks,
            name,
            in_registry,
            _flush_on_drop,
        })
    }

    #[inline(always)]
    pub fn raw(&self) -> &Arc<Core> {
        self.core.raw()
    }

    #[inline(always)]
    pub fn enter(&self, py: Python<'_>, attempt: Attempt, patience: Patience) -> Entry {
        self.raw().enter(attempt, patience, &|| current_task(py))
    }

    /// Admits a call, for which the thread may have to wait.
    #[inline(always)]
    pub fn admit<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Ticket> {
        match this.get().enter(this.py(), attempt, Patience::Full) {
            Entry::Admitted(ticket) => Ok(ticket),
            Entry::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Entry::Waiting(waiting) => {
                Permit::redeem(&waiting::block(Wait::for_permit(this, waiting)?)?)
            }
        }
    }

    /// Starts to acquire a permit.
    pub fn begin<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Begun<'py>> {
        match this.get().enter(this.py(), attempt, Patience::Full) {
            Entry::Admitted(ticket) => Ok(Begun::Done(Permit::new(this, ticket)?.into_any())),
            Entry::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Entry::Waiting(waiting) => Ok(Begun::Waiting(Wait::for_permit(this, waiting)?)),
        }
    }

    #[inline]
    pub fn rejected<'py>(&self, py: Python<'py>, refusal: Refusal) -> Raised<'py> {
        rejected(self.name.bind(py), refusal)
    }

    /// Runs a call's own code. If the call is a probe, the calls that it makes ride on it.
    #[inline(always)]
    pub fn run<R>(&self, py: Python<'_>, ticket: Ticket, work: impl FnOnce() -> R) -> R {
        let _scope = ticket.is_probe().then(|| self.raw().enter_probe(current_task(py)));
        work()
    }

    #[inline(always)]
    pub fn outcome_of_value(&self, value: &Object<'_>) -> Outcome {
        if self.classifies { self.classify(value) } else { Outcome::Success }
    }

    #[inline(never)]
    fn classify(&self, value: &Object<'_>) -> Outcome {
        self.hooks.get().of_value(self.core.name(), value)
    }

    pub fn outcome_of_error(&self, error: &Object<'_>) -> Outcome {
        self.hooks.get().of_error(self.core.name(), error)
    }

    /// Runs `work`, which in fleet scope waits for the store.
    fn order<T: Send>(&self, py: Python<'_>, work: impl Send + FnOnce() -> T) -> T {
        if self.core.scope() == Scope::Fleet { py.detach(work) } else { work() }
    }
}

impl FastMethod for Breaker {
    const NAME: &CStr = c"call";
    const DOC: &CStr =
        c"call($self, function, /, *args, **kwargs)\n--\n\nGuards one call of `function`.";

    #[inline(always)]
    fn call<'py>(
        this: &Bound<'py, Self>,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let guard = Guard { breaker: this, attempt: Attempt::new(), fallback: None };
        guard.call(Kind::of(function)?, function, args)
    }
}

#[pymethods]
impl Breaker {
    #[new]
    #[pyo3(signature = (
        name, *, fail_on=None, succeed_on=None, ignore=None, classify=None, retry_after=None,
        clock=None, limits=None, **settings
    ))]
    #[expect(clippy::too_many_arguments)]
    fn new<'py>(
        name: Bound<'py, PyString>,
        fail_on: Option<&Object<'py>>,
        succeed_on: Option<&Object<'py>>,
        ignore: Option<&Object<'py>>,
        classify: Option<&Object<'py>>,
        retry_after: Option<&Object<'py>>,
        clock: Option<&ManualClock>,
        limits: Option<&Limits>,
        settings: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let py = name.py();
        let hooks = Hooks::new(py, Given { fail_on, succeed_on, ignore, classify, retry_after })?;
        let settings = convert::settings(settings)?;
        let is_local = settings.scope() == Scope::Process;
        let mut builder = tripword::Breaker::builder(name.to_str()?).settings(settings);
        if let Some(clock) = clock {
            builder = builder.clock(clock.0.clone());
        }
        if let Some(limits) = limits {
            builder = builder.limits(limits.core.clone());
        }
        let built = if is_local {
            builder.build()
        } else {
            events::after(py, || py.detach(|| builder.build()))
        };
        Self::wrap(built.or_raise(py)?, name, hooks, false)
    }

    #[pyo3(signature = (function=None, /, *, fallback=None, fallback_on_failure=false, priority=None))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        function: Option<Object<'py>>,
        fallback: Option<Object<'py>>,
        fallback_on_failure: bool,
        priority: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let py = this.py();
        let [function, fallback] = [function, fallback].map(|it| it.unwrap_or_else(|| none(py)));
        let on_failure = PyBool::new(py, fallback_on_failure);
        let priority = convert::priority(priority)?.member(py)?;
        Ok(DECORATE.call(py, [this, &fallback, &on_failure, &priority, &function])?)
    }

    /// A permit for one call. Raises `Rejected`.
    #[pyo3(signature = (*, priority=None, retry=false, timeout=None))]
    fn acquire<'py>(
        this: &Bound<'py, Self>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Permit>> {
        Permit::new(this, Self::admit(this, convert::attempt(priority, retry, timeout)?)?)
    }

    /// A permit for one call, or None. It never waits.
    #[pyo3(signature = (*, priority=None, retry=false))]
    fn try_acquire<'py>(
        this: &Bound<'py, Self>,
        priority: Option<&Object<'py>>,
        retry: bool,
    ) -> PyResult<Option<Bound<'py, Permit>>> {
        let attempt = convert::attempt(priority, retry, None)?;
        match this.get().enter(this.py(), attempt, Patience::None) {
            Entry::Admitted(ticket) => Permit::new(this, ticket).map(Some),
            _ => Ok(None),
        }
    }

    /// `acquire` for `await` and `async with`.
    #[pyo3(signature = (*, priority=None, retry=false, timeout=None))]
    fn acquire_async<'py>(
        this: Bound<'py, Self>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Acquiring> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        Ok(Acquiring::new(Request::Permit(this.unbind(), attempt)))
    }

    #[getter]
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.core.state().member(py)
    }

    #[getter]
    fn scope<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.core.scope().member(py)
    }

    #[getter]
    fn policy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        convert::entries(py, self.core.policy().entries())
    }

    #[getter]
    fn policy_source<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.core.policy_source().member(py)
    }

    #[getter]
    fn limits(&self, py: Python<'_>) -> Option<Limits> {
        self.core.limits().map(|limits| Limits::wrap(py, limits.clone()))
    }

    /// The state and the tallies.
    fn snapshot(&self) -> Snapshot {
        Snapshot(self.core.snapshot())
    }

    /// Calls `listener` with a `Transition` after each change of state, and returns it.
    #[pyo3(signature = (listener, /))]
    fn on_transition<'py>(&self, listener: Object<'py>) -> PyResult<Object<'py>> {
        let found = match self.in_registry {
            true => Listener::owned(&listener),
            false => Listener::kept(self.hooks.bind(listener.py()), &listener),
        };
        self.core.on_transition(found?.into_callback());
        Ok(listener)
    }

    /// Merges keys into the policy, and keeps the state.
    #[pyo3(signature = (**policy))]
    fn update(&self, py: Python<'_>, policy: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let changes = convert::settings(policy)?.to_update();
        changes.and_then(|changes| self.core.update(changes)).or_raise(py)
    }

    /// Rejects every call until `reset` or `force_closed`.
    fn force_open(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.force_open()).or_raise(py)
    }

    /// Admits every call, and never trips, until `reset` or `force_open`.
    fn force_closed(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.force_closed()).or_raise(py)
    }

    /// Closes the breaker, and clears everything but the tallies.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.reset()).or_raise(py)
    }

    /// Fleet scope: writes what is unwritten, and reads the store's state.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.flush()).or_raise(py)
    }

    #[getter]
    fn store_error(&self) -> Option<String> {
        self.core.store_error().map(|error| error.to_string())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.core.ptr_eq(&other.core)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(self.raw()).addr() / align_of::<Core>()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!(
            "<Breaker {:?}: {}, {} scope>",
            self.name.bind(py),
            self.core.state(),
            self.core.scope()
        )
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.hooks)
    }
}
