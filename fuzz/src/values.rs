//! What users type: settings by key, config files, and `Retry-After` headers.
//!
//! The first byte says which it is. `^` stands for a value that is a URL with a password. No scope
//! is ever opened.

use std::time::{Duration, SystemTime};

use tripword::{
    Attempt, Breaker, Config, Limits, LimitsBuilder, MAX_DURATION, ManualClock, Outcome, Policy,
    Priority, Resource, SettingError, SettingErrorKind, Settings, Value,
};

use crate::{SECRET, check_message};

pub fn check(input: &[u8]) -> bool {
    match input {
        _ if crate::spells_secret(input) => false,
        [b'#', ..] => config(input),
        [b'R', header @ ..] => retry_after(&String::from_utf8_lossy(header)),
        _ => settings(&String::from_utf8_lossy(input)),
    }
}

fn url() -> String {
    format!("redis://user:{SECRET}@127.0.0.1")
}

/// A line is a key, a space, a letter for the type, and the value.
fn entry(line: &str) -> Option<(&str, Value)> {
    let (key, typed) = line.split_once(' ')?;
    let (kind, text) = typed.split_at_checked(1)?;
    let value = match kind {
        "o" => Value::Off,
        "b" => Value::Bool(text.is_empty()),
        "i" => Value::Integer(text.parse().ok()?),
        "f" => Value::Float(text.parse().ok()?),
        "n" => Value::Duration(Duration::from_nanos(text.parse().ok()?)),
        "s" => Value::Duration(Duration::from_secs(text.parse().ok()?)),
        "t" => Value::Text(text.replace('^', &url())),
        _ => Value::Untyped(text.replace('^', &url())),
    };
    Some((key, value))
}

fn settings(lines: &str) -> bool {
    let (mut settings, mut policy) = (Settings::new(), Policy::builder());
    let (mut limits, mut is_accepted) = (Limits::builder(), true);
    for (key, value) in lines.lines().filter_map(entry) {
        let results = [
            settings.set(key, value.clone()),
            policy.set(key, value.clone()),
            limits.set(Priority::Default, key, value.clone()),
            limits.set(Priority::High, key, value),
        ];
        is_accepted &= results.iter().any(Result::is_ok);
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            check_error(error);
            let is_named = error.key() == key && error.to_string().contains(key);
            assert!(is_named || error.kind() == SettingErrorKind::UnknownKey, "{error}");
        }
    }
    let shown = format!("{settings:?} {limits:?} {:?}", settings.to_update());
    assert!(!shown.contains(SECRET), "{shown}");
    use_limits(limits);
    policy.build().inspect(use_policy).inspect_err(check_error).is_ok() && is_accepted
}

fn check_error(error: &SettingError) {
    check_message(&error.to_string());
    assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
}

fn config(input: &[u8]) -> bool {
    // With its `=` and its line's end, the URL can be no key and no name.
    let value = format!("=\"{}\"\n", url());
    let bytes = Vec::from_iter(input.split(|&byte| byte == b'^')).join(value.as_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        Config::read(&file)
    };
    let result = read(&bytes);
    let shown = format!("{result:?}");
    // A string may spell the password out in escapes, and a name is shown as it is.
    assert!(!shown.contains(&url()), "{shown}");
    let config = match result {
        Ok(config) => config,
        Err(error) => {
            check_message(&error.to_string());
            let lines = bytes.split(|&byte| byte == b'\n').count();
            assert!(error.line().is_some_and(|line| (1..=lines).contains(&line)), "{error}");
            return false;
        }
    };
    let policies = |config: &Config| {
        let all = config.overrides().chain([("", config.defaults())]);
        Vec::from_iter(all.map(|(name, it)| (name.to_owned(), it.policy().clone(), it.scope())))
    };
    // Within a string of several lines, a line's end is data.
    let text = str::from_utf8(&bytes).unwrap();
    if !text.contains("'''") && !text.contains("\"\"\"") {
        let windows = format!("\u{feff}{}\r\n", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        assert_eq!(policies(&read(windows.as_bytes()).unwrap()), policies(&config));
    }
    policies(&config).iter().take(3).for_each(|(_, policy, _)| use_policy(policy));
    config.limits().take(3).for_each(|(_, limits)| use_limits(limits.clone()));
    true
}

fn breaker(policy: Policy, clock: &ManualClock) -> Breaker {
    Breaker::builder("fuzz").policy(policy).clock(clock.clone()).build().unwrap()
}

/// Whatever is accepted reads back from its own text, and runs a breaker.
fn use_policy(policy: &Policy) {
    let mut copy = Policy::builder();
    for (key, value) in policy.entries() {
        copy.set(key, value.to_string().as_str()).unwrap();
        if let Value::Duration(duration) = value {
            assert!((Duration::from_millis(1)..=MAX_DURATION).contains(&duration), "{key}");
        }
    }
    // A default `min_calls`, once written out, can exceed a small window.
    if policy.failure_rate().is_none() {
        copy = copy.min_calls(None);
    }
    let entries = |it: &Policy| Vec::from_iter(it.entries().filter(|(key, _)| *key != "min_calls"));
    assert_eq!(entries(&copy.build().unwrap()), entries(policy));

    let clock = ManualClock::new();
    let breaker = breaker(policy.clone(), &clock);
    let outcomes = [Outcome::Success, Outcome::Abandoned, Outcome::RetryAfter(Duration::MAX)];
    for outcome in outcomes.into_iter().flat_map(|outcome| [outcome; 7]) {
        breaker.try_acquire().expect("no cool-down is over 24 h").record(outcome);
        clock.advance(MAX_DURATION);
    }
}

/// Whatever is accepted reads back from its own text, and is a ceiling.
fn use_limits(limits: LimitsBuilder) {
    let limits = limits.unshared().build().unwrap();
    for &priority in Priority::ALL {
        let mut copy = Limits::builder();
        for (key, value) in limits.entries(priority) {
            copy.set(priority, key, value.to_string().as_str()).unwrap();
        }
        let entries = |limits: &Limits| Vec::from_iter(limits.entries(priority));
        assert_eq!(entries(&copy.build().unwrap()), entries(&limits));

        let take = |retry| {
            limits.try_acquire(Resource::Request, Attempt::new().priority(priority).retry(retry))
        };
        let held = Vec::from_iter([true, false, false, false].into_iter().flat_map(take));
        let usage = limits.usage(Resource::Request, priority);
        assert_eq!(usage.in_use, held.len() as u64);
        assert!(usage.limit.is_none_or(|limit| (limit.min(3)..=limit).contains(&usage.in_use)));
    }
}

/// A header is ignored or obeyed, within the policy's bounds.
fn retry_after(header: &str) -> bool {
    let parse =
        |header: &str, now| tripword::parse_retry_after(header, SystemTime::UNIX_EPOCH + now);
    let wait = parse(header, Duration::ZERO);
    assert_eq!(parse(&format!(" {header}\r\n"), Duration::ZERO), wait);
    let later = parse(header, MAX_DURATION);
    assert!(later == wait || later == wait.map(|wait| wait.saturating_sub(MAX_DURATION)));

    let policy = Policy::builder().consecutive_failures(1).build().unwrap();
    let breaker = breaker(policy.clone(), &ManualClock::new());
    breaker.try_acquire().unwrap().record(Outcome::Failure.with_retry_after(wait));
    let expected = wait.unwrap_or_default().clamp(policy.cool_down(), policy.max_retry_after());
    let cool_down = breaker.snapshot().time_left.unwrap();
    assert!((expected..=policy.max_retry_after()).contains(&cool_down), "{cool_down:?}");
    wait.is_some()
}
