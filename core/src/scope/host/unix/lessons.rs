//! What a store's breakers have learned about their streaks: one mapped table for all its circuits.
//!
//! `lessons1` is a table of 4,096 words of 8 bytes, in the machine's byte order, changed by atomic
//! operations on a shared mapping. The low 12 bits of a circuit's key choose its word, which holds
//! what has been learned about its streak, or zero. Circuits may collide, and the file may be lost:
//! a lesson expires by itself. A process that cannot map the whole table learns alone. A reset
//! zeroes the word.
//!
//! | bits | field |
//! |---|---|
//! | 0-7 | the longest recent run of failures that a success ended, at most 255 |
//! | 8-63 | the second of `CLOCK_MONOTONIC` in which a run of at least half that length last ended |
//!
//! The run counts from one second before that time to 54 seconds after it, and is 0 otherwise.

use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::OFlags;

use super::directory::Directory;
use super::format::Key;

const FILE: &str = "lessons1";
const ENTRIES: usize = 4096;
const BYTES: usize = ENTRIES * size_of::<AtomicU64>();

#[derive(Debug)]
pub(super) struct Lessons(MmapRaw);

impl Lessons {
    /// `None` if the table can be neither found nor made. A circuit works without it.
    pub fn open(holders: &Directory) -> Option<Self> {
        let open = || holders.file(FILE, OFlags::RDWR).ok();
        let file = open()?.or_else(|| {
            // Written in full, or a full file system would end its first writer with SIGBUS.
            holders.publish(holders, FILE, &vec![0; BYTES]).ok()?;
            open()?
        })?;
        file.metadata().ok().filter(|file| file.is_file() && file.len() == BYTES as u64)?;
        MmapOptions::new().len(BYTES).map_raw(&file).ok().map(Self)
    }

    pub fn of(&self, key: Key) -> &AtomicU64 {
        // SAFETY: the mapping starts on a page, holds `ENTRIES` of them and lives as long as `self`.
        // Every process writes it only atomically, any bits are valid, and none shortens the file.
        unsafe { &*self.0.as_ptr().cast::<AtomicU64>().add(key.0 as usize % ENTRIES) }
    }
}
