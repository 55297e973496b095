//! Calls that return before their work is done. `_results.py` knows the kinds of such result.

use pyo3::prelude::*;
use pyo3::types::PyBool;
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;
use tripword::raw::Ticket;

use super::Plan;
use super::run::{Role, Stage};
use super::runners::{Coroutine, Generator, is_coroutine};
use super::stream::AsyncGenerator;
use crate::breaker::Breaker;
use crate::convert::Named;
use crate::cpython::{Classes, Exclusive, Flow, Object, call};
use crate::package::HOW_TO_FOLLOW;
use crate::permit::Permit;

/// The classes of which no instance has work left to do.
static PLAIN: Classes = Classes::new();

#[inline(always)]
pub(super) fn is_known_plain(value: &Object<'_>) -> bool {
    PLAIN.has_class_of(value)
}

/// What to return in place of `value`, if the call is not over until that is. If there is nothing,
/// the call is still to be finished. Its clock stands still until the caller takes it up.
#[inline(never)]
pub(super) fn follow<'py>(
    breaker: &Breaker,
    plan: &dyn Fn() -> Plan,
    ticket: Ticket,
    value: &Object<'py>,
    was_awaited: bool,
) -> Flow<'py, Option<Object<'py>>> {
    let (py, mut paused) = (value.py(), ticket);
    if is_coroutine(value) {
        breaker.raw().item_paused(&mut paused);
        let stage = Stage::Admitted(paused);
        return Coroutine::run(Role::Coroutine(plan()), value.clone(), stage).map(Some);
    }
    let how = HOW_TO_FOLLOW.call(py, [value, &PyBool::new(py, was_awaited)]);
    let how = how.inspect_err(|_| breaker.drop_call(ticket, Outcome::Abandoned))?;
    if how.is_none() {
        PLAIN.add_class_of(value);
    }
    if !how.is_callable() {
        return Ok(None);
    }
    breaker.raw().item_paused(&mut paused);
    let rest = Bound::new(py, Rest { plan: plan(), ticket: Exclusive::new(Some(paused)) })?;
    call(&how, [&rest, value]).map(Some)
}

/// The rest of a call. Its first use goes on with that call, and each later one is a new call.
#[pyclass(frozen, module = "tripword._native")]
pub struct Rest {
    plan: Plan,
    ticket: Exclusive<Option<Ticket>>,
}

impl Rest {
    fn stage(&self, py: Python<'_>) -> Stage {
        self.ticket.briefly(py, Option::take).map_or(Stage::Fresh, Stage::Admitted)
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.get_mut().take() {
            self.plan.breaker.get().drop_call(ticket, Outcome::Abandoned);
        }
    }
}

#[pymethods]
impl Rest {
    /// The call's permit, unless the call has been used.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, Permit>>> {
        let Stage::Admitted(mut ticket) = self.stage(py) else { return Ok(None) };
        self.plan.breaker.get().raw().item_awaited(&mut ticket);
        Ok(Some(Permit::new(self.plan.breaker.bind(py), ticket)?))
    }

    fn coroutine<'py>(&self, body: Object<'py>) -> PyResult<Object<'py>> {
        let py = body.py();
        Ok(Coroutine::run(Role::Coroutine(self.plan.clone_ref(py)), body, self.stage(py))?)
    }

    fn generator<'py>(&self, body: Object<'py>) -> PyResult<Object<'py>> {
        let py = body.py();
        Ok(Generator::run(Role::Generator(self.plan.clone_ref(py)), body, self.stage(py))?)
    }

    fn async_generator<'py>(&self, body: Object<'py>) -> PyResult<Object<'py>> {
        let py = body.py();
        Ok(AsyncGenerator::of_call(self.plan.clone_ref(py), body, self.stage(py))?)
    }

    #[getter]
    fn breaker(&self) -> &Py<Breaker> {
        &self.plan.breaker
    }

    #[getter]
    fn priority<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.plan.priority.member(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.plan.traverse(&visit)
    }
}
