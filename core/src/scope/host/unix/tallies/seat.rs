//! A process's own pages of the tallies file, whose rows it lends to its threads.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::{HashMap, HashSet};

use super::file::{Id, PAGE_ROWS, Page, Pages, Row, TalliesFile};
use crate::platform::fork;
use crate::storage::tally::{Tally, Totals};

pub(super) struct Seat {
    /// Also the byte of the file that its process keeps locked.
    number: u64,
    /// A forked child needs a seat of its own.
    pub generation: u32,
    lent: HashSet<usize>,
    /// The other rows, by their ids when the first page showed `sweeps`.
    spare: HashMap<Id, Vec<usize>>,
    sweeps: Option<u64>,
    /// No page before this one is blank.
    next_page: usize,
}

pub(super) fn balance(row: &Row) -> i64 {
    Totals::default().plus(&row.cells).balance()
}

/// Counts as abandoned the calls that are under way in these rows of one circuit, each of which
/// comes with its [`balance`] from before any of those calls.
pub(super) fn abandon_unfinished(rows: &[(&Row, i64)]) {
    let since = |&(row, before): &(&Row, i64)| balance(row).wrapping_sub(before);
    let unfinished = rows.iter().map(since).fold(0, i64::wrapping_add).max(0);
    if let Some((row, _)) = rows.first() {
        row.cells[Tally::Abandoned.index()].fetch_add(unfinished.cast_unsigned(), Relaxed);
    }
}

impl Seat {
    /// Takes the lowest seat that no live process has, with the rows that it had before.
    pub fn take(file: &TalliesFile) -> io::Result<Self> {
        let number = file.descriptor.with(|lives| lives.begin_lowest())?;
        let (lent, spare, sweeps, next_page) = Default::default();
        let mut seat =
            Self { number, generation: fork::generation(), lent, spare, sweeps, next_page };
        // Only now, since the last owner may have added pages until it died.
        let pages = file.pages().inspect_err(|_| seat.leave(file))?;
        if seat.own(pages).any(|(_, page)| page.in_use.load(Relaxed) != 0) {
            seat.list_spare_rows(pages);
            for (_, numbers) in seat.spare.iter().filter(|(id, _)| id.has_calls()) {
                let rows = numbers.iter().filter_map(|&number| Some((pages.row(number)?, 0)));
                abandon_unfinished(&Vec::from_iter(rows));
            }
        }
        Ok(seat)
    }

    /// Every row has been taken back.
    pub fn leave(&self, file: &TalliesFile) {
        if let Ok(pages) = file.pages() {
            let used = self.own(pages).filter(|(_, page)| page.in_use.load(Relaxed) != 0);
            used.for_each(|(_, page)| page.in_use.store(0, Relaxed));
        }
        file.descriptor.with(|lives| lives.end(self.number));
    }

    /// Its pages, each with the number of its first row.
    fn own<'a>(&self, pages: Pages<'a>) -> impl Iterator<Item = (usize, &'a Page)> + use<'a> {
        let seat = self.number;
        let numbered = (0..).step_by(PAGE_ROWS).zip(pages.iter());
        numbered.filter(move |(_, page)| page.seat.load(Relaxed) == seat)
    }

    fn own_rows<'a>(&self, pages: Pages<'a>) -> impl Iterator<Item = (usize, Id)> + use<'a> {
        let rows = self.own(pages).flat_map(|(first, page)| (first..).zip(&page.rows));
        rows.map(|(number, row)| (number, Id(row.id.load(Relaxed))))
    }

    /// Does nothing unless the list is out of date.
    fn list_spare_rows(&mut self, pages: Pages<'_>) {
        // Acquire: the rows that those sweeps freed are seen to be free.
        let sweeps = pages.get(0).map_or(0, |first| first.sweeps.load(Acquire));
        if self.sweeps.replace(sweeps) != Some(sweeps) {
            self.spare.clear();
            for (number, id) in self.own_rows(pages).filter(|it| !self.lent.contains(&it.0)) {
                self.spare.entry(id).or_default().push(number);
            }
        }
    }

    /// A spare row that has `id`, or else a free one.
    fn find(&mut self, pages: Pages<'_>, id: Id) -> Option<usize> {
        let mut ids = [id, Id::FREE].into_iter();
        // A program that makes one breaker after another takes a seat for each, and needs no list.
        if self.sweeps.is_none() && self.lent.is_empty() {
            return ids.find_map(|id| self.own_rows(pages).find(|it| it.1 == id)).map(|it| it.0);
        }
        self.list_spare_rows(pages);
        ids.find_map(|id| self.spare.get_mut(&id)?.pop())
    }

    /// A row for `id` that no other thread writes, and its number.
    pub fn lend<'a>(&mut self, file: &'a TalliesFile, id: Id) -> io::Result<(usize, &'a Row)> {
        loop {
            let pages = file.pages()?;
            if let Some(number) = self.find(pages, id)
                && let Some(page) = pages.get(number / PAGE_ROWS)
            {
                let row = &page.rows[number % PAGE_ROWS];
                if row.id.load(Relaxed) != id.0 {
                    row.cells.iter().for_each(|cell| cell.store(0, Relaxed));
                    // Release: whoever sees the id does not see another's counts.
                    row.id.store(id.0, Release);
                }
                page.in_use.store(1, Relaxed);
                self.lent.insert(number);
                return Ok((number, row));
            }
            if !self.claim_page(pages) {
                file.grow()?;
            }
        }
    }

    fn claim_page(&mut self, pages: Pages<'_>) -> bool {
        while let Some(page) = pages.get(self.next_page) {
            let first_row = self.next_page * PAGE_ROWS;
            self.next_page += 1;
            if page.seat.load(Relaxed) == 0
                && page.seat.compare_exchange(0, self.number, Relaxed, Relaxed).is_ok()
            {
                self.spare.insert(Id::FREE, (first_row..first_row + PAGE_ROWS).rev().collect());
                return true;
            }
        }
        false
    }

    /// `id` is what the row holds now: a sweep may have freed it.
    pub fn take_back(&mut self, number: usize, id: Id) {
        self.lent.remove(&number);
        self.spare.entry(id).or_default().push(number);
    }
}
