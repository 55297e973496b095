//! Fleets of real processes on a real Valkey, in real time.
//!
//! What is asserted holds however slow the machine is. The times are printed: `--nocapture`.

use std::io::{BufRead, BufReader, Write};
use std::ops::AddAssign;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{self, sleep};
use std::time::Instant;

use serde::Deserialize;
use tripword::{State, fleet};

use crate::support::*;

const STREAK: &str = "consecutive_failures=5 cool_down=2s probes=1";
/// Each kind of rule, but a `failure_count` over time, which is meant to stop everyone.
const RULES: [&str; 4] = [
    "",
    STREAK,
    "failure_rate=0.5 window=4s cool_down=2s",
    "failure_count=10 window_calls=20 cool_down=2s",
];
const BUSY: &str = "call_every 20";
const THIN: &str = "call_every 2000";

#[test]
#[ignore = "other tests run it, in processes of its own"]
fn replica() {
    replica::main();
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Counts {
    admitted: u64,
    /// Probes aside.
    failed: u64,
    probes: u64,
    rejected: u64,
    unavailable: u64,
    writes: u64,
    stops_for_peers: u64,
    state: String,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, later: Self) {
        self.admitted += later.admitted;
        self.failed += later.failed;
        self.probes += later.probes;
        self.rejected += later.rejected;
        self.unavailable += later.unavailable;
        self.writes += later.writes;
        self.stops_for_peers += later.stops_for_peers;
        self.state = later.state;
    }
}

struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Since they were last [cleared](clear).
    counts: Counts,
}

impl Process {
    fn start(mut command: Command, url: &str, keys: &str, seed: usize) -> Self {
        command.env("STORE", url).env("SEED", seed.to_string());
        command.env("KEYS", format!("store_timeout=1m {keys}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, counts: Counts::default() }
    }

    /// One of this release, whose name is its number.
    fn new(url: &str, keys: &str, number: usize) -> Self {
        // Hundreds of them must not starve the server.
        let mut command = Command::new("nice");
        command.arg(std::env::current_exe().unwrap());
        command.args(["--exact", "deployments::replica", "--ignored", "--nocapture", "--quiet"]);
        Self::start(command, url, &format!("{keys} replica=r{number:02}"), number)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success() || thread::panicking());
    }
}

fn valkey() -> String {
    Fleet::at("TRIPWORD_TEST_VALKEY").url
}

fn start(url: &str, keys: &str, replicas: usize) -> Vec<Process> {
    let mut processes: Vec<_> =
        (0..replicas).map(|number| Process::new(url, keys, number)).collect();
    tell(&mut processes, "report");
    processes
}

/// Gives them all an order, and then the sum of their counts.
fn tell(processes: &mut [Process], order: &str) -> Counts {
    for process in &mut *processes {
        writeln!(process.child.stdin.as_ref().unwrap(), "{order}").unwrap();
    }
    let mut total = Counts::default();
    for Process { output, counts, .. } in processes {
        let report = output.lines().map(Result::unwrap).find(|line| line.starts_with('{'));
        *counts += serde_json::from_str(&report.unwrap()).unwrap();
        total += counts.clone();
    }
    total
}

fn clear(processes: &mut [Process]) {
    tell(processes, "report");
    processes.iter_mut().for_each(|process| process.counts = Counts::default());
}

#[track_caller]
fn until_each(processes: &mut [Process], what: &str, holds: impl Fn(&Counts) -> bool) {
    eventually(what, || {
        sleep(SECOND / 20);
        tell(processes, "report");
        processes.iter().all(|process| holds(&process.counts))
    });
}

fn until_stored(url: &str, what: &str, holds: impl Fn(fleet::Status) -> bool) {
    eventually(what, || {
        sleep(SECOND / 20);
        fleet::status(url, NAME).unwrap().is_some_and(&holds)
    });
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("r{number:02}")).collect()
}

fn check_sick(keys: &str, (sick, replicas): (usize, usize), share: &str, traffic: &[&str]) {
    let url = valkey();
    let mut processes = start(&url, keys, replicas);
    let (sick, healthy) = processes.split_at_mut(sick);
    tell(sick, BUSY);
    traffic.iter().for_each(|order| drop(tell(healthy, order)));
    until_each(healthy, "each has had a success", |counts| counts.admitted > 1);
    tell(sick, &format!("fail {share}"));
    until_stored(&url, "the sick are named", |status| status.isolated == names(sick.len()));
    clear(sick);
    until_each(sick, "the sick stop themselves", |counts| counts.rejected > 50);
    let total = tell(healthy, "report");
    println!(
        "{} of {replicas} fail {share}, {traffic:?}, {keys:?}: the others {total:?}",
        sick.len()
    );
    assert_eq!(total.rejected, 0, "{keys} {traffic:?}");
}

