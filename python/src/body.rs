//! An HTTP response. Reading its body can still fail, so that holds the call's permit.

use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use tripword::Outcome;
use tripword::raw::{Core, Ticket};

use crate::convert::Named;
use crate::cpython::{
    Exclusive, Flow, Input, Lean, Object, Raised, Resumable, Step, advance, awaiting, call,
    next_item, none, pool, resumable_methods,
};
use crate::permit::Permit;
use crate::verdict::Verdict;
use crate::waiting::Done;

pub fn install(py: Python<'_>) {
    <Chunks as Lean>::install(py);
    <Chunks as Resumable>::install(py);
    <Reading as Lean>::install(py);
    <Reading as Resumable>::install(py);
}

/// Ends a call that has failed by its status. Otherwise it gives the outcome that holds unless the
/// body breaks, and stops the call's clock until that is read.
#[inline(always)]
fn judge(permit: &Permit, response: &Object<'_>, status: &Object<'_>) -> PyResult<Option<Outcome>> {
    let (py, breaker) = (response.py(), permit.breaker.get());
    let mut verdict = Verdict::parse("status", status)?;
    if verdict.is_failure() || breaker.classifies {
        let headers = response.getattr(intern!(py, "headers"))?;
        let header = headers.call_method1(intern!(py, "get"), (intern!(py, "retry-after"),))?;
        let usual = verdict.hinted(Some(&header).filter(|it| !it.is_none()))?;
        verdict = breaker.judge_value(response, usual);
    }
    if verdict.is_failure() {
        permit.report(py, verdict, None)?;
        return Ok(None);
    }
    permit.progress(py, Core::item_paused)?;
    Ok(Some(verdict.outcome))
}

/// [`judge`], for a client that watches the body itself.
#[pyfunction]
#[pyo3(signature = (permit, response, status, /))]
pub fn respond<'py>(
    permit: &Permit,
    response: &Object<'py>,
    status: &Object<'py>,
) -> PyResult<Option<Object<'py>>> {
    judge(permit, response, status)?.map(|outcome| outcome.member(response.py())).transpose()
}

/// Stands in for the stream of an httpx response.
#[pyclass(frozen, subclass, module = "tripword._native")]
pub struct Body {
    stream: Py<PyAny>,
    /// Its `raised` judges an error, and its `within` cuts a read short.
    guard: Py<PyAny>,
    #[pyo3(get)]
    request: Py<PyAny>,
    outcome: Outcome,
    /// Let go at the end: a response may be kept for long, and would keep its breaker from eviction.
    permit: Exclusive<Option<Py<Permit>>>,
}

impl Body {
    #[inline]
    fn permit<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Permit>> {
        self.permit.briefly(py, |it| it.as_ref().map(|permit| permit.bind(py).clone()))
    }

    #[inline]
    fn progress(&self, py: Python<'_>, change: fn(&Core, &mut Ticket)) -> PyResult<()> {
        self.permit(py).map_or(Ok(()), |permit| permit.get().progress(py, change))
    }

    #[inline]
    fn take_permit<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Permit>> {
        self.permit.briefly(py, Option::take).map(|permit| permit.into_bound(py))
    }

    #[inline]
    fn end<'py>(&self, py: Python<'py>, outcome: Outcome) -> Flow<'py, ()> {
        self.take_permit(py).map_or(Ok(()), |permit| permit.get().report(py, outcome.into(), None))
    }

    #[inline]
    fn close_by<'py>(&self, method: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        self.end(method.py(), self.outcome)?;
        self.stream.bind(method.py()).call_method0(method)
    }

    /// Ends the call by `error`, and gives what is to be raised.
    #[cold]
    fn broke<'py>(&self, error: Raised<'py>) -> Raised<'py> {
        match self.fail(error.value()) {
            Ok(()) => error,
            Err(interruption) => Raised::from(interruption).during(error.value()),
        }
    }
}

#[pymethods]
impl Body {
    #[new]
    #[pyo3(signature = (guard, permit, request, response, /))]
    fn new(
        guard: Py<PyAny>,
        permit: Py<Permit>,
        request: Py<PyAny>,
        response: &Object<'_>,
    ) -> PyResult<Self> {
        let py = response.py();
        let stream = response.getattr(intern!(py, "stream"))?.unbind();
        let held = judge(permit.get(), response, &response.getattr(intern!(py, "status_code"))?)?;
        let (outcome, permit) = (held.unwrap_or(Outcome::Ignored), held.map(|_| permit));
        let body = Self { stream, guard, request, outcome, permit: Exclusive::new(permit) };
        if response.getattr(intern!(py, "is_closed"))?.is_truthy()? {
            body.end(py, outcome)?;
        }
        Ok(body)
    }

