//! Counting how a call ended, for every scope, language and wrapper.
//!
//! The steps: the tallies, the learners, the window, the scope, the slots, the event.

use std::time::Duration;

use super::live::Mode;
use super::{Core, Ticket};
use crate::rules::machine::{Evidence, Verdict};
use crate::storage::tally::Tally;
use crate::storage::word::Word;
use crate::vocabulary::{LabelSource, Outcome, Sample, millis_up};

/// The modes that the steps are not compiled specially for.
const RARE: u64 = Mode::WATCHED | Mode::SHARED;
/// The flags of an ordinary call that the learners watch.
const WATCHED: u32 = Ticket::WATCHED | Ticket::TIMED | Ticket::IN_NANOS;

/// An outcome as it counts.
struct Judged<'a> {
    verdict: Verdict,
    tally: Tally,
    label: &'a LabelSource<'a>,
}

impl<'a> Judged<'a> {
    #[inline(always)]
    fn failure(retry_after: Duration, label: &'a LabelSource<'a>) -> Self {
        let verdict = Verdict::Failure { retry_after: millis_up(retry_after) };
        Self { verdict, tally: Tally::Failures, label }
    }
}

impl Core {
    /// Ends a call. Lock-free, unless it serves a queue.
    #[inline(always)]
    pub fn finish(&self, ticket: Ticket, sample: &Sample<'_>) {
        // Field by field, so that the caller's fast path can keep the ticket in registers.
        let Ticket { word, started, flags, process } = ticket;
        match sample.outcome {
            Outcome::Success if flags == 0 => {
                self.finish_bare::<true, false>(word, process, &LabelSource::None)
            }
            Outcome::Success if flags & !Ticket::PROCESS == Ticket::SLOTS => {
                self.succeed_with_slot(word, flags, process)
            }
            Outcome::Success if flags & !(Ticket::PROCESS | Ticket::SLOTS) == WATCHED => {
                self.succeed_watched(word, started, flags, process)
            }
            Outcome::Success => {
                self.finish_common::<true>(word, started, flags, process, &LabelSource::None)
            }
            Outcome::Failure if flags == 0 => {
                self.finish_bare::<false, false>(word, process, &{ sample.label })
            }
            Outcome::Failure => {
                self.finish_common::<false>(word, started, flags, process, &{ sample.label })
            }
            _ => self.finish_any(word, started, flags, process, &{ *sample }),
        }
    }

    /// A success that holds only an ordinary slot needs no other step, if the fast entry counts it.
    #[inline(never)]
    fn succeed_with_slot(&self, word: Word, flags: u32, process: u32) {
        if self.succeed_fast(Ticket::closed(word, process)) {
            self.release(flags & Ticket::PROCESS | Ticket::SLOTS);
        } else {
            self.finish_common::<true>(word, 0, flags, process, &LabelSource::None);
        }
    }

    /// The same for a watched one, unless a rule or an observer needs its time too.
    #[inline(never)]
    fn succeed_watched(&self, word: Word, started: u64, flags: u32, process: u32) {
        if self.mode().0 & (Mode::WATCHED | Mode::TIMED) == Mode::WATCHED
            && self.succeed_fast(Ticket::closed(word, process))
        {
            self.learn_success(Ticket { word, started, flags: WATCHED, process });
            self.release(flags & (Ticket::PROCESS | Ticket::SLOTS) | WATCHED);
        } else {
            self.finish_common::<true>(word, started, flags, process, &LabelSource::None);
        }
    }

    /// The steps compiled for a call that holds nothing, under the streak and perhaps a window.
    #[inline(never)]
    fn finish_bare<const SUCCESS: bool, const WINDOW: bool>(
        &self,
        word: Word,
        process: u32,
        label: &LabelSource<'_>,
    ) {
        let others = if WINDOW { RARE } else { RARE | Mode::WINDOW | Mode::COUNTS_SUCCESSES };
        let mode = self.mode();
        if mode.has(others) {
            return if mode.has(RARE) {
                self.finish_common::<SUCCESS>(word, 0, 0, process, label)
            } else {
                self.finish_bare::<SUCCESS, true>(word, process, label)
            };
        }
        let outcome = if SUCCESS { Outcome::Success } else { Outcome::Failure };
        // Masked, so that the compiler knows it too.
        self.finish_steps(Ticket::closed(word, process), outcome, label, Mode(mode.0 & !others));
    }

    /// The steps compiled for a success and for a failure while closed, with no other case.
    #[inline(never)]
    fn finish_common<const SUCCESS: bool>(
        &self,
        word: Word,
        started: u64,
        flags: u32,
        process: u32,
        label: &LabelSource<'_>,
    ) {
        let outcome = || if SUCCESS { Outcome::Success } else { Outcome::Failure };
        let ticket = Ticket { word, started, flags, process };
        let mode = self.mode();
        if ticket.has(Ticket::NOT_PLAIN_CLOSED) | mode.has(RARE) {
            return self.finish_any(
                word,
                started,
                flags,
                process,
                &Sample { outcome: outcome(), label: *label },
            );
        }
        let ticket =
            Ticket { word: word.healthy(), flags: flags & !Ticket::NOT_PLAIN_CLOSED, ..ticket };
        self.finish_steps(ticket, outcome(), label, Mode(mode.0 & !RARE));
    }

