//! The failures of one closed period, in a bounded form that replicas can merge in any order.

use serde::{Deserialize, Serialize};

use crate::scope::fleet::time::Micros;

/// Beyond this many runs, neighbours are joined.
const MAX_RUNS: usize = 32;
/// A time window is exact to one part in this many.
const SLICES: u64 = 20;
/// Counts stop here, so that their sums cannot overflow.
const MAX_COUNT: u64 = 1 << 48;

/// The time of the last outcome, the successes and the failures. Only 0.1 writes successes.
type Run = [u64; 3];

/// What the window must hold to serve every policy that has written in this period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Keep {
    time: Micros,
    calls: u64,
    successes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub last_success: Micros,
    /// The failures after `last_success`, oldest first.
    streak: Vec<Run>,
    /// Oldest first. Empty unless some policy counts failures over a time.
    window: Vec<Run>,
    keep: Keep,
}

impl Pool {
    pub fn add_success(&mut self, at: Micros) {
        self.last_success = self.last_success.max(at);
        self.streak.retain(|run| run[0] > at);
    }

    /// Adds the newest failure to the streak, and to a window of that length, if any.
    pub fn add_failure(&mut self, at: Micros, window: Option<Micros>) {
        self.streak.push([at, 0, 1]);
        self.window.extend(window.map(|_| [at, 0, 1]));
        self.keep.time = self.keep.time.max(window.unwrap_or(0));
        self.trim(at);
    }

    /// Says whether any failure has come or gone by it.
    pub fn merge(&mut self, other: &Self, now: Micros) -> bool {
        let before = (self.streak_from(), self.streak());
        for (runs, more) in [(&mut self.streak, &other.streak), (&mut self.window, &other.window)] {
            runs.extend(more);
            runs.sort_by_key(|run| run[0]);
        }
        self.keep.time = self.keep.time.max(other.keep.time);
        self.add_success(self.last_success.max(other.last_success));
        self.trim(now);
        !other.window.is_empty() || before != (self.streak_from(), self.streak())
    }

    fn trim(&mut self, now: Micros) {
        let Keep { time, calls, .. } = self.keep;
        self.window.retain(|run| calls > 0 || is_within(run, time, now));
        shorten(&mut self.streak, Micros::MAX);
        // A window has fewer slices than runs, so no failure ever moves to a later slice.
        shorten(&mut self.window, time.div_ceil(SLICES).max(1));
    }

    pub fn streak(&self) -> u32 {
        failures(self.streak.iter()).try_into().unwrap_or(u32::MAX)
    }

    /// When the streak began.
    pub fn streak_from(&self) -> Option<Micros> {
        self.streak.first().map(|run| run[0])
    }

    pub fn failures_within(&self, window: Micros, now: Micros) -> u64 {
        failures(self.window.iter().filter(|run| is_within(run, window, now)))
    }

    pub fn has_failure(&self) -> bool {
        !self.streak.is_empty() || !self.window.is_empty()
    }

    /// No time in here is later.
    pub fn latest(&self) -> Micros {
        let lasts = self.streak.last().into_iter().chain(self.window.last());
        lasts.map(|run| run[0]).fold(self.last_success, Micros::max)
    }

    /// Whether this could have come from [`merge`](Self::merge), with no time after `latest`.
    pub fn is_sound(&self, latest: Micros) -> bool {
        let sound = |runs: &Vec<Run>| {
            runs.len() <= MAX_RUNS
                && runs.is_sorted_by_key(|run| run[0])
                && runs.iter().all(|run| run[1].max(run[2]) <= MAX_COUNT)
        };
        sound(&self.streak) && sound(&self.window) && self.latest() <= latest
    }
}

fn failures<'a>(runs: impl Iterator<Item = &'a Run>) -> u64 {
    runs.map(|run| run[2]).sum()
}

/// In whole milliseconds, like every other rule.
fn is_within([at, ..]: &Run, window: Micros, now: Micros) -> bool {
    now < (at - at % 1000).saturating_add(window)
}

/// Joins the oldest neighbours that are the fewest slices apart.
fn shorten(runs: &mut Vec<Run>, slice: Micros) {
    while runs.len() > MAX_RUNS {
        let apart = |&at: &usize| runs[at][0] / slice - runs[at - 1][0] / slice;
        let later = (1..runs.len()).min_by_key(apart).unwrap_or(1);
        let earlier = runs.remove(later - 1);
        for count in [1, 2] {
            runs[later - 1][count] = MAX_COUNT.min(runs[later - 1][count] + earlier[count]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_order_of_writes_the_streak_is_exact_and_the_window_at_most_a_tenth_longer() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let (window, failure_chance) = (random.u64(20_000..1_000_000), random.f64());
            let mut batches = vec![Pool::default(); 5];
            let (mut pool, mut failed_at, mut streak, mut now) = (Pool::default(), vec![], 0, 0);
            for _ in 0..1000 {
                now += random.u64(1..2000);
                let batch = &mut batches[random.usize(..5)];
                if random.f64() < failure_chance {
                    batch.add_failure(now, Some(window));
                    failed_at.push(now);
                    streak += 1;
                } else {
                    batch.add_success(now);
                    streak = 0;
                }
                if random.u8(..10) == 0 {
                    pool.merge(&std::mem::take(batch), now);
                }
            }
            batches.iter().for_each(|batch| _ = pool.merge(batch, now));
            assert!(pool.is_sound(now));
            assert_eq!(pool.streak().min(31), streak.min(31));
            let within = |length| {
                failed_at.iter().filter(|at| **at / 1000 * 1000 + length > now).count() as u64
            };
            let found = pool.failures_within(window, now);
            assert!((within(window)..=within(window + window / 10)).contains(&found));
        }
    }
}
