//! A circuit packed into 64 bits, and the loops that change it.
//!
//! | bits | closed (tag 0) | open (1) | half-open (2) | forced (3) |
//! |---|---|---|---|---|
//! | 0-1 | tag | tag | tag | tag |
//! | 2-13 | epoch | epoch | epoch | epoch |
//! | 14-49 | streak (14-45) | deadline | latest lease end | bit 14 set if open |
//! | 50-53 | | failed rounds | failed rounds | |
//! | 54-58 | | the deadline's lead (54-63) | probes in flight | |
//! | 59-63 | | | probes succeeded | |
//!
//! Every bit pattern is a circuit; unused bits are ignored. All zeroes is a new one. Host files
//! store this layout, so a change to it is a new file version. Release 0.1 ignores the lead, and
//! so waits up to a millisecond longer.

use crate::platform::sync::{AtomicU64, Ordering};
use crate::rules::machine::{
    Circuit, DEADLINE_BITS, Deadline, EPOCH_BITS, Epoch, Phase, Round, Step,
};

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn next(self, bits: u32) -> Self {
        Self { shift: self.shift + self.bits, bits }
    }

    #[inline]
    const fn get(self, word: u64) -> u64 {
        (word >> self.shift) & ((1 << self.bits) - 1)
    }

    #[inline]
    const fn put(self, value: u64) -> u64 {
        (value & ((1 << self.bits) - 1)) << self.shift
    }
}

const TAG: Field = Field { shift: 0, bits: 2 };
const EPOCH: Field = TAG.next(EPOCH_BITS);
const STREAK: Field = EPOCH.next(32);
const FORCED_OPEN: Field = EPOCH.next(1);
const DEADLINE: Field = EPOCH.next(DEADLINE_BITS);
const FAILED_ROUNDS: Field = DEADLINE.next(4);
const LEAD: Field = FAILED_ROUNDS.next(10);
const IN_FLIGHT: Field = FAILED_ROUNDS.next(5);
const SUCCEEDED: Field = IN_FLIGHT.next(5);

const CLOSED: u64 = 0;
const OPEN: u64 = 1;
const HALF_OPEN: u64 = 2;
const FORCED: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub u64);

impl Word {
    /// A closed word has none of these bits.
    pub const TAG_MASK: u64 = TAG.put(u64::MAX);
    pub const EPOCH_MASK: u64 = EPOCH.put(u64::MAX);

    /// Acquire: whatever was done before a transition is seen by those who see the transition.
    #[inline]
    pub fn load(atomic: &AtomicU64) -> Self {
        Self(atomic.load(Ordering::Acquire))
    }

    #[inline]
    pub fn is_closed(self) -> bool {
        TAG.get(self.0) == CLOSED
    }

    #[inline]
    pub fn is_open(self) -> bool {
        TAG.get(self.0) == OPEN
    }

    /// The word of this closed period while it has no streak.
    #[inline]
    pub fn healthy(self) -> Self {
        Self(self.0 & Self::EPOCH_MASK)
    }

    /// [`unpack`](Self::unpack), for a closed word alone.
    #[inline(always)]
    pub fn as_closed(self) -> Option<Circuit> {
        let (epoch, streak) = (Epoch(EPOCH.get(self.0) as u16), STREAK.get(self.0) as u32);
        self.is_closed().then_some(Circuit { epoch, phase: Phase::Closed { streak } })
    }

    #[inline]
    pub fn unpack(self) -> Circuit {
        let Self(word) = self;
        let deadline = Deadline(DEADLINE.get(word));
        let failed_rounds = FAILED_ROUNDS.get(word) as u8;
        let phase = match TAG.get(word) {
            CLOSED => Phase::Closed { streak: STREAK.get(word) as u32 },
            OPEN => Phase::Open { until: deadline, lead: LEAD.get(word) as u16, failed_rounds },
            HALF_OPEN => Phase::HalfOpen(Round {
                leases_end: deadline,
                failed_rounds,
                in_flight: IN_FLIGHT.get(word) as u8,
                succeeded: SUCCEEDED.get(word) as u8,
            }),
            _ if FORCED_OPEN.get(word) == 1 => Phase::ForcedOpen,
            _ => Phase::ForcedClosed,
        };
        Circuit { epoch: Epoch(EPOCH.get(word) as u16), phase }
    }

    #[inline]
    pub fn pack(circuit: Circuit) -> Self {
        let phase = match circuit.phase {
            Phase::Closed { streak } => CLOSED | STREAK.put(streak.into()),
            Phase::Open { until, lead, failed_rounds } => {
                OPEN | DEADLINE.put(until.0)
                    | FAILED_ROUNDS.put(failed_rounds.into())
                    | LEAD.put(lead.into())
            }
            Phase::HalfOpen(round) => {
                HALF_OPEN
                    | DEADLINE.put(round.leases_end.0)
                    | FAILED_ROUNDS.put(round.failed_rounds.into())
                    | IN_FLIGHT.put(round.in_flight.into())
                    | SUCCEEDED.put(round.succeeded.into())
            }
            Phase::ForcedOpen => FORCED | FORCED_OPEN.put(1),
            Phase::ForcedClosed => FORCED,
        };
        Self(phase | EPOCH.put(circuit.epoch.0.into()))
    }
}

/// A step that this thread took, from the circuit that it was decided on.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Applied {
    pub from: Circuit,
    pub step: Step,
}

/// Applies `decide` atomically. Lock-free: a retry means that another thread got on.
///
/// `decide` must read the clock itself, so that every try reads the word first and the time
/// second. A step that changes nothing writes nothing.
#[inline(always)]
pub(crate) fn apply<T>(
    atomic: &AtomicU64,
    mut decide: impl FnMut(Circuit) -> (Step, T),
) -> (Applied, T) {
    let mut seen = Word::load(atomic);
    loop {
        let from = seen.unpack();
        let (step, decision) = decide(from);
        let next = Word::pack(step.next);
        // AcqRel and Acquire: as for `Word::load`.
        let stored = if next == seen {
            Ok(seen.0)
        } else {
            atomic.compare_exchange(seen.0, next.0, Ordering::AcqRel, Ordering::Acquire)
        };
        match stored {
            Ok(_) => return (Applied { from, step }, decision),
            Err(current) => seen = Word(current),
        }
    }
}

/// Moves a closed word's streak to what `count` makes of the circuit, if it makes anything of it.
/// On `false` nothing was done.
#[inline(always)]
pub(crate) fn move_streak(atomic: &AtomicU64, count: impl Fn(Circuit) -> Option<u32>) -> bool {
    let mut seen = Word::load(atomic);
    loop {
        let Some(circuit) = seen.as_closed() else { return false };
        let Some(streak) = count(circuit) else { return false };
        let next = seen.healthy().0 | STREAK.put(streak.into());
        if next == seen.0 {
            return true;
        }
        // AcqRel and Acquire: as for `Word::load`.
        match atomic.compare_exchange(seen.0, next, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => return true,
            Err(current) => seen = Word(current),
        }
    }
}
