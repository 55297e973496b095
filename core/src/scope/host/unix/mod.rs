//! One small mapped file per circuit, and the means to delete those that nobody needs.
//!
//! Invariants:
//! 1. No step waits for another process, and any step may be a process's last.
//! 2. A circuit's name on disk only ever leads to a whole file: it is written aside, then linked.
//! 3. A file that any process has mapped is never deleted, or the circuit or the limits would split
//!    in two. A process enters the key in its [`roster`], revokes any warrant for it, and only then
//!    opens the file. A [`sweep`] makes a [`deletion`] warrant, reads the rosters, and then deletes
//!    through the warrant. So either the sweep sees the entry, or its deletion comes before the
//!    opening, or fails.
//! 4. Nobody uses a word before the file is known to be of the present boot.
//! 5. No file is created without a spare warrant, so a full file system can always be swept.

mod boot;
mod deletion;
mod directory;
mod file;
mod format;
mod holds;
mod key;
mod lessons;
mod limits;
mod lives;
mod roster;
mod sweep;
mod tallies;

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use self::boot::Boot;
use self::directory::{Directory, is_full};
use self::file::{CircuitFile, SharedWord};
use self::holds::Hold;
use self::key::{FileId, Key};
pub(crate) use self::limits::HostLimits;
pub(super) use self::limits::list_limits;
use self::tallies::{Counter, Table};
use super::{Calls, HostError, HostErrorKind, Status};
use crate::platform::{Clock, contain};
use crate::storage::tally::{HostCounts, HostReadings};
use crate::vocabulary::MAX_NAME_BYTES;

/// A circuit's word, in memory that all its processes share. Holds no descriptor of its own.
#[derive(Debug)]
pub(crate) struct Mapping {
    // Declared first, so that it is unmapped before the hold ends.
    shared: SharedWord,
    /// Boxed, since a breaker of any scope has room for a `Mapping`.
    rest: Box<Rest>,
}

#[derive(Debug)]
struct Rest {
    counter: Option<Counter>,
    hold: Hold,
}

impl Mapping {
    /// Joins the circuit, after making it and the directory if need be.
    pub fn open(directory: &Path, name: &str) -> Result<Self, HostError> {
        if name.len() > MAX_NAME_BYTES {
            return Err(HostError::new(directory, HostErrorKind::NameTooLong(name.len())));
        }
        let (store, boot) = (Directory::open_or_create(directory)?, Boot::current()?);
        let file = FileId::Circuit(Key::of(name));
        with_room(&store, file.key(), || {
            let join = || CircuitFile::join(&store, name, boot);
            let ((shared, id), hold) =
                open_or_create(&store, file, || format::encode(name, boot), join)?;
            Ok(Self { shared, rest: Rest { counter: tallies::counter(&store, id), hold }.into() })
        })
    }

    pub fn open_existing(directory: &Path, name: &str) -> Result<Option<Self>, HostError> {
        if status(directory, name)?.is_none() {
            return Ok(None);
        }
        let (store, key, boot) = (Directory::open(directory)?, Key::of(name), Boot::current()?);
        with_room(&store, key, || {
            let (hold, _) = Hold::take(&store, key)?;
            Ok(CircuitFile::join(&store, name, boot)?
                .map(|(shared, _)| Self { shared, rest: Rest { counter: None, hold }.into() }))
        })
    }

    #[inline(always)]
    pub fn word(&self) -> &AtomicU64 {
        self.shared.word()
    }

    /// What has been learned about the streak; zero for nothing. Another circuit may share it, and
    /// it may be from an earlier boot.
    pub fn lesson(&self) -> &AtomicU64 {
        &self.rest.hold.lesson().longest_run
    }

    /// Has every process forget what it has learned. It follows the reset of the word.
    pub fn forget(&self) {
        self.rest.hold.lesson().reset(self.rest.hold.key);
    }

