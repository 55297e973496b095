//! The timer of async waits.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tripword::raw::{Progress, Wait, awaited};

const PATIENCE: Duration = Duration::from_secs(300);

/// Both a wait of this many milliseconds, and a waker that sends the number.
#[derive(Clone)]
struct Report(Sender<u64>, u64);

impl Wake for Report {
    fn wake(self: Arc<Self>) {
        self.0.send(self.1).unwrap();
    }
}

impl Wait for Report {
    type Output = ();

    fn poll(&mut self, _: &Waker) -> Progress<()> {
        Progress::Pending(Duration::from_millis(self.1))
    }

    fn give_up(&mut self) {}
}

fn set(sender: &Sender<u64>, after: u64) -> impl Future + use<> {
    let report = Report(sender.clone(), after);
    let (mut wait, waker) = (Box::pin(awaited(report.clone())), Arc::new(report).into());
    assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    wait
}

#[test]
fn alarms_ring_ahead_of_a_later_one_and_a_dropped_one_lets_go_of_its_waker() {
    let (sender, rung) = channel();
    let distant = [u64::MAX, 3_600_000, 3_600_000].map(|after| set(&sender, after));
    for after in [0, 3, 0, 1] {
        let _soon = set(&sender, after);
        assert_eq!(rung.recv_timeout(PATIENCE), Ok(after));
    }
    drop((distant, sender));
    assert_eq!(rung.iter().count(), 0);
}

#[test]
fn a_waker_that_panics_silences_no_other_alarm() {
    // Its receiver is gone, as is the queue of an executor that has ended.
    let gone = channel().0;
    let (sender, rung) = channel();
    let _alarms = [set(&gone, 0), set(&sender, 50)];
    assert_eq!(rung.recv_timeout(PATIENCE), Ok(50));
}
