//! `Breaker`.

use std::ffi::CStr;
use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Core, Decision, Patience, Refusal, Ticket};
use tripword::{Attempt, Outcome, Priority, Scope};

use crate::convert::{self, Named, wrong_type};
use crate::cpython::{Arguments, Flow, Lean, Object, Raised, Shortcuts, none, pool};
use crate::errors::{OrRaise, rejected};
use crate::guard::{Guard, Kind};
use crate::hooks::{Hooks, Listener};
use crate::limits::Limits;
use crate::options::Options;
use crate::package::DECORATE;
use crate::permit::Permit;
use crate::reports::Snapshot;
use crate::waiting::{Acquiring, Begun, Request, Wait, current_task};
use crate::{events, interruption, package, waiting};

/// A circuit breaker for one dependency, and a decorator for the functions that call it.
#[pyclass(frozen, weakref, module = "tripword")]
pub struct Breaker {
    pub core: tripword::Breaker,
    hooks: Py<Hooks>,
    #[pyo3(get)]
    pub name: Py<PyString>,
    /// `hooks.classifies()`, where a healthy call finds it without another load.
    pub classifies: bool,
    in_registry: bool,
}

impl Lean for Breaker {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        if !self.in_registry && self.core.scope() == Scope::Fleet {
            // It waits for the store to take its last outcomes.
            py.detach(|| drop(self.core));
        }
        self.hooks.drop_ref(py);
        self.name.drop_ref(py);
    }
}

