//! The manual clock.

use std::mem::MaybeUninit;
use std::time::Duration;

use tripword::ManualClock;

use crate::boundary::{boxed, free, given, guard};
use crate::status::tripword_status;
use crate::units::{millis, unix_millis};

/// A clock for tests, which moves only when told to.
pub struct tripword_clock(pub(crate) ManualClock);

/// A clock at zero. Its breakers draw their jitter and random hints from `seed`.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_clock_new(seed: u64) -> *mut tripword_clock {
    boxed(tripword_clock(ManualClock::with_seed(seed)))
}

/// Frees the handle. Whatever was given the clock keeps it.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_clock_free(clock: Option<Box<tripword_clock>>) {
    free(clock);
}

/// Moves time forward.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_clock_advance(
    clock: Option<&tripword_clock>,
    by_ms: u64,
) -> tripword_status {
    guard(|| given(clock, "clock").map(|clock| clock.0.advance(Duration::from_millis(by_ms))))
}

/// How far the clock has been advanced, and the wall-clock time that its events and hints carry.
/// Both outputs are optional.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_clock_read(
    clock: Option<&tripword_clock>,
    elapsed_ms: Option<&mut MaybeUninit<i64>>,
    wall_time_ms: Option<&mut MaybeUninit<i64>>,
) -> tripword_status {
    guard(|| {
        let clock = &given(clock, "clock")?.0;
        elapsed_ms.map(|out| out.write(millis(Some(clock.elapsed()))));
        wall_time_ms.map(|out| out.write(unix_millis(Some(clock.wall_time()))));
        Ok(())
    })
}
