//! When an endpoint is ejected, tried again and taken back.
//!
//! Each outcome is evidence between two views: that the endpoint fails as its peers do, and that it
//! also loses a quarter of the calls that they would answer. Its suspicion is the logarithm of the
//! odds for the second view, and never falls under 0 (Page's cumulative sum).

use super::health::Outcomes;
use crate::vocabulary::Millis;

const LOST: f32 = 0.25;
/// ln(1 - LOST), whatever the peers do.
const SUCCESS: f32 = -0.287_682;
/// Peers are taken to fail at least this often, so that a few failures prove nothing.
const LEAST_FAILURE_RATE: f32 = 0.02;
/// Trouble that begins for all at once shows first in this many of each peer's outcomes.
const LATEST: u32 = 4;

pub(crate) const SUSPECT: f32 = 5.0;
/// Odds of nine million to one, over the suspicion of its peers.
const GUILTY: f32 = 16.0;
const MOST_SUSPICION: f32 = 3.0 * GUILTY;
/// A round of trials starts here, which eight successes clear, and has failed at `TRIAL_FAILED`.
const ON_TRIAL: f32 = 2.25;
const TRIAL_FAILED: f32 = ON_TRIAL + 1.0;

const PAUSES: [Millis; 5] = [1000, 2000, 4000, 8000, 10_000];
/// An endpoint that has served this long starts from the first pause again.
const FORGIVEN: Millis = 60_000;
/// While trials go well, they need not wait for each other, so that long calls hold up no return.
const TRIAL_GAP: Millis = 250;
const MOST_TRIALS: u32 = 8;

/// The other endpoints that take calls, or a sample of them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peers {
    count: u32,
    suspicion: f32,
    /// Failures and calls.
    all: (u32, u32),
    latest: (u32, u32),
}

impl Peers {
    /// A sample of this many says enough.
    pub const ENOUGH: usize = 12;

    pub fn and(self, outcomes: Outcomes, suspicion: f32) -> Self {
        let sum = |a: (u32, u32), b: (u32, u32)| (a.0 + b.0, a.1 + b.1);
        Self {
            count: self.count + 1,
            suspicion: self.suspicion + suspicion,
            all: sum(self.all, outcomes.latest(Outcomes::MOST)),
            latest: sum(self.latest, outcomes.latest(LATEST)),
        }
    }

    /// What one failure weighs. With no peers, nothing.
    fn evidence(self) -> f32 {
        if self.count == 0 {
            return 0.0;
        }
        // Peers that have had few calls are not taken to be flawless.
        let usual = (self.all.0 as f32 + 1.0) / (self.all.1 as f32 + 2.0);
        let lately = self.latest.0 as f32 / self.latest.1.max(1) as f32;
        (1.0 - LOST + LOST / usual.max(lately).max(LEAST_FAILURE_RATE)).ln()
    }
}

/// Whether an endpoint is ejected, and until when. One word, so that each change is made once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing(pub u64);

impl Standing {
    /// It has been in the pool from the start.
    pub const FOUNDING: Self = Self(0);

    /// `time` is when the next trial is due, or else one more than when it joined or returned.
    fn new(is_ejected: bool, pauses: usize, time: Millis) -> Self {
        Self(time << 4 | (pauses.min(PAUSES.len()) as u64) << 1 | u64::from(is_ejected))
    }

    pub fn joining(now: Millis) -> Self {
        Self::FOUNDING.rejoining(now)
    }

    /// It serves again, and gets its share gradually.
    pub fn rejoining(self, now: Millis) -> Self {
        Self::new(false, self.pauses(now), now + 1)
    }

    #[inline]
    pub fn is_ejected(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline]
    pub fn joined_at(self) -> Option<Millis> {
        (self.0 >> 4).checked_sub(1).filter(|_| !self.is_ejected())
    }

    /// The pauses that still count against it.
    fn pauses(self, now: Millis) -> usize {
        let is_forgiven = self.joined_at().is_some_and(|at| now >= at + FORGIVEN);
        if is_forgiven { 0 } else { (self.0 >> 1 & 7) as usize }
    }

