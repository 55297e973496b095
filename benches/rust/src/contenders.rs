//! tripword and its peers, set up alike and called alike.

use std::hint::black_box;
use std::time::Duration;

use failsafe::backoff::{self, Constant};
use failsafe::failure_policy::{self, ConsecutiveFailures, SuccessRateOverTimeWindow};
use failsafe::{CircuitBreaker, StateMachine};
use recloser::Recloser;
use tripword::{Breaker, Policy, PolicyBuilder};

/// Longer than any run, so that an open breaker stays open.
pub const COOL_DOWN: Duration = Duration::from_secs(3600);
/// Out of reach of random failures, so that a closed breaker stays closed.
const STREAK: u32 = 100;
const RATE: f64 = 0.9;

pub type Failsafe = StateMachine<ConsecutiveFailures<Constant>, ()>;

pub fn streak_policy() -> PolicyBuilder {
    Policy::builder().consecutive_failures(STREAK).cool_down(COOL_DOWN)
}

pub fn rate_policy() -> PolicyBuilder {
    Policy::builder().failure_rate(RATE).min_calls(100).cool_down(COOL_DOWN)
}

pub fn tripword(policy: PolicyBuilder) -> Breaker {
    Breaker::new("supplier", policy.build().expect("a valid policy"))
}

pub fn failsafe() -> Failsafe {
    let policy = failure_policy::consecutive_failures(STREAK, backoff::constant(COOL_DOWN));
    failsafe::Config::new().failure_policy(policy).build()
}

pub fn failsafe_rate() -> StateMachine<SuccessRateOverTimeWindow<Constant>, ()> {
    let (window, backoff) = (Duration::from_secs(60), backoff::constant(COOL_DOWN));
    let policy = failure_policy::success_rate_over_time_window(1.0 - RATE, 100, window, backoff);
    failsafe::Config::new().failure_policy(policy).build()
}

/// Its only rule is a rate over a count window.
pub fn recloser(window: u32) -> Recloser {
    let builder = Recloser::custom().error_rate(RATE as f32).closed_len(window as usize);
    builder.open_wait(COOL_DOWN).build()
}

#[inline(always)]
pub fn dependency(fails: bool) -> Result<u32, ()> {
    if black_box(fails) { Err(()) } else { Ok(7) }
}

pub trait Guard: Sync {
    /// One guarded call, whose whole result is made. Returns whether it was admitted.
    fn guard(&self, fails: bool) -> bool;

    fn trip(&self) {
        assert!((0..1000).any(|_| !self.guard(true)), "failures open it");
    }
}

impl Guard for Breaker {
    #[inline(always)]
    fn guard(&self, fails: bool) -> bool {
        let result = self.call(|| dependency(fails));
        !matches!(black_box(&result), Err(tripword::Error::Rejected(_)))
    }
}

impl<P: failsafe::FailurePolicy + Send + Sync> Guard for StateMachine<P, ()> {
    #[inline(always)]
    fn guard(&self, fails: bool) -> bool {
        let result = self.call(|| dependency(fails));
        !matches!(black_box(&result), Err(failsafe::Error::Rejected))
    }
}

impl Guard for Recloser {
    #[inline(always)]
    fn guard(&self, fails: bool) -> bool {
        let result = self.call(|| dependency(fails));
        !matches!(black_box(&result), Err(recloser::Error::Rejected))
    }
}

/// Seeded random draws, too many for a branch predictor to learn.
pub struct Draws<T>(Box<[T; DRAWS]>);

const DRAWS: usize = 1 << 20;

impl<T: Copy> Draws<T> {
    pub fn new(mut draw: impl FnMut(&mut fastrand::Rng) -> T) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let draws: Box<[T]> = (0..DRAWS).map(|_| draw(&mut random)).collect();
        Self(draws.try_into().unwrap_or_else(|_| unreachable!("it has that length")))
    }

    #[inline(always)]
    pub fn at(&self, number: usize) -> T {
        self.0[number % DRAWS]
    }
}

/// Calls of which `percent` fail.
pub fn failures(percent: f64) -> Draws<bool> {
    Draws::new(|random| random.f64() * 100.0 < percent)
}

/// Calls that must all be admitted, so that no row times rejections by mistake.
#[inline(always)]
pub fn admitted(
    breaker: &impl Guard,
    fails: impl Fn(usize) -> bool + Sync,
) -> impl Fn(usize) + Sync {
    #[inline(always)]
    move |number| assert!(breaker.guard(fails(number)))
}

#[inline(always)]
pub fn healthy(breaker: &impl Guard) -> impl Fn(usize) + Sync {
    admitted(breaker, |_| false)
}

#[inline(always)]
pub fn flaky(breaker: &impl Guard, failures: &Draws<bool>) -> impl Fn(usize) + Sync {
    admitted(breaker, |number| failures.at(number))
}

/// Opens `breaker`, for calls that must all be rejected.
pub fn rejected(breaker: &impl Guard) -> impl Fn(usize) + Sync {
    breaker.trip();
    #[inline(always)]
    move |_| assert!(!breaker.guard(true))
}
