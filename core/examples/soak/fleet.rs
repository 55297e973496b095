//! Kills and restarts a real Valkey under busy replicas, with its data and without. After each
//! restart the replicas must close the circuit, and open it for each other again.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tripword::{Breaker, Outcome, Policy, Reason, State};

use crate::rig::{Budget, PATIENCE};

pub const SOCKET: &str = "socket";

/// Killed when dropped.
pub struct Valkey(Child);

impl Valkey {
    pub fn start(folder: &Path, data: &Path) -> Self {
        let program = std::env::var_os("TRIPWORD_TEST_VALKEY_SERVER");
        let mut command = Command::new(program.expect("run this under scripts/with-servers"));
        command.args(["--port", "0", "--appendonly", "yes", "--appendfsync", "no", "--dir"]);
        command.arg(data).arg("--unixsocket").arg(folder.join(SOCKET));
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The URL of a port that leads to `socket`. It stays ours while the server is down, where the
/// server's own could pass to another program.
fn relay(socket: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("valkey://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = UnixStream::connect(&socket) else { continue };
            let _ = client.set_nodelay(true);
            thread::spawn(move || {
                let close = |_| (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
                thread::scope(|scope| {
                    scope.spawn(|| close(io::copy(&mut &client, &mut &server)));
                    let _ = close(io::copy(&mut &server, &mut &client));
                });
            });
        }
    });
    url
}

fn replica(url: &str) -> Breaker {
    let policy = Policy::builder().consecutive_failures(3).cool_down(Duration::from_millis(20));
    let policy = policy.probe_lease(Duration::from_millis(200)).build().unwrap();
    let builder = Breaker::builder("supplier").policy(policy).fleet(url);
    let builder = builder.max_staleness(Duration::from_millis(200));
    builder.store_retry_delay(Duration::from_millis(20)).build().unwrap()
}

/// Ends the callers when dropped, by a panic too.
struct Callers<'a>(&'a AtomicBool);

impl Drop for Callers<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

pub fn run(budget: &Budget) -> String {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(0));
    let url = relay(folder.path().join(SOCKET));
    let mut data = tempfile::tempdir().unwrap();
    let mut server = Valkey::start(folder.path(), data.path());
    let (replicas, bystander) = ([(); 3].map(|()| replica(&url)), replica(&url));
    let (going, percent_failing) = (&AtomicBool::new(true), &AtomicU8::new(0));

    let wait_until = |what: &str, done: &dyn Fn() -> bool| {
        let start = Instant::now();
        while !done() {
            assert!(start.elapsed() < PATIENCE, "never {what}: {:#?}", bystander.snapshot());
            thread::sleep(Duration::from_millis(2));
        }
    };
    // The bystander reports nothing, so it learns only from the store.
    let bystander_meets = || match bystander.acquire() {
        Ok(permit) => {
            let state = if permit.is_probe() { State::HalfOpen } else { State::Closed };
            permit.ignore();
            Some(state)
        }
        Err(rejection) => (rejection.reason() != Reason::Unavailable).then_some(State::Open),
    };
    let mut slowest = Duration::ZERO;
    thread::scope(|scope| {
        let _callers = Callers(going);
        for breaker in &replicas {
            let mut random = random.fork();
            scope.spawn(move || {
                while going.load(Relaxed) {
                    let permit = breaker.acquire();
                    thread::sleep(Duration::from_millis(1));
                    let failed = random.u8(..100) < percent_failing.load(Relaxed);
                    let outcome = if failed { Outcome::Failure } else { Outcome::Success };
                    permit.into_iter().for_each(|permit| permit.record(outcome));
                }
            });
        }
        while budget.take(1) {
            percent_failing.store(30, Relaxed);
            thread::sleep(Duration::from_millis(random.u64(..150)));
            drop(server);
            if random.bool() {
                data = tempfile::tempdir().unwrap();
            }
            thread::sleep(Duration::from_millis(random.u64(..400)));
            server = Valkey::start(folder.path(), data.path());
            let restarted = Instant::now();

            percent_failing.store(0, Relaxed);
            wait_until("closed", &|| {
                let answers = tripword::fleet::status(&url, "supplier").is_ok();
                let all_closed = replicas.iter().all(|each| each.state() == State::Closed);
                answers && bystander_meets() == Some(State::Closed) && all_closed
            });
            slowest = slowest.max(restarted.elapsed());
            // A replica that its streaks have isolated would propose no trip.
            wait_until("reset", &|| replicas.iter().all(|each| each.reset().is_ok()));
            percent_failing.store(100, Relaxed);
            wait_until("opened", &|| bystander_meets().is_some_and(|state| state != State::Closed));
        }
        drop(server);
    });
    let mut unavailable = 0;
    for seen in replicas.each_ref().map(Breaker::snapshot) {
        assert_eq!(seen.admitted, seen.successes + seen.failures);
        unavailable += seen.rejected_for(Reason::Unavailable);
    }
    format!("closed again within {slowest:.1?}; {unavailable} calls found the store unavailable")
}
