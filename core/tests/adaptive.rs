//! What the default policy learns. The lab's draws try it in trouble of every kind.

#[path = "common/log.rs"]
mod log;
#[path = "common/rig.rs"]
mod rig;

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rig::{Rig, ms, secs};
use tripword::{
    Attempt, Breaker, Limits, Outcome, OwnedPermit, Policy, Priority, Reason, Rejection, Resource,
    State,
};

const PLAIN: Attempt = Attempt::new();

fn default() -> Rig {
    Rig::new(Policy::builder())
}

/// Just closed, by a probe that took 20 ms.
fn recovered(rig: Rig) -> Rig {
    rig.trip();
    rig.wait(rig.snapshot().time_left.unwrap());
    let probe = rig.try_acquire().unwrap();
    rig.wait(ms(20));
    probe.success();
    rig
}

fn admit_up_to(breaker: &Breaker, most: usize) -> Vec<OwnedPermit> {
    (0..most).map_while(|_| breaker.try_acquire_owned(PLAIN).ok()).collect()
}

fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

type Caller = Pin<Box<dyn Future<Output = Result<OwnedPermit, Rejection>>>>;

fn callers(breaker: &Breaker, count: usize) -> Vec<Caller> {
    (0..count).map(|_| Box::pin(breaker.clone().acquire_async_owned(PLAIN)) as Caller).collect()
}

/// The permits of the callers whose turn has come. None may be rejected.
fn served(callers: &mut Vec<Caller>) -> Vec<OwnedPermit> {
    let mut permits = Vec::new();
    callers.retain_mut(|caller| {
        poll(caller.as_mut()).map(|it| permits.push(it.unwrap())).is_pending()
    });
    permits
}

/// Offers a call each millisecond to workers that take `work` each, with a timeout of a second.
/// Gives the share of calls that succeeded.
fn serve(rig: &Rig, workers: usize, work: Duration, seconds: u64) -> f64 {
    let (mut free_at, mut running) =
        (VecDeque::from(vec![Duration::ZERO; workers]), VecDeque::new());
    let before = rig.snapshot().successes;
    for _ in 0..seconds * 1000 {
        rig.wait(ms(1));
        let now = rig.clock.elapsed();
        while let Some((_, outcome, permit)) =
            running.pop_front_if(|call: &mut (Duration, Outcome, OwnedPermit)| call.0 <= now)
        {
            permit.record(outcome);
        }
        if let Ok(permit) = rig.try_acquire_owned(PLAIN) {
            let done = free_at.pop_front().unwrap().max(now) + work;
            free_at.push_back(done);
            let outcome = if done <= now + secs(1) { Outcome::Success } else { Outcome::Failure };
            running.push_back((done.min(now + secs(1)), outcome, permit));
        }
    }
    running.into_iter().for_each(|call| call.2.ignore());
    (rig.snapshot().successes - before) as f64 / (seconds * 1000) as f64
}

/// Offers 100 calls a second, of which `accepts` takes some. Gives the successes and the throttles.
fn ration(rig: &Rig, seconds: u64, mut accepts: impl FnMut(Duration) -> bool) -> (u64, u64) {
    let before = rig.snapshot();
    for _ in 0..seconds * 100 {
        rig.wait(ms(10));
        match rig.try_acquire() {
            Ok(permit) if accepts(rig.clock.elapsed()) => permit.success(),
            Ok(permit) => permit.throttled(None),
            Err(_) => {}
        }
    }
    let after = rig.snapshot();
    (after.successes - before.successes, after.failures - before.failures)
}

fn quota(rate: f64) -> impl FnMut(Duration) -> bool {
    let mut spent_until = 0.0_f64;
    move |now| {
        let is_free = spent_until <= now.as_secs_f64();
        if is_free {
            spent_until = spent_until.max(now.as_secs_f64() - 1.0) + 1.0 / rate;
        }
        is_free
    }
}

