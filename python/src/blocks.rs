//! The methods that `with` and `async with` call.

use pyo3::PyClass;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;

use crate::cpython::{Flow, Object};

/// A permit or a slot. It gets its methods from [`held_methods`].
pub trait Held: PyClass<Frozen = True> + Sync {
    /// Starts a block.
    fn begin(&self, _py: Python<'_>) {}

    /// Ends a block, which raised `error` unless that is `None`.
    fn leave<'py>(&self, error: &Object<'py>) -> Flow<'py, ()>;
}

/// The `#[pymethods]` of something [`Held`]: those of both kinds of block, and then its own.
macro_rules! held_methods {
    (impl $class:ident { $($own:tt)* }) => {
        impl $class {
            /// Prepares the class, before it is used.
            pub fn install_blocks(py: Python<'_>) -> PyResult<()> {
                use $crate::cpython::shortcut;
                shortcut!(py, $class.__enter__, |this| Ok(Self::__enter__(this.clone())))?;
                shortcut!(py, $class.__exit__, |this, kind, error, traceback| {
                    this.get().__exit__(kind, error, traceback)
                })?;
                shortcut!(py, $class.__aenter__, |this| Self::__aenter__(this.clone()))?;
                shortcut!(py, $class.__aexit__, |this, kind, error, traceback| {
                    this.get().__aexit__(kind, error, traceback)
                })
            }
        }

        #[pymethods]
        impl $class {
            #[inline(always)]
            fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
                this.get().begin(this.py());
                this
            }

            #[pyo3(signature = (_kind, error, _traceback, /))]
            #[inline(always)]
            fn __exit__<'py>(
                &self,
                _kind: &Object<'py>,
                error: &Object<'py>,
                _traceback: &Object<'py>,
            ) -> PyResult<Object<'py>> {
                self.leave(error)?;
                Ok($crate::cpython::none(error.py()))
            }

            fn __aenter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, $crate::waiting::Acquiring>> {
                this.get().begin(this.py());
                $crate::waiting::Acquiring::ready(this.into_any())
            }

            #[pyo3(signature = (_kind, error, _traceback, /))]
            fn __aexit__<'py>(
                &self,
                _kind: &Object<'py>,
                error: &Object<'py>,
                _traceback: &Object<'py>,
            ) -> PyResult<Object<'py>> {
                self.leave(error)?;
                Ok($crate::waiting::Done::get(error.py()))
            }

            $($own)*
        }
    };
}

pub(crate) use held_methods;
