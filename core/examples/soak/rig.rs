//! What the parts share: a budget, a watch on the heap, and a registry with every kind of rule.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tripword::Registry;

use crate::heap::LIVE_BYTES;

/// How long something may take before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// How much a part is to do, and by when.
pub struct Budget {
    pub wanted: u64,
    done: AtomicU64,
    end: Instant,
}

impl Budget {
    pub fn new(wanted: u64, end: Instant) -> Self {
        Self { wanted, done: AtomicU64::new(0), end }
    }

    /// Whether to do `work` more. The first is always done.
    pub fn take(&self, work: u64) -> bool {
        let allowed = |done| done == 0 || (done < self.wanted && Instant::now() < self.end);
        self.done.fetch_update(Relaxed, Relaxed, |done| allowed(done).then(|| done + work)).is_ok()
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.done() < self.wanted { " (OUT OF TIME)" } else { "" };
        write!(f, "{} of {}{note}", self.done(), self.wanted)
    }
}

/// The heap's size between rounds of work, when no other thread runs.
#[derive(Default)]
pub struct Heap(Vec<isize>);

impl Heap {
    pub fn sample(&mut self) {
        // The samples themselves are no growth.
        let own = self.0.capacity() * size_of::<isize>();
        self.0.push(LIVE_BYTES.load(Relaxed) - own.cast_signed());
    }

    /// Allows the first quarter for warming up.
    pub fn assert_flat(&self, slack: isize) -> String {
        let (early, late) = self.0.split_at(self.0.len().div_ceil(4));
        let (early, late) = (early.iter().max().unwrap(), late.iter().max());
        let growth = late.map_or(0, |late| late - early);
        assert!(growth <= slack, "the heap grew by {growth} bytes: {:?}", self.0);
        format!("heap {} KiB, then {:+} KiB", early / 1024, growth / 1024)
    }
}

pub const KEYS: [&str; 6] = ["streak", "count", "rate", "last_calls", "timed", "limited"];
pub const PROBES: u64 = 2;
pub const MAX_REQUESTS: u64 = 6;
pub const MAX_HIGH_REQUESTS: u64 = 2;
pub const MAX_RETRIES: u64 = 2;
pub const MAX_PENDING: u64 = 3;
pub const MAX_CONNECTIONS: u64 = 3;
pub const MAX_POOLS: u64 = 2;

/// A registry on a config file that keeps changing. No lease runs out and no call is judged
/// stalled or slow, so that callers know what each outcome counts as.
pub struct Rig {
    pub registry: Registry,
    directory: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("tripword.toml");
        std::fs::write(&file, config(0)).unwrap();
        let registry = Registry::builder().file(file).max_breakers(128).build().unwrap();
        Self { registry, directory }
    }

    /// One thread at a time.
    pub fn reload(&self, edition: u64) {
        let draft = self.directory.path().join("draft");
        std::fs::write(&draft, config(edition)).unwrap();
        std::fs::rename(draft, self.registry.file().unwrap()).unwrap();
        self.registry.reload().unwrap();
    }
}

fn config(edition: u64) -> String {
    let n = 1 + edition % 3;
    format!(
        r#"
        [defaults]
        cool_down = "{n}ms"
        probes = {PROBES}
        probe_lease = "24h"
        stall_after = "off"

        [breakers]
        streak = {{ consecutive_failures = 1{n} }}
        count = {{ failure_count = {n}000, window = "{n}0ms" }}
        rate = {{ failure_rate = 0.{n}5, window = "{n}00ms" }}
        last_calls = {{ failure_rate = 0.5, window_calls = {n}00 }}
        timed = {{ slow_call = "1{n}h" }}
        limited = {{ limits = "shared" }}

        [limits.shared]
        max_requests = {MAX_REQUESTS}
        max_retries = {MAX_RETRIES}
        max_pending_requests = {MAX_PENDING}
        max_connections = {MAX_CONNECTIONS}
        max_connection_pools = {MAX_POOLS}
        pending_timeout = "{n}ms"
        high = {{ max_requests = {MAX_HIGH_REQUESTS} }}
        "#
    )
}
