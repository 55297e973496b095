//! Waiting for a slot or for a fleet's store.
//!
//! The sleeping is done in `_waiting.py`, by whatever the caller runs on: a thread, a greenlet,
//! asyncio or trio. So a waiter answers Ctrl-C and cancellation as any other does.

use std::sync::Arc;
use std::task::{Wake, Waker};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyFloat;
use pyo3::{PyTraverseError, PyVisit};
use tripword::Attempt;
use tripword::raw::{self, Progress};

use crate::blocks::Held;
use crate::breaker::Breaker;
use crate::cpython::{
    Exclusive, Flow, Input, Lean, Object, Raised, Resumable, Step, advance, call, give_up, none,
    pool, resumable_methods, shortcut,
};
use crate::events;
use crate::limits::{Ask, Limits, Slot};
use crate::package::{AWAIT_TURN, BLOCK};
use crate::permit::Permit;
use crate::pool::Pool;
use crate::registry::Registry;

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Acquiring as Lean>::install(py);
    <Acquiring as Resumable>::install(py);
    Done::install(py);
    let _ = DONE.set(py, Py::new(py, Done)?);
    shortcut!(py, Acquiring.__aenter__, |this| Acquiring::__aenter__(this.clone()))?;
    shortcut!(py, Acquiring.__aexit__, |this, kind, error, traceback| {
        this.get().__aexit__(kind, error, traceback)
    })
}

/// Whoever waits for shared limits is woken from a thread that cannot call Python.
pub fn relay_for(py: Python<'_>, limits: &tripword::Limits) -> PyResult<()> {
    if limits.scope() == tripword::Scope::Process { Ok(()) } else { events::need_relay(py) }
}

struct Wakeup(Py<PyAny>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        events::deliver(move |py| call(self.0.bind(py), []).map_or_else(Raised::set_aside, drop));
    }
}

type Poll = Box<dyn for<'py> FnMut(Python<'py>, &Waker) -> Progress<Flow<'py>> + Send>;

/// A wait for a permit or a slot.
#[pyclass(frozen, module = "tripword._native")]
pub struct Wait(Exclusive<Option<Poll>>);

impl Wait {
    /// `wait`, whose end `answer` turns into a permit, a slot or a rejection.
    pub fn new<W: raw::Wait + Send + 'static>(
        py: Python<'_>,
        mut wait: W,
        answer: impl for<'py> Fn(Python<'py>, W::Output) -> Flow<'py> + Send + 'static,
    ) -> PyResult<Bound<'_, Self>> {
        Self::polling(py, move |_, waker| wait.poll(waker), answer)
    }

    pub fn polling<T>(
        py: Python<'_>,
        mut poll: impl FnMut(Python<'_>, &Waker) -> Progress<T> + Send + 'static,
        answer: impl for<'py> Fn(Python<'py>, T) -> Flow<'py> + Send + 'static,
    ) -> PyResult<Bound<'_, Self>> {
        let poll: Poll = Box::new(move |py, waker| match poll(py, waker) {
            Progress::Done(end) => Progress::Done(answer(py, end)),
            Progress::Pending(at_most) => Progress::Pending(at_most),
        });
        Bound::new(py, Self(Exclusive::new(Some(poll))))
    }

    #[cold]
    pub fn for_permit<'py>(
        breaker: &Bound<'py, Breaker>,
        waiting: Box<raw::Waiting>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, breaker) = (breaker.py(), breaker.clone().unbind());
        breaker.get().core.limits().map_or(Ok(()), |limits| relay_for(py, limits))?;
        Self::new(py, waiting, move |py, decision| match decision {
            Ok(ticket) => Ok(Permit::new(breaker.bind(py), ticket)?.into_any()),
            Err(refusal) => Err(breaker.get().rejected(py, refusal)),
        })
    }
}

