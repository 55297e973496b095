//! The outcomes that `failure_count` and `failure_rate` look at. Lock-free.
//!
//! A window belongs to one closed period, and is replaced, never emptied, so no outcome is lost
//! or carried over. Failures are shared; successes are counted per thread.
//!
//! Once the window holds `min_calls` and does not trip, only a failure or the passing of a tick
//! can raise the rate. A thread that has seen as much is *settled*, and its successes only count.
//! Until then each outcome is added, fenced, and then reads all others, so of two that race at
//! least one sees both. So a window that is left meeting a rule has tripped; but successes that
//! race may together step past a rate that held only at exactly `min_calls`.

mod by_calls;
mod by_time;
mod census;
mod recent;
mod successes;
mod ticks;

use by_calls::{ByCalls, Moment};
use by_time::ByTime;
use census::Wakings;
pub(crate) use recent::Recent;
pub(crate) use successes::Successes;
use ticks::Tick;

use crate::platform::Clock;
use crate::platform::sync::{Ordering, fence};
use crate::rules::machine::{Epoch, Evidence};
use crate::rules::thresholds;
use crate::settings::{Policy, WindowSize};
use crate::storage::tally::Tallies;
use crate::vocabulary::millis;

/// What a window must keep for a policy. Policies of one shape can share a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    size: WindowSize,
    pub counts_successes: bool,
}

impl Shape {
    pub fn of(policy: &Policy) -> Option<Self> {
        let size = policy.window();
        let counts_successes =
            policy.failure_rate().is_some() || matches!(size, WindowSize::Calls(_));
        policy.has_window_rule().then_some(Self { size, counts_successes })
    }
}

enum Failures {
    ByTime(ByTime),
    ByCalls(ByCalls),
}

pub(crate) struct Window {
    /// Tells this window's successes from those of the breaker's earlier ones. Never zero.
    id: u32,
    pub epoch: Epoch,
    pub shape: Shape,
    failures: Failures,
    wakings: Wakings,
}

/// The breaker's side of a window.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub policy: &'a Policy,
    pub tallies: &'a Tallies,
    pub clock: &'a Clock,
}

impl Window {
    pub fn new(version: u32, epoch: Epoch, shape: Shape) -> Self {
        let failures = match shape.size {
            WindowSize::Time(length) => Failures::ByTime(ByTime::new(millis(length))),
            WindowSize::Calls(size) => Failures::ByCalls(ByCalls::new(size)),
        };
        Self { id: version | 1 << 31, epoch, shape, failures, wakings: Wakings::default() }
    }

    /// Adds a success, and settles this thread under `stamp` if it can.
    pub fn add_success(&self, stamp: u64, around: Surroundings<'_>) -> Evidence {
        let mut evidence = Evidence::None;
        let mut is_harmless = |found| {
            evidence = found;
            found == Evidence::None
        };
        around.tallies.with(|mine| {
            // SAFETY: `with` gives these tallies to this thread alone.
            unsafe { mine.window.forget_old_window(stamp) };
            match &self.failures {
                Failures::ByTime(time) => {
                    let tick = Tick::now(around.clock, time.length);
                    mine.window.add_in_tick(self.id, stamp, (tick, tick.end(time.length)), || {
                        is_harmless(self.assess_time(time, tick, false, around))
                    });
                }
                Failures::ByCalls(ring) => {
                    mine.window.add_call(self.id, stamp, &self.wakings, || {
                        is_harmless(self.assess_ring(ring, false, around))
                    })
                }
            }
        });
        evidence
    }

    /// Reports a success that was counted as its thread was put to sleep.
    pub fn wake(&self) {
        self.wakings.report();
    }

