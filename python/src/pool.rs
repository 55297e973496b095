//! `Pool`.

use std::ffi::CStr;
use std::task::Waker;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Choice, Patience, Refusal, Ticket};
use tripword::{Attempt, MAX_ENDPOINTS, Outcome};

use crate::breaker::{Breaker, in_context};
use crate::convert::{self, Named, wrong_type};
use crate::cpython::{Arguments, CallMethod, Flow, Object, Raised, shortcut, thread};
use crate::errors::{OrRaise, on_a_loop, rejected};
use crate::guard::{Guard, Kind, PoolCall, decorate};
use crate::hooks::Hooks;
use crate::limits::Limits;
use crate::listeners::Listener;
use crate::options::{self, Options};
use crate::package::{POOL_CALL_AND_AWAIT, REDUCE};
use crate::permit::Permit;
use crate::tasks::{current_task, runs_a_loop};
use crate::waiting::{Acquiring, Begun, Request, Wait, relay_for};
use crate::{events, interruption};

/// Spreads calls over endpoints that serve the same thing, with a breaker for each.
#[pyclass(frozen, weakref, mapping, module = "tripword")]
pub struct Pool {
    pub core: tripword::Pool,
    pub hooks: Py<Hooks>,
    #[pyo3(get)]
    name: Py<PyString>,
    /// What another process would make it from, with its endpoints.
    keywords: Py<PyDict>,
}

impl Drop for Pool {
    /// The user's finalizers come next.
    fn drop(&mut self) {
        Python::try_attach(thread::adopt);
    }
}

pub type Admitted<'py> = (Bound<'py, Breaker>, Ticket);

/// Reads one name too many at most, which is enough for the core to refuse a list.
fn names(what: &str, given: &Object<'_>) -> PyResult<Vec<String>> {
    if given.is_instance_of::<PyString>() {
        return Err(wrong_type(what, given, "a list of names"));
    }
    thread::adopt(given.py());
    let read = |name: Object<'_>| match name.cast::<PyString>() {
        Ok(name) => name.extract(),
        Err(_) => Err(wrong_type("an endpoint", &name, "a string")),
    };
    given.try_iter()?.take(MAX_ENDPOINTS + 1).map(|name| read(name?)).collect()
}

fn avoided(given: Option<&Object<'_>>) -> PyResult<Vec<String>> {
    given.map_or(Ok(Vec::new()), |given| names("avoid", given))
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Pool as CallMethod>::install(py)?;
    shortcut!(py, Pool.acquire, |this| Pool::acquire(this, None, None, false, None))?;
    shortcut!(py, Pool.acquire_async, |this| Pool::acquire_async(
        this.clone(),
        None,
        None,
        false,
        None
    ))
}

impl Pool {
    pub fn choose(
        &self,
        py: Python<'_>,
        attempt: Attempt,
        patience: Patience,
        avoid: &[String],
    ) -> Choice {
        let attempt = if self.core.limits().is_some() { in_context(py, attempt) } else { attempt };
        let avoid = Vec::from_iter(avoid.iter().map(String::as_str));
        self.core.choose(attempt, patience, &avoid, &|| current_task(py))
    }

