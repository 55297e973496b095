//! What an admitted call carries until it ends.

use crate::limits::Claim;
use crate::rules::machine::{Circuit, Phase, Role};
use crate::scope::MAX_MARK;
use crate::storage::deadlines::ROW_BITS;
use crate::storage::word::Word;
use crate::vocabulary::{Attempt, Priority, Resource};

/// A permit as plain data, for bindings. It must reach [`Core::finish`](super::Core::finish)
/// exactly once, on the breaker that gave it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Ticket {
    /// For an ordinary call, the word that a success would leave unchanged. For a probe, its epoch
    /// and the end of its lease.
    pub(super) word: Word,
    /// The stopwatch at admission, if `TIMED`.
    pub(super) started: u64,
    /// Zero for an ordinary call, whose success then has little to do.
    pub(super) flags: u32,
    /// Tells a forked child that the call is its parent's.
    pub(super) process: u32,
}

impl Ticket {
    const PROBE: u32 = 1;
    const UNCOUNTED: u32 = 1 << 1;
    /// A call inside a wrapped probe, which reports nothing.
    pub(super) const RIDER: u32 = 1 << 2;
    pub(super) const SLOTS: u32 = 1 << 3;
    const HIGH_PRIORITY: u32 = 1 << 4;
    const RETRY: u32 = 1 << 5;
    /// The scope must hear of its end, even of a success.
    pub(super) const REMOTE: u32 = 1 << 6;
    pub(super) const TIMED: u32 = 1 << 7;
    /// `started` is in the clock's nanoseconds, and not the stopwatch's ticks.
    pub(super) const IN_NANOS: u32 = 1 << 8;
    /// Its clock is stopped, and `started` holds the nanoseconds that had run.
    pub(super) const PAUSED: u32 = 1 << 9;
    /// One of its stream's items came too late.
    pub(super) const OVERRAN: u32 = 1 << 10;
    /// Its stream has given an item.
    pub(super) const STREAMED: u32 = 1 << 11;
    /// It holds a slot under the learned limit.
    pub(super) const WATCHED: u32 = 1 << 12;
    /// Three bits that a fleet gives the call, and gets back at its end.
    const MARK_SHIFT: u32 = 13;
    /// The highest bits are its row among the deadlines.
    const ROW_SHIFT: u32 = u32::BITS - ROW_BITS;
    /// Below them is [`Claim::process`].
    const PROCESS_SHIFT: u32 = Self::ROW_SHIFT - Claim::PROCESSES.ilog2();
    pub(super) const PROCESS: u32 = (Claim::PROCESSES - 1) << Self::PROCESS_SHIFT;
    /// Any flag but those of a call that is at most timed and limited, in a closed period.
    pub(super) const NOT_PLAIN_CLOSED: u32 =
        !(Self::TIMED | Self::SLOTS | Self::HIGH_PRIORITY | Self::RETRY | Self::PROCESS);

    #[inline(always)]
    pub(super) fn closed(word: Word, process: u32) -> Self {
        Self { word: word.healthy(), started: 0, flags: 0, process }
    }

    #[inline]
    pub(super) fn new(role: Role, process: u32) -> Self {
        let (epoch, phase, flags) = match role {
            Role::Closed(epoch) => (epoch, Phase::Closed { streak: 0 }, 0),
            Role::Probe(epoch, until) => {
                (epoch, Phase::Open { until, lead: 0, failed_rounds: 0 }, Self::PROBE)
            }
            Role::Uncounted => (Default::default(), Phase::ForcedClosed, Self::UNCOUNTED),
        };
        Self { word: Word::pack(Circuit { epoch, phase }), started: 0, flags, process }
    }

    #[inline]
    pub(super) fn role(self) -> Role {
        let Circuit { epoch, phase } = self.word.unpack();
        match phase {
            Phase::Closed { .. } => Role::Closed(epoch),
            Phase::Open { until, .. } => Role::Probe(epoch, until),
            _ => Role::Uncounted,
        }
    }

