//! Timers for futures, on one thread that starts with the first.
//!
//! A timer library's thread is gone in a forked child, whose waits would then never time out. Here
//! a child starts afresh, and never touches its parent's lock.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use once_cell::race::OnceBox;

use crate::platform::{Clock, contain, fork};
use crate::vocabulary::{MAX_DURATION, Millis, millis};

/// Those who are due in one millisecond.
#[derive(Default)]
struct Sleepers {
    wakers: Vec<Option<Waker>>,
    /// Used again, or a future that is polled often would add an entry each time.
    vacant: Vec<usize>,
}

/// Wakers are user code, so none is cloned, woken or dropped while this is locked.
#[derive(Default)]
struct Schedule {
    due: BTreeMap<Millis, Sleepers>,
    /// Everyone who was due before this has been woken.
    done_before: Millis,
    /// When the thread will look next, once there is a thread.
    next_look: Option<Millis>,
}

#[derive(Default)]
struct Timer {
    generation: u32,
    schedule: Mutex<Schedule>,
    changed: Condvar,
    in_child: OnceBox<Self>,
}

impl Timer {
    fn of_this_process() -> &'static Self {
        static FIRST: OnceBox<Timer> = OnceBox::new();
        fork::watch();
        let (generation, mut cell) = (fork::generation(), &FIRST);
        loop {
            match cell.get_or_init(|| Box::new(Self { generation, ..Self::default() })) {
                timer if timer.generation == generation => return timer,
                parents => cell = &parents.in_child,
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let mut schedule = self.lock();
        loop {
            let now = Clock::default().now();
            schedule.done_before = now + 1;
            let first = schedule.due.first_entry();
            let next_look = first.as_ref().map_or(Millis::MAX, |first| *first.key());
            if let Some(Sleepers { wakers, .. }) =
                first.filter(|_| next_look <= now).map(|first| first.remove())
            {
                drop(schedule);
                // One that panics must not end the thread that all others count on.
                for waker in wakers.into_iter().flatten() {
                    contain(|| waker.wake());
                }
                schedule = self.lock();
            } else {
                schedule.next_look = Some(next_look);
                let nap =
                    self.changed.wait_timeout(schedule, Duration::from_millis(next_look - now));
                schedule = nap.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    /// Has the thread look at the schedule by `due`. `None` if there can be no thread now.
    #[cold]
    fn hurry(&'static self, schedule: &mut Schedule, due: Millis) -> Option<()> {
        if schedule.next_look.is_none() {
            let thread = std::thread::Builder::new().name("tripword-timer".into());
            thread.spawn(|| self.run()).ok()?;
        }
        schedule.next_look = Some(due);
        self.changed.notify_one();
        Some(())
    }
}

/// Wakes a waker after a time, unless it is dropped first. It may be a scheduler tick early.
pub(super) struct Alarm {
    timer: &'static Timer,
    due: Millis,
    index: usize,
}

impl Alarm {
    pub fn set(after: Duration, waker: &Waker) -> Option<Self> {
        let (timer, waker) = (Timer::of_this_process(), waker.clone());
        let due = Clock::default().recent().now + millis(after.min(MAX_DURATION));
        let mut schedule = timer.lock();
        let due = due.max(schedule.done_before);
        if schedule.next_look.is_none_or(|next_look| due < next_look) {
            timer.hurry(&mut schedule, due)?;
        }
        let Sleepers { wakers, vacant } = schedule.due.entry(due).or_default();
        let index = vacant.pop().unwrap_or_else(|| {
            wakers.push(None);
            wakers.len() - 1
        });
        wakers[index] = Some(waker);
        Some(Self { timer, due, index })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if self.timer.generation != fork::generation() {
            return;
        }
        let mut schedule = self.timer.lock();
        let Entry::Occupied(mut entry) = schedule.due.entry(self.due) else { return };
        let Sleepers { wakers, vacant } = entry.get_mut();
        let _waker = wakers[self.index].take();
        if vacant.len() + 1 < wakers.len() {
            vacant.push(self.index);
        } else {
            entry.remove();
        }
        drop(schedule);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn setting_an_alarm_again_at_each_poll_takes_no_more_room() {
        let set = || Alarm::set(Duration::from_secs(7200), Waker::noop()).unwrap();
        let mut alarms = [set(), set()];
        for poll in 0..10_000 {
            alarms[poll % 2] = set();
            assert!(alarms[poll % 2].index <= alarms.len());
        }
    }
}
