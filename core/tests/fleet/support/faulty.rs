//! A store that counts the requests to another, and spoils the ones it is told to.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tripword::fleet::{Connection, Reading, Store, StoreError, StoreErrorKind, Write, Written};

pub enum Fault {
    /// The request never arrives.
    Refuse(StoreErrorKind),
    /// The request is carried out, and its reply is lost.
    LoseReply,
    /// This runs, and then the request times out.
    TimeOutAfter(Box<dyn FnOnce() + Send>),
    /// This runs before the request is sent.
    Before(Box<dyn FnOnce() + Send>),
    /// This runs after the request is carried out, and before its reply arrives.
    Meanwhile(Box<dyn FnOnce() + Send>),
}

pub struct Faulty {
    inner: Arc<dyn Store>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    reads: AtomicUsize,
    writes: AtomicUsize,
    down: AtomicBool,
    read_only: AtomicBool,
    round_trip: Mutex<Duration>,
    clock_shift: AtomicI64,
    read_faults: Mutex<VecDeque<Fault>>,
    write_faults: Mutex<VecDeque<Fault>>,
}

impl Faulty {
    pub fn new(inner: Arc<dyn Store>) -> Self {
        Self { inner, state: Arc::default() }
    }

    /// Requests to read, however many names each had.
    pub fn reads(&self) -> usize {
        self.state.reads.load(SeqCst)
    }

    pub fn writes(&self) -> usize {
        self.state.writes.load(SeqCst)
    }

    pub fn set_down(&self, down: bool) {
        self.state.down.store(down, SeqCst);
    }

    pub fn set_read_only(&self, read_only: bool) {
        self.state.read_only.store(read_only, SeqCst);
    }

    pub fn set_round_trip(&self, time: Duration) {
        *self.state.round_trip.lock().unwrap() = time;
    }

    /// Sets the store's clock apart from this machine's.
    pub fn shift_clock(&self, seconds: i64) {
        self.state.clock_shift.store(seconds, SeqCst);
    }

    pub fn on_next_read(&self, fault: Fault) {
        self.state.read_faults.lock().unwrap().push_back(fault);
    }

    pub fn on_next_write(&self, fault: Fault) {
        self.state.write_faults.lock().unwrap().push_back(fault);
    }

    /// Holds up the reply to the next read until the returned value is dropped.
    pub fn stall_next_read(&self) -> impl Sized + use<> {
        let (release, released) = std::sync::mpsc::channel::<()>();
        self.on_next_read(Fault::Meanwhile(Box::new(move || while released.recv().is_ok() {})));
        release
    }
}

impl Store for Faulty {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Spoilt { inner: self.inner.connect()?, state: self.state.clone() }))
    }
}

struct Spoilt {
    inner: Box<dyn Connection>,
    state: Arc<State>,
}

impl State {
    fn spoil<T>(
        &self,
        faults: &Mutex<VecDeque<Fault>>,
        count: &AtomicUsize,
        request: impl FnOnce() -> T,
    ) -> Result<T, StoreError> {
        let (down, fault) = (self.down.load(SeqCst), faults.lock().unwrap().pop_front());
        count.fetch_add(1, SeqCst);
        let round_trip = *self.round_trip.lock().unwrap();
        std::thread::sleep(round_trip);
        let error = |kind| Err(StoreError::new(kind, "an injected fault"));
        match fault {
            _ if down => error(StoreErrorKind::Unreachable),
            None => Ok(request()),
            Some(Fault::Refuse(kind)) => error(kind),
            Some(Fault::LoseReply) => {
                request();
                error(StoreErrorKind::Unreachable)
            }
            Some(Fault::TimeOutAfter(action)) => {
                aside(action);
                error(StoreErrorKind::Unreachable)
            }
            Some(Fault::Before(action)) => {
                aside(action);
                Ok(request())
            }
            Some(Fault::Meanwhile(action)) => {
                let reply = request();
                aside(action);
                Ok(reply)
            }
        }
    }
}

/// On another thread, since a worker may not wait for a breaker.
fn aside(action: Box<dyn FnOnce() + Send>) {
    std::thread::spawn(action).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

impl Connection for Spoilt {
    fn read(&mut self, names: &[&str], _: Duration) -> Result<Reading, StoreError> {
        let Self { inner, state } = self;
        let mut reading = state
            .spoil(&state.read_faults, &state.reads, || inner.read(names, super::PATIENCE))??;
        let shift = state.clock_shift.load(SeqCst);
        let by = Duration::from_secs(shift.unsigned_abs());
        reading.time = if shift < 0 { reading.time - by } else { reading.time + by };
        Ok(reading)
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        let Self { inner, state } = self;
        if state.read_only.load(SeqCst) {
            return vec![
                Err(StoreError::new(StoreErrorKind::Unwritable, "it is full"));
                writes.len()
            ];
        }
        let replies =
            state.spoil(&state.write_faults, &state.writes, || inner.write(writes, timeout));
        replies.unwrap_or_else(|error| vec![Err(error); writes.len()])
    }
}
