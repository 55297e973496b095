//! A real breaker and the naive model, given the same steps and compared after each.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tripword::{
    Attempt, Breaker, Cause, ManualClock, Outcome, OwnedPermit, Policy, Reason, State, Transition,
};

use crate::keys::{Key, builder};
use crate::naive::{Call, Model};

#[derive(Clone, Debug)]
pub enum Step {
    Calls(usize, Outcome),
    /// A call through `call_with`, which takes this many milliseconds.
    Wrapped(u64, Outcome),
    /// Starts a call, and leaves it running.
    Admit,
    /// Ends one of the running calls.
    End(usize, Outcome),
    Advance(u64),
    /// Goes to this many milliseconds before the end of the cool-down.
    NearDeadline(u64),
    Update(Key),
    Command(State),
}

pub struct Pair {
    breaker: Breaker,
    clock: ManualClock,
    events: Receiver<Transition>,
    model: Model,
    running: Vec<(OwnedPermit, Call)>,
    /// Of every event so far.
    pub causes: Vec<Cause>,
}

impl Pair {
    pub fn new() -> Self {
        let (clock, (heard, events)) = (ManualClock::new(), channel());
        let listener = move |event: &Transition| drop(heard.send(event.clone()));
        let breaker = Breaker::builder("model").clock(clock.clone()).on_transition(listener);
        let fixed = Policy::builder().adaptive(false).build().unwrap();
        let breaker = breaker.policy(fixed).build().unwrap();
        Self { breaker, clock, events, model: Model::new(), running: vec![], causes: vec![] }
    }

    pub fn take(&mut self, step: &Step) {
        match *step {
            Step::Calls(count, outcome) => {
                for _ in 0..count {
                    if let Some(call) = self.admit() {
                        self.end(call, outcome);
                    }
                }
            }
            Step::Wrapped(millis, outcome) => {
                if !self.model.overdue().is_empty() {
                    // Its events would be compared only after the call's time had passed.
                    self.take(&Step::Calls(1, Outcome::Ignored));
                }
                let work = || {
                    self.clock.advance(Duration::from_millis(millis));
                    Ok::<_, ()>(())
                };
                let (result, call) =
                    (self.breaker.call_with(work, |_| outcome), self.model.admit());
                assert_eq!(result.is_ok(), call.is_ok(), "{result:?}");
                if let Ok(call) = call {
                    self.model.advance(millis);
                    self.model.end(call, outcome);
                }
            }
            Step::Admit => {
                let call = self.admit();
                self.running.extend(call);
            }
            Step::End(_, _) if self.running.is_empty() => {}
            Step::End(age, outcome) => {
                let call = self.running.remove(self.running.len() - 1 - age % self.running.len());
                self.end(call, outcome);
            }
            Step::Advance(millis) => {
                self.clock.advance(Duration::from_millis(millis));
                self.model.advance(millis);
            }
            Step::NearDeadline(short) => {
                self.take(&Step::Advance(self.model.until.saturating_sub(self.model.now + short)));
            }
            Step::Update(key) => {
                let (result, keys) = (self.breaker.update(builder(key)), self.model.keys.with(key));
                assert_eq!(result.is_ok(), keys.is_some(), "{result:?}");
                keys.into_iter().for_each(|keys| self.model.update(keys));
            }
            Step::Command(state) => {
                let command = match state {
                    State::ForcedOpen => Breaker::force_open,
                    State::ForcedClosed => Breaker::force_closed,
                    _ => Breaker::reset,
                };
                command(&self.breaker).unwrap();
                self.model.command(state);
            }
        }
        self.compare_events();
        self.compare_snapshot();
    }

    fn admit(&mut self) -> Option<(OwnedPermit, Call)> {
        let answers = (self.breaker.try_acquire_owned(Attempt::new()), self.model.admit());
        self.compare_events();
        match answers {
            (Ok(permit), Ok(call)) => {
                assert_eq!(permit.is_probe(), call.lease_end.is_some());
                Some((permit, call))
            }
            (Err(rejection), Err(reason)) => {
                assert_eq!(rejection.reason(), reason);
                let hint = rejection.retry_after();
                assert_eq!(rejection.not_before(), hint.map(|wait| self.clock.wall_time() + wait));
                match (reason, hint.map(millis)) {
                    (Reason::Open, hint) => assert_eq!(hint, self.time_left()),
                    (Reason::Probing, hint) => {
                        assert!((1..=self.model.keys.cool_down()).contains(&hint.unwrap()));
                    }
                    (_, hint) => assert_eq!(hint, None),
                }
                None
            }
            (real, model) => panic!("got {real:?}, where the model's refusal is {:?}", model.err()),
        }
    }

    fn end(&mut self, (permit, call): (OwnedPermit, Call), outcome: Outcome) {
        let timeout = call.started.zip(self.model.keys.whole("call_timeout"));
        let left = timeout.map(|(start, timeout)| (start + timeout).saturating_sub(self.model.now));
        assert_eq!(permit.time_left().map(millis), left);
        if outcome == Outcome::Abandoned {
            drop(permit)
        } else {
            permit.record(outcome)
        }
        self.model.end(call, outcome);
        self.compare_events();
    }

    fn time_left(&self) -> Option<u64> {
        (self.model.state() == State::Open).then(|| self.model.until - self.model.now)
    }

    fn compare_events(&mut self) {
        let events: Vec<_> = self.events.try_iter().collect();
        let changes: Vec<_> = events.iter().map(|e| (e.old, e.new, e.cause)).collect();
        assert_eq!(changes, std::mem::take(&mut self.model.events));
        self.causes.extend(events.iter().map(|event| event.cause));
        if let Some(event) = events.last() {
            // A wrapped probe's admission came before its time passed.
            assert!(event.at == self.clock.wall_time() || event.new == State::HalfOpen);
            if matches!(event.new, State::Open | State::HalfOpen) {
                assert_eq!(event.failed_rounds, self.model.failed_rounds);
            }
            if event.new == State::Open {
                let until = self.model.now + millis(self.breaker.snapshot().time_left.unwrap());
                let allowed = self.model.until..=self.model.until + self.model.most_jitter();
                assert!(allowed.contains(&until), "open until {until}, not {allowed:?}");
                self.model.until = until;
            }
        }
    }

    fn compare_snapshot(&self) {
        let (real, model) = (self.breaker.snapshot(), &self.model);
        assert_eq!((self.breaker.state(), real.state), (model.state(), model.state()));
        assert_eq!(real.time_left.map(millis), self.time_left());
        assert_eq!(u64::from(real.consecutive_failures), model.streak);
        assert_eq!(real.failed_rounds, model.failed_rounds);
        assert_eq!(u64::from(real.probes_in_flight), model.in_flight());
        assert_eq!(u64::from(real.probes_succeeded), model.succeeded);
        assert_eq!((real.window_calls, real.window_failures), model.window());
        for (name, count) in [
            ("admitted", real.admitted),
            ("rejected", real.rejected),
            ("let_through", real.let_through),
            ("successes", real.successes),
            ("failures", real.failures),
            ("ignored", real.ignored),
            ("abandoned", real.abandoned),
        ] {
            assert_eq!(count, model.tallies.get(name).copied().unwrap_or(0), "{name}");
        }
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
