//! A lookup against an eviction, on the real `Registry`.
#![cfg(loom)]

use std::sync::{Arc, Mutex};

use loom::thread;
use tripword::{ManualClock, Registry};
use tripword_loom_tests::reached;

/// Looks "old" up while another key wants its place. Exactly one of the two may get a breaker, or
/// the next lookup would give "old" a second one.
fn race(used_before: bool) {
    let endings = Arc::new(Mutex::new(Vec::new()));
    for keys in [["old", "new"], ["new", "old"]] {
        let endings = endings.clone();
        let mut model = loom::model::Builder::new();
        (model.max_permutations, model.max_duration) = (None, None);
        model.preemption_bound = Some(3);
        model.check(move || {
            let hosts = Registry::builder().max_breakers(1).clock(ManualClock::new());
            let hosts = hosts.build().unwrap();
            (0..=u8::from(used_before)).for_each(|_| drop(hosts.get("old")));
            let racers = keys.map(|key| {
                let (hosts, racer) = (hosts.clone(), thread::Builder::new());
                let racer = racer.name("thorough".into()).stack_size(1 << 16);
                racer.spawn(move || hosts.get(key).ok()).unwrap()
            });
            let held = racers.map(|racer| racer.join().unwrap());
            let names: Vec<_> = held.iter().flatten().map(|breaker| breaker.name()).collect();
            assert_eq!(names, hosts.names());
            endings.lock().unwrap().push(names.concat());
        });
    }
    reached(&endings.lock().unwrap(), &["old", "new"]);
}

#[test]
fn an_idle_breaker_is_either_found_or_evicted() {
    race(false);
}

#[test]
fn a_breaker_in_recent_use_is_either_found_or_evicted() {
    race(true);
}
