//! A shared value that is read and replaced without a lock.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use once_cell::race::OnceBox;

/// Most are never replaced, and so never pay for an `ArcSwap`: two atomic writes to read it, and a
/// walk over all threads to drop it.
pub(crate) struct Swap<T> {
    first: T,
    later: OnceBox<ArcSwap<T>>,
}

pub(crate) enum Seen<'a, T> {
    First(&'a T),
    Later(Guard<Arc<T>>),
}

impl<T> Deref for Seen<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::First(value) => value,
            Self::Later(value) => value,
        }
    }
}

impl<T> Swap<T> {
    pub fn new(first: T) -> Self {
        Self { first, later: OnceBox::new() }
    }

    #[inline]
    pub fn load(&self) -> Seen<'_, T> {
        self.later.get().map_or(Seen::First(&self.first), |later| Seen::Later(later.load()))
    }

    /// Installs `new` if the value is still `seen`.
    pub fn replace(&self, seen: &Seen<'_, T>, new: Arc<T>) -> bool {
        match (seen, self.later.get()) {
            (Seen::Later(seen), Some(later)) => {
                Arc::ptr_eq(&later.compare_and_swap(&**seen, new), seen)
            }
            _ => self.later.set(Box::new(ArcSwap::new(new))).is_ok(),
        }
    }
}
