//! Seeded fuzzing of what users type: values, config files and `Retry-After` headers.
//! `TRIPWORD_FUZZ_SCALE` multiplies the number of cases.

use std::fs;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tripword::{
    Breaker, Config, Limits, MAX_DURATION, ManualClock, Outcome, Policy, Priority, Settings, Value,
};

const SECRET: &str = "hunter2";

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "off", "true", "false", "0", "1", "2", "-1", "+5", "31", "32", "65535", "65536", "100000",
    "4294967296", "9223372036854775808", "0.5", "1e-320", "-0.0", "1e400", "nan", "inf", "0x10",
    "1_000", "1ms", "999us", "1.5ms", "250ms", "5s", "1m", "1h 30m", "24h", "1d", "5s ago", "PT5S",
    "PT24H0.001S", "-PT1S", "00:00:05", "99999999999999999999h", "process", "host", "fleet", "",
    "Thu, 01 Jan 1970 00:01:00 GMT", "Fri, 31 Dec 9999 23:59:59 -2359",
];

#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", "\t", "\n", "\r", "\0", "\u{feff}", "é", "٣", "🔌", "\"", "'", "\"\"\"", "\\", "\\u0000",
    "[", "]", "[[", "{", "}", "=", ".", ",", "#", "-", "9", "e", "s", "1979-05-27", "://",
];

const CONFIG: &str = r#"version = 1

[defaults]
consecutive_failures = 5
cool_down = "10s"
limits = "shared"

[breakers."a.example"]
failure_rate = 0.5
min_calls = 10
window_calls = 100

[breakers."café"]
scope = "host"
store = "circuits"
dry_run = true

[limits.shared]
max_requests = 100
high = { max_requests = 20, pending_timeout = "200ms" }
"#;

/// Runs `case` once for each seed. It says whether its input was accepted, and both must be common.
fn fuzz(cases: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    let scale = std::env::var("TRIPWORD_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let cases = cases * scale;
    let accepted = (0..cases).filter(|&seed| {
        let run = std::panic::AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)));
        std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed} failed"))
    });
    let percent = accepted.count() as u64 * 100 / cases;
    assert!((2..=98).contains(&percent), "{percent}% of the inputs were accepted");
}

fn pick<'a>(random: &mut Rng, from: &[&'a str]) -> &'a str {
    from[random.usize(..from.len())]
}