    /// Ends the call by `error`.
    fn fail(&self, error: &Object<'_>) -> PyResult<()> {
        let py = error.py();
        if let Some(permit) = self.take_permit(py) {
            call(&self.guard.bind(py).getattr(intern!(py, "raised"))?, [&permit, error])?;
        }
        Ok(())
    }

    fn chunks<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Chunks>> {
        let source = this.get().stream.bind(this.py()).try_iter().map(Bound::into_any);
        Ok(Chunks(Part::of(this, source.map_err(Raised::from))?).create(this.py())?)
    }

    fn async_chunks<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Chunks>> {
        let source =
            this.get().stream.bind(this.py()).call_method0(intern!(this.py(), "__aiter__"));
        Ok(Chunks(Part::of(this, source.map_err(Raised::from))?).create(this.py())?)
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.close_by(intern!(py, "close"))
    }

    fn aclose<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.close_by(intern!(py, "aclose"))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        [&self.stream, &self.guard, &self.request].into_iter().try_for_each(|it| visit.call(it))?;
        self.permit.traverse(&visit, |permit| visit.call(permit))
    }
}

/// Something that the stream made, whose errors are the body's.
struct Part {
    body: Py<Body>,
    source: Py<PyAny>,
}

impl Part {
    #[inline(always)]
    fn of<'py>(body: &Bound<'py, Body>, source: Flow<'py>) -> Flow<'py, Self> {
        let source = source.map_err(|error| body.get().broke(error))?.unbind();
        Ok(Self { body: body.clone().unbind(), source })
    }

    #[inline(always)]
    fn advance<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        advance(self.source.bind(py), input).map_err(|error| {
            let is_end = error.is::<PyStopAsyncIteration>();
            if is_end { error } else { self.body.get().broke(error) }
        })
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.body)?;
        visit.call(&self.source)
    }

    #[inline(always)]
    fn dispose(self, py: Python<'_>) {
        self.source.drop_ref(py);
        self.body.drop_ref(py);
    }
}

/// The iterator over a body, of the same kind as its stream's.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
pub struct Chunks(Part);

impl Resumable for Chunks {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let body = self.0.body.get();
        body.progress(py, Core::item_awaited)?;
        let step = self.0.advance(py, input)?;
        if let Step::Yield(_) = step {
            body.progress(py, Core::item_arrived)?;
        }
        Ok(step)
    }
}

impl Chunks {
    fn next<'py>(this: &Bound<'py, Self>) -> Flow<'py> {
        let (py, Self(part)) = (this.py(), this.get());
        let (body, mut step) = (part.body.bind(py), next_item(part.source.bind(py))?);
        if let Some(permit) = body.get().permit(py) {
            permit.get().item_awaited(py)?;
            if let Some(left) = permit.get().time_left(py) {
                let within = body.get().guard.bind(py).getattr(intern!(py, "within"))?;
                step = call(&within, [&PyFloat::new(py, left), &step])?;
            }
        }
        Ok(Reading(Part::of(body, awaiting(step))?).create(py)?.into_any())
    }
}

#[pymethods]
impl Chunks {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.resume(py, Input::Send(&none(py)))?.yielded()
    }

    fn __aiter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __anext__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        Ok(Self::next(this)?)
    }

    fn aclose<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let close = self.0.source.bind(py).getattr_opt(intern!(py, "aclose"))?;
        close.map_or_else(|| Done::get(py), |close| close.call0())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }
}

impl Lean for Chunks {
    pool!();

    fn dispose(self, py: Python<'_>) {
        self.0.dispose(py);
    }
}

/// The wait for an async body's next chunk.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
pub struct Reading(Part);

impl Resumable for Reading {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let step = self.0.advance(py, input)?;
        match (input, &step) {
            (Input::Close, _) => self.0.body.get().end(py, Outcome::Ignored)?,
            (_, Step::Return(_)) => self.0.body.get().progress(py, Core::item_arrived)?,
            (_, Step::Yield(_)) => {}
        }
        Ok(step)
    }
}

resumable_methods! {
    impl Reading {
        fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            self.0.traverse(&visit)
        }
    }
}

impl Lean for Reading {
    pool!();

    fn dispose(self, py: Python<'_>) {
        self.0.dispose(py);
    }
}
