//! Real threads on one breaker or registry. Each test goes on until its threads have overlapped,
//! and fails if they never do.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tripword::{Breaker, ManualClock, Outcome, Policy, PolicyBuilder, Registry, State};

const THREADS: u64 = 8;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Counts the calls that began while another thread was inside one. Relaxed, so that it adds no
/// ordering that could hide a fault.
#[derive(Default)]
struct Overlaps {
    inside: AtomicU64,
    seen: AtomicU64,
}

impl Overlaps {
    fn around<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.inside.fetch_add(1, Relaxed) > 0 {
            self.seen.fetch_add(1, Relaxed);
        }
        let result = call();
        self.inside.fetch_sub(1, Relaxed);
        result
    }
}

/// Repeats `round` until there have been many overlaps.
fn until_raced(mut round: impl FnMut(&Overlaps)) {
    let (overlaps, start) = (Overlaps::default(), Instant::now());
    while overlaps.seen.load(Relaxed) < 20_000 {
        assert!(start.elapsed() < Duration::from_secs(300), "the threads hardly ever raced");
        round(&overlaps);
    }
}

/// Runs `work` on `threads` threads, which start together and are told their number.
fn together(threads: u64, work: impl Fn(u64) + Sync) {
    let (start, work) = (&Barrier::new(threads as usize), &work);
    thread::scope(|scope| {
        for number in 0..threads {
            scope.spawn(move || {
                start.wait();
                work(number);
            });
        }
    });
}

fn breaker(policy: PolicyBuilder, clock: &ManualClock) -> Breaker {
    let builder = Breaker::builder("stress").policy(policy.build().unwrap());
    builder.clock(clock.clone()).build().unwrap()
}

#[test]
fn probes_stay_within_their_allowance_through_many_outages() {
    let clock = ManualClock::new();
    let policy = Policy::builder().consecutive_failures(2).probes(2).close_after(4);
    let breaker = breaker(policy.cool_down(Duration::from_millis(1)).probe_lease(DAY), &clock);
    let (probes, most_probes) = (AtomicU64::new(0), AtomicU64::new(0));
    // No probe fails, so none outlives its round.
    let call = |overlaps: &Overlaps, random: &mut Rng| match overlaps.around(|| breaker.acquire()) {
        Ok(probe) if probe.is_probe() => {
            most_probes.fetch_max(probes.fetch_add(1, Relaxed) + 1, Relaxed);
            if most_probes.load(Relaxed) < 2 {
                thread::yield_now();
            }
            probes.fetch_sub(1, Relaxed);
            probe.record(if random.bool() { Outcome::Success } else { Outcome::Ignored });
        }
        Ok(permit) => permit.failure(),
        Err(_) => clock.advance(Duration::from_micros(100)),
    };
    until_raced(|overlaps| {
        together(THREADS, |seed| {
            let mut random = Rng::with_seed(seed);
            (0..20_000).for_each(|_| call(overlaps, &mut random));
        });
        // Only rounds since the allowance was first used up count.
        if most_probes.load(Relaxed) < 2 {
            overlaps.seen.store(0, Relaxed);
        }
    });
    assert_eq!(most_probes.into_inner(), 2);
}

