//! A replica's callers who wait. They are not always served in order: one who has waited for a turn
//! may then wait for a slot, behind callers who came later.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Wake, Waker};
use std::time::Duration;

use tripword::raw::{Progress, Refusal, Ticket, Wait, Waiting};

pub struct Waiters<T> {
    by_arrival: BTreeMap<u64, (Box<Waiting>, Waker, T)>,
    arrivals: u64,
    woken: (Sender<u64>, Receiver<u64>),
}

struct Bell(u64, Sender<u64>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // It fails only as the run is dropped.
        let _ = self.1.send(self.0);
    }
}

impl<T> Waiters<T> {
    pub fn new() -> Self {
        Self { by_arrival: BTreeMap::new(), arrivals: 0, woken: channel() }
    }

    pub fn join(&mut self, waiting: Box<Waiting>, caller: T) {
        self.arrivals += 1;
        let waker = Waker::from(Arc::new(Bell(self.arrivals, self.woken.0.clone())));
        // So that it is asked once, and takes the waker.
        waker.wake_by_ref();
        self.by_arrival.insert(self.arrivals, (waiting, waker, caller));
    }

    /// The next answer, from those who were woken or from the first, whose time is up soonest.
    pub fn poll(&mut self) -> Progress<(T, Result<Ticket, Refusal>)> {
        let mut nap = None;
        while let Some((&first, _)) = self.by_arrival.first_key_value() {
            let number = match (self.woken.1.try_recv(), nap) {
                (Ok(woken), _) => woken,
                (Err(_), None) => first,
                (Err(_), Some(nap)) => return Progress::Pending(nap),
            };
            let Entry::Occupied(mut entry) = self.by_arrival.entry(number) else { continue };
            let (waiting, waker, _) = entry.get_mut();
            match waiting.poll(waker) {
                Progress::Done(decision) => return Progress::Done((entry.remove().2, decision)),
                Progress::Pending(time) if number == first => nap = Some(time),
                Progress::Pending(_) => {}
            }
        }
        Progress::Pending(Duration::MAX)
    }
}

#[cfg(test)]
mod tests {
    use tripword::raw::{Decision, Patience};
    use tripword::{Attempt, Breaker, Limits};

    use super::*;

    #[test]
    fn a_caller_who_is_served_does_not_wait_for_an_earlier_one() {
        let mut waiters = Waiters::new();
        let [_first, second] = ["first", "second"].map(|name| {
            let limits = Limits::builder().max_requests(1).max_pending_requests(1);
            let limits = limits.pending_timeout(Duration::from_secs(3600)).build().unwrap();
            let breaker = Breaker::builder(name).limits(limits).build().unwrap();
            let holder = breaker.try_acquire_owned(Attempt::new()).unwrap();
            match breaker.raw().admit(&Attempt::new(), Patience::Full, &|| 0) {
                Decision::Waiting(waiting) => waiters.join(waiting, name),
                _ => panic!("the slot is taken"),
            }
            holder
        });
        assert!(matches!(waiters.poll(), Progress::Pending(_)));
        second.success();
        assert!(matches!(waiters.poll(), Progress::Done(("second", Ok(_)))));
    }
}
