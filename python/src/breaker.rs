//! `Breaker`.

mod calls;

use std::ffi::CStr;
use std::sync::Arc;

pub use calls::{in_context, retrying};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Core, Decision, Patience};
use tripword::{Label, Scope};

use crate::clients::Client;
use crate::convert::{self, Named, wrong_type};
use crate::cpython::{
    Arguments, CallMethod, Constructor, Exclusive, Flow, Lean, Object, give_up, pool, shortcut,
};
use crate::errors::OrRaise;
use crate::guard::{Guard, Kind, decorate};
use crate::hooks::Hooks;
use crate::limits::Limits;
use crate::listeners::Listener;
use crate::options::{self, Options};
use crate::package::{CALL_AND_AWAIT, GET_ITEM, REDUCE};
use crate::permit::Permit;
use crate::pool::Pool;
use crate::registry::Registry;
use crate::reports::Snapshot;
use crate::waiting::{Acquiring, Request};
use crate::{environment, events, interruption};

/// A circuit breaker for one dependency, and a decorator for the functions that call it.
#[pyclass(frozen, weakref, module = "tripword")]
pub struct Breaker {
    pub core: tripword::Breaker,
    hooks: Py<Hooks>,
    #[pyo3(get)]
    pub name: Py<PyString>,
    /// `hooks.classifies()`, where a healthy call finds it without another load.
    pub classifies: bool,
    origin: Origin,
    /// The protected client that these calls are made for.
    client: Option<Py<Client>>,
    latest_label: Exclusive<Option<(Label, Py<PyString>)>>,
}

/// What another process would make it from.
enum Origin {
    Keywords(Py<PyDict>),
    /// A registry or a pool, which has it under its name. For a client, the program's own breaker.
    Owner(Py<PyAny>),
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Breaker as CallMethod>::install(py)?;
    <Breaker as Lean>::install(py);
    <Breaker as Constructor>::install(py);
    shortcut!(py, Breaker.acquire, |this| Breaker::acquire(this, None, false, None))?;
    shortcut!(py, Breaker.acquire_async, |this| Breaker::acquire_async(
        this.clone(),
        None,
        false,
        None
    ))
}

impl Lean for Breaker {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        match self.origin {
            Origin::Keywords(keywords) => {
                if self.core.scope() == Scope::Fleet {
                    // It waits for the store to take its last outcomes.
                    py.detach(|| drop(self.core));
                }
                keywords.drop_ref(py);
            }
            Origin::Owner(owner) => {
                drop(self.core);
                owner.drop_ref(py);
            }
        }
        self.hooks.drop_ref(py);
        self.name.drop_ref(py);
        give_up(py, self.client);
        give_up(py, self.latest_label.into_inner().map(|it| it.1));
    }
}

