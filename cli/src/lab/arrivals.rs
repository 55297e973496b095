//! New calls, which are the same whatever protects them.

use fastrand::Rng;

use super::dependency::Caller;
use super::scenario::{Scenario, exponential};
use super::units::{NEVER, Time, from_seconds};

pub struct Arrivals<'a> {
    scenario: &'a Scenario,
    random: Rng,
    rate: f64,
    /// When the rate last changed, and the calls that were scheduled since.
    since: (Time, f64),
    pub next: Time,
}

impl<'a> Arrivals<'a> {
    /// None is due until [`set_surge`](Self::set_surge).
    pub fn new(scenario: &'a Scenario) -> Self {
        let random = Rng::with_seed(scenario.seed);
        Self { scenario, random, rate: 0.0, since: (0, 0.0), next: NEVER }
    }

    pub fn set_surge(&mut self, surge: f64, now: Time) {
        let rate = self.scenario.arrivals * surge;
        if rate != self.rate {
            (self.rate, self.since) = (rate, (now, 0.0));
            self.schedule(now);
        }
    }

    pub fn schedule(&mut self, now: Time) {
        let (start, gaps) = if self.scenario.random {
            (now, exponential(&mut self.random))
        } else {
            // Not from the last one, so that no rounding moves a call into the second before.
            self.since
        };
        self.since.1 += 1.0;
        self.next = start.saturating_add(from_seconds(gaps / self.rate));
    }

    pub fn caller(&mut self) -> Caller {
        let replica = self.random.u16(..self.scenario.replicas);
        Caller { replica, failures: 0, luck: self.random.u64(..) }
    }
}
