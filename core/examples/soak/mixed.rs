//! Mixed calls on 64 threads, while policies reload and an operator forces and resets.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tripword::{Attempt, Breaker, Limits, Outcome, Permit, Priority, Resource, State};

use crate::rig::{self, Budget, Heap, KEYS, Rig};

const THREADS: u64 = 64;
const BATCH: u64 = 1_000;
const OUTCOMES: [Outcome; 4] =
    [Outcome::Success, Outcome::Failure, Outcome::Ignored, Outcome::Abandoned];
const REJECTED: usize = OUTCOMES.len();

/// Counts the holders of something, from outside the breaker.
#[derive(Default)]
struct Gauge {
    /// A generation, over the count of its holders. Those of earlier ones no longer count.
    holders: AtomicU64,
    peak: AtomicU64,
}

impl Gauge {
    fn hold(&self, generation: u64, limit: u64, work: impl FnOnce()) {
        let (first, is_ours) = (generation << 8, |holders| holders >> 8 == generation);
        let join = |holders: u64| (holders >> 8 <= generation).then(|| holders.max(first) + 1);
        if let Ok(before) = self.holders.fetch_update(SeqCst, SeqCst, join) {
            let holders = before.max(first) + 1 - first;
            assert!(holders <= limit, "{holders} at once, where the limit is {limit}");
            self.peak.fetch_max(holders, SeqCst);
        }
        work();
        let leave = |holders| is_ours(holders).then(|| holders - 1);
        let _ = self.holders.fetch_update(SeqCst, SeqCst, leave);
    }
}

/// A breaker, and what its callers saw.
struct Watched {
    breaker: Breaker,
    tallies: [AtomicU64; REJECTED + 1],
    probes: Gauge,
    /// The probe bound holds per round. These count the acts that can end a round while a probe
    /// is out, as they begin and as they end.
    upsets: [AtomicU64; 2],
}

impl Watched {
    fn upset(&self, act: impl FnOnce()) {
        self.upsets[0].fetch_add(1, SeqCst);
        act();
        self.upsets[1].fetch_add(1, SeqCst);
    }

    /// Makes one call, and gives its place in `tallies`.
    fn call<'a>(
        &'a self,
        kind: usize,
        acquire: impl FnOnce(&'a Breaker) -> Option<Permit<'a>>,
    ) -> usize {
        let upsets_over = self.upsets[1].load(SeqCst);
        let Some(permit) = acquire(&self.breaker) else { return REJECTED };
        if permit.is_probe() && self.upsets[0].load(SeqCst) == upsets_over {
            self.probes.hold(upsets_over, rig::PROBES, || linger(&mut Rng::new(), 16));
        }
        match OUTCOMES[kind] {
            Outcome::Failure if permit.is_probe() => self.upset(|| permit.failure()),
            Outcome::Abandoned => drop(permit),
            outcome => permit.record(outcome),
        }
        kind
    }
}

struct Run {
    rig: Rig,
    watched: [Watched; KEYS.len()],
    limits: Limits,
    gauges: [Gauge; BOUNDS.len()],
}

const BOUNDS: [(Resource, Priority, u64); 6] = [
    (Resource::Request, Priority::Default, rig::MAX_REQUESTS),
    (Resource::Request, Priority::High, rig::MAX_HIGH_REQUESTS),
    (Resource::Retry, Priority::Default, rig::MAX_RETRIES),
    (Resource::Connection, Priority::Default, rig::MAX_CONNECTIONS),
    (Resource::ConnectionPool, Priority::Default, rig::MAX_POOLS),
    (Resource::Pending, Priority::Default, rig::MAX_PENDING),
];

impl Run {
    fn batch(&self, random: &mut Rng) {
        let mut tallies = [[0; REJECTED + 1]; KEYS.len()];
        let failures_in_1000 = *random.choice(&[0, 0, 0, 1, 1, 10, 10, 300, 900]).unwrap();
        for _ in 0..BATCH {
            let kind = match random.u32(..1_000) {
                draw if draw < failures_in_1000 => 1,
                998 => 2,
                999 => 3,
                _ => 0,
            };
            let key = random.usize(..KEYS.len());
            let ending = self.watched[key].call(kind, |breaker| match breaker.limits() {
                None => breaker.try_acquire().ok(),
                Some(_) => self.acquire_limited(breaker, random),
            });
            tallies[key][ending] += 1;
        }
        for (watched, tallies) in self.watched.iter().zip(tallies) {
            for (total, count) in watched.tallies.iter().zip(tallies) {
                total.fetch_add(count, SeqCst);
            }
        }
        let passing_key = random.u32(..).to_string();
        self.rig.registry.get(&passing_key).unwrap().try_acquire().unwrap().failure();
        for bound in [3, 4] {
            if let Ok(_slot) = self.limits.try_acquire(BOUNDS[bound].0, Attempt::new()) {
                self.hold(bound, || linger(random, 16));
            }
        }
    }

