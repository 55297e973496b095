//! Delivering events.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::state::Transition;

type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Listeners(Vec<Listener>);

impl Listeners {
    pub fn add(&mut self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        self.0.push(Arc::new(listener));
    }

    pub fn with(&self, more: &Self) -> Self {
        Self(self.0.iter().chain(&more.0).cloned().collect())
    }

    /// Calls each in turn. One that panics harms neither the caller nor the others.
    pub fn notify(&self, transition: &Transition) {
        for listener in &self.0 {
            if catch_unwind(AssertUnwindSafe(|| listener(transition))).is_err() {
                log::error!(target: "tripword", "a listener of breaker {:?} panicked", transition.name());
            }
        }
    }
}
