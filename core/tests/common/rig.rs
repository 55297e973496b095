//! A breaker on a manual clock, with its events kept.
#![allow(dead_code)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tripword::{Breaker, Cause, ManualClock, Policy, PolicyBuilder, Rejection, State, Transition};

pub struct Rig {
    pub breaker: Breaker,
    pub clock: ManualClock,
    events: Arc<Mutex<Vec<Transition>>>,
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Three failures in a row, ten seconds, one probe.
pub fn usual() -> PolicyBuilder {
    Policy::builder().consecutive_failures(3).cool_down(secs(10)).probes(1)
}

impl std::ops::Deref for Rig {
    type Target = Breaker;

    fn deref(&self) -> &Breaker {
        &self.breaker
    }
}

impl Rig {
    pub fn new(policy: PolicyBuilder) -> Self {
        Self::named("supplier", policy)
    }

    pub fn named(name: &str, policy: PolicyBuilder) -> Self {
        let clock = ManualClock::new();
        Self::around(
            Breaker::builder(name).policy(policy.build().unwrap()).clock(clock.clone()),
            clock,
        )
    }

    pub fn around(builder: tripword::BreakerBuilder, clock: ManualClock) -> Self {
        let events = Arc::<Mutex<Vec<_>>>::default();
        let kept = events.clone();
        let breaker = builder
            .on_transition(move |event| kept.lock().unwrap().push(event.clone()))
            .build()
            .unwrap();
        Self { breaker, clock, events }
    }

    /// A breaker whose next caller is a probe.
    pub fn cooled(policy: PolicyBuilder) -> Self {
        let rig = Self::new(policy);
        rig.trip();
        rig.wait(rig.snapshot().time_left.unwrap());
        rig
    }

    pub fn wait(&self, time: Duration) {
        self.clock.advance(time);
    }

    pub fn fail(&self, times: u32) {
        (0..times).for_each(|_| self.try_acquire().unwrap().failure());
    }

    pub fn succeed(&self, times: u32) {
        (0..times).for_each(|_| self.try_acquire().unwrap().success());
    }

    pub fn trip(&self) {
        while self.state() != State::Open {
            self.fail(1);
        }
    }

    #[track_caller]
    pub fn rejection(&self) -> Rejection {
        self.try_acquire().unwrap_err()
    }

    pub fn streak(&self) -> u32 {
        self.snapshot().consecutive_failures
    }

    pub fn events(&self) -> Vec<Transition> {
        self.events.lock().unwrap().clone()
    }

    pub fn causes(&self) -> Vec<Cause> {
        self.events().iter().map(|event| event.cause).collect()
    }
}