#[test]
fn a_named_trip_rule_turns_learning_off_and_a_named_key_always_holds() {
    let recovery = |keys: tripword::PolicyBuilder| {
        let policy = keys.build().unwrap();
        (policy.adaptive(), policy.cool_down(), policy.max_cool_down(), policy.probes())
    };
    let keys = Policy::builder;
    assert_eq!(recovery(keys()), (true, ms(50), secs(2), 1));
    assert_eq!(recovery(keys().consecutive_failures(5)), (false, secs(5), secs(5), 2));
    assert_eq!(recovery(keys().failure_rate(0.5)), (false, secs(5), secs(5), 2));
    assert_eq!(recovery(keys().adaptive(false)), (false, secs(5), secs(5), 2));
    assert_eq!(recovery(keys().cool_down(secs(1)).probes(3)), (true, secs(1), secs(1), 3));

    let both = Rig::new(keys().consecutive_failures(4).adaptive(true));
    both.fail(3);
    both.succeed(1);
    assert_eq!(both.snapshot().streak_threshold, Some(4));
    assert_eq!(admit_up_to(&recovered(both), 100).len(), 4);
}

#[test]
fn the_streak_grows_while_successes_come_between_failures_and_is_relearned_within_a_minute() {
    let rig = default();
    assert_eq!(rig.snapshot().streak_threshold, Some(5));
    rig.fail(4);
    rig.succeed(1);
    rig.fail(10);
    assert_eq!(rig.state(), State::Closed);
    rig.succeed(1);
    assert!(rig.snapshot().streak_threshold > Some(20));
    rig.wait(secs(60));
    rig.fail(5);
    assert_eq!(rig.state(), State::Open);
}

#[test]
fn an_outage_teaches_the_streak_nothing() {
    let rig = default();
    // Successes that were in flight when it began come between its first failures.
    rig.fail(4);
    rig.succeed(1);
    rig.trip();
    for _ in 0..6 {
        rig.wait(secs(2));
        rig.fail(1);
    }
    rig.wait(secs(2));
    rig.succeed(1);
    assert_eq!(rig.snapshot().streak_threshold, Some(5));
    assert_eq!(recovered(rig).snapshot().streak_threshold, Some(5));
}

#[cfg(feature = "host")]
#[test]
fn a_new_worker_starts_from_the_streak_that_its_host_has_learned() {
    let directory = tempfile::tempdir().unwrap();
    let worker = || Breaker::builder("supplier").host(&directory).build().unwrap();
    let old = worker();
    (0..4).for_each(|_| old.try_acquire().unwrap().failure());
    old.try_acquire().unwrap().success();
    let new = worker();
    (0..10).for_each(|_| new.try_acquire().unwrap().failure());
    assert_eq!(old.state(), State::Closed);
    new.reset().unwrap();
    assert_eq!(old.snapshot().streak_threshold, Some(5));
}

#[test]
fn traffic_comes_back_from_a_few_calls_to_all_within_ten_round_trips() {
    let rig = recovered(default());
    let mut admitted = Vec::new();
    for _ in 0..10 {
        let permits = admit_up_to(&rig, 2000);
        admitted.push(permits.len());
        rig.wait(ms(20));
        permits.into_iter().for_each(OwnedPermit::success);
    }
    assert!(admitted[0] == 4 && admitted[9] == 2000 && admitted.is_sorted(), "{admitted:?}");
}

#[test]
fn a_shed_call_is_told_what_it_lacks_and_when_to_return() {
    let rig = recovered(default());
    let _full = admit_up_to(&rig, 100);
    let shed = rig.rejection();
    assert_eq!((shed.reason(), shed.resource()), (Reason::Shed, Some(Resource::Request)));
    assert!(shed.retry_after().is_some_and(|wait| wait <= ms(20)));
    assert_eq!(
        (rig.snapshot().learned_limit, rig.snapshot().rejected_for(Reason::Shed)),
        (Some(4.0), 2)
    );
}

#[test]
fn a_fan_out_just_after_a_recovery_waits_and_is_not_rejected() {
    let rig = recovered(default());
    let mut waiting = callers(&rig, 100);
    for _ in 0..10 {
        let permits = served(&mut waiting);
        rig.wait(ms(20));
        permits.into_iter().for_each(OwnedPermit::success);
    }
    assert!(waiting.is_empty());
}

#[test]
fn long_calls_do_not_hold_recovery_up() {
    let rig = Rig::cooled(Policy::builder());
    let _probe = rig.try_acquire().unwrap();
    rig.wait(ms(999));
    assert_eq!(rig.rejection().reason(), Reason::Probing);
    rig.wait(ms(1));
    let first = admit_up_to(&rig, 100);
    assert_eq!(rig.state(), State::Closed);
    rig.wait(secs(1));
    assert_eq!((first.len(), admit_up_to(&rig, 100).len()), (4, 8));
}

