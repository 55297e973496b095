//! `Limits` and `Slot`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Claim, Refusal};
use tripword::{Attempt, LimitsBuilder, Priority, Resource};

use crate::blocks::{Held, held_methods};
use crate::clock::ManualClock;
use crate::convert::{self, Named, wrong_type};
use crate::cpython::{Flow, Latch, Lean, Object, Raised, pool, shortcut, thread};
use crate::errors::{OrRaise, on_a_loop, rejected};
use crate::events;
use crate::package::REDUCE;
use crate::reports::Usage;
use crate::tasks::runs_a_loop;
use crate::waiting::{Acquiring, Begun, Request, Wait, block, relay_for};

/// Hard ceilings on requests, waiting callers, connections, pools and retries.
#[pyclass(frozen, weakref, module = "tripword")]
pub struct Limits {
    pub core: tripword::Limits,
    #[pyo3(get)]
    name: Py<PyString>,
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Slot as Lean>::install(py);
    Slot::install_blocks(py)?;
    shortcut!(py, Limits.acquire, |this| Limits::acquire(this, None, None, false, None))?;
    shortcut!(py, Limits.acquire_async, |this| Limits::acquire_async(
        this.clone(),
        None,
        None,
        false,
        None
    ))
}

impl Drop for Limits {
    /// The callbacks of weak references come next.
    fn drop(&mut self) {
        Python::try_attach(thread::adopt);
    }
}

/// What a caller asks of [`Limits`].
#[derive(Clone, Copy)]
pub struct Ask {
    resource: Resource,
    attempt: Attempt,
}

impl Ask {
    #[inline(always)]
    fn parse(
        resource: Option<&Object<'_>>,
        priority: Option<&Object<'_>>,
        retry: bool,
        timeout: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let resource = match resource {
            Some(given) => Resource::parse("resource", given)?,
            None => Resource::Request,
        };
        Ok(Self { resource, attempt: convert::attempt(priority, retry, timeout)? })
    }

    #[inline]
    fn claim(self) -> Claim {
        Claim::new(self.resource, self.attempt)
    }
}

fn keys(high: Option<&Object<'_>>, keys: Option<&Bound<'_, PyDict>>) -> PyResult<LimitsBuilder> {
    let mut builder = tripword::Limits::builder();
    let mut set = |priority, key: Object<'_>, given: Object<'_>| {
        convert::set_key(key.extract()?, &given, |key, value| builder.set(priority, key, value))
    };
    for (key, given) in keys.into_iter().flatten() {
        set(Priority::Default, key, given)?;
    }
    if let Some(high) = high {
        let high = high.cast::<PyMapping>().map_err(|_| wrong_type("high", high, "a dict"))?;
        for item in high.items()? {
            let (key, given) = item.extract()?;
            set(Priority::High, key, given)?;
        }
    }
    Ok(builder)
}

impl Limits {
    pub fn wrap(py: Python<'_>, core: tripword::Limits) -> Self {
        Self { name: PyString::new(py, core.name()).unbind(), core }
    }

    fn overloaded<'py>(&self, py: Python<'py>, full: Resource) -> Raised<'py> {
        rejected(self.name.bind(py), Refusal::overloaded(full), None)
    }

    /// Starts to acquire a slot.
    #[inline]
    pub fn begin<'py>(this: &Bound<'py, Self>, ask: Ask) -> Flow<'py, Begun<'py>> {
        match this.get().core.begin(ask.resource, ask.attempt) {
            Ok(None) => Self::answer(this, ask, Ok(())).map(Begun::Done),
            Err(full) => Err(this.get().overloaded(this.py(), full)),
            Ok(Some(waiter)) => {
                relay_for(this.py(), &this.get().core)?;
                let limits = this.clone().unbind();
                let wait = Wait::new(this.py(), waiter, move |py, taken| {
                    Self::answer(limits.bind(py), ask, taken)
                });
                Ok(Begun::Waiting(wait?))
            }
        }
    }

    #[inline]
    fn answer<'py>(this: &Bound<'py, Self>, ask: Ask, taken: Result<(), Resource>) -> Flow<'py> {
        taken.map_err(|full| this.get().overloaded(this.py(), full))?;
        let slot =
            Slot { limits: this.clone().unbind(), claim: ask.claim(), released: Latch::default() };
        Ok(slot.create(this.py())?.into_any())
    }
}

#[pymethods]
impl Limits {
    #[new]
    #[pyo3(signature = (*, name=None, high=None, clock=None, **limits))]
    fn new(
        py: Python<'_>,
        name: Option<&str>,
        high: Option<&Object<'_>>,
        clock: Option<&ManualClock>,
        limits: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        crate::package::load(py)?;
        let mut builder = name.into_iter().fold(keys(high, limits)?, LimitsBuilder::name);
        if let Some(clock) = clock {
            builder = builder.clock(clock.0.clone());
        }
        let core = builder.build().or_raise(py)?;
        events::relay_fleet(py, core.scope())?;
        Ok(Self::wrap(py, core))
    }

