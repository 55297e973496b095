//! A fleet of replicas on a real store, each with a worker and faults of its own.

mod faulty;
mod proxy;
#[cfg(all(feature = "valkey", unix))]
pub mod replica;

use std::pin::Pin;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

pub use faulty::{Fault, Faulty};
pub use proxy::{Proxy, Traffic};
use tripword::fleet::{self, Connection, Stored, Write};
use tripword::{
    Breaker, BreakerBuilder, ManualClock, Permit, Policy, PolicyBuilder, Reason, Rejection, State,
    Transition,
};

pub const NAME: &str = "supplier";
pub const SECOND: Duration = Duration::from_secs(1);
pub const COOL_DOWN: Duration = Duration::from_secs(10);
/// Longer than anything should take, on any machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs each of these functions as a test against each store.
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        on_each_store!(@ valkey "valkey" "TRIPWORD_TEST_VALKEY" $($test)+);
        on_each_store!(@ dynamodb "dynamodb" "TRIPWORD_TEST_DYNAMODB" $($test)+);
    };
    (@ $module:ident $feature:literal $variable:literal $($test:ident)+) => {
        #[cfg(feature = $feature)]
        mod $module {
            $(#[test]
            fn $test() {
                super::$test($crate::support::Fleet::at($variable));
            })+
        }
    };
}

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/with-servers"))
}

/// Three failures in a row, ten seconds, one probe.
pub fn policy() -> PolicyBuilder {
    Policy::builder().consecutive_failures(3).cool_down(COOL_DOWN).probes(1)
}

pub struct Fleet {
    /// With a prefix that no other test has.
    pub url: String,
    pub clock: ManualClock,
}

impl Fleet {
    pub fn at(name: &str) -> Self {
        static FLEETS: AtomicU32 = AtomicU32::new(0);
        let (url, number) = (variable(name), FLEETS.fetch_add(1, Ordering::Relaxed));
        let run = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
        let join = if url.contains('?') { '&' } else { '?' };
        let url = format!("{url}{join}prefix={run}-{}-{number}:", std::process::id());
        Self { url, clock: ManualClock::new() }
    }

    pub fn store(&self) -> Arc<Faulty> {
        Arc::new(Faulty::new(fleet::open(&self.url).unwrap()))
    }

    /// A breaker on the system's clock.
    pub fn in_real_time(&self, store: &Arc<Faulty>, policy: PolicyBuilder) -> BreakerBuilder {
        let builder = Breaker::builder(NAME).policy(policy.build().unwrap());
        builder.fleet_store(store.clone()).store_timeout(PATIENCE)
    }

    pub fn builder(&self, store: &Arc<Faulty>, policy: PolicyBuilder) -> BreakerBuilder {
        self.in_real_time(store, policy).clock(self.clock.clone())
    }

    pub fn replica(&self, policy: PolicyBuilder) -> Breaker {
        self.builder(&self.store(), policy).build().unwrap()
    }

    pub fn replicas<const N: usize>(&self, policy: PolicyBuilder) -> [Breaker; N] {
        std::array::from_fn(|_| self.replica(policy.clone()))
    }

    pub fn named(&self, name: &str, policy: PolicyBuilder) -> Breaker {
        self.builder(&self.store(), policy).replica(name).build().unwrap()
    }

    pub fn status(&self) -> fleet::Status {
        fleet::status(&self.url, NAME).unwrap().unwrap()
    }

    /// A replica, and the handle on its requests.
    pub fn watched(&self, policy: PolicyBuilder) -> (Breaker, Arc<Faulty>) {
        let store = self.store();
        (self.builder(&store, policy).build().unwrap(), store)
    }

    /// Another circuit on the same worker.
    pub fn neighbour(&self, store: &Arc<Faulty>) -> Breaker {
        let builder = Breaker::builder("other").fleet_store(store.clone()).store_timeout(PATIENCE);
        builder.clock(self.clock.clone()).build().unwrap()
    }

    pub fn connection(&self) -> Box<dyn Connection> {
        fleet::open(&self.url).unwrap().connect().unwrap()
    }

    pub fn stored(&self) -> Option<Stored> {
        self.connection().read(&[NAME], PATIENCE).unwrap().records.remove(0).unwrap()
    }

    /// Replaces the record behind the replicas' backs.
    pub fn overwrite(&self, with: &Stored) {
        let body = String::from_utf8(with.body.clone()).unwrap();
        eventually("the record is replaced", || {
            let write =
                Write::new(NAME, self.stored().map(|old| old.version), with.version, body.clone());
            self.connection().write(&[write], PATIENCE) == [Ok(true)]
        });
    }

    /// The streak that a new replica finds.
    pub fn streak(&self) -> u32 {
        let newcomer = self.replica(policy());
        newcomer.flush().unwrap();
        newcomer.snapshot().consecutive_failures
    }
}

pub fn fail(breaker: &Breaker, times: u32) {
    (0..times).for_each(|_| breaker.acquire().unwrap().failure());
}

pub fn succeed(breaker: &Breaker, times: u32) {
    (0..times).for_each(|_| breaker.acquire().unwrap().success());
}

/// Trips a breaker of the usual policy, and waits until the store knows.
pub fn trip(breaker: &Breaker) {
    fail(breaker, 3);
    breaker.flush().unwrap();
}

pub fn flush<'a>(replicas: impl IntoIterator<Item = &'a Breaker>) {
    replicas.into_iter().for_each(|replica| replica.flush().unwrap());
}

/// Once each has heard all that the others know.
pub fn states(replicas: &[Breaker]) -> Vec<State> {
    flush(replicas.iter().chain(replicas));
    replicas.iter().map(Breaker::state).collect()
}

#[track_caller]
pub fn refusal(breaker: &Breaker) -> Reason {
    breaker.acquire().unwrap_err().reason()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Gives each event as it is fired.
pub fn events(breaker: &Breaker) -> impl Fn() -> Transition + use<> {
    let (sender, receiver) = std::sync::mpsc::channel();
    breaker.on_transition(move |event| drop(sender.send(event.clone())));
    move || receiver.recv_timeout(PATIENCE).unwrap()
}

/// Runs one ignored test of this program in a process of its own, which must succeed.
pub fn in_child(test: &str, environment: &[(&str, &str)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--ignored", "--nocapture"]).envs(environment.iter().copied());
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "{output:?}");
    assert!(output.status.success(), "{output:?}");
    output
}

pub fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// The answers to callers who all arrive while one read is under way.
pub fn herd<'a>(
    replica: &'a Breaker,
    store: &Faulty,
    size: usize,
) -> Vec<Result<Permit<'a>, Rejection>> {
    let stall = store.stall_next_read();
    let mut callers: Vec<_> = (0..size).map(|_| Box::pin(replica.acquire_async())).collect();
    assert!(callers.iter_mut().all(|caller| poll_once(caller.as_mut()).is_pending()));
    drop(stall);
    block_on(async {
        let mut answers = Vec::new();
        for caller in callers {
            answers.push(caller.await);
        }
        answers
    })
}
