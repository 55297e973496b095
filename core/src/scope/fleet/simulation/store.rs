//! A store in memory, on virtual time, with every fault that a real one can have.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::scope::fleet::protocol::Record;
use crate::scope::fleet::{
    Connection, Reading, Store, StoreError, StoreErrorKind, Stored, Write, Written,
};
use crate::vocabulary::Millis;

/// One write that landed, or the lack of any.
#[derive(Clone, Default)]
struct Version {
    stored: Option<Stored>,
    record: Arc<Record>,
}

/// What one replica has had from the store.
#[derive(Clone, Default)]
pub(super) struct Dealings {
    /// The record of the latest period that it has read or written.
    pub newest: Arc<Record>,
    /// The version of its latest write that landed.
    pub written: u64,
}

#[derive(Default)]
pub(super) struct Server {
    pub random: fastrand::Rng,
    pub now: Millis,
    /// Its wall clock at the start, since the Unix epoch, and the step of that clock.
    pub origin: Duration,
    pub resolution: Millis,
    pub faulty: bool,
    pub down_until: Millis,
    pub refuses_writes: bool,
    /// The writes that led to the present record.
    lineage: Vec<Version>,
    /// Each record that it has held, and from when.
    history: Vec<(Millis, Arc<Record>)>,
    /// Writes that timed out, and when each will arrive.
    delayed: Vec<(Millis, usize, Option<u64>, Stored)>,
    pub dealings: Vec<Dealings>,
    /// When each write was tried.
    pub writes: Vec<Millis>,
    pub races_lost: u64,
    pub replies_lost: u64,
    pub late_landings: u64,
}

impl Server {
    fn present(&self) -> Version {
        self.lineage.last().cloned().unwrap_or_default()
    }

    pub fn record(&self) -> Arc<Record> {
        self.present().record
    }

    pub fn time(&self) -> Duration {
        self.origin + Duration::from_millis(self.now / self.resolution * self.resolution)
    }

    /// The records that it has held at any time after `since`.
    pub fn held_since(&self, since: Millis) -> Vec<Arc<Record>> {
        let first = self.history.iter().rposition(|(from, _)| *from <= since);
        let held = self.history[first.unwrap_or(0)..].iter().map(|(_, record)| record.clone());
        held.chain(first.is_none().then(Arc::default)).collect()
    }

    pub fn has_kept(&self, version: u64) -> bool {
        self.lineage
            .iter()
            .rev()
            .any(|it| it.stored.as_ref().is_some_and(|it| it.version == version))
    }

    pub fn faults(&mut self, chance: f64) -> bool {
        self.faulty && self.random.f64() < chance
    }

    fn show(&mut self, replica: usize) {
        let record = self.record();
        if record.circuit.since >= self.dealings[replica].newest.circuit.since {
            self.dealings[replica].newest = record;
        }
    }

    fn compare_and_set(&mut self, replica: usize, expected: Option<u64>, new: Stored) -> bool {
        let holds = self.present().stored.map(|stored| stored.version) == expected;
        if holds {
            let record = Arc::new(Record::decode(&new.body).unwrap());
            self.dealings[replica].written = new.version;
            self.history.push((self.now, record.clone()));
            self.lineage.push(Version { stored: Some(new), record });
        }
        holds
    }

    pub fn advance_to(&mut self, now: Millis) {
        self.now = now;
        let due: Vec<_> = self.delayed.extract_if(.., |write| write.0 <= now).collect();
        for (_, replica, expected, new) in due {
            self.late_landings += u64::from(self.compare_and_set(replica, expected, new));
        }
    }

    /// A failover forgets the last `writes`, which may be all of them.
    pub fn forget(&mut self, writes: usize) {
        self.lineage.truncate(self.lineage.len().saturating_sub(writes));
        self.history.push((self.now, self.record()));
        self.delayed.clear();
    }

    fn write(&mut self, replica: usize, write: &Write<'_>) -> Written {
        let new = Stored::new(write.version, write.body.as_bytes());
        self.writes.push(self.now);
        if self.now < self.down_until || self.refuses_writes || self.faults(0.03) {
            return fault(StoreErrorKind::Throttled);
        }
        if self.faults(0.05) {
            self.delayed.push((self.now + self.random.u64(..40), replica, write.expected, new));
            return fault(StoreErrorKind::Unreachable);
        }
        let landed = self.compare_and_set(replica, write.expected, new);
        self.races_lost += u64::from(!landed);
        if self.faults(0.1) {
            self.replies_lost += u64::from(landed);
            // A client that repeats the request finds its own write in the way.
            return if self.random.bool() { Ok(false) } else { fault(StoreErrorKind::Unreachable) };
        }
        if landed {
            self.show(replica);
        }
        Ok(landed)
    }
}

#[derive(Clone)]
pub(super) struct Client {
    pub server: Arc<Mutex<Server>>,
    pub replica: usize,
}

impl Store for Client {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(self.clone()))
    }
}

fn fault<T>(kind: StoreErrorKind) -> Result<T, StoreError> {
    Err(StoreError::new(kind, "a simulated fault"))
}

impl Connection for Client {
    fn read(&mut self, _: &[&str], _: Duration) -> Result<Reading, StoreError> {
        let mut server = self.server.lock().unwrap();
        if server.now < server.down_until || server.faults(0.02) {
            return fault(StoreErrorKind::Unreachable);
        }
        let mut found = fault(StoreErrorKind::Throttled);
        if !server.faults(0.02) {
            server.show(self.replica);
            found = Ok(server.present().stored);
        }
        let resolution = Duration::from_millis(server.resolution);
        Ok(Reading::new(vec![found], SystemTime::UNIX_EPOCH + server.time(), resolution))
    }

    fn write(&mut self, writes: &[Write<'_>], _: Duration) -> Vec<Written> {
        writes.iter().map(|write| self.server.lock().unwrap().write(self.replica, write)).collect()
    }
}
