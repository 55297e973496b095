//! Limits of fleet scope on real stores, in real time. `limits/simulation.rs` pins the timings.

use std::io::{Read, Write as _};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tripword::fleet::{self, StoreErrorKind, Stored, Write};
use tripword::{
    Attempt, Breaker, Config, Limits, LimitsBuilder, Priority, Resource, SettingErrorKind, Slot,
    State, Value,
};

use crate::support::*;

on_each_store!(
    replicas_share_each_ceiling_and_pass_slots_on,
    operators_see_who_holds_what_and_no_circuit,
    a_share_costs_no_requests_for_calls,
    in_an_outage_a_share_lasts_for_its_lease_or_is_kept,
    a_lost_or_damaged_record_is_written_again_and_a_newer_one_is_left,
    a_breaker_waits_for_a_share_and_a_config_file_names_the_store,
    forked_children_lease_for_themselves_and_give_back_at_exit,
    the_ceiling_holds_while_demand_moves_and_replicas_are_frozen_and_killed,
);

const KEY: &str = "\u{1}limits:db";

fn keys(url: &str, slots: u32) -> LimitsBuilder {
    Limits::builder().name("db").fleet(url).max_requests(slots)
}

/// Nothing comes back by the end of a lease, and no caller gives up on the store.
fn patient(url: &str, slots: u32) -> LimitsBuilder {
    keys(url, slots).lease(10 * PATIENCE).store_timeout(PATIENCE)
}

/// Asks until it has a slot.
fn take(limits: &Limits, resource: Resource, attempt: Attempt) -> Slot<'_> {
    let mut slot = None;
    eventually("it gets a slot", || {
        slot = limits.acquire(resource, attempt).ok();
        slot.is_some()
    });
    slot.unwrap()
}

fn request(limits: &Limits) -> Slot<'_> {
    take(limits, Resource::Request, Attempt::new())
}

fn is_refused(limits: &Limits) -> bool {
    limits.try_acquire(Resource::Request, Attempt::new()).is_err()
}

/// Each holder's name and share, and its slots in use.
fn holders(url: &str) -> Vec<(String, u64, u64)> {
    let listed = fleet::list_limits(url).unwrap().into_iter().flatten();
    let holder =
        |it: fleet::Holder| (it.name, it.holdings[0].share.unwrap(), it.holdings[0].in_use);
    listed.flat_map(|limits| limits.holders).map(holder).collect()
}

fn overwrite(fleet: &Fleet, body: &str) {
    eventually("the record is replaced", || {
        let write = Write::new(KEY, stored(fleet).map(|old| old.version), 7, body.to_owned());
        fleet.connection().write(&[write], PATIENCE) == [Ok(true)]
    });
}

fn stored(fleet: &Fleet) -> Option<Stored> {
    fleet.connection().read(&[KEY], PATIENCE).unwrap().records.remove(0).unwrap()
}

fn replicas_share_each_ceiling_and_pass_slots_on(fleet: Fleet) {
    let keys = patient(&fleet.url, 1).max_connections(1).max_connection_pools(1).max_retries(1);
    let keys = keys.high(Limits::builder().max_requests(1));
    let [one, other] = [(); 2].map(|()| keys.clone().build().unwrap());
    let (plain, high) = (Attempt::new(), Attempt::new().priority(Priority::High));
    for (resource, attempt) in [
        (Resource::Request, plain),
        (Resource::Request, high),
        (Resource::Connection, plain),
        (Resource::ConnectionPool, plain),
        (Resource::Retry, plain),
    ] {
        let slot = take(&one, resource, attempt);
        let refusal = other.acquire(resource, attempt.timeout(SECOND / 2)).unwrap_err();
        assert_eq!(refusal.resource(), Some(resource));
        drop(slot);
        drop(take(&other, resource, attempt));
    }
    // What has no ceiling needs no share.
    assert!(one.try_acquire(Resource::Connection, high).is_ok());
}

fn operators_see_who_holds_what_and_no_circuit(fleet: Fleet) {
    let limits = keys(&fleet.url, 2).replica("web-1").build().unwrap();
    let slots = [request(&limits), request(&limits)];
    eventually("it is listed", || holders(&fleet.url) == [("web-1".to_owned(), 2, 2)]);
    assert!(fleet::list(&fleet.url).unwrap().is_empty());
    // Release 0.1 reads every key as a circuit.
    assert_eq!(fleet::status(&fleet.url, KEY).unwrap().unwrap().state, State::Closed);
    drop(slots);
    drop(limits);

    let limits = patient(&fleet.url, 2).build().unwrap();
    drop(request(&limits));
    drop(limits);
    eventually("dropped limits hold nothing", || holders(&fleet.url).is_empty());
}

