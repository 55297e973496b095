//! The requests of shared limits, on the worker and connection of their store's breakers.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use log::Level;

use super::hub::{Hub, Source};
use super::worker::Worker;
use super::{Found, StoreError, StoreErrorKind, Write, process};
use crate::platform::Clock;
use crate::scope::leases::{KEY_PREFIX, LIFE, Lessee, ReadAt, Record};
use crate::settings::ScopeKeys;
use crate::vocabulary::{Millis, millis};

/// The worker that makes a [`Lessee`]'s requests.
#[derive(Clone)]
pub(crate) struct Landlord(Arc<Hub>);

impl Landlord {
    pub fn open(keys: &ScopeKeys, clock: &Clock) -> Result<Self, StoreError> {
        process::hub_for(Source::new(keys, clock)).map(Self)
    }

    pub fn for_child(&self) -> Self {
        Self(process::hub_like(&self.0))
    }

    pub fn patience(&self) -> Millis {
        millis(self.0.source.timeout)
    }

    /// Gives a new replica its id, and a name if it has none.
    pub fn sign(&self, replica: &mut String) -> u64 {
        if replica.is_empty() {
            *replica = process::default_name();
        }
        process::unique()
    }

    /// Whether there is a worker to hear it.
    pub fn call(&self, lessee: &Arc<Lessee>) -> bool {
        self.0.call(lessee)
    }
}

pub(crate) fn closed_record() -> String {
    super::protocol::Record::default().encode()
}

/// Gives back the shares that are not in use, and waits for that for `store_timeout` at most.
pub(super) fn give_back(hub: &Hub) {
    let (lessees, started) = (hub.lessees(), Instant::now());
    lessees.iter().for_each(Lessee::give_back);
    while lessees.iter().any(|it| it.is_giving_back()) && hub.is_patient() && !process::is_worker()
    {
        if started.elapsed() >= hub.source.timeout {
            hub.lose_patience();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The record and its version. A damaged one is replaced, as if a write had been lost.
fn decode(found: Found) -> Result<(Record, Option<u64>), StoreError> {
    let Some(stored) = found? else { return Ok(Default::default()) };
    match Record::decode(&stored.body) {
        Err(error) if error.kind() != StoreErrorKind::Damaged => Err(error),
        record => Ok((record.unwrap_or_default(), Some(stored.version))),
    }
}

fn fail(lessee: &Lessee, error: &StoreError) {
    if lessee.fail() {
        let name = &lessee.key[KEY_PREFIX.len()..];
        process::log(Level::Error, format_args!("limits {name:?} cannot lease slots: {error}"));
    }
}

impl Worker {
    /// One read and one write for all the limits that are due.
    pub(super) fn renew_leases(&mut self) {
        let now = self.hub.source.clock.now();
        let mut due = self.hub.lessees();
        due.retain(|lessee| lessee.due_at() <= now);
        // The second of one name would lose the race, so it stays due.
        due.sort_by_cached_key(|lessee| (lessee.key.clone(), lessee.due_at()));
        due.dedup_by(|one, other| one.key == other.key);
        due.retain(|lessee| lessee.look());
        if due.is_empty() {
            return;
        }
        if let Err(error) = self.exchange_leases(&due) {
            due.iter().for_each(|lessee| fail(lessee, &error));
        }
        due.iter().filter(|lessee| lessee.has_ended()).for_each(|it| self.hub.dismiss(it));
    }

    fn exchange_leases(&mut self, due: &[Arc<Lessee>]) -> Result<(), StoreError> {
        self.hub.begin_read(|| false)?;
        let (sent, reading) = self.read(&Vec::from_iter(due.iter().map(|it| it.key.as_str())));
        self.hub.end_read(reading.as_ref().err(), sent / 1000);
        let reading = reading?;
        let (time, step) = match self.hub.in_real_time {
            true => (reading.time, millis(reading.resolution) + 1),
            false => (self.hub.source.clock.wall(), 1),
        };
        let store = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let at = ReadAt { sent: sent / 1000, store: store as Millis, step };
        let (mut writers, mut writes) = (Vec::new(), Vec::new());
        for (lessee, found) in due.iter().zip(reading.records) {
            let Ok((record, version)) = decode(found).inspect_err(|it| fail(lessee, it)) else {
                continue;
            };
            if let Some(draft) = lessee.take_reading(record, at) {
                let write = Write::new(&lessee.key, version, process::unique(), draft.encode());
                writes.push(Write { expires: Some(LIFE), ..write });
                writers.push(lessee);
            }
        }
        for (lessee, reply) in writers.into_iter().zip(self.send(&writes)) {
            match reply {
                Ok(has_landed) => lessee.take_reply(has_landed, at),
                Err(error) => fail(lessee, &error),
            }
        }
        Ok(())
    }
}