    fn rejected<'py>(&self, py: Python<'py>, refusal: Refusal) -> Raised<'py> {
        let label = refusal.label().map(|label| PyString::new(py, label.as_str()));
        interruption::check(py)
            .err()
            .unwrap_or_else(|| rejected(self.name.bind(py), refusal, label))
    }

    pub fn admitted<'py>(
        this: &Bound<'py, Self>,
        core: tripword::Breaker,
        ticket: Ticket,
    ) -> Flow<'py, Admitted<'py>> {
        let breaker = Breaker::of_pool(core.clone(), this)
            .inspect_err(|_| core.raw().finish(ticket, &Outcome::Ignored.into()))?;
        let ticket = breaker.get().admitted(this.py(), ticket)?;
        Ok((breaker, ticket))
    }

    fn permit<'py>(
        this: &Bound<'py, Self>,
        chosen: Result<(tripword::Breaker, Ticket), Refusal>,
    ) -> Flow<'py> {
        let (core, ticket) = chosen.map_err(|refusal| this.get().rejected(this.py(), refusal))?;
        let (breaker, ticket) = Self::admitted(this, core, ticket)?;
        Ok(Permit::new(&breaker, ticket)?.into_any())
    }

    pub fn follow<'py>(this: &Bound<'py, Self>, choice: Choice) -> Flow<'py, Begun<'py>> {
        let Choice::Waiting(mut choosing) = choice else {
            return Self::permit(this, choice.block()).map(Begun::Done);
        };
        let poll =
            move |py: Python<'_>, waker: &Waker| choosing.poll_as(waker, &|| current_task(py));
        this.get().core.limits().map_or(Ok(()), |limits| relay_for(this.py(), limits))?;
        let pool = this.clone().unbind();
        let wait =
            Wait::polling(this.py(), poll, move |py, chosen| Self::permit(pool.bind(py), chosen));
        Ok(Begun::Waiting(wait?))
    }

    /// Starts to acquire a permit.
    pub fn begin<'py>(
        this: &Bound<'py, Self>,
        attempt: Attempt,
        avoid: &[String],
    ) -> Flow<'py, Begun<'py>> {
        Self::follow(this, this.get().choose(this.py(), attempt, Patience::Full, avoid))
    }

    /// Admits a call. A thread that runs an event loop waits for a fleet's store, and nothing else.
    pub fn admit<'py>(
        this: &Bound<'py, Self>,
        attempt: Attempt,
        avoid: &[String],
    ) -> Flow<'py, Admitted<'py>> {
        let py = this.py();
        let permit = match this.get().choose(py, attempt, Patience::Full, avoid) {
            Choice::Admitted(core, ticket) => return Self::admitted(this, core, ticket),
            Choice::Waiting(choosing) if runs_a_loop(py)? => {
                drop(choosing);
                let choice = this.get().choose(py, attempt, Patience::Store, avoid);
                Self::follow(this, choice).and_then(Begun::block).map_err(on_a_loop)
            }
            choice => Self::follow(this, choice)?.block(),
        };
        redeem(&permit?)
    }
}

pub fn redeem<'py>(permit: &Object<'py>) -> Flow<'py, Admitted<'py>> {
    let breaker = permit.cast::<Permit>().map_err(PyErr::from)?.get().breaker.bind(permit.py());
    Ok((breaker.clone(), Permit::redeem(permit)?))
}

impl CallMethod for Pool {
    const CALL_DOC: &CStr = c"call($self, function, /, *args, **kwargs)\n--\n\n\
        Guards one call of `function`, which is given an endpoint before `args`.";

