//! The command on host circuits and config files.
#![cfg(any(target_os = "linux", target_os = "macos"))]

mod command;

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use command::{Run, tripword};
use serde_json::json;
use tempfile::{TempDir, tempdir};
use tripword::{Breaker, Policy, Reason, State};

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn breaker_with(&self, name: &str, failures: u32, cool_down: Duration) -> Breaker {
        let policy = Policy::builder().consecutive_failures(3).cool_down(cool_down);
        let policy = policy.probe_lease(Duration::from_secs(3600)).build().unwrap();
        let breaker = Breaker::builder(name).policy(policy).host(&self.0).build().unwrap();
        (0..failures).for_each(|_| breaker.try_acquire().unwrap().failure());
        breaker
    }

    fn breaker(&self, name: &str, failures: u32) -> Breaker {
        self.breaker_with(name, failures, Duration::from_secs(3600))
    }

    fn run(&self, args: &[&str]) -> Command {
        let mut command = tripword(args);
        command.arg("--store").arg(self.0.path());
        command
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.extension().is_some_and(|it| it == "circuit")).collect()
    }
}

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn status_shows_state_time_left_streak_probes_and_failed_rounds() {
    let host = Host::new();
    host.breaker("closed", 2);
    host.breaker("open", 3);
    let probing = host.breaker_with("probing", 3, Duration::from_millis(1));
    let probe = || std::iter::repeat_with(|| probing.try_acquire()).flatten().next().unwrap();
    probe().failure();
    probe().success();
    let _in_flight = probe();

    let listed = host.run(&["status"]).json();
    assert_eq!(listed[0]["consecutive_failures"], 2);
    assert!((1800.0..=3600.0).contains(&listed[1]["time_left"].as_f64().unwrap()));
    let expected = json!({
        "name": "probing", "state": "half_open", "time_left": null, "consecutive_failures": 0,
        "probes_in_flight": 1, "probes_succeeded": 1, "failed_rounds": 1,
        "tripped_by": null, "isolated": [],
        "calls": {
            "admitted": 6, "rejected": probing.snapshot().rejected, "successes": 1, "failures": 4,
            "ignored": 0, "abandoned": 0, "in_flight": 1,
        },
    });
    assert_eq!(listed[2], expected);
    assert_eq!(host.run(&["status", "probing"]).json(), expected);

    let table: Vec<_> = host.run(&["status"]).text().lines().map(words).collect();
    assert_eq!(
        table[0],
        "NAME STATE TIME LEFT STREAK PROBES FAILED ROUNDS ADMITTED FAILURES REJECTED IN FLIGHT"
    );
    assert_eq!(table[1], "closed closed - 2 - 0 2 2 0 0");
    assert!(table[2].starts_with("open open ") && !table[2].starts_with("open open -"));
    assert!(table[3].starts_with("probing half_open - 0 1 in flight, 1 succeeded 1 6 4 "));
}

#[test]
fn orders_reach_a_running_breaker_and_outlast_it() {
    let host = Host::new();
    let breaker = host.breaker("supplier", 2);
    assert!(host.run(&["force-open", "supplier"]).text().contains("forced_open"));
    assert_eq!(breaker.try_acquire().unwrap_err().reason(), Reason::ForcedOpen);
    drop(breaker);
    assert_eq!(host.breaker("supplier", 0).state(), State::ForcedOpen);
    assert_eq!(host.run(&["force-closed", "supplier"]).json()["state"], "forced_closed");
    assert_eq!(host.breaker("supplier", 10).state(), State::ForcedClosed);
    assert_eq!(host.run(&["reset", "supplier"]).json()["state"], "closed");
    assert_eq!(host.breaker("supplier", 2).state(), State::Closed);
}