#[test]
fn a_probe_that_has_not_outlasted_the_failures_has_not_passed() {
    let rig = Rig::cooled(Policy::builder());
    let timed_out = rig.try_acquire().unwrap();
    rig.wait(secs(5));
    timed_out.failure();
    rig.wait(secs(2));
    let _probe = rig.try_acquire().unwrap();
    rig.wait(secs(10));
    assert_eq!(rig.rejection().reason(), Reason::Probing);
}

#[test]
fn probes_that_outlive_their_lease_do_not_pile_up_in_a_long_outage() {
    let rig = Rig::cooled(Policy::builder());
    let (mut hanging, mut counts) = (VecDeque::new(), Vec::new());
    for second in 0..4000 {
        rig.wait(secs(1));
        if let Some((_, probe)) = hanging.pop_front_if(|it: &mut (_, OwnedPermit)| it.0 == second) {
            probe.failure();
        }
        hanging.extend(rig.try_acquire_owned(PLAIN).map(|probe| (second + 200, probe)));
        counts.push(hanging.len());
    }
    assert_eq!(counts[3000..].iter().max(), Some(&1));
}

#[test]
fn timeouts_in_a_row_open_the_circuit_only_if_no_later_call_was_answered() {
    for is_answered in [false, true] {
        let rig = recovered(default());
        serve(&rig, 100, ms(20), 1);
        rig.wait(ms(100));
        let lost = admit_up_to(&rig, 10);
        rig.wait(ms(100));
        rig.succeed(is_answered.into());
        rig.wait(ms(900));
        lost.into_iter().for_each(OwnedPermit::failure);
        assert_eq!(rig.state() == State::Closed, is_answered);
        assert_eq!(rig.snapshot().failures, 5 + 10);
    }
}

#[test]
fn a_probe_passes_with_its_streams_first_item_and_counts_once() {
    let rig = Rig::cooled(Policy::builder().close_after(2));
    let mut stream = rig.try_acquire().unwrap();
    stream.item_arrived();
    stream.item_arrived();
    stream.success();
    assert_eq!((rig.state(), rig.snapshot().probes_succeeded), (State::HalfOpen, 1));
    let mut stream = rig.try_acquire().unwrap();
    stream.item_arrived();
    assert_eq!(rig.state(), State::Closed);
}

#[test]
fn overload_is_shed_and_logged_once_and_the_limit_lifts_after_a_minute_of_calm() {
    log::keep();
    let rig = Rig::named("crowded", Policy::builder());
    serve(&rig, 10, ms(20), 10);
    assert!(serve(&rig, 10, ms(20), 20) > 0.48);
    assert!(rig.snapshot().learned_limit.is_some_and(|limit| (10.0..250.0).contains(&limit)));
    assert!(serve(&rig, 100, ms(20), 65) > 0.99);
    assert_eq!(rig.snapshot().learned_limit, None);
    let lines: Vec<_> =
        log::of("crowded").into_iter().filter(|line| line.contains("shedding")).collect();
    assert!(
        matches!(&lines[..], [start, end] if start.contains("started shedding (limit") && end.contains("stopped")),
        "{lines:?}"
    );
}

#[test]
fn a_dependency_that_is_merely_slow_is_not_limited() {
    for work in [400, 500, 600, 700, 900] {
        let rig = default();
        serve(&rig, 1, secs(2), 5);
        serve(&rig, 2000, ms(work), 25);
        assert!(serve(&rig, 2000, ms(work), 40) > 0.97, "{work} ms");
    }
}

/// After an outage, offers calls at random for a while. Gives the share of the last fifth that is shed.
fn shed_at_last(rate: f64, seconds: f64, seed: u64, work: fn(f64) -> f64) -> f64 {
    let (rig, mut random) = (default(), fastrand::Rng::with_seed(seed));
    serve(&rig, 1, secs(2), 5);
    let (mut running, mut rejected) = (Vec::<(f64, OwnedPermit)>::new(), 0.0);
    let step = 0.2 / rate;
    for tick in 0..(seconds / step) as u32 {
        let now = f64::from(tick) * step;
        rig.wait(Duration::from_secs_f64(step));
        running.extract_if(.., |call| call.0 <= now).for_each(|call| call.1.success());
        if random.f64() < 0.2 {
            match rig.try_acquire_owned(PLAIN) {
                Ok(permit) => running.push((now + work(random.f64()), permit)),
                Err(_) if now >= 0.8 * seconds => rejected += 1.0,
                Err(_) => {}
            }
        }
    }
    rejected / (0.2 * seconds * rate)
}

