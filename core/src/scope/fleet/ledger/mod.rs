//! What the store last said of a circuit, and what it has yet to hear from this replica. Pure.
//!
//! Invariants:
//! 1. The view is the stored record with the backlog applied. The replica acts on it at once.
//! 2. A change belongs to one period, and means nothing in another. Only a trip that cannot be
//!    retracted outlasts a rival one that can, and its retraction.
//! 3. A change leaves the backlog when a receipt in the record covers it, whatever the reply to
//!    its write said. So it counts once.
//! 4. Leases and commands are no part of the backlog: they hold only once their receipt is read.

mod backlog;
mod exchange;

pub(super) use exchange::{Proposal, Wishes};

use std::ops::Range;

use self::backlog::{Backlog, Change};
use super::outcomes::Outcomes;
use super::record::Record;
use super::time::{Micros, SECOND, micros};
use crate::rules::machine::{
    self, Circuit, Deadline, Epoch, Evidence, Phase, Report, Role, Verdict,
};
use crate::rules::thresholds;
use crate::settings::{Policy, WindowSize};
use crate::vocabulary::{Cause, Millis, State};

/// What a replica knew longer ago than this is no ground for changing the fleet's state.
const MEMORY: Micros = 60 * SECOND;

/// What the machine needs besides the circuit.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub policy: &'a Policy,
    pub now: Micros,
    /// In [0, 1), for jitter.
    pub random: f64,
}

pub(super) struct Ledger {
    writer: u64,
    base: Record,
    /// The version that a write must find.
    version: Option<u64>,
    /// When the store last agreed with `base`.
    confirmed_at: Micros,
    /// `base` corrects what the store holds, and must be written even if nothing is added.
    repairing: bool,
    backlog: Backlog,
    /// Writes whose fate is not known yet.
    attempts: Vec<exchange::Attempt>,
    view: Record,
    /// This replica's last success and its failures since, written or not.
    own: Outcomes,
    written_at: Micros,
}

impl Ledger {
    pub fn new(writer: u64) -> Self {
        Self {
            writer,
            base: Record::default(),
            version: None,
            confirmed_at: 0,
            repairing: false,
            backlog: Backlog::default(),
            attempts: Vec::new(),
            view: Record::default(),
            own: Outcomes::default(),
            written_at: 0,
        }
    }

    pub fn view(&self) -> &Record {
        &self.view
    }

    /// When this replica last wrote.
    pub fn written_at(&self) -> Micros {
        self.written_at
    }

    /// Adds successes that needed no judging. The last of them was no earlier than `at`.
    pub fn add_quiet_successes(&mut self, count: u64, at: Micros, moment: Moment<'_>) {
        if count > 0 && self.view.circuit.state() == State::Closed {
            let keep = self.view.outcomes.keep.and_for(moment.policy);
            self.add(Outcomes::successes(count, at.max(self.own.latest()), keep), 0, moment.now);
        }
    }

    /// Adds the outcome of a call of the present closed period, and gives the cause if it trips.
    /// Unless the view is `fresh`, the trip holds only until the next read.
    pub fn add_outcome(
        &mut self,
        verdict: Verdict,
        fresh: bool,
        moment: Moment<'_>,
    ) -> Option<Cause> {
        let known = &self.view.outcomes;
        // Whatever the clocks say, it comes after everything that this replica has seen. At equal
        // times, a failure comes after a success that it has not seen.
        let (at, keep) = (moment.now.max(known.latest()), known.keep.and_for(moment.policy));
        let (outcomes, retry_after) = match verdict {
            Verdict::Success => (Outcomes::successes(1, at, keep), None),
            Verdict::Failure { retry_after } => {
                let at = at.max(moment.now.max(known.last_success) + 1);
                (Outcomes::failure(at, keep), Some(retry_after))
            }
            Verdict::Neutral => return None,
        };
        self.add(outcomes, retry_after.unwrap_or(0), moment.now);
        self.judge(retry_after.is_some(), retry_after, fresh, moment)
    }

    /// Ends a probe of the present round.
    pub fn end_probe(
        &mut self,
        lease_end: Deadline,
        verdict: Verdict,
        moment: Moment<'_>,
    ) -> Option<Cause> {
        let Moment { now: at, random, .. } = moment;
        self.change(Change::ProbeEnd { lease_end, verdict, at, random }, moment)
    }

    /// The times of the pooled streak that opened the circuit. A replica whose own latest call
    /// failed disputes none, since the outage may have begun.
    pub fn disputable_streak(&self) -> Option<Range<Micros>> {
        self.view.circuit.pooled_streak().filter(|_| self.own.streak() == 0)
    }

    pub fn retract(&mut self, moment: Moment<'_>) {
        self.change(Change::Retraction, moment);
    }

    /// Whether one more success could trip the circuit.
    pub fn success_could_trip(&self, moment: Moment<'_>) -> bool {
        self.view.outcomes.has_failure() && self.evidence(false, moment) != Evidence::None
    }

