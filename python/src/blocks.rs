//! The quick forms of the methods that `with` and `async with` call.

use pyo3::PyClass;
use pyo3::prelude::*;

use crate::cpython::{Flow, Object, none, quicken};
use crate::limits::Slot;
use crate::permit::Permit;
use crate::waiting::{Acquiring, Done};

#[inline(always)]
fn instance<'a, 'py, T: PyClass>(this: &'a Object<'py>) -> Flow<'py, &'a Bound<'py, T>> {
    Ok(this.cast_exact().map_err(PyErr::from)?)
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    quicken(py.get_type::<Permit>(), "__enter__", |this, _| Ok(this.clone()))?;
    quicken(py.get_type::<Permit>(), "__exit__", |this, error| {
        instance::<Permit>(this)?.get().leave(error)?;
        Ok(none(this.py()))
    })?;
    quicken(py.get_type::<Slot>(), "__enter__", |this, _| Ok(this.clone()))?;
    quicken(py.get_type::<Slot>(), "__exit__", |this, _| {
        instance::<Slot>(this)?.get().release(this.py());
        Ok(none(this.py()))
    })?;
    quicken(py.get_type::<Acquiring>(), "__aenter__", |this, _| {
        instance::<Acquiring>(this)?.get().enter(this.py())?;
        Ok(this.clone())
    })?;
    quicken(py.get_type::<Acquiring>(), "__aexit__", |this, error| {
        instance::<Acquiring>(this)?.get().leave(error)?;
        Ok(Done::get(this.py())?)
    })
}
