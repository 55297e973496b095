//! Mutable state in a frozen class. Where there is a GIL, it takes no atomic instruction.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::{PyTraverseError, PyVisit, Python};

/// A flag that only one caller gets to set.
#[derive(Default)]
pub struct Latch(AtomicBool);

impl Latch {
    /// Sets it, and says whether this caller was the one.
    #[inline(always)]
    pub fn close(&self, _py: Python<'_>) -> bool {
        if cfg!(Py_GIL_DISABLED) {
            return !self.0.swap(true, Ordering::Acquire);
        }
        let was_open = !self.is_closed();
        self.0.store(true, Ordering::Relaxed);
        was_open
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// A value that one caller at a time may use. Others are refused, not made to wait.
pub struct Exclusive<T> {
    in_use: Latch,
    value: UnsafeCell<T>,
}

// SAFETY: the latch gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self { in_use: Latch::default(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn enter<'a>(&'a self, py: Python<'a>) -> Option<Entered<'a, T>> {
        self.in_use.close(py).then(|| Entered { cell: self, _attached: py })
    }

    /// Runs `work`, which calls no Python code, so the wait for another thread is a short one.
    #[inline(always)]
    pub fn briefly<R>(&self, py: Python<'_>, work: impl FnOnce(&mut T) -> R) -> R {
        loop {
            match self.enter(py) {
                Some(mut value) => return work(&mut value),
                None => std::thread::yield_now(),
            }
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline(always)]
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }

    /// Shows the value to the collector. One that is in use belongs to an object that is alive.
    pub fn traverse(
        &self,
        _collecting: &PyVisit<'_>,
        visit: impl FnOnce(&T) -> Result<(), PyTraverseError>,
    ) -> Result<(), PyTraverseError> {
        if self.in_use.is_closed() {
            return Ok(());
        }
        // SAFETY: nobody has the value, and no other Python thread runs during a traversal.
        visit(unsafe { &*self.value.get() })
    }
}

/// The use of an [`Exclusive`].
pub struct Entered<'a, T> {
    cell: &'a Exclusive<T>,
    _attached: Python<'a>,
}

impl<T> Deref for Entered<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard closed the latch.
        unsafe { &*self.cell.value.get() }
    }
}

impl<T> DerefMut for Entered<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard closed the latch.
        unsafe { &mut *self.cell.value.get() }
    }
}

impl<T> Drop for Entered<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cell.in_use.0.store(false, Ordering::Release);
    }
}
