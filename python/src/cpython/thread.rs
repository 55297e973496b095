//! Two things that CPython does for each thread from 3.14 on.
//!
//! A guarded call takes room on the C stack, which older interpreters do not measure. And they end
//! a daemon thread at exit with `pthread_exit`, which in glibc unwinds the stack, and would abort
//! the process at the first frame of Rust.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;

use super::Flow;

/// Stack addresses with room below them, on the latest thread to come by. The GIL guards them.
static FLOOR: AtomicUsize = AtomicUsize::new(0);
static HEIGHT: AtomicUsize = AtomicUsize::new(0);

/// Comes before running Python code. Raises `RecursionError` if the stack is nearly full.
#[inline(always)]
pub fn enter(py: Python<'_>) -> Flow<'_, ()> {
    if has_room(py) { Ok(()) } else { Err(too_deep().into()) }
}

/// [`enter`], where nothing can be raised.
#[inline(always)]
pub fn adopt(py: Python<'_>) {
    has_room(py);
}

#[cold]
fn too_deep() -> PyErr {
    PyRecursionError::new_err("maximum recursion depth exceeded: the thread's stack is full")
}

#[inline(always)]
fn has_room(_py: Python<'_>) -> bool {
    cfg!(Py_3_14) || here().wrapping_sub(FLOOR.load(Relaxed)) < HEIGHT.load(Relaxed) || measure()
}

#[inline(always)]
fn here() -> usize {
    let marker = std::mem::MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}

#[cold]
#[inline(never)]
fn measure() -> bool {
    thread_local!(static STACK: Stack = Stack::new());
    let here = here();
    let check = |stack: &Stack| {
        stack.top.set(stack.top.get().max(here + Stack::RESERVE / 64));
        FLOOR.store(stack.floor, Relaxed);
        HEIGHT.store(stack.top.get() - stack.floor, Relaxed);
        // Below the bottom lies a stack that some library of fibers made.
        !(stack.bottom..stack.floor).contains(&here)
    };
    STACK.try_with(check).unwrap_or(true)
}

struct Stack {
    bottom: usize,
    floor: usize,
    top: Cell<usize>,
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    _at_exit: glibc::SleepAtExit,
}

impl Stack {
    /// For raising the error, classifying it and logging.
    const RESERVE: usize = 64 << 10;

    fn new() -> Self {
        let left = stacker::remaining_stack().filter(|left| *left > 0);
        let bottom = left.map_or(0, |left| here().saturating_sub(left));
        let floor = bottom + left.map_or(0, |left| Self::RESERVE.min(left / 4));
        Self {
            bottom,
            floor,
            top: Cell::new(floor),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            _at_exit: glibc::SleepAtExit::new(),
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        forget_stack();
    }
}

/// For when a thread is gone, since the next one may be given the same addresses.
extern "C" fn forget_stack() {
    HEIGHT.store(0, Relaxed);
}

/// A forked child has lost all threads but one, and ran no destructor of theirs.
pub fn follow_forks() {
    #[cfg(unix)]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(before: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
        }
        // SAFETY: the handler is one atomic store, and CPython never unloads a module.
        unsafe { pthread_atfork(None, None, Some(forget_stack)) };
    }
}

/// Other C libraries end a thread without unwinding it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    /// `struct _pthread_cleanup_buffer`, which glibc fills in.
    type Buffer = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(it: *mut Buffer, run: extern "C" fn(*mut c_void), on: *mut c_void);
        fn _pthread_cleanup_pop(it: *mut Buffer, execute: c_int);
    }

    /// A clean-up handler that puts the thread to sleep for good, as 3.14 would. It is not on the
    /// stack, so `pthread_exit` runs it before it unwinds any frame.
    pub struct SleepAtExit(*mut Buffer);

    impl SleepAtExit {
        pub fn new() -> Self {
            extern "C" fn sleep_if_exiting(_: *mut c_void) {
                // SAFETY: it may be called at any time.
                while unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
                    std::thread::sleep(std::time::Duration::from_secs(3600));
                }
            }
            let buffer = Box::into_raw(Box::default());
            // SAFETY: the buffer has glibc's layout, and lives until it is popped.
            unsafe { _pthread_cleanup_push(buffer, sleep_if_exiting, null_mut()) };
            Self(buffer)
        }
    }

    impl Drop for SleepAtExit {
        fn drop(&mut self) {
            // SAFETY: its own thread is ending, so no later handler is left. The box is freed once.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                drop(Box::from_raw(self.0));
            }
        }
    }
}
