//! One count under a ceiling.

use crate::platform::sync::{AtomicU64, Ordering};

/// The ceiling of a resource that has no limit, which keeps its count inside its field.
pub(crate) const UNLIMITED: u64 = (1 << 31) - 1;

/// What one slot adds to a [`Held`].
pub(crate) const SLOT: u64 = 1;
/// Set while callers wait at the gate.
pub(crate) const QUEUED: u64 = 1 << 31;
/// What one retry slot adds to the request gate's [`Held`].
pub(crate) const RETRY: u64 = 1 << 32;

/// Slots in use, [`QUEUED`], and retry slots in use. Retries share the requests' word so that a
/// call takes both at once: taking one and giving it back would refuse others meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Held(pub u64);

impl Held {
    #[inline]
    pub fn slots(self) -> u64 {
        self.0 & UNLIMITED
    }

    #[inline]
    pub fn retries(self) -> u64 {
        self.0 / RETRY
    }

    #[inline]
    pub fn is_queued(self) -> bool {
        self.0 & QUEUED != 0
    }

    /// Whether a newcomer may take a slot. [`QUEUED`] is above every ceiling, so nobody barges.
    #[inline]
    pub fn admits(self, ceiling: u64) -> bool {
        self.0 % RETRY < ceiling
    }
}

#[derive(Default)]
pub(crate) struct Gate {
    pub word: AtomicU64,
    pub ceiling: AtomicU64,
    pub peak: Peak,
}

impl Gate {
    /// Relaxed: a slot is only ever taken by a later read-modify-write, which acquires.
    #[inline]
    pub fn load(&self) -> Held {
        Held(self.word.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn ceiling(&self) -> u64 {
        self.ceiling.load(Ordering::Relaxed)
    }

    /// Acquire: what a slot's last holder did is over before its next holder starts.
    #[inline]
    pub fn replace(&self, seen: Held, new: Held) -> bool {
        self.word.compare_exchange(seen.0, new.0, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Takes a slot that was seen to be free. Only for a gate where nobody else can be taking one.
    pub fn add(&self) {
        self.peak.note(Held(self.word.fetch_add(SLOT, Ordering::Acquire)).slots() + 1);
    }

    /// Gives the word as it was before. Release: pairs with taking.
    #[inline]
    pub fn give_back(&self, amount: u64) -> Held {
        Held(self.word.fetch_sub(amount, Ordering::Release))
    }
}

/// The highest value that a count has had. It orders nothing, so the models need not see it.
#[derive(Default)]
pub(crate) struct Peak(std::sync::atomic::AtomicU64);

impl Peak {
    #[inline]
    pub fn note(&self, count: u64) {
        if count > self.get() {
            self.0.fetch_max(count, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Keeps the loser of a race away for long enough that the winner can also release without losing
/// the cache line.
pub(crate) struct Backoff(u32);

impl Backoff {
    #[inline]
    pub fn new() -> Self {
        Self(0)
    }

    #[cold]
    pub fn spin(&mut self) {
        (0..8 << self.0.min(3)).for_each(|_| std::hint::spin_loop());
        self.0 = self.0.saturating_add(1);
    }

    /// Whether it has spun for some tens of microseconds.
    #[cfg(all(feature = "host", any(target_os = "linux", target_os = "macos")))]
    #[inline]
    pub fn has_lasted(&self) -> bool {
        self.0 >= 32
    }
}
