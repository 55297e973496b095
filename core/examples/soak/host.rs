//! Kills processes that share a circuit, at random moments. A survivor must always close it.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tripword::{Breaker, Outcome, Policy, State};

use crate::rig::{Budget, PATIENCE};

pub const WORKER: &str = "host-worker";

fn join(store: &Path, name: &str) -> Breaker {
    let policy = Policy::builder().consecutive_failures(2).cool_down(Duration::from_millis(1));
    let policy = policy.probe_lease(Duration::from_millis(20)).build().unwrap();
    Breaker::builder(name).policy(policy).host(store).build().unwrap()
}

/// Trips and probes the circuit, and makes and drops others. Writes a byte at its first probe.
pub fn work(store: &Path) -> ! {
    // Its input closes when the parent ends, however that happens.
    thread::spawn(|| process::exit(io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let (breaker, mut random) = (join(store, "supplier"), Rng::new());
    let mut parent = Some(io::stdout());
    loop {
        if let Ok(permit) = breaker.try_acquire() {
            if permit.is_probe() {
                parent.take().into_iter().for_each(|mut out| out.write_all(b"\n").unwrap());
                join(store, &random.u16(..).to_string());
            }
            permit.record(if random.u8(..4) == 0 { Outcome::Failure } else { Outcome::Success });
        }
    }
}

pub fn run(budget: &Budget) -> String {
    let (store, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(0));
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(WORKER).arg(store.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let (mut left_open, mut left_leased) = (0, 0);
    while budget.take(2) {
        let mut workers = [(); 2].map(|()| command.spawn().unwrap());
        // Only one is waited for, so the other may still be opening the circuit.
        workers[0].stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the worker failed");
        thread::sleep(Duration::from_micros(random.u64(..3_000)));
        workers.iter_mut().for_each(|worker| worker.kill().unwrap());
        for mut worker in workers {
            assert_eq!(worker.wait().unwrap().code(), None, "a worker ended by itself");
        }

        let (survivor, start) = (join(store.path(), "supplier"), Instant::now());
        let found = survivor.snapshot();
        left_open += u64::from(found.state != State::Closed);
        left_leased += u64::from(found.probes_in_flight > 0);
        while survivor.state() != State::Closed {
            assert!(start.elapsed() < PATIENCE, "stuck: {:?}", survivor.snapshot());
            match survivor.try_acquire() {
                Ok(permit) => permit.success(),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
    let circuits = tripword::host::list(&store).unwrap();
    let circuits = circuits.into_iter().collect::<Result<Vec<_>, _>>().unwrap().len();
    format!("{left_open} pairs left it open, {left_leased} with a probe out; {circuits} files")
}
