//! A replica as a program of its own, which takes orders on its standard input. `make test-fleet`
//! builds it against release 0.1 as well, so it uses nothing newer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tripword::fleet::{self, Connection, Reading, Store, StoreError, Write, Written};
use tripword::{Breaker, Cause, Reason, Settings, State};

/// A failure is quick, so successes are still in flight when an outage begins.
const SUCCESS_TAKES: Duration = Duration::from_millis(50);

static WRITES: AtomicU64 = AtomicU64::new(0);
static STOPS_FOR_PEERS: AtomicU64 = AtomicU64::new(0);

struct Counted<T>(T);

impl Store for Counted<Arc<dyn Store>> {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Counted(self.0.connect()?)))
    }
}

impl Connection for Counted<Box<dyn Connection>> {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        self.0.read(names, timeout)
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        WRITES.fetch_add(1, Relaxed);
        self.0.write(writes, timeout)
    }
}

/// `STORE` is the URL, and `KEYS` has `key=value` pairs.
fn breaker() -> Breaker {
    let mut settings = Settings::new();
    for pair in std::env::var("KEYS").unwrap().split_whitespace() {
        let (key, value) = pair.split_once('=').unwrap();
        settings.set(key, value).unwrap();
    }
    let store = Counted(fleet::open(&std::env::var("STORE").unwrap()).unwrap());
    let builder = Breaker::builder("supplier").settings(settings).fleet_store(Arc::new(store));
    let count = |event: &tripword::Transition| {
        let stops = event.old == State::Closed && event.cause == Cause::Peer;
        STOPS_FOR_PEERS.fetch_add(stops.into(), Relaxed);
    };
    builder.on_transition(count).build().unwrap()
}

/// Answers each order with its counts since the last.
pub fn main() {
    let (breaker, (sender, orders)) = (breaker(), mpsc::channel());
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|it| sender.send(it.unwrap()))
    });
    let mut random = fastrand::Rng::with_seed(std::env::var("SEED").unwrap().parse().unwrap());
    let (mut gap, mut chance, mut every) = (Duration::ZERO, 0.0, u64::MAX);
    let (mut next_call, mut calls) = (None, random.u64(..100));
    let mut in_flight = std::collections::VecDeque::new();
    let [mut admitted, mut failed, mut probes, mut rejected, mut unavailable] = [0_u64; 5];
    loop {
        let next_end = in_flight.front().map(|(at, _)| *at);
        let next = next_call.into_iter().chain(next_end).min();
        let wait =
            next.map_or(Duration::MAX, |at: Instant| at.saturating_duration_since(Instant::now()));
        match orders.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return,
            Err(_) if next == next_end => {
                let (_, permit): (_, tripword::Permit<'_>) = in_flight.pop_front().unwrap();
                permit.success();
            }
            Err(_) => {
                (next_call, calls) = (Some(Instant::now() + gap), calls + 1);
                match breaker.acquire() {
                    Ok(permit) => {
                        let fails = random.f64() < chance || calls % every == 0;
                        admitted += 1;
                        probes += u64::from(permit.is_probe());
                        failed += u64::from(fails && !permit.is_probe());
                        match fails {
                            true => permit.failure(),
                            false => in_flight.push_back((Instant::now() + SUCCESS_TAKES, permit)),
                        }
                    }
                    Err(rejection) => {
                        rejected += 1;
                        unavailable += u64::from(rejection.reason() == Reason::Unavailable);
                    }
                }
            }
            Ok(order) => {
                match order.split_once(' ').unwrap_or((&order, "")) {
                    ("call_every", millis) => {
                        gap = Duration::from_millis(millis.parse().unwrap());
                        next_call = Some(Instant::now() + gap.mul_f64(random.f64()));
                    }
                    ("fail", share) => chance = share.parse().unwrap(),
                    ("fail_one_in", calls) => every = calls.parse().unwrap(),
                    ("fail_now", calls) => {
                        (0..calls.parse().unwrap())
                            .for_each(|_: u32| _ = breaker.call(|| Err::<(), ()>(())));
                    }
                    ("force_open", _) => breaker.force_open().unwrap(),
                    ("reset", _) => breaker.reset().unwrap(),
                    _ => assert_eq!(order, "report"),
                }
                let report = serde_json::json!({
                    "admitted": admitted, "failed": failed, "probes": probes, "rejected": rejected,
                    "unavailable": unavailable, "writes": WRITES.swap(0, Relaxed),
                    "stops_for_peers": STOPS_FOR_PEERS.swap(0, Relaxed),
                    "state": breaker.snapshot().state.as_str(),
                });
                println!("{report}");
                [admitted, failed, probes, rejected, unavailable] = [0; 5];
            }
        }
    }
}