#[test]
fn a_mistyped_name_suggests_the_nearest_and_creates_nothing() {
    let host = Host::new();
    let breakers = ["supplier", "billing"].map(|name| host.breaker(name, 0));
    for command in ["status", "force-open", "force-closed", "reset"] {
        let error = host.run(&[command, "suplier"]).error(1);
        assert!(error.contains(r#""suplier""#) && error.contains(r#"did you mean "supplier"?"#));
        assert!(host.run(&[command, "zzz"]).error(1).contains("tripword status"));
    }
    assert_eq!(host.files().len(), 2);
    assert!(breakers.iter().all(|breaker| breaker.state() == State::Closed));
}

#[test]
fn a_circuit_can_be_paused_before_any_process_has_made_it() {
    let host = Host::new();
    assert_eq!(host.run(&["init"]).json(), json!({"created": false}));
    host.run(&["force-open", "supplier", "--create"]).text();
    assert_eq!(host.breaker("supplier", 0).state(), State::ForcedOpen);
}

#[test]
fn a_mistyped_directory_is_an_error_and_is_not_created() {
    let missing = Host::new().0.path().join("missing");
    for args in [&["status"][..], &["reset", "supplier"]] {
        assert!(tripword(args).arg("--store").arg(&missing).error(1).contains("missing"));
    }
    assert!(!missing.exists());
}

#[test]
fn the_store_can_come_from_the_environment_and_may_be_empty() {
    let host = Host::new();
    assert_eq!(tripword(&["status"]).env("TRIPWORD_STORE", host.0.path()).json(), json!([]));
}

#[test]
fn a_damaged_file_is_named_and_hides_no_other_circuit() {
    let host = Host::new();
    host.breaker("damaged", 0);
    let file = host.files().remove(0);
    fs::write(&file, "").unwrap();
    host.breaker("supplier", 0);
    assert!(host.run(&["status"]).error(1).contains(file.to_str().unwrap()));
    let listed = host.run(&["status"]).output().unwrap().stdout;
    assert!(String::from_utf8(listed).unwrap().contains("supplier"));
}

#[test]
fn names_stay_harmless_text() {
    let host = Host::new();
    let name = "a\x1b[2J\nb\r\t\u{9b}\u{202e}\u{2028}";
    host.breaker(name, 0);
    host.breaker("पूर्ति \"é\" 供应", 0);
    let shown = r"a\u{1b}[2J\nb\r\t\u{9b}\u{202e}\u{2028}";
    let table = host.run(&["status"]).text();
    assert!(table.contains(shown) && table.contains("पूर्ति \"é\" 供应"), "{table}");
    assert_eq!(table.lines().count(), 3);
    assert!(host.run(&["status", name]).watch().line().contains(shown));
    assert!(host.run(&["reset", &format!("{name}x")]).error(1).contains(shown));
    assert_eq!(host.run(&["status", name]).json()["name"], name);
}

#[test]
fn watch_prints_each_change_and_nothing_for_time_passing() {
    let host = Host::new();
    let breaker = host.breaker("supplier", 2);
    let watch = host.run(&["status", "--json"]).watch();
    let next = || {
        let change = watch.change();
        assert!(change["at"].as_str().unwrap().ends_with('Z'));
        json!([change["name"], change["state"]])
    };
    assert_eq!(next(), json!(["supplier", "closed"]));
    let file = host.files().remove(0);
    breaker.try_acquire().unwrap().failure();
    assert_eq!(next(), json!(["supplier", "open"]));
    host.breaker("billing", 0);
    assert_eq!(next(), json!(["billing", "closed"]));
    drop(breaker);
    fs::remove_file(file).unwrap();
    assert_eq!(next(), json!(["supplier", "removed"]));
}

#[test]
fn watch_reports_a_failing_store_once_and_carries_on() {
    let host = Host::new();
    let breaker = host.breaker("supplier", 1);
    let watch = host.run(&["status", "supplier"]).watch();
    assert!(watch.line().ends_with("supplier  closed  streak 1"));
    let aside = host.0.path().with_extension("aside");
    fs::rename(&host.0, &aside).unwrap();
    assert!(watch.line().starts_with("tripword: host store"));
    breaker.force_open().unwrap();
    fs::rename(&aside, &host.0).unwrap();
    assert!(watch.line().ends_with("supplier  forced_open"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let host = Host::new();
    host.breaker("supplier", 0);
    for mut command in
        [host.run(&["status"]), host.run(&["status", "--watch"]), tripword(&["--help"])]
    {
        // A socket, since a pipe's reader could live on in another test's child, before its exec.
        let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
        writer.shutdown(std::net::Shutdown::Write).unwrap();
        command.stdout(std::os::fd::OwnedFd::from(writer)).text();
        drop(reader);
    }
}

#[test]
fn watch_ends_when_its_reader_leaves_though_nothing_changes() {
    let host = Host::new();
    host.breaker("supplier", 0);
    let mut watch = host.run(&["status", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    watch.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert!(watch.wait().unwrap().success());
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(Host::new().run(&["status"]).stdout(full).error(1).contains("No space"));
}

#[test]
fn wrong_arguments_give_one_line_and_status_2() {
    assert!(tripword(&["status"]).error(2).contains("--store"));
    assert!(tripword(&["statsu"]).error(2).contains("'status'"));
    let never = ["status", "--watch", "--interval", "0s"];
    assert!(Host::new().run(&never).error(2).contains("1ms to 24h"));
    assert!(tripword(&["--help"]).text().contains("force-open"));
    assert_eq!(
        tripword(&["--version"]).text(),
        format!("tripword {}\n", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn a_password_in_a_misplaced_url_is_not_repeated() {
    let (host, url) = (Host::new(), "redis://user:hun\"ter2@127.0.0.1:1");
    for error in [
        host.run(&["status", url]).error(1),
        host.run(&["reset", "supplier", url]).error(2),
        tripword(&["check", url]).error(1),
        tripword(&["status", "--help"]).env("TRIPWORD_STORE", url).text(),
    ] {
        assert!(!error.contains("ter2"), "{error}");
    }
}

fn check(directory: &TempDir, contents: &str) -> Command {
    fs::write(directory.path().join("tripword.toml"), contents).unwrap();
    let mut command = tripword(&["check", "tripword.toml"]);
    command.current_dir(directory);
    command
}

const CONFIG: &str = r#"
[defaults]
cool_down = "10s"

[breakers."sup\u001bplier"]
probes = 3
scope = "host"
store = "circuits"
limits = "pool"

[limits.pool]
max_requests = 100
high = { max_requests = 20 }
"#;

#[test]
fn check_prints_effective_values_with_their_sources_and_opens_no_store() {
    let directory = tempdir().unwrap();
    let report = check(&directory, CONFIG).json();
    let breaker = &report["breakers"]["sup\x1bplier"];
    assert_eq!(breaker["policy"]["probes"], json!({"value": 3, "source": "override"}));
    assert_eq!(breaker["policy"]["cool_down"], json!({"value": 10.0, "source": "defaults"}));
    assert_eq!(breaker["policy"]["slow_call"], json!({"value": null, "source": "built_in"}));
    assert_eq!([&breaker["scope"], &breaker["limits"]], ["host", "pool"]);
    assert_eq!(report["defaults"]["policy"]["probes"]["value"], 1);
    assert_eq!(report["limits"]["pool"]["high"]["max_requests"], 20);

    let saved_on_windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    let lines: Vec<_> = check(&directory, &saved_on_windows).text().lines().map(words).collect();
    for line in [
        r#"[breakers."sup\u{1b}plier"] host scope, limits "pool""#,
        "probes 3 override",
        "cool_down 10s defaults",
        "max_requests 100 20",
    ] {
        assert!(lines.iter().any(|printed| printed == line), "{line} is not in {lines:#?}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn check_names_the_line_and_the_cause_of_a_mistake() {
    let directory = tempdir().unwrap();
    for (mistake, cause) in [
        ("cooldown = \"5s\"", "did you mean \"cool_down\""),
        ("probes = 0", "probes = 0"),
        ("probes = = 1", ""),
    ] {
        let error = check(&directory, &format!("[defaults]\n{mistake}\n")).error(1);
        assert!(error.contains("tripword.toml:2: ") && error.contains(cause), "{error}");
    }
    assert!(tripword(&["check", "absent.toml"]).error(1).contains("absent.toml"));
}