#[pymethods]
impl Wait {
    /// The permit or slot, or else the most seconds to sleep unless `wake` is called.
    fn poll<'py>(&self, wake: Object<'py>) -> PyResult<Object<'py>> {
        let py = wake.py();
        let over = || PyRuntimeError::new_err("the wait is over");
        let mut wait = self.0.enter(py).ok_or_else(over)?;
        match wait.as_mut().ok_or_else(over)?(py, &Arc::new(Wakeup(wake.unbind())).into()) {
            Progress::Pending(at_most) => Ok(PyFloat::new(py, at_most.as_secs_f64()).into_any()),
            Progress::Done(answer) => {
                *wait = None;
                Ok(answer?)
            }
        }
    }

    /// Leaves the queue, and passes on a slot that had just been given.
    fn cancel(&self, py: Python<'_>) {
        drop(self.0.enter(py).and_then(|mut wait| wait.take()));
    }
}

/// Blocks the thread, or the greenlet, until `wait` is over.
#[cold]
pub fn block(wait: Bound<'_, Wait>) -> Flow<'_> {
    BLOCK.call(wait.py(), [&wait])
}

/// A coroutine that ends when `wait` is over.
#[cold]
pub fn await_turn(wait: Bound<'_, Wait>) -> Flow<'_> {
    AWAIT_TURN.call(wait.py(), [&wait])
}

/// The start of acquiring a permit or a slot.
pub enum Begun<'py> {
    Done(Object<'py>),
    Waiting(Bound<'py, Wait>),
}

impl<'py> Begun<'py> {
    /// A permit that has no `call_timeout` and needed no wait, or else an awaitable for one.
    #[inline(always)]
    pub fn permit_or_turn(self) -> Flow<'py> {
        let is_timed = |it: &Bound<'_, Permit>| it.get().time_left(it.py()).is_some();
        match self {
            Self::Done(permit) if permit.cast_exact().is_ok_and(is_timed) => {
                Ok(Acquiring::ready(permit)?.into_any())
            }
            Self::Done(permit) => Ok(permit),
            Self::Waiting(wait) => await_turn(wait),
        }
    }

    #[inline]
    pub fn block(self) -> Flow<'py> {
        match self {
            Self::Done(granted) => Ok(granted),
            Self::Waiting(wait) => block(wait),
        }
    }
}

/// What an [`Acquiring`] will ask for when it is first awaited.
pub enum Request {
    Permit(Py<Breaker>, Attempt),
    Slot(Py<Limits>, Ask),
    Any(Py<Registry>, Vec<String>, Attempt),
    Pooled(Py<Pool>, Vec<String>, Attempt),
    Granted(Py<PyAny>),
}

#[derive(Default)]
struct Acquisition {
    begun: bool,
    /// The coroutine that waits, if there was need of one.
    waiting: Option<Py<PyAny>>,
    /// Whether `async with` has it, and must be able to end what it was granted.
    in_block: bool,
    granted: Option<Py<PyAny>>,
}

/// A permit or a slot to come. Await it, or use it in `async with`.
#[pyclass(frozen, generic, module = "tripword")]
pub struct Acquiring {
    request: Request,
    progress: Exclusive<Acquisition>,
}

impl Lean for Acquiring {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        let Acquisition { waiting, granted, .. } = self.progress.into_inner();
        give_up(py, waiting);
        give_up(py, granted);
        match self.request {
            Request::Permit(breaker, _) => breaker.drop_ref(py),
            Request::Slot(limits, _) => limits.drop_ref(py),
            Request::Any(registry, ..) => registry.drop_ref(py),
            Request::Pooled(pool, ..) => pool.drop_ref(py),
            Request::Granted(granted) => granted.drop_ref(py),
        }
    }
}

impl Acquiring {
    #[inline(always)]
    pub fn new(py: Python<'_>, request: Request) -> PyResult<Bound<'_, Self>> {
        Ok(Self::create_with(
            py,
            #[inline(always)]
            || Self { request, progress: Exclusive::new(Acquisition::default()) },
        )?)
    }

    pub fn ready(granted: Object<'_>) -> PyResult<Bound<'_, Self>> {
        Self::new(granted.py(), Request::Granted(granted.unbind()))
    }

    /// Starts an `async with` block.
    #[inline]
    fn enter(&self, py: Python<'_>) -> PyResult<()> {
        self.progress.enter(py).ok_or_else(awaited_twice)?.in_block = true;
        Ok(())
    }

    /// Ends the block, which raised `error` unless that is `None`.
    #[inline]
    fn leave<'py>(&self, error: &Object<'py>) -> Flow<'py, ()> {
        let py = error.py();
        let Some(granted) = self.progress.enter(py).and_then(|mut now| now.granted.take()) else {
            return Ok(());
        };
        let granted = granted.into_bound(py);
        if let Ok(permit) = granted.cast_exact::<Permit>() {
            permit.get().leave(error)?;
        } else if let Ok(slot) = granted.cast_exact::<Slot>() {
            slot.get().leave(error)?;
        }
        Ok(())
    }

