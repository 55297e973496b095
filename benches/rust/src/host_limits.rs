//! A slot of a whole host, beside the System V semaphore that does the same job.

use std::io::Error;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use tripword::{Attempt, Limits, Priority, Resource};

use crate::harness::Bench;

/// With `SEM_UNDO`, so that a killed process gives its slots back.
struct Semaphore(libc::c_int);

impl Semaphore {
    fn new(slots: i16) -> Self {
        // SAFETY: no pointers.
        let semaphore = Self(unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) });
        semaphore.add(slots);
        semaphore
    }

    fn add(&self, slots: i16) {
        let mut change = libc::sembuf { sem_num: 0, sem_op: slots, sem_flg: libc::SEM_UNDO as _ };
        // SAFETY: `change` is one valid operation.
        assert!(unsafe { libc::semop(self.0, &mut change, 1) } == 0, "{}", Error::last_os_error());
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: the command takes no argument.
        unsafe { libc::semctl(self.0, 0, libc::IPC_RMID) };
    }
}

pub fn run(bench: &mut Bench) {
    let store = tempfile::tempdir().expect("a temporary directory");
    let share = |slots| {
        let keys = Limits::builder().name("db").host(&store).max_requests(slots);
        let keys = keys.max_pending_requests(1).pending_timeout(Duration::from_secs(60));
        keys.build().expect("valid limits")
    };
    for threads in [1, 2] {
        let (ours, theirs) = (share(1000), Semaphore::new(1000));
        (bench.shared_row("host limits, take and release", threads))
            .run("tripword", |_| {
                assert!(ours.try_acquire(Resource::Request, Attempt::new()).is_ok())
            })
            .run("SysV semaphore", |_| [-1, 1].into_iter().for_each(|slots| theirs.add(slots)));
    }
    (bench.row("host limits, from a release to the waiter"))
        .custom("tripword", |turns| hand_over(&share(1), &share(1), turns));
}

/// The two have nothing in common but the file, as two processes would.
fn hand_over(holder: &Limits, waiter: &Limits, turns: u64) -> Duration {
    let acquire = |limits| Limits::acquire(limits, Resource::Request, Attempt::new());
    let ((ask, asked), (answer, answered)) = (sync_channel(1), sync_channel(1));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for () in asked {
                let served_at = acquire(waiter).map(|_| Instant::now()).expect("a slot");
                answer.send(served_at).expect("a holder");
            }
        });
        let turn = move |_| {
            let slot = acquire(holder).expect("a slot");
            ask.send(()).expect("a waiter");
            while holder.usage(Resource::Pending, Priority::Default).in_use == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
            let released_at = Instant::now();
            drop(slot);
            answered.recv().expect("an answer") - released_at
        };
        (0..turns).map(turn).sum()
    })
}
