//! C functions that tripword keeps and calls later.

use std::ffi::{c_char, c_int, c_void};

use tripword::Transition;

use crate::boundary::{c_string, given};
use crate::enums::{tripword_cause, tripword_state};
use crate::status::Result;
use crate::units::{label_text, unix_millis};

/// Frees a callback's `user_data`. It is optional, and is called once, on any thread: when the
/// callback is no longer needed, or at once if it could not be installed.
pub type tripword_destructor = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// One change of state. It and its strings last until the listener returns.
#[repr(C)]
pub struct tripword_transition {
    /// The breaker's name.
    pub name: *const c_char,
    /// The line that is logged: name, states, cause and time.
    pub message: *const c_char,
    pub at_ms: i64,
    pub old_state: tripword_state,
    pub new_state: tripword_state,
    pub cause: tripword_cause,
    /// The rounds of probes that have failed in this outage: 0 on first opening, at most 15.
    pub failed_rounds: u32,
    /// On opening, the label of the failure that did it.
    pub label: *const c_char,
    /// Fleet scope: the other replica whose trip this one has stopped for, or an empty string.
    pub peer: *const c_char,
}

/// Called after each change of state, on the thread that made the change, and so perhaps on
/// several at once. It may use the breaker.
pub type tripword_listener =
    Option<unsafe extern "C" fn(user_data: *mut c_void, transition: &tripword_transition)>;

/// Runs `work` with the thread's cancellation put off, since it cannot unwind through Rust.
pub(crate) fn uncancellable(work: impl FnOnce()) {
    /// cbindgen:ignore
    const DISABLE: c_int = if cfg!(target_vendor = "apple") { 0 } else { 1 };
    // SAFETY: this is its signature in POSIX, and it only writes `old`.
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
    }
    let mut old = 0;
    pthread_setcancelstate(DISABLE, &mut old);
    work();
    pthread_setcancelstate(old, &mut 0);
}

pub(crate) struct UserData {
    pointer: *mut c_void,
    destructor: tripword_destructor,
}

// SAFETY: the header tells C that callbacks and destructors run on any thread.
unsafe impl Send for UserData {}
// SAFETY: it also tells C that a callback may run on several threads at once.
unsafe impl Sync for UserData {}

impl UserData {
    /// Safety: `destructor` may be called once with `pointer`, from any thread.
    pub unsafe fn new(pointer: *mut c_void, destructor: tripword_destructor) -> Self {
        Self { pointer, destructor }
    }

    /// The same pointer, with no destructor.
    pub fn lent(&self) -> Self {
        Self { pointer: self.pointer, destructor: None }
    }

    pub fn get(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the promise made to `new`.
            uncancellable(|| unsafe { destructor(self.pointer) });
        }
    }
}

/// Safety: `listener` may be called with `user_data` until `destructor` has been.
pub(crate) unsafe fn listener_from_c(
    listener: tripword_listener,
    user_data: *mut c_void,
    destructor: tripword_destructor,
) -> Result<impl Fn(&Transition) + Send + Sync + 'static> {
    // SAFETY: the caller's promise.
    let user_data = unsafe { UserData::new(user_data, destructor) };
    let listener = given(listener, "listener")?;
    Ok(move |transition: &Transition| {
        let (name, message) = (c_string(transition.name()), c_string(transition));
        let peer = c_string(transition.peer.as_deref().unwrap_or_default());
        let transition = tripword_transition {
            name: name.as_ptr(),
            message: message.as_ptr(),
            at_ms: unix_millis(Some(transition.at)),
            old_state: transition.old as i32,
            new_state: transition.new as i32,
            cause: transition.cause as i32,
            failed_rounds: transition.failed_rounds.into(),
            label: label_text(transition.label),
            peer: peer.as_ptr(),
        };
        // SAFETY: this closure owns `user_data`, so its destructor has not run.
        uncancellable(|| unsafe { listener(user_data.get(), &transition) });
    })
}
