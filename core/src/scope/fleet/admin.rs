//! For operators: looking at a store's circuits and steering them, with no breaker.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::protocol::{Draft, Ledger, Moment, Record};
use super::time::{Bounds, Micros};
use super::{Connection, Found, LimitsStatus, StoreError, StoreErrorKind, Written, process};
use crate::platform::Clock;
use crate::rules::machine::Command;
use crate::scope::leases::{self, KEY_PREFIX};
pub use crate::scope::status::Status;
use crate::settings::Policy;

const TIMEOUT: Duration = Duration::from_secs(5);

impl Status {
    fn of_record(name: &str, record: &Record, now: Micros) -> Self {
        let isolated = record.isolated.iter().filter(|entry| now < entry.until);
        let isolated = BTreeSet::from_iter(isolated.map(|entry| entry.replica.clone()));
        Self {
            consecutive_failures: record.outcomes.streak(),
            tripped_by: record.trip.as_ref().map(|trip| trip.by.clone()),
            isolated: isolated.into_iter().collect(),
            ..Self::new(name.to_owned(), record.at(now), now / 1000)
        }
    }

    fn of(name: &str, found: Found, now: Micros) -> Result<Option<Self>, StoreError> {
        let record = found.and_then(|stored| stored.map(|it| Record::decode(&it.body)).transpose());
        let record = record.map_err(|error| error.of_circuit(name))?;
        Ok(record.map(|record| Self::of_record(name, &record, now)))
    }
}

/// Every circuit that has a record, by name, or why its record cannot be read.
///
/// A circuit that has never failed has no record.
pub fn list(url: &str) -> Result<Vec<Result<Status, StoreError>>, StoreError> {
    list_where(url, |name| !name.starts_with(KEY_PREFIX), Status::of)
}

/// The limits in which any replica has a lease, by name, or why their record cannot be read.
pub fn list_limits(url: &str) -> Result<Vec<Result<LimitsStatus, StoreError>>, StoreError> {
    list_where(url, |name| name.starts_with(KEY_PREFIX), leases::status)
}

/// The limits called `name`, if any replica has a lease in them.
pub fn limits_status(url: &str, name: &str) -> Result<Option<LimitsStatus>, StoreError> {
    let key = format!("{KEY_PREFIX}{name}");
    let (mut records, now) = with_store(url, |store| read(store, &[&key]))?;
    records.pop().map_or(Ok(None), |found| leases::status(&key, found, now))
}

fn list_where<T: Send>(
    url: &str,
    is_wanted: fn(&String) -> bool,
    status: fn(&str, Found, Micros) -> Result<Option<T>, StoreError>,
) -> Result<Vec<Result<T, StoreError>>, StoreError> {
    with_store(url, |store| {
        let mut names = store.names(TIMEOUT)?;
        names.retain(is_wanted);
        names.sort_unstable();
        names.dedup();
        let mut listed = Vec::new();
        for names in names.chunks(1000) {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let (records, now) = read(store, &names)?;
            let status = |(name, found)| status(name, found, now).transpose();
            listed.extend(names.into_iter().zip(records).filter_map(status));
        }
        Ok(listed)
    })
}

/// The circuit called `name`, if it has a record. Writes nothing.
pub fn status(url: &str, name: &str) -> Result<Option<Status>, StoreError> {
    let (found, now) = with_store(url, |store| read_one(store, name))?;
    Status::of(name, found, now)
}

/// Whether the circuit called `name` has a record, readable or not. Writes nothing.
pub fn exists(url: &str, name: &str) -> Result<bool, StoreError> {
    Ok(with_store(url, |store| read_one(store, name))?.0?.is_some())
}

/// Gives the circuit a closed record unless it has one, so that it can be listed and steered
/// although it has never failed. Says whether it had none.
pub fn create(url: &str, name: &str) -> Result<bool, StoreError> {
    with_store(url, |store| {
        let (found, now) = read_one(store, name)?;
        if found?.is_some() {
            return Ok(false);
        }
        let record = Record { written_at: now, ..Record::default() };
        write(store, name, &Draft { expected: None, version: process::unique(), record })
    })
}