    /// Adds a failure to the window that this thread knows under `stamp`, or else that `find` gives.
    #[inline(always)]
    pub fn add_failure(
        stamp: u64,
        tallies: &Tallies,
        clock: &Clock,
        find: impl FnOnce() -> Option<recent::Boxed>,
    ) -> Evidence {
        tallies.with(
            #[inline(always)]
            move |mine| {
                let shelf = mine.window.recent();
                // SAFETY: `with` gives these tallies to this thread alone.
                let known = unsafe { shelf.take_current(stamp) };
                let Some(mut recent) = known.or_else(find) else { return Evidence::None };
                let Recent { window, policy, least_to_trip, census, .. } = &mut **recent;
                let window = &**window;
                let around = || Surroundings { policy, tallies, clock };
                let evidence = match &window.failures {
                    Failures::ByTime(time) => window.add_timed_failure(time, around()),
                    Failures::ByCalls(ring) => {
                        if census.has_read_enough() {
                            census::put_others_to_sleep(&mine.window, tallies, &window.wakings);
                        }
                        let count = || census.successes(tallies, window.id, &window.wakings);
                        let moment = ring.add_failure(count);
                        if moment.calls >= ring.size && !ring.at_least(*least_to_trip, moment) {
                            Evidence::None
                        } else {
                            window.assess_failure(ring, moment, around())
                        }
                    }
                };
                shelf.put(recent);
                evidence
            },
        )
    }

    #[inline(never)]
    fn add_timed_failure(&self, time: &ByTime, around: Surroundings<'_>) -> Evidence {
        let tick = time.add_failure(around.clock);
        fence(Ordering::SeqCst);
        let tick = tick.or_later(around.clock, time.length);
        let failures = time.failures(tick);
        let calls = failures + time.known_successes(tick);
        match thresholds::assess(around.policy, calls, true, |count| failures >= count) {
            Evidence::None => Evidence::None,
            _ => self.assess_time(time, tick, true, around),
        }
    }

    #[inline(never)]
    fn assess_failure(&self, ring: &ByCalls, moment: Moment, around: Surroundings<'_>) -> Evidence {
        match assess_moment(ring, moment, true, around.policy) {
            Evidence::Thin => self.assess_ring(ring, true, around),
            evidence => evidence,
        }
    }

    /// The fewest failures at which a full window of calls has anything to say.
    fn least_to_trip(&self, policy: &Policy) -> u64 {
        let Failures::ByCalls(ByCalls { size, .. }) = self.failures else { return 0 };
        let is_quiet = |failures| {
            thresholds::assess(policy, size, true, |count| failures >= count) == Evidence::None
        };
        by_calls::first_without(size, is_quiet)
    }

    /// Judges a time window by every thread's outcomes, after this thread's own.
    fn assess_time(
        &self,
        time: &ByTime,
        tick: Tick,
        failed: bool,
        around: Surroundings<'_>,
    ) -> Evidence {
        fence(Ordering::SeqCst);
        let tick = tick.or_later(around.clock, time.length);
        let failures = time.failures(tick);
        let successes = successes::during(around.tallies, self.id, tick);
        time.remember_successes(tick, successes);
        thresholds::assess(around.policy, failures + successes, failed, |count| failures >= count)
    }

    /// The same for a window of calls.
    fn assess_ring(&self, ring: &ByCalls, failed: bool, around: Surroundings<'_>) -> Evidence {
        fence(Ordering::SeqCst);
        let moment = ring.moment(|| successes::among_calls(around.tallies, self.id));
        assess_moment(ring, moment, failed, around.policy)
    }

    /// The calls in the window now, and how many of them failed.
    pub fn contents(&self, around: Surroundings<'_>) -> (u64, u64) {
        match &self.failures {
            Failures::ByTime(time) => {
                let tick = Tick::now(around.clock, time.length);
                let failures = time.failures(tick);
                (failures + successes::during(around.tallies, self.id, tick), failures)
            }
            Failures::ByCalls(ring) => {
                let moment = ring.moment(|| successes::among_calls(around.tallies, self.id));
                (moment.calls.min(ring.size), ring.failures(moment))
            }
        }
    }
}

#[inline(always)]
fn assess_moment(ring: &ByCalls, moment: Moment, failed: bool, policy: &Policy) -> Evidence {
    let calls = moment.calls.min(ring.size);
    thresholds::assess(policy, calls, failed, |count| ring.at_least(count, moment))
}
