//! The host's totals, which every process's scrape gives.

use std::sync::Barrier;

use tripword::metrics::{FAMILIES, Kind, Scrape};
use tripword::{Attempt, Limits, Registry, Resource, host};

use crate::process::{Child, alone};
use crate::*;

const PAGE: u64 = 4096;

fn succeed(breaker: &Breaker, times: u32) {
    (0..times).for_each(|_| breaker.try_acquire().unwrap().success());
}

/// The sum of the metric's samples that have all these label values.
pub fn sum(scrape: &Scrape, name: &str, labels: &[&str]) -> u64 {
    let mut sum = 0;
    scrape.samples(FAMILIES.iter().find(|it| it.name == name).unwrap(), |values, value| {
        sum += u64::from(labels.iter().all(|label| values.contains(label))) * value as u64;
    });
    sum
}

fn scraped(breaker: &Breaker, name: &str, labels: &[&str]) -> u64 {
    sum(&Scrape::new().breaker(breaker), name, labels)
}

fn calls(store: &Path) -> host::Calls {
    host::status(store, "supplier").unwrap().unwrap().calls.unwrap()
}

fn file_bytes(store: &Path) -> u64 {
    fs::metadata(store.join(".tallies1")).unwrap().len()
}

#[test]
fn every_process_scrapes_the_hosts_totals_and_keeps_its_own_snapshot() {
    alone(|store| {
        let breaker = join_at(store, Duration::ZERO);
        succeed(&breaker, 2);
        Child::run(|| succeed(&breaker, 30));
        Child::run(|| {
            let own = join_at(store, Duration::ZERO);
            own.try_acquire().unwrap().ignore();
            fail(&own, 3);
            assert_eq!(refusal(&own), Reason::Open);
        });
        assert_eq!(refusal(&breaker), Reason::Open);

        let check = || {
            assert_eq!(scraped(&breaker, "tripword_admissions_total", &["admitted"]), 36);
            assert_eq!(scraped(&breaker, "tripword_admissions_total", &["open"]), 2);
            assert_eq!(scraped(&breaker, "tripword_calls_total", &["success"]), 32);
            assert_eq!(scraped(&breaker, "tripword_calls_total", &["failure"]), 3);
            assert_eq!(scraped(&breaker, "tripword_refused_calls_total", &[]), 2);
            assert_eq!(scraped(&breaker, "tripword_transitions_total", &["closed", "open"]), 1);
        };
        check();
        Child::run(check);
        let host::Calls { admitted, rejected, successes, failures, ignored, .. } = calls(store);
        assert_eq!([admitted, rejected, successes, failures, ignored], [36, 2, 32, 3, 1]);
        assert_eq!((breaker.snapshot().admitted, breaker.snapshot().rejected), (2, 1));
    });
}

#[test]
fn both_sides_of_a_fork_and_all_their_threads_count_exactly() {
    alone(|store| {
        let breaker = join(store, "supplier");
        let work = || {
            let start = Barrier::new(3);
            let run = || (start.wait(), succeed(&breaker, 20_000));
            std::thread::scope(|scope| ([(); 2].map(|()| scope.spawn(run)).len(), run()));
        };
        work();
        let children = [(); 3].map(|()| Child::fork(|_| work()));
        work();
        children.into_iter().for_each(Child::finish);
        assert_eq!((calls(store).successes, calls(store).in_flight), (5 * 60_000, 0));
    });
}

#[test]
fn a_killed_workers_calls_stay_and_those_in_flight_end_as_abandoned() {
    alone(|store| {
        let breaker = join(store, "supplier");
        let mut worker = Child::fork(|line| {
            succeed(&breaker, 5);
            let _permits = [(); 2].map(|()| breaker.try_acquire().unwrap());
            line.send(0);
            line.receive();
        });
        worker.line.receive();
        worker.stop();
        assert_eq!(scraped(&breaker, "tripword_calls_in_flight", &[]), 2);
        worker.kill();
        assert_eq!(scraped(&breaker, "tripword_calls_in_flight", &[]), 0);
        assert_eq!(calls(store).successes, 5);

        let _permit = breaker.try_acquire().unwrap();
        let host::Calls { admitted, successes, abandoned, in_flight, .. } = calls(store);
        assert_eq!([admitted, successes, abandoned, in_flight], [8, 5, 2, 1]);
    });
}

