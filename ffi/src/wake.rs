//! A C function as a waker, which is silent once its owner has gone.

use std::cell::{Cell, OnceCell};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use tripword::raw::Claim;
use tripword::{Attempt, Resource};

use crate::boundary::given;
use crate::callback::{UserData, tripword_destructor, uncancellable};
use crate::status::Result;

/// Tells your event loop to poll a wait again, as `uv_async_send` or a write to an eventfd does. It
/// may be called for nothing, from any thread or several at once, and from inside any function of
/// tripword, a poll too. So it must not use a wait, or take a lock that is held around one.
pub type tripword_wake = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

thread_local! {
    static IS_WAKING: Cell<bool> = const { Cell::new(false) };
}

/// The calls that are running, their process, and whether more may start. No lock, since a forked
/// child would find it held for good.
#[derive(Clone, Copy)]
struct Calls(u32);

impl Calls {
    /// cbindgen:ignore
    const CLOSED: u32 = 1 << 31;
    /// cbindgen:ignore
    const PER_PROCESS: u32 = 1 << 22;

    fn none() -> u32 {
        u32::from(Claim::new(Resource::Request, Attempt::new()).process()) * Self::PER_PROCESS
    }

    /// Those that a forked child inherits will never end, and do not count.
    fn running(self) -> u32 {
        let count = (self.0 & !Self::CLOSED) ^ Self::none();
        if count < Self::PER_PROCESS { count } else { 0 }
    }

    fn with_one_more(self) -> Option<u32> {
        (self.0 & Self::CLOSED == 0).then(|| Self::none() + self.running() + 1)
    }
}

struct Callback {
    wake: unsafe extern "C" fn(*mut c_void),
    /// Without its destructor, since a waker may outlast the wait by any time.
    user_data: UserData,
    /// With it, if the bell could not outwait a call.
    orphan: OnceLock<UserData>,
    calls: AtomicU32,
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        // Relaxed: the order of this word's changes alone decides who comes first.
        let enter = |calls| Calls(calls).with_one_more();
        if self.calls.fetch_update(Ordering::Relaxed, Ordering::Relaxed, enter).is_ok() {
            let was_waking = IS_WAKING.replace(true);
            // SAFETY: the bell outwaits this call, or leaves the destructor to `self`.
            uncancellable(|| unsafe { (self.wake)(self.user_data.get()) });
            IS_WAKING.set(was_waking);
            // Release: the call is over before its owner closes what it used.
            self.calls.fetch_sub(1, Ordering::Release);
        }
    }
}

/// Owns a [`tripword_wake`]. Dropping it lets no more calls start, outwaits those that have, and
/// then runs the destructor.
pub(crate) struct Bell {
    wake: unsafe extern "C" fn(*mut c_void),
    user_data: UserData,
    /// Most waits are over at their first poll, and never need it.
    shared: OnceCell<Arc<Callback>>,
}

impl Bell {
    /// Safety: `wake` may be called with `user_data` until this is dropped, and `destructor` then.
    pub unsafe fn new(
        wake: tripword_wake,
        user_data: *mut c_void,
        destructor: tripword_destructor,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let user_data = unsafe { UserData::new(user_data, destructor) };
        Ok(Self { wake: given(wake, "wake")?, user_data, shared: OnceCell::new() })
    }

    pub fn waker(&self) -> Waker {
        let share = || {
            let (user_data, orphan) = (self.user_data.lent(), OnceLock::new());
            Arc::new(Callback { wake: self.wake, user_data, orphan, calls: 0.into() })
        };
        self.shared.get_or_init(share).clone().into()
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let Some(callback) = self.shared.get() else { return };
        callback.calls.fetch_or(Calls::CLOSED, Ordering::Relaxed);
        // Acquire: pairs with a call's end.
        while Calls(callback.calls.load(Ordering::Acquire)).running() > 0 {
            // From inside a call it could be waiting for itself.
            if IS_WAKING.get() {
                let lent = self.user_data.lent();
                callback.orphan.get_or_init(|| std::mem::replace(&mut self.user_data, lent));
                return;
            }
            uncancellable(|| std::thread::sleep(Duration::from_micros(20)));
        }
    }
}
