//! Config files, and their reload.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tripword::PolicySource::{BuiltIn, Defaults, Override};
use tripword::{Config, ManualClock, Priority, Registry, Resource, State, WindowSize};

const SAMPLE: &str = include_str!("samples/config-v1.toml");

fn file(content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("tripword.toml");
    fs::write(&path, content).unwrap();
    (directory, path)
}

#[test]
fn the_version_1_sample_reads_alike_however_it_was_saved() {
    let from_windows = format!("\u{feff}\r\n{}", SAMPLE.replace('\n', "\r\n"));
    for text in [SAMPLE, &from_windows, SAMPLE.trim_start_matches("version = 1").trim()] {
        let (_directory, path) = file(text);
        let hosts = Registry::from_file(&path).unwrap();
        let search = hosts.get("søk.example").unwrap();
        let policy = search.policy();
        assert_eq!((policy.consecutive_failures(), policy.failure_rate()), (Some(3), Some(0.5)));
        assert_eq!((policy.window(), search.policy_source()), (WindowSize::Calls(1000), Override));
        let limit = |priority| search.limits().unwrap().usage(Resource::Request, priority).limit;
        assert_eq!((limit(Priority::Default), limit(Priority::High)), (Some(2), Some(1)));
        assert!(matches!(&hosts.breaker_limits()[..], [only] if only.name() == "search"));
        assert_eq!(hosts.get("payments").unwrap().policy().cool_down(), Duration::from_secs(60));
        assert_eq!(hosts.get("other").unwrap().policy_source(), Defaults);
    }
}

#[test]
fn each_key_knows_where_it_came_from() {
    let (_directory, path) = file(SAMPLE);
    let config = Config::read(&path).unwrap();
    let sources = ["dry_run", "consecutive_failures", "probes"]
        .map(|key| config.breaker("payments").source_of(key));
    assert_eq!(sources, [Override, Defaults, BuiltIn]);
    fs::write(&path, "").unwrap();
    assert_eq!(Config::read(&path).unwrap().breaker("any").source(), BuiltIn);
}

#[test]
fn a_reload_changes_live_breakers_and_limits_and_keeps_their_state() {
    let (_directory, path) = file(SAMPLE);
    let hosts = Registry::builder().file(&path).clock(ManualClock::new()).build().unwrap();
    let (search, other) = (hosts.get("søk.example").unwrap(), hosts.get("other").unwrap());
    let _in_flight = search.try_acquire().unwrap();
    other.try_acquire().unwrap().failure();
    let changed = SAMPLE.replace("max_requests = 2", "max_requests = 9");
    fs::write(&path, changed + "[breakers.other]\nconsecutive_failures = 2").unwrap();
    hosts.reload().unwrap();
    other.try_acquire().unwrap().failure();
    assert_eq!((other.state(), other.policy_source()), (State::Open, Override));
    assert_eq!(
        hosts.limits("search").unwrap().usage(Resource::Request, Priority::Default).remaining,
        Some(8)
    );

    fs::write(&path, SAMPLE).unwrap();
    hosts.reload().unwrap();
    assert_eq!((other.state(), other.policy_source()), (State::Open, Defaults));
}