#[test]
fn a_call_that_outlives_its_breaker_is_abandoned() {
    let store = tempfile::tempdir().unwrap();
    let breaker = join(store.path(), "supplier");
    std::mem::forget(breaker.try_acquire());
    drop(breaker);
    assert_eq!((calls(store.path()).abandoned, calls(store.path()).in_flight), (1, 0));
}

#[test]
fn no_counter_falls_and_the_file_stays_small_as_workers_are_killed_and_replaced() {
    alone(|store| {
        let breaker = join(store, "supplier");
        let work = |_: &_| {
            loop {
                succeed(&breaker, 10);
                fail(&breaker, 1);
                std::thread::yield_now();
            }
        };
        breaker.force_closed().unwrap();
        let counters = || {
            let (scrape, mut values) = (Scrape::new().breaker(&breaker), Vec::new());
            for family in FAMILIES.iter().filter(|family| family.kind == Kind::Counter) {
                scrape.samples(family, |_, value| values.push(value));
            }
            values
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut workers: Vec<_> = (0..4).map(|_| Child::fork(work)).collect();
        let (mut before, mut kills) = (counters(), 0);
        while kills < 300 || calls(store).admitted < 10_000 {
            workers.swap_remove(random.usize(..4)).kill();
            workers.push(Child::fork(work));
            let now = counters();
            assert!(before.iter().zip(&now).all(|(before, now)| before <= now));
            (before, kills) = (now, kills + 1);
        }
        drop(workers);
        assert_eq!(calls(store).in_flight, 0);
        // A page for each of five processes, and at worst one more that each made in a race.
        assert!(file_bytes(store) <= 10 * PAGE, "{} bytes", file_bytes(store));
    });
}

#[test]
fn the_rows_of_deleted_circuits_are_used_again_and_the_others_keep_their_counts() {
    alone(|store| {
        let kept = join(store, "supplier");
        succeed(&kept, 7);
        let hosts = Registry::builder().host(store).max_breakers(10).build().unwrap();
        (0..6_000).for_each(|key| succeed(&hosts.get(&key.to_string()).unwrap(), 1));
        assert!(file_bytes(store) <= 50 * PAGE, "{} bytes", file_bytes(store));
        for circuit in host::list(store).unwrap().into_iter().map(Result::unwrap) {
            let expected = if circuit.name == "supplier" { 7 } else { 1 };
            assert_eq!(circuit.calls.unwrap().successes, expected, "{}", circuit.name);
        }
        assert_eq!(scraped(&join(store, "0"), "tripword_calls_total", &[]), 0);
    });
}

#[test]
fn totals_outlast_every_breaker_and_a_reset_and_a_circuit_is_scraped_once() {
    let store = tempfile::tempdir().unwrap();
    (0..100).for_each(|_| succeed(&join(store.path(), "supplier"), 1));
    assert_eq!(host::reset(&store, "supplier").unwrap().unwrap().calls.unwrap().successes, 100);
    assert_eq!(file_bytes(store.path()), PAGE);

    let elsewhere = tempfile::tempdir().unwrap();
    let breakers = [&store, &store, &elsewhere].map(|store| join(store.path(), "supplier"));
    breakers.iter().for_each(|breaker| succeed(breaker, 1));
    let scrape = breakers.iter().fold(Scrape::new(), Scrape::breaker);
    assert_eq!(sum(&scrape, "tripword_calls_total", &["supplier"]), 102);
    assert_eq!(sum(&scrape, "tripword_calls_total", &[]), 103);
}

#[test]
fn the_overflows_of_host_limits_are_the_hosts() {
    alone(|store| {
        let limits = Limits::builder().name("db").host(store).max_requests(0).build().unwrap();
        let overflow = || drop(limits.try_acquire(Resource::Request, Attempt::new()).unwrap_err());
        overflow();
        (0..2).for_each(|_| Child::run(overflow));
        let scrape = Scrape::new().limits(&limits);
        assert_eq!(sum(&scrape, "tripword_limit_overflows_total", &["request", "default"]), 3);
        assert_eq!(sum(&scrape, "tripword_limit_overflows_total", &[]), 3);
    });
}

#[test]
fn the_file_has_the_documented_layout() {
    let store = tempfile::tempdir().unwrap();
    let breaker = join_at(store.path(), Duration::ZERO);
    succeed(&breaker, 5);
    (0..2).for_each(|_| breaker.try_acquire().unwrap().ignore());
    drop(breaker.try_acquire());
    fail(&breaker, 3);
    (0..4).for_each(|_| _ = refusal(&breaker));
    breaker.force_open().unwrap();
    refusal(&breaker);

    let bytes = fs::read(store.path().join(".tallies1")).unwrap();
    let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let (head, rows) = words.as_chunks::<16>().0.split_first().unwrap();
    let rows: Vec<_> = rows.iter().filter(|row| row[0] != 0).collect();
    let [calls, transitions] = rows[..] else { panic!("{rows:?}") };
    assert_eq!(head[..3], [1, 0, 1]);
    assert_eq!((calls[0] & 0xf, transitions[0]), (4, calls[0] + 1));
    assert_eq!(calls[1..], [11, 5, 3, 2, 1, 4, 0, 1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(transitions[1..], [0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn a_file_that_is_cut_within_a_page_shows_at_once_all_that_it_ever_will() {
    // Before the first row, after its admissions, and after all its counts.
    for (length, admitted, successes) in [(100, 0, 0), (128 + 16, 5, 0), (PAGE - 1, 5, 5)] {
        let store = tempfile::tempdir().unwrap();
        let store = store.path();
        succeed(&join(store, "supplier"), 5);
        let file = fs::File::options().write(true).open(store.join(".tallies1")).unwrap();
        file.set_len(length).unwrap();
        let totals = || (calls(store).admitted, calls(store).successes);
        assert_eq!(totals(), (admitted, successes));
        succeed(&join(store, "supplier"), 1);
        assert_eq!((totals(), file_bytes(store)), ((admitted + 1, successes + 1), PAGE));
    }
}

#[test]
fn without_the_file_a_circuit_works_and_a_scrape_has_this_processs_counts() {
    let store = tempfile::tempdir().unwrap();
    fs::create_dir(store.path().join(".tallies1")).unwrap();
    let breaker = join(store.path(), "supplier");
    succeed(&breaker, 3);
    assert_eq!(scraped(&breaker, "tripword_calls_total", &[]), 3);
    assert_eq!(host::status(&store, "supplier").unwrap().unwrap().calls, None);
}

#[test]
fn calls_that_ended_on_another_thread_are_not_abandoned_by_the_next_breaker() {
    let store = tempfile::tempdir().unwrap();
    let first = join(store.path(), "supplier");
    let permits = [(); 10].map(|()| first.try_acquire().unwrap());
    std::thread::scope(|scope| _ = scope.spawn(|| permits.map(|permit| permit.success())));
    drop(first);
    succeed(&join(store.path(), "supplier"), 1);
    let host::Calls { admitted, successes, abandoned, .. } = calls(store.path());
    assert_eq!([admitted, successes, abandoned], [11, 11, 0]);
}

#[test]
fn a_dry_run_never_shows_a_refusal_that_it_did_not_make() {
    let store = tempfile::tempdir().unwrap();
    let hosted = join_with(store.path(), policy().dry_run(true), &ManualClock::new());
    let own = Breaker::builder("supplier").policy(hosted.policy()).clock(ManualClock::new());
    for breaker in [hosted, own.build().unwrap()] {
        breaker.force_open().unwrap();
        refusal(&breaker);
        breaker.reset().unwrap();
        fail(&breaker, 3);
        std::thread::scope(|scope| {
            let calls = scope.spawn(|| succeed(&breaker, 200_000));
            while !calls.is_finished() {
                assert_eq!(scraped(&breaker, "tripword_refused_calls_total", &[]), 1);
            }
        });
    }
}
