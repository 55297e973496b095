//! One breaker with the default policy goes through trouble after trouble, on several threads and a
//! manual clock. After each, it must let go of all that it learned.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tripword::{Breaker, ManualClock, Outcome, Permit, Snapshot, State};

use crate::rig::{Budget, Heap};

const THREADS: u64 = 4;
const TICKS: u64 = 2_000;
/// Of the manual clock.
const LETS_GO_WITHIN: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Outage,
    Flaky {
        percent: u8,
    },
    /// More calls in flight than this make them all slow, and then time out.
    Crowded {
        workers: u64,
    },
    Rationed {
        one_in_ms: u64,
    },
}

#[derive(Default)]
struct Dependency {
    in_flight: AtomicU64,
    next_ration: AtomicU64,
    /// What the callers saw.
    successes: AtomicU64,
    failures: AtomicU64,
    rejected: AtomicU64,
}

impl Dependency {
    /// How a call that starts at `now` ends, and after how many milliseconds.
    fn answer(&self, trouble: Option<Trouble>, now: u64, random: &mut Rng) -> (Outcome, u64) {
        let in_flight = self.in_flight.fetch_add(1, Relaxed);
        match trouble {
            Some(Trouble::Outage) => (Outcome::Failure, 2),
            Some(Trouble::Flaky { percent }) if random.u8(..100) < percent => (Outcome::Failure, 5),
            Some(Trouble::Crowded { workers }) => match 20 * (1 + in_flight / workers).pow(2) {
                100.. => (Outcome::Failure, 100),
                takes => (Outcome::Success, takes),
            },
            Some(Trouble::Rationed { one_in_ms }) => {
                let take = |due| (due <= now).then_some(now + one_in_ms);
                let served = self.next_ration.fetch_update(Relaxed, Relaxed, take).is_ok();
                (if served { Outcome::Success } else { Outcome::Throttled(None) }, 5)
            }
            _ => (Outcome::Success, 20),
        }
    }

    fn end(&self, permit: Permit<'_>, outcome: Outcome) {
        self.in_flight.fetch_sub(1, Relaxed);
        let tally = if outcome == Outcome::Success { &self.successes } else { &self.failures };
        tally.fetch_add(1, Relaxed);
        permit.record(outcome);
    }
}

struct Run {
    breaker: Breaker,
    clock: ManualClock,
    dependency: Dependency,
}

impl Run {
    /// Starts a call every `gap`, and returns when all have ended.
    fn offer(&self, trouble: Option<Trouble>, calls: u64, gap: Duration, mut random: Rng) {
        let mut in_flight = VecDeque::<(u64, Permit<'_>, Outcome)>::new();
        for tick in 0.. {
            self.clock.advance(gap);
            let now = self.clock.elapsed().as_millis() as u64;
            while let Some((_, permit, outcome)) = in_flight.pop_front_if(|(end, ..)| *end <= now) {
                self.dependency.end(permit, outcome);
            }
            match (tick < calls).then(|| self.breaker.try_acquire()) {
                Some(Ok(permit)) => {
                    let (outcome, takes) = self.dependency.answer(trouble, now, &mut random);
                    let place = in_flight.partition_point(|(end, ..)| *end <= now + takes);
                    in_flight.insert(place, (now + takes, permit, outcome));
                }
                Some(Err(_)) => _ = self.dependency.rejected.fetch_add(1, Relaxed),
                None if in_flight.is_empty() => break,
                None => {}
            }
        }
    }

    /// With no call under way.
    fn checked_snapshot(&self) -> Snapshot {
        let (seen, Dependency { successes, failures, rejected, .. }) =
            (self.breaker.snapshot(), &self.dependency);
        let counted = [successes, failures, rejected].map(|tally| tally.load(Relaxed));
        assert_eq!([seen.successes, seen.failures, seen.rejected], counted);
        assert_eq!((seen.admitted, seen.probes_in_flight), (seen.successes + seen.failures, 0));
        assert!([seen.learned_limit, seen.learned_rate].iter().flatten().all(|it| *it > 0.0));
        seen
    }
}

/// Whether the streak, the limit and the pace are in force.
fn lessons(seen: &Snapshot) -> [bool; 3] {
    [seen.streak_threshold != Some(5), seen.learned_limit.is_some(), seen.learned_rate.is_some()]
}

pub fn run(budget: &Budget) -> String {
    let clock = ManualClock::new();
    let breaker = Breaker::builder("supplier").clock(clock.clone()).build().unwrap();
    let run = &Run { breaker, clock, dependency: Dependency::default() };
    let (mut heap, mut random) = (Heap::default(), Rng::with_seed(0));
    let (mut learned, mut slowest) = ([0; 3], Duration::ZERO);
    while budget.take(1) {
        // Up to three in a row, so that one begins while the last is still remembered.
        let troubles = Vec::from_iter((0..random.u8(1..4)).map(|_| match random.u8(..4) {
            0 => Trouble::Outage,
            1 => Trouble::Flaky { percent: random.u8(10..70) },
            2 => Trouble::Crowded { workers: random.u64(1..6) },
            _ => Trouble::Rationed { one_in_ms: random.u64(5..500) },
        }));
        for &trouble in &troubles {
            thread::scope(|scope| {
                for random in (0..THREADS).map(|_| random.fork()) {
                    scope.spawn(move || {
                        run.offer(Some(trouble), TICKS, Duration::from_millis(1), random);
                    });
                }
            });
            let in_force = lessons(&run.checked_snapshot());
            learned = std::array::from_fn(|at| learned[at] + u64::from(in_force[at]));
        }
        let calm_since = run.clock.elapsed();
        let is_free = |seen: &Snapshot| seen.state == State::Closed && lessons(seen) == [false; 3];
        while let Some(seen) = Some(run.checked_snapshot()).filter(|seen| !is_free(seen)) {
            let calm = run.clock.elapsed() - calm_since;
            assert!(calm < LETS_GO_WITHIN, "still held back after {troubles:?}: {seen:#?}");
            slowest = slowest.max(calm);
            run.offer(None, 100, Duration::from_millis(20), random.fork());
        }
        let burst = Vec::from_iter((0..200).map(|_| run.breaker.try_acquire().expect("let go")));
        run.dependency.in_flight.fetch_add(burst.len() as u64, Relaxed);
        burst.into_iter().for_each(|permit| run.dependency.end(permit, Outcome::Success));
        heap.sample();
    }
    assert!(budget.done() < 50 || !learned.contains(&0), "a learner never acted: {learned:?}");
    let seen = run.checked_snapshot();
    format!(
        "{} calls; the streak, the limit and the pace were learned {learned:?} times, and let go \
         within {slowest:.0?}; {}",
        seen.admitted + seen.rejected,
        heap.assert_flat(64 << 10)
    )
}
