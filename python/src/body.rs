//! The body of an HTTP response. Reading it can still fail, so it holds the call's permit.

use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use tripword::Outcome;

use crate::cpython::{
    Exclusive, Flow, Input, Lean, Object, Raised, Resumable, Step, advance, awaiting, call,
    next_item, none, pool, resumable_methods,
};
use crate::permit::Permit;
use crate::verdict::Verdict;

pub fn install(py: Python<'_>) {
    <Chunks as Lean>::install(py);
    <Chunks as Resumable>::install(py);
    <Reading as Lean>::install(py);
    <Reading as Resumable>::install(py);
}

/// Stands in for `stream`. A subclass gives it `record_error`, and `within` if it is async.
#[pyclass(frozen, subclass, module = "tripword._native")]
pub struct Body {
    stream: Py<PyAny>,
    /// What the status said, which holds unless reading fails.
    verdict: Verdict,
    /// Let go at the end: a response may be kept for long, and would keep its breaker from eviction.
    permit: Exclusive<Option<Py<Permit>>>,
}

impl Body {
    #[inline]
    fn take_permit<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Permit>> {
        self.permit.briefly(py, Option::take).map(|permit| permit.into_bound(py))
    }

    #[inline]
    fn end<'py>(&self, py: Python<'py>, verdict: Verdict) -> Flow<'py, ()> {
        self.take_permit(py).map_or(Ok(()), |permit| permit.get().report(py, verdict, None))
    }

    #[inline]
    fn close_by<'py>(&self, method: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        self.end(method.py(), self.verdict)?;
        self.stream.bind(method.py()).call_method0(method)
    }

    /// Ends the call by `error`, and gives what is to be raised.
    #[cold]
    fn fail<'py>(this: &Bound<'py, Self>, error: Raised<'py>) -> Raised<'py> {
        let Some(permit) = this.get().take_permit(this.py()) else { return error };
        let record = || call(&this.getattr("record_error")?, [&permit, error.value()]);
        match record() {
            Ok(_) => error,
            Err(interruption) => interruption.during(error.value()),
        }
    }
}

#[pymethods]
impl Body {
    #[new]
    #[pyo3(signature = (stream, permit, outcome, /))]
    fn new(stream: Py<PyAny>, permit: Py<Permit>, outcome: &Object<'_>) -> PyResult<Self> {
        let verdict = Verdict::parse("outcome", outcome)?;
        Ok(Self { stream, verdict, permit: Exclusive::new(Some(permit)) })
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
        visit.call(&self.stream)?;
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
        let source = source.map_err(|error| Body::fail(body, error))?.unbind();
        Ok(Self { body: body.clone().unbind(), source })
    }

    #[inline(always)]
    fn advance<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        advance(self.source.bind(py), input).map_err(|error| {
            let is_end = error.is::<PyStopAsyncIteration>();
            if is_end { error } else { Body::fail(self.body.bind(py), error) }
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
        self.0.advance(py, input)
    }
}

impl Chunks {
    fn next<'py>(this: &Bound<'py, Self>) -> Flow<'py> {
        let (py, Self(part)) = (this.py(), this.get());
        let (body, mut step) = (part.body.bind(py), next_item(part.source.bind(py))?);
        if let Some(left) = body.get().permit.briefly(py, |it| it.as_ref()?.get().time_left(py)) {
            step = call(&body.getattr(intern!(py, "within"))?, [&PyFloat::new(py, left), &step])?;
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
        if let Input::Close = input {
            self.0.body.get().end(py, Outcome::Ignored.into())?;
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
