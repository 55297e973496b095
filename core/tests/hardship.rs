//! A process that forks at a bad moment, or runs short of threads or memory.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "the tests of host scope use the rest")]
#[path = "common/process.rs"]
mod process;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use std::{fs, thread};

use process::{Child, alone};
use tripword::Resource::{Pending, Request, Retry};
use tripword::{
    Attempt, Breaker, Limits, MAX_CONFIG_BYTES, ManualClock, Policy, Priority, Registry,
};

const PLAIN: Attempt = Attempt::new();

fn limits(max_requests: u32) -> Limits {
    let keys = Limits::builder().max_requests(max_requests).max_pending_requests(5);
    keys.clock(ManualClock::new()).build().unwrap()
}

fn in_use(limits: &Limits) -> [u64; 3] {
    [Request, Retry, Pending].map(|resource| limits.usage(resource, Priority::Default).in_use)
}

#[test]
fn a_child_has_none_of_its_parents_slots_and_waiters() {
    alone(|_| {
        let limits = limits(2);
        let mut slot = limits.try_acquire(Request, PLAIN).ok();
        let never_released = limits.try_acquire(Request, PLAIN.retry(true)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| drop(limits.acquire(Request, PLAIN).unwrap()));
            while in_use(&limits) != [2, 1, 1] {
                thread::yield_now();
            }
            Child::run(|| assert_eq!(in_use(&limits), [0; 3]));
            for releases_first in [true, false] {
                Child::run(|| {
                    drop(slot.take_if(|_| releases_first));
                    let own = [(); 2].map(|()| limits.try_acquire(Request, PLAIN).unwrap());
                    drop(slot.take());
                    limits.try_acquire(Request, PLAIN).unwrap_err();
                    Child::run(|| assert_eq!(in_use(&limits), [0; 3]));
                    drop(own);
                    assert_eq!(in_use(&limits), [0; 3]);
                });
            }
            assert_eq!(in_use(&limits), [2, 1, 1]);
            drop(never_released);
        });
    });
}

#[test]
fn a_permit_that_a_child_inherits_frees_none_of_the_childs_slots() {
    alone(|_| {
        let limits = limits(1);
        let breaker = Breaker::builder("supplier").limits(limits.clone()).build().unwrap();
        let mut inherited = breaker.try_acquire().ok();
        Child::run(|| {
            let own = breaker.try_acquire().unwrap();
            inherited.take().unwrap().success();
            assert_eq!(in_use(&limits), [1, 0, 0]);
            own.success();
            assert_eq!(in_use(&limits), [0; 3]);
        });
    });
}

