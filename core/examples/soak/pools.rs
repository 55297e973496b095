//! A pool with limits, whose endpoints sicken, heal, come and go under several threads, on a manual
//! clock. Once all are well, each must get calls again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tripword::{Attempt, Limits, ManualClock, Outcome, Pool, Priority, Reason, Resource, State};

use crate::rig::{Budget, Heap};

const THREADS: u64 = 4;
const CALLS_EACH: u64 = 2_500;
const MAX_REQUESTS: u64 = 6;
/// These stay for the whole run, and others pass through.
const STAYING: [&str; 5] = ["a", "b", "c", "d", "e"];
/// Of the manual clock.
const RETURNS_WITHIN: Duration = Duration::from_secs(300);

struct Run {
    pool: Pool,
    clock: ManualClock,
    in_flight: AtomicU64,
    /// What the callers saw: each staying endpoint's successes and failures.
    endings: [[AtomicU64; 2]; STAYING.len()],
    turned_away: AtomicU64,
}

impl Run {
    /// Makes `calls` calls at once. `sickness` is each endpoint's percentage of failures.
    fn call(&self, sickness: [u8; STAYING.len()], calls: usize, random: &mut Rng) {
        let permits = Vec::from_iter((0..calls).filter_map(|_| {
            let avoid = &STAYING[random.usize(..STAYING.len())..][..random.usize(..2)];
            let answer = self.pool.try_acquire_with(Attempt::new(), avoid);
            let is_turned_away = answer.as_ref().is_err_and(|it| it.reason() == Reason::NoEndpoint);
            self.turned_away.fetch_add(is_turned_away.into(), Relaxed);
            answer.ok().inspect(|_| assert!(self.in_flight.fetch_add(1, SeqCst) < MAX_REQUESTS))
        }));
        self.clock.advance(Duration::from_millis(5));
        if random.u8(..) == 0 {
            thread::yield_now();
        }
        for permit in permits {
            let place = STAYING.iter().position(|name| *name == permit.breaker().name());
            let fails = random.u8(..100) < place.map_or(50, |place| sickness[place]);
            place.inspect(|&place| {
                _ = self.endings[place][usize::from(fails)].fetch_add(1, Relaxed)
            });
            self.in_flight.fetch_sub(1, SeqCst);
            permit.record(if fails { Outcome::Failure } else { Outcome::Success });
        }
    }

    fn trouble(&self, sickness: [u8; STAYING.len()], mut random: Rng) {
        for _ in 0..CALLS_EACH / 2 {
            self.call(sickness, 2, &mut random);
            if random.u8(..) == 0 {
                let passing =
                    Vec::from_iter((0..random.u8(..3)).map(|_| random.u64(..).to_string()));
                let names = passing.iter().map(String::as_str).chain(STAYING);
                self.pool.set_endpoints(names).unwrap();
            }
        }
    }

    /// With no call under way. Gives each staying endpoint's successes.
    fn check(&self) -> [u64; STAYING.len()] {
        let usage = self.pool.limits().unwrap().usage(Resource::Request, Priority::Default);
        assert!(usage.in_use == 0 && usage.peak <= MAX_REQUESTS, "{usage:?}");
        assert_eq!(self.pool.turned_away(), self.turned_away.load(Relaxed));
        let endpoints = self.pool.endpoints();
        assert!(endpoints.iter().all(|each| each.in_flight == 0), "{endpoints:#?}");
        std::array::from_fn(|place| {
            let seen = self.pool.breaker(STAYING[place]).unwrap().snapshot();
            let counted = self.endings[place].each_ref().map(|tally| tally.load(Relaxed));
            assert_eq!([seen.successes, seen.failures], counted);
            assert_eq!(seen.admitted, seen.successes + seen.failures);
            seen.successes
        })
    }
}

pub fn run(budget: &Budget) -> String {
    let clock = ManualClock::new();
    let limits = Limits::builder().max_requests(MAX_REQUESTS as u32).build().unwrap();
    let pool = Pool::builder("search").clock(clock.clone()).limits(limits).build(STAYING).unwrap();
    let (in_flight, endings, turned_away) = Default::default();
    let run = &Run { pool, clock, in_flight, endings, turned_away };
    let (mut heap, mut random) = (Heap::default(), Rng::with_seed(0));
    let mut slowest = Duration::ZERO;
    while budget.take(THREADS * CALLS_EACH) {
        let levels: &[u8] = if random.u8(..8) == 0 { &[100] } else { &[0, 0, 0, 5, 40, 100] };
        let sickness = STAYING.map(|_| *random.choice(levels).unwrap());
        thread::scope(|scope| {
            for random in (0..THREADS).map(|_| random.fork()) {
                scope.spawn(move || run.trouble(sickness, random));
            }
        });
        run.pool.set_endpoints(STAYING).unwrap();
        let (before, well_since) = (run.check(), run.clock.elapsed());
        loop {
            (0..100).for_each(|_| run.call([0; _], 1, &mut random));
            let (endpoints, well_for) = (run.pool.endpoints(), run.clock.elapsed() - well_since);
            let all_serve = run.check().iter().zip(before).all(|(now, then)| now - then >= 20);
            if all_serve && endpoints.iter().all(|it| !it.ejected && it.state == State::Closed) {
                break slowest = slowest.max(well_for);
            }
            assert!(well_for < RETURNS_WITHIN, "left out after {sickness:?}: {endpoints:#?}");
        }
        heap.sample();
    }
    let ejections: u64 = run.pool.endpoints().iter().map(|each| each.ejections).sum();
    assert!(budget.done() < 20 * THREADS * CALLS_EACH || ejections > 0, "none was ever ejected");
    format!(
        "{ejections} ejections, {} turned away; all served again within {slowest:.0?}; {}",
        run.pool.turned_away(),
        heap.assert_flat(256 << 10)
    )
}
