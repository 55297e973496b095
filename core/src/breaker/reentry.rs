//! Lets the calls that a probe makes to its own breaker ride on it.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::Core;
use crate::platform::fork;
use crate::vocabulary::Scope;

/// Names the caller's task, among those of its thread. It is asked only while a probe runs.
pub type TaskId<'a> = &'a dyn Fn() -> u64;

/// The [`TaskId`] of a Rust or C caller.
pub fn native_task() -> u64 {
    #[cfg(feature = "tokio")]
    if let Some(id) = tokio::task::try_id() {
        return std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), id);
    }
    0
}

#[cfg(loom)]
use loom::thread_local;

/// A breaker's address, a process and a task.
type Mark = (usize, u32, u64);

thread_local! {
    /// Each wrapped probe that was started on this thread, and is running if it can be upgraded.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static STARTED: RefCell<Vec<Weak<Mark>>> = RefCell::new(Vec::new());
}

/// While it lives, calls to the breaker from the thread and task that made it ride on a probe. It
/// may be dropped on any thread.
#[must_use]
pub struct ProbeScope<C: Deref<Target = Core>> {
    _mark: Arc<Mark>,
    core: C,
}

impl<C: Deref<Target = Core>> ProbeScope<C> {
    /// Marks a probe's own code as running. A wrapper holds the scope for a synchronous call or a
    /// block, or for one step of a future, coroutine or generator.
    #[cold]
    pub fn enter(core: C, task: u64) -> Self {
        // Relaxed: only this thread needs to see it.
        core.wrapped_probes.fetch_add(1, Ordering::Relaxed);
        let mark = Arc::new(core.mark(task));
        let _ = STARTED.try_with(|started| {
            let mut started = started.borrow_mut();
            started.retain(|old| old.strong_count() > 0);
            started.push(Arc::downgrade(&mark));
        });
        Self { _mark: mark, core }
    }
}

impl<C: Deref<Target = Core>> Drop for ProbeScope<C> {
    #[cold]
    fn drop(&mut self) {
        self.core.wrapped_probes.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Core {
    /// A probe on a shared circuit stays its own process's, and carries no call of a forked child.
    fn mark(&self, task: u64) -> Mark {
        let process = if self.scope.scope() == Scope::Process { 0 } else { fork::generation() };
        (std::ptr::from_ref(self).addr(), process, task)
    }

    /// [`ProbeScope::enter`], for a scope that borrows.
    #[inline]
    pub fn enter_probe(&self, task: u64) -> ProbeScope<&Self> {
        ProbeScope::enter(self, task)
    }

    #[inline]
    pub(crate) fn is_inside_probe(&self, task: TaskId<'_>) -> bool {
        self.wrapped_probes.load(Ordering::Relaxed) > 0 && {
            let mark = self.mark(task());
            let is_mine = |started: &Weak<Mark>| started.upgrade().is_some_and(|it| *it == mark);
            STARTED.try_with(|started| started.borrow().iter().any(is_mine)).unwrap_or(false)
        }
    }
}