#[test]
fn a_reload_that_is_refused_changes_nothing() {
    let (_directory, path) = file(SAMPLE);
    let hosts = Registry::from_file(&path).unwrap();
    let search = hosts.get("søk.example").unwrap();
    let policy = search.policy();
    let changed = SAMPLE.replace("10s", "20s");
    for (text, words) in [
        (changed.replace("dry_run", "dryrun"), r#"tripword.toml:14: unknown key "dryrun""#),
        (changed.replace(r#"limits = "search""#, ""), "only at a restart"),
        (String::new(), "tripword.toml: the file is empty"),
        ("\u{feff}\r\n# Policies\r\n".into(), "tripword.toml: the file is empty"),
    ] {
        fs::write(&path, text).unwrap();
        let error = hosts.reload().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    fs::remove_file(&path).unwrap();
    assert!(hosts.reload().unwrap_err().to_string().contains("tripword.toml"));
    assert_eq!(search.policy(), policy);
    assert_eq!(hosts.get("new").unwrap().policy().cool_down(), Duration::from_secs(10));
}

#[test]
fn a_file_that_was_always_empty_or_says_only_its_version_reloads() {
    let (_directory, path) = file("");
    let hosts = Registry::from_file(&path).unwrap();
    for (text, source) in [("", BuiltIn), (SAMPLE, Defaults), ("version = 1", BuiltIn)] {
        fs::write(&path, text).unwrap();
        hosts.reload().unwrap();
        assert_eq!(hosts.get("any").unwrap().policy_source(), source);
    }
}

/// Keeps each thread's lines apart.
struct Journal;

thread_local!(static LOGGED: RefCell<Vec<String>> = RefCell::default());

impl log::Log for Journal {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        LOGGED.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

#[test]
fn a_reload_logs_what_it_changed_and_no_secret() {
    log::set_logger(&Journal).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let first = "defaults = { stall_after = '1s' }
        breakers.a = { close_after = 1 }
        breakers.b = { scope = 'fleet', store = 'valkey://:hunter2@127.0.0.1' }
        limits = { pool.max_requests = 2, old = {} }";
    let (_directory, path) = file(first);
    let hosts = Registry::from_file(&path).unwrap();
    let reload = |text: &str| {
        fs::write(&path, text).unwrap();
        hosts.reload().unwrap();
        let start = format!("reloaded {path:?}: ");
        LOGGED.take().iter().map(|line| line.replace(&start, "")).collect::<Vec<_>>()
    };
    let live = hosts.get("live\n").unwrap();
    assert_eq!(reload(first), [""; 0]);

    live.update(tripword::Policy::builder().dry_run(true)).unwrap();
    let second = "defaults = { stall_after = '2s' }
        breakers.a = { close_after = 3, limits = 'pool' }
        breakers.b = { scope = 'fleet', store = 'valkey://:hunter3@127.0.0.1' }
        limits = { pool.high.max_requests = 4, new = {} }";
    let changes = [
        "defaults: stall_after 1s -> 2s",
        r#"breaker "a": close_after 1 -> 3, limits off -> "pool""#,
        r#"breaker "b": the store's settings"#,
        r#"breaker "live\n": stall_after 1s -> 2s, dry_run true -> false"#,
        r#"limits "new": added"#,
        r#"limits "pool": max_requests 2 -> off, high.max_requests off -> 4"#,
        r#"limits "old": removed"#,
    ];
    assert_eq!(reload(second), changes);
}

#[test]
fn an_error_gives_file_line_key_and_cause() {
    let long_name = format!("\n[breakers.{}]", "x".repeat(1025));
    let cases = [
        ("[defaults]\r\n\r\ncooldown = '5s'", 3, Some("cooldown"), r#"did you mean "cool_down"?"#),
        ("\u{feff}[default]", 1, Some("default"), r#"did you mean "defaults"?"#),
        ("[defaults]\ncool_down = 5", 2, Some("cool_down"), r#""5s""#),
        ("[defaults]\nprobes = '5'", 2, Some("probes"), "a whole number"),
        ("[defaults]\nprobes = [1]", 2, Some("probes"), "array"),
        ("probes = 1", 1, Some("probes"), "belongs under [defaults]"),
        ("[breakers]\nprobes = 1", 2, Some("probes"), r#"belongs under [breakers."name"]"#),
        ("[breakers.a.example]\nprobes = 1", 1, Some("example"), "needs quotes"),
        (
            "[defaults]\nmin_calls = 20\n[breakers.a]\nwindow_calls = 5",
            3,
            Some("min_calls"),
            "never be met",
        ),
        ("[defaults]\nmax_requests = 1", 2, Some("max_requests"), r#"[limits."name"]"#),
        (
            "[limits.search]\n[defaults]\nlimits = 'serach'",
            3,
            Some("limits"),
            r#"such as "search""#,
        ),
        ("[limits.a]\nmax_request = 1", 2, Some("max_request"), r#""max_requests"?"#),
        ("[defaults]\nscope = 'host'", 1, Some("store"), "a directory"),
        ("newer = 1\nversion = 2", 2, Some("version"), "the only version"),
        ("[defaults]\nprobes = 1\nprobes = 2", 3, None, "duplicate"),
        ("[defaults]\nstore = redis://:hunter2@127.0.0.1", 2, None, ""),
        (&long_name, 2, Some("name"), "at most 1024"),
    ];
    for (text, line, key, words) in cases {
        let (_directory, path) = file(text);
        let error = Config::read(&path).unwrap_err();
        assert_eq!((error.file(), error.line(), error.key()), (&*path, Some(line), key), "{error}");
        assert!(
            error.to_string().contains(words) && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_file_that_is_too_large_or_not_utf8_is_refused() {
    let (_directory, path) = file(b"[defaults]\n# s\xf8k");
    assert!(Config::read(&path).unwrap_err().to_string().contains(":2: not UTF-8"));
    fs::File::create(&path).unwrap().set_len(1 << 32).unwrap();
    assert!(Config::read(&path).unwrap_err().to_string().contains("2 MiB"));
}

#[cfg(feature = "host")]
#[test]
fn a_host_directory_is_relative_to_the_file_and_a_breaker_can_opt_out() {
    let text = "[defaults]\nscope = 'host'\nstore = 'circuits'\n[breakers.own]\nscope = 'process'";
    let (directory, path) = file(text);
    let hosts = Registry::from_file(&path).unwrap();
    hosts.get("shared").unwrap().force_open().unwrap();
    let peer = tripword::Breaker::builder("shared").host(directory.path().join("circuits"));
    assert_eq!(peer.build().unwrap().state(), State::ForcedOpen);
    assert_eq!(hosts.get("own").unwrap().scope(), tripword::Scope::Process);
}