    fn call<'py>(
        this: &Bound<'py, Self>,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let py = this.py();
        let kind = Kind::of(function)?;
        if kind != Kind::Plain {
            return PoolCall::later(this, kind, function, args);
        }
        let (breaker, ticket) = Self::admit(this, Attempt::new(), &[])?;
        let endpoint = breaker.get().name.bind(py);
        Guard::plain(&breaker).run(ticket, args, || args.pass_after(endpoint, function))
    }
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (name, endpoints, **options))]
    fn new<'py>(
        name: Object<'py>,
        endpoints: &Object<'py>,
        options: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Py<Self>> {
        let py = name.py();
        let keywords = options.unwrap_or_else(|| PyDict::new(py));
        let given = Options::read(&keywords, |_, _| Ok(false))?;
        let name = name.cast::<PyString>().map_err(|_| wrong_type("name", &name, "a string"))?;
        let endpoints = names("endpoints", endpoints)?;
        events::relay_fleet(py, given.settings.scope())?;
        let mut builder = tripword::Pool::builder(name.to_str()?).settings(given.settings);
        builder = given.clock.into_iter().fold(builder, tripword::PoolBuilder::clock);
        builder = given.limits.into_iter().fold(builder, tripword::PoolBuilder::limits);
        let built = events::after(py, || py.detach(|| builder.build(endpoints)));
        interruption::check(py)?;
        let (core, hooks) = (built.or_raise(py)?, Py::new(py, given.hooks)?);
        let name = PyString::new(py, core.name()).unbind();
        options::created(Bound::new(py, Self { core, hooks, name, keywords: keywords.unbind() })?)
    }

    /// Waits its turn, calls `function` with an endpoint before `args`, and awaits what it returns.
    #[pyo3(signature = (function, /, *args, **kwargs))]
    fn call_async<'py>(
        this: &Bound<'py, Self>,
        function: Object<'py>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = this.py();
        let (function, args, kwargs) = match Kind::of(&function)? {
            Kind::Coroutine => (function, args.clone(), kwargs),
            _ => (
                POOL_CALL_AND_AWAIT.get(py)?.clone(),
                (function, args, kwargs).into_pyobject(py)?,
                None,
            ),
        };
        let call = |args: Arguments<'_>| PoolCall::later(this, Kind::Coroutine, &function, args);
        Ok(Arguments::unpack(&args, kwargs, call)??)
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

    /// A permit for one call, whose name is the endpoint. Raises `Rejected`.
    #[pyo3(signature = (*, avoid=None, priority=None, retry=false, timeout=None))]
    fn acquire<'py>(
        this: &Bound<'py, Self>,
        avoid: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Permit>> {
        let attempt = convert::attempt(priority, retry, timeout)?;
        let (breaker, ticket) = Self::admit(this, attempt, &avoided(avoid)?)?;
        Ok(Permit::new(&breaker, ticket)?)
    }

    /// A permit for one call, or None. It never waits.
    #[pyo3(signature = (*, avoid=None, priority=None, retry=false))]
    fn try_acquire<'py>(
        this: &Bound<'py, Self>,
        avoid: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
    ) -> PyResult<Option<Object<'py>>> {
        let attempt = convert::attempt(priority, retry, None)?;
        match this.get().choose(this.py(), attempt, Patience::None, &avoided(avoid)?).block() {
            Ok(chosen) => Ok(Some(Self::permit(this, Ok(chosen))?)),
            Err(_) => Ok(interruption::check(this.py()).map(|()| None)?),
        }
    }

    /// `acquire` for `await` and `async with`.
    #[pyo3(signature = (*, avoid=None, priority=None, retry=false, timeout=None))]
    fn acquire_async<'py>(
        this: Bound<'py, Self>,
        avoid: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Acquiring>> {
        let (attempt, avoid) = (convert::attempt(priority, retry, timeout)?, avoided(avoid)?);
        Acquiring::new(this.py(), Request::Pooled(this.unbind(), avoid, attempt))
    }

    /// Replaces the list. Those that stay keep their history, and calls in flight end as usual.
    fn set_endpoints(&self, endpoints: &Object<'_>) -> PyResult<()> {
        let (py, endpoints) = (endpoints.py(), names("endpoints", endpoints)?);
        let set = events::after(py, || py.detach(|| self.core.set_endpoints(endpoints)));
        interruption::check(py)?;
        set.or_raise(py)
    }

    /// How each endpoint is doing.
    fn endpoints(&self, py: Python<'_>) -> PyResult<Vec<Endpoint>> {
        let endpoints = self.core.endpoints();
        interruption::check(py)?;
        Ok(endpoints.into_iter().map(Endpoint).collect())
    }

    /// Calls `listener` for each endpoint's changes of state, ejections and returns, and returns it.
    #[pyo3(signature = (listener, /))]
    fn on_transition<'py>(&self, listener: Object<'py>) -> PyResult<Object<'py>> {
        let kept = Listener::new(self.hooks.bind(listener.py()), &listener)?;
        self.core.on_transition(kept.into_callback());
        Ok(listener)
    }

    #[getter]
    fn limits(&self, py: Python<'_>) -> Option<Limits> {
        self.core.limits().map(|limits| Limits::wrap(py, limits.clone()))
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Bound<'py, Breaker>> {
        let core =
            this.get().core.breaker(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))?;
        Ok(Breaker::of_pool(core, this)?)
    }

    fn __contains__(&self, name: &Object<'_>) -> bool {
        name.extract().is_ok_and(|name| self.core.breaker(name).is_some())
    }

    fn __len__(&self) -> usize {
        self.core.names().len()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.core.names())?.try_iter()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let Self { core, name, keywords, .. } = this.get();
        REDUCE.get(this.py())?.call1((this, (name, core.names()), keywords))
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Object<'py>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<Pool {:?}: {} endpoints>", self.name.bind(py), self.__len__())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.hooks)?;
        visit.call(&self.keywords)
    }
}

/// How one endpoint of a pool is doing.
#[pyclass(frozen, module = "tripword")]
pub struct Endpoint(tripword::Endpoint);

#[pymethods]
impl Endpoint {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.0.state.member(py)
    }

    #[getter]
    fn ejected(&self) -> bool {
        self.0.ejected
    }

    #[getter]
    fn in_flight(&self) -> u32 {
        self.0.in_flight
    }

    #[getter]
    fn latency(&self) -> Option<f64> {
        self.0.latency.map(|latency| latency.as_secs_f64())
    }

    #[getter]
    fn success_rate(&self) -> f64 {
        self.0.success_rate
    }

    #[getter]
    fn ejections(&self) -> u64 {
        self.0.ejections
    }

    fn __repr__(&self) -> String {
        let tripword::Endpoint { state, in_flight, success_rate, .. } = self.0;
        let ejected = if self.0.ejected { ", ejected" } else { "" };
        format!(
            "<Endpoint {:?}: {state}{ejected}, {in_flight} in flight, success rate {success_rate:.2}>",
            self.name()
        )
    }
}
