//! The mutex of the slow paths.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard};

#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard};

use crate::platform::fork::HoldOff;

/// A mutex that a forked child never finds held, and that a panic does not poison. A fork waits
/// for its holder, which may therefore compute or use local files, but must not wait for a server
/// or run a user's code: no waker, logger, listener or destructor.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(Mutex<T>);

pub(crate) struct Locked<'a, T> {
    // Dropped in this order.
    value: MutexGuard<'a, T>,
    _no_fork: HoldOff,
}

impl<T> Lock<T> {
    #[cfg(not(loom))]
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[cfg(loom)]
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        let _no_fork = HoldOff::new();
        Locked { value: self.0.lock().unwrap_or_else(PoisonError::into_inner), _no_fork }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