#[test]
fn a_dependency_that_answers_some_calls_from_a_cache_is_not_limited() {
    for seed in 0..8 {
        let shed = shed_at_last(200.0, 50.0, seed, |dice| if dice < 0.3 { 0.001 } else { 0.3 });
        assert!(shed < 0.01, "seed {seed}: {shed}");
    }
}

#[test]
fn a_slow_dependency_whose_calls_differ_widely_is_not_limited_for_good() {
    let shapes: [fn(f64) -> f64; 2] =
        [|dice| 0.1 + 0.7 * dice, |dice| if dice < 0.3 { 0.001 } else { 0.7 }];
    for (seed, (rate, seconds)) in (0..6).zip([(2.0, 1000.0), (20.0, 200.0)].into_iter().cycle()) {
        for (shape, work) in shapes.into_iter().enumerate() {
            let shed = shed_at_last(rate, seconds, seed, work);
            assert!(shed < 0.01, "shape {shape}, seed {seed}, {rate} a second: {shed}");
        }
    }
}

#[test]
fn one_very_long_success_does_not_stall_the_ramp() {
    let rig = recovered(default());
    let straggler = rig.try_acquire_owned(PLAIN).unwrap();
    rig.wait(secs(36_000));
    let rig = recovered(rig);
    straggler.success();
    serve(&rig, 100, ms(20), 5);
    assert!(serve(&rig, 100, ms(20), 5) > 0.99, "{:?}", rig.snapshot());
}

#[test]
fn one_very_long_failure_does_not_keep_probes_away() {
    let rig = recovered(default());
    let straggler = rig.try_acquire_owned(PLAIN).unwrap();
    rig.wait(secs(36_000));
    let rig = recovered(rig);
    for (took, times) in [(ms(20), 10), (ms(800), 6), (secs(1), 5)] {
        for _ in 0..times {
            let permit = rig.try_acquire().unwrap();
            rig.wait(took);
            if took < secs(1) {
                permit.success()
            } else {
                permit.failure()
            }
            rig.wait(secs(1));
        }
    }
    assert_ne!(rig.state(), State::Closed);
    straggler.failure();
    rig.wait(secs(10));
    assert!(rig.try_acquire().is_ok(), "{:?}", rig.rejection());
}

#[test]
fn permits_that_never_end_do_not_keep_the_breaker_shedding() {
    let rig = default();
    serve(&rig, 10, ms(20), 20);
    let _leaked = admit_up_to(&rig, 10_000);
    serve(&rig, 100, ms(20), 10);
    assert!(serve(&rig, 100, ms(20), 5) > 0.95, "{:?}", rig.snapshot());
}

#[test]
fn a_long_call_keeps_others_out_for_four_timeouts_however_low_the_limit() {
    for timeouts in [6, 20] {
        let rig = recovered(default());
        let admitted = || loop {
            rig.wait(ms(10));
            if let Ok(permit) = rig.try_acquire_owned(PLAIN) {
                break permit;
            }
        };
        // Other clients crowd the dependency.
        let calls = [(20, 10), (1000, 3), (900, 3 + timeouts), (1000, timeouts), (900, 3)];
        for took in calls.into_iter().flat_map(|(took, times)| vec![took; times]) {
            let permit = admitted();
            rig.wait(ms(took));
            permit.record(if took < 1000 { Outcome::Success } else { Outcome::Failure });
        }
        let (_long, began) = (admitted(), rig.clock.elapsed());
        assert!(rig.snapshot().learned_limit.is_some_and(|limit| limit < 0.5));
        admitted().ignore();
        let waited = rig.clock.elapsed() - began;
        assert!((ms(3900)..ms(4100)).contains(&waited), "{waited:?}");
    }
}

#[test]
fn high_priority_is_shed_last() {
    let rig = recovered(default());
    let _full = admit_up_to(&rig, 100);
    let high = PLAIN.priority(Priority::High);
    let _over = rig.try_acquire_with(high).unwrap();
    assert_eq!(rig.try_acquire_with(high).unwrap_err().reason(), Reason::Shed);
}

