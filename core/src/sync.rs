//! Every synchronisation type that the models must see, from std or from loom.

#[cfg(loom)]
mod model;
#[cfg(loom)]
mod model_atomic;

#[cfg(loom)]
pub(crate) use {
    loom::sync::atomic::{Ordering, fence},
    model::{OnceBox, Swap},
    model_atomic::{AtomicU64, AtomicUsize},
};
#[cfg(not(loom))]
pub(crate) use {
    once_cell::race::OnceBox,
    std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence},
};

/// A shared value that is read and replaced without a lock.
#[cfg(not(loom))]
pub(crate) struct Swap<T>(arc_swap::ArcSwap<T>);

#[cfg(not(loom))]
impl<T> Swap<T> {
    pub fn new(value: T) -> Self {
        Self(arc_swap::ArcSwap::from_pointee(value))
    }

    #[inline]
    pub fn load(&self) -> arc_swap::Guard<std::sync::Arc<T>> {
        self.0.load()
    }

    /// Installs `new` if the value is still `seen`.
    pub fn replace(&self, seen: &std::sync::Arc<T>, new: std::sync::Arc<T>) -> bool {
        std::sync::Arc::ptr_eq(&self.0.compare_and_swap(seen, new), seen)
    }
}
