//! A pool with no settings, beside other balancers.

use serde_json::Value;

use super::command::Run as _;
use super::lab;

const TEN: &str =
    "--endpoints 10 --arrivals 500 --workers 500 --latency 20ms --timeout 1s --random --seconds 60";

struct Run(Value);

/// `troubles` are for single endpoints.
fn runs(flags: &str, troubles: &[&str]) -> Vec<Run> {
    let troubles: String = troubles.iter().map(|it| format!(" --endpoint-trouble {it}")).collect();
    let runs = lab(&format!("{TEN} {flags}{troubles}")).json();
    runs.as_array().unwrap().iter().cloned().map(Run).collect()
}

fn pool(flags: &str, troubles: &[&str]) -> Run {
    runs(&format!("--balancer pool {flags}"), troubles).remove(0)
}

/// The pool, round robin, peak EWMA and Envoy.
fn all(flags: &str, troubles: &[&str]) -> [Run; 4] {
    runs(flags, troubles).try_into().ok().unwrap()
}

impl Run {
    fn get(&self, key: &str) -> f64 {
        self.0[key].as_f64().unwrap()
    }

    fn shares(&self) -> Vec<f64> {
        serde_json::from_value(self.0["shares"].clone()).unwrap()
    }

    /// Each one's endpoint, and the calls that it took.
    fn ejections(&self) -> Vec<(u64, u64)> {
        let read =
            |it: &Value| (it["endpoint"].as_u64().unwrap(), it["after_calls"].as_u64().unwrap());
        self.0["ejections"].as_array().unwrap().iter().map(read).collect()
    }

    /// For each second, each endpoint's calls as a multiple of an equal share.
    fn seconds(&self) -> Vec<Vec<f64>> {
        let sent: Vec<Vec<f64>> = serde_json::from_value(self.0["sent"].clone()).unwrap();
        let relative = |row: Vec<f64>| {
            let equal = row.iter().sum::<f64>().max(1.0) / row.len() as f64;
            row.iter().map(|calls| calls / equal).collect()
        };
        sent.into_iter().map(relative).collect()
    }

    #[track_caller]
    fn assert_even_within(&self, part: f64) {
        let shares = self.shares();
        assert!(
            shares.iter().all(|it| (it * shares.len() as f64 - 1.0).abs() <= part),
            "{shares:?}"
        );
        assert_eq!(self.ejections(), []);
    }

    #[track_caller]
    fn assert_first_gets_its_share_gradually(&self, from: usize) {
        let first = Vec::from_iter(self.seconds()[from..from + 30].iter().map(|row| row[0]));
        assert!(first[25..].iter().sum::<f64>() / 5.0 > 0.75, "{first:?}");
        let partial = first.iter().take_while(|share| **share < 0.8).filter(|share| **share > 0.02);
        assert!(partial.count() >= 2, "{first:?}");
    }
}

#[test]
fn equal_endpoints_share_evenly_for_an_hour() {
    pool("--error-rate 0.05 --seconds 3600", &[]).assert_even_within(0.2);
}

#[test]
fn one_that_fails_quickly_is_ejected_where_other_balancers_keep_or_favour_it() {
    let [pool, round_robin, peak_ewma, envoy] = all("", &["1:errors=0.5", "1:speedup=10"]);
    assert!(matches!(pool.ejections()[..], [(1, ..=50)]), "{:?}", pool.ejections());
    assert!(pool.get("failed") < 0.005 && pool.get("failed") < envoy.get("failed"));
    assert!((0.045..0.055).contains(&round_robin.get("failed")));
    assert!(peak_ewma.shares()[0] > 0.15);
    assert_eq!(envoy.ejections()[0].0, 1);
}

#[test]
fn so_it_is_among_few_or_many_and_beside_background_errors() {
    for flags in
        ["--endpoints 2", "--endpoints 100", "--error-rate 0.05", "--latency 1s --timeout 20s"]
    {
        for trouble in ["1:quick-errors=0.5@10..60", "1:errors=0.9@10..60"] {
            let ejections = pool(flags, &[trouble]).ejections();
            let most = if flags.contains("latency") { 200 } else { 50 };
            assert!(
                matches!(ejections[..], [(1, calls)] if calls <= most),
                "{flags} {trouble}: {ejections:?}"
            );
        }
    }
}

#[test]
fn half_of_the_endpoints_can_be_ejected() {
    let run = pool("", &["1-5:errors=0.5"]);
    assert!(run.get("failed") < 0.02 && run.ejections().iter().all(|(endpoint, _)| *endpoint <= 5));
}

