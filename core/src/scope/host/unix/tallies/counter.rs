//! What a call does to be counted for its host: it adds one in a row that is its thread's alone.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicI64, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed,
};

use super::Table;
use super::file::{Id, Row};
use super::seat::{abandon_unfinished, balance};
use crate::platform::fork;
use crate::platform::threads::{PerThread, add_one};
use crate::storage::tally::{HostCounts, HostReadings, ROW_CELLS, ROWS};

/// After failing to get a row, as on a full file system, a thread skips this many counts before it
/// spends system calls on another try.
const PAUSE: u32 = 1000;

/// One thread's rows. Relaxed throughout: only that thread uses them.
#[derive(Default)]
struct Lane {
    rows: [AtomicPtr<Row>; ROWS],
    /// The process that the rows were lent to.
    generation: AtomicU32,
    pause: AtomicU32,
    numbers: [AtomicUsize; ROWS],
    /// Of the first row when it was lent: an earlier user's calls may have ended in other rows.
    balance_before: AtomicI64,
}

impl Lane {
    #[inline(always)]
    fn row(&self, part: usize) -> Option<&Row> {
        if self.generation.load(Relaxed) != fork::generation() {
            return None;
        }
        // SAFETY: it is null, or points into a mapping of the table, which outlives its lanes.
        unsafe { self.rows.get(part)?.load(Relaxed).as_ref() }
    }
}

/// One breaker's, or one `Limits`', part in the host's totals.
pub(crate) struct Counter {
    lanes: PerThread<Lane>,
    id: Id,
    table: Arc<Table>,
}

impl std::fmt::Debug for Counter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.id.fmt(formatter)
    }
}

impl Counter {
    pub(super) fn new(table: Arc<Table>, id: Id) -> Self {
        Self { lanes: PerThread::default(), id, table }
    }

    /// Wait-free, but for a thread's first, which takes a lock of this process.
    #[inline(always)]
    pub fn add(&self, cell: usize) {
        self.own_cell(cell).map_or_else(|| self.add_in_new_row(cell), add_one);
    }

    #[inline(always)]
    pub fn own_cell(&self, cell: usize) -> Option<&AtomicU64> {
        Some(&self.lanes.mine()?.row(cell / ROW_CELLS)?.cells[cell % ROW_CELLS])
    }

    #[cold]
    #[inline(never)]
    fn add_in_new_row(&self, cell: usize) {
        let part = cell / ROW_CELLS;
        self.lanes.with(|lane| {
            if lane.generation.swap(fork::generation(), Relaxed) != fork::generation() {
                lane.rows.iter().for_each(|row| row.store(ptr::null_mut(), Relaxed));
            }
            let is_paused = || lane.pause.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
            if lane.row(part).is_none() && is_paused().is_err() {
                match self.table.lend(self.id.with_part(part)) {
                    Some((number, row)) => {
                        lane.rows[part].store(ptr::from_ref(row).cast_mut(), Relaxed);
                        lane.numbers[part].store(number, Relaxed);
                        if part == 0 {
                            lane.balance_before.store(balance(row), Relaxed);
                        }
                    }
                    None => lane.pause.store(PAUSE, Relaxed),
                }
            }
            lane.row(part).inspect(|row| add_one(&row.cells[cell % ROW_CELLS]));
        });
    }

    /// The sums of all processes, or `None` if the file cannot be read.
    pub fn read(&self, readings: &mut HostReadings) -> Option<HostCounts> {
        self.table.counts(self.id, readings)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        if self.id.has_calls() {
            abandon_unfinished(&self.lanes.fold(Vec::new(), &|mut rows, lane| {
                rows.extend(lane.row(0).map(|row| (row, lane.balance_before.load(Relaxed))));
                rows
            }));
        }
        self.lanes.fold((), &|(), lane| {
            for (part, number) in lane.numbers.iter().enumerate() {
                lane.row(part).inspect(|row| self.table.take_back(number.load(Relaxed), row));
            }
        });
    }
}