#[test]
fn a_dry_run_and_a_forced_circuit_shed_nothing_and_reset_forgets() {
    let dry = recovered(Rig::new(Policy::builder().dry_run(true)));
    assert_eq!(admit_up_to(&dry, 100).len(), 100);
    let rig = recovered(default());
    rig.force_closed().unwrap();
    assert_eq!(admit_up_to(&rig, 100).len(), 100);

    let rig = recovered(default());
    ration(&rig, 5, quota(10.0));
    rig.reset().unwrap();
    let seen = rig.snapshot();
    assert_eq!(
        (seen.learned_limit, seen.learned_rate, seen.streak_threshold),
        (None, None, Some(5))
    );
}

#[test]
fn the_pace_follows_what_is_accepted_and_lifts_when_all_is() {
    for rate in [0.5, 10.0] {
        let (rig, mut quota) = (default(), quota(rate));
        ration(&rig, 30, &mut quota);
        let (successes, throttles) = ration(&rig, 200, &mut quota);
        assert!(
            successes as f64 > 0.7 * 200.0 * rate && throttles < successes,
            "{rate}: {successes}, {throttles}"
        );
        let shed = std::iter::repeat_with(|| rig.try_acquire().err()).flatten().next().unwrap();
        assert!(shed.resource() == Some(Resource::Rate) || shed.reason() == Reason::Open);
        ration(&rig, 60, |_| true);
        assert_eq!(rig.snapshot().learned_rate, None);
    }
}

#[test]
fn throttles_that_slowing_down_does_not_lessen_are_tolerated() {
    for share in [0.05, 0.2, 0.4] {
        let admitted = (0..5).map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let (successes, throttles) = ration(&default(), 120, |_| random.f64() > share);
            successes + throttles
        });
        let mean = admitted.sum::<u64>() / 5;
        assert!(mean > 11_800, "{mean} of 12,000, with {share} throttled");
    }
}

#[test]
fn stray_throttles_after_a_quota_do_not_keep_the_pace_low() {
    for share in [0.02, 0.05, 0.2] {
        let admitted = (0..5).map(|seed| {
            let (rig, mut random) = (default(), fastrand::Rng::with_seed(seed));
            ration(&rig, 30, quota(30.0));
            let (successes, throttles) = ration(&rig, 30, |_| random.f64() > share);
            successes + throttles
        });
        let mean = admitted.sum::<u64>() / 5;
        assert!(mean > 2400, "{mean} of 3,000, with {share} throttled");
    }
}

#[test]
fn stray_throttles_that_end_a_burst_together_do_not_start_the_pace_again() {
    let (rig, mut random) = (default(), fastrand::Rng::with_seed(1));
    ration(&rig, 20, |_| random.f64() > 0.2);
    let mut burst = admit_up_to(&rig, 100);
    burst.drain(..20).for_each(|permit| permit.throttled(None));
    assert_eq!((burst.len(), rig.snapshot().learned_rate), (80, None));
}

#[test]
fn if_nothing_is_accepted_it_opens_for_as_long_as_it_is_asked_to() {
    let rig = default();
    rig.succeed(1);
    let _stream = rig.try_acquire().unwrap();
    while rig.state() == State::Closed {
        rig.wait(ms(100));
        rig.try_acquire().into_iter().for_each(|permit| permit.throttled(Some(secs(30))));
        assert!(rig.clock.elapsed() < secs(30));
    }
    assert_eq!(rig.rejection().retry_after(), Some(secs(30)));
    assert_eq!(rig.rejection().label().unwrap().as_str(), "throttled");
}

#[test]
fn a_caller_waits_for_a_turn_that_is_near_and_one_who_leaves_loses_nobody_a_turn() {
    let rig = default();
    ration(&rig, 20, quota(10.0));
    drop(admit_up_to(&rig, 100));
    let next_turn = rig.rejection().retry_after();
    let mut waiting = callers(&rig, 100);
    waiting.retain_mut(|caller| poll(caller.as_mut()).is_pending());
    assert!((5..20).contains(&waiting.len()), "{} wait", waiting.len());
    waiting.truncate(1);
    assert!(rig.rejection().retry_after() < next_turn.map(|wait| wait + ms(200)));
    rig.wait(next_turn.unwrap());
    assert_eq!(served(&mut waiting).len(), 1);
}

