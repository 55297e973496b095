//! The body of an httpx response. Reading it can still fail, so it holds the call's permit.

use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use tripword::Outcome;
use tripword::raw::{Core, Ticket};

use super::Gate;
use crate::cpython::{
    Exclusive, Flow, Input, Lean, Object, Raised, Resumable, Step, advance, awaiting, call,
    give_up, next_item, none, pool, resumable_methods,
};
use crate::permit::Permit;
use crate::waiting::Done;

pub fn install(py: Python<'_>) {
    <Body as Lean>::install(py);
    <Chunks as Lean>::install(py);
    <Chunks as Resumable>::install(py);
    <Reading as Lean>::install(py);
    <Reading as Resumable>::install(py);
}

/// Stands in for `stream`.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
pub struct Body {
    stream: Py<PyAny>,
    gate: Py<Gate>,
    request: Py<PyAny>,
    /// What the status said, which holds unless reading fails.
    outcome: Outcome,
    follows_items: bool,
    /// Let go at the end: a response may be kept for long, and would keep its breaker from eviction.
    permit: Exclusive<Option<Py<Permit>>>,
}

impl Body {
    #[inline(always)]
    pub fn new(
        gate: &Bound<'_, Gate>,
        permit: &Bound<'_, Permit>,
        outcome: Outcome,
        request: &Object<'_>,
        stream: Object<'_>,
    ) -> Self {
        let (gate, request) = (gate.clone().unbind(), request.clone().unbind());
        let follows_items = permit.get().follows_items(permit.py());
        let permit = Exclusive::new(Some(permit.clone().unbind()));
        Self { stream: stream.unbind(), gate, request, outcome, follows_items, permit }
    }

    /// The permit, if the core wants to hear of each chunk.
    #[inline(always)]
    fn following<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Permit>> {
        let permit = |it: &mut Option<Py<Permit>>| it.as_ref().map(|it| it.bind(py).clone());
        self.follows_items.then(|| self.permit.briefly(py, permit))?
    }

    #[inline(always)]
    fn progress(&self, py: Python<'_>, change: fn(&Core, &mut Ticket)) -> PyResult<()> {
        self.following(py).map_or(Ok(()), |permit| permit.get().progress(py, change))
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
        let py = method.py();
        if let Some(closing) = &self.gate.get().closing {
            let error = call(closing.bind(py), [self.request.bind(py)])?;
            if !error.is_none() {
                self.fail(&error)?;
            }
        }
        self.end(py, self.outcome)?;
        self.stream.bind(py).call_method0(method)
    }

    #[cold]
    fn fail<'py>(&self, error: &Object<'py>) -> Flow<'py, ()> {
        let py = error.py();
        let Some(permit) = self.take_permit(py) else { return Ok(()) };
        call(&self.gate.get().guard.bind(py).getattr("raised")?, [&permit, error]).map(drop)
    }

    /// Ends the call by `error`, and gives what is to be raised.
    #[cold]
    fn broke<'py>(&self, error: Raised<'py>) -> Raised<'py> {
        match self.fail(error.value()) {
            Ok(()) => error,
            Err(interruption) => interruption.during(error.value()),
        }
    }
}

impl Lean for Body {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        give_up(py, self.permit.into_inner());
        self.stream.drop_ref(py);
        self.request.drop_ref(py);
        self.gate.drop_ref(py);
    }
}

#[pymethods]
impl Body {
    /// For `isinstance`. An instance of a real subclass costs several times as much to make.
    #[getter(__class__)]
    fn class(&self) -> &Py<PyAny> {
        &self.gate.get().stream_class
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Chunks>> {
        let source = this.get().stream.bind(this.py()).try_iter().map(Bound::into_any);
        Ok(Chunks(Part::of(this, source.map_err(Raised::from))?).create(this.py())?)
    }

    fn __aiter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Chunks>> {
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
        visit.call(&self.stream)?;
        visit.call(&self.gate)?;
        visit.call(&self.request)?;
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
struct Chunks(Part);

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
        if let Some(permit) = body.get().following(py) {
            permit.get().item_awaited(py)?;
            if let Some(left) = permit.get().time_left(py) {
                let within = body.get().gate.get().guard.bind(py).getattr(intern!(py, "within"))?;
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

    // With these three it is an async generator, and httpx2 closes no other kind of iterator.
    fn asend<'py>(this: &Bound<'py, Self>, _value: &Object<'py>) -> PyResult<Object<'py>> {
        Self::__anext__(this)
    }

    fn athrow<'py>(&self, error: &Object<'py>) -> PyResult<Object<'py>> {
        self.0.source.bind(error.py()).call_method1("athrow", (error,))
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
struct Reading(Part);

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
