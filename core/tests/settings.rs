//! The policy's keys, values and errors.

#[path = "common/rig.rs"]
mod rig;

use rig::*;
use tripword::SettingErrorKind::{BadValue, Conflict, UnknownKey, WrongType};
use tripword::{
    Breaker, BuildError, Policy, PolicySource, SettingError, Settings, Value, WindowSize,
};

fn policy(keys: &[(&str, &str)]) -> Result<Policy, SettingError> {
    let mut builder = Policy::builder();
    keys.iter().try_for_each(|(key, value)| builder.set(key, *value))?;
    builder.build()
}

#[test]
fn the_defaults_are_as_documented() {
    let shown = Policy::default()
        .entries()
        .map(|(key, value)| format!("{key}={value} "))
        .collect::<String>();
    assert_eq!(
        shown,
        "consecutive_failures=5 failure_count=off failure_rate=off min_calls=20 window=1m \
         window_calls=off slow_call=off call_timeout=off cool_down=50ms max_cool_down=2s jitter=0.0 \
         max_retry_after=10m probes=1 close_after=1 probe_lease=30s stall_after=3s dry_run=false \
         adaptive=true "
    );
}

#[test]
fn durations_read_in_each_spelling() {
    for (text, expected) in [
        ("250ms", 250),
        ("5s", 5000),
        ("1m", 60_000),
        ("PT5S", 5000),
        ("1.5s", 1500),
        ("24h", 86_400_000),
    ] {
        assert_eq!(policy(&[("cool_down", text)]).unwrap().cool_down(), ms(expected));
    }
}

#[test]
fn a_bad_value_names_the_key_the_value_and_what_is_allowed() {
    let cases = [
        (
            "consecutive_failures",
            Value::Integer(0),
            BadValue,
            "= 0 is not allowed: expected a whole number from 1 to 65535",
        ),
        ("consecutive_failures", Value::Integer(-1), BadValue, "= -1 "),
        ("consecutive_failures", Value::Text("5".into()), WrongType, r#"= "5" "#),
        ("consecutive_failures", Value::Bool(true), WrongType, "= true "),
        ("cool_down", Value::Float(f64::NAN), BadValue, "= NaN "),
        ("cool_down", "5".into(), BadValue, "from 1ms to 24h"),
        ("cool_down", "25h".into(), BadValue, "= 25h "),
        ("cool_down", "-1s".into(), BadValue, "= -1s "),
        ("failure_rate", Value::Integer(50), BadValue, "up to 1"),
        ("failure_rate", Value::Float(0.0), BadValue, "above 0"),
        ("probes", Value::Integer(32), BadValue, "1 to 31"),
        ("window_calls", Value::Integer(100_001), BadValue, "1 to 100000"),
        ("scope", "cluster".into(), BadValue, r#""process", "host" or "fleet""#),
        ("cooldown", "5s".into(), UnknownKey, r#"did you mean "cool_down"?"#),
    ];
    for (key, value, kind, words) in cases {
        let error = Settings::new().set(key, value).unwrap_err();
        assert_eq!((error.key(), error.kind()), (key, kind));
        assert!(error.to_string().contains(key) && error.to_string().contains(words), "{error}");
    }
    assert_eq!(Policy::builder().probes(0).build().unwrap_err().key(), "probes");
}

#[test]
fn keys_that_contradict_each_other_are_refused() {
    let cases: [(&[_], _); 5] = [
        (&[("consecutive_failures", "off")], "consecutive_failures"),
        (&[("min_calls", "11"), ("window_calls", "10")], "min_calls"),
        (&[("failure_count", "11"), ("window_calls", "10")], "failure_count"),
        (&[("window", "1s"), ("window_calls", "10")], "window"),
        (&[("call_timeout", "5s"), ("probe_lease", "1s")], "probe_lease"),
    ];
    for (keys, at_fault) in cases {
        let error = policy(keys).unwrap_err();
        assert_eq!((error.key(), error.kind()), (at_fault, Conflict));
    }
}

#[test]
fn an_update_derives_the_defaults_again() {
    let breaker = Breaker::new("supplier", Policy::default());
    assert_eq!(breaker.policy_source(), PolicySource::BuiltIn);
    breaker
        .update(Policy::builder().failure_count(9).window(secs(5)).probes(4).call_timeout(secs(90)))
        .unwrap();
    let policy = breaker.policy();
    assert_eq!(
        (policy.consecutive_failures(), policy.close_after(), policy.probe_lease()),
        (None, 4, secs(90))
    );
    breaker.update(Policy::builder().window_calls(50)).unwrap();
    assert_eq!(breaker.policy().window(), WindowSize::Calls(50));
    breaker.update(Policy::builder().failure_count(None).probes(None)).unwrap();
    assert_eq!((breaker.policy().consecutive_failures(), breaker.policy().probes()), (Some(5), 1));
    assert_eq!(breaker.policy_source(), PolicySource::Override);
}

#[test]
fn a_store_needs_its_scope_and_its_password_is_never_shown() {
    const URL: &str = "redis://:hunter2@127.0.0.1:1";
    for scope in ["process", "host"] {
        let mut settings = Settings::new();
        settings.set("scope", scope).unwrap();
        settings.set("store", URL).unwrap();
        let misplaced = settings.clone().set("scope", URL).unwrap_err();
        assert!(settings.to_update().is_err());
        let shown = format!("{settings:?} {misplaced:?}");
        let error = Breaker::builder("supplier").settings(settings).build().unwrap_err();
        assert!(matches!(&error, BuildError::Setting(error) if error.key() == "store"));
        assert!(!format!("{shown} {error:?}").contains("hunter2"));
    }
}

#[cfg(not(feature = "host"))]
#[test]
fn a_scope_that_the_build_lacks_is_an_error() {
    let error = Breaker::builder("supplier").host("circuits").build().unwrap_err();
    assert!(error.to_string().contains(r#"lacks scope = "host""#));
}
