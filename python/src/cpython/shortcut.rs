//! A quicker way into a method, for the arguments that it usually gets.

use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyClass, PyTraverseError, PyVisit, ffi};

use super::raised::slot;
use super::{
    Arguments, Callable, Flow, Lean, Object, Raw, VectorcallSlot, attached, call, intern, none,
    pool, share_between_threads,
};

/// The result, or `None` if the call is not one that it takes.
type Body = for<'py> fn(&Object<'py>, Arguments<'_>) -> Option<Flow<'py>>;

/// Has `$body` answer the calls of a class's method that have just these positional arguments.
macro_rules! shortcut {
    ($py:ident, $class:ident.$name:ident, |$this:ident $(, $arg:pat_param)*| $body:expr) => {
        $crate::cpython::add_shortcut::<$class>($py, stringify!($name), |this, args| {
            let $this = this.cast_exact::<$class>().ok()?;
            let [$($arg),*] = args.only_positional(this.py())? else { return None };
            Some($crate::cpython::into_flow(this.py(), $body))
        })
    };
}

pub(crate) use shortcut;

#[inline(always)]
pub fn into_flow<'py, T: IntoPyObject<'py>>(py: Python<'py>, result: PyResult<T>) -> Flow<'py> {
    Ok(pyo3::IntoPyObjectExt::into_bound_py_any(result?, py)?)
}

struct Method {
    body: Body,
    /// It takes all other calls, and is what a program sees.
    original: Py<PyAny>,
    /// Before 3.14, `with` binds two methods for every block.
    is_of_a_block: bool,
}

impl Method {
    #[inline(always)]
    fn bind<'py>(&'static self, py: Python<'py>, this: Option<Object<'py>>) -> Flow<'py> {
        let original = self.original.bind(py);
        match this {
            Some(this) if self.is_of_a_block => BoundShortcut::of(self, this),
            Some(this) => call(&original.getattr(intern!(py, "__get__"))?, [&this]),
            None => Ok(original.clone()),
        }
    }

    #[inline(always)]
    fn call<'py>(&self, this: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        (self.body)(this, args)
            .unwrap_or_else(|| args.pass_after(this, self.original.bind(this.py())))
    }
}

/// Stands in a class for one of its methods.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
struct Shortcut {
    slot: VectorcallSlot,
    method: &'static Method,
}

#[pymethods]
impl Shortcut {
    fn __get__<'py>(
        &self,
        py: Python<'py>,
        this: Option<Object<'py>>,
        _owner: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        Ok(self.method.bind(py, this)?)
    }

    /// Only what the collector knows can be shared between threads.
    fn __traverse__(&self, _visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        Ok(())
    }
}

impl Callable for Shortcut {
    const BINDS: bool = true;

    fn slot(&self) -> &VectorcallSlot {
        &self.slot
    }

    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, args: Arguments<'_>) -> Flow<'py> {
        match args.split_first(py) {
            Some((this, rest)) => self.method.call(&this, rest),
            None => args.pass_to(self.method.original.bind(py)),
        }
    }
}

unsafe extern "C" fn bind(shortcut: Raw, this: Raw, _owner: Raw) -> Raw {
    // SAFETY: CPython calls it attached, with a `Shortcut`, and an instance that is live or null.
    unsafe {
        slot(|py| {
            let shortcut = Bound::ref_from_ptr(py, &shortcut).cast_unchecked::<Shortcut>();
            shortcut.get().method.bind(py, Bound::from_borrowed_ptr_or_opt(py, this))
        })
    }
    .map_or(null_mut(), Bound::into_ptr)
}

#[pyclass(frozen, immutable_type, module = "tripword._native")]
struct BoundShortcut {
    slot: VectorcallSlot,
    method: &'static Method,
    #[pyo3(get, name = "__self__")]
    this: Py<PyAny>,
}

impl BoundShortcut {
    #[inline(always)]
    fn of<'py>(method: &'static Method, this: Object<'py>) -> Flow<'py> {
        let (py, this) = (this.py(), this.unbind());
        Ok(Self { slot: VectorcallSlot::of::<Self>(), method, this }.create(py)?.into_any())
    }
}

#[pymethods]
impl BoundShortcut {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.this)
    }
}

impl Lean for BoundShortcut {
    pool!();

    #[inline(always)]
    fn dispose(self, py: Python<'_>) {
        self.this.drop_ref(py);
    }
}

impl Callable for BoundShortcut {
    const BINDS: bool = false;

    fn slot(&self) -> &VectorcallSlot {
        &self.slot
    }

    #[inline(always)]
    fn call<'py>(&self, py: Python<'py>, args: Arguments<'_>) -> Flow<'py> {
        self.method.call(self.this.bind(py), args)
    }
}

/// Prepares the two classes, before any shortcut is added.
pub fn install_shortcuts(py: Python<'_>) -> PyResult<()> {
    let sample = Method { body: |_, _| None, original: none(py).unbind(), is_of_a_block: false };
    let method = &*Box::leak(Box::new(sample));
    <BoundShortcut as Lean>::install(py);
    <BoundShortcut as Callable>::install(BoundShortcut::of(method, none(py))?.cast()?);
    let sample = Bound::new(py, Shortcut { slot: VectorcallSlot::of::<Shortcut>(), method })?;
    // SAFETY: the module is being set up, so nothing else uses the class.
    unsafe { (*ffi::Py_TYPE(sample.as_ptr())).tp_descr_get = Some(bind) };
    Shortcut::install(&sample);
    Ok(())
}

/// A class that is usually called with a name and keywords.
pub trait Constructor: PyClass {
    fn construct<'py>(name: &Object<'py>, keywords: Bound<'py, PyDict>) -> PyResult<Py<Self>>;

    /// Has such calls go past `__new__`. It comes before the class is used.
    fn install(py: Python<'_>) {
        // SAFETY: nothing else uses the class yet, and it has no subclass.
        unsafe { (*py.get_type::<Self>().as_type_ptr()).tp_vectorcall = Some(construct::<Self>) };
    }
}

unsafe extern "C" fn construct<T: Constructor>(
    class: Raw,
    values: *const Raw,
    count: usize,
    keywords: Raw,
) -> Raw {
    // SAFETY: CPython calls it attached, with the class and the arguments of a vectorcall.
    unsafe {
        slot(|py| {
            let args = Arguments::from_raw(values, count, keywords);
            if let Some((name, rest)) = args.split_first(py)
                && let Some(keywords) = rest.only_keywords(py)?
                && !keywords.contains(intern!(py, "name"))?
            {
                let made = attached(py, |_| T::construct(&name, keywords))?;
                return Ok(made.into_bound(py).into_any());
            }
            let class = Bound::ref_from_ptr(py, &class);
            args.pass_after(class, &class.getattr(intern!(py, "__new__"))?)
        })
    }
    .map_or(null_mut(), Bound::into_ptr)
}

/// What [`shortcut`] calls.
pub fn add_shortcut<T: PyClass>(py: Python<'_>, name: &str, body: Body) -> PyResult<()> {
    let class = py.get_type::<T>();
    let (original, is_of_a_block) = (class.getattr(name)?.unbind(), name.starts_with("__"));
    let method = Box::leak(Box::new(Method { body, original, is_of_a_block }));
    let shortcut = Bound::new(py, Shortcut { slot: VectorcallSlot::of::<Shortcut>(), method })?;
    share_between_threads(&shortcut);
    class.setattr(name, shortcut)
}
