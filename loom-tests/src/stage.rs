//! A breaker, the calls that a script can make on it, and what can be seen of it afterwards.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tripword::{
    Attempt, Breaker, Cause, ManualClock, Outcome, OwnedPermit, Policy, PolicyBuilder, Reason,
    Snapshot, State,
};

/// A cool-down of 10 s and a lease of 30 s, with no trip rule yet.
pub fn policy() -> PolicyBuilder {
    Policy::builder().cool_down(Duration::from_secs(10)).probe_lease(Duration::from_secs(30))
}

/// One call of the public API. A letter names a caller.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Admit(char),
    /// Does nothing if the caller was rejected.
    End(char, Outcome),
    /// In seconds.
    Advance(u64),
    Reset,
    ForceOpen,
    ForceClosed,
    Update(fn(PolicyBuilder) -> PolicyBuilder),
}

/// Whole calls, one after another.
pub fn calls(caller: char, outcomes: &[Outcome]) -> Vec<Op> {
    outcomes.iter().flat_map(|&outcome| [Op::Admit(caller), Op::End(caller, outcome)]).collect()
}

/// What a caller was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Admitted,
    Probe,
    Rejected(Reason),
}

/// All that a user can see after a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    /// Each caller's latest answer.
    pub answers: BTreeMap<char, Answer>,
    /// Sorted, since events of different threads can arrive in any order.
    pub events: Vec<(State, State, Cause)>,
    pub snapshot: Snapshot,
    pub policy: Policy,
}

impl Ending {
    /// Those of `callers` who were admitted as probes.
    pub fn probes(&self, callers: &str) -> String {
        callers.chars().filter(|caller| self.answers[caller] == Answer::Probe).collect()
    }

    /// How many events led to `state`.
    pub fn entered(&self, state: State) -> usize {
        self.events.iter().filter(|(_, new, _)| *new == state).count()
    }

    /// The calls in the window, and the failures among them.
    pub fn window(&self) -> (u64, u64) {
        (self.snapshot.window_calls, self.snapshot.window_failures)
    }
}

/// Its locks are std's and are never held across a call, so they order nothing that loom sees.
pub struct Stage {
    pub breaker: Breaker,
    clock: ManualClock,
    permits: Mutex<BTreeMap<char, OwnedPermit>>,
    answers: Mutex<BTreeMap<char, Answer>>,
    events: Arc<Mutex<Vec<(State, State, Cause)>>>,
}

impl Stage {
    pub fn new(policy: &Policy) -> Self {
        let (clock, events) = (ManualClock::new(), Arc::new(Mutex::new(Vec::new())));
        let heard = Arc::clone(&events);
        let builder = Breaker::builder("model").policy(policy.clone()).clock(clock.clone());
        let breaker = builder
            .on_transition(move |event| {
                heard.lock().unwrap().push((event.old, event.new, event.cause));
            })
            .build()
            .unwrap();
        Self { breaker, clock, permits: Mutex::default(), answers: Mutex::default(), events }
    }

    pub fn run(&self, script: &[Op]) {
        for &op in script {
            match op {
                Op::Admit(caller) => self.admit(caller),
                Op::End(caller, outcome) => {
                    let permit = self.permits.lock().unwrap().remove(&caller);
                    permit.into_iter().for_each(|permit| permit.record(outcome));
                }
                Op::Advance(seconds) => self.clock.advance(Duration::from_secs(seconds)),
                Op::Reset => self.breaker.reset().unwrap(),
                Op::ForceOpen => self.breaker.force_open().unwrap(),
                Op::ForceClosed => self.breaker.force_closed().unwrap(),
                Op::Update(keys) => self.breaker.update(keys(Policy::builder())).unwrap(),
            }
        }
    }

    fn admit(&self, caller: char) {
        let answer = match self.breaker.try_acquire_owned(Attempt::new()) {
            Ok(permit) => {
                let answer = if permit.is_probe() { Answer::Probe } else { Answer::Admitted };
                let earlier = self.permits.lock().unwrap().insert(caller, permit);
                assert!(earlier.is_none(), "{caller} already has a permit");
                answer
            }
            Err(rejection) => Answer::Rejected(rejection.reason()),
        };
        self.answers.lock().unwrap().insert(caller, answer);
    }

    pub fn ending(&self) -> Ending {
        let (snapshot, policy) = (self.breaker.snapshot(), self.breaker.policy());
        let mut events = self.events.lock().unwrap().clone();
        events.sort_by_key(|&(old, new, cause)| (old as u8, new as u8, cause as u8));
        Ending { answers: self.answers.lock().unwrap().clone(), events, snapshot, policy }
    }
}
