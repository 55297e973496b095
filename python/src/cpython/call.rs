//! Taking and passing on arguments without a tuple or a dict.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyClass, PyTraverseError, PyVisit, ffi};

use super::raised::slot;
use super::{Flow, Object, Raised, Raw, thread};

/// The arguments of a vectorcall, borrowed for `'a`.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    /// The positional arguments, and then a value for each keyword.
    values: *const Raw,
    /// How many are positional, and CPython's flag for a spare slot before them.
    count: usize,
    /// A tuple of names, or null.
    keywords: Raw,
    borrowed: PhantomData<&'a ()>,
}

/// Calls `function` with positional arguments.
#[inline]
pub fn call<'py, const N: usize>(function: &Object<'py>, args: [&Object<'py>; N]) -> Flow<'py> {
    thread::adopt(function.py());
    let values = args.map(Bound::as_ptr);
    Arguments { values: values.as_ptr(), count: N, keywords: null_mut(), borrowed: PhantomData }
        .pass_to(function)
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// They are those of a vectorcall that lasts for `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_raw(values: *const Raw, count: usize, keywords: Raw) -> Self {
        Self { values, count, keywords, borrowed: PhantomData }
    }

    /// Calls `function` with them.
    #[inline(always)]
    pub fn pass_to<'py>(self, function: &Object<'py>) -> Flow<'py> {
        let Self { values, count, keywords, .. } = self;
        let target = function.as_ptr();
        // SAFETY: the arguments are live and laid out as vectorcall asks. A type with the flag keeps
        // a nullable function pointer at its offset.
        unsafe {
            let class = ffi::Py_TYPE(target);
            let own: Option<ffi::vectorcallfunc> =
                (ffi::PyType_HasFeature(class, ffi::Py_TPFLAGS_HAVE_VECTORCALL) != 0)
                    .then(|| *target.byte_offset((*class).tp_vectorcall_offset).cast())
                    .flatten();
            let result = match own {
                Some(entry) => entry(target, values, count, keywords),
                None => ffi::PyObject_Vectorcall(target, values, count, keywords),
            };
            Raised::check(function.py(), result)
        }
    }

    /// Calls `function` with `first`, and then them.
    #[inline]
    pub fn pass_after<'py>(self, first: &Object<'py>, function: &Object<'py>) -> Flow<'py> {
        self.pass_with(first, 0, function)
    }

    /// Calls `function` with them, and with `extra` after the first `at` positional ones.
    pub fn pass_with<'py>(
        self,
        extra: &Object<'py>,
        at: usize,
        function: &Object<'py>,
    ) -> Flow<'py> {
        let (given, at) = (self.all(extra.py()), at.min(self.positional()));
        let (mut few, mut many);
        let values: &mut [Raw] = if given.len() < 8 {
            few = [extra.as_ptr(); 8];
            &mut few
        } else {
            many = vec![extra.as_ptr(); given.len() + 1];
            &mut many
        };
        for (index, value) in given.iter().enumerate() {
            values[index + usize::from(index >= at)] = *value;
        }
        Arguments { values: values.as_ptr(), count: self.positional() + 1, ..self }
            .pass_to(function)
    }

    /// Gives `work` the arguments that a Python function has as `*args` and `**kwargs`.
    #[inline(always)]
    pub fn unpack<R>(
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
        work: impl FnOnce(Arguments<'_>) -> R,
    ) -> PyResult<R> {
        let saved = kwargs.filter(|it| !it.is_empty()).map(|it| SavedArguments::of(args, it));
        let (values, count) = (args.as_slice().as_ptr().cast(), args.len());
        let positional = Arguments { values, count, keywords: null_mut(), borrowed: PhantomData };
        let Some(saved) = saved.transpose()? else { return Ok(work(positional)) };
        let result = work(saved.borrow());
        saved.dispose(args.py());
        Ok(result)
    }

    /// The keywords, unless some arguments are positional.
    #[inline]
    pub fn only_keywords<'py>(self, py: Python<'py>) -> Flow<'py, Option<Bound<'py, PyDict>>> {
        let Some(keywords) = (self.positional() == 0).then(|| PyDict::new(py)) else {
            return Ok(None);
        };
        // SAFETY: there is a tuple of names if there is a value, and each value is a live object.
        unsafe {
            for (at, value) in self.all(py).iter().enumerate() {
                let names = Bound::ref_from_ptr(py, &self.keywords).cast_unchecked::<PyTuple>();
                keywords.set_item(&names.as_slice()[at], Bound::ref_from_ptr(py, value))?;
            }
        }
        Ok(Some(keywords))
    }

    /// All of them, unless some are keywords.
    #[inline(always)]
    pub fn only_positional<'py>(self, py: Python<'py>) -> Option<&'a [Object<'py>]> {
        let all = self.keywords.is_null().then(|| self.all(py))?;
        // SAFETY: each is a live object for `'a`, and a `Bound` is a transparent pointer.
        Some(unsafe { std::slice::from_raw_parts(all.as_ptr().cast(), all.len()) })
    }

    /// The first positional argument, and the others.
    #[inline(always)]
    pub fn split_first<'py>(self, py: Python<'py>) -> Option<(Borrowed<'a, 'py, PyAny>, Self)> {
        let count = self.positional().checked_sub(1)?;
        // SAFETY: there is a first, and it is borrowed for `'a`.
        unsafe {
            let rest = Self { values: self.values.add(1), count, ..self };
            Some((Borrowed::from_ptr(py, *self.values), rest))
        }
    }

    /// Keeps them for a later call.
    pub fn save(self, py: Python<'_>) -> SavedArguments {
        // SAFETY: each pointer is a live object.
        let own = |value: &Raw| unsafe { Bound::from_borrowed_ptr(py, *value) }.unbind();
        SavedArguments {
            values: self.all(py).iter().map(own).collect(),
            count: self.positional(),
            keywords: (!self.keywords.is_null()).then(|| own(&self.keywords)),
        }
    }

    #[inline(always)]
    fn positional(self) -> usize {
        self.count & !ffi::PY_VECTORCALL_ARGUMENTS_OFFSET
    }

    #[inline(always)]
    fn all(self, py: Python<'_>) -> &'a [Raw] {
        // SAFETY: the keywords are null or a tuple, and `values` has one entry for each argument.
        unsafe {
            let keywords = Borrowed::from_ptr_or_opt(py, self.keywords);
            match self.positional() + keywords.map_or(0, |k| k.cast_unchecked::<PyTuple>().len()) {
                0 => &[],
                length => std::slice::from_raw_parts(self.values, length),
            }
        }
    }
}