#[test]
fn healthy_replicas_lose_no_call_to_sick_ones() {
    for keys in RULES {
        // The default policy takes whatever good answers it can get: only a total failure stops it.
        let most = if keys.is_empty() { "1" } else { "0.9" };
        thread::scope(|scope| {
            scope.spawn(|| check_sick(keys, (1, 5), most, &[BUSY]));
            scope.spawn(|| check_sick(keys, (4, 12), most, &[BUSY, "fail_one_in 100"]));
            scope.spawn(|| {
                check_sick(keys, if keys == STREAK { (4, 12) } else { (1, 5) }, "1", &[THIN])
            });
        });
    }
}

/// An outage that the store gets to know of, and the recovery from it.
fn check_shared_outage(url: &str, processes: &mut [Process]) {
    let began = Instant::now();
    tell(processes, "fail 1");
    until_stored(url, "it trips", |status| status.state != State::Closed);
    let tripped = began.elapsed();
    sleep(SECOND);
    clear(processes);
    let rounds = || u64::from(fleet::status(url, NAME).unwrap().unwrap().failed_rounds);
    let before = rounds();
    until_stored(url, "three more rounds fail", |status| {
        u64::from(status.failed_rounds) >= before + 3
    });
    until_each(processes, "each stops", |counts| counts.rejected > 0);
    let probes = tell(processes, "report").probes;
    let rounds = rounds();
    let most_failed = processes.iter().map(|process| process.counts.failed).max().unwrap();
    assert!(most_failed <= 2 && probes <= rounds + 1, "{most_failed}; {probes} in {rounds} rounds");

    let recovered = Instant::now();
    tell(processes, "fail 0");
    until_each(processes, "each is closed", |counts| counts.state == "closed");
    let (replicas, rounds, closed) = (processes.len(), rounds - before, recovered.elapsed());
    println!(
        "{replicas} replicas: tripped after {tripped:?}; a second later, {most_failed} failed calls"
    );
    println!(
        "at most; {probes} probes in {rounds} rounds; all closed {closed:?} after the recovery"
    );
}

#[test]
fn a_real_outage_stops_fifty_replicas_and_they_recover_together() {
    for keys in ["", STREAK] {
        let url = valkey();
        let mut processes = start(&url, keys, 50);
        tell(&mut processes[..20], BUSY);
        tell(&mut processes[20..], "call_every 400");
        until_each(&mut processes, "each has had a success", |counts| counts.admitted > 1);
        check_shared_outage(&url, &mut processes);
    }
}

#[test]
fn a_real_outage_stops_isolated_replicas_too_and_they_recover() {
    for isolated in [2, 4] {
        let url = valkey();
        let mut processes = start(&url, STREAK, 4);
        tell(&mut processes, BUSY);
        until_each(&mut processes, "each has had a success", |counts| counts.admitted > 5);
        for number in 0..isolated {
            tell(&mut processes[number..=number], "fail 1");
            until_stored(&url, "it is named", |status| status.isolated.contains(&names(4)[number]));
            tell(&mut processes, "fail 0");
            until_each(&mut processes, "each is closed", |counts| counts.state == "closed");
        }
        clear(&mut processes);
        tell(&mut processes, "fail 1");
        until_each(&mut processes, "each stops", |counts| counts.rejected > 20);
        tell(&mut processes, "fail 0");
        until_each(&mut processes, "each recovers", |counts| counts.state == "closed");
    }
}

/// Counts from when each of 200 replicas has made `warm_up` calls.
fn check_background_errors(errors: &str, warm_up: u64) {
    let url = valkey();
    let mut processes = start(&url, STREAK, 200);
    tell(&mut processes, errors);
    tell(&mut processes, "call_every 50");
    if warm_up > 0 {
        until_each(&mut processes, "each is warm", |it| {
            it.admitted > warm_up && it.state == "closed"
        });
        clear(&mut processes);
    }
    let started = Instant::now();
    // Chance gives such a fleet a streak of five about twice a minute. These do not wait for it.
    for number in 0..3 {
        sleep(4 * SECOND);
        tell(&mut processes[number..=number], "fail_now 5");
        until_stored(&url, "it is named", |status| status.isolated.contains(&names(3)[number]));
    }
    let total = tell(&mut processes, "report");
    let per_second = total.writes as f64 / started.elapsed().as_secs_f64();
    println!("200 replicas, {per_second:.1} writes a second: {total:?}");
    assert!(total.stops_for_peers == 0 && per_second <= 10.0, "{per_second} {total:?}");
}

