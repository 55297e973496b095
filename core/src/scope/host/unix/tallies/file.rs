//! The bytes of the tallies file.
//!
//! `.tallies1` is up to 1 GiB of pages of 4,096 bytes. It grows by appending a page of zeroes, and
//! whoever finds its last page cut short appends the rest. All its numbers have 8 bytes, are in the
//! machine's byte order, and change atomically in a shared mapping.
//!
//! | offset in a page | field |
//! |---|---|
//! | 0 | the seat that has claimed the page, for good, or 0 |
//! | 8 | in the first page: how many sweeps have freed rows |
//! | 16 | 1 if its rows may show calls under way: set when one is lent, and cleared on leaving the seat |
//! | 128 | 31 rows, each an id (0 if the row is free) and 15 counts |
//!
//! | low 4 bits of the id | counts |
//! |---|---|
//! | 4 | a circuit's calls: admitted, success, failure, ignored, abandoned; rejected as open, probing, forced open, overloaded; let through by a dry run; rejected as unavailable, shed |
//! | 5, then 6 | its transitions, at 5 × old + new, of closed, open, half-open, forced open, forced closed |
//! | 8 | the overflows of limits: request, pending, connection, pool, retry, rate, at the default priority and then at high |
//!
//! The rest of an id is from the first 8 bytes of the SHA-256 of the key, its file's inode, and
//! that file's time of birth in nanoseconds (or 0), all big-endian.
//!
//! A process takes the lowest seat from 1 whose byte of the file it can lock with `fcntl`. It
//! counts the calls that the seat's last owner left unfinished as abandoned, and gives each of its
//! threads a row in the seat's pages. A total is the sum of an id's rows; calls in flight are
//! summed over locked seats only. A sweep frees the rows of files that have been deleted.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use memmap2::{MmapOptions, MmapRaw};
use once_cell::race::OnceBox;
use rustix::fs::{OFlags, fcntl_setfl};
use sha2::{Digest, Sha256};

use super::super::key::FileId;
use super::super::lives::Descriptor;
use crate::storage::tally::ROW_CELLS;

pub(super) const NAME: &str = ".tallies1";
pub(super) const BLANK_PAGE: [u8; size_of::<Page>()] = [0; _];
pub(super) const PAGE_ROWS: usize = 31;
/// The file is mapped in pieces of this many pages, so that a row never moves as it grows.
const SEGMENT_PAGES: usize = 1024;
const SEGMENTS: usize = 256;

/// Whose counts a row holds, and in the low two bits which part of them. Zero for a free row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in super::super) struct Id(pub u64);

impl Id {
    pub(super) const FREE: Self = Self(0);
    const PART: u64 = 0b0011;
    const CIRCUIT: u64 = 0b0100;
    const LIMITS: u64 = 0b1000;

    /// A file that is deleted and made again gets another, so stale rows never count for it.
    pub fn of(file: FileId, metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let digest = Sha256::new()
            .chain_update(file.key().0.to_be_bytes())
            .chain_update(metadata.ino().to_be_bytes())
            .chain_update((born.unwrap_or_default().as_nanos() as u64).to_be_bytes())
            .finalize();
        let kind = if matches!(file, FileId::Circuit(_)) { Self::CIRCUIT } else { Self::LIMITS };
        Self(u64::from_be_bytes(std::array::from_fn(|at| digest[at])) & !0xf | kind)
    }

    /// Whether it is that of a circuit's first row.
    pub(super) fn has_calls(self) -> bool {
        self.0 & 0xf == Self::CIRCUIT
    }

    pub(super) fn part(self) -> usize {
        (self.0 & Self::PART) as usize
    }

    pub(super) fn with_part(self, part: usize) -> Self {
        Self(self.0 & !Self::PART | part as u64)
    }
}

/// One thread writes its cells, and they have cache lines of their own.
#[repr(C, align(128))]
pub(super) struct Row {
    pub id: AtomicU64,
    pub cells: [AtomicU64; ROW_CELLS],
}

#[repr(C)]
pub(super) struct Page {
    /// Zero until a seat claims the page, which it then has for good.
    pub seat: AtomicU64,
    /// In the first page: how many sweeps have freed rows.
    pub sweeps: AtomicU64,
    /// 1 from the lending of a row until the process leaves its seat in good order.
    pub in_use: AtomicU64,
    pub rows: [Row; PAGE_ROWS],
}

const _: () = assert!(size_of::<Page>() == 4096);

pub(super) struct TalliesFile {
    pub descriptor: Descriptor,
    segments: [OnceBox<MmapRaw>; SEGMENTS],
}

impl TalliesFile {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { descriptor, segments: std::array::from_fn(|_| OnceBox::new()) }
    }

    /// The pages that exist now.
    pub fn pages(&self) -> io::Result<Pages<'_>> {
        self.descriptor.with(|lives| {
            let (length, page) = (lives.file.metadata()?.len(), size_of::<Page>() as u64);
            // Or the counts that are left in it would appear when the file next grows.
            let cut_at = (length % page) as usize;
            let is_mended = cut_at > 0 && append(&lives.file, &BLANK_PAGE[cut_at..]).is_ok();
            let count = length / page + u64::from(is_mended);
            let count = count.min((SEGMENTS * SEGMENT_PAGES) as u64) as usize;
            for (number, segment) in
                self.segments[..count.div_ceil(SEGMENT_PAGES)].iter().enumerate()
            {
                let bytes = SEGMENT_PAGES * size_of::<Page>();
                let mut options = MmapOptions::new();
                options.offset((number * bytes) as u64).len(bytes);
                segment.get_or_try_init(|| options.map_raw(&lives.file).map(Box::new))?;
            }
            Ok(Pages { file: self, count })
        })
    }

    /// Adds a blank page.
    pub fn grow(&self) -> io::Result<()> {
        if self.pages()?.count == SEGMENTS * SEGMENT_PAGES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.descriptor.with(|lives| append(&lives.file, &BLANK_PAGE))
    }
}

/// It overwrites no other process's page, and leaves no hole that a full file system would turn
/// into a SIGBUS.
fn append(mut file: &File, zeroes: &[u8]) -> io::Result<()> {
    fcntl_setfl(file, OFlags::APPEND)?;
    file.write_all(zeroes)
}

#[derive(Clone, Copy)]
pub(super) struct Pages<'a> {
    file: &'a TalliesFile,
    count: usize,
}

impl<'a> Pages<'a> {
    pub fn get(self, number: usize) -> Option<&'a Page> {
        let segment = self.file.segments.get(number / SEGMENT_PAGES)?.get()?;
        // SAFETY: the segment starts on a page and lives as long as the file, which held `count`
        // pages and is never shortened. A page is all atomics, of which any bits are valid.
        (number < self.count)
            .then(|| unsafe { &*segment.as_ptr().cast::<Page>().add(number % SEGMENT_PAGES) })
    }

    pub fn iter(self) -> impl Iterator<Item = &'a Page> {
        (0..).map_while(move |number| self.get(number))
    }

    /// Rows are numbered through the whole file.
    pub fn row(self, number: usize) -> Option<&'a Row> {
        Some(&self.get(number / PAGE_ROWS)?.rows[number % PAGE_ROWS])
    }
}
