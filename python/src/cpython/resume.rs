//! The protocol that generators and coroutines share, with no `StopIteration` where CPython allows.

use std::ptr::null_mut;

use pyo3::exceptions::PyStopIteration;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::types::PyTuple;
use pyo3::{PyClass, ffi};

use super::raised::slot;
use super::{Flow, Object, Raised, Raw, call, intern, none, thread};

/// What a generator or coroutine is resumed with.
#[derive(Clone, Copy)]
pub enum Input<'a, 'py> {
    Send(&'a Object<'py>),
    /// The arguments of `throw`.
    Throw(&'a Bound<'py, PyTuple>),
    Close,
}

/// How it stopped, if not by raising.
pub enum Step<'py> {
    Yield(Object<'py>),
    Return(Object<'py>),
}

impl<'py> Step<'py> {
    /// The step as `send` and `throw` report it.
    pub fn yielded(self) -> PyResult<Object<'py>> {
        match self {
            Self::Yield(value) => Ok(value),
            Self::Return(value) => Err(stop_iteration(&value).into()),
        }
    }

    pub fn value(self) -> Object<'py> {
        let (Self::Yield(value) | Self::Return(value)) = self;
        value
    }
}

fn stop_iteration<'py>(value: &Object<'py>) -> Raised<'py> {
    let class = value.py().get_type::<PyStopIteration>();
    call(&class, [value]).map_or_else(|error| error, Raised::of)
}

/// One for the interpreter, which from 3.12 on awaits by `tp_iternext`, and reads only its `value`.
#[inline]
fn bare_stop_iteration(value: Object<'_>) -> Raised<'_> {
    // SAFETY: an exception class has a `tp_new`, which takes null for no arguments. It leaves the
    // value null, so setting that loses no reference.
    unsafe {
        let class = ffi::PyExc_StopIteration.cast::<ffi::PyTypeObject>();
        let made = (*class).tp_new.unwrap_unchecked()(class, null_mut(), null_mut());
        match Raised::check(value.py(), made) {
            Ok(stop) => {
                (*made.cast::<ffi::PyStopIterationObject>()).value = value.into_ptr();
                Raised::of(stop)
            }
            Err(error) => error,
        }
    }
}

/// Whether an `async def` made `value`.
#[inline(always)]
pub fn is_native_coroutine(value: &Object<'_>) -> bool {
    value.get_type_ptr() == &raw mut ffi::PyCoro_Type
}

#[inline(always)]
fn async_slots<'a>(value: &'a Object<'_>) -> Option<&'a ffi::PyAsyncMethods> {
    // SAFETY: a type's table of async slots is null or valid, and the value keeps its type alive.
    unsafe { (*value.get_type_ptr()).tp_as_async.as_ref() }
}

/// The result of a slot that takes an object and gives one.
#[inline(always)]
fn unary<'py>(function: ffi::unaryfunc, object: &Object<'py>) -> Flow<'py> {
    // SAFETY: each caller gives one that accepts this object, and returns a new reference, or null
    // with an exception set.
    unsafe { Raised::check(object.py(), function(object.as_ptr())) }
}

/// `items.__anext__()`.
#[inline(always)]
pub fn next_item<'py>(items: &Object<'py>) -> Flow<'py> {
    match async_slots(items).and_then(|slots| slots.am_anext) {
        Some(anext) => unary(anext, items),
        None => Ok(items.call_method0(intern!(items.py(), "__anext__"))?),
    }
}

/// What `await awaitable` would resume.
#[inline]
pub fn awaiting(awaitable: Object<'_>) -> Flow<'_> {
    match async_slots(&awaitable).and_then(|slots| slots.am_await) {
        Some(begin) if !is_native_coroutine(&awaitable) => unary(begin, &awaitable),
        _ => Ok(awaitable),
    }
}

/// Resumes `target`.
#[inline(always)]
pub fn advance<'py>(target: &Object<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
    let send = async_slots(target).and_then(|slots| slots.am_send);
    let (Some(send), Input::Send(value)) = (send, input) else {
        return advance_by_method(target, input);
    };
    let mut result = null_mut();
    // SAFETY: `am_send` leaves a new reference, or null with an exception set.
    unsafe {
        let how = send(target.as_ptr(), value.as_ptr(), &mut result);
        let value = Raised::check(target.py(), result)?;
        Ok(if how == ffi::PySendResult::PYGEN_NEXT {
            Step::Yield(value)
        } else {
            Step::Return(value)
        })
    }
}

