//! Each kind of trouble does what it says, with no breaker to blur it.

use serde_json::{Value, json};

use super::{FIXED, Run, lab, list, total};

/// At half its capacity.
const SERVICE: &str = "--arrivals 200 --workers 8 --latency 20ms --timeout 1s --seconds 30";

fn meet(flags: &str) -> Value {
    lab(&format!("{SERVICE} {flags}")).json()
}

fn figure(run: &Value, key: &str) -> f64 {
    run["summary"][key].as_f64().unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, within: f64) {
    assert!((found - expected).abs() <= within, "{found} is not within {within} of {expected}");
}

#[test]
fn workers_serve_side_by_side() {
    let run = meet("");
    assert_eq!((list(&run, "completed")[9], &run["latency"][9]), (200, &json!(0.02)));
    assert_eq!((figure(&run, "goodput"), figure(&run, "waste")), (1.0, 0.0));
}

#[test]
fn in_a_surge_the_workers_serve_only_callers_who_have_left() {
    let run = meet("--trouble surge=4@5..25");
    assert_eq!(["arrived", "completed", "timed_out"].map(|key| list(&run, key)[15]), [800, 0, 800]);
    assert_eq!(list(&run, "backlog")[16] - list(&run, "backlog")[15], 400);
    // The capacity for 20 s, and then all that arrives.
    assert_near(figure(&run, "achievable"), 20.0 * 400.0 + 5.0 * 200.0, 20.0);
    assert!(figure(&run, "goodput") < 0.1 && figure(&run, "waste") > 0.85);

    let limited = meet("--trouble surge=4@5..25 --max-requests 16 --score 5..25");
    assert_near(figure(&limited, "achievable"), 20.0 * 400.0, 20.0);
    assert!(figure(&limited, "goodput") > 0.99 && figure(&limited, "waste") == 0.0);
}

#[test]
fn errors_losses_and_stray_429s_take_their_share_and_are_not_waste() {
    for (troubles, share) in [
        ("errors=0.3", 0.3),
        ("losses=0.3", 0.3),
        ("stray-429s=0.3", 0.3),
        ("errors=0.5 --trouble losses=0.5", 0.75),
    ] {
        let run = meet(&format!("--trouble {troubles}"));
        assert_near(figure(&run, "completed") / 6000.0, 1.0 - share, 0.02);
        assert_eq!((figure(&run, "goodput"), figure(&run, "waste")), (1.0, 0.0));
    }
    let failed_at_once = |trouble| list(&meet(&format!("--trouble {trouble}=1@5..9")), "failed")[6];
    assert_eq!((failed_at_once("losses"), failed_at_once("stray-429s")), (1, 200));
}

#[test]
fn refusals_are_quick_and_blips_repeat_them() {
    let run = meet(&format!("--trouble refusals@5..9 {FIXED}"));
    // The last good answer comes 15 ms in, and the fifth refusal after it 21 ms later.
    assert_eq!((figure(&run, "time_to_open"), total(&run["unprotected"], "wasted")), (0.036, 800));
    let run = meet("--trouble blips=100ms/2s@5..10");
    assert_eq!(list(&run, "wasted")[5..=12], [0, 20, 0, 20, 0, 20, 0, 0]);
}

#[test]
fn a_quota_allows_its_rate_and_a_burst() {
    let run = meet("--trouble quota=50@5..25");
    assert_eq!(["completed", "over_quota"].map(|key| list(&run, key)[15]), [50, 150]);
    assert_near(figure(&run, "over_quota"), 20.0 * 150.0 - 50.0, 1.0);
    assert_near(figure(&meet("--trouble quota=0.2"), "completed"), 6.0, 1.0);
    assert_eq!(total(&meet("--trouble quota=0"), "completed"), 0);
}

#[test]
fn a_cold_dependency_gains_speed_and_a_thrashing_one_loses_it() {
    let run = meet("--workers 99 --trouble cold@5..25");
    for (second, latency) in [(5, 0.02), (16, 0.02 / 0.57), (27, 0.02)] {
        assert_near(run["latency"][second].as_f64().unwrap(), latency, 0.001);
    }
    // 100 calls stay in the queue, which doubles each one's time.
    let run = meet("--trouble surge=4 --trouble thrashing=100 --max-requests 108");
    assert_near(list(&run, "completed")[20] as f64, 200.0, 8.0);
}

#[test]
fn a_spread_keeps_the_mean_and_long_calls_add_to_it() {
    let roomy = "--arrivals 1000 --workers 9999 --seconds 20";
    for (flags, mean) in [("--spread 1", 0.02), ("--long-calls 0.1 --long-factor 21", 0.06)] {
        let run = meet(&format!("{roomy} {flags}"));
        let latencies = (2..=20).map(|second| run["latency"][second].as_f64().unwrap());
        assert_near(latencies.sum::<f64>() / 19.0, mean, mean / 20.0);
    }
    // Ten times the mean is 2.3 sigmas above the median.
    let run = meet(&format!("{roomy} --spread 1.5 --timeout 200ms"));
    assert_near(figure(&run, "timed_out") / 20_000.0, 0.011, 0.003);
}

#[test]
fn each_call_has_the_same_fate_with_and_without_protection() {
    let run = meet("--random --spread 1 --trouble errors=0.2 --replicas 4 --max-requests 999");
    assert_eq!(run["completed"], run["unprotected"]["completed"]);
    for share in run["summary"]["shares"].as_array().unwrap() {
        assert_near(share.as_f64().unwrap(), 0.25, 0.03);
    }
}

#[test]
fn a_client_that_does_not_wait_joins_no_queue() {
    let run = meet("--max-requests 2 --max-pending 9 --no-wait");
    assert_eq!(total(&run, "peak_backlog"), 2);
}

#[test]
fn a_draw_is_replayed_by_its_number_and_by_its_flags() {
    let draws = lab("draws --count 5 --most-calls 30000").json();
    let replayed = lab("draws --replay 3 --most-calls 30000").json();
    assert_eq!(replayed["summary"]["goodput"], draws[3]["goodput"]);
    assert_eq!(replayed, lab(draws[3]["flags"].as_str().unwrap()).json());
}
