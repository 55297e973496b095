//! How long a call takes: `slow_call`, `call_timeout`, and the items of a stream.
//!
//! Only time spent waiting for the dependency counts. For a stream that is the wait for the first
//! item, and then each gap by itself.

use std::time::Duration;

use super::live::Mode;
use super::{Core, Ticket};
use crate::storage::deadlines::NO_DEADLINE;
use crate::vocabulary::{Millis, Sample, millis_up, nanos};

impl Core {
    /// Starts a new call's clock. A watched call brings the time in nanoseconds, since the stopwatch
    /// may need calibrating, which no call should wait for.
    #[inline]
    pub(super) fn start_timing(&self, ticket: Ticket, now: Option<u64>) -> Ticket {
        let now =
            self.observer.get().map_or(now, |observer| Some(self.begin_observed(&**observer, now)));
        let ticket = match now {
            Some(started) => Ticket { started, ..ticket.with(Ticket::TIMED | Ticket::IN_NANOS) },
            None => Ticket { started: self.clock.stopwatch(), ..ticket.with(Ticket::TIMED) },
        };
        let row = self.deadline(0).and_then(|deadline| {
            let [word, _, rest] = ticket.to_bits();
            self.deadlines.get_or_init(Box::default).enter([word, rest], deadline)
        });
        ticket.in_row(row.unwrap_or(0))
    }

    /// The nanoseconds that the call has waited for the dependency, since its last item.
    #[inline]
    pub(super) fn waited(&self, ticket: Ticket) -> u64 {
        if ticket.has(Ticket::PAUSED) {
            ticket.started
        } else if ticket.has(Ticket::IN_NANOS) {
            self.clock.nanos().saturating_sub(ticket.started)
        } else {
            self.clock.nanos_since(ticket.started)
        }
    }

    /// When a call that has waited `nanos` so far will surely be past `call_timeout`.
    #[inline]
    fn deadline(&self, nanos: u64) -> Option<Millis> {
        let left = self.call_timeout()?.saturating_sub(Duration::from_nanos(nanos));
        Some(self.clock.latest() + millis_up(left))
    }

    /// Counts, as failures, the calls that hang past `call_timeout`.
    #[inline(never)]
    pub(super) fn count_hung_calls(&self) {
        let (Some(deadlines), Some(horizon)) = (self.deadlines.get(), self.deadline(0)) else {
            return;
        };
        deadlines.collect(&self.clock, horizon, |[word, rest]| {
            let ticket = Ticket::from_bits([word, 0, rest]);
            // It keeps what it holds until it returns.
            let took = nanos(self.call_timeout().unwrap_or_default());
            self.finish(
                Ticket {
                    started: took,
                    ..ticket.for_counting_only().with(Ticket::TIMED | Ticket::PAUSED)
                },
                &Sample::TIMEOUT,
            );
        });
    }

    /// What is left of the call's `call_timeout`, if it has one.
    #[inline(always)]
    pub fn time_left(&self, ticket: Ticket) -> Option<Duration> {
        let timeout = ticket.is_timed().then(|| self.call_timeout())??;
        Some(timeout.saturating_sub(Duration::from_nanos(self.waited(ticket))))
    }

    /// Stops the call's clock until [`item_awaited`](Self::item_awaited), and keeps its time: as
    /// when a response's headers have come, but its reader has not asked for the body.
    #[inline]
    pub fn item_paused(&self, ticket: &mut Ticket) {
        if ticket.is_timed() && !ticket.has(Ticket::PAUSED) {
            *ticket = Ticket { started: self.waited(*ticket), ..ticket.with(Ticket::PAUSED) };
            self.move_deadline(*ticket, None);
        }
    }

    /// The stream gave an item. Its clock starts from zero at [`item_awaited`](Self::item_awaited).
    #[inline]
    pub fn item_arrived(&self, ticket: &mut Ticket) {
        if ticket.is_timed() {
            self.item_paused(ticket);
            if let Some(observer) = self.observer.get().filter(|_| !ticket.has(Ticket::STREAMED)) {
                observer.answered(self, ticket.started);
            }
            let overran = if self.is_too_slow(ticket.started) { Ticket::OVERRAN } else { 0 };
            if overran == 0 && self.mode().has(Mode::WATCHED) {
                *ticket = self.learn_from_item(*ticket);
            }
            *ticket = Ticket { started: 0, ..ticket.with(overran | Ticket::STREAMED) };
        }
    }

    /// The stream's reader asks for the next item.
    #[inline]
    pub fn item_awaited(&self, ticket: &mut Ticket) {
        if ticket.is_timed() && ticket.has(Ticket::PAUSED) {
            self.move_deadline(*ticket, self.deadline(ticket.started));
            ticket.flags &= !Ticket::PAUSED;
            // The stopwatch is cheaper, but cannot be set back by the time that has run.
            if ticket.started == 0 && !ticket.has(Ticket::IN_NANOS) {
                ticket.started = self.clock.stopwatch();
            } else {
                ticket.started = self.clock.nanos().saturating_sub(ticket.started);
                ticket.flags |= Ticket::IN_NANOS;
            }
        }
    }

    /// Exempts the call from timing, as a command that is meant to block must be.
    pub fn untime(&self, ticket: &mut Ticket) {
        self.move_deadline(*ticket, None);
        // That flag alone tells the learners that the call was not merely begun before they watched.
        ticket.flags = ticket.flags & !Ticket::TIMED | Ticket::IN_NANOS;
        *ticket = self.unwatch_probe(*ticket);
        // Nor is it part of the load that the learned limit bounds.
        self.release(ticket.flags & !Ticket::SLOTS);
        ticket.flags &= !Ticket::WATCHED;
    }

    fn move_deadline(&self, ticket: Ticket, to: Option<Millis>) {
        if let Some(deadlines) = self.deadlines.get() {
            deadlines.reset(ticket.row(), to.unwrap_or(NO_DEADLINE));
        }
    }

    /// Takes the call off the deadlines, and says whether it was counted while it hung.
    #[inline(always)]
    pub(super) fn was_counted(&self, ticket: Ticket) -> bool {
        ticket.row() != 0 && self.deadlines.get().is_some_and(|all| all.leave(ticket.row()))
    }
}