impl Breaker {
    /// One of a registry's breakers.
    #[inline(always)]
    pub fn of_registry<'py>(
        core: tripword::Breaker,
        name: Bound<'py, PyString>,
        registry: &Bound<'py, Registry>,
        client: Option<&Bound<'py, Client>>,
    ) -> Flow<'py, Bound<'py, Self>> {
        let hooks = registry.get().hooks.bind(name.py()).clone();
        Self::wrap(core, name, hooks, client, || {
            Origin::Owner(registry.clone().into_any().unbind())
        })
    }

    /// The same breaker, for the calls of `client`.
    pub fn for_client<'py>(
        this: &Bound<'py, Self>,
        client: &Bound<'py, Client>,
    ) -> Flow<'py, Bound<'py, Self>> {
        let (py, Self { core, name, hooks, .. }) = (this.py(), this.get());
        let origin = || Origin::Owner(this.clone().into_any().unbind());
        Self::wrap(
            core.clone(),
            name.bind(py).clone(),
            hooks.bind(py).clone(),
            Some(client),
            origin,
        )
    }

    /// The breaker of one of a pool's endpoints.
    pub fn of_pool<'py>(
        core: tripword::Breaker,
        pool: &Bound<'py, Pool>,
    ) -> Flow<'py, Bound<'py, Self>> {
        let (name, hooks) =
            (PyString::new(pool.py(), core.name()), pool.get().hooks.bind(pool.py()));
        Self::wrap(core, name, hooks.clone(), None, || {
            Origin::Owner(pool.clone().into_any().unbind())
        })
    }

    #[inline(always)]
    fn wrap<'py>(
        core: tripword::Breaker,
        name: Bound<'py, PyString>,
        hooks: Bound<'py, Hooks>,
        client: Option<&Bound<'py, Client>>,
        origin: impl FnOnce() -> Origin,
    ) -> Flow<'py, Bound<'py, Self>> {
        let py = name.py();
        events::relay_fleet(py, core.scope())?;
        // An instance of a subclass could refer back to the breaker.
        let is_plain = name.is_exact_instance_of::<PyString>();
        let name = if is_plain { name } else { PyString::new(py, core.name()) }.unbind();
        let client = client.map(|it| it.clone().unbind());
        Self::create_with(
            py,
            #[inline(always)]
            || Self {
                core,
                classifies: hooks.get().classifies(),
                hooks: hooks.unbind(),
                name,
                origin: origin(),
                client,
                latest_label: Exclusive::new(None),
            },
        )
    }

    #[inline(always)]
    pub fn raw(&self) -> &Arc<Core> {
        self.core.raw()
    }

    /// Runs `work`, which in fleet scope waits for the store.
    fn order<T: Send>(&self, py: Python<'_>, work: impl Send + FnOnce() -> T) -> PyResult<T> {
        let done = if self.core.scope() == Scope::Fleet { py.detach(work) } else { work() };
        interruption::check(py)?;
        Ok(done)
    }
}

impl Constructor for Breaker {
    fn construct<'py>(name: &Object<'py>, keywords: Bound<'py, PyDict>) -> PyResult<Py<Self>> {
        Self::new(name.clone(), Some(keywords))
    }
}

impl CallMethod for Breaker {
    const CALL_DOC: &CStr =
        c"call($self, function, /, *args, **kwargs)\n--\n\nGuards one call of `function`.";

    #[inline(always)]
    fn call<'py>(
        this: &Bound<'py, Self>,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        Guard::plain(this).call(Kind::of(function)?, function, args)
    }
}

