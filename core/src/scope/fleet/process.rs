//! What is shared by the whole process: its hubs, and what becomes of them at a fork and at exit.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::hub::{Hub, Source};
use super::protocol::MAX_NUMBER;
use super::replica::Waiter;
use super::{Store, StoreError};
use crate::platform::{Lock, contain, fork};

pub(super) static HUBS: Lock<Vec<Weak<Hub>>> = Lock::new(Vec::new());

/// Breakers with the same store, timings and clock share a hub, and so a worker.
pub(super) fn hub_for(source: Source) -> Result<Arc<Hub>, StoreError> {
    install_handlers();
    find_or_add(source, Source::open)
}

pub(super) fn hub_like(parent: &Hub) -> Arc<Hub> {
    let inherit = |_: &Source| Ok::<_, std::convert::Infallible>(parent.store.clone());
    let Ok(hub) = find_or_add(parent.source.clone(), inherit);
    hub
}

fn find_or_add<E>(
    source: Source,
    open: impl FnOnce(&Source) -> Result<Arc<dyn Store>, E>,
) -> Result<Arc<Hub>, E> {
    // Outlives the lock: it may hold the last reference to a hub, and so drop the program's store.
    let live;
    let mut hubs = HUBS.lock();
    hubs.retain(|hub| hub.strong_count() > 0);
    live = all_upgraded(&hubs);
    if let Some(hub) = own(&live).find(|hub| hub.source == source) {
        return Ok(hub.clone());
    }
    let hub = Arc::new(Hub::new(open(&source)?, source));
    hubs.push(Arc::downgrade(&hub));
    Ok(hub)
}

fn all_upgraded(hubs: &[Weak<Hub>]) -> Vec<Arc<Hub>> {
    hubs.iter().filter_map(Weak::upgrade).collect()
}

/// The hubs that a child inherits have no worker, and what they hold is the parent's to write.
fn own(hubs: &[Arc<Hub>]) -> impl Iterator<Item = &Arc<Hub>> {
    hubs.iter().filter(|hub| hub.generation == fork::generation())
}

/// Writes what the fleet breakers of this process have not written yet, and gives back the leases
/// and the shares of limits that are not in use. It waits for `store_timeout` at most, and not at all for a store that
/// has just failed such a flush.
///
/// It runs by itself at a normal exit. Call it before an exit that skips `atexit` handlers.
pub fn flush_all() -> Result<(), StoreError> {
    let hubs = all_upgraded(&HUBS.lock());
    let replicas = own(&hubs).flat_map(|hub| hub.members());
    let flushes: Vec<_> = replicas.filter_map(|replica| replica.last_flush()).collect();
    own(&hubs).for_each(|hub| super::leasing::give_back(hub));
    flushes.into_iter().map(Waiter::finish_last_flush).fold(Ok(()), Result::and)
}

/// A number that no other process, and no other call, is likely to get. It is never zero.
pub(super) fn unique() -> u64 {
    // The hasher's keys are the same in every child of one parent, and the id too in every clone.
    (RandomState::new().hash_one((std::process::id(), SystemTime::now())) % MAX_NUMBER).max(1)
}

pub(super) fn default_name() -> String {
    let host = gethostname::gethostname();
    let host = host.to_string_lossy();
    let plain = host.chars().filter(char::is_ascii_graphic).take(100);
    format!("{}:{}", String::from_iter(plain), std::process::id())
}

/// The logger is the program's, and may panic.
pub(super) fn log(level: log::Level, line: impl std::fmt::Display) {
    contain(|| log::log!(target: "tripword", level, "{line}"));
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn become_worker() {
    IS_WORKER.set(true);
}

/// A worker must never wait for a worker.
pub(super) fn is_worker() -> bool {
    IS_WORKER.get()
}

static STARTING: AtomicUsize = AtomicUsize::new(0);

/// Holds off a fork. A client's first steps fill statics in its libraries, such as the root
/// certificates, and a child that inherits one half filled waits for it for ever.
pub(super) struct Starting(());

impl Starting {
    const LONGEST: Duration = Duration::from_secs(2);

    pub fn now() -> Self {
        STARTING.fetch_add(1, Ordering::SeqCst);
        Self(())
    }

    fn wait_for_all() {
        let started = Instant::now();
        while STARTING.load(Ordering::SeqCst) > 0
            && !is_worker()
            && started.elapsed() < Self::LONGEST
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        STARTING.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Racing first callers each add the handlers, which is harmless.
fn install_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.load(Ordering::Acquire) {
        return;
    }
    static HOOKS: fork::Hooks = fork::Hooks {
        before: Starting::wait_for_all,
        in_child: || STARTING.store(0, Ordering::SeqCst),
    };
    HOOKS.install();

    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(flush_all);
    }
    // SAFETY: this is its signature in every C library, and it takes any such handler.
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    atexit(at_exit);

    INSTALLED.store(true, Ordering::Release);
}