fn a_share_costs_no_requests_for_calls(fleet: Fleet) {
    let (store, clock) = (fleet.store(), fleet.clock.clone());
    let limits = patient("", 50).fleet_store(store.clone()).clock(clock).build().unwrap();
    let share = || limits.usage(Resource::Request, Priority::Default).limit;
    eventually("it leases a first slot unasked", || share() == Some(1));
    let requests = store.reads() + store.writes();
    assert!((0..100_000).all(|_| !is_refused(&limits)));
    assert_eq!(store.reads() + store.writes(), requests);
}

fn in_an_outage_a_share_lasts_for_its_lease_or_is_kept(fleet: Fleet) {
    for (choice, refuses) in [("reject", true), ("local", false)] {
        let store = fleet.store();
        let mut keys = keys("", 5).name(choice).fleet_store(store.clone());
        keys.set(Priority::Default, "on_store_outage", Value::Text(choice.into())).unwrap();
        let limits = keys.clock(fleet.clock.clone()).build().unwrap();
        drop(request(&limits));
        store.set_down(true);
        fleet.clock.advance(4 * SECOND);
        assert!(!is_refused(&limits));
        fleet.clock.advance(SECOND);
        assert_eq!(limits.acquire(Resource::Request, Attempt::new()).is_err(), refuses);
        let held = [(); 5].map(|()| limits.try_acquire(Resource::Request, Attempt::new()));
        assert!(held[4].is_err());
        drop(held);
        store.set_down(false);
        eventually("it leases again", || {
            fleet.clock.advance(SECOND / 4);
            let held = [(); 5].map(|()| limits.try_acquire(Resource::Request, Attempt::new()));
            held[4].is_ok()
        });
    }
}

fn a_lost_or_damaged_record_is_written_again_and_a_newer_one_is_left(fleet: Fleet) {
    let holder = patient(&fleet.url, 1).replica("holder").build().unwrap();
    let _slot = request(&holder);
    for body in [r#"{"limits":{"format":1,"written_at":0,"leases":[]}}"#, "damaged"] {
        overwrite(&fleet, body);
        eventually("the slot counts again", || holders(&fleet.url) == [("holder".into(), 1, 1)]);
    }
    let newer = r#"{"limits":{"format":2}}"#;
    overwrite(&fleet, newer);
    let newcomer = patient(&fleet.url, 9).build().unwrap();
    assert!(newcomer.acquire(Resource::Request, Attempt::new()).is_err());
    assert_eq!(stored(&fleet).unwrap().body, newer.as_bytes());
    let listed = fleet::list_limits(&fleet.url).unwrap().remove(0);
    assert_eq!(listed.unwrap_err().kind(), StoreErrorKind::NewerFormat);
}

fn a_breaker_waits_for_a_share_and_a_config_file_names_the_store(fleet: Fleet) {
    let keys = "scope = 'fleet'\nmax_requests = 9\nlease = '10m'\nstore_timeout = '1m'";
    let file = format!("version = 1\n[limits.db]\n{keys}\nstore = '{}'", fleet.url);
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let config = Config::read(&path).unwrap();
    let limits = config.limits().next().unwrap().1.clone().build().unwrap();
    let breaker = Breaker::builder(NAME).fleet(&fleet.url).store_timeout(PATIENCE);
    let breaker = breaker.limits(limits).build().unwrap();
    let permits = [(); 9].map(|()| breaker.acquire().unwrap());
    assert_eq!(breaker.acquire().unwrap_err().resource(), Some(Resource::Request));
    permits.into_iter().for_each(|permit| permit.success());
}

#[test]
fn bad_keys_are_named() {
    let error = keys("valkey://127.0.0.1:1", 1).lease(SECOND / 2).build().unwrap_err();
    assert!(error.to_string().contains("1s to 1h"), "{error}");
    assert_eq!(keys("ftp://127.0.0.1", 1).build().unwrap_err().kind(), SettingErrorKind::Store);
}

