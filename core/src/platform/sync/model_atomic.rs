//! Loom's atomics, with the schedules that loom would skip.
//!
//! Loom reorders a write only against the last access to its atomic. If that is the writer's own
//! load, as in any CAS loop, it never tries the write before another thread's earlier load. So
//! each load here leaves a mark of its own, which the next write by another thread contends for.
//! Marks are relaxed, and order nothing. They multiply the schedules, so only a thread that is
//! named `thorough` leaves them.

use std::sync::Mutex;

use loom::sync::atomic::{self, Ordering};
use loom::thread::{self, ThreadId};

#[derive(Debug, Default)]
struct Readers {
    /// The threads that have loaded, and whether each has since the last write by another.
    threads: Mutex<Vec<(ThreadId, bool)>>,
    marks: [atomic::AtomicU8; loom::MAX_THREADS],
}

impl Readers {
    fn before_load(&self) {
        let me = thread::current();
        if me.name() != Some("thorough") {
            return;
        }
        let (me, mut threads) = (me.id(), self.threads.lock().unwrap());
        let at = threads.iter().position(|(id, _)| *id == me).unwrap_or_else(|| {
            threads.push((me, false));
            threads.len() - 1
        });
        threads[at].1 = true;
        drop(threads);
        self.marks[at].swap(0, Ordering::Relaxed);
    }

    fn before_write(&self) {
        if self.threads.lock().unwrap().is_empty() {
            return;
        }
        let me = thread::current().id();
        for (at, mark) in self.marks.iter().enumerate() {
            let mut threads = self.threads.lock().unwrap();
            let other = threads.get_mut(at).filter(|(id, _)| *id != me);
            let has_read = other.is_some_and(|(_, has_read)| std::mem::take(has_read));
            drop(threads);
            if has_read {
                mark.swap(0, Ordering::Relaxed);
            }
        }
    }
}

macro_rules! writes {
    ($($method:ident($($argument:ident: $type:ty),+) -> $result:ty;)+) => {$(
        pub fn $method(&self, $($argument: $type),+) -> $result {
            self.readers.before_write();
            self.value.$method($($argument),+)
        }
    )+};
}

macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Debug, Default)]
        pub(crate) struct $name {
            value: atomic::$name,
            readers: Box<Readers>,
        }

        #[allow(dead_code, reason = "each width needs only some of them")]
        impl $name {
            pub fn new(value: $int) -> Self {
                Self { value: atomic::$name::new(value), readers: Box::default() }
            }

            pub fn load(&self, order: Ordering) -> $int {
                self.readers.before_load();
                self.value.load(order)
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut update: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                let mut seen = self.load(fetch);
                loop {
                    match self.compare_exchange(seen, update(seen).ok_or(seen)?, set, fetch) {
                        Err(current) => seen = current,
                        done => return done,
                    }
                }
            }

            writes! {
                store(value: $int, order: Ordering) -> ();
                swap(value: $int, order: Ordering) -> $int;
                fetch_add(value: $int, order: Ordering) -> $int;
                fetch_sub(value: $int, order: Ordering) -> $int;
                fetch_and(value: $int, order: Ordering) -> $int;
                fetch_or(value: $int, order: Ordering) -> $int;
                fetch_max(value: $int, order: Ordering) -> $int;
                compare_exchange(old: $int, new: $int, set: Ordering, fetch: Ordering)
                    -> Result<$int, $int>;
                compare_exchange_weak(old: $int, new: $int, set: Ordering, fetch: Ordering)
                    -> Result<$int, $int>;
            }
        }
    };
}

atomic!(AtomicU8, u8);
atomic!(AtomicU64, u64);
atomic!(AtomicUsize, usize);
