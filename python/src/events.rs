//! Gets log lines, transitions and wake-ups to Python, from whichever thread the core has them on.
//!
//! A Python thread runs its own at once. A fleet's worker never calls Python: it leaves them in a
//! mailbox and rings the relay, a Python thread that waits on a socket.

use std::cell::RefCell;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use arc_swap::ArcSwap;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};
use tripword::Scope;

use crate::cpython::{Flow, Object, Raised, from_any_python_thread, none};
use crate::interruption;
use crate::package::{LOG, START_RELAY};

type Job = Box<dyn FnOnce(Python<'_>) + Send>;

#[cfg(unix)]
type Bell = std::os::unix::net::UnixStream;
#[cfg(windows)]
type Bell = std::net::TcpStream;

#[derive(Default)]
struct Mailbox {
    jobs: Mutex<Vec<Job>>,
    bell: OnceLock<Bell>,
}

static MAILBOX: LazyLock<ArcSwap<Mailbox>> = LazyLock::new(ArcSwap::default);

thread_local! {
    static HELD_BACK: RefCell<Option<Vec<Job>>> = const { RefCell::new(None) };
}

/// Has a Python thread run `job`: this one, if it is one.
pub fn deliver(job: impl FnOnce(Python<'_>) + Send + 'static) {
    let mut job: Option<Job> = Some(Box::new(job));
    let _ =
        HELD_BACK.try_with(|held| held.borrow_mut().as_mut().map(|held| held.extend(job.take())));
    if let Some(Err(job)) = job.map(from_any_python_thread) {
        let mailbox = MAILBOX.load();
        mailbox.jobs.lock().unwrap_or_else(PoisonError::into_inner).push(job);
        // A socket that is full has been rung already.
        let _ = mailbox.bell.get().map(|mut bell| bell.write(&[0]));
    }
}

/// Runs `work`, which may log under a lock of the core's, and only then what it delivered. Python
/// code under that lock could hand the GIL to a thread that wants the lock.
pub fn after<R>(py: Python<'_>, work: impl FnOnce() -> R) -> R {
    struct Release<'py>(Python<'py>, Option<Vec<Job>>);
    impl Drop for Release<'_> {
        fn drop(&mut self) {
            HELD_BACK.replace(self.1.take()).into_iter().flatten().for_each(|job| job(self.0));
        }
    }
    let _release = Release(py, HELD_BACK.replace(Some(Vec::new())));
    work()
}

/// Starts the relay, which only fleet scope and waits for shared limits need.
pub fn need_relay(py: Python<'_>) -> PyResult<()> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.load(Ordering::Relaxed) && !STARTED.swap(true, Ordering::Relaxed) {
        START_RELAY.call(py, []).inspect_err(|_| STARTED.store(false, Ordering::Relaxed))?;
    }
    Ok(())
}

/// Starts the relay if a fleet's worker has something to log for a breaker or limits of `scope`.
#[inline(always)]
pub fn relay_fleet(py: Python<'_>, scope: Scope) -> PyResult<()> {
    if scope == Scope::Fleet { need_relay(py) } else { Ok(()) }
}

/// Takes over `bell`, a socket that never blocks, to ring when there is mail.
#[pyfunction]
pub fn open_mailbox(bell: &Object<'_>) -> PyResult<()> {
    let handle = bell.call_method0("detach")?.extract()?;
    #[cfg(unix)]
    // SAFETY: `detach` has given up an open socket.
    let bell = unsafe { <Bell as std::os::fd::FromRawFd>::from_raw_fd(handle) };
    #[cfg(windows)]
    // SAFETY: `detach` has given up an open socket.
    let bell = unsafe { <Bell as std::os::windows::io::FromRawSocket>::from_raw_socket(handle) };
    let _ = MAILBOX.load().bell.set(bell);
    Ok(())
}

/// For a forked child: the old mail is its parent's, and may have been left locked.
#[pyfunction]
pub fn replace_mailbox() {
    std::mem::forget(MAILBOX.swap(Arc::default()));
}

/// Runs what is in the mailbox.
#[pyfunction]
pub fn run_mail(py: Python<'_>) {
    let mailbox = MAILBOX.load_full();
    let jobs = std::mem::take(&mut *mailbox.jobs.lock().unwrap_or_else(PoisonError::into_inner));
    for job in jobs {
        job(py);
        interruption::dismiss();
    }
}

fn log_line<'py>(py: Python<'py>, level: log::Level, line: &str, error: &Object<'py>) {
    let level = match level {
        log::Level::Error => 40,
        log::Level::Warn => 30,
        _ => 20,
    };
    let (level, line) = (PyInt::new(py, level), PyString::new(py, line));
    match LOG.call(py, [&level, &line, error]) {
        Ok(_) => {}
        Err(error) if error.is::<PyException>() => error.set_aside(),
        Err(error) => interruption::keep(error),
    }
}

/// What the user's `hook` gave. An `Exception` in it is logged, and harms no caller.
#[inline]
pub fn contained<'py, T>(hook: &str, breaker: &str, result: Flow<'py, T>) -> Option<T> {
    #[cold]
    fn complain(hook: &str, breaker: &str, error: Raised<'_>) {
        if !error.is::<PyException>() {
            return interruption::keep(error);
        }
        let line = format!("breaker {breaker:?}: {hook} raised an exception");
        log_line(error.value().py(), log::Level::Error, &line, error.value());
    }
    result.map_err(|error| complain(hook, breaker, error)).ok()
}

/// Sends the core's log lines to the `logging` module.
pub fn bridge_logging() {
    struct Bridge;
    impl log::Log for Bridge {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("tripword")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                let (level, line) = (record.level(), record.args().to_string());
                deliver(move |py| log_line(py, level, &line, &none(py)));
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Bridge).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