/// Arguments that outlive their call.
pub struct SavedArguments {
    values: Box<[Py<PyAny>]>,
    count: usize,
    keywords: Option<Py<PyAny>>,
}

impl SavedArguments {
    fn of(args: &Bound<'_, PyTuple>, kwargs: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (names, values): (Vec<_>, Vec<_>) = kwargs.iter().unzip();
        let keywords = Some(PyTuple::new(args.py(), names)?.into_any().unbind());
        let values = args.iter().chain(values).map(Bound::unbind).collect();
        Ok(Self { values, count: args.len(), keywords })
    }

    pub fn borrow(&self) -> Arguments<'_> {
        Arguments {
            // A `Py` is a transparent pointer.
            values: self.values.as_ptr().cast(),
            count: self.count,
            keywords: self.keywords.as_ref().map_or(null_mut(), Py::as_ptr),
            borrowed: PhantomData,
        }
    }

    pub fn dispose(self, py: Python<'_>) {
        self.values.into_iter().chain(self.keywords).for_each(|it| it.drop_ref(py));
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.values.iter().try_for_each(|value| visit.call(value))
    }
}

/// A class whose instances are called by vectorcall.
pub trait Callable: PyClass<Frozen = True> + Sync {
    /// Whether its `__get__` binds it as a method.
    const BINDS: bool;

    fn slot(&self) -> &VectorcallSlot;

    fn call<'py>(&self, py: Python<'py>, args: Arguments<'_>) -> Flow<'py>;

    /// Prepares the class, before any other instance exists.
    fn install(sample: &Bound<'_, Self>) {
        let offset = std::ptr::from_ref(sample.get().slot()).addr() - sample.as_ptr().addr();
        // SAFETY: nothing else uses the class yet. It has no subclass, so every instance has its
        // slot at this offset.
        unsafe {
            let class = ffi::Py_TYPE(sample.as_ptr());
            (*class).tp_vectorcall_offset = offset.cast_signed();
            (*class).tp_call = Some(ffi::PyVectorcall_Call);
            let binds = if Self::BINDS { ffi::Py_TPFLAGS_METHOD_DESCRIPTOR } else { 0 };
            let flags = ffi::Py_TPFLAGS_HAVE_VECTORCALL | binds;
            *(&raw mut (*class).tp_flags).cast::<std::ffi::c_ulong>() |= flags;
            ffi::PyType_Modified(class);
        }
    }
}

/// The field through which CPython calls a [`Callable`].
#[repr(transparent)]
pub struct VectorcallSlot(ffi::vectorcallfunc);

impl VectorcallSlot {
    pub fn of<T: Callable>() -> Self {
        unsafe extern "C" fn entry<T: Callable>(
            this: Raw,
            values: *const Raw,
            count: usize,
            keywords: Raw,
        ) -> Raw {
            let args = Arguments { values, count, keywords, borrowed: PhantomData };
            // SAFETY: CPython calls it attached, with the instance that holds the slot.
            unsafe {
                slot(|py| Bound::ref_from_ptr(py, &this).cast_unchecked::<T>().get().call(py, args))
            }
            .map_or(null_mut(), Bound::into_ptr)
        }
        Self(entry::<T>)
    }
}

/// A class with a method `call`, which passes on whatever follows its first argument.
pub trait CallMethod: PyClass {
    const CALL_DOC: &CStr;

    fn call<'py>(this: &Bound<'py, Self>, first: &Object<'py>, rest: Arguments<'_>) -> Flow<'py>;

    /// Adds the method to the class, before that is used.
    fn install(py: Python<'_>) -> PyResult<()> {
        let definition = Box::leak(Box::new(ffi::PyMethodDef {
            ml_name: c"call".as_ptr(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: method::<Self> },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: Self::CALL_DOC.as_ptr(),
        }));
        let class = py.get_type::<Self>();
        // SAFETY: the definition lives for good, and its flags describe the function.
        let method =
            unsafe { Raised::check(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition)) };
        class.setattr("call", method?)
    }
}

unsafe extern "C" fn method<T: CallMethod>(
    this: Raw,
    values: *const Raw,
    count: ffi::Py_ssize_t,
    keywords: Raw,
) -> Raw {
    let args = Arguments { values, count: count.cast_unsigned(), keywords, borrowed: PhantomData };
    // SAFETY: CPython calls it attached, with the arguments of a vectorcall, and the descriptor has
    // checked the class of `this`.
    unsafe {
        slot(|py| {
            let missing = || PyTypeError::new_err("the function to call is missing");
            let (first, rest) = args.split_first(py).ok_or_else(missing)?;
            T::call(Bound::ref_from_ptr(py, &this).cast_unchecked(), &first, rest)
        })
    }
    .map_or(null_mut(), Bound::into_ptr)
}
