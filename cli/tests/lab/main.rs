//! `tripword lab`, through the real binary.

#[allow(dead_code, reason = "the lab has nothing to watch")]
#[path = "../command/mod.rs"]
mod command;
mod default_policy;
mod pool;
mod troubles;

use std::process::Command;

use command::{Run, tripword};
use serde_json::{Value, json};

const OUTAGE: &str = "--arrivals 80 --service 100 --seconds 40 --outage 10..25";
const FIXED: &str = "--consecutive-failures 5";

fn lab(args: &str) -> Command {
    let mut command = tripword(&["lab"]);
    command.args(args.split_whitespace());
    command
}

fn in_an_outage(args: &str) -> Value {
    lab(&format!("{OUTAGE} {args}")).json()
}

fn total(run: &Value, key: &str) -> u64 {
    run["summary"][key].as_u64().unwrap()
}

fn list(run: &Value, key: &str) -> Vec<u64> {
    run[key].as_array().unwrap().iter().map(|calls| calls.as_u64().unwrap()).collect()
}

#[test]
fn the_plain_backlog_grows_by_the_difference_of_the_rates() {
    let run = lab("--arrivals 4 --service 3 --backlog 4 --seconds 10").json();
    assert_eq!(list(&run, "backlog"), Vec::from_iter(4..=14));
    assert_eq!((total(&run, "completed"), &run["unprotected"]), (30, &Value::Null));
}

