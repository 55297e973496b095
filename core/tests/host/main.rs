//! Host scope, with real processes.
#![cfg(all(feature = "host", any(target_os = "linux", target_os = "macos")))]

mod churn;
mod files;
mod fork;
#[cfg(target_os = "linux")]
mod interrupted;
mod limits;
#[cfg(target_os = "linux")]
mod machine;
mod permissions;
#[path = "../common/process.rs"]
mod process;
mod sharing;
mod totals;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tripword::{Breaker, ManualClock, Policy, PolicyBuilder, Reason};

const COOL_DOWN: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(30);
const MILLISECOND: Duration = Duration::from_millis(1);
const STAMP_AT: u64 = 16;

fn policy() -> PolicyBuilder {
    Policy::builder().consecutive_failures(3).cool_down(COOL_DOWN).probes(1).probe_lease(LEASE)
}

fn try_join(store: &Path, name: &str) -> Result<Breaker, String> {
    let builder = Breaker::builder(name).policy(policy().build().unwrap()).host(store);
    builder.build().map_err(|error| error.to_string())
}

/// A breaker on the system's clock.
fn join(store: &Path, name: &str) -> Breaker {
    try_join(store, name).unwrap()
}

fn join_with(store: &Path, policy: PolicyBuilder, clock: &ManualClock) -> Breaker {
    let builder = Breaker::builder("supplier").policy(policy.build().unwrap());
    builder.clock(clock.clone()).host(store).build().unwrap()
}

/// The breaker "supplier", in a process for which `elapsed` has passed.
fn join_at(store: &Path, elapsed: Duration) -> Breaker {
    let clock = ManualClock::new();
    clock.advance(elapsed);
    join_with(store, policy(), &clock)
}

fn fail(breaker: &Breaker, times: u32) {
    for _ in 0..times {
        breaker.try_acquire().unwrap().failure();
    }
}

fn refusal(breaker: &Breaker) -> Reason {
    breaker.try_acquire().expect_err("the call was admitted").reason()
}

fn file_of(store: &Path, name: &str) -> PathBuf {
    let digest: String = Sha256::digest(name)[..16].iter().map(|b| format!("{b:02x}")).collect();
    store.join(digest + ".circuit")
}

fn poke(store: &Path, name: &str, at: u64, value: u64) {
    let file = fs::File::options().write(true).open(file_of(store, name)).unwrap();
    file.write_all_at(&value.to_ne_bytes(), at).unwrap();
}

/// Every file and directory below `directory`.
fn tree(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        found.push(entry.path());
        if entry.file_type().unwrap().is_dir() {
            found.extend(tree(&entry.path()));
        }
    }
    found.sort();
    found
}

/// Makes and drops a breaker for each number.
fn churn(store: &Path, prefix: &str, numbers: std::ops::Range<u32>) {
    for number in numbers {
        join(store, &format!("{prefix}-{number}"));
    }
}
