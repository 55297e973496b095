//! What a fleet needs of a store: a batched read and a conditional write. It knows no rules.

use std::time::{Duration, SystemTime};

use super::{StoreError, StoreErrorKind};

/// A place that keeps one versioned record per circuit.
pub trait Store: Send + Sync + 'static {
    /// Makes a client, which one thread of one process will use. A forked child makes its own.
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError>;
}

/// A client of a [`Store`]. It is kept after an error, so it must reconnect by itself.
///
/// Each call blocks for about `timeout` at most, and never returns the reply to an earlier one.
pub trait Connection: Send {
    /// Reads the records of `names`, which are distinct. It must see every write that has landed.
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError>;

    /// Makes each write atomically, if its condition holds, and answers in the same order.
    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written>;

    /// The name of every circuit that has a record, for operators. `timeout` is per request.
    fn names(&mut self, timeout: Duration) -> Result<Vec<String>, StoreError> {
        let _ = timeout;
        Err(StoreError::new(StoreErrorKind::Other, "this store cannot list its circuits"))
    }

    /// Creates whatever holds the records, and says whether it was missing.
    fn prepare(&mut self, timeout: Duration) -> Result<bool, StoreError> {
        let _ = timeout;
        Ok(false)
    }
}

/// The answer to a read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// One for each name, in order.
    pub records: Vec<Found>,
    /// The store's clock at some moment of the request, rounded down to `resolution`.
    pub time: SystemTime,
    /// The step of that clock.
    pub resolution: Duration,
}

impl Reading {
    /// See the fields.
    pub fn new(records: Vec<Found>, time: SystemTime, resolution: Duration) -> Self {
        Self { records, time, resolution }
    }
}

/// One name's record, or `None` if it surely has none. A key that was not read is an error.
pub type Found = Result<Option<Stored>, StoreError>;

/// A record as the store holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// The version that it was written with, or 0 if the entry is damaged and has none.
    pub version: u64,
    /// The record.
    pub body: Vec<u8>,
}

impl Stored {
    /// See the fields.
    pub fn new(version: u64, body: impl Into<Vec<u8>>) -> Self {
        Self { version, body: body.into() }
    }
}

/// A conditional write.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Write<'a> {
    /// The circuit.
    pub name: &'a str,
    /// The version that must be stored now; `None` if there must be no record.
    pub expected: Option<u64>,
    /// The new version: random, so that none comes round again after a failover, and never 0.
    pub version: u64,
    /// The new record.
    pub body: String,
    /// If set, the store may delete the record once it has gone unwritten for this long.
    pub expires: Option<Duration>,
}

impl<'a> Write<'a> {
    /// A write that never expires.
    pub fn new(name: &'a str, expected: Option<u64>, version: u64, body: String) -> Self {
        Self { name, expected, version, body, expires: None }
    }
}

/// Whether the condition held. After an error the write may have landed, or may yet.
pub type Written = Result<bool, StoreError>;
