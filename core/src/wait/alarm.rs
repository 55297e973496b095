//! Timers for futures. Making one wakes the timer thread, so those due in the same millisecond
//! share one.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_timer::Delay;

const GRAIN: Duration = Duration::from_millis(1);

thread_local! {
    static LATEST: Cell<Option<Arc<Timer>>> = const { Cell::new(None) };
}

/// `None` once they have been woken.
struct Sleepers(Mutex<Option<Vec<Option<Waker>>>>);

impl Sleepers {
    fn lock(&self) -> MutexGuard<'_, Option<Vec<Option<Waker>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Sleepers {
    fn wake(self: Arc<Self>) {
        let wakers = self.lock().take();
        wakers.into_iter().flatten().flatten().for_each(Waker::wake);
    }
}

struct Timer {
    due: Instant,
    sleepers: Arc<Sleepers>,
    _delay: Delay,
}

impl Timer {
    fn new(now: Instant, after: Duration) -> Self {
        let sleepers = Arc::new(Sleepers(Mutex::new(Some(Vec::new()))));
        let (mut delay, waker) = (Delay::new(after), Waker::from(sleepers.clone()));
        if Pin::new(&mut delay).poll(&mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
        Self { due: now + after, sleepers, _delay: delay }
    }
}

/// Wakes a waker after a time, and at most a millisecond late, unless it is dropped first.
pub(super) struct Alarm {
    timer: Arc<Timer>,
    index: usize,
}

impl Alarm {
    /// `None` if the time has passed already.
    pub fn set(after: Duration, waker: &Waker) -> Option<Self> {
        let (now, after) = (Instant::now(), after.min(crate::MAX_DURATION));
        let latest = LATEST.try_with(Cell::take).ok().flatten();
        let timer = latest
            .filter(|timer| (now + after..=now + after + GRAIN).contains(&timer.due))
            .unwrap_or_else(|| Arc::new(Timer::new(now, after + GRAIN)));
        let _ = LATEST.try_with(|latest| latest.set(Some(timer.clone())));
        let waker = Some(waker.clone());
        let mut sleepers = timer.sleepers.lock();
        let wakers = sleepers.as_mut()?;
        let index = wakers.len();
        wakers.push(waker);
        drop(sleepers);
        Some(Self { timer, index })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _waker = self.timer.sleepers.lock().as_mut().and_then(|all| all[self.index].take());
    }
}
