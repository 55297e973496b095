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
pub(crate) mod rules;
mod successes;
mod ticks;

use std::iter::once;

use by_calls::{ByCalls, Moment};
use by_time::ByTime;
pub(crate) use successes::Successes;
use ticks::Tick;

use crate::clock::{Clock, Millis, millis};
use crate::machine::{Epoch, Evidence};
use crate::policy::{Policy, WindowSize};
use crate::sync::{Ordering, fence};
use crate::tally::Lanes;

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
}

/// The breaker's side of a window.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub policy: &'a Policy,
    pub lanes: &'a Lanes,
    pub clock: &'a Clock,
}

/// A window of calls has no ticks, and keeps its successes under this one.
const ALWAYS: Tick = Tick(0);

impl Window {
    pub fn new(version: u32, epoch: Epoch, shape: Shape) -> Self {
        let failures = match shape.size {
            WindowSize::Time(length) => Failures::ByTime(ByTime::new(millis(length))),
            WindowSize::Calls(size) => Failures::ByCalls(ByCalls::new(size)),
        };
        Self { id: version | 1 << 31, epoch, shape, failures }
    }

    /// Adds a success, and settles this thread under `stamp` if it can.
    pub fn add_success(&self, stamp: u64, setting: Setting<'_>) -> Evidence {
        let (tick, until) = match &self.failures {
            Failures::ByTime(time) => {
                let tick = Tick::now(setting.clock, time.length);
                (tick, tick.end(time.length))
            }
            Failures::ByCalls(_) => (ALWAYS, Millis::MAX),
        };
        setting.lanes.with(|lane| {
            let successes = lane.window.get_or_init(Box::default);
            successes.add(self.id, tick);
            let evidence = self.assess_afresh(tick, false, setting);
            if evidence == Evidence::None {
                successes.settle(stamp, until);
            }
            evidence
        })
    }

    pub fn add_failure(&self, setting: Setting<'_>) -> Evidence {
        match &self.failures {
            Failures::ByTime(time) => {
                let tick = time.add_failure(setting.clock);
                fence(Ordering::SeqCst);
                let tick = tick.or_later(setting.clock, time.length);
                let failures = time.failures(tick);
                let calls = failures + time.known_successes(tick);
                match rules::assess(setting.policy, calls, true, |count| failures >= count) {
                    Evidence::None => Evidence::None,
                    _ => self.assess_afresh(tick, true, setting),
                }
            }
            Failures::ByCalls(calls) => {
                let moment = calls.add_failure(|| self.all_successes(setting.lanes));
                match assess_calls(calls, moment, true, setting.policy) {
                    Evidence::Thin => self.assess_afresh(ALWAYS, true, setting),
                    evidence => evidence,
                }
            }
        }
    }

    fn assess_afresh(&self, tick: Tick, after_failure: bool, setting: Setting<'_>) -> Evidence {
        fence(Ordering::SeqCst);
        match &self.failures {
            Failures::ByTime(time) => {
                let tick = tick.or_later(setting.clock, time.length);
                let failures = time.failures(tick);
                let successes = successes::sum(setting.lanes, self.id, tick.window());
                time.remember_successes(tick, successes);
                let calls = failures + successes;
                rules::assess(setting.policy, calls, after_failure, |count| failures >= count)
            }
            Failures::ByCalls(calls) => {
                let moment = calls.moment(|| self.all_successes(setting.lanes));
                assess_calls(calls, moment, after_failure, setting.policy)
            }
        }
    }

    fn all_successes(&self, lanes: &Lanes) -> u64 {
        successes::sum(lanes, self.id, once(ALWAYS))
    }

    /// The calls in the window now, and how many of them failed.
    pub fn contents(&self, setting: Setting<'_>) -> (u64, u64) {
        match &self.failures {
            Failures::ByTime(time) => {
                let tick = Tick::now(setting.clock, time.length);
                let failures = time.failures(tick);
                (failures + successes::sum(setting.lanes, self.id, tick.window()), failures)
            }
            Failures::ByCalls(calls) => {
                let moment = calls.moment(|| self.all_successes(setting.lanes));
                (moment.calls.min(calls.size), calls.failures(moment))
            }
        }
    }
}

fn assess_calls(ring: &ByCalls, moment: Moment, after_failure: bool, policy: &Policy) -> Evidence {
    let calls = moment.calls.min(ring.size);
    rules::assess(policy, calls, after_failure, |count| ring.at_least(count, moment))
}
