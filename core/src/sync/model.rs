//! Stand-ins for library types whose own atomics loom cannot see.

use std::sync::{Arc, OnceLock};

use loom::sync::Mutex;

pub(crate) struct Swap<T>(Mutex<Arc<T>>);

impl<T> Swap<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Arc::new(value)))
    }

    pub fn load(&self) -> Arc<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn replace(&self, seen: &Arc<T>, new: Arc<T>) -> bool {
        let mut current = self.0.lock().unwrap();
        let unchanged = Arc::ptr_eq(&current, seen);
        if unchanged {
            *current = new;
        }
        unchanged
    }
}

pub(crate) struct OnceBox<T> {
    published: loom::sync::atomic::AtomicBool,
    value: OnceLock<Box<T>>,
}

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self { published: Default::default(), value: OnceLock::new() }
    }
}

impl<T> OnceBox<T> {
    pub fn get(&self) -> Option<&T> {
        let published = self.published.load(super::Ordering::Acquire);
        self.value.get().filter(|_| published).map(Box::as_ref)
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| {
            let made = make();
            self.published.swap(true, super::Ordering::AcqRel);
            self.value.get_or_init(|| made)
        })
    }
}
