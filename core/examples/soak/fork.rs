//! Forks while other threads are in every slow path. Each child uses them all, and must end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fastrand::Rng;
use tripword::{Attempt, Limits, Outcome, Policy, Registry, Resource};

use crate::rig::{Budget, KEYS, PATIENCE, Rig};

fn use_everything(registry: &Registry, random: &mut Rng) {
    for key in KEYS.into_iter().chain([random.u32(..).to_string().as_str()]) {
        let breaker = registry.get(key).unwrap();
        if let Ok(permit) = breaker.acquire() {
            permit.record(if random.bool() { Outcome::Success } else { Outcome::Failure });
        }
        breaker.update(Policy::builder().jitter(random.f64())).unwrap();
        if breaker.snapshot().failures.is_multiple_of(16) {
            breaker.reset().unwrap();
        }
    }
    let limits = registry.limits("shared").unwrap();
    limits.update(Limits::builder().max_connections(1)).unwrap();
    drop(limits.acquire(Resource::Connection, Attempt::new()));
}

/// The wait status of a child that runs `program`.
fn in_a_child(program: impl FnOnce()) -> i32 {
    // SAFETY: the child runs only the library, which promises to work after a fork, and the
    // allocator, which libc makes ready for one.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", std::io::Error::last_os_error());
    if pid == 0 {
        // SAFETY: no pointers. The signal ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let failed = catch_unwind(AssertUnwindSafe(program)).is_err();
        // SAFETY: ends the child without running the parent's destructors.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    status
}

pub fn run(budget: &Budget) -> String {
    let (rig, going) = (&Rig::new(), &AtomicBool::new(true));
    let registry = &rig.registry;
    let _held = KEYS.map(|key| registry.get(key).unwrap());
    let loads: [&(dyn Fn(&mut Rng) + Sync); 4] = [
        &|random| use_everything(registry, random),
        &|random| use_everything(registry, random),
        &|random| rig.reload(random.u64(..)),
        &|random| thread::scope(|scope| drop(scope.spawn(|| use_everything(registry, random)))),
    ];
    let mut status = 0;
    thread::scope(|scope| {
        for (seed, load) in (0..).zip(loads) {
            scope.spawn(move || {
                let mut random = Rng::with_seed(seed);
                while going.load(Relaxed) {
                    load(&mut random);
                }
            });
        }
        // From a thread that has never used the library, so that the child has it all to set up.
        let forker = scope.spawn(|| {
            while status == 0 && budget.take(1) {
                status = in_a_child(|| {
                    use_everything(registry, &mut Rng::with_seed(budget.done()));
                    registry.reload().unwrap();
                });
            }
        });
        let forked = forker.join();
        going.store(false, Relaxed);
        forked.unwrap();
    });
    assert_ne!(status, libc::SIGALRM, "child {} hung", budget.done());
    assert_eq!(status, 0, "child {} failed", budget.done());
    "every child ended".to_owned()
}
