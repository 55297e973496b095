//! A guarded async generator. The whole of it is one call.

use std::mem::replace;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;
use tripword::raw::Ticket;

use super::Plan;
use super::run::{Asked, Role, Stage};
use super::runners::Coroutine;
use crate::cpython::{
    AsyncItems, Exclusive, Flow, Input, Lean, Object, advance, give_up, intern, next_item, none,
    pool, thread,
};
use crate::package::AS_ASYNC_GENERATOR;

struct Progress {
    stage: Stage,
    /// Whether a step has the stage, and so the duty to end the call.
    lent: bool,
    started: bool,
}

/// A guarded async generator.
#[pyclass(frozen, weakref, immutable_type, module = "tripword._native")]
pub struct AsyncGenerator {
    pub(super) plan: Plan,
    body: Py<PyAny>,
    /// The fallback's items, once they have taken the body's place.
    substitute: OnceLock<Py<PyAny>>,
    progress: Exclusive<Progress>,
}

#[cold]
fn already_running() -> PyErr {
    PyRuntimeError::new_err("asynchronous generator is already running")
}

impl AsyncGenerator {
    pub(super) fn of_call(plan: Plan, body: Object<'_>, stage: Stage) -> Flow<'_> {
        let (py, body) = (body.py(), body.unbind());
        let progress = Exclusive::new(Progress { stage, lent: false, started: false });
        Ok(Self { plan, body, substitute: OnceLock::new(), progress }.create(py)?.into_any())
    }

    /// The stage, and whether the body has had a step before.
    pub(super) fn lend(&self, py: Python<'_>) -> PyResult<(Stage, bool)> {
        let lend = |now: &mut Progress| {
            (!replace(&mut now.lent, true)).then(|| (now.stage, replace(&mut now.started, true)))
        };
        self.progress.briefly(py, lend).ok_or_else(already_running)
    }

    /// Lends the stage if the call is between items, and is no probe and has no timer.
    #[inline(always)]
    pub(super) fn lend_if_ordinary(&self, py: Python<'_>) -> Option<Ticket> {
        self.progress.briefly(py, |now| match now.stage {
            Stage::Admitted(ticket) if now.started && !ticket.is_probe() && !ticket.is_timed() => {
                (!replace(&mut now.lent, true)).then_some(ticket)
            }
            _ => None,
        })
    }

    /// Ends the loan, with the new stage if it has changed.
    #[inline(always)]
    pub(super) fn give_back(&self, py: Python<'_>, stage: Option<Stage>) {
        self.progress.briefly(py, |now| {
            now.lent = false;
            if let Some(stage) = stage {
                now.stage = stage;
            }
        });
    }

    /// Closes the body, which has not started and so cannot await.
    pub(super) fn discard<'py>(&self, py: Python<'py>) -> Flow<'py, ()> {
        let closing = self.body.bind(py).call_method0(intern!(py, "aclose"))?;
        advance(&closing, Input::Send(&none(py))).map(drop)
    }

    /// Goes on with `items`, and returns the awaitable of their first.
    pub(super) fn replace<'py>(&self, items: &Object<'py>) -> Flow<'py> {
        let substitute = AS_ASYNC_GENERATOR.call(items.py(), [items])?;
        let _ = self.substitute.set(substitute.clone().unbind());
        next_item(&substitute)
    }

    #[inline(always)]
    fn source<'a, 'py>(&'a self, py: Python<'py>) -> &'a Object<'py> {
        thread::adopt(py);
        self.substitute.get().unwrap_or(&self.body).bind(py)
    }

    fn is_fresh(&self, py: Python<'_>) -> bool {
        self.progress.briefly(py, |now| !now.lent && matches!(now.stage, Stage::Fresh))
    }

    pub(super) fn has_ended(&self, py: Python<'_>) -> bool {
        self.source(py).getattr(intern!(py, "ag_frame")).is_ok_and(|frame| frame.is_none())
    }
}

#[inline(always)]
fn step(role: Role, awaitable: Object<'_>) -> PyResult<Object<'_>> {
    Ok(Coroutine::run(role, awaitable, Stage::Fresh)?)
}

impl AsyncItems for AsyncGenerator {
    #[inline(always)]
    fn next<'py>(this: &Bound<'py, Self>) -> Flow<'py> {
        let awaitable = next_item(this.get().source(this.py()))?;
        Coroutine::run(Role::Item(this.clone().unbind(), Asked::Send), awaitable, Stage::Fresh)
    }
}

#[pymethods]
impl AsyncGenerator {
    fn __aiter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __anext__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        Ok(Self::next(this)?)
    }

    fn asend<'py>(this: Bound<'py, Self>, value: &Object<'py>) -> PyResult<Object<'py>> {
        let py = this.py();
        let awaitable = this.get().source(py).call_method1(intern!(py, "asend"), (value,))?;
        if !value.is_none() && this.get().is_fresh(py) {
            // The body's own `TypeError`, which does not start it.
            return Ok(awaitable);
        }
        step(Role::Item(this.unbind(), Asked::Send), awaitable)
    }

    #[pyo3(signature = (*error))]
    fn athrow<'py>(this: Bound<'py, Self>, error: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        let py = this.py();
        let awaitable = this.get().source(py).call_method1(intern!(py, "athrow"), error)?;
        step(Role::Item(this.unbind(), Asked::Throw), awaitable)
    }

    fn aclose(this: Bound<'_, Self>) -> PyResult<Object<'_>> {
        let py = this.py();
        let awaitable = this.get().source(py).call_method0(intern!(py, "aclose"))?;
        step(Role::Closing(this.unbind()), awaitable)
    }

    #[getter(__class__)]
    fn class<'py>(&self, py: Python<'py>) -> Bound<'py, PyType> {
        self.body.bind(py).get_type()
    }

    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        self.source(name.py()).getattr(name)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<guarded {:?}>", self.body.bind(py))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.plan.traverse(&visit)?;
        visit.call(&self.body)?;
        visit.call(self.substitute.get())
    }
}

impl Lean for AsyncGenerator {
    pool!();

    fn dispose(self, py: Python<'_>) {
        let Progress { stage, lent, started } = self.progress.into_inner();
        give_up(py, self.substitute.into_inner());
        self.body.drop_ref(py);
        if let (Stage::Admitted(ticket), false) = (stage, lent) {
            // One that has started is between items, so it has yielded.
            let outcome = if started { Outcome::Success } else { Outcome::Abandoned };
            self.plan.breaker.get().drop_call(ticket, outcome);
        }
        self.plan.dispose(py);
    }
}
