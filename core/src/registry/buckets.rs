//! A hash table of addresses, of a fixed size, with one writer and wait-free readers.
//!
//! A search nearly always reads one cache line. An address never moves, and a bucket counts the
//! addresses that passed it for want of room, so a removal leaves no tombstone.

use std::hint::cold_path;

use super::hazard::NONE;
use crate::platform::sync::{AtomicU64, AtomicUsize, Ordering};

const SLOTS: usize = 7;
/// The addresses to a bucket in a full table. About one in fifty then passes its own bucket.
const LOAD: usize = 4;

const EACH_TAG: u64 = 0x0001_0101_0101_0101;

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    /// A byte of each slot's hash, or zero if it is empty. The last byte counts those that passed.
    tags: AtomicU64,
    slots: [AtomicUsize; SLOTS],
}

impl Bucket {
    fn tags(&self) -> [u8; SLOTS + 1] {
        self.tags.load(Ordering::Relaxed).to_le_bytes()
    }

    /// The top bit of each byte whose tag is that of `hash`, and seldom of another.
    #[inline(always)]
    fn matches(&self, hash: u64) -> u64 {
        let differences = self.tags.load(Ordering::Acquire) ^ (u64::from(tag_of(hash)) * EACH_TAG);
        differences.wrapping_sub(EACH_TAG) & !differences & EACH_TAG << 7
    }

    fn set_tag(&self, index: usize, tag: u8) {
        let mut tags = self.tags();
        tags[index] = tag;
        self.tags.store(u64::from_le_bytes(tags), Ordering::Release);
    }

    /// A count that has reached its top stays there.
    fn count_passing(&self, change: i8) {
        let passed = self.tags()[SLOTS];
        if passed < u8::MAX {
            self.set_tag(SLOTS, passed.wrapping_add_signed(change));
        }
    }
}

#[inline(always)]
fn tag_of(hash: u64) -> u8 {
    (hash as u8).max(1)
}

pub(super) struct Buckets(Box<[Bucket]>);

impl Buckets {
    pub fn with_room(room: usize) -> Self {
        Self((0..room.div_ceil(LOAD)).map(|_| Bucket::default()).collect())
    }

    pub fn room(&self) -> usize {
        self.0.len() * LOAD
    }

    /// Where `hash` belongs.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.0.len() as u128) >> 64) as usize
    }

    /// Every bucket, from there on.
    fn path(&self, hash: u64) -> impl Iterator<Item = &Bucket> {
        let (before, from_home) = self.0.split_at(self.home(hash));
        from_home.iter().chain(before)
    }

    /// The slots that may hold an address for `hash`.
    #[inline(always)]
    pub fn candidates(&self, hash: u64) -> Candidates<'_> {
        let bucket = &self.0[self.home(hash)];
        Candidates { buckets: self, hash, bucket, left: bucket.matches(hash), steps: 0 }
    }

    pub fn slots(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.0.iter().flat_map(|bucket| &bucket.slots)
    }

    /// There must be [`room`](Self::room).
    pub fn insert(&self, hash: u64, address: usize) {
        for bucket in self.path(hash) {
            if let Some(index) = bucket.tags()[..SLOTS].iter().position(|tag| *tag == 0) {
                bucket.slots[index].store(address, Ordering::Release);
                return bucket.set_tag(index, tag_of(hash));
            }
            bucket.count_passing(1);
        }
    }

    /// False if it was not here.
    pub fn remove(&self, hash: u64, address: usize) -> bool {
        let holds_it = |slot: &AtomicUsize| slot.load(Ordering::Relaxed) == address;
        if !self.candidates(hash).any(holds_it) {
            return false;
        }
        for bucket in self.path(hash) {
            if let Some(index) = bucket.slots.iter().position(holds_it) {
                bucket.slots[index].store(NONE, Ordering::Relaxed);
                bucket.set_tag(index, 0);
                break;
            }
            bucket.count_passing(-1);
        }
        true
    }
}

pub(super) struct Candidates<'a> {
    buckets: &'a Buckets,
    hash: u64,
    bucket: &'a Bucket,
    /// Its matches that have not been given yet.
    left: u64,
    steps: usize,
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a AtomicUsize;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        while self.left == 0 {
            cold_path();
            self.steps += 1;
            if self.bucket.tags()[SLOTS] == 0 {
                return None;
            }
            self.bucket = self.buckets.path(self.hash).nth(self.steps)?;
            self.left = self.bucket.matches(self.hash);
        }
        let index = self.left.trailing_zeros() as usize / 8;
        self.left &= self.left - 1;
        self.bucket.slots.get(index)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_found_until_removed_however_their_hashes_collide() {
        let mut random = fastrand::Rng::with_seed(1);
        // Spread; two buckets; and the last bucket alone, which more pass than it can count.
        for (free_bits, set_bits) in [(u64::MAX, 0), (1 << 63 | 3, 0), (1, u64::MAX << 1)] {
            let (buckets, mut present) = (Buckets::with_room(400), Vec::new());
            let has = |(hash, address)| {
                let is_it = |slot: &AtomicUsize| slot.load(Ordering::Relaxed) == address;
                buckets.candidates(hash).any(is_it)
            };
            for address in 1..5_000 {
                if present.len() == buckets.room() {
                    let (hash, old) = present.swap_remove(random.usize(..present.len()));
                    assert!(buckets.remove(hash, old));
                    assert!(!has((hash, old)) && !buckets.remove(hash, old));
                }
                let hash = random.u64(..) & free_bits | set_bits;
                buckets.insert(hash, address);
                present.push((hash, address));
            }
            assert!(present.iter().copied().all(has));
            assert!(present.iter().all(|&(hash, address)| buckets.remove(hash, address)));
            let is_clean =
                |bucket: &Bucket| matches!(bucket.tags(), [0, 0, 0, 0, 0, 0, 0, 0 | 255]);
            assert!(buckets.0.iter().all(is_clean));
        }
    }
}
