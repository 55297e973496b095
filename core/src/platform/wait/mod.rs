//! One form of waiting, which threads, futures and other languages' event loops all drive.

mod alarm;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use alarm::Alarm;

/// How far a [`Wait`] has come.
#[derive(Debug)]
#[must_use]
pub enum Progress<T> {
    /// It is over, and must not be polled again.
    Done(T),
    /// Poll again when the waker is woken, or after this long at the latest.
    Pending(Duration),
}

/// A wait that has no timer of its own. Dropping it cancels it, and loses nothing.
pub trait Wait {
    /// What the wait ends with.
    type Output;

    /// Checks without blocking. `waker` may be woken from any thread.
    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output>;

    /// Ends a pending wait with a refusal, for a caller who has no timer to wait by.
    fn give_up(&mut self) -> Self::Output;
}

impl<W: Wait> Wait for Box<W> {
    type Output = W::Output;

    fn poll(&mut self, waker: &Waker) -> Progress<Self::Output> {
        W::poll(self, waker)
    }

    fn give_up(&mut self) -> Self::Output {
        W::give_up(self)
    }
}

/// A waker that unparks the calling thread.
pub fn thread_waker() -> Waker {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(std::thread::current())).into()
}

/// Blocks the thread until `wait` is over.
#[cold]
pub fn block<W: Wait>(mut wait: W) -> W::Output {
    let waker = thread_waker();
    loop {
        match wait.poll(&waker) {
            Progress::Done(output) => return output,
            Progress::Pending(at_most) => std::thread::park_timeout(at_most),
        }
    }
}

/// Awaits `wait` on any executor. It gives up if the timer's thread cannot be started.
pub fn awaited<W: Wait>(mut wait: W) -> impl Future<Output = W::Output> {
    let mut alarm = None;
    poll_fn(move |context| match wait.poll(context.waker()) {
        Progress::Done(output) => Poll::Ready(output),
        Progress::Pending(at_most) => {
            let _earlier = std::mem::replace(&mut alarm, Alarm::set(at_most, context.waker()));
            if alarm.is_some() { Poll::Pending } else { Poll::Ready(wait.give_up()) }
        }
    })
}
