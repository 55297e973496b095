//! Runs scripts against each other under loom, and one call at a time.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use loom::sync::mpsc::channel;
use tripword::{Outcome, Policy, PolicyBuilder};

use crate::stage::{Ending, Op, Stage, calls};

/// Scripts that run at once on one breaker.
#[derive(Clone)]
#[must_use]
pub struct Race {
    policy: Policy,
    warm_up: Vec<Op>,
    before: Vec<Op>,
    threads: Vec<Vec<Op>>,
    after: Vec<Op>,
    preemptions: Option<usize>,
}

impl Race {
    pub fn new(policy: PolicyBuilder) -> Self {
        Self {
            policy: policy.build().unwrap(),
            warm_up: calls('_', &[Outcome::Ignored]),
            before: Vec::new(),
            threads: Vec::new(),
            after: Vec::new(),
            preemptions: None,
        }
    }

    /// What each thread does first, alone. A thread's first call never takes a fast path, so the
    /// default is one ignored call.
    pub fn warm_up(self, script: impl Into<Vec<Op>>) -> Self {
        Self { warm_up: script.into(), ..self }
    }

    /// Adds to what happens between the warm-up and the race.
    pub fn before(mut self, script: impl IntoIterator<Item = Op>) -> Self {
        self.before.extend(script);
        self
    }

    pub fn thread(mut self, script: impl Into<Vec<Op>>) -> Self {
        self.threads.push(script.into());
        self
    }

    /// Adds to what happens after the race, to bring out state that a snapshot does not show.
    pub fn after(mut self, script: impl IntoIterator<Item = Op>) -> Self {
        self.after.extend(script);
        self
    }

    /// Bounds the search, for a race that is too large to exhaust.
    pub fn preemptions(self, at_most: usize) -> Self {
        Self { preemptions: Some(at_most), ..self }
    }

    /// Asserts that racing gives every ending of some serial order, and no other.
    #[track_caller]
    pub fn serializable(&self) -> Endings {
        let (raced, serial) = (self.explore(), self.serial());
        for ending in &raced.0 {
            assert!(serial.0.contains(ending), "no serial order gives {ending:#?}");
        }
        for ending in &serial.0 {
            assert!(raced.0.contains(ending), "loom never reached {ending:#?}");
        }
        raced
    }

    /// Every ending that loom finds. Which schedules it tries depends on which thread starts
    /// first, so each order of starting is run. So is a shallower search that skips no schedule:
    /// see `sync/model_atomic.rs` in the core.
    fn explore(&self) -> Endings {
        let mut endings = Endings::default();
        let whole_scripts = self.threads.iter().map(std::slice::from_ref).collect();
        for threads in interleavings(whole_scripts) {
            let shallow = if self.preemptions.is_some() { 1 } else { 2 };
            for (name, preemptions) in [("plain", self.preemptions), ("thorough", Some(shallow))] {
                let race = Self { threads: threads.clone(), ..self.clone() };
                endings.gather(preemptions, move || race.run_at_once(name));
            }
        }
        endings
    }

    fn serial(&self) -> Endings {
        let mut endings = Endings::default();
        for order in interleavings(self.threads.iter().map(Vec::as_slice).collect()) {
            let race = self.clone();
            endings.gather(None, move || {
                let stage = Stage::new(&race.policy);
                race.threads.iter().for_each(|_| stage.run(&race.warm_up));
                [&race.before, &order, &race.after].into_iter().for_each(|ops| stage.run(ops));
                stage.ending()
            });
        }
        endings
    }

    fn run_at_once(&self, thread_name: &str) -> Ending {
        let stage = Arc::new(Stage::new(&self.policy));
        let spawn = |script: &Vec<Op>| {
            let (stage, warm_up, script) = (stage.clone(), self.warm_up.clone(), script.clone());
            let ((warmed, warm), (start, started)) = (channel(), channel());
            let thread = loom::thread::Builder::new().name(thread_name.into()).spawn(move || {
                stage.run(&warm_up);
                warmed.send(()).unwrap();
                started.recv().unwrap();
                stage.run(&script);
            });
            warm.recv().unwrap();
            (start, thread.unwrap())
        };
        let (starts, threads): (Vec<_>, Vec<_>) = self.threads.iter().map(spawn).unzip();
        stage.run(&self.before);
        starts.iter().for_each(|start| start.send(()).unwrap());
        loom::explore();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        loom::stop_exploring();
        stage.run(&self.after);
        stage.ending()
    }
}

/// Every merge of `lists` that keeps the order within each.
fn interleavings<T: Clone>(lists: Vec<&[T]>) -> Vec<Vec<T>> {
    let mut merges = Vec::new();
    for (at, list) in lists.iter().enumerate() {
        let Some((first, tail)) = list.split_first() else { continue };
        let mut rest = lists.clone();
        rest[at] = tail;
        let tails = interleavings(rest).into_iter();
        merges.extend(tails.map(|tail| [vec![first.clone()], tail].concat()));
    }
    if merges.is_empty() { vec![Vec::new()] } else { merges }
}

/// The distinct endings of a race.
#[derive(Default)]
pub struct Endings(Vec<Ending>);

impl Endings {
    fn gather(
        &mut self,
        preemptions: Option<usize>,
        run: impl Fn() -> Ending + Send + Sync + 'static,
    ) {
        let mut model = loom::model::Builder::new();
        // The environment could set these two, and loom passes silently when it hits them.
        (model.max_permutations, model.max_duration) = (None, None);
        (model.preemption_bound, model.max_branches) = (preemptions, 5_000);
        model.expect_explicit_explore = true;
        let found = Arc::new(Mutex::new(std::mem::take(&mut self.0)));
        let shared = Arc::clone(&found);
        model.check(move || {
            let (ending, mut found) = (run(), shared.lock().unwrap());
            if !found.contains(&ending) {
                found.push(ending);
            }
        });
        self.0 = std::mem::take(&mut found.lock().unwrap());
    }

    /// Asserts that `view` gives each of `expected` for some ending, and never anything else.
    #[track_caller]
    pub fn are<T: PartialEq<E> + Debug, E: Debug>(
        &self,
        view: impl Fn(&Ending) -> T,
        expected: &[E],
    ) -> &Self {
        reached(&self.0.iter().map(view).collect::<Vec<_>>(), expected);
        self
    }
}

/// Asserts that the two hold the same values, in any order and number.
#[track_caller]
pub fn reached<T: PartialEq<E> + Debug, E: Debug>(found: &[T], expected: &[E]) {
    for value in found {
        assert!(expected.iter().any(|e| value == e), "{value:?} is none of {expected:?}");
    }
    for value in expected {
        assert!(found.iter().any(|f| f == value), "never reached {value:?}");
    }
}
