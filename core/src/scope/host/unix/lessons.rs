//! What a store's breakers have learned about their streaks: one mapped table for all its circuits.
//!
//! `lessons1` is a table of 4,096 entries, which the low 12 bits of a circuit's key choose from.
//! Circuits may collide, and the file may be lost: a lesson expires by itself. A process that cannot
//! map the whole table learns alone.
//!
//! An entry is two words of 8 bytes, in the machine's byte order, changed by atomic operations on a
//! shared mapping. The first holds what has been learned about the streak, or zero.
//!
//! | bits | field |
//! |---|---|
//! | 0-7 | the longest recent run of failures that a success ended, at most 255 |
//! | 8-63 | the second of `CLOCK_MONOTONIC` in which a run of at least half that length last ended |
//!
//! The run counts from one second before that time to 54 seconds after it, and is 0 otherwise.
//!
//! A reset zeroes that word, and marks the second, by which each process knows to forget the rest
//! of what it has learned. The mark's high half becomes the high 32 bits of the circuit's key, and
//! its low half rises by one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::OFlags;

use super::directory::Directory;
use super::key::Key;

const FILE: &str = "lessons1";
const ENTRIES: usize = 4096;
const BYTES: usize = ENTRIES * size_of::<Lesson>();

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Lesson {
    pub longest_run: AtomicU64,
    reset: AtomicU64,
}

impl Lesson {
    /// Release: whoever sees the mark finds the circuit closed by that reset.
    pub fn reset(&self, key: Key) {
        self.longest_run.store(0, Relaxed);
        let next = |old| Some(tag(key) << 32 | u64::from((old as u32).wrapping_add(1)));
        let _ = self.reset.fetch_update(Release, Relaxed, next);
    }

    /// The mark, unless it is another circuit's.
    #[inline]
    pub fn last_reset(&self, key: Key) -> Option<u64> {
        Some(self.reset.load(Acquire)).filter(|mark| mark >> 32 == tag(key))
    }
}

#[inline]
fn tag(key: Key) -> u64 {
    (key.0 >> 96) as u64
}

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

    pub fn of(&self, key: Key) -> &Lesson {
        // SAFETY: the mapping starts on a page, holds `ENTRIES` of them and lives as long as `self`.
        // Every process writes it only atomically, any bits are valid, and none shortens the file.
        unsafe { &*self.0.as_ptr().cast::<Lesson>().add(key.0 as usize % ENTRIES) }
    }
}
