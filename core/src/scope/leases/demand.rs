//! What a replica asks for at one gate, judged from its recent calls.

use super::allot::Ask;
use crate::vocabulary::Millis;

/// Demand is measured over this long, and the store is read as often.
pub(super) const WINDOW: Millis = 200;
/// A burst is remembered for one or two of these.
const BURST: Millis = 5000;
/// For this long after its last call, a replica wishes to keep a slot.
const KEEP: Millis = 60_000;
/// With fewer calls in the recent windows, a replica needs a slot only while it uses it.
const STEADY: u64 = 8;

/// One gate of a replica, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauge {
    /// The fleet's ceiling, if there is one.
    pub limit: Option<u32>,
    pub in_use: u32,
    pub waiting: u32,
}

/// The other replicas at a gate.
#[derive(Clone, Copy, Default)]
pub(super) struct Others {
    /// The slots that their needs leave.
    pub leave: u32,
    /// There is a slot for every replica, so one that is owed may keep one idle for its next caller.
    pub are_few: bool,
}

/// What happened at a gate since it was last looked at.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    pub taken: u32,
    pub refused: u32,
    pub peak: u32,
}

#[derive(Clone, Copy, Default)]
struct Window {
    looks: u64,
    /// Summed over the looks, as is `share`.
    in_use: u64,
    share: u64,
    taken: u64,
    refused: u64,
}

#[derive(Default)]
pub(super) struct Demand {
    /// The one under way, and the latest before it.
    windows: [Window; 5],
    window_ends: Millis,
    bursts: [u32; 2],
    burst_ends: Millis,
    keep_until: Millis,
    /// A caller was refused, and none has been served since.
    pub is_owed: bool,
}

impl Demand {
    /// Wishes for a slot at once, so that a first caller who cannot wait may find one.
    pub fn new(now: Millis) -> Self {
        Self { keep_until: now + KEEP, ..Self::default() }
    }

    pub fn observe(&mut self, now: Millis, gauge: Gauge, share: u32, calls: Calls) {
        if now >= self.window_ends + WINDOW {
            (self.windows, self.window_ends) = (Default::default(), now + WINDOW);
        }
        let window = &mut self.windows[0];
        window.looks += 1;
        window.in_use += u64::from(gauge.in_use);
        window.share += u64::from(share);
        window.taken += u64::from(calls.taken);
        window.refused += u64::from(calls.refused);
        if now >= self.window_ends {
            self.windows.rotate_right(1);
            self.windows[0] = Window::default();
            self.window_ends = now + WINDOW;
        }
        if now >= self.burst_ends {
            (self.bursts, self.burst_ends) = ([0, self.bursts[0]], now + BURST);
        }
        // Refusals do not say how many callers there are, so they double the wish at most.
        let peak = calls.peak.max(gauge.in_use);
        let burst = peak.saturating_add(calls.refused.min(peak.max(1)));
        self.bursts[0] = self.bursts[0].max(burst);
        if burst > 0 {
            self.keep_until = now + KEEP;
        }
        let is_unserved = self.is_owed || calls.refused > 0;
        self.is_owed = is_unserved && peak == 0 && now < self.keep_until;
    }

    pub fn was_refused(&self) -> bool {
        self.windows[..2].iter().any(|window| window.refused > 0)
    }

    pub fn is_refused_often(&self) -> bool {
        self.windows[1..3].iter().all(|window| window.refused > 0)
    }

    pub fn ask(&self, now: Millis, gauge: Gauge, others: Others) -> Ask {
        let sum = |count: fn(&Window) -> u64| self.windows[1..].iter().map(count).sum::<u64>();
        let (looks, in_use, taken) = (sum(|it| it.looks), sum(|it| it.in_use), sum(|it| it.taken));
        let mean = |in_use: u64, looks: u64| ((in_use + looks / 3) / looks.max(1)).max(1);
        let (mut busy, last) = (mean(in_use, looks), self.windows[1]);
        if last.refused == 0 {
            // The windows in which it was held back understate it.
            busy = busy.max(mean(last.in_use, last.looks));
        }
        let callers = u64::from(gauge.in_use) + u64::from(gauge.waiting);
        let is_steady = taken >= STEADY && last.taken > 0;
        // Slots for a steady replica's burst would idle after it, so they come from no other's need.
        let mut need = match is_steady {
            true if gauge.waiting > 0 => busy.max(callers.min(others.leave.into())),
            true => busy,
            false => callers,
        };
        if self.is_refused_often() && in_use * 100 >= sum(|it| it.share) * 88 {
            // Half of the refused calls, each keeping a slot as long as those that ran.
            let more = (sum(|it| it.refused) * busy).div_ceil(2 * taken.max(busy));
            need = need.max(busy + more);
        }
        need = need.max((self.is_owed && others.are_few).into());
        let burst = u64::from(self.bursts[0].max(self.bursts[1]));
        let wish = if now < self.keep_until { (burst + burst / 4).max(1) } else { 0 };
        let capped = |slots: u64| slots.min(gauge.limit.unwrap_or(0).into()) as u32;
        Ask { need: capped(need), wish: capped(wish.max(need)) }
    }

    /// Wishes for nothing until the next call.
    pub fn forget(&mut self) {
        *self = Self::default();
    }
}