#[pymethods]
impl Breaker {
    #[new]
    #[pyo3(signature = (name, **options))]
    fn new<'py>(name: Object<'py>, options: Option<Bound<'py, PyDict>>) -> PyResult<Py<Self>> {
        let py = name.py();
        let keywords = options.unwrap_or_else(|| PyDict::new(py));
        let given = Options::read(&keywords, |_, _| Ok(false))?;
        let name = name.cast::<PyString>().map_err(|_| wrong_type("name", &name, "a string"))?;
        let is_local = given.settings.scope() == Scope::Process;
        let text = name.to_str()?;
        let build = || {
            let mut builder = tripword::Breaker::builder(text).settings(given.settings);
            if let Some(clock) = given.clock {
                builder = builder.clock(clock);
            }
            if let Some(limits) = given.limits {
                builder = builder.limits(limits);
            }
            builder.build()
        };
        let built = if is_local { build() } else { events::after(py, || py.detach(build)) };
        interruption::check(py)?;
        let (hooks, origin) = (given.hooks.create(py)?, || Origin::Keywords(keywords.unbind()));
        options::created(Self::wrap(built.or_raise(py)?, name.clone(), hooks, None, origin)?)
    }

    /// A breaker whose settings come from environment variables, over any that are given here.
    #[staticmethod]
    #[pyo3(signature = (name, **options))]
    fn from_env<'py>(
        name: Bound<'py, PyString>,
        options: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Py<Self>> {
        let options = environment::over(name.py(), options, Some(name.to_str()?), &[])?;
        Self::new(name.into_any(), Some(options))
    }

    /// Waits its turn, calls `function` and awaits what it returns.
    #[pyo3(signature = (function, /, *args, **kwargs))]
    fn call_async<'py>(
        this: &Bound<'py, Self>,
        function: Object<'py>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = this.py();
        let body = if Kind::of(&function)? == Kind::Coroutine {
            function.call(args, kwargs)?
        } else {
            CALL_AND_AWAIT.get(py)?.call1((function, args, kwargs))?
        };
        Ok(Guard::plain(this).coroutine(body)?)
    }

    #[pyo3(signature = (function=None, /, *, fallback=None, fallback_on_failure=false, priority=None))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        function: Option<Object<'py>>,
        fallback: Option<Object<'py>>,
        fallback_on_failure: bool,
        priority: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        decorate(this, function, fallback, fallback_on_failure, priority)
    }

    /// A permit for one call. Raises `Rejected`.
    #[pyo3(signature = (*, priority=None, retry=false, timeout=None))]
    #[inline(always)]
    fn acquire<'py>(
        this: &Bound<'py, Self>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Permit>> {
        Ok(Permit::new(this, Self::admit(this, convert::attempt(priority, retry, timeout)?)?)?)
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
            Decision::Admitted(ticket) => Ok(Some(Permit::new(this, ticket)?)),
            _ => Ok(interruption::check(this.py()).map(|()| None)?),
        }
    }

    /// `acquire` for `await` and `async with`.
    #[pyo3(signature = (*, priority=None, retry=false, timeout=None))]
    fn acquire_async<'py>(
        this: Bound<'py, Self>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Acquiring>> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        Acquiring::new(this.py(), Request::Permit(this.unbind(), attempt))
    }

    #[getter]
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let state = self.core.state();
        interruption::check(py)?;
        state.member(py)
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
    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        let snapshot = self.core.snapshot();
        interruption::check(py)?;
        Ok(Snapshot(snapshot))
    }

    /// Calls `listener` with a `Transition` after each change of state, and returns it.
    #[pyo3(signature = (listener, /))]
    fn on_transition<'py>(&self, listener: Object<'py>) -> PyResult<Object<'py>> {
        let kept = Listener::new(self.hooks.bind(listener.py()), &listener)?;
        self.core.on_transition(kept.into_callback());
        Ok(listener)
    }

    /// Merges keys into the policy, and keeps the state.
    #[pyo3(signature = (**policy))]
    fn update(&self, py: Python<'_>, policy: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let changes = convert::settings(policy)?.to_update();
        let updated = changes.and_then(|changes| self.core.update(changes));
        if let (Ok(()), Origin::Keywords(keywords), Some(policy)) = (&updated, &self.origin, policy)
        {
            keywords.bind(py).update(policy.as_mapping())?;
        }
        interruption::check(py)?;
        updated.or_raise(py)
    }

    /// Rejects every call until `reset` or `force_closed`.
    fn force_open(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.force_open())?.or_raise(py)
    }

    /// Admits every call, and never trips, until `reset` or `force_open`.
    fn force_closed(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.force_closed())?.or_raise(py)
    }

    /// Closes the breaker, and clears everything but the tallies.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.reset())?.or_raise(py)
    }

    /// Fleet scope: writes what is unwritten, and reads the store's state.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.order(py, || self.core.flush())?.or_raise(py)
    }

    #[getter]
    fn store_error(&self) -> Option<String> {
        self.core.store_error().map(|error| error.to_string())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let (py, name) = (this.py(), &this.get().name);
        match &this.get().origin {
            Origin::Keywords(keywords) => REDUCE.get(py)?.call1((this, (name,), keywords)),
            Origin::Owner(owner) => {
                Ok((GET_ITEM.get(py)?, (owner, name)).into_pyobject(py)?.into_any())
            }
        }
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Object<'py>) -> Bound<'py, Self> {
        this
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
        visit.call(&self.hooks)?;
        visit.call(&self.client)?;
        match &self.origin {
            Origin::Keywords(keywords) => visit.call(keywords),
            Origin::Owner(owner) => visit.call(owner),
        }
    }
}