#[test]
fn the_plain_backlog_drains_and_stays_empty() {
    let run = lab("--arrivals 2 --service 3 --backlog 4 --seconds 10").json();
    assert_eq!(list(&run, "backlog"), [4, 3, 2, 1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(run["summary"]["time_to_drain"], 4.0);
    let run = lab("--arrivals 0.1 --service 0.4 --backlog 1 --seconds 4").json();
    assert_eq!(run["backlog"], json!([1, 0.7, 0.4, 0.1, 0]));
}

#[test]
fn simulated_calls_agree_with_the_plain_model() {
    for (arrivals, service) in [(4, 3), (2, 3), (7, 7), (0, 3), (3, 0), (997, 701), (701, 997)] {
        let load = format!("--arrivals {arrivals} --service {service} --backlog 9 --seconds 30");
        let (plain, simulated) = (lab(&load).json(), lab(&format!("{load} --breaker")).json());
        for key in ["backlog", "arrived", "completed"] {
            assert_eq!(simulated[key], plain[key], "{key} of {load}");
            assert_eq!(simulated["unprotected"][key], plain[key], "{key} of {load}");
        }
    }
}

#[test]
fn a_pending_cap_bounds_the_backlog_and_loses_no_completion() {
    let run = lab("--arrivals 4 --service 3 --backlog 4 --max-pending 2").json();
    assert_eq!((total(&run, "peak_backlog"), total(&run, "completed")), (3, 30));
    assert_eq!(run["summary"]["overloaded_by_resource"], json!({"pending": 12}));
    assert_eq!(total(&run["unprotected"], "completed"), 30);
}

#[test]
fn waiting_calls_time_out_as_the_limits_say() {
    let run =
        lab("--arrivals 0 --service 0 --backlog 5 --max-pending 9 --pending-timeout 2s").json();
    assert_eq!(list(&run, "backlog")[..4], [5, 5, 1, 1]);
    assert_eq!(run["summary"]["overloaded_by_resource"], json!({"request": 4}));
}

#[test]
fn a_breaker_spares_the_dead_dependency_and_pays_in_time_to_recover() {
    let run = in_an_outage(FIXED);
    let (summary, unprotected) = (&run["summary"], &run["unprotected"]["summary"]);
    // The fifth call of the outage is made 50 ms into it, and fails a second later.
    assert_eq!(summary["time_to_open"], 1.05);
    // Those made until then, and two rounds of two probes.
    assert_eq!((&summary["wasted"], &unprotected["wasted"]), (&json!(84 + 4), &json!(15 * 80)));
    assert!(summary["time_to_recover"].as_f64() > unprotected["time_to_recover"].as_f64());
    assert!(summary["rejected_by_reason"]["probing"].as_u64() > Some(0));

    let second = |at: usize| ["backlog", "completed", "rejected"].map(|key| list(&run, key)[at]);
    assert_eq!((second(5), &run["states"][5]["closed"]), ([0, 80, 0], &json!(1)));
    assert_eq!((second(15), &run["states"][15]["open"]), ([0, 0, 80], &json!(1)));
}

#[test]
fn unlimited_retries_outlast_the_outage_and_a_budget_ends_them() {
    let run = in_an_outage("--timeout 1s --retries 2 --retry-budget 10");
    assert_eq!(list(&run, "completed")[40], 80);
    assert!(run["summary"]["overloaded_by_resource"]["retry"].as_u64() > Some(0));
    assert_eq!(list(&run["unprotected"], "completed")[40], 0);
    assert_eq!(run["unprotected"]["summary"]["time_to_recover"], Value::Null);
}

#[test]
fn a_slowdown_opens_only_a_breaker_that_times_its_calls() {
    let slow = "--arrivals 8 --service 10 --seconds 30 --slowdown 5..15 --slowdown-factor 5";
    let run = lab(&format!("{slow} --breaker")).json();
    assert_eq!((list(&run, "completed")[10], &run["summary"]["time_to_open"]), (2, &Value::Null));
    for rule in ["--slow-call 400ms", "--call-timeout 400ms"] {
        let run = lab(&format!("{slow} {FIXED} {rule}")).json();
        assert!(run["summary"]["time_to_open"].as_f64().unwrap() < 3.0, "{rule}");
    }
}

#[test]
fn each_replica_has_its_own_breaker_and_limits() {
    let run = lab("--arrivals 500 --service 0 --replicas 12 --max-requests 50").json();
    assert_eq!(total(&run, "peak_backlog"), 600);
    let run = in_an_outage(&format!("{FIXED} --replicas 4"));
    assert_eq!(run["states"][15], json!({"closed": 0, "open": 4, "half_open": 0}));
}

#[test]
fn a_seed_repeats_its_run_and_every_call_is_accounted_for() {
    let busy = "--random --error-rate 0.2 --retries 3 --replicas 3 --jitter 0.5 --cool-down 1s \
                --max-requests 4 --max-pending 5 --retry-budget 20 --slowdown 30..35";
    let run = in_an_outage(&format!("{busy} --seed 1"));
    assert_eq!(run, in_an_outage(&format!("{busy} --seed 1")));
    assert_ne!(run, in_an_outage(&format!("{busy} --seed 2")));
    assert_eq!(run["arrived"], run["unprotected"]["arrived"]);
    for run in [&run, &run["unprotected"]] {
        let ended: u64 =
            ["completed", "failed", "rejected"].map(|key| total(run, key)).iter().sum();
        assert_eq!(total(run, "arrived") + total(run, "retried"), ended + list(run, "backlog")[40]);
    }
}

#[test]
fn a_config_file_gives_the_same_run_as_its_keys_as_flags() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("tripword.toml");
    let text = r#"
        version = 1
        [defaults]
        cool_down = "2s"
        [breakers.supplier]
        consecutive_failures = 3
        limits = "cluster"
        [limits.cluster]
        max_requests = 20
    "#;
    std::fs::write(&file, text).unwrap();
    let from_file = |args: &str| {
        let mut command = lab(&format!("{OUTAGE} {args}"));
        command.arg("--config").arg(&file);
        command
    };
    assert_eq!(from_file("").json(), in_an_outage("--cool-down 2s"));
    assert_eq!(
        from_file("--breaker supplier --cool-down 3s --max-pending 5").json(),
        in_an_outage("--consecutive-failures 3 --cool-down 3s --max-requests 20 --max-pending 5")
    );
    assert!(from_file("--breaker suplier").error(1).contains(r#"did you mean "supplier""#));
}

#[test]
fn the_table_has_a_row_for_each_second_and_the_two_summaries_side_by_side() {
    let text = lab(&format!("{OUTAGE} {FIXED}")).text();
    let rows: Vec<_> =
        text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for row in [
        "15 80 0 0 80 0 open 0 79",
        "wasted on the dead dependency 88 1200",
        "time to open 1.05s never",
    ] {
        assert!(rows.iter().any(|found| found == row), "{row:?} is not in\n{text}");
    }
    assert_eq!(rows.iter().filter(|row| row.starts_with(char::is_numeric)).count(), 41);
}

#[test]
fn the_manuals_examples_and_picture_are_what_their_commands_give() {
    const STALE: &str = "the manual is stale: run `make lab-manual FLAGS=--quick`";
    let directory = tempfile::tempdir().unwrap();
    for example in include_str!("../../../docs/lab.md").split("$ tripword lab --").skip(1) {
        let (flags, shown) = example.split_once("```").unwrap().0.split_once('\n').unwrap();
        let output = lab(&format!("--{flags}")).current_dir(&directory).text();
        assert!(output.ends_with(shown.trim_start_matches("...\n")), "{STALE}");
    }
    let picture = std::fs::read_to_string(directory.path().join("lab.svg")).unwrap();
    assert!(picture == include_str!("../../../docs/images/lab.svg"), "{STALE}");
}

#[test]
fn the_plot_of_an_empty_or_a_long_run_is_whole_and_small() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("lab.svg");
    let flapping = "--seconds 20000 --arrivals 2 --error-rate 0.7 --cool-down 1s";
    for args in ["--arrivals 0 --service 0 --seconds 1", flapping] {
        lab(args).arg("--plot").arg(&file).json();
        let picture = std::fs::read_to_string(&file).unwrap();
        assert!(picture.trim_end().ends_with("</svg>") && picture.len() < 200_000, "{args}");
    }
    let nowhere = directory.path().join("missing/lab.svg");
    assert!(lab("--plot").arg(nowhere).error(1).contains("cannot write"));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (args, status, cause) in [
        ("--arrivals -1", 2, "--arrivals"),
        ("--arrivals NaN", 2, "--arrivals"),
        ("--service inf", 2, "--service"),
        ("--backlog -3", 2, "--backlog"),
        ("--seconds 0", 2, "--seconds"),
        ("--seconds 86401", 2, "86400"),
        ("--replicas 0", 2, "--replicas"),
        ("--outage 5..2", 2, "10..30"),
        ("--timeout 5", 2, "250ms"),
        ("--outage 10..20", 1, "within the 10 --seconds"),
        ("--arrivals 1e9", 1, "the most is 20000000"),
        ("--arrivals 1e6 --retries 2", 1, "the most is 20000000"),
        ("--failure-rate 1.5", 1, "failure_rate"),
        ("--max-pending -1", 1, "max_pending_requests"),
        ("--trouble fog", 2, "surge=4"),
        ("--trouble errors=2", 2, "from 0 to 1"),
        ("--trouble surge@1..2", 2, "from 1 to"),
        ("--trouble cold", 2, "cold@10..30"),
        ("--trouble blips=2s/1s", 2, "shorter than their period"),
        ("--trouble refusals@10..20", 1, "within the 10 --seconds"),
        ("--arrivals 1e3 --trouble surge=1e6@1..2", 1, "the most is 20000000"),
        ("--workers 0", 2, "--workers"),
        ("--latency 1s --service 2", 2, "--latency"),
        ("--breaker supplier", 1, "--config"),
    ] {
        let error = lab(args).error(status);
        assert!(error.contains(cause), "{args}: {error}");
    }
}

#[test]
fn the_table_and_the_plot_show_what_is_learned_while_it_is_in_force() {
    let directory = tempfile::tempdir().unwrap();
    let service = "--arrivals 200 --workers 8 --latency 20ms --timeout 1s --seconds 30 --breaker";
    for (trouble, key, title, row) in [
        ("surge=4", "learned_limit", "Learned limit", "by the limit"),
        ("quota=50", "learned_rate", "Learned rate", "by the pace"),
    ] {
        let flags = format!("{service} --trouble {trouble}@5..30 --plot lab.svg");
        let run = lab(&flags).current_dir(&directory).json();
        assert!(run[key][4].is_null() && run[key][25].is_number() && list(&run, "shed")[25] > 0);
        let picture = std::fs::read_to_string(directory.path().join("lab.svg")).unwrap();
        let table = lab(&flags).current_dir(&directory).text();
        assert!(picture.contains(title) && table.contains("LEARNED") && table.contains(row));
    }
}

#[test]
fn in_the_survey_the_default_policy_is_never_far_behind_and_leads_on_average() {
    let directory = tempfile::tempdir().unwrap();
    let rows = lab("survey --plot goodput.svg").current_dir(&directory).json();
    let picture = std::fs::read_to_string(directory.path().join("goodput.svg")).unwrap();
    for row in rows.as_array().unwrap() {
        let goodput = |guard: usize| row["results"][guard]["goodput"].as_f64().unwrap();
        let lead = goodput(0) - (1..4).map(goodput).fold(0.0, f64::max);
        assert!(lead > if row["trouble"] == "average" { 0.25 } else { -0.2 }, "{row}");
        assert!(picture.contains(row["trouble"].as_str().unwrap()));
    }
}