    #[inline(never)]
    fn finish_any(&self, word: Word, started: u64, flags: u32, process: u32, sample: &Sample<'_>) {
        let ticket = Ticket { word, started, flags, process };
        match self.observer.get() {
            Some(observer) if ticket.has(Ticket::IN_NANOS) && !ticket.is_rider() => {
                self.finish_observed(&**observer, ticket, sample)
            }
            _ => _ = self.finish_steps(ticket, sample.outcome, &sample.label, self.mode()),
        }
    }

    /// Gives the tally that it added to, if any.
    #[inline(always)]
    pub(super) fn finish_steps(
        &self,
        ticket: Ticket,
        outcome: Outcome,
        label: &LabelSource<'_>,
        mode: Mode,
    ) -> Option<Tally> {
        let (mut owed, mut tallied) = (None, None);
        if !self.was_counted(ticket) && !ticket.is_rider() && mode.owns(ticket.process) {
            let ticket = self.unwatch_probe(ticket);
            let Judged { verdict, tally, label } = self.judge(ticket, outcome, label);
            self.tally_in(mode, tally);
            tallied = Some(tally);
            let mut streak_limit = mode.streak_limit();
            let (mut verdict, mut evidence) = (verdict, Evidence::None);
            if mode.has(Mode::ADAPTIVE) {
                if matches!(outcome, Outcome::Throttled(_)) {
                    (verdict, evidence) = self.learn_from_throttle(ticket, verdict);
                } else if mode.has(Mode::WATCHED) {
                    let (succeeded, ignored) =
                        (verdict == Verdict::Success, outcome == Outcome::Ignored);
                    // The lost calls of one burst all time out together, and must not open it.
                    if self.learn_from(ticket, succeeded, ignored) && mode.has(Mode::LEARNS_STREAK)
                    {
                        streak_limit = None;
                    }
                }
                if verdict == Verdict::Success {
                    self.learn_from_run(ticket);
                }
            }
            if evidence == Evidence::None {
                evidence = self.observe(ticket, verdict, mode);
            }
            let report = (ticket.role(), verdict, evidence);
            let remote = mode.has(Mode::REMOTE).then(|| ticket.mark());
            owed = self.scope.record(self, remote, report, streak_limit).zip(Some(label));
        }
        // After the step, so that the next in the queue meets the new state. Before the event, so
        // that a slow listener holds no slot.
        self.release(ticket.flags);
        if let Some((owed, label)) = owed {
            self.scope.announce(self, owed, label);
            if ticket.is_timed() && outcome.is_failure() && !mode.has(Mode::WATCHED) {
                self.learn_from_trip(self.waited(ticket));
            }
        }
        tallied
    }

    /// Applies the rules that turn one outcome into another: slow calls and stalls.
    #[inline(always)]
    fn judge<'a>(
        &self,
        ticket: Ticket,
        outcome: Outcome,
        label: &'a LabelSource<'a>,
    ) -> Judged<'a> {
        let failure = |label| Judged::failure(Duration::ZERO, label);
        let harmless = |verdict, tally| Judged { verdict, tally, label: &LabelSource::None };
        let overran = || {
            ticket.has(Ticket::OVERRAN)
                || (ticket.is_timed() && self.is_too_slow(self.waited(ticket)))
        };
        match outcome {
            Outcome::Success if overran() => failure(&LabelSource::Text("slow")),
            Outcome::Success => {
                self.stall.clear();
                harmless(Verdict::Success, Tally::Successes)
            }
            Outcome::Failure => failure(label),
            Outcome::RetryAfter(wait) => Judged::failure(wait, label),
            Outcome::Throttled(wait) => {
                let label = if *label == LabelSource::None {
                    &LabelSource::Text("throttled")
                } else {
                    label
                };
                Judged::failure(wait.unwrap_or_default(), label)
            }
            Outcome::Ignored => harmless(Verdict::Neutral, Tally::Ignored),
            Outcome::Abandoned if self.has_hung(self.time_left(ticket)) => {
                failure(&Sample::TIMEOUT.label)
            }
            Outcome::Abandoned => harmless(Verdict::Neutral, Tally::Abandoned),
        }
    }

    /// Whether an abandoned call counts as a failure.
    #[cold]
    fn has_hung(&self, time_left: Option<Duration>) -> bool {
        let stall_after = self.live.load().policy.stall_after();
        let stalled = stall_after.is_some_and(|after| self.stall.abandon(self.clock.now(), after));
        stalled || time_left == Some(Duration::ZERO)
    }
}
