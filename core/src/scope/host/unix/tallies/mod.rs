//! The host's totals: one mapped file for a store, with a row for each thread of each breaker.
//!
//! Invariants:
//! 1. A row has one writer: its page belongs to one seat, a seat to the process that has its lock,
//!    and that process lends the row to one thread.
//! 2. Counts are never moved or cleared while their file exists. The next process takes over a
//!    dead one's seat and goes on adding, so no sum falls, and a kill loses nothing.
//! 3. The file grows with the most processes, threads and circuits that there have been at once.

mod counter;
mod file;
mod seat;

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use rustix::fs::OFlags;

pub(crate) use self::counter::Counter;
pub(super) use self::file::Id;
use self::file::{BLANK_PAGE, NAME, Row, TalliesFile};
use self::seat::Seat;
use super::directory::{Directory, Identity};
use super::key::FileId;
use super::lives::Descriptor;
use crate::platform::{Lock, contain, fork};
use crate::scope::host::{HostError, HostErrorKind};
use crate::storage::tally::{HostCounts, HostReadings, ROWS};

static TABLES: Lock<BTreeMap<Identity, Weak<Table>>> = Lock::new(BTreeMap::new());

/// A store's tallies file, as one process has it.
pub(super) struct Table {
    file: TalliesFile,
    /// Taken at the first count, so that a process that only looks has none.
    seat: Lock<Option<Seat>>,
    /// Why a call went uncounted. A scrape logs it, since a call's path runs no user's code.
    fault: Lock<Option<io::Error>>,
}

/// `None` if the file can be neither found nor made. A circuit and limits work without it.
pub(super) fn counter(store: &Directory, id: Id) -> Option<Counter> {
    let open = || match Table::find(store)? {
        None => store.publish(store, NAME, &BLANK_PAGE).and_then(|_| Table::find(store)),
        found => Ok(found),
    };
    // A sweep may remove the draft.
    let table = std::iter::repeat_with(open).find_map(Result::transpose)?;
    Some(Counter::new(table.inspect_err(complain).ok()?, id))
}

fn metadata(store: &Directory, file: FileId) -> Result<Option<Metadata>, HostError> {
    let name = file.name();
    let found = match file {
        FileId::Circuit(_) => store.file(&name, OFlags::RDONLY)?.map(|file| file.metadata()),
        // Closing another descriptor could end this process's locks.
        FileId::Limits(_) => {
            Descriptor::open(store, &name)?.map(|it| it.with(|lives| lives.file.metadata()))
        }
    };
    found.transpose().map_err(|error| store.error(&name, error))
}

fn complain(error: &impl std::fmt::Display) {
    contain(|| log::warn!(target: "tripword", "the host's totals lack some calls: {error}"));
}

impl Table {
    pub fn find(store: &Directory) -> Result<Option<Arc<Self>>, HostError> {
        let Some(descriptor) = Descriptor::open(store, NAME)? else { return Ok(None) };
        let mut tables = TABLES.lock();
        if let Some(known) = tables.get(&descriptor.identity()).and_then(Weak::upgrade) {
            return Ok(Some(known));
        }
        if !descriptor.with(|lives| lives.file.metadata()).is_ok_and(|file| file.is_file()) {
            return Err(store.error(NAME, HostErrorKind::Foreign));
        }
        let (seat, fault) = Default::default();
        let table = Arc::new(Self { file: TalliesFile::new(descriptor), seat, fault });
        tables.retain(|_, other| other.strong_count() > 0);
        tables.insert(table.file.descriptor.identity(), Arc::downgrade(&table));
        Ok(Some(table))
    }

    fn lend(&self, id: Id) -> Option<(usize, &Row)> {
        let mut seat = self.seat.lock();
        let own = seat.take().filter(|seat| seat.generation == fork::generation());
        let lent = own.map_or_else(|| Seat::take(&self.file), Ok);
        let lent = lent.and_then(|own| seat.insert(own).lend(&self.file, id));
        lent.map_err(|error| *self.fault.lock() = Some(error)).ok()
    }

    fn take_back(&self, number: usize, row: &Row) {
        if let Some(seat) = &mut *self.seat.lock() {
            seat.take_back(number, Id(row.id.load(Relaxed)));
        }
    }

    /// The sums for `id`. The file is read once for all that share `readings`.
    pub fn counts(&self, id: Id, readings: &mut HostReadings) -> Option<HostCounts> {
        let read = || {
            let fault = self.fault.lock().take();
            fault.inspect(complain);
            self.read().inspect_err(complain).ok()
        };
        let file = self.file.descriptor.identity();
        let sums = readings.entry(file).or_insert_with(read).as_ref()?;
        let mut counts = sums.get(&id.0).cloned().unwrap_or_default();
        counts.source = (file, id.0);
        Some(counts)
    }

    fn read(&self) -> io::Result<HashMap<u64, HostCounts>> {
        let (mut sums, mut living) = (HashMap::<u64, HostCounts>::default(), HashMap::default());
        for page in self.file.pages()?.iter() {
            let is_live = *living.entry(page.seat.load(Relaxed)).or_insert_with_key(|&seat| {
                !self.file.descriptor.with(|lives| lives.has_ended(seat))
            });
            for row in &page.rows {
                // Acquire: pairs with `Seat::lend`.
                let id = Id(row.id.load(Acquire));
                if id != Id::FREE && id.part() < ROWS {
                    sums.entry(id.with_part(0).0).or_default().add(id.part(), &row.cells, is_live);
                }
            }
        }
        Ok(sums)
    }

    /// Frees the rows of deleted files, if it names more files than the `left` that exist.
    pub fn free_rows(&self, store: &Directory, left: usize) -> Result<(), HostError> {
        let pages = self.file.pages().map_err(|error| store.error(NAME, error))?;
        let rows = || {
            let rows = pages.iter().flat_map(|page| &page.rows);
            rows.map(|row| (row, Id(row.id.load(Acquire)))).filter(|(_, id)| *id != Id::FREE)
        };
        // Before the listing, so that a file that is missing from it is gone, and not just new.
        let mut gone: HashSet<Id> = rows().map(|(_, id)| id.with_part(0)).collect();
        if gone.len() <= left {
            return Ok(());
        }
        for file in store.names()?.iter().filter_map(|name| FileId::parse(name)) {
            match metadata(store, file) {
                Err(error) if matches!(error.kind(), HostErrorKind::SymbolicLink) => {}
                found => _ = found?.map(|metadata| gone.remove(&Id::of(file, &metadata))),
            }
        }
        for (row, id) in rows().filter(|(_, id)| gone.contains(&id.with_part(0))) {
            let _ = row.id.compare_exchange(id.0, Id::FREE.0, Relaxed, Relaxed);
        }
        pages.get(0).inspect(|first| _ = first.sweeps.fetch_add(1, Release));
        Ok(())
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let own = self.seat.lock().take().filter(|seat| seat.generation == fork::generation());
        own.inspect(|seat| seat.leave(&self.file));
    }
}
