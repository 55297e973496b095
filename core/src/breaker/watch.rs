//! Feeds the learners, and holds what they have learned where calls can read it. Lock-free.
//!
//! The [`Lessons`] are replaced as a whole. A success only adds to its thread's sum, unless a round
//! is due; all that a call needs of the lessons is copied into plain atomics after each change.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::live::Mode;
use super::probes::Probes;
use super::{Core, Ticket};
use crate::limits::Limits;
use crate::platform::sync::Swap;
use crate::platform::threads::PerThread;
use crate::rules::learn::streak::{LongestRun, SHORTEST_RUN};
use crate::rules::learn::{Event, Lessons, Seconds, Seen};
use crate::rules::machine::{Evidence, Phase, Verdict};
use crate::scope::Member;
use crate::storage::tally::{Tally, Totals, wrapping_sum};
use crate::storage::word::Word;
use crate::vocabulary::Cause;

/// A sum of successes has their number in its low bits, and their microseconds above.
const COUNT_BITS: u32 = 22;
/// A caller looks at the lessons if nobody has for this many nanoseconds past their time.
const IDLE: u64 = 10_000_000;

pub(super) fn seconds(nanos: u64) -> Seconds {
    nanos as f64 / 1e9
}

/// How far the lessons have followed what is counted elsewhere.
#[derive(Clone, Copy, Default)]
pub(super) struct TakenIn {
    successes: u64,
    /// The mark of the host's latest reset.
    reset: u64,
}

/// Relaxed throughout: these are statistics, and guard no other memory. Times are nanoseconds.
pub(super) struct Watch {
    pub lessons: Swap<(Lessons, TakenIn)>,
    /// Counts the watched calls in flight, under the learned limit.
    pub gate: Limits,
    due: AtomicU64,
    reset: AtomicU64,
    pub latency: AtomicU64,
    longest_success: AtomicU64,
    pub is_open: AtomicBool,
    pub has_turns: AtomicBool,
    /// An `f64`.
    pub turns_taken: AtomicU64,
    /// When a caller last met the limit, and the pace, plus one. Zero if none has.
    pub limited_at: AtomicU64,
    pub paced_at: AtomicU64,
    pub is_shedding: AtomicBool,
    pub probes: Probes,
    successes: PerThread<AtomicU64>,
}

impl Watch {
    #[inline]
    pub fn is_stale(&self, now: u64) -> bool {
        now >= self.due.load(Relaxed).saturating_add(IDLE)
    }
}

impl Core {
    #[inline]
    pub(super) fn watch(&self) -> &Watch {
        self.watch.get().unwrap_or_else(|| self.make_watch())
    }

    #[cold]
    fn make_watch(&self) -> &Watch {
        self.watch.get_or_init(|| {
            let [due, reset, latency, longest_success, turns_taken, limited_at, paced_at] =
                Default::default();
            let (is_open, has_turns, is_shedding, probes, successes) = Default::default();
            let (lessons, gate) =
                (Swap::new(Default::default()), Limits::for_learning(&self.clock));
            Box::new(Watch {
                lessons,
                gate,
                due,
                reset,
                latency,
                is_open,
                longest_success,
                has_turns,
                turns_taken,
                limited_at,
                paced_at,
                is_shedding,
                probes,
                successes,
            })
        })
    }

    /// The lessons as `event` would leave them, and what was seen.
    fn lessons_after(
        &self,
        watch: &Watch,
        (lessons, taken_in): (Lessons, TakenIn),
        event: Event,
    ) -> (Lessons, TakenIn, Seen) {
        let reset = self.scope.last_reset().unwrap_or(taken_in.reset);
        let sum = watch.successes.fold(0_u64, &|sum, mine| sum.wrapping_add(mine.load(Relaxed)));
        let (new, totals) = (sum.wrapping_sub(taken_in.successes), Totals::of(&self.tallies));
        let time = |at: &AtomicU64| at.load(Relaxed).checked_sub(1).map_or(f64::MIN, seconds);
        let seen = Seen {
            now: seconds(self.clock.nanos()),
            admitted: totals.get(Tally::Admitted),
            rejected: wrapping_sum(totals.rejections()),
            successes: totals.get(Tally::Successes),
            unfinished: totals.unfinished(),
            in_flight: watch.gate.load().0 as f64,
            timed: ((new % (1 << COUNT_BITS)) as f64, (new >> COUNT_BITS) as f64 / 1e6),
            limited_at: time(&watch.limited_at),
            paced_at: time(&watch.paced_at),
            turns_taken: f64::from_bits(watch.turns_taken.load(Relaxed)),
        };
        let lessons = if reset == taken_in.reset { lessons } else { Lessons::default() };
        (lessons.after(event, &seen), TakenIn { successes: sum, reset }, seen)
    }

