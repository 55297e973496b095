//! What a breaker's learned limit needs of [`Limits`], whose gate and queue it borrows.

use std::time::Duration;

use super::sharing::Sharing;
use super::{Claim, Limits, LimitsBuilder};
use crate::platform::Clock;
use crate::platform::sync::Ordering;
use crate::storage::gate::{Held, SLOT, UNLIMITED};
use crate::vocabulary::{MAX_DURATION, Priority, Resource};

impl Limits {
    /// Limits whose queue is bounded only by each caller's own timeout.
    pub(crate) fn for_learning(clock: &Clock) -> Self {
        let keys = clock.manual().into_iter().fold(Self::builder(), LimitsBuilder::clock);
        Self::new(
            keys.max_pending_requests(1 << 30).pending_timeout(MAX_DURATION),
            Sharing::Process,
        )
    }

    /// Lock-free, unless somebody waits.
    pub(crate) fn set_ceiling(&self, calls: Option<u64>) {
        let gate = self.counts(Priority::Default).gate(Resource::Request);
        let ceiling = calls.map_or(UNLIMITED, |calls| calls.min(UNLIMITED));
        // A waiter who joins unseen is served by the next release, or by its own next look.
        if gate.ceiling.swap(ceiling, Ordering::Relaxed) < ceiling && gate.load().is_queued() {
            self.serve(Priority::Default);
        }
    }

    /// Calls in flight, and callers who wait.
    pub(crate) fn load(&self) -> (u64, u64) {
        let slots = |resource| self.counts(Priority::Default).gate(resource).load().slots();
        (slots(Resource::Request), slots(Resource::Pending))
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        let gate = self.counts(Priority::Default).gate(Resource::Request);
        !gate.load().admits(gate.ceiling())
    }

    /// Takes a slot ahead of the queue, if fewer than `most` of the ceiling are in use.
    pub(crate) fn take_ahead(&self, claim: Claim, most: impl Fn(u64) -> u64) -> bool {
        let counts = self.counts(claim.priority);
        counts.leave_parent();
        let gate = counts.gate(claim.resource);
        loop {
            let seen = gate.load();
            if seen.slots() >= most(gate.ceiling()).min(UNLIMITED) {
                return false;
            }
            if gate.replace(seen, Held(seen.0 + SLOT)) {
                return true;
            }
        }
    }

    /// How long a caller may wait, if there is a pending queue.
    pub(crate) fn pending_timeout(&self, priority: Priority) -> Option<Duration> {
        let counts = self.counts(priority);
        (counts.gate(Resource::Pending).ceiling() > 0)
            .then(|| Duration::from_millis(counts.pending_timeout.load(Ordering::Relaxed)))
    }
}
