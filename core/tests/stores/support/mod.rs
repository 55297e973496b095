//! Stores to talk to, and ways to wait for them.

mod middlebox;
#[cfg(feature = "dynamodb")]
pub mod mock;
#[cfg(feature = "valkey")]
pub mod server;

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

pub use middlebox::{Middlebox, Traffic};
use tripword::Breaker;
use tripword::fleet::{self, Connection, Found, StoreError, Stored, Write};

pub const NAME: &str = "supplier";
pub const SECOND: Duration = Duration::from_secs(1);
/// Longer than anything should take, on any machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/with-servers"))
}

/// The URL in the variable `name`, with a prefix that no other test has.
pub fn shared(name: &str) -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let (url, number) = (variable(name), TAKEN.fetch_add(1, Ordering::Relaxed));
    let run = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let join = if url.contains('?') { '&' } else { '?' };
    format!("{url}{join}prefix={run}-{}-{number}:", std::process::id())
}

pub fn connect(url: &str) -> Box<dyn Connection> {
    fleet::open(url).unwrap().connect().unwrap()
}

pub fn replica(url: &str, name: &str) -> Breaker {
    Breaker::builder(name).fleet(url).store_timeout(PATIENCE).build().unwrap()
}

pub fn write(name: &str, expected: Option<u64>, version: u64) -> Write<'_> {
    Write::new(name, expected, version, format!("{name} {version}"))
}

/// What a read finds after [`write`].
pub fn written(name: &str, version: u64) -> Found {
    Ok(Some(Stored::new(version, format!("{name} {version}"))))
}

pub fn read(store: &mut dyn Connection, name: &str) -> Found {
    store.read(&[name], PATIENCE)?.records.remove(0)
}

/// Writes a new record through `url`, and reads it back.
#[track_caller]
pub fn assert_works(url: &str) {
    let (mut store, name) = (connect(url), fastrand::u64(..).to_string());
    assert_eq!(store.write(&[write(&name, None, 1)], PATIENCE), [Ok(true)]);
    assert_eq!(read(&mut *store, &name), written(&name, 1));
}

#[track_caller]
pub fn failure(url: &str) -> StoreError {
    fleet::open(url).unwrap().connect().and_then(|mut store| read(&mut *store, NAME)).unwrap_err()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs one ignored test of this program in a process of its own, which must succeed. An empty
/// value unsets its variable.
pub fn in_child(test: &str, environment: &[(&str, &str)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--ignored", "--nocapture"]);
    for (key, value) in environment {
        if value.is_empty() {
            command.env_remove(key)
        } else {
            command.env(key, value)
        };
    }
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{output:?}");
    assert!(output.status.success(), "{output:?}");
}

/// With `SAYS`, the store at `STORE` must fail with those words. Without, it must work.
#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child() {
    assert_eq!(variable("AWS_EC2_METADATA_DISABLED"), "true");
    let Ok(words) = std::env::var("SAYS") else { return assert_works(&variable("STORE")) };
    let error = failure(&variable("STORE")).to_string();
    assert!(error.contains(&words) && !error.contains("hunter2"), "{error}");
}
