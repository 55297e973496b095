//! Outcomes of one closed period, in a bounded form that replicas can merge in any order. Pure.

use serde::{Deserialize, Serialize};

use super::time::{Micros, micros};
use crate::settings::{Policy, WindowSize};
use crate::storage::window::Shape;

/// Beyond this many runs, neighbours are joined.
const MAX_RUNS: usize = 32;
/// A time window is exact to one part in this many.
const SLICES: u64 = 20;
/// Counts stop here, so that their sums cannot overflow.
const MAX_COUNT: u64 = 1 << 48;

/// Outcomes that are dated by the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
struct Run {
    at: Micros,
    successes: u64,
    failures: u64,
}

impl From<[u64; 3]> for Run {
    fn from([at, successes, failures]: [u64; 3]) -> Self {
        Self { at, successes: successes.min(MAX_COUNT), failures: failures.min(MAX_COUNT) }
    }
}

impl From<Run> for [u64; 3] {
    fn from(run: Run) -> Self {
        [run.at, run.successes, run.failures]
    }
}

impl Run {
    fn calls(self) -> u64 {
        self.successes + self.failures
    }

    /// In whole milliseconds, like every other rule.
    fn has_left(self, window: Micros, now: Micros) -> bool {
        (self.at - self.at % 1000).saturating_add(window) <= now
    }

    fn join(self, later: Self) -> Self {
        [later.at, self.successes + later.successes, self.failures + later.failures].into()
    }
}

/// What the window must hold to serve every policy that has written in this period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Keep {
    time: Micros,
    calls: u64,
    pub successes: bool,
}

impl Keep {
    pub fn and_for(self, policy: &Policy) -> Self {
        let Some(Shape { counts_successes: successes, .. }) = Shape::of(policy) else {
            return self;
        };
        self.and(match policy.window() {
            WindowSize::Time(length) => Self { time: micros(length), calls: 0, successes },
            WindowSize::Calls(calls) => Self { time: 0, calls: calls.into(), successes },
        })
    }