    /// The lessons as they stand, if calls are watched. It changes nothing.
    pub(super) fn lessons(&self) -> Option<Lessons> {
        let watch = self.watch.get().filter(|_| self.mode().has(Mode::WATCHED))?;
        Some(self.lessons_after(watch, *watch.lessons.load(), Event::Look).0)
    }

    #[cold]
    pub(super) fn learn(&self, event: Event) -> (Lessons, Seen) {
        let watch = self.watch();
        let (lessons, seen) = loop {
            let old = watch.lessons.load();
            let (lessons, taken_in, seen) = self.lessons_after(watch, *old, event);
            if watch.lessons.replace(&old, Arc::new((lessons, taken_in))) {
                break (lessons, seen);
            }
        };
        self.publish_lessons(watch, seen.now);
        self.log_end_of_shedding(watch, &lessons, &seen);
        (lessons, seen)
    }

    /// Goes on until what it has written is of the latest lessons, so a slow thread undoes nothing.
    fn publish_lessons(&self, watch: &Watch, now: Seconds) {
        loop {
            let latest = watch.lessons.load();
            let (lessons, taken_in) = &*latest;
            watch.reset.store(taken_in.reset, Relaxed);
            watch.due.store((lessons.due(now) * 1e9) as u64, Relaxed);
            watch.longest_success.store((lessons.longest_success() * 1e9).ceil() as u64, Relaxed);
            watch.latency.store((lessons.latency().0.unwrap_or(0.0) * 1e9) as u64, Relaxed);
            watch.is_open.store(lessons.is_open(), Relaxed);
            watch.has_turns.store(lessons.turns.is_some(), Relaxed);
            watch.gate.set_ceiling(lessons.limit().map(|calls| (calls as u64).max(1)));
            crate::platform::sync::fence(std::sync::atomic::Ordering::SeqCst);
            if self.live.load().watched != lessons.is_watching() {
                let Ok(()) = self.edit::<Infallible>(|live| {
                    live.watched = lessons.is_watching();
                    Ok(())
                });
                crate::platform::sync::fence(std::sync::atomic::Ordering::SeqCst);
            }
            if std::ptr::eq(&*latest, &*watch.lessons.load()) {
                return;
            }
        }
    }

    /// For a caller: keeps the lessons from going stale while no call ends.
    #[inline]
    pub(super) fn look(&self, watch: &Watch, now: u64) {
        if watch.is_open.load(Relaxed) {
            self.follow_circuit();
        }
        if watch.is_stale(now)
            || self.scope.last_reset().is_some_and(|mark| mark != watch.reset.load(Relaxed))
        {
            self.learn(Event::Look);
        }
    }

    /// Keeps the learners in step with a circuit that anyone may have opened or closed.
    pub(super) fn follow_circuit(&self) {
        let is_open = matches!(self.circuit().phase, Phase::Open { .. } | Phase::HalfOpen(_));
        let watch = self.watch.get().filter(|_| self.mode().has(Mode::WATCHED));
        if is_open != watch.is_some_and(|watch| watch.is_open.load(Relaxed)) {
            self.learn(if is_open { Event::Opened } else { Event::Closed });
        }
    }

