//! The ceiling of host scope: the real gate and lanes, with threads standing for processes.
#![cfg(loom)]

use std::sync::Arc;

use loom::thread::{self, JoinHandle};
use tripword::raw::{HostGate, Lane};

const CEILING: u64 = 3;

/// Two live processes, and a third that died with a slot.
#[derive(Default)]
struct Host {
    gate: HostGate,
    living: [Lane; 2],
}

impl Host {
    fn new() -> Arc<Self> {
        let host = Self::default();
        assert!(host.gate.take(host.gate.load(), 1, &Lane::default(), true));
        Arc::new(host)
    }

    fn take(&self, process: usize) -> bool {
        loop {
            let seen = self.gate.load();
            if seen.slots() >= CEILING {
                return false;
            }
            if self.gate.take(seen, 1, &self.living[process], true) {
                return true;
            }
        }
    }

    fn give_back(&self, process: usize) {
        self.gate.give_back(1, &self.living[process], true);
    }

    fn recount(&self, signature: u64) {
        self.gate.recount(signature, || self.living.iter().map(|lane| Lane::sum([lane])).sum());
    }

    /// Checks that the living cannot pass the ceiling, and reach it after a recount in peace.
    fn check(&self, mut held: u64) {
        let mut fill = || {
            held += (0..=CEILING).filter(|_| self.take(0)).count() as u64;
            held
        };
        assert!(fill() <= CEILING, "the ceiling was passed");
        self.recount(1);
        assert_eq!(fill(), CEILING, "a slot was lost");
    }
}

fn spawn<T: Send + 'static>(host: &Arc<Host>, work: fn(&Host) -> T) -> JoinHandle<T> {
    let host = host.clone();
    thread::Builder::new().name("thorough".into()).spawn(move || work(&host)).unwrap()
}

fn model(preemptions: usize, scene: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(scene);
}

#[test]
fn a_recount_never_frees_a_slot_that_is_being_taken() {
    model(4, || {
        let host = Host::new();
        let (recount, take) = (spawn(&host, |it| it.recount(1)), spawn(&host, |it| it.take(0)));
        recount.join().unwrap();
        host.check(take.join().unwrap().into());
    });
}

#[test]
fn a_recount_never_frees_twice_a_slot_that_is_being_given_back() {
    model(4, || {
        let host = Host::new();
        assert!(host.take(0) && host.take(1));
        let (recount, give) =
            (spawn(&host, |it| it.recount(1)), spawn(&host, |it| it.give_back(1)));
        [recount, give].into_iter().for_each(|thread| thread.join().unwrap());
        host.check(1);
    });
}

#[test]
fn a_recount_is_not_misled_by_a_slot_that_changes_hands() {
    model(2, || {
        let host = Host::new();
        assert!(host.take(1));
        let recount = spawn(&host, |it| it.recount(1));
        let (take, give) = (spawn(&host, |it| it.take(0)), spawn(&host, |it| it.give_back(1)));
        [recount, give].into_iter().for_each(|thread| thread.join().unwrap());
        host.check(take.join().unwrap().into());
    });
}

#[test]
fn a_stale_recount_cannot_use_the_signature_of_a_newer_one() {
    model(3, || {
        let host = Host::new();
        let stale = spawn(&host, |it| it.recount(1));
        let newer = spawn(&host, |it| (it.take(0), it.recount(2)).0);
        stale.join().unwrap();
        host.check(newer.join().unwrap().into());
    });
}