fn poll<F: Future + Unpin>(wait: &mut F, woken: &Arc<Woken>) -> Poll<F::Output> {
    std::pin::Pin::new(wait).poll(&mut Context::from_waker(&woken.clone().into()))
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn async_waits_that_a_child_inherits_are_woken_and_ask_again() {
    alone(|_| {
        // On the system's clock, so that no timer wakes them.
        let keys = Limits::builder().max_requests(1).max_pending_requests(5);
        let limits = keys.pending_timeout(Duration::from_secs(3600)).build().unwrap();
        let mut slot = limits.try_acquire(Request, PLAIN).ok();
        let mut waits = Vec::from([(); 4].map(|()| Box::pin(limits.acquire_async(Request, PLAIN))));
        let [ours, theirs] = [(); 2].map(|()| Arc::new(Woken::default()));
        assert!(waits[1..].iter_mut().all(|wait| poll(wait, &ours).is_pending()));
        thread::scope(|scope| _ = scope.spawn(|| poll(&mut waits[0], &theirs).is_pending()));
        Child::run(|| {
            drop(slot.take());
            assert!(ours.0.load(Ordering::SeqCst) && !theirs.0.load(Ordering::SeqCst));
            let Poll::Ready(Ok(_own)) = poll(&mut waits[1], &ours) else { panic!("no slot") };
            assert!(matches!(poll(&mut waits[2], &ours), Poll::Ready(Err(_))));
            waits.clear();
            assert_eq!(in_use(&limits), [1, 0, 0]);
        });
    });
}

/// Forks again and again while another thread is the first in its process to run `set_up`.
fn fork_during_the_first(set_up: fn()) {
    for _ in 0..5 {
        Child::run(|| {
            let (done, mut children) = (AtomicBool::new(false), Vec::new());
            thread::scope(|scope| {
                scope.spawn(|| (set_up(), done.store(true, Ordering::SeqCst)));
                while !done.load(Ordering::SeqCst) && children.len() < 50 {
                    children.push(Child::fork(|_| set_up()));
                }
            });
            children.into_iter().for_each(Child::finish);
        });
    }
}

#[test]
fn a_fork_while_the_stopwatch_is_calibrated_or_the_first_registry_is_made_hangs_no_child() {
    alone(|_| {
        fork_during_the_first(|| {
            let policy = Policy::builder().slow_call(Duration::from_secs(1)).build().unwrap();
            Breaker::new("timed", policy).try_acquire().unwrap().success();
        });
        fork_during_the_first(|| drop(Registry::builder().build().unwrap()));
    });
}

/// Lets this process map only `bytes` more.
fn limit_memory(bytes: u64) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut size = status.split_whitespace().skip_while(|word| *word != "VmSize:");
    let most = size.nth(1).unwrap().parse::<u64>().unwrap() * 1024 + bytes;
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

/// From now on no thread's stack fits, except those that libc has kept, which this takes.
fn run_out_of_threads() {
    limit_memory(1 << 20);
    while thread::Builder::new().spawn(|| thread::sleep(Duration::MAX)).is_ok() {}
}

#[test]
fn an_async_wait_with_no_thread_to_time_it_is_rejected_and_leaves_the_queue() {
    let without_threads = || {
        let (limits, woken) = (limits(0), Arc::default());
        let breaker = Breaker::builder("supplier").limits(limits.clone()).build().unwrap();
        run_out_of_threads();
        let mut slot = Box::pin(limits.acquire_async(Request, PLAIN));
        let mut permit = Box::pin(breaker.acquire_async());
        for answer in [poll(&mut slot, &woken).map_ok(drop), poll(&mut permit, &woken).map_ok(drop)]
        {
            assert_eq!(answer.map_err(|why| why.resource()), Poll::Ready(Err(Some(Request))));
        }
        assert_eq!((in_use(&limits), breaker.snapshot().rejected), ([0; 3], 1));
        assert_eq!(limits.usage(Request, Priority::Default).overflows, 2);
    };
    alone(|_| Child::run(without_threads));
}

#[test]
fn an_ending_thread_with_no_thread_to_spare_reads_a_registry_and_adds_a_key() {
    struct LastWords(Registry);
    impl Drop for LastWords {
        fn drop(&mut self) {
            run_out_of_threads();
            assert_eq!(self.0.get("old").unwrap().name(), "old");
            assert_eq!(self.0.get("new").unwrap().name(), "new");
            self.0.on_transition(|_| ());
            assert_eq!(self.0.names().len(), 2);
        }
    }
    thread_local!(static LAST_WORDS: std::cell::OnceCell<LastWords> = Default::default());

    let ending = || {
        let hosts = Registry::builder().build().unwrap();
        LAST_WORDS.with(|words| _ = words.set(LastWords(hosts.clone())));
        hosts.get("old").unwrap();
    };
    alone(|_| Child::run(|| thread::spawn(ending).join().unwrap()));
}

#[test]
fn the_costliest_config_files_are_loaded_and_reloaded_or_refused_in_bounded_memory() {
    /// `head` and then up to `count` lines, within the size that is read.
    fn repeated(head: &str, count: usize, line: impl Fn(usize) -> String) -> String {
        let mut text = head.to_owned();
        for line in (0..count).map(line) {
            if text.len() + line.len() > MAX_CONFIG_BYTES as usize {
                break;
            }
            text += &line;
        }
        text
    }
    let long_store = format!("[defaults]\nscope='host'\nstore='{}'\n", "x".repeat(1 << 20));
    let usual = |n| format!("[breakers.\"host-{n}.shop.example\"]\nfailure_rate = 0.5\n");
    let (all, deep) = (usize::MAX, ".a".repeat(50));
    let files = [
        (repeated("", 10_000, usual), None),
        (repeated("[breakers]\n", 99_000, |n| format!("{n}={{probes=1}}\n")), None),
        (repeated("[limits]\n", 10_000, |n| format!("{n}={{}}\n")), None),
        (repeated("", all, |_| "\n".into()), None),
        (repeated("", 1_990, |n| format!("{n}{deep}=1\n")), Some("unknown key")),
        (repeated("", all, |n| format!("{n}{deep}=1\n")), Some("at most 100000")),
        (repeated("a=[", all, |_| "1,".into()), Some("unclosed array")),
        (repeated("", all, |_| "=\n".into()), Some("")),
        (repeated("[limits]\n", 99_000, |n| format!("{n}={{}}\n")), Some("MiB of memory")),
        (repeated(&long_store, 40_000, |n| format!("[breakers.{n}]\n")), Some("MiB of memory")),
    ];
    alone(|directory| {
        let path = directory.join("tripword.toml");
        for (text, refusal) in &files {
            fs::write(&path, text).unwrap();
            Child::run(|| {
                limit_memory(400 << 20);
                match (Registry::from_file(&path).and_then(|hosts| hosts.reload()), refusal) {
                    (Err(error), Some(words)) if error.to_string().contains(words) => {}
                    (Ok(()), None) => {}
                    (result, _) => panic!("{:?}: {result:?}", &text[..30]),
                }
            });
        }
    });
}