#[inline(never)]
fn advance_by_method<'py>(target: &Object<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
    let py = target.py();
    thread::adopt(py);
    // SAFETY: it is a live object. Every class has the slot, but only an iterator's works.
    let next = unsafe {
        (*target.get_type_ptr()).tp_iternext.filter(|_| ffi::PyIter_Check(target.as_ptr()) != 0)
    };
    let method = |name| target.getattr(name);
    let yielded = match (input, next) {
        // SAFETY: `tp_iternext` gives a new reference, or null with or without an exception.
        (Input::Send(value), Some(next)) if value.is_none() => unsafe {
            match Bound::from_owned_ptr_or_opt(py, next(target.as_ptr())) {
                Some(value) => Ok(value),
                None => match Raised::take_unless_return(py) {
                    Ok(value) => return Ok(Step::Return(value)),
                    Err(error) => Err(error),
                },
            }
        },
        (Input::Send(value), _) => call(&method(intern!(py, "send"))?, [value]),
        (Input::Throw(args), _) => method(intern!(py, "throw"))?.call1(args).map_err(Raised::from),
        (Input::Close, _) => return call(&method(intern!(py, "close"))?, []).map(Step::Return),
    };
    match yielded {
        Ok(value) => Ok(Step::Yield(value)),
        Err(stop) if stop.is::<PyStopIteration>() => {
            // SAFETY: it has just been checked to be a `StopIteration`.
            let value = unsafe {
                let stop = stop.value().as_ptr().cast::<ffi::PyStopIterationObject>();
                Bound::from_borrowed_ptr_or_opt(py, (*stop).value)
            };
            Ok(Step::Return(value.unwrap_or_else(|| none(py))))
        }
        Err(error) => Err(error),
    }
}

/// A class that is a generator or a coroutine. It gets its methods from [`resumable_methods`], and
/// its `__await__`, if it has one, returns itself.
pub trait Resumable: PyClass<Frozen = True> + Sync {
    /// Whether programs, and not only `await`, call `next` on it.
    const IS_GENERATOR: bool = false;

    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>>;

    /// Prepares the class, before any instance exists.
    fn install(py: Python<'_>) {
        // SAFETY: nothing else uses the class yet, and a heap type has a table of async slots.
        unsafe {
            let class = py.get_type::<Self>().as_type_ptr();
            let slots = &mut *(*class).tp_as_async;
            slots.am_send = Some(send::<Self>);
            if slots.am_await.is_some() {
                slots.am_await = Some(ffi::PyObject_SelfIter);
            }
            (*class).tp_iter = Some(ffi::PyObject_SelfIter);
            (*class).tp_iternext = Some(next::<Self>);
            ffi::PyType_Modified(class);
        }
    }
}

unsafe extern "C" fn send<T: Resumable>(this: Raw, value: Raw, out: *mut Raw) -> ffi::PySendResult {
    // SAFETY: CPython calls it attached, with an instance, a live value and a place for the result.
    unsafe {
        let step = slot(|py| {
            let this = Bound::ref_from_ptr(py, &this).cast_unchecked::<T>();
            this.get().resume(py, Input::Send(Bound::ref_from_ptr(py, &value)))
        });
        let (how, result) = match step {
            Some(Step::Yield(value)) => (ffi::PySendResult::PYGEN_NEXT, value.into_ptr()),
            Some(Step::Return(value)) => (ffi::PySendResult::PYGEN_RETURN, value.into_ptr()),
            None => (ffi::PySendResult::PYGEN_ERROR, null_mut()),
        };
        out.write(result);
        how
    }
}

unsafe extern "C" fn next<T: Resumable>(this: Raw) -> Raw {
    // SAFETY: CPython calls it attached, with an instance. Null alone means a return of `None`.
    unsafe {
        slot(|py| {
            let this = Bound::ref_from_ptr(py, &this).cast_unchecked::<T>();
            match this.get().resume(py, Input::Send(&pyo3::types::PyNone::get(py)))? {
                Step::Yield(value) => Ok(value.into_ptr()),
                Step::Return(value) if value.is_none() => Ok(null_mut()),
                Step::Return(value) if T::IS_GENERATOR => Err(stop_iteration(&value)),
                Step::Return(value) => Err(bare_stop_iteration(value)),
            }
        })
    }
    .unwrap_or(null_mut())
}

/// A class that is an async iterator. Its `__anext__` calls [`next`](Self::next).
pub trait AsyncItems: PyClass {
    fn next<'py>(this: &Bound<'py, Self>) -> Flow<'py>;

    /// Prepares the class, before any instance exists.
    fn install(py: Python<'_>) {
        unsafe extern "C" fn anext<T: AsyncItems>(this: Raw) -> Raw {
            // SAFETY: CPython calls it attached, with an instance.
            unsafe { slot(|py| T::next(Bound::ref_from_ptr(py, &this).cast_unchecked())) }
                .map_or(null_mut(), Bound::into_ptr)
        }
        // SAFETY: nothing else uses the class yet, and a heap type has a table of async slots.
        unsafe {
            (*(*py.get_type::<Self>().as_type_ptr()).tp_as_async).am_anext = Some(anext::<Self>);
        }
    }
}

/// The `#[pymethods]` of a [`Resumable`]: the protocol, and then its own.
macro_rules! resumable_methods {
    (impl $class:ident { $($own:tt)* }) => {
        #[pymethods]
        impl $class {
            fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
                this
            }

            fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
                self.send(&$crate::cpython::none(py))
            }

            fn send<'py>(&self, value: &Object<'py>) -> PyResult<Object<'py>> {
                $crate::cpython::thread::enter(value.py())?;
                self.resume(value.py(), Input::Send(value))?.yielded()
            }

            #[pyo3(signature = (*error))]
            fn throw<'py>(&self, error: &Bound<'py, pyo3::types::PyTuple>) -> PyResult<Object<'py>> {
                self.resume(error.py(), Input::Throw(error))?.yielded()
            }

            fn close<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
                Ok(self.resume(py, Input::Close)?.value())
            }

            $($own)*
        }
    };
}

pub(crate) use resumable_methods;