#[test]
fn a_pending_queue_decides_who_waits_and_for_how_long() {
    let clock = tripword::ManualClock::new();
    let queue = Limits::builder().max_pending_requests(2).pending_timeout(ms(500));
    let limits = queue.clock(clock.clone()).build().unwrap();
    let breaker =
        Breaker::builder("supplier").limits(limits.clone()).clock(clock.clone()).build().unwrap();
    (0..5).for_each(|_| breaker.try_acquire().unwrap().failure());
    clock.advance(ms(50));
    breaker.try_acquire().unwrap().success();
    let _full = admit_up_to(&breaker, 100);
    let mut waiting = callers(&breaker, 2);
    assert!(served(&mut waiting).is_empty());
    assert!(
        matches!(poll(pin!(breaker.acquire_async())), Poll::Ready(Err(why)) if why.reason() == Reason::Shed)
    );
    clock.advance(ms(500));
    assert!(waiting.iter_mut().all(|caller| matches!(poll(caller.as_mut()), Poll::Ready(Err(_)))));
    drop(waiting);
    let in_use = |resource| limits.usage(resource, Priority::Default).in_use;
    assert_eq!((in_use(Resource::Pending), in_use(Resource::Request)), (0, 4));
}

#[test]
fn callers_who_queued_for_a_slot_leave_the_queue_at_the_pace() {
    let clock = tripword::ManualClock::new();
    let queue =
        Limits::builder().max_requests(1).max_pending_requests(50).pending_timeout(secs(60));
    let limits = queue.clock(clock.clone()).build().unwrap();
    let rig = Rig::around(Breaker::builder("supplier").limits(limits).clock(clock.clone()), clock);
    ration(&rig, 20, quota(10.0));
    rig.wait(ms(200));
    let (slow, mut waiting) = (rig.try_acquire().unwrap(), Vec::new());
    for _ in 0..10 {
        rig.wait(ms(100));
        waiting.extend(callers(&rig, 1));
        assert!(served(&mut waiting).is_empty());
    }
    slow.ignore();
    let at_once: usize =
        (0..10).map(|_| served(&mut waiting).into_iter().map(OwnedPermit::ignore).count()).sum();
    assert!((1..=5).contains(&at_once), "{at_once} at once");
}

#[test]
fn no_mix_of_instant_and_endless_calls_leaves_a_figure_that_is_not_a_number() {
    let times = [0, 0, 1, 1_000, 20_000_000, 1_000_000_000, 1 << 42, 1 << 53];
    for seed in 0..100 {
        let (rig, mut random, mut held) = (default(), fastrand::Rng::with_seed(seed), Vec::new());
        let (most, failing, throttled) = (random.usize(1..=8), random.f64(), random.f64());
        for _ in 0..500 {
            rig.wait(Duration::from_nanos(times[random.usize(..most)]));
            held.extend(admit_up_to(&rig, random.usize(..4)));
            random.shuffle(&mut held);
            for permit in held.drain(random.usize(..=held.len())..) {
                match (random.f64() < failing, random.f64() < throttled) {
                    (false, _) => permit.success(),
                    (true, false) => permit.failure(),
                    (true, true) => permit.throttled(None),
                }
            }
            let seen = rig.snapshot();
            let mut figures = seen.learned_limit.into_iter().chain(seen.learned_rate);
            assert!(figures.all(|it| it.is_finite() && it > 0.0), "seed {seed}: {seen:?}");
        }
    }
}

#[test]
fn nested_calls_do_not_keep_each_other_out_for_good() {
    let rig = recovered(default());
    let nested = || admit_up_to(&rig, 10).into_iter().map(OwnedPermit::ignore).count();
    assert_eq!(nested(), 4);
    rig.wait(secs(1));
    assert_eq!(nested(), 10);
}

#[test]
fn a_long_probe_counts_once() {
    let rig = Rig::cooled(Policy::builder().close_after(2));
    let long = rig.try_acquire().unwrap();
    rig.wait(secs(1));
    let _second = rig.try_acquire().unwrap();
    long.success();
    let seen = rig.snapshot();
    assert_eq!((seen.state, seen.probes_succeeded, seen.probes_in_flight), (State::HalfOpen, 1, 1));
}