    /// A slot, for which the thread may wait its turn. Raises `Rejected`.
    #[pyo3(signature = (resource=None, *, priority=None, retry=false, timeout=None))]
    #[inline(always)]
    fn acquire<'py>(
        this: &Bound<'py, Self>,
        resource: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let ask = Ask::parse(resource, priority, retry, timeout)?;
        Ok(match Self::begin(this, ask)? {
            Begun::Done(slot) => slot,
            Begun::Waiting(wait) if runs_a_loop(this.py())? => {
                drop(wait);
                Self::answer(this, ask, this.get().core.take(ask.claim())).map_err(on_a_loop)?
            }
            Begun::Waiting(wait) => block(wait)?,
        })
    }

    /// A slot, or None. It never waits.
    #[pyo3(signature = (resource=None, *, priority=None, retry=false))]
    fn try_acquire<'py>(
        this: &Bound<'py, Self>,
        resource: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
    ) -> PyResult<Option<Object<'py>>> {
        let ask = Ask::parse(resource, priority, retry, None)?;
        if this.get().core.take(ask.claim()).is_err() {
            return Ok(None);
        }
        Ok(Some(Self::answer(this, ask, Ok(()))?))
    }

    /// `acquire` for `await` and `async with`.
    #[pyo3(signature = (resource=None, *, priority=None, retry=false, timeout=None))]
    fn acquire_async<'py>(
        this: Bound<'py, Self>,
        resource: Option<&Object<'py>>,
        priority: Option<&Object<'py>>,
        retry: bool,
        timeout: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, Acquiring>> {
        let ask = Ask::parse(resource, priority, retry, timeout)?;
        Acquiring::new(this.py(), Request::Slot(this.unbind(), ask))
    }

    /// The counts of one resource.
    #[pyo3(signature = (resource=None, *, priority=None))]
    fn usage(
        &self,
        resource: Option<&Object<'_>>,
        priority: Option<&Object<'_>>,
    ) -> PyResult<Usage> {
        let claim = Ask::parse(resource, priority, false, None)?.claim();
        Ok(Usage(self.core.usage(claim.resource(), claim.priority())))
    }

    /// Every key of one priority, with the value in effect.
    #[pyo3(signature = (*, priority=None))]
    fn settings<'py>(
        &self,
        py: Python<'py>,
        priority: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        convert::entries(py, self.core.entries(convert::priority(priority)?))
    }

    /// Changes the keys that are given, and keeps the others and every count.
    #[pyo3(signature = (*, high=None, **limits))]
    fn update(
        &self,
        py: Python<'_>,
        high: Option<&Object<'_>>,
        limits: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        self.core.update(keys(high, limits)?).or_raise(py)
    }

    /// Who shares the ceilings.
    #[getter]
    fn scope<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.core.scope().member(py)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let (py, limits) = (this.py(), this.get());
        let keys = limits.core.entries(Priority::Default).chain(limits.core.scope_entries());
        let keywords = convert::entries(py, keys)?;
        keywords.set_item("high", convert::entries(py, limits.core.entries(Priority::High))?)?;
        keywords.set_item("name", &limits.name)?;
        REDUCE.get(py)?.call1((this, (), keywords))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.core.ptr_eq(&other.core)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.name.bind(py).hash()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let in_use = |resource| {
            Priority::ALL.iter().map(|&each| self.core.usage(resource, each).in_use).sum::<u64>()
        };
        let (requests, pending) = (in_use(Resource::Request), in_use(Resource::Pending));
        format!("<Limits {:?}: {requests} in flight, {pending} pending>", self.name.bind(py))
    }
}

/// One slot of `Limits`. It is given back by `release`, by its `with` block, or when it is dropped.
#[pyclass(frozen, module = "tripword")]
pub struct Slot {
    limits: Py<Limits>,
    claim: Claim,
    released: Latch,
}

impl Held for Slot {
    #[inline]
    fn leave<'py>(&self, error: &Object<'py>) -> Flow<'py, ()> {
        self.release(error.py());
        Ok(())
    }
}

held_methods! {
    impl Slot {
        /// Gives the slot back. A second call changes nothing.
        fn release(&self, py: Python<'_>) {
            if self.released.close(py) {
                self.limits.get().core.release(self.claim);
            }
        }

        fn __repr__(&self, py: Python<'_>) -> String {
            let stage = if self.released.is_closed() { "released" } else { "held" };
            format!("<Slot of {:?}: {} {stage}>", self.limits.get().name.bind(py), self.claim.resource())
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            visit.call(&self.limits)
        }
    }
}

impl Lean for Slot {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        self.release(py);
        self.limits.drop_ref(py);
    }
}
