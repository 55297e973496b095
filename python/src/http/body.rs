//! The body of an httpx response. Reading it can still fail, so it holds the call's permit.

use pyo3::exceptions::{PyRuntimeError, PyStopAsyncIteration};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;
use tripword::raw::{Core, Ticket};

use super::Gate;
use crate::cpython::{
    Exclusive, Flow, Input, Lean, Object, Raised, Resumable, Step, advance, awaiting, call,
    give_up, intern, next_item, pool, resumable_methods,
};
use crate::permit::Permit;
use crate::waiting::Done;

pub fn install(py: Python<'_>) {
    <Body as Lean>::install(py);
    <Chunks as Lean>::install(py);
    <Chunks as Resumable>::install(py);
    <AsyncChunks as Lean>::install(py);
    <AsyncChunks as Resumable>::install(py);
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

    #[inline(always)]
    fn chunks<'py>(this: &Bound<'py, Self>, source: PyResult<Object<'py>>) -> Flow<'py, Chunks> {
        let source = source.map_err(|error| this.get().broke(error.into()))?.unbind();
        Ok(Chunks { body: this.clone().unbind(), source })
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
        Ok(Self::chunks(this, source)?.create(this.py())?)
    }

    fn __aiter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, AsyncChunks>> {
        let py = this.py();
        let source = this.get().stream.bind(py).call_method0(intern!(py, "__aiter__"));
        let chunks = Self::chunks(this, source)?;
        Ok(AsyncChunks { chunks, reading: Exclusive::new(None) }.create(py)?)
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

/// The iterator over a sync body.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
struct Chunks {
    body: Py<Body>,
    source: Py<PyAny>,
}

impl Resumable for Chunks {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let body = self.body.get();
        body.progress(py, Core::item_awaited)?;
        let step = advance(self.source.bind(py), input).map_err(|error| body.broke(error))?;
        if let Step::Yield(_) = step {
            body.progress(py, Core::item_arrived)?;
        }
        Ok(step)
    }
}

resumable_methods! {
    impl Chunks {
        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            visit.call(&self.body)?;
            visit.call(&self.source)
        }
    }
}

impl Lean for Chunks {
    pool!();

    fn dispose(self, py: Python<'_>) {
        self.source.drop_ref(py);
        self.body.drop_ref(py);
    }
}

/// The iterator over an async body. It is also what awaits each chunk, which saves an object.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
struct AsyncChunks {
    chunks: Chunks,
    reading: Exclusive<Option<Py<PyAny>>>,
}

impl Resumable for AsyncChunks {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let body = self.chunks.body.get();
        let reading = self.reading.enter(py).ok_or_else(out_of_turn)?;
        let step = advance(reading.as_ref().ok_or_else(out_of_turn)?.bind(py), input);
        match (input, step) {
            (_, Err(error)) if !error.is::<PyStopAsyncIteration>() => Err(body.broke(error)),
            (Input::Close, Ok(step)) => body.end(py, Outcome::Ignored).map(|()| step),
            (_, Ok(chunk @ Step::Return(_))) => {
                Ok(body.progress(py, Core::item_arrived).map(|()| chunk)?)
            }
            (_, step) => step,
        }
    }
}

#[cold]
fn out_of_turn() -> PyErr {
    PyRuntimeError::new_err("a body is read one chunk at a time")
}

resumable_methods! {
    impl AsyncChunks {
        fn __aiter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }

        fn __anext__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
            let (py, Self { chunks, reading }) = (this.py(), this.get());
            let (body, mut step) = (chunks.body.get(), next_item(chunks.source.bind(py))?);
            if let Some(permit) = body.following(py) {
                permit.get().item_awaited(py)?;
                if let Some(left) = permit.get().time_left(py) {
                    let within = body.gate.get().guard.bind(py).getattr(intern!(py, "within"))?;
                    step = call(&within, [&PyFloat::new(py, left), &step])?;
                }
            }
            let step = awaiting(step)?.unbind();
            let last = reading.enter(py).ok_or_else(out_of_turn)?.replace(step);
            give_up(py, last);
            Ok(this.clone())
        }

        fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }

        // With these three it is an async generator, and httpx2 closes no other kind of iterator.
        fn asend<'py>(this: &Bound<'py, Self>, _value: &Object<'py>) -> PyResult<Bound<'py, Self>> {
            Self::__anext__(this)
        }

        fn athrow<'py>(&self, error: &Object<'py>) -> PyResult<Object<'py>> {
            self.chunks.source.bind(error.py()).call_method1("athrow", (error,))
        }

        fn aclose<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
            let close = self.chunks.source.bind(py).getattr_opt(intern!(py, "aclose"))?;
            close.map_or_else(|| Ok(Done::get(py)), |close| close.call0())
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            self.reading.traverse(&visit, |step| visit.call(step))?;
            self.chunks.__traverse__(visit)
        }
    }
}

impl Lean for AsyncChunks {
    pool!();

    fn dispose(self, py: Python<'_>) {
        give_up(py, self.reading.into_inner());
        self.chunks.dispose(py);
    }
}