    fn acquire_limited<'a>(&self, breaker: &'a Breaker, random: &mut Rng) -> Option<Permit<'a>> {
        let (high, retry) = (random.u8(..8) == 0, random.u8(..8) == 0);
        let priority = if high { Priority::High } else { Priority::Default };
        let attempt = Attempt::new().priority(priority).retry(retry);
        let permit = match random.u32(..2_000) {
            0 => breaker.acquire_with(attempt).ok()?,
            _ => breaker.try_acquire_with(attempt).ok()?,
        };
        let mut work = || linger(random, 2_000);
        self.hold(high.into(), || if retry && !high { self.hold(2, work) } else { work() });
        Some(permit)
    }

    fn hold(&self, bound: usize, work: impl FnOnce()) {
        self.gauges[bound].hold(0, BOUNDS[bound].2, work);
    }

    fn operate(&self, random: &mut Rng) {
        self.rig.reload(random.u64(..));
        let watched = random.choice(&self.watched).unwrap();
        let force = if random.bool() { Breaker::force_open } else { Breaker::force_closed };
        for command in [force, Breaker::reset] {
            watched.upset(|| command(&watched.breaker).unwrap());
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// With no call under way.
    fn check(&self) {
        for Watched { breaker, tallies, .. } in &self.watched {
            let (seen, tallies) = (breaker.snapshot(), tallies.each_ref().map(|n| n.load(SeqCst)));
            let counted = [seen.successes, seen.failures, seen.ignored, seen.abandoned];
            assert_eq!((&counted[..], seen.rejected), (&tallies[..REJECTED], tallies[REJECTED]));
            assert_eq!((seen.admitted, seen.probes_in_flight), (counted.iter().sum(), 0));
        }
        for (resource, priority, limit) in BOUNDS {
            let usage = self.limits.usage(resource, priority);
            assert!(usage.in_use == 0 && usage.peak <= limit, "{resource}: {usage:?}");
        }
    }
}

/// Now and then lets others run, so that holders pile up against a limit.
fn linger(random: &mut Rng, one_in: u32) {
    if random.u32(..one_in) == 0 {
        thread::yield_now();
    }
}

pub fn run(budget: &Budget) -> String {
    let rig = Rig::new();
    let watched = KEYS.map(|key| Watched {
        breaker: rig.registry.get(key).unwrap(),
        tallies: Default::default(),
        probes: Gauge::default(),
        upsets: Default::default(),
    });
    let limits = rig.registry.limits("shared").unwrap();
    let run = &Run { rig, watched, limits, gauges: Default::default() };
    let (mut heap, mut random) = (Heap::default(), Rng::with_seed(0));
    let (going, mut reloads) = (&AtomicBool::new(true), 0);
    while going.load(SeqCst) {
        let round_end = budget.done() + budget.wanted.div_ceil(20);
        let call = move |mut random: Rng| {
            while budget.done() < round_end {
                if !budget.take(BATCH) {
                    return going.store(false, SeqCst);
                }
                run.batch(&mut random);
            }
        };
        thread::scope(|scope| {
            let seeds = (0..THREADS).map(|_| random.fork());
            let callers: Vec<_> = seeds.map(|seed| scope.spawn(move || call(seed))).collect();
            while !callers.iter().all(|caller| caller.is_finished()) {
                run.operate(&mut random);
                reloads += 1;
            }
        });
        run.check();
        heap.sample();
    }
    let sum = |count: fn(&Watched) -> u64| run.watched.iter().map(count).sum::<u64>();
    assert_eq!(sum(|each| each.tallies.iter().map(|n| n.load(SeqCst)).sum()), budget.done());
    let rejected = sum(|each| each.tallies[REJECTED].load(SeqCst));
    let openings = sum(|each| each.breaker.snapshot().transitions(State::Closed, State::Open));
    assert!(openings > 0, "no breaker ever opened");
    let probes = run.watched.each_ref().map(|each| each.probes.peak.load(SeqCst));
    let peaks = BOUNDS.map(|(resource, priority, _)| run.limits.usage(resource, priority).peak);
    format!(
        "{rejected} rejected, {openings} openings, {reloads} reloads and resets, most probes \
         {probes:?}, peaks {peaks:?} of {:?}, {}",
        BOUNDS.map(|bound| bound.2),
        // Evicted breakers are freed in batches, a few dozen for each thread.
        heap.assert_flat(8 << 20)
    )
}
