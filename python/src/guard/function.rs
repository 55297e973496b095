//! What the decorator returns.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::Priority;

use super::{Fallback, Guard, Kind};
use crate::breaker::Breaker;
use crate::convert;
use crate::cpython::{
    Arguments, Callable, Flow, Lean, Object, VectorcallSlot, call, give_up, none, pool,
    share_between_threads,
};
use crate::package::{CLASS_METHOD, FUNCTION, METHOD, STATIC_METHOD};

/// A guarded function. To `inspect` and to frameworks it is a function like the one that it wraps.
#[pyclass(frozen, dict, weakref, immutable_type, module = "tripword._native")]
pub struct Guarded {
    slot: VectorcallSlot,
    pub(super) kind: Kind,
    function: Py<PyAny>,
    breaker: Py<Breaker>,
    priority: Priority,
    fallback: Option<Py<PyAny>>,
    fallback_on_failure: bool,
    /// Gives the attributes that it lacks, such as `__code__`, by name.
    face: Py<PyAny>,
}

/// Guards `function`. The caller gives the result its name and its docs.
#[pyfunction]
pub fn guard<'py>(
    breaker: Bound<'py, Breaker>,
    function: Object<'py>,
    face: Py<PyAny>,
    fallback: Option<Py<PyAny>>,
    fallback_on_failure: bool,
    priority: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let py = breaker.py();
    let guarded = Guarded {
        slot: VectorcallSlot::of::<Guarded>(),
        kind: Kind::of(&function)?,
        function: function.unbind(),
        breaker: breaker.unbind(),
        priority: convert::priority(priority)?,
        fallback,
        fallback_on_failure,
        face,
    };
    Ok(guarded.create(py)?.into_any()).inspect(share_between_threads)
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Guarded as Lean>::install(py);
    let class = py.get_type::<Breaker>();
    let (breaker, function) = (class.call1(("",))?.cast_into()?, class.into_any());
    let sample = guard(breaker, function, none(py).unbind(), None, false, None)?;
    <Guarded as Callable>::install(sample.cast()?);
    Ok(())
}

impl Lean for Guarded {
    const HAS_DICT: bool = true;

    pool!();

    fn dispose(self, py: Python<'_>) {
        self.function.drop_ref(py);
        self.breaker.drop_ref(py);
        give_up(py, self.fallback);
        self.face.drop_ref(py);
    }
}

impl Callable for Guarded {
    const BINDS: bool = true;

    fn slot(&self) -> &VectorcallSlot {
        &self.slot
    }

    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, args: Arguments<'_>) -> Flow<'py> {
        let fallback = (self.fallback.as_ref())
            .map(|it| Fallback { function: it.bind(py), on_failure: self.fallback_on_failure });
        let guard = Guard { breaker: self.breaker.bind(py), priority: self.priority, fallback };
        guard.call(self.kind, self.function.bind(py), args)
    }
}

#[pymethods]
impl Guarded {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        this.as_any().call(args, kwargs)
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<&Object<'py>>,
        _owner: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        match instance {
            Some(instance) => Ok(METHOD.call(this.py(), [&this, instance])?),
            None => Ok(this.into_any()),
        }
    }

    #[getter(__class__)]
    fn class<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        Ok(FUNCTION.get(py)?.clone())
    }

    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        Ok(call(self.face.bind(name.py()), [name])?)
    }

    /// Binds as what it guards would. A class makes two of its hooks class methods by itself, but
    /// only if they are real functions.
    fn __set_name__(this: &Bound<'_, Self>, owner: &Object<'_>, name: &str) -> PyResult<()> {
        let py = this.py();
        let binding = match name {
            _ if !this.get().function.bind(py).get_type().hasattr("__get__")? => &STATIC_METHOD,
            "__init_subclass__" | "__class_getitem__" => &CLASS_METHOD,
            _ => return Ok(()),
        };
        owner.setattr(name, binding.call(py, [this])?)
    }

    /// Pickles by name, as a function does.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        this.getattr("__qualname__")
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let breaker = this.get().breaker.get().name.bind(this.py());
        Ok(format!("<function {} guarded by {breaker:?}>", this.getattr("__qualname__")?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function)?;
        visit.call(&self.breaker)?;
        visit.call(&self.fallback)?;
        visit.call(&self.face)
    }
}