    #[inline]
    pub(super) fn with(self, flags: u32) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    #[inline]
    pub(super) fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(super) fn marked(self, mark: u8) -> Self {
        self.with(Self::REMOTE | u32::from(mark) << Self::MARK_SHIFT)
    }

    #[inline]
    pub(super) fn mark(self) -> u8 {
        (self.flags >> Self::MARK_SHIFT) as u8 & MAX_MARK
    }

    #[inline]
    pub(super) fn in_row(self, row: u32) -> Self {
        self.with(row << Self::ROW_SHIFT)
    }

    #[inline]
    pub(super) fn row(self) -> u32 {
        self.flags >> Self::ROW_SHIFT
    }

    /// A ticket of the same role, which holds nothing.
    pub(super) fn for_counting_only(self) -> Self {
        Self { flags: self.flags & (Self::PROBE | Self::UNCOUNTED), ..self }.marked(self.mark())
    }

    /// Whether the call rides on a probe, and so reports nothing.
    #[inline(always)]
    pub fn is_rider(self) -> bool {
        self.has(Self::RIDER)
    }

    /// The flags of a call that holds `claim`.
    #[inline(always)]
    pub(super) fn flags_of(claim: Claim) -> u32 {
        let high = if claim.priority() == Priority::High { Self::HIGH_PRIORITY } else { 0 };
        Self::SLOTS
            | Self::of_process(claim)
            | high
            | if claim.is_retry() { Self::RETRY } else { 0 }
    }

    /// The same, for a claim under the learned limit.
    #[inline]
    pub(super) fn watching(claim: Claim) -> u32 {
        Self::WATCHED | Self::of_process(claim)
    }

    #[inline(always)]
    fn of_process(claim: Claim) -> u32 {
        u32::from(claim.process()) << Self::PROCESS_SHIFT
    }

    /// The claim on the breaker's limits that `flags` describe.
    #[inline(always)]
    pub(super) fn claim_of(flags: u32) -> Claim {
        let priority =
            if flags & Self::HIGH_PRIORITY != 0 { Priority::High } else { Priority::Default };
        let attempt = Attempt::new().priority(priority).retry(flags & Self::RETRY != 0);
        let process = ((flags & Self::PROCESS) >> Self::PROCESS_SHIFT) as u8;
        Claim::new(Resource::Request, attempt).of_process(process)
    }

    /// The claim under the learned limit that `flags` describe.
    #[inline]
    pub(super) fn watched_claim_of(flags: u32) -> Claim {
        Self::claim_of(flags & Self::PROCESS)
    }

    /// The ticket of a probe that has passed, and has nothing more to say to its round.
    pub(super) fn passed(self) -> Self {
        Self {
            word: Self::new(Role::Uncounted, 0).word,
            flags: self.flags & !Self::PROBE | Self::UNCOUNTED,
            ..self
        }
    }

    /// Whether the call holds nothing and is not timed. Only such a one can succeed fast.
    #[inline(always)]
    pub fn is_ordinary(self) -> bool {
        self.flags == 0
    }

    /// Whether the call is a half-open probe.
    #[inline(always)]
    pub fn is_probe(self) -> bool {
        self.has(Self::PROBE)
    }

    /// Whether the call is timed: for `slow_call`, `call_timeout` or the learners.
    #[inline(always)]
    pub fn is_timed(self) -> bool {
        self.has(Self::TIMED)
    }

    /// The ticket as integers, for a caller-owned struct.
    #[inline(always)]
    pub fn to_bits(self) -> [u64; 3] {
        [self.word.0, self.started, u64::from(self.flags) | u64::from(self.process) << 32]
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    #[inline(always)]
    pub fn from_bits([word, started, rest]: [u64; 3]) -> Self {
        Self { word: Word(word), started, flags: rest as u32, process: (rest >> 32) as u32 }
    }
}
