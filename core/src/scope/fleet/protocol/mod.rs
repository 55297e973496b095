//! The fleet's rules, as one replica runs them. Pure: time is an argument, and events are returned.
//!
//! The replica has the ordinary machine's circuit, which its breaker's word shows. It runs that by
//! itself until it stops for a trip or a command; from then on the circuit follows the record's.
//!
//! Invariants:
//! 1. Calls become late whenever the circuit starts or stops following, and with each period that
//!    it follows. So a probe of the present epoch has a lease exactly if the circuit is following.
//! 2. A replica with evidence against a trip is stopped only by its own calls.
//! 3. An isolated replica adds no failure and no trip to the record.

mod change;
mod exchange;
mod following;
#[cfg(feature = "_fuzzing")]
pub mod fuzzing;
mod history;
mod isolation;
mod ledger;
mod pool;
mod proposing;
mod record;

pub(super) use exchange::Demand;
pub(super) use history::Counts;
pub(super) use ledger::{Draft, Ledger};
pub(super) use record::{MAX_NUMBER, Record};

use log::Level;

use self::change::Change;
use self::history::{History, Trial};
use self::isolation::Isolation;
use self::pool::Pool;
use super::time::{Micros, SECOND, micros};
use crate::rules::machine::{
    self, Admission, Circuit, Deadline, Phase, Report, Role, Step, Verdict,
};
use crate::settings::{Policy, WindowSize};
use crate::storage::word::Applied;
use crate::vocabulary::{Cause, Millis, State};

/// What a replica knew longer ago than this is no evidence.
pub(super) const MEMORY: Micros = 60 * SECOND;
const CLOSED: Phase = Phase::Closed { streak: 0 };

/// What the rules need besides their own state.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub policy: &'a Policy,
    /// The streak that the policy would open on.
    pub streak_limit: Option<u32>,
    pub max_staleness: Micros,
    /// The same moment by the fleet's clock and by the replica's.
    pub now: Micros,
    pub local: Micros,
    /// How much later the store's clock may really be. A lease is longer by this for others.
    pub clock_doubt: Micros,
    /// Gives a number that no other replica will get, and never zero.
    pub unique: fn() -> u64,
}

impl<'a> Moment<'a> {
    /// For one who has no clock but the fleet's, and no calls.
    pub fn at(now: Micros, policy: &'a Policy, unique: fn() -> u64) -> Self {
        let (streak_limit, max_staleness, clock_doubt) = Default::default();
        Self { policy, streak_limit, max_staleness, now, local: now, clock_doubt, unique }
    }

    fn local_millis(self) -> Millis {
        self.local / 1000
    }

    /// The time over which the policy counts failures whatever succeeded, if it does.
    fn counted_window(self) -> Option<Micros> {
        let WindowSize::Time(length) = self.policy.window() else { return None };
        self.policy.failure_count().map(|_| micros(length))
    }
}

impl Report {
    fn plain(role: Role, verdict: Verdict) -> Self {
        let (evidence, streak_threshold, random, micros_past) = Default::default();
        Self { role, verdict, evidence, streak_threshold, random, micros_past }
    }
}

/// What the replica owes its breaker.
pub(super) enum Event {
    /// With the replica that tripped the circuit, if it was another.
    Step(Applied, Option<String>),
    Log(Level, String),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    /// It runs its own circuit, since the fleet's is closed.
    #[default]
    Own,
    /// The fleet's is open, and this replica carries on while its [`Trial`] lasts.
    Doubting,
    /// It shows this period of the record, under this stored trip. `own` is what it left behind.
    Following { period: Micros, trip: Option<u64>, own: Phase },
    /// It runs its own circuit for want of a store.
    CutOff,
}

#[derive(Default)]
pub(super) struct Protocol {
    pub circuit: Circuit,
    pub events: Vec<Event>,
    /// The breaker has yet to forget what it has learned.
    pub was_reset: bool,
    name: String,
    mode: Mode,
    ledger: Ledger,
    history: History,
    trial: Trial,
    isolation: Isolation,
    /// The latest trip that it proposed, and the latest reset that it has read of.
    proposed: u64,
    reset_at: Option<Micros>,
    /// Its own calls were failing when it began to follow the record.
    failed_too: bool,
    /// The round that comes after its own probe failed.
    leaves_round: Option<u8>,
    /// How many calls it had rejected by its last turn.
    rejected_before: u64,
    /// Outcomes that are not in the ledger yet, and the local time from which its failures are due.
    unwritten: (Pool, Micros),
    last_failure: Option<(Micros, Report)>,
    /// Leases that no caller has taken yet, each with the local time at which it is given back.
    spares: Vec<(Deadline, Micros)>,
    /// Leases that went unused in this period.
    unused_leases: u32,
}