impl Breaker {
    fn build<'py>(
        py: Python<'py>,
        args: &[Object<'py>],
        keywords: impl Iterator<Item = (Object<'py>, Object<'py>)>,
    ) -> PyResult<Bound<'py, Self>> {
        let (mut options, mut by_keyword) = (Options::default(), None);
        package::load(py)?;
        options.read(keywords, |key, given| {
            Ok((key == "name").then(|| by_keyword = Some(given.clone())).is_some())
        })?;
        let (([name], None) | ([], Some(name))) = (args, &by_keyword) else {
            return Err(PyTypeError::new_err("Breaker takes one name, and then only keywords"));
        };
        let name = name.cast::<PyString>().map_err(|_| wrong_type("name", name, "a string"))?;
        let is_local = options.settings.scope() == Scope::Process;
        let mut builder = tripword::Breaker::builder(name.to_str()?).settings(options.settings);
        if let Some(clock) = options.clock {
            builder = builder.clock(clock);
        }
        if let Some(limits) = options.limits {
            builder = builder.limits(limits);
        }
        let built = if is_local {
            builder.build()
        } else {
            events::after(py, || py.detach(|| builder.build()))
        };
        interruption::check(py)?;
        let hooks = options.hooks.create(py)?;
        Ok(Self::wrap(built.or_raise(py)?, name.clone(), hooks, false)?)
    }

    /// One of a registry's breakers.
    #[inline(always)]
    pub fn of_registry<'py>(
        core: tripword::Breaker,
        name: Bound<'py, PyString>,
        hooks: &Py<Hooks>,
    ) -> Flow<'py, Bound<'py, Self>> {
        let py = name.py();
        Self::wrap(core, name, hooks.bind(py).clone(), true)
    }

    #[inline(always)]
    fn wrap<'py>(
        core: tripword::Breaker,
        name: Bound<'py, PyString>,
        hooks: Bound<'py, Hooks>,
        in_registry: bool,
    ) -> Flow<'py, Bound<'py, Self>> {
        let py = name.py();
        if core.scope() == Scope::Fleet {
            events::need_relay(py)?;
        }
        // An instance of a subclass could refer back to the breaker.
        let is_plain = name.is_exact_instance_of::<PyString>();
        let name = if is_plain { name } else { PyString::new(py, core.name()) }.unbind();
        let classifies = hooks.get().classifies();
        Self { core, hooks: hooks.unbind(), name, classifies, in_registry }.create(py)
    }

    #[inline(always)]
    pub fn raw(&self) -> &Arc<Core> {
        self.core.raw()
    }

    #[inline(always)]
    pub fn enter(&self, py: Python<'_>, attempt: Attempt, patience: Patience) -> Decision {
        match self.raw().admit_fast() {
            Some(fast) => Decision::Admitted(fast.ticket()),
            None => self.raw().admit(&attempt, patience, &|| current_task(py)),
        }
    }

    /// Admits a call, for which the thread may have to wait.
    #[inline(always)]
    pub fn admit<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Ticket> {
        Self::wait_out(this, this.get().enter(this.py(), attempt, Patience::Full))
    }

    #[inline(always)]
    pub fn wait_out<'py>(this: &Bound<'py, Self>, entry: Decision) -> Flow<'py, Ticket> {
        match entry {
            Decision::Admitted(ticket) => this.get().admitted(this.py(), ticket),
            Decision::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Decision::Waiting(waiting) => {
                Permit::redeem(&waiting::block(Wait::for_permit(this, waiting)?)?)
            }
        }
    }

    /// Starts to acquire a permit.
    #[inline(always)]
    pub fn begin<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Begun<'py>> {
        match this.get().enter(this.py(), attempt, Patience::Full) {
            Decision::Admitted(ticket) => Ok(Begun::Done(Permit::new(this, ticket)?.into_any())),
            Decision::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Decision::Waiting(waiting) => Ok(Begun::Waiting(Wait::for_permit(this, waiting)?)),
        }
    }

    #[inline]
    pub fn rejected<'py>(&self, py: Python<'py>, refusal: Refusal) -> Raised<'py> {
        interruption::check(py).err().unwrap_or_else(|| rejected(self.name.bind(py), refusal))
    }

    /// Gives the call up if a listener was interrupted while it was admitted.
    #[inline(always)]
    pub fn admitted<'py>(&self, py: Python<'py>, ticket: Ticket) -> Flow<'py, Ticket> {
        interruption::check(py).map(|()| ticket).inspect_err(|_| {
            self.raw().finish(ticket, &Outcome::Abandoned.into());
            interruption::dismiss();
        })
    }

    /// Records a call's outcome, and then raises what interrupted a hook.
    #[inline(always)]
    pub fn finish<'py>(&self, py: Python<'py>, ticket: Ticket, outcome: Outcome) -> Flow<'py, ()> {
        if !(outcome == Outcome::Success && self.raw().succeed_fast(ticket)) {
            self.raw().finish(ticket, &outcome.into());
        }
        interruption::check(py)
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
    fn order<T: Send>(&self, py: Python<'_>, work: impl Send + FnOnce() -> T) -> PyResult<T> {
        let done = if self.core.scope() == Scope::Fleet { py.detach(work) } else { work() };
        interruption::check(py)?;
        Ok(done)
    }
}

impl Shortcuts for Breaker {
    const METHOD: &CStr = c"call";
    const METHOD_DOC: &CStr =
        c"call($self, function, /, *args, **kwargs)\n--\n\nGuards one call of `function`.";
    const GETTER: &CStr = c"state";

    #[inline(always)]
    fn method<'py>(
        this: &Bound<'py, Self>,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let guard =
            Guard { breaker: this, priority: Priority::Default, fallback: None, awaited: None };
        guard.call(Kind::of(function)?, function, args)
    }

    #[inline(always)]
    fn getter<'py>(this: &Bound<'py, Self>) -> Flow<'py> {
        let state = this.get().core.state();
        interruption::check(this.py())?;
        Ok(state.member(this.py())?)
    }

    fn construct<'py>(py: Python<'py>, args: Arguments<'_>) -> Flow<'py> {
        let [positional, names, named] = args.parts(py);
        let keywords = names.iter().cloned().zip(named.iter().cloned());
        Ok(Self::build(py, positional, keywords)?.into_any())
    }
}

#[pymethods]
impl Breaker {
    #[new]
    #[pyo3(signature = (*args, **keywords), text_signature = "(name, **options)")]
    fn new(args: &Bound<'_, PyTuple>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Py<Self>> {
        Ok(Self::build(args.py(), args.as_slice(), keywords.into_iter().flatten())?.unbind())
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