    fn paused(pauses: usize, now: Millis) -> Self {
        Self::new(true, pauses, now + PAUSES[pauses.clamp(1, PAUSES.len()) - 1])
    }

    /// For an ejected endpoint: its standing once it has been given a trial, if one is due.
    #[inline]
    pub fn after_trial_starts(self, suspicion: f32, in_flight: u32, now: Millis) -> Option<Self> {
        let goes_well = suspicion < ON_TRIAL && in_flight < MOST_TRIALS;
        (now >= self.0 >> 4).then(|| match goes_well {
            true => Self::new(true, self.pauses(now), now + TRIAL_GAP),
            false => Self::paused(self.pauses(now), now),
        })
    }
}

/// An endpoint's standing and suspicion after an outcome.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(crate) struct Ruling {
    pub standing: Standing,
    pub suspicion: f32,
}

impl Ruling {
    #[inline]
    pub fn after_success(self, now: Millis) -> Self {
        let suspicion = (self.suspicion + SUCCESS).max(0.0);
        let standing = match self.standing {
            serving if !serving.is_ejected() => serving,
            ejected if suspicion == 0.0 => ejected.rejoining(now),
            ejected => Standing::new(true, ejected.pauses(now), now),
        };
        Self { standing, suspicion }
    }

    pub fn after_failure(self, peers: Peers, now: Millis) -> Self {
        let Self { standing, suspicion } = self;
        let suspicion = (suspicion + peers.evidence()).min(MOST_SUSPICION);
        let is_out = match standing.is_ejected() {
            true => suspicion >= TRIAL_FAILED,
            false => peers.count > 0 && suspicion >= GUILTY + peers.suspicion / peers.count as f32,
        };
        match is_out {
            true => Self {
                standing: Standing::paused(standing.pauses(now) + 1, now),
                suspicion: ON_TRIAL,
            },
            // Its peers fail too, so the trials go on.
            false if standing.is_ejected() => Self {
                standing: Standing::new(true, standing.pauses(now), now + TRIAL_GAP),
                suspicion,
            },
            false => Self { standing, suspicion },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: Ruling = Ruling { standing: Standing::FOUNDING, suspicion: 0.0 };

    fn peers(succeed: bool) -> Peers {
        let outcomes = (0..100).fold(Outcomes::NONE, |all, _| all.and(succeed));
        (0..9).fold(Peers::default(), |peers, _| peers.and(outcomes, 0.0))
    }

    fn after_failures(count: u32, peers: Peers) -> Ruling {
        (0..count).fold(CLEAN, |ruling, _| ruling.after_failure(peers, 0))
    }

    #[test]
    fn failures_eject_only_beside_peers_that_do_better() {
        assert!(!after_failures(6, peers(true)).standing.is_ejected());
        assert!(after_failures(7, peers(true)).standing.is_ejected());
        assert_eq!(after_failures(1000, peers(false)), CLEAN);
        assert_eq!(after_failures(1000, Peers::default()), CLEAN);
    }

    #[test]
    fn pauses_double_up_to_ten_seconds_and_eight_successes_end_them() {
        let (mut ruling, mut now) = (after_failures(7, peers(true)), 0);
        for pause in [1000, 2000, 4000, 8000, 10_000, 10_000] {
            now += pause;
            assert_eq!(ruling.standing.after_trial_starts(ruling.suspicion, 0, now - 1), None);
            assert!(ruling.standing.after_trial_starts(ruling.suspicion, 0, now).is_some());
            ruling = ruling.after_failure(peers(true), now);
        }
        for _ in 0..8 {
            assert!(ruling.standing.is_ejected());
            ruling = ruling.after_success(now);
        }
        assert_eq!(ruling.standing.joined_at(), Some(now));
        assert_eq!((ruling.standing.pauses(now), ruling.standing.pauses(now + FORGIVEN)), (5, 0));
    }
}
