//! The command on fleet circuits. Run under `scripts/with-servers`.
#![cfg(any(feature = "valkey", feature = "dynamodb"))]

mod command;

use std::process::Command;
use std::time::{Duration, Instant};

use command::{Run, tripword};
use serde_json::json;
use tripword::{Attempt, Breaker, Limits, Policy, Reason, Resource};

fn server(variable: &str) -> String {
    std::env::var(variable).expect("run this test under scripts/with-servers")
}

/// A part of a store that no other test uses.
struct Fleet(String);

impl Fleet {
    fn new(variable: &str) -> Self {
        let url = server(variable);
        let separator = if url.contains('?') { '&' } else { '?' };
        Self(format!("{url}{separator}prefix=command-{}:", fastrand::u64(..)))
    }

    fn run(&self, args: &[&str]) -> Command {
        let mut command = tripword(args);
        command.args(["--store", &self.0]);
        command
    }

    fn replica(&self, name: &str, failures: u32) -> Breaker {
        let policy = Policy::builder().consecutive_failures(3).cool_down(Duration::from_secs(3600));
        let builder = Breaker::builder(name).policy(policy.build().unwrap()).fleet(&self.0);
        let builder = builder.replica(&format!("failed {failures}"));
        let breaker = builder.store_timeout(Duration::from_secs(60)).build().unwrap();
        (0..failures).for_each(|_| breaker.acquire().unwrap().failure());
        breaker.flush().unwrap();
        breaker
    }
}