    /// Tells the learners how a watched call ended, and says whether it [was lost](Lessons::was_lost).
    /// To them a cancelled one is like a failure, since its caller may have given up.
    #[inline]
    pub(super) fn learn_from(&self, ticket: Ticket, succeeded: bool, ignored: bool) -> bool {
        let is_exempt = ticket.has(Ticket::IN_NANOS) && !ticket.is_timed();
        if ignored || is_exempt || (succeeded && ticket.has(Ticket::STREAMED)) {
        } else if !succeeded {
            let took = self.took(ticket);
            let (lessons, seen) = self.learn(Event::Failure(took));
            return took.is_some_and(|took| lessons.was_lost(took, &seen));
        } else if ticket.is_timed() {
            self.learn_success(ticket);
        } else {
            self.learn(Event::Success(None));
        }
        false
    }

    /// Gives the throttle's verdict and evidence. It is no part of a learned streak, but opens the
    /// circuit if nothing is accepted.
    #[cold]
    pub(super) fn learn_from_throttle(
        &self,
        ticket: Ticket,
        verdict: Verdict,
    ) -> (Verdict, Evidence) {
        let (lessons, seen) = self.learn(Event::Throttle(self.took(ticket)));
        if ticket.is_probe() || !self.mode().has(Mode::LEARNS_STREAK) {
            (verdict, Evidence::None)
        } else if lessons.is_starved(&seen) {
            (verdict, Evidence::Trip(Cause::ConsecutiveFailures))
        } else {
            (Verdict::Neutral, Evidence::None)
        }
    }

    /// The failure that began the watch is the first word on how long failures take, if it was timed.
    #[cold]
    pub(super) fn learn_from_trip(&self, nanos: u64) {
        if self.mode().has(Mode::WATCHED) {
            self.learn(Event::Failure(Some(seconds(nanos))));
        }
    }

    fn took(&self, ticket: Ticket) -> Option<Seconds> {
        ticket.is_timed().then(|| seconds(self.waited(ticket)))
    }

    /// A watched call has answered, or its stream has given an item.
    #[inline(always)]
    pub(super) fn learn_success(&self, ticket: Ticket) {
        let (watch, now) = (self.watch(), self.clock.nanos());
        let is_running = ticket.flags & (Ticket::IN_NANOS | Ticket::PAUSED) == Ticket::IN_NANOS;
        let took =
            if is_running { now.saturating_sub(ticket.started) } else { self.waited(ticket) };
        let one = (took / 1000).max(1) << COUNT_BITS | 1;
        watch.successes.with(|mine| mine.store(mine.load(Relaxed).wrapping_add(one), Relaxed));
        if now >= watch.due.load(Relaxed) || took > watch.longest_success.load(Relaxed) {
            self.learn(Event::Success(Some(seconds(took))));
        }
    }

    /// A stream's first item is its answer. A later one is news only if it is slower than answers are.
    pub(super) fn learn_from_item(&self, ticket: Ticket) -> Ticket {
        if !ticket.has(Ticket::STREAMED) || ticket.started > self.watch().latency.load(Relaxed) {
            self.learn_success(ticket);
        }
        self.pass_by_item(ticket)
    }

    /// Learns from the run of failures that a success is about to end.
    #[inline(always)]
    pub(super) fn learn_from_run(&self, ticket: Ticket) {
        if let Some(circuit) = Word::load(self.word()).as_closed()
            && circuit.streak() >= SHORTEST_RUN
            && circuit.counts_closed(ticket.role())
        {
            self.note_run(circuit.streak());
        }
    }

    #[inline(never)]
    fn note_run(&self, failures: u32) {
        let (atomic, now) = (self.longest_run(), self.clock.recent().now);
        let old = LongestRun(atomic.load(Relaxed));
        let new = old.after(failures, now);
        // Of two threads that race, either's run is as good a sample.
        if new != old {
            atomic.store(new.0, Relaxed);
        }
    }

    /// What `reset` forgets.
    pub(super) fn forget_lessons(&self) {
        self.longest_run().store(0, Relaxed);
        if self.watch.get().is_some() {
            self.learn(Event::Reset);
        }
    }

    pub(super) fn longest_run(&self) -> &AtomicU64 {
        self.scope.longest_run().unwrap_or(&self.longest_run)
    }
}