    #[inline]
    fn begin<'py>(&self, py: Python<'py>) -> Flow<'py, Begun<'py>> {
        match &self.request {
            Request::Permit(breaker, attempt) => Breaker::begin(breaker.bind(py), *attempt),
            Request::Slot(limits, ask) => Limits::begin(limits.bind(py), *ask),
            Request::Any(registry, keys, attempt) => {
                Registry::begin(registry.bind(py), keys.clone(), *attempt)
            }
            Request::Pooled(pool, avoid, attempt) => Pool::begin(pool.bind(py), *attempt, avoid),
            Request::Granted(granted) => Ok(Begun::Done(granted.bind(py).clone())),
        }
    }
}

#[cold]
fn awaited_twice() -> PyErr {
    PyRuntimeError::new_err("this has been awaited already: acquire again for another call")
}

/// What `throw` and `close` do to an awaitable that is not running.
#[cold]
fn interrupt<'py>(py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
    let unstarted = crate::package::AS_GENERATOR.call(py, [&pyo3::types::PyTuple::empty(py)])?;
    advance(&unstarted, input)
}

impl Resumable for Acquiring {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let mut progress = self.progress.enter(py).ok_or_else(awaited_twice)?;
        let step = match (&progress.waiting, input) {
            (Some(waiting), _) => advance(waiting.bind(py), input)?,
            (None, Input::Throw(_) | Input::Close) => return interrupt(py, input),
            (None, _) if progress.begun => return Err(awaited_twice().into()),
            (None, _) => {
                progress.begun = true;
                match self.begin(py)? {
                    Begun::Done(granted) => Step::Return(granted),
                    Begun::Waiting(wait) => advance(
                        progress.waiting.insert(await_turn(wait)?.unbind()).bind(py),
                        input,
                    )?,
                }
            }
        };
        if let (Step::Return(granted), true) = (&step, progress.in_block) {
            if let Ok(permit) = granted.cast_exact::<Permit>() {
                permit.get().begin(py);
            }
            progress.granted.get_or_insert_with(|| granted.clone().unbind());
        }
        Ok(step)
    }
}

resumable_methods! {
    impl Acquiring {
        fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }

        fn __aenter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
            this.get().enter(this.py())?;
            Ok(this)
        }

        #[pyo3(signature = (_kind, error, _traceback, /))]
        fn __aexit__<'py>(
            &self,
            _kind: &Object<'py>,
            error: &Object<'py>,
            _traceback: &Object<'py>,
        ) -> PyResult<Object<'py>> {
            self.leave(error)?;
            Ok(Done::get(error.py()))
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            match &self.request {
                Request::Permit(breaker, _) => visit.call(breaker),
                Request::Slot(limits, _) => visit.call(limits),
                Request::Any(registry, ..) => visit.call(registry),
                Request::Pooled(pool, ..) => visit.call(pool),
                Request::Granted(granted) => visit.call(granted),
            }?;
            self.progress.traverse(&visit, |progress| {
                visit.call(&progress.waiting)?;
                visit.call(&progress.granted)
            })
        }
    }
}

/// An awaitable that gives `None` at once, however often it is awaited.
#[pyclass(frozen, module = "tripword._native")]
pub struct Done;

static DONE: PyOnceLock<Py<Done>> = PyOnceLock::new();

impl Done {
    #[inline]
    pub fn get(py: Python<'_>) -> Object<'_> {
        DONE.get(py).expect("the module has made it").bind(py).clone().into_any()
    }
}

impl Resumable for Done {
    #[inline]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        match input {
            Input::Send(_) => Ok(Step::Return(none(py))),
            _ => interrupt(py, input),
        }
    }
}

resumable_methods! {
    impl Done {
        fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }
    }
}
