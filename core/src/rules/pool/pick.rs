//! Which of two endpoints, drawn at random, gets a call.
//!
//! An endpoint's cost is its latency x (calls in flight + 1) / success rate squared. The cheaper one
//! is the likelier, by the cube of the ratio, but never certain. So equal endpoints share evenly
//! whatever the noise in their figures, and many clients do not all turn to the same one.

use super::ejection::{SUSPECT, Standing};
use super::health::Health;
use crate::vocabulary::Millis;

/// Latencies far under this many seconds count as equal.
const NEGLIGIBLE: f32 = 1e-4;
/// Added to success rates, whose ratio would be mostly noise when both are low.
const SUCCESS_OFFSET: f32 = 0.25;
/// The least chance of an endpoint that has ended a call since it was last given one. It could
/// otherwise never show that it has healed.
const LEAST_CHANCE: f32 = 1.0 / 128.0;
/// The same, for one that is judged on under `FEW` successes, or has had no call for `UNTRIED`.
const UNTRIED_CHANCE: f32 = 1.0 / 8.0;
const FEW: u32 = 4;
const UNTRIED: Millis = 5000;
/// A new or returning endpoint starts from this part of its share, and has it all after `RAMP`.
const FIRST_SHARE: f32 = 0.05;
const RAMP: Millis = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub health: Health,
    pub standing: Standing,
    pub suspicion: f32,
    pub in_flight: u32,
    /// When its latest call began.
    pub tried_at: Millis,
}

impl Candidate {
    #[inline]
    fn share(self, now: Millis) -> f32 {
        match self.standing.joined_at().map(|at| now.saturating_sub(at)) {
            Some(age) if age < RAMP => (age as f32 / RAMP as f32).max(FIRST_SHARE),
            _ => 1.0,
        }
    }

    #[inline]
    fn least_chance(self, now: Millis) -> f32 {
        let is_young = matches!(self.health.outcomes.latest(FEW), (0, 1..FEW));
        let has_ended_one = self.in_flight == 0 || self.health.heard_at > self.tried_at;
        if now >= self.tried_at + UNTRIED || (has_ended_one && is_young) {
            UNTRIED_CHANCE
        } else if has_ended_one {
            LEAST_CHANCE
        } else {
            0.0
        }
    }
}

/// The chance that `a` gets the call, and not `b`.
#[inline]
pub(crate) fn chance(a: Candidate, b: Candidate, now: Millis) -> f32 {
    let is_known = a.health.latency.min(b.health.latency) > 0.0;
    let burden = |it: Candidate| {
        (it.in_flight as f32 + 1.0) * if is_known { it.health.latency + NEGLIGIBLE } else { 1.0 }
    };
    // Failing quickly makes an endpoint look idle, and often quick, so a suspect gains by neither.
    let burdens = match (burden(a) / burden(b), a.suspicion >= SUSPECT, b.suspicion >= SUSPECT) {
        (ratio, true, false) => ratio.max(1.0),
        (ratio, false, true) => ratio.min(1.0),
        (ratio, ..) => ratio,
    };
    let successes =
        (b.health.success_rate + SUCCESS_OFFSET) / (a.health.success_rate + SUCCESS_OFFSET);
    let costs = burdens * successes * successes;
    let by_cost = 1.0 / (1.0 + costs * costs * costs);
    let chance = match (a.share(now), b.share(now)) {
        (of_a, of_b) if of_a < of_b => by_cost * of_a / of_b,
        (of_a, of_b) if of_b < of_a => 1.0 - (1.0 - by_cost) * of_b / of_a,
        _ => by_cost,
    };
    chance.max(a.least_chance(now)).min(1.0 - b.least_chance(now))
}

/// Every index of a list once, in an order that is drawn at random and takes no memory: equal steps
/// round a circle whose length is prime.
#[derive(Clone)]
pub(crate) struct Order {
    at: u32,
    step: u32,
    left: u32,
    circle: Circle,
}

#[derive(Clone, Copy)]
pub(crate) struct Circle {
    indices: u32,
    length: u32,
}

impl Circle {
    pub fn new(indices: u32) -> Self {
        let is_prime = |number: &u32| (2..=number.isqrt()).all(|by| !number.is_multiple_of(by));
        Self { indices, length: (indices.max(2)..).find(is_prime).expect("primes do not end") }
    }

    #[inline]
    pub fn order(self, random: u64) -> Order {
        let below = |bits: u64, bound: u32| ((bits * u64::from(bound)) >> 32) as u32;
        let (at, step) = (below(random >> 32, self.length), random & u64::from(u32::MAX));
        Order { at, step: 1 + below(step, self.length - 1), left: self.indices, circle: self }
    }
}

impl Iterator for Order {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        loop {
            let next = self.at + self.step;
            self.at = next.checked_sub(self.circle.length).unwrap_or(next);
            if self.at < self.circle.indices {
                return Some(self.at as usize);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(latency: f32, success_rate: f32, in_flight: u32, suspicion: f32) -> Candidate {
        let health = Health { latency, success_rate, ..Health::new(0) };
        Candidate { health, standing: Standing::FOUNDING, suspicion, in_flight, tried_at: 0 }
    }

    #[test]
    fn an_order_has_every_index_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (1..200).chain([10_000]) {
            let mut seen = Vec::from_iter(Circle::new(count).order(random.u64(..)));
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..count as usize), "{count}");
        }
    }

    #[test]
    fn the_two_chances_add_up_to_one() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut any = || Candidate {
            standing: Standing::joining(random.u64(..20_000)),
            ..candidate(
                [0.0, 1e-9, 0.02, 1e6][random.usize(..4)],
                random.f32().powi(8).max(1e-4),
                [0, 1, 9, u32::MAX][random.usize(..4)],
                random.f32() * 10.0,
            )
        };
        for now in 0..20_000 {
            let (a, b) = (any(), any());
            assert!((chance(a, b, now) + chance(b, a, now) - 1.0).abs() < 1e-5);
        }
    }

    #[test]
    fn a_suspect_gains_nothing_by_being_quick_and_idle() {
        assert!(chance(candidate(1e-4, 0.9, 0, SUSPECT), candidate(1.0, 1.0, 50, 0.0), 0) < 0.5);
    }
}
