//! A gate for several processes, any of which may be killed or stopped between two instructions.
//!
//! The gate's word alone decides who gets a slot. Beside it, each thread notes in a [`Lane`] what
//! it has taken less what it has given back, so that the word can be counted again without the dead.
//!
//! 1. A lane is raised before the word and lowered after it, so it never shows too little.
//! 2. A recount first signs the word, and every take erases the signature. While that stands the
//!    living only give slots back, so the sum of their lanes is not less than what they hold.
//! 3. A recount only lowers the word, and only under its own signature.

use super::gate::{Held, QUEUED, RETRY};
use crate::platform::sync::{AtomicU64, Ordering};

const SIGNATURE_SHIFT: u32 = 52;
const HELD: u64 = (1 << SIGNATURE_SHIFT) - 1;

/// A [`Held`], with the signature of a recount in its highest bits.
#[derive(Default)]
#[repr(transparent)]
pub struct HostGate(AtomicU64);

/// A [`HostGate`] at one moment.
#[derive(Clone, Copy)]
pub struct Seen(u64);

impl Seen {
    #[inline]
    pub(crate) fn held(self) -> Held {
        Held(self.0 & HELD & !QUEUED)
    }

    /// The slots in use.
    #[inline]
    pub fn slots(self) -> u64 {
        self.held().slots()
    }

    /// Whether somebody may be waiting.
    #[inline]
    pub fn is_queued(self) -> bool {
        Held(self.0).is_queued()
    }

    /// Whether a take now would spoil a recount.
    #[inline]
    pub fn is_signed(self) -> bool {
        self.0 > HELD
    }

    /// Whether `amount` more would reach into the signature.
    #[inline]
    pub fn overflows_with(self, amount: u64) -> bool {
        self.held().0 + amount > HELD
    }
}

/// The amounts that a thread took, less those that it gave back, modulo 2^64.
#[derive(Default)]
#[repr(transparent)]
pub struct Lane(AtomicU64);

impl Lane {
    /// Release: a recount that sees the lane lowered also sees the word lowered.
    #[inline(always)]
    fn add(&self, amount: u64, is_own: bool) {
        if is_own {
            self.0.store(self.0.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Release);
        } else {
            self.0.fetch_add(amount, Ordering::Release);
        }
    }

    /// What one process holds, from all its lanes, as an amount.
    pub fn sum<'a>(lanes: impl IntoIterator<Item = &'a Self>) -> u64 {
        let add = |sum: u64, lane: &Self| sum.wrapping_add(lane.0.load(Ordering::Acquire));
        let sum = lanes.into_iter().fold(0, add);
        // A part is negative only in lanes that are being wiped for a new process.
        let slots = i64::from(sum as i32);
        let retries = sum.cast_signed().wrapping_sub(slots) >> RETRY.ilog2();
        slots.max(0).cast_unsigned() + retries.max(0).cast_unsigned() * RETRY
    }
}

impl HostGate {
    /// Relaxed: a slot is only ever taken by a later read-modify-write.
    #[inline]
    pub fn load(&self) -> Seen {
        Seen(self.0.load(Ordering::Relaxed))
    }

    /// Adds `amount`, unless the gate has moved since `seen`. A lane that `is_own` has no other
    /// writer.
    #[inline(always)]
    pub fn take(&self, seen: Seen, amount: u64, lane: &Lane, is_own: bool) -> bool {
        lane.add(amount, is_own);
        // Acquire: the slot's last holder is done. Release: a later recount sees the lane.
        let won = self.replace(seen.0, (seen.0 & HELD) + amount, Ordering::AcqRel);
        if !won {
            lane.add(amount.wrapping_neg(), is_own);
        }
        won
    }

    /// Gives the gate as it was before. Acquire: whoever flagged it had said what it waits for.
    #[inline(always)]
    pub fn give_back(&self, amount: u64, lane: &Lane, is_own: bool) -> Seen {
        let before = self.0.fetch_sub(amount, Ordering::AcqRel);
        lane.add(amount.wrapping_neg(), is_own);
        Seen(before)
    }

    /// Gives the gate as it was before. AcqRel: either this sees a slot that was freed, or whoever
    /// freed it sees the flag and what was written before it.
    pub fn flag_queued(&self, is_queued: bool) -> Seen {
        Seen(if is_queued {
            self.0.fetch_or(QUEUED, Ordering::AcqRel)
        } else {
            self.0.fetch_and(!QUEUED, Ordering::AcqRel)
        })
    }

    /// Lowers the gate to what the `living` hold, unless a take comes between. No two may use one
    /// `signature` at once, which is from 1 to 4,095.
    pub fn recount(&self, signature: u64, living: impl FnOnce() -> u64) {
        let signed = |word| Some(word & HELD | signature << SIGNATURE_SHIFT);
        // Acquire: every take so far shows in its lane.
        let _ = self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, signed);
        let living = Held(living());
        let lowered = |word: u64| {
            let held = Seen(word).held();
            let slots = held.slots().min(living.slots());
            let retries = held.retries().min(living.retries());
            (word >> SIGNATURE_SHIFT == signature)
                .then_some(word & QUEUED | slots | (retries * RETRY))
        };
        let _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, lowered);
    }

    #[inline(always)]
    fn replace(&self, seen: u64, new: u64, order: Ordering) -> bool {
        self.0.compare_exchange(seen, new, order, Ordering::Relaxed).is_ok()
    }
}
