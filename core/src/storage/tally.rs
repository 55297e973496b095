//! Exact counts that cost a call no shared write.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use crate::platform::threads::{PerThread, add_one};
use crate::storage::window::Successes;
use crate::vocabulary::{Priority, Reason, Resource, State, TransitionCounts};

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Admitted,
    Successes,
    Failures,
    Ignored,
    Abandoned,
    /// Rejected, but let through by `dry_run`.
    LetThrough,
    Rejected(Reason),
}

/// With the window's counts they fill one padded line.
const TALLIES: usize = 5 + Reason::ALL.len();

impl Tally {
    /// Host scope stores counts in this order.
    #[inline]
    pub const fn index(self) -> usize {
        match self {
            Self::Admitted => 0,
            Self::Successes => 1,
            Self::Failures => 2,
            Self::Ignored => 3,
            Self::Abandoned => 4,
            // That reason is a registry's, and no breaker's.
            Self::LetThrough => 5 + Reason::NoEndpoint as usize,
            Self::Rejected(reason) => 5 + reason as usize,
        }
    }
}

/// What one thread has counted for one breaker.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ThreadTallies {
    pub window: Successes,
    tallies: [AtomicU64; TALLIES],
}

pub(crate) type Tallies = PerThread<ThreadTallies>;

impl ThreadTallies {
    pub const fn offset_of(tally: Tally) -> usize {
        std::mem::offset_of!(Self, tallies) + tally.index() * size_of::<AtomicU64>()
    }

    #[inline(always)]
    pub fn add(&self, tally: Tally) {
        add_one(&self.tallies[tally.index()]);
    }
}

/// The sums over all threads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals([u64; TALLIES]);

impl Totals {
    pub fn of(tallies: &Tallies) -> Self {
        tallies.fold(Self::default(), &|totals, mine| totals.plus(&mine.tallies))
    }

    /// Acquire: a dry run's rejection is never seen without its [`Tally::LetThrough`], read later.
    #[inline]
    pub fn plus(mut self, row: &[AtomicU64]) -> Self {
        for (sum, count) in self.0.iter_mut().zip(&row[..TALLIES]) {
            *sum = sum.wrapping_add(count.load(Ordering::Acquire));
        }
        self
    }

    pub fn unfinished(&self) -> u64 {
        self.balance().max(0).cast_unsigned()
    }

    /// The calls that began less those that ended. A call may begin in one row and end in another.
    pub fn balance(&self) -> i64 {
        let sum = |tallies: &[Tally]| wrapping_sum(tallies.iter().map(|tally| self.get(*tally)));
        let ended = sum(&[Tally::Successes, Tally::Failures, Tally::Ignored, Tally::Abandoned]);
        sum(&[Tally::Admitted, Tally::LetThrough]).wrapping_sub(ended).cast_signed()
    }

    pub fn rejections(&self) -> [u64; Reason::ALL.len()] {
        std::array::from_fn(|i| self.get(Tally::Rejected(Reason::ALL[i])))
    }

    #[inline(always)]
    pub fn get(&self, tally: Tally) -> u64 {
        if matches!(tally, Tally::Rejected(Reason::NoEndpoint)) { 0 } else { self.0[tally.index()] }
    }
}

/// A file may hold any numbers.
pub(crate) fn wrapping_sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::wrapping_add)
}

/// Host scope keeps counts in cells, this many to a row.
pub(crate) const ROW_CELLS: usize = 15;
/// A circuit's first row has its tallies, and the others its transitions.
pub(crate) const ROWS: usize = 3;
const STATES: usize = State::ALL.len();

const _: () = assert!(TALLIES <= ROW_CELLS && STATES * STATES <= (ROWS - 1) * ROW_CELLS);

/// The sums over all of a host's processes, for one circuit or one name of limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostCounts {
    pub source: Source,
    rows: [[u64; ROW_CELLS]; ROWS],
    of_the_living: Totals,
}

/// A tallies file's device and inode, and an id in that file.
pub(crate) type Source = ((u64, u64), u64);

/// What one scrape has read of each file, by id.
pub(crate) type HostReadings = HashMap<(u64, u64), Option<HashMap<u64, HostCounts>>>;

#[cfg_attr(not(all(feature = "host", unix)), allow(dead_code))]
impl HostCounts {
    pub fn transition_cell(old: State, new: State) -> usize {
        ROW_CELLS + old as usize * STATES + new as usize
    }

    pub fn overflow_cell(priority: Priority, resource: Resource) -> usize {
        priority as usize * Resource::ALL.len() + resource as usize
    }

    /// Takes in one thread's row.
    pub fn add(&mut self, part: usize, row: &[AtomicU64; ROW_CELLS], is_live: bool) {
        for (sum, cell) in self.rows[part].iter_mut().zip(row) {
            // Acquire: as for `Totals::plus`.
            *sum = sum.wrapping_add(cell.load(Ordering::Acquire));
        }
        if is_live && part == 0 {
            self.of_the_living = self.of_the_living.plus(row);
        }
    }

    pub fn get(&self, cell: usize) -> u64 {
        self.rows.as_flattened()[cell]
    }

    pub fn totals(&self) -> Totals {
        Totals(std::array::from_fn(|cell| self.get(cell)))
    }

    pub fn in_flight(&self) -> u64 {
        self.of_the_living.unfinished()
    }

    pub fn transitions(&self) -> TransitionCounts<u64> {
        let count = |old, new| self.get(Self::transition_cell(State::ALL[old], State::ALL[new]));
        std::array::from_fn(|old| std::array::from_fn(|new| count(old, new)))
    }
}