/// Has every replica reject calls until further notice. `None` if the circuit has no record: see
/// [`create`].
pub fn force_open(url: &str, name: &str) -> Result<Option<Status>, StoreError> {
    steer(url, name, Command::ForceOpen)
}

/// Has every replica admit calls until further notice. `None` if the circuit has no record.
pub fn force_closed(url: &str, name: &str) -> Result<Option<Status>, StoreError> {
    steer(url, name, Command::ForceClosed)
}

/// Closes the circuit, lifts a forced state, and replaces a damaged record. `None` if the circuit
/// has no record.
pub fn reset(url: &str, name: &str) -> Result<Option<Status>, StoreError> {
    steer(url, name, Command::Reset)
}

/// Creates the DynamoDB table unless it exists, waits until it is usable, and says whether it was
/// missing. Valkey needs nothing, and is only checked to answer.
pub fn create_table(url: &str) -> Result<bool, StoreError> {
    with_store(url, |store| {
        let created = store.prepare(TIMEOUT)?;
        read_one(store, "").map(|_| created)
    })
}

fn steer(url: &str, name: &str, command: Command) -> Result<Option<Status>, StoreError> {
    with_store(url, |store| {
        let (mut ledger, policy) = (Ledger::default(), Policy::default());
        let mut failure = StoreError::new(StoreErrorKind::Throttled, "it changes too often");
        let started = Instant::now();
        while started.elapsed() < 2 * TIMEOUT {
            let (found, now) = read_one(store, name)?;
            let Some(stored) = found? else { return Ok(None) };
            let record = Record::decode(&stored.body).or_else(|error| match error.kind() {
                StoreErrorKind::Damaged => Ok(Record::default()),
                _ => Err(error.of_circuit(name)),
            })?;
            let moment = Moment::at(now, &policy, process::unique);
            if ledger.read(record, Some(stored.version), moment).command.is_some() {
                return Ok(Some(Status::of_record(name, &ledger.view, now)));
            }
            let draft = ledger.command(0, command, moment);
            match write(store, name, &draft) {
                Ok(true) => return Ok(Some(Status::of_record(name, &draft.record, now))),
                Ok(false) => {}
                Err(error) if error.kind() == StoreErrorKind::Unreachable => failure = error,
                Err(error) => return Err(error),
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..10)));
        }
        Err(failure.of_circuit(name))
    })
}

/// On a thread of its own, since a client may start a runtime and the caller may be inside one.
fn with_store<T: Send>(
    url: &str,
    work: impl FnOnce(&mut dyn Connection) -> Result<T, StoreError> + Send,
) -> Result<T, StoreError> {
    let store = super::open(url)?;
    let done = std::thread::scope(|scope| scope.spawn(|| work(&mut *store.connect()?)).join());
    done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The records, and the fleet's time.
fn read(store: &mut dyn Connection, names: &[&str]) -> Result<(Vec<Found>, Micros), StoreError> {
    let clock = Clock::default();
    let sent = clock.micros();
    let reading = store.read(names, TIMEOUT)?;
    let offset = Bounds::default().narrow(&reading, sent, &clock);
    Ok((reading.records, offset.fleet(clock.micros())))
}

fn read_one(store: &mut dyn Connection, name: &str) -> Result<(Found, Micros), StoreError> {
    crate::settings::check_name(name)
        .map_err(|error| StoreError::new(StoreErrorKind::Invalid, error))?;
    let (mut records, now) = read(store, &[name])?;
    let missing = || Err(StoreError::new(StoreErrorKind::Other, "the store gave no answer"));
    Ok((records.pop().unwrap_or_else(missing), now))
}

fn write(store: &mut dyn Connection, name: &str, draft: &Draft) -> Written {
    store.write(&[draft.to_write(name)], TIMEOUT).pop().unwrap_or(Ok(false))
}