    fn and(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            calls: self.calls.max(other.calls),
            successes: self.successes || other.successes,
        }
    }

    pub fn widest(self) -> WindowSize {
        match u32::try_from(self.calls).unwrap_or(u32::MAX) {
            0 => WindowSize::Time(std::time::Duration::from_micros(self.time)),
            calls => WindowSize::Calls(calls),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Outcomes {
    pub last_success: Micros,
    /// The failures after `last_success`, oldest first.
    streak: Vec<Run>,
    /// Oldest first. Empty unless some policy has a window rule.
    window: Vec<Run>,
    pub keep: Keep,
}

impl Outcomes {
    /// `count` successes, of which the last was at `at`.
    pub fn successes(count: u64, at: Micros, keep: Keep) -> Self {
        let window = if keep.successes { vec![[at, count, 0].into()] } else { Vec::new() };
        Self { last_success: at, streak: Vec::new(), window, keep }
    }

    pub fn failure(at: Micros, keep: Keep) -> Self {
        let run = Run::from([at, 0, 1]);
        let window = if keep == Keep::default() { Vec::new() } else { vec![run] };
        Self { last_success: 0, streak: vec![run], window, keep }
    }

    pub fn merge(&mut self, other: &Self, now: Micros) {
        self.keep = self.keep.and(other.keep);
        self.last_success = self.last_success.max(other.last_success);
        interleave(&mut self.streak, &other.streak);
        self.streak.retain(|run| run.at > self.last_success);
        shorten(&mut self.streak, |_, _| 0);

        interleave(&mut self.window, &other.window);
        let (mut newer_calls, Keep { time, calls, .. }) = (0, self.keep);
        let unwanted = self.window.iter().rposition(|run| {
            let crowded_out = newer_calls >= calls;
            newer_calls += run.calls();
            crowded_out && (time == 0 || run.has_left(time, now))
        });
        self.window.drain(..unwanted.map_or(0, |last| last + 1));
        shorten(&mut self.window, |first, second| match first.join(second) {
            // A window has fewer slices than runs, so no outcome ever moves to a later slice.
            _ if time > 0 => second.at / time.div_ceil(SLICES) - first.at / time.div_ceil(SLICES),
            joined if joined.successes == 0 || joined.failures == 0 => 0,
            joined => joined.calls(),
        });
    }

    pub fn streak(&self) -> u32 {
        self.streak.iter().map(|run| run.failures).sum::<u64>().try_into().unwrap_or(u32::MAX)
    }

    /// When the last `length` failures of the streak began, if it has so many.
    pub fn streak_from(&self, length: u32) -> Option<Micros> {
        let mut failures = 0;
        let first = self.streak.iter().rfind(|run| {
            failures += run.failures;
            failures >= length.into()
        });
        first.map(|run| run.at)
    }

    pub fn without_window(&self) -> Self {
        Self { last_success: self.last_success, streak: self.streak.clone(), ..Self::default() }
    }

    /// When the latest outcome was.
    pub fn latest(&self) -> Micros {
        self.streak.last().map_or(self.last_success, |run| run.at)
    }

    /// No time in here is later.
    pub fn newest_time(&self) -> Micros {
        self.window.last().map_or(0, |run| run.at).max(self.latest())
    }

    /// Whether a failure is on record, in the streak or in the window.
    pub fn has_failure(&self) -> bool {
        self.streak.iter().chain(&self.window).any(|run| run.failures > 0)
    }

    pub fn has_window_success(&self) -> bool {
        self.window.iter().any(|run| run.successes > 0)
    }

    /// The calls in a window of this size, and how many of them failed.
    pub fn contents(&self, size: WindowSize, now: Micros) -> (u64, u64) {
        let (mut calls, mut failures) = (0, 0);
        for run in self.window.iter().rev() {
            let inside = match size {
                WindowSize::Time(length) if run.has_left(micros(length), now) => 0,
                WindowSize::Time(_) => run.calls(),
                WindowSize::Calls(size) => run.calls().min(u64::from(size) - calls),
            };
            let share = u128::from(run.failures) * u128::from(inside);
            calls += inside;
            failures += share.checked_div(run.calls().into()).unwrap_or(0) as u64;
        }
        (calls, failures)
    }

    /// Whether this could have come from [`merge`](Self::merge), with no time after `latest`.
    pub fn is_sound(&self, latest: Micros) -> bool {
        let sound = |runs: &Vec<Run>| {
            runs.len() <= MAX_RUNS
                && runs.is_sorted_by_key(|run| run.at)
                && runs.iter().all(|run| run.at <= latest)
        };
        self.last_success <= latest && sound(&self.streak) && sound(&self.window)
    }
}

/// Among equal times, the newcomers go last.
fn interleave(runs: &mut Vec<Run>, more: &[Run]) {
    runs.extend(more);
    runs.sort_by_key(|run| run.at);
}

/// Joins the neighbours that lose least by it.
fn shorten(runs: &mut Vec<Run>, loss: impl Fn(Run, Run) -> u64) {
    while runs.len() > MAX_RUNS {
        let cheapest = runs.array_windows().enumerate().min_by_key(|(_, [a, b])| loss(*a, *b));
        let first = cheapest.map_or(0, |(first, _)| first);
        let second = runs.remove(first + 1);
        runs[first] = runs[first].join(second);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Deals outcomes to five replicas, which report them in any order. Gives the pool, and the
    /// time and failure of each outcome.
    fn pool(random: &mut fastrand::Rng, keep: Keep, calls: u64) -> (Outcomes, Vec<(Micros, bool)>) {
        let mut batches = vec![Outcomes::default(); 5];
        let (mut pool, mut truth, mut now) = (Outcomes::default(), Vec::new(), 0);
        let failure_chance = random.f64();
        for _ in 0..calls {
            now += random.u64(1..2000);
            let (failed, replica) = (random.f64() < failure_chance, random.usize(..5));
            let outcome = if failed {
                Outcomes::failure(now, keep)
            } else {
                Outcomes::successes(1, now, keep)
            };
            batches[replica].merge(&outcome, now);
            truth.push((now, failed));
            if random.u8(..10) == 0 {
                pool.merge(&std::mem::take(&mut batches[replica]), now);
            }
        }
        batches.iter().for_each(|batch| pool.merge(batch, now));
        assert!(pool.is_sound(now));
        (pool, truth)
    }

    fn count<'a>(outcomes: impl Iterator<Item = &'a (Micros, bool)>) -> (u64, u64) {
        outcomes.fold((0, 0), |(calls, failures), it| (calls + 1, failures + u64::from(it.1)))
    }

    #[test]
    fn the_streak_and_a_short_window_of_calls_equal_a_naive_models() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let size = random.u32(1..=30);
            let keep = Keep { time: 0, calls: size.into(), successes: true };
            let (pool, truth) = pool(&mut random, keep, 200);
            let streak = truth.iter().rev().take_while(|outcome| outcome.1).count();
            assert_eq!((pool.streak() as usize).min(MAX_RUNS), streak.min(MAX_RUNS));
            let newest = truth.iter().rev().take(size as usize);
            assert_eq!(pool.contents(WindowSize::Calls(size), 0), count(newest));
        }
    }

    #[test]
    fn an_outcome_stays_in_a_time_window_at_most_a_tenth_longer() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..30 {
            let time = random.u64(20_000..1_000_000);
            let (pool, truth) = pool(&mut random, Keep { time, calls: 0, successes: true }, 2000);
            let now = truth.last().unwrap().0;
            let within = |length| {
                count(truth.iter().filter(|outcome| outcome.0 / 1000 * 1000 + length > now))
            };
            let found = pool.contents(WindowSize::Time(Duration::from_micros(time)), now);
            let (least, most) = (within(time), within(time + time / 10));
            assert!((least.0..=most.0).contains(&found.0) && (least.1..=most.1).contains(&found.1));
        }
    }
}
