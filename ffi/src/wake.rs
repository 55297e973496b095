//! A C function as a waker, which is silent once its owner has gone.

use std::cell::{Cell, OnceCell};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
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
    user_data: UserData,
    calls: AtomicU32,
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        // Relaxed: the order of this word's changes alone decides who comes first.
        let enter = |calls| Calls(calls).with_one_more();
        if self.calls.fetch_update(Ordering::Relaxed, Ordering::Relaxed, enter).is_ok() {
            let was_waking = IS_WAKING.replace(true);
            // SAFETY: `self` owns `user_data`, so its destructor has not run.
            uncancellable(|| unsafe { (self.wake)(self.user_data.get()) });
            IS_WAKING.set(was_waking);
            // Release: the call is over before its owner closes what it used.
            self.calls.fetch_sub(1, Ordering::Release);
        }
    }
}

/// Owns a [`tripword_wake`]. Dropping it lets no more calls start, and outwaits those that have.
pub(crate) struct Bell {
    /// Most waits are over at their first poll, and never need to share it.
    own: Cell<Option<Callback>>,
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
        let callback = Callback { wake: given(wake, "wake")?, user_data, calls: 0.into() };
        Ok(Self { own: Some(callback).into(), shared: OnceCell::new() })
    }

    pub fn waker(&self) -> Waker {
        let share = || Arc::new(self.own.take().expect("it is shared once"));
        self.shared.get_or_init(share).clone().into()
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let Some(Callback { calls, .. }) = self.shared.get().map(Arc::as_ref) else { return };
        calls.fetch_or(Calls::CLOSED, Ordering::Relaxed);
        // From inside a call it could be waiting for itself. Acquire: pairs with a call's end.
        while Calls(calls.load(Ordering::Acquire)).running() > 0 && !IS_WAKING.get() {
            uncancellable(|| std::thread::sleep(Duration::from_micros(20)));
        }
    }
}