#[test]
fn background_errors_in_two_hundred_replicas_stop_no_other_and_cost_few_writes() {
    check_background_errors("fail_one_in 10", 35);
}

#[test]
#[ignore = "`make bench-fleet` runs it, since the replicas are busy only on an idle machine"]
fn random_errors_from_a_cold_start_stop_no_other_and_cost_few_writes() {
    check_background_errors("fail 0.1", 0);
}

#[test]
fn short_lived_processes_that_each_fail_once_open_the_circuit() {
    for keys in RULES {
        let url = valkey();
        (0..20)
            .for_each(|number| drop(tell(&mut [Process::new(&url, keys, number)], "fail_now 1")));
        assert_ne!(fleet::status(&url, NAME).unwrap().unwrap().state, State::Closed, "{keys}");
    }
}

#[test]
fn with_the_store_away_for_a_minute_local_replicas_serve_and_protect() {
    let url = valkey();
    let proxy = Proxy::before(&url);
    let keys = format!("{STREAK} on_store_outage=local store_timeout=500ms");
    let mut processes = start(&proxy.url, &keys, 5);
    tell(&mut processes, BUSY);
    until_each(&mut processes, "each has had a success", |counts| counts.admitted > 5);
    let away = Instant::now();
    for traffic in [Traffic::RepliesHeld, Traffic::Cut] {
        proxy.set(traffic);
        sleep(20 * SECOND);
    }
    assert_eq!(tell(&mut processes, "fail 1").rejected, 0);
    until_each(&mut processes, "each stops", |counts| counts.rejected > 20);
    tell(&mut processes, "fail 0");
    until_each(&mut processes, "each recovers", |counts| counts.state == "closed");
    tell(&mut processes, "fail 1");
    sleep((60 * SECOND).saturating_sub(away.elapsed()));
    assert_eq!(tell(&mut processes, "report").unavailable, 0);
    proxy.set(Traffic::Flows);
    until_stored(&url, "the store hears of it", |status| status.state != State::Closed);
    tell(&mut processes, "fail 0");
    until_stored(&url, "they close it", |status| status.state == State::Closed);
    until_each(&mut processes, "they agree", |counts| counts.state == "closed");
}

#[test]
#[ignore = "`make test-fleet` runs it, with a replica of release 0.1"]
fn released_replicas_and_new_ones_share_a_circuit() {
    let (url, released) = (valkey(), variable("TRIPWORD_TEST_RELEASED_REPLICA"));
    let mut processes = start(&url, STREAK, 3);
    processes
        .extend([3, 4].map(|seed| Process::start(Command::new(&released), &url, STREAK, seed)));
    let (new, old) = (0..1, 4..5);
    tell(&mut processes, BUSY);
    until_each(&mut processes, "each has had a success", |counts| counts.admitted > 5);
    let mut unavailable = 0;
    for commander in [new.clone(), old.clone()] {
        tell(&mut processes[commander.clone()], "force_open");
        until_each(&mut processes, "each is forced", |counts| counts.state == "forced_open");
        tell(&mut processes[commander], "reset");
        until_each(&mut processes, "each is closed", |counts| counts.state == "closed");
    }
    // Each reads the other's trips, and 0.1 a record with every new field.
    for sick in [new, old] {
        unavailable += tell(&mut processes, "report").unavailable;
        clear(&mut processes);
        tell(&mut processes[sick.clone()], "fail 1");
        until_each(&mut processes[sick.clone()], "it stops", |counts| counts.rejected > 0);
        sleep(3 * SECOND);
        assert_eq!(tell(&mut processes[1..3], "report").rejected, 0);
        tell(&mut processes[sick], "fail 0");
        until_each(&mut processes, "each is closed", |counts| counts.state == "closed");
    }
    assert_eq!(unavailable + tell(&mut processes, "report").unavailable, 0);
    check_shared_outage(&url, &mut processes);
    assert_eq!(tell(&mut processes, "report").unavailable, 0);
}