/// Makes up to `most` edits, which need not leave UTF-8.
fn mutate(random: &mut Rng, text: &str, most: usize) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(..=most) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..4));
        let new = match random.u8(..8) {
            0 => vec![random.u8(..)],
            1 => Vec::new(),
            2 => pick(random, PIECES).repeat(random.usize(..300)).into_bytes(),
            3 | 4 => pick(random, VALUES).into(),
            _ => pick(random, PIECES).into(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

fn text(random: &mut Rng) -> String {
    let start = pick(random, VALUES);
    String::from_utf8_lossy(&mutate(random, start, 1)).into_owned()
}

fn value(random: &mut Rng) -> Value {
    let bits = random.u64(..) >> random.u32(..64);
    match random.u8(..10) {
        0 => Value::Integer(bits.cast_signed()),
        1 => Value::Float(f64::from_bits(random.u64(..))),
        2 => Value::Float(text(random).parse().unwrap_or(f64::MIN_POSITIVE)),
        3 => Value::Duration(Duration::from_nanos(bits)),
        4 => Value::Duration(Duration::from_secs(bits)),
        5 => Value::Bool(random.bool()),
        6 => Value::Text(text(random)),
        _ => Value::Untyped(text(random)),
    }
}

/// Whatever is accepted must run a breaker, and read back from its own text.
fn exercise(policy: &Policy) {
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
    let without_min_calls = |policy: &Policy| {
        policy.entries().filter(|(key, _)| *key != "min_calls").collect::<Vec<_>>()
    };
    assert_eq!(without_min_calls(&copy.build().unwrap()), without_min_calls(policy));

    let clock = ManualClock::new();
    let breaker = Breaker::builder("fuzz").policy(policy.clone()).clock(clock.clone());
    let breaker = breaker.build().unwrap();
    let outcomes = [Outcome::Success, Outcome::Abandoned, Outcome::RetryAfter(Duration::MAX)];
    for outcome in outcomes.into_iter().flat_map(|outcome| [outcome; 7]) {
        breaker.try_acquire().expect("no cool-down is over 24 h").record(outcome);
        clock.advance(MAX_DURATION);
    }
}

#[test]
fn any_value_is_refused_by_name_or_gives_a_working_policy() {
    let keys: Vec<_> = Policy::keys().collect();
    fuzz(3_000, |random| {
        let mut builder = Policy::builder();
        for _ in 0..random.usize(..40) {
            let key = pick(random, &keys);
            if let Err(error) = builder.set(key, value(random)) {
                let message = error.to_string();
                assert!(error.key() == key && message.contains(key), "{message}");
                assert!(message.len() < 1_000 && !message.contains('\n'), "{message}");
            }
        }
        builder.build().as_ref().map(exercise).is_ok()
    });
}

#[test]
fn any_value_is_refused_by_name_or_gives_working_limits() {
    let keys: Vec<_> = Limits::keys().collect();
    fuzz(10_000, |random| {
        let (key, mut builder) = (pick(random, &keys), Limits::builder());
        let set = builder.set(Priority::Default, key, value(random));
        let breaker = Breaker::builder("fuzz").limits(builder.build().unwrap()).build().unwrap();
        drop(breaker.try_acquire_with(tripword::Attempt::new().retry(true)));
        set.inspect_err(|error| assert_eq!(error.key(), key)).is_ok()
    });
}

#[test]
fn a_password_is_never_shown_under_any_key() {
    let keys: Vec<_> = Settings::keys().chain(["store"]).collect();
    fuzz(5_000, |random| {
        let key = pick(random, &keys);
        let key = String::from_utf8_lossy(&mutate(random, key, 1)).into_owned();
        let url = format!("{}://user:{SECRET}@127.0.0.1{}", text(random), text(random));
        let mut settings = Settings::new();
        let result = settings.set(&key, url.as_str());
        let shown = format!("{result:?} {settings:?} {:?}", settings.to_update().err());
        assert!(!shown.contains(SECRET), "{shown}");
        result.is_ok()
    });
}

#[test]
fn any_config_is_refused_with_a_line_or_gives_working_policies() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("tripword.toml");
    let keys: Vec<_> = Settings::keys().chain(Limits::keys()).chain(["limits", "high"]).collect();
    fuzz(2_000, |random| {
        let mut lines: Vec<_> = CONFIG.lines().map(str::to_owned).collect();
        for _ in 0..random.usize(..3) {
            let (quote, key) = (pick(random, &["", "\""]), pick(random, &keys));
            let line = format!("{key} = {quote}{}{quote}", pick(random, VALUES));
            lines.insert(random.usize(..=lines.len()), line);
        }
        let bytes = mutate(random, &lines.join("\n"), 2);
        fs::write(&file, &bytes).unwrap();
        let config = Config::read(&file).inspect_err(|error| {
            let lines = bytes.split(|&byte| byte == b'\n').count();
            assert!(error.line().is_some_and(|line| (1..=lines).contains(&line)), "{error}");
        });
        let Ok(config) = config else { return false };
        let overrides = config.overrides().map(|(_, breaker)| breaker);
        overrides.chain([config.defaults()]).for_each(|breaker| exercise(breaker.policy()));
        true
    });
}

#[test]
fn any_retry_after_header_is_ignored_or_capped() {
    let policy = Policy::builder().consecutive_failures(1).build().unwrap();
    fuzz(10_000, |random| {
        let wait = tripword::parse_retry_after(&text(random), SystemTime::UNIX_EPOCH);
        let breaker = Breaker::builder("fuzz").policy(policy.clone()).clock(ManualClock::new());
        let breaker = breaker.build().unwrap();
        breaker.try_acquire().unwrap().record(Outcome::Failure.with_retry_after(wait));
        let cool_down = breaker.snapshot().time_left.unwrap();
        assert!((policy.cool_down()..=policy.max_retry_after()).contains(&cool_down));
        wait.is_some()
    });
}
