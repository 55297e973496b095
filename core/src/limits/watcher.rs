//! The thread through which a slot that another process frees reaches this one's line. It runs
//! while callers wait in host scope, and for a second after.

use std::sync::{Arc, Weak};

use super::{Limits, Shared};
use crate::platform::fork;

const IDLE_BEATS: u32 = 100;

impl Limits {
    /// Whether the thread is running now. It may be impossible to start one.
    #[cold]
    pub(super) fn start_watcher(&self) -> bool {
        let mut process = self.0.watched_in.lock();
        if *process != Some(fork::generation()) {
            let limits = Arc::downgrade(&self.0);
            let thread = std::thread::Builder::new().name("tripword-slots".into());
            *process = thread.spawn(move || watch(&limits)).ok().map(|_| fork::generation());
        }
        process.is_some()
    }
}

fn watch(limits: &Weak<Shared>) {
    let mut idle = 0;
    while let Some(limits) = limits.upgrade().map(Limits) {
        let Some(host) = limits.0.by_priority[0].sharing.host() else { return };
        idle = if host.serve_and_sleep(|| limits.serve_all()) { 0 } else { idle + 1 };
        if idle >= IDLE_BEATS {
            // A caller joins the line before it asks for this lock.
            let mut process = limits.0.watched_in.lock();
            if !host.has_callers_in_line() {
                *process = None;
                return;
            }
        }
    }
}