    /// A mark that changes with each [`forget`](Self::forget), unless it has been lost.
    #[inline]
    pub fn last_reset(&self) -> Option<u64> {
        self.rest.hold.lesson().last_reset(self.rest.hold.key)
    }

    /// Adds one to a cell of the host's totals.
    #[inline(always)]
    pub fn count(&self, cell: usize) {
        if let Some(counter) = &self.rest.counter {
            counter.add(cell);
        }
    }

    #[inline(always)]
    pub fn own_cell(&self, cell: usize) -> Option<&AtomicU64> {
        self.rest.counter.as_ref()?.own_cell(cell)
    }

    pub fn counts(&self, readings: &mut HostReadings) -> Option<HostCounts> {
        self.rest.counter.as_ref()?.read(readings)
    }

    /// Waits until the word is on disk.
    pub fn flush(&self) -> io::Result<()> {
        self.shared.flush()
    }
}

/// Takes hold of a file, and makes it if `open` finds none. Those who make files also sweep.
fn open_or_create<T>(
    store: &Directory,
    file: FileId,
    contents: impl Fn() -> Vec<u8>,
    open: impl Fn() -> Result<Option<T>, HostError>,
) -> Result<(T, Hold), HostError> {
    let (hold, holders) = Hold::take(store, file.key())?;
    loop {
        if let Some(opened) = open()? {
            return Ok((opened, hold));
        }
        holders.ensure_subdirectory(deletion::SPARE)?;
        if store.publish(&holders, &file.name(), &contents())? && hold.sweep_is_due() {
            sweep_or_log(store, None).inspect(|kept| hold.swept(*kept));
        }
    }
}

/// Tries `open` again if the file system is full: once for each worth of file that a sweep deletes.
fn with_room<T>(
    store: &Directory,
    key: Key,
    open: impl Fn() -> Result<T, HostError>,
) -> Result<T, HostError> {
    for _ in 0..2 {
        match open() {
            Err(error) if is_full(&error) => _ = sweep_or_log(store, Some(key)),
            opened => return opened,
        }
    }
    open()
}

fn sweep_or_log(store: &Directory, room_for: Option<Key>) -> Option<usize> {
    let log = |error| log::warn!(target: "tripword", "unused files were not deleted: {error}");
    let sweep = || -> Result<usize, HostError> {
        let left = sweep::run(store, room_for)?;
        Table::find(store)?.map_or(Ok(()), |table| table.free_rows(store, left))?;
        Ok(left)
    };
    sweep().map_err(|error| contain(|| log(error))).ok()
}

pub(super) fn list(directory: &Path) -> Result<Vec<Result<Status, HostError>>, HostError> {
    let (store, boot) = (Directory::open(directory)?, Boot::current()?);
    let mut read = reader(&store, boot);
    let status = |name: String| match FileId::parse(&name)? {
        FileId::Circuit(key) => read(key).transpose(),
        FileId::Limits(_) => None,
    };
    Ok(store.names()?.into_iter().filter_map(status).collect())
}

pub(super) fn status(directory: &Path, name: &str) -> Result<Option<Status>, HostError> {
    reader(&Directory::open(directory)?, Boot::current()?)(Key::of(name))
}

fn reader(store: &Directory, boot: Boot) -> impl FnMut(Key) -> Result<Option<Status>, HostError> {
    let (table, mut readings) = (Table::find(store).ok().flatten(), HostReadings::default());
    move |key| {
        let Some(file) = CircuitFile::inspect(store, key, boot)? else { return Ok(None) };
        let circuit =
            file.load().map_err(|error| store.error(&FileId::Circuit(key).name(), error))?;
        let counts = table.as_ref().and_then(|table| table.counts(file.id(key), &mut readings));
        let status = |name| Status::new(name, circuit, circuit.time_at(Clock::default().micros()));
        Ok(file.into_name().map(|name| Status { calls: counts.map(Calls::of), ..status(name) }))
    }
}