impl Protocol {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// A forked child is a new replica that knows what its parent last read.
    pub fn inherit(&mut self, parent: &Self) {
        (self.ledger, self.history) = (parent.ledger.for_child(), parent.history.for_child());
        self.circuit = Circuit { phase: CLOSED, ..parent.circuit.next_epoch() };
        if !parent.is_closed() {
            self.circuit.phase = parent.circuit.phase;
            self.mode = Mode::Following { period: 0, trip: None, own: CLOSED };
        }
    }

    fn is_closed(&self) -> bool {
        self.circuit.stored_state() == State::Closed
    }

    pub fn followed_period(&self) -> Option<Micros> {
        if let Mode::Following { period, .. } = self.mode { Some(period) } else { None }
    }

    fn is_following(&self) -> bool {
        self.followed_period().is_some()
    }

    pub fn is_isolated(&self, local: Micros) -> bool {
        self.isolation.active && (local < self.isolation.until || !self.is_closed())
    }

    /// Whether the next call has a lease or a trial waiting for it, whatever the circuit says.
    pub fn wants_caller(&self) -> bool {
        !self.spares.is_empty()
            || (self.mode == Mode::Doubting && self.trial.has_room(&self.history))
    }

    /// Takes in the breaker's tallies, and the local time of the latest success that has one.
    pub fn observe(&mut self, counts: Counts, dated: Option<Micros>, moment: Moment<'_>) {
        let before = self.history.last_success;
        self.history.observe(counts, dated, self.is_closed(), moment.local);
        if let Some(at) = self.history.last_success.filter(|at| Some(*at) != before) {
            let ago = moment.local.saturating_sub(at);
            self.unwritten.0.add_success(moment.now.saturating_sub(ago));
        }
    }

    /// The answer to a caller. `None` if it needs a lease.
    pub fn admit(&mut self, moment: Moment<'_>) -> Option<Admission> {
        self.spares.retain(|(lease_end, _)| lease_end.left(moment.now / 1000) > 0);
        if let Some((lease_end, _)) = self.spares.pop() {
            return Some(Admission::Admit(Role::Probe(self.circuit.epoch, lease_end)));
        }
        let (step, admission) = machine::admit(self.circuit, moment.policy, moment.local_millis());
        if self.is_following() && matches!(admission, Admission::Admit(Role::Probe(..))) {
            return None;
        }
        self.show(step.next, step.cause);
        Some(admission)
    }

    /// What a call that starts now carries to its end: not zero if it is one of a trial's.
    pub fn mark(&mut self, role: Role) -> u8 {
        if self.circuit.counts_closed(role) && self.wants_caller() { self.trial.admit() } else { 0 }
    }

    /// Counts a call's verdict. Pooled failures are judged only if the record is `fresh`.
    pub fn record(&mut self, report: Report, mark: u8, fresh: bool, moment: Moment<'_>) {
        let Report { role, verdict, .. } = report;
        if self.is_following() {
            if let Role::Probe(epoch, lease_end) = role
                && epoch == self.circuit.epoch
            {
                self.end_probe(lease_end, report, moment);
            }
            return;
        }
        if self.circuit.counts_closed(role) {
            self.pool(report, moment);
        }
        if self.mode == Mode::Doubting && mark == self.trial.mark {
            self.trial.record(verdict);
        }
        let step = machine::record(self.circuit, report, moment.policy, moment.local_millis());
        self.show(step.next, step.cause);
        if let Some(cause) = step.cause {
            // Only a replica that is cut off has an earlier trip unwritten, which this outdates.
            self.ledger.withdraw_trip(moment);
            if !self.is_closed() {
                self.answer_for_opening(cause, moment);
            }
        }
        let cause = fresh.then(|| self.judge_pool(moment)).flatten();
        self.follow_record(cause, moment);
    }

    fn end_probe(&mut self, lease_end: Deadline, report: Report, moment: Moment<'_>) {
        let report = Report { role: Role::Probe(Default::default(), lease_end), ..report };
        let cause = self.ledger.add(Change::ProbeEnd(report, self.proposed), moment);
        match (cause, &mut self.mode) {
            (Some(Cause::ProbesSucceeded), Mode::Following { own, .. }) => *own = CLOSED,
            (Some(_), _) => self.leaves_round = Some(self.ledger.view.circuit.failed_rounds),
            _ => {}
        }
        self.follow_record(cause, moment);
    }

    pub fn warn(&mut self, line: String) {
        self.events.push(Event::Log(Level::Warn, line));
    }

    /// Changes the circuit, and notes the event if its state has changed.
    fn show(&mut self, next: Circuit, cause: Option<Cause>) {
        let from = std::mem::replace(&mut self.circuit, next);
        if from.stored_state() != next.stored_state() {
            let trip = self.ledger.view.trip.as_ref().filter(|_| cause.is_none());
            let peer = trip.filter(|trip| trip.id != self.proposed).map(|trip| trip.by.clone());
            let step = Step { next, cause: cause.or(Some(Cause::Peer)) };
            self.events.push(Event::Step(Applied { from, step }, peer));
        }
    }
}
