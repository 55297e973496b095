//! The operating system's clocks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;

use super::{Millis, Reading, millis, nanos};
use crate::platform::fork::HoldOff;

/// The last precise readings, kept so that a rejection needs only the coarse clock.
struct Latest {
    coarse: AtomicU64,
    micros: AtomicU64,
    wall_offset: AtomicU64,
    wall_nanos: AtomicU64,
}

static LATEST: CachePadded<Latest> = CachePadded::new(Latest {
    coarse: AtomicU64::new(u64::MAX),
    micros: AtomicU64::new(0),
    wall_offset: AtomicU64::new(0),
    wall_nanos: AtomicU64::new(0),
});

/// In nanoseconds. The same for every process of a host, which a shared deadline relies on.
#[cfg(unix)]
#[inline]
pub(super) fn monotonic() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(not(unix))]
pub(super) fn monotonic() -> u64 {
    static ORIGIN: OnceBox<std::time::Instant> = OnceBox::new();
    nanos(ORIGIN.get_or_init(|| Box::new(std::time::Instant::now())).elapsed())
}

#[cfg(target_os = "linux")]
#[inline]
pub(super) fn coarse() -> Millis {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn coarse() -> Millis {
    monotonic() / 1_000_000
}

pub(super) fn now() -> Millis {
    let micros = monotonic() / 1000;
    // Keeps `recent` from reading an earlier millisecond than a deadline was set in.
    if LATEST.micros.load(Ordering::Relaxed) / 1000 < micros / 1000 {
        LATEST.micros.fetch_max(micros, Ordering::Relaxed);
    }
    micros / 1000
}

/// In nanoseconds. `recent` reads no earlier from now on, so no hint is longer than its cool-down.
pub(super) fn start() -> u64 {
    let nanos = monotonic();
    LATEST.micros.fetch_max(nanos.div_ceil(1000), Ordering::Relaxed);
    nanos
}

#[inline]
pub(super) fn recent(micros_ahead: u64) -> Reading {
    let tick = coarse();
    // Acquire: pairs with `refresh`, whose readings are no older than this tick.
    if LATEST.coarse.load(Ordering::Acquire) != tick {
        refresh(tick);
    }
    let now = (LATEST.micros.load(Ordering::Relaxed) + micros_ahead) / 1000;
    Reading { now, wall: now.wrapping_add(LATEST.wall_offset.load(Ordering::Relaxed)) }
}

#[cold]
fn refresh(tick: Millis) {
    let now = now();
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // Rounded up, so that a caller who waits until a hinted wall time is not early.
    LATEST.wall_offset.store((millis(wall) + 1).wrapping_sub(now), Ordering::Relaxed);
    LATEST.wall_nanos.store(nanos(wall), Ordering::Relaxed);
    LATEST.coarse.store(tick, Ordering::Release);
}

/// Made on first use, since it calibrates by spinning, under a lock of quanta's.
#[inline]
pub(super) fn stopwatch() -> &'static quanta::Clock {
    static STOPWATCH: OnceBox<quanta::Clock> = OnceBox::new();
    STOPWATCH.get_or_init(|| {
        let _no_fork = HoldOff::new();
        Box::default()
    })
}

/// Mixed with a recent time, because a generator alone would repeat itself in forked workers.
pub(super) fn seed() -> u64 {
    recent(0);
    fastrand::u64(..) ^ LATEST.wall_nanos.load(Ordering::Relaxed)
}