fn forked_children_lease_for_themselves_and_give_back_at_exit(fleet: Fleet) {
    in_child("leases::child_forks", &[("STORE", &fleet.url)]);
    assert_eq!(holders(&fleet.url), []);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_forks() {
    let limits = patient(&variable("STORE"), 2).build().unwrap();
    let parents = request(&limits);
    for _ in 0..3 {
        let child = crate::processes::fork(|| {
            assert!(is_refused(&limits));
            let _own = request(&limits);
            assert!(limits.acquire(Resource::Request, Attempt::new().timeout(SECOND / 2)).is_err());
        });
        let mut status = -1;
        // SAFETY: `status` is valid, and `child` is this process's child.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
    }
    drop(parents);
    std::process::exit(0);
}

const REPLICAS: usize = 12;
const ENDS: u8 = 0x80;

/// Each byte of its input sets the number of callers. Each call tells of its start and its end.
#[test]
#[ignore = "another test runs it, in processes of its own"]
fn child_calls() {
    static CALLERS: AtomicUsize = AtomicUsize::new(0);
    let (limits, number) = (keys(&variable("STORE"), 50).build().unwrap(), variable("NUMBER"));
    let (number, mut threads): (u8, _) = (number.parse().unwrap(), 0);
    let mut order = [0];
    while std::io::stdin().read_exact(&mut order).is_ok() {
        CALLERS.store(order[0].into(), Relaxed);
        for caller in threads..order[0].into() {
            let limits = limits.clone();
            thread::spawn(move || {
                while caller < CALLERS.load(Relaxed) {
                    let slot = limits.acquire(Resource::Request, Attempt::new());
                    let tell = |byte| slot.is_ok().then(|| std::io::stderr().write_all(&[byte]));
                    tell(number);
                    sleep(SECOND / 10);
                    tell(number | ENDS);
                }
            });
        }
        threads = order[0].into();
    }
}

struct Replica(Child);

impl Replica {
    fn callers(&mut self, count: u8) {
        self.0.stdin.as_mut().unwrap().write_all(&[count]).unwrap();
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: it is this process's child, and has not been waited for.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, signal) }, 0);
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The calls that the dependency sees.
#[derive(Default)]
struct Calls {
    by_replica: [i32; REPLICAS],
    /// Its calls do not count.
    stopped: Option<usize>,
    most: i32,
}

fn the_ceiling_holds_while_demand_moves_and_replicas_are_frozen_and_killed(fleet: Fleet) {
    let (pipe, writer) = std::io::pipe().unwrap();
    let start = |number: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "leases::child_calls", "--ignored", "--nocapture"]);
        command.env("STORE", &fleet.url).env("NUMBER", number.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(writer.try_clone().unwrap());
        Replica(command.spawn().unwrap())
    };
    let mut replicas: [_; REPLICAS] = std::array::from_fn(start);
    let calls = Arc::new(Mutex::new(Calls::default()));
    let counted = calls.clone();
    thread::spawn(move || {
        for byte in std::io::BufReader::new(pipe).bytes().map(Result::unwrap) {
            let Calls { by_replica, stopped, most } = &mut *counted.lock().unwrap();
            by_replica[usize::from(byte & !ENDS)] += if byte & ENDS == 0 { 1 } else { -1 };
            let stopped = stopped.map_or(0, |number| by_replica[number]);
            *most = (by_replica.iter().sum::<i32>() - stopped).max(*most);
        }
    });
    let until_it_has = |number: usize, slots: i32, what: &str| {
        let started = Instant::now();
        eventually(what, || calls.lock().unwrap().by_replica[number] >= slots);
        println!("{what}: {:?}", started.elapsed());
    };
    replicas.iter_mut().for_each(|replica| replica.callers(1));
    replicas[0].callers(44);
    until_it_has(0, 37, "the busy replica has what the others leave");
    replicas[0].callers(1);
    replicas[1].callers(44);
    until_it_has(1, 37, "the slots follow the demand");

    calls.lock().unwrap().stopped = Some(1);
    replicas[1].signal(libc::SIGSTOP);
    replicas[2].callers(44);
    until_it_has(2, 37, "a frozen replica's slots are back");
    replicas[1].signal(libc::SIGCONT);
    // Its late releases free nothing of the others'.
    eventually("its old calls end", || calls.lock().unwrap().by_replica[1] < 22);
    eventually("they share", || calls.lock().unwrap().by_replica[2] < 22);
    until_it_has(1, 18, "it has a new lease");
    calls.lock().unwrap().stopped = Some(2);
    replicas[2].signal(libc::SIGKILL);
    until_it_has(1, 37, "a killed replica's slots are back");
    sleep(Duration::from_millis(500));
    let most = calls.lock().unwrap().most;
    assert!((45..=50).contains(&most), "{most}");
}
