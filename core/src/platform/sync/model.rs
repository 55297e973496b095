//! Stand-ins for library types whose own atomics loom cannot see.

use std::sync::{Arc, Mutex, OnceLock};

use super::{AtomicUsize, Ordering};

/// Loom sees only the index, so a load neither blocks nor orders other loads, as a lock would.
pub(crate) struct Swap<T> {
    current: AtomicUsize,
    values: Mutex<Vec<Arc<T>>>,
}

impl<T> Swap<T> {
    pub fn new(value: T) -> Self {
        Self { current: AtomicUsize::new(0), values: Mutex::new(vec![Arc::new(value)]) }
    }

    pub fn load(&self) -> Arc<T> {
        let current = self.current.load(Ordering::Acquire);
        self.values.lock().unwrap()[current].clone()
    }

    pub fn replace(&self, seen: &Arc<T>, new: Arc<T>) -> bool {
        let mut values = self.values.lock().unwrap();
        let seen = values.iter().position(|value| Arc::ptr_eq(value, seen)).unwrap();
        let next = values.len();
        values.push(new);
        drop(values);
        self.current.compare_exchange(seen, next, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

pub(crate) struct OnceBox<T> {
    published: AtomicUsize,
    value: OnceLock<Box<T>>,
}

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self { published: Default::default(), value: OnceLock::new() }
    }
}

impl<T> OnceBox<T> {
    pub fn get(&self) -> Option<&T> {
        let published = self.published.load(Ordering::Acquire) == 1;
        self.value.get().filter(|_| published).map(Box::as_ref)
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| {
            let made = make();
            self.published.swap(1, Ordering::AcqRel);
            self.value.get_or_init(|| made)
        })
    }
}