#[test]
fn tallies_and_events_add_up_under_operators_and_updates() {
    let clock = ManualClock::new();
    let policy = Policy::builder().consecutive_failures(3).cool_down(Duration::from_millis(1));
    let breaker = breaker(policy.failure_rate(0.6).min_calls(4).stall_after(None), &clock);
    // For each state, the events into it less the events out of it.
    let balance: Arc<[AtomicI64; 5]> = Arc::default();
    let heard = Arc::clone(&balance);
    breaker.on_transition(move |event| {
        heard[event.old as usize].fetch_sub(1, Relaxed);
        heard[event.new as usize].fetch_add(1, Relaxed);
    });
    let outcomes = [Outcome::Success, Outcome::Failure, Outcome::Ignored, Outcome::Abandoned];
    let (ended, rejected) = (outcomes.map(|_| AtomicU64::new(0)), AtomicU64::new(0));
    let act = |random: &mut Rng| match random.u32(..200) {
        0 => breaker.force_open().unwrap(),
        1 => breaker.force_closed().unwrap(),
        2..10 => breaker.reset().unwrap(),
        10 => breaker.update(Policy::builder().window_calls(random.u32(4..9))).unwrap(),
        11 => breaker.update(Policy::builder().window(Duration::from_millis(20))).unwrap(),
        12..40 => clock.advance(Duration::from_millis(1)),
        choice => {
            let kind = choice as usize % outcomes.len();
            let called = breaker.try_acquire().map(|permit| permit.record(outcomes[kind]));
            called.map_or(&rejected, |()| &ended[kind]).fetch_add(1, Relaxed);
        }
    };
    // More threads than one row of seats, or the first level of a breaker's table, holds.
    until_raced(|overlaps| {
        together(70, |seed| {
            let mut random = Rng::with_seed(seed);
            (0..3_000).for_each(|_| overlaps.around(|| act(&mut random)));
        });
    });
    breaker.reset().unwrap();
    let (seen, ended) = (breaker.snapshot(), ended.map(AtomicU64::into_inner));
    assert_eq!([seen.successes, seen.failures, seen.ignored, seen.abandoned], ended);
    assert_eq!((seen.admitted, seen.rejected), (ended.iter().sum(), rejected.into_inner()));
    assert_eq!(balance.each_ref().map(|net| net.load(Relaxed)), [0; 5]);
    assert!(seen.transitions(State::HalfOpen, State::Closed) > 0);
}

#[test]
fn each_rule_opens_on_exactly_its_last_failure() {
    const EACH: u32 = 6_000;
    let failures = EACH * THREADS as u32;
    let rate = Policy::builder().failure_rate(0.5).min_calls(2 * failures + 1);
    let rules = [
        (Policy::builder().consecutive_failures(failures + 1), Outcome::Ignored),
        (Policy::builder().failure_count(failures + 1), Outcome::Success),
        (Policy::builder().failure_count(failures + 1).window_calls(100_000), Outcome::Success),
        (rate.clone(), Outcome::Success),
        (rate.window_calls(100_000), Outcome::Success),
    ];
    for (rule, between) in rules {
        until_raced(|overlaps| {
            let breaker = breaker(rule.clone(), &ManualClock::new());
            together(THREADS, |_| {
                for outcome in [between, Outcome::Failure].repeat(EACH as usize) {
                    overlaps.around(|| breaker.try_acquire().unwrap().record(outcome));
                }
            });
            assert_eq!(breaker.state(), State::Closed, "{:?}", breaker.policy());
            breaker.try_acquire().unwrap().failure();
            assert_eq!(breaker.state(), State::Open, "{:?}", breaker.policy());
        });
    }
}

#[test]
fn a_key_never_has_two_live_breakers_under_eviction() {
    // Room for what the threads can hold and force at once, and little more.
    let registry = Registry::builder().max_breakers(2 * THREADS as u32).build().unwrap();
    let keys: Vec<_> = (0..3 * THREADS).map(|key| key.to_string()).collect();
    let made = AtomicU64::new(0);
    // While lookups are passing through every entry, it can be full for a moment.
    let get =
        |key: &str| std::iter::repeat_with(|| registry.get(key)).find_map(Result::ok).unwrap();
    let visit = |key: &str| {
        let held = get(key);
        made.fetch_add(u64::from(held.snapshot().admitted == 0), Relaxed);
        held.try_acquire().unwrap().success();
        assert!(held.ptr_eq(&get(key)), "{key} was evicted while it was held");
    };
    let force = |own_key: &str| {
        get(own_key).force_open().unwrap();
        assert_eq!(get(own_key).state(), State::ForcedOpen, "{own_key} lost its state");
        get(own_key).reset().unwrap();
    };
    until_raced(|overlaps| {
        together(THREADS, |seed| {
            let (mut random, own_key) = (Rng::with_seed(seed), format!("own {seed}"));
            for _ in 0..3_000 {
                overlaps.around(|| visit(random.choice(&keys).unwrap()));
                overlaps.around(|| force(&own_key));
            }
        });
    });
    assert!(made.into_inner() > 1_000, "hardly anything was evicted");
    assert!(registry.len() <= 2 * THREADS as usize);
}
