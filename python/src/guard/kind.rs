//! Whether calling a function runs it.

use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyType};

use crate::cpython::{Flow, Object, attached, function_flags, intern};
use crate::package::{METHOD, PARTIAL};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Coroutine,
    Generator,
    AsyncGenerator,
}

impl Kind {
    #[inline(always)]
    pub fn of<'py>(function: &Object<'py>) -> Flow<'py, Self> {
        match function_flags(function)? {
            Some(flags) => Ok(Self::of_flags(flags)),
            None => Self::of_other(function),
        }
    }

    #[inline(always)]
    fn of_flags(flags: c_int) -> Self {
        match flags & (ffi::CO_COROUTINE | ffi::CO_GENERATOR | ffi::CO_ASYNC_GENERATOR) {
            0 => Self::Plain,
            ffi::CO_ASYNC_GENERATOR => Self::AsyncGenerator,
            ffi::CO_GENERATOR if flags & ffi::CO_ITERABLE_COROUTINE == 0 => Self::Generator,
            _ => Self::Coroutine,
        }
    }

    #[inline(never)]
    fn of_other<'py>(callable: &Object<'py>) -> Flow<'py, Self> {
        let (py, class) = (callable.py(), callable.get_type());
        if class.is(METHOD.get(py)?) {
            return Self::of(&callable.getattr(intern!(py, "__func__"))?);
        }
        if callable.is_instance_of::<PyCFunction>() || callable.is_instance_of::<PyType>() {
            return Ok(Self::Plain);
        }
        if let Ok(guarded) = callable.cast_exact::<super::function::Guarded>() {
            return Ok(guarded.get().kind);
        }
        if class.is_subclass(PARTIAL.get(py)?)? {
            return Self::of(&callable.getattr(intern!(py, "func"))?);
        }
        if !callable.is_callable() {
            return Err(crate::convert::wrong_type("the function", callable, "callable").into());
        }
        let of_method =
            function_flags(&class.getattr(intern!(py, "__call__"))?)?.map(Self::of_flags);
        if let Some(kind) = of_method.filter(|kind| *kind != Self::Plain) {
            return Ok(kind);
        }
        Ok(attached(py, |_| Self::posed_as(callable))?)
    }

    /// Compiled functions and mocks have no `__call__` to tell by, but pose as functions.
    fn posed_as(callable: &Object<'_>) -> PyResult<Self> {
        let Some(code) = callable.getattr_opt(intern!(callable.py(), "__code__"))? else {
            return Ok(Self::Plain);
        };
        let flags = code.getattr_opt("co_flags")?.and_then(|flags| flags.extract().ok());
        Ok(flags.map_or(Self::Plain, Self::of_flags))
    }
}

/// "plain", "coroutine", "generator" or "async_generator".
#[pyfunction]
pub fn kind_of(function: &Object<'_>) -> PyResult<&'static str> {
    Ok(match Kind::of(function)? {
        Kind::Plain => "plain",
        Kind::Coroutine => "coroutine",
        Kind::Generator => "generator",
        Kind::AsyncGenerator => "async_generator",
    })
}
