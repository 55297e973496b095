//! What can be replaced while a breaker runs, and the digest of it that the fast paths read.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use crate::breaker::Listeners;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::scope::OpenScope;
use crate::settings::Policy;
use crate::storage::window::{Shape, Window};
use crate::storage::word::Word;
use crate::vocabulary::{PolicySource, Scope};

/// Replaced as a whole, and read on slow paths only.
#[derive(Clone)]
pub(super) struct Live {
    pub version: u32,
    pub policy: Policy,
    pub source: PolicySource,
    pub listeners: Listeners,
    /// Whether the learners are watching calls.
    pub watched: bool,
    /// Whether the breaker has an [`Observer`](super::Observer).
    pub observed: bool,
    /// The window of the latest closed period that had an outcome.
    pub window: Option<Arc<Window>>,
}

/// A digest carries its version on top, so that a slow writer cannot put an older one back.
const VERSION_SHIFT: u32 = 40;

impl Live {
    fn digest(&self, value: u64) -> u64 {
        u64::from(self.version) << VERSION_SHIFT | value
    }

    pub fn mode(&self, fixed: Mode) -> Mode {
        let shape = Shape::of(&self.policy);
        let adaptive = self.policy.adaptive();
        let flags = [
            (adaptive, Mode::ADAPTIVE),
            (adaptive && self.watched, Mode::WATCHED),
            (adaptive && self.policy.learns_streak(), Mode::LEARNS_STREAK),
            (true, fixed.0 & (Mode::MUST_ASK | Mode::HOSTED)),
            (self.too_slow_micros() != 0 || self.observed, Mode::TIMED),
            (self.policy.call_timeout().is_some(), Mode::DEADLINES),
            (shape.is_some(), Mode::WINDOW),
            (shape.is_some_and(|shape| shape.counts_successes), Mode::COUNTS_SUCCESSES),
            (self.policy.dry_run(), Mode::DRY_RUN),
        ];
        let flags: u64 = flags.iter().filter(|(on, _)| *on).map(|(_, flag)| flag).sum();
        let streak_limit = u64::from(self.policy.consecutive_failures().unwrap_or(0));
        Mode(self.digest(streak_limit << Mode::STREAK_SHIFT | flags))
    }

    fn too_slow_micros(&self) -> u64 {
        let bounds = self.policy.slow_call().into_iter().chain(self.policy.call_timeout());
        bounds.min().map_or(0, |bound| bound.as_micros() as u64)
    }

    /// The bounds on a call's time in microseconds, or zero: the lower of the two, and `call_timeout`.
    pub fn bounds(&self) -> [u64; 2] {
        let timeout = self.policy.call_timeout().unwrap_or_default().as_micros() as u64;
        [self.too_slow_micros(), timeout].map(|micros| self.digest(micros))
    }
}

/// Which rules are on.
#[derive(Clone, Copy)]
pub(super) struct Mode(pub u64);

impl Mode {
    pub const LIMITED: u64 = 1;
    /// The word is a fleet replica's, which alone writes it.
    pub const REMOTE: u64 = 1 << 5;
    /// A closed word is not enough to admit a call.
    pub const MUST_ASK: u64 = Self::LIMITED | Self::REMOTE;
    pub const TIMED: u64 = 1 << 1;
    pub const WINDOW: u64 = 1 << 2;
    pub const COUNTS_SUCCESSES: u64 = 1 << 3;
    pub const DRY_RUN: u64 = 1 << 4;
    pub const DEADLINES: u64 = 1 << 6;
    pub const WATCHED: u64 = 1 << 7;
    /// Whatever is tallied counts for the host too.
    pub const HOSTED: u64 = 1 << 24;
    pub const SHARED: u64 = Self::REMOTE | Self::HOSTED;
    // These two lie where a healthy word has its tag, which is zero.
    pub const ADAPTIVE: u64 = 1 << Self::PERIOD_SHIFT;
    pub const LEARNS_STREAK: u64 = 2 << Self::PERIOD_SHIFT;
    const STREAK_SHIFT: u32 = 8;
    const PERIOD_SHIFT: u32 = 25;

    /// The flags that last as long as the breaker.
    pub fn fixed(limited: bool, scope: Scope) -> Self {
        let shared = match scope {
            Scope::Process => 0,
            Scope::Host => Self::HOSTED,
            Scope::Fleet => Self::REMOTE,
        };
        Self(u64::from(limited) * Self::LIMITED + shared)
    }

    /// Read from here, it costs a caller no other cache line.
    #[inline]
    pub fn scope(self) -> Scope {
        match self.0 & Self::SHARED {
            Self::HOSTED => Scope::Host,
            Self::REMOTE => Scope::Fleet,
            _ => Scope::Process,
        }
    }

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    /// Whether a permit that was taken in `process` is this one's to report. A forked child has its
    /// own copy of a local word, so there every permit is its own.
    #[inline(always)]
    pub fn owns(self, process: u32) -> bool {
        !self.has(Self::SHARED) || process == OpenScope::process()
    }

    /// The named streak, or the least that can be learned.
    #[inline]
    pub fn streak_limit(self) -> Option<u32> {
        Some(u32::from((self.0 >> Self::STREAK_SHIFT) as u16)).filter(|limit| *limit != 0)
    }

    /// Changes with the policy, the window and the period.
    #[inline(always)]
    pub fn stamp(self, healthy: Word) -> u64 {
        self.0 | healthy.0 << Self::PERIOD_SHIFT
    }
}

fn publish(atomic: &AtomicU64, digest: u64) {
    let newer = |old: u64| {
        let ahead = (digest >> VERSION_SHIFT).wrapping_sub(old >> VERSION_SHIFT) << VERSION_SHIFT;
        (ahead.cast_signed() > 0).then_some(digest)
    };
    let _ = atomic.fetch_update(Ordering::Release, Ordering::Relaxed, newer);
}

impl Core {
    /// Acquire: whoever sees a mode finds a [`Live`] at least as new.
    #[inline(always)]
    pub(super) fn mode(&self) -> Mode {
        Mode(self.mode.load(Ordering::Acquire))
    }

    /// Whether a call that took `nanos` counts as a failure.
    #[inline]
    pub(super) fn is_too_slow(&self, nanos: u64) -> bool {
        self.bound(0).is_some_and(|micros| nanos >= micros * 1000)
    }

    #[inline]
    pub(super) fn call_timeout(&self) -> Option<Duration> {
        self.bound(1).map(Duration::from_micros)
    }

    #[inline]
    fn bound(&self, index: usize) -> Option<u64> {
        Some(self.bounds[index].load(Ordering::Relaxed) % (1 << VERSION_SHIFT))
            .filter(|it| *it != 0)
    }

    /// Replaces the live part with what `edit` makes of it, unless `edit` refuses. Lock-free.
    pub(super) fn edit<E>(&self, edit: impl Fn(&mut Live) -> Result<(), E>) -> Result<(), E> {
        loop {
            let seen = self.live.load();
            let mut next = Live { version: seen.version.wrapping_add(1), ..Live::clone(&seen) };
            edit(&mut next)?;
            next.window.take_if(|window| Some(window.shape) != Shape::of(&next.policy));
            let (mode, bounds) = (next.mode(self.mode()), next.bounds());
            if self.live.replace(&seen, Arc::new(next)) {
                self.bounds.iter().zip(bounds).for_each(|(atomic, bound)| publish(atomic, bound));
                publish(&self.mode, mode.0);
                return Ok(());
            }
        }
    }
}