/// Waits until the replica's answer to a call is `wanted`.
fn await_answer(replica: &Breaker, wanted: Option<Reason>) {
    let started = Instant::now();
    while replica.acquire().map(|permit| permit.ignore()).err().map(|no| no.reason()) != wanted {
        assert!(started.elapsed() < Duration::from_secs(120), "never got {wanted:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn operate(fleet: &Fleet) {
    assert_eq!(fleet.run(&["init"]).json(), json!({"created": false}));
    assert_eq!(fleet.run(&["status"]).json(), json!([]));
    fleet.replica("billing", 2);
    let replica = fleet.replica("supplier", 3);
    let listed = fleet.run(&["status"]).json();
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["closed", "open"]);
    assert_eq!(listed[0]["consecutive_failures"], 2);
    assert!((1800.0..3610.0).contains(&listed[1]["time_left"].as_f64().unwrap()));

    for command in ["status", "force-open", "force-closed", "reset"] {
        assert!(fleet.run(&[command, "suplier"]).error(1).contains(r#"did you mean "supplier"?"#));
    }
    assert_eq!(fleet.run(&["status"]).json().as_array().unwrap().len(), 2);

    let watch = fleet.run(&["status", "supplier", "--json"]).watch();
    assert_eq!(watch.change()["state"], "open");
    for (order, state, answer) in [
        ("force-closed", "forced_closed", None),
        ("force-open", "forced_open", Some(Reason::ForcedOpen)),
        ("reset", "closed", None),
    ] {
        assert_eq!(fleet.run(&[order, "supplier"]).json()["state"], state);
        await_answer(&replica, answer);
        // A slow machine can make the store's clock seem to jump, which is shown as a change.
        while watch.change()["state"] != state {}
    }

    let healthy = fleet.replica("mail", 0);
    assert!(fleet.run(&["force-open", "mail"]).error(1).contains("--create"));
    assert!(fleet.run(&["force-open", "mail", "--create"]).text().contains("forced_open"));
    await_answer(&healthy, Some(Reason::ForcedOpen));

    let limits = Limits::builder().name("db").fleet(&fleet.0).replica("web-1").max_requests(1);
    let limits = limits.store_timeout(Duration::from_secs(60)).build().unwrap();
    let _slot = limits.acquire(Resource::Request, Attempt::new()).unwrap();
    let started = Instant::now();
    while !fleet.run(&["status"]).text().ends_with("web-1 (1 of 1)\n") {
        assert!(started.elapsed() < Duration::from_secs(120), "the slot was never shown");
    }
    let holders = &fleet.run(&["status", "db", "--limits"]).json()["resources"][0]["holders"];
    assert_eq!(holders, &json!([{"name": "web-1", "in_use": 1, "share": 1, "limit": 1}]));
    assert_eq!(fleet.run(&["status"]).json().as_array().unwrap().len(), 3, "only circuits");
}

#[test]
#[cfg(feature = "valkey")]
fn circuits_in_valkey_are_shown_watched_and_steered() {
    operate(&Fleet::new("TRIPWORD_TEST_VALKEY"));
}

#[test]
#[cfg(feature = "valkey")]
fn status_names_the_replica_that_tripped_a_circuit_and_those_that_are_isolated() {
    let fleet = Fleet::new("TRIPWORD_TEST_VALKEY");
    let healthy = fleet.replica("supplier", 0);
    let succeed = |calls| (0..calls).for_each(|_| healthy.acquire().unwrap().success());
    succeed(1);
    let _sick = fleet.replica("supplier", 3);
    assert_eq!(fleet.run(&["status", "supplier"]).json()["tripped_by"], "failed 3");
    assert!(fleet.run(&["status"]).text().contains("TRIPPED BY  ISOLATED\n"));
    healthy.flush().unwrap();
    succeed(3);
    healthy.flush().unwrap();
    assert_eq!(fleet.run(&["status", "supplier"]).json()["isolated"], json!(["failed 3"]));
    assert!(fleet.run(&["status"]).text().ends_with("-           failed 3\n"));
    assert!(!fleet.run(&["reset", "supplier"]).text().contains("ISOLATED"));
}

#[test]
#[cfg(feature = "valkey")]
fn a_refused_password_is_an_error_and_is_not_shown() {
    let url = server("TRIPWORD_TEST_VALKEY").replace("://", "://nobody:hunter2@");
    for args in [&["status"][..], &["reset", "supplier"], &["init"]] {
        assert!(!tripword(args).env("TRIPWORD_STORE", &url).error(1).contains("hunter2"));
    }
}

#[test]
#[cfg(feature = "dynamodb")]
fn circuits_in_dynamodb_are_shown_watched_and_steered() {
    operate(&Fleet::new("TRIPWORD_TEST_DYNAMODB"));
}

#[test]
#[cfg(feature = "dynamodb")]
fn init_creates_the_table_and_is_safe_to_run_again() {
    let table = format!("command-{}", fastrand::u64(..));
    let fleet = Fleet(server("TRIPWORD_TEST_DYNAMODB").replacen("tripword", &table, 1));
    assert!(fleet.run(&["status"]).error(1).contains(&table));
    assert_eq!(fleet.run(&["init"]).json(), json!({"created": true}));
    fleet.run(&["force-open", "supplier", "--create"]).text();
    assert!(fleet.run(&["init"]).text().contains("nothing to create"));
    assert_eq!(fleet.run(&["status", "supplier"]).json()["state"], "forced_open");
}

#[test]
fn a_mistyped_url_is_not_taken_for_a_directory() {
    let here = tempfile::tempdir().unwrap();
    let run = |args: &[&str], store| {
        let mut command = tripword(args);
        command.env("TRIPWORD_STORE", store).current_dir(&here);
        command
    };
    for store in ["valkey:/:hunter2@127.0.0.1:1", ":hunter2@127.0.0.1:1", "127.0.0.1:1"] {
        for args in [&["status"][..], &["force-open", "supplier", "--create"]] {
            let error = run(args, store).error(1);
            assert!(error.contains("URL") && !error.contains("hunter2"), "{error}");
        }
    }
    run(&["force-open", "supplier", "--create"], "./shop:1").text();
    assert_eq!(run(&["status", "supplier"], "shop:1").json()["state"], "forced_open");
}

#[test]
fn an_unknown_kind_of_store_is_an_error() {
    assert!(tripword(&["status", "--store", "nonesuch://"]).error(1).contains("valkey://"));
}
