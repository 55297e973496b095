//! Objects that are made and dropped on every call, at a fraction of the usual cost.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::{PyClass, ffi};

use super::raised::contained;
use super::{Flow, Raised, Raw, thread};

/// A [`Lean`] class, and the memory of a few instances that are gone. The GIL guards that;
/// without one, none is kept.
pub struct Pool {
    class: AtomicPtr<ffi::PyTypeObject>,
    spares: [AtomicPtr<ffi::PyObject>; 2],
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            class: AtomicPtr::new(null_mut()),
            spares: [const { AtomicPtr::new(null_mut()) }; _],
        }
    }
}

/// Defines [`Lean::pool`].
macro_rules! pool {
    () => {
        #[inline(always)]
        fn pool() -> &'static $crate::cpython::Pool {
            static POOL: $crate::cpython::Pool = $crate::cpython::Pool::new();
            &POOL
        }
    };
}

pub(crate) use pool;

/// A class that has no subclass. PyO3 may make its instances too, but does not free them.
pub trait Lean: PyClass<Frozen = True> + Sync {
    /// Whether an instance has a `__dict__`. PyO3 must not make such a one: on 3.11 it lets the
    /// collector run before the value is written.
    const HAS_DICT: bool = false;

    fn pool() -> &'static Pool;

    /// Ends an instance, in place of `Drop`. It gives up each `Py` by `drop_ref`.
    fn dispose(self, py: Python<'_>);

    /// Prepares the class, before any instance exists.
    fn install(py: Python<'_>) {
        let class = py.get_type::<Self>().into_ptr().cast::<ffi::PyTypeObject>();
        // SAFETY: nothing else uses the class yet. The checks show that an instance is a header, the
        // value, and perhaps a dict and a list of weak references, which is all that is freed here.
        unsafe {
            let end = size_of::<ffi::PyObject>() + size_of::<Self>();
            let dict = if Self::HAS_DICT { size_of::<Raw>() } else { 0 };
            let weak = if (*class).tp_weaklistoffset > 0 { size_of::<Raw>() } else { 0 };
            assert_eq!((*class).tp_basicsize.cast_unsigned(), end + dict + weak);
            assert_eq!((*class).tp_dictoffset.cast_unsigned(), if dict > 0 { end } else { 0 });
            assert!(ffi::PyType_IS_GC(class) != 0);
            assert!(ffi::PyType_HasFeature(class, ffi::Py_TPFLAGS_BASETYPE) == 0);
            (*class).tp_dealloc = Some(dealloc::<Self>);
        }
        Self::pool().class.store(class, Relaxed);
    }

    #[inline(always)]
    fn is_class_of(object: &Bound<'_, PyAny>) -> bool {
        object.get_type_ptr() == Self::pool().class.load(Relaxed)
    }

    /// `Bound::new`.
    #[inline(always)]
    fn create(self, py: Python<'_>) -> Flow<'_, Bound<'_, Self>> {
        Self::create_with(py, || self)
    }

    /// Builds the value in place, since copying one that was just written stalls the processor.
    #[inline(always)]
    fn create_with(py: Python<'_>, value: impl FnOnce() -> Self) -> Flow<'_, Bound<'_, Self>> {
        let Pool { class, spares } = Self::pool();
        let (class, spare) =
            (class.load(Relaxed), spares.iter().find(|it| !it.load(Relaxed).is_null()));
        // SAFETY: the module installs the class before it is used. The memory is new, or that of an
        // instance that is gone, and all of it is written before the collector is told of it.
        unsafe {
            let object = if let Some(spare) = spare {
                let kept = spare.load(Relaxed);
                spare.store(null_mut(), Relaxed);
                ffi::PyObject_Init(kept, class)
            } else {
                ffi::PyObject_GC_New::<ffi::PyObject>(class)
            };
            if object.is_null() {
                let value = value();
                let error = Raised::fetch(py);
                value.dispose(py);
                return Err(error);
            }
            let place = object.add(1).cast::<Self>();
            place.write(value());
            if Self::HAS_DICT {
                place.add(1).cast::<Raw>().write(null_mut());
            }
            if let Some(weak) = weak_references(object) {
                weak.write(null_mut());
            }
            ffi::PyObject_GC_Track(object.cast());
            let made = Bound::from_owned_ptr(py, object).cast_into_unchecked::<Self>();
            assert!(std::ptr::eq(made.get(), place));
            Ok(made)
        }
    }
}

/// # Safety
/// `object` has the header of an instance.
#[inline(always)]
unsafe fn weak_references(object: Raw) -> Option<*mut Raw> {
    // SAFETY: a positive offset lies inside the instance.
    unsafe {
        let offset = (*ffi::Py_TYPE(object)).tp_weaklistoffset;
        (offset > 0).then(|| object.byte_offset(offset).cast())
    }
}

unsafe extern "C" fn dealloc<T: Lean>(object: Raw) {
    // SAFETY: CPython calls it attached, with an instance that nobody else can reach. The value and
    // the dict are moved out once, before the memory goes, and each instance owns a reference to
    // its class.
    unsafe {
        let py = Python::assume_attached();
        thread::adopt(py);
        ffi::PyObject_GC_UnTrack(object.cast());
        if weak_references(object).is_some_and(|weak| cfg!(Py_GIL_DISABLED) || !(*weak).is_null()) {
            ffi::PyObject_ClearWeakRefs(object);
        }
        let (class, place) = (ffi::Py_TYPE(object), object.add(1).cast::<T>());
        let (value, dict) = (place.read(), T::HAS_DICT.then(|| place.add(1).cast::<Raw>().read()));
        match T::pool().spares.iter().find(|spare| spare.load(Relaxed).is_null()) {
            Some(spare) if !cfg!(Py_GIL_DISABLED) => spare.store(object, Relaxed),
            _ => ffi::PyObject_GC_Del(object.cast()),
        }
        ffi::Py_DECREF(class.cast());
        let disposed = contained(|| {
            value.dispose(py);
            drop(dict.and_then(|dict| Bound::from_owned_ptr_or_opt(py, dict)));
            Ok(())
        });
        if disposed.is_none() {
            ffi::PyErr_WriteUnraisable(null_mut());
        }
    }
}

/// Gives up a reference, if there is one.
#[inline(always)]
pub fn give_up<T>(py: Python<'_>, reference: Option<Py<T>>) {
    if let Some(reference) = reference {
        reference.drop_ref(py);
    }
}
