//! Listeners, and the exception that they are shown.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};
use tripword::State;

use crate::cpython::{Flow, Object, call};
use crate::events::{self, contained};
use crate::hooks::Hooks;
use crate::package::LISTENING;
use crate::reports::Transition;

/// Kept here and not in the core, so that the collector sees a cycle through one.
#[derive(Default)]
pub struct Listeners {
    by_key: OnceLock<Py<PyDict>>,
    next_key: AtomicU64,
}

thread_local! {
    /// The exceptions that this thread is recording, each with its breaker's name.
    static RECORDING: RefCell<Vec<(String, Py<PyAny>)>> = const { RefCell::new(Vec::new()) };
}

impl Listeners {
    fn by_key<'py>(&self, py: Python<'py>) -> &Bound<'py, PyDict> {
        if self.by_key.get().is_none() {
            let _ = self.by_key.set(PyDict::new(py).unbind());
        }
        self.by_key.get().expect("it has just been set").bind(py)
    }

    #[inline]
    pub fn are_some(&self) -> bool {
        self.by_key.get().is_some()
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.by_key.get())
    }
}

/// Runs `record`. If that opens the breaker `name`, its listeners are shown `error`.
#[inline(never)]
pub fn showing(name: &str, error: &Object<'_>, record: impl FnOnce()) {
    let _ = RECORDING.try_with(|all| all.borrow_mut().push((name.into(), error.clone().unbind())));
    record();
    // By value, since greenlets leave in any order.
    let _ = RECORDING.try_with(|all| {
        let mut all = all.borrow_mut();
        let at = all.iter().rposition(|it| it.0 == name && it.1.is(error));
        at.map(|at| all.remove(at).1.drop_ref(error.py()))
    });
}

fn error_behind(py: Python<'_>, transition: &tripword::Transition) -> Option<Py<PyAny>> {
    let find = |all: &RefCell<Vec<(String, Py<PyAny>)>>| {
        all.borrow().iter().rfind(|it| it.0 == transition.name()).map(|it| it.1.clone_ref(py))
    };
    (transition.new == State::Open).then(|| RECORDING.try_with(find).ok().flatten()).flatten()
}

/// A listener in some [`Hooks`], which keep it until they or this are dropped.
pub struct Listener {
    hooks: Arc<Py<PyWeakrefReference>>,
    key: u64,
}

impl Drop for Listener {
    /// A registry's hooks outlive a key that is evicted.
    fn drop(&mut self) {
        let (hooks, key) = (self.hooks.clone(), self.key);
        events::deliver(move |py| {
            if let Ok(Some(hooks)) = hooks.bind(py).upgrade_as::<Hooks>() {
                let _ = hooks.get().listeners.by_key(py).del_item(key);
            }
        });
    }
}

impl Listener {
    pub fn new(hooks: &Bound<'_, Hooks>, listener: &Object<'_>) -> PyResult<Self> {
        let (listening, all) = (LISTENING.call(hooks.py(), [listener])?, &hooks.get().listeners);
        let key = all.next_key.fetch_add(1, Ordering::Relaxed);
        all.by_key(hooks.py()).set_item(key, listening)?;
        Ok(Self { hooks: Arc::new(PyWeakrefReference::new(hooks)?.unbind()), key })
    }

    /// The listener as the core takes it.
    pub fn into_callback(self) -> impl Fn(&tripword::Transition) + Send + Sync + 'static {
        let listener = Arc::new(self);
        move |transition| {
            let (listener, transition) = (listener.clone(), transition.clone());
            events::deliver(move |py| {
                contained("a listener", transition.name(), listener.notify(py, &transition));
            });
        }
    }

    fn notify<'py>(&self, py: Python<'py>, transition: &tripword::Transition) -> Flow<'py, ()> {
        let Some(hooks) = self.hooks.bind(py).upgrade_as::<Hooks>()? else { return Ok(()) };
        let Some(listener) = hooks.get().listeners.by_key(py).get_item(self.key)? else {
            return Ok(());
        };
        let transition = Transition::of(transition.clone(), error_behind(py, transition));
        call(&listener, [Bound::new(py, transition)?.as_any()]).map(drop)
    }
}
