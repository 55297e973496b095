//! What fleet scope costs, on the Valkey server that `scripts/with-servers` starts.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tripword::fleet::{self, Connection, Reading, Store, StoreError, Write, Written};
use tripword::{Breaker, Policy};

#[cfg(target_os = "linux")]
const COARSE: ClockId = ClockId::MonotonicCoarse;
#[cfg(not(target_os = "linux"))]
const COARSE: ClockId = ClockId::Monotonic;

const SPAN: Duration = Duration::from_secs(3);

/// Counts round trips. Each one has a worker of its own, as a replica would.
struct Counted<T> {
    inner: T,
    requests: Arc<AtomicU64>,
}

type CountedStore = Arc<Counted<Arc<dyn Store>>>;

impl Store for Counted<Arc<dyn Store>> {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Counted { inner: self.inner.connect()?, requests: self.requests.clone() }))
    }
}

impl Connection for Counted<Box<dyn Connection>> {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.inner.read(names, timeout)
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.inner.write(writes, timeout)
    }
}

fn store() -> CountedStore {
    let url = std::env::var("TRIPWORD_TEST_VALKEY").expect("run this under scripts/with-servers");
    Arc::new(Counted { inner: fleet::open(&url).unwrap(), requests: Arc::default() })
}

fn replica(name: &str, store: &CountedStore, policy: Policy) -> Breaker {
    let breaker = Breaker::builder(name).policy(policy).fleet_store(store.clone()).build().unwrap();
    breaker.flush().unwrap();
    breaker
}

fn report(path: &str, value: f64, unit: &str) {
    let value = (value * 100.0).round() / 100.0;
    let row = serde_json::json!({
        "interface": "Fleet", "path": path, "who": "tripword", "value": value, "unit": unit,
    });
    println!("{row}");
}

/// The median of many short runs, in nanoseconds per call.
fn time(mut call: impl FnMut()) -> f64 {
    const CALLS: u32 = 100_000;
    let mut runs = [(); 201].map(|()| {
        let started = Instant::now();
        (0..CALLS).for_each(|_| call());
        started.elapsed()
    });
    runs.sort();
    runs[runs.len() / 2].as_nanos() as f64 / f64::from(CALLS)
}

fn fresh_call() {
    let breaker = replica("fresh", &store(), Policy::default());
    let call = || drop(black_box(black_box(&breaker).call(|| Ok::<_, ()>(black_box(1)))));
    report("a fresh closed call", time(call), "ns");
    report("one read of the coarse clock", time(|| _ = black_box(clock_gettime(COARSE))), "ns");
}

/// One call in `fail_every` fails.
fn requests(load: &str, pause: Duration, fail_every: u64) {
    let store = store();
    let breaker = replica(load, &store, Policy::default());
    store.requests.store(0, Ordering::Relaxed);
    let started = Instant::now();
    for call in (1..).take_while(|_| started.elapsed() < SPAN) {
        let _ = breaker.call(|| if call % fail_every == 0 { Err(()) } else { Ok(()) });
        if !pause.is_zero() {
            sleep(pause);
        }
    }
    let per_second = store.requests.load(Ordering::Relaxed) as f64 / SPAN.as_secs_f64();
    report(&format!("store requests, {load}"), per_second, "per second");
}

/// They have had no success, so they stop as soon as they read of it.
fn trip_reaches_twelve() {
    let policy = Policy::builder().consecutive_failures(1).cool_down(10 * SPAN).build().unwrap();
    let stores = [(); 12].map(|()| store());
    let mut delays = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|round| {
        // Replicas that started at different times refresh at different times.
        let replicas = stores.each_ref().map(|store| {
            sleep(Duration::from_millis(fastrand::u64(..80)));
            replica(&format!("trip {round}"), store, policy.clone())
        });
        let admits = |replica: &Breaker| replica.acquire().map(|permit| permit.ignore()).is_ok();
        assert!(replicas.iter().all(admits));
        sleep(Duration::from_millis(fastrand::u64(..500)));
        replicas[0].acquire().unwrap().failure();
        let tripped = Instant::now();
        while replicas.iter().filter(|replica| admits(replica)).count() > 0 {
            sleep(Duration::from_millis(1));
        }
        tripped.elapsed().as_secs_f64() * 1000.0
    });
    delays.sort_by(f64::total_cmp);
    report("a trip reaches 12 replicas, median of 9", delays[4], "ms");
    report("a trip reaches 12 replicas, longest of 9", delays[8], "ms");
}

/// The processor time of every thread but this one.
fn background_time() -> Duration {
    let used = |clock| Duration::try_from(clock_gettime(clock)).unwrap();
    let own = used(ClockId::ThreadCPUTime);
    used(ClockId::ProcessCPUTime) - own
}

fn worker_cost(circuits: usize) {
    let store = store();
    let breakers: Vec<_> = (0..circuits)
        .map(|key| replica(&format!("host-{key}"), &store, Policy::default()))
        .collect();
    let keep_in_use = |span| {
        let started = Instant::now();
        while started.elapsed() < span {
            breakers.iter().for_each(|breaker| breaker.acquire().unwrap().success());
            sleep(Duration::from_millis(200));
        }
        started.elapsed().as_secs_f64()
    };
    keep_in_use(SPAN / 3);
    store.requests.store(0, Ordering::Relaxed);
    let before = background_time();
    let seconds = keep_in_use(SPAN);
    let share = (background_time() - before).as_secs_f64() / seconds * 100.0;
    report(&format!("worker, {circuits} circuits in use"), share, "% of a core");
    let per_second = store.requests.load(Ordering::Relaxed) as f64 / seconds;
    report(&format!("store requests, {circuits} circuits in use"), per_second, "per second");
}

fn main() {
    fresh_call();
    worker_cost(10);
    worker_cost(10_000);
    requests("100 calls a second", Duration::from_millis(10), u64::MAX);
    requests("calls in a tight loop", Duration::ZERO, u64::MAX);
    requests("100 calls a second, a tenth failing", Duration::from_millis(10), 10);
    requests("calls in a tight loop, a tenth failing", Duration::ZERO, 10);
    trip_reaches_twelve();
}