#[test]
fn a_slow_endpoint_gets_few_calls() {
    let [run, round_robin, _, envoy] = all("--timeout 10s", &["1:slowdown=10"]);
    assert!(run.shares()[0] < 0.02 && round_robin.shares()[0] > 0.09 && envoy.shares()[0] > 0.09);
    for flags in
        ["--latency 200ms", "--latency 1ms", "--spread 1.5", "--replicas 50", "--error-rate 0.05"]
    {
        let share = pool(&format!("--timeout 30s {flags}"), &["1:slowdown=10"]).shares()[0];
        assert!(share < 0.02, "{flags}: {share}");
    }
}

#[test]
fn one_that_hangs_gets_next_to_none_whatever_the_timeout() {
    for flags in ["", "--timeout 1h", "--timeout 30s --latency 200ms"] {
        let share = pool(&format!("--score 5..60 {flags}"), &["1:outage@5..60"]).shares()[0];
        assert!(share < 0.005, "{flags}: {share}");
    }
}

#[test]
fn when_all_fail_alike_none_is_ejected_and_calls_are_admitted() {
    pool("--error-rate 0.6", &[]).assert_even_within(0.5);
    for flags in [
        "--error-rate 0.6",
        "--error-rate 0.3 --endpoints 2",
        "--error-rate 0.9",
        "--trouble errors=0.6@20..40",
        "--trouble errors=0.6@20..40 --endpoints 3",
        "--trouble losses=0.3@10..40",
    ] {
        let run = pool(flags, &[]);
        assert!(run.get("rejected") < 0.03, "{flags}");
        assert_eq!(run.ejections(), [], "{flags}");
    }
}

#[test]
fn the_one_of_two_that_lives_takes_everything() {
    for trouble in ["1:refusals", "1:outage"] {
        let run = pool("--endpoints 2", &[trouble]);
        assert!(run.shares()[1] > 0.998 && run.get("rejected") == 0.0, "{:?}", run.shares());
    }
}

#[test]
fn when_all_are_dead_calls_are_rejected_and_none_is_ejected() {
    for trouble in ["refusals", "outage"] {
        let run = pool(&format!("--trouble {trouble}@10..40 --score 15..40"), &[]);
        assert!(run.get("rejected") > 0.98, "{trouble}");
        assert_eq!(run.ejections(), []);
        assert!(run.seconds()[55].iter().all(|share| *share > 0.5));
    }
}

#[test]
fn one_that_heals_or_is_added_gets_its_share_within_thirty_seconds() {
    for (trouble, end) in [
        ("outage", 8),
        ("outage", 33),
        ("refusals", 41),
        ("errors=0.5", 27),
        ("absent", 20),
        ("refusals", 600),
    ] {
        let run = pool(&format!("--seconds {}", end + 30), &[&format!("1:{trouble}@5..{end}")]);
        run.assert_first_gets_its_share_gradually(end);
    }
}

#[test]
fn one_that_was_slow_gets_its_share_back() {
    for slowdown in [3, 10, 100] {
        let run = pool("--timeout 60s --score 55..60", &[&format!("1:slowdown={slowdown}@5..30")]);
        assert!(run.shares()[0] > 0.08, "{slowdown}: {:?}", run.shares());
    }
}

#[test]
fn thin_traffic_ejects_nobody() {
    for flags in ["", "--error-rate 0.05", "--error-rate 0.3 --endpoints 3"] {
        pool(&format!("--arrivals 1 --seconds 10000 {flags}"), &[]).assert_even_within(0.25);
    }
}

#[test]
fn many_clients_make_no_herd() {
    for flags in ["", "--error-rate 0.05", "--workers 2"] {
        let run = pool(&format!("--replicas 50 {flags}"), &[]);
        run.assert_even_within(0.2);
        assert!(run.seconds().iter().flatten().all(|share| *share < 1.7), "{flags}");
    }
}

#[test]
fn trouble_for_an_endpoint_that_is_not_there_is_refused() {
    for (flags, why) in [
        ("--endpoint-trouble 11:outage", "no endpoint 11"),
        ("--endpoint-trouble 0:outage", "counted from 1"),
        ("--endpoint-trouble 1:surge=2", "use --trouble"),
        ("--endpoint-trouble 1-10:absent@5..6", "every endpoint is absent"),
    ] {
        let output = lab(&format!("{TEN} {flags}")).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(why),
            "{flags}"
        );
    }
}