#[test]
fn a_probe_does_not_pass_by_hanging_when_calls_are_known_to_time_out() {
    let rig = Rig::new(Policy::builder().call_timeout(secs(10)));
    let _hung = admit_up_to(&rig, 5);
    rig.wait(secs(10));
    assert_eq!(rig.rejection().reason(), Reason::Open);
    rig.wait(ms(50));
    let _probe = rig.try_acquire().unwrap();
    rig.wait(secs(9));
    assert_eq!(rig.rejection().reason(), Reason::Probing);
}

#[test]
fn callers_who_wait_for_the_pace_hold_no_slot_and_see_the_circuit_change() {
    for force_open in [false, true] {
        let (clock, limits) = (tripword::ManualClock::new(), Limits::builder().build().unwrap());
        let breaker = Breaker::builder("supplier").limits(limits.clone()).clock(clock.clone());
        let rig = Rig::around(breaker, clock);
        ration(&rig, 20, quota(10.0));
        drop(admit_up_to(&rig, 100));
        let mut waiting = callers(&rig, 3);
        assert!(served(&mut waiting).is_empty());
        assert_eq!(limits.usage(Resource::Request, Priority::Default).in_use, 0);
        (if force_open { rig.force_open() } else { rig.force_closed() }).unwrap();
        for caller in &mut waiting {
            assert!(matches!(poll(caller.as_mut()), Poll::Ready(it) if it.is_err() == force_open));
        }
    }
}

#[test]
fn long_probes_that_began_together_each_pass_and_none_counts_twice() {
    let rig = Rig::cooled(Policy::builder().probes(2).close_after(5));
    let mut long = Vec::new();
    for _ in 0..2 {
        long.extend(admit_up_to(&rig, 10));
        rig.wait(secs(1));
    }
    let last = admit_up_to(&rig, 10);
    assert_eq!((long.len(), last.len()), (4, 1));
    long.into_iter().for_each(OwnedPermit::success);
    let seen = rig.snapshot();
    assert_eq!((seen.state, seen.probes_succeeded, seen.probes_in_flight), (State::HalfOpen, 4, 1));
}

#[test]
fn a_callers_timeout_covers_its_wait_for_the_pace_and_then_for_a_slot() {
    let clock = tripword::ManualClock::new();
    let queue = Limits::builder().max_requests(1).max_pending_requests(1).pending_timeout(secs(60));
    let limits = queue.clock(clock.clone()).build().unwrap();
    let breaker = Breaker::builder("supplier").limits(limits.clone()).clock(clock.clone());
    let rig = Rig::around(breaker, clock);
    ration(&rig, 20, quota(10.0));
    while rig.try_acquire().map(|permit| permit.ignore()).is_ok() {}
    let _slot = limits.try_acquire(Resource::Request, PLAIN).unwrap();
    let mut caller = pin!(rig.acquire_async_with(PLAIN.timeout(ms(500))));
    for _ in 0..500 {
        assert!(poll(caller.as_mut()).is_pending());
        rig.wait(ms(1));
    }
    assert!(matches!(poll(caller), Poll::Ready(Err(why)) if why.reason() == Reason::Overloaded));
}

#[cfg(feature = "host")]
#[test]
fn a_reset_anywhere_on_the_host_ends_every_workers_limit_and_pace() {
    let directory = tempfile::tempdir().unwrap();
    let worker = |name| {
        let clock = tripword::ManualClock::new();
        let limits = Limits::builder().build().unwrap();
        let breaker = Breaker::builder(name).host(&directory).limits(limits);
        Rig::around(breaker.clock(clock.clone()), clock)
    };
    let (rig, bystander) = (worker("supplier"), recovered(worker("other")));
    ration(&rig, 5, quota(10.0));
    assert!(admit_up_to(&rig, 100).len() < 100);
    tripword::host::reset(&directory, "supplier").unwrap();
    assert_eq!(rig.snapshot().learned_rate, None);
    assert_eq!(admit_up_to(&rig, 100).len(), 100);

    let rig = recovered(rig);
    assert!(admit_up_to(&rig, 100).len() < 100);
    worker("supplier").reset().unwrap();
    assert_eq!(admit_up_to(&rig, 100).len(), 100);
    assert!(bystander.snapshot().learned_limit.is_some());
}