    fn add(&mut self, outcomes: Outcomes, retry_after: Millis, now: Micros) {
        self.own.merge(&outcomes.without_window(), now);
        self.view.outcomes.merge(&outcomes, now);
        self.backlog.add_outcomes(self.view.circuit.since, outcomes, retry_after, now);
    }

    fn change(&mut self, change: Change, moment: Moment<'_>) -> Option<Cause> {
        let period = self.view.circuit.since;
        let cause = change.apply(&mut self.view, moment);
        self.backlog.push(period, change);
        cause
    }

    fn evidence(&self, after_failure: bool, Moment { policy, now, .. }: Moment<'_>) -> Evidence {
        let (calls, failures) = self.view.outcomes.contents(policy.window(), now);
        thresholds::assess(policy, calls, after_failure, |count| failures >= count)
    }

    /// Puts the pooled outcomes to the machine. `in_streak` is the Retry-After of this replica's
    /// latest failure, unless a success has followed it.
    fn judge(
        &mut self,
        after_failure: bool,
        in_streak: Option<Millis>,
        firm: bool,
        moment: Moment<'_>,
    ) -> Option<Cause> {
        let (streak, verdict) = match in_streak {
            Some(retry_after) => {
                (self.view.outcomes.streak().saturating_sub(1), Verdict::Failure { retry_after })
            }
            None => (0, Verdict::Success),
        };
        let at = in_streak.map_or(moment.now, |_| self.view.outcomes.latest().min(moment.now));
        let epoch = Epoch::default();
        let evidence = self.evidence(after_failure, moment);
        let report = Report {
            role: Role::Closed(epoch),
            verdict,
            evidence,
            random: moment.random,
            streak_threshold: moment.policy.consecutive_failures(),
            mid_millisecond: false,
        };
        let before = Circuit { epoch, phase: Phase::Closed { streak } };
        let step = machine::record(before, report, moment.policy, at / 1000);
        let (cause, mut opened) = (step.cause?, self.view.circuit.after(step, at));
        if cause == Cause::ConsecutiveFailures && !matches!(evidence, Evidence::Trip(_)) {
            opened.streak_from = self.pooled_streak_from(moment.policy);
            opened.follows = opened.streak_from.and(Some(self.view.circuit.since));
        }
        self.change(Change::Trip { opened, cause, firm }, moment)
    }

    /// When the streak that meets the threshold began, unless this replica's failures alone meet it.
    fn pooled_streak_from(&self, policy: &Policy) -> Option<Micros> {
        let (threshold, pooled) = (policy.consecutive_failures()?, &self.view.outcomes);
        let unbroken_since = pooled.last_success.max(self.view.circuit.since);
        let alone = self.own.streak_from(threshold).is_some_and(|from| from > unbroken_since);
        pooled.streak_from(threshold).filter(|_| !alone)
    }

    /// Makes the view anew, and gives the cause if the backlog changes the state.
    fn replay(&mut self, moment: Moment<'_>) -> Option<Cause> {
        self.view.clone_from(&self.base);
        let cause = self.backlog.replay(&mut self.view, moment);
        let Some((own, retry_after)) = self.backlog.outcomes(self.view.circuit.since, moment.now)
        else {
            return cause;
        };
        let in_streak = own.streak() > 0 && own.latest() > self.view.outcomes.last_success;
        self.judge(own.has_failure(), in_streak.then_some(retry_after), true, moment).or(cause)
    }

    /// Whether the view holds something that the fleet should hear. If `eager`, successes that
    /// could wait for a later write count too.
    pub fn has_news(&self, eager: bool, moment: Moment<'_>) -> bool {
        if self.repairing || self.backlog.has_step() {
            return true;
        }
        let (stored, now) = (&self.base.outcomes, moment.now);
        let Some((own, _)) = self.backlog.outcomes(self.view.circuit.since, now) else {
            return false;
        };
        if own.has_failure() || self.view.outcomes.streak() != stored.streak() {
            return true;
        }
        // Successes matter only to a window that holds failures, and seldom from one to the next.
        let size = stored.keep.widest();
        let pause = match size {
            WindowSize::Time(length) => micros(length) / 10,
            _ => 0,
        };
        let due = eager || self.written_at + pause <= now;
        own.has_window_success()
            && stored.contents(size, now).1 > 0
            && (due || self.success_could_trip(moment) || self.stored_rate_is_near(moment))
    }

    /// Whether twice the failures in the store would meet the rate, as peers see it.
    fn stored_rate_is_near(&self, Moment { policy, now, .. }: Moment<'_>) -> bool {
        let (calls, failures) = self.base.outcomes.contents(policy.window(), now);
        let doubled = thresholds::assess(policy, calls, false, |count| 2 * failures >= count);
        matches!(doubled, Evidence::Trip(_))
    }

    /// Whether a transition or the end of a probe is waiting to be written.
    pub fn has_urgent_news(&self) -> bool {
        self.backlog.has_step()
    }
}
