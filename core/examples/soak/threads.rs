//! Threads that make a few calls and end, the last of them from a thread-local's destructor.

use std::cell::Cell;
use std::thread;

use tripword::Registry;

use crate::rig::{Budget, Heap, KEYS, Rig};

/// No more than the limits admit, so that every call is.
const AT_ONCE: u64 = 5;

fn call_each(registry: &Registry) {
    for key in KEYS {
        registry.get(key).unwrap().try_acquire().unwrap().success();
    }
}

struct LastWords(Registry);

impl Drop for LastWords {
    fn drop(&mut self) {
        call_each(&self.0);
    }
}

thread_local!(static LAST_WORDS: Cell<Option<LastWords>> = const { Cell::new(None) });

pub fn run(budget: &Budget) -> String {
    let (rig, mut heap) = (Rig::new(), Heap::default());
    while budget.take(AT_ONCE) {
        let threads = [(); AT_ONCE as usize].map(|()| {
            let registry = rig.registry.clone();
            thread::spawn(move || {
                // Set first, so that it is dropped after the library's own thread-locals.
                LAST_WORDS.set(Some(LastWords(registry.clone())));
                call_each(&registry);
            })
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        if budget.done().is_multiple_of(250) || budget.done() == AT_ONCE {
            heap.sample();
        }
    }
    for seen in rig.registry.snapshots() {
        assert_eq!([seen.admitted, seen.successes], [2 * budget.done(); 2], "{}", seen.name());
    }
    heap.assert_flat(64 << 10)
}
