//! A model of tower's balancer: the better of two random choices, by peak latency and load.

use fastrand::Rng;
use tripword::raw::Ticket;

use super::balancer::Balancer;
use crate::lab::dependency::{Call, Reply};
use crate::lab::units::{MILLISECOND, SECOND, Time};

/// tower has no default for these two.
const FIRST_ESTIMATE: Time = 30 * MILLISECOND;
const DECAY: Time = 10 * SECOND;

#[derive(Clone)]
struct Load {
    estimate: f64,
    updated: Time,
    pending: u32,
}

impl Load {
    /// A slower call replaces the estimate, and a quicker one draws it down as time passes.
    fn update(&mut self, took: Time, now: Time) {
        let kept = (-((now - self.updated) as f64) / DECAY as f64).exp();
        self.estimate = (self.estimate * kept + took as f64 * (1.0 - kept)).max(took as f64);
        self.updated = now;
    }

    fn cost(&mut self, now: Time) -> f64 {
        self.update(0, now);
        self.estimate * f64::from(self.pending + 1)
    }
}

pub struct PeakEwma {
    loads: Vec<Load>,
    random: Rng,
}

impl PeakEwma {
    pub fn new(endpoints: usize, random: Rng) -> Self {
        let load = Load { estimate: FIRST_ESTIMATE as f64, updated: 0, pending: 0 };
        Self { loads: vec![load; endpoints], random }
    }
}

impl Balancer for PeakEwma {
    fn pick(
        &mut self,
        listed: &[usize],
        _: Option<usize>,
        now: Time,
    ) -> Option<(usize, Option<Ticket>)> {
        let first = self.random.usize(..listed.len());
        let second = (first + self.random.usize(1..listed.len().max(2))) % listed.len();
        let [a, b] = [listed[first], listed[second]];
        let chosen = if self.loads[a].cost(now) <= self.loads[b].cost(now) { a } else { b };
        self.loads[chosen].pending += 1;
        Some((chosen, None))
    }

    fn finish(&mut self, endpoint: usize, call: &Call, _: Reply, now: Time) {
        self.loads[endpoint].pending -= 1;
        self.loads[endpoint].update(now - call.sent, now);
    }
}
