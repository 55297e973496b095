//! Lets the calls that a probe makes to its own breaker ride on it.

use std::cell::RefCell;
use std::sync::atomic::Ordering;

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

/// A breaker, a process and a task.
type Mark = (*const Core, u32, u64);

thread_local! {
    /// Each wrapped probe that is running on this thread.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static RUNNING: RefCell<Vec<Mark>> = RefCell::new(Vec::new());
}

/// While it lives, calls to the breaker on this thread and task ride on a probe.
#[must_use]
pub struct ProbeScope<'a> {
    core: &'a Core,
    mark: Mark,
}

impl Core {
    /// A probe on a shared circuit stays its own process's, and carries no call of a forked child.
    fn mark(&self, task: u64) -> Mark {
        (self, if self.scope.scope() == Scope::Process { 0 } else { fork::generation() }, task)
    }

    /// Marks a probe's own code as running. A wrapper holds the scope for a synchronous call, or
    /// for one step of a future, coroutine or generator.
    #[cold]
    pub fn enter_probe(&self, task: u64) -> ProbeScope<'_> {
        // Relaxed: only this thread needs to see it.
        self.wrapped_probes.fetch_add(1, Ordering::Relaxed);
        let mark = self.mark(task);
        let _ = RUNNING.try_with(|running| running.borrow_mut().push(mark));
        ProbeScope { core: self, mark }
    }

    #[inline]
    pub(super) fn is_inside_probe(&self, task: TaskId<'_>) -> bool {
        self.wrapped_probes.load(Ordering::Relaxed) > 0 && {
            let mark = self.mark(task());
            RUNNING.try_with(|running| running.borrow().contains(&mark)).unwrap_or(false)
        }
    }
}

impl Drop for ProbeScope<'_> {
    #[cold]
    fn drop(&mut self) {
        // By value, since green threads end their scopes in any order.
        let _ = RUNNING.try_with(|running| {
            let mut running = running.borrow_mut();
            running.iter().rposition(|found| *found == self.mark).map(|at| running.swap_remove(at))
        });
        self.core.wrapped_probes.fetch_sub(1, Ordering::Relaxed);
    }
}
