//! Delivering events.

use std::sync::Arc;

use crate::platform::contain;
use crate::vocabulary::Transition;

type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

/// One word, which a registry's breakers share.
#[derive(Clone, Default)]
pub(crate) struct Listeners(Option<Arc<Vec<Listener>>>);

impl Listeners {
    pub fn add(&mut self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        Arc::make_mut(self.0.get_or_insert_default()).push(Arc::new(listener));
    }

    pub fn with(&self, more: &Self) -> Self {
        Self(Some(Arc::new(self.iter().chain(more.iter()).cloned().collect())))
    }

    fn iter(&self) -> impl Iterator<Item = &Listener> {
        self.0.iter().flat_map(|all| all.iter())
    }

    /// Calls each in turn. One that panics harms neither the caller nor the others.
    pub fn notify(&self, transition: &Transition) {
        for listener in self.iter() {
            if contain(|| listener(transition)).is_none() {
                let name = transition.name();
                contain(
                    || log::error!(target: "tripword", "a listener of breaker {name:?} panicked"),
                );
            }
        }
    }
}
