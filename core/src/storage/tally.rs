//! Exact counts that cost a call no shared write.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::platform::threads::{PerThread, add_one};
use crate::storage::window::Successes;
use crate::vocabulary::Reason;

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
    #[inline]
    const fn index(self) -> usize {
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
    #[inline(always)]
    pub fn add(&self, tally: Tally) {
        add_one(&self.tallies[tally.index()]);
    }
}

/// The sums over all threads.
pub(crate) struct Totals([u64; TALLIES]);

impl Totals {
    pub fn of(tallies: &Tallies) -> Self {
        Self(tallies.fold([0; TALLIES], &|totals, mine| {
            std::array::from_fn(|i| totals[i] + mine.tallies[i].load(Ordering::Relaxed))
        }))
    }

    pub fn unfinished(&self) -> u64 {
        let sum = |tallies: &[Tally]| tallies.iter().map(|tally| self.get(*tally)).sum::<u64>();
        let ended = sum(&[Tally::Successes, Tally::Failures, Tally::Ignored, Tally::Abandoned]);
        sum(&[Tally::Admitted, Tally::LetThrough]).saturating_sub(ended)
    }

    pub fn get(&self, tally: Tally) -> u64 {
        if matches!(tally, Tally::Rejected(Reason::NoEndpoint)) { 0 } else { self.0[tally.index()] }
    }
}
